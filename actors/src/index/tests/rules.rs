//! One rule a test.

use super::{Cluster, capacity, gpu_kind, task};
use crate::index::{Finder, NODES_MAX};
use crate::model::NodePolicy::{Pack, Spread};
use crate::model::{DEVICES_PER_NODE_MAX, NodeId, NodeResources, ResourceId, WHOLE_DEVICE};

fn place_five(mut cluster: Cluster) -> [Option<u32>; 5] {
    let mut search = cluster.finder.search(false);
    std::array::from_fn(|_| cluster.place(&mut search, &task(1, 0)))
}

#[test]
fn spread_takes_turns_and_pack_fills_one_node_first() {
    assert_eq!(place_five(Cluster::of(Spread, [2, 2])), [Some(0), Some(1), Some(0), Some(1), None]);
    assert_eq!(place_five(Cluster::of(Pack, [2, 2])), [Some(0), Some(0), Some(1), Some(1), None]);
}

#[test]
fn writes_to_an_absent_node_do_nothing() {
    let mut cluster = Cluster::of(Spread, [4]);
    cluster.writer.remove(NodeId(0));
    for node in [NodeId(0), NodeId(1), NodeId(u32::MAX)] {
        cluster.writer.release(node, &task(1, 0), &[]);
        cluster.writer.resize(node, capacity(8, 0), gpu_kind());
        cluster.writer.set_open(node, true);
        cluster.writer.remove(node);
        cluster.finder.freed(node);
        assert_eq!(cluster.index.read(node), None);
    }
    assert_eq!(place_five(cluster), [None; 5]);
}

#[test]
fn the_last_id_is_found_and_refused_like_any_other() {
    let mut cluster = Cluster::new(Pack, 4096);
    let last = NODES_MAX as u32 - 1;
    cluster.insert(NodeId(last), NodeResources::new(capacity(1, 0), gpu_kind()));
    let mut search = cluster.finder.search(false);
    assert_eq!(cluster.place(&mut search, &task(1, 0)), Some(last));
    assert_eq!(cluster.place(&mut search, &task(1, 0)), None);
}

#[test]
fn a_node_that_moves_behind_a_search_unannounced_is_still_found() {
    let mut cluster = Cluster::of(Spread, [2, 100, 100]);
    let (busy, wanted) = (task(50, 0), task(10, 0));
    for node in [NodeId(1), NodeId(2)] {
        cluster.finder.claim_on(node, &busy, |_, resources| resources.fit(&busy).ok()).unwrap();
    }
    let claimed =
        cluster.finder.claim(&mut cluster.finder.search(false), &wanted, |node, resources| {
            if node == NodeId(1)
                && cluster.index.read(NodeId(2)).is_some_and(|resources| !resources.is_empty())
            {
                cluster.writer.release(NodeId(2), &busy, &[]);
            }
            resources.fit(&wanted).ok().filter(|_| node != NodeId(1))
        });
    assert_eq!(claimed.map(|(node, _)| node), Some(NodeId(2)));
}

/// Real threads, and records too long for one block of a slot, which the loom models have not.
#[test]
fn threads_that_claim_and_release_on_a_huge_node_leave_it_empty() {
    let mut cluster = Cluster::new(Spread, 64);
    let gpus = DEVICES_PER_NODE_MAX as i64 * WHOLE_DEVICE;
    let everything = ResourceId::all().map(|resource| (resource, gpus)).collect();
    let empty = NodeResources::new(everything, gpu_kind());
    cluster.insert(NodeId(0), empty.clone());
    let demand = task(1, gpus / 4);
    let churn = || {
        let mut finder = Finder::new(&cluster.index);
        for _ in 0..500 {
            let choose = |_, resources: &NodeResources| {
                let in_pieces: i64 =
                    resources.free_by_device(ResourceId::GPU).map(|(_, free)| free).sum();
                assert_eq!(in_pieces, resources.free()[ResourceId::GPU], "a torn room");
                resources.fit(&demand).ok()
            };
            let (node, devices) = finder.claim(&mut finder.search(false), &demand, choose).unwrap();
            finder.release(node, &demand, &devices);
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(churn))));
    assert_eq!(cluster.index.read(NodeId(0)), Some(empty));
}
