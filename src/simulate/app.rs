//! One simulated app: its script, and what has become of it so far.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{App, AppOutcome, AppStatus, TaskId, Time};

use super::plan::{Script, Uses};
use super::spread::Samples;

/// Bounded slowdown counts a shorter run as this long, so that tiny apps do not swamp the mean.
const SLOWDOWN_RUN_MIN: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct SimulatedApp {
    pub script: Rc<Script>,
    /// Replaces what the script says of each task.
    pub uses: Option<Uses>,
    /// Known once the scheduler has settled.
    pub accepted: Option<Arc<App>>,
    /// The tasks that have started at least once.
    pub started: u64,
    /// Counts tasks as the scheduler does, so a merged gang is one.
    pub status: AppStatus,
    /// Its tasks' waits for their first start, in seconds and in the order of those starts.
    pub waits: Samples,
    /// The longest run that a task completed, or was stopped in at its time limit.
    pub longest_run: Duration,
    /// Once it has finished or failed: how many times its longest run it took from submission.
    pub slowdown: Option<f64>,
    pub evictions: u64,
    /// How often each task has failed and been retried.
    pub failures: HashMap<TaskId, u32>,
    /// The tasks that an open app was given later, in order.
    additions: Vec<Addition>,

    /// Whether the app was dropped because it did not fit at once. It counts as rejected.
    pub dropped: bool,
}

#[derive(Debug)]
struct Addition {
    first: TaskId,
    /// The number of that task in the script, which is higher if earlier tasks were refused.
    first_in_script: TaskId,
    at: Time,
}

impl SimulatedApp {
    pub fn new(script: Rc<Script>) -> Self {
        let mut status = AppStatus::new(false);
        status.add_tasks((script.tasks() / script.weight()) as u32);
        Self {
            script,
            uses: None,
            accepted: None,
            started: 0,
            status,
            waits: Samples::default(),
            longest_run: Duration::ZERO,
            slowdown: None,
            evictions: 0,
            failures: HashMap::new(),
            additions: Vec::new(),

            dropped: false,
        }
    }

    pub fn tasks(&self) -> u64 {
        u64::from(self.status.total()) * self.script.weight()
    }

    pub fn add_tasks(&mut self, first_in_script: TaskId, count: u32, at: Time) {
        self.additions.push(Addition { first: TaskId(self.status.total()), first_in_script, at });
        self.status.add_tasks(count);
    }

    /// The task's number in the script, and when it was added if the app did not come with it.
    pub fn origin_of(&self, task: TaskId) -> (TaskId, Option<Time>) {
        let earlier =
            &self.additions[..self.additions.partition_point(|added| added.first <= task)];
        earlier.last().map_or((task, None), |added| {
            (TaskId(task.0 - added.first.0 + added.first_in_script.0), Some(added.at))
        })
    }

    pub fn waiting(&self) -> u64 {
        u64::from(self.status.waiting()) * self.script.weight()
    }

    /// The seconds until the app's first task started.
    pub fn first_wait(&self) -> Option<f64> {
        self.waits.values().next()
    }

    pub fn end(&mut self, outcome: AppOutcome, took: Duration) {
        self.status.end(outcome);
        let slowdown = took.div_duration_f64(self.longest_run.max(SLOWDOWN_RUN_MIN)).max(1.0);
        self.slowdown = (outcome != AppOutcome::Cancelled).then_some(slowdown);
    }
}
