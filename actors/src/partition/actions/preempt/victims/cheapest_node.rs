//! What counts beside the price in the choice of where to evict.

use super::planner::{NodeVictims, PreemptionPlanner};
use super::pricers::TaskPricer;
use super::prices::Goal;
use crate::model::{NodeId, Shape, Tiers};
use crate::partition::placement::tiers;
use crate::partition::state::Domain;

impl PreemptionPlanner<'_> {
    /// Of equally cheap nodes, one in the earliest tier of `preferred`. Tasks that differ only in the
    /// nodes that they name still share one scan.
    pub(super) fn cheapest_node(
        &self,
        shape: &Shape,
        preferred: Option<&Shape>,
    ) -> Option<(NodeId, NodeVictims)> {
        let cheapest = |shape: &Shape| {
            self.prices.cheapest(Goal::Node(shape.id), &TaskPricer::new(self, shape))
        };
        let (node, (lowest, node_victims)) = cheapest(shape)?;
        let closer = preferred.and_then(|preferred| {
            let preference = &preferred.preferring.as_ref()?.tiers;
            (0..tiers::tier_of(self.node_cache, preferred, self.node_cache.node(node)?)?).find_map(
                |tier| match preference {
                    Tiers::Listed(listed) => {
                        cheapest(&listed[tier].0).filter(|(_, found)| found.0 <= lowest)
                    }
                    Tiers::Around(_) => {
                        let priced = |node| Some((node, self.price_on_node(shape, node)?));
                        tiers::in_tier(self.node_cache, preferred, tier)
                            .filter_map(priced)
                            .find(|(_, found)| found.0 <= lowest)
                    }
                },
            )
        });
        Some(closer.map_or((node, node_victims), |(node, (_, node_victims))| (node, node_victims)))
    }

    /// How many tasks of the shape the domain would take if all its candidates were gone, up to `limit`.
    pub(super) fn reach(&self, shape: &Shape, domain: Domain, limit: u32) -> u32 {
        let mut stripped = self.overlay.clone();
        for candidate in self
            .node_cache
            .affinity_index()
            .label_index()
            .members(domain)
            .filter(|&node| self.search.takes_surveyed || self.search.is_unsurveyed(node))
            .flat_map(|node| self.candidates_on(node))
        {
            candidate.tasks().for_each(|task| stripped.remove(task));
        }
        stripped.takes_in(&stripped.affinity.assuming_partners(true), shape, domain, limit)
    }
}
