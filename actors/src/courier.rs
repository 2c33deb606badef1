//! Carries tasks to and from their Nodes in batches, and logs what the Partition decides. It runs
//! beside the other actors, so a round need not pause for either. It keeps nothing between steps.

use std::sync::Arc;

use actix::{Actor, Context, Handler};
use smallvec::SmallVec;

use crate::application::Promoted;
use crate::model::{Cause, DecisionKind, Seq, Tenancy, batches};
use crate::node::{Commit, Promote, Release};
use crate::partition::{Decided, Freed};
use crate::queue::{Grants, Stops};
use crate::runtime::{Letter, Post};

/// So many are told to the Partition without waiting for more, so that it works meanwhile.
const FREED_PER_LETTER: usize = 1024;

/// From an app, which has logged them.
pub(crate) struct Releases(pub SmallVec<[(Tenancy, Cause); 1]>);

/// From the Node that put the first tasks in [`Post::freed`]. Those that are due to run go first.
struct Collect;

/// To itself. It goes to the back of the mailbox, so all that came before it leaves together.
struct Flush;

pub(crate) struct Courier {
    post: Arc<Post>,
    decided: Decided,
    released: Vec<(Tenancy, Cause)>,
    flush_on_its_way: bool,
}

impl Actor for Courier {
    type Context = Context<Self>;
}

impl Courier {
    pub fn new(post: Arc<Post>) -> Self {
        Self { post, decided: Decided::default(), released: Vec::new(), flush_on_its_way: false }
    }

    fn flush_soon(&mut self) {
        if !std::mem::replace(&mut self.flush_on_its_way, true) {
            self.post.to_courier(Flush);
        }
    }
}

fn deliver(post: &Post, Decided { promoted, placed, stops }: Decided) {
    post.journal().decide(post.now(), promoted.iter().cloned().map(DecisionKind::Promoted));
    for task in promoted {
        post.to_node(task.node.id, Promote(Arc::clone(&task)));
        post.to_queue(task.app.queue_id, Promoted(task));
    }
    let decisions = placed.iter().map(|(_, task)| DecisionKind::Placed(Arc::clone(task)));
    let first = post.journal().decide(post.now(), decisions);
    let tenancy = |((tenant, allocation), seq)| Tenancy { placement: Seq(seq), tenant, allocation };
    // In this order, so that a grant is ahead of its stop.
    grant(post, placed.into_iter().zip(first.0..).map(tenancy).collect());
    for (queue, batch) in batches(stops, |(task, _)| task.app.queue_id) {
        post.to_queue(queue, Stops(batch));
    }
}

/// In this order, so that a commit is ahead of its release.
pub(crate) fn grant(post: &Post, granted: Vec<Tenancy>) {
    for (node, batch) in batches(granted.iter().cloned(), |task| task.node.id) {
        post.to_node(node, Commit(batch));
    }
    for (queue, batch) in batches(granted, |task| task.app.queue_id) {
        post.to_queue(queue, Grants(batch));
    }
}

/// For a Node that has given the room of these tasks back to the index.
pub(crate) fn hand_in(post: &Post, tasks: impl IntoIterator<Item = (Tenancy, Cause)>) {
    let mut freed = post.freed.lock();
    if freed.is_empty() {
        post.to_courier(Collect);
    }
    freed.extend(tasks);
    if freed.len() >= FREED_PER_LETTER {
        post.to_partition(Freed(std::mem::take(&mut freed)));
    }
}

impl Handler<Letter<Collect>> for Courier {
    type Result = ();

    fn handle(&mut self, _letter: Letter<Collect>, _: &mut Context<Self>) {
        let freed = std::mem::take(&mut *self.post.freed.lock());
        if !freed.is_empty() {
            self.post.to_partition(Freed(freed));
        }
    }
}

impl Handler<Letter<Decided>> for Courier {
    type Result = ();

    fn handle(&mut self, letter: Letter<Decided>, _: &mut Context<Self>) {
        let Decided { mut promoted, mut placed, stops } = letter.body;
        // Otherwise the two together would not be in the order of the log.
        if !self.decided.stops.is_empty() || !promoted.is_empty() {
            deliver(&self.post, std::mem::take(&mut self.decided));
        }
        self.decided.promoted.append(&mut promoted);
        self.decided.placed.append(&mut placed);
        self.decided.stops = stops;
        self.flush_soon();
    }
}

impl Handler<Letter<Releases>> for Courier {
    type Result = ();

    fn handle(&mut self, letter: Letter<Releases>, _: &mut Context<Self>) {
        self.released.extend(letter.body.0);
        self.flush_soon();
    }
}

impl Handler<Letter<Flush>> for Courier {
    type Result = ();

    fn handle(&mut self, _letter: Letter<Flush>, _: &mut Context<Self>) {
        self.flush_on_its_way = false;
        deliver(&self.post, std::mem::take(&mut self.decided));
        for (node, batch) in batches(std::mem::take(&mut self.released), |(task, _)| task.node.id) {
            self.post.to_node(node, Release(batch));
        }
    }
}
