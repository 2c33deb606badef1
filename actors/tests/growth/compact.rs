//! Compact gangs, on racks of eight nodes in blocks of four racks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use allotter_actors::model::*;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::cluster::*;

const LEVELS: [&str; 2] = ["rack", "block"];
const NODES_PER_RACK: usize = 8;
const RACKS_PER_BLOCK: usize = 4;
const CPUS: i64 = 8;

fn node(number: usize) -> NodeRequest {
    let rack = number / NODES_PER_RACK;
    let values = [rack, rack / RACKS_PER_BLOCK].map(|value| value.to_string());
    NodeRequest {
        name: format!("n{number}").into(),
        partition: PartitionConfig::DEFAULT_NAME.into(),
        capacity: size(CPUS, 64 * GIB).with(ResourceId::SLOTS, UNLIMITED),
        labels: LEVELS.map(String::from).into_iter().zip(values).collect(),
        runs_commands: false,
        overcommit: false,
    }
}

fn cluster(racks: usize) -> Cluster {
    let queues = vec![guaranteed("root.a", 20 * CPUS as usize), queue("root.b")];
    let mut cluster = Cluster::new(queues, NodePolicy::Spread);
    cluster.run(Command::AddNodes((0..racks * NODES_PER_RACK).map(node).collect()));
    cluster
}

/// Returns the tasks that start.
fn submit_gang(
    cluster: &mut Cluster,
    tasks: u32,
    cpus: i64,
    rules: &[Rule],
) -> Vec<Arc<Allocation>> {
    let compact = LEVELS.map(|key| Per::Label(key.into())).into();
    let constraints = Constraints { compact, rules: rules.into(), ..Constraints::default() };
    let tasks = TaskGroup {
        constraints: Some(Arc::new(constraints)),
        ..TaskGroup::new(tasks, size(cpus, GIB))
    };
    let app = cluster.app("root.a", tasks);
    cluster.placed.clear();
    cluster.run(Command::Submit(vec![AppRequest { gang: true, ..app }]));
    std::mem::take(&mut cluster.placed)
}

fn domains<'a>(tasks: &'a [Arc<Allocation>], level: &str) -> BTreeSet<&'a String> {
    tasks.iter().map(|task| &task.node.labels[level]).collect()
}

#[test]
fn a_later_gang_reads_only_its_own_domain_and_the_nodes_that_have_changed() {
    for rules in [vec![], vec![Rule::Within(Per::Label("block".into()))]] {
        assert_grows_at_most(2, 16, |racks| {
            let mut cluster = cluster(racks);
            submit_gang(&mut cluster, 3, CPUS, &rules);
            let before = cluster.engine.work().nodes_read;
            for (tasks, racks) in [(3, 1), (8, 1), (12, 2), (2, 1)] {
                let gang = submit_gang(&mut cluster, tasks, CPUS, &rules);
                assert_eq!((gang.len(), domains(&gang, "rack").len()), (tasks as usize, racks));
            }
            cluster.engine.work().nodes_read - before
        });
    }
}

#[test]
fn a_plan_to_evict_reads_a_few_racks() {
    assert_grows_at_most(2, 20, |racks| {
        let mut cluster = cluster(racks);
        // The youngest tasks are the cheapest, and each is in a rack of its own.
        let young = (0..racks).map(|rack| node(rack * NODES_PER_RACK).name);
        let young: BTreeSet<_> = young.collect();
        cluster.submit("root.b", TaskGroup::new((racks * NODES_PER_RACK) as u32, size(CPUS, GIB)));
        cluster.wait(1000);
        for task in std::mem::take(&mut cluster.placed) {
            if young.contains(&task.node.name) {
                cluster.end(&task);
            }
        }
        cluster.submit("root.b", TaskGroup::new(racks as u32, size(CPUS, GIB)));
        let mut reads_to_evict = || {
            cluster.wait(100);
            let before = cluster.engine.work().nodes_read;
            assert!(submit_gang(&mut cluster, 3, CPUS, &[]).is_empty());
            let victims = std::mem::take(&mut cluster.stopping);
            victims.iter().for_each(|victim| cluster.end(victim));
            assert_eq!((victims.len(), domains(&victims, "rack").len()), (3, 1));
            cluster.engine.work().nodes_read - before
        };
        reads_to_evict();
        reads_to_evict()
    });
}

#[test]
fn the_kept_counts_give_the_tightest_domain_while_tasks_and_nodes_come_and_go() {
    let (mut cluster, mut random) = (cluster(7), Xoshiro256PlusPlus::seed_from_u64(1));
    let (mut nodes, mut checked) = (7 * NODES_PER_RACK, 0);
    let mut gangs: Vec<(i64, Vec<Arc<Allocation>>)> = Vec::new();
    for step in 0..400 {
        if step % 20 == 0 {
            cluster.run(Command::AddNodes(vec![node(nodes)]));
            nodes += 1;
        }
        let (tasks, cpus) = (random.random_range(1..=12), 1 << random.random_range(1..=3));
        let mut free: BTreeMap<_, _> = (0..nodes).map(|at| (node(at).name, (at, CPUS))).collect();
        for (cpus, gang) in &gangs {
            for task in gang {
                free.get_mut(&task.node.name).unwrap().1 -= cpus;
            }
        }
        let tightest = LEVELS.into_iter().find_map(|level| {
            let mut capacities: BTreeMap<String, i64> = BTreeMap::new();
            for &(at, free) in free.values() {
                *capacities.entry(node(at).labels[level].clone()).or_default() += free / cpus;
            }
            let least = capacities.values().copied().filter(|&it| it >= i64::from(tasks)).min()?;
            Some((level, capacities, least))
        });
        if let Some((level, capacities, least)) = tightest {
            let gang = submit_gang(&mut cluster, tasks, cpus, &[]);
            let taken: Vec<_> =
                domains(&gang, level).into_iter().map(|it| capacities[it]).collect();
            assert_eq!(taken, [least], "step {step}");
            gangs.push((cpus, gang));
            checked += 1;
        }
        if gangs.len() > 14 {
            let (_, gang) = gangs.swap_remove(random.random_range(0..gangs.len()));
            gang.iter().for_each(|task| cluster.end(task));
        }
    }
    assert!(checked > 300, "only {checked} gangs fitted a domain");
}
