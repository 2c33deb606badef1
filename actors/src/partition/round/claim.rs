//! The tests that a request must pass to start, and the claim of its nodes.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::founding::Groups;
use crate::model::{QueueId, Shape, Time, UNLIMITED};
use crate::partition::books::MeterId;
use crate::partition::line::{Ask, Berth, LaneId, Terms};
use crate::partition::nodes::{Base, Seat, Sketch, Standing};
use crate::partition::state::Partition;

/// In the order of [`Ask::members`].
pub(in crate::partition) type Seats = SmallVec<[Seat; 1]>;

/// The first test that a request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::partition) enum Miss {
    Apps(MeterId),
    Quota(MeterId),
    QuotaHeld,
    /// Opportunistic tasks have the quota, and it may not evict them.
    Lent,
    Room,
    /// It lacks room, and passed over some that is held.
    RoomHeld,
    /// There is room, but not in the tiers that are open to it.
    Declined,
    /// The first task of this lane prefers room that there is, and takes the turn.
    Yields(LaneId),
}

impl Miss {
    pub fn berth(self) -> Berth {
        match self {
            Self::Apps(meter) => Berth::Apps(meter),
            Self::Quota(meter) => Berth::Quota(meter),
            Self::Lent => Berth::Lent,
            Self::Room => Berth::Room,
            Self::QuotaHeld | Self::RoomHeld => Berth::Held,
            Self::Declined | Self::Yields(_) => Berth::HoldsOut,
        }
    }

    /// Whether holding or evicting could help.
    pub fn may_contend(self) -> bool {
        matches!(self, Self::Quota(_) | Self::Room | Self::RoomHeld)
    }
}

impl Partition {
    /// Books nodes for the lane's first request, or changes nothing.
    pub(super) fn claim(&mut self, id: LaneId, now: Time) -> Result<Seats, Miss> {
        let lane = &self.line[id];
        let (terms, ask) = (lane.terms, &lane.ask);
        let meters = || self.books.meters.of(terms.payer);
        if terms.adds_an_app
            && let Some((meter, _)) = meters().find(|(_, meter)| !meter.admits_an_app())
        {
            return Err(Miss::Apps(meter));
        }
        if let Some((meter, _)) = meters().find(|(_, meter)| !meter.admits(&ask.total)) {
            return Err(Miss::Quota(meter));
        }
        if self.holds.on_quota(&self.books, terms, &ask.total, now).next().is_some() {
            return Err(Miss::QuotaHeld);
        }
        let any_lent = self.books.roster.has_loans();
        if any_lent
            && ask.is_opportunistic()
            && !self.books.admits_beside_loans(lane.first().app.id, &ask.total)
        {
            return Err(Miss::Lent);
        }
        if ask.gang.is_some() && self.is_short_in_total(ask) {
            return Err(Miss::Room);
        }
        let binding = self.holds_on(lane, now);
        let attempt = self.attempt(lane, &binding);
        if let Some(&miss) = attempt.as_ref().and_then(|attempt| self.misses().get(attempt)) {
            return Err(miss);
        }
        let Some(seats) = self.claim_room(id, &binding, now)? else {
            let mut kinds = self.line[id].ask.kinds.iter();
            // A founder's survey of the domains leaves no vetoes.
            let held = attempt.is_some() && !binding.is_empty()
                || kinds.any(|(shape, _)| self.fleet.was_vetoed(shape.id));
            let miss = if held { Miss::RoomHeld } else { Miss::Room };
            attempt.into_iter().for_each(|attempt| _ = self.misses().insert(attempt, miss));
            return Err(miss);
        };
        let seats = if any_lent { self.check_recall(id, seats)? } else { seats };
        seats.iter().for_each(|seat| self.holds.debit_room(terms, seat, now));
        Ok(seats)
    }

