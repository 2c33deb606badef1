//! Preempt: plan without touching anything, nominate the request's nodes, and only then evict.
//!
//! A nomination books its nodes in the index, beyond what is free, and its quota is charged. So nobody
//! else can take either as the victims leave, and the request starts as soon as they have.
//!
//! [`victims`] chooses guaranteed victims, and [`recall`] the opportunistic tasks that are in the way.

pub(in crate::partition) mod nominations;
pub(in crate::partition) mod recall;
mod victims;

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Duration;

pub(in crate::partition) use self::victims::VictimSearches;
use self::victims::{Plan, PreemptionRequest, PreemptionRights, lacks_any};
use super::Round;
use crate::model::{EVICTION_MARGIN, Eviction, ResourceSet, Shape, Stop, Time};
use crate::partition::checks::admission;
use crate::partition::placement::delay;
use crate::partition::state::{
    AppRequests, Binding, ClassId, FailedPlan, Nomination, Partition, PlanHistory, RequestClass,
    RetryReason,
};
use crate::policy::app_order::Rank;

/// With more running tasks than this, a plan that fails is costly enough not to repeat at once.
const QUICK_PLAN_TASKS_MAX: usize = 10_000;
/// Nor is any further plan once so many have failed in one round.
const QUICK_PLANS_MAX: usize = 8;
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const BACKOFF_MAX: Duration = Duration::from_secs(30);

/// A request has been nominated, and its victims told to stop.
pub(in crate::partition) struct Preempted {
    /// A victim's gang fell below its minimum, so its pending tasks have been withdrawn.
    pub broke_a_gang: bool,
}

/// When an app's next request may evict. `None` if neither a guarantee nor its priority entitles it to.
pub(in crate::partition) fn may_evict_from(
    state: &Partition,
    class: &RequestClass,
    requests: &AppRequests,
) -> Option<Time> {
    let asked = class.sizes().iter().flat_map(|ask| ask.total.amounts());
    may_evict_for(state, class, requests, asked.map(|(r, _)| r).collect())
}

/// The same, for a request that is known to lack only these resources.
pub(in crate::partition) fn may_evict_for(
    state: &Partition,
    class: &RequestClass,
    requests: &AppRequests,
    lacked: ResourceSet,
) -> Option<Time> {
    let may_help = |rights: PreemptionRights| {
        rights.coverage.passed.is_empty() || rights.coverage.within.intersects(lacked)
    };
    let entitles =
        |ask: &Arc<_>| PreemptionRights::of(&state.accounting, &requests.app, ask).any(may_help);
    let is_entitled = !requests.app.request.never_preempts && class.sizes().iter().any(entitles);
    is_entitled.then(|| requests.since + state.preemption_delay(class.terms.leaf))
}

/// Evicts for the class's first request that has waited long enough, if that will certainly start it.
pub(in crate::partition) fn preempt(
    state: &mut Partition,
    round: &mut Round,
    searches: &mut VictimSearches,
    id: ClassId,
) -> Option<Preempted> {
    let delay = state.preemption_delay(state.pending[id].terms.leaf);
    let rank = state.pending.first_waiting_for(id, delay, round.now)?;
    let class = &state.pending[id];
    let senior = class.requests_of(rank);
    may_evict_from(state, class, senior)?;
    // Above a `max_apps` that was lowered, its start would rest on its other tasks outlasting the victims.
    let has_too_many_apps = state
        .accounting
        .accounts()
        .of(class.terms.chain)
        .any(|(_, account)| admission::is_above_max_apps(account));
    if has_too_many_apps || state.preemptions.has_evicted(senior.app.id, senior.next_task()) {
        return None;
    }
    state.retry.note(RetryReason::IfAnyPlaced);
    let (version, app, history) =
        (state.preemptions.version(), senior.app.id, &class.history.plans);
    let unchanged = history.last.filter(|last| (last.version, last.app) == (version, app));
    let due = history.not_before.max(unchanged.map_or(Time::ZERO, |last| last.evictable_at));
    if round.now < due {
        state.alarm.press(due);
        return None;
    }
    prepare(state, searches, id, round.now);
    let (class, mut nodes_priced) = (&state.pending[id], 0);
    let planned =
        plan(state, searches, class, class.requests_of(rank), round.now, &mut nodes_priced);
    state.preemptions.work.nodes_priced += nodes_priced;
    match planned {
        Ok((rights, plan)) => {
            state.pending.history_mut(id).plans = PlanHistory::default();
            Some(carry_out(state, round, id, rank, rights, plan))
        }
        Err(evictable_at) => {
            let history = &mut state.pending.history_mut(id).plans;
            history.last = Some(FailedPlan { version, app, evictable_at });
            round.failed_plans += 1;
            if state.accounting.running().len() > QUICK_PLAN_TASKS_MAX
                || round.failed_plans > QUICK_PLANS_MAX
            {
                history.backoff = (2 * history.backoff).clamp(FIRST_BACKOFF, BACKOFF_MAX);
                history.not_before = round.now + history.backoff;
            }
            state.alarm.press(evictable_at);
            None
        }
    }
}

/// Brings up to date what a plan for the class reads.
fn prepare(state: &mut Partition, searches: &mut VictimSearches, id: ClassId, now: Time) {
    let Partition { accounting, node_cache, claims, pending, preemptions, .. } = state;
    searches.note_changes(preemptions.catch_up_survey(accounting, node_cache, now));
    for (shape, _) in &pending[id].ask.kinds {
        claims.cache_selector(node_cache, shape);
    }
    if pending[id].ask.is_compact() {
        node_cache.catch_up_free();
    }
}

