//! A second index, of what each node can lend. A Node writes its own record whole, from its samples
//! and its tasks, and a claim holds only until then.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::nodes::{AffinityIndex, Stamp};
use crate::index::{Finder, NodeIndex, Search};
use crate::model::{Demand, Devices, NodeId, ResourceId, ResourceSet, Shape, ShapeId, Time, Usage};

/// Past this many, all are forgotten.
const SEARCHES_KEPT_MAX: usize = 4096;

#[derive(Clone)]
pub(in crate::partition) struct IdleResources {
    finder: Finder,
    searches: FxHashMap<(ShapeId, Usage), (Search, Stamp)>,
    /// By node. It is empty until some node has been measured.
    fresh_until: Vec<Time>,
}

impl IdleResources {
    pub fn new(index: &Arc<NodeIndex>) -> Self {
        Self { finder: Finder::new(index), searches: FxHashMap::default(), fresh_until: Vec::new() }
    }

    pub fn move_to(&mut self, index: &Arc<NodeIndex>) {
        self.finder.move_to(index);
    }

    pub fn is_measured(&self) -> bool {
        !self.fresh_until.is_empty()
    }

    pub fn is_fresh(&self, node: NodeId, now: Time) -> bool {
        self.fresh_until.get(node.index()).is_some_and(|&until| Time::ZERO < until && now <= until)
    }

    /// Returns until when the node was fresh before.
    pub fn refresh(&mut self, node: NodeId, until: Time) -> Time {
        self.fresh_until.resize(self.fresh_until.len().max(node.index() + 1), Time::ZERO);
        self.freed(node);
        std::mem::replace(&mut self.fresh_until[node.index()], until)
    }

    /// Has every search ask the node again.
    pub fn freed(&mut self, node: NodeId) {
        if self.is_measured() {
            self.finder.freed(node);
        }
    }

    pub fn forget_searches(&mut self) {
        self.searches.clear();
    }

    /// Takes `amount` of the idlest fresh node that is `suitable`.
    pub fn claim(
        &mut self,
        shape: &Shape,
        amount: Usage,
        affinity_index: &AffinityIndex,
        now: Time,
        mut suitable: impl FnMut(NodeId) -> bool,
    ) -> Option<NodeId> {
        if self.searches.len() > SEARCHES_KEPT_MAX {
            self.searches.clear();
        }
        let start = || (self.finder.search(false), affinity_index.now());
        let known = self.searches.entry((shape.id, amount)).or_insert_with(start);
        if affinity_index.widened_since(shape, known.1) {
            *known = start();
        }
        let is_fresh = |id: NodeId| self.fresh_until.get(id.index()).is_some_and(|&end| now <= end);
        let choose = |id, _: &_| (is_fresh(id) && suitable(id)).then(Devices::new);
        let demand = Demand::new(amount.resources().with(ResourceId::SLOTS, 1), ResourceSet::EMPTY);
        self.finder.claim(&mut known.0, &demand, choose).map(|(id, _)| id)
    }
}
