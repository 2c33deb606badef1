//! The JSON of the calls that change several apps, or requeue or rerun one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{AppRecord, Problem, TaskNumber};
use crate::spec::UpdateSpec;

/// The apps of one [`Changes`]. They are taken in one step, which other calls wait for.
pub const CHANGED_APPS_MAX: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Changes {
    /// Names or ids, at most 1,000.
    pub apps: Vec<String>,
    pub action: AppAction,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum AppAction {
    Cancel,
    Suspend,
    Resume,
    Update(UpdateSpec),
    /// These tasks of each app, in this order. At most 1,000 in all.
    #[serde(rename = "cancel_tasks")]
    #[schema(value_type = Vec<String>)]
    CancelTasks(Vec<TaskNumber>),
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ChangedApp {
    /// The app afterwards, as in a list but with no `reason`.
    pub app: AppRecord,
    /// Why this app was not changed.
    pub refusal: Option<Problem>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rerun {
    /// Leaves out the tasks that finished. A gang runs whole all the same.
    pub failed: bool,
    /// Used only if the app's own environment is no longer stored, and then in place of all of it.
    pub env: Option<BTreeMap<String, String>>,
    pub update: UpdateSpec,
    /// The app's own. With it, a repeated call cannot run the app a third time.
    pub ended_at: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RerunRecord {
    pub app: AppRecord,
    /// Whether any command runs with the `env` of the call.
    pub took_env: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RequeueRequest {
    /// Every running task if omitted. One that is named may also have failed. A gang is always requeued whole.
    #[schema(value_type = Option<Vec<String>>)]
    pub tasks: Option<Vec<TaskNumber>>,
    /// Suspends the app too, so that nothing starts again until it is resumed.
    pub suspend: bool,
}
