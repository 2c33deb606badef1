//! The messages of a Node, and what it sends on.

use std::sync::Arc;

use actix::{Actor, Context, Handler};
use smallvec::SmallVec;

use super::state::{Machine, NodeOrder};
use crate::application::Lost;
use crate::audit::{Account, Audit};
use crate::model::{Cause, Tenancies, Tenancy, batches};
use crate::partition::{Freed, NodeChanged};
use crate::runtime::{Letter, Post};

/// From the Partition, which has claimed this room in the index.
pub(crate) struct Commit(pub Tenancies);

/// From an app, which has logged the releases.
pub(crate) struct Release(pub SmallVec<[(Tenancy, Cause); 1]>);

pub(crate) struct NodeActor {
    pub state: Machine,
    pub post: Arc<Post>,
}

impl Actor for NodeActor {
    type Context = Context<Self>;
}

impl Handler<Letter<NodeOrder>> for NodeActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<NodeOrder>, _: &mut Context<Self>) {
        let lost = self.state.obey(letter.body);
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
        self.state.commit(letter.body.0);
    }
}

impl Handler<Letter<Release>> for NodeActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Release>, _: &mut Context<Self>) {
        letter.body.0.iter().for_each(|(tenancy, _)| self.state.release(tenancy));
        // After the write, so that the Partition finds the room when it looks.
        self.post.to_partition(Freed(letter.body.0));
    }
}

impl Handler<Letter<Audit>> for NodeActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Audit>, _: &mut Context<Self>) {
        letter.body.answer(Account::Node(self.state.account()));
    }
}
