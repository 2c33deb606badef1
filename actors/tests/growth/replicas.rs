//! Replicas that are spread over nodes and zones.

use std::collections::HashSet;
use std::sync::Arc;

use allotter_actors::model::*;

use crate::cluster::*;

const REPLICAS: u32 = 6;

fn replicas(set: usize, count: u32) -> TaskGroup {
    let replica_set = Some(format!("set{set}").into());
    let constraints = Constraints { replica_set, ..Constraints::default() };
    TaskGroup { constraints: Some(Arc::new(constraints)), ..TaskGroup::new(count, size(1, GIB)) }
}

/// Three zones of so many nodes each, of which the first is full.
fn cluster(nodes: usize) -> Cluster {
    let spread_replicas = Some(ReplicaSpread::Over(Per::Label(POOL.into())));
    let leaf = QueueConfig { spread_replicas, ..queue("root.a") };
    let mut cluster = Cluster::new(vec![leaf], NodePolicy::Even);
    for zone in ["x", "y", "z"] {
        cluster.add_nodes(zone, nodes, size(8, 64 * GIB));
    }
    cluster.submit("root.a", in_pool("x", TaskGroup::new(nodes as u32, size(8, GIB))));
    cluster.placed.clear();
    cluster
}

#[test]
fn a_replica_reads_a_few_nodes_however_many_nodes_and_sets_there_are() {
    assert_grows_at_most(11, 100, |nodes| {
        let mut cluster = cluster(nodes);
        let before = cluster.engine.work().nodes_read;
        let apps = (0..nodes).map(|set| cluster.app("root.a", replicas(set, REPLICAS))).collect();
        cluster.run(Command::Submit(apps));
        assert_eq!(cluster.placed.len(), nodes * REPLICAS as usize);
        for set in cluster.placed.chunks(REPLICAS as usize) {
            assert_eq!(set.iter().map(|task| task.node.id).collect::<HashSet<_>>().len(), 6);
            assert_eq!(set.iter().filter(|task| task.node.labels[POOL] == "y").count(), 3);
        }
        cluster.engine.work().nodes_read - before
    });
}

#[test]
fn so_does_one_of_a_set_with_more_replicas_than_nodes() {
    assert_grows_at_most(11, 30, |nodes| {
        let mut cluster = cluster(nodes);
        let before = cluster.engine.work().nodes_read;
        cluster.submit("root.a", replicas(0, 6 * nodes as u32));
        assert_eq!(cluster.placed.len(), 6 * nodes);
        cluster.engine.work().nodes_read - before
    });
}
