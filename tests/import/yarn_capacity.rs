//! Imports of `capacity-scheduler.xml`.

use crate::harness::{Run, import};
use crate::yarn::{contend, properties};

const PREFIX: &str = "yarn.scheduler.capacity.";
const NESTED: &str = "root.queues=a,b
    root.a.capacity=60
    root.b.capacity=40
    root.a.queues=x,y
    root.a.x.capacity=50
    root.a.y.capacity=50";

pub fn capacity(lines: &[&str]) -> Run {
    import(&[("capacity.xml", &properties(PREFIX, &lines.join("\n")))])
}

#[test]
fn half_of_a_parent_of_sixty_percent_is_thirty() {
    let apps = [("x", "queue = 'a.x'", 30), ("y", "queue = 'a.y'", 30), ("b", "queue = 'b'", 40)];
    let run = capacity(&[NESTED, "user-limit-factor=-1"]);
    run.assert_writes(&[r#"guaranteed = { cpu = "30%", memory = "30%" }"#]);
    run.assert_behaves(&contend(&apps, &[]));
}

#[test]
fn one_user_borrows_only_up_to_the_factor_and_the_maximum() {
    let alone = |count| contend(&[("x", "queue = 'a.x'", count)], &[]);
    capacity(&[NESTED]).assert_behaves(&alone(30));
    capacity(&[NESTED, "root.a.x.user-limit-factor=1.5"]).assert_behaves(&alone(45));
    let maximums = "root.a.maximum-capacity=80\nroot.a.x.maximum-capacity=50";
    capacity(&[NESTED, maximums, "root.a.x.user-limit-factor=9"]).assert_behaves(&alone(40));
}

#[test]
fn idle_capacity_is_shared_in_proportion_to_weights() {
    let run = capacity(&["root.queues=a,b,idle
        root.a.capacity=3w
        root.b.capacity=1w
        root.idle.capacity=6w
        user-limit-factor=-1"]);
    run.assert_behaves(&contend(&[("a", "queue = 'a'", 75), ("b", "queue = 'b'", 25)], &[]));
}

#[test]
fn absolute_capacities_come_off_before_percentages() {
    let run = capacity(&["root.queues=p
        root.p.capacity=[memory=51200,vcores=50]
        root.p.queues=a,b
        root.p.a.capacity=[memory=10Gi,vcores=10]
        root.p.b.capacity=[memory=50%,vcores=50%]"]);
    run.assert_writes(&[r#"guaranteed = { cpu = 20, memory = "20Gi" }"#]);
    run.assert_behaves(&contend(&[("a", "queue = 'p.a'", 10), ("b", "queue = 'p.b'", 20)], &[]));
}

#[test]
fn access_lists_and_stopped_queues_refuse() {
    let lists = "root.acl_submit_applications= \nroot.a.acl_submit_applications=ann ml";
    let apps = [
        ("member", "queue = 'a.x', groups = ['ml']", 30),
        ("stranger", "queue = 'a.x'", 0),
        ("closed", "queue = 'b', user = 'ann'", 0),
        ("stopped", "queue = 'a.y', user = 'ann'", 0),
    ];
    let run = capacity(&[NESTED, lists, "root.a.y.state=STOPPED"]);
    run.assert_behaves(&contend(&apps, &["stranger", "closed", "stopped"]));
}

#[test]
fn mappings_of_both_formats_create_queues_from_templates() {
    let queues = "root.queues=users,b
        root.users.capacity=80
        root.b.capacity=20
        root.users.auto-create-child-queue.enabled=true
        root.users.leaf-queue-template.capacity=10";
    let json = concat!(
        "mapping-rule-format=json\nmapping-rule-json={\"rules\": [",
        r#"{"type": "group", "matches": "ml", "policy": "custom", "customPlacement": "root.b"},"#,
        r#"{"type": "user", "matches": "*", "policy": "user", "parentQueue": "root.users"}]}"#
    );
    for rules in ["queue-mappings=g:ml:b,u:%user:users.%user", json] {
        let apps = [("own", "user = 'ann'", 8), ("mapped", "groups = ['ml']", 20)];
        capacity(&[queues, rules]).assert_behaves(&contend(&apps, &[]));
    }
}

#[test]
fn a_label_is_a_partition_of_the_queues_that_may_use_it() {
    let run = capacity(&[
        NESTED,
        "root.a.accessible-node-labels= \nroot.b.accessible-node-labels=big",
        "root.b.accessible-node-labels.big.capacity=100\nroot.b.max-parallel-apps=6",
    ]);
    run.assert_writes(&["name = \"root.b\"\npartition = \"big\"", "max_apps = 3"]);
    assert_eq!(run.toml().matches("partition = \"big\"").count(), 1);
}

#[test]
fn the_site_gives_task_sizes_preemption_and_administrators() {
    let site = "scheduler.minimum-allocation-mb=512\nadmin.acl= ops\nnodemanager.log-dirs=/x";
    let run = import(&[("s", &properties("yarn.", site)), ("c", &properties(PREFIX, NESTED))]);
    run.assert_writes(&[
        "min = \"512Mi\"\nmax = \"8Gi\"\nstep = \"512Mi\"",
        "admin = { groups = [\"ops\"] }",
        "fence = true",
    ]);
    run.assert_says(&["yarn.nodemanager.*"]);
}

#[test]
fn nothing_is_dropped_unnamed() {
    capacity(&[NESTED, "root.c.capacity=5"]).assert_says(&["not carried over: root.c.capacity"]);
    capacity(&[NESTED, "root.b.capacity=50"]).assert_fails_saying(&["add up to 110%"]);
    capacity(&[NESTED, "root.queues=a,A"]).assert_fails_saying(&["`root.A` is there twice"]);
    let lifetime = "root.b.maximum-application-lifetime=60";
    capacity(&[NESTED, lifetime]).assert_fails_saying(&["lifetime", "--accept-loss"]);
}

#[test]
fn a_value_may_name_another_property() {
    let lines = "most=25\nroot.b.maximum-capacity=${yarn.scheduler.capacity.most}";
    capacity(&[NESTED, lines]).assert_behaves(&contend(&[("b", "queue = 'b'", 25)], &[]));
    capacity(&[NESTED, "root.b.maximum-capacity=${unset}"]).assert_fails_saying(&["${unset}"]);
}

#[test]
fn priorities_count_below_a_queue_that_orders_by_them() {
    let (priority, by_priority) =
        ("root.a.x.priority=7", "root.ordering-policy=priority-utilization");
    capacity(&[NESTED, priority, by_priority]).assert_writes(&["priority = 7"]);
    for policies in ["", &format!("{by_priority}\nroot.a.ordering-policy=utilization")] {
        let run = capacity(&[NESTED, priority, policies]);
        assert!(!run.toml().contains("priority = 7"));
        run.assert_says(&["not carried over: root.a.x.priority"]);
    }
}

#[test]
fn a_resource_that_is_zero_or_unlisted_in_an_absolute_maximum_is_not_bounded() {
    for most in ["[memory=20Gi]", "[memory=20480,vcores=0]"] {
        let queue = format!("root.a.capacity=[memory=10Gi]\nroot.a.maximum-capacity={most}");
        let run = capacity(&["root.queues=a\nuser-limit-factor=-1", &queue]);
        run.assert_behaves(&contend(&[("a", "queue = 'a'", 20)], &[]));
    }
}

#[test]
fn mapping_rules_may_be_in_a_file_of_their_own() {
    let lines =
        format!("{NESTED}\nmapping-rule-format=json\nmapping-rule-json-file=/etc/rules.json");
    let queues = ("capacity.xml", &*properties(PREFIX, &lines));
    let rules = r#"{"rules": [
        {"type": "user", "matches": "ann", "policy": "custom", "customPlacement": "root.b"}]}"#;
    import(&[queues]).assert_fails_saying(&["import that file too"]);
    let run = import(&[("rules.json", rules), queues]);
    run.assert_behaves(&contend(&[("app", "user = 'ann'", 40)], &[]));
}
