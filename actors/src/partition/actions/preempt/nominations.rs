//! Sees a nomination through: it starts when its victims have left, or is given up if it never could.

use rustc_hash::FxHashMap;

use super::recall;
use crate::model::Resources;
use crate::partition::actions::Round;
use crate::partition::checks::admission;
use crate::partition::placement::locality;
use crate::partition::placement::overlay::{Base, ClusterOverlay};
use crate::partition::state::{
    AccountId, Assignment, NodeCache, Nomination, Partition, QuotaAccount, Request, RetryReason,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Ready,
    LacksResources,
    LacksQuota,
}

/// For a request that has been charged for, once its guaranteed victims have been told to stop.
pub(in crate::partition) fn nominate(
    state: &mut Partition,
    round: &mut Round,
    nomination: Nomination,
) {
    state.add_nomination(nomination);
    recall_from(state, round, state.preemptions.nominations().len() - 1);
}

fn recall_from(state: &mut Partition, round: &mut Round, first: usize) {
    if state.accounting.running().has_loans() {
        for position in first..state.preemptions.nominations().len() {
            recall::recall_for(state, round, position);
        }
    }
}

/// Starts the nominations whose resources have freed, and gives up those whose resources never will.
pub(in crate::partition) fn advance(state: &mut Partition, round: &mut Round) {
    if !state.preemptions.any_nominated() {
        return;
    }
    let is_fragile = |one: &Nomination| {
        would_pass_max_apps(state, one) || has_affinity(&state.node_cache, &one.assignments)
    };
    let changes = [RetryReason::NodesOrConfig, RetryReason::ExternalTask, RetryReason::QuotaEdited];
    if state.retry.has_any(changes) || state.preemptions.nominations().iter().any(is_fragile) {
        drop_infeasible(state);
    }
    recall_from(state, round, 0);
    let progress = progress_of_all(state);
    let mut waiting = Vec::new();
    for (nomination, progress) in state.preemptions.take_all().into_iter().zip(progress) {
        if progress == Progress::Ready {
            state.confirm_nomination(&nomination);
            round.start(state, nomination.request, nomination.assignments);
        } else {
            state.preemptions.put_back(nomination);
            waiting.push(progress);
        }
    }
    if state.retry.has_freed_nodes() {
        start_elsewhere(state, round, &waiting);
    }
}

/// Judges each as if no later one were booked, so that none waits for another's victims.
fn progress_of_all(state: &Partition) -> Vec<Progress> {
    let (accounting, nominations) = (&state.accounting, state.preemptions.nominations());
    let mut overlay = ClusterOverlay::new(&state.node_cache, Base::Now);
    let mut unstarted: FxHashMap<AccountId, Resources> = FxHashMap::default();
    for nomination in nominations {
        for assignment in &nomination.assignments {
            overlay.remove_nominated(assignment);
        }
        for (id, _) in nomination.accounts(accounting) {
            nomination.request.ask.total.add_to(unstarted.entry(id).or_default());
        }
    }
    let judge = |nomination: &Nomination| {
        let (total, assignments) = (&nomination.request.ask.total, &nomination.assignments);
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
        for assignment in assignments {
            overlay.book(assignment);
        }
        if assignments.iter().all(|one| overlay.has_resources_for(one))
            && overlay.satisfies_affinity(assignments.iter())
        {
            return Progress::Ready;
        }
        for assignment in assignments {
            overlay.unbook(assignment);
        }
        Progress::LacksResources
    };
    nominations.iter().map(judge).collect()
}

/// Other nodes may free before slow victims do.
fn start_elsewhere(state: &mut Partition, round: &mut Round, progress: &[Progress]) {
    for (nomination, &progress) in state.preemptions.take_all().into_iter().zip(progress) {
        let Request { ask, preference, .. } = &nomination.request;
        let preferring = preference.as_ref().map(|preference| &preference.shape);
        let claimed = (progress == Progress::LacksResources)
            .then(|| locality::claim_at_once(state, ask, preferring));
        match claimed.flatten() {
            Some(assignments) => {
                state.release_nomination(&nomination);
                round.start(state, nomination.request, assignments);
                // What it leaves may be what another lacks.
                state.retry.note(RetryReason::Unfinished);
            }
            None => state.preemptions.put_back(nomination),
        }
    }
}

/// A node may have gone, shrunk or been drained, a maximum been lowered, or a task ended that the
/// request had to be near. Such a request is pending again.
pub(in crate::partition) fn drop_infeasible(state: &mut Partition) {
    let mut unchecked = state.preemptions.nominations().len();
    while let Some(position) = last_infeasible(state, unchecked) {
        unchecked = position;
        let nomination = state.preemptions.remove(position);
        let request = state.cancel_nomination(nomination);
        // The app's other requests move to their new terms before this one joins them.
        if state.pending.has(request.app.id) {
            state.refresh_pending(request.app.id);
        }
        state.requeue(request);
    }
}

/// Among the first `count` nominations. A gang's members may make thousands, so they share overlays.
fn last_infeasible(state: &Partition, count: usize) -> Option<usize> {
    if count == 0 {
        return None;
    }
    let mut with_all =
        ClusterOverlay::new(&state.node_cache, Base::AfterStops(state.accounting.running()));
    // A nomination's rules count only those that are older.
    let mut with_older = with_all.clone();
    for (position, nomination) in state.preemptions.nominations().iter().enumerate().rev() {
        let assignments = &nomination.assignments;
        for assignment in assignments.iter().filter(|one| one.shape.affinity_terms.is_some()) {
            with_older.remove_nominated(assignment);
        }
        let is_feasible = position >= count
            || is_admitted(state, nomination)
                && assignments.iter().all(|one| with_all.has_resources_for(one))
                && (!has_affinity(&state.node_cache, assignments)
                    || obeys_rules(&mut with_older, assignments));
        if !is_feasible {
            return Some(position);
        }
    }
    None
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
    let app = nomination.request.app.id;
    let requests = state.preemptions.nominations().iter().map(|other| &other.request);
    let nominated = requests.filter(|other| other.app.id == app).map(|other| other.ask.tasks);
    nomination.accounts(&state.accounting).any(|(_, account)| admission::is_above_max_apps(account))
        && nominated.sum::<u32>() == state.accounting.app(app).charged
}
