//! How a request that cannot start takes its hold, and how that lapses.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::nearest::book_nearest;
use super::{Forecast, Hold};
use crate::model::{App, NodeId, QueueId, Resources, Time, UNLIMITED};
use crate::partition::books::MeterId;
use crate::partition::line::{Lane, LaneId};
use crate::partition::nodes::{Base, Seat, Sketch};
use crate::partition::round::{Miss, Pass};
use crate::partition::state::Partition;
use crate::policy::patience::{Patience, Sighting, Verdict};

/// What a request remembers from one round's hold to the next.
#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct HoldHistory {
    patience: Patience,
    /// The round of its last hold, and the time.
    last: Option<(u64, Time)>,
    /// By node, the lapses in which its room there never came.
    spurned: FxHashMap<NodeId, u32>,
}

impl Partition {
    pub(in crate::partition) fn may_hold_from(&self, lane: &Lane) -> Option<Time> {
        let ripe = lane.oldest + self.contention.hold_after;
        (self.contention.max_holds > 0)
            .then(|| ripe.max(self.books.tree[lane.terms.leaf].no_holds_until))
    }

    /// One request holds under each maximum, and `max_holds` of them hold nodes.
    pub(in crate::partition) fn hold(&mut self, id: LaneId, miss: Miss, pass: &mut Pass) {
        let lane = &self.line[id];
        let on_nodes = !matches!(miss, Miss::Quota(_));
        let taken = match miss {
            Miss::Quota(_) => self
                .meters_to_hold(lane, false)
                .all(|meter| self.holds.by_meter.contains_key(&meter)),
            _ => self.node_holds_left() == 0,
        };
        if taken || self.holds.lapsed || self.may_hold_from(lane).is_none_or(|from| pass.now < from)
        {
            return;
        }
        let Some(rank) = self.line[id].senior(self.contention.hold_after, pass.now) else { return };
        if on_nodes && self.is_shut_out(id) {
            return;
        }
        let mut history = self.line[id].member_mut(rank).holds.take().unwrap_or_default();
        let lane = &self.line[id];
        if let Some(hold) = self.plan(lane, &lane.member(rank).app, on_nodes, &history, pass.now) {
            match self.judge(&hold, &mut history, pass.now) {
                Verdict::HoldsUntil(time) => {
                    self.alarm.remind(time);
                    self.add_hold(hold);
                    if on_nodes && rank == self.line[id].first_rank() {
                        self.hold_for_followers(id, &history, pass.now);
                    }
                }
                Verdict::Lapsed(timeout) => {
                    self.lapse(&hold, &mut history, pass.now + timeout);
                    // So that another leaf's request may hold.
                    pass.again = true;
                }
            }
        }
        self.line[id].member_mut(rank).holds = Some(history);
    }

    /// Whether its rules would keep the request off the nodes whatever room they had. To hold room
    /// for it would then be waste.
    fn is_shut_out(&mut self, id: LaneId) -> bool {
        let (lane, neighbours) = (&self.line[id], &self.fleet.neighbours);
        let shapes = || lane.ask.kinds.iter().map(|(shape, _)| shape);
        if lane
            .shut_out
            .is_some_and(|then| !shapes().any(|shape| neighbours.eased_since(shape, then)))
        {
            return true;
        }
        let shut_out = shapes().any(|shape| neighbours.binds(shape))
            && !Sketch::new(&self.fleet, Base::Vacated(&self.books.roster)).has_room_for(&lane.ask);
        self.line[id].shut_out = shut_out.then(|| neighbours.now());
        shut_out
    }

    fn node_holds_left(&self) -> usize {
        self.contention.max_holds - self.holds.on_nodes.len()
    }

    /// Those next in the lane hold too, while their turn would come before any other lane's. They
    /// lapse with the first.
    fn hold_for_followers(&mut self, id: LaneId, history: &HoldHistory, now: Time) {
        let lane = &self.line[id];
        let rival = self.line.ready_in(lane.terms.leaf).nth(1).map(|(place, _)| place);
        let followers =
            lane.requests().skip(1).take(self.node_holds_left()).take_while(|(place, member)| {
                rival.is_none_or(|rival| *place < rival)
                    && member.since + self.contention.hold_after <= now
            });
        for app in followers.map(|(_, member)| Arc::clone(&member.app)).collect::<Vec<_>>() {
            let Some(hold) = self.plan(&self.line[id], &app, true, history, now) else { return };
            self.add_hold(hold);
        }
    }

    /// A request that holds nodes holds all its quota too, or it would lose one waiting for the other.
    fn meters_to_hold(&self, lane: &Lane, on_nodes: bool) -> impl Iterator<Item = MeterId> {
        let total = &lane.ask.total;
        let meters = self.books.meters.of(lane.terms.payer);
        meters
            .filter(move |(_, meter)| meter.bounds(total) && (on_nodes || !meter.admits(total)))
            .map(|(id, _)| id)
    }

