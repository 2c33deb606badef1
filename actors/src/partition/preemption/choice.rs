//! What counts beside the price in the choice of where to evict.

use super::draft::{Draft, Toll};
use super::hunt::Goal;
use crate::model::{NodeId, Shape, Tiers};
use crate::partition::nodes::Domain;

impl Draft<'_> {
    /// Of equally cheap nodes, one in the earliest tier of `wished`. Tasks that differ only in the
    /// nodes that they name still share one survey.
    pub(super) fn cheapest_seat(
        &self,
        shape: &Shape,
        wished: Option<&Shape>,
    ) -> Option<(NodeId, Toll)> {
        let cheapest = |shape: &Shape| {
            let price = |node| self.price_of_seat(shape, node).map(|found| (found.0, found));
            self.hunt.cheapest(Goal::Seat(shape.id), self.nodes_for(shape), price)
        };
        let (node, (lowest, toll)) = cheapest(shape)?;
        let closer = wished.and_then(|wished| {
            let tiers = &wished.preferring.as_ref()?.tiers;
            (0..self.fleet.tier_of(wished, self.fleet.node(node)?)?).find_map(|tier| match tiers {
                Tiers::Listed(listed) => {
                    cheapest(&listed[tier].0).filter(|(_, found)| found.0 <= lowest)
                }
                Tiers::Around(_) => {
                    let priced = |node| Some((node, self.price_of_seat(shape, node)?));
                    self.fleet
                        .in_tier(wished, tier)
                        .filter_map(priced)
                        .find(|(_, found)| found.0 <= lowest)
                }
            })
        });
        Some(closer.map_or((node, toll), |(node, (_, toll))| (node, toll)))
    }

    /// How many tasks of the shape the domain would take if all its prey were gone, up to `limit`.
    pub(super) fn reach(&self, shape: &Shape, domain: Domain, limit: u32) -> u32 {
        let mut stripped = self.sketch.clone();
        for quarry in
            self.fleet.neighbours.atlas.members(domain).flat_map(|node| self.prey_on(node))
        {
            quarry.tasks().for_each(|task| stripped.remove(task));
        }
        stripped.takes_in(&stripped.crowd.hoping(true), shape, domain, limit)
    }
}
