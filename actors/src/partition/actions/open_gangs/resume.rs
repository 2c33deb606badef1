//! Starts waiting tasks of an open gang out of turn, as far as quotas and free resources allow.

use std::sync::Arc;

use crate::model::{AppId, Demand, Shape, TaskId, TaskSet, Time};
use crate::partition::actions::Round;
use crate::partition::actions::preempt::{nominations, recall};
use crate::partition::checks::admission;
use crate::partition::checks::admission::Applicant;
use crate::partition::placement::compact::Claimed;
use crate::partition::placement::{compact, locality, tiers};
use crate::partition::state::{
    AdmissionTerms, Ask, Assignment, Assignments, BackfillHolds, Binding, Nomination, Partition,
};

/// All together if they can be, since a task of one kind may take the only node of another. Otherwise
/// as many as fit.
pub(super) fn start_now(state: &mut Partition, round: &mut Round, app: AppId, tasks: &TaskSet) {
    if start_together(state, round, app, tasks) {
        return;
    }
    let ask = Ask::of_all(tasks).expect("an empty set has started");
    let binding = binding_of(state, app, round.now);
    for (shape, run) in ask.core_runs() {
        for task in run.clone() {
            let claimed = shape.sizes().find_map(|shape| {
                is_admitted(state, app, &shape.demand, round.now).then_some(())?;
                Some((tiers::claim_open(state, &shape, usize::MAX, &binding)?, shape))
            });
            let Some((assignment, ref shape)) =
                claimed.map(|(one, shape)| (one, shape.into_owned()))
            else {
                break;
            };
            let (ask, waiting) = (&Ask::task(Arc::clone(shape.plain())), run.end - task - 1);
            let request = Claimed { app, ask, preferring: Some(shape), waiting, binding: &binding };
            let assignment = compact::tighten(state, request, [assignment].into()).remove(0);
            start(state, round, app, (TaskId(task), shape), assignment);
        }
    }
}

/// All or none. Returns whether they have started.
pub(super) fn start_together(
    state: &mut Partition,
    round: &mut Round,
    app: AppId,
    tasks: &TaskSet,
) -> bool {
    let Some(ask) = Ask::of_all(tasks) else { return true };
    for (shape, _) in ask.core_runs() {
        state.node_cache.register(shape);
    }
    start_all(state, round, app, &ask)
        || ask.fallbacks().iter().any(|ask| start_all(state, round, app, ask))
}

fn start_all(state: &mut Partition, round: &mut Round, app: AppId, ask: &Ask) -> bool {
    if !is_admitted(state, app, &ask.total, round.now) {
        return false;
    }
    let preferring = ask.core_runs().map(|(shape, _)| shape).find(|it| it.preferring.is_some());
    let binding = binding_of(state, app, round.now);
    let Some(assignments) = locality::claim_at_once(state, ask, preferring, &binding) else {
        return false;
    };
    let request = Claimed { app, ask, preferring, waiting: 0, binding: &binding };
    let assignments = compact::tighten(state, request, assignments);
    for ((task, shape), assignment) in ask.core_tasks().zip(assignments) {
        start(state, round, app, (task, shape), assignment);
    }
    true
}

/// The tasks come before every hold, so only maintenance windows bind them.
fn binding_of(state: &Partition, app: AppId, now: Time) -> Binding {
    let time_limit = state.accounting.app(app).app.request.time_limit;
    Binding::of_windows(state.node_cache.maintenance().overlap(now, time_limit))
}

fn is_admitted(state: &Partition, app: AppId, demand: &Demand, now: Time) -> bool {
    let accounting = &state.accounting;
    let terms = AdmissionTerms::of(accounting.app(app), accounting);
    let counts_loans = accounting.running().has_loans();
    // It comes before every hold, also those on quota that stand from an earlier round.
    admission::admit(
        accounting,
        &BackfillHolds::default(),
        Applicant { app, terms, demand, counts_loans, has_begun: true },
        now,
    )
    .is_ok()
}

fn start(
    state: &mut Partition,
    round: &mut Round,
    app: AppId,
    (task, shape): (TaskId, &Arc<Shape>),
    assignment: Assignment,
) {
    // Only a member is pending. A placeholder runs nothing, so the member that replaces it recalls a slot.
    let member = state.pending.class_with(app, task);
    let member = member.map(|(class, rank)| state.pop_task(class, rank, task));
    let app = Arc::clone(&state.accounting.charge(app, &shape.demand, 1).app);
    state.refresh_pending(app.id);
    state.preemptions.note_change();
    round.picks += 1;
    if let Some(mut request) = member.filter(|_| recall::are_slots_lent(state, assignment.node.id))
    {
        request.resize(shape.plain());
        let assignments: Assignments = [assignment].into();
        state.give_back(&assignments);
        return nominations::nominate(state, round, Nomination::new(request, assignments));
    }
    round.start_task(
        state,
        app,
        task,
        Assignment { shape: Arc::clone(shape), ..assignment },
        false,
    );
}
