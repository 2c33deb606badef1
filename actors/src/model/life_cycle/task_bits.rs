//! A set of one app's tasks, with a bit for each.

use std::ops::Range;

use smallvec::SmallVec;

use crate::model::TaskId;

#[derive(Clone, Debug, Default)]
pub(super) struct TaskBits(SmallVec<[u64; 2]>);

impl TaskBits {
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|&word| word == 0)
    }

    pub fn contains(&self, TaskId(task): TaskId) -> bool {
        self.0.get(task as usize / 64).is_some_and(|word| word >> (task % 64) & 1 == 1)
    }

    pub fn insert(&mut self, TaskId(task): TaskId) {
        let word = task as usize / 64;
        if self.0.len() <= word {
            self.0.resize(word + 1, 0);
        }
        self.0[word] |= 1 << (task % 64);
    }

    /// Returns whether the task was in the set.
    pub fn remove(&mut self, task: TaskId) -> bool {
        let was_there = self.contains(task);
        if was_there {
            self.0[task.0 as usize / 64] &= !(1 << (task.0 % 64));
        }
        was_there
    }

    /// The runs of these tasks that are not in the set.
    pub fn gaps(&self, Range { mut start, end }: Range<u32>) -> impl Iterator<Item = Range<u32>> {
        let known = (self.0.len() as u32 * 64).min(end);
        std::iter::from_fn(move || {
            let first = (start..end).find(|&task| !self.contains(TaskId(task)))?;
            start = (first..known).find(|&task| self.contains(TaskId(task))).unwrap_or(end);
            Some(first..start)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gaps_are_what_is_not_in_the_set() {
        let mut set = TaskBits::default();
        for task in [0, 63, 64, 70] {
            set.insert(TaskId(task));
        }
        assert_eq!(set.gaps(0..1000).collect::<Vec<_>>(), [1..63, 65..70, 71..1000]);
        assert_eq!(set.gaps(63..65).count(), 0);
    }
}
