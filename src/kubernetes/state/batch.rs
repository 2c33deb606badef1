//! Commands that go to the scheduler together.

use std::sync::Arc;

use allotter_actors::model::Command;

use super::pod_state::Membership;
use crate::kubernetes::objects::Name;
use crate::kubernetes::translate::TaskSpec;

#[derive(Debug, Default)]
pub struct Batch {
    commands: Vec<Command>,
    subjects: Vec<Subject>,
}

/// What a command is about, and so what its answer applies to.
#[derive(Debug)]
pub enum Subject {
    App(Name),
    Node(Name),
    Task {
        uid: Name,
        spec: Arc<TaskSpec>,
        membership: Option<Membership>,
    },
    /// The scheduler has no reason to refuse the command.
    None,
}

impl Batch {
    pub fn push(&mut self, command: Command) {
        self.push_for(Subject::None, command);
    }

    pub fn push_for(&mut self, subject: Subject, command: Command) {
        self.commands.push(command);
        self.subjects.push(subject);
    }

    pub fn is_empty(&self) -> bool {
        self.commands.is_empty()
    }

    pub fn into_parts(self) -> (Vec<Command>, Vec<Subject>) {
        (self.commands, self.subjects)
    }
}
