//! Whether a request holds out for a better place than it could have.

use crate::model::{Blocker, Node, Tiers, Time};
use crate::partition::pending::{AppRequests, RequestClass};
use crate::partition::round::OpenTiers;
use crate::partition::state::Partition;

impl Partition {
    /// For a request that has room somewhere.
    pub(super) fn delay_blocker(
        &self,
        class: &RequestClass,
        member: &AppRequests,
        now: Time,
    ) -> Option<Blocker> {
        let mut open_tiers = self.open_tiers(&class.ask, member, now);
        let OpenTiers { shape, open, next } =
            open_tiers.find(|tiers_open| tiers_open.next.is_some())?;
        let unheld = self.unheld_overlay(&self.binding(class, now));
        let takes = |node: &&Node| {
            self.node_cache.tier_of(shape, node).is_some_and(|tier| tier < open)
                && unheld
                    .resources(node.id)
                    .is_some_and(|resources| unheld.fit(shape, node, &resources).is_ok())
        };
        let tiers = &shape.preferring.as_ref()?.tiers;
        let candidates: Vec<_> = match tiers {
            _ if class.ask.gang.is_some() => Vec::new(),
            Tiers::Listed(_) => self.node_cache.nodes().map(|node| node.id).collect(),
            Tiers::Around(names) => {
                (0..open).flat_map(|tier| self.node_cache.around(names, tier)).collect()
            }
        };
        let mut nodes =
            candidates.into_iter().filter_map(|id| self.node_cache.node(id).map(|node| &**node));
        nodes.find(takes).is_none().then_some(Blocker::HoldsOut {
            open: tiers.locality(open - 1),
            next: tiers.locality(open),
            after: next?,
        })
    }
}
