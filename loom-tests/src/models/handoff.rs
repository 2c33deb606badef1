//! Nodes of different shards release tasks at once, and hand them to their Partition.
//!
//! The thread that sends a message handles it too. So only the hand-off's own lock can carry one
//! Node's write to the thread that delivers it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use loom::thread::spawn;

use super::barrier::end_step;
use crate::barrier::StepBarrier;
use crate::cluster::{A, B, Cluster, Racer, cpu, node};
use crate::explore::{assert_fails, check};
use crate::handoff::{Added, Handoff};
use crate::model::NodePolicy::Spread;
use crate::sync::{AtomicU64, Weakening};

check! {
    a_collected_batch_shows_each_release_once: 15,
    a_full_batch_shows_each_release_once: 15,
    a_step_ends_only_when_every_freed_task_is_delivered: 200,
}

/// So large that a node stays in one bucket, which keeps the executions few.
const SIZE: i64 = 1000;

/// The batch may be collected before the second Node adds to it, or after.
fn a_collected_batch_shows_each_release_once() {
    two_nodes_release(3);
}

/// The second Node may fill the batch while the message to collect it is on its way.
fn a_full_batch_shows_each_release_once() {
    two_nodes_release(2);
}

fn two_nodes_release(full_size: usize) {
    let cluster = Cluster::new(Spread, &[node(SIZE, &[1, 1]), node(SIZE, &[1, 1])]);
    assert_ne!(cluster.0.shard_of(A), cluster.0.shard_of(B));
    let handoff = Arc::new(Handoff::new(full_size));
    let racers = [A, B].map(|id| {
        let (handoff, index) = (Arc::clone(&handoff), Arc::clone(&cluster.0));
        Racer::start(index.writer(), move |writer| {
            writer.release(id, &cpu(1), &[]);
            let delivered = match handoff.add([id]) {
                Added::First => handoff.collect(),
                Added::Joined => Vec::new(),
                Added::Full(batch) => batch,
            };
            delivered.into_iter().map(|id| (id, index.read(id))).collect::<Vec<_>>()
        })
    });
    let mut seen: Vec<_> = racers.into_iter().flat_map(Racer::finish).collect();
    seen.sort_by_key(|&(id, _)| id);
    assert_eq!(seen, [A, B].map(|id| (id, Some(node(SIZE, &[1])))));
}

/// A Node that joins a batch sends nothing, and relies on the ticket of the Node that began it.
fn a_step_ends_only_when_every_freed_task_is_delivered() {
    let (barrier, delivered): (Arc<StepBarrier>, Arc<AtomicU64>) = Default::default();
    let handoff = Arc::new(Handoff::new(3));
    let nodes = [A, B].map(|id| {
        let release = barrier.ticket();
        let (barrier, handoff, delivered) =
            (Arc::clone(&barrier), Arc::clone(&handoff), Arc::clone(&delivered));
        spawn(move || {
            let collect = matches!(handoff.add([id]), Added::First).then(|| barrier.ticket());
            drop(release);
            if collect.is_some() {
                delivered.fetch_add(handoff.collect().len() as u64, Relaxed);
            }
        })
    });
    assert_eq!(end_step(&barrier, nodes, || delivered.load(Relaxed)), Poll::Ready(Ok(2)));
}

#[test]
fn a_release_is_missed_if_only_the_lock_is_relaxed() {
    assert_fails(a_collected_batch_shows_each_release_once, Weakening::Locks);
    assert_fails(a_full_batch_shows_each_release_once, Weakening::Locks);
}
