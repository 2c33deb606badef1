//! The life cycle of a task and of an app.
//!
//! ```text
//! task:  waiting ──► running ──► stopping ──► released ──► Requeued: waiting again
//!           │           └────────────────────────▲     ├─► Dropped
//!           └─► dropped                                └─► Ended: finished, failed or cancelled
//!
//! app:   Open ──► Closed ──────────────────────────► Ended: as the worst of its tasks
//!          └────────┴─► Ending: cancelled, or a ───► Ended: cancelled or failed
//!                       gang that has failed
//! ```
//!
//! A requeue can take a task that has failed back to waiting, and a gang that has failed back to closed.
//!
//! [`LifeCycle`] decides. The Application actor runs it on what happens, and recovery on the stored
//! records. Each decision goes out in an event, from which readers keep an [`AppStatus`].

mod app;
mod gang;
mod requeue;
mod retries;
mod task;
mod task_bits;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

pub use app::{AppOutcome, AppPhase, AppState, AppStatus};
pub(crate) use gang::{GangBreak, Shortfall};
pub(crate) use requeue::LastRun;
pub use retries::{AttemptCounts, RetryPolicy};
pub use task::{Cause, Disposition, Incident, TaskOutcome};

use self::gang::GangMinimum;
use self::retries::Retries;
use self::task_bits::TaskBits;
use super::{AppRequest, Seq, TaskId, Time};

/// The end of one attempt.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AttemptEnd {
    pub task: TaskId,
    pub attempt: u32,
    pub placement: Seq,
    /// If the task had been told to stop, the cause that it was given then.
    pub cause: Cause,
    pub incident: Option<Incident>,
    pub was_stopping: bool,
    /// The task no longer exists, as when its pod is deleted.
    pub removed: bool,
}

/// Where a task was when it was cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CancelledTask {
    Running,
    Waiting,
    /// The task was waiting when its gang failed, and [`LifeCycle::drop_unplaced`] has counted it.
    Unplaced,
    /// The task was dropped at its release, since its gang had failed.
    Released,
}

#[derive(Clone, Debug)]
pub(crate) struct LifeCycle {
    status: AppStatus,
    gang: Option<Box<GangMinimum>>,
    retries: Retries,
    /// The tasks that will not run again, but for those that waited when the app gave up.
    ended: TaskBits,
    /// The tasks that have been cancelled one by one.
    cancelled: TaskBits,
    /// For the tasks that a requeue may bring back: those that have failed, and a gang's that do not run.
    last_runs: BTreeMap<TaskId, LastRun>,
    /// How many tasks waited when the app gave up.
    dropped_unplaced: u32,
}

impl LifeCycle {
    /// With no tasks yet, not even those of the request.
    pub fn new(request: &AppRequest) -> Self {
        let gang = request.gang.then(|| Box::new(GangMinimum::new(&request.groups)));
        let (status, retries) = (AppStatus::new(request.open), Retries::new(request.retry));
        let (ended, cancelled, last_runs, dropped_unplaced) = Default::default();
        Self { status, gang, retries, ended, cancelled, last_runs, dropped_unplaced }
    }

    pub fn status(&self) -> &AppStatus {
        &self.status
    }

    /// Whether the app is a gang that has failed, and has yet to end.
    pub fn is_failing(&self) -> bool {
        self.status.phase() == AppPhase::Ending(AppOutcome::Failed)
    }

    pub fn is_below_gang_minimum(&self) -> bool {
        self.gang.as_ref().is_some_and(|gang| !gang.is_met())
    }

    /// One for each group of a gang, and none for any other app.
    pub fn shortfalls(&self) -> Vec<Shortfall> {
        self.gang.as_ref().map_or_else(Vec::new, |gang| gang.shortfalls())
    }

    pub fn add_tasks(&mut self, count: u32) {
        self.status.add_tasks(count);
    }

    pub fn close(&mut self) {
        self.status.close();
    }

    pub fn cancel(&mut self) {
        self.status.cancel();
    }

    /// Returns nothing if that changes nothing. The caller stops a task that runs. A failing gang's task
    /// can be cancelled, since a requeue would bring it back.
    pub fn cancel_task(&mut self, task: TaskId, is_running: bool) -> Option<CancelledTask> {
        if self.status.has_given_up() && !self.is_failing() || self.cancelled.contains(task) {
            return None;
        }
        let was = if self.ended.contains(task) {
            self.ended_run(task).filter(|run| run.disposition == Disposition::Dropped)?;
            CancelledTask::Released
        } else if is_running {
            CancelledTask::Running
        } else if self.dropped_unplaced > 0 {
            self.dropped_unplaced -= 1;
            CancelledTask::Unplaced
        } else {
            self.status.drop_waiting_task();
            CancelledTask::Waiting
        };
        self.cancelled.insert(task);
        if !is_running {
            self.ended.insert(task);
            self.change_gang(|gang| gang.rule_out(task));
        }
        Some(was)
    }

    /// For a task that a rerun leaves out. No gang has one.
    pub fn keep_finished(&mut self, task: TaskId) {
        self.ended.insert(task);
        self.status.keep_finished_task();
    }

