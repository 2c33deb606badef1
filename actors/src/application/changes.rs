//! What an app's owner changes after its submission: its terms, its queue and single tasks.

use std::sync::Arc;

use super::state::{Application, Effects};
use crate::messages::{AppProgress, Change};
use crate::model::{App, CancelledTask, EarlierTask, ManagedTasks, Retry, TaskId, TaskRange};

impl Application {
    pub fn progress(&self) -> AppProgress {
        let running = self.running.values().map(|running| running.attempt.running_task).collect();
        AppProgress { has_started: self.life.status().started_at().is_some(), running }
    }

    pub(super) fn update(&mut self, app: Arc<App>, effects: &mut Effects) {
        let mut attempts = Vec::with_capacity(self.running.len());
        for running in self.running.values_mut() {
            running.attempt.allocation = running.attempt.allocation.with_app(&app);
            attempts.push(running.attempt.clone());
        }
        attempts.sort_unstable_by_key(|attempt| attempt.placement);
        self.app = app;
        effects.changes.push(Change::Updated(attempts));
    }

    pub(super) fn leave_queue(&mut self, effects: &mut Effects) {
        effects.changes.push(Change::GaveUp(self.life.status().waiting()));
        effects.changes.push(Change::Left { ran_for: None });
    }

    /// `groups` are all the app's tasks, with the shapes that they have in its new queue.
    pub(super) fn join_queue(
        &mut self,
        app: Arc<App>,
        groups: Vec<TaskRange>,
        effects: &mut Effects,
    ) {
        self.app = app;
        effects.changes.push(Change::Eligible(self.is_eligible));
        if self.app.request.gang {
            effects.changes.push(Change::NeedsMinimum(self.life.shortfalls()));
        }
        for group in groups {
            self.offer_unstarted(group, effects);
        }
    }

    pub(super) fn inherit(&mut self, earlier: Arc<[EarlierTask]>) {
        self.earlier = Some(earlier);
    }

    /// Offers tasks that this app has never started, but for those that have ended all the same.
    pub(super) fn offer_unstarted(&mut self, (shape, tasks): TaskRange, effects: &mut Effects) {
        let earlier = self.earlier.clone();
        for tasks in self.life.unended(tasks).collect::<Vec<_>>() {
            self.offer((Arc::clone(&shape), tasks.clone()), effects);
            let placed = EarlierTask::among(earlier.as_deref().unwrap_or_default(), &tasks);
            effects.changes.extend(placed.iter().map(Retry::after).map(Change::Retry));
        }
    }

    pub(super) fn cancel_task(
        &mut self,
        task: TaskId,
        managed: ManagedTasks,
        effects: &mut Effects,
    ) {
        let is_running = self.running.contains_key(&task);
        let Some(was) = self.life.cancel_task(task, is_running) else { return };
        effects.cancelled = Some(task);
        match was {
            CancelledTask::Running => return self.cancel_running(task, managed, effects),
            // The Queue forgot the waiting tasks when the gang failed.
            CancelledTask::Unplaced => return effects.dropped.push(task),
            CancelledTask::Released => return,
            CancelledTask::Waiting => {}
        }
        // The task may be a part of the minimum that has been offered, which is then chosen anew.
        if self.life.is_below_gang_minimum() {
            effects.changes.push(Change::NeedsMinimum(self.life.shortfalls()));
        }
        effects.dropped.push(task);
        effects.changes.push(Change::Dropped(task));
    }
}
