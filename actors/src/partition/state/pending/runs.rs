//! A set of task numbers, kept as runs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use crate::model::{Shape, TaskId};

#[derive(Clone, Debug, Default)]
pub(super) struct TaskRanges {
    /// So that taking the lowest number changes no key.
    by_end: BTreeMap<u32, PendingRange>,
    /// Each preferred node with the end of its run. Kept from when it is first needed.
    by_node: Option<BTreeSet<(Arc<str>, u32)>>,
}

#[derive(Clone, Debug)]
struct PendingRange {
    start: u32,
    preference: Option<Box<LocalityPreference>>,
}

/// The preference of a run of tasks.
#[derive(Clone, Debug)]
pub(in crate::partition) struct LocalityPreference {
    /// One that is preferring. For a gang, any such shape of its core.
    pub shape: Arc<Shape>,
    /// The end of the last run that may go ahead of it to a preferred node.
    pub yields_until: Option<u32>,
}

impl LocalityPreference {
    pub fn of(shape: &Arc<Shape>) -> Option<Box<Self>> {
        let preference = || Box::new(Self { shape: Arc::clone(shape), yields_until: None });
        shape.preferring.is_some().then(preference)
    }

    /// The nodes that it prefers by name.
    pub fn nodes(&self) -> &[Arc<str>] {
        self.shape.preferring.as_ref().map_or(&[], |preferring| &preferring.named_nodes)
    }
}

impl PendingRange {
    fn entries(&self, end: u32) -> impl Iterator<Item = (Arc<str>, u32)> {
        let nodes = self.preference.iter().flat_map(|preference| preference.nodes());
        nodes.map(move |node| (Arc::clone(node), end))
    }
}

impl TaskRanges {
    /// Tasks that carry on a run with the same preference join it.
    pub fn insert(&mut self, tasks: Range<u32>, preference: Option<Box<LocalityPreference>>) {
        let shape = |preference: &Option<Box<LocalityPreference>>| {
            preference.as_ref().map(|preference| preference.shape.id)
        };
        let continues = self
            .by_end
            .get(&tasks.start)
            .is_some_and(|run| shape(&run.preference) == shape(&preference));
        let before = continues.then(|| self.remove(tasks.start)).flatten();
        let run = before.unwrap_or(PendingRange { start: tasks.start, preference });
        self.by_node.iter_mut().for_each(|by_node| by_node.extend(run.entries(tasks.end)));
        self.by_end.insert(tasks.end, run);
    }

    fn remove(&mut self, end: u32) -> Option<PendingRange> {
        let run = self.by_end.remove(&end)?;
        if let Some(by_node) = &mut self.by_node {
            run.entries(end).for_each(|entry| _ = by_node.remove(&entry));
        }
        Some(run)
    }

    pub fn pop_lowest(&mut self) -> Option<(TaskId, Option<Box<LocalityPreference>>)> {
        let (&end, run) = self.by_end.iter_mut().next()?;
        let task = TaskId(run.start);
        run.start += 1;
        Some((
            task,
            if run.start == end { self.remove(end)?.preference } else { run.preference.clone() },
        ))
    }

    /// Takes the lowest task unless it is the last of its run, so that the set sorts as before.
    pub fn pop_within_run(&mut self) -> Option<TaskId> {
        let first = self.by_end.first_entry()?;
        let (end, run) = (*first.key(), first.into_mut());
        (run.start + 1 < end).then(|| {
            run.start += 1;
            TaskId(run.start - 1)
        })
    }

    /// Takes out a task that is here.
    pub fn take(&mut self, task: TaskId) -> Option<(TaskId, Option<Box<LocalityPreference>>)> {
        let (&end, _) = self.by_end.range(task.0 + 1..).next()?;
        let PendingRange { start, preference } = self.remove(end)?;
        let rests = [start..task.0, task.0 + 1..end].into_iter().filter(|rest| !rest.is_empty());
        rests.for_each(|rest| self.insert(rest, preference.clone()));
        Some((task, preference))
    }

    pub fn lowest_from(&self, task: TaskId) -> Option<TaskId> {
        self.by_end.range(task.0 + 1..).next().map(|(_, run)| TaskId(run.start.max(task.0)))
    }

    pub fn remove_run(
        &mut self,
        end: u32,
    ) -> Option<(Range<u32>, Option<Box<LocalityPreference>>)> {
        self.remove(end).map(|run| (run.start..end, run.preference))
    }

    /// The end of the lowest run that prefers the node.
    pub fn preferring(&mut self, node: &Arc<str>) -> Option<u32> {
        let all = || self.by_end.iter().flat_map(|(&end, run)| run.entries(end)).collect();
        let (found, end) =
            self.by_node.get_or_insert_with(all).range((Arc::clone(node), 0)..).next()?;
        (found == node).then_some(*end)
    }

    pub fn preference_of(&self, end: u32) -> Option<&LocalityPreference> {
        self.by_end.get(&end)?.preference.as_deref()
    }

    /// Of the lowest task.
    pub fn preference(&self) -> Option<&LocalityPreference> {
        self.by_end.first_key_value()?.1.preference.as_deref()
    }

    pub fn preference_mut(&mut self) -> Option<&mut LocalityPreference> {
        self.by_end.values_mut().next()?.preference.as_deref_mut()
    }

    /// Sorts disjoint sets as their lowest numbers would, and stays the same through a run.
    pub fn first_end(&self) -> Option<u32> {
        self.by_end.keys().next().copied()
    }

    pub fn lowest(&self) -> Option<TaskId> {
        self.by_end.values().next().map(|run| TaskId(run.start))
    }

    pub fn run_with(&self, task: TaskId) -> Option<Range<u32>> {
        let (&end, run) = self.by_end.range(task.0.checked_add(1)?..).next()?;
        (run.start <= task.0).then_some(run.start..end)
    }

    /// For each task in order, the end of its run.
    pub fn ends(&self) -> impl Iterator<Item = u32> {
        self.by_end.iter().flat_map(|(&end, run)| (run.start..end).map(move |_| end))
    }

    pub fn is_empty(&self) -> bool {
        self.by_end.is_empty()
    }

    pub fn len(&self) -> u64 {
        self.by_end.iter().map(|(end, run)| u64::from(end - run.start)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_come_out_lowest_first_however_they_went_in() {
        let mut runs = TaskRanges::default();
        [4..6, 6..7, 0..1, 3..4].into_iter().for_each(|tasks| runs.insert(tasks, None));
        assert_eq!(runs.len(), 5);
        let tasks: Vec<_> =
            std::iter::from_fn(|| runs.pop_lowest()).map(|(task, _)| task.0).collect();
        assert_eq!(tasks, [0, 3, 4, 5, 6]);
    }
}
