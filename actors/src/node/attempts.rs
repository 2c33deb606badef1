//! The tasks on one node.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::model::{Allocation, Seq, TaskAttempt, Time};

/// Attempts by placement. Placements come in order, so a sorted list does what a map would, and
/// costs less. An attempt that ends before an older one leaves a tombstone, until the older ones have
/// ended too or half of the entries are tombstones.
#[derive(Clone, Debug, Default)]
pub(super) struct NodeAttempts {
    list: VecDeque<NodeAttempt>,
    tombstones: usize,
    /// The highest placement so far.
    latest: Seq,
    /// Set when the list needs sorting, since adopted tasks come in any order.
    unsorted: bool,
}

#[derive(Clone, Debug)]
enum NodeAttempt {
    Running { attempt: TaskAttempt, arrived: Time },
    Tombstone(Seq),
}

impl NodeAttempt {
    fn placement(&self) -> Seq {
        match self {
            Self::Running { attempt, .. } => attempt.placement,
            Self::Tombstone(placement) => *placement,
        }
    }

    fn is_running(&self) -> bool {
        matches!(self, Self::Running { .. })
    }
}

impl NodeAttempts {
    pub fn add(&mut self, added: impl ExactSizeIterator<Item = TaskAttempt>, arrived: Time) {
        self.list.reserve(added.len());
        for attempt in added {
            self.unsorted |= attempt.placement < self.latest;
            self.latest = self.latest.max(attempt.placement);
            self.list.push_back(NodeAttempt::Running { attempt, arrived });
        }
    }

    /// Returns whether the attempt was there.
    #[must_use]
    pub fn remove(&mut self, placement: Seq) -> bool {
        let Some(position) = self.position_of(placement) else { return false };
        self.list[position] = NodeAttempt::Tombstone(placement);
        self.tombstones += 1;
        while self.tombstones > 0 && self.list.pop_front_if(|entry| !entry.is_running()).is_some() {
            self.tombstones -= 1;
        }
        if self.tombstones * 2 > self.list.len() {
            self.list.retain(NodeAttempt::is_running);
            self.tombstones = 0;
        }
        true
    }

    /// Replaces the allocation of a task that has been promoted.
    pub fn replace(&mut self, allocation: Arc<Allocation>) {
        let key = |task: &Allocation| (task.app.id, task.task);
        let attempt = self.list.iter_mut().find_map(|entry| match entry {
            NodeAttempt::Running { attempt, .. } if key(attempt) == key(&allocation) => {
                Some(attempt)
            }
            _ => None,
        });
        attempt.expect("a task is promoted while it runs").allocation = allocation;
    }

    pub fn has(&mut self, placement: Seq) -> bool {
        self.position_of(placement).is_some()
    }

    pub fn len(&self) -> usize {
        self.list.len() - self.tombstones
    }

    /// Each attempt, with the time at which it was committed.
    pub fn iter(&self) -> impl Iterator<Item = (&TaskAttempt, Time)> {
        self.list.iter().filter_map(|entry| match entry {
            NodeAttempt::Running { attempt, arrived } => Some((attempt, *arrived)),
            NodeAttempt::Tombstone(_) => None,
        })
    }

    pub fn in_order(&self) -> Vec<TaskAttempt> {
        let mut all: Vec<_> = self.iter().map(|(attempt, _)| attempt.clone()).collect();
        all.sort_unstable_by_key(|attempt| attempt.placement);
        all
    }

    /// `None` unless the attempt is running.
    fn position_of(&mut self, placement: Seq) -> Option<usize> {
        if std::mem::take(&mut self.unsorted) {
            self.list.make_contiguous().sort_unstable_by_key(NodeAttempt::placement);
        }
        // The oldest task is the likeliest to end, and each step of a search is a cache miss.
        let position = if self.list.front()?.placement() == placement {
            0
        } else {
            self.list.binary_search_by_key(&placement, NodeAttempt::placement).ok()?
        };
        self.list[position].is_running().then_some(position)
    }
}
