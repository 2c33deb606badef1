//! Seeded histories are played on a scheduler with a real store, which crashes now and then, and are then
//! replayed from the history's file.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::Engine;
use allotter_actors::model::*;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tempfile::TempDir;

use crate::history::{Follower, Reader};
use crate::simulate::{self, Log};
use crate::spec::{Document, Settings};
use crate::store::{Store, Writer};
use crate::wire::workload::Workload;

/// An hour before February 2027, when the budget renews.
const BEGINNING: Duration = Duration::from_secs(1_801_436_400);
/// Where a replay of a part begins. No node leaves earlier: the next would take its place in the order
/// that breaks ties among nodes, which such a replay does not know.
const MIDDLE: Duration = BEGINNING.saturating_add(Duration::from_secs(3000));
const ACTIONS: u32 = 70;

const SHARED: &str = "
    [[partition]]
    hold_after = '0s'
    preemption_delay = '5s'
    [[queue]]
    name = 'root.a'
    guaranteed = { cpu = 6, gpu = 1 }
    order = 'fair'
    [[queue]]
    name = 'root.b'
    guaranteed = { cpu = 4 }
    preempt_lower_priority = true
    budget = { period = 'month', hours = { cpu = 2 } }
    [[queue]]
    name = 'root.default'
    order = 'responsive'
    max = { cpu = 10 }";

/// Nothing here goes by the time before a replay begins.
const FORGETFUL: &str =
    "[[partition]]\nhold_after = '0s'\n[[queue]]\nname = 'root.default'\norder = 'fifo'";

fn settings(text: &str) -> Settings {
    let mut settings = Settings::from_table(Document::new("test", text).root().unwrap()).unwrap();
    settings.scheduler.tuning.threads = 1;
    settings
}

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("ALLOTTER_SEEDS").map_or(8, |count| count.parse().unwrap())
}

/// A server, with its users and nodes.
struct Site {
    folder: TempDir,
    settings: Settings,
    rng: ChaCha8Rng,
    now: Time,
    server: Option<(Engine, Writer, Follower)>,
    /// When and how each run will end, by its placement.
    ends: BTreeMap<Seq, (Time, TaskEnd)>,
    /// Whether each is open.
    apps: BTreeMap<Arc<str>, bool>,
    nodes: BTreeSet<Arc<str>>,
    decisions: Vec<Decision>,
    crashes: Vec<Time>,
    /// Whether apps have dependencies, `max_running` and retries, and are suspended.
    withholds: bool,
}

impl Site {
    fn after_history(config: &str, seed: u64) -> Self {
        Self::after_history_that(false, config, seed)
    }

    fn after_history_that(withholds: bool, config: &str, seed: u64) -> Self {
        let (server, ends, apps, nodes, decisions, crashes) = Default::default();
        let (folder, rng) = (TempDir::new().unwrap(), ChaCha8Rng::seed_from_u64(seed));
        let (settings, now) = (settings(config), Time::ZERO + BEGINNING);
        let mut site = Self {
            folder,
            settings,
            rng,
            now,
            server,
            ends,
            apps,
            nodes,
            decisions,
            crashes,
            withholds,
        };
        site.restart();
        for number in 0..3 {
            let node = site.node(number);
            site.execute(node);
        }
        for number in 3..ACTIONS {
            site.pass_time();
            match site.action(number) {
                Some(command) => site.execute(command),
                None => {
                    site.crashes.push(site.now);
                    site.restart();
                }
            }
        }
        site.pass_time();
        site
    }

    fn engine(&mut self) -> &mut Engine {
        &mut self.server.as_mut().unwrap().0
    }

    fn restart(&mut self) {
        self.server = None;
        let (writer, records) = Store::open(self.folder.path(), &self.settings.catalog).unwrap();
        let mut follower = Follower::of_store(writer.store(), Arc::default(), self.now);
        follower.catch_up(self.now).unwrap();
        let (config, records) = (self.settings.scheduler.clone(), records.into_iter().flatten());
        self.server =
            Some((Engine::recover(config, records, self.now).unwrap().0, writer, follower));
        self.settle();
    }

