//! What the Partition has booked on each node, and has not yet heard to be released.
//!
//! While a round overlaps input, Nodes write releases to the index before the Partition is told. A
//! claim must not take those resources: the request that they are owed to may still be parked, and
//! the queue that had them is still charged.

use crate::model::{Demand, NodeId, NodeResources, RESOURCES_MAX, ResourceId};

/// Every claim and every end touches its node's entry, so the amounts that most tasks ask for are
/// kept apart, in half a cache line.
#[derive(Clone, Debug, Default)]
pub(super) struct Booked {
    built_in: Vec<[i64; ResourceId::BUILT_IN]>,
    /// For each declared resource, up to the last node on which it has been booked.
    declared: [Vec<i64>; RESOURCES_MAX - ResourceId::BUILT_IN],
}

impl Booked {
    pub fn add_node(&mut self, node: NodeId) {
        if self.built_in.len() <= node.index() {
            self.built_in.resize(node.index() + 1, Default::default());
        }
    }

    #[inline]
    pub fn add(&mut self, node: NodeId, demand: &Demand) {
        self.change(node, demand, 1);
    }

    pub fn remove(&mut self, node: NodeId, demand: &Demand) {
        self.change(node, demand, -1);
    }

    /// Whether the node's record shows no release that the Partition has yet to hear of. Every task
    /// takes a slot, so any release would show there.
    #[inline]
    pub fn matches(&self, node: NodeId, record: &NodeResources) -> bool {
        let slots = ResourceId::SLOTS;
        self.amount(node, slots) == record.capacity()[slots] - record.free()[slots]
    }

    /// Whether a demand that fits the record would also fit without such releases. Totals cannot
    /// show which devices those freed, so a demand for devices waits until all are heard of.
    #[inline]
    pub fn allows(&self, node: NodeId, record: &NodeResources, demand: &Demand) -> bool {
        let fits = |(resource, amount): (ResourceId, i64)| {
            amount <= record.capacity()[resource] - self.amount(node, resource)
        };
        self.matches(node, record)
            || demand.devices().iter().next().is_none() && demand.amounts().all(fits)
    }

    fn amount(&self, node: NodeId, resource: ResourceId) -> i64 {
        let amount = match resource.index().checked_sub(ResourceId::BUILT_IN) {
            None => self.built_in.get(node.index()).map(|booked| booked[resource.index()]),
            Some(declared) => self.declared[declared].get(node.index()).copied(),
        };
        amount.unwrap_or(0)
    }

    #[inline(always)]
    fn change(&mut self, node: NodeId, demand: &Demand, sign: i64) {
        for (booked, resource) in self.built_in[node.index()].iter_mut().zip(ResourceId::all()) {
            *booked += sign * demand.resources()[resource];
        }
        for resource in demand.declared().iter() {
            let by_node = &mut self.declared[resource.index() - ResourceId::BUILT_IN];
            if by_node.len() <= node.index() {
                by_node.resize(node.index() + 1, 0);
            }
            by_node[node.index()] += sign * demand.resources()[resource];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{ResourceSet, UNLIMITED, WHOLE_DEVICE};
    use crate::partition::state::Spares;
    use crate::partition::state::fixture::{Nodes, cpu, shape};

    fn claim(nodes: &mut Nodes, amount: i64) -> Option<NodeId> {
        let claimed =
            nodes.claims.claim(&nodes.cache, &shape(amount), &Spares::default(), |_| true);
        claimed.map(|(node, _)| node)
    }

    #[test]
    fn a_claim_takes_freed_resources_only_once_it_has_heard_of_the_release() {
        let mut nodes = Nodes::of(&[4]);
        let ended = nodes.occupy(0, shape(3));
        nodes.release_in_index(&ended);
        assert_eq!(claim(&mut nodes, 2), None);
        assert_eq!(claim(&mut nodes, 1), Some(NodeId(0)), "this much was free before");
        assert_eq!(claim(&mut nodes, 1), None);

        nodes.claims.task_ended(NodeId(0), &ended.shape.demand);
        nodes.claims.freed(NodeId(0));
        assert_eq!(claim(&mut nodes, 2), Some(NodeId(0)));
    }

    #[test]
    fn a_declared_resource_stays_booked_until_its_release_is_heard_of() {
        let (node, licences) = (NodeId(3), ResourceId::new(RESOURCES_MAX - 1).unwrap());
        let capacity = cpu(0).with(licences, 5).with(ResourceId::SLOTS, UNLIMITED);
        let empty = NodeResources::new(capacity, ResourceSet::EMPTY);
        let demand = |amount| Demand::new(cpu(0).with(licences, amount), ResourceSet::EMPTY);
        let mut booked = Booked::default();
        booked.add_node(node);
        booked.add(node, &demand(3));
        assert!(booked.allows(node, &empty, &demand(2)));
        assert!(!booked.allows(node, &empty, &demand(3)));
        booked.add(node, &demand(1));
        booked.remove(node, &demand(3));
        assert!(booked.allows(node, &empty, &demand(4)));
        assert!(!booked.allows(node, &empty, &demand(5)));
    }

    #[test]
    fn a_demand_for_devices_waits_for_every_release_on_the_node() {
        let (node, kinds) = (NodeId(0), ResourceSet::EMPTY.with(ResourceId::GPU));
        let capacity =
            cpu(0).with(ResourceId::GPU, WHOLE_DEVICE).with(ResourceId::SLOTS, UNLIMITED);
        let (empty, fraction) = (
            NodeResources::new(capacity, kinds),
            Demand::new(cpu(0).with(ResourceId::GPU, 300), kinds),
        );
        let mut booked = Booked::default();
        booked.add_node(node);
        booked.add(node, &fraction);
        assert!(!booked.allows(node, &empty, &fraction));
        booked.remove(node, &fraction);
        assert!(booked.allows(node, &empty, &fraction));
    }
}
