//! Preemption: plan without touching anything, book the room, and only then evict.
//!
//! The room is booked in the index, beyond what is free, and the quota is charged. So nobody else
//! can take either as the victims leave, and the request starts as soon as they have.

mod candidates;
mod choice;
mod nominations;
mod planner;
mod rights;
mod search;
mod spare;
mod tactics;

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;

pub(super) use self::nominations::Nomination;
use self::planner::Plan;
use self::rights::PreemptionRights;
pub(super) use self::search::VictimSearches;
use self::tactics::PreemptionRequest;
use super::pending::{AppRequests, ClassId, RequestClass};
use super::round::Round;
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
    nominations: Vec<Nomination>,
    /// If not, none of them must be near anything, and a plan need not go through them.
    any_follows: bool,
    /// The requests that have evicted since the last new app, end or change of capacity. None does
    /// so twice, which is what makes a loop impossible.
    have_evicted: FxHashSet<(AppId, TaskId)>,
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
            self.allow_all_to_evict();
        }
    }

    pub fn allow_all_to_evict(&mut self) {
        self.have_evicted.clear();
    }

    pub fn any_nominated(&self) -> bool {
        !self.nominations.is_empty()
    }

    /// All those that must be near something, and perhaps others.
    fn followers(&self) -> &[Nomination] {
        if self.any_follows { &self.nominations } else { &[] }
    }

    pub fn nominations(&self) -> &[Nomination] {
        &self.nominations
    }
}

/// A class's failed plans.
#[derive(Clone, Debug, Default)]
pub(super) struct PlanHistory {
    /// The state in which the last failed, and when a task that it had to spare is old enough.
    failed: Option<((u64, AppId), Time)>,
    backoff: Duration,
    not_before: Time,
}

impl Partition {
    /// `None` if neither a guarantee nor its priority entitles the request to evict.
    pub(super) fn may_evict_from(
        &self,
        class: &RequestClass,
        member: &AppRequests,
    ) -> Option<Time> {
        let entitled = !member.app.request.never_preempts
            && PreemptionRights::of(&self.accounting, &member.app, &class.ask.total)
                .next()
                .is_some();
        entitled.then(|| member.since + self.contention.preemption_delay)
    }

    /// Evicts for the class's first request that has waited long enough, if that will certainly start it. Returns whether that
    /// broke a gang.
    pub(super) fn preempt(&mut self, id: ClassId, round: &mut Round) -> Option<bool> {
        let rank = self.pending[id].senior(self.contention.preemption_delay, round.now)?;
        let class = &self.pending[id];
        let senior = class.member(rank);
        self.may_evict_from(class, senior)?;
        // Above a `max_apps` that was lowered, its start would rest on its other tasks outlasting the victims.
        let crowded = self
            .accounting
            .accounts
            .of(class.terms.chain)
            .any(|(_, account)| account.has_too_many_apps());
        if crowded || self.preemptions.have_evicted.contains(&(senior.app.id, senior.next_task())) {
            return None;
        }
        round.contested = true;
        let state = (self.preemptions.version, senior.app.id);
        let unchanged = class.searches.failed.filter(|&(then, _)| then == state);
        let due = class
            .searches
            .not_before
            .max(unchanged.map_or(Time::ZERO, |(_, evictable_at)| evictable_at));
        if round.now < due {
            self.alarm.press(due);
            return None;
        }
        match self.plan_preemption(class, senior, round) {
            Ok((rights, plan)) => {
                self.pending[id].searches = PlanHistory::default();
                Some(self.carry_out((id, rank), rights, plan, round))
            }
            Err(evictable_at) => {
                let searches = &mut self.pending[id].searches;
                searches.failed = Some((state, evictable_at));
                if self.accounting.running.len() > QUICK_PLAN_TASKS_MAX {
                    searches.backoff = (2 * searches.backoff).clamp(FIRST_BACKOFF, BACKOFF_MAX);
                    searches.not_before = round.now + searches.backoff;
                }
                self.alarm.press(evictable_at);
                None
            }
        }
    }

    /// Fails with the time at which a task that had to be spared passes its `min_runtime`.
    fn plan_preemption(
        &self,
        class: &RequestClass,
        member: &AppRequests,
        round: &mut Round,
    ) -> Result<(PreemptionRights, Plan), Time> {
        let behind_a_hold = !self
            .holds
            .on_nodes(&self.accounting, class.terms, &class.ask.total, round.now)
            .is_empty();
        let mut evictable_at = Time::NEVER;
        for rights in PreemptionRights::of(&self.accounting, &member.app, &class.ask.total) {
            let search = round.searches.search(&self.accounting, rights);
            let plan =
                PreemptionRequest { partition: self, class, member, search, now: round.now }.plan();
            evictable_at = evictable_at.min(search.evictable_at());
            // A plan with no victim takes room that is freeing anyway. Only a guarantee lets a
            // request do that in front of a hold.
            let jumps_a_hold = |plan: &Plan| {
                plan.victims.is_empty() && behind_a_hold && rights.guarantee.is_none()
            };
            match plan.filter(|plan| !jumps_a_hold(plan)) {
                Some(plan) => return Ok((rights, plan)),
                None => search.forget(),
            }
        }
        Err(evictable_at)
    }

    fn carry_out(
        &mut self,
        (id, rank): (ClassId, Rank),
        rights: PreemptionRights,
        plan: Plan,
        round: &mut Round,
    ) -> bool {
        let terms = self.pending[id].terms;
        let request = self.take(id, Some(rank), round);
        self.preemptions.have_evicted.insert((request.app.id, request.task));
        plan.assignments
            .iter()
            .for_each(|assignment| self.holds.debit_node(terms, assignment, round.now));
        let name = || Arc::clone(request.app.name());
        let for_priority =
            Stop::from(Eviction::Priority { app: name(), priority: request.app.request.priority });
        let for_guarantee = rights.guarantee.map(|queue| {
            Stop::from(Eviction::Guarantee {
                app: name(),
                queue: self.accounting.tree[queue].config.path.clone(),
            })
        });
        let mut broke_a_gang = false;
        for victim in plan.victims {
            let stop =
                for_guarantee.as_ref().filter(|_| victim.for_guarantee).unwrap_or(&for_priority);
            for &running_task in &victim.running_tasks {
                round.searches.touch(self.accounting.running[running_task].allocation.node.id);
                self.stop(running_task, stop.clone(), &mut round.decided);
            }
            if victim.breaks_gang {
                self.withdraw(victim.app);
                broke_a_gang = true;
            }
        }
        self.nominate(request, plan.assignments, round);
        broke_a_gang
    }
}
