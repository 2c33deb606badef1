//! A full cluster with a varied backlog, on which one thing happens at a time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use allotter_actors::model::{
    AppOrder, AppRequest, Bound, Command, Condition, Config, Dependency, Identity, Limit, Outcome,
    PartitionConfig, People, QueueConfig, QueuePath, Quota, ResourceId, Resources, TaskEnd,
    TaskGroup, TaskId,
};
use miette::Result;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::Serialize;

use super::target::{Placement, Target};
use super::workload::{CPUS_PER_NODE, LoadPattern, Plan, node, node_request, size};
use super::{Figures, Over, plain_loop, usage};

const TASK_CPUS: u32 = 4;
const TASKS_PER_NODE: usize = (CPUS_PER_NODE / TASK_CPUS) as usize;
const USERS_PER_QUEUE: usize = 5;

/// The largest size is just under a node's memory for four cpus, so every task fits where any ends.
const MEMORY_SIZES: i64 = 4_096;
const MEMORY_LEAST: i64 = 4 << 30;
const MEMORY_STEP: i64 = 3 << 20;

const TIME_LIMIT_SECONDS: std::ops::RangeInclusive<u64> = 3_600..=48 * 3_600;
const GANG_TASKS: std::ops::RangeInclusive<u32> = 1..=8;
const MIN_RUNTIME: Duration = Duration::from_secs(24 * 3_600);

const USER_CPUS: u32 = 64;
const CAPPED_USER_CPUS: u32 = 8;

/// One in this many of the first tasks may end. The users' limits add up to the cluster, so if all
/// could, a long run would leave the users at their limits, and an end would start nothing.
const ENDING_ONE_IN: usize = 4;

/// The backlog is refilled after this many ends.
const ENDS_PER_CYCLE: usize = 10;

/// A large backlog comes in calls of up to this many apps of one user, which keeps the set-up short.
const BACKLOG_APPS_PER_CALL: usize = 5;
const BATCH: usize = 1_000;

const CHAIN_LENGTH: usize = 10_000;

/// The app that awaits the others under [`BusyVariant::FanIn`], and how many it awaits on each node.
const FAN_IN_APP: &str = "fan-in";
const AWAITED_PER_NODE: usize = 5;

/// Each of the first five adds to the one before, but only `Responsive` has responsive queues.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BusyVariant {
    Plain,
    TimeLimits,
    Responsive,
    Gangs,
    /// The queues are under their guarantees, and `min_runtime` protects every victim.
    Protected,
    /// The cluster is half empty, every user is at a limit, and apps have time limits.
    Capped,
    /// As `Plain`, but each waiting app awaits the one before it.
    Chain,
    /// As `Plain`, and one more app awaits every task that ends. The run lasts until that app starts.
    FanIn,
}

#[derive(Clone, Copy, Debug)]
pub struct Busy {
    pub variant: BusyVariant,
    /// At least 10. There is a user for every two nodes, and a queue for every five users.
    pub nodes: usize,
    /// At least [`Busy::WAITING_MIN`].
    pub waiting: usize,
    pub hold_after: Duration,
    /// How long ends and submissions go on.
    pub length: Duration,
}

#[derive(Debug, Serialize)]
pub struct BusyFigures {
    /// `seconds` and `cpu_seconds` are those of the ends.
    #[serde(flatten)]
    pub usual: Figures,
    pub waiting: usize,
    pub ends: usize,
    pub ends_per_second: f64,
    pub cpu_seconds_per_end: f64,
    pub submissions: usize,
    /// `None` if no app started, so that none had to be replaced.
    pub cpu_seconds_per_submission: Option<f64>,
}

/// What calls of one kind have cost.
#[derive(Default)]
struct Cost {
    calls: usize,
    elapsed: Duration,
    cpu: Duration,
}

impl Busy {
    pub const WAITING_MIN: usize = 2 * ENDS_PER_CYCLE;

    pub(super) fn new(variant: BusyVariant) -> Self {
        let (hold_after, length) = (Duration::from_secs(2), Duration::from_secs(5));
        let waiting = if variant == BusyVariant::Chain { CHAIN_LENGTH } else { 20_000 };
        Self { variant, nodes: 2_000, waiting, hold_after, length }
    }

