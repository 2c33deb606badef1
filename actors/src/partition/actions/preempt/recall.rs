//! Chooses the opportunistic tasks that alone keep a guaranteed request from its quota or from
//! its nodes: by affinity, because it is exclusive, or because both kinds of task share a node's slots.
//! The request is nominated meanwhile, as one that preempts is.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::model::{Allocation, AppId, Eviction, NodeId, ResourceId, RunningTaskId, Stop, Time};
use crate::partition::actions::Round;
use crate::partition::checks::admission;
use crate::partition::placement::gang;
use crate::partition::placement::overlay::{Base, ClusterOverlay};
use crate::partition::state::{
    AccountId, Accounting, Assignment, NominationId, Occupancy, Partition, Request, RequestClass,
};

/// Whether opportunistic tasks hold quota that the request has been charged for.
pub(in crate::partition) fn is_quota_lent(accounting: &Accounting, request: &Request) -> bool {
    let mut accounts = accounting.accounts().of(accounting.app(request.app.id).chain);
    accounts.any(|(_, account)| admission::needs_loans_recalled(account, &request.ask.total))
}

/// Whether opportunistic tasks must leave a node before these assignments, which are booked, can start.
pub(in crate::partition) fn is_node_lent(state: &Partition, assignments: &[Assignment]) -> bool {
    let running = state.accounting.running();
    running.has_loans()
        && (whole_nodes_of(assignments).any(|node| running.has_loans_on(node))
            || assignments.iter().any(|one| are_slots_lent(state, one.node.id)))
}

/// Whether opportunistic tasks have slots of the node that are booked for guaranteed ones.
pub(in crate::partition) fn are_slots_lent(state: &Partition, node: NodeId) -> bool {
    let running = state.accounting.running();
    running.has_loans_on(node) && running.has_more_loans_on(node, state.node_cache.free_slots(node))
}

pub(super) fn whole_nodes_of(assignments: &[Assignment]) -> impl Iterator<Item = NodeId> {
    assignments.iter().take_while(|one| one.shape.demand.is_exclusive()).map(|one| one.node.id)
}

/// False if the class's first request must wait for opportunistic tasks to leave its quota, and could
/// not start by then, for an affinity rule or a `max_apps`.
pub(in crate::partition) fn survives_recall(
    state: &Partition,
    class: &RequestClass,
    assignments: &[Assignment],
) -> bool {
    admission::admits_beside_loans(&state.accounting, class.first().app.id, &class.ask.total)
        && !is_node_lent(state, assignments)
        || !is_about_to_lose_its_place(&state.accounting, class)
            && ClusterOverlay::new(&state.node_cache, Base::AfterStops(state.accounting.running()))
                .satisfies_affinity(assignments.iter())
}

/// Under a `max_apps` that was lowered, an app whose tasks are all stopping cannot start again.
fn is_about_to_lose_its_place(accounting: &Accounting, class: &RequestClass) -> bool {
    let info = accounting.app(class.first().app.id);
    i64::from(info.charged) == info.leaving[ResourceId::SLOTS]
        && accounting
            .accounts()
            .of(info.chain)
            .any(|(_, account)| admission::is_above_max_apps(account))
}

/// The nodes that the class's first request would get if opportunistic tasks did not count for its affinity.
pub(super) fn assign_without_loans(
    state: &Partition,
    class: &RequestClass,
    now: Time,
) -> Option<Vec<Assignment>> {
    let (running, affinity_index, kinds) =
        (state.accounting.running(), state.node_cache.affinity_index(), &class.ask.kinds);
    if class.ask.is_opportunistic()
        || class.ask.lacks_sizes()
        || is_about_to_lose_its_place(&state.accounting, class)
        || !kinds.iter().any(|(shape, _)| affinity_index.constrains(shape))
    {
        return None;
    }
    let is_in_the_way = |task: &&Allocation| {
        task.is_opportunistic()
            && kinds.iter().any(|(kind, _)| affinity_index.affects(&task.shape, kind))
    };
    let mut in_the_way = running.leaving_with_affinity().filter(is_in_the_way).peekable();
    in_the_way.peek()?;
    let mut overlay = gang::unheld_overlay(
        state,
        &state.holds.binding(&state.accounting, &state.node_cache, class, now),
    );
    for task in in_the_way {
        overlay.affinity.add(affinity_index, &task.shape, task.node.id, Occupancy::Lent, -1);
    }
    let assignments = overlay.assign(&class.ask, state.node_cache.nodes())?;
    let mut later = ClusterOverlay::new(&state.node_cache, Base::AfterStops(running));
    for assignment in &assignments {
        later.book(assignment);
    }
    later.satisfies_affinity(assignments.iter()).then_some(assignments)
}

/// Stops the opportunistic tasks that are in the way of the nomination.
pub(super) fn recall_for(state: &mut Partition, round: &mut Round, id: NominationId) {
    let nomination = &state.preemptions.nominations()[id];
    let stop = Stop::from(Eviction::Recalled { app: Arc::clone(nomination.request.app.name()) });
    let ask = Arc::clone(&nomination.request.ask);
    let accounts: Vec<_> = nomination.accounts(&state.accounting).map(|(id, _)| id).collect();
    let nodes = whole_nodes_of(&nomination.assignments);
    let on_its_nodes: Vec<_> =
        nodes.flat_map(|node| state.accounting.running().loans_on(node)).collect();
    let mut stop_all = |state: &mut Partition, tasks: Vec<RunningTaskId>| {
        for task in tasks {
            round.stop(state, task, stop.clone());
        }
    };
    stop_all(state, on_its_nodes);
    let clashing = clashing_with(state, id);
    stop_all(state, clashing);
    let assignments = &state.preemptions.nominations()[id].assignments;
    let mut nodes: Vec<_> = assignments.iter().map(|one| one.node.id).collect();
    nodes.dedup();
    for node in nodes {
        let surplus = beyond_slots(state, node);
        stop_all(state, surplus);
    }
    for account in accounts {
        let surplus = beyond_max_apps(&state.accounting, account);
        stop_all(state, surplus);
        for (resource, _) in ask.total.amounts() {
            let surplus = beyond_max(&state.accounting, account, resource);
            stop_all(state, surplus);
        }
    }
}

