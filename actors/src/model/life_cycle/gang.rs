//! Whether a gang has its minimum, and whether it still could.

use std::ops::Range;

use super::Cause;
use super::task_bits::TaskBits;
use crate::model::{TaskGroup, TaskId};

/// The loss that took a gang below its minimum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct GangBreak {
    pub task: TaskId,
    pub cause: Cause,
}

/// How many tasks of one group must start together with the others' for a gang to have its minimum.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Shortfall {
    pub group: Range<u32>,
    pub missing: u32,
}

#[derive(Clone, Debug)]
pub(super) struct GangMinimum {
    groups: Vec<GroupMinimum>,
    /// How many groups are below their minimum.
    short_groups: usize,
    /// How many groups have too few tasks left to reach it.
    lost_groups: usize,
    ruled_out: TaskBits,
    pub unhandled_break: Option<GangBreak>,
}

#[derive(Clone, Debug)]
struct GroupMinimum {
    tasks: Range<u32>,
    min: u32,
    /// Tasks that have finished, or run and have not been told to stop.
    counted: u32,
    /// Tasks that are counted, or may yet be.
    possible: u32,
}

impl GangMinimum {
    pub fn new(requested: &[TaskGroup]) -> Self {
        let mut groups = Vec::with_capacity(requested.len());
        let mut first = 0;
        for &TaskGroup { count, min, .. } in requested {
            let tasks = first..first + count;
            groups.push(GroupMinimum { tasks, min, counted: 0, possible: count });
            first += count;
        }
        let short_groups = groups.iter().filter(|group| group.min > 0).count();
        Self {
            groups,
            short_groups,
            lost_groups: 0,
            ruled_out: TaskBits::default(),
            unhandled_break: None,
        }
    }

    pub fn is_met(&self) -> bool {
        self.short_groups == 0
    }

    /// Tasks that have failed for good do not run again, so enough of them put the minimum out of reach.
    pub fn is_out_of_reach(&self) -> bool {
        self.lost_groups > 0
    }

    /// Whether the minimum could be reached by all the tasks but these.
    pub fn is_in_reach_without(&self, tasks: &TaskBits) -> bool {
        let left = |group: &GroupMinimum| tasks.gaps(group.tasks.clone()).flatten().count();
        self.groups.iter().all(|group| left(group) >= group.min as usize)
    }

    pub fn shortfalls(&self) -> Vec<Shortfall> {
        let shortfall = |group: &GroupMinimum| Shortfall {
            group: group.tasks.clone(),
            missing: group.min.saturating_sub(group.counted),
        };
        self.groups.iter().map(shortfall).collect()
    }

    pub fn start(&mut self, task: TaskId) {
        let group = self.group_of(task);
        group.counted += 1;
        if group.counted == group.min {
            self.short_groups -= 1;
        }
    }

    /// A running task is told to stop, or ends without finishing.
    pub fn lose(&mut self, task: TaskId, cause: Cause) {
        let group = self.group_of(task);
        let falls_short = group.counted == group.min;
        group.counted -= 1;
        if falls_short {
            if self.is_met() {
                self.unhandled_break = Some(GangBreak { task, cause });
            }
            self.short_groups += 1;
        }
    }

    /// A task that is not counted will never run again.
    pub fn rule_out(&mut self, task: TaskId) {
        if self.ruled_out.contains(task) {
            return;
        }
        self.ruled_out.insert(task);
        let group = self.group_of(task);
        let falls_short = group.possible == group.min;
        group.possible -= 1;
        self.lost_groups += usize::from(falls_short);
    }

    /// The task has been requeued, so it may be counted again even if it was ruled out.
    pub fn rule_in(&mut self, task: TaskId) {
        if self.ruled_out.remove(task) {
            let group = self.group_of(task);
            group.possible += 1;
            let is_back = group.possible == group.min;
            self.lost_groups -= usize::from(is_back);
        }
    }

    fn group_of(&mut self, task: TaskId) -> &mut GroupMinimum {
        let position = self.groups.partition_point(|group| group.tasks.end <= task.0);
        &mut self.groups[position]
    }
}
