//! A round: pick in fair order, check the quotas, claim nodes, charge, and pick again. A request
//! that cannot start may evict or hold in its turn, and is otherwise parked.

mod alarm;
mod claim;
mod delay;
mod founding;
mod plain;
mod siblings;
mod turns;
mod wishes;

use std::sync::Arc;

pub(crate) use self::alarm::Alarm;
pub(super) use self::claim::{Miss, Seats};
pub(super) use self::delay::Wisher;
pub(super) use self::founding::Foundings;
pub(super) use self::turns::{Field, Turns};
use super::line::{Berth, Lane, LaneId, Request};
use super::nodes::Seat;
use super::preemption::Hunts;
use super::state::Partition;
use crate::model::{Allocation, AppOrder, Cause, QueueId, Shape, Stop, TenantId, Time};
use crate::policy::app_order::Rank;

/// What a round decided. The fields are in the order of the log.
#[derive(Debug, Default)]
pub(crate) struct Decided {
    pub promoted: Vec<Arc<Allocation>>,
    pub placed: Vec<(TenantId, Arc<Allocation>)>,
    pub stops: Vec<(Arc<Allocation>, Stop)>,
}

impl Decided {
    pub fn is_empty(&self) -> bool {
        self.promoted.is_empty() && self.placed.is_empty() && self.stops.is_empty()
    }
}

/// Takes what has been decided so far.
type Outlet<'a> = &'a mut dyn FnMut(Decided);

/// A long round hands its placements on in lots of this many, for other threads to start on.
const PLACEMENTS_PER_LOT: usize = 1024;

/// What lasts for one round.
pub(super) struct Pass {
    pub now: Time,
    pub decided: Decided,
    pub hunts: Hunts,
    /// Tasks placed, or given room ahead of an eviction.
    pub picks: usize,
    /// A lane was parked that later picks may have helped, so another round should follow them.
    pub contested: bool,
    /// A hold kept an opportunistic task from its promotion.
    pub holds_hinder: bool,
    /// Another round should follow in any case.
    pub again: bool,
}

impl Partition {
    /// Places about `size` tasks at most. The order is worked out anew after each pick.
    ///
    /// Unless the round is `calm`, Nodes may be releasing room that the books still show as taken.
    /// It then ends at the first miss, which the next round weighs.
    pub fn round(&mut self, now: Time, size: usize, calm: bool, outlet: Outlet) {
        let mut pass = Pass {
            now,
            decided: Decided::default(),
            hunts: Hunts::default(),
            picks: 0,
            contested: false,
            holds_hinder: false,
            again: false,
        };
        // A mere sample changes nothing for guaranteed work.
        if self.wants_first_pass() || self.alarm().next() <= now {
            if self.enforce_time_limits(&mut pass) {
                // Nothing more is given to a gang until its app has said whether it still stands.
                self.news.stirred = true;
                return outlet(pass.decided);
            }
            self.first_pass(size, calm, &mut pass, outlet);
        }
        if calm && !self.line.has_ready() && self.lending.promotions.is_empty() {
            self.lend(size, &mut pass);
        }
        outlet(pass.decided);
    }

    fn first_pass(&mut self, size: usize, calm: bool, pass: &mut Pass, outlet: Outlet) {
        self.alarm = Alarm::default();
        self.holds.next_round();
        self.catch_up(pass.now);
        self.take_in_strays(pass);
        self.tend_reservations(pass);
        self.wake(pass.now);
        self.list_promotions();

        let mut turns = Turns::new(self);
        while pass.picks < size
            && let Some(leaf) = turns.next_leaf(self)
        {
            let (before, picks) = (self.fleet.neighbours.now(), pass.picks);
            let mut reorders = false;
            if !self.promote_in(leaf, pass) {
                let Some(broke_a_gang) = self.take_turn(leaf, calm, pass) else { break };
                // That takes its waiting tasks out of another leaf.
                reorders = broke_a_gang;
            }
            let attracts = pass.picks > picks && self.fleet.neighbours.sought_arrived > before;
            if attracts && self.wake_followers() || reorders {
                turns = Turns::new(self);
            } else {
                turns.end_turn(self, leaf);
            }
            // A stop may break a gang, and a second pass must know which nodes have been given tasks.
            if pass.decided.placed.len() >= PLACEMENTS_PER_LOT
                && pass.decided.stops.is_empty()
                && !self.lending.idle.is_measured()
            {
                let placed = Vec::with_capacity(PLACEMENTS_PER_LOT);
                outlet(std::mem::replace(
                    &mut pass.decided,
                    Decided { placed, ..Decided::default() },
                ));
            }
        }
        pass.again |= !self.lending.promotions.is_empty();
        self.finish(pass);
    }

