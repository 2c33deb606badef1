//! The tests that a request must pass to start, and the claim of its nodes.

use smallvec::{SmallVec, smallvec};

use crate::model::{QueueId, Time, UNLIMITED};
use crate::partition::books::MeterId;
use crate::partition::line::{Ask, Berth, LaneId, Terms};
use crate::partition::nodes::{Base, Seat, Sketch};
use crate::partition::state::Partition;

/// In the order of [`Ask::members`].
pub(in crate::partition) type Seats = SmallVec<[Seat; 1]>;

/// The first test that a request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::partition) enum Miss {
    Apps(MeterId),
    Quota(MeterId),
    QuotaHeld,
    Room,
    /// It lacks room, and passed over some that is held.
    RoomHeld,
}

impl Miss {
    pub fn berth(self) -> Berth {
        match self {
            Self::Apps(meter) => Berth::Apps(meter),
            Self::Quota(meter) => Berth::Quota(meter),
            Self::Room => Berth::Room,
            Self::QuotaHeld | Self::RoomHeld => Berth::Held,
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
        let binding = self.holds.on_nodes(&self.books, terms, &ask.total, now);
        let seats = if ask.gang.is_none() {
            let shape = &ask.kinds[0].0;
            self.fleet.claim(shape, &self.holds.spares(&binding)).map(|seat| smallvec![seat])
        } else {
            let ask = std::sync::Arc::clone(ask);
            self.claim_gang(&ask, &binding)?
        };
        let Some(seats) = seats else {
            let held =
                self.line[id].ask.kinds.iter().any(|(shape, _)| self.fleet.was_vetoed(shape.id));
            return Err(if held { Miss::RoomHeld } else { Miss::Room });
        };
        seats.iter().for_each(|seat| self.holds.debit_room(terms, seat, now));
        Ok(seats)
    }

    fn claim_gang(&mut self, ask: &Ask, binding: &[usize]) -> Result<Option<Seats>, Miss> {
        let (capacity, used) = (&self.books.capacity.total, self.books.used(QueueId::ROOT));
        // A node that has shrunk under its tasks, or is booked ahead, makes the totals understate.
        let exact = !self.fleet.may_be_overdrawn() && !self.preemptions.any_reserved();
        if exact
            && ask
                .total
                .amounts()
                .any(|(r, amount)| capacity[r] < UNLIMITED && amount > capacity[r] - used[r])
        {
            return Err(Miss::Room);
        }
        Ok(self.claim_all(ask, binding))
    }

    /// Takes the best node for each task in turn. If that strands a gang of unlike tasks, looks for
    /// any way to seat them all.
    pub(in crate::partition) fn claim_all(
        &mut self,
        ask: &Ask,
        binding: &[usize],
    ) -> Option<Seats> {
        let mut seats = Seats::new();
        for shape in ask.members() {
            let Some(seat) = self.fleet.claim(shape, &self.holds.spares(binding)) else { break };
            self.holds.book(binding, &seat);
            seats.push(seat);
        }
        seats.iter().for_each(|seat| self.holds.unbook(binding, seat));
        if seats.len() == ask.tasks as usize {
            return Some(seats);
        }
        seats.iter().for_each(|seat| self.fleet.unbook(seat));
        if seats.len() < ask.kinds[0].1 as usize {
            return None;
        }
        let seats = self.unheld_room(binding).seat(ask, self.fleet.nodes())?;
        seats.iter().for_each(|seat| self.fleet.book(seat));
        Some(seats.into())
    }

    /// The nodes without what these holds keep.
    pub(in crate::partition) fn unheld_room(&self, binding: &[usize]) -> Sketch<'_> {
        let mut sketch = Sketch::new(&self.fleet, Base::Now);
        for (&node, spare) in
            self.holds.spares(binding).iter().flat_map(|(_, spares)| spares.iter())
        {
            sketch.room_mut(node).into_iter().for_each(|room| room.narrow(spare));
        }
        sketch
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
