//! The messages of a Node, and what it sends on.

use std::sync::Arc;

use actix::{Actor, Context, Handler};
use smallvec::SmallVec;

use super::state::{NodeOrder, NodeState};
use crate::application::Lost;
use crate::audit::{Audit, AuditReport};
use crate::batcher;
use crate::duplicate::{Duplicate, State};
use crate::model::{
    Allocation, Cause, Measurement, Overcommit, TaskAttempt, TaskAttempts, batches,
};
use crate::partition::{Measured, NodeChanged};
use crate::runtime::{Envelope, Router};

/// From the Batcher. The Partition has claimed this room in the index.
pub(crate) struct Commit(pub TaskAttempts);

/// From the Batcher. Their apps have logged the releases.
pub(crate) struct Release(pub SmallVec<[(TaskAttempt, Cause); 1]>);

/// From the Partition, which has claimed guaranteed room for this task that was opportunistic.
pub(crate) struct Promote(pub Arc<Allocation>);

/// From the engine, with the partition's present terms.
#[derive(Clone, Debug)]
pub(crate) struct Sample(pub Measurement, pub Overcommit);

pub(crate) struct NodeActor {
    pub state: NodeState,
    pub router: Arc<Router>,
}

impl Actor for NodeActor {
    type Context = Context<Self>;
}

impl NodeActor {
    /// After any change to its tasks or itself.
    fn review_idle_resources(&mut self) {
        if let Some(measured) = self.state.write_idle_resources().filter(|measured| measured.grew) {
            self.router.to_partition(measured);
        }
    }
}

impl Handler<Envelope<Sample>> for NodeActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<Sample>, _: &mut Context<Self>) {
        let Sample(measurement, terms) = envelope.body;
        let overload = self.state.measure(measurement, terms, self.router.now());
        if let Some(measured) = self.state.write_idle_resources() {
            self.router.to_partition(Measured { overload, ..measured });
        }
    }
}

impl Handler<Envelope<Promote>> for NodeActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<Promote>, _: &mut Context<Self>) {
        self.state.promote(envelope.body.0);
        self.review_idle_resources();
    }
}

impl Handler<Envelope<NodeOrder>> for NodeActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<NodeOrder>, _: &mut Context<Self>) {
        let lost = self.state.obey(envelope.body);
        self.review_idle_resources();
        let (node, capacity) = (Arc::clone(&self.state.node), self.state.capacity());
        self.router.to_partition(NodeChanged { node, capacity });
        for (app, batch) in batches(lost, |task| task.app.id) {
            self.router.to_app(app, Lost(batch));
        }
    }
}

impl Handler<Envelope<Commit>> for NodeActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<Commit>, _: &mut Context<Self>) {
        self.state.commit(envelope.body.0, self.router.now());
        self.review_idle_resources();
    }
}

impl Handler<Envelope<Release>> for NodeActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<Release>, _: &mut Context<Self>) {
        envelope.body.0.iter().for_each(|(attempt, _)| self.state.release(attempt));
        self.review_idle_resources();
        // After the write, so that the Partition finds the room when it looks.
        batcher::report_freed(&self.router, envelope.body.0);
    }
}

impl Handler<Envelope<Audit>> for NodeActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<Audit>, _: &mut Context<Self>) {
        envelope.body.answer(AuditReport::Node(self.state.audit_report()));
    }
}

impl Handler<Envelope<Duplicate>> for NodeActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<Duplicate>, _: &mut Context<Self>) {
        envelope.body.answer(State::Node(self.state.duplicate(&envelope.body.indexes)));
    }
}
