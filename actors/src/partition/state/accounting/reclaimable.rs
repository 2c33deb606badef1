//! The most that preemption could take, so that requests which it cannot help make no plans.
//!
//! It counts out the tasks within their `min_runtime` and the queues within their guarantees.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Accounting;
use crate::model::{Allocation, QueueId, Resources, RunningTaskId, Time};

#[derive(Clone, Debug, Default)]
pub(super) struct Reclaimable {
    /// The guaranteed tasks within their `min_runtime`, by when that ends.
    young: BTreeSet<(Time, RunningTaskId)>,
    young_by_leaf: FxHashMap<QueueId, Resources>,
    by_queue: FxHashMap<QueueId, Safe>,
    /// The sum of every [`Safe::from_all`].
    safe_from_all: Resources,
    stale: FxHashSet<QueueId>,
    is_all_stale: bool,
}

/// What a guarantee cannot take from one queue.
#[derive(Clone, Debug, Default)]
struct Safe {
    /// Of its use and its descendants', for a request from outside it.
    from_outside: Resources,
    /// The sum of that over its children.
    in_children: Resources,
    /// Of its own tasks, for a request from any other queue.
    from_all: Resources,
}

fn shifted(total: Resources, old: &Resources, new: &Resources) -> Resources {
    total.saturating_sub(old).saturating_add(new)
}

impl Reclaimable {
    pub fn note_change(&mut self, leaf: QueueId) {
        if !self.is_all_stale {
            self.stale.insert(leaf);
        }
    }

    pub fn forget_totals(&mut self) {
        self.is_all_stale = true;
    }
}

impl Accounting {
    /// For a guaranteed task that has just been recorded as running.
    pub(super) fn note_young(&mut self, id: RunningTaskId) {
        let task = &self.running[id];
        let leaf = task.allocation.app.queue_id;
        let min_runtime = self.tree.min_runtime(leaf);
        if !min_runtime.is_zero() {
            self.reclaimable.young.insert((task.since + min_runtime, id));
            task.allocation
                .shape
                .demand
                .add_to(self.reclaimable.young_by_leaf.entry(leaf).or_default());
        }
    }

    pub(super) fn forget_young(&mut self, id: RunningTaskId, task: &Allocation, since: Time) {
        if self.reclaimable.young.is_empty() {
            return;
        }
        let leaf = task.app.queue_id;
        if self.reclaimable.young.remove(&(since + self.tree.min_runtime(leaf), id)) {
            let young =
                self.reclaimable.young_by_leaf.get_mut(&leaf).expect("the task was counted");
            task.shape.demand.take_from(young);
            self.reclaimable.note_change(leaf);
        }
    }

    /// After a `min_runtime` may have changed.
    pub(super) fn recount_young(&mut self) {
        self.reclaimable = Reclaimable { is_all_stale: true, ..Reclaimable::default() };
        let guaranteed =
            self.running.iter().filter(|(_, task)| !task.allocation.is_opportunistic());
        for id in guaranteed.map(|(id, _)| id).collect::<Vec<_>>() {
            self.note_young(id);
        }
    }

    /// When the next task passes its `min_runtime`, as of the last [`Accounting::count_reclaimable`].
    pub fn next_evictable(&self) -> Time {
        self.reclaimable.young.first().map_or(Time::NEVER, |&(at, _)| at)
    }

    /// Brings the totals up to date with the changes that have been [taken](Accounting::take_changes).
    pub fn count_reclaimable(&mut self, now: Time) {
        while self.next_evictable() <= now
            && let Some((_, id)) = self.reclaimable.young.pop_first()
        {
            let task = &self.running[id].allocation;
            let young = self.reclaimable.young_by_leaf.get_mut(&task.app.queue_id);
            task.shape.demand.take_from(young.expect("the task was counted"));
            self.reclaimable.note_change(task.app.queue_id);
        }
        let totals = &mut self.reclaimable;
        if std::mem::take(&mut totals.is_all_stale) {
            (totals.by_queue, totals.safe_from_all) = Default::default();
            totals.stale = self.tree.queues().map(|(id, _)| id).collect();
        }
        for leaf in std::mem::take(&mut totals.stale) {
            let mut next = Some(leaf).filter(|&leaf| self.tree.contains(leaf));
            while let Some(queue) = next {
                self.count_safe(queue);
                next = self.tree[queue].parent;
            }
        }
    }

    fn count_safe(&mut self, queue: QueueId) {
        let (state, used) = (&self.tree[queue], *self.used(queue));
        let is_safe = !self.is_above_guarantee(queue);
        let young = self.young_in(queue);
        let totals = &mut self.reclaimable;
        let safe = totals.by_queue.entry(queue).or_default();
        let from_all = if is_safe && state.children == 0 { used } else { young };
        totals.safe_from_all = shifted(totals.safe_from_all, &safe.from_all, &from_all);
        safe.from_all = from_all;
        let from_outside = if is_safe { used } else { young.saturating_add(&safe.in_children) };
        let old = std::mem::replace(&mut safe.from_outside, from_outside);
        if let Some(parent) = state.parent {
            let parent = totals.by_queue.entry(parent).or_default();
            parent.in_children = shifted(parent.in_children, &old, &from_outside);
        }
    }

    fn young_in(&self, leaf: QueueId) -> Resources {
        self.reclaimable.young_by_leaf.get(&leaf).copied().unwrap_or_default()
    }

    /// At least what any guarantee could take.
    pub fn reclaimable(&self) -> Resources {
        self.used(QueueId::ROOT).saturating_sub(&self.reclaimable.safe_from_all)
    }

    /// At least what this queue's guarantee could take.
    pub fn reclaimable_for(&self, entitled: QueueId) -> Resources {
        let mut total = Resources::ZERO;
        for queue in self.tree.path(entitled).take_while(|&queue| !self.tree[queue].config.fence) {
            let Some(parent) = self.tree[queue].parent else { break };
            let safe = |queue| self.reclaimable.by_queue.get(&queue).cloned().unwrap_or_default();
            let beside = self.used(parent).saturating_sub(self.used(queue));
            let safe_beside = safe(parent).in_children.saturating_sub(&safe(queue).from_outside);
            total = total
                .saturating_add(&beside.saturating_sub(&safe_beside))
                .saturating_sub(&self.young_in(parent));
        }
        total
    }

    /// At least what a higher priority could take in this leaf.
    pub fn evictable_in(&self, leaf: QueueId) -> Resources {
        self.used(leaf).saturating_sub(&self.young_in(leaf))
    }
}
