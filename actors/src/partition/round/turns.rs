//! Whose turn it is, through one round.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use rustc_hash::FxHashSet;

use crate::model::QueueId;
use crate::partition::books::Books;
use crate::partition::line::Line;
use crate::policy::queue_order::Standing;

/// For each parent, its children that have work to try. A placement changes the standing only of
/// the queues that have just had their turn, and they are on top, so heaps are enough.
#[derive(Debug, Default)]
pub(super) struct Turns(Vec<BinaryHeap<Reverse<(Standing, QueueId)>>>);

impl Turns {
    pub fn new(books: &Books, line: &Line) -> Self {
        let mut turns = Self::default();
        let mut entered = FxHashSet::default();
        for mut queue in line.ready_leaves() {
            while let Some(parent) = books.tree[queue].parent
                && entered.insert(queue)
            {
                turns.0.resize_with(turns.0.len().max(parent.index() + 1), BinaryHeap::new);
                turns.0[parent.index()].push(Reverse((books.standing(queue), queue)));
                queue = parent;
            }
        }
        turns
    }

    /// A leaf that a reload has made a parent drains its own apps before its children's.
    pub fn next_leaf(&self, line: &Line) -> Option<QueueId> {
        let mut queue = QueueId::ROOT;
        loop {
            queue = self.0.get(queue.index())?.peek()?.0.1;
            if line.has_ready_in(queue) {
                return Some(queue);
            }
        }
    }

    /// Puts the leaf that has had its turn, and its ancestors, back in their places.
    pub fn end_turn(&mut self, books: &Books, line: &Line, leaf: QueueId) {
        let mut has_more = line.has_ready_in(leaf)
            || self.0.get(leaf.index()).is_some_and(|below| !below.is_empty());
        let mut queue = leaf;
        while let Some(parent) = books.tree[queue].parent {
            let siblings = &mut self.0[parent.index()];
            let contested = siblings.len() > 1;
            let mut first = siblings.peek_mut().expect("the turn went to its first child");
            if !has_more {
                PeekMut::pop(first);
            } else if contested {
                first.0.0 = books.standing(queue);
            }
            has_more |= contested;
            queue = parent;
        }
    }
}