    /// No two spans are alike, so nothing happens at one instant by chance.
    fn span(&mut self, seconds_max: u64) -> Duration {
        Duration::from_nanos(self.rng.random_range(1..seconds_max * 1_000_000_000))
    }

    fn pass_time(&mut self) {
        let until = self.now + self.span(200);
        while self.now < until {
            let alarm = self.engine().next_alarm();
            let now = self.ends.values().map(|&(at, _)| at).chain(alarm).fold(until, Time::min);
            self.now = now;
            self.engine().advance(now);
            let due = self.ends.extract_if(.., |_, (at, _)| *at <= now).map(|(_, (_, end))| end);
            let due = Command::Report(due.collect());
            self.execute(due);
        }
        if self.rng.random_ratio(1, 10) {
            self.server.as_mut().unwrap().2.catch_up(self.now).unwrap();
        }
    }

    fn execute(&mut self, command: Command) {
        let _ = self.engine().execute(command);
        self.settle();
    }

    fn settle(&mut self) {
        let (engine, writer, _) = self.server.as_mut().unwrap();
        engine.settle();
        let events = engine.take_events();
        writer.commit_at(&events, self.now);
        for event in events {
            match event {
                Event::AppAccepted(app) => {
                    self.apps.insert(app.name().clone(), app.request.open);
                }
                Event::AppEnded { app, .. } => _ = self.apps.remove(app.name()),
                Event::Decision(decision) => self.follow(decision),
                _ => {}
            }
        }
    }

    fn follow(&mut self, decision: Decision) {
        match &decision.kind {
            DecisionKind::Placed(allocation) => {
                let outcomes = [(Outcome::Finished, 10), (Outcome::Failed, 1), (Outcome::Lost, 1)];
                let outcome = outcomes.choose_weighted(&mut self.rng, |pair| pair.1).unwrap().0;
                let (app, task) = (allocation.app.name().clone(), allocation.task);
                let placement = Some(decision.seq);
                let end =
                    TaskEnd { app, task, placement, outcome, exit_code: None, observed: None };
                let at = self.now + self.span(900);
                self.ends.insert(decision.seq, (at, end));
            }
            DecisionKind::Stopping { placement, .. } => {
                let stopped = self.now + self.span(20);
                self.ends.entry(*placement).and_modify(|(at, _)| *at = stopped.min(*at));
            }
            DecisionKind::Released { placement, .. } => drop(self.ends.remove(placement)),
            _ => {}
        }
        self.decisions.push(decision);
    }

    /// `None` stands for a crash.
    fn action(&mut self, number: u32) -> Option<Command> {
        let any = |name: Option<&Arc<str>>| name.cloned().unwrap_or_else(|| "none".into());
        let (app, node) = (
            any(self.apps.keys().choose(&mut self.rng)),
            any(self.nodes.iter().choose(&mut self.rng)),
        );
        let open =
            any(self.apps.iter().filter(|app| *app.1).map(|app| app.0).choose(&mut self.rng));
        Some(match self.rng.random_range(0..28) {
            0..2 => return None,
            2..4 => Command::Cancel { app, managed: ManagedTasks::AwaitReport },
            4..7 => {
                Command::AddTasks(vec![TaskRequest { app: open, first: None, group: self.group() }])
            }
            7 => Command::Close(open),
            8 => self.node(number),
            9 if self.now > Time::ZERO + MIDDLE
                && self.nodes.len() > 2
                && self.nodes.remove(&node) =>
            {
                Command::RemoveNode(node)
            }
            10 => Command::DrainNode { node, drained: self.rng.random_ratio(1, 3) },
            11 => Command::ResizeNode { node, capacity: self.capacity() },
            12..15 if self.withholds => {
                Command::Suspend { app, suspended: self.rng.random_ratio(1, 3) }
            }
            _ if self.withholds => Command::Submit(vec![self.withheld_app(number, app)]),
            _ => Command::Submit(vec![self.app(number)]),
        })
    }

