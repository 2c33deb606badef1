//! A set of task numbers, kept as runs.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::model::TaskId;

/// The start of each run by its end, so that taking the lowest number changes no key.
#[derive(Debug, Default)]
pub(super) struct Runs(BTreeMap<u32, u32>);

impl Runs {
    pub fn insert(&mut self, tasks: Range<u32>) {
        let start = self.0.remove(&tasks.start).unwrap_or(tasks.start);
        self.0.insert(tasks.end, start);
    }

    pub fn pop_lowest(&mut self) -> Option<TaskId> {
        let mut run = self.0.first_entry()?;
        let task = *run.get();
        *run.get_mut() += 1;
        if run.get() == run.key() {
            run.remove();
        }
        Some(TaskId(task))
    }

    /// Sorts disjoint sets as their lowest numbers would, and stays the same through a run.
    pub fn first_end(&self) -> Option<u32> {
        self.0.keys().next().copied()
    }

    pub fn lowest(&self) -> Option<TaskId> {
        self.0.values().next().map(|&task| TaskId(task))
    }

    /// For each task in order, the end of its run.
    pub fn ends(&self) -> impl Iterator<Item = u32> {
        self.0.iter().flat_map(|(&end, &start)| (start..end).map(move |_| end))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> u64 {
        self.0.iter().map(|(end, start)| u64::from(end - start)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_come_out_lowest_first_however_they_went_in() {
        let mut runs = Runs::default();
        [4..6, 6..7, 0..1, 3..4].into_iter().for_each(|tasks| runs.insert(tasks));
        assert_eq!(runs.len(), 5);
        let tasks: Vec<u32> = std::iter::from_fn(|| runs.pop_lowest()).map(|task| task.0).collect();
        assert_eq!(tasks, [0, 3, 4, 5, 6]);
    }
}
