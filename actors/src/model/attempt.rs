//! One attempt of one task, as the actors pass it among themselves.

use std::ops::Deref;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Allocation, Cause, EarlierTask, Eviction, NodeId, Seq, TaskId, Usage};

/// A task that is placed again is a new attempt, with a new `placement`.
#[derive(Clone, Debug)]
pub(crate) struct TaskAttempt {
    pub placement: Seq,
    pub running_task: RunningTaskId,
    /// A copy of the allocation's, so that sorting by node need not fetch the allocation and the node.
    pub node_id: NodeId,
    pub allocation: Arc<Allocation>,
}

/// Where the Partition keeps its record of an attempt. It is reused after the release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RunningTaskId(pub u32);

/// The next attempt of a task that has been requeued.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Retry {
    pub task: TaskId,
    pub attempt: u32,
    /// The idle capacity that it needs to start opportunistically, if that is more than its request.
    pub floor: Option<Usage>,
}

impl Retry {
    /// The first attempt of a task in a rerun.
    pub fn after(earlier: &EarlierTask) -> Self {
        Self { task: earlier.task, attempt: earlier.attempts.saturating_add(1), floor: None }
    }
}

/// Why a running task must stop.
#[derive(Clone, Debug)]
pub(crate) struct Stop {
    pub cause: Cause,
    pub eviction: Option<Arc<Eviction>>,
}

impl From<Cause> for Stop {
    fn from(cause: Cause) -> Self {
        Self { cause, eviction: None }
    }
}

impl From<Eviction> for Stop {
    fn from(eviction: Eviction) -> Self {
        Self { cause: Cause::Evicted, eviction: Some(Arc::new(eviction)) }
    }
}

/// A batch for one app or node, which mostly has one member.
pub(crate) type TaskAttempts = SmallVec<[TaskAttempt; 1]>;

impl Deref for TaskAttempt {
    type Target = Allocation;

    fn deref(&self) -> &Allocation {
        &self.allocation
    }
}

/// Splits into one batch for each key, keeping the order inside a batch.
pub(crate) fn batches<T, K: Ord + Copy>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> impl Iterator<Item = (K, SmallVec<[T; 1]>)> {
    let mut keyed: SmallVec<[(K, T); 1]> =
        items.into_iter().map(|item| (key(&item), item)).collect();
    keyed.sort_by_key(|&(key, _)| key);
    let mut rest = keyed.into_iter();
    std::iter::from_fn(move || {
        let &(key, _) = rest.as_slice().first()?;
        let size = rest.as_slice().iter().take_while(|(other, _)| *other == key).count();
        Some((key, rest.by_ref().take(size).map(|(_, item)| item).collect()))
    })
}
