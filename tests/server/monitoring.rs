//! The shipped dashboard, alert rules and manual name only what a real scrape has.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::durability::limit_files;
use crate::harness::{Server, app, eventually};

const DASHBOARD: &str = include_str!("../../config/monitoring/dashboard.json");
const ALERTS: &str = include_str!("../../config/monitoring/alerts.yaml");
const MANUAL: &str = include_str!("../../docs/monitoring.md");

const PREFIX: &str = "allotter_";
/// Prometheus puts these on every series.
const TARGET_LABELS: [&str; 2] = ["job", "instance"];

const QUEUES: &str = "
[[queue]]
name = 'root.team.work'
guaranteed = { cpu = 1, memory = '1Gi', gpu = 1 }
max = { cpu = 2, memory = '2Gi', gpu = 1 }
[[queue]]
name = 'root.other'
budget = { period = 'month', hours = { gpu = 2 } }
";

/// The pairs of label and value that each metric has.
struct Scrape(BTreeMap<String, BTreeSet<(String, String)>>);

impl Scrape {
    fn of_a_working_server() -> Self {
        let server = Server::for_manager(QUEUES);
        let resources = json!({"cpu": 2, "memory": "4Gi", "gpu": 1});
        server.call("POST /v1/nodes", json!([{"name": "n", "resources": resources}]));
        let tasks = json!([{"resources": {"cpu": 1}, "prefer": {"nodes": ["n"]}}]);
        server.submit(json!({"name": "a", "queue": "root.team.work", "tasks": tasks}));
        server.await_app("a", "running", 1);
        let used = json!({"cpu": 1, "memory": "1Gi"});
        let sample = json!({"node": "n", "used": used, "tasks": [{"placement": 1, "used": used}]});
        server.call("POST /v1/usage", json!([sample]));
        let mut metrics = BTreeMap::<_, BTreeSet<_>>::new();
        for (name, labels) in selectors(server.text("GET /metrics", "").body()) {
            let pairs = labels.into_iter().map(|(label, _, value)| (label.into(), value.into()));
            metrics.entry(name.into()).or_default().extend(pairs);
        }
        Self(metrics)
    }

    /// What a query, or a template that is filled from its result, names and the scrape lacks.
    fn lacks(&self, query: &str, templates: &str) -> Vec<String> {
        let (mut missing, mut labels) = (Vec::new(), BTreeSet::from(TARGET_LABELS));
        for (name, matchers) in selectors(query) {
            let Some(pairs) = self.0.get(name) else {
                missing.push(name.into());
                continue;
            };
            labels.extend(pairs.iter().map(|(label, _)| label.as_str()));
            for (label, operator, value) in matchers {
                let any_value = operator.ends_with('~') || value.starts_with('$');
                let fits =
                    |pair: &(String, String)| pair.0 == label && (any_value || pair.1 == value);
                if !TARGET_LABELS.contains(&label) && !pairs.iter().any(fits) {
                    missing.push(format!("{name}{{{label}{operator}{value}}}"));
                }
            }
        }
        let lists = [" by (", " on (", " without (", " ignoring ("].map(|word| query.split(word));
        let lists = lists.into_iter().flat_map(|pieces| pieces.skip(1));
        let grouped = lists.flat_map(|rest| rest[..rest.find(')').unwrap()].split(", "));
        let listed = query.strip_prefix("label_values(").and_then(|rest| rest.rsplit(", ").next());
        let shown = ["{{", "$labels."].into_iter().flat_map(|mark| templates.split(mark).skip(1));
        let named = grouped.chain(listed).chain(shown).map(first_word);
        missing.extend(
            named.filter(|name| !name.is_empty() && !labels.contains(name)).map(Into::into),
        );
        missing
    }
}

fn first_word(text: &str) -> &str {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap()
}

/// A label, an operator and a value.
type Matcher<'a> = (&'a str, &'a str, &'a str);

