//! What the plans of one round learn about the nodes, so that each does not survey them again.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::rights::{Ground, Rights};
use crate::model::{NodeId, QueueId, ResourceId, ShapeId, Time};
use crate::partition::books::{Books, MeterId};
use crate::policy::Score;
use crate::policy::victims::Cost;

#[derive(Default)]
pub(in crate::partition) struct Hunts(FxHashMap<Rights, Hunt>);

impl Hunts {
    pub(super) fn hunt(&mut self, books: &Books, rights: Rights) -> &Hunt {
        self.0.entry(rights).or_insert_with(|| Hunt {
            rights,
            grounds: rights.grounds(books),
            trails: RefCell::default(),
            ripens: Cell::new(Time::NEVER),
        })
    }

    pub(super) fn touch(&self, node: NodeId) {
        self.0.values().for_each(|hunt| hunt.touch(node));
    }
}

/// What victims are sought for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Goal {
    Seat(ShapeId),
    Quota(MeterId, ResourceId),
}

/// What it costs to reach a goal on one node. The lowest is best.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Price {
    /// The victims free nothing that the node lacks and the guarantee lists.
    pub beside_the_guarantee: bool,
    /// What they take from queues that have only so much to give, where a plan minds that.
    pub from_guarded: Score,
    pub cost: Cost,
}

/// The nodes by their last known prices for one goal. A price is checked again before it is paid.
#[derive(Default)]
struct Trail {
    nodes: BinaryHeap<Reverse<(Price, NodeId)>>,
    /// Those that may have become cheaper.
    touched: Vec<NodeId>,
}

pub(super) struct Hunt {
    pub rights: Rights,
    pub grounds: FxHashMap<QueueId, Ground>,
    trails: RefCell<FxHashMap<Goal, Trail>>,
    ripens: Cell<Time>,
}

impl Hunt {
    /// The cheapest node for a goal, with what `price` found there.
    pub fn cheapest<T>(
        &self,
        goal: Goal,
        nodes: impl Iterator<Item = NodeId>,
        price: impl Fn(NodeId) -> Option<(Price, T)>,
    ) -> Option<(NodeId, T)> {
        let entry = |node| Some(Reverse((price(node)?.0, node)));
        let mut trails = self.trails.borrow_mut();
        let trail = trails.entry(goal).or_insert_with(|| Trail {
            nodes: nodes.filter_map(entry).collect(),
            touched: Vec::new(),
        });
        trail.touched.sort_unstable();
        trail.touched.dedup();
        trail.nodes.extend(trail.touched.drain(..).filter_map(entry));
        while let Some(Reverse((known, node))) = trail.nodes.pop() {
            let Some((actual, found)) = price(node) else { continue };
            if actual <= known {
                trail.touched.push(node);
                return Some((node, found));
            }
            trail.nodes.push(Reverse((actual, node)));
        }
        None
    }

    /// Room has freed on the node.
    pub fn touch(&self, node: NodeId) {
        for trail in self.trails.borrow_mut().values_mut() {
            if trail.touched.last() != Some(&node) {
                trail.touched.push(node);
            }
        }
    }

    /// The prices rest on a draft that has been thrown away.
    pub fn forget(&self) {
        self.trails.borrow_mut().clear();
    }

    /// A task is spared until then for its `min_runtime`.
    pub fn spare_until(&self, time: Time) {
        self.ripens.set(self.ripens.get().min(time));
    }

    pub fn ripens(&self) -> Time {
        self.ripens.get()
    }
}
