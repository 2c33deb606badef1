//! Whose turn it is: the queues in fair order, kept up to date as they take turns.

use rustc_hash::FxHashMap;

use super::turn_queue::TurnQueue;
use crate::model::QueueId;
use crate::partition::state::QueueTree;
use crate::policy::queue_order::QueueRank;

/// The queues that take part in a round.
pub(in crate::partition) trait Contenders {
    fn tree(&self) -> &QueueTree;
    /// Those that have work to try. One may come twice.
    fn leaves(&self) -> impl Iterator<Item = QueueId>;
    fn has_work_in(&self, leaf: QueueId) -> bool;
    /// That of the app whose turn it would be, for a leaf that has work.
    fn next_priority(&self, leaf: QueueId) -> i32;
    /// For a queue with work here or below.
    fn queue_rank(&self, queue: QueueId) -> QueueRank;
}

/// For each parent, its children that have work to try. A placement changes the rank only of
/// the queues that have just had their turn, and they are first, so priority queues are enough.
#[derive(Debug, Default)]
pub(in crate::partition) struct FairOrder {
    by_parent: Vec<TurnQueue<(QueueRank, QueueId)>>,
    /// Each with the request priority that it is filed under.
    entered: FxHashMap<QueueId, i32>,
}

impl FairOrder {
    pub fn new(contenders: &impl Contenders) -> Self {
        let mut order = Self::default();
        for leaf in contenders.leaves().filter(|&leaf| contenders.has_work_in(leaf)) {
            order.enter(contenders, leaf);
        }
        order
    }

    /// For a leaf that has gained work, between two turns.
    pub fn enter(&mut self, contenders: &impl Contenders, leaf: QueueId) {
        let (tree, mut queue) = (contenders.tree(), leaf);
        while let Some(parent) = tree[queue].parent {
            let filed = self.entered.get(&queue).copied();
            if filed.is_some() && !tree.shares_with_siblings(queue) {
                return;
            }
            let rank = self.rank(contenders, queue);
            self.entered.insert(queue, rank.request_priority());
            self.by_parent
                .resize_with(self.by_parent.len().max(parent.index() + 1), TurnQueue::default);
            let siblings = &mut self.by_parent[parent.index()];
            if let Some(priority) = filed {
                if priority == rank.request_priority() {
                    return;
                }
                siblings.retain(|&(_, other)| other != queue);
            } else if let Some(&(_, only)) = siblings.first().filter(|_| siblings.len() == 1) {
                // A queue's rank is not kept up while it has no rival.
                self.rerank_first(contenders, parent, only);
            }
            self.by_parent[parent.index()].push((rank, queue));
            queue = parent;
        }
    }

    /// The queue's children must be in their places.
    #[inline]
    fn rank(&self, contenders: &impl Contenders, queue: QueueId) -> QueueRank {
        let (tree, rank) = (contenders.tree(), contenders.queue_rank(queue));
        if !tree.shares_with_siblings(queue) {
            return rank;
        }
        rank.with_request_priority(if contenders.has_work_in(queue) {
            tree.ranked_priority(queue, contenders.next_priority(queue))
        } else {
            let (first, _) = self.by_parent[queue.index()].first().expect("a child has work");
            first.priority_for_parent()
        })
    }

    #[inline]
    fn rerank_first(&mut self, contenders: &impl Contenders, parent: QueueId, first: QueueId) {
        let rank = self.rank(contenders, first);
        if contenders.tree().shares_with_siblings(first) {
            self.entered.insert(first, rank.request_priority());
        }
        self.by_parent[parent.index()].replace_first((rank, first));
    }

    /// A leaf that a reload has made a parent drains its own apps before its children's.
    pub fn next_leaf(&self, contenders: &impl Contenders) -> Option<QueueId> {
        let mut queue = QueueId::ROOT;
        loop {
            queue = self.by_parent.get(queue.index())?.first()?.1;
            if contenders.has_work_in(queue) {
                return Some(queue);
            }
        }
    }

    /// Puts the leaf that has had its turn, and its ancestors, back in their places.
    pub fn end_turn(&mut self, contenders: &impl Contenders, leaf: QueueId) {
        let mut has_more = contenders.has_work_in(leaf)
            || self.by_parent.get(leaf.index()).is_some_and(|below| !below.is_empty());
        let mut queue = leaf;
        while let Some(parent) = contenders.tree()[queue].parent {
            let siblings = &mut self.by_parent[parent.index()];
            let contested = siblings.len() > 1;
            if !has_more {
                siblings.pop().expect("the turn went to its first child");
                self.entered.remove(&queue);
            } else if contested || contenders.tree().shares_with_siblings(parent) {
                self.rerank_first(contenders, parent, queue);
            }
            has_more |= contested;
            queue = parent;
        }
    }
}
