//! Hands a Queue its messages, and sends on what comes out.

use std::sync::Arc;

use actix::{Actor, Context, Handler};

use super::state::Queue;
use crate::audit::AuditReport;
use crate::messages::{Inspection, ToApp, ToPartition, ToQueue};
use crate::model::{Time, batches};
use crate::runtime::{Envelope, Router};

pub(crate) struct QueueActor {
    state: Queue,
    router: Arc<Router>,
    flush_on_its_way: bool,
    /// The alarm that the router has for this queue.
    alarm: Option<Time>,
}

impl Actor for QueueActor {
    type Context = Context<Self>;
}

impl QueueActor {
    pub fn new(state: Queue, router: Arc<Router>) -> Self {
        let mut actor = Self { state, router, flush_on_its_way: false, alarm: None };
        actor.publish_alarm();
        actor
    }

    fn publish_alarm(&mut self) {
        let alarm = self.state.alarm();
        if alarm != self.alarm {
            self.router.move_queue_alarm(self.state.id, self.alarm, alarm);
            self.alarm = alarm;
        }
    }

    fn flush_soon(&mut self) {
        if !std::mem::replace(&mut self.flush_on_its_way, true) {
            self.router.to_queue(self.state.id, ToQueue::Flush);
        }
    }

    fn flush(&mut self) {
        self.flush_on_its_way = false;
        self.router.events_out().record([self.state.changed_event()]);
        self.publish_alarm();
        let offers = self.state.take_offers();
        if !offers.is_empty() {
            self.router.to_partition(ToPartition::Offers(offers));
        }
    }
}

impl Handler<Envelope<ToQueue>> for QueueActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<ToQueue>, _: &mut Context<Self>) {
        match envelope.body {
            ToQueue::Admit(apps) => {
                for app in &apps {
                    self.state.admit(app);
                }
                self.flush_soon();
            }
            ToQueue::Recovered(recovered) => self.state.restore(*recovered),
            ToQueue::Changes { app, changes, since } => {
                self.state.apply(&app, changes, since, self.router.now());
                self.flush_soon();
            }
            ToQueue::Grants(attempts) => {
                for (app, batch) in batches(attempts, |task| task.app.id) {
                    self.state.commit(&batch);
                    self.router.to_app(app, ToApp::Granted(batch));
                }
                self.flush_soon();
            }
            ToQueue::Promoted(allocation) => {
                self.state.promote(&allocation);
                self.router.to_app(allocation.app.id, ToApp::Promoted(allocation));
                self.flush_soon();
            }
            ToQueue::Stops(stops) => {
                for (app, batch) in batches(stops, |(task, _)| task.app.id) {
                    self.router.to_app(app, ToApp::StopTasks(batch));
                }
            }
            ToQueue::Alarm => {
                self.state.end_delays(self.router.now());
                self.flush_soon();
            }
            ToQueue::Explain { app, task, position, reply } => {
                if let Some(withheld) = self.state.explain(app, task) {
                    reply.send((position, withheld));
                }
            }
            ToQueue::Flush => self.flush(),
            ToQueue::Inspect(Inspection::Audit(reply)) => {
                let (usage, withheld) = (self.state.usage().clone(), self.state.withheld_counts());
                reply.send(AuditReport::Queue(self.state.id, usage, withheld));
            }
            ToQueue::Inspect(Inspection::Duplicate(_, reply)) => {
                reply.send(Box::new(self.state.clone()));
            }
        }
    }
}
