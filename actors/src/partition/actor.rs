//! The messages of a Partition, and what it sends on.

use std::sync::Arc;
use std::time::Instant;

use actix::{Actor, Context, Handler};
use metrics::{Counter, Histogram, Unit};

use super::adoption::Adoption;
use super::lending::Overload;
use super::round::Decided;
use super::state::{Offer, Partition, PartitionChange};
use crate::audit::{Audit, AuditReport};
use crate::batcher;
use crate::duplicate::{Duplicate, State};
use crate::model::{Cause, Node, NodeId, Resources, TaskAttempt, Time};
use crate::runtime::{Envelope, RoundRequest, Router};

/// From the engine after a restart, once the nodes have joined.
pub(crate) struct Adopt(pub Adoption);

/// From a Queue.
pub(crate) struct Offers(pub Vec<Offer>);

/// From Nodes, after they have given this room back to the index.
pub(crate) struct Freed(pub Vec<(TaskAttempt, Cause)>);

/// From an app that has told these tasks to stop for a reason of its own.
pub(crate) struct Stopping(pub Vec<TaskAttempt>);

/// From a Node, after it has written the change to the index. With no capacity, it has left.
pub(crate) struct NodeChanged {
    pub node: Arc<Node>,
    pub capacity: Option<Box<Resources>>,
}

/// From a Node, after it has written its idle room to the index.
pub(crate) struct Measured {
    pub node: NodeId,
    pub fresh_until: Time,
    pub grew: bool,
    pub overload: Option<Overload>,
}

/// From the engine, when all earlier input has arrived. It is `exclusive` if no later input has begun.
pub(crate) struct RunRound {
    pub size: usize,
    pub exclusive: bool,
}

/// From the engine, between steps. It sends its own answer.
pub(crate) struct Question(pub Box<Query>);

type Query = dyn FnOnce(&Partition, Time) + Send;

pub(crate) struct PartitionActor {
    state: Partition,
    router: Arc<Router>,
    placements: Counter,
    round_seconds: Histogram,
}

impl Actor for PartitionActor {
    type Context = Context<Self>;
}

impl PartitionActor {
    pub fn new(name: &str, state: Partition, router: Arc<Router>) -> Self {
        const PLACEMENTS: &str = "allotter_placements_total";
        const ROUND_SECONDS: &str = "allotter_round_seconds";
        metrics::describe_counter!(PLACEMENTS, "Tasks placed on nodes.");
        metrics::describe_histogram!(ROUND_SECONDS, Unit::Seconds, "Time that a round took.");
        let labels = [("partition", name.to_owned())];
        let placements = metrics::counter!(PLACEMENTS, &labels);
        let round_seconds = metrics::histogram!(ROUND_SECONDS, &labels);
        Self { state, router, placements, round_seconds }
    }

    fn change(&mut self, change: impl FnOnce(&mut Partition, Time)) {
        change(&mut self.state, self.router.now());
        self.publish_round_request();
    }

    fn publish_round_request(&self) {
        let (round, exclusive) = (self.state.wants_round(), self.state.is_contended());
        *self.router.round_requests.lock() =
            RoundRequest { round, exclusive, alarm: self.state.alarm() };
    }
}

fn send(router: &Router, placements: &Counter, decided: Decided) {
    placements.increment(decided.placed.len() as u64);
    if !decided.is_empty() {
        router.to_batcher(decided);
    }
}

impl Handler<Envelope<Offers>> for PartitionActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<Offers>, _: &mut Context<Self>) {
        self.change(|state, now| {
            envelope.body.0.into_iter().for_each(|offer| state.offer(offer, now))
        });
    }
}

impl Handler<Envelope<Adopt>> for PartitionActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<Adopt>, _: &mut Context<Self>) {
        let mut adopted = Vec::new();
        self.change(|state, _| adopted = state.adopt(envelope.body.0));
        batcher::grant(&self.router, adopted);
    }
}

impl Handler<Envelope<Freed>> for PartitionActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<Freed>, _: &mut Context<Self>) {
        self.change(|state, now| {
            envelope.body.0.iter().for_each(|(attempt, cause)| state.freed(attempt, *cause, now))
        });
    }
}

impl Handler<Envelope<Stopping>> for PartitionActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<Stopping>, _: &mut Context<Self>) {
        self.change(|state, _| envelope.body.0.iter().for_each(|attempt| state.stopping(attempt)));
    }
}

impl Handler<Envelope<NodeChanged>> for PartitionActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<NodeChanged>, _: &mut Context<Self>) {
        let NodeChanged { node, capacity } = envelope.body;
        self.change(|state, _| state.node_changed(node, capacity));
    }
}

impl Handler<Envelope<Measured>> for PartitionActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<Measured>, _: &mut Context<Self>) {
        let Measured { node, fresh_until, grew, overload } = envelope.body;
        let mut decided = None;
        self.change(|state, now| {
            state.measured(node, fresh_until, grew, now);
            decided = overload.map(|overload| state.relieve(overload));
        });
        decided.into_iter().for_each(|decided| send(&self.router, &self.placements, decided));
    }
}

impl Handler<Envelope<PartitionChange>> for PartitionActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<PartitionChange>, _: &mut Context<Self>) {
        self.change(|state, now| state.change_partition(envelope.body, now));
    }
}

impl Handler<Envelope<RunRound>> for PartitionActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<RunRound>, _: &mut Context<Self>) {
        let (started, RunRound { size, exclusive }) = (Instant::now(), envelope.body);
        let mut outlet = |decided| send(&self.router, &self.placements, decided);
        self.state.round(self.router.now(), size, exclusive, &mut outlet);
        self.publish_round_request();
        self.round_seconds.record(started.elapsed());
    }
}

impl Handler<Envelope<Question>> for PartitionActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<Question>, _: &mut Context<Self>) {
        envelope.body.0(&self.state, self.router.now());
    }
}

impl Handler<Envelope<Audit>> for PartitionActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<Audit>, _: &mut Context<Self>) {
        envelope.body.answer(AuditReport::Partition(self.state.audit_report(self.router.now())));
    }
}

impl Handler<Envelope<Duplicate>> for PartitionActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<Duplicate>, _: &mut Context<Self>) {
        envelope
            .body
            .answer(State::Partition(Box::new(self.state.duplicate(&envelope.body.indexes))));
    }
}