    fn plan(
        &self,
        lane: &Lane,
        app: &Arc<App>,
        on_nodes: bool,
        history: &HoldHistory,
        now: Time,
    ) -> Option<Hold> {
        let (terms, ask) = (lane.terms, &lane.ask);
        let mut forecast = self.forecast_behind_holds(lane, on_nodes, now);
        let stopping =
            self.books.meters[self.books.tree[QueueId::ROOT].meter].leaving != Resources::ZERO;
        let foreseen = if on_nodes && !stopping && self.books.roster.ends().next().is_none() {
            // Nothing is known to end, which spares a survey of the nodes.
            None
        } else if on_nodes {
            forecast.wait_for_room(app.id, terms, ask)
        } else {
            forecast.wait_for_quota(app.id, terms, &ask.total).then(Vec::new)
        };
        let start = foreseen.is_some().then_some(forecast.at);
        let seats = match foreseen {
            Some(seats) => {
                seats.iter().for_each(|seat| forecast.sketch.book(seat));
                seats
            }
            None => {
                forecast = self.forecast_behind_holds(lane, on_nodes, now);
                if on_nodes { self.book_nearest(lane, &mut forecast, history)? } else { Vec::new() }
            }
        };
        let spare_room = |seat: &Seat| Some((seat.node.id, forecast.sketch.room(seat.node.id)?));
        let spare_quota = |meter| {
            let left =
                |spare: Resources, (r, amount): (_, i64)| match self.books.meters[meter].max[r] {
                    UNLIMITED => spare,
                    _ => spare.with(r, forecast.headroom(meter, r).saturating_sub(amount)),
                };
            (meter, ask.total.amounts().fold(Resources::UNLIMITED, left))
        };
        Some(Hold {
            app: Arc::clone(app),
            terms,
            ask: Arc::clone(ask),
            start,
            spare_rooms: seats.iter().filter_map(spare_room).collect(),
            spare_quota: self.meters_to_hold(lane, on_nodes).map(spare_quota).collect(),
            seats,
        })
    }

    fn seats_held(&self) -> impl Iterator<Item = &Seat> {
        self.holds.on_nodes.iter().flat_map(|&number| &self.holds.all[number].seats)
    }

    fn forecast_behind_holds(&self, lane: &Lane, on_nodes: bool, now: Time) -> Forecast<'_> {
        let mut forecast = Forecast::new(&self.books, &self.fleet, now);
        self.seats_held().filter(|_| on_nodes).for_each(|seat| forecast.sketch.book(seat));
        for (meter, _) in self.books.meters.of(lane.terms.payer) {
            for &number in self.holds.by_meter.get(&meter).into_iter().flatten() {
                forecast.keep_quota(meter, &self.holds.all[number].ask.total);
            }
        }
        forecast
    }

    fn book_nearest<'a>(
        &'a self,
        lane: &Lane,
        forecast: &mut Forecast<'a>,
        history: &HoldHistory,
    ) -> Option<Vec<Seat>> {
        let mut empty = Sketch::new(&self.fleet, Base::Vacated(&self.books.roster));
        self.seats_held().for_each(|seat| empty.book(seat));
        book_nearest(&lane.ask, &self.fleet, (&mut forecast.sketch, &mut empty), &history.spurned)
    }

    fn judge(&self, hold: &Hold, history: &mut HoldHistory, now: Time) -> Verdict {
        let unbroken = history
            .last
            .replace((self.holds.round, now))
            .filter(|&(round, _)| round + 1 == self.holds.round);
        let held_for = now.since(unbroken.map_or(now, |(_, time)| time));
        let sighting = Sighting { now, held_for, progress: self.progress(hold), start: hold.start };
        history.patience.judge(sighting, self.contention.hold_timeout)
    }

    /// The parts of the request that are free for it now, on its nodes and under its maximums.
    fn progress(&self, hold: &Hold) -> f64 {
        let mut sketch = Sketch::new(&self.fleet, Base::Now);
        let mut gained = Resources::ZERO;
        for seat in &hold.seats {
            if let Some(room) = sketch.room_mut(seat.node.id) {
                seat.shape
                    .demand
                    .amounts()
                    .for_each(|(r, amount)| gained[r] += room.free()[r].clamp(0, amount));
            }
            sketch.book(seat);
        }
        let part = |(resource, amount): (_, i64)| {
            let headroom =
                self.books.meters.of(hold.terms.payer).map(|(_, meter)| meter.headroom(resource));
            (gained[resource] as f64 + headroom.min().unwrap_or(0).clamp(0, amount) as f64)
                / amount as f64
        };
        hold.ask.total.amounts().map(part).sum()
    }

    fn lapse(&mut self, hold: &Hold, history: &mut HoldHistory, until: Time) {
        self.books.tree[hold.terms.leaf].no_holds_until = until;
        history.last = None;
        let mut sketch = Sketch::new(&self.fleet, Base::Now);
        hold.seats.iter().for_each(|seat| sketch.book(seat));
        let stuck = hold.seats.iter().filter(|seat| !sketch.honours(seat)).map(|seat| seat.node.id);
        for node in stuck.collect::<FxHashSet<_>>() {
            *history.spurned.entry(node).or_default() += 1;
        }
        self.holds.lapsed = true;
    }
}