    /// The runs of these tasks that have not ended.
    pub fn unended(&self, tasks: Range<u32>) -> impl Iterator<Item = Range<u32>> {
        self.ended.gaps(tasks)
    }

    pub fn start(&mut self, task: TaskId, at: Time) {
        self.status.start_task(at);
        if let Some(gang) = &mut self.gang {
            gang.start(task);
            self.last_runs.remove(&task);
        }
    }

    /// For attempts whose records have been condensed away. The first of them started at `at`.
    pub fn note_earlier_attempts(&mut self, task: TaskId, attempts: AttemptCounts, at: Time) {
        self.status.note_earlier_start(at);
        self.retries.count(task, attempts);
    }

    /// A running task is told to stop, for the first time.
    pub fn stop(&mut self, task: TaskId, cause: Cause) {
        self.lose(task, cause, self.retries.outcome(task, cause, None));
    }

    /// The one place that decides whether a task waits again.
    pub fn release(&mut self, end: AttemptEnd) -> Disposition {
        let AttemptEnd { task, cause, incident, was_stopping, removed, .. } = end;
        let outcome = self.retries.outcome(task, cause, incident);
        if !was_stopping && cause != Cause::Finished {
            self.lose(task, cause, outcome);
        }
        let attempt = AttemptCounts::of(cause, incident);
        let disposition = match outcome {
            Some(outcome) => Disposition::Ended(outcome),
            None if removed => {
                self.change_gang(|gang| gang.rule_out(task));
                Disposition::Dropped
            }
            None if !self.status.has_given_up() => Disposition::Requeued,
            None if self.retries.is_failure(attempt) => Disposition::Ended(TaskOutcome::Failed),
            None => Disposition::Dropped,
        };
        let disposition = self.unless_cancelled(task, disposition);
        let may_be_requeued =
            self.gang.is_some() || disposition == Disposition::Ended(TaskOutcome::Failed);
        if may_be_requeued {
            self.last_runs.insert(task, LastRun::new(end, disposition));
        }
        if disposition == Disposition::Requeued {
            self.retries.count(task, attempt);
        } else {
            self.ended.insert(task);
            if !may_be_requeued {
                self.retries.forget(task);
            }
        }
        self.status.release_task(disposition);
        disposition
    }

    /// How long a task that is requeued after this end stays ineligible.
    pub fn delay_after(&self, end: AttemptEnd) -> Duration {
        self.retries.delay_after(AttemptCounts::of(end.cause, end.incident))
    }

    /// A task that was cancelled while it stopped for another cause does not wait again.
    fn unless_cancelled(&mut self, task: TaskId, disposition: Disposition) -> Disposition {
        if !self.cancelled.contains(task)
            || disposition == Disposition::Ended(TaskOutcome::Finished)
        {
            return disposition;
        }
        self.change_gang(|gang| gang.rule_out(task));
        match disposition {
            Disposition::Requeued => Disposition::Ended(TaskOutcome::Cancelled),
            ended => ended,
        }
    }

    /// Returns whether the task is dropped. A gang's waiting tasks never are, one by one.
    pub fn drop_waiting_task(&mut self) -> bool {
        let dropped = self.gang.is_none() && self.status.waiting() > 0;
        if dropped {
            self.status.drop_waiting_task();
        }
        dropped
    }

    /// Drops the tasks that waited when the app gave up, and returns how many there were.
    pub fn drop_unplaced(&mut self) -> u32 {
        let dropped = self.status.drop_unplaced();
        self.dropped_unplaced += dropped;
        dropped
    }

    /// The loss that broke the gang, once. The rest of its tasks must then be stopped.
    pub fn take_gang_break(&mut self) -> Option<GangBreak> {
        self.gang.as_mut()?.unhandled_break.take()
    }

    /// Ends the app if no task is left and none can come.
    pub fn end_if_done(&mut self) -> Option<AppOutcome> {
        if self.status.waiting() > 0 || self.status.running() > 0 {
            return None;
        }
        let outcome = match self.status.phase() {
            AppPhase::Open | AppPhase::Ended(_) => return None,
            AppPhase::Ending(outcome) => outcome,
            AppPhase::Closed if self.status.failed() > 0 => AppOutcome::Failed,
            AppPhase::Closed if !self.cancelled.is_empty() => AppOutcome::Cancelled,
            AppPhase::Closed => AppOutcome::Finished,
        };
        self.status.end(outcome);
        Some(outcome)
    }

    /// A running task no longer counts towards its gang's minimum. With an outcome, it never will again.
    fn lose(&mut self, task: TaskId, cause: Cause, outcome: Option<TaskOutcome>) {
        self.change_gang(|gang| {
            gang.lose(task, cause);
            if outcome.is_some() {
                gang.rule_out(task);
            }
        });
    }

    fn change_gang(&mut self, change: impl FnOnce(&mut GangMinimum)) {
        let Some(gang) = &mut self.gang else { return };
        change(gang);
        if gang.is_out_of_reach() {
            self.status.fail();
        }
    }
}

#[cfg(test)]
mod tests;
