//! The capacity that can be used, in which a drained node counts only for what still runs on it.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{NodeCache, RunningTasks};
use crate::model::{NodeId, Resources};
use crate::policy::guarantee::UsableCapacity;

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct Usable {
    capacity: UsableCapacity,
    /// For each drained node, its capacity and the part of that which has been taken off.
    drained: FxHashMap<NodeId, Box<[Resources; 2]>>,
    /// The drained nodes that may have changed since.
    stale: FxHashSet<NodeId>,
}

impl Usable {
    /// A node with no `new` capacity has left.
    pub fn resize(&mut self, node: NodeId, old: Option<&Resources>, new: Option<&Resources>) {
        for (capacity, sign) in [(old, -1), (new, 1)] {
            capacity.inspect(|capacity| self.capacity.add(capacity, capacity, sign));
        }
        if new.is_none() {
            self.set_drained(node, false);
        }
        self.note_change(node);
    }

    pub fn set_drained(&mut self, node: NodeId, is_drained: bool) {
        if is_drained {
            self.drained.entry(node).or_default();
            self.stale.insert(node);
        } else if let Some([capacity, unusable]) = self.drained.remove(&node).as_deref() {
            self.capacity.add(capacity, unusable, 1);
        }
    }

    /// Something has started or ended on the node.
    #[inline]
    pub fn note_change(&mut self, node: NodeId) {
        if !self.drained.is_empty() && self.drained.contains_key(&node) {
            self.stale.insert(node);
        }
    }

    pub fn is_stale(&self) -> bool {
        !self.stale.is_empty()
    }

    pub fn catch_up(&mut self, node_cache: &NodeCache, running: &RunningTasks) -> &UsableCapacity {
        for node in self.stale.drain() {
            let Some((counted, cached)) = self.drained.get_mut(&node).zip(node_cache.cached(node))
            else {
                continue;
            };
            let mut unusable = *cached.capacity;
            running
                .on(node)
                .for_each(|(_, task)| task.allocation.shape.demand.take_from(&mut unusable));
            self.capacity.add(&counted[0], &counted[1], 1);
            **counted = [*cached.capacity, unusable.max_each(&Resources::ZERO)];
            self.capacity.add(&counted[0], &counted[1], -1);
        }
        &self.capacity
    }
}
