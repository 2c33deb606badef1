//! Evicts opportunistic tasks from a node that is measured to be too busy.

use crate::messages::Overload;
use crate::model::{Eviction, RunningTaskId, TaskAttempt};
use crate::partition::actions::Round;
use crate::partition::state::{Accounting, Partition};
use crate::policy::pressure::{self, Victim};

pub(in crate::partition) fn relieve(state: &mut Partition, round: &mut Round, overload: Overload) {
    for (task, eviction) in victims(&state.accounting, overload) {
        round.stop(state, task, eviction.into());
    }
}

/// Tasks that have been told to stop already count towards the relief.
fn victims(
    accounting: &Accounting,
    Overload { excess, margin, tasks }: Overload,
) -> Vec<(RunningTaskId, Eviction)> {
    let running = accounting.running();
    let (staying, leaving): (Vec<_>, Vec<_>) = tasks.into_iter().partition(|task| {
        let TaskAttempt { running_task, allocation, .. } = &task.attempt;
        running.holds(*running_task, allocation) && !running[*running_task].stopping
    });
    let excess = leaving.iter().fold(excess, |excess, gone| excess.minus(gone.used));
    let key = |position: usize| {
        let allocation = &staying[position].attempt.allocation;
        (allocation.app.id, allocation.task)
    };
    let may_go = |position, chosen: &[Victim]| {
        let chosen = chosen.iter().map(|victim| key(victim.position));
        accounting.protections().allow_beside(key(position), chosen)
    };
    let uses: Vec<_> = staying.iter().map(|task| task.used).collect();
    let eviction = |Victim { position, resource }| {
        let task = &staying[position];
        (task.attempt.running_task, Eviction::Pressure { resource, peak: task.peak })
    };
    pressure::unprotected_victims(excess, margin, &uses, may_go).into_iter().map(eviction).collect()
}