    /// Tries the leaf's first lane. Returns whether that broke a gang, or `None` if the round must end.
    fn take_turn(&mut self, leaf: QueueId, calm: bool, pass: &mut Pass) -> Option<bool> {
        let (_, lane) = self.line.ready_in(leaf).next().expect("only leaves with work get turns");
        if self.start_plainly(lane, pass) {
            return Some(false);
        }
        let (lane, claimed) = match self.claim(lane, pass.now) {
            Err(Miss::Yields(sibling)) => (sibling, self.claim(sibling, pass.now)),
            claimed => (lane, claimed),
        };
        match claimed {
            Ok(seats) => {
                let request = self.take(lane, None, pass);
                if self.books.roster.has_loans() {
                    self.start_or_recall(request, seats, pass);
                } else {
                    self.start(request, seats, pass);
                }
            }
            Err(_) if !calm => {
                self.line.park(lane, Berth::Held);
                pass.again = true;
                return None;
            }
            Err(Miss::Declined) => self.hold_out(lane, pass),
            Err(miss) => {
                let contends = !self.rest(lane, miss, pass) && !self.rejoin(lane, pass);
                return Some(contends && self.contend(lane, miss, pass));
            }
        }
        Some(false)
    }

    /// Tasks that no longer hold out, and cannot start, wait with their like again.
    fn rejoin(&mut self, id: LaneId, pass: &mut Pass) -> bool {
        let app = self.line[id].first().app.id;
        let Some(lane) = self.line.rejoin(id).map(|id| &self.line[id]) else { return false };
        // If they are now first in a parked lane, it may be time for them to hold or to evict.
        pass.again |= lane.berth().is_some()
            && lane.first().app.id == app
            && !self.holds.all().iter().any(|hold| hold.app.id == app);
        true
    }

    /// Returns whether it changed the line beyond the lane's own leaf.
    fn contend(&mut self, id: LaneId, miss: Miss, pass: &mut Pass) -> bool {
        let lacks_room = matches!(miss, Miss::Room | Miss::RoomHeld);
        if lacks_room && self.books.roster.has_loans() && self.displace(id, pass) {
            return false;
        }
        let mut berth = miss.berth();
        if miss.may_contend() && self.is_ripe(&self.line[id], pass.now, &mut Alarm::default()) {
            if !self.is_viable(id) {
                berth = Berth::Never;
            } else if let Some(broke_a_gang) = self.preempt(id, pass) {
                return broke_a_gang;
            }
        }
        self.note_miss(id);
        if miss.may_contend() && berth != Berth::Never {
            self.hold(id, miss, pass);
            let mut alarm = self.alarm;
            self.is_ripe(&self.line[id], pass.now, &mut alarm);
            self.alarm = alarm;
        }
        pass.contested |= berth == Berth::Held;
        self.line.park(id, berth);
        false
    }

    /// Notes what a lane that cannot start was tried against.
    fn note_miss(&mut self, id: LaneId) {
        let lane = &mut self.line[id];
        (lane.holds_ahead, lane.tried) = (self.holds.len(), self.fleet.neighbours.now());
    }

    /// Whether one of the lane's requests may have waited long enough to hold or to evict. Sets the
    /// alarm for the oldest and the first where they have not.
    pub(super) fn is_ripe(&self, lane: &Lane, now: Time, alarm: &mut Alarm) -> bool {
        let holds_from = self.may_hold_from(lane);
        // The first has the highest priority, so no other is entitled unless it is.
        let first_evicts = self.may_evict_from(lane, lane.first());
        let evicts_from = first_evicts.map(|_| lane.oldest + self.contention.preemption_delay);
        holds_from.filter(|&from| now < from).inspect(|&from| alarm.remind(from));
        let due = evicts_from.into_iter().chain(first_evicts).filter(|&from| now < from);
        due.for_each(|from| alarm.press(from));
        holds_from.into_iter().chain(evicts_from).any(|from| from <= now)
    }

