//! The messages of a Partition, and what it sends on.

use std::sync::Arc;
use std::time::Instant;

use actix::{Actor, Context, Handler};
use crossbeam::channel::Sender;
use metrics::{Counter, Histogram, Unit};

use super::state::{Offer, Partition};
use crate::audit::{Account, Audit};
use crate::model::{AppId, Blocker, DecisionKind, Node, Resources, Seq, Tenancies, Tenancy};
use crate::node::Commit;
use crate::queue::Grants;
use crate::runtime::{Letter, Post};

/// From a Queue.
pub(crate) struct Offers(pub Vec<Offer>);

/// From a Node, after it has given this room back to the index.
pub(crate) struct Freed(pub Tenancies);

/// From a Node, after it has written the change to the index. With no capacity, it has left.
pub(crate) struct NodeChanged {
    pub node: Arc<Node>,
    pub capacity: Option<Box<Resources>>,
}

/// From the engine, when all earlier input has arrived.
pub(crate) struct Round {
    pub size: usize,
}

/// From the engine: why do these apps wait?
pub(crate) struct Explain(pub Vec<AppId>, pub Sender<Vec<Option<Blocker>>>);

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

    fn request_round(&self) {
        self.post.set_wants_round(self.state.wants_round());
    }
}

impl Handler<Letter<Offers>> for PartitionActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Offers>, _: &mut Context<Self>) {
        letter.body.0.into_iter().for_each(|offer| self.state.offer(offer));
        self.request_round();
    }
}

impl Handler<Letter<Freed>> for PartitionActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Freed>, _: &mut Context<Self>) {
        letter.body.0.iter().for_each(|tenancy| self.state.freed(tenancy));
        self.request_round();
    }
}

impl Handler<Letter<NodeChanged>> for PartitionActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<NodeChanged>, _: &mut Context<Self>) {
        self.state.node_changed(letter.body.node, letter.body.capacity);
        self.request_round();
    }
}

impl Handler<Letter<Round>> for PartitionActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Round>, _: &mut Context<Self>) {
        let started = Instant::now();
        let placed = self.state.round(letter.body.size);
        self.placements.increment(placed.len() as u64);
        let decisions = placed.iter().cloned().map(DecisionKind::Placed);
        let first = self.post.journal().decide(self.post.now(), decisions);
        let tenancy = |(allocation, seq)| Tenancy { placement: Seq(seq), allocation };
        let granted: Vec<_> = placed.into_iter().zip(first.0..).map(tenancy).collect();
        // Nodes first, so that a commit is always ahead of the app's release.
        for (node, batch) in Tenancy::batches(granted.iter().cloned(), |task| task.node.id) {
            self.post.to_node(node, Commit(batch));
        }
        for (queue, batch) in Tenancy::batches(granted, |task| task.app.queue_id) {
            self.post.to_queue(queue, Grants(batch));
        }
        self.round_seconds.record(started.elapsed());
        self.request_round();
    }
}

impl Handler<Letter<Explain>> for PartitionActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Explain>, _: &mut Context<Self>) {
        let Explain(apps, reply) = letter.body;
        reply.send(self.state.blockers(&apps)).expect("the engine waits for the answer");
    }
}

impl Handler<Letter<Audit>> for PartitionActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Audit>, _: &mut Context<Self>) {
        letter.body.answer(Account::Partition(self.state.account()));
    }
}
