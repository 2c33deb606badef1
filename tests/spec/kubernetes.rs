//! A configuration where pods are the work.

use std::path::Path;
use std::sync::Arc;

use allotter::spec::pods::*;
use allotter::spec::{Kind, Settings, differences, names, wording};
use allotter_actors::Engine;
use allotter_actors::model::*;

use super::{assert_says, settings};

fn for_pods(text: &str) -> Settings {
    settings(text).unwrap().for_pods().unwrap()
}

fn reload(old: &Settings, text: &str) -> miette::Result<Settings> {
    old.reload_from_text(Path::new("test.toml"), text)
}

/// Where an app of the namespace `shop` goes, or why it is refused.
fn queue_of(settings: &Settings, owner: Arc<Identity>, named: Option<&str>) -> String {
    let mut request = AppRequest::new("a".into(), owner, Vec::new());
    (request.open, request.queue) = (true, named.map(QueuePath::new));
    request.tags.insert(NAMESPACE_TAG.into(), "shop".into());
    let mut engine = Engine::new(settings.scheduler.clone());
    if let Err(refusal) = engine.execute(Command::Submit(vec![request])) {
        return wording::refusal(&refusal, &settings.catalog).to_string();
    }
    engine.settle();
    let accepted = engine.take_events().into_iter().find_map(|event| match event {
        Event::AppAccepted(app) => Some(app.queue.to_string()),
        _ => None,
    });
    accepted.unwrap()
}

fn ann() -> Arc<Identity> {
    Arc::new(Identity { user: "ann".into(), groups: Vec::new() })
}

#[test]
fn each_namespace_has_a_queue_until_rules_are_declared() {
    let default_file = std::fs::read_to_string("config/default.toml").unwrap();
    for text in ["", &default_file, "[[queue]]\nname = 'root'\ntemplate = { max_apps = 3 }"] {
        assert_eq!(queue_of(&for_pods(text), ann(), Some("root.ml")), "root.shop");
        assert_eq!(for_pods(text).warnings(), [""; 0]);
    }
    let declared = reload(&for_pods(""), "[[queue]]\nname = 'ml'").unwrap();
    assert_eq!(queue_of(&declared, ann(), Some("root.ml")), "root.ml");
    assert_eq!(queue_of(&declared, ann(), None), "root.shop");
    assert!(queue_of(&declared, ann(), Some("root.lm")).contains("`root.ml`"));
    let beside_default = for_pods(&format!("{default_file}\n[[queue]]\nname = 'ml'"));
    assert_eq!(queue_of(&beside_default, ann(), None), "root.shop");
    assert_eq!(queue_of(&beside_default, ann(), Some("root.default")), "root.default");

    let ruled = for_pods("[[partition]]\nplacement = [{ rule = 'named' }]\n[[queue]]\nname = 'ml'");
    assert!(!queue_of(&ruled, ann(), None).starts_with("root."));
}

#[test]
fn only_a_file_with_no_queue_acts_as_kube_scheduler_and_its_own_keys_win() {
    let terms = |text: &str| {
        let partition = for_pods(text).scheduler.partitions.remove(0);
        let root = &partition.queues()[0];
        let preempts = root.share_priorities.and(root.preempt_lower_priority) == Some(true);
        let delay = root.preemption_delay.unwrap_or(partition.contention.preemption_delay);
        (preempts, delay.as_secs(), root.spread_replicas.is_some(), partition.node_policy)
    };
    for text in ["", &std::fs::read_to_string("config/default.toml").unwrap()] {
        assert_eq!(terms(text), (true, 0, true, NodePolicy::Even));
    }
    let own = "partition = [{ preemption_delay = '30s', node_policy = 'pack' }]";
    assert_eq!(terms(own), (true, 30, false, NodePolicy::Pack));
    for text in [
        "queue = [{ name = 'ml' }]",
        "queue = [{ name = 'root', template = { max_apps = 3 } }]",
        "partition = [{ placement = [{ rule = 'tag', tag = 'namespace', create = true }] }]",
    ] {
        assert_eq!(terms(text), (false, 30, false, NodePolicy::Spread));
    }
}

