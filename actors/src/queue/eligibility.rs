//! Which of an app's waiting tasks the Partition may see.
//!
//! The Partition knows only what is offered to it, so work that is withheld here is charged nothing,
//! and neither holds nor evicts. A reason for an app to wait that has nothing to do with nodes or
//! quotas belongs here, and needs no change to the Partition. The one such reason is a gang's minimum.
//!
//! An open gang is the exception. Its placeholders and members depend on which nodes they fit, so the
//! Partition has them all, and withholds them itself.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::messages::{GangOffer, TaskRange};
use crate::model::{Shape, Shortfall, TaskId};

/// A gang's waiting tasks. While it has its minimum, each is eligible by itself. Otherwise they are
/// eligible only together, and only once none of its tasks runs.
#[derive(Clone, Debug, Default)]
pub(super) struct PendingGang {
    /// By first task, so that a gang costs nothing for each task until it starts.
    waiting: BTreeMap<u32, TaskRange>,
    running: u32,
    /// Whether any task has been eligible.
    offered: bool,
    /// Set while the tasks are withheld.
    shortfalls: Option<Vec<Shortfall>>,
}

impl PendingGang {
    /// Returns whether the Partition may know of the gang's tasks, and so must be told to forget them.
    pub fn withhold(&mut self, shortfalls: Vec<Shortfall>) -> bool {
        self.shortfalls = Some(shortfalls);
        self.offered
    }

    /// Returns whether the tasks are eligible at once.
    pub fn add(&mut self, range: TaskRange) -> bool {
        self.insert(range);
        let eligible = self.shortfalls.is_none();
        self.offered |= eligible;
        eligible
    }

    fn insert(&mut self, range: TaskRange) {
        if !range.1.is_empty() {
            self.waiting.insert(range.1.start, range);
        }
    }

    pub fn start(&mut self, task: TaskId) {
        self.running += 1;
        if let Some((&first, (shape, tasks))) = self.waiting.range_mut(..=task.0).next_back()
            && tasks.contains(&task.0)
        {
            let after = (Arc::clone(shape), task.0 + 1..tasks.end);
            tasks.end = task.0;
            if first == task.0 {
                self.waiting.remove(&first);
            }
            self.insert(after);
        }
    }

    pub fn release(&mut self) {
        self.running -= 1;
    }

    pub fn drop_waiting(&mut self) {
        self.waiting.clear();
        self.shortfalls = None;
    }

    /// The withheld tasks, if they have become eligible. The lowest of each group make up its minimum.
    pub fn take_offer(&mut self) -> Option<GangOffer> {
        let shortfalls = self.shortfalls.take_if(|_| self.running == 0)?;
        self.offered = true;
        let mut offer = GangOffer { core: Vec::new(), elastic: Vec::new() };
        for Shortfall { group, mut missing } in shortfalls {
            // A range may reach over from an earlier group of the same shape.
            let earlier = self.waiting.range(..group.start).next_back();
            let ranges = earlier.into_iter().chain(self.waiting.range(group.clone()));
            for (_, (shape, tasks)) in ranges {
                let own = tasks.start.max(group.start)..tasks.end.min(group.end);
                let taken = missing.min(own.len() as u32);
                missing -= taken;
                extend(&mut offer.core, own.start..own.start + taken, shape);
                extend(&mut offer.elastic, own.start + taken..own.end, shape);
            }
        }
        Some(offer)
    }
}

fn extend(ranges: &mut Vec<TaskRange>, more: Range<u32>, shape: &Arc<Shape>) {
    match ranges.last_mut() {
        _ if more.is_empty() => {}
        Some((last, tasks)) if last.id == shape.id && tasks.end == more.start => {
            tasks.end = more.end
        }
        _ => ranges.push((Arc::clone(shape), more)),
    }
}
