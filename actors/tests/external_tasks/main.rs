//! The commands and rules by which a cluster that keeps its own state drives the scheduler.

mod deadlines;
mod devices;
mod loans;
mod namespaces;
mod open_gangs;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::Engine;
use allotter_actors::model::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

const ZONE: &str = "zone";

/// An engine with the open apps `a` and `b` in queues of those names, of which `a` has a guarantee.
struct Cluster {
    engine: Engine,
    running: BTreeMap<(Arc<str>, TaskId), Arc<Allocation>>,
    stopping: Vec<(Arc<str>, TaskId)>,
    /// By the last [`Cluster::run`], even if they have ended since.
    last_placed: Vec<(Arc<str>, TaskId)>,
    /// How many apps have ended.
    ended: usize,
}

impl Cluster {
    fn new(nodes: &[(&str, Option<&str>)], cpus_each: i64) -> Self {
        Self::configured(Config::default(), nodes, cpus_each)
    }

    fn configured(config: Config, nodes: &[(&str, Option<&str>)], cpus_each: i64) -> Self {
        let queue = |name: &str| QueueConfig::new(QueuePath::new(&format!("root.{name}")));
        let guaranteed = [(ResourceId::CPU, Bound::Amount(1000))].into_iter().collect();
        let mut partition = PartitionConfig::new(
            "default",
            vec![QueueConfig { guaranteed, ..queue("a") }, queue("b")],
        );
        partition.contention.preemption_delay = Duration::ZERO;
        let engine = Engine::new(Config { partitions: vec![partition], ..config });
        let node = |&(name, zone): &(&str, Option<&str>)| NodeRequest {
            name: name.into(),
            partition: "default".into(),
            capacity: cpus(cpus_each).with(ResourceId::SLOTS, UNLIMITED),
            labels: zone.map(|zone| (ZONE.into(), zone.into())).into_iter().collect(),
            runs_commands: false,
            overcommit: false,
        };
        let owner = Arc::new(Identity { user: "u".into(), groups: Vec::new() });
        let app = |name: &str| AppRequest {
            open: true,
            queue: Some(queue(name).path),
            ..AppRequest::new(name.into(), owner.clone(), Vec::new())
        };
        let (running, stopping, last_placed) = Default::default();
        let mut cluster = Self { engine, running, stopping, last_placed, ended: 0 };
        cluster.run([
            Command::AddNodes(nodes.iter().map(node).collect()),
            Command::Submit(vec![app("a"), app("b")]),
        ]);
        cluster
    }

    fn run(&mut self, commands: impl IntoIterator<Item = Command>) {
        commands.into_iter().for_each(|command| drop(self.engine.execute(command).unwrap()));
        self.engine.settle();
        self.last_placed.clear();
        for event in self.engine.take_events() {
            self.ended += usize::from(matches!(event, Event::AppEnded { .. }));
            let Event::Decision(Decision { kind, .. }) = event else { continue };
            let key = |task: &Allocation| (task.app.name().clone(), task.task);
            match kind {
                DecisionKind::Placed(task) => {
                    self.last_placed.push(key(&task));
                    self.running.insert(key(&task), task);
                }
                DecisionKind::Stopping { allocation, .. } => self.stopping.push(key(&allocation)),
                DecisionKind::Released { allocation, .. } => {
                    drop(self.running.remove(&key(&allocation)))
                }
                _ => {}
            }
        }
        self.engine.audit().unwrap();
    }

    /// The numbers of the tasks that have been told to stop, in order.
    fn victims(&self) -> Vec<u32> {
        let mut victims: Vec<_> = self.stopping.iter().map(|(_, task)| task.0).collect();
        victims.sort_unstable();
        victims
    }

    fn nodes_of(&self, app: &str) -> Vec<&str> {
        let own = self.running.values().filter(|task| **task.app.name() == *app);
        own.map(|task| &*task.node.name).collect()
    }
}

fn cpus(count: i64) -> Resources {
    Resources::ZERO.with(ResourceId::CPU, count * 1000)
}

