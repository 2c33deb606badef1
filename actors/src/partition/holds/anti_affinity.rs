//! A hold leaves some room to others, but not to a task that would then keep the holder out.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use smallvec::SmallVec;

use super::BackfillHold;
use crate::model::{NodeResources, Time};
use crate::partition::nodes::{CounterId, Domain};
use crate::partition::pending::RequestClass;
use crate::partition::state::Partition;

/// A further hold, which leaves nothing of its nodes, and binds only the tasks of one counter.
#[derive(Clone, Debug)]
pub(super) struct AntiAffinityHold {
    number: usize,
    against: CounterId,
    /// It goes beyond the held nodes, and no team may shut another out of a whole zone.
    own_leaf_only: bool,
}

impl Partition {
    pub(super) fn add_hold(&mut self, hold: BackfillHold) {
        let affinity_index = &self.node_cache.affinity_index;
        let mut closed: BTreeMap<(CounterId, bool), BTreeSet<Domain>> = BTreeMap::new();
        for assignment in &hold.assignments {
            for (counter, domain) in affinity_index.aversions(&assignment.shape, assignment.node.id)
            {
                let own_leaf_only = domain != Domain::Node(assignment.node.id);
                closed.entry((counter, own_leaf_only)).or_default().insert(domain);
            }
        }
        let holder = self.holds.len();
        self.holds.add(hold);
        for ((against, own_leaf_only), domains) in closed {
            let nodes =
                domains.into_iter().flat_map(|domain| affinity_index.label_index.members(domain));
            let hold = &self.holds.all[holder];
            let fence = BackfillHold {
                app: Arc::clone(&hold.app),
                ask: Arc::clone(&hold.ask),
                assignments: Vec::new(),
                spare_by_node: nodes.map(|node| (node, NodeResources::default())).collect(),
                spare_quota: Vec::new(),
                ..*hold
            };
            self.holds.anti_affinity.push(AntiAffinityHold {
                number: self.holds.len(),
                against,
                own_leaf_only,
            });
            self.holds.add(fence);
        }
    }

    /// The holds on nodes that bind the class's requests, with their fences.
    pub(in crate::partition) fn holds_on(
        &self,
        class: &RequestClass,
        now: Time,
    ) -> SmallVec<[usize; 2]> {
        let (terms, ask) = (class.terms, &class.ask);
        let mut binding = self.holds.on_nodes(&self.accounting, terms, &ask.total, now);
        for fence in &self.holds.anti_affinity {
            let hold = &self.holds.all[fence.number];
            let mut marks =
                ask.kinds.iter().flat_map(|(shape, _)| self.node_cache.affinity_index.marks(shape));
            if (!fence.own_leaf_only || hold.terms.leaf == terms.leaf)
                && marks.any(|&counter| counter == fence.against)
                && hold.binds(&self.accounting, terms, &ask.total, now)
            {
                binding.push(fence.number);
            }
        }
        binding
    }
}
