//! A seeded workload that keeps a cluster full, with any mix of the scheduler's features, and one event at
//! a time. The tests beside it and `benches/mix.rs` both play it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use allotter_actors::Engine;
use allotter_actors::model::*;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

const GIB: i64 = 1 << 30;
const NODES_PER_RACK: usize = 20;
const NODES_PER_LEAF: usize = 10;
const LEAVES_PER_PARENT: usize = 10;
const USERS_PER_LEAF: usize = 5;

/// The virtual time between two events.
const GAP: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feature {
    UserLimits,
    QueueMaximums,
    Budgets,
    Guarantees,
    /// Of memory, in which most queues stay under it, or of GPUs alone.
    UnevenGuarantees,
    Priorities,
    Responsive,
    Fair,
    Gangs,
    TimeLimits,
    Selectors,
    Affinity,
    Preferences,
    Loans,
    NodeChurn,
    Reloads,
}

impl Feature {
    pub const ALL: [Self; 16] = [
        Self::UserLimits,
        Self::QueueMaximums,
        Self::Budgets,
        Self::Guarantees,
        Self::UnevenGuarantees,
        Self::Priorities,
        Self::Responsive,
        Self::Fair,
        Self::Gangs,
        Self::TimeLimits,
        Self::Selectors,
        Self::Affinity,
        Self::Preferences,
        Self::Loans,
        Self::NodeChurn,
        Self::Reloads,
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EventKind {
    End,
    Submission,
    Sample,
    NodeChange,
    Reload,
}

/// The sums over all the events of one kind.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub events: u32,
    pub time: Duration,
    pub turns: u64,
    pub summaries_tested: u64,
    pub nodes_read: u64,
}

/// The queues and users grow with the nodes.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub nodes: usize,
    pub waiting: usize,
}

pub struct Mix {
    features: BTreeSet<Feature>,
    size: Size,
    random: Xoshiro256PlusPlus,
    engine: Engine,
    now: Time,
    submitted: usize,
    /// The apps that have been submitted and have not ended.
    live: usize,
    running: BTreeMap<AppId, BTreeMap<TaskId, (Seq, Arc<Allocation>)>>,
    stopping: Vec<Arc<Allocation>>,
    reloads: u32,
}

impl Mix {
    /// Fills the cluster, and has about `size.waiting` apps wait for longer than any delay.
    pub fn new(seed: u64, features: &[Feature], size: Size) -> Self {
        let features: BTreeSet<_> = features.iter().copied().collect();
        let mut mix = Self {
            engine: Engine::new(config(&features, size, 0)),
            features,
            size,
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
            now: Time::ZERO,
            submitted: 0,
            live: 0,
            running: BTreeMap::new(),
            stopping: Vec::new(),
            reloads: 0,
        };
        mix.run(Command::AddNodes((0..size.nodes).map(node).collect()));
        while mix.waiting() < size.waiting {
            let apps = (0..size.nodes.max(size.waiting / 10)).map(|_| mix.draw_app()).collect();
            mix.run(Command::Submit(apps));
        }
        mix.now = mix.now + Duration::from_secs(65);
        mix.play(size.nodes / 2);
        mix
    }

    /// Ends so many apps, with as many submissions as keep the backlog, and the other events between them.
    pub fn play(&mut self, ends: usize) -> BTreeMap<EventKind, Cost> {
        let mut costs = BTreeMap::new();
        for turn in 0..ends {
            let mut events = vec![EventKind::End];
            events.extend((self.waiting() <= self.size.waiting).then_some(EventKind::Submission));
            events.extend(self.has(Feature::Loans).then_some(EventKind::Sample));
            events.extend(
                (self.has(Feature::NodeChurn) && turn % 10 == 0).then_some(EventKind::NodeChange),
            );
            events.extend(
                (self.has(Feature::Reloads) && turn % 100 == 50).then_some(EventKind::Reload),
            );
            for kind in events {
                self.now = self.now + GAP;
                let commands = self.draw_event(kind);
                let (before, started) = (self.engine.work(), Instant::now());
                commands.into_iter().for_each(|command| self.run(command));
                let cost: &mut Cost = costs.entry(kind).or_default();
                cost.events += 1;
                cost.time += started.elapsed();
                let after = self.engine.work();
                cost.turns += after.turns - before.turns;
                cost.summaries_tested += after.summaries_tested - before.summaries_tested;
                cost.nodes_read += after.nodes_read - before.nodes_read;
            }
        }
        costs
    }

    pub fn audit(&mut self) {
        self.engine.audit().expect("the audit passes");
    }

    fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    /// Whether this app has a feature that one in `odds` have.
    fn draws(&mut self, feature: Feature, odds: u32) -> bool {
        self.has(feature) && self.random.random_ratio(1, odds)
    }

    fn waiting(&self) -> usize {
        self.live - self.running.len()
    }

