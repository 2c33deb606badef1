//! The JSON of apps.

use std::collections::BTreeMap;

use allotter_actors::model::{self, AppOutcome};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{PeakRecord, TaskNumber, Units};
use crate::spec::{DependencyTable, EvictionRecord, IncidentName, WarnSpec, Why};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AppRecord {
    /// Counted from 1 in order of submission, and never given to another app.
    #[serde(default)]
    pub id: u64,
    pub name: String,
    #[serde(default)]
    pub title: Option<String>,
    pub partition: String,
    pub queue: String,
    pub user: String,
    pub priority: i32,
    pub gang: bool,
    /// Seconds that each task may run, from each start.
    pub time_limit: Option<f64>,
    /// Seconds between SIGTERM and SIGKILL, if it has asked for its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_grace: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warn: Option<WarnSpec>,
    pub state: AppState,
    /// Whether it takes more tasks.
    pub open: bool,
    /// Whether it starts no more tasks until it is resumed.
    #[serde(default)]
    pub suspended: bool,
    /// No task starts before this time, in seconds since the Unix epoch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_after: Option<f64>,
    /// How many of its tasks may run at once.
    #[serde(default)]
    pub max_running: Option<u32>,
    /// Further runs that each task gets if it fails.
    #[serde(default)]
    pub retries: u32,
    /// Seconds before each of them.
    #[serde(default)]
    pub retry_delay: f64,
    /// False if a task that is evicted or loses its node has failed.
    #[serde(default)]
    pub rerun: Option<bool>,
    /// A task fails when it has lost this many nodes.
    #[serde(default)]
    pub crash_limit: Option<u32>,
    /// Runs so far that failed, and after which the task waited again.
    #[serde(default)]
    pub retried: u64,
    /// Runs so far after which a requeue had the task wait again.
    #[serde(default)]
    pub requeued: u64,
    /// Its tasks in any state.
    pub total: u32,
    /// Tasks that hold resources.
    pub running: u32,
    /// Those of them that are opportunistic.
    pub opportunistic: u32,
    pub waiting: u32,
    pub finished: u32,
    /// With those that passed the time limit.
    pub failed: u32,
    /// Tasks that passed the time limit.
    pub timed_out: u32,
    /// Tasks that failed because the kernel killed a process of theirs for lack of memory.
    #[serde(default)]
    pub out_of_memory: u32,
    /// Runs so far that ended through their node's fault.
    #[serde(default)]
    pub restarted: u64,
    /// Evictions of its tasks so far.
    pub evicted: u64,
    /// Of a gang that an eviction broke, that eviction.
    pub last_eviction: Option<EvictedTasks>,
    /// The `seq` of the last decision that started a task of it.
    #[serde(default)]
    pub last_placed: Option<u64>,
    /// That of the last that started one opportunistically.
    pub last_lent: Option<u64>,
    /// That of the last that promoted one.
    pub last_promoted: Option<u64>,
    /// By the tasks that hold resources, of both kinds.
    pub requested: Units,
    /// What its ended tasks used at most, for each of its first 16 requests.
    pub peaks: Vec<PeakRecord>,
    /// Why its next task waits. Null in the answer to a submission, and when it is about to start.
    /// If a dependency has cancelled it, it says which.
    pub reason: Option<String>,
    /// Seconds since the Unix epoch.
    pub submitted_at: f64,
    pub ended_at: Option<f64>,
    /// Left out of lists.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<String, String>,
    /// Left out of lists.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// Its dependencies, as they were written. Left out of lists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<DependencyTable>,
    /// The groups that it was submitted with. Left out of lists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tasks: Option<Vec<GroupRecord>>,
    /// The latest 20, oldest first. Left out of lists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evictions: Option<Vec<EvictedTasks>>,
    /// The latest 20 of the runs that `restarted` counts, oldest first. Left out of lists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restarts: Option<Vec<RestartedTasks>>,
    /// In the answer to a submission: whether this very app was there already.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeated: Option<bool>,
}

impl AppRecord {
    /// What to call it by in a later call. Unlike its name, this never comes to mean another app.
    pub fn reference(&self) -> String {
        // A server of version 0.1.0 gives no ids.
        if self.id == 0 { self.name.clone() } else { format!("@{}", self.id) }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct WhyRecord {
    pub app: AppRecord,
    /// Null if no task of it waits.
    pub why: Option<Why>,
}

/// Tasks of one app that were evicted at one time for one reason.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct EvictedTasks {
    /// The decision that told the first of them to stop.
    pub seq: u64,
    pub at: f64,
    pub tasks: u32,
    /// The first of them.
    pub task: TaskNumber,
    /// Where that one ran.
    pub node: String,
    pub eviction: EvictionRecord,
    /// For whom and why, as a sentence.
    pub reason: String,
}

/// Tasks of one app that one node lost at one time for one reason, and that waited again.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RestartedTasks {
    /// The decision that released the first of them.
    pub seq: u64,
    pub at: f64,
    pub tasks: u32,
    /// The first of them.
    pub task: TaskNumber,
    pub node: String,
    /// Null if the node itself was lost.
    pub incident: Option<IncidentName>,
    /// The same in words.
    pub reason: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct GroupRecord {
    pub count: u32,
    /// In a gang, how many of them it needs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min: Option<u32>,
    /// Whether they are marked so.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub opportunistic: bool,
    /// What each task is granted, after its profile and rounding.
    pub resources: Units,
    /// Shown only to the app's owner, the admins of its queue, and admins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<Vec<String>>,
    /// The patterns of its output files, shown as the command is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum AppState {
    /// Tasks wait, and none runs.
    Waiting,
    Running,
    /// Open, with no task waiting or running.
    Idle,
    /// Cancelled, with tasks that still hold resources.
    Stopping,
    Finished,
    Failed,
    Cancelled,
}

impl From<model::AppState> for AppState {
    fn from(state: model::AppState) -> Self {
        match state {
            model::AppState::Waiting => Self::Waiting,
            model::AppState::Running => Self::Running,
            model::AppState::Idle => Self::Idle,
            model::AppState::Stopping => Self::Stopping,
            model::AppState::Ended(AppOutcome::Finished) => Self::Finished,
            model::AppState::Ended(AppOutcome::Failed) => Self::Failed,
            model::AppState::Ended(AppOutcome::Cancelled) => Self::Cancelled,
        }
    }
}

impl AppState {
    pub const ALL: [Self; 7] = [
        Self::Waiting,
        Self::Running,
        Self::Idle,
        Self::Stopping,
        Self::Finished,
        Self::Failed,
        Self::Cancelled,
    ];

    pub fn has_ended(self) -> bool {
        matches!(self, Self::Finished | Self::Failed | Self::Cancelled)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Idle => "idle",
            Self::Stopping => "stopping",
            Self::Finished => "finished",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}