#[test]
fn a_default_queue_with_terms_of_its_own_takes_the_pods_that_name_none() {
    let bounded = for_pods("[[queue]]\nname = 'root.default'\nmax = { cpu = 1 }");
    assert_eq!(queue_of(&bounded, ann(), None), "root.default");
}

#[test]
fn a_pod_may_name_the_queue_that_a_rule_would_create_for_it_and_no_other() {
    let rules = "[{ rule = 'named' }, { rule = 'tag', tag = 'namespace', create = true }]";
    for text in ["[[queue]]\nname = 'ml'".into(), format!("[[partition]]\nplacement = {rules}")] {
        assert_eq!(queue_of(&for_pods(&text), ann(), Some("root.shop")), "root.shop");
        assert!(!queue_of(&for_pods(&text), ann(), Some("root.other")).starts_with("root."));
    }
}

#[test]
fn the_reserved_queues_take_the_system_and_nobody_else_whatever_the_rules() {
    let closed = "[[queue]]\nname = 'root'\nsubmit = {}\nmax = { cpu = 0 }\nmax_apps = 0";
    let fixed = "[[partition]]\nplacement = [{ rule = 'fixed', queue = 'x', create = true }]";
    for text in ["", closed, fixed, "[[queue]]\nname = 'ml'"] {
        for queue in [OTHERS_QUEUE, RECOVERY_QUEUE] {
            assert_eq!(queue_of(&for_pods(text), system_identity(), Some(queue)), queue);
            assert_ne!(queue_of(&for_pods(text), ann(), Some(queue)), queue);
            assert!(names::queue_path(queue).is_err());
        }
    }
    assert!(names::check_identity(&system_identity()).is_err());
}

#[test]
fn a_resource_of_the_cluster_keeps_its_id_and_can_be_declared_later() {
    let mut old = for_pods("");
    let fpga = old.catalog.discover("example.com/fpga").unwrap();
    let pages = old.catalog.discover("hugepages-2Mi").unwrap();
    assert_eq!(old.catalog.kind(pages), Kind::Bytes);
    assert_eq!(reload(&old, "").unwrap(), old);

    let quota = "[[queue]]\nname = 'ml'\nmax = { 'example.com/fpga' = 2 }\n";
    assert_says(reload(&old, quota).unwrap_err(), "is not declared");
    let declared = "[resources.a]\nkind = 'count'\n[resources.'example.com/fpga']\nkind = 'count'";
    let mut new = reload(&old, &format!("{quota}{declared}")).unwrap();
    assert_eq!(new.catalog.discover("example.com/fpga"), Some(fpga));
    assert_eq!(new.catalog.discover("hugepages-2Mi"), Some(pages));

    let added = (0..20).filter_map(|n| new.catalog.discover(&format!("example.com/r{n}")));
    assert_eq!(added.count(), RESOURCES_MAX - ResourceId::BUILT_IN - 3);
}

#[test]
fn a_kind_of_gpu_with_an_id_of_its_own_refuses_no_reload() {
    let mut old = for_pods("");
    old.catalog.discover("nvidia.com/gpu").unwrap();
    let new = reload(&old, "[resources.'amd.com/gpu']\nkind = 'count'").unwrap();
    assert!(
        new.catalog.counts_as_gpu("nvidia.com/gpu") && old.catalog.counts_as_gpu("amd.com/gpu")
    );
    assert!(!new.catalog.counts_as_gpu("amd.com/gpu"));
}

#[test]
fn a_resource_that_would_count_nothing_or_wrongly_is_refused() {
    for (text, said) in [
        ("[resources.'nvidia.com/gpu']\nkind = 'count'", "is built in, as `gpu`"),
        ("[[queue]]\nname = 'a'\nmax = { 'nvidia.com/gpu' = 2 }", "is built in, as `gpu`"),
        ("[[queue]]\nname = 'a'\nmax = { pods = 2 }", "is built in, as `slots`"),
        ("[resources.'example.com/fpga']\nkind = 'device'", "counts extended resources whole"),
    ] {
        assert_says(reload(&for_pods(""), text).unwrap_err(), said);
    }
}