    /// Fails unless the audit passes afterwards. `program` is the `allotter` that serves HTTP.
    pub fn measure(
        &self,
        threads: usize,
        over: Over,
        program: &std::path::Path,
    ) -> Result<BusyFigures> {
        let mut target = over.start(self.config(threads), program)?;
        let mut client = Client::set_up(self, &mut *target)?;
        // The first cycle is not timed, since it may queue behind the rounds that `hold_after` began.
        client.cycle(&mut Cost::default(), &mut Cost::default())?;
        let (mut ends, mut submissions) = (Cost::default(), Cost::default());
        let (started, mut placed) = (Instant::now(), 0);
        let goes_on = |client: &Client, ends: &Cost| match self.variant {
            BusyVariant::FanIn => !client.running[0].is_empty(),
            _ => ends.calls == 0 || started.elapsed() < self.length,
        };
        while goes_on(&client, &ends) {
            placed += client.cycle(&mut ends, &mut submissions)?;
        }
        while client.fan_in_waits {
            client.receive()?;
        }
        let peak_rss_bytes = usage::peak_rss_bytes(target.process());
        target.audit()?;
        drop(target);
        let (seconds, cpu_seconds) = (ends.elapsed.as_secs_f64(), ends.cpu.as_secs_f64());
        Ok(BusyFigures {
            usual: Figures {
                nodes: self.nodes,
                placed,
                seconds,
                per_second: placed as f64 / seconds,
                limit_per_second: plain_loop::rate(&self.churn()),
                cpu_seconds,
                peak_rss_bytes,
                idle_cores: None,
            },
            waiting: self.waiting,
            ends: ends.calls,
            ends_per_second: ends.calls as f64 / seconds,
            cpu_seconds_per_end: cpu_seconds / ends.calls as f64,
            submissions: submissions.calls,
            cpu_seconds_per_submission: (submissions.calls > 0)
                .then(|| submissions.cpu.as_secs_f64() / submissions.calls as f64),
        })
    }

    fn users(&self) -> usize {
        self.nodes / 2
    }

    fn queues(&self) -> usize {
        self.users() / USERS_PER_QUEUE
    }

    fn has_time_limits(&self) -> bool {
        !matches!(self.variant, BusyVariant::Plain | BusyVariant::Chain | BusyVariant::FanIn)
    }

    fn has_gangs(&self) -> bool {
        matches!(self.variant, BusyVariant::Gangs | BusyVariant::Protected)
    }

    /// For the plain loop: the same cluster, with every task replaced once.
    fn churn(&self) -> Plan {
        let (full, queues) = (self.nodes * TASKS_PER_NODE, self.queues());
        let (sizes, pattern) = (vec![filler_size()], LoadPattern::Churn { full });
        Plan { sizes, pattern, ..Plan::uniform(self.nodes, 2 * full, queues, queues) }
    }

    fn config(&self, threads: usize) -> Config {
        let cpus = |cpus: u32| -> Quota {
            [(ResourceId::CPU, Bound::Amount(i64::from(cpus) * 1_000))].into_iter().collect()
        };
        let limit = Limit {
            people: People { users: vec![People::ANY.into()], groups: Vec::new() },
            max: cpus(if self.variant == BusyVariant::Capped {
                CAPPED_USER_CPUS
            } else {
                USER_CPUS
            }),
            ..Limit::default()
        };
        let mut root = QueueConfig::new(QueuePath::new("root"));
        let mut leaf = QueueConfig { limits: vec![limit], ..root.clone() };
        match self.variant {
            BusyVariant::Responsive => root.order = Some(AppOrder::Responsive),
            BusyVariant::Protected => {
                root.min_runtime = Some(MIN_RUNTIME);
                // Together the queues are guaranteed four fifths of the cluster.
                leaf.guaranteed = cpus(USER_CPUS * 4);
            }
            _ => {}
        }
        let leaves = (0..self.queues())
            .map(|queue| QueueConfig { path: Plan::queue_path(queue), ..leaf.clone() });
        let queues = leaves.chain([root, QueueConfig::new(filler_queue())]).collect();
        let mut partition = PartitionConfig::new(PartitionConfig::DEFAULT_NAME, queues);
        partition.contention.hold_after = self.hold_after;
        if self.variant == BusyVariant::Protected {
            partition.contention.preemption_delay = self.hold_after;
        }
        let mut config = Config { partitions: vec![partition], ..Config::default() };
        config.tuning.threads = threads;
        config
    }
}

fn filler_queue() -> QueuePath {
    QueuePath::new("root.fill")
}

fn filler_size() -> Resources {
    size(i64::from(TASK_CPUS) * 1_000, 2)
}

fn success_of(app: Arc<str>) -> Dependency {
    Dependency { app, on: Condition::Success }
}

