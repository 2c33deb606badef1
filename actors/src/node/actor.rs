//! The messages of a Node, and what it sends on.

use std::sync::Arc;

use actix::{Actor, Context, Handler};
use smallvec::SmallVec;

use super::state::{Machine, NodeOrder};
use crate::application::Lost;
use crate::audit::{Account, Audit};
use crate::courier;
use crate::duplicate::{Duplicate, State};
use crate::model::{Allocation, Cause, Measurement, Overcommit, Tenancies, Tenancy, batches};
use crate::partition::{Measured, NodeChanged};
use crate::runtime::{Letter, Post};

/// From the Courier. The Partition has claimed this room in the index.
pub(crate) struct Commit(pub Tenancies);

/// From the Courier. Their apps have logged the releases.
pub(crate) struct Release(pub SmallVec<[(Tenancy, Cause); 1]>);

/// From the Partition, which has claimed guaranteed room for this task that was opportunistic.
pub(crate) struct Promote(pub Arc<Allocation>);

/// From the engine, with the partition's present terms.
#[derive(Clone, Debug)]
pub(crate) struct Sample(pub Measurement, pub Overcommit);

pub(crate) struct NodeActor {
    pub state: Machine,
    pub post: Arc<Post>,
}

impl Actor for NodeActor {
    type Context = Context<Self>;
}

impl NodeActor {
    /// After any change to its tasks or itself.
    fn review_idle_room(&mut self) {
        if let Some(measured) = self.state.write_idle_room().filter(|measured| measured.grew) {
            self.post.to_partition(measured);
        }
    }
}

impl Handler<Letter<Sample>> for NodeActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Sample>, _: &mut Context<Self>) {
        let Sample(measurement, terms) = letter.body;
        let overload = self.state.measure(measurement, terms, self.post.now());
        if let Some(measured) = self.state.write_idle_room() {
            self.post.to_partition(Measured { overload, ..measured });
        }
    }
}

impl Handler<Letter<Promote>> for NodeActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Promote>, _: &mut Context<Self>) {
        self.state.promote(letter.body.0);
        self.review_idle_room();
    }
}

impl Handler<Letter<NodeOrder>> for NodeActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<NodeOrder>, _: &mut Context<Self>) {
        let lost = self.state.obey(letter.body);
        self.review_idle_room();
        let (node, capacity) = (Arc::clone(&self.state.node), self.state.capacity());
        self.post.to_partition(NodeChanged { node, capacity });
        for (app, batch) in batches(lost, |task| task.app.id) {
            self.post.to_app(app, Lost(batch));
        }
    }
}

impl Handler<Letter<Commit>> for NodeActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Commit>, _: &mut Context<Self>) {
        self.state.commit(letter.body.0, self.post.now());
        self.review_idle_room();
    }
}

impl Handler<Letter<Release>> for NodeActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Release>, _: &mut Context<Self>) {
        letter.body.0.iter().for_each(|(tenancy, _)| self.state.release(tenancy));
        self.review_idle_room();
        // After the write, so that the Partition finds the room when it looks.
        courier::hand_in(&self.post, letter.body.0);
    }
}

impl Handler<Letter<Audit>> for NodeActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Audit>, _: &mut Context<Self>) {
        letter.body.answer(Account::Node(self.state.account()));
    }
}

impl Handler<Letter<Duplicate>> for NodeActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Duplicate>, _: &mut Context<Self>) {
        letter.body.answer(State::Node(self.state.duplicate(&letter.body.indexes)));
    }
}
