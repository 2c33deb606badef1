//! What the Batcher is told.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::model::{Allocation, AppId, Cause, NodeId, RunningTaskId, Stop, TaskAttempt};

pub(crate) enum ToBatcher {
    /// From the Partition.
    Decided(Decided),
    /// From the Partition after a restart. These placements are in the log already.
    Adopted(Vec<TaskAttempt>),
    /// From an app, which has logged them.
    Releases(SmallVec<[(TaskAttempt, Cause); 1]>),
    /// From the Node that began a batch of freed tasks. Nodes that are due to run add theirs first.
    CollectFreed,
    /// From itself. It goes to the back of the mailbox, so all that came before leaves as one batch.
    Flush,
}

/// What a round decided. The fields are in the order of the log.
#[derive(Debug, Default)]
pub(crate) struct Decided {
    pub promoted: Vec<Arc<Allocation>>,
    pub placed: Vec<Placed>,
    pub stops: Vec<(Arc<Allocation>, Stop)>,
    /// Waiting placeholders that their open gangs do not need.
    pub dropped: Vec<(AppId, Range<u32>)>,
}

/// A [`TaskAttempt`] that has yet to be logged, and so has no number.
#[derive(Debug)]
pub(crate) struct Placed {
    pub running_task: RunningTaskId,
    pub node_id: NodeId,
    pub allocation: Arc<Allocation>,
}

impl Decided {
    #[inline]
    pub fn place(&mut self, running_task: RunningTaskId, allocation: Arc<Allocation>) {
        self.placed.push(Placed { running_task, node_id: allocation.node.id, allocation });
    }

    pub fn is_empty(&self) -> bool {
        self.promoted.is_empty()
            && self.placed.is_empty()
            && self.stops.is_empty()
            && self.dropped.is_empty()
    }
}
