//! The JSON of tasks and their ends.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{TaskNumber, Units};
use crate::spec::Amounts;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum TaskState {
    Waiting,
    Running,
    /// Told to stop, and still holding its resources.
    Stopping,
    Finished,
    Failed,
    Cancelled,
}

impl TaskState {
    pub const ALL: [Self; 6] = [
        Self::Waiting,
        Self::Running,
        Self::Stopping,
        Self::Finished,
        Self::Failed,
        Self::Cancelled,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Stopping => "stopping",
            Self::Finished => "finished",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TaskRecord {
    pub task: TaskNumber,
    pub state: TaskState,
    pub resources: Units,
    pub has_command: bool,
    /// Whether it now runs in capacity that is allocated to others.
    pub opportunistic: bool,
    /// How often it has been placed. Above 1 after an eviction or a lost node.
    pub starts: u32,
    /// Where it runs or ended.
    pub node: Option<String>,
    /// The `seq` of the decision that put it there.
    pub placement: Option<u64>,
    /// Why it is stopping or has ended, as in decisions.
    pub cause: Option<String>,
    pub exit_code: Option<i32>,
    /// When the run on `node` began, in seconds since the Unix epoch.
    #[serde(default)]
    pub started_at: Option<f64>,
    #[serde(default)]
    pub ended_at: Option<f64>,
    /// Seconds until a running task reaches its time limit. It gets more if its node has paused it.
    #[serde(default)]
    pub time_left: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AddedTasks {
    #[schema(value_type = String)]
    pub app: Arc<str>,
    /// The others are numbered on from it.
    pub first: TaskNumber,
    pub count: u32,
    /// What each is granted.
    pub resources: Units,
    /// Whether these very tasks were there already.
    pub repeated: bool,
}

/// The end of a task that has no command.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a report, with an app and a task")]
pub struct Report {
    #[schema(value_type = String)]
    pub app: Arc<str>,
    pub task: TaskNumber,
    /// The `seq` of the decision that placed this run. With it, a late report cannot end a later run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement: Option<u64>,
    /// If omitted: `failed` for an exit code other than 0, and otherwise `finished`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// The most cpu and memory that the run used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak: Option<Amounts>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Finished,
    Failed,
    /// It was opportunistic, and its node stopped it for lack of memory. It waits again.
    Evicted,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Reported {
    /// Reports taken, counting those that were late or repeated and so changed nothing.
    pub reports: usize,
}

/// How many bytes of each stream the reader of an attached task has passed on.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LogPosition {
    pub task: TaskNumber,
    pub stdout: u64,
    pub stderr: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct LogWindow {
    /// The server takes this much of each stream beyond the reader's position.
    pub window_bytes: u64,
    /// Where to read on, as is the next. It is past the reader's position if output was cut.
    pub stdout: u64,
    pub stderr: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Stream {
    #[default]
    Stdout,
    Stderr,
}

impl Stream {
    pub const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }
}
