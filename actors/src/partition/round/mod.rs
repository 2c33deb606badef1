//! A round: pick in fair order, check the quotas, claim nodes, charge, and pick again. A request
//! that cannot start may evict or hold in its turn, and is otherwise parked.

mod choosing;
mod claim;
mod delay;
mod plain;
mod round_requests;
mod siblings;
mod turns;

use std::sync::Arc;

pub(super) use self::choosing::DomainCache;
pub(super) use self::claim::{Assignments, Miss};
pub(super) use self::delay::OpenTiers;
pub(super) use self::turns::{Contenders, FairOrder};
use super::nodes::Assignment;
use super::pending::{BlockedOn, ClassId, Request, RequestClass};
use super::preemption::VictimSearches;
use super::state::Partition;
use crate::messages::{Alarm, Decided};
use crate::model::{Allocation, AppOrder, Cause, QueueId, RunningTaskId, Shape, Stop, Time};
use crate::policy::app_order::Rank;

/// Takes what has been decided so far.
type Outlet<'a> = &'a mut dyn FnMut(Decided);

/// A long round hands its placements on in lots of this many, for other threads to start on.
const PLACEMENTS_PER_LOT: usize = 1024;

/// What lasts for one round.
pub(super) struct Round {
    pub now: Time,
    pub decided: Decided,
    pub searches: VictimSearches,
    /// Tasks placed, or given room ahead of an eviction.
    pub picks: usize,
    /// A class was parked that later picks may have helped, so another round should follow them.
    pub contested: bool,
    /// A hold kept an opportunistic task from its promotion.
    pub holds_hinder: bool,
    /// Another round should follow in any case.
    pub again: bool,
}

impl Partition {
    /// Places about `size` tasks at most. The order is worked out anew after each pick.
    ///
    /// Unless the round is `exclusive`, Nodes may be releasing room that the books still show as taken.
    /// It then ends at the first miss, which the next round weighs.
    pub fn round(&mut self, now: Time, size: usize, exclusive: bool, outlet: Outlet) {
        let mut round = Round {
            now,
            decided: Decided::default(),
            searches: VictimSearches::default(),
            picks: 0,
            contested: false,
            holds_hinder: false,
            again: false,
        };
        // A mere sample changes nothing for guaranteed work.
        if self.wants_first_pass() || self.alarm().next() <= now {
            if self.enforce_time_limits(&mut round) {
                // Nothing more is given to a gang until its app has said whether it still stands.
                self.news.stirred = true;
                return outlet(round.decided);
            }
            self.first_pass(size, exclusive, &mut round, outlet);
        }
        if exclusive && !self.pending.has_ready() && self.lending.promotions.is_empty() {
            self.lend(size, &mut round);
        }
        outlet(round.decided);
    }

    fn first_pass(&mut self, size: usize, exclusive: bool, round: &mut Round, outlet: Outlet) {
        self.alarm = Alarm::default();
        self.holds.next_round();
        self.catch_up(round.now);
        self.adopt_external_tasks(round);
        self.advance_nominations(round);
        self.wake(round.now);
        self.list_promotions();

        let mut turns = FairOrder::new(self);
        while round.picks < size
            && let Some(leaf) = turns.next_leaf(self)
        {
            let (before, picks) = (self.node_cache.affinity_index.now(), round.picks);
            let mut reorders = false;
            if !self.promote_in(leaf, round) {
                let Some(broke_a_gang) = self.take_turn(leaf, exclusive, round) else { break };
                // That takes its waiting tasks out of another leaf.
                reorders = broke_a_gang;
            }
            let attracts =
                round.picks > picks && self.node_cache.affinity_index.sought_arrived > before;
            if attracts && self.wake_followers() || reorders {
                turns = FairOrder::new(self);
            } else {
                turns.end_turn(self, leaf);
            }
            // A stop may break a gang, and a second pass must know which nodes have been given tasks.
            if round.decided.placed.len() >= PLACEMENTS_PER_LOT
                && round.decided.stops.is_empty()
                && !self.lending.idle.is_measured()
            {
                let placed = Vec::with_capacity(PLACEMENTS_PER_LOT);
                outlet(std::mem::replace(
                    &mut round.decided,
                    Decided { placed, ..Decided::default() },
                ));
            }
        }
        round.again |= !self.lending.promotions.is_empty();
        self.finish(round);
    }