fn web(rules: Vec<Rule>) -> TaskGroup {
    let labels = [("web".into(), String::new())].into();
    let constraints = Some(Arc::new(Constraints { labels, rules, ..Constraints::default() }));
    TaskGroup { constraints, ..TaskGroup::new(1, cpus(1)) }
}

fn add(app: &str, group: TaskGroup) -> Command {
    Command::AddTasks(vec![TaskRequest { app: app.into(), first: None, group }])
}

fn adopt(app: &str, node: &str, group: TaskGroup) -> Command {
    Command::Adopt(Box::new(ExternalTaskRequest {
        app: app.into(),
        node: node.into(),
        group,
        since: Time::ZERO,
        gang_group: None,
    }))
}

fn drop_task(app: &str, task: u32) -> Command {
    Command::Drop { app: app.into(), task: TaskId(task) }
}

fn protect(app: &str, task: u32, protection: Protection) -> Command {
    Command::Protect { app: app.into(), task: TaskId(task), protection }
}

fn under_budget(app: &str, task: u32) -> Command {
    protect(app, task, Protection::Budget("db".into()))
}

fn set_budget(allowed: u32) -> Command {
    Command::SetDisruptionBudget { partition: "default".into(), budget: "db".into(), allowed }
}

/// An open app in a namespace.
fn open_in(namespace: &str, queue: &str, name: &str) -> Command {
    let owner = Arc::new(Identity { user: "u".into(), groups: Vec::new() });
    Command::Submit(vec![AppRequest {
        open: true,
        queue: Some(QueuePath::new(queue)),
        tags: [(NAMESPACE_TAG.into(), namespace.into())].into(),
        ..AppRequest::new(name.into(), owner, Vec::new())
    }])
}

fn set_quota(namespace: &str, cpus: Option<i64>) -> Command {
    set_namespace(namespace, NamespaceQuota { max: cpu_quota(cpus), ..NamespaceQuota::default() })
}

fn set_namespace(namespace: &str, quota: NamespaceQuota) -> Command {
    Command::SetNamespaceQuotas {
        partition: "default".into(),
        quotas: vec![(namespace.into(), quota)],
    }
}

fn cpu_quota(cpus: Option<i64>) -> Quota {
    cpus.map(|cpus| (ResourceId::CPU, Bound::Amount(cpus * 1000))).into_iter().collect()
}

/// Tasks labelled `web`, with these soft rules.
fn preferring(count: u32, soft_rules: Vec<Rule>, rest: Constraints) -> TaskGroup {
    let labels = [("web".into(), String::new())].into();
    let constraints = Some(Arc::new(Constraints { labels, soft_rules, ..rest }));
    TaskGroup { constraints, ..TaskGroup::new(count, cpus(1)) }
}

fn repel_web(per: Per) -> Rule {
    Rule::Repel { among: Selector::Has("web".into()), per }
}

fn near_web(per: Per) -> Rule {
    Rule::Near { among: Selector::Has("web".into()), per }
}

fn millicores(amount: i64) -> TaskGroup {
    TaskGroup::new(1, Resources::ZERO.with(ResourceId::CPU, amount))
}

#[test]
fn an_adopted_task_has_its_resources_before_any_that_waits() {
    let mut cluster = Cluster::new(&[("n", None)], 1);
    cluster.run([add("b", web(vec![])), adopt("b", "n", web(vec![])), add("b", web(vec![]))]);
    assert_eq!(cluster.running.keys().map(|key| key.1.0).collect::<Vec<_>>(), [1]);
    cluster.run([
        drop_task("b", 0),
        adopt("b", "n", web(vec![])),
        drop_task("b", 3),
        drop_task("b", 1),
    ]);
    assert_eq!(cluster.running.keys().map(|key| key.1.0).collect::<Vec<_>>(), [2]);
}

