//! The limits that leave nothing for more work.

use super::{LimitName, QueuePath, ResourceId};

/// A limit that is used up, or that has too little left for a request that waits.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ReachedLimit {
    pub name: LimitName,
    /// The queue of `name`. A namespace spans queues, so for one that denies a request it is the request's leaf.
    pub queue: QueuePath,
    pub kind: LimitKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LimitKind {
    MaxApps { running: u32, max: u32 },
    Max { resource: ResourceId, used: i64, max: i64 },
    Budget(ResourceId),
}
