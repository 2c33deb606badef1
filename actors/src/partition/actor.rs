//! The messages of a Partition, and what it sends on.

use std::sync::Arc;
use std::time::Instant;

use actix::{Actor, Context, Handler};
use metrics::{Counter, Histogram, Unit};
use smallvec::SmallVec;

use super::adoption::Adoption;
use super::lending::Overload;
use super::round::Decided;
use super::state::{Offer, Partition, Reshape};
use crate::application::Promoted;
use crate::audit::{Account, Audit};
use crate::duplicate::{Duplicate, State};
use crate::model::{Cause, DecisionKind, Node, NodeId, Resources, Seq, Tenancy, Time, batches};
use crate::node::{Commit, Promote};
use crate::queue::{Grants, Stops};
use crate::runtime::{Letter, Post, Wishes};

/// From the engine after a restart, once the nodes have joined.
pub(crate) struct Adopt(pub Adoption);

/// From a Queue.
pub(crate) struct Offers(pub Vec<Offer>);

/// From a Node, after it has given this room back to the index.
pub(crate) struct Freed(pub SmallVec<[(Tenancy, Cause); 1]>);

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
        let (round, calm) = (self.state.wants_round(), self.state.is_contended());
        *self.post.wishes.lock() = Wishes { round, calm, alarm: self.state.alarm() };
    }

    /// In this order, so that a commit is ahead of its release.
    fn grant(&self, granted: Vec<Tenancy>) {
        for (node, batch) in batches(granted.iter().cloned(), |task| task.node.id) {
            self.post.to_node(node, Commit(batch));
        }
        for (queue, batch) in batches(granted, |task| task.app.queue_id) {
            self.post.to_queue(queue, Grants(batch));
        }
    }

    fn send(&self, Decided { promoted, placed, stops }: Decided) {
        self.post
            .journal()
            .decide(self.post.now(), promoted.iter().cloned().map(DecisionKind::Promoted));
        for task in promoted {
            self.post.to_node(task.node.id, Promote(Arc::clone(&task)));
            self.post.to_queue(task.app.queue_id, Promoted(task));
        }
        let decisions =
            placed.iter().map(|(_, allocation)| DecisionKind::Placed(Arc::clone(allocation)));
        let first = self.post.journal().decide(self.post.now(), decisions);
        let tenancy =
            |((tenant, allocation), seq)| Tenancy { placement: Seq(seq), tenant, allocation };
        // In this order, so that a grant is ahead of its stop.
        self.grant(placed.into_iter().zip(first.0..).map(tenancy).collect());
        for (queue, batch) in batches(stops, |(task, _)| task.app.queue_id) {
            self.post.to_queue(queue, Stops(batch));
        }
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
        self.grant(adopted);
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
        decided.into_iter().for_each(|decided| self.send(decided));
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
        let started = Instant::now();
        let mut decided = Decided::default();
        self.change(|state, now| decided = state.round(now, letter.body.size, letter.body.calm));
        self.placements.increment(decided.placed.len() as u64);
        self.send(decided);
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
