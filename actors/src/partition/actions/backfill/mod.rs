//! Backfill: a request that cannot start holds resources as they free, against the work behind it.
//! Work that ends before the holder could start may use them meanwhile.
//!
//! A request takes its hold when its turn comes and it cannot start, so a hold binds exactly the work
//! that is behind it in fair order. No request has a turn under a hold from an earlier round.

mod compact;
mod nearest;
mod plan;

use std::sync::Arc;

use rustc_hash::FxHashSet;

use self::plan::HoldPlanner;
pub(in crate::partition) use self::plan::Need;
use super::allocate::Miss;
use crate::model::{Resources, Time};
use crate::partition::checks::admission::{Denial, DenialReason};
use crate::partition::placement::overlay::{Base, ClusterOverlay};
use crate::partition::placement::request::Unplaced;
use crate::partition::state::{
    AdmissionTerms, BackfillHold, BlockedOn, ClassId, HoldHistory, HoldTurn, Partition,
    RequestClass, RetryReason,
};
use crate::policy::patience::{HoldObservation, Verdict};

/// When the class's oldest request may hold. `None` if the partition allows no holds.
pub(in crate::partition) fn may_hold_from(state: &Partition, class: &RequestClass) -> Option<Time> {
    let from = class.oldest + state.contention.hold_after;
    (state.contention.max_holds > 0)
        .then(|| from.max(state.accounting.tree()[class.terms.leaf].no_holds_until))
}

/// Takes a hold for the class's first request that has waited long enough. One request holds under
/// each maximum, and `max_holds` of them hold nodes.
pub(in crate::partition) fn hold(state: &mut Partition, id: ClassId, need: Need, now: Time) {
    let class = &state.pending[id];
    let is_taken = match need {
        Need::Quota => plan::accounts_to_hold(&state.accounting, class, need)
            .all(|account| !state.holds.on_account(account).is_empty()),
        Need::Nodes => node_holds_left(state) == 0,
    };
    if is_taken
        || state.holds.has_lapsed()
        || may_hold_from(state, class).is_none_or(|from| now < from)
    {
        return;
    }
    let Some(rank) = state.pending.first_waiting_for(id, state.contention.hold_after, now) else {
        return;
    };
    if need == Need::Nodes && is_shut_out(state, id) {
        return;
    }
    if need == Need::Nodes {
        state.node_cache.catch_up_free();
    }
    let mut history = state.pending.hold_history_mut(id, rank).take().unwrap_or_default();
    let class = &state.pending[id];
    if let Some(hold) =
        planner(state, class, now).plan(&class.requests_of(rank).app, need, &history)
    {
        match judge(state, &hold, &mut history, now) {
            Verdict::HoldsUntil(mut judge_at) => {
                let AdmissionTerms { chain, time_limit, has_budget, .. } = class.terms;
                if has_budget {
                    judge_at = judge_at.min(state.accounting.affordable_until(
                        chain,
                        &class.ask.total,
                        class.terms.budgeted_time(),
                    ));
                }
                // A maintenance window may come to forbid the start that it holds for.
                judge_at =
                    judge_at.min(state.node_cache.maintenance().overlap_grows_at(now, time_limit));
                let turn = HoldTurn { class: id, place: state.pending.place_of(class), judge_at };
                state.holds.add(hold, turn, &state.node_cache);
                state.pending.history_mut(id).has_held = true;
                if need == Need::Nodes && rank == state.pending[id].first_rank() {
                    hold_for_next_requests(state, turn, &history, now);
                }
            }
            Verdict::Lapsed(timeout) => {
                lapse(state, &hold, &mut history, now, now + timeout);
                // So that another leaf's request may hold.
                state.retry.note(RetryReason::Unfinished);
            }
        }
    }
    *state.pending.hold_history_mut(id, rank) = Some(history);
}

fn planner<'a>(state: &'a Partition, class: &'a RequestClass, now: Time) -> HoldPlanner<'a> {
    HoldPlanner {
        accounting: &state.accounting,
        node_cache: &state.node_cache,
        holds: &state.holds,
        class,
        now,
    }
}

/// Whether affinity would keep the request off the nodes however empty they were, so that a hold
/// would be waste.
fn is_shut_out(state: &mut Partition, id: ClassId) -> bool {
    let (class, affinity_index) = (&state.pending[id], state.node_cache.affinity_index());
    let shapes = || class.ask.kinds.iter().map(|(shape, _)| shape);
    if class
        .history
        .shut_out
        .is_some_and(|then| !shapes().any(|shape| affinity_index.eased_since(shape, then)))
    {
        return true;
    }
    let is_shut_out = shapes().any(|shape| affinity_index.constrains(shape))
        && !ClusterOverlay::new(&state.node_cache, Base::Vacated(state.accounting.running()))
            .can_fit(&class.ask);
    state.pending.history_mut(id).shut_out = is_shut_out.then(|| affinity_index.now());
    is_shut_out
}

