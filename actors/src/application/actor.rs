//! The messages of an Application, and what it sends on.

use std::sync::Arc;

use actix::{Actor, Context, Handler};
use smallvec::SmallVec;

use super::state::{Application, Effects, Instruction};
use crate::audit::{Account, Audit};
use crate::courier::Releases;
use crate::duplicate::{Duplicate, State};
use crate::model::{Allocation, Event, Stop, Tenancies};
use crate::partition::Stopping;
use crate::queue::Changes;
use crate::runtime::{Letter, Post};

/// From the engine: all that one step has for this app.
pub(crate) struct Instructions(pub SmallVec<[Instruction; 1]>);

/// From its Queue: the room is claimed and the quota charged.
pub(crate) struct Granted(pub Tenancies);

/// From its Queue: the Partition evicts these tasks, or their time is up.
pub(crate) struct Halt(pub SmallVec<[(Arc<Allocation>, Stop); 1]>);

/// From its Queue: this task is no longer opportunistic.
pub(crate) struct Promoted(pub Arc<Allocation>);

/// From a Node that has been removed.
pub(crate) struct Lost(pub Tenancies);

pub(crate) struct ApplicationActor {
    pub state: Application,
    pub post: Arc<Post>,
}

impl Actor for ApplicationActor {
    type Context = Context<Self>;
}

impl ApplicationActor {
    fn send(&self, effects: Effects) {
        let (app, post) = (&self.state.app, &self.post);
        if !effects.decisions.is_empty() {
            post.journal().decide(post.now(), effects.decisions);
        }
        for task in effects.dropped {
            post.journal().record([Event::TaskDropped { app: Arc::clone(app), task }]);
        }
        if let Some(outcome) = effects.outcome {
            let ended = Event::AppEnded { app: Arc::clone(app), at: post.now(), outcome };
            post.journal().record([ended]);
        }
        if !effects.stopping.is_empty() {
            post.to_partition(Stopping(effects.stopping));
        }
        if !effects.released.is_empty() {
            post.to_courier(Releases(effects.released));
        }
        if !effects.changes.is_empty() {
            post.to_queue(
                app.queue_id,
                Changes { app: Arc::clone(app), changes: effects.changes, since: effects.since },
            );
        }
    }
}

impl Handler<Letter<Instructions>> for ApplicationActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Instructions>, _: &mut Context<Self>) {
        let effects = self.state.instruct(letter.body.0, self.post.now());
        self.send(effects);
    }
}

impl Handler<Letter<Granted>> for ApplicationActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Granted>, _: &mut Context<Self>) {
        self.state.grant(letter.body.0, self.post.now());
    }
}

impl Handler<Letter<Promoted>> for ApplicationActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Promoted>, _: &mut Context<Self>) {
        self.state.promote(letter.body.0);
    }
}

impl Handler<Letter<Halt>> for ApplicationActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Halt>, _: &mut Context<Self>) {
        let effects = self.state.stop_all(letter.body.0, self.post.now());
        self.send(effects);
    }
}

impl Handler<Letter<Lost>> for ApplicationActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Lost>, _: &mut Context<Self>) {
        let effects = self.state.lose(letter.body.0, self.post.now());
        self.send(effects);
    }
}

impl Handler<Letter<Audit>> for ApplicationActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Audit>, _: &mut Context<Self>) {
        letter.body.answer(Account::App(self.state.account()));
    }
}

impl Handler<Letter<Duplicate>> for ApplicationActor {
    type Result = ();

    fn handle(&mut self, letter: Letter<Duplicate>, _: &mut Context<Self>) {
        letter.body.answer(State::App(self.state.clone()));
    }
}
