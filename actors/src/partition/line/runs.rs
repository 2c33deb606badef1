//! A set of task numbers, kept as runs.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::model::{Shape, TaskId, Time};

/// Each run by its end, so that taking the lowest number changes no key.
#[derive(Debug, Default)]
pub(super) struct Runs(BTreeMap<u32, Run>);

#[derive(Debug)]
struct Run {
    start: u32,
    wish: Option<Box<Wish>>,
}

/// The preference of a run of tasks, and how long they have held out for it.
#[derive(Clone, Debug)]
pub(in crate::partition) struct Wish {
    /// One that is preferring. For a gang, any such shape of its core.
    pub shape: Arc<Shape>,
    /// It starts when one of them could first be placed somewhere.
    pub clock: Option<Clock>,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::partition) struct Clock {
    pub started: Time,
    pub turns_declined: u32,
    pub last_declined: Option<Time>,
}

impl Wish {
    pub fn of(shape: &Arc<Shape>, clock: Option<Clock>) -> Option<Box<Self>> {
        shape.preferring.is_some().then(|| Box::new(Self { shape: Arc::clone(shape), clock }))
    }

    pub fn start_clock(&mut self, now: Time) -> &mut Clock {
        self.clock.get_or_insert(Clock { started: now, turns_declined: 0, last_declined: None })
    }
}

impl Runs {
    /// Tasks that carry on a run with the same preference share its clock.
    pub fn insert(&mut self, tasks: Range<u32>, wish: Option<Box<Wish>>) {
        let shape = |wish: &Option<Box<Wish>>| wish.as_ref().map(|wish| wish.shape.id);
        let continues =
            self.0.get(&tasks.start).is_some_and(|run| shape(&run.wish) == shape(&wish));
        let before = continues.then(|| self.0.remove(&tasks.start)).flatten();
        self.0.insert(tasks.end, before.unwrap_or(Run { start: tasks.start, wish }));
    }

    pub fn pop_lowest(&mut self) -> Option<(TaskId, Option<Box<Wish>>)> {
        let mut run = self.0.first_entry()?;
        let task = TaskId(run.get().start);
        run.get_mut().start += 1;
        let is_last = run.get().start == *run.key();
        Some((task, if is_last { run.remove().wish } else { run.get().wish.clone() }))
    }

    pub fn pop_run(&mut self) -> Option<(Range<u32>, Option<Box<Wish>>)> {
        self.0.pop_first().map(|(end, run)| (run.start..end, run.wish))
    }

    /// Of the lowest task.
    pub fn wish(&self) -> Option<&Wish> {
        self.0.values().next()?.wish.as_deref()
    }

    pub fn wish_mut(&mut self) -> Option<&mut Wish> {
        self.0.values_mut().next()?.wish.as_deref_mut()
    }

    /// Sorts disjoint sets as their lowest numbers would, and stays the same through a run.
    pub fn first_end(&self) -> Option<u32> {
        self.0.keys().next().copied()
    }

    pub fn lowest(&self) -> Option<TaskId> {
        self.0.values().next().map(|run| TaskId(run.start))
    }

    /// For each task in order, the end of its run.
    pub fn ends(&self) -> impl Iterator<Item = u32> {
        self.0.iter().flat_map(|(&end, run)| (run.start..end).map(move |_| end))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> u64 {
        self.0.iter().map(|(end, run)| u64::from(end - run.start)).sum()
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
