//! A second index, of what each node can lend. A Node writes its own record whole, from its samples
//! and its tasks, and a claim holds only until then.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::nodes::{AffinityIndex, FreeNodes, Freed, Overlap, Stamp};
use crate::index::{Finder, NodeIndex, Search};
use crate::model::{Demand, Devices, NodeId, ResourceId, ResourceSet, Shape, ShapeId, Time, Usage};

/// Past this many, all are forgotten.
const SEARCHES_KEPT_MAX: usize = 4096;

#[derive(Clone)]
pub(in crate::partition) struct IdleResources {
    index: Arc<NodeIndex>,
    finder: Finder,
    free: FreeNodes,
    /// Those that may have more to lend than in the last pass.
    gained: FxHashSet<NodeId>,
    /// When each node in `free` is no longer fresh, unless it has been measured again.
    going_stale: BTreeSet<(Time, NodeId)>,
    passes: u64,
    searches: FxHashMap<(ShapeId, Usage, Overlap), (Search, Stamp)>,
    /// By node. It is empty until some node has been measured.
    fresh_until: Vec<Time>,
}

impl IdleResources {
    pub fn new(index: &Arc<NodeIndex>) -> Self {
        let (free, gained, going_stale, passes, searches, fresh_until) = Default::default();
        Self {
            index: Arc::clone(index),
            finder: Finder::new(index),
            free,
            gained,
            going_stale,
            passes,
            searches,
            fresh_until,
        }
    }

    pub fn move_to(&mut self, index: &Arc<NodeIndex>) {
        self.index = Arc::clone(index);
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
            self.gained.insert(node);
        }
    }

    /// Begins a pass of lending. `selectors` gives the bits of the waiting tasks that a node admits, or
    /// nothing if it lends to none.
    pub fn begin_pass(&mut self, now: Time, mut selectors: impl FnMut(NodeId) -> Option<u64>) {
        self.passes += 1;
        for node in std::mem::take(&mut self.gained) {
            match self.is_fresh(node, now).then(|| selectors(node)).flatten() {
                Some(selectors) => {
                    self.free.note_freed(node, Freed { round: self.passes, selectors });
                    self.going_stale.insert((self.fresh_until[node.index()], node));
                }
                None => self.free.leave_out(node),
            }
        }
        while let Some(&(_, node)) = self.going_stale.first().filter(|&&(until, _)| until < now) {
            self.going_stale.pop_first();
            if !self.is_fresh(node, now) {
                self.free.leave_out(node);
            }
        }
        self.free.catch_up(&self.index);
    }

    pub fn pass(&self) -> u64 {
        self.passes
    }

    /// It is up to date during a pass.
    pub fn free(&self) -> &FreeNodes {
        &self.free
    }

    /// For when the rules change, after which any node may lend.
    pub fn forget_searches(&mut self) {
        self.searches.clear();
        self.gained.extend((0..self.fresh_until.len() as u32).map(NodeId));
    }

    /// Takes `amount` of the idlest fresh node that is `suitable`.
    pub fn claim(
        &mut self,
        shape: &Shape,
        amount: Usage,
        windows: Overlap,
        affinity_index: &AffinityIndex,
        now: Time,
        mut suitable: impl FnMut(NodeId) -> bool,
    ) -> Option<NodeId> {
        if self.searches.len() > SEARCHES_KEPT_MAX {
            self.searches.clear();
        }
        let start = || (self.finder.search(false), affinity_index.now());
        let known = self.searches.entry((shape.id, amount, windows)).or_insert_with(start);
        if affinity_index.widened_since(shape, known.1) {
            *known = start();
        }
        let is_fresh = |id: NodeId| self.fresh_until.get(id.index()).is_some_and(|&end| now <= end);
        let choose = |id, _: &_| (is_fresh(id) && suitable(id)).then(Devices::new);
        let demand = loan_demand(amount);
        self.finder.narrow(&mut known.0, &demand, None, || {
            self.free.few_covering(&demand).filter(|_| self.gained.is_empty())
        });
        let (node, _) = self.finder.claim(&mut known.0, &demand, choose)?;
        self.free.note_change(node);
        self.free.catch_up(&self.index);
        Some(node)
    }
}

pub(super) fn loan_demand(amount: Usage) -> Demand {
    Demand::new(amount.resources().with(ResourceId::SLOTS, 1), ResourceSet::EMPTY)
}
