//! Evicts opportunistic tasks from a node that is measured to be too busy.

use crate::messages::Overload;
use crate::model::{Eviction, RunningTaskId, TaskAttempt};
use crate::partition::actions::Round;
use crate::partition::state::{Partition, RunningTasks};
use crate::policy;

pub(in crate::partition) fn relieve(state: &mut Partition, round: &mut Round, overload: Overload) {
    for (task, eviction) in victims(state.accounting.running(), overload) {
        round.stop(state, task, eviction.into());
    }
}

/// Tasks that have been told to stop already count towards the relief.
fn victims(
    running: &RunningTasks,
    Overload { excess, tasks }: Overload,
) -> Vec<(RunningTaskId, Eviction)> {
    let (staying, leaving): (Vec<_>, Vec<_>) = tasks.into_iter().partition(|task| {
        let TaskAttempt { running_task, allocation, .. } = &task.attempt;
        running.holds(*running_task, allocation) && !running[*running_task].stopping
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
