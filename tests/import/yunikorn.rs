//! What an import from YuniKorn does with work.

use crate::harness::{Run, import, import_with};

const UNSTAMPED: &str = "a plain pod belongs to its service account";

/// `partition` has the keys of the only partition. Scenarios name each app's user, as a cluster that
/// stamps its pods does, so that loss alone is accepted.
pub fn partition(partition: &str) -> Run {
    let files = [("queues.yaml", &*queues_yaml(partition))];
    let run = import(&files);
    let losses: Vec<_> = run.stderr.split("lost: ").skip(1).collect();
    if !losses.is_empty() && losses.iter().all(|loss| loss.contains(UNSTAMPED)) {
        return import_with(&files, &["--accept-loss"]);
    }
    run
}

pub fn queues_yaml(partition: &str) -> String {
    format!("partitions:\n- name: default\n  {}\n", partition.trim().replace('\n', "\n  "))
}

/// Each app has its keys, and 20 tasks of one core. The cluster has `cores`.
pub fn scenario(cores: u32, apps: &[&str], expect: &str) -> String {
    let tasks = "tasks = [{ count = 20, resources = { cpu = 1 } }]";
    let apps: String = apps.iter().map(|keys| format!("{{ {keys}, {tasks} }},\n")).collect();
    format!(
        "node = [{{ name = 'n', resources = {{ cpu = {cores} }} }}]\napp = [{apps}]\nexpect = [{expect}]"
    )
}

#[test]
fn a_guarantee_is_reclaimed_after_the_delay_and_a_max_binds() {
    let run = partition(
        "
queues:
- name: root
  submitacl: '*'
  properties: {preemption.delay: 10s}
  queues:
  - {name: Web, resources: {guaranteed: {vcore: 6000m, memory: 0}}}
  - {name: batch, resources: {guaranteed: {vcore: 4}, max: {vcore: 8}}}",
    );
    run.assert_behaves(&scenario(
        10,
        &["name = 'b', queue = 'batch'", "name = 'w', queue = 'root.web', at = '1s'"],
        "{ at = '0s', running = { b = 8 } }, { at = '9s', running = { b = 8, w = 2 } },
         { at = '20s', running = { b = 4, w = 6 } }",
    ));
}

#[test]
fn disabled_preemption_evicts_nothing() {
    let queues = |own: &str| {
        format!(
            "queues:\n- {{name: web, submitacl: '*', resources: {{guaranteed: {{vcore: 6}}}}}}\n\
             - {{name: batch, submitacl: '*', queues: [{{name: x}}], properties: {{{own}}}}}"
        )
    };
    let off = format!("preemption: {{enabled: false}}\n{}", queues(""));
    for (source, left) in [(queues(""), 4), (queues("preemption.policy: disabled"), 10), (off, 10)]
    {
        partition(&source).assert_behaves(&scenario(
            10,
            &["name = 'b', queue = 'batch.x'", "name = 'w', queue = 'web', at = '1s'"],
            &format!("{{ at = '1h', running = {{ b = {left} }} }}"),
        ));
    }
}

#[test]
fn limits_bind_each_user_and_all_other_groups_together() {
    let run = partition(
        "
limits:
- {users: [sue], maxresources: {vcore: 5}}
- {users: ['*'], maxresources: {vcore: 3}}
queues:
- {name: a, submitacl: '*'}
- name: b
  submitacl: '*'
  limits:
  - {groups: [dev], maxresources: {vcore: 2}}
  - {groups: ['*'], maxresources: {vcore: 4}}",
    );
    run.assert_says(&["queue root.b: YuniKorn's limit for the group"]);
    let apps = [
        "name = 'sue', user = 'sue', queue = 'a'",
        "name = 'bob', user = 'bob', queue = 'a'",
        "name = 'other1', user = 'u', groups = ['g'], queue = 'b'",
        "name = 'other2', user = 'v', groups = ['h'], queue = 'b'",
    ];
    let expect = "{ at = '1s', running = { sue = 5, bob = 3, 'other*' = 4 } }";
    run.assert_behaves(&scenario(99, &apps, expect));
}

#[test]
fn rules_obey_acls_and_create_queues_from_an_inherited_template() {
    let run = partition(
        "
placementrules:
- {name: Provided}
- name: user
  create: true
  parent: {name: fixed, value: users, parent: {name: fixed, value: org}}
  filter: {groups: ['^(staff|guests)$']}
queues:
- name: org
  childtemplate: {resources: {max: {vcore: 2}}}
  queues:
  - {name: users, parent: true, submitacl: ' staff'}
  - {name: ops, adminacl: ann}
  - {name: closed}",
    );
    let apps = [
        "name = 'staff', user = 'u', groups = ['staff']",
        "name = 'guest', user = 'v', groups = ['guests']",
        "name = 'admin', user = 'ann', queue = 'root.org.ops'",
        "name = 'stranger', user = 'bob', queue = 'root.org.ops'",
        "name = 'no-acl', user = 'ann', queue = 'root.org.closed'",
    ];
    let expect = "{ at = '1s', running = { staff = 2, admin = 20 }, \
        rejected = ['guest', 'stranger', 'no-acl'] }";
    run.assert_behaves(&scenario(99, &apps, expect));
}