    /// Tries the leaf's first class. Returns whether that broke a gang, or `None` if the round must end.
    fn take_turn(&mut self, leaf: QueueId, exclusive: bool, round: &mut Round) -> Option<bool> {
        let (_, class) =
            self.pending.ready_in(leaf).next().expect("only leaves with work get turns");
        if self.start_plainly(class, round) {
            return Some(false);
        }
        let (class, claimed) = match self.claim(class, round.now) {
            Err(Miss::Yields(sibling)) => (sibling, self.claim(sibling, round.now)),
            claimed => (class, claimed),
        };
        match claimed {
            Ok(assignments) => {
                let request = self.take(class, None, round);
                if self.accounting.running.has_loans() {
                    self.start_or_recall(request, assignments, round);
                } else {
                    self.start(request, assignments, round);
                }
            }
            Err(_) if !exclusive => {
                self.pending.park(class, BlockedOn::Held);
                round.again = true;
                return None;
            }
            Err(Miss::Declined) => self.hold_out(class, round),
            Err(miss) => {
                let contends = !self.rest(class, miss, round) && !self.rejoin(class, round);
                return Some(contends && self.contend(class, miss, round));
            }
        }
        Some(false)
    }

    /// Tasks that no longer hold out, and cannot start, wait with their like again.
    fn rejoin(&mut self, id: ClassId, round: &mut Round) -> bool {
        let app = self.pending[id].first().app.id;
        let Some(class) = self.pending.rejoin(id).map(|id| &self.pending[id]) else { return false };
        // If they are now first in a parked class, it may be time for them to hold or to evict.
        round.again |= class.blocked_on().is_some()
            && class.first().app.id == app
            && !self.holds.all().iter().any(|hold| hold.app.id == app);
        true
    }

    /// Returns whether it changed the line beyond the class's own leaf.
    fn contend(&mut self, id: ClassId, miss: Miss, round: &mut Round) -> bool {
        let lacks_resources = matches!(miss, Miss::Resources | Miss::ResourcesHeld);
        if lacks_resources && self.accounting.running.has_loans() && self.displace(id, round) {
            return false;
        }
        let mut blocked_on = miss.blocked_on();
        if miss.may_contend()
            && self.delay_elapsed(&self.pending[id], round.now, &mut Alarm::default())
        {
            if !self.is_viable(id) {
                blocked_on = BlockedOn::Never;
            } else if let Some(broke_a_gang) = self.preempt(id, round) {
                return broke_a_gang;
            }
        }
        self.note_miss(id);
        if miss.may_contend() && blocked_on != BlockedOn::Never {
            self.hold(id, miss, round);
            let mut alarm = self.alarm;
            self.delay_elapsed(&self.pending[id], round.now, &mut alarm);
            self.alarm = alarm;
        }
        round.contested |= blocked_on == BlockedOn::Held;
        self.pending.park(id, blocked_on);
        false
    }

    /// Notes what a class that cannot start was tried against.
    fn note_miss(&mut self, id: ClassId) {
        let class = &mut self.pending[id];
        (class.holds_ahead, class.tried) = (self.holds.len(), self.node_cache.affinity_index.now());
    }

    /// Whether one of the class's requests may have waited long enough to hold or to evict. Sets the
    /// alarm for the oldest and the first where they have not.
    pub(super) fn delay_elapsed(&self, class: &RequestClass, now: Time, alarm: &mut Alarm) -> bool {
        let holds_from = self.may_hold_from(class);
        // The first has the highest priority, so no other is entitled unless it is.
        let first_evicts = self.may_evict_from(class, class.first());
        let evicts_from = first_evicts.map(|_| class.oldest + self.contention.preemption_delay);
        holds_from.filter(|&from| now < from).inspect(|&from| alarm.remind(from));
        let due = evicts_from.into_iter().chain(first_evicts).filter(|&from| now < from);
        due.for_each(|from| alarm.press(from));
        holds_from.into_iter().chain(evicts_from).any(|from| from <= now)
    }

