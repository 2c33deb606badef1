//! Bounds the groups of tasks that one call may bring, before the scheduler builds anything for them.

use actix_web::http::StatusCode;
use allotter_actors::bytes_of;
use allotter_actors::model::{AppRequest, TaskGroup};

use crate::spec::{AppSpec, TaskSpec};
use crate::wire::Problem;

/// A group that is unlike any other takes some KiB in the scheduler, however short its text.
const GROUPS_MAX: usize = 100_000;
/// The most bytes in one call that count towards a user's limit on stored bytes.
const BYTES_MAX: usize = 256 << 20;

/// An app with no group costs as much as one with one.
pub fn check_app_specs(apps: &[AppSpec]) -> Result<(), Problem> {
    check_count(apps.iter().map(|app| app.tasks.iter().map(count).sum::<usize>().max(1)).sum())
}

pub fn check_group_specs<'a>(groups: impl Iterator<Item = &'a TaskSpec>) -> Result<(), Problem> {
    check_count(groups.map(count).sum())
}

/// How many groups this one counts as: each tier costs as much as a group.
fn count(group: &TaskSpec) -> usize {
    1 + group.delay_or.as_ref().map_or(0, Vec::len)
}

fn check_count(groups: usize) -> Result<(), Problem> {
    if groups > GROUPS_MAX {
        let detail = format!("the call has more than {GROUPS_MAX} groups of tasks and tiers");
        let help = "send it in smaller batches, or give identical tasks one group with a `count`";
        return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail).help(help));
    }
    Ok(())
}

pub fn check_apps(apps: &[AppRequest]) -> Result<(), Problem> {
    check_groups(apps.iter().flat_map(|app| &app.groups))
}

pub fn check_groups<'a>(groups: impl Iterator<Item = &'a TaskGroup>) -> Result<(), Problem> {
    check_bytes(groups.map(bytes_of).sum())
}

pub(super) fn check_bytes(bytes: usize) -> Result<(), Problem> {
    if bytes > BYTES_MAX {
        let detail = format!(
            "the call's commands, environments and constraints would take more than {} MiB to keep",
            BYTES_MAX >> 20
        );
        let help =
            "send it in smaller batches; a `require` counts again for each tier of `delay_or`";
        return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail).help(help));
    }
    Ok(())
}
