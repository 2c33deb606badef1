//! Draws a cluster's configuration, and what happens to it at each instant.

mod constraints;
mod samples;

use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::*;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::mirror::Mirror;

const PARTITIONS: [&str; 2] = ["default", "other"];
const PARENTS: [&str; 3] = ["root", "root.a", "root.a.y"];
const LEAVES: [&str; 5] = ["root.a.x", "root.a.y.p", "root.a.y.q", "root.b", "root.c"];
const NODE_NAMES: usize = 8;

pub fn partition_of(node: &str) -> &'static str {
    PARTITIONS[usize::from(node == "n0" || node == "n1")]
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Nothing holds or evicts, so the fair order alone decides every pick.
    FairOrder,
    Contended,
}

pub struct History {
    rng: ChaCha8Rng,
    mode: Mode,
    tuning: Tuning,
    now: Time,
    apps: usize,
    /// The part of the groups that have constraints.
    constrained: f64,
    /// Whether nodes are measured, and some tasks may be opportunistic.
    lends: bool,
}

impl History {
    pub fn new(seed: u64, mode: Mode, lends: bool, tuning: Tuning) -> Self {
        let (rng, constrained) =
            (ChaCha8Rng::seed_from_u64(seed), if seed.is_multiple_of(2) { 0.0 } else { 0.6 });
        Self { rng, mode, tuning, now: Time::ZERO, apps: 0, constrained, lends }
    }

    pub fn tick(&mut self) -> Time {
        self.now = self.now + Duration::from_secs(self.pick(&[1, 1, 5, 40]));
        self.now
    }

    pub fn config(&mut self) -> Config {
        let partition = |name| {
            // A leaf that is left out drains.
            let dropped = self.rng.random_range(0..3 * LEAVES.len());
            let leaves = LEAVES.iter().enumerate().filter(|&(n, _)| n != dropped).map(|(_, l)| l);
            let queues = PARENTS.iter().chain(leaves).map(|path| self.queue(path)).collect();
            let mut partition = PartitionConfig::new(name, queues);
            partition.node_policy =
                self.pick(&[NodePolicy::Spread, NodePolicy::Pack, NodePolicy::Fragmentation]);
            partition.delay = Some(self.delay());
            partition.contention = self.contention();
            if self.lends {
                partition.overcommit = self.overcommit();
            }
            partition
        };
        let partitions = PARTITIONS.map(partition).into();
        Config { partitions, tuning: self.tuning, ..Config::default() }
    }

    fn contention(&mut self) -> Contention {
        let drawn = Contention {
            preemption_delay: self.seconds(&[0, 0, 3, 30]),
            hold_after: self.seconds(&[0, 2]),
            hold_timeout: self.seconds(&[20, 600]),
            max_holds: self.pick(&[1, 1, 3]),
        };
        match self.mode {
            Mode::FairOrder => {
                Contention { preemption_delay: Duration::MAX, max_holds: 0, ..drawn }
            }
            Mode::Contended => drawn,
        }
    }

    pub fn victims_leave_promptly(&mut self) -> bool {
        self.rng.random_bool(0.7)
    }

    pub fn commands(&mut self, mirror: &Mirror) -> Vec<Command> {
        let samples = self.lends.then(|| self.samples(mirror));
        let others = (0..self.rng.random_range(1..5)).filter_map(|_| self.command(mirror));
        samples.into_iter().chain(others).collect()
    }

