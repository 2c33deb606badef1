//! The messages of an Application, and what it sends on.

use std::sync::Arc;

use actix::{Actor, Context, Handler};

use super::state::{Application, Effects};
use crate::audit::AuditReport;
use crate::messages::{Inspection, ToApp, ToBatcher, ToPartition, ToQueue};
use crate::model::{Event, LastRun};
use crate::runtime::{Envelope, Router};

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
        if let Some(task) = effects.cancelled {
            router.events_out().record([Event::TaskCancelled { app: Arc::clone(app), task }]);
        }
        if !effects.decisions.is_empty() {
            router.events_out().decide(router.now(), effects.decisions);
        }
        for task in effects.dropped {
            router.events_out().record([Event::TaskDropped { app: Arc::clone(app), task }]);
        }
        if effects.failing {
            router.events_out().record([Event::AppFailing(Arc::clone(app))]);
        }
        for LastRun { task, disposition: was, incident, .. } in effects.requeued {
            let (app, at) = (Arc::clone(app), router.now());
            router.events_out().record([Event::TaskRequeued { app, task, at, was, incident }]);
        }
        if effects.no_longer_failing {
            router.events_out().record([Event::AppNoLongerFailing(Arc::clone(app))]);
        }
        if let Some(outcome) = effects.outcome {
            let ended = Event::AppEnded { app: Arc::clone(app), at: router.now(), outcome };
            router.events_out().record([ended]);
        }
        if !effects.stopping.is_empty() {
            router.to_partition(ToPartition::Stopping(effects.stopping));
        }
        if !effects.released.is_empty() {
            router.to_batcher(ToBatcher::Releases(effects.released));
        }
        if !effects.changes.is_empty() {
            router.to_queue(
                app.queue_id,
                ToQueue::Changes {
                    app: Arc::clone(app),
                    changes: effects.changes,
                    since: effects.since,
                },
            );
        }
    }
}

impl Handler<Envelope<ToApp>> for ApplicationActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<ToApp>, _: &mut Context<Self>) {
        let now = self.router.now();
        match envelope.body {
            ToApp::Instructions(instructions) => {
                let effects = self.state.instruct(instructions, now);
                self.send(effects);
            }
            ToApp::Granted(attempts) => {
                if self.state.grant(attempts, now) {
                    let started = Event::AppStarted(Arc::clone(&self.state.app));
                    self.router.events_out().record([started]);
                }
            }
            ToApp::Promoted(allocation) => self.state.promote(allocation),
            ToApp::StopTasks(stops) => {
                let effects = self.state.stop_all(stops, now);
                self.send(effects);
            }
            ToApp::DropPlaceholders(tasks) => {
                let effects = self.state.drop_placeholders(tasks, now);
                self.send(effects);
            }
            ToApp::Lost(attempts) => {
                let effects = self.state.lose(attempts, now);
                self.send(effects);
            }
            ToApp::Describe(reply) => reply.send(self.state.progress()),
            ToApp::CheckRequeue(tasks, reply) => reply.send(self.state.check_requeue(&tasks)),
            ToApp::Inspect(Inspection::Audit(reply)) => {
                reply.send(AuditReport::App(self.state.audit_report()));
            }
            ToApp::Inspect(Inspection::Duplicate(_, reply)) => {
                reply.send(Box::new(self.state.clone()));
            }
        }
    }
}
