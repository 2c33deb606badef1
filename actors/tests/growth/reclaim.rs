//! Many queues evict at once, and their victims leave one by one.

use allotter_actors::model::*;

use crate::cluster::*;

const QUEUES: usize = 30;

/// Has the requests evict, and returns the work until all have started.
fn work_to_start(mut cluster: Cluster, requests: Vec<AppRequest>) -> u64 {
    cluster.wait(100);
    let names: Vec<_> = requests.iter().map(|request| request.name.clone()).collect();
    cluster.placed.clear();
    cluster.run(Command::Submit(requests));
    assert!(cluster.placed.is_empty() && cluster.stopping.len() >= names.len() / 2);
    while let Some(victim) = cluster.stopping.pop() {
        cluster.end(&victim);
    }
    assert!(names.iter().all(|name| cluster.placed.iter().any(|task| task.app.name() == name)));
    cluster.engine.audit().unwrap();
    cluster.preemption_work()
}

/// Each leaf `root.q0` and so on is guaranteed 4 cpu, and there is a node of 8 for each.
fn siblings(count: usize) -> Cluster {
    let leaves = (0..count).map(|number| guaranteed(&format!("root.q{number}"), 4));
    let mut cluster = Cluster::new(leaves.chain([queue("root.b")]).collect(), NodePolicy::Spread);
    cluster.add_nodes("all", count, size(8, 64 * GIB));
    cluster
}

fn one_for_each(
    cluster: &mut Cluster,
    count: usize,
    tasks: impl Fn(usize) -> TaskGroup,
) -> Vec<AppRequest> {
    (0..count).map(|number| cluster.app(&format!("root.q{number}"), tasks(number))).collect()
}

#[test]
fn siblings_that_ask_for_distinct_sizes_price_few_nodes_each() {
    assert_grows_at_most(12, QUEUES, |count| {
        let mut cluster = siblings(count);
        cluster.submit("root.b", TaskGroup::new(4 * count as u32, size(2, GIB)));
        let distinct = |number| TaskGroup::new(1, size(4, GIB + number as i64));
        let requests = one_for_each(&mut cluster, count, distinct);
        work_to_start(cluster, requests)
    });
}

#[test]
fn siblings_share_the_prices_of_victims_of_mixed_sizes_and_ages() {
    assert_grows_at_most(12, QUEUES, |count| {
        let mut cluster = siblings(count);
        for cpus in [4, 2, 1, 1] {
            cluster.submit("root.b", TaskGroup::new(count as u32, size(cpus, GIB)));
            cluster.wait(500);
        }
        let requests = one_for_each(&mut cluster, count, |_| TaskGroup::new(1, size(4, GIB)));
        work_to_start(cluster, requests)
    });
}

#[test]
fn gangs_that_evict_gangs_share_their_prices() {
    assert_grows_at_most(12, QUEUES, |count| {
        let mut cluster = siblings(count);
        let gang = |request| AppRequest { gang: true, ..request };
        let borrower = |_| gang(cluster.app("root.b", TaskGroup::new(2, size(2, GIB))));
        let borrowers = (0..2 * count).map(borrower).collect();
        cluster.run(Command::Submit(borrowers));
        let requests = one_for_each(&mut cluster, count, |_| TaskGroup::new(2, size(2, GIB)));
        work_to_start(cluster, requests.into_iter().map(gang).collect())
    });
}

#[test]
fn a_team_that_reclaims_from_its_own_leaves_prices_only_their_nodes() {
    assert_grows_at_most(12, QUEUES, |count| {
        let team = |number| {
            let [team, owed, borrower] =
                ["", ".a", ".b"].map(|leaf| format!("root.t{number}{leaf}"));
            [guaranteed(&team, 8), guaranteed(&owed, 4), queue(&borrower)]
        };
        let mut cluster = Cluster::new((0..count).flat_map(team).collect(), NodePolicy::Spread);
        cluster.add_nodes("all", count, size(8, 64 * GIB));
        let mut apps = |leaf, tasks| -> Vec<_> {
            let tasks = TaskGroup::new(tasks, size(4, GIB));
            (0..count)
                .map(|team| cluster.app(&format!("root.t{team}.{leaf}"), tasks.clone()))
                .collect()
        };
        let (borrowers, requests) = (apps("b", 2), apps("a", 1));
        cluster.run(Command::Submit(borrowers));
        work_to_start(cluster, requests)
    });
}

#[test]
fn a_higher_priority_prices_only_the_nodes_of_its_own_leaf() {
    assert_grows_at_most(12, QUEUES, |count| {
        let leaf = |number| QueueConfig {
            preempt_lower_priority: Some(true),
            ..queue(&format!("root.q{number}"))
        };
        let mut cluster = Cluster::new((0..count).map(leaf).collect(), NodePolicy::Spread);
        cluster.add_nodes("all", count, size(8, 64 * GIB));
        let low = one_for_each(&mut cluster, count, |_| TaskGroup::new(2, size(4, GIB)));
        cluster.run(Command::Submit(low));
        let requests = one_for_each(&mut cluster, count, |_| TaskGroup::new(1, size(4, GIB)));
        let urgent = |request| AppRequest { priority: 1, ..request };
        work_to_start(cluster, requests.into_iter().map(urgent).collect())
    });
}

#[test]
fn a_shared_priority_prices_a_few_nodes_however_many_queues_there_are() {
    assert_grows_at_most(12, QUEUES, |count| {
        let (share_priorities, preempt_lower_priority) = (Some(true), Some(true));
        let root = QueueConfig { share_priorities, preempt_lower_priority, ..queue("root") };
        let leaves = (0..count).map(|number| queue(&format!("root.q{number}")));
        let mut cluster =
            Cluster::new(leaves.chain([root, queue("root.b")]).collect(), NodePolicy::Even);
        cluster.add_nodes("all", 2 * count, size(8, 64 * GIB));
        // Half the nodes have only tasks that nothing outranks.
        let high = cluster.app("root.b", TaskGroup::new(count as u32, size(8, GIB)));
        cluster.run(Command::Submit(vec![AppRequest { priority: 5, ..high }]));
        cluster.submit("root.b", TaskGroup::new(2 * count as u32, size(4, GIB)));
        let requests = one_for_each(&mut cluster, count, |_| TaskGroup::new(1, size(4, GIB)));
        let urgent = |request| AppRequest { priority: 1, ..request };
        work_to_start(cluster, requests.into_iter().map(urgent).collect())
    });
}

#[test]
fn a_later_eviction_reads_only_the_nodes_that_have_changed() {
    assert_grows_at_most(1, QUEUES, |count| {
        let mut cluster = siblings(count);
        cluster.submit("root.b", TaskGroup::new(2 * count as u32, size(4, GIB)));
        let mut work_to_evict = |queue| {
            cluster.wait(100);
            let before = cluster.preemption_work();
            cluster.submit(queue, TaskGroup::new(1, size(4, GIB)));
            let victim = cluster.stopping.pop().unwrap();
            cluster.end(&victim);
            cluster.preemption_work() - before
        };
        work_to_evict("root.q0");
        work_to_evict("root.q1")
    });
}
