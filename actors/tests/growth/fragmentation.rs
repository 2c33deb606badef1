//! The `fragmentation` policy, when no two requests are the same.

use allotter_actors::model::*;

use crate::cluster::*;

const GPUS_PER_NODE: i64 = 4;

/// Fills the GPUs to about 85%.
fn states_scored(nodes: usize) -> u64 {
    let mut cluster = Cluster::new(vec![queue("root.a")], NodePolicy::Fragmentation);
    let capacity = size(32, 256 * GIB).with(ResourceId::GPU, GPUS_PER_NODE * WHOLE_DEVICE);
    cluster.add_nodes("all", nodes, capacity);
    let task = |number: i64| {
        let gpu = [300, 500, 700, 1000, 1000, 650][(number % 6) as usize];
        let amounts = size(1 + number % 7, 4 * GIB + number * 7919 % 5000 * (4 << 20));
        cluster.app("root.a", TaskGroup::new(1, amounts.with(ResourceId::GPU, gpu)))
    };
    let apps: Vec<_> = (0..5 * nodes as i64).map(task).collect();
    cluster.run(Command::Submit(apps));
    assert_eq!(cluster.placed.len(), 5 * nodes);
    cluster.engine.audit().unwrap();
    cluster.engine.work().states_scored
}

#[test]
fn a_claim_scores_a_bounded_number_of_states() {
    let (nodes, scored) = (400, states_scored(400));
    assert!((5 * nodes..=64 * 5 * nodes).contains(&scored), "{scored} states were scored");
}
