//! The forms that YuniKorn's files come in, their keys, and their faults.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::write::GzEncoder;
use serde_json::json;

use crate::harness::import;
use crate::yunikorn::{partition, queues_yaml};

fn config_map(name: &str, queues: &str) -> serde_json::Value {
    json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name },
        "data": { "queues.yaml": queues } })
}

#[test]
fn every_wrapping_gives_the_same_tables() {
    let bare = queues_yaml("queues:\n- name: a\n  submitacl: '*'\n  maxapplications: 3");
    let block = format!("|\n    {}", bare.replace('\n', "\n    "));
    let own = config_map("yunikorn-configs", &bare);
    let defaults = config_map("yunikorn-defaults", &queues_yaml("queues: [{name: b}]"));
    let mut packer = GzEncoder::new(Vec::new(), Default::default());
    packer.write_all(bare.as_bytes()).unwrap();
    let packed = BASE64_STANDARD.encode(packer.finish().unwrap());
    let tables = |text: &str| {
        let run = import(&[("f", text)]);
        run.toml()[run.toml().find("[kubernetes]").unwrap()..].to_owned()
    };
    let wanted = tables(&bare);
    assert!(wanted.contains("max_apps = 3"));
    for text in [
        format!("\u{feff}{}", bare.replace('\n', "\r\n\r\n")),
        format!("queues.yaml: {block}"),
        format!("image: x\nyunikornDefaults:\n  queues.yaml: {block}"),
        format!("service.policyGroup: x\nqueues.yaml: other\nx.yaml: {block}"),
        format!("---\nkind: Namespace\n---\nkind: ConfigMap\ndata:\n  queues.yaml: {block}\n---\n"),
        format!("{own:#}"),
        json!({ "apiVersion": "v1", "kind": "List", "items": [own, defaults] }).to_string(),
        format!(
            "kind: ConfigMap\nmetadata: {{name: yunikorn-configs}}\nbinaryData:\n  queues.yaml.gz: {packed}"
        ),
    ] {
        assert_eq!(tables(&text), wanted, "{text}");
    }
}

#[test]
fn keys_carry_over_or_are_named() {
    let run = partition(
        "
nodesortpolicy: {type: binpacking, resourceweights: {vcore: 4.0}}
queues:
- name: no
  colour: red
  submitacl: 'ann,a:b ml'
  properties: {application.sort.policy: fair, priority.offset: -5, preemption.policy: fence, x: y}
  resources:
    max: {memory: 4 Gi, pods: 9, nvidia.com/gpu: 2, hugepages-2Mi: 1Gi}
  queues: [{name: 007}, {name: a/b}]",
    );
    run.assert_writes(&[
        r#"node_policy = "pack""#,
        "[resources.hugepages-2Mi]\nkind = \"bytes\"",
        r#"max = { gpu = 2, hugepages-2Mi = "1Gi", memory = "4Gi", slots = 9 }"#,
        "priority = -5\norder = \"fair\"",
        r#"submit = { users = ["ann"], groups = ["ml"] }"#,
        "fence = true",
        "root.no.007",
        "root.no.a_b",
    ]);
    run.assert_says(&["resourceweights", "colour", "a:b", "x = y", "renamed from a/b"]);
    let run = import(&[("values.yaml", "yunikornDefaults:\n  log.level: DEBUG")]);
    run.assert_says(&["log.level", "YuniKorn's default"]);
    run.assert_writes(&[r#"{ rule = "tag", tag = "namespace", create = true }"#]);
}

#[test]
fn faults_are_named_with_their_place() {
    for (queues, wanted) in [
        ("{name: a}, {name: A}", "queues[1].name: root.a is defined twice"),
        ("{name: a.b}", "cannot be a queue's name"),
        ("{name: a, submitacl: 'a, b c'}", "queues[0].submitacl: an ACL is"),
        ("{name: a, maxapplications: -1}", "is not a number of apps"),
        ("{name: a, resources: {max: {memory: 4gb}}}", "resources.max.memory:"),
        ("{name: a, resources: {max: {vcore: 1}, guaranteed: {vcore: 2}}}", "more cpu than"),
        ("{name: a, resources: {maximum: {vcore: 1}}}", "lost: queue root.a"),
        ("{name: a, limits: [{users: [u]}]}", "limits[0]: the limit has neither"),
        ("{name: a, name: b}", "line 3"),
    ] {
        partition(&format!("queues: [{queues}]")).assert_fails_saying(&[wanted]);
    }
    import(&[("empty.yaml", "")]).assert_fails_saying(&["empty.yaml", "no `partitions`"]);
    let [a, b] = ["a", "b"].map(|name| queues_yaml(&format!("queues: [{{name: {name}}}]")));
    import(&[("a.yaml", &a), ("b.yaml", &b)]).assert_fails_saying(&["set already, in a.yaml"]);
}

#[test]
fn depth_and_aliases_are_bounded() {
    let doubling = |at| format!("a{}: &a{0} [*a{at}, *a{at}]\n", at + 1);
    let aliases = format!("partitions: &a0 [x]\n{}", (0..40).map(doubling).collect::<String>());
    let long = format!("partitions: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(9999));
    for text in [aliases, long, format!("partitions: {}", "[".repeat(100_000))] {
        import(&[("f.yaml", &text)]).assert_fails_saying(&["cannot import f.yaml", "line"]);
    }
}
