//! Sees a nomination through: it starts when its victims have left, or is given up if it never could.
//!
//! A round checks only the nominations that are due: those on a node that has freed, those under a
//! maximum that is passed until victims leave, and those with affinity rules.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::recall;
use crate::model::{NodeId, ResourceId, Resources, Time};
use crate::partition::actions::Round;
use crate::partition::checks::admission;
use crate::partition::placement::locality;
use crate::partition::placement::overlay::{Base, ClusterOverlay};
use crate::partition::state::{
    AccountId, Assignment, Binding, NodeCache, Nomination, NominationId, Nominations, Overlap,
    Partition, QuotaAccount, Request, RetryReason, Rounded, RunningTasks,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Ready,
    LacksResourcesOn(NodeId),
    BreaksAffinity,
    LacksQuota,
}

/// For a request that has been charged for, once its guaranteed victims have been told to stop.
pub(in crate::partition) fn nominate(
    state: &mut Partition,
    round: &mut Round,
    nomination: Nomination,
) {
    let id = state.add_nomination(nomination);
    recall_for(state, round, &[id]);
}

fn recall_for(state: &mut Partition, round: &mut Round, ids: &[NominationId]) {
    if state.accounting.running().has_loans() {
        for &id in ids {
            recall::recall_for(state, round, id);
        }
    }
}

/// Starts the nominations whose resources have freed, and gives up those whose resources never will.
pub(in crate::partition) fn advance(state: &mut Partition, round: &mut Round) {
    if !state.preemptions.any_nominated() {
        return;
    }
    let changes = [RetryReason::NodesOrConfig, RetryReason::ExternalTask, RetryReason::QuotaEdited];
    let nominations = state.preemptions.nominations();
    let unsure: Vec<_> = if state.retry.has_any(changes) {
        nominations.iter().map(|(id, _)| id).collect()
    } else {
        let with_terms = nominations.with_affinity_terms();
        let bound = with_terms.filter(|(_, one)| has_affinity(&state.node_cache, &one.assignments));
        bound.map(|(id, _)| id).collect()
    };
    let may_be_infeasible = !unsure.is_empty()
        || nominations.next_device_deadline() <= round.now
        || nominations
            .due()
            .map(|id| &nominations[id])
            .any(|one| would_pass_max_apps(state, one) || is_barred(state, one, round.now));
    for id in unsure {
        state.preemptions.nominations_mut().forget_tries(id);
    }
    if may_be_infeasible {
        drop_infeasible(state, round.now);
    }
    let due = state.preemptions.nominations_mut().take_due();
    state.preemptions.work.nominations_checked += due.len() as u64;
    recall_for(state, round, &due);
    for (&id, progress) in due.iter().zip(progress_of(state, &due)) {
        if progress == Progress::Ready {
            let nomination = state.preemptions.remove(id);
            state.confirm_nomination(&nomination);
            round.start(state, nomination.request, nomination.assignments);
        } else {
            keep_waiting(state, id, progress, round.now);
        }
    }
    start_elsewhere(state, round);
}

fn keep_waiting(state: &mut Partition, id: NominationId, progress: Progress, now: Time) {
    let nomination = &state.preemptions.nominations()[id];
    let is_passed = |(_, account): (_, &QuotaAccount)| {
        admission::exceeds_max_with_loans(account, &nomination.request.ask.total)
            || !admission::admits_apps_beside_loans(account, 0)
            || admission::is_above_max_apps(account)
    };
    let is_under_passed_maximum = nomination.accounts(&state.accounting).any(is_passed);
    let selecting =
        nomination.assignments.iter().filter(|one| one.shape.demand.selection().is_some());
    let withheld = selecting.filter_map(|Assignment { node, shape, devices }| {
        Some(state.node_cache.resources(node.id)?.withheld_from(&shape.demand, devices))
    });
    let withheld = withheld.sum();
    let nominations = state.preemptions.nominations_mut();
    nominations.note_withheld(id, withheld, now);
    if is_under_passed_maximum || progress == Progress::LacksQuota {
        nominations.note_due(id);
    }
    if let Progress::LacksResourcesOn(node) = progress {
        nominations.note_lacking(id, node);
    }
    nominations.set_movable(id, progress != Progress::LacksQuota);
}

