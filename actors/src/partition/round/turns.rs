//! Whose turn it is, through one pass.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use rustc_hash::FxHashSet;

use crate::model::QueueId;
use crate::partition::accounting::QueueTree;
use crate::partition::state::Partition;
use crate::policy::queue_order::QueueRank;

/// The queues that take part in a pass.
pub(in crate::partition) trait Contenders {
    fn tree(&self) -> &QueueTree;
    /// Those that have work to try. One may come twice.
    fn leaves(&self) -> impl Iterator<Item = QueueId>;
    fn has_work_in(&self, leaf: QueueId) -> bool;
    /// For a queue with work here or below.
    fn queue_rank(&self, queue: QueueId) -> QueueRank;
}

/// The first pass: the classes that are not parked, and the promotions.
impl Contenders for Partition {
    fn tree(&self) -> &QueueTree {
        &self.accounting.tree
    }

    fn leaves(&self) -> impl Iterator<Item = QueueId> {
        self.pending.ready_leaves().chain(self.lending.promotions.leaves())
    }

    fn has_work_in(&self, leaf: QueueId) -> bool {
        self.pending.has_ready_in(leaf) || self.lending.promotions.any_in(leaf)
    }

    fn queue_rank(&self, queue: QueueId) -> QueueRank {
        self.accounting.queue_rank_with(queue, self.lending.promotions.oldest(queue))
    }
}

/// For each parent, its children that have work to try. A placement changes the standing only of
/// the queues that have just had their turn, and they are on top, so heaps are enough.
#[derive(Debug, Default)]
pub(in crate::partition) struct FairOrder(Vec<BinaryHeap<Reverse<(QueueRank, QueueId)>>>);

impl FairOrder {
    pub fn new(field: &impl Contenders) -> Self {
        let mut turns = Self::default();
        let mut entered = FxHashSet::default();
        for mut queue in field.leaves().filter(|&leaf| field.has_work_in(leaf)) {
            while let Some(parent) = field.tree()[queue].parent
                && entered.insert(queue)
            {
                turns.0.resize_with(turns.0.len().max(parent.index() + 1), BinaryHeap::new);
                turns.0[parent.index()].push(Reverse((field.queue_rank(queue), queue)));
                queue = parent;
            }
        }
        turns
    }

    /// A leaf that a reload has made a parent drains its own apps before its children's.
    pub fn next_leaf(&self, field: &impl Contenders) -> Option<QueueId> {
        let mut queue = QueueId::ROOT;
        loop {
            queue = self.0.get(queue.index())?.peek()?.0.1;
            if field.has_work_in(queue) {
                return Some(queue);
            }
        }
    }

    /// Puts the leaf that has had its turn, and its ancestors, back in their places.
    pub fn end_turn(&mut self, field: &impl Contenders, leaf: QueueId) {
        let mut has_more = field.has_work_in(leaf)
            || self.0.get(leaf.index()).is_some_and(|below| !below.is_empty());
        let mut queue = leaf;
        while let Some(parent) = field.tree()[queue].parent {
            let siblings = &mut self.0[parent.index()];
            let contested = siblings.len() > 1;
            let mut first = siblings.peek_mut().expect("the turn went to its first child");
            if !has_more {
                PeekMut::pop(first);
            } else if contested {
                first.0.0 = field.queue_rank(queue);
            }
            has_more |= contested;
            queue = parent;
        }
    }
}
