//! Claims nodes for a request with a preference, in the tiers that are open to it.

use std::rc::Rc;
use std::sync::Arc;

use super::founding::Groups;
use super::{Miss, Seats};
use crate::model::{NodeSet, Shape, Time};
use crate::partition::line::{Ask, LaneId, Request};
use crate::partition::nodes::{Bounds, Seat, Sketch, Standing};
use crate::partition::state::Partition;

/// A task's own shape, and how many of its tiers are open.
type Wanted = (Arc<Shape>, usize);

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
        let groups = self.groups_of(&ask, Some(lane.first()));
        let Some((seats, in_tiers)) = self.claim_wanted(&ask, &wanted, groups, binding) else {
            return Ok(None);
        };
        if self.resume_clock(id, now) {
            self.give_back(&seats);
            return self.claim_wished(id, binding, now);
        }
        let declines = picky && !in_tiers;
        self.line.start_clock(id, now);
        let sibling = self.local_sibling(id, &seats[0], binding);
        let Some(miss) = sibling.map(Miss::Yields).or(declines.then_some(Miss::Declined)) else {
            return Ok(Some(seats));
        };
        self.give_back(&seats);
        Err(miss)
    }

    /// Books nodes for a request that holds out no longer, in the earliest tiers that have room.
    pub(in crate::partition) fn claim_at_once(&mut self, request: &Request) -> Option<Seats> {
        let ask = &request.ask;
        let Some(wish) = &request.wish else { return self.claim_all(ask, &[]) };
        let lone = ask.gang.is_none().then_some(&wish.shape);
        let shapes = ask.core_tasks().map(|(_, shape)| shape).chain(lone);
        let wanted: Vec<_> = shapes.map(|shape| (Arc::clone(shape), usize::MAX)).collect();
        self.claim_wanted(ask, &wanted, self.groups_of(ask, None), &[]).map(|(seats, _)| seats)
    }

    /// Books nodes in the open tiers, or else any. Also returns whether it was the former.
    fn claim_wanted(
        &mut self,
        ask: &Ask,
        wanted: &[Wanted],
        groups: Groups,
        binding: &[usize],
    ) -> Option<(Seats, bool)> {
        let tasks = wanted.iter().map(|(shape, open)| (shape, *open));
        if let Ok(seats) = self.claim_each(ask, tasks, groups, binding) {
            return Some((seats, true));
        }
        let anywhere = self.claim_all(ask, binding)?;
        if ask.tasks == 1 {
            return Some((anywhere, false));
        }
        // One member may have taken the only node that another would.
        self.give_back(&anywhere);
        let planned = self.seat_in_tiers(ask, wanted, binding);
        let in_tiers = planned.is_some();
        let mut seats = planned.map_or(anywhere, Seats::from);
        seats.iter().for_each(|seat| self.fleet.book(seat, Standing::Placed));
        // A member that moves would leave behind those that must be near it.
        if in_tiers && !ask.has_followers() {
            self.move_up(&mut seats, wanted, binding);
        }
        Some((seats, in_tiers))
    }

    /// Seats for a gang in as few of its open tiers as will do.
    fn seat_in_tiers(&self, ask: &Ask, wanted: &[Wanted], binding: &[usize]) -> Option<Vec<Seat>> {
        let sketch = self.unheld_room(binding);
        let seat = |tiers| {
            sketch.seat_in_bounds(ask, self.fleet.nodes(), &self.bounds(&sketch, wanted, tiers)?)
        };
        let mut enough = wanted.iter().map(|(shape, open)| tiers_of(shape).min(*open)).max()?;
        let (mut seats, mut too_few) = (seat(enough)?, 0);
        while too_few + 1 < enough {
            let tiers = too_few.midpoint(enough);
            match seat(tiers) {
                Some(closer) => (seats, enough) = (closer, tiers),
                None => too_few = tiers,
            }
        }
        Some(seats)
    }

    /// Each member's nodes in those of its first `tiers` that are open. `None` if some lack room
    /// there even with no other member in their way.
    fn bounds(&self, sketch: &Sketch, wanted: &[Wanted], tiers: usize) -> Option<Vec<Bounds>> {
        let mut bounds = Vec::with_capacity(wanted.len());
        for like in wanted.chunk_by(|a, b| a.0.id == b.0.id) {
            let (shape, open) = (&like[0].0, tiers.min(like[0].1));
            let nodes = (open < tiers_of(shape)).then(|| {
                Rc::new(
                    (0..open).flat_map(|tier| self.fleet.in_tier(shape, tier)).collect::<NodeSet>(),
                )
            });
            if let Some(nodes) = &nodes {
                let seats = nodes.iter().flat_map(|node| 0..sketch.copies_on(shape, node));
                (seats.take(like.len()).count() == like.len()).then_some(())?;
            }
            bounds.extend(std::iter::repeat_n(nodes, like.len()));
        }
        Some(bounds)
    }

    /// Gives each member in turn the best node that the others leave it.
    fn move_up(&mut self, seats: &mut Seats, wanted: &[Wanted], binding: &[usize]) {
        seats.iter().for_each(|seat| self.holds.book(binding, seat));
        for (seat, (shape, open)) in seats.iter_mut().zip(wanted) {
            self.holds.unbook(binding, seat);
            self.fleet.unbook(seat, Standing::Placed);
            let better = self.fleet.claim_open(shape, *open, &self.holds.spares(binding));
            match better {
                Some(better) => *seat = better,
                None => self.fleet.book(seat, Standing::Placed),
            }
            self.holds.book(binding, seat);
        }
        seats.iter().for_each(|seat| self.holds.unbook(binding, seat));
    }
}

fn tiers_of(shape: &Shape) -> usize {
    shape.preferring.as_ref().map_or(0, |preferring| preferring.tiers.count())
}
