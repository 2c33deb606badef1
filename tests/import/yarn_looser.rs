//! Nobody gets more from an import of YARN's files than YARN gave, unless the import says `LOST`.

use crate::harness::import;
use crate::yarn::{contend, properties};
use crate::yarn_capacity::capacity;
use crate::yarn_fair::fair;

const PREFIX: &str = "yarn.scheduler.capacity.";
/// A lone user gets a queue's capacity, so the count of tasks tells which queue an app is in.
const QUEUES: &str = "root.queues=default,dev,ml
    root.default.capacity=50
    root.dev.capacity=20
    root.ml.capacity=30
    root.ml.queues=train,serve
    root.ml.train.capacity=40
    root.ml.serve.capacity=60";

fn json_rules(rules: &str) -> String {
    format!("mapping-rule-format=json\nmapping-rule-json={{\"rules\": [{rules}]}}")
}

#[test]
fn under_a_minimum_user_limit_a_user_with_more_apps_gets_no_more() {
    let lines = "root.queues=default\nroot.default.capacity=100
        root.default.minimum-user-limit-percent=25";
    let run = capacity(&[lines]);
    run.assert_says(&["all its users share it equally"]);
    run.assert_behaves(
        "node = [{ name = 'n', resources = { cpu = 12, memory = '12Gi' } }]
        app = [
          { name = 'many', user = 'u', repeat = 3, tasks = [{ count = 12, resources = { cpu = 1, memory = '1Gi' } }] },
          { name = 'one', user = 'v', tasks = [{ count = 12, resources = { cpu = 1, memory = '1Gi' } }] },
        ]
        expect = [{ at = '1s', running = { 'many*' = 6, one = 6 } }]",
    );
}

#[test]
fn minus_one_for_a_label_means_not_set() {
    for label in ["default", "gpu"] {
        let lines = format!(
            "root.queues=default\nroot.default.capacity=100\nroot.accessible-node-labels=*
            root.accessible-node-labels.{label}.capacity=-1
            root.accessible-node-labels.{label}.maximum-capacity=-1"
        );
        let run = capacity(&[&lines]);
        run.assert_behaves(&contend(&[("app", "user = 'ann'", 100)], &[]));
        assert!(!run.toml().contains("partition =") && !run.stderr.contains("not carried over"));
    }
    let real =
        "root.dev.accessible-node-labels=gpu\nroot.dev.accessible-node-labels.gpu.capacity=-1";
    capacity(&[QUEUES, real]).assert_writes(&["name = \"root.dev\"\npartition = \"gpu\""]);
}

#[test]
fn a_star_is_everyone_only_as_a_whole_list() {
    for (list, stranger_may) in [
        ("u1, u2 *", false),
        ("u1,*", false),
        ("u1 g,*", false),
        ("u1 g *", false),
        ("u1,u2 *", true),
        ("* g", true),
        (" * ", true),
    ] {
        let lists =
            format!("root.acl_submit_applications= \nroot.dev.acl_submit_applications={list}");
        let apps = [("app", "queue = 'dev', user = 'eve', groups = ['x']", 20)];
        let rejected: &[&str] = if stranger_may { &[] } else { &["app"] };
        capacity(&[QUEUES, &lists]).assert_behaves(&contend(&apps, rejected));
    }
}

#[test]
fn an_unknown_key_does_not_make_a_site_file() {
    let stray = "resourcemanager.scheduler.class=CapacityScheduler";
    let queues = QUEUES.replace("root.", "scheduler.capacity.root.");
    let (mixed, queues) =
        (properties("yarn.", &format!("{queues}\n{stray}")), properties("yarn.", &queues));
    let (lone, of_mapreduce) =
        (properties("yarn.", stray), properties("yarn.", "app.mapreduce.am.env=x"));
    for (files, is_site) in [
        (vec![("queues.xml", &*mixed)], false),
        (vec![("queues.xml", &queues), ("resource-types.xml", &lone)], false),
        (vec![("queues.xml", &queues), ("other.xml", &of_mapreduce)], false),
        (vec![("queues.xml", &queues), ("other.xml", &lone)], true),
        (vec![("queues.xml", &queues), ("yarn-site.xml", "<configuration/>")], true),
    ] {
        let run = import(&files);
        let has_defaults = ["max = \"8Gi\"", "fence = true"].map(|text| run.toml().contains(text));
        assert_eq!(has_defaults, [is_site; 2], "{files:?}");
    }
}

#[test]
fn a_job_names_a_nested_leaf_by_its_last_part_unless_two_have_it() {
    let apps = [("short", "queue = 'train'", 12), ("full", "queue = 'root.ml.serve'", 18)];
    capacity(&[QUEUES]).assert_behaves(&contend(&apps, &[]));
    let twice = "root.dev.queues=train\nroot.dev.train.capacity=100";
    capacity(&[QUEUES, twice]).assert_behaves(&contend(&apps, &["short"]));
}

#[test]
fn only_the_group_that_yarn_would_take_chooses_the_queue() {
    let apps = |first, second| {
        [
            ("first", "user = 'a', groups = ['dev', 'x']", first),
            ("second", "user = 'b', groups = ['x', 'dev']", second),
        ]
    };
    for (variable, counts) in [("primary", apps(20, 50)), ("secondary", apps(50, 20))] {
        let mapping = format!("queue-mappings=u:%user:%{variable}_group");
        capacity(&[QUEUES, &mapping]).assert_behaves(&contend(&counts, &[]));
    }
    let nested = "queue-mappings=u:%user:%primary_group.%user";
    let apps = [
        ("first", "user = 'train', groups = ['ml', 'x']", 12),
        ("second", "user = 'serve', groups = ['x', 'ml']", 50),
    ];
    capacity(&[QUEUES, nested]).assert_behaves(&contend(&apps, &[]));
}