/// The opportunistic tasks that must go for the node to have a slot for all that is booked there, once
/// the stopping tasks have left. The newest go first, and the protected ones last.
fn beyond_slots(state: &Partition, node: NodeId) -> Vec<RunningTaskId> {
    if !are_slots_lent(state, node) {
        return Vec::new();
    }
    let (running, protections) = (state.accounting.running(), state.accounting.protections());
    let left = state.node_cache.free_slots(node) + running.stopping_on(node).count() as i64;
    let mut loans: Vec<_> = running.loans_on(node).collect();
    let excess = loans.len().saturating_sub(left.max(0) as usize);
    let key = |id: RunningTaskId| (running[id].allocation.app.id, running[id].allocation.task);
    loans.sort_by_key(|&id| Reverse((running[id].since, key(id))));
    let (mut victims, mut protected) = (Vec::new(), Vec::new());
    for id in loans {
        let is_allowed = protections.allow_beside(key(id), victims.iter().copied().map(key));
        if is_allowed { &mut victims } else { &mut protected }.push(id);
    }
    victims.into_iter().chain(protected).take(excess).collect()
}

/// The account's opportunistic tasks that have not been told to stop, newest first.
fn loans_under(accounting: &Accounting, account: AccountId) -> impl Iterator<Item = RunningTaskId> {
    let chain =
        |id: RunningTaskId| accounting.app(accounting.running()[id].allocation.app.id).chain;
    accounting
        .running()
        .loans()
        .rev()
        .filter(move |&id| accounting.accounts().charges(chain(id), account))
}

/// The newest opportunistic tasks that must go for the account to be within its maximum.
fn beyond_max(accounting: &Accounting, id: AccountId, resource: ResourceId) -> Vec<RunningTaskId> {
    let mut excess = admission::loans_beyond_max(&accounting.accounts()[id], resource);
    let amount = |task: RunningTaskId| {
        accounting.running()[task].allocation.shape.demand.resources()[resource]
    };
    let (mut victims, mut newest) =
        (Vec::new(), loans_under(accounting, id).filter(|&task| amount(task) > 0));
    while excess > 0
        && let Some(task) = newest.next()
    {
        excess -= amount(task);
        victims.push(task);
    }
    // A large one that came last may have made newer ones needless.
    victims.retain(|&task| {
        let is_needed = amount(task) + excess > 0;
        if !is_needed {
            excess += amount(task);
        }
        is_needed
    });
    victims
}

/// All the tasks of as many apps with none guaranteed as are too many.
fn beyond_max_apps(accounting: &Accounting, id: AccountId) -> Vec<RunningTaskId> {
    let account = &accounting.accounts()[id];
    if admission::admits_apps_beside_loans(account, 0) {
        return Vec::new();
    }
    let app = |task: RunningTaskId| accounting.running()[task].allocation.app.id;
    let mut tasks: Vec<_> = loans_under(accounting, id)
        .filter(|&task| accounting.app(app(task)).charged == 0)
        .collect();
    let mut staying: FxHashSet<AppId> = FxHashSet::default();
    for &task in tasks.iter().rev() {
        if !admission::is_at_max_apps(account, i64::from(account.apps) + staying.len() as i64) {
            staying.insert(app(task));
        }
    }
    tasks.retain(|&task| !staying.contains(&app(task)));
    tasks
}

/// The opportunistic tasks beside which the nomination would break an affinity rule. The older of
/// two stays if it can.
fn clashing_with(state: &Partition, id: NominationId) -> Vec<RunningTaskId> {
    let (running, affinity_index) = (state.accounting.running(), state.node_cache.affinity_index());
    let nominations = state.preemptions.nominations();
    let assignments = &nominations[id].assignments;
    if !assignments.iter().any(|one| affinity_index.constrains(&one.shape)) {
        return Vec::new();
    }
    let mut overlay = ClusterOverlay::new(&state.node_cache, Base::AfterStops(running));
    // It counts as placed, and the later ones not at all.
    for (_, nomination) in nominations.with_affinity_terms().filter(|&(other, _)| other >= id) {
        for assignment in &nomination.assignments {
            overlay.remove_nominated(assignment);
        }
    }
    for assignment in assignments {
        overlay.book(assignment);
    }
    if !overlay.satisfies_affinity(assignments.iter()) {
        return Vec::new();
    }
    let clashes = |&id: &RunningTaskId| {
        let task = &running[id].allocation;
        if !assignments.iter().any(|one| affinity_index.affects(&task.shape, &one.shape)) {
            return false;
        }
        overlay.affinity.add(affinity_index, &task.shape, task.node.id, Occupancy::Lent, 1);
        let clashes = !overlay.satisfies_affinity(assignments.iter());
        if clashes {
            overlay.affinity.add(affinity_index, &task.shape, task.node.id, Occupancy::Lent, -1);
        }
        clashes
    };
    running.loans().filter(clashes).collect()
}
