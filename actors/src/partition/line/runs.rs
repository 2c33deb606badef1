//! A set of task numbers, kept as runs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use crate::model::{Shape, TaskId, Tiers};

#[derive(Clone, Debug, Default)]
pub(super) struct Runs {
    /// So that taking the lowest number changes no key.
    by_end: BTreeMap<u32, Run>,
    /// Each preferred node with the end of its run. Kept from when it is first needed.
    by_node: Option<BTreeSet<(Arc<str>, u32)>>,
}

#[derive(Clone, Debug)]
struct Run {
    start: u32,
    wish: Option<Box<Wish>>,
}

/// The preference of a run of tasks.
#[derive(Clone, Debug)]
pub(in crate::partition) struct Wish {
    /// One that is preferring. For a gang, any such shape of its core.
    pub shape: Arc<Shape>,
    /// The end of the last run that may go ahead of it to a preferred node.
    pub yields_until: Option<u32>,
}

impl Wish {
    pub fn of(shape: &Arc<Shape>) -> Option<Box<Self>> {
        let wish = || Box::new(Self { shape: Arc::clone(shape), yields_until: None });
        shape.preferring.is_some().then(wish)
    }

    /// The nodes that it prefers by name.
    pub fn nodes(&self) -> &[Arc<str>] {
        match self.shape.preferring.as_ref().map(|preferring| &preferring.tiers) {
            Some(Tiers::Around(nodes)) => nodes,
            _ => &[],
        }
    }
}

impl Run {
    fn entries(&self, end: u32) -> impl Iterator<Item = (Arc<str>, u32)> {
        let nodes = self.wish.iter().flat_map(|wish| wish.nodes());
        nodes.map(move |node| (Arc::clone(node), end))
    }
}

impl Runs {
    /// Tasks that carry on a run with the same preference join it.
    pub fn insert(&mut self, tasks: Range<u32>, wish: Option<Box<Wish>>) {
        let shape = |wish: &Option<Box<Wish>>| wish.as_ref().map(|wish| wish.shape.id);
        let continues =
            self.by_end.get(&tasks.start).is_some_and(|run| shape(&run.wish) == shape(&wish));
        let before = continues.then(|| self.remove(tasks.start)).flatten();
        let run = before.unwrap_or(Run { start: tasks.start, wish });
        self.by_node.iter_mut().for_each(|by_node| by_node.extend(run.entries(tasks.end)));
        self.by_end.insert(tasks.end, run);
    }

    fn remove(&mut self, end: u32) -> Option<Run> {
        let run = self.by_end.remove(&end)?;
        if let Some(by_node) = &mut self.by_node {
            run.entries(end).for_each(|entry| _ = by_node.remove(&entry));
        }
        Some(run)
    }

    pub fn pop_lowest(&mut self) -> Option<(TaskId, Option<Box<Wish>>)> {
        let (&end, run) = self.by_end.iter_mut().next()?;
        let task = TaskId(run.start);
        run.start += 1;
        Some((task, if run.start == end { self.remove(end)?.wish } else { run.wish.clone() }))
    }

    /// Takes the lowest task unless it is the last of its run, so that the set sorts as before.
    pub fn pop_within_run(&mut self) -> Option<TaskId> {
        let (&end, run) = self.by_end.iter_mut().next()?;
        (run.start + 1 < end).then(|| {
            run.start += 1;
            TaskId(run.start - 1)
        })
    }

    /// Takes out a task that is here.
    pub fn take(&mut self, task: TaskId) -> Option<(TaskId, Option<Box<Wish>>)> {
        let (&end, _) = self.by_end.range(task.0 + 1..).next()?;
        let Run { start, wish } = self.remove(end)?;
        let rests = [start..task.0, task.0 + 1..end].into_iter().filter(|rest| !rest.is_empty());
        rests.for_each(|rest| self.insert(rest, wish.clone()));
        Some((task, wish))
    }

    pub fn lowest_from(&self, task: TaskId) -> Option<TaskId> {
        self.by_end.range(task.0 + 1..).next().map(|(_, run)| TaskId(run.start.max(task.0)))
    }

    pub fn remove_run(&mut self, end: u32) -> Option<(Range<u32>, Option<Box<Wish>>)> {
        self.remove(end).map(|run| (run.start..end, run.wish))
    }

    /// The end of the lowest run that prefers the node.
    pub fn preferring(&mut self, node: &Arc<str>) -> Option<u32> {
        let all = || self.by_end.iter().flat_map(|(&end, run)| run.entries(end)).collect();
        let (found, end) =
            self.by_node.get_or_insert_with(all).range((Arc::clone(node), 0)..).next()?;
        (found == node).then_some(*end)
    }

    pub fn wish_of(&self, end: u32) -> Option<&Wish> {
        self.by_end.get(&end)?.wish.as_deref()
    }

    /// Of the lowest task.
    pub fn wish(&self) -> Option<&Wish> {
        self.by_end.values().next()?.wish.as_deref()
    }

    pub fn wish_mut(&mut self) -> Option<&mut Wish> {
        self.by_end.values_mut().next()?.wish.as_deref_mut()
    }

    /// Sorts disjoint sets as their lowest numbers would, and stays the same through a run.
    pub fn first_end(&self) -> Option<u32> {
        self.by_end.keys().next().copied()
    }

    pub fn lowest(&self) -> Option<TaskId> {
        self.by_end.values().next().map(|run| TaskId(run.start))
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
        let mut runs = Runs::default();
        [4..6, 6..7, 0..1, 3..4].into_iter().for_each(|tasks| runs.insert(tasks, None));
        assert_eq!(runs.len(), 5);
        let tasks: Vec<_> =
            std::iter::from_fn(|| runs.pop_lowest()).map(|(task, _)| task.0).collect();
        assert_eq!(tasks, [0, 3, 4, 5, 6]);
    }
}