    /// Takes a request out of the line, as [`Line::pop`](super::line::Line::pop) does, and charges for it.
    pub(super) fn take(&mut self, id: LaneId, rank: Option<Rank>, pass: &mut Pass) -> Request {
        let terms = self.line[id].terms;
        let request = self.line.pop(&mut self.books.tree, id, rank);
        self.holds.debit_quota(&self.books, terms, &request.ask.total, pass.now);
        let dossier = self.books.charge(request.app.id, &request.ask.total, request.ask.tasks);
        if terms.adds_an_app || dossier.order == AppOrder::Fair {
            self.review(request.app.id, pass.now);
        }
        if request.ask.is_opportunistic() {
            self.books.drop_floor(request.app.id, request.task);
        }
        pass.picks += request.ask.tasks as usize;
        self.preemptions.note_change();
        request
    }

    /// Places a request that has been charged for, on seats that are booked.
    pub(super) fn start(&mut self, request: Request, seats: Seats, pass: &mut Pass) {
        let (waited, lone_shape) =
            ((request.since, request.clock()), request.wish.map(|wish| wish.shape));
        let Request { app, ask, task, .. } = request;
        let mut place =
            |app, task, own: Option<Arc<Shape>>, Seat { node, shape, devices }, core| {
                let shape = own.unwrap_or(shape);
                let locality = self.fleet.locality(&shape, &node);
                let allocation =
                    Arc::new(Allocation { app, task, node, shape, devices, locality, loan: None });
                let tenant = self.books.move_in(Arc::clone(&allocation), pass.now, core);
                pass.decided.placed.push((tenant, allocation));
            };
        let Some(gang) = &ask.gang else {
            let seat = seats.into_iter().next().expect("a seat for the task");
            return place(app, task, lone_shape, seat, false);
        };
        let mut members: Vec<_> = ask.core_tasks().zip(seats).collect();
        members.sort_by_key(|&((task, _), _)| task);
        for ((task, shape), seat) in members {
            place(Arc::clone(&app), task, Some(Arc::clone(shape)), seat, true);
        }
        gang.elastic.iter().for_each(|run| self.queue_tasks(&app, run.clone(), waited, pass.now));
    }

    pub(super) fn stop(&mut self, tenant: TenantId, stop: Stop, decided: &mut Decided) {
        if self.books.give_notice(tenant) {
            decided.stops.push((Arc::clone(&self.books.roster[tenant].allocation), stop));
            self.preemptions.note_change();
        }
    }

    /// Returns whether it stopped a member of a gang.
    fn enforce_time_limits(&mut self, pass: &mut Pass) -> bool {
        while let Some(tenant) = self.books.roster.next_overdue(pass.now) {
            self.stop(tenant, Cause::TimeLimit.into(), &mut pass.decided);
        }
        pass.decided.stops.iter().any(|(task, _)| task.app.request.gang)
    }

    fn finish(&mut self, pass: &Pass) {
        self.fleet.lift_vetoes();
        self.news.stirred |= pass.again || (pass.contested || pass.holds_hinder) && pass.picks > 0;
        if pass.holds_hinder
            || self.line.parked().any(|(_, lane)| lane.berth() == Some(Berth::Held))
        {
            self.alarm.press(self.alarm.routine);
        }
        let asks = self
            .line
            .lanes()
            .map(|lane| &lane.ask)
            .chain(self.holds.all().iter().map(|hold| &hold.ask));
        let waiting = asks.flat_map(|ask| &ask.kinds).map(|(shape, _)| &**shape);
        self.fleet.tidy(self.line.lanes().len(), waiting);
    }

    pub fn alarm(&self) -> Alarm {
        let mut alarm = self.alarm;
        self.books.roster.ends().next().inspect(|&&(end, _)| alarm.press(end));
        self.line.holdouts.timers().next().inspect(|&(at, _)| alarm.press(at));
        alarm
    }
}
