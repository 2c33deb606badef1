//! Tasks that can run at several sizes.

use super::*;

fn either(first: Fallback, second: Fallback) -> TaskGroup {
    constrained(&[first, second], Constraints::default())
}

fn large_or_two_small() -> TaskGroup {
    either(some(1, LARGE), some(2, SMALL))
}

#[test]
fn a_task_takes_the_first_size_that_is_free() {
    let mut cluster = Cluster::with_devices(&[("n", MIXED)]);
    let group = large_or_two_small();
    cluster.run([add("b", TaskGroup { count: 5, ..group.clone() })]);
    assert_eq!(cluster.devices_of("b"), [("n", 0b0100), ("n", 0b1000), ("n", SMALL)]);
    let (taken, fallback) = (
        &cluster.running[&("b".into(), TaskId(2))].shape.demand,
        &group.constraints.unwrap().fallbacks[0],
    );
    assert_eq!(taken.selection(), Some(&fallback.devices));
    assert_eq!(taken.resources()[ResourceId::GPU], 2 * WHOLE_DEVICE);
    assert_eq!(cluster.census_of("b", 3).nodes, 1);
    cluster.run([drop_task("b", 2)]);
    assert_eq!(cluster.devices_of("b")[2], ("n", SMALL));
    cluster.run([drop_task("b", 0)]);
    assert_eq!(cluster.devices_of("b")[2], ("n", 0b0100));
}

#[test]
fn a_quota_is_charged_the_size_taken_and_denies_only_the_sizes_that_pass_it() {
    let mut cluster = Cluster::with_devices(&[("n1", MIXED), ("n2", MIXED)]);
    let group = TaskGroup { count: 3, ..either(some(2, SMALL), some(1, LARGE)) };
    cluster.run([quotas(0, 3), add("b", group)]);
    let counts = |cluster: &Cluster| -> Vec<_> {
        cluster.devices_of("b").iter().map(|(_, devices)| devices.count_ones()).collect()
    };
    assert_eq!(counts(&cluster), [2, 1]);
    let blocker = cluster.engine.task_blockers(&[("b".into(), TaskId(2))]).remove(0);
    assert!(matches!(blocker, Some(Blocker::Max { used: 3000, .. })), "{blocker:?}");
    cluster.run([drop_task("b", 1)]);
    assert_eq!(counts(&cluster), [2, 1]);
}

#[test]
fn a_first_size_that_could_never_start_is_passed_over() {
    for (first, max) in [(some(3, ANY), 2), (some(3, LARGE), 99)] {
        let mut cluster = Cluster::with_devices(&[("n", MIXED)]);
        cluster.run([quotas(0, max), adopt("a", "n", task(pinned(SMALL)))]);
        cluster.run([add("b", either(first, some(1, SMALL)))]);
        assert_eq!(cluster.census_of("b", 0).short[described().index()], 1);
        cluster.run([drop_task("a", 0)]);
        assert_eq!(cluster.devices_of("b"), [("n", 0b0001)]);
    }
}

#[test]
fn a_task_evicts_for_a_fallback_if_it_cannot_for_its_first_size() {
    let mut cluster = Cluster::with_devices(&[("n", MIXED)]);
    cluster.run([adopt("b", "n", task(pinned(SMALL))), adopt("b", "n", task(pinned(LARGE)))]);
    cluster.run([protect("b", 1, Protection::Full), quotas(2, 99), add("a", large_or_two_small())]);
    assert_eq!(cluster.victims(), [0]);
    cluster.run([drop_task("b", 0)]);
    assert_eq!(cluster.devices_of("a"), [("n", SMALL)]);
}

#[test]
fn a_task_that_loses_its_node_begins_with_its_first_size_again() {
    let mut cluster = Cluster::with_devices(&[("n1", ALL_SMALL), ("n2", MIXED)]);
    cluster.run([describe("n2", MIXED, ANY), add("b", large_or_two_small())]);
    assert_eq!(cluster.devices_of("b"), [("n1", SMALL)]);
    cluster.run([describe("n2", MIXED, 0), Command::RemoveNode("n1".into())]);
    assert_eq!(cluster.devices_of("b"), [("n2", 0b0100)]);
}

#[test]
fn a_fallback_keeps_the_preference_and_the_soft_rules() {
    let mut cluster =
        Cluster::with_devices(&[("n1", ALL_SMALL), ("n2", ALL_SMALL), ("n3", ALL_SMALL)]);
    let rest = Constraints {
        labels: [("web".into(), String::new())].into(),
        soft_rules: vec![Rule::Avoid { among: Selector::Has("web".into()), per: Per::Node }],
        preference: Some(Preference::Nodes(vec!["n2".into(), "n3".into()])),
        ..Constraints::default()
    };
    let group = constrained(&[some(1, LARGE), some(2, SMALL)], rest);
    cluster.run([add("b", TaskGroup { count: 2, ..group })]);
    assert_eq!(cluster.devices_of("b"), [("n2", SMALL), ("n3", SMALL)]);
    assert!(cluster.running.values().all(|task| task.locality == Some(Locality::Node)));
}

#[test]
fn a_gangs_members_take_one_size_or_else_a_mix() {
    let (member, mixed) = (large_or_two_small(), [0b0100, 0b1000, SMALL]);
    for (inventory, expected) in [(ALL_SMALL, &[0b0011, 0b1100][..]), (MIXED, &mixed)] {
        for has_placeholders in [false, true] {
            let mut cluster = Cluster::with_devices(&[("n", inventory)]);
            let min = expected.len() as u32;
            let placeholder = has_placeholders.then(|| member.clone());
            cluster.run([adopt("a", "n", task(pinned(0b0001)))]);
            cluster.run([set_gang([GangGroup { min, placeholder }], None)]);
            cluster.run((0..min).map(|_| member_of(0, member.clone())));
            assert_eq!(cluster.devices_of("b"), []);
            cluster.run([drop_task("a", 0)]);
            let mut devices: Vec<_> = cluster.devices_of("b").iter().map(|one| one.1).collect();
            devices.sort_by_key(|devices| (devices.count_ones(), *devices));
            assert_eq!(devices, expected);
            let first_member = if has_placeholders { min } else { 0 };
            assert!(cluster.running.keys().all(|(_, task)| task.0 >= first_member));
        }
    }
}
