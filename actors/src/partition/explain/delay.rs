//! Whether a request holds out for a better place than it could have.

use crate::model::{Blocker, Node, Tiers, Time};
use crate::partition::line::{Lane, Member};
use crate::partition::round::Wisher;
use crate::partition::state::Partition;

impl Partition {
    /// For a request that has room somewhere.
    pub(super) fn delay_blocker(&self, lane: &Lane, member: &Member, now: Time) -> Option<Blocker> {
        let mut wishers = self.wishers(&lane.ask, member, now);
        let Wisher { shape, open, next } = wishers.find(|wisher| wisher.next.is_some())?;
        let unheld = self.unheld_room(&self.binding(lane, now));
        let takes = |node: &&Node| {
            self.fleet.tier_of(shape, node).is_some_and(|tier| tier < open)
                && unheld.room(node.id).is_some_and(|room| unheld.fit(shape, node, &room).is_ok())
        };
        let tiers = &shape.preferring.as_ref()?.tiers;
        let candidates: Vec<_> = match tiers {
            _ if lane.ask.gang.is_some() => Vec::new(),
            Tiers::Listed(_) => self.fleet.nodes().map(|node| node.id).collect(),
            Tiers::Around(names) => {
                (0..open).flat_map(|tier| self.fleet.around(names, tier)).collect()
            }
        };
        let mut nodes =
            candidates.into_iter().filter_map(|id| self.fleet.node(id).map(|node| &**node));
        nodes.find(takes).is_none().then_some(Blocker::HoldsOut {
            open: tiers.locality(open - 1),
            next: tiers.locality(open),
            after: next?,
        })
    }
}
