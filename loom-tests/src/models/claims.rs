//! Claims against each other, and against the writes of a Node.

use allotter_actors::policy::node_score::bucket_of;

use crate::cluster::{A, Cluster, Racer, capacity, cpu, gpu_kind, node};
use crate::explore::check;
use crate::index::{Finder, Search};
use crate::model::NodePolicy::{Pack, Spread};
use crate::model::{Demand, NodeResources, ResourceId, Resources};

check! {
    racing_claims_never_overbook: 3_000,
    a_claim_in_a_set_of_nodes_never_overbooks: 300,
    racing_fractions_never_overbook_a_device: 3_000,
    a_valid_claim_is_never_refused: 3_000,
    a_claim_and_a_release_both_count: 3_000,
    a_claim_and_a_shrink_both_count: 3_000,
    a_shortlist_finds_a_node_that_a_release_is_moving: 300,
    a_claim_never_revives_a_removed_node: 300,
    a_roll_back_never_reopens_a_closed_node: 500,
    a_booking_and_a_release_both_count: 500,
    a_claim_survives_a_change_of_policy: 500,
    no_wake_up_is_lost: 3_000,
    two_claims_and_a_release_add_up: 2_000,
}

fn a_shortlist_finds_a_node_that_a_release_is_moving() {
    let cluster = Cluster::new(Spread, &[node(3, &[2])]);
    let claim = Racer::start(Finder::new(&cluster.0), |finder| {
        let (mut search, demand) = (finder.search(false), cpu(1));
        finder.narrow(&mut search, &demand, None, || Some([A]));
        assert!(search.has_ended());
        let claimed =
            finder.claim(&mut search, &demand, |_, resources| resources.fit(&demand).ok());
        (claimed.map(|(node, _)| node), finder.full_walks(), finder.reads())
    });
    let release = cluster.write(|writer| writer.release(A, &cpu(2), &[]));
    assert_eq!(claim.finish(), (Some(A), 0, 2));
    release.finish();
    cluster.assert_ends_as(&[node(3, &[1])]);
}

fn a_claim_in_a_set_of_nodes_never_overbooks() {
    let cluster = Cluster::new(Spread, &[node(3, &[])]);
    let in_set = Racer::start(Finder::new(&cluster.0), |finder| {
        let (demand, among) = (cpu(2), [A].into_iter().collect());
        finder.claim_first(&demand, &among, |_, resources| resources.fit(&demand).ok())
    });
    let racers = [in_set, cluster.claim(cpu(2))];
    assert_eq!(racers.into_iter().filter_map(Racer::finish).count(), 1);
    cluster.assert_ends_as(&[node(3, &[2])]);
}

fn racing_claims_never_overbook() {
    let cluster = Cluster::new(Spread, &[node(3, &[])]);
    let racers = [cluster.claim(cpu(2)), cluster.claim(cpu(2))];
    assert_eq!(racers.into_iter().filter_map(Racer::finish).count(), 1);
    cluster.assert_ends_as(&[node(3, &[2])]);
}

/// Both fit in total, but only one device has enough free for either.
fn racing_fractions_never_overbook_a_device() {
    let gpu = |amount| Demand::new(Resources::ZERO.with(ResourceId::GPU, amount), gpu_kind());
    let mut resources = NodeResources::new(capacity(0).with(ResourceId::GPU, 2000), gpu_kind());
    resources.take(&gpu(500), &resources.fit(&gpu(500)).unwrap());
    let cluster = Cluster::new(Spread, &[resources.clone()]);
    let racers = [cluster.claim(gpu(600)), cluster.claim(gpu(600))];
    let winners: Vec<_> = racers.into_iter().filter_map(Racer::finish).collect();
    let second_device = resources.fit(&gpu(600)).unwrap();
    resources.take(&gpu(600), &second_device);
    assert_eq!(winners, [(A, second_device)]);
    cluster.assert_ends_as(&[resources]);
}

/// Under `pack` each claim moves the node to a bucket that the other search may have passed.
fn a_valid_claim_is_never_refused() {
    let cluster = Cluster::new(Pack, &[node(3, &[])]);
    let racers = [cluster.claim(cpu(1)), cluster.claim(cpu(2))];
    assert_eq!(racers.into_iter().filter_map(Racer::finish).count(), 2);
    cluster.assert_ends_as(&[node(3, &[1, 2])]);
}

