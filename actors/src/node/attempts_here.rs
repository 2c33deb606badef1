//! The tasks on one node.

use std::sync::Arc;

use crate::model::{Allocation, Seq, TaskAttempt, Time};

/// Placements come in order, so a list does what a map would, and costs less. One that leaves is
/// blanked until half are.
#[derive(Clone, Debug, Default)]
pub(super) struct NodeAttempts {
    list: Vec<NodeAttempt>,
    blank: usize,
    /// Tasks that are adopted come in any order.
    shuffled: bool,
}

#[derive(Clone, Debug)]
struct NodeAttempt {
    placement: Seq,
    arrived: Time,
    attempt: Option<TaskAttempt>,
}

impl NodeAttempts {
    pub fn add(&mut self, attempts: impl ExactSizeIterator<Item = TaskAttempt>, arrived: Time) {
        self.list.reserve(attempts.len());
        for attempt in attempts {
            let placement = attempt.placement;
            self.shuffled |= self.list.last().is_some_and(|last| last.placement > placement);
            self.list.push(NodeAttempt { placement, arrived, attempt: Some(attempt) });
        }
    }

    pub fn remove(&mut self, placement: Seq) -> Option<TaskAttempt> {
        let attempt = self.find(placement)?.take()?;
        self.blank += 1;
        if self.blank * 2 > self.list.len() {
            self.list.retain(|resident| resident.attempt.is_some());
            self.blank = 0;
        }
        Some(attempt)
    }

    /// Takes the place of the same task's allocation.
    pub fn replace(&mut self, allocation: Arc<Allocation>) {
        let key = |task: &Allocation| (task.app.id, task.task);
        let mut attempts = self.list.iter_mut().filter_map(|resident| resident.attempt.as_mut());
        let attempt = attempts.find(|attempt| key(attempt) == key(&allocation));
        attempt.expect("a task is promoted while it runs").allocation = allocation;
    }

    pub fn has(&mut self, placement: Seq) -> bool {
        self.find(placement).is_some_and(|attempt| attempt.is_some())
    }

    pub fn len(&self) -> usize {
        self.list.len() - self.blank
    }

    /// Each with the time at which it came.
    pub fn iter(&self) -> impl Iterator<Item = (&TaskAttempt, Time)> {
        self.list.iter().filter_map(|resident| Some((resident.attempt.as_ref()?, resident.arrived)))
    }

    pub fn in_order(&self) -> Vec<TaskAttempt> {
        let mut all: Vec<_> = self.iter().map(|(attempt, _)| attempt.clone()).collect();
        all.sort_unstable_by_key(|attempt| attempt.placement);
        all
    }

    fn find(&mut self, placement: Seq) -> Option<&mut Option<TaskAttempt>> {
        if std::mem::take(&mut self.shuffled) {
            self.list.sort_unstable_by_key(|resident| resident.placement);
        }
        let position = self.list.binary_search_by_key(&placement, |one| one.placement).ok()?;
        Some(&mut self.list[position].attempt)
    }
}
