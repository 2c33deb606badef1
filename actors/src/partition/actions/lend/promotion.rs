//! An opportunistic task whose node has guaranteed resources for it takes them in its fair turn.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::model::{Allocation, QueueId, RunningTaskId, Time};
use crate::partition::actions::Round;
use crate::partition::checks::admission;
use crate::partition::checks::admission::{Applicant, DenialReason};
use crate::partition::placement::task;
use crate::partition::state::{AdmissionTerms, Binding, Partition, Promotions, RetryReason};

/// Lists the tasks that fit their nodes, and forgets the nodes that have none.
pub(in crate::partition) fn list(state: &mut Partition, round: &Round) {
    let (running, mut fitting) = (state.accounting.running(), Vec::new());
    state.retry.retain_promotion_nodes(|&node| {
        let (before, resources) = (fitting.len(), state.node_cache.resources(node));
        let fits = |&id: &RunningTaskId| {
            resources
                .as_ref()
                .is_some_and(|resources| resources.covers(&running[id].allocation.shape.demand))
        };
        fitting.extend(running.loans_on(node).filter(fits));
        fitting.len() > before
    });
    // A round's promotions are logged before its placements, so a task that it has adopted waits for the next.
    let adopted = round.decided.placed.iter().filter(|task| task.allocation.is_opportunistic());
    let adopted: FxHashSet<_> = adopted.map(|task| task.running_task).collect();
    if fitting.extract_if(.., |id| adopted.contains(id)).count() > 0 {
        state.retry.note(RetryReason::Unfinished);
    }
    state.promotions = Promotions::new(fitting, &state.accounting);
}

/// Tries the leaf's first promotion, unless another app's pending task is ahead of it. Returns whether
/// that took the leaf's turn.
pub(in crate::partition) fn promote_in(
    state: &mut Partition,
    round: &mut Round,
    leaf: QueueId,
) -> bool {
    let rank = |app| {
        state.pending.rank_of(app).unwrap_or_else(|| {
            let (accounting, info) = (&state.accounting, state.accounting.app(app));
            AdmissionTerms::of(info, accounting)
                .present_rank(
                    info.filed_rank(accounting.capacity()),
                    info.eligible_since,
                    round.now,
                )
                .with_user(state.user_rank(info, false))
        })
    };
    let Some(first) = state.promotions.apps_in(leaf).map(rank).min() else { return false };
    if state.pending.ready_in(leaf).next().is_some_and(|((waiting, _), _)| waiting < first) {
        return false;
    }
    let id = state.promotions.pop(leaf, first.app).expect("the app was listed");
    if claim_in_place(state, id, round.now) {
        let lent = &state.accounting.running()[id].allocation;
        let guaranteed = Arc::new(Allocation { loan: None, ..Allocation::clone(lent) });
        state.accounting.promote(id, Arc::clone(&guaranteed));
        state.refresh_pending(first.app);
        state.preemptions.note_change();
        round.decided.promoted.push(guaranteed);
        round.picks += 1;
    }
    true
}

/// Applies the admission check and the holds that a pending task would meet.
fn claim_in_place(state: &mut Partition, id: RunningTaskId, now: Time) -> bool {
    let running = &state.accounting.running()[id];
    if running.stopping {
        return false;
    }
    let lent = Arc::clone(&running.allocation);
    let (app, demand) = (lent.app.id, &lent.shape.demand);
    let terms = AdmissionTerms::of(state.accounting.app(app), &state.accounting);
    if let Err(denial) = admission::admit(
        &state.accounting,
        &state.holds,
        Applicant { app, terms, demand, counts_loans: false, has_begun: true },
        now,
    ) {
        if matches!(denial.reason, DenialReason::Held { .. }) {
            state.retry.note(RetryReason::PromotionHeld);
        }
        return false;
    }
    // The task runs there already, so no maintenance window bars it.
    let binding = Binding {
        holds: state.holds.on_nodes(&state.accounting, terms, demand, now),
        ..Binding::default()
    };
    let Some(assignment) = task::claim_in_place(state, &lent, &binding) else {
        if !binding.holds.is_empty() {
            state.retry.note(RetryReason::PromotionHeld);
        }
        return false;
    };
    state.holds.debit_node(terms, &assignment, now);
    state.holds.debit_quota(&state.accounting, terms, demand, now);
    true
}
