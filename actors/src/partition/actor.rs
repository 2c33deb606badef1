//! The messages of a Partition, and what it sends on.

use std::sync::Arc;
use std::time::Instant;

use actix::{Actor, Context, Handler};
use metrics::{Counter, Histogram, Unit};

use super::actions::Round;
use super::actions::lend::pressure;
use super::audit_report::audit_report;
use super::round::RoundLimits;
use super::state::Partition;
use super::{input, round};
use crate::audit::AuditReport;
use crate::messages::{Decided, Inspection, Measured, RoundRequest, ToBatcher, ToPartition};
use crate::model::{Event, Time};
use crate::runtime::{Envelope, Router};

/// From the engine, between steps. It sends its own answer.
pub(crate) struct Question(pub Box<Query>);

type Query = dyn FnOnce(&Partition, Time) + Send;

pub(crate) struct PartitionActor {
    name: Arc<str>,
    state: Partition,
    router: Arc<Router>,
    placements: Counter,
    round_seconds: Histogram,
}

impl Actor for PartitionActor {
    type Context = Context<Self>;
}

impl PartitionActor {
    pub fn new(name: &str, state: Partition, router: Arc<Router>) -> Self {
        const PLACEMENTS: &str = "allotter_placements_total";
        const ROUND_SECONDS: &str = "allotter_round_seconds";
        metrics::describe_counter!(PLACEMENTS, "Tasks placed on nodes.");
        metrics::describe_histogram!(ROUND_SECONDS, Unit::Seconds, "Time that a round took.");
        let labels = [("partition", name.to_owned())];
        let placements = metrics::counter!(PLACEMENTS, &labels);
        let round_seconds = metrics::histogram!(ROUND_SECONDS, &labels);
        Self { name: name.into(), state, router, placements, round_seconds }
    }

    fn inspect(&self, inspection: Inspection, now: Time) {
        match inspection {
            Inspection::Audit(reply) => {
                reply.send(AuditReport::Partition(audit_report(&self.state, now)))
            }
            Inspection::Duplicate(indexes, reply) => {
                reply.send(Box::new(self.state.duplicate(&indexes)))
            }
        }
    }

    fn publish_round_request(&self) {
        let (round, exclusive) = (self.state.wants_round(), self.state.needs_exclusive_round());
        *self.router.round_requests.lock() =
            RoundRequest { round, exclusive, alarm: self.state.alarm() };
    }
}

fn send(router: &Router, placements: &Counter, decided: Decided) {
    placements.increment(decided.placed.len() as u64);
    if !decided.is_empty() {
        router.to_batcher(ToBatcher::Decided(decided));
    }
}

impl Handler<Envelope<ToPartition>> for PartitionActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<ToPartition>, _: &mut Context<Self>) {
        let now = self.router.now();
        self.state.accounting.set_time(now);
        match envelope.body {
            ToPartition::Offers(offers) => {
                for offer in offers {
                    input::offer(&mut self.state, offer, now);
                }
            }
            ToPartition::Adopt(adoption) => {
                self.router.to_batcher(ToBatcher::Adopted(input::adopt(&mut self.state, adoption)));
            }
            ToPartition::Freed(tasks) => {
                for (attempt, cause) in &tasks {
                    input::task_ended(&mut self.state, attempt, *cause);
                }
            }
            ToPartition::Stopping(attempts) => {
                for attempt in &attempts {
                    input::task_stopping(&mut self.state, attempt);
                }
            }
            ToPartition::NodeChanged { node, capacity } => {
                input::node_changed(&mut self.state, node, capacity)
            }
            ToPartition::WithheldChanged(node) => self.state.note_withheld_changed(node),
            ToPartition::Measured(Measured { node, fresh_until, grew, overload }) => {
                input::node_measured(&mut self.state, node, fresh_until, grew, now);
                if let Some(overload) = overload {
                    let mut round = Round::new(now);
                    pressure::relieve(&mut self.state, &mut round, overload);
                    send(&self.router, &self.placements, round.decided);
                }
            }
            ToPartition::Change(change) => input::change(&mut self.state, change, now),
            ToPartition::RunRound { size, exclusive } => {
                let started = Instant::now();
                let mut outlet = |decided| send(&self.router, &self.placements, decided);
                round::run(&mut self.state, RoundLimits { size, exclusive }, now, &mut outlet);
                self.round_seconds.record(started.elapsed());
            }
            ToPartition::Inspect(inspection) => return self.inspect(inspection, now),
        }
        let readings = self.state.accounting.take_readings();
        if !readings.is_empty() {
            self.router
                .events_out()
                .record([Event::Metered { partition: Arc::clone(&self.name), readings }]);
        }
        self.publish_round_request();
    }
}

impl Handler<Envelope<Question>> for PartitionActor {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<Question>, _: &mut Context<Self>) {
        let now = self.router.now();
        self.state.accounting.set_time(now);
        envelope.body.0(&self.state, now);
    }
}
