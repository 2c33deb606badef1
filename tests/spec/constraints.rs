use std::time::Duration;

use allotter::spec::{AppSpec, Catalog, DelaySpec, Document, NodeSpec, TaskSpec, differences};
use allotter_actors::model::{Constraints, Per, Preference, Rule, Selector, Setting, Tier};
use allotter_actors::policy::delay::POLICIES;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::{assert_says, resolve_app, settings};

fn read<T: DeserializeOwned>(text: &str) -> miette::Result<T> {
    Document::new("test.toml", text).root()?.finish()
}

fn constraints(task: &str) -> Constraints {
    let group = read::<TaskSpec>(task).unwrap().resolve(&Catalog::default()).unwrap();
    group.constraints.as_deref().cloned().unwrap_or_default()
}

fn any_of(key: &str, values: &[&str]) -> Selector {
    Selector::In { key: key.into(), values: values.iter().map(|&value| value.into()).collect() }
}

#[test]
fn a_label_has_the_text_that_was_typed() {
    for typed in ["3", "true", "1.10", "12.0"] {
        let require = constraints(&format!("require.v = {typed}")).require.unwrap();
        assert_eq!(require, any_of("v", &[typed]));
        let node: NodeSpec = read(&format!("name = 'n'\nlabels.v = {typed}")).unwrap();
        assert!(require.matches(&node.resolve(&Catalog::default()).unwrap()[0].labels));
    }
    let listed = constraints("require.v = [1.10, 'x', 2]").require;
    assert_eq!(listed, Some(any_of("v", &["1.10", "2", "x"])));
}

#[test]
fn a_replica_set_has_a_valid_name_and_is_no_gang() {
    assert_eq!(constraints("replica_set = 'web'").replica_set.as_deref(), Some("web"));
    let app = |gang, name| json!({ "name": "a", "gang": gang, "tasks": [{ "replica_set": name }] });
    assert_says(resolve_app(app(true, "web")).unwrap_err(), "not spread");
    assert_says(resolve_app(app(false, "a b")).unwrap_err(), "replica_set");
    assert_says(settings("queue = [{ name = 'a', spread_replicas = 'a b' }]").unwrap_err(), "a b");
}

#[test]
fn compact_names_each_level_once_and_only_in_a_gang() {
    let app = |gang, levels| json!({ "name": "a", "gang": gang, "tasks": [{ "compact": levels }] });
    let read = resolve_app(app(true, json!(["node", "rack"]))).unwrap();
    let levels = &read.groups[0].constraints.as_ref().unwrap().compact;
    assert_eq!(*levels, [Per::Node, Per::Label("rack".into())]);
    assert_says(resolve_app(app(false, json!("rack"))).unwrap_err(), "only a gang");
    let many: Vec<_> = (0..17).map(|level| format!("level{level}")).collect();
    for (levels, fault) in [
        (json!(["rack", "rack"]), "twice"),
        (json!(["rack", "node"]), "narrowest"),
        (json!(["a b"]), "a b"),
        (json!(many), "too many"),
    ] {
        assert_says(resolve_app(app(true, levels)).unwrap_err(), fault);
    }
}

#[test]
fn a_rule_comes_alone_or_in_a_list_and_counts_per_node_unless_told() {
    let avoid = |tag: &str, per| Rule::Avoid { among: Selector::Has(tag.into()), per };
    assert_eq!(constraints("avoid.tag = 'a'").rules, [avoid("a", Per::Node)]);
    assert_eq!(
        constraints("avoid = [{ tag = 'a', per = 'node' }, { tag = 'b', per = 'zone' }]").rules,
        [avoid("a", Per::Node), avoid("b", Per::Label("zone".into()))]
    );
    assert_eq!(constraints("within = 'node'").rules, [Rule::Within(Per::Node)]);
    assert_eq!(constraints("require = {}\nprefer.nodes = []\nnear = []"), Constraints::default());
}

#[test]
fn a_tier_waits_no_time_and_takes_any_node_unless_told() {
    let open = Tier::new(None, Duration::ZERO);
    assert_eq!(constraints("delay_or = [{}]").preference, Some(Preference::Tiers(vec![open])));
}

#[test]
fn delay_or_overrides_prefer() {
    let tiers = "delay_or = [{ require.zone = 'x' }]";
    assert_eq!(constraints(&format!("prefer.nodes = ['a']\n{tiers}")), constraints(tiers));
}

