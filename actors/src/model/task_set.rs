//! A set of one app's tasks, each with its shape. Identical tasks with consecutive numbers cost as much as one.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::{Shape, TaskId};

/// Tasks with one shape and consecutive numbers.
pub(crate) type TaskRange = (Arc<Shape>, Range<u32>);

#[derive(Clone, Debug, Default)]
pub(crate) struct TaskSet {
    /// By the number after their last task.
    runs: BTreeMap<u32, TaskRange>,
    len: u32,
}

impl TaskSet {
    pub fn len(&self) -> u32 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn contains(&self, task: TaskId) -> bool {
        self.run_from(task.0).is_some_and(|(_, tasks)| tasks.contains(&task.0))
    }

    /// For tasks that are not in the set.
    pub fn insert(&mut self, (shape, mut tasks): TaskRange) {
        if tasks.is_empty() {
            return;
        }
        self.len += tasks.len() as u32;
        if let Some((before, earlier)) = self.runs.get(&tasks.start)
            && before.id == shape.id
        {
            let end = std::mem::replace(&mut tasks.start, earlier.start);
            self.runs.remove(&end);
        }
        self.runs.insert(tasks.end, (shape, tasks));
    }

    /// Returns those of the tasks that were in the set.
    pub fn remove(&mut self, tasks: Range<u32>) -> Vec<TaskRange> {
        let mut removed = Vec::new();
        while let Some((shape, run)) = self.run_from(tasks.start).cloned()
            && run.start.max(tasks.start) < tasks.end
        {
            self.runs.remove(&run.end);
            self.len -= run.len() as u32;
            let common = run.start.max(tasks.start)..run.end.min(tasks.end);
            self.insert((Arc::clone(&shape), run.start..common.start));
            self.insert((Arc::clone(&shape), common.end..run.end));
            removed.push((shape, common));
        }
        removed
    }

    /// Returns whether the task was in the set. The first of a run is the cheapest to take.
    pub fn take(&mut self, task: TaskId) -> bool {
        if let Some((_, (_, run))) = self.runs.range_mut(task.0 + 1..).next()
            && run.start == task.0
            && run.len() > 1
        {
            run.start += 1;
            self.len -= 1;
            return true;
        }
        !self.remove(task.0..task.0 + 1).is_empty()
    }

    /// Takes out the lowest `count` tasks of a range, or all if there are fewer.
    pub fn remove_lowest(&mut self, among: Range<u32>, mut count: u32) -> Vec<TaskRange> {
        let mut removed = Vec::new();
        while let Some((_, run)) = self.run_from(among.start) {
            let first = run.start.max(among.start);
            let end = run.end.min(among.end).min(first.saturating_add(count));
            if end <= first {
                break;
            }
            count -= end - first;
            removed.append(&mut self.remove(first..end));
        }
        removed
    }

    /// Lowest first.
    pub fn runs(&self) -> impl Iterator<Item = &TaskRange> {
        self.runs.values()
    }

    pub fn tasks(&self) -> impl Iterator<Item = (TaskId, &Arc<Shape>)> {
        self.runs().flat_map(|(shape, tasks)| tasks.clone().map(move |task| (TaskId(task), shape)))
    }

    /// The lowest `count` tasks, or all if there are fewer.
    pub fn lowest(&self, mut count: u32) -> impl Iterator<Item = TaskRange> {
        self.runs().map_while(move |(shape, tasks)| {
            let taken = count.min(tasks.len() as u32);
            count -= taken;
            (taken > 0).then(|| (Arc::clone(shape), tasks.start..tasks.start + taken))
        })
    }

    /// The first run that has this task or a higher one.
    fn run_from(&self, task: u32) -> Option<&TaskRange> {
        self.runs.range(task + 1..).next().map(|(_, run)| run)
    }
}

impl FromIterator<TaskRange> for TaskSet {
    fn from_iter<I: IntoIterator<Item = TaskRange>>(ranges: I) -> Self {
        let mut set = Self::default();
        for range in ranges {
            set.insert(range);
        }
        set
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Demand, ResourceSet, Resources, ShapeId};

    fn numbers<'a>(runs: impl IntoIterator<Item = &'a TaskRange>) -> Vec<(u64, Range<u32>)> {
        runs.into_iter().map(|(shape, tasks)| (shape.id.0, tasks.clone())).collect()
    }

    #[test]
    fn identical_neighbours_make_one_run_until_some_are_removed() {
        let demand = Demand::new(Resources::ZERO, ResourceSet::EMPTY);
        let shape = |id| Arc::new(Shape::unconstrained(ShapeId(id), demand.clone()));
        let mut set: TaskSet =
            [(shape(1), 0..2), (shape(1), 2..5), (shape(2), 5..8)].into_iter().collect();
        assert_eq!(numbers(set.runs()), [(1, 0..5), (2, 5..8)]);
        assert_eq!(numbers(&set.remove(3..6)), [(1, 3..5), (2, 5..6)]);
        assert!(set.remove(3..6).is_empty());
        assert_eq!(numbers(&set.lowest(4).collect::<Vec<_>>()), [(1, 0..3), (2, 6..7)]);
        assert_eq!([2, 3, 7, 8].map(|task| set.contains(TaskId(task))), [true, false, true, false]);
        assert_eq!(set.len(), 5);
    }
}
