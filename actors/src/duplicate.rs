//! Copies of the actors' states, for a [fork](crate::Engine::fork).

use crossbeam::channel::Sender;

use crate::application::Application;
use crate::node::{Indexes, NodeState};
use crate::partition::Partition;
use crate::queue::Queue;
use crate::runtime::RoundRequest;

/// Asks an actor for a copy of its state that works on these indexes.
#[derive(Clone)]
pub(crate) struct Duplicate {
    pub indexes: Indexes,
    pub reply: Sender<State>,
}

impl Duplicate {
    pub fn answer(&self, state: State) {
        self.reply.send(state).expect("the engine waits for every state");
    }
}

pub(crate) enum State {
    Partition(Box<Partition>),
    Queue(Box<Queue>),
    App(Application),
    Node(NodeState),
}

/// All that one partition's actors know.
pub(crate) struct PartitionSnapshot {
    pub indexes: Indexes,
    pub round_requests: RoundRequest,
    pub states: Vec<State>,
}
