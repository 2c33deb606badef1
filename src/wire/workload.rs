//! The JSON of the history of a range of time: what `allotter replay` replays. Times are nanoseconds since
//! the Unix epoch, so that what happened at one instant, and only that, has one time.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::spec::{BaseUnits, ConditionName};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Workload {
    /// The start of the range, in nanoseconds since the Unix epoch, as all times here are. It is
    /// not before the history begins.
    pub from: u64,
    /// Its end, which is no part of it, or the time of the answer if that is earlier.
    pub to: u64,
    /// The time of the answer.
    pub now: u64,
    /// Whether the server schedules Kubernetes pods.
    pub schedules_pods: bool,
    /// When the server started again from its stored state.
    pub restarts: Vec<u64>,
    /// Each node that was there at the start, with the time at which it joined, and then every change in the range.
    pub nodes: Vec<NodeChangeRow>,
    /// Each app that was there at some time in the range, in order of arrival.
    pub apps: Vec<AppRow>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NodeChangeRow {
    pub at: u64,
    #[schema(value_type = String)]
    pub name: Arc<str>,
    /// What the node is from then on. Absent if it has left.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeRow>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NodeRow {
    pub partition: String,
    #[schema(value_type = BTreeMap<String, i64>)]
    pub capacity: BaseUnits,
    pub labels: BTreeMap<String, String>,
    pub runs_commands: bool,
    pub overcommit: bool,
    pub drained: bool,
    /// The start and the end of each maintenance window.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub maintenance: Vec<[u64; 2]>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AppRow {
    /// A name may have been used again once its app was forgotten.
    pub name: String,
    pub user: String,
    pub groups: Vec<String>,
    pub partition: String,
    /// The leaf that it was put in.
    pub queue: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asked_queue: Option<String>,
    pub priority: i32,
    pub gang: bool,
    pub open: bool,
    #[serde(default)]
    pub exclusive: bool,
    pub never_preempts: bool,
    /// In nanoseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_limit: Option<u64>,
    /// As the history stores it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay: Option<String>,
    pub tags: BTreeMap<String, String>,
    /// Absent if it had no `max_running`, no retries and no crash limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<PolicyRow>,
    /// The dependencies that it had to wait for, on apps of this answer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<DependencyRow>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_after: Option<u64>,
    /// When it was suspended and resumed, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub suspensions: Vec<SuspensionRow>,
    pub submitted_at: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub closed_at: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cancelled_at: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<u64>,
    /// `finished`, `failed`, `cancelled` or `unknown`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<String>,
    /// Its tasks, which are numbered from 0 through these.
    pub task_groups: Vec<TaskGroupRow>,
    /// All its runs in order of their starts, also those outside the range.
    pub runs: Vec<RunRow>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct PolicyRow {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_running: Option<u32>,
    pub retries: u32,
    /// In nanoseconds.
    pub retry_delay: u64,
    pub rerun: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub crash_limit: Option<u32>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct DependencyRow {
    /// The other app's position in `apps`.
    pub app: usize,
    pub on: ConditionName,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct SuspensionRow {
    pub at: u64,
    pub suspended: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TaskGroupRow {
    pub count: u32,
    pub min: u32,
    /// Absent for the tasks that the app came with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added_at: Option<u64>,
    #[schema(value_type = BTreeMap<String, i64>)]
    pub resources: BaseUnits,
    pub has_command: bool,
    pub preemptible: bool,
    pub opportunistic: bool,
    /// As the history stores them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub constraints: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RunRow {
    /// Rises with the order of all starts.
    pub id: u64,
    pub task: u32,
    pub node: String,
    pub opportunistic: bool,
    pub started_at: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub promoted_at: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopping_at: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<u64>,
    /// As a decision's, or `unknown`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// Whether its node could not start it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub never_started: bool,
    /// The millicores that it used on average, or else at its peak, if it was measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub used_cpu: Option<i64>,
    /// The same in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub used_memory: Option<i64>,
}