/// Under `spread` the release moves the node to a bucket that the search may have passed.
fn a_claim_and_a_release_both_count() {
    let cluster = Cluster::new(Spread, &[node(3, &[2])]);
    let claim = cluster.claim(cpu(1));
    cluster.write(|writer| writer.release(A, &cpu(2), &[])).finish();
    assert_eq!(claim.finish().map(|(node, _)| node), Some(A));
    cluster.assert_ends_as(&[node(3, &[1])]);
}

fn a_claim_and_a_shrink_both_count() {
    let cluster = Cluster::new(Spread, &[node(4, &[1])]);
    let claim = cluster.claim(cpu(2));
    cluster.write(|writer| writer.resize(A, capacity(2), gpu_kind())).finish();
    let tasks: &[i64] = if claim.finish().is_some() { &[1, 2] } else { &[1] };
    cluster.assert_ends_as(&[node(2, tasks)]);
}

fn a_claim_never_revives_a_removed_node() {
    let cluster = Cluster::new(Spread, &[node(4, &[])]);
    let claim = cluster.claim(cpu(2));
    cluster.write(|writer| writer.remove(A)).finish();
    claim.finish();
    cluster.assert_ends_as(&[]);
}

fn a_roll_back_never_reopens_a_closed_node() {
    let cluster = Cluster::new(Spread, &[node(4, &[2])]);
    let roll_back = Racer::start(Finder::new(&cluster.0), |finder| finder.release(A, &cpu(2), &[]));
    cluster.write(|writer| writer.set_open(A, false)).finish();
    roll_back.finish();
    let mut closed = node(4, &[]);
    closed.set_open(false);
    cluster.assert_ends_as(&[closed]);
}

/// A nomination books a victim's resources while that leaves.
fn a_booking_and_a_release_both_count() {
    let cluster = Cluster::new(Spread, &[node(4, &[3])]);
    let booking = Racer::start(Finder::new(&cluster.0), |finder| finder.book(A, &cpu(2), &[]));
    cluster.write(|writer| writer.release(A, &cpu(3), &[])).finish();
    booking.finish();
    cluster.assert_ends_as(&[node(4, &[2])]);
}

fn a_claim_survives_a_change_of_policy() {
    let cluster = Cluster::new(Spread, &[node(4, &[1])]);
    let claim = cluster.claim(cpu(2));
    cluster.write(|writer| writer.reorder(bucket_of(Pack))).finish();
    assert_eq!(claim.finish().map(|(node, _)| node), Some(A));
    cluster.assert_ends_as(&[node(4, &[1, 2])]);
}

/// A Partition searches and parks while a Node releases and then says so.
fn no_wake_up_is_lost() {
    let cluster = Cluster::new(Spread, &[node(2, &[2])]);
    let (mailbox, messages) = loom::sync::mpsc::channel();
    let partition = Racer::start(Finder::new(&cluster.0), move |finder| {
        let claim = |finder: &mut Finder, search: &mut Search| {
            finder
                .claim(search, &cpu(1), |_, resources| resources.fit(&cpu(1)).ok())
                .map(|(node, _)| node)
        };
        let mut search = finder.search(false);
        let at_once = claim(finder, &mut search);
        finder.freed(messages.recv().unwrap());
        at_once.or_else(|| claim(finder, &mut search))
    });
    let release = cluster.write(move |writer| {
        writer.release(A, &cpu(2), &[]);
        mailbox.send(A).unwrap();
    });
    release.finish();
    assert_eq!(partition.finish(), Some(A));
    cluster.assert_ends_as(&[node(2, &[1])]);
}

/// Three threads. One claim always fits, and the other only after the release.
fn two_claims_and_a_release_add_up() {
    // So large that it stays in one bucket, which keeps the executions few.
    let size = 1000;
    let cluster = Cluster::new(Spread, &[node(size, &[size - 2, 1])]);
    let racers = [cluster.claim(cpu(1)), cluster.claim(cpu(1))];
    cluster.write(|writer| writer.release(A, &cpu(1), &[])).finish();
    let both_won = racers.into_iter().filter_map(Racer::finish).count() == 2;
    let tasks: &[i64] = if both_won { &[size - 2, 1, 1] } else { &[size - 2, 1] };
    cluster.assert_ends_as(&[node(size, tasks)]);
}
