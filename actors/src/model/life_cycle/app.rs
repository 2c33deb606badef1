//! An app's phase and task counts, and the state that users see.

use std::time::Duration;

use super::{Disposition, TaskOutcome};
use crate::model::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AppOutcome {
    /// Every task finished.
    Finished,
    /// A task failed or passed its time limit. If that broke a gang, its waiting tasks never ran.
    Failed,
    /// The app was cancelled, or one of its tasks was and none failed.
    Cancelled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AppPhase {
    /// The app takes more tasks, and so does not end by itself.
    Open,
    /// The app ends when its tasks have.
    Closed,
    /// The app has given up: no task waits, and it ends like this once the running ones have stopped.
    Ending(AppOutcome),
    Ended(AppOutcome),
}

impl AppPhase {
    pub fn new(open: bool) -> Self {
        if open { Self::Open } else { Self::Closed }
    }

    /// Returns whether the phase changed.
    pub fn close(&mut self) -> bool {
        self.enter_if(*self == Self::Open, Self::Closed)
    }

    /// Returns whether the phase changed. A gang that is failing can still be cancelled.
    pub fn cancel(&mut self) -> bool {
        let allowed = matches!(self, Self::Open | Self::Closed | Self::Ending(AppOutcome::Failed));
        self.enter_if(allowed, Self::Ending(AppOutcome::Cancelled))
    }

    pub fn has_ended(self) -> bool {
        matches!(self, Self::Ended(_))
    }

    fn enter_if(&mut self, allowed: bool, next: Self) -> bool {
        if allowed {
            *self = next;
        }
        allowed
    }
}

/// An app's phase and counts in one word, as users see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AppState {
    /// Tasks wait, and none runs.
    Waiting,
    Running,
    /// Open, with no task waiting or running.
    Idle,
    /// Cancelled, with tasks that are still allocated.
    Stopping,
    Ended(AppOutcome),
}

/// Where an app is in its life cycle. A reader keeps one up to date with one call for each event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AppStatus {
    phase: AppPhase,
    total: u32,
    running: u32,
    finished: u32,
    failed: u32,
    /// Tasks that were cancelled or dropped.
    abandoned: u32,
    started_at: Option<Time>,
}

impl AppStatus {
    /// With no tasks yet.
    pub fn new(open: bool) -> Self {
        Self {
            phase: AppPhase::new(open),
            total: 0,
            running: 0,
            finished: 0,
            failed: 0,
            abandoned: 0,
            started_at: None,
        }
    }

    pub fn phase(&self) -> AppPhase {
        self.phase
    }

    pub fn is_open(&self) -> bool {
        self.phase == AppPhase::Open
    }

    /// Whether no task of the app will start again.
    pub fn has_given_up(&self) -> bool {
        matches!(self.phase, AppPhase::Ending(_) | AppPhase::Ended(_))
    }

    pub fn total(&self) -> u32 {
        self.total
    }

    pub fn waiting(&self) -> u32 {
        if self.has_given_up() { 0 } else { self.unplaced() }
    }

    /// Tasks that have been told to stop count until they are released.
    pub fn running(&self) -> u32 {
        self.running
    }

    pub fn finished(&self) -> u32 {
        self.finished
    }

    pub fn failed(&self) -> u32 {
        self.failed
    }

    /// When the app's first task started.
    pub fn started_at(&self) -> Option<Time> {
        self.started_at
    }

    pub fn state(&self) -> AppState {
        match self.phase {
            AppPhase::Ended(outcome) => AppState::Ended(outcome),
            AppPhase::Ending(AppOutcome::Cancelled) => AppState::Stopping,
            _ if self.running > 0 => AppState::Running,
            _ if self.waiting() > 0 => AppState::Waiting,
            AppPhase::Open => AppState::Idle,
            // These two last only within a step: the tasks are about to be added, or the app to end.
            _ if self.total == 0 => AppState::Waiting,
            _ => AppState::Running,
        }
    }

    /// How long an app that ended at `end` ran. A cancelled app has no length to learn from.
    pub fn run_length(&self, end: Time) -> Option<Duration> {
        let cancelled = self.phase == AppPhase::Ended(AppOutcome::Cancelled);
        self.started_at.filter(|_| !cancelled).map(|start| end.since(start))
    }

    pub fn add_tasks(&mut self, count: u32) {
        self.total += count;
    }

    pub fn start_task(&mut self, at: Time) {
        self.running += 1;
        self.started_at.get_or_insert(at);
    }

    pub fn release_task(&mut self, disposition: Disposition) {
        self.running -= 1;
        if let Some(count) = self.count_of(disposition) {
            *count += 1;
        }
    }

    /// Undoes the end of a task that was released like this.
    pub fn requeue_ended_task(&mut self, was: Disposition) {
        if let Some(count) = self.count_of(was) {
            *count -= 1;
        }
    }

    fn count_of(&mut self, disposition: Disposition) -> Option<&mut u32> {
        match disposition {
            Disposition::Requeued => None,
            Disposition::Ended(TaskOutcome::Finished) => Some(&mut self.finished),
            Disposition::Ended(TaskOutcome::Failed) => Some(&mut self.failed),
            Disposition::Ended(TaskOutcome::Cancelled) | Disposition::Dropped => {
                Some(&mut self.abandoned)
            }
        }
    }

    /// For a task that a rerun leaves out.
    pub fn keep_finished_task(&mut self) {
        self.finished += 1;
    }

    pub fn drop_waiting_task(&mut self) {
        self.abandoned += 1;
    }

    pub fn close(&mut self) {
        self.phase.close();
    }

    pub fn cancel(&mut self) {
        self.phase.cancel();
    }

    /// The app is a gang that can no longer reach its minimum.
    pub fn fail(&mut self) {
        self.phase.enter_if(self.phase == AppPhase::Closed, AppPhase::Ending(AppOutcome::Failed));
    }

    /// A requeue has brought the gang's minimum back in reach.
    pub fn stop_failing(&mut self) {
        self.phase.enter_if(self.phase == AppPhase::Ending(AppOutcome::Failed), AppPhase::Closed);
    }

    pub fn end(&mut self, outcome: AppOutcome) {
        self.phase = AppPhase::Ended(outcome);
    }

    /// Drops the tasks that waited when the app gave up, and returns how many there were.
    pub(super) fn drop_unplaced(&mut self) -> u32 {
        let unplaced = self.unplaced();
        self.abandoned += unplaced;
        unplaced
    }

    /// Undoes [`Self::drop_unplaced`].
    pub(super) fn restore_unplaced(&mut self, count: u32) {
        self.abandoned -= count;
    }

    /// For a start whose record has been condensed away.
    pub(super) fn note_earlier_start(&mut self, at: Time) {
        self.started_at.get_or_insert(at);
    }

    fn unplaced(&self) -> u32 {
        self.total - self.running - self.finished - self.failed - self.abandoned
    }
}