/// Fails with the time at which a task that had to be spared passes its `min_runtime`.
fn plan(
    state: &Partition,
    searches: &mut VictimSearches,
    class: &RequestClass,
    requests: &AppRequests,
    now: Time,
    nodes_priced: &mut u64,
) -> Result<(PreemptionRights, Plan), Time> {
    let Partition { accounting, node_cache, preemptions, holds, .. } = state;
    let with_margin = class.terms.time_limit.map(|limit| limit.saturating_add(EVICTION_MARGIN));
    let binding = Binding {
        holds: holds.on_nodes(accounting, class.terms, &class.ask.total, now),
        windows: node_cache.maintenance().overlap(now, with_margin),
    };
    let tasks: Vec<_> = delay::open_tiers(state, &class.ask, requests, now).collect();
    let preferred: Vec<&Shape> = tasks.iter().map(|task| &**task.shape).collect();
    let mut evictable_at = Time::NEVER;
    for rights in PreemptionRights::of(accounting, &requests.app, &class.ask) {
        let spares_guarantees =
            rights.claimant().is_some_and(|queue| preemptions.cycles.is_in_cycle(queue));
        let rights = PreemptionRights { spares_guarantees, ..rights };
        let search = &searches.search(
            accounting,
            preemptions.survey(),
            rights,
            binding.windows,
            preemptions.version(),
        );
        let plan = PreemptionRequest {
            accounting,
            node_cache,
            preemptions,
            class,
            requests,
            preferred: &preferred,
            search,
            after_stops: &OnceCell::new(),
            spares_protected: false,
            now,
        }
        .plan();
        *nodes_priced += search.nodes_priced.get();
        evictable_at = evictable_at.min(search.evictable_at());
        // A plan with no victim takes resources that are freeing anyway. Only a guarantee lets a
        // request do that in front of a hold, and not with what passes the guarantee.
        let takes_held = |plan: &Plan| {
            holds.spares(&binding).by_hold.iter().flat_map(|(_, spares)| spares.iter()).any(
                |(&node, spare)| {
                    let there = plan.assignments.iter().filter(|one| one.node.id == node);
                    lacks_any(rights.coverage.passed, spare.clone(), there)
                },
            )
        };
        let jumps_a_hold = |plan: &Plan| {
            plan.victims.is_empty()
                && !binding.holds.is_empty()
                && (rights.guarantee.is_none() || takes_held(plan))
        };
        if let Some(plan) = plan.filter(|plan| !jumps_a_hold(plan)) {
            return Ok((rights, plan));
        }
    }
    Err(evictable_at)
}

fn carry_out(
    state: &mut Partition,
    round: &mut Round,
    id: ClassId,
    rank: Rank,
    rights: PreemptionRights,
    plan: Plan,
) -> Preempted {
    let terms = state.pending[id].terms;
    let request = round.take(state, id, Some(rank));
    state.preemptions.note_eviction(&request);
    for victim in &plan.victims {
        let (tree, cycles) = (state.accounting.tree(), &mut state.preemptions.cycles);
        let path = tree.path(state.accounting.app(victim.app).app.queue_id);
        let mut apart = path.take_while(|&queue| !tree.is_within(terms.leaf, queue)).peekable();
        if let (Some(claimant), Some(_)) = (rights.claimant(), apart.peek()) {
            cycles.note_loss(apart);
            cycles.note_reclaim(claimant);
        }
    }
    for assignment in &plan.assignments {
        state.holds.debit_node(terms, assignment, round.now);
    }
    let name = || Arc::clone(request.app.name());
    let for_priority =
        Stop::from(Eviction::Priority { app: name(), priority: request.app.request.priority });
    let for_minimum = Stop::from(Eviction::Minimum { app: name() });
    let for_guarantee = rights.guarantee.map(|queue| {
        Stop::from(Eviction::Guarantee {
            app: name(),
            queue: state.accounting.tree()[queue].config.path.clone(),
        })
    });
    let mut broke_a_gang = false;
    for victim in plan.victims {
        let stop = match &for_guarantee {
            Some(stop) if victim.for_guarantee => stop,
            _ if state.accounting.app(victim.app).app.request.priority
                == request.app.request.priority =>
            {
                &for_minimum
            }
            _ => &for_priority,
        };
        for &task in &victim.running_tasks {
            round.stop(state, task, stop.clone());
        }
        if victim.breaks_gang {
            state.break_gang(victim.app, round.now);
            broke_a_gang = true;
        }
    }
    nominations::nominate(state, round, Nomination::new(request, plan.assignments));
    Preempted { broke_a_gang }
}

/// Nominates the class's first request, if only opportunistic tasks keep it off the nodes, by affinity.
pub(in crate::partition) fn displace_loans(
    state: &mut Partition,
    round: &mut Round,
    id: ClassId,
) -> bool {
    let Some(assignments) = recall::assign_without_loans(state, &state.pending[id], round.now)
    else {
        return false;
    };
    let terms = state.pending[id].terms;
    for assignment in &assignments {
        state.holds.debit_node(terms, assignment, round.now);
    }
    let request = round.take(state, id, None);
    nominations::nominate(state, round, Nomination::new(request, assignments.into()));
    true
}
