//! Guarantees of different resources do not take from each other for ever.

use allotter_actors::model::*;

use crate::cluster::*;

/// One node has one of each resource. Each queue is guaranteed the first of its pair, and asks for both.
/// Returns how many evictions there have been after each of many unrelated apps.
fn evictions(pairs: &[[usize; 2]]) -> Vec<usize> {
    let resource = |number| ResourceId::new(ResourceId::BUILT_IN + number).unwrap();
    let path = |number| format!("root.q{number}");
    let queues = pairs.iter().map(|&[own, _]| QueueConfig {
        guaranteed: [(resource(own), Bound::Amount(1))].into_iter().collect(),
        ..queue(&path(own))
    });
    let mut cluster = Cluster::new(queues.chain([queue("root.other")]).collect(), NodePolicy::Pack);
    cluster.add_nodes("all", 1, pairs.iter().map(|&[own, _]| (resource(own), 1)).collect());
    for pair in pairs {
        cluster.submit(
            &path(pair[0]),
            TaskGroup::new(1, pair.iter().map(|&r| (resource(r), 1)).collect()),
        );
    }
    let mut ended = 0;
    let arrival = |_| {
        cluster.wait(60);
        cluster.submit("root.other", TaskGroup::new(1, Resources::ZERO));
        while let Some(victim) = cluster.stopping.get(ended).cloned() {
            cluster.end(&victim);
            ended += 1;
        }
        ended
    };
    (0..30).map(arrival).collect()
}

#[test]
fn no_task_is_a_victim_that_could_take_its_room_back() {
    assert_eq!(evictions(&[[0, 1], [1, 0]]).last(), Some(&0));
}

#[test]
fn three_guarantees_that_each_reclaim_from_the_next_come_to_rest() {
    let evictions = evictions(&[[0, 2], [1, 0], [2, 1]]);
    assert!(evictions[10] > 0 && evictions[10] == evictions[29], "{evictions:?}");
}
