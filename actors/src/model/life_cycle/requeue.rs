//! What a requeue undoes: a stop at the time limit, a task's end, and the failure of a gang.

use super::{AttemptEnd, Cause, Disposition, Incident, LifeCycle, TaskOutcome};
use crate::model::{Retry, Seq, TaskId};

/// The latest attempt of a task that does not run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LastRun {
    pub task: TaskId,
    attempt: u32,
    pub placement: Seq,
    pub disposition: Disposition,
    pub incident: Option<Incident>,
}

impl LastRun {
    pub(super) fn new(end: AttemptEnd, disposition: Disposition) -> Self {
        let AttemptEnd { task, attempt, placement, incident, .. } = end;
        Self { task, attempt, placement, disposition, incident }
    }

    pub fn retry(&self) -> Retry {
        Retry { task: self.task, attempt: self.attempt.saturating_add(1), floor: None }
    }
}

impl LifeCycle {
    /// False once the app has been cancelled, or so many tasks of its gang that the rest are too few.
    pub fn may_requeue(&self) -> bool {
        (!self.status.has_given_up() || self.is_failing())
            && self.gang.as_ref().is_none_or(|gang| gang.is_in_reach_without(&self.cancelled))
    }

    pub fn is_cancelled(&self, task: TaskId) -> bool {
        self.cancelled.contains(task)
    }

    /// Whether the task has been cancelled, or has ended in a way that no requeue undoes.
    pub fn is_over(&self, task: TaskId) -> bool {
        self.is_cancelled(task) || self.ended.contains(task) && self.ended_run(task).is_none()
    }

    /// The last attempt of a task that has ended, if a requeue may bring it back.
    pub fn ended_run(&self, task: TaskId) -> Option<LastRun> {
        let has_ended = self.ended.contains(task) && !self.is_cancelled(task);
        self.last_runs.get(&task).copied().filter(|_| has_ended)
    }

    /// The next attempts of a gang's waiting tasks that have run.
    pub fn gang_retries(&self) -> impl Iterator<Item = Retry> {
        self.last_runs.values().filter(|run| !self.ended.contains(run.task)).map(LastRun::retry)
    }

    /// For a task that was told to stop at its time limit, and now stops to wait again.
    pub fn requeue_stopping(&mut self, task: TaskId) {
        let Some(gang) = &mut self.gang else { return };
        gang.rule_in(task);
        if !gang.is_out_of_reach() && self.is_failing() {
            self.status.stop_failing();
            self.status.restore_unplaced(std::mem::take(&mut self.dropped_unplaced));
        }
    }

    /// Has a task that ended wait again, and returns its [`Self::ended_run`]. That attempt uses no retry.
    pub fn requeue_ended(&mut self, task: TaskId) -> Option<LastRun> {
        let run = self.ended_run(task)?;
        self.ended.remove(task);
        self.status.requeue_ended_task(run.disposition);
        match &mut self.gang {
            Some(gang) if run.disposition == Disposition::Ended(TaskOutcome::Finished) => {
                gang.lose(task, Cause::Requeued);
            }
            Some(_) => self.requeue_stopping(task),
            None => drop(self.last_runs.remove(&task)),
        }
        Some(run)
    }
}