#[test]
fn a_refused_eviction_moves_to_a_task_that_is_not_protected() {
    let mut cluster = Cluster::new(&[("n1", None), ("n2", None)], 1);
    cluster.run([
        adopt("b", "n1", web(vec![])),
        adopt("b", "n2", web(vec![])),
        add("a", web(vec![])),
    ]);
    let (_, victim) = cluster.stopping[0];
    let [first, second] = if victim.0 == 0 { ["n1", "n2"] } else { ["n2", "n1"] };
    assert_eq!(&*cluster.engine.nominated_tasks()[0].node, first);

    let protected = protect("b", 2, Protection::Full);
    cluster.run([drop_task("b", victim.0), adopt("b", first, web(vec![])), protected]);
    assert_eq!(&*cluster.engine.nominated_tasks()[0].node, second);
    cluster.run([drop_task("b", 1 - victim.0)]);
    assert_eq!((cluster.nodes_of("a"), cluster.nodes_of("b")), (vec![second], vec![first]));
    assert_eq!(cluster.engine.blockers(&["b".into()]), [None], "the victim does not wait again");
}

#[test]
fn a_nomination_does_not_pass_to_the_node_that_reuses_its_nodes_id() {
    let mut cluster = Cluster::new(&[("n1", None), ("n2", None)], 1);
    let limit = Duration::from_secs(10);
    let owner = Arc::new(Identity { user: "u".into(), groups: Vec::new() });
    let member = TaskGroup { preemptible: false, ..TaskGroup::new(1, cpus(1)) };
    let gang = AppRequest {
        gang: true,
        time_limit: Some(limit),
        queue: Some(QueuePath::new("root.b")),
        ..AppRequest::new("gang".into(), owner, vec![member])
    };
    cluster.run([adopt("b", "n1", web(vec![])), Command::Submit(vec![gang])]);
    cluster.run([add("a", web(vec![]))]);
    assert_eq!(&*cluster.engine.nominated_tasks()[0].node, "n1");

    // This step's round only stops the gang for its time limit.
    cluster.engine.advance(Time::ZERO + limit);
    cluster.engine.execute(Command::RemoveNode("n1".into())).unwrap();
    cluster.engine.step();
    cluster.run([Command::AddNodes(vec![NodeRequest {
        name: "n3".into(),
        partition: "default".into(),
        capacity: cpus(1).with(ResourceId::SLOTS, UNLIMITED),
        labels: BTreeMap::new(),
        runs_commands: false,
        overcommit: false,
    }])]);
    assert_eq!(cluster.nodes_of("a"), ["n3"]);
}