/// Each mention of one of Allotter's metrics, with what the braces after it hold.
fn selectors(text: &str) -> impl Iterator<Item = (&str, Vec<Matcher<'_>>)> {
    text.match_indices(PREFIX).map(|(start, _)| {
        let name = first_word(&text[start..]);
        let braces = text[start + name.len()..].strip_prefix('{');
        let inside = braces.map_or("", |rest| &rest[..rest.find('}').unwrap()]);
        let matchers = inside.split_terminator(',').map(|matcher| {
            let (head, value) = matcher.trim().split_once('"').unwrap();
            let (label, operator) = head.split_at(first_word(head).len());
            (label, operator, value.trim_end_matches('"'))
        });
        (name, matchers.collect())
    })
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[test]
fn the_dashboard_the_alerts_and_the_manual_agree_with_a_scrape() {
    let scrape = Scrape::of_a_working_server();
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let alerts: Value = serde_saphyr::from_str(ALERTS).unwrap();
    let targets = list(&dashboard["panels"]).iter().flat_map(|panel| list(&panel["targets"]));
    let variables = list(&dashboard["templating"]["list"]).iter();
    let rules = || list(&alerts["groups"]).iter().flat_map(|group| list(&group["rules"]));
    let queries = (targets.map(|target| (&target["expr"], &target["legendFormat"])))
        .chain(variables.map(|variable| (&variable["query"], &Value::Null)))
        .chain(rules().map(|rule| (&rule["expr"], &rule["annotations"])));
    let mut mentions = 0;
    for (query, templates) in queries {
        let query = query.as_str().unwrap();
        let missing = scrape.lacks(query, &templates.to_string());
        assert!(missing.is_empty(), "no scrape has {missing:?}, of {query}");
        mentions += selectors(query).count();
    }
    assert_eq!(mentions, selectors_in(DASHBOARD) + selectors_in(ALERTS), "a query was passed over");

    let is_part = |name: &str| ["_bucket", "_sum", "_count"].iter().any(|end| name.ends_with(end));
    let scraped = scrape.0.keys().map(String::as_str).filter(|name| !is_part(name));
    let described: BTreeSet<_> = selectors(MANUAL).map(|(name, _)| name).collect();
    assert_eq!(described, scraped.collect());
    for rule in rules() {
        assert!(MANUAL.contains(rule["alert"].as_str().unwrap()), "{rule}");
    }

    for (query, template) in [
        ("allotter_knots", ""),
        ("allotter_nodes{queue=\"$queue\"}", ""),
        ("allotter_nodes{state=\"closed\"}", ""),
        ("max by (queue) (allotter_nodes)", ""),
        ("label_values(allotter_nodes, queue)", ""),
        ("allotter_nodes", "{{queue}}"),
        ("allotter_nodes", "{{ $labels.queue }}"),
    ] {
        assert_eq!(scrape.lacks(query, template).len(), 1, "{query} {template}");
    }
}

fn selectors_in(file: &str) -> usize {
    file.matches(PREFIX).count()
}

#[test]
fn the_longest_wait_is_that_of_the_oldest_app_that_has_yet_to_start() {
    let server = Server::for_manager(QUEUES);
    let wait = |queue: &str| {
        let labels = format!("partition=\"default\",queue=\"{queue}\"");
        server.metric(&format!("allotter_queue_longest_wait_seconds{{{labels}}}")).unwrap()
    };
    server.submit(app("old", "root.team.work", 3));
    let at_least = eventually("a wait", || Some(wait("root.team.work")).filter(|&age| age > 0.1));
    assert_eq!(wait("root.other"), 0.0);
    server.submit(app("young", "root.other", 1));
    assert!(wait("root.team") >= at_least && wait("root") >= at_least);

    server.call("DELETE /v1/apps/young", Value::Null);
    server.add_cpus(1);
    server.await_app("old", "running", 1);
    assert_eq!(wait("root"), 0.0);
}

#[test]
fn a_store_that_refuses_new_work_shows_as_full() {
    let server = Server::for_manager("");
    assert_eq!(server.metric("allotter_store_full"), Some(0.0));
    let size = server.path(Server::DATA_DIR).join("state.redb").metadata().unwrap().len();
    limit_files(&server, &size.to_string());
    server.refused("POST /v1/apps", &json!([app("a", "default", 1)]).to_string(), 507);
    assert_eq!(server.metric("allotter_store_full"), Some(1.0));
}
