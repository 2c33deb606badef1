//! Changes to an app after its submission: an update of its terms, and a requeue or a rerun of its tasks.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::{App, AppRequest, Environment, Identity, QueuePath, Seq, TaskId, Time};

/// Stops tasks, which then wait again whatever their exit codes and use no retry. A gang is requeued
/// whole, with its members that have ended, if any of its tasks runs.
#[derive(Clone, Debug)]
pub struct Requeue {
    pub app: Arc<str>,
    /// All that run if `None`. One that is named may also have failed.
    pub tasks: Option<Vec<TaskId>>,
    /// Leaves alone the attempts that later decisions placed, which makes the request safe to repeat.
    pub up_to: Option<Seq>,
    /// Suspends the app first.
    pub suspend: bool,
}

/// New terms for an app. What is `None` stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AppChange {
    pub priority: Option<i32>,
    /// A leaf of the app's own partition.
    pub queue: Option<QueuePath>,
    /// Above zero. For a running task it counts from that task's start.
    pub time_limit: Option<Duration>,
    /// The owner with the groups that they have now, by which a move or a rerun is admitted.
    pub owner: Option<Arc<Identity>>,
}

impl AppChange {
    pub(crate) fn apply_to(&self, request: &mut AppRequest) {
        if let Some(owner) = &self.owner {
            request.owner = Arc::clone(owner);
        }
        request.priority = self.priority.unwrap_or(request.priority);
        request.queue = self.queue.clone().or(request.queue.take());
        if self.time_limit.is_some() {
            (request.time_limit, request.has_default_time_limit) = (self.time_limit, false);
        }
    }
}

#[derive(Clone, Debug)]
pub struct UpdateRequest {
    pub app: Arc<str>,
    pub change: AppChange,
    /// Whether a longer time limit may put off the start that a backfill hold has planned.
    pub may_delay_holds: bool,
}

/// The terms that an update leaves an app with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AppTerms {
    pub priority: i32,
    pub queue: QueuePath,
    pub time_limit: Option<Duration>,
    pub has_default_time_limit: bool,
}

impl AppTerms {
    pub fn of(app: &App) -> Self {
        let AppRequest { priority, time_limit, has_default_time_limit, .. } = app.request;
        Self { priority, queue: app.queue.clone(), time_limit, has_default_time_limit }
    }

    /// The app under these terms. A caller that moves it must set its `queue_id`.
    pub fn applied_to(&self, app: &App) -> App {
        let Self { priority, time_limit, has_default_time_limit, .. } = *self;
        let mut request =
            AppRequest { priority, time_limit, has_default_time_limit, ..app.request.clone() };
        if self.queue != app.queue {
            request.queue = Some(self.queue.clone());
        }
        App { request, queue: self.queue.clone(), ..*app }
    }
}

#[derive(Clone, Debug)]
pub struct RerunRequest {
    /// An app that has ended.
    pub app: Arc<App>,
    pub change: AppChange,
    /// The ended app's tasks that were ever placed, of which the scheduler itself keeps nothing.
    pub earlier: Vec<EarlierTask>,
    /// For the commands whose own environment has been erased.
    pub environment: Option<Environment>,
}

/// What a rerun takes over of one task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EarlierTask {
    pub task: TaskId,
    /// How often it has been placed.
    pub attempts: u32,
    /// Set if the task stays finished, and so does not run again.
    pub finished: Option<FinishedRun>,
}

impl EarlierTask {
    /// The earlier tasks whose numbers are in `tasks`. `all` must be sorted by number.
    pub fn among<'a>(all: &'a [Self], tasks: &Range<u32>) -> &'a [Self] {
        let position = |task| all.partition_point(|one| one.task.0 < task);
        &all[position(tasks.start)..position(tasks.end)]
    }
}

/// The attempt that finished a task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FinishedRun {
    pub node: Arc<str>,
    pub placement: Seq,
    pub exit_code: Option<i32>,
    pub since: Time,
    pub until: Time,
}
