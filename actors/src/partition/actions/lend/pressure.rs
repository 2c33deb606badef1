//! Evicts opportunistic tasks from a node that is measured to be too busy.

use crate::messages::Overload;
use crate::model::{Eviction, RunningTaskId, TaskAttempt};
use crate::partition::actions::Round;
use crate::partition::state::{Accounting, Partition};
use crate::policy;

pub(in crate::partition) fn relieve(state: &mut Partition, round: &mut Round, overload: Overload) {
    for (task, eviction) in victims(&state.accounting, overload) {
        round.stop(state, task, eviction.into());
    }
}

/// Tasks that have been told to stop already count towards the relief. Protected ones are passed over.
fn victims(
    accounting: &Accounting,
    Overload { excess, tasks }: Overload,
) -> Vec<(RunningTaskId, Eviction)> {
    let running = accounting.running();
    let (mut staying, leaving): (Vec<_>, Vec<_>) = tasks.into_iter().partition(|task| {
        let TaskAttempt { running_task, allocation, .. } = &task.attempt;
        running.holds(*running_task, allocation) && !running[*running_task].stopping
    });
    staying.retain(|task| {
        let allocation = &task.attempt.allocation;
        !accounting.protections().forbid((allocation.app.id, allocation.task))
    });
    let excess = leaving.iter().fold(excess, |excess, gone| excess.minus(gone.used));
    let chosen = policy::pressure::victims(excess, staying.iter().map(|task| (task, task.used)));
    chosen
        .into_iter()
        .map(|(task, resource)| {
            (task.attempt.running_task, Eviction::Pressure { resource, peak: task.peak })
        })
        .collect()
}
