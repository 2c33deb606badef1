//! The JSON of a pod's explanation.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::spec::Why;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PodWhy {
    pub namespace: String,
    pub name: String,
    pub state: PodStateName,
    /// The state as a sentence, which starts with the pod's name.
    pub summary: String,
    /// The cause of that state, unless `why` has it.
    pub cause: Option<String>,
    /// What can be done about it, unless `why` has that.
    pub help: Option<String>,
    /// The node that it is on, or that is chosen for it.
    pub node: Option<String>,
    /// The app that it is counted in.
    pub app: Option<String>,
    pub queue: Option<String>,
    /// About the pod or its gang's minimum, while that waits for nodes, quota or its victims.
    pub why: Option<Why>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PodStateName {
    /// The scheduler has yet to see it.
    New,
    Gated,
    Rejected,
    Unsupported,
    WaitingForGang,
    WaitingForVolume,
    /// One of its resource claims, or a class that one names, is missing or cannot be used now.
    WaitingForDevices,
    /// It waits for nodes or quota.
    Waiting,
    /// It waits for its victims to leave its node.
    Nominated,
    Binding,
    Bound,
    Evicted,
    Terminating,
    Ended,
    OtherScheduler,
}
