//! Carries tasks to and from their Nodes in batches, and logs what the Partition decides. It runs
//! beside the other actors, so a round need not pause for either. It keeps nothing between steps.

use std::sync::Arc;

use actix::{Actor, Context, Handler};
use smallvec::SmallVec;

use crate::application::Promoted;
use crate::model::{Cause, DecisionKind, Seq, TaskAttempt, batches};
use crate::node::{Commit, Promote, Release};
use crate::partition::{Decided, Freed};
use crate::queue::{Grants, Stops};
use crate::runtime::{Envelope, Router};

/// So many are told to the Partition without waiting for more, so that it works meanwhile.
const FREED_PER_MESSAGE: usize = 1024;

/// From an app, which has logged them.
pub(crate) struct Releases(pub SmallVec<[(TaskAttempt, Cause); 1]>);

/// From the Node that put the first tasks in [`Router::freed`]. Those that are due to run go first.
struct Collect;

/// To itself. It goes to the back of the mailbox, so all that came before it leaves together.
struct Flush;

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
            self.router.to_batcher(Flush);
        }
    }
}

fn deliver(router: &Router, Decided { promoted, placed, stops }: Decided) {
    router.events_out().decide(router.now(), promoted.iter().cloned().map(DecisionKind::Promoted));
    for task in promoted {
        router.to_node(task.node.id, Promote(Arc::clone(&task)));
        router.to_queue(task.app.queue_id, Promoted(task));
    }
    let decisions = placed.iter().map(|(_, task)| DecisionKind::Placed(Arc::clone(task)));
    let first = router.events_out().decide(router.now(), decisions);
    let attempt = |((running_task, allocation), seq)| TaskAttempt {
        placement: Seq(seq),
        running_task,
        allocation,
    };
    // In this order, so that a grant is ahead of its stop.
    grant(router, placed.into_iter().zip(first.0..).map(attempt).collect());
    for (queue, batch) in batches(stops, |(task, _)| task.app.queue_id) {
        router.to_queue(queue, Stops(batch));
    }
}

/// In this order, so that a commit is ahead of its release.
pub(crate) fn grant(router: &Router, granted: Vec<TaskAttempt>) {
    for (node, batch) in batches(granted.iter().cloned(), |task| task.node.id) {
        router.to_node(node, Commit(batch));
    }
    for (queue, batch) in batches(granted, |task| task.app.queue_id) {
        router.to_queue(queue, Grants(batch));
    }
}

/// For a Node that has given the room of these tasks back to the index.
pub(crate) fn report_freed(router: &Router, tasks: impl IntoIterator<Item = (TaskAttempt, Cause)>) {
    let mut freed = router.freed.lock();
    if freed.is_empty() {
        router.to_batcher(Collect);
    }
    freed.extend(tasks);
    if freed.len() >= FREED_PER_MESSAGE {
        router.to_partition(Freed(std::mem::take(&mut freed)));
    }
}

impl Handler<Envelope<Collect>> for Batcher {
    type Result = ();

    fn handle(&mut self, _letter: Envelope<Collect>, _: &mut Context<Self>) {
        let freed = std::mem::take(&mut *self.router.freed.lock());
        if !freed.is_empty() {
            self.router.to_partition(Freed(freed));
        }
    }
}

impl Handler<Envelope<Decided>> for Batcher {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<Decided>, _: &mut Context<Self>) {
        let Decided { mut promoted, mut placed, stops } = envelope.body;
        // Otherwise the two together would not be in the order of the log.
        if !self.decided.stops.is_empty() || !promoted.is_empty() {
            deliver(&self.router, std::mem::take(&mut self.decided));
        }
        self.decided.promoted.append(&mut promoted);
        self.decided.placed.append(&mut placed);
        self.decided.stops = stops;
        self.flush_soon();
    }
}

impl Handler<Envelope<Releases>> for Batcher {
    type Result = ();

    fn handle(&mut self, envelope: Envelope<Releases>, _: &mut Context<Self>) {
        self.released.extend(envelope.body.0);
        self.flush_soon();
    }
}

impl Handler<Envelope<Flush>> for Batcher {
    type Result = ();

    fn handle(&mut self, _letter: Envelope<Flush>, _: &mut Context<Self>) {
        self.flush_on_its_way = false;
        deliver(&self.router, std::mem::take(&mut self.decided));
        for (node, batch) in batches(std::mem::take(&mut self.released), |(task, _)| task.node.id) {
            self.router.to_node(node, Release(batch));
        }
    }
}
