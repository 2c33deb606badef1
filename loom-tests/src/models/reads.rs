//! Reads against writes that refill the very slot being read.

use std::sync::atomic::Ordering::{Acquire, Release};

use crate::cluster::{A, B, Cluster, capacity, cpu, gpu_kind, node};
use crate::explore::{assert_fails, assert_holds, check};
use crate::index::Finder;
use crate::model::NodePolicy::Spread;
use crate::model::NodeResources;
use crate::sync::Weakening;

check! {
    a_read_is_never_torn: 40_000,
    a_read_never_shows_another_node: 10_000,
}

/// The second write refills the slot that the node began in, and puts it back.
fn a_read_is_never_torn() {
    let cluster = Cluster::new(Spread, &[node(2, &[1])]);
    let read = cluster.read(A);
    let write = cluster.write(|writer| {
        writer.resize(A, capacity(3), gpu_kind());
        writer.resize(A, capacity(4), gpu_kind());
    });
    write.finish();
    assert_one_of(read.finish(), &[node(2, &[1]), node(3, &[1]), node(4, &[1])]);
}

/// The slot that the node began in passes to a new writer, which fills it for a new node.
fn a_read_never_shows_another_node() {
    let cluster = Cluster::new(Spread, &[node(2, &[1])]);
    let read = cluster.read(A);
    let index = cluster.0.clone();
    let write = loom::thread::spawn(move || {
        index.writer().release(A, &cpu(1), &[]);
        index.writer().insert(B, node(8, &[]));
    });
    write.join().unwrap();
    assert_one_of(read.finish(), &[node(2, &[1]), node(2, &[])]);
    cluster.assert_ends_as(&[node(2, &[]), node(8, &[])]);
}

fn assert_one_of(read: Option<NodeResources>, written: &[NodeResources]) {
    let matches = written.iter().filter(|&resources| Some(resources) == read.as_ref());
    assert_eq!(matches.count(), 1, "nobody wrote {read:?}");
}

#[test]
fn reads_tear_without_either_fence() {
    assert_fails(a_read_is_never_torn, Weakening::Fences(Acquire));
    assert_fails(a_read_is_never_torn, Weakening::Fences(Release));
}

#[test]
fn a_claim_in_a_duplicate_leaves_the_original_alone() {
    let model = || {
        let original = Cluster::new(Spread, &[node(2, &[1])]);
        let (copy, mut finder) = (Cluster(original.0.duplicate()), Finder::new(&original.0));
        finder.move_to(&copy.0);
        let release = original.write(|writer| writer.release(A, &cpu(1), &[]));
        assert!(finder.claim_on(A, &cpu(1), |_, resources| resources.fit(&cpu(1)).ok()).is_some());
        release.finish();
        original.assert_ends_as(&[node(2, &[])]);
        copy.assert_ends_as(&[node(2, &[1, 1])]);
    };
    assert_holds(model, 1);
}
