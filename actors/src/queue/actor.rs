//! The messages of a Queue, and what it sends on.

use std::sync::Arc;

use actix::{Actor, Context, Handler};
use smallvec::SmallVec;

use super::state::{Change, Queue, RecoveredQueue};
use crate::application::{Granted, Promoted, StopTasks};
use crate::audit::{Audit, AuditReport};
use crate::duplicate::{Duplicate, State};
use crate::model::{Allocation, App, Stop, TaskAttempts, Time, batches};
use crate::partition::Offers;
use crate::runtime::{Envelope, Router};

/// From the engine, before any message from these apps.
pub(crate) struct Admit(pub Vec<Arc<App>>);

/// From one of its apps.
pub(crate) struct Changes {
    pub app: Arc<App>,
    pub changes: SmallVec<[Change; 1]>,
    pub since: Option<Time>,
}

/// From the Partition: what one round gave this queue.
pub(crate) struct Grants(pub TaskAttempts);

/// From the Partition. They come this way so that they never overtake a grant.
pub(crate) struct Stops(pub SmallVec<[(Arc<Allocation>, Stop); 1]>);

/// To itself. It goes to the back of the mailbox, so all that came before it leaves as one batch.
struct Flush;

pub(crate) struct QueueActor {
    state: Queue,
    router: Arc<Router>,
    flush_on_its_way: bool,
}

impl Actor for QueueActor {
    type Context = Context<Self>;
}

impl QueueActor {
    pub fn new(state: Queue, router: Arc<Router>) -> Self {
        Self { state, router, flush_on_its_way: false }
    }

    fn flush_soon(&mut self) {
        if !std::mem::replace(&mut self.flush_on_its_way, true) {
            self.router.to_queue(self.state.id, Flush);
        }
    }
}

impl Handler<Envelope<Admit>> for QueueActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<Admit>, _: &mut Context<Self>) {
        envelope.body.0.iter().for_each(|app| self.state.admit(app));
        self.flush_soon();
    }
}

impl Handler<Envelope<RecoveredQueue>> for QueueActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<RecoveredQueue>, _: &mut Context<Self>) {
        self.state.recall(envelope.body);
    }
}

impl Handler<Envelope<Changes>> for QueueActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<Changes>, _: &mut Context<Self>) {
        for change in envelope.body.changes {
            self.state.apply(&envelope.body.app, change, envelope.body.since);
        }
        self.flush_soon();
    }
}

impl Handler<Envelope<Grants>> for QueueActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<Grants>, _: &mut Context<Self>) {
        self.state.commit(&envelope.body.0);
        for (app, batch) in batches(envelope.body.0, |task| task.app.id) {
            self.router.to_app(app, Granted(batch));
        }
        self.flush_soon();
    }
}

impl Handler<Envelope<Promoted>> for QueueActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<Promoted>, _: &mut Context<Self>) {
        self.state.promote(&envelope.body.0);
        self.router.to_app(envelope.body.0.app.id, envelope.body);
        self.flush_soon();
    }
}

impl Handler<Envelope<Stops>> for QueueActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<Stops>, _: &mut Context<Self>) {
        for (app, batch) in batches(envelope.body.0, |(task, _)| task.app.id) {
            self.router.to_app(app, StopTasks(batch));
        }
    }
}

impl Handler<Envelope<Flush>> for QueueActor {
    type Result = ();

    fn handle(&mut self, _letter: Envelope<Flush>, _: &mut Context<Self>) {
        self.flush_on_its_way = false;
        self.router.events_out().record([self.state.changed_event()]);
        let offers = self.state.take_offers();
        if !offers.is_empty() {
            self.router.to_partition(Offers(offers));
        }
    }
}

impl Handler<Envelope<Audit>> for QueueActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<Audit>, _: &mut Context<Self>) {
        envelope.body.answer(AuditReport::Queue(self.state.id, self.state.usage().clone()));
    }
}

impl Handler<Envelope<Duplicate>> for QueueActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<Duplicate>, _: &mut Context<Self>) {
        envelope.body.answer(State::Queue(Box::new(self.state.clone())));
    }
}
