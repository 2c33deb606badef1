//! What the engine may ask of any actor between two steps.

use std::any::Any;

use crossbeam::channel::Sender;

use crate::audit::AuditReport;
use crate::index::Indexes;

#[derive(Clone)]
pub(crate) enum Inspection {
    /// Asks for the actor's totals.
    Audit(Reply<AuditReport>),
    /// Asks for a copy of the actor's state that works on these indexes, for a fork. The copy is
    /// untyped because only the engine, which starts the actors, may name their states.
    Duplicate(Indexes, Reply<Box<dyn Any + Send>>),
}

pub(crate) struct Reply<T>(pub Sender<T>);

impl<T> Reply<T> {
    pub fn send(&self, answer: T) {
        self.0.send(answer).expect("the engine waits for every answer");
    }
}

impl<T> Clone for Reply<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
