//! The capacity that can be used, in which a node that is drained or in maintenance counts only for what still runs on it.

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
    /// Why each of them counts as drained. A node may be in both.
    by_drain: FxHashSet<NodeId>,
    by_maintenance: FxHashSet<NodeId>,
}

impl Usable {
    /// A node with no `new` capacity has left.
    pub fn resize(&mut self, node: NodeId, old: Option<&Resources>, new: Option<&Resources>) {
        for (capacity, sign) in [(old, -1), (new, 1)] {
            capacity.inspect(|capacity| self.capacity.add(capacity, capacity, sign));
        }
        if new.is_none() {
            self.by_maintenance.remove(&node);
            self.set_drained(node, false);
        }
        self.note_change(node);
    }

    pub fn set_drained(&mut self, node: NodeId, is_drained: bool) {
        if is_drained {
            self.by_drain.insert(node)
        } else {
            self.by_drain.remove(&node)
        };
        self.recount(node);
    }

    pub fn set_in_maintenance(&mut self, node: NodeId, has_begun: bool) {
        if has_begun {
            self.by_maintenance.insert(node)
        } else {
            self.by_maintenance.remove(&node)
        };
        self.recount(node);
    }

    fn recount(&mut self, node: NodeId) {
        if self.by_drain.contains(&node) || self.by_maintenance.contains(&node) {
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
