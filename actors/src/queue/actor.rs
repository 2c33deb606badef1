//! The messages of a Queue, and what it sends on.

use std::sync::Arc;

use actix::{Actor, Context, Handler};
use smallvec::SmallVec;

use super::state::{Change, Memories, Queue};
use crate::application::{Granted, Halt, Promoted};
use crate::audit::{Account, Audit};
use crate::duplicate::{Duplicate, State};
use crate::model::{Allocation, App, Stop, Tenancies, Time, batches};
use crate::partition::Offers;
use crate::runtime::{Letter, Post};

/// From the engine, before any message from these apps.
pub(crate) struct Admit(pub Vec<Arc<App>>);

/// From one of its apps.
pub(crate) struct Changes {
    pub app: Arc<App>,
    pub changes: SmallVec<[Change; 1]>,
    pub since: Option<Time>,
}

/// From the Partition: what one round gave this queue.
pub(crate) struct Grants(pub Tenancies);

/// From the Partition. They come this way so that they never overtake a grant.
pub(crate) struct Stops(pub SmallVec<[(Arc<Allocation>, Stop); 1]>);

/// To itself. It goes to the back of the mailbox, so all that came before it leaves as one batch.
struct Flush;

pub(crate) struct QueueActor {
    state: Queue,
    post: Arc<Post>,
    flush_on_its_way: bool,
}

impl Actor for QueueActor {
    type Context = Context<Self>;
}

impl QueueActor {
    pub fn new(state: Queue, post: Arc<Post>) -> Self {
        Self { state, post, flush_on_its_way: false }
    }

    fn flush_soon(&mut self) {
        if !std::mem::replace(&mut self.flush_on_its_way, true) {
            self.post.to_queue(self.state.id, Flush);
        }
    }
}

impl Handler<Letter<Admit>> for QueueActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Admit>, _: &mut Context<Self>) {
        letter.body.0.iter().for_each(|app| self.state.admit(app));
        self.flush_soon();
    }
}

impl Handler<Letter<Memories>> for QueueActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Memories>, _: &mut Context<Self>) {
        self.state.recall(letter.body);
    }
}

impl Handler<Letter<Changes>> for QueueActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Changes>, _: &mut Context<Self>) {
        for change in letter.body.changes {
            self.state.apply(&letter.body.app, change, letter.body.since);
        }
        self.flush_soon();
    }
}

impl Handler<Letter<Grants>> for QueueActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Grants>, _: &mut Context<Self>) {
        self.state.commit(&letter.body.0);
        for (app, batch) in batches(letter.body.0, |task| task.app.id) {
            self.post.to_app(app, Granted(batch));
        }
        self.flush_soon();
    }
}

impl Handler<Letter<Promoted>> for QueueActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Promoted>, _: &mut Context<Self>) {
        self.state.promote(&letter.body.0);
        self.post.to_app(letter.body.0.app.id, letter.body);
        self.flush_soon();
    }
}

impl Handler<Letter<Stops>> for QueueActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Stops>, _: &mut Context<Self>) {
        for (app, batch) in batches(letter.body.0, |(task, _)| task.app.id) {
            self.post.to_app(app, Halt(batch));
        }
    }
}

impl Handler<Letter<Flush>> for QueueActor {
    type Result = ();

    fn handle(&mut self, _letter: Letter<Flush>, _: &mut Context<Self>) {
        self.flush_on_its_way = false;
        self.post.journal().record([self.state.changed_event()]);
        let offers = self.state.take_offers();
        if !offers.is_empty() {
            self.post.to_partition(Offers(offers));
        }
    }
}

impl Handler<Letter<Audit>> for QueueActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Audit>, _: &mut Context<Self>) {
        letter.body.answer(Account::Queue(self.state.id, self.state.ledger().clone()));
    }
}

impl Handler<Letter<Duplicate>> for QueueActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Duplicate>, _: &mut Context<Self>) {
        letter.body.answer(State::Queue(Box::new(self.state.clone())));
    }
}