    fn claim_room(
        &mut self,
        id: LaneId,
        binding: &[usize],
        now: Time,
    ) -> Result<Option<Seats>, Miss> {
        let lane = &self.line[id];
        let (first, ask, shape) = (lane.first(), &lane.ask, &lane.ask.kinds[0].0);
        Ok(if first.wish().is_some() {
            self.claim_wished(id, binding, now)?
        } else if ask.gang.is_some() {
            self.claim_all(&Arc::clone(ask), binding)
        } else if self.founds_a_group(shape) {
            let (ask, groups) = (Arc::clone(ask), self.groups_of(ask, Some(first)));
            self.claim_each(&ask, anywhere(&ask), groups, binding).ok()
        } else {
            self.fleet.claim(shape, &self.holds.spares(binding)).map(|seat| smallvec![seat])
        })
    }

    fn is_short_in_total(&self, ask: &Ask) -> bool {
        let (capacity, used) = (&self.books.capacity.total, self.books.used(QueueId::ROOT));
        // A node that has shrunk under its tasks, or is booked ahead, makes the totals understate.
        let exact = !self.fleet.may_be_overdrawn() && !self.preemptions.any_reserved();
        let short =
            |(r, amount): (_, i64)| capacity[r] < UNLIMITED && amount > capacity[r] - used[r];
        exact && ask.total.amounts().any(short)
    }

    /// Takes the best node for each task in turn. If that strands unlike tasks, or some that must
    /// stay together, looks for any way to seat them all.
    pub(in crate::partition) fn claim_all(
        &mut self,
        ask: &Ask,
        binding: &[usize],
    ) -> Option<Seats> {
        let seated = match self.claim_each(ask, anywhere(ask), self.groups_of(ask, None), binding) {
            Ok(seats) => return Some(seats),
            Err(seated) => seated,
        };
        let (shape, count) = &ask.kinds[0];
        if seated == 0 || seated < *count as usize && !self.founds_a_group(shape) {
            return None;
        }
        let seats = self.unheld_room(binding).seat(ask, self.fleet.nodes())?;
        seats.iter().for_each(|seat| self.fleet.book(seat, Standing::Placed));
        Some(seats.into())
    }

    /// Books a seat for every task in as many tiers as are open to it, or none. Fails with how many
    /// had found one.
    pub(super) fn claim_each<'a>(
        &mut self,
        ask: &Ask,
        mut tasks: impl Iterator<Item = (&'a Arc<Shape>, usize)>,
        mut groups: Groups,
        binding: &[usize],
    ) -> Result<Seats, usize> {
        self.cap(ask, &mut groups);
        let mut seats = Seats::new();
        let whole = tasks.all(|(shape, open)| {
            let seat = match groups.remove(&shape.plain().id) {
                Some(group) => {
                    self.fleet.claim_founder((shape, open), group, &self.holds.spares(binding))
                }
                None => self.fleet.claim_open(shape, open, &self.holds.spares(binding)),
            };
            seat.inspect(|seat| self.holds.book(binding, seat))
                .map(|seat| seats.push(seat))
                .is_some()
        });
        seats.iter().for_each(|seat| self.holds.unbook(binding, seat));
        if whole {
            return Ok(seats);
        }
        self.give_back(&seats);
        Err(seats.len())
    }

    pub(in crate::partition) fn give_back(&mut self, seats: &Seats) {
        seats.iter().for_each(|seat| self.fleet.unbook(seat, Standing::Placed));
    }

    /// The nodes without what these holds keep.
    pub(in crate::partition) fn unheld_room(&self, binding: &[usize]) -> Sketch<'_> {
        Sketch::unheld(&self.fleet, &self.holds.spares(binding))
    }

    /// Whether the request could start if nothing else ran.
    pub(in crate::partition) fn could_ever_start(&self, terms: Terms, ask: &Ask) -> bool {
        let mut meters = self.books.meters.of(terms.payer);
        meters.all(|(_, meter)| ask.total.amounts().all(|(r, amount)| amount <= meter.max[r]))
            && Sketch::new(&self.fleet, Base::Empty).has_room_for(ask)
    }

    pub(super) fn is_viable(&mut self, id: LaneId) -> bool {
        let lane = &self.line[id];
        self.line[id].viable = lane.viable || self.could_ever_start(lane.terms, &lane.ask);
        self.line[id].viable
    }
}

fn anywhere(ask: &Ask) -> impl Iterator<Item = (&Arc<Shape>, usize)> {
    ask.members().map(|shape| (shape, usize::MAX))
}