#[test]
fn rules_that_reject_do_so() {
    let apps = [("eve", "user = 'eve'", 0), ("ann", "user = 'ann'", 50)];
    for rule in [
        r#"{"type": "user", "matches": "eve", "policy": "reject"}"#,
        r#"{"type": "user", "matches": "eve", "policy": "user", "fallbackResult": "reject"}"#,
    ] {
        capacity(&[QUEUES, &json_rules(rule)]).assert_behaves(&contend(&apps, &["eve"]));
    }
    for last in ["<rule name='reject'/>", ""] {
        let run = fair(&format!(
            "<queue name='default'/><queue name='ann'><maxResources>50%</maxResources></queue>
             <queuePlacementPolicy><rule name='user' create='false'/>{last}</queuePlacementPolicy>"
        ));
        run.assert_behaves(&contend(&apps, &["eve"]));
    }
}

#[test]
fn a_label_is_closed_to_those_whose_queue_may_not_use_it() {
    let labelled = |scenario: String| {
        let scenario = scenario.replace("name = 'n',", "name = 'n', partition = 'big',");
        scenario.replace("user =", "partition = 'big', user =")
    };
    let queues = "root.queues=default,dev\nroot.default.capacity=50\nroot.dev.capacity=50
        root.default.accessible-node-labels=big\nroot.default.accessible-node-labels.big.capacity=100";
    let apps = [("mapped", "user = 'eve'", 0), ("other", "user = 'ann'", 100)];
    for more in [
        "root.dev.accessible-node-labels= \nqueue-mappings=u:eve:dev",
        "root.dev.auto-create-child-queue.enabled=true\nqueue-mappings=u:eve:dev.%user
        root.dev.leaf-queue-template.accessible-node-labels= ",
    ] {
        capacity(&[queues, more]).assert_behaves(&labelled(contend(&apps, &["mapped"])));
    }
}

#[test]
fn the_clusters_administrators_gain_no_right_to_submit() {
    let lists = "root.acl_submit_applications=ann\nroot.acl_administer_queue=ann";
    let queues = properties(PREFIX, &format!("{QUEUES}\n{lists}"));
    let run = import(&[("c", &queues), ("yarn-site.xml", &properties("yarn.", "admin.acl=olga"))]);
    run.assert_behaves(&contend(
        &[("olga", "user = 'olga'", 0), ("ann", "user = 'ann'", 50)],
        &["olga"],
    ));
}

#[test]
fn a_fair_maximum_of_no_vcores_binds() {
    let run = fair("<queue name='a'><maxResources>90000 mb, 0 vcores</maxResources></queue>");
    run.assert_says(&["remove `cpu = 0`"]);
    run.assert_behaves(&contend(&[("app", "queue = 'a'", 0)], &["app"]));
}

#[test]
fn no_guarantee_is_larger_than_yarns() {
    let mixed = "root.queues=a,b\nroot.a.capacity=[memory=10Gi,vcores=10]\nroot.b.capacity=100\nuser-limit-factor=-1";
    let created = "root.queues=a\nroot.a.capacity=100\nroot.a.auto-create-child-queue.enabled=true
        root.a.leaf-queue-template.capacity=50";
    for lines in [mixed, created] {
        assert_eq!(capacity(&[lines]).toml().matches("guaranteed =").count(), 1, "{lines}");
    }
}

#[test]
fn what_has_no_exact_or_tighter_form_is_a_loss() {
    let by_name = r#"{"type": "application", "matches": "etl", "policy": "custom", "customPlacement": "root.dev"}"#;
    let own_default =
        r#"{"type": "user", "matches": "ann", "policy": "setDefaultQueue", "value": "root.dev"}"#;
    let creating = "root.ml.auto-queue-creation-v2.enabled=true";
    for (lines, words) in [
        ("root.dev.default-application-lifetime=60", "default-application-lifetime is 60s"),
        (&format!("{creating}\nroot.ml.auto-queue-creation-v2.max-queues=5"), "max-queues is 5"),
        (&format!("{creating}\nqueue-mappings=u:%user:ml.%primary_group.%user"), "creates parents"),
        (&format!("{creating}\nroot.ml.train.capacity=1w\nroot.ml.serve.capacity=1w"), "siblings"),
        ("queue-mappings=u:%user:ml.%application", "no rule has such a form"),
        ("queue-mappings=u:%user:%secondary_group.%user", "any of a user's groups"),
        (&json_rules(by_name), "the rule for apps called `etl`"),
        (&json_rules(own_default), "the default queue `root.dev`"),
    ] {
        capacity(&[QUEUES, lines]).assert_fails_saying(&["lost: ", words, "--accept-loss"]);
    }
    let by_name = properties("yarn.scheduler.", "queue-placement-rules.app-name=etl:dev");
    import(&[("a", &properties(PREFIX, QUEUES)), ("b", &by_name)])
        .assert_fails_saying(&["an app's name"]);

    let nested = |create| {
        fair(&format!(
            "<queueMaxAppsDefault>5</queueMaxAppsDefault><queuePlacementPolicy>
           <rule name='nestedUserQueue'><rule name='primaryGroup' create='{create}'/></rule>
           <rule name='default'/></queuePlacementPolicy>"
        ))
    };
    nested(true).assert_fails_saying(&["no rule creates parents"]);
    nested(false).toml();
}
