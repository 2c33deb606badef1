//! The order in which members try a group's placeholders.
//!
//! The search for a shape goes on from where it last succeeded, and wraps round. So the placeholders
//! that a selector rules out are not tried again for every member, while one that only a spread ruled
//! out can still be found.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{ShapeId, TaskId};

pub(super) struct Candidates<'a, Placeholder> {
    placeholders: &'a BTreeMap<TaskId, Placeholder>,
    taken: FxHashSet<TaskId>,
    /// The search for a new shape goes on from here.
    last_taken: TaskId,
    last_taken_by: FxHashMap<ShapeId, TaskId>,
    /// The shapes for which a search has failed.
    unfit: FxHashSet<ShapeId>,
}

impl<'a, Placeholder> Candidates<'a, Placeholder> {
    pub fn new(
        placeholders: &'a BTreeMap<TaskId, Placeholder>,
        last_taken: Option<TaskId>,
    ) -> Self {
        let last_taken = last_taken.unwrap_or(TaskId(0));
        let (taken, last_taken_by, unfit) = Default::default();
        Self { placeholders, taken, last_taken, last_taken_by, unfit }
    }

    /// Takes the next placeholder, in falling order, for which `try_one` gives something.
    pub fn take<T>(
        &mut self,
        shape: ShapeId,
        mut try_one: impl FnMut(&Placeholder) -> Option<T>,
    ) -> Option<T> {
        if self.unfit.contains(&shape) {
            return None;
        }
        let last = self.last_taken_by.get(&shape).copied().unwrap_or(self.last_taken);
        let (below, rest) = (self.placeholders.range(..last), self.placeholders.range(last..));
        for (&task, placeholder) in below.rev().chain(rest.rev()) {
            if !self.taken.contains(&task)
                && let Some(found) = try_one(placeholder)
            {
                self.taken.insert(task);
                self.last_taken = task;
                self.last_taken_by.insert(shape, task);
                return Some(found);
            }
        }
        self.unfit.insert(shape);
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbered(count: u32) -> BTreeMap<TaskId, u32> {
        (0..count).map(|number| (TaskId(number), number)).collect()
    }

    #[test]
    fn placeholders_that_a_shape_cannot_take_are_not_tried_for_each_member() {
        let placeholders = numbered(1000);
        let mut candidates = Candidates::new(&placeholders, None);
        let (mut tries, mut taken) = (0, FxHashSet::default());
        // Members of two shapes come in turn, and each shape fits a quarter of the placeholders.
        for shape in [0, 2].into_iter().cycle().take(1000) {
            taken.extend(candidates.take(ShapeId(shape.into()), |&number| {
                tries += 1;
                (number / 250 == shape).then_some(number)
            }));
        }
        assert_eq!(taken.len(), 500);
        assert!(tries <= 3000, "{tries}");
    }

    #[test]
    fn a_placeholder_that_was_passed_over_can_be_taken_later_but_only_once() {
        let placeholders = numbered(3);
        let mut candidates = Candidates::new(&placeholders, None);
        let mut take = |wanted| candidates.take(ShapeId(0), |&it| (it == wanted).then_some(it));
        assert_eq!([0, 2, 1, 2].map(&mut take), [Some(0), Some(2), Some(1), None]);
    }
}
