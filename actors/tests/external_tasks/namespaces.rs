//! A namespace's guarantee and its limit on apps.

use super::*;

/// `root.a` is declared, and every other namespace gets a queue from a rule.
fn by_namespace() -> Command {
    let root = QueuePath::new("root");
    let source = QueueSource::Tag { tag: NAMESPACE_TAG.into(), parent: root };
    let rules = vec![
        PlacementRule::new(QueueSource::Named),
        PlacementRule { create: true, ..PlacementRule::new(source) },
    ];
    let declared = ["a", "b"].map(|name| QueueConfig::new(QueuePath::new(name)));
    let mut partition = PartitionConfig::with_placement("default", declared.into(), rules);
    partition.contention.preemption_delay = Duration::ZERO;
    Command::Reload(Box::new(Config { partitions: vec![partition], ..Config::default() }))
}

fn guarantee(namespace: &str, cpus: Option<i64>) -> Command {
    set_namespace(
        namespace,
        NamespaceQuota { guaranteed: cpu_quota(cpus), ..NamespaceQuota::default() },
    )
}

fn max_apps(namespace: &str, max_apps: Option<u32>) -> Command {
    set_namespace(namespace, NamespaceQuota { max_apps, ..NamespaceQuota::default() })
}

/// The namespace `other` fills a node of 4.
fn full_cluster() -> Cluster {
    let mut cluster = Cluster::new(&[("n", None)], 4);
    cluster.run([by_namespace(), open_in("other", "other", "other")]);
    cluster.run([add("other", TaskGroup::new(4, cpus(1)))]);
    cluster
}

#[test]
fn a_guarantee_that_comes_before_the_queue_outlasts_a_reload_and_reclaims() {
    let mut cluster = full_cluster();
    cluster.run([guarantee("team", Some(2)), by_namespace()]);
    cluster.run([open_in("team", "team", "team"), add("team", TaskGroup::new(3, cpus(1)))]);
    assert_eq!(cluster.victims().len(), 2);
}

#[test]
fn a_guarantee_that_is_given_or_raised_reclaims_for_tasks_that_wait() {
    let mut cluster = full_cluster();
    cluster.run([open_in("team", "team", "team"), add("team", TaskGroup::new(3, cpus(1)))]);
    assert_eq!(cluster.victims().len(), 0);
    for cpus in [1, 2] {
        cluster.run([guarantee("team", Some(cpus))]);
        assert_eq!(cluster.victims().len(), cpus as usize);
    }
}

#[test]
fn a_guarantee_that_is_lowered_or_removed_shields_less() {
    let mut cluster = full_cluster();
    cluster.run([guarantee("other", Some(4)), guarantee("team", Some(3))]);
    cluster.run([open_in("team", "team", "team"), add("team", TaskGroup::new(3, cpus(1)))]);
    for (left, victims) in [(Some(4), 0), (Some(3), 1), (None, 3)] {
        cluster.run([guarantee("other", left)]);
        assert_eq!(cluster.victims().len(), victims);
    }
}

#[test]
fn a_guarantee_changes_neither_a_declared_queue_nor_a_shared_one() {
    for (namespace, queue) in [("a", "a"), ("team", "b")] {
        let mut cluster = full_cluster();
        cluster.run([open_in(namespace, queue, "app"), add("app", millicores(1000))]);
        cluster.run([guarantee(namespace, Some(2))]);
        assert_eq!(cluster.victims().len(), 0);
    }
}

#[test]
fn max_apps_counts_a_namespace_in_all_its_queues_and_follows_each_edit() {
    let mut cluster = Cluster::new(&[("n", None)], 4);
    cluster
        .run([("a", "x"), ("b", "y"), ("b", "z")].map(|(queue, app)| open_in("team", queue, app)));
    cluster.run([add("x", millicores(1000)), add("b", millicores(3000))]);
    cluster.run([add("y", millicores(1000)), add("z", millicores(1000))]);
    cluster.run([max_apps("team", Some(1)), drop_task("b", 0)]);
    assert_eq!(cluster.running.len(), 1);
    cluster.run([max_apps("team", Some(2))]);
    assert_eq!(cluster.running.len(), 2);
    cluster.run([max_apps("team", None)]);
    assert_eq!(cluster.running.len(), 3);
}
