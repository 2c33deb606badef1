//! The queues that the capacity scheduler creates with `auto-queue-creation-v2`.

use crate::harness::{Run, import, import_with};
use crate::yarn::{contend, properties};

const V2: &str = "auto-queue-creation-v2";

fn under_users(lines: &str) -> Run {
    import(&[("capacity.xml", &file_with(lines))])
}

fn file_with(lines: &str) -> String {
    let queues = "root.queues=users
        root.users.capacity=1w
        root.users.V2.enabled=true
        queue-mappings=u:%user:root.users.%user";
    properties("yarn.scheduler.capacity.", &format!("{queues}\n{lines}").replace("V2", V2))
}

fn assert_runs(run: &Run, user: &str, tasks: u32) {
    run.assert_behaves(&contend(&[("app", &format!("user = {user:?}"), tasks)], &[]));
}

#[test]
fn a_leaf_template_goes_before_a_template_and_a_path_before_a_wildcard() {
    let mut lines = String::new();
    for (template, most) in [
        ("*.V2.template", 40),
        ("users.V2.template", 30),
        ("*.V2.leaf-template", 20),
        ("users.V2.leaf-template", 10),
    ] {
        lines += &format!("root.{template}.maximum-capacity={most}\n");
        assert_runs(&under_users(&lines), "ann", most);
    }
}

#[test]
fn a_created_queue_keeps_its_own_settings_and_the_rest_of_the_template() {
    let run = under_users(
        "root.users.V2.template.maximum-capacity=50
        root.users.ann.maximum-capacity=10
        root.users.bob.max-parallel-apps=1",
    );
    for (user, tasks) in [("ann", 10), ("bob", 50), ("cy", 50)] {
        assert_runs(&run, user, tasks);
    }
}

#[test]
fn a_template_gives_users_their_weights() {
    let lines = "root.users.V2.template.user-limit-factor=1
        root.users.V2.template.user-settings.ann.weight=0.25";
    // In YARN the limit falls as more queues are created.
    under_users(lines).assert_fails_saying(&["depends on the cluster's size or on its siblings"]);
    let run = import_with(&[("capacity.xml", &file_with(lines))], &["--accept-loss"]);
    assert_runs(&run, "ann", 25);
}

#[test]
fn the_default_queue_is_no_way_round_the_template_of_a_childless_root() {
    let lines = format!("root.{V2}.enabled=true\nroot.{V2}.template.maximum-capacity=20");
    let of_capacity = properties("yarn.scheduler.capacity.", &lines);
    let of_fair = "<allocations><queue name='root'><maxChildResources>20%</maxChildResources>\
        </queue></allocations>";
    for text in [&of_capacity, of_fair] {
        let apps = [("app", "queue = 'root.default'", 20)];
        import(&[("scheduler.xml", text)]).assert_behaves(&contend(&apps, &[]));
    }
}