struct Client<'a> {
    busy: &'a Busy,
    target: &'a mut dyn Target,
    rng: ChaCha8Rng,
    users: Vec<Arc<Identity>>,
    apps_submitted: usize,
    /// The running tasks that may end. Under [`BusyVariant::Capped`] each user has a list, and
    /// otherwise there is one.
    running: Vec<Vec<Placement>>,
    /// For each waiting app, the list in `running` where an end lets it start.
    waiting: Vec<usize>,
    /// Under [`BusyVariant::Chain`], the app that the next one awaits.
    last_link: Option<Arc<str>>,
    fan_in_waits: bool,
}

impl<'a> Client<'a> {
    fn set_up(busy: &'a Busy, target: &'a mut dyn Target) -> Result<Self> {
        let user = |n| Arc::new(Identity { user: format!("user{n}"), groups: Vec::new() });
        let users: Vec<_> = (0..busy.users()).map(user).collect();
        for identity in &users {
            target.add_user(&identity.user)?;
        }
        let nodes = (0..busy.nodes).map(|n| node_request(n, node(CPUS_PER_NODE.into())));
        target.send(Command::AddNodes(nodes.collect()))?;
        target.flush()?;
        let (rng, running, waiting) = (ChaCha8Rng::seed_from_u64(1), Vec::new(), Vec::new());
        let mut client = Self {
            busy,
            target,
            rng,
            users,
            apps_submitted: 0,
            running,
            waiting,
            last_link: None,
            fan_in_waits: false,
        };
        if busy.variant == BusyVariant::Capped {
            client.fill_half()?;
        } else {
            let mut tasks = client.fill(busy.nodes * TASKS_PER_NODE)?;
            tasks.shuffle(&mut client.rng);
            match busy.variant {
                BusyVariant::Chain => {
                    tasks.truncate(1);
                    client.last_link = Some(Arc::clone(&tasks[0].0));
                }
                BusyVariant::FanIn => {
                    let awaited = busy.nodes * AWAITED_PER_NODE;
                    tasks.truncate(awaited - awaited % ENDS_PER_CYCLE);
                    client.submit_fan_in(&tasks)?;
                }
                _ => tasks.truncate(tasks.len() / ENDING_ONE_IN),
            }
            client.running.push(tasks);
        }
        client.submit_backlog()?;
        std::thread::sleep(busy.hold_after);
        Ok(client)
    }

    /// Starts this many one-task apps in the filler's queue.
    fn fill(&mut self, count: usize) -> Result<Vec<Placement>> {
        let owner = Arc::new(Identity { user: "bench".into(), groups: Vec::new() });
        let group = TaskGroup::new(1, filler_size());
        let apps: Vec<_> =
            (0..count).map(|_| self.app(&owner, filler_queue(), group.clone())).collect();
        self.start(&apps)
    }

    /// Its task asks for no cpu, so it starts as soon as it is eligible.
    fn submit_fan_in(&mut self, awaited: &[Placement]) -> Result<()> {
        let (owner, group) = (Arc::clone(&self.users[0]), TaskGroup::new(1, size(0, 1)));
        let after = awaited.iter().map(|(app, _)| success_of(Arc::clone(app))).collect();
        let app = AppRequest {
            name: FAN_IN_APP.into(),
            after,
            ..self.app(&owner, filler_queue(), group)
        };
        self.fan_in_waits = true;
        self.target.send(Command::Submit(vec![app]))?;
        self.target.flush()
    }

    /// Waits for the next placements, and leaves out that of the fan-in.
    fn receive(&mut self) -> Result<Vec<Placement>> {
        let mut placed = self.target.receive()?;
        if let Some(position) = placed.iter().position(|(app, _)| &**app == FAN_IN_APP) {
            miette::ensure!(self.running[0].is_empty(), "an app started before its dependencies");
            self.fan_in_waits = false;
            placed.swap_remove(position);
        }
        Ok(placed)
    }

    fn fill_half(&mut self) -> Result<()> {
        let per_user = (CAPPED_USER_CPUS / TASK_CPUS) as usize;
        self.fill(self.busy.nodes * TASKS_PER_NODE / 2 - self.users.len() * per_user)?;
        for user in 0..self.users.len() {
            let apps: Vec<_> = (0..per_user).map(|_| self.app_of(user)).collect();
            let tasks = self.start(&apps)?;
            self.running.push(tasks);
        }
        Ok(())
    }

    /// Submits one-task apps of one user, and waits until they all run.
    fn start(&mut self, apps: &[AppRequest]) -> Result<Vec<Placement>> {
        let mut tasks = Vec::new();
        for batch in apps.chunks(BATCH) {
            self.target.send(Command::Submit(batch.to_vec()))?;
            self.target.flush()?;
        }
        while tasks.len() < apps.len() {
            tasks.extend(self.target.receive()?);
        }
        Ok(tasks)
    }