    /// The tasks that are told to stop do so at once.
    fn run(&mut self, command: Command) {
        self.engine.advance(self.now);
        self.engine.execute(command).expect("the command is valid");
        self.engine.settle();
        for event in self.engine.take_events() {
            self.note(event);
        }
        let stopped = std::mem::take(&mut self.stopping);
        let is_running = |task: &&Arc<Allocation>| {
            self.running.get(&task.app.id).is_some_and(|tasks| tasks.contains_key(&task.task))
        };
        let ends: Vec<_> = stopped.iter().filter(is_running).map(|task| end(task)).collect();
        if !ends.is_empty() {
            self.run(Command::Report(ends));
        }
    }

    fn note(&mut self, event: Event) {
        match event {
            Event::AppAccepted(_) => self.live += 1,
            Event::AppEnded { .. } => self.live -= 1,
            Event::Decision(Decision { seq, kind: DecisionKind::Placed(task), .. }) => {
                self.running.entry(task.app.id).or_default().insert(task.task, (seq, task));
            }
            Event::Decision(Decision {
                kind: DecisionKind::Stopping { allocation, .. }, ..
            }) => self.stopping.push(allocation),
            Event::Decision(Decision {
                kind: DecisionKind::Released { allocation, .. }, ..
            }) => {
                let tasks = self.running.get_mut(&allocation.app.id).expect("the task ran");
                tasks.remove(&allocation.task);
                if tasks.is_empty() {
                    self.running.remove(&allocation.app.id);
                }
            }
            _ => {}
        }
    }

    fn draw_event(&mut self, kind: EventKind) -> Vec<Command> {
        let number = self.random.random_range(0..self.size.nodes);
        match kind {
            EventKind::End => {
                let app = self.random.random_range(0..self.running.len());
                let tasks = self.running.values().nth(app).expect("it is in range");
                vec![Command::Report(tasks.values().map(|(_, task)| end(task)).collect())]
            }
            EventKind::Submission => vec![Command::Submit(vec![self.draw_app()])],
            EventKind::Sample => {
                let node = node(number).name;
                let here = self
                    .running
                    .values()
                    .flat_map(BTreeMap::values)
                    .filter(|(_, task)| task.node.name == node);
                let tasks: Vec<_> = here
                    .map(|(seq, task)| (*seq, Usage::of(task.shape.demand.resources()).times(0.4)))
                    .collect();
                let total = tasks.iter().map(|&(_, used)| used).fold(Usage::default(), Usage::plus);
                vec![Command::Measure(vec![Measurement { node, total, tasks }])]
            }
            EventKind::NodeChange => {
                vec![Command::RemoveNode(node(number).name), Command::AddNodes(vec![node(number)])]
            }
            EventKind::Reload => {
                self.reloads += 1;
                vec![Command::Reload(Box::new(config(&self.features, self.size, self.reloads)))]
            }
        }
    }

    fn draw_app(&mut self) -> AppRequest {
        self.submitted += 1;
        let user = self.random.random_range(0..leaves(self.size) * USERS_PER_LEAF);
        let cpus = *[1, 1, 2, 2, 4, 4, 8, 16].choose(&mut self.random).expect("there are sizes");
        let memory = self.random.random_range(256..=6 * 1024) * cpus * (GIB / 1024);
        let gpus =
            if self.random.random_ratio(1, 10) { 1 << self.random.random_range(0..3) } else { 0 };
        let resources = Resources::ZERO
            .with(ResourceId::CPU, cpus * 1000)
            .with(ResourceId::MEMORY, memory)
            .with(ResourceId::GPU, gpus * 1000);
        let gang = self.draws(Feature::Gangs, 3);
        let count = if gang { self.random.random_range(2..=4) } else { 1 };
        let group = TaskGroup {
            constraints: Some(self.draw_constraints(user, gang && gpus == 0))
                .filter(|drawn| *drawn != Constraints::default())
                .map(Arc::new),
            opportunistic: gpus == 0 && !gang && self.draws(Feature::Loans, 3),
            ..TaskGroup::new(count, resources)
        };
        let owner = Arc::new(Identity { user: format!("user-{user}"), groups: Vec::new() });
        AppRequest {
            queue: Some(leaf_path(user / USERS_PER_LEAF)),
            gang,
            priority: if self.draws(Feature::Priorities, 10) { 1 } else { 0 },
            time_limit: self
                .has(Feature::TimeLimits)
                .then(|| Duration::from_secs(self.random.random_range(3600..86_400))),
            ..AppRequest::new(format!("app-{}", self.submitted).into(), owner, vec![group])
        }
    }