/// Notes the holds that a miss was due to, and returns what the class is parked under.
pub(in crate::partition) fn note_holds_in_the_way(
    state: &mut Partition,
    id: ClassId,
    miss: Miss,
    now: Time,
) -> BlockedOn {
    if let Miss::Denied(Denial { reason: DenialReason::Held { hold }, .. }) = miss {
        state.holds.note_in_the_way([hold]);
    }
    if miss != Miss::Unplaced(Unplaced::Held) {
        return miss.blocked_on();
    }
    let binding =
        state.holds.binding(&state.accounting, &state.node_cache, &state.pending[id], now);
    let is_on_affinity = state.holds.any_on_affinity(&binding.holds);
    state.holds.note_in_the_way(binding.holds);
    if is_on_affinity { BlockedOn::NextRound } else { BlockedOn::BackfillHold }
}

/// Whether another request may hold nodes in this round.
pub(in crate::partition) fn may_hold_nodes(state: &Partition) -> bool {
    node_holds_left(state) > 0 && !state.holds.has_lapsed()
}

pub(in crate::partition) fn node_holds_left(state: &Partition) -> usize {
    state.contention.max_holds - state.holds.count_on_nodes()
}

/// The class's next requests hold too, while their turn would come before any other class's. They
/// lapse with the first.
fn hold_for_next_requests(state: &mut Partition, turn: HoldTurn, history: &HoldHistory, now: Time) {
    let id = turn.class;
    let class = &state.pending[id];
    let rival = state.pending.rival_of(id);
    let next = state.pending.requests_in(class).skip(1).take(node_holds_left(state)).take_while(
        |(place, requests)| {
            rival.is_none_or(|rival| *place < rival)
                && requests.since + state.contention.hold_after <= now
        },
    );
    for app in next.map(|(_, requests)| Arc::clone(&requests.app)).collect::<Vec<_>>() {
        let Some(hold) = planner(state, &state.pending[id], now).plan(&app, Need::Nodes, history)
        else {
            return;
        };
        state.holds.add(hold, turn, &state.node_cache);
    }
}

fn judge(state: &Partition, hold: &BackfillHold, history: &mut HoldHistory, now: Time) -> Verdict {
    let round = state.holds.round();
    let unbroken = history.last.replace((round, now)).filter(|&(last, _)| last + 1 == round);
    let held_for = now.since(unbroken.map_or(now, |(_, time)| time));
    let observation =
        HoldObservation { now, held_for, progress: progress(state, hold), start: hold.start };
    history.timeout.judge(observation, state.contention.hold_timeout)
}

/// The parts of the request that are free for it now, on its nodes and under its maximums.
fn progress(state: &Partition, hold: &BackfillHold) -> f64 {
    let mut overlay = ClusterOverlay::new(&state.node_cache, Base::Now);
    let mut gained = Resources::ZERO;
    for assignment in &hold.assignments {
        if let Some(resources) = overlay.resources_mut(assignment.node.id) {
            for (r, amount) in assignment.shape.demand.amounts() {
                gained[r] += resources.free()[r].clamp(0, amount);
            }
        }
        overlay.book(assignment);
    }
    let part = |(resource, amount): (_, i64)| {
        let headroom = state
            .accounting
            .accounts()
            .of(hold.terms.chain)
            .map(|(_, account)| account.headroom(resource));
        (gained[resource] as f64 + headroom.min().unwrap_or(0).clamp(0, amount) as f64)
            / amount as f64
    };
    hold.ask.total.amounts().map(part).sum()
}

fn lapse(
    state: &mut Partition,
    hold: &BackfillHold,
    history: &mut HoldHistory,
    now: Time,
    until: Time,
) {
    state.accounting.forbid_holds(hold.terms.leaf, until);
    history.last = None;
    let mut overlay = ClusterOverlay::new(&state.node_cache, Base::Now);
    for assignment in &hold.assignments {
        overlay.book(assignment);
    }
    let stuck = hold
        .assignments
        .iter()
        .filter(|one| !overlay.has_resources_for(one))
        .map(|one| one.node.id);
    for node in stuck.collect::<FxHashSet<_>>() {
        *history.waited_in_vain.entry(node).or_default() += 1;
    }
    state.holds.note_lapse(hold.terms.leaf, now, until);
}
