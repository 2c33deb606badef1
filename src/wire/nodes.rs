//! The JSON of nodes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Units;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NodeRecord {
    pub name: String,
    pub partition: String,
    pub labels: BTreeMap<String, String>,
    /// If not, an outside resource manager runs its tasks.
    pub runs_commands: bool,
    /// For a node that runs commands.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<Presence>,
    /// How its agent holds tasks to their requests: `cgroup v1`, `cgroup v2`, or `none` and why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confinement: Option<String>,
    /// What it has lately failed to start, until such a task starts there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<FaultRecord>,
    /// By an operator, or by its health check.
    pub drained: bool,
    /// The reason for an operator's drain, which is empty if none was given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain_reason: Option<String>,
    /// What its health check said, while that fails.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_check: Option<String>,
    /// Its maintenance windows that have not ended, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub maintenance: Vec<WindowRecord>,
    /// Its capacity.
    pub resources: Units,
    /// Whether it takes opportunistic tasks.
    pub overcommit: bool,
    /// By its guaranteed tasks.
    pub requested: Units,
    /// By the whole machine, as last measured. Null if that is stale.
    pub used: Option<Units>,
    /// When it was last measured, since the server started.
    pub measured_at: Option<f64>,
    /// The requests of its opportunistic tasks.
    pub opportunistic: Units,
    /// Tasks that hold resources on it.
    pub running: u32,
    /// Those of them that are opportunistic.
    pub opportunistic_tasks: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FaultRecord {
    /// Whose tasks it could not start. Null for everybody's.
    pub user: Option<String>,
    /// It names a directory or a program only to that user and to admins.
    pub reason: String,
    /// Until when it takes no such tasks, in seconds since the Unix epoch. Null once it is tried again.
    pub set_aside_until: Option<f64>,
}

/// No task starts on the node that could still run between `from` and `until`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct WindowRecord {
    /// In seconds since the Unix epoch, as `until` is.
    pub from: f64,
    pub until: f64,
    /// Empty if none was given.
    pub reason: String,
    pub has_begun: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct AddedNodes {
    pub added: usize,
    /// Nodes that were there already.
    pub repeated: usize,
}

/// How a node's agent is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Presence {
    Connected,
    /// The node keeps its tasks, and takes no more.
    Silent,
    /// Its tasks wait again, and its resources do not count.
    Lost,
}
