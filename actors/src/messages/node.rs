//! What a Node is told.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Inspection;
use crate::model::{
    Allocation, Cause, Inventory, Measurement, Overcommit, ResourceSet, Resources, TaskAttempt,
    TaskAttempts,
};

pub(crate) enum ToNode {
    Order(NodeOrder),
    /// Boxed, since every message is as large as the largest.
    Sample(Box<Sample>),
    /// From the Batcher. The Partition has claimed these tasks' resources in the index.
    Commit(TaskAttempts),
    /// From the Batcher. The tasks' apps have logged the releases.
    Release(SmallVec<[(TaskAttempt, Cause); 1]>),
    /// From the Batcher. The Partition has claimed guaranteed resources for this opportunistic task.
    Promote(Arc<Allocation>),
    Inspect(Inspection),
}

/// What the engine passes on from an operator or a resource manager.
#[derive(Clone, Debug)]
pub(crate) enum NodeOrder {
    /// The capacity, and the resources that come as devices.
    Join(Box<Resources>, ResourceSet),
    Resize(Box<Resources>, ResourceSet),
    Describe(Box<Inventory>),
    SetDrained(bool),
    Leave,
}

/// From the engine, with the partition's present settings for overcommit.
#[derive(Clone, Debug)]
pub(crate) struct Sample(pub Measurement, pub Overcommit);