    fn capacity(&mut self) -> Resources {
        let cpu = (ResourceId::CPU, self.rng.random_range(4..=8) * 1000);
        [cpu, (ResourceId::GPU, WHOLE_DEVICE), (ResourceId::SLOTS, UNLIMITED)].into_iter().collect()
    }

    fn node(&mut self, number: u32) -> Command {
        let name: Arc<str> = format!("n{number}").into();
        self.nodes.insert(name.clone());
        let (partition, capacity) = (PartitionConfig::DEFAULT_NAME.into(), self.capacity());
        let labels = [("side".into(), (number % 2).to_string())].into();
        Command::AddNodes(vec![NodeRequest {
            name,
            partition,
            capacity,
            labels,
            runs_commands: false,
            overcommit: true,
        }])
    }

    fn group(&mut self) -> TaskGroup {
        let gpu = *[0, 0, 0, 0, 500, 1000].choose(&mut self.rng).unwrap();
        let resources =
            [(ResourceId::CPU, self.rng.random_range(1..=3) * 1000), (ResourceId::GPU, gpu)];
        let require = Some(Selector::In {
            key: "side".into(),
            values: ["0".to_owned()].into_iter().collect(),
        });
        let constraints = Arc::new(Constraints { require, ..Constraints::default() });
        TaskGroup {
            constraints: self.rng.random_ratio(1, 6).then_some(constraints),
            ..TaskGroup::new(self.rng.random_range(1..=3), resources.into_iter().collect())
        }
    }

    fn app(&mut self, number: u32) -> AppRequest {
        let user = format!("u{}", self.rng.random_range(0..3));
        let (owner, group) = (Arc::new(Identity { user, groups: Vec::new() }), self.group());
        let queues = self.settings.scheduler.partitions[0].queues().iter();
        let leaves = queues.map(|queue| queue.path.clone()).filter(|path| path.parent().is_some());
        let (queue, kind) = (leaves.choose(&mut self.rng), self.rng.random_range(0..6));
        AppRequest {
            queue,
            priority: self.rng.random_range(0..2),
            open: kind == 0,
            gang: kind > 3,
            time_limit: Some(self.span(1500)).filter(|_| self.rng.random_ratio(2, 3)),
            ..AppRequest::new(format!("a{number}").into(), owner, vec![group])
        }
    }

    fn withheld_app(&mut self, number: u32, other: Arc<str>) -> AppRequest {
        let app = self.app(number);
        let conditions = [Condition::Success, Condition::Failure, Condition::End, Condition::Start];
        let dependency = Dependency { app: other, on: *conditions.choose(&mut self.rng).unwrap() };
        AppRequest {
            after: self.rng.random_ratio(1, 3).then_some(dependency).into_iter().collect(),
            max_running: Some(1).filter(|_| !app.gang && self.rng.random_ratio(1, 3)),
            retry: RetryPolicy {
                retries: self.rng.random_range(0..3),
                delay: self.span(100),
                rerun: self.rng.random_ratio(2, 3),
                crash_limit: Some(self.rng.random_range(1..3)),
            },
            ..app
        }
    }

    /// As a client gets it.
    fn workload(&mut self, from: Time) -> Workload {
        let now = self.now + Duration::from_nanos(1);
        self.server.as_mut().unwrap().2.catch_up(now).unwrap();
        let workload =
            Reader::open(self.folder.path(), now).unwrap().workload(from..Time::NEVER, false);
        serde_json::from_slice(&serde_json::to_vec(&workload.unwrap()).unwrap()).unwrap()
    }