    fn draw_constraints(&mut self, user: usize, may_keep_to_a_rack: bool) -> Constraints {
        let mut constraints = Constraints::default();
        if self.draws(Feature::Selectors, 3) {
            let zone = self.random.random_range(0..3).to_string();
            constraints.require = Some(Selector::In { key: "zone".into(), values: [zone].into() });
        }
        if self.draws(Feature::Affinity, 5) {
            let tag = format!("service-{user}");
            constraints.labels = [(tag.clone(), String::new())].into();
            constraints.rules.push(Rule::Avoid { among: Selector::Has(tag), per: Per::Node });
        } else if may_keep_to_a_rack && self.draws(Feature::Affinity, 4) {
            constraints.rules.push(Rule::Within(Per::Label(RACK.into())));
        }
        if self.draws(Feature::Preferences, 5) {
            let nodes = (0..3).map(|_| node(self.random.random_range(0..self.size.nodes)).name);
            constraints.preference = Some(Preference::Nodes(nodes.collect()));
        }
        constraints
    }
}

fn end(task: &Allocation) -> TaskEnd {
    let app = Arc::clone(task.app.name());
    TaskEnd {
        app,
        task: task.task,
        placement: None,
        outcome: Outcome::Finished,
        exit_code: None,
        observed: None,
    }
}

/// Every fifth has GPUs, and every other has twice the memory.
fn node(number: usize) -> NodeRequest {
    let capacity = Resources::ZERO
        .with(ResourceId::CPU, 32_000)
        .with(ResourceId::MEMORY, [64, 128][number % 2] * GIB)
        .with(ResourceId::GPU, if number.is_multiple_of(5) { 8000 } else { 0 })
        .with(ResourceId::SLOTS, UNLIMITED);
    NodeRequest {
        name: format!("node-{number}").into(),
        partition: PartitionConfig::DEFAULT_NAME.into(),
        capacity,
        labels: [
            (RACK.into(), (number / NODES_PER_RACK).to_string()),
            ("zone".into(), (number % 3).to_string()),
        ]
        .into(),
        runs_commands: false,
        overcommit: true,
    }
}

fn leaves(size: Size) -> usize {
    size.nodes / NODES_PER_LEAF
}

fn leaf_path(leaf: usize) -> QueuePath {
    QueuePath::new(&format!("root.group-{}.team-{leaf}", leaf / LEAVES_PER_PARENT))
}

/// A leaf's even share is 320 cpu. Each reload changes the weight of one.
fn config(features: &BTreeSet<Feature>, size: Size, reloads: u32) -> Config {
    let cpus = |count: i64| -> Quota {
        [(ResourceId::CPU, Bound::Amount(count * 1000))].into_iter().collect()
    };
    let leaf = |number: usize| {
        let has = |feature, every: usize, first: usize| {
            features.contains(&feature) && number % every == first
        };
        let everyone = People { users: vec![People::ANY.into()], groups: Vec::new() };
        // A small part of what its users could hold in ten minutes, so that it runs out.
        let budget = |cpus: f64| Budget {
            period: Period::Day,
            amounts: vec![(ResourceId::CPU, cpus * 1000.0 * 600.0)],
        };
        let limit = Limit {
            people: everyone,
            max: if has(Feature::UserLimits, 2, 0) { cpus(64) } else { Quota::default() },
            max_apps: None,
            budget: has(Feature::Budgets, 5, 0).then(|| budget(8.0)),
        };
        let is_limited = limit.budget.is_some() || limit.max != Quota::default();
        let amounts = |amounts: &[(ResourceId, i64)]| {
            amounts.iter().map(|&(r, amount)| (r, Bound::Amount(amount))).collect()
        };
        let guaranteed = if has(Feature::Guarantees, 4, 3) {
            cpus(400)
        } else if has(Feature::UnevenGuarantees, 4, 0) {
            amounts(&[(ResourceId::GPU, 32_000)])
        } else if has(Feature::UnevenGuarantees, 1, 0) {
            amounts(&[(ResourceId::CPU, 100_000), (ResourceId::MEMORY, 1100 * GIB)])
        } else {
            Quota::default()
        };
        let order =
            [(Feature::Responsive, 0, AppOrder::Responsive), (Feature::Fair, 1, AppOrder::Fair)];
        QueueConfig {
            weight: if number == 0 { f64::from(1 + reloads % 2) } else { 1.0 },
            budget: has(Feature::Budgets, 5, 1).then(|| budget(40.0)),
            limits: is_limited.then_some(limit).into_iter().collect(),
            max: if has(Feature::QueueMaximums, 3, 1) { cpus(200) } else { Quota::default() },
            guaranteed,
            min_runtime: has(Feature::Guarantees, 2, 0).then_some(Duration::from_secs(600)),
            preempt_lower_priority: Some(has(Feature::Priorities, 2, 1)),
            order: order
                .into_iter()
                .find(|&(feature, first, _)| has(feature, 2, first))
                .map(|(.., order)| order),
            ..QueueConfig::new(leaf_path(number))
        }
    };
    let mut partition =
        PartitionConfig::new(PartitionConfig::DEFAULT_NAME, (0..leaves(size)).map(leaf).collect());
    partition.fair_share.history = if features.contains(&Feature::Fair) { 0.2 } else { 0.0 };
    partition.overcommit.warm_up = Duration::ZERO;
    let tuning = Tuning { threads: 1, ..Tuning::default() };
    Config { partitions: vec![partition], tuning, ..Config::default() }
}
