//! The messages of a Partition, and what it sends on.

use std::sync::Arc;
use std::time::Instant;

use actix::{Actor, Context, Handler};
use metrics::{Counter, Histogram, Unit};

use super::adoption::Adoption;
use super::lending::Overload;
use super::round::Decided;
use super::state::{Offer, Partition, Reshape};
use crate::audit::{Account, Audit};
use crate::courier;
use crate::duplicate::{Duplicate, State};
use crate::model::{Cause, Node, NodeId, Resources, Tenancy, Time};
use crate::runtime::{Letter, Post, Wishes};

/// From the engine after a restart, once the nodes have joined.
pub(crate) struct Adopt(pub Adoption);

/// From a Queue.
pub(crate) struct Offers(pub Vec<Offer>);

/// From Nodes, after they have given this room back to the index.
pub(crate) struct Freed(pub Vec<(Tenancy, Cause)>);

/// From an app that has told these tasks to stop for a reason of its own.
pub(crate) struct Stopping(pub Vec<Tenancy>);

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

/// From the engine, when all earlier input has arrived. It is `calm` if no later input has begun.
pub(crate) struct Round {
    pub size: usize,
    pub calm: bool,
}

/// From the engine, between steps. It sends its own answer.
pub(crate) struct Question(pub Box<Enquiry>);

type Enquiry = dyn FnOnce(&Partition, Time) + Send;

pub(crate) struct PartitionActor {
    state: Partition,
    post: Arc<Post>,
    placements: Counter,
    round_seconds: Histogram,
}

impl Actor for PartitionActor {
    type Context = Context<Self>;
}

impl PartitionActor {
    pub fn new(name: &str, state: Partition, post: Arc<Post>) -> Self {
        const PLACEMENTS: &str = "allotter_placements_total";
        const ROUND_SECONDS: &str = "allotter_round_seconds";
        metrics::describe_counter!(PLACEMENTS, "Tasks placed on nodes.");
        metrics::describe_histogram!(ROUND_SECONDS, Unit::Seconds, "Time that a round took.");
        let labels = [("partition", name.to_owned())];
        let placements = metrics::counter!(PLACEMENTS, &labels);
        let round_seconds = metrics::histogram!(ROUND_SECONDS, &labels);
        Self { state, post, placements, round_seconds }
    }

    fn change(&mut self, change: impl FnOnce(&mut Partition, Time)) {
        change(&mut self.state, self.post.now());
        self.tell_wishes();
    }

    fn tell_wishes(&self) {
        let (round, calm) = (self.state.wants_round(), self.state.is_contended());
        *self.post.wishes.lock() = Wishes { round, calm, alarm: self.state.alarm() };
    }
}

fn send(post: &Post, placements: &Counter, decided: Decided) {
    placements.increment(decided.placed.len() as u64);
    if !decided.is_empty() {
        post.to_courier(decided);
    }
}

impl Handler<Letter<Offers>> for PartitionActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Offers>, _: &mut Context<Self>) {
        self.change(|state, now| {
            letter.body.0.into_iter().for_each(|offer| state.offer(offer, now))
        });
    }
}

impl Handler<Letter<Adopt>> for PartitionActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Adopt>, _: &mut Context<Self>) {
        let mut adopted = Vec::new();
        self.change(|state, _| adopted = state.adopt(letter.body.0));
        courier::grant(&self.post, adopted);
    }
}

impl Handler<Letter<Freed>> for PartitionActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Freed>, _: &mut Context<Self>) {
        self.change(|state, now| {
            letter.body.0.iter().for_each(|(tenancy, cause)| state.freed(tenancy, *cause, now))
        });
    }
}

impl Handler<Letter<Stopping>> for PartitionActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Stopping>, _: &mut Context<Self>) {
        self.change(|state, _| letter.body.0.iter().for_each(|tenancy| state.stopping(tenancy)));
    }
}

impl Handler<Letter<NodeChanged>> for PartitionActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<NodeChanged>, _: &mut Context<Self>) {
        let NodeChanged { node, capacity } = letter.body;
        self.change(|state, _| state.node_changed(node, capacity));
    }
}

impl Handler<Letter<Measured>> for PartitionActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Measured>, _: &mut Context<Self>) {
        let Measured { node, fresh_until, grew, overload } = letter.body;
        let mut decided = None;
        self.change(|state, now| {
            state.measured(node, fresh_until, grew, now);
            decided = overload.map(|overload| state.relieve(overload));
        });
        decided.into_iter().for_each(|decided| send(&self.post, &self.placements, decided));
    }
}

impl Handler<Letter<Reshape>> for PartitionActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Reshape>, _: &mut Context<Self>) {
        self.change(|state, now| state.reshape(letter.body, now));
    }
}

impl Handler<Letter<Round>> for PartitionActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Round>, _: &mut Context<Self>) {
        let (started, Round { size, calm }) = (Instant::now(), letter.body);
        let mut outlet = |decided| send(&self.post, &self.placements, decided);
        self.state.round(self.post.now(), size, calm, &mut outlet);
        self.tell_wishes();
        self.round_seconds.record(started.elapsed());
    }
}

impl Handler<Letter<Question>> for PartitionActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Question>, _: &mut Context<Self>) {
        letter.body.0(&self.state, self.post.now());
    }
}

impl Handler<Letter<Audit>> for PartitionActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Audit>, _: &mut Context<Self>) {
        letter.body.answer(Account::Partition(self.state.account(self.post.now())));
    }
}

impl Handler<Letter<Duplicate>> for PartitionActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Duplicate>, _: &mut Context<Self>) {
        letter.body.answer(State::Partition(Box::new(self.state.duplicate(&letter.body.indexes))));
    }
}
