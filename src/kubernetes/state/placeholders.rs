//! Which of the scheduler's tasks are placeholders, and on which nodes they are.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{Allocation, TaskId, Time};

use super::notices::Missing;
use crate::kubernetes::objects::Name;
use crate::kubernetes::translate::PlaceholderPod;

/// Most members come within this time, and need no placeholder pod for the room that is held for them.
const SHOWN_AFTER: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct Placeholders {
    /// By app, and by the number after the last task of each run of placeholders.
    given: HashMap<Name, BTreeMap<u32, Run>>,
    placed: BTreeMap<(Name, TaskId), Placed>,
}

#[derive(Debug)]
struct Run {
    first: u32,
    pod: Arc<PlaceholderPod>,
}

#[derive(Debug)]
struct Placed {
    node: Name,
    pod: Arc<PlaceholderPod>,
    since: Time,
}

impl Placeholders {
    pub fn give(&mut self, app: &Name, first: u32, count: u32, pod: Arc<PlaceholderPod>) {
        self.given.entry(app.clone()).or_default().insert(first + count, Run { first, pod });
    }

    pub fn forget_app(&mut self, app: &Name) {
        self.given.remove(app);
    }

    /// Returns whether the task is a placeholder.
    pub fn note_placed(&mut self, allocation: &Allocation, now: Time) -> bool {
        let (app, task) = (allocation.app.name(), allocation.task);
        let run = self.given.get(app).and_then(|runs| runs.range(task.0 + 1..).next());
        let Some((_, run)) = run.filter(|(_, run)| run.first <= task.0) else { return false };
        let (node, pod) = (allocation.node.name.clone(), Arc::clone(&run.pod));
        self.placed.insert((app.clone(), task), Placed { node, pod, since: now });
        true
    }

    /// Returns whether the task was a placeholder.
    pub fn note_released(&mut self, allocation: &Allocation) -> bool {
        !self.placed.is_empty()
            && self.placed.remove(&(allocation.app.name().clone(), allocation.task)).is_some()
    }

    /// The members for which room has been held for a while.
    pub fn missing(&self, now: Time) -> impl Iterator<Item = Missing> {
        let shown = self.placed.iter().filter(move |(_, it)| it.since + SHOWN_AFTER <= now);
        shown.map(|((_, task), it)| Missing {
            suffix: format!("held-{}", task.0),
            pod: Arc::clone(&it.pod),
            node: Some(it.node.clone()),
        })
    }
}