const OWN_OR_SHARED: &str = "
placementrules:
- {name: user, create: true, filter: FILTER}
- {name: fixed, value: shared}
queues:
- name: root
  submitacl: '*'
  childtemplate: {resources: {max: {vcore: 2}}}
  queues: [{name: shared, resources: {max: {vcore: 7}}}]";

#[test]
fn those_whom_a_filter_denies_go_on_to_the_next_rule() {
    partition(&OWN_OR_SHARED.replace("FILTER", "{type: deny, users: [ci]}")).assert_behaves(
        &scenario(
            99,
            &["name = 'ci', user = 'ci'", "name = 'ann', user = 'ann'"],
            "{ at = '1s', running = { ci = 7, ann = 2 } }",
        ),
    );
}

#[test]
fn a_pattern_that_lets_apps_escape_a_quota_is_a_loss() {
    let source = OWN_OR_SHARED.replace("FILTER", "{groups: ['dev.*']}");
    partition(&source).assert_fails_saying(&["lost: partition default: placement rule 1"]);
    let run = import_with(&[("q.yaml", &queues_yaml(&source))], &["--accept-loss"]);
    run.assert_writes(&["# LOST: placement rule 1"]);
}

#[test]
fn the_implied_default_queue_is_no_way_round_a_template_or_a_filter() {
    let root =
        "queues: [{name: root, submitacl: '*', childtemplate: {resources: {max: {vcore: 2}}}}]";
    let refused = "rejected = ['a']";
    for (rule, outcome) in [
        ("name: tag, value: namespace", "running = { a = 2 }"),
        ("name: user, filter: {users: [ann]}", refused),
        ("name: user, filter: {users: ['an+']}", refused),
    ] {
        let run = partition(&format!("placementrules: [{{{rule}, create: true}}]\n{root}"));
        let expect = format!("{{ at = '1s', {outcome} }}");
        run.assert_behaves(&scenario(9, &["name = 'a', user = 'bob'"], &expect));
    }
}

#[test]
fn a_parent_that_varies_is_written_out() {
    let queues = "queues: [{name: ann, parent: true, submitacl: '*'}]";
    for (parent, rule) in [
        ("user", r#"parent = "root.ann", create = true, users = ["ann"] }"#),
        ("provided", r#"parent = "root.ann", create = true, if_named = "root.ann" }"#),
        ("tag, value: namespace.parentqueue", r#"parent = "root.ann" }"#),
    ] {
        let own =
            format!("{{name: tag, value: namespace, create: true, parent: {{name: {parent}}}}}");
        partition(&format!("placementrules: [{own}]\n{queues}")).assert_writes(&[rule]);
    }
}

#[test]
fn quotas_that_depend_on_a_pods_creator_are_a_loss() {
    let bounded = "queues: [{name: root, submitacl: '*', childtemplate: {maxapplications: 2}}]";
    for source in [
        "queues: [{name: a, limits: [{users: [ann], maxresources: {vcore: 1}}]}]".into(),
        "queues: [{name: a, limits: [{groups: [ml], maxapplications: 1}]}]".into(),
        "limits: [{users: ['*'], maxapplications: 1}]\nqueues: [{name: a}]".into(),
        format!("placementrules: [{{name: user, create: true}}]\n{bounded}"),
    ] {
        import(&[("q.yaml", &queues_yaml(&source))]).assert_fails_saying(&[UNSTAMPED]);
    }
    let by_namespace = "placementrules: [{name: tag, value: namespace, create: true}]";
    let run = import(&[("q.yaml", &queues_yaml(&format!("{by_namespace}\n{bounded}")))]);
    run.assert_writes(&["max_apps = 2"]);
}

#[test]
fn with_no_rules_no_namespace_gets_a_queue() {
    let run = partition("queues: [{name: root, submitacl: '*', queues: [{name: a}, {name: b}]}]");
    run.assert_writes(&[r#"{ rule = "named" }"#]);
}

#[test]
fn the_result_loads_for_pods() {
    let run = partition(
        "
placementrules: [{name: tag, value: namespace, create: true}]
queues:
- name: root
  submitacl: '*'
  childtemplate:
    resources: {max: {vcore: 4, pods: 9, nvidia.com/gpu: 1, amd.com/gpu: 1, hugepages-2Mi: 1Gi}}",
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, run.toml()).unwrap();
    allotter::spec::Settings::load_for_pods(file.path()).unwrap();
}