    fn command(&mut self, mirror: &Mirror) -> Option<Command> {
        let node: Arc<str> = format!("n{}", self.rng.random_range(0..NODE_NAMES)).into();
        let app: Arc<str> = format!("app{}", self.rng.random_range(0..=self.apps)).into();
        Some(match self.rng.random_range(0..21) {
            0..4 => Command::AddNodes(vec![self.node(node)]),
            4 => Command::RemoveNode(node),
            5 => Command::ResizeNode { node, capacity: self.capacity() },
            6 => Command::DrainNode { node, drained: self.rng.random_bool(0.4) },
            7..11 => Command::Submit((0..self.pick(&[1, 3])).map(|_| self.app()).collect()),
            11 => Command::AddTasks(vec![TaskRequest { app, first: None, group: self.group() }]),
            12 => Command::Close(app),
            13 => {
                let managed = self.pick(&[ManagedTasks::ReleaseNow, ManagedTasks::AwaitReport]);
                Command::Cancel { app, managed }
            }
            14 if self.rng.random_bool(0.4) => Command::Reload(Box::new(self.config())),
            _ => Command::Report((0..4).map(|_| self.end(mirror)).collect::<Option<_>>()?),
        })
    }

    /// A new configuration, and an app.
    pub fn change(&mut self) -> Vec<Command> {
        vec![Command::Reload(Box::new(self.config())), Command::Submit(vec![self.app()])]
    }

    fn queue(&mut self, path: &str) -> QueueConfig {
        let orders = [AppOrder::Fifo, AppOrder::Fair, AppOrder::Responsive];
        let contended = self.mode == Mode::Contended;
        let people = [(vec!["*".into()], vec![]), (vec![], vec!["g".into()])];
        QueueConfig {
            guaranteed: match self.mode {
                Mode::FairOrder => self.quota([0.35; 3], 1..9),
                Mode::Contended => self.quota([0.85, 0.1, 0.1], 3..10),
            },
            max: self.quota([if contended { 0.1 } else { 0.15 }; 3], 3..16),
            weight: self.pick(&[1.0, 1.0, 2.0, 3.0]),
            priority: self.pick(&[0, 0, 0, 1]),
            max_apps: self.sometimes(0.1, &[1, 3]),
            limits: people
                .into_iter()
                .filter_map(|(users, groups)| self.limit(People { users, groups }))
                .collect(),
            fence: self.rng.random_bool(0.1),
            order: self.sometimes(0.3, &orders[..2 + usize::from(contended)]),
            preempt_lower_priority: self.sometimes(0.6, &[true, true, true, false]),
            min_runtime: self.sometimes(0.15, &[Duration::from_secs(10)]),
            overcommit: (self.lends && self.rng.random_bool(0.1)).then(|| self.rng.random()),
            ..QueueConfig::new(QueuePath::new(path))
        }
    }

    fn limit(&mut self, people: People) -> Option<Limit> {
        let limit =
            Limit { people, max: self.quota([0.5; 3], 3..10), max_apps: self.sometimes(0.3, &[2]) };
        self.rng.random_bool(0.1).then_some(limit)
    }

    /// Lists cpu, memory and gpu with these chances.
    fn quota(&mut self, chances: [f64; 3], size: std::ops::Range<u32>) -> Quota {
        let bound = |((resource, unit), chance): ((ResourceId, i64), f64)| {
            let size = self.rng.random_range(size.clone());
            let bounds = [Bound::Amount(i64::from(size) * unit), Bound::Millionths(size * 60_000)];
            self.rng.random_bool(chance).then(|| (resource, self.pick(&bounds)))
        };
        let units = [(ResourceId::CPU, 1000), (ResourceId::MEMORY, 2), (ResourceId::GPU, 500)];
        units.into_iter().zip(chances).filter_map(bound).collect()
    }

    fn node(&mut self, name: Arc<str>) -> NodeRequest {
        let (partition, capacity) = (partition_of(&name).into(), self.capacity());
        let (labels, overcommit) = (self.labels(), !self.lends || self.rng.random_bool(0.9));
        NodeRequest { name, partition, capacity, labels, runs_commands: false, overcommit }
    }

