//! What the plans of one round learn about the nodes, so that each does not scan them again.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::rights::{PreemptionRights, VictimQueue};
use crate::model::{NodeId, QueueId, ResourceId, ShapeId, Time};
use crate::partition::state::{AccountId, Accounting};
use crate::policy::Score;
use crate::policy::victims::Cost;

#[derive(Default)]
pub(in crate::partition) struct VictimSearches(FxHashMap<PreemptionRights, VictimSearch>);

impl VictimSearches {
    pub(in crate::partition::actions::preempt) fn search(
        &mut self,
        accounting: &Accounting,
        rights: PreemptionRights,
    ) -> &VictimSearch {
        self.0.entry(rights).or_insert_with(|| VictimSearch {
            rights,
            victim_queues: rights.victim_queues(accounting),
            prices_by_goal: RefCell::default(),
            evictable_at: Cell::new(Time::NEVER),
        })
    }

    pub(in crate::partition::actions::preempt) fn touch(&self, node: NodeId) {
        self.0.values().for_each(|search| search.touch(node));
    }
}

/// What victims are sought for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Goal {
    Node(ShapeId),
    Quota(AccountId, ResourceId),
}

/// What it costs to reach a goal on one node. The lowest is best.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Price {
    /// The victims free nothing that the node lacks and the guarantee lists.
    pub beside_the_guarantee: bool,
    /// What they take from queues that have only so much to give, where a plan minds that.
    pub from_guarded: Score,
    /// What a victim under a disruption budget frees, where a plan takes the largest of those first.
    pub from_budget: Option<Reverse<i64>>,
    pub cost: Cost,
}

/// The nodes by their last known prices for one goal. A price is checked again before it is paid.
#[derive(Default)]
struct NodePrices {
    nodes: BinaryHeap<Reverse<(Price, NodeId)>>,
    /// Those that may have become cheaper.
    touched: Vec<NodeId>,
}

pub(in crate::partition::actions::preempt) struct VictimSearch {
    pub rights: PreemptionRights,
    pub(super) victim_queues: FxHashMap<QueueId, VictimQueue>,
    prices_by_goal: RefCell<FxHashMap<Goal, NodePrices>>,
    evictable_at: Cell<Time>,
}

impl VictimSearch {
    /// The cheapest node for a goal, with what `price` found there.
    pub(super) fn cheapest<T>(
        &self,
        goal: Goal,
        nodes: impl Iterator<Item = NodeId>,
        price: impl Fn(NodeId) -> Option<(Price, T)>,
    ) -> Option<(NodeId, T)> {
        let entry = |node| Some(Reverse((price(node)?.0, node)));
        let mut prices_by_goal = self.prices_by_goal.borrow_mut();
        let prices = prices_by_goal.entry(goal).or_insert_with(|| NodePrices {
            nodes: nodes.filter_map(entry).collect(),
            touched: Vec::new(),
        });
        prices.touched.sort_unstable();
        prices.touched.dedup();
        prices.nodes.extend(prices.touched.drain(..).filter_map(entry));
        while let Some(Reverse((known, node))) = prices.nodes.pop() {
            let Some((actual, found)) = price(node) else { continue };
            if actual <= known {
                prices.touched.push(node);
                return Some((node, found));
            }
            prices.nodes.push(Reverse((actual, node)));
        }
        None
    }

    /// Resources have freed on the node.
    pub fn touch(&self, node: NodeId) {
        for prices in self.prices_by_goal.borrow_mut().values_mut() {
            if prices.touched.last() != Some(&node) {
                prices.touched.push(node);
            }
        }
    }

    /// The prices rest on a plan that has been thrown away.
    pub fn forget(&self) {
        self.prices_by_goal.borrow_mut().clear();
    }

    /// A task is spared until then for its `min_runtime`.
    pub fn spare_until(&self, time: Time) {
        self.evictable_at.set(self.evictable_at.get().min(time));
    }

    pub fn evictable_at(&self) -> Time {
        self.evictable_at.get()
    }
}
