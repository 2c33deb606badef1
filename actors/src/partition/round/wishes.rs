//! Claims nodes for a request with a preference, in the tiers that are open to it.

use std::sync::Arc;

use super::{Miss, Seats};
use crate::model::Time;
use crate::partition::line::LaneId;
use crate::partition::state::Partition;

impl Partition {
    /// Books nodes for a lane whose first request has a wish. `None` if there is no room anywhere.
    pub(super) fn claim_wished(
        &mut self,
        id: LaneId,
        binding: &[usize],
        now: Time,
    ) -> Result<Option<Seats>, Miss> {
        let lane = &self.line[id];
        let ask = Arc::clone(&lane.ask);
        let (mut picky, mut wanted) = (false, Vec::new());
        for wisher in self.wishers(&ask, lane.first(), now) {
            picky |= wisher.next.is_some();
            wanted.push((Arc::clone(wisher.shape), wisher.open));
        }
        let preferred =
            self.claim_each(wanted, binding, |fleet, (shape, open), spares| {
                match &shape.preferring {
                    Some(preferring) => fleet.claim_preferred(preferring, open, spares),
                    None => fleet.claim(&shape, spares),
                }
            });
        let declines = picky && preferred.is_err();
        let Some(seats) = preferred.ok().or_else(|| self.claim_all(&ask, binding)) else {
            return Ok(None);
        };
        self.line.start_clock(id, now);
        let sibling = self.local_sibling(id, &seats[0], binding);
        let Some(miss) = sibling.map(Miss::Yields).or(declines.then_some(Miss::Declined)) else {
            return Ok(Some(seats));
        };
        self.give_back(&seats);
        Err(miss)
    }
}
