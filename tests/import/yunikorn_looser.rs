//! No app leaves a quota that YuniKorn put it under, unless the import says `LOST`.

use crate::harness::{import, import_with};
use crate::yunikorn::{partition, queues_yaml, scenario};

const QUEUES: &str = "
queues:
- name: root
  submitacl: '*'
  queues:
  - name: org
    queues:
    - {name: small, parent: true, resources: {max: {vcore: 2}}}
    - {name: large, parent: true, resources: {max: {vcore: 5}}}";

#[test]
fn an_app_goes_under_the_parent_that_it_names() {
    let rules = "placementrules: [{name: user, create: true, parent: {name: provided}}]";
    // For the identity of pods alone.
    let run =
        import_with(&[("q.yaml", &queues_yaml(&format!("{rules}{QUEUES}")))], &["--accept-loss"]);
    assert!(!run.toml().contains("LOST: placement rule"));
    let apps = [
        "name = 'small', user = 'u', queue = 'root.org.small'",
        "name = 'large', user = 'u', queue = 'root.org.large'",
        "name = 'unnamed', user = 'u'",
    ];
    let expect = "{ at = '1s', running = { small = 2, large = 5 }, rejected = ['unnamed'] }";
    run.assert_behaves(&scenario(99, &apps, expect));
}

#[test]
fn a_name_that_would_lead_outside_its_quota_is_a_loss() {
    let with_rule = |rule: &str| partition(&format!("placementrules: [{{{rule}}}]{QUEUES}"));
    let parent = "parent: {name: fixed, value: root.org.small}";
    with_rule(&format!("name: provided, create: true, {parent}")).assert_fails_saying(&[
        "a short name goes under root, outside the quotas of root.org.small",
    ]);
    // The app is refused, since root has no leaf of any name.
    with_rule(&format!("name: provided, {parent}")).toml();
    with_rule("name: tag, value: team, create: true").assert_fails_saying(&["is a full path"]);
    with_rule("name: tag, value: namespace, create: true").toml();
}

#[test]
fn a_default_queue_of_the_admission_controller_is_a_loss() {
    let with_default = |queue: &str| {
        let data = serde_json::json!({
            "queues.yaml": queues_yaml(QUEUES),
            "admissionController.filtering.defaultQueue": queue,
        });
        let map = serde_json::json!({"apiVersion": "v1", "kind": "ConfigMap",
            "metadata": {"name": "yunikorn-configs"}, "data": data});
        import(&[("map.json", &map.to_string())])
    };
    with_default("root.org.small.all")
        .assert_fails_saying(&["no longer go to `root.org.small.all`"]);
    with_default("root.default").toml();
}
