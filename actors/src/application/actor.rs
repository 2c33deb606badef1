//! The messages of an Application, and what it sends on.

use std::sync::Arc;

use actix::{Actor, Context, Handler};
use smallvec::SmallVec;

use super::state::{Application, Effects, Instruction};
use crate::audit::{Audit, AuditReport};
use crate::batcher::Releases;
use crate::duplicate::{Duplicate, State};
use crate::model::{Allocation, Event, Stop, TaskAttempts};
use crate::partition::Stopping;
use crate::queue::Changes;
use crate::runtime::{Envelope, Router};

/// From the engine: all that one step has for this app.
pub(crate) struct Instructions(pub SmallVec<[Instruction; 1]>);

/// From its Queue: the room is claimed and the quota charged.
pub(crate) struct Granted(pub TaskAttempts);

/// From its Queue: the Partition evicts these tasks, or their time is up.
pub(crate) struct StopTasks(pub SmallVec<[(Arc<Allocation>, Stop); 1]>);

/// From its Queue: this task is no longer opportunistic.
pub(crate) struct Promoted(pub Arc<Allocation>);

/// From a Node that has been removed.
pub(crate) struct Lost(pub TaskAttempts);

pub(crate) struct ApplicationActor {
    pub state: Application,
    pub router: Arc<Router>,
}

impl Actor for ApplicationActor {
    type Context = Context<Self>;
}

impl ApplicationActor {
    fn send(&self, effects: Effects) {
        let (app, router) = (&self.state.app, &self.router);
        if !effects.decisions.is_empty() {
            router.events_out().decide(router.now(), effects.decisions);
        }
        for task in effects.dropped {
            router.events_out().record([Event::TaskDropped { app: Arc::clone(app), task }]);
        }
        if let Some(outcome) = effects.outcome {
            let ended = Event::AppEnded { app: Arc::clone(app), at: router.now(), outcome };
            router.events_out().record([ended]);
        }
        if !effects.stopping.is_empty() {
            router.to_partition(Stopping(effects.stopping));
        }
        if !effects.released.is_empty() {
            router.to_batcher(Releases(effects.released));
        }
        if !effects.changes.is_empty() {
            router.to_queue(
                app.queue_id,
                Changes { app: Arc::clone(app), changes: effects.changes, since: effects.since },
            );
        }
    }
}

impl Handler<Envelope<Instructions>> for ApplicationActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<Instructions>, _: &mut Context<Self>) {
        let effects = self.state.instruct(envelope.body.0, self.router.now());
        self.send(effects);
    }
}

impl Handler<Envelope<Granted>> for ApplicationActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<Granted>, _: &mut Context<Self>) {
        self.state.grant(envelope.body.0, self.router.now());
    }
}

impl Handler<Envelope<Promoted>> for ApplicationActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<Promoted>, _: &mut Context<Self>) {
        self.state.promote(envelope.body.0);
    }
}

impl Handler<Envelope<StopTasks>> for ApplicationActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<StopTasks>, _: &mut Context<Self>) {
        let effects = self.state.stop_all(envelope.body.0, self.router.now());
        self.send(effects);
    }
}

impl Handler<Envelope<Lost>> for ApplicationActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<Lost>, _: &mut Context<Self>) {
        let effects = self.state.lose(envelope.body.0, self.router.now());
        self.send(effects);
    }
}

impl Handler<Envelope<Audit>> for ApplicationActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<Audit>, _: &mut Context<Self>) {
        envelope.body.answer(AuditReport::App(self.state.audit_report()));
    }
}

impl Handler<Envelope<Duplicate>> for ApplicationActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<Duplicate>, _: &mut Context<Self>) {
        envelope.body.answer(State::App(self.state.clone()));
    }
}