#[test]
fn a_bad_constraint_is_refused_at_its_key() {
    let many = |count: usize| (0..count).map(|number| format!("x{number}")).collect::<Vec<_>>();
    for (task, path) in [
        (json!({"tags": ["a", "b c"]}), "tags[1]"),
        (json!({"tags": many(65)}), "tags"),
        (json!({"require": {"zone": []}}), "require.zone"),
        (json!({"require": {"zone": ["x", "\u{1b}"]}}), "require.zone[1]"),
        (json!({"require": {"zone": many(4097)}}), "require"),
        (json!({"prefer": {"nodes": ["a/b"]}}), "prefer.nodes[0]"),
        (json!({"prefer": {"nodes": many(1025)}}), "prefer.nodes"),
        (json!({"prefer": {"nodes": ["a/b"]}, "delay_or": [{}]}), "prefer.nodes[0]"),
        (json!({"delay_or": []}), "delay_or"),
        (json!({"delay_or": vec![json!({}); 257]}), "delay_or"),
        (json!({"delay_or": [{}, {"require": {"zone": []}}]}), "delay_or[1].require.zone"),
        (json!({"avoid": {"tag": ""}}), "avoid.tag"),
        (json!({"near": [{"tag": "a", "per": ""}]}), "near[0].per"),
        (json!({"near": vec![json!({"tag": "a"}); 17]}), "near"),
        (json!({"at_most": {"count": 0}}), "at_most.count"),
        (json!({"within": ""}), "within"),
    ] {
        let error = resolve_app(json!({"name": "a", "tasks": [task]})).unwrap_err();
        assert_eq!((error.path, error.help.is_some()), (format!("tasks[0].{path}"), true));
    }
}

#[test]
fn a_slip_in_a_file_is_shown_at_its_line() {
    for (text, wanted) in [
        ("[delay]\npolicy = 'tiem'", ":3: unknown policy `tiem`; did you mean `time`"),
        ("[delay]\nnode = '1s'\nrakc = '1s'", ":4: unknown key `rakc`; did you mean `rack`"),
        ("delay = { policy = 'none', node = '1s' }", ":2: the policy `none` has no `node`"),
        ("delay = { node = 3 }", ":2: under the policy `time`, `node` is a duration"),
        ("delay = { policy = 'opportunities', rack = '3s' }", "`rack` is a whole number"),
        ("delay = { policy = 'opportunities', rack = -1 }", "a whole number from 0"),
        ("delay = { policy = 'opportunities', node = 1000001 }", "from 0 to 1000000"),
        ("[[tasks]]\n[tasks.avoid]\ntag = 'a'\npre = 'zone'", ":5: unknown key `pre`"),
        ("[[tasks]]\navoid = 'db'", "expected a table like { tag"),
        ("[[tasks]]\navoid = [['db']]", "expected a single value"),
        ("[[tasks]]\nprefer = [['n1']]", "expected a table like { nodes"),
    ] {
        assert_says(read::<AppSpec>(&format!("name = 'a'\n{text}")).unwrap_err(), wanted);
    }
}

#[test]
fn every_policy_is_read_by_its_name_and_its_own_keys() {
    for policy in POLICIES {
        let (mut text, mut delay) = (format!("policy = '{}'", policy.name), policy.with_defaults());
        for (position, (key, default)) in policy.parameters.iter().enumerate() {
            assert_eq!(read::<DelaySpec>(&text).unwrap().0, delay);
            let (written, setting) = match default {
                Setting::Span(_) => ("'7m'", Setting::Span(Duration::from_secs(420))),
                Setting::Count(_) => ("7", Setting::Count(7)),
            };
            text += &format!("\n{key} = {written}");
            delay.settings[position] = setting;
        }
        assert_eq!(read::<DelaySpec>(&text).unwrap().0, delay);
    }
}

#[test]
fn constraints_come_back_unchanged_from_json() {
    let text = "name = 'a'
        delay = { policy = 'opportunities', node = 2 }
        tasks = [
          { tags = ['w'], require = { v = 1.10, zone = ['x', 'y'] }, prefer.nodes = ['n'], within = 'rack' },
          { delay_or = [{ require.zone = 'x', wait = '5s' }, {}], at_most.count = 1 },
          { avoid.tag = 'w', near = [{ tag = 'w', per = 'zone' }] },
        ]";
    let app: AppSpec = read(text).unwrap();
    assert_eq!(serde_json::from_value::<AppSpec>(json!(app)).unwrap(), app);
}

#[test]
fn a_reload_names_a_change_of_delay() {
    let [old, new] =
        ["", "partition = [{ delay.rack = '1m' }]"].map(|text| settings(text).unwrap());
    assert_eq!(
        differences(&old, &new),
        ["partition default: delay was { policy = time, node = 3s, rack = 3s }, \
          is now { policy = time, node = 3s, rack = 1m }"]
    );
}
