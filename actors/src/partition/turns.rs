//! Whose turn it is, through one round.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use rustc_hash::FxHashMap;

use super::tree::Tree;
use crate::model::QueueId;
use crate::policy::queue_order::Standing;

/// For each parent, its children that have work to try. During a round only the queues that have
/// just had a turn change their standing, and they are on top, so heaps are enough.
#[derive(Debug, Default)]
pub(super) struct Turns(FxHashMap<QueueId, BinaryHeap<Reverse<(Standing, QueueId)>>>);

impl Turns {
    pub fn new(tree: &Tree, leaves: impl Iterator<Item = QueueId>) -> Self {
        let mut turns = Self::default();
        for mut queue in leaves {
            while let Some(parent) = tree[queue].parent {
                let siblings = turns.0.entry(parent).or_default();
                siblings.push(Reverse((tree.standing(queue), queue)));
                if siblings.len() > 1 {
                    break;
                }
                queue = parent;
            }
        }
        turns
    }

    pub fn next_leaf(&self) -> Option<QueueId> {
        let first_child = |parent: &QueueId| self.0.get(parent)?.peek().map(|first| first.0.1);
        std::iter::successors(first_child(&QueueId::ROOT), first_child).last()
    }

    /// Puts the leaf that has had its turn, and its ancestors, back in their places.
    pub fn end_turn(&mut self, tree: &Tree, leaf: QueueId, mut has_more: bool) {
        let mut queue = leaf;
        while let Some(parent) = tree[queue].parent {
            let siblings = self.0.get_mut(&parent).expect("the turn came through this parent");
            let contested = siblings.len() > 1;
            let mut first = siblings.peek_mut().expect("the turn went to its first child");
            if !has_more {
                PeekMut::pop(first);
            } else if contested {
                first.0.0 = tree.standing(queue);
            }
            has_more |= contested;
            queue = parent;
        }
    }
}