#[test]
fn faults_in_the_table_name_their_key() {
    for (line, said) in [
        ("scheduler_names = []", "kubernetes.scheduler_names: no pod"),
        ("scheduler_names = ['a', 'Big']", "kubernetes.scheduler_names[1]: "),
        ("lease_name = 'a/b'", "kubernetes.lease_name: "),
        ("lease_namespace = 'a.b'", "kubernetes.lease_namespace: "),
        ("lease_duration = '10ms'", "must be from 1s to 1h"),
        ("binds_in_flight = 0", "kubernetes.binds_in_flight: "),
        ("probe_listen = '9081'", "not an IP address and a port"),
    ] {
        assert_says(settings(&format!("[kubernetes]\n{line}")).unwrap_err(), said);
    }
}

#[test]
fn a_change_to_the_table_takes_a_restart_only_where_it_is_read() {
    let text = "[kubernetes]\nbinds_in_flight = 8";
    assert_says(reload(&for_pods(""), text).unwrap_err(), "from 48 to 8 takes a restart");
    let old = Settings::default();
    let lines = differences(&old, &reload(&old, text).unwrap());
    assert_eq!(lines, ["kubernetes: binds_in_flight was 48, is now 8"]);
}

#[test]
fn obstacles_are_worded_as_a_pod_has_them() {
    let is =
        |key: &str, value: &str| Selector::In { key: key.into(), values: [value.into()].into() };
    let web = || Selector::All(vec![is("app", "web"), is(NAMESPACE_LABEL, "shop")]);
    let (prefix, allowed) = (format!("{TAINT_PREFIX}NoSchedule:"), Selector::Any(vec![]).into());
    let port = Selector::Has(format!("{PORT_PREFIX}TCP:80"));
    let nodes = Selector::All(Vec::new());
    let spread = Spread { among: web(), label: "zone".into(), nodes, max_skew: 1, min_domains: 1 };
    for (obstacle, words) in [
        (
            Obstacle::Require(Selector::Only { prefix, allowed }),
            "with an untolerated NoSchedule taint",
        ),
        (Obstacle::Require(is(NODE_NAME_LABEL, "n1")), "not named n1"),
        (Obstacle::Require(Selector::Not(is("zone", "a").into())), "not matching `zone!=a`"),
        (
            Obstacle::Rule(Rule::Repel { among: port, per: Per::Node }),
            "with the host port TCP:80 in use",
        ),
        (
            Obstacle::Rule(Rule::Repel { among: web(), per: Per::Node }),
            "ruled out by its anti-affinity to pods with `app=web` in the namespace shop on the same node",
        ),
        (
            Obstacle::Rule(Rule::Spread(spread.into())),
            "ruled out by its topology spread over zone with maxSkew 1",
        ),
    ] {
        assert_eq!(wording::obstacle(&obstacle, &for_pods("").catalog), words);
    }
}

#[test]
fn pods_are_not_held_to_a_queues_bounds() {
    let text = "[[queue]]\nname = 'root'\nmax_priority = -1\ntemplate.max_time_limit = '1h'";
    let bounded = for_pods(text);
    assert_eq!(bounded.scheduler, for_pods("queue = [{ name = 'root', template = {} }]").scheduler);
    assert_eq!(queue_of(&bounded, ann(), None), "root.shop");
    assert_says(bounded.warnings().concat(), "max_priority of `root` do not apply to pods");
}

#[test]
fn a_sample_outlasts_the_interval_of_metrics_server() {
    let with = |keys: &str| {
        for_pods(&format!("partition = [{{ name = 'default', overcommit = {{ {keys} }} }}]"))
    };
    let stale_after = |own: &Settings| own.scheduler.partitions[0].overcommit.stale_after.as_secs();
    assert_eq!([stale_after(&for_pods("")), stale_after(&with("admit = 0.5"))], [90, 90]);
    let short = with("stale_after = '30s'");
    assert_eq!(stale_after(&short), 30);
    assert_says(short.warnings().concat(), "only every 15 to 60 s");
}
