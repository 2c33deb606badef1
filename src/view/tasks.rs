//! One app's tasks. A task takes memory of its own only once it has been placed.

use std::sync::Arc;

use allotter_actors::model::{Cause, Group, Node, Seq, Shape, TaskId, Time};
use rustc_hash::FxHashMap;

#[derive(Clone, Debug)]
pub enum Progress {
    Waiting {
        since: Time,
    },
    Placed {
        node: Arc<Node>,
        placement: Seq,
        stopping: bool,
    },
    Ended {
        node: Arc<Node>,
        placement: Seq,
        cause: Cause,
        exit_code: Option<i32>,
    },
    /// Its app was cancelled while it waited.
    Dropped,
}

#[derive(Clone, Debug)]
pub struct TaskSummary {
    pub id: TaskId,
    pub shape: Arc<Shape>,
    pub progress: Progress,
}

#[derive(Debug, Default)]
pub(super) struct Tasks {
    groups: Vec<Group>,
    /// The first task that came at each time, in order.
    ready: Vec<(TaskId, Time)>,
    placed: FxHashMap<TaskId, Progress>,
}

impl Tasks {
    pub fn add(&mut self, group: Group, at: Time) {
        if self.ready.last().is_none_or(|&(_, last)| last != at) {
            self.ready.push((TaskId(group.tasks.start), at));
        }
        if !self.groups.last_mut().is_some_and(|last| last.absorb(&group)) {
            self.groups.push(group);
        }
    }

    pub fn group(&self, task: TaskId) -> Option<&Group> {
        self.groups.get(self.groups.partition_point(|group| group.tasks.end <= task.0))
    }

    pub fn get(&self, id: TaskId, app_cancelled: bool) -> Option<TaskSummary> {
        let shape = self.group(id)?.shape.clone();
        let unplaced = || Progress::Waiting { since: self.arrived_at(id) };
        let progress = match self.placed.get(&id).cloned().unwrap_or_else(unplaced) {
            Progress::Waiting { .. } if app_cancelled => Progress::Dropped,
            progress => progress,
        };
        Some(TaskSummary { id, shape, progress })
    }

    /// Returns when the task became ready.
    pub fn place(&mut self, task: TaskId, node: Arc<Node>, placement: Seq) -> Time {
        match self.placed.insert(task, Progress::Placed { node, placement, stopping: false }) {
            Some(Progress::Waiting { since }) => since,
            _ => self.arrived_at(task),
        }
    }

    pub fn stop(&mut self, task: TaskId) {
        if let Some(Progress::Placed { stopping, .. }) = self.placed.get_mut(&task) {
            *stopping = true;
        }
    }

    pub fn set(&mut self, task: TaskId, progress: Progress) {
        self.placed.insert(task, progress);
    }

    fn arrived_at(&self, task: TaskId) -> Time {
        let so_far = &self.ready[..self.ready.partition_point(|&(first, _)| first <= task)];
        so_far.last().map_or(Time::ZERO, |&(_, at)| at)
    }
}
