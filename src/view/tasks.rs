//! One app's tasks. A task takes memory of its own only once it has been placed or dropped.

use std::sync::Arc;

use allotter_actors::model::{Allocation, Cause, Group, Node, Seq, Shape, TaskId, Time};
use rustc_hash::FxHashMap;

#[derive(Clone, Debug)]
pub enum Progress {
    Waiting {
        since: Time,
    },
    Placed {
        node: Arc<Node>,
        placement: Seq,
        since: Time,
        opportunistic: bool,
        /// Why it has been told to stop.
        stopping: Option<Cause>,
    },
    Ended {
        node: Arc<Node>,
        placement: Seq,
        cause: Cause,
        exit_code: Option<i32>,
    },
    /// Its app was cancelled, its gang failed or its pod went, while it waited.
    Dropped,
}

#[derive(Clone, Debug)]
pub struct TaskSummary {
    pub id: TaskId,
    pub shape: Arc<Shape>,
    pub progress: Progress,
    /// How often it has been placed.
    pub starts: u32,
}

#[derive(Debug, Default)]
pub(super) struct Tasks {
    groups: Vec<Group>,
    /// The first task that came at each time, in order.
    ready: Vec<(TaskId, Time)>,
    /// With the number of starts.
    placed: FxHashMap<TaskId, (Progress, u32)>,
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

    pub fn get(&self, id: TaskId, given_up: bool) -> Option<TaskSummary> {
        let shape = self.group(id)?.shape.clone();
        let unplaced = || (Progress::Waiting { since: self.arrived_at(id) }, 0);
        let (progress, starts) = match self.placed.get(&id).cloned().unwrap_or_else(unplaced) {
            (Progress::Waiting { .. }, starts) if given_up => (Progress::Dropped, starts),
            known => known,
        };
        Some(TaskSummary { id, shape, progress, starts })
    }

    /// Returns when the task became ready.
    pub fn place(&mut self, allocation: &Allocation, placement: Seq, since: Time) -> Time {
        let (task, node) = (allocation.task, allocation.node.clone());
        let opportunistic = allocation.is_opportunistic();
        let (progress, starts) = self.placed.entry(task).or_insert((Progress::Dropped, 0));
        *starts = starts.saturating_add(1);
        match std::mem::replace(
            progress,
            Progress::Placed { node, placement, since, opportunistic, stopping: None },
        ) {
            Progress::Waiting { since } => since,
            _ => self.arrived_at(task),
        }
    }

    pub fn count_earlier_starts(&mut self, task: TaskId, starts: u32) {
        self.placed.insert(task, (Progress::Waiting { since: self.arrived_at(task) }, starts));
    }

    pub fn running_since(&self, task: TaskId) -> Option<Time> {
        match self.placed.get(&task)? {
            (Progress::Placed { since, .. }, _) => Some(*since),
            _ => None,
        }
    }

    pub fn promote(&mut self, task: TaskId) {
        if let Some((Progress::Placed { opportunistic, .. }, _)) = self.placed.get_mut(&task) {
            *opportunistic = false;
        }
    }

    pub fn stop(&mut self, task: TaskId, cause: Cause) {
        if let Some((Progress::Placed { stopping, .. }, _)) = self.placed.get_mut(&task) {
            *stopping = Some(cause);
        }
    }

    pub fn set(&mut self, task: TaskId, progress: Progress) {
        self.placed.entry(task).or_insert((Progress::Dropped, 0)).0 = progress;
    }

    fn arrived_at(&self, task: TaskId) -> Time {
        let so_far = &self.ready[..self.ready.partition_point(|&(first, _)| first <= task)];
        so_far.last().map_or(Time::ZERO, |&(_, at)| at)
    }
}