    #[track_caller]
    fn assert_replays_from(&mut self, from: Time, seed: u64) {
        let (workload, real) = (self.workload(from), starts(&self.decisions, from));
        let [actual, replayed] = [super::actual, super::under].map(|plan| {
            let plan = plan(&workload, self.settings.clone()).unwrap();
            simulate::run_with_history(plan, Log::Keep, |_| ()).unwrap()
        });
        for (name, outcome) in [("actual", &actual), ("replayed", &replayed)] {
            let found = starts(&outcome.decisions, from);
            let difference = real.iter().zip(&found).find(|(real, found)| real != found);
            assert_eq!(
                (difference, found.len()),
                (None, real.len()),
                "{name}, seed {seed}, crashes at {:?}",
                self.crashes
            );
            assert!(outcome.failures.is_empty(), "seed {seed}: {:?}", outcome.failures);
        }
        let [actual, replayed] = [actual, replayed].map(|outcome| {
            let simulate::Summary { apps, tasks, evictions, waits, app_waits, .. } =
                outcome.summary;
            let rounded = [waits, app_waits].map(|waits| waits.map(|waits| waits.mean.round()));
            let used = Vec::from_iter(
                outcome.summary.utilisation.iter().map(|row| (row.mean * 1e6).round()),
            );
            format!("{apps:?} {tasks:?} {evictions} {rounded:?} {used:?}")
        });
        assert_eq!(actual, replayed, "seed {seed}");
    }
}

fn starts(decisions: &[Decision], from: Time) -> Vec<(Time, Arc<str>, TaskId, Arc<str>)> {
    let start = |decision: &Decision| match &decision.kind {
        DecisionKind::Placed(task) if decision.at >= from => {
            Some((decision.at, task.app.name().clone(), task.task, task.node.name.clone()))
        }
        _ => None,
    };
    let mut starts: Vec<_> = decisions.iter().filter_map(start).collect();
    starts.sort();
    starts
}

#[test]
fn a_history_with_crashes_has_the_same_starts_under_its_own_configuration() {
    let (mut crashes, mut causes) = (0, BTreeSet::new());
    for seed in seeds() {
        let mut site = Site::after_history(SHARED, seed);
        site.assert_replays_from(Time::ZERO, seed);
        crashes += site.crashes.len();
        causes.extend(
            site.workload(Time::ZERO)
                .apps
                .into_iter()
                .flat_map(|app| app.runs)
                .filter_map(|run| run.cause),
        );
    }
    assert!(crashes > 0 && causes.len() == 6, "{crashes} crashes, {causes:?}");
}

#[test]
fn a_replay_takes_up_the_work_that_runs_and_waits_at_its_start() {
    for seed in seeds() {
        let mut site = Site::after_history(FORGETFUL, seed);
        site.assert_replays_from(Time::ZERO + MIDDLE, seed);
    }
}

#[test]
fn dependencies_caps_retries_and_suspensions_are_replayed() {
    let (mut dependencies, mut suspensions) = (0, 0);
    for seed in seeds() {
        let mut site = Site::after_history_that(true, SHARED, seed);
        site.assert_replays_from(Time::ZERO, seed);
        for app in site.workload(Time::ZERO).apps {
            dependencies += app.after.len();
            suspensions += app.suspensions.len();
        }
        let mut site = Site::after_history_that(true, FORGETFUL, seed);
        site.assert_replays_from(Time::ZERO + MIDDLE, seed);
    }
    assert!(dependencies > 0 && suspensions > 0, "{dependencies} and {suspensions}");
}

#[test]
fn work_in_queues_that_a_file_lacks_goes_on_and_idle_capacity_is_lent() {
    let (mut loans, mut rejected) = (0, 0);
    for seed in seeds().take(3) {
        let mut workload = Site::after_history(SHARED, seed).workload(Time::ZERO + MIDDLE);
        for app in workload.apps.iter_mut().filter(|app| !app.gang) {
            app.task_groups.iter_mut().for_each(|group| group.opportunistic = true);
        }
        for run in workload.apps.iter_mut().flat_map(|app| &mut app.runs) {
            run.used_cpu = Some(100);
        }
        let plan = super::under(&workload, settings(FORGETFUL)).unwrap();
        let simulate::Outcome { summary, failures, .. } =
            simulate::run(plan, Log::Discard, |_| ()).unwrap();
        assert!(failures.is_empty(), "seed {seed}: {failures:?}");
        assert!(summary.queues.iter().any(|row| row.queue != "root.default"), "seed {seed}");
        assert_eq!(summary.apps.submitted, workload.apps.len() as u64);
        (loans, rejected) = (loans + summary.loans, rejected + summary.apps.rejected);
    }
    assert!(loans > 0 && rejected > 0, "{loans} loans, {rejected} rejected");
}