#[test]
fn a_repelling_task_binds_other_queues_but_no_node_without_the_label() {
    let mut cluster = Cluster::new(&[("x1", Some("x")), ("x2", Some("x")), ("bare", None)], 2);
    let repel = Rule::Repel { among: Selector::Has("web".into()), per: Per::Label(ZONE.into()) };
    cluster
        .run([adopt("a", "x1", web(vec![repel])), add("b", TaskGroup { count: 3, ..web(vec![]) })]);
    assert_eq!(cluster.nodes_of("b"), ["bare", "bare"]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 40,
        max_shrink_iters: 1000,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_spread_places_all_that_its_skew_allows_and_no_more(
        max_skew in 1..3u32,
        min_domains in 1..5u32,
        ends in vec(any::<[Index; 2]>(), 1..40),
    ) {
        check_spread(max_skew, min_domains, &ends);
    }
}

/// `ends` picks the two running tasks that end at each instant.
fn check_spread(max_skew: u32, min_domains: u32, ends: &[[Index; 2]]) {
    let nodes =
        [("x1", Some("x")), ("x2", Some("x")), ("y", Some("y")), ("z", Some("z")), ("bare", None)];
    let mut cluster = Cluster::new(&nodes, 3);
    let (among, nodes) = (Selector::Has("web".into()), Selector::Has(ZONE.into()));
    let spread = Spread { among, label: ZONE.into(), nodes, max_skew, min_domains };
    let counts = |cluster: &Cluster| {
        ["x", "y", "z"].map(|zone| {
            cluster.nodes_of("b").iter().filter(|node| node.starts_with(zone)).count() as u32
        })
    };
    let floor =
        |counts: [u32; 3]| if min_domains > 3 { 0 } else { counts.into_iter().min().unwrap() };
    cluster.run([add("b", TaskGroup { count: 100, ..web(vec![Rule::Spread(Box::new(spread))]) })]);
    for picks in ends {
        let before = counts(&cluster);
        let may_grow =
            |(count, capacity): (u32, u32)| count < capacity && count < floor(before) + max_skew;
        assert!(!before.into_iter().zip([6, 3, 3]).any(may_grow), "{before:?}");
        let mut running: Vec<_> = cluster.running.keys().map(|key| key.1.0).collect();
        cluster
            .run(picks.map(|pick| drop_task("b", running.swap_remove(pick.index(running.len())))));
        let after = counts(&cluster);
        assert!(after.iter().all(|&count| count <= floor(after) + max_skew), "{after:?}");
        assert!(!cluster.nodes_of("b").contains(&"bare"));
    }
}

#[test]
fn a_plan_takes_no_more_from_a_disruption_budget_than_it_allows() {
    let mut cluster = Cluster::new(&[("n", None)], 2);
    cluster.run((0..4).map(|_| adopt("b", "n", millicores(500))));
    // Among equals the latest tasks go first, which would be 2 and 3.
    cluster.run([1, 2, 3].map(|task| under_budget("b", task)));
    cluster.run([set_budget(1), add("a", millicores(1000))]);
    assert_eq!(cluster.victims(), [0, 3]);
}

#[test]
fn nothing_is_evicted_until_a_disruption_budget_allows_enough() {
    let mut cluster = Cluster::new(&[("n", None)], 1);
    cluster
        .run((0..2).flat_map(|task| [adopt("b", "n", millicores(500)), under_budget("b", task)]));
    cluster.run([add("a", millicores(1000))]);
    assert!(cluster.victims().is_empty(), "a budget that was never set allows none");
    cluster.run([set_budget(1)]);
    assert!(cluster.victims().is_empty(), "one victim alone would free too little");
    cluster.run([set_budget(2)]);
    assert_eq!(cluster.victims(), [0, 1]);
}

#[test]
fn a_stopping_task_uses_up_its_disruption_budget_until_it_is_released_or_taken_out() {
    for frees_budget in [drop_task("b", 1), protect("b", 1, Protection::None)] {
        let mut cluster = Cluster::new(&[("n", None)], 1);
        cluster.run(
            (0..2).flat_map(|task| [adopt("b", "n", millicores(500)), under_budget("b", task)]),
        );
        cluster.run([set_budget(1), add("a", TaskGroup { count: 2, ..millicores(500) })]);
        assert_eq!(cluster.victims(), [1]);
        cluster.run([frees_budget]);
        assert_eq!(cluster.victims(), [0, 1]);
    }
}

#[test]
fn a_disruption_budget_counts_victims_on_every_node_and_all_of_a_broken_gang() {
    let gang = |name: &str, queue: &str, each| {
        let owner = Arc::new(Identity { user: "u".into(), groups: Vec::new() });
        let groups = vec![TaskGroup { count: 2, min: 2, ..millicores(each) }];
        let request = AppRequest::new(name.into(), owner, groups);
        Command::Submit(vec![AppRequest {
            gang: true,
            queue: Some(QueuePath::new(queue)),
            ..request
        }])
    };
    let nodes = [("n1", None), ("n2", None)];

    let mut cluster = Cluster::new(&nodes, 1);
    cluster.run([gang("g", "root.b", 1000)]);
    cluster.run([
        under_budget("g", 0),
        under_budget("g", 1),
        set_budget(1),
        add("a", millicores(1000)),
    ]);
    assert!(cluster.victims().is_empty());
    cluster.run([set_budget(2)]);
    assert_eq!(cluster.victims(), [0, 1]);

    let mut cluster = Cluster::new(&nodes, 1);
    for (task, (node, _)) in (0..).step_by(2).zip(nodes) {
        cluster.run([adopt("b", node, millicores(500)), under_budget("b", task)]);
        cluster.run([adopt("b", node, millicores(500)), protect("b", task + 1, Protection::Full)]);
    }
    cluster.run([set_budget(1), gang("g", "root.a", 500)]);
    assert!(cluster.victims().is_empty());
    cluster.run([set_budget(2)]);
    assert_eq!(cluster.victims(), [0, 2]);
}

#[test]
fn a_namespace_quota_spans_queues_counts_what_runs_and_is_named_as_the_blocker() {
    let mut cluster = Cluster::new(&[("n", None)], 16);
    let three = || TaskGroup::new(3, cpus(1));
    cluster.run([
        open_in("team", "root.a", "x"),
        open_in("team", "root.b", "y"),
        open_in("other", "root.b", "z"),
    ]);
    cluster.run([adopt("x", "n", millicores(1000))]);
    cluster.run([
        set_quota("team", Some(2)),
        add("y", three()),
        add("z", three()),
        add("b", three()),
    ]);
    let started = |cluster: &Cluster| ["x", "y", "z", "b"].map(|app| cluster.nodes_of(app).len());
    assert_eq!(started(&cluster), [1, 1, 3, 3]);
    let limit = LimitName { queue: QueuePath::new("root"), scope: Scope::Namespace("team".into()) };
    let blocker =
        Blocker::Max { limit, resource: ResourceId::CPU, asked: 1000, used: 2000, max: 2000 };
    assert_eq!(cluster.engine.blockers(&["y".into()]), [Some(blocker)]);

    cluster.run([drop_task("x", 0)]);
    assert_eq!(started(&cluster), [0, 2, 3, 3]);
    cluster.run([set_quota("team", Some(1))]);
    assert_eq!(started(&cluster), [0, 2, 3, 3]);
    assert!(cluster.victims().is_empty(), "lowering a quota evicts nothing");
    cluster.run([set_quota("team", None)]);
    assert_eq!(started(&cluster), [0, 3, 3, 3]);
}

#[test]
fn a_namespace_quota_outlasts_a_reload() {
    let mut cluster = Cluster::new(&[("n", None)], 4);
    cluster.run([open_in("team", "root.b", "y"), set_quota("team", Some(1))]);
    let queues = ["root.a", "root.b"].map(|name| QueueConfig::new(QueuePath::new(name)));
    let partitions = vec![PartitionConfig::new("default", queues.into())];
    cluster.run([Command::Reload(Box::new(Config { partitions, ..Config::default() }))]);
    cluster.run([add("y", TaskGroup::new(3, cpus(1)))]);
    assert_eq!(cluster.nodes_of("y").len(), 1);
}

#[test]
fn a_guarantee_evicts_within_its_namespace_to_free_the_quota() {
    let mut cluster = Cluster::new(&[("n", None)], 4);
    cluster.run([
        open_in("team", "root.a", "x"),
        open_in("team", "root.b", "y"),
        set_quota("team", Some(1)),
    ]);
    cluster.run([add("y", millicores(1000)), add("b", millicores(1000))]);
    cluster.run([add("x", millicores(1000))]);
    assert_eq!(cluster.stopping, [("y".into(), TaskId(0))]);
    assert!(cluster.nodes_of("x").is_empty());
    cluster.run([drop_task("y", 0)]);
    assert_eq!(cluster.nodes_of("x"), ["n"]);
}

#[test]
fn soft_rules_are_given_up_from_the_last_and_only_when_no_node_obeys_them() {
    let nodes = [("x1", Some("x")), ("x2", Some("x")), ("y", Some("y"))];
    let mut cluster = Cluster::new(&nodes, 3);
    // The node policy alone would choose the emptiest: y, or else x1.
    cluster.run([adopt("a", "x1", web(vec![])), adopt("a", "x2", millicores(2000))]);
    let soft_rules = vec![near_web(Per::Label(ZONE.into())), repel_web(Per::Node)];
    cluster.run([add("b", preferring(4, soft_rules, Constraints::default()))]);
    assert_eq!(cluster.nodes_of("b"), ["x2", "x1", "x1", "y"]);
}

#[test]
fn a_task_that_has_waited_still_has_its_soft_rules() {
    let mut cluster = Cluster::new(&[("n1", None), ("n2", None)], 4);
    cluster.run([
        adopt("b", "n1", millicores(4000)),
        adopt("b", "n2", millicores(3000)),
        adopt("b", "n2", web(vec![])),
    ]);
    cluster.run([add("b", preferring(1, vec![near_web(Per::Node)], Constraints::default()))]);
    cluster.run([drop_task("b", 0), drop_task("b", 1)]);
    assert_eq!(cluster.nodes_of("b"), ["n2", "n2"]);
}

#[test]
fn a_soft_rule_evicts_nothing_and_binds_no_other_task() {
    let mut cluster = Cluster::new(&[("n", None)], 3);
    cluster.run([add("b", web(vec![]))]);
    cluster.run([add("a", preferring(1, vec![repel_web(Per::Node)], Constraints::default()))]);
    cluster.run([add("b", web(vec![]))]);
    assert!(cluster.victims().is_empty());
    assert_eq!([cluster.nodes_of("a").len(), cluster.nodes_of("b").len()], [1, 2]);
}

#[test]
fn a_soft_rule_outweighs_a_preferred_tier() {
    let mut cluster = Cluster::new(&[("x", Some("x")), ("bare", None)], 4);
    let tiers =
        [Some(Selector::Has(ZONE.into())), None].map(|require| Tier::new(require, Duration::ZERO));
    let rest =
        Constraints { preference: Some(Preference::Tiers(tiers.into())), ..Constraints::default() };
    cluster.run([add("b", preferring(4, vec![repel_web(Per::Node)], rest))]);
    assert_eq!(cluster.nodes_of("b"), ["x", "bare", "x", "x"]);
}

#[test]
fn a_soft_rule_never_lifts_a_hard_one() {
    let mut cluster = Cluster::new(&[("n1", None), ("n2", None)], 4);
    let rest = Constraints {
        rules: vec![Rule::AtMost { count: 2, per: Per::Node }],
        ..Constraints::default()
    };
    cluster.run([add("b", preferring(5, vec![near_web(Per::Node)], rest))]);
    assert_eq!(cluster.nodes_of("b"), ["n1", "n1", "n2", "n2"]);
}

#[test]
fn a_nominated_task_with_soft_rules_may_start_elsewhere_after_many_other_kinds_have_come() {
    let mut cluster = Cluster::new(&[("n1", None), ("n2", None)], 1);
    cluster.run([adopt("b", "n1", millicores(1000)), adopt("b", "n2", millicores(1000))]);
    cluster.run([add("a", preferring(1, vec![repel_web(Per::Node)], Constraints::default()))]);
    let [victim] = cluster.victims()[..] else { panic!("one victim is enough") };
    // So many kinds make the scheduler forget those that neither run nor are pending.
    cluster.run((0..300).map(|number| {
        let labels = [("number".into(), format!("{number}"))].into();
        let constraints = Some(Arc::new(Constraints { labels, ..Constraints::default() }));
        adopt("b", "n1", TaskGroup { constraints, ..millicores(0) })
    }));
    cluster.run([drop_task("b", 1 - victim)]);
    assert_eq!(cluster.nodes_of("a"), [["n2", "n1"][victim as usize]]);
}

/// Fills 4 cpus with tasks of 1, 2 and 1, of which the first two share a budget that allows one.
fn small_and_big_under_one_budget(app: &str, nodes: [&str; 3]) -> Vec<Command> {
    let tasks = nodes.into_iter().zip([1000, 2000, 1000]);
    let adopted = tasks.map(|(node, amount)| adopt(app, node, millicores(amount)));
    adopted.chain([under_budget(app, 0), under_budget(app, 1), set_budget(1)]).collect()
}

fn guarantee_three_cpus() -> Command {
    let queue = |name| QueueConfig::new(QueuePath::new(name));
    let guaranteed = [(ResourceId::CPU, Bound::Amount(3000))].into_iter().collect();
    let queues = vec![QueueConfig { guaranteed, ..queue("root.a") }, queue("root.b")];
    let mut partition = PartitionConfig::new("default", queues);
    partition.contention.preemption_delay = Duration::ZERO;
    Command::Reload(Box::new(Config { partitions: vec![partition], ..Config::default() }))
}

#[test]
fn a_disruption_budget_is_spent_on_the_large_task_if_the_small_one_frees_too_little() {
    let mut cluster = Cluster::new(&[("n", None)], 4);
    cluster.run([guarantee_three_cpus()]);
    cluster.run(small_and_big_under_one_budget("b", ["n"; 3]));
    cluster.run([add("a", millicores(3000))]);
    assert_eq!(cluster.victims(), [1, 2]);
}

#[test]
fn a_disruption_budget_is_spent_on_the_task_that_frees_most_of_a_quota() {
    for nodes in [["n1"; 3], ["n1", "n2", "n1"]] {
        let mut cluster = Cluster::new(&[("n1", None), ("n2", None)], 8);
        cluster.run([guarantee_three_cpus(), set_quota("team", Some(4))]);
        cluster.run([open_in("team", "root.a", "x"), open_in("team", "root.b", "y")]);
        cluster.run(small_and_big_under_one_budget("y", nodes));
        cluster.run([add("x", millicores(3000))]);
        assert_eq!(cluster.victims(), [1, 2]);
    }
}

#[test]
fn an_edited_namespace_quota_starts_what_could_never_have_started() {
    let mut cluster = Cluster::new(&[("n", None)], 8);
    cluster.run([set_quota("team", Some(1)), open_in("team", "root.b", "y")]);
    cluster.run([add("y", TaskGroup::new(3, cpus(2)))]);
    for (quota, running) in [(1, 0), (2, 1), (1, 1), (5, 2)] {
        cluster.run([set_quota("team", Some(quota))]);
        assert_eq!(cluster.nodes_of("y").len(), running);
    }
}

#[test]
fn no_limit_on_apps_refuses_or_counts_those_of_the_system() {
    let mut cluster = Cluster::new(&[("n", None)], 8);
    let queue = |name| QueueConfig::new(QueuePath::new(name));
    let root = QueueConfig { max_apps: Some(1), ..queue("root") };
    let partition = PartitionConfig::new("default", vec![root, queue("root.a"), queue("root.b")]);
    let mut config = Config { partitions: vec![partition], ..Config::default() };
    config.tuning.apps_per_user = 2;
    cluster.run([Command::Reload(Box::new(config.clone()))]);
    let owner = Arc::new(Identity { user: Identity::SYSTEM_USER.into(), groups: Vec::new() });
    for name in ["x", "y", "z"] {
        let request = AppRequest {
            open: true,
            queue: Some(QueuePath::new("root.b")),
            ..AppRequest::new(name.into(), owner.clone(), Vec::new())
        };
        cluster.run([Command::Submit(vec![request]), adopt(name, "n", millicores(1000))]);
    }
    cluster.run([add("a", millicores(1000))]);
    cluster.run([Command::Reload(Box::new(config)), add("b", millicores(1000))]);
    cluster.run([drop_task("x", 0)]);
    assert_eq!([cluster.nodes_of("a").len(), cluster.nodes_of("b").len()], [1, 0]);
    assert!(cluster.engine.execute(open_in("team", "root.b", "third")).is_err());
}

#[test]
fn a_lowered_namespace_quota_ends_a_nomination_that_it_no_longer_admits() {
    let mut cluster = Cluster::new(&[("n", None)], 3);
    cluster.run([guarantee_three_cpus(), set_quota("team", Some(3))]);
    cluster.run([open_in("team", "root.a", "x"), adopt("b", "n", millicores(3000))]);
    cluster.run([add("x", millicores(3000))]);
    assert_eq!(cluster.engine.nominated_tasks().len(), 1);
    cluster.run([set_quota("team", Some(2))]);
    assert!(cluster.engine.nominated_tasks().is_empty());
    cluster.run([drop_task("b", 0)]);
    assert!(cluster.nodes_of("x").is_empty());
}

#[test]
fn a_marked_task_is_adopted_as_opportunistic_only_if_the_others_leave_it_too_little() {
    let mut cluster = Cluster::new(&[("n", None)], 2);
    let marked =
        || adopt("b", "n", TaskGroup { opportunistic: true, ..TaskGroup::new(1, cpus(1)) });
    cluster.run([marked(), marked(), adopt("b", "n", TaskGroup::new(1, cpus(1)))]);
    let lent: Vec<_> = cluster.running.values().map(|task| task.is_opportunistic()).collect();
    assert_eq!(lent, [false, true, false]);
    // The promotion takes what the drop frees, before the app's waiting task.
    cluster.run([drop_task("b", 2), add("b", TaskGroup::new(1, cpus(1)))]);
    assert_eq!(cluster.last_placed, []);
}