    /// Takes a request out of the line, as [`Pending::pop`](super::line::Line::pop) does, and charges for it.
    pub(super) fn take(&mut self, id: ClassId, rank: Option<Rank>, round: &mut Round) -> Request {
        let terms = self.pending[id].terms;
        let request = self.pending.pop(&mut self.accounting.tree, id, rank);
        self.holds.debit_quota(&self.accounting, terms, &request.ask.total, round.now);
        let info = self.accounting.charge(request.app.id, &request.ask.total, request.ask.tasks);
        if terms.adds_an_app || info.order == AppOrder::Fair {
            self.review(request.app.id, round.now);
        }
        if request.ask.is_opportunistic() {
            self.accounting.drop_floor(request.app.id, request.task);
        }
        round.picks += request.ask.tasks as usize;
        self.preemptions.note_change();
        request
    }

    /// Places a request that has been charged for, on assignments that are booked.
    pub(super) fn start(&mut self, request: Request, assignments: Assignments, round: &mut Round) {
        let (waited, lone_shape) = (
            (request.since, request.clock()),
            request.preference.map(|preference| preference.shape),
        );
        let Request { app, ask, task, .. } = request;
        let mut place =
            |app, task, own: Option<Arc<Shape>>, Assignment { node, shape, devices }, core| {
                let shape = own.unwrap_or(shape);
                let locality = self.node_cache.locality(&shape, &node);
                let allocation =
                    Arc::new(Allocation { app, task, node, shape, devices, locality, loan: None });
                let running_task =
                    self.accounting.start_task(Arc::clone(&allocation), round.now, core);
                round.decided.placed.push((running_task, allocation));
            };
        let Some(gang) = &ask.gang else {
            let assignment = assignments.into_iter().next().expect("a seat for the task");
            return place(app, task, lone_shape, assignment, false);
        };
        let mut members: Vec<_> = ask.core_tasks().zip(assignments).collect();
        members.sort_by_key(|&((task, _), _)| task);
        for ((task, shape), assignment) in members {
            place(Arc::clone(&app), task, Some(Arc::clone(shape)), assignment, true);
        }
        gang.elastic.iter().for_each(|run| self.queue_tasks(&app, run.clone(), waited, round.now));
    }

    pub(super) fn stop(&mut self, running_task: RunningTaskId, stop: Stop, decided: &mut Decided) {
        if self.accounting.mark_stopping(running_task) {
            decided
                .stops
                .push((Arc::clone(&self.accounting.running[running_task].allocation), stop));
            self.preemptions.note_change();
        }
    }

    /// Returns whether it stopped a member of a gang.
    fn enforce_time_limits(&mut self, round: &mut Round) -> bool {
        while let Some(running_task) = self.accounting.running.next_overdue(round.now) {
            self.stop(running_task, Cause::TimeLimit.into(), &mut round.decided);
        }
        round.decided.stops.iter().any(|(task, _)| task.app.request.gang)
    }

    fn finish(&mut self, round: &Round) {
        self.node_cache.lift_vetoes();
        self.news.stirred |=
            round.again || (round.contested || round.holds_hinder) && round.picks > 0;
        if round.holds_hinder
            || self.pending.parked().any(|(_, class)| class.blocked_on() == Some(BlockedOn::Held))
        {
            self.alarm.press(self.alarm.routine);
        }
        let asks = self
            .pending
            .classes()
            .map(|class| &class.ask)
            .chain(self.holds.all().iter().map(|hold| &hold.ask));
        let waiting = asks.flat_map(|ask| &ask.kinds).map(|(shape, _)| &**shape);
        self.node_cache.tidy(self.pending.classes().len(), waiting);
    }

    pub fn alarm(&self) -> Alarm {
        let mut alarm = self.alarm;
        self.accounting.running.ends().next().inspect(|&&(end, _)| alarm.press(end));
        self.pending.locality_waiters.timers().next().inspect(|&(at, _)| alarm.press(at));
        alarm
    }
}
