//! Which of an app's tasks are in its open gang. The Partition decides when they start.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::model::{GangRole, TaskId, TaskRange, TaskSet};

#[derive(Clone, Debug, Default)]
pub(super) struct GangTasks {
    /// The most groups that the gang has had.
    group_count: usize,
    /// The group of each member that has not ended.
    members: FxHashMap<TaskId, usize>,
    /// All that the gang has had, with their groups, by the number after their last task.
    placeholders: BTreeMap<u32, (Range<u32>, usize)>,
    waiting_placeholders: TaskSet,
}

impl GangTasks {
    pub fn set_group_count(&mut self, count: usize) {
        self.group_count = self.group_count.max(count);
    }

    /// Returns whether the gang has such a group.
    pub fn add(&mut self, tasks: Range<u32>, GangRole { group, is_placeholder }: GangRole) -> bool {
        if group >= self.group_count {
            return false;
        }
        if is_placeholder {
            self.placeholders.insert(tasks.end, (tasks, group));
        } else {
            self.members.extend(tasks.map(|task| (TaskId(task), group)));
        }
        true
    }

    pub fn role_of(&self, task: TaskId) -> Option<GangRole> {
        if let Some(&group) = self.members.get(&task) {
            return Some(GangRole::member(group));
        }
        let (_, (tasks, group)) = self.placeholders.range(task.0 + 1..).next()?;
        tasks.contains(&task.0).then(|| GangRole::placeholder(*group))
    }

    pub fn is_placeholder(&self, task: TaskId) -> bool {
        self.role_of(task).is_some_and(|role| role.is_placeholder)
    }

    /// Notes that tasks of one role wait, for the first time or again, and gives that role.
    pub fn note_waiting(&mut self, tasks: &TaskRange) -> Option<GangRole> {
        let role = self.role_of(TaskId(tasks.1.start))?;
        if role.is_placeholder {
            self.waiting_placeholders.insert(tasks.clone());
        }
        Some(role)
    }

    /// Returns those of the tasks that were waiting placeholders.
    pub fn stop_waiting(&mut self, tasks: Range<u32>) -> Vec<TaskRange> {
        self.waiting_placeholders.remove(tasks)
    }

    pub fn forget_member(&mut self, task: TaskId) {
        self.members.remove(&task);
    }
}
