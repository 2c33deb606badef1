//! The JSON of measured use.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Units;
use crate::spec::Amounts;

/// What a node uses at one instant.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a sample, with a node and what is used")]
pub struct NodeUse {
    #[schema(value_type = String)]
    pub node: Arc<str>,
    /// The cpu and memory of the whole machine, with its tasks and all other processes.
    pub used: Amounts,
    /// Any may be left out.
    #[serde(default, deserialize_with = "crate::spec::keyed::each")]
    pub tasks: Vec<TaskUse>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a task's sample, with a placement and what is used")]
pub struct TaskUse {
    /// The `seq` of the decision that placed this run.
    pub placement: u64,
    /// Its cpu and memory.
    pub used: Amounts,
}

/// About an app's tasks that asked for the same cpu and memory, and ended with a measured peak.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PeakRecord {
    pub tasks: u32,
    /// By each.
    pub requested: Units,
    /// The most that any one used.
    pub peak: Units,
    /// In seconds.
    pub longest_run: f64,
    /// Once the app has ended: a better request, in the resources where the two are far apart.
    pub suggested: Option<Units>,
}
