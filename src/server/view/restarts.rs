//! An app's latest runs that ended through their node's fault, so that their tasks wait again.

use std::collections::VecDeque;
use std::sync::Arc;

use allotter_actors::model::{Incident, Seq, TaskId, Time};

/// The restarts that are kept for each app. Older ones are only counted.
const RESTARTS_KEPT: usize = 20;

/// Tasks that one node lost at one time for one reason.
#[derive(Clone, Debug)]
pub struct Restart {
    /// The decision that released the first of them, with that task.
    pub seq: Seq,
    pub task: TaskId,
    pub node: Arc<str>,
    pub at: Time,
    pub tasks: u32,
    /// What went wrong on the node, or `None` if the node itself was lost.
    pub incident: Option<Incident>,
}

#[derive(Debug, Default)]
pub(super) struct Restarts(VecDeque<Restart>);

impl Restarts {
    pub fn push(&mut self, new: Restart) {
        let alike = |old: &&mut Restart| {
            (old.at, &old.node, old.incident) == (new.at, &new.node, new.incident)
        };
        if let Some(old) = self.0.iter_mut().rfind(alike) {
            old.tasks += new.tasks;
            return;
        }
        if self.0.len() == RESTARTS_KEPT {
            self.0.pop_front();
        }
        self.0.push_back(new);
    }

    pub fn to_vec(&self) -> Vec<Restart> {
        self.0.iter().cloned().collect()
    }
}
