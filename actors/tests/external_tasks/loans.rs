//! Opportunistic tasks beside a node's slots, disruption budgets and queues that opt out.

use super::open_gangs::{adopt_member, member, with_placeholders, without_placeholders};
use super::*;

const MEMORY: i64 = 100;

/// Nodes of 4 cpus, whose memory is all taken by a task of the app `owner`. The app `lent` has no task yet.
fn full_nodes(names: &[&str], slots: i64) -> Cluster {
    let mut cluster = Cluster::new(&[], 0);
    cluster.run([open_in("x", "root.b", "owner"), open_in("x", "root.b", "lent")]);
    for &name in names {
        cluster.run([Command::AddNodes(vec![NodeRequest {
            name: name.into(),
            partition: "default".into(),
            capacity: cpus(4).with(ResourceId::MEMORY, MEMORY).with(ResourceId::SLOTS, slots),
            labels: BTreeMap::new(),
            runs_commands: false,
            overcommit: true,
        }])]);
        cluster.run([adopt("owner", name, memory(MEMORY))]);
    }
    cluster.engine.advance(Time::ZERO + 2 * Overcommit::default().warm_up);
    cluster
}

fn memory(amount: i64) -> TaskGroup {
    TaskGroup::new(1, Resources::ZERO.with(ResourceId::MEMORY, amount))
}

fn marked(amount: i64) -> TaskGroup {
    TaskGroup { opportunistic: true, ..memory(amount) }
}

fn lend_on(nodes: &[&str]) -> Vec<Command> {
    nodes.iter().map(|node| adopt("lent", node, marked(10))).collect()
}

fn measure(node: &str, memory: i64) -> Command {
    let total = Usage { cpu: 0, memory };
    Command::Measure(vec![Measurement { node: node.into(), total, tasks: Vec::new() }])
}

#[test]
fn a_guaranteed_task_recalls_the_newest_loan_for_a_slot_and_starts_when_that_has_gone() {
    let mut cluster = full_nodes(&["n"], 4);
    cluster.run(lend_on(&["n", "n"]));
    cluster.run([add("b", TaskGroup::new(2, cpus(1)))]);
    assert_eq!((cluster.nodes_of("b").len(), cluster.victims()), (1, vec![1]));
    let blockers = cluster.engine.task_blockers(&[("b".into(), TaskId(1))]);
    assert_eq!(blockers, [Some(Blocker::Reclaiming { stopping: 1 })]);
    cluster.run([drop_task("lent", 1)]);
    assert_eq!((cluster.nodes_of("b").len(), cluster.victims()), (2, vec![1]));
}

#[test]
fn a_slot_is_recalled_from_a_protected_loan_last() {
    let mut cluster = full_nodes(&["n"], 4);
    cluster.run(lend_on(&["n", "n", "n"]));
    cluster.run([under_budget("lent", 1), under_budget("lent", 2), set_budget(1)]);
    cluster.run([add("b", TaskGroup::new(2, cpus(1)))]);
    assert_eq!(cluster.victims(), [0, 2]);
}

#[test]
fn a_gang_starts_whole_once_its_slots_are_free_and_none_is_lent_again_meanwhile() {
    let mut cluster = full_nodes(&["n1", "n2"], 2);
    cluster.run(lend_on(&["n1", "n2"]));
    cluster.run([without_placeholders(2), member(), member(), add("lent", marked(10))]);
    assert_eq!(cluster.victims(), [0, 1]);
    cluster.run([drop_task("lent", 0)]);
    cluster.run([measure("n1", 0)]);
    assert_eq!((cluster.nodes_of("b").len(), cluster.nodes_of("lent")), (0, vec!["n2"]));
    cluster.run([drop_task("lent", 1)]);
    assert_eq!((cluster.nodes_of("b").len(), cluster.nodes_of("lent").len()), (2, 0));
}

#[test]
fn a_slot_that_a_nomination_gives_up_is_lent() {
    let mut cluster = full_nodes(&["n1", "n2"], 2);
    cluster.run(lend_on(&["n1", "n2"]));
    cluster.run([without_placeholders(2), member(), member(), add("lent", marked(10))]);
    cluster.run([drop_task("lent", 0), measure("n1", 0)]);
    cluster.run([drop_task("b", 0)]);
    assert_eq!(cluster.nodes_of("lent"), ["n2", "n1"]);
}

#[test]
fn a_member_that_completes_a_started_gang_waits_for_a_lent_slot() {
    for terms in [without_placeholders(2), with_placeholders(2)] {
        let mut cluster = full_nodes(&["n"], 3);
        cluster.run(lend_on(&["n"]));
        cluster.run([terms, adopt_member("n")]);
        cluster.run([member()]);
        assert_eq!((cluster.nodes_of("b").len(), cluster.victims()), (1, vec![0]));
        cluster.run([drop_task("lent", 0)]);
        assert_eq!(cluster.nodes_of("b").len(), 2);
    }
}

#[test]
fn a_task_of_a_queue_that_opts_out_is_adopted_as_guaranteed_and_before_those_that_may_be_lent() {
    let mut cluster = Cluster::new(&[("n", None)], 2);
    let queue = |name| QueueConfig::new(QueuePath::new(name));
    let queues = vec![QueueConfig { overcommit: Some(false), ..queue("root.a") }, queue("root.b")];
    let partitions = vec![PartitionConfig::new("default", queues)];
    cluster.run([Command::Reload(Box::new(Config { partitions, ..Config::default() }))]);
    let marked = |app| adopt(app, "n", TaskGroup { opportunistic: true, ..millicores(2000) });
    cluster.run([marked("b"), marked("a")]);
    let lent: Vec<_> = cluster.running.values().map(|task| task.is_opportunistic()).collect();
    assert_eq!(lent, [false, true]);
}

#[test]
fn pressure_stays_within_a_disruption_budget_and_evicts_no_more_for_it_than_ends_it() {
    // Down to `admit` takes three tasks, and down to `evict` one.
    for (allowed, victims) in [(3, vec![2, 3, 4]), (1, vec![4]), (0, vec![1])] {
        let mut cluster = full_nodes(&["n"], UNLIMITED);
        cluster.run(lend_on(&["n"; 5]));
        cluster.run([2, 3, 4].map(|task| under_budget("lent", task)));
        cluster.run([set_budget(allowed)]);
        cluster.run([measure("n", 98)]);
        assert_eq!(cluster.victims(), victims);
    }
}