/// Judges each as if no later one were booked, so that none waits for another's victims. The
/// nominations that are not due have their quota, and keep it.
fn progress_of(state: &Partition, due: &[NominationId]) -> Vec<Progress> {
    let (accounting, nominations) = (&state.accounting, state.preemptions.nominations());
    let mut unstarted: FxHashMap<AccountId, Resources> = FxHashMap::default();
    for nomination in due.iter().map(|&id| &nominations[id]) {
        for (id, _) in nomination.accounts(accounting) {
            nomination.request.ask.total.add_to(unstarted.entry(id).or_default());
        }
    }
    let mut nodes = UnbookedNodes::new(state, due);
    let judge = |&id: &NominationId| {
        let nomination = &nominations[id];
        let total = &nomination.request.ask.total;
        let admits = |(id, account): (AccountId, &QuotaAccount)| {
            admission::fits_with(account, total, |r| {
                admission::used_with_loans(account, r, unstarted[&id][r])
            }) && admission::admits_apps_beside_loans(account, 0)
        };
        if !nomination.ignores_quota && !nomination.accounts(accounting).all(admits) {
            return Progress::LacksQuota;
        }
        // It keeps the quota even without its nodes, since it may yet start elsewhere.
        for (id, _) in nomination.accounts(accounting) {
            total.take_from(unstarted.entry(id).or_default());
        }
        let mut whole_nodes = recall::whole_nodes_of(&nomination.assignments);
        match whole_nodes.find(|&node| accounting.running().has_loans_on(node)) {
            Some(node) => Progress::LacksResourcesOn(node),
            None => nodes.book_if_ready(id),
        }
    };
    due.iter().map(judge).collect()
}

/// The nodes with only the running tasks, and the nominations that have been found ready.
struct UnbookedNodes<'a> {
    nominations: &'a Nominations,
    running: &'a RunningTasks,
    overlay: ClusterOverlay<'a>,
    /// A node's nominations are taken off when it is first looked at.
    unbooked: FxHashSet<NodeId>,
}

impl<'a> UnbookedNodes<'a> {
    fn new(state: &'a Partition, due: &[NominationId]) -> Self {
        let (node_cache, nominations) = (&state.node_cache, state.preemptions.nominations());
        let running = state.accounting.running();
        let overlay = ClusterOverlay::new(node_cache, Base::Now);
        let mut nodes = Self { nominations, running, overlay, unbooked: FxHashSet::default() };
        let mut due = due.iter().map(|&id| &nominations[id].request.ask.kinds);
        let constrains = |(shape, _): &(Arc<_>, u32)| node_cache.affinity_index().constrains(shape);
        if due.any(|kinds| kinds.iter().any(constrains)) {
            for (_, nomination) in nominations.with_affinity_terms() {
                for assignment in &nomination.assignments {
                    nodes.unbook(assignment.node.id);
                }
            }
        }
        nodes
    }

    fn unbook(&mut self, node: NodeId) {
        if self.unbooked.insert(node) {
            for assignment in self.nominations.all_on(node) {
                self.overlay.remove_nominated(assignment);
            }
        }
    }

    fn book_if_ready(&mut self, id: NominationId) -> Progress {
        let nominations = self.nominations;
        if let Some(node) = nominations.nodes_to_check(id).find(|&node| !self.suffices(id, node)) {
            return Progress::LacksResourcesOn(node);
        }
        let assignments = &nominations[id].assignments;
        if !obeys_rules(&mut self.overlay, assignments) {
            return Progress::BreaksAffinity;
        }
        for assignment in assignments {
            self.overlay.book(assignment);
        }
        Progress::Ready
    }

    fn suffices(&mut self, id: NominationId, node: NodeId) -> bool {
        self.unbook(node);
        let Some(mut resources) = self.overlay.resources(node) else { return false };
        for own in self.nominations.own_on(id, node) {
            resources.take(&own.shape.demand, &own.devices);
        }
        let mut own = self.nominations.own_on(id, node);
        own.all(|one| resources.honours(&one.shape.demand, &one.devices))
            && !self.running.has_more_loans_on(node, resources.free()[ResourceId::SLOTS])
    }
}

/// Other nodes may free before slow victims do.
fn start_elsewhere(state: &mut Partition, round: &mut Round) {
    let freed = state.preemptions.nominations_mut().take_freed();
    if freed.is_empty() && !state.retry.has_freed_nodes() {
        return;
    }
    let mut most_free = Rounded::ZERO;
    raise_to_free(&mut most_free, &state.node_cache, freed.into_iter());
    let mut from = NominationId::default();
    while let Some(id) = next_to_move(state, from, &most_free) {
        from = id.next();
        state.preemptions.work.nominations_checked += 1;
        let Request { ask, preference, .. } = &state.preemptions.nominations()[id].request;
        let ask = Arc::clone(ask);
        let preferring = preference.as_ref().map(|preference| Arc::clone(&preference.shape));
        let binding =
            Binding::of_windows(overlap_of(state, &state.preemptions.nominations()[id], round.now));
        let Some(assignments) = locality::claim_at_once(state, &ask, preferring.as_ref(), &binding)
        else {
            continue;
        };
        if recall::is_node_lent(state, &assignments) {
            state.give_back(&assignments);
            continue;
        }
        let nomination = state.preemptions.remove(id);
        state.release_nomination(&nomination);
        let left = nomination.assignments.iter().map(|one| one.node.id);
        raise_to_free(&mut most_free, &state.node_cache, left);
        round.start(state, nomination.request, assignments);
        // What it leaves may be what another lacks.
        state.retry.note(RetryReason::Unfinished);
    }
}

