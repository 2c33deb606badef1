//! Carries tasks to and from their Nodes in batches, and logs what the Partition decides. It runs
//! beside the other actors, so a round need not pause for either. It keeps nothing between steps.

use std::sync::Arc;

use actix::{Actor, Context, Handler};

use super::{Envelope, Router};
use crate::messages::{Decided, Placed, ToApp, ToBatcher, ToNode, ToQueue};
use crate::model::{Cause, DecisionKind, Seq, TaskAttempt, batches};

pub(crate) struct Batcher {
    router: Arc<Router>,
    decided: Decided,
    released: Vec<(TaskAttempt, Cause)>,
    flush_on_its_way: bool,
}

impl Actor for Batcher {
    type Context = Context<Self>;
}

impl Batcher {
    pub fn new(router: Arc<Router>) -> Self {
        Self { router, decided: Decided::default(), released: Vec::new(), flush_on_its_way: false }
    }

    fn flush_soon(&mut self) {
        if !std::mem::replace(&mut self.flush_on_its_way, true) {
            self.router.to_batcher(ToBatcher::Flush);
        }
    }

    fn add_decided(&mut self, Decided { mut promoted, mut placed, stops, mut dropped }: Decided) {
        // Promotions, placements and stops are logged in that order, which merging must not change.
        if !self.decided.stops.is_empty() || !promoted.is_empty() {
            deliver(&self.router, std::mem::take(&mut self.decided));
        }
        self.decided.promoted.append(&mut promoted);
        self.decided.placed.append(&mut placed);
        self.decided.stops = stops;
        self.decided.dropped.append(&mut dropped);
        self.flush_soon();
    }

    fn flush(&mut self) {
        self.flush_on_its_way = false;
        deliver(&self.router, std::mem::take(&mut self.decided));
        let released = batches(std::mem::take(&mut self.released), |(task, _)| task.node_id);
        self.router.to_nodes(released.map(|(node, batch)| (node, ToNode::Release(batch))));
    }
}

fn deliver(router: &Router, Decided { promoted, placed, stops, dropped }: Decided) {
    router.events_out().decide(router.now(), promoted.iter().cloned().map(DecisionKind::Promoted));
    for task in promoted {
        router.to_node(task.node.id, ToNode::Promote(Arc::clone(&task)));
        router.to_queue(task.app.queue_id, ToQueue::Promoted(task));
    }
    let decisions = placed.iter().map(|task| DecisionKind::Placed(Arc::clone(&task.allocation)));
    let first = router.events_out().decide(router.now(), decisions);
    let attempt = |(Placed { running_task, node_id, allocation }, seq)| TaskAttempt {
        placement: Seq(seq),
        running_task,
        node_id,
        allocation,
    };
    // Grants go first, so that an app has a task before it is told to stop it.
    grant(router, placed.into_iter().zip(first.0..).map(attempt).collect());
    for (queue, batch) in batches(stops, |(task, _)| task.app.queue_id) {
        router.to_queue(queue, ToQueue::Stops(batch));
    }
    for (app, tasks) in dropped {
        router.to_app(app, ToApp::DropPlaceholders(tasks));
    }
}

/// Nodes are told before Queues, so that a Node has a task before its app can release it.
fn grant(router: &Router, granted: Vec<TaskAttempt>) {
    let commits = batches(granted.iter().cloned(), |task| task.node_id);
    router.to_nodes(commits.map(|(node, batch)| (node, ToNode::Commit(batch))));
    for (queue, batch) in batches(granted, |task| task.app.queue_id) {
        router.to_queue(queue, ToQueue::Grants(batch));
    }
}

impl Handler<Envelope<ToBatcher>> for Batcher {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<ToBatcher>, _: &mut Context<Self>) {
        match envelope.body {
            ToBatcher::Decided(decided) => self.add_decided(decided),
            ToBatcher::Adopted(attempts) => grant(&self.router, attempts),
            ToBatcher::Releases(released) => {
                self.released.extend(released);
                self.flush_soon();
            }
            ToBatcher::CollectFreed => self.router.collect_freed(),
            ToBatcher::Flush => self.flush(),
        }
    }
}
