//! Requests wait that have a right to evict, and victims exist, but no plan can start them.

use allotter_actors::model::*;

use crate::cluster::*;

const NODES: usize = 80;

/// An end may cost this much more at ten times the nodes and the waiting requests.
const CONSTANT: u64 = 2;
const LINEAR: u64 = 12;

/// A quarter as many gangs as nodes wait in `root.owed`, each with less memory than the one before.
/// Returns the work when a task of a separate queue and node ends, and the next takes its place.
fn work_of_an_end(
    cluster: &mut Cluster,
    nodes: usize,
    gang: impl Fn(&mut Cluster, i64) -> AppRequest,
) -> u64 {
    cluster.add_nodes("apart", 1, size(1, GIB));
    cluster.submit("root.apart", in_pool("apart", TaskGroup::new(3, size(1, GIB))));
    cluster.wait(100);
    let gang = |number| AppRequest { gang: true, ..gang(cluster, 2 * GIB - number as i64) };
    let gangs = (0..nodes / 4).map(gang).collect();
    cluster.run(Command::Submit(gangs));
    let (before, placed) = (cluster.preemption_work(), cluster.placed.len());
    let last = cluster.placed[placed - 1].clone();
    cluster.end(&last);
    assert_eq!((cluster.placed.len(), cluster.stopping.len()), (placed + 1, 0));
    cluster.engine.audit().unwrap();
    cluster.preemption_work() - before
}

/// `root.safe` never passes its guarantee.
fn cluster(borrower: QueueConfig) -> Cluster {
    let guarantees = ["root.owed", "root.safe", "root.apart"].map(|path| guaranteed(path, 100_000));
    Cluster::new(guarantees.into_iter().chain([borrower]).collect(), NodePolicy::Spread)
}

fn owed(cluster: &mut Cluster, tasks: u32, cpus: i64, memory: i64) -> AppRequest {
    cluster.app("root.owed", TaskGroup::new(tasks, size(cpus, memory)))
}

#[test]
fn victims_in_pieces_too_small_are_not_priced() {
    assert_grows_at_most(CONSTANT, NODES, |nodes| {
        let mut cluster = cluster(queue("root.b"));
        cluster.add_nodes("all", nodes, size(8, 64 * GIB));
        cluster.submit("root.safe", TaskGroup::new(nodes as u32, size(6, GIB)));
        cluster.submit("root.b", TaskGroup::new(nodes as u32, size(2, GIB)));
        work_of_an_end(&mut cluster, nodes, |cluster, memory| owed(cluster, 2, 4, memory))
    });
}

#[test]
fn victims_outside_the_selector_are_not_priced() {
    assert_grows_at_most(CONSTANT, NODES, |nodes| {
        let mut cluster = cluster(queue("root.b"));
        for (pool, queue) in [("wanted", "root.safe"), ("other", "root.b")] {
            cluster.add_nodes(pool, nodes / 2, size(8, 64 * GIB));
            cluster.submit(queue, in_pool(pool, TaskGroup::new(nodes as u32, size(4, GIB))));
        }
        work_of_an_end(&mut cluster, nodes, |cluster, memory| {
            cluster.app("root.owed", in_pool("wanted", TaskGroup::new(2, size(4, memory))))
        })
    });
}

#[test]
fn victims_on_too_few_nodes_are_priced_for_one_gang() {
    assert_grows_at_most(CONSTANT, NODES, |nodes| {
        let mut cluster = cluster(queue("root.b"));
        cluster.add_nodes("all", nodes, size(8, 64 * GIB));
        cluster.submit("root.safe", TaskGroup::new(nodes as u32 - 3, size(6, GIB)));
        cluster.submit("root.b", TaskGroup::new(nodes as u32 + 9, size(2, GIB)));
        work_of_an_end(&mut cluster, nodes, |cluster, memory| owed(cluster, 4, 8, memory))
    });
}

#[test]
fn a_queue_just_above_its_guarantee_is_not_priced_on_every_node() {
    assert_grows_at_most(CONSTANT, NODES, |nodes| {
        let mut cluster = cluster(guaranteed("root.b", 8 * nodes - 6));
        cluster.add_nodes("all", nodes, size(8, 64 * GIB));
        cluster.submit("root.b", TaskGroup::new(4 * nodes as u32, size(2, GIB)));
        work_of_an_end(&mut cluster, nodes, |cluster, memory| owed(cluster, 2, 4, memory))
    });
}

/// The survey cannot tell these apart, so one plan prices the nodes, and the others learn from it.
#[test]
fn tasks_of_a_higher_priority_are_priced_for_one_gang() {
    assert_grows_at_most(LINEAR, NODES, |nodes| {
        let leaf = QueueConfig { preempt_lower_priority: Some(true), ..queue("root.owed") };
        let mut cluster = Cluster::new(vec![leaf, queue("root.apart")], NodePolicy::Spread);
        cluster.add_nodes("all", nodes, size(8, 64 * GIB));
        for (priority, cpus) in [(2, 6), (0, 2)] {
            let app = owed(&mut cluster, nodes as u32, cpus, GIB);
            cluster.run(Command::Submit(vec![AppRequest { priority, ..app }]));
        }
        let gang =
            |cluster: &mut _, memory| AppRequest { priority: 1, ..owed(cluster, 2, 4, memory) };
        work_of_an_end(&mut cluster, nodes, gang)
    });
}

#[test]
fn a_smaller_request_still_evicts_after_larger_ones_have_failed() {
    let mut cluster = cluster(guaranteed("root.b", 8 * NODES - 6));
    cluster.add_nodes("all", NODES, size(8, 64 * GIB));
    cluster.submit("root.b", TaskGroup::new(4 * NODES as u32, size(2, GIB)));
    let gang = |(tasks, cpus)| AppRequest { gang: true, ..owed(&mut cluster, tasks, cpus, GIB) };
    let gangs = [(8, 2), (1, 8), (4, 2), (3, 2)].map(gang);
    cluster.run(Command::Submit(gangs.into()));
    let nominated = cluster.engine.nominated_tasks();
    assert_eq!((cluster.stopping.len(), nominated.len()), (3, 3));
}

/// Other queues' tasks would free none of its quota.
#[test]
fn no_victim_is_priced_for_a_user_who_is_at_a_limit() {
    assert_grows_at_most(CONSTANT, NODES, |nodes| {
        let people = People { users: vec![People::ANY.into()], groups: Vec::new() };
        let max = [(ResourceId::CPU, Bound::Amount(8000))].into_iter().collect();
        let leaf = QueueConfig {
            limits: vec![Limit { people, max, ..Limit::default() }],
            preempt_lower_priority: Some(true),
            ..guaranteed("root.owed", 100_000)
        };
        let queues = vec![leaf, queue("root.b"), guaranteed("root.apart", 1)];
        let mut cluster = Cluster::new(queues, NodePolicy::Spread);
        cluster.add_nodes("all", nodes, size(8, 64 * GIB));
        for (priority, cpus) in [(2, 7), (0, 1)] {
            let app = owed(&mut cluster, 1, cpus, GIB);
            cluster.run(Command::Submit(vec![AppRequest { priority, ..app }]));
        }
        let everywhere = TaskGroup::new(8 * nodes as u32 - 8, size(1, GIB));
        cluster.submit("root.b", in_pool("all", everywhere));
        let gang =
            |cluster: &mut _, memory| AppRequest { priority: 1, ..owed(cluster, 2, 1, memory) };
        work_of_an_end(&mut cluster, nodes, gang)
    });
}
