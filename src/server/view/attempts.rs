//! The attempts of an app's tasks, as far as a task's own progress does not tell of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use allotter_actors::model::{Cause, Incident, TaskId, Time};

/// The latest attempts that are kept of each task.
const KEPT: u32 = 20;

#[derive(Clone, Debug)]
pub struct Attempt {
    /// Counted from 1.
    pub number: u32,
    pub node: Arc<str>,
    pub since: Time,
    /// `None` while it runs.
    pub end: Option<AttemptEnd>,
}

#[derive(Clone, Copy, Debug)]
pub struct AttemptEnd {
    pub at: Time,
    pub cause: Cause,
    pub exit_code: Option<i32>,
    pub incident: Option<Incident>,
}

/// A snapshot has only the number of earlier attempts, so these do not outlast one.
#[derive(Debug, Default)]
pub(super) struct Attempts(BTreeMap<(TaskId, u32), Attempt>);

impl Attempts {
    /// The first record of an attempt stays, since only that has its incident.
    pub fn keep(&mut self, task: TaskId, attempt: Attempt) {
        self.0.remove(&(task, attempt.number.saturating_sub(KEPT)));
        self.0.entry((task, attempt.number)).or_insert(attempt);
    }

    /// Oldest first.
    pub fn of(&self, task: TaskId) -> impl Iterator<Item = &Attempt> {
        self.0.range((task, 0)..=(task, u32::MAX)).map(|(_, attempt)| attempt)
    }
}
