//! The nodes in each tier of a preference.

use std::sync::Arc;

use super::{Assignment, Domain, NodeCache, Spares};
use crate::model::{Locality, Node, NodeId, Preferring, RACK, Shape, Tiers};

impl NodeCache {
    /// Those of the preferred nodes that are there.
    pub fn named(&self, names: &[Arc<str>]) -> impl Iterator<Item = NodeId> {
        names.iter().filter_map(|name| self.affinity_index.label_index.named(name))
    }

    pub fn rack_of(&self, node: NodeId) -> Option<Domain> {
        self.affinity_index.label_index.domain(node, RACK)
    }

    pub fn racks_of(&self, names: &[Arc<str>]) -> Vec<Domain> {
        let mut racks: Vec<_> = self.named(names).filter_map(|node| self.rack_of(node)).collect();
        racks.sort_unstable();
        racks.dedup();
        racks
    }

    /// The preferred nodes in tier 0, and all the nodes of their racks in tier 1.
    pub fn around(&self, names: &[Arc<str>], tier: usize) -> Vec<NodeId> {
        if tier == 0 {
            return self.named(names).collect();
        }
        let racks = self.racks_of(names).into_iter();
        racks.flat_map(|rack| self.affinity_index.label_index.members(rack)).collect()
    }

    /// Books the best node in the earliest of the first `open` tiers that has room.
    pub fn claim_preferred(
        &mut self,
        Preferring { plain, tiers }: &Preferring,
        open: usize,
        spares: &Spares,
    ) -> Option<Assignment> {
        let mut claim = |tier| match tiers {
            Tiers::Around(_) if tiers.locality(tier) == Locality::Anywhere => {
                self.claim(plain, spares)
            }
            Tiers::Around(names) => self.claim_among(plain, &self.around(names, tier), spares),
            Tiers::Listed(listed) => self.claim(&listed[tier].0, spares),
        };
        let assignment = (0..open.min(tiers.count())).find_map(&mut claim)?;
        Some(Assignment { shape: Arc::clone(plain), ..assignment })
    }

    pub fn locality(&self, shape: &Shape, node: &Node) -> Option<Locality> {
        Some(shape.preferring.as_ref()?.tiers.locality(self.tier_of(shape, node)?))
    }

    /// The earliest tier that the node is in, if the shape has a preference.
    pub fn tier_of(&self, shape: &Shape, node: &Node) -> Option<usize> {
        match &shape.preferring.as_ref()?.tiers {
            Tiers::Around(names) if names.contains(&node.name) => Some(0),
            Tiers::Around(names) => {
                let rack = self.rack_of(node.id);
                let shared = rack.is_some() && self.named(names).any(|n| self.rack_of(n) == rack);
                Some(if shared { 1 } else { 2 })
            }
            Tiers::Listed(listed) => {
                listed.iter().position(|(shape, _)| self.eligible(shape, node).is_ok())
            }
        }
    }
}
