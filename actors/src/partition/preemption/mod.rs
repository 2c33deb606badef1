//! Preemption: plan without touching anything, book the room, and only then evict.
//!
//! The room is booked in the index, beyond what is free, and the quota is charged. So nobody else
//! can take either as the victims leave, and the request starts as soon as they have.

mod choice;
mod draft;
mod hunt;
mod prey;
mod reservations;
mod rights;
mod spare;
mod tactics;

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;

use self::draft::Plan;
pub(super) use self::hunt::Hunts;
pub(super) use self::reservations::Reservation;
use self::rights::Rights;
use self::tactics::Case;
use super::line::{Lane, LaneId, Member};
use super::round::Pass;
use super::state::Partition;
use crate::model::{AppId, Eviction, Stop, TaskId, Time};
use crate::policy::app_order::Rank;

/// With more running tasks than this, a plan that fails is costly enough not to repeat at once.
const QUICK_PLAN_TASKS_MAX: usize = 10_000;
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const BACKOFF_MAX: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default)]
pub(super) struct Preemptions {
    /// Oldest first.
    reservations: Vec<Reservation>,
    /// If not, none of them must be near anything, and a plan need not go through them.
    any_follows: bool,
    /// The requests that have evicted since the last new app, end or change of capacity. None does
    /// so twice, which is what makes a loop impossible.
    spent: FxHashSet<(AppId, TaskId)>,
    newest_app: Option<AppId>,
    /// Counts everything that could change the outcome of a plan.
    version: u64,
}

impl Preemptions {
    pub fn note_change(&mut self) {
        self.version += 1;
    }

    pub fn note_arrival(&mut self, app: AppId) {
        if self.newest_app < Some(app) {
            self.newest_app = Some(app);
            self.forgive();
        }
    }

    pub fn forgive(&mut self) {
        self.spent.clear();
    }

    pub fn any_reserved(&self) -> bool {
        !self.reservations.is_empty()
    }

    /// All those that must be near something, and perhaps others.
    fn followers(&self) -> &[Reservation] {
        if self.any_follows { &self.reservations } else { &[] }
    }

    pub fn reservations(&self) -> &[Reservation] {
        &self.reservations
    }
}

/// A lane's failed plans.
#[derive(Clone, Debug, Default)]
pub(super) struct HuntHistory {
    /// The state in which the last failed, and when a task that it had to spare is old enough.
    failed: Option<((u64, AppId), Time)>,
    backoff: Duration,
    not_before: Time,
}

impl Partition {
    /// `None` if neither a guarantee nor its priority entitles the request to evict.
    pub(super) fn may_evict_from(&self, lane: &Lane, member: &Member) -> Option<Time> {
        let entitled = !member.app.request.never_preempts
            && Rights::of(&self.books, &member.app, &lane.ask.total).next().is_some();
        entitled.then(|| member.since + self.contention.preemption_delay)
    }

    /// Evicts for the lane's first request that has waited long enough, if that will certainly start it. Returns whether that
    /// broke a gang.
    pub(super) fn preempt(&mut self, id: LaneId, pass: &mut Pass) -> Option<bool> {
        let rank = self.line[id].senior(self.contention.preemption_delay, pass.now)?;
        let lane = &self.line[id];
        let senior = lane.member(rank);
        self.may_evict_from(lane, senior)?;
        // Above a `max_apps` that was lowered, its start would rest on its other tasks outlasting the victims.
        let crowded =
            self.books.meters.of(lane.terms.payer).any(|(_, meter)| meter.has_too_many_apps());
        if crowded || self.preemptions.spent.contains(&(senior.app.id, senior.next_task())) {
            return None;
        }
        pass.contested = true;
        let state = (self.preemptions.version, senior.app.id);
        let unchanged = lane.hunts.failed.filter(|&(then, _)| then == state);
        let due = lane.hunts.not_before.max(unchanged.map_or(Time::ZERO, |(_, ripens)| ripens));
        if pass.now < due {
            self.alarm.press(due);
            return None;
        }
        match self.plan_preemption(lane, senior, pass) {
            Ok((rights, plan)) => {
                self.line[id].hunts = HuntHistory::default();
                Some(self.carry_out((id, rank), rights, plan, pass))
            }
            Err(ripens) => {
                let hunts = &mut self.line[id].hunts;
                hunts.failed = Some((state, ripens));
                if self.books.roster.len() > QUICK_PLAN_TASKS_MAX {
                    hunts.backoff = (2 * hunts.backoff).clamp(FIRST_BACKOFF, BACKOFF_MAX);
                    hunts.not_before = pass.now + hunts.backoff;
                }
                self.alarm.press(ripens);
                None
            }
        }
    }

    /// Fails with the time at which a task that had to be spared passes its `min_runtime`.
    fn plan_preemption(
        &self,
        lane: &Lane,
        member: &Member,
        pass: &mut Pass,
    ) -> Result<(Rights, Plan), Time> {
        let behind_a_hold =
            !self.holds.on_nodes(&self.books, lane.terms, &lane.ask.total, pass.now).is_empty();
        let mut ripens = Time::NEVER;
        for rights in Rights::of(&self.books, &member.app, &lane.ask.total) {
            let hunt = pass.hunts.hunt(&self.books, rights);
            let plan = Case { partition: self, lane, member, hunt, now: pass.now }.plan();
            ripens = ripens.min(hunt.ripens());
            // A plan with no victim takes room that is freeing anyway. Only a guarantee lets a
            // request do that in front of a hold.
            let jumps_a_hold = |plan: &Plan| {
                plan.victims.is_empty() && behind_a_hold && rights.guarantee.is_none()
            };
            match plan.filter(|plan| !jumps_a_hold(plan)) {
                Some(plan) => return Ok((rights, plan)),
                None => hunt.forget(),
            }
        }
        Err(ripens)
    }

    fn carry_out(
        &mut self,
        (id, rank): (LaneId, Rank),
        rights: Rights,
        plan: Plan,
        pass: &mut Pass,
    ) -> bool {
        let terms = self.line[id].terms;
        let request = self.take(id, Some(rank), pass);
        self.preemptions.spent.insert((request.app.id, request.task));
        plan.seats.iter().for_each(|seat| self.holds.debit_room(terms, seat, pass.now));
        let name = || Arc::clone(request.app.name());
        let for_priority =
            Stop::from(Eviction::Priority { app: name(), priority: request.app.request.priority });
        let for_guarantee = rights.guarantee.map(|queue| {
            Stop::from(Eviction::Guarantee {
                app: name(),
                queue: self.books.tree[queue].config.path.clone(),
            })
        });
        let mut broke_a_gang = false;
        for victim in plan.victims {
            let stop =
                for_guarantee.as_ref().filter(|_| victim.for_guarantee).unwrap_or(&for_priority);
            for &tenant in &victim.tenants {
                pass.hunts.touch(self.books.roster[tenant].allocation.node.id);
                self.stop(tenant, stop.clone(), &mut pass.decided);
            }
            if victim.breaks_gang {
                self.withdraw(victim.app);
                broke_a_gang = true;
            }
        }
        self.reserve(request, plan.seats, pass);
        broke_a_gang
    }
}
