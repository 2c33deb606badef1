//! Nodes that move between buckets at once, racing on each level of the bitmaps.

use crate::cluster::{A, B, Cluster, cpu, node};
use crate::explore::{assert_fails, check};
use crate::model::NodePolicy::Spread;
use crate::sync::Weakening;

check! {
    a_node_moved_twice_ends_in_one_bucket: 700,
    a_node_enters_a_bucket_as_another_in_its_shard_leaves: 60,
    a_node_enters_a_bucket_as_one_in_another_shard_leaves: 30,
    a_search_crosses_shards_while_a_node_moves: 2_000,
}

/// The second writer clears the bit that the first is setting.
fn a_node_moved_twice_ends_in_one_bucket() {
    let cluster = Cluster::new(Spread, &[node(4, &[1, 1, 1])]);
    let first = cluster.write(|writer| writer.release(A, &cpu(1), &[]));
    cluster.write(|writer| writer.release(A, &cpu(1), &[])).finish();
    first.finish();
    cluster.assert_ends_as(&[node(4, &[1])]);
}

/// They race on the bit for the shard.
fn a_node_enters_a_bucket_as_another_in_its_shard_leaves() {
    one_enters_as_another_leaves(2);
}

/// They race on the bit for the bucket.
fn a_node_enters_a_bucket_as_one_in_another_shard_leaves() {
    one_enters_as_another_leaves(1);
}

fn one_enters_as_another_leaves(shard_size: usize) {
    let cluster = Cluster::sharded(shard_size, Spread, &[node(4, &[1]), node(4, &[1, 1])]);
    let leaves = cluster.write(|writer| writer.release(A, &cpu(1), &[]));
    cluster.write(|writer| writer.release(B, &cpu(1), &[])).finish();
    leaves.finish();
    cluster.assert_ends_as(&[node(4, &[]), node(4, &[1])]);
}

/// Only the second shard's node fits, and it moves from after the first shard's to before it.
fn a_search_crosses_shards_while_a_node_moves() {
    let cluster = Cluster::new(Spread, &[node(2, &[1]), node(8, &[6])]);
    let claim = cluster.claim(cpu(2));
    cluster.write(|writer| writer.release(B, &cpu(6), &[])).finish();
    assert_eq!(claim.finish().map(|(node, _)| node), Some(B));
    cluster.assert_ends_as(&[node(2, &[1]), node(8, &[2])]);
}

#[test]
fn every_level_goes_wrong_if_only_the_writes_to_bits_are_relaxed() {
    assert_fails(a_node_moved_twice_ends_in_one_bucket, Weakening::BitWrites);
    assert_fails(a_node_enters_a_bucket_as_another_in_its_shard_leaves, Weakening::BitWrites);
    assert_fails(a_node_enters_a_bucket_as_one_in_another_shard_leaves, Weakening::BitWrites);
}