fn raise_to_free(most: &mut Rounded, node_cache: &NodeCache, nodes: impl Iterator<Item = NodeId>) {
    for resources in nodes.filter_map(|node| node_cache.resources(node)) {
        most.raise_to(&Rounded::up(resources.free()));
    }
}

/// One that has been tried needs a task to fit a node that has freed since, and the rest to fit somewhere.
fn next_to_move(
    state: &mut Partition,
    from: NominationId,
    most_free: &Rounded,
) -> Option<NominationId> {
    state.node_cache.catch_up_free();
    let free = state.node_cache.free();
    state.preemptions.nominations_mut().next_to_move(from, |task, tasks| {
        task.fits_in(most_free) && free.may_take_copies(task, tasks)
    })
}

/// A node may have gone, shrunk or been drained, a maximum been lowered, or a task ended that the
/// request had to be near, or a maintenance window may have come too close. Such a request is pending again.
pub(in crate::partition) fn drop_infeasible(state: &mut Partition, now: Time) {
    state.preemptions.work.nominations_checked += state.preemptions.nominations().count() as u64;
    let mut dropped = None;
    while let Some(id) = last_infeasible(state, dropped, now) {
        dropped = Some(id);
        let nomination = state.preemptions.remove(id);
        let request = state.cancel_nomination(nomination);
        // The app's other requests move to their new terms before this one joins them.
        if state.pending.has(request.app.id) {
            state.refresh_pending(request.app.id);
        }
        state.requeue(request);
    }
}

/// Among the nominations older than `before`. A gang's members may make thousands, so they share overlays.
fn last_infeasible(
    state: &Partition,
    before: Option<NominationId>,
    now: Time,
) -> Option<NominationId> {
    if !state.preemptions.any_nominated() {
        return None;
    }
    let mut with_all =
        ClusterOverlay::new(&state.node_cache, Base::AfterStops(state.accounting.running()));
    // A nomination's rules count only those that are older.
    let mut with_older = with_all.clone();
    for (id, nomination) in state.preemptions.nominations().iter().rev() {
        let assignments = &nomination.assignments;
        for assignment in assignments.iter().filter(|one| one.shape.affinity_terms.is_some()) {
            with_older.remove_nominated(assignment);
        }
        let may_await_devices = state.preemptions.nominations().may_await_devices(id, now);
        let has_resources = |one| {
            with_all.has_resources_for(one)
                || may_await_devices && with_all.has_resources_but_for_withheld(one)
        };
        let is_feasible = before.is_some_and(|before| before <= id)
            || is_admitted(state, nomination)
                && !is_barred(state, nomination, now)
                && assignments.iter().all(has_resources)
                && obeys_rules(&mut with_older, assignments);
        if !is_feasible {
            return Some(id);
        }
    }
    None
}

fn overlap_of(state: &Partition, nomination: &Nomination, now: Time) -> Overlap {
    let request = &nomination.request;
    let external = || Some(request.ask.external_limit()?.length);
    let limit = request.app.request.time_limit.or_else(external);
    state.node_cache.maintenance().overlap(now, limit)
}

/// Whether the request would run into a maintenance window of one of its nodes, if it started now.
fn is_barred(state: &Partition, nomination: &Nomination, now: Time) -> bool {
    let windows = overlap_of(state, nomination, now);
    !windows.is_none()
        && nomination
            .assignments
            .iter()
            .any(|one| state.node_cache.maintenance().bars(windows, one.node.id))
}

/// Once the tasks that have been told to stop have gone.
fn is_admitted(state: &Partition, nomination: &Nomination) -> bool {
    let total = &nomination.request.ask.total;
    let admits = |(_, account): (_, &QuotaAccount)| {
        admission::fits_with(account, total, |r| {
            account.used[r] - account.leaving[r] - total.resources()[r]
        })
    };
    nomination.ignores_quota
        || nomination.accounts(&state.accounting).all(admits)
            && !would_pass_max_apps(state, nomination)
}

/// For assignments that the overlay does not have. It is left as it was.
fn obeys_rules(overlay: &mut ClusterOverlay, assignments: &[Assignment]) -> bool {
    if !has_affinity(overlay.node_cache, assignments) {
        return true;
    }
    for assignment in assignments {
        overlay.book(assignment);
    }
    let obeys = overlay.satisfies_affinity(assignments.iter());
    for assignment in assignments {
        overlay.unbook(assignment);
    }
    obeys
}

fn has_affinity(node_cache: &NodeCache, assignments: &[Assignment]) -> bool {
    assignments.iter().any(|one| node_cache.affinity_index().constrains(&one.shape))
}

/// Under a `max_apps` that was lowered, an app whose last task has gone may not start again.
fn would_pass_max_apps(state: &Partition, nomination: &Nomination) -> bool {
    let (app, nominations) = (nomination.request.app.id, state.preemptions.nominations());
    let nominated = nominations.of_app(app).map(|id| nominations[id].request.ask.tasks);
    nomination.accounts(&state.accounting).any(|(_, account)| admission::is_above_max_apps(account))
        && nominated.sum::<u32>() == state.accounting.app(app).charged
}
