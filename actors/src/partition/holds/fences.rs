//! A hold leaves some room to others, but not to a task that would then keep the holder out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use smallvec::SmallVec;

use super::Hold;
use crate::model::{Room, Time};
use crate::partition::line::Lane;
use crate::partition::nodes::{CounterId, Domain};
use crate::partition::state::Partition;

/// A further hold, which leaves nothing of its nodes, and binds only the tasks of one counter.
#[derive(Clone, Debug)]
pub(super) struct Fence {
    number: usize,
    against: CounterId,
    /// It goes beyond the held nodes, and no team may shut another out of a whole zone.
    own_leaf_only: bool,
}

impl Partition {
    pub(super) fn add_hold(&mut self, hold: Hold) {
        let neighbours = &self.fleet.neighbours;
        let mut closed: BTreeMap<(CounterId, bool), BTreeSet<Domain>> = BTreeMap::new();
        for seat in &hold.seats {
            for (counter, domain) in neighbours.aversions(&seat.shape, seat.node.id) {
                let own_leaf_only = domain != Domain::Node(seat.node.id);
                closed.entry((counter, own_leaf_only)).or_default().insert(domain);
            }
        }
        let holder = self.holds.len();
        self.holds.add(hold);
        for ((against, own_leaf_only), domains) in closed {
            let nodes = domains.into_iter().flat_map(|domain| neighbours.atlas.members(domain));
            let hold = &self.holds.all[holder];
            let fence = Hold {
                app: Arc::clone(&hold.app),
                ask: Arc::clone(&hold.ask),
                seats: Vec::new(),
                spare_rooms: nodes.map(|node| (node, Room::default())).collect(),
                spare_quota: Vec::new(),
                ..*hold
            };
            self.holds.fences.push(Fence { number: self.holds.len(), against, own_leaf_only });
            self.holds.add(fence);
        }
    }

    /// The holds on nodes that bind the lane's requests, with their fences.
    pub(in crate::partition) fn holds_on(&self, lane: &Lane, now: Time) -> SmallVec<[usize; 2]> {
        let (terms, ask) = (lane.terms, &lane.ask);
        let mut binding = self.holds.on_nodes(&self.books, terms, &ask.total, now);
        for fence in &self.holds.fences {
            let hold = &self.holds.all[fence.number];
            let mut marks =
                ask.kinds.iter().flat_map(|(shape, _)| self.fleet.neighbours.marks(shape));
            if (!fence.own_leaf_only || hold.terms.leaf == terms.leaf)
                && marks.any(|&counter| counter == fence.against)
                && hold.binds(&self.books, terms, &ask.total, now)
            {
                binding.push(fence.number);
            }
        }
        binding
    }
}
