//! Stops tasks so that they wait again, and brings back those that have failed.

use std::sync::Arc;

use super::state::{Application, Effects};
use crate::messages::{Change, RequeuedTasks};
use crate::model::{Cause, Fault, Seq, TaskId, TaskRange};

impl Application {
    pub fn check_requeue(&self, requeued: &RequeuedTasks) -> Result<(), Fault> {
        let app = Arc::clone(self.app.name());
        if !self.life.may_requeue() {
            return Err(Fault::AppHasEnded(app));
        }
        let named = requeued.tasks.as_deref().filter(|_| !self.app.request.gang);
        match each_task(named.unwrap_or_default()).find(|&task| self.life.is_over(task)) {
            Some(task) => Err(Fault::TaskIsOver { app, task }),
            None => Ok(()),
        }
    }

    pub(super) fn requeue(&mut self, requeued: &RequeuedTasks, effects: &mut Effects) {
        let &RequeuedTasks { ref tasks, up_to } = requeued;
        let Some(ranges) = tasks else {
            for task in self.running_tasks() {
                self.requeue_running(task, up_to, effects);
            }
            return;
        };
        if self.app.request.gang {
            if self.running.values().any(|running| running.attempt.placement <= up_to) {
                self.requeue_gang(ranges, effects);
            }
            return;
        }
        for task in each_task(ranges) {
            self.requeue_running(task, up_to, effects);
        }
        for tasks in self.requeue_ended(ranges, up_to, effects) {
            self.offer(tasks, effects);
        }
        effects.changes.extend(effects.requeued.iter().map(|run| Change::Retry(run.retry())));
    }

    fn requeue_gang(&mut self, groups: &[TaskRange], effects: &mut Effects) {
        let (was_failing, any) = (self.life.is_failing(), Seq(u64::MAX));
        for task in self.running_tasks() {
            self.requeue_running(task, any, effects);
        }
        let ended = self.requeue_ended(groups, any, effects);
        effects.changes.push(Change::NeedsMinimum(self.life.shortfalls()));
        effects.no_longer_failing = was_failing;
        if !was_failing {
            for tasks in ended {
                self.offer(tasks, effects);
            }
            effects.changes.extend(effects.requeued.iter().map(|run| Change::Retry(run.retry())));
            return;
        }
        // The Queue and the Partition forgot the waiting tasks, and their attempts, when the gang failed.
        for (shape, tasks) in groups {
            for task in tasks.clone() {
                if !self.running.contains_key(&TaskId(task)) {
                    self.offer_unstarted((Arc::clone(shape), task..task + 1), effects);
                }
            }
        }
        effects.changes.extend(self.life.gang_retries().map(Change::Retry));
    }

    /// A task that is being evicted waits again anyway, so that stays its cause.
    fn requeue_running(&mut self, task: TaskId, up_to: Seq, effects: &mut Effects) {
        let Some(running) = self.running.get_mut(&task) else { return };
        if running.attempt.placement > up_to || self.life.is_cancelled(task) {
            return;
        }
        match running.stop.as_ref().map(|stop| stop.cause) {
            None => self.stop_for_app(task, Cause::Requeued.into(), effects),
            Some(Cause::TimeLimit) => {
                effects.decisions.push(running.tell_to_stop(Cause::Requeued.into()));
                self.life.requeue_stopping(task);
            }
            Some(_) => {}
        }
    }

    /// Returns those of the tasks that had ended and now wait, for the caller to offer.
    fn requeue_ended(
        &mut self,
        ranges: &[TaskRange],
        up_to: Seq,
        effects: &mut Effects,
    ) -> Vec<TaskRange> {
        let mut waiting = Vec::new();
        for (shape, tasks) in ranges {
            for task in tasks.clone() {
                if self.life.ended_run(TaskId(task)).is_some_and(|run| run.placement <= up_to) {
                    effects.requeued.extend(self.life.requeue_ended(TaskId(task)));
                    waiting.push((Arc::clone(shape), task..task + 1));
                }
            }
        }
        waiting
    }
}

fn each_task(ranges: &[TaskRange]) -> impl Iterator<Item = TaskId> {
    ranges.iter().flat_map(|(_, tasks)| tasks.clone()).map(TaskId)
}
