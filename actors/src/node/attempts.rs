//! The tasks on one node.

use std::sync::Arc;

use crate::model::{Allocation, Seq, TaskAttempt, Time};

/// Attempts by placement. Placements come in order, so a sorted list does what a map would, and
/// costs less. An attempt that ends leaves a tombstone, until half of the entries are tombstones.
#[derive(Clone, Debug, Default)]
pub(super) struct NodeAttempts {
    list: Vec<NodeAttempt>,
    tombstones: usize,
    /// Set when the list needs sorting, since adopted tasks come in any order.
    unsorted: bool,
}

#[derive(Clone, Debug)]
struct NodeAttempt {
    placement: Seq,
    arrived: Time,
    attempt: Option<TaskAttempt>,
}

impl NodeAttempts {
    pub fn add(&mut self, added: impl ExactSizeIterator<Item = TaskAttempt>, arrived: Time) {
        self.list.reserve(added.len());
        for attempt in added {
            let placement = attempt.placement;
            self.unsorted |= self.list.last().is_some_and(|last| last.placement > placement);
            self.list.push(NodeAttempt { placement, arrived, attempt: Some(attempt) });
        }
    }

    pub fn remove(&mut self, placement: Seq) -> Option<TaskAttempt> {
        let attempt = self.find(placement)?.take()?;
        self.tombstones += 1;
        if self.tombstones * 2 > self.list.len() {
            self.list.retain(|entry| entry.attempt.is_some());
            self.tombstones = 0;
        }
        Some(attempt)
    }

    /// Replaces the allocation of a task that has been promoted.
    pub fn replace(&mut self, allocation: Arc<Allocation>) {
        let key = |task: &Allocation| (task.app.id, task.task);
        let mut attempts = self.list.iter_mut().filter_map(|entry| entry.attempt.as_mut());
        let attempt = attempts.find(|attempt| key(attempt) == key(&allocation));
        attempt.expect("a task is promoted while it runs").allocation = allocation;
    }

    pub fn has(&mut self, placement: Seq) -> bool {
        self.find(placement).is_some_and(|attempt| attempt.is_some())
    }

    pub fn len(&self) -> usize {
        self.list.len() - self.tombstones
    }

    /// Each attempt, with the time at which it was committed.
    pub fn iter(&self) -> impl Iterator<Item = (&TaskAttempt, Time)> {
        self.list.iter().filter_map(|entry| Some((entry.attempt.as_ref()?, entry.arrived)))
    }

    pub fn in_order(&self) -> Vec<TaskAttempt> {
        let mut all: Vec<_> = self.iter().map(|(attempt, _)| attempt.clone()).collect();
        all.sort_unstable_by_key(|attempt| attempt.placement);
        all
    }

    fn find(&mut self, placement: Seq) -> Option<&mut Option<TaskAttempt>> {
        if std::mem::take(&mut self.unsorted) {
            self.list.sort_unstable_by_key(|entry| entry.placement);
        }
        let position = self.list.binary_search_by_key(&placement, |one| one.placement).ok()?;
        Some(&mut self.list[position].attempt)
    }
}