    fn capacity(&mut self) -> Resources {
        Resources::ZERO
            .with(ResourceId::CPU, self.pick(&[2000, 4000, 8000]))
            .with(ResourceId::MEMORY, self.pick(&[8, 16]))
            .with(ResourceId::GPU, self.pick(&[0, 0, 1000, 4000]))
            .with(ResourceId::SLOTS, self.pick(&[3, UNLIMITED, UNLIMITED]))
    }

    fn app(&mut self) -> AppRequest {
        self.apps += 1;
        let (user, groups) = self.pick(&[("u1", &["g"][..]), ("u2", &["g"]), ("u3", &[])]);
        let groups = groups.iter().map(|&group| group.into()).collect();
        let owner = Arc::new(Identity { user: user.into(), groups });
        let gang = self.rng.random_bool(0.3);
        let mut groups: Vec<_> = (0..self.pick(&[1, 1, 2])).map(|_| self.group()).collect();
        let mixed = groups.len() > 1;
        for (position, group) in groups.iter_mut().rev().enumerate() {
            group.constraints = self.constraints(position == 0);
        }
        for group in groups.iter_mut().filter(|_| gang) {
            group.count = group.count.min(4);
            group.min = self.pick(&[group.count, group.count, group.count.div_ceil(2)]);
            // Whether mixed fractions fit depends on the device that each is given.
            if mixed && group.resources[ResourceId::GPU] % WHOLE_DEVICE > 0 {
                group.resources[ResourceId::GPU] = WHOLE_DEVICE;
            }
        }
        AppRequest {
            partition: PARTITIONS[self.pick(&[0, 0, 0, 1])].into(),
            queue: Some(QueuePath::new(self.pick(&LEAVES))),
            priority: self.pick(&[0, 0, 2, 5]),
            open: !gang && self.rng.random_bool(0.3),
            gang,
            delay: self.rng.random_bool(0.3).then(|| self.delay()),
            time_limit: self.sometimes(0.3, &[10, 60, 300]).map(Duration::from_secs),
            ..AppRequest::new(format!("app{}", self.apps).into(), owner, groups)
        }
    }

    fn group(&mut self) -> TaskGroup {
        let resources = Resources::ZERO
            .with(ResourceId::CPU, self.pick(&[500, 1000, 1000, 3000]))
            .with(ResourceId::MEMORY, self.pick(&[0, 1, 4]))
            .with(ResourceId::GPU, self.pick(&[0, 0, 0, 0, 0, 400, 600, 1000, 2000]));
        let preemptible = self.rng.random_bool(0.8);
        let opportunistic = self.lends && self.rng.random_bool(0.6);
        TaskGroup {
            preemptible,
            opportunistic,
            ..TaskGroup::new(self.pick(&[1, 1, 2, 6, 6]), resources)
        }
    }

    fn end(&mut self, mirror: &Mirror) -> Option<TaskEnd> {
        if self.rng.random_bool(0.1) {
            return mirror.past.iter().rev().take(8).choose(&mut self.rng).cloned();
        }
        let run = mirror.running.values().choose(&mut self.rng)?;
        let outcomes = [
            Outcome::Finished,
            Outcome::Finished,
            Outcome::Finished,
            Outcome::Failed,
            Outcome::Lost,
        ];
        if run.task.is_opportunistic() && self.rng.random_bool(0.2) {
            return Some(TaskEnd {
                peak: Some(Usage { cpu: 0, memory: 2 }),
                ..run.end(Outcome::Evicted)
            });
        }
        Some(run.end(self.pick(&outcomes)))
    }

    pub fn choose<'a, T>(&mut self, choices: &'a [T]) -> Option<&'a T> {
        choices.choose(&mut self.rng)
    }

    fn seconds(&mut self, choices: &[u64]) -> Duration {
        Duration::from_secs(self.pick(choices))
    }

    fn sometimes<T: Copy>(&mut self, chance: f64, choices: &[T]) -> Option<T> {
        self.rng.random_bool(chance).then(|| self.pick(choices))
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.rng).expect("some choices")
    }
}
