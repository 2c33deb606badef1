//! A round: pick in fair order, check the quotas, claim nodes, charge, and pick again. A request
//! that cannot start may evict or hold in its turn, and is otherwise parked.

mod alarm;
mod claim;
mod turns;

use std::sync::Arc;

pub(crate) use self::alarm::Alarm;
pub(super) use self::claim::{Miss, Seats};
use self::turns::Turns;
use super::line::{Berth, Lane, LaneId, Request};
use super::nodes::Seat;
use super::preemption::Hunts;
use super::state::Partition;
use crate::model::{Allocation, AppOrder, Cause, Stop, TenantId, Time};

/// What a round decided. Every placement comes before every stop.
#[derive(Debug, Default)]
pub(crate) struct Decided {
    pub placed: Vec<(TenantId, Arc<Allocation>)>,
    pub stops: Vec<(Arc<Allocation>, Stop)>,
}

/// What lasts for one round.
pub(super) struct Pass {
    pub now: Time,
    pub decided: Decided,
    pub hunts: Hunts,
    /// Tasks placed, or given room ahead of an eviction.
    pub picks: usize,
    /// A lane was parked that later picks may have helped, so another round should follow them.
    pub contested: bool,
    /// Another round should follow in any case.
    pub again: bool,
}

impl Partition {
    /// Places about `size` tasks at most. The order is worked out anew after each pick.
    ///
    /// Unless the round is `calm`, Nodes may be releasing room that the books still show as taken.
    /// It then ends at the first miss, which the next round weighs.
    pub fn round(&mut self, now: Time, size: usize, calm: bool) -> Decided {
        let mut pass = Pass {
            now,
            decided: Decided::default(),
            hunts: Hunts::default(),
            picks: 0,
            contested: false,
            again: false,
        };
        if self.enforce_time_limits(&mut pass) {
            // Nothing more is given to a gang until its app has said whether it still stands.
            self.news.stirred = true;
            return pass.decided;
        }
        self.alarm = Alarm::default();
        self.holds.next_round();
        self.catch_up(now);
        self.tend_reservations(&mut pass);
        self.wake(now);

        let mut turns = Turns::new(&self.books, &self.line);
        while pass.picks < size
            && let Some(leaf) = turns.next_leaf(&self.line)
        {
            let (_, lane) =
                self.line.ready_in(leaf).next().expect("only leaves with work get turns");
            match self.claim(lane, now) {
                Ok(seats) => {
                    let request = self.take_first(lane, &mut pass);
                    self.start(request, seats, &mut pass);
                }
                Err(_) if !calm => {
                    self.line.park(lane, Berth::Held);
                    pass.again = true;
                    break;
                }
                Err(miss) => {
                    if self.contend(lane, miss, &mut pass) {
                        // Breaking a gang takes its waiting tasks out of another leaf.
                        turns = Turns::new(&self.books, &self.line);
                        continue;
                    }
                }
            }
            turns.end_turn(&self.books, &self.line, leaf);
        }
        self.finish(&pass);
        pass.decided
    }

    /// Returns whether it changed the line beyond the lane's own leaf.
    fn contend(&mut self, id: LaneId, miss: Miss, pass: &mut Pass) -> bool {
        let mut berth = miss.berth();
        if miss.may_contend() && self.is_ripe(&self.line[id], pass.now, &mut Alarm::default()) {
            if !self.is_viable(id) {
                berth = Berth::Never;
            } else if let Some(broke_a_gang) = self.preempt(id, pass) {
                return broke_a_gang;
            }
        }
        self.line[id].holds_ahead = self.holds.len();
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

    /// Whether the lane's first request has waited long enough to hold or to evict. Sets the alarm
    /// for whichever it has not.
    pub(super) fn is_ripe(&self, lane: &Lane, now: Time, alarm: &mut Alarm) -> bool {
        let (holds_from, evicts_from) =
            (self.may_hold_from(lane), self.may_evict_from(lane, lane.first()));
        holds_from.filter(|&from| now < from).inspect(|&from| alarm.remind(from));
        evicts_from.filter(|&from| now < from).inspect(|&from| alarm.press(from));
        holds_from.into_iter().chain(evicts_from).any(|from| from <= now)
    }

    /// Takes the lane's first request out of the line, and charges for it.
    pub(super) fn take_first(&mut self, id: LaneId, pass: &mut Pass) -> Request {
        let terms = self.line[id].terms;
        let request = self.line.pop(&mut self.books.tree, id);
        self.holds.debit_quota(&self.books, terms, &request.ask.total, pass.now);
        let dossier = self.books.charge(request.app.id, &request.ask.total, request.ask.tasks);
        if terms.adds_an_app || dossier.order == AppOrder::Fair {
            self.review(request.app.id, pass.now);
        }
        pass.picks += request.ask.tasks as usize;
        self.preemptions.note_change();
        request
    }

    /// Places a request that has been charged for, on seats that are booked.
    pub(super) fn start(&mut self, request: Request, seats: Seats, pass: &mut Pass) {
        let Request { app, ask, task, since } = request;
        let mut place = |app, task, Seat { node, shape, devices }, core| {
            let allocation = Arc::new(Allocation { app, task, node, shape, devices });
            let tenant = self.books.move_in(Arc::clone(&allocation), pass.now, core);
            pass.decided.placed.push((tenant, allocation));
        };
        let Some(gang) = &ask.gang else {
            return place(app, task, seats.into_iter().next().expect("a seat for the task"), false);
        };
        let mut members: Vec<_> = ask.core_tasks().zip(seats).collect();
        members.sort_by_key(|&(task, _)| task);
        members.into_iter().for_each(|(task, seat)| place(Arc::clone(&app), task, seat, true));
        gang.elastic.iter().for_each(|run| self.queue_tasks(&app, run.clone(), since, pass.now));
    }

    pub(super) fn stop(&mut self, tenant: TenantId, stop: Stop, pass: &mut Pass) {
        if self.books.give_notice(tenant) {
            pass.decided.stops.push((Arc::clone(&self.books.roster[tenant].allocation), stop));
            self.preemptions.note_change();
        }
    }

    /// Returns whether it stopped a member of a gang.
    fn enforce_time_limits(&mut self, pass: &mut Pass) -> bool {
        while let Some(&(end, tenant)) = self.books.roster.ends().next()
            && end <= pass.now
        {
            self.stop(tenant, Cause::TimeLimit.into(), pass);
        }
        pass.decided.stops.iter().any(|(task, _)| task.app.request.gang)
    }

    fn finish(&mut self, pass: &Pass) {
        self.fleet.lift_vetoes();
        self.news.stirred |= pass.again || pass.contested && pass.picks > 0;
        if self.line.parked().any(|(_, lane)| lane.berth() == Some(Berth::Held)) {
            self.alarm.press(self.alarm.routine);
        }
        let waiting = self.line.lanes().flat_map(|lane| &lane.ask.kinds).map(|(shape, _)| shape.id);
        self.fleet.tidy_searches(self.line.lanes().len(), waiting);
    }

    pub fn alarm(&self) -> Alarm {
        let mut alarm = self.alarm;
        self.books.roster.ends().next().inspect(|&&(end, _)| alarm.press(end));
        alarm
    }
}
