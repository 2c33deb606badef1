//! The Events about pods that have yet to be written.

use std::collections::VecDeque;

use allotter_actors::model::Time;

use crate::kubernetes::objects::Name;
use crate::kubernetes::state::Outcome;

/// Beyond this many, the oldest are dropped.
const BACKLOG_MAX: usize = 200_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    Scheduled,
    FailedScheduling,
    Preempted,
    /// Something that the pod says of a gang or a topology is not obeyed.
    Ignored,
}

#[derive(Debug)]
pub struct PodEvent {
    pub namespace: String,
    pub name: Box<str>,
    pub uid: Name,
    pub kind: EventKind,
    pub message: String,
    pub time: Time,
}

#[derive(Debug, Default)]
pub struct Events {
    backlog: VecDeque<PodEvent>,
    is_dropping: bool,
}

impl Events {
    pub fn push(&mut self, event: PodEvent) {
        if self.backlog.len() >= BACKLOG_MAX {
            self.backlog.pop_front();
            if !std::mem::replace(&mut self.is_dropping, true) {
                tracing::warn!(
                    "{BACKLOG_MAX} Events wait for the API server, so the oldest are dropped"
                );
            }
        }
        self.backlog.push_back(event);
    }

    pub(super) fn pop(&mut self) -> Option<PodEvent> {
        self.is_dropping &= !self.backlog.is_empty();
        self.backlog.pop_front()
    }

    /// Only an Event that has surely not been written is tried again.
    pub(super) fn finish(&mut self, event: PodEvent, outcome: &Outcome) {
        if matches!(outcome, Outcome::Throttled) {
            self.backlog.push_front(event);
        }
    }
}