    fn submit_backlog(&mut self) -> Result<()> {
        let (total, users) = (self.busy.waiting, self.users.len());
        let per_call = (total / (4 * users)).clamp(1, BACKLOG_APPS_PER_CALL);
        for (call, first) in (0..total).step_by(per_call).enumerate() {
            self.submit(call % users, per_call.min(total - first))?;
        }
        self.target.flush()
    }

    fn submit(&mut self, user: usize, count: usize) -> Result<()> {
        let list = if self.busy.variant == BusyVariant::Capped { user } else { 0 };
        self.waiting.extend(std::iter::repeat_n(list, count));
        let apps = (0..count).map(|_| self.app_of(user)).collect();
        self.target.send(Command::Submit(apps))?;
        // The next link must not overtake these.
        if self.last_link.is_some() { self.target.flush() } else { Ok(()) }
    }

    fn app_of(&mut self, user: usize) -> AppRequest {
        let gang = self.busy.has_gangs();
        let count = if gang { self.rng.random_range(GANG_TASKS) } else { 1 };
        let memory = MEMORY_LEAST + self.rng.random_range(0..MEMORY_SIZES) * MEMORY_STEP;
        let group = TaskGroup::new(count, filler_size().with(ResourceId::MEMORY, memory));
        let (owner, queue) = (Arc::clone(&self.users[user]), user % self.busy.queues());
        let app = self.app(&owner, Plan::queue_path(queue), group);
        let link = self.last_link.as_mut().map(|last| std::mem::replace(last, app.name.clone()));
        AppRequest { gang, after: link.map(success_of).into_iter().collect(), ..app }
    }

    fn app(&mut self, owner: &Arc<Identity>, queue: QueuePath, group: TaskGroup) -> AppRequest {
        let name = format!("app{}", self.apps_submitted).into();
        self.apps_submitted += 1;
        let time_limit = self
            .busy
            .has_time_limits()
            .then(|| Duration::from_secs(self.rng.random_range(TIME_LIMIT_SECONDS)));
        let app = AppRequest::new(name, Arc::clone(owner), vec![group]);
        AppRequest { queue: Some(queue), time_limit, ..app }
    }

    /// Ends some tasks one by one, and then submits an app for each that has started, one by one.
    /// Returns how many tasks were placed.
    fn cycle(&mut self, ends: &mut Cost, submissions: &mut Cost) -> Result<usize> {
        let mut placed = 0;
        self.timed(ends, ENDS_PER_CYCLE, |client| {
            placed += client.end_one()?;
            Ok(())
        })?;
        self.timed(submissions, self.busy.waiting - self.waiting.len(), |client| {
            let user = client.rng.random_range(0..client.users.len());
            client.submit(user, 1)?;
            client.target.flush()
        })?;
        Ok(placed)
    }

    fn timed(
        &mut self,
        cost: &mut Cost,
        calls: usize,
        mut call: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let (cpu_before, started) = (usage::cpu_of_threads(self.target.process())?, Instant::now());
        for _ in 0..calls {
            call(self)?;
        }
        cost.calls += calls;
        cost.elapsed += started.elapsed();
        cost.cpu += usage::cpu_of_threads(self.target.process())?.saturating_sub(cpu_before);
        Ok(())
    }

    /// Ends a task that some waiting app could follow. Returns how many tasks were placed.
    fn end_one(&mut self) -> Result<usize> {
        let position = self.rng.random_range(0..self.waiting.len().max(1));
        let list = self.waiting.get(position).copied().unwrap_or_default();
        let running = &mut self.running[list];
        miette::ensure!(!running.is_empty(), "every task has ended, and no waiting one started");
        let (app, task) = running.swap_remove(self.rng.random_range(0..running.len()));
        let (outcome, placement, exit_code, observed) = (Outcome::Finished, None, None, None);
        let end = TaskEnd { app, task, placement, outcome, exit_code, observed };
        self.target.send(Command::Report(vec![end]))?;
        self.target.flush()?;
        // A gang may need several ends, so none is waited for.
        let placed = if self.busy.has_gangs() { self.target.poll()? } else { self.receive()? };
        for _ in placed.iter().filter(|(_, task)| *task == TaskId(0)) {
            self.waiting.swap_remove(position.min(self.waiting.len() - 1));
        }
        let count = placed.len();
        if self.busy.variant != BusyVariant::FanIn {
            self.running[list].extend(placed);
        }
        Ok(count)
    }
}
