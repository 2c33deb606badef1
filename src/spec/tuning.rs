//! The `[scheduler]` table of the configuration.

use allotter_actors::model::Tuning;
use serde::Deserialize;

use super::{FieldError, Within, check_count};

pub const THREADS_MAX: usize = 256;
const ROUND_SIZE_MAX: usize = 1 << 20;
const APPS_MAX: usize = 10_000_000;
const ENDED_TASKS_MAX: usize = 1_000_000_000;
const SHARD_SIZE_MAX: usize = 4096;
/// A shard is whole words of a bitmap.
const SHARD_SIZE_STEP: usize = 64;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [scheduler] table")]
pub(super) struct SchedulerSpec {
    threads: Option<usize>,
    shard_size: Option<usize>,
    round_size: Option<usize>,
    ended_apps_kept: Option<usize>,
    ended_tasks_kept: Option<usize>,
    apps_per_user: Option<usize>,
}

impl SchedulerSpec {
    pub(super) fn resolve(&self) -> Result<Tuning, FieldError> {
        let default = Tuning::default();
        let count = |key: &str, given: Option<usize>, default: usize, max: usize| {
            let count = given.unwrap_or(default);
            check_count(count as u64, max as u64).map(|()| count).within(key)
        };
        Ok(Tuning {
            threads: count("threads", self.threads, default.threads, THREADS_MAX)?,
            shard_size: count("shard_size", self.shard_size, default.shard_size, SHARD_SIZE_MAX)?
                .next_multiple_of(SHARD_SIZE_STEP),
            round_size: count("round_size", self.round_size, default.round_size, ROUND_SIZE_MAX)?,
            ended_apps_kept: count(
                "ended_apps_kept",
                self.ended_apps_kept,
                default.ended_apps_kept,
                APPS_MAX,
            )?,
            ended_tasks_kept: count(
                "ended_tasks_kept",
                self.ended_tasks_kept,
                default.ended_tasks_kept,
                ENDED_TASKS_MAX,
            )?,
            apps_per_user: count(
                "apps_per_user",
                self.apps_per_user,
                default.apps_per_user,
                APPS_MAX,
            )?,
        })
    }
}
