//! Draws a cluster's configuration, and what happens to it at each instant.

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

pub struct History {
    rng: ChaCha8Rng,
    now: Time,
    apps: usize,
}

impl History {
    pub fn new(seed: u64) -> Self {
        Self { rng: ChaCha8Rng::seed_from_u64(seed), now: Time::ZERO, apps: 0 }
    }

    pub fn tick(&mut self) -> Time {
        self.now = self.now + Duration::from_secs(self.pick(&[1, 1, 5, 40]));
        self.now
    }

    pub fn config(&mut self) -> Config {
        let partition = |name| {
            let queues = PARENTS.iter().chain(&LEAVES).map(|path| self.queue(path)).collect();
            let mut partition = PartitionConfig::new(name, queues);
            partition.node_policy = self.pick(&[NodePolicy::Spread, NodePolicy::Pack]);
            partition
        };
        Config { partitions: PARTITIONS.map(partition).into(), ..Config::default() }
    }

    pub fn commands(&mut self, mirror: &Mirror) -> Vec<Command> {
        (0..self.rng.random_range(1..5)).filter_map(|_| self.command(mirror)).collect()
    }

    fn command(&mut self, mirror: &Mirror) -> Option<Command> {
        let node: Arc<str> = format!("n{}", self.rng.random_range(0..NODE_NAMES)).into();
        let app: Arc<str> = format!("app{}", self.rng.random_range(0..=self.apps)).into();
        Some(match self.rng.random_range(0..20) {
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
            _ => Command::Report((0..4).map(|_| self.end(mirror)).collect::<Option<_>>()?),
        })
    }

    fn queue(&mut self, path: &str) -> QueueConfig {
        QueueConfig {
            guaranteed: self.quota(0.3, 1..6),
            max: self.quota(0.15, 3..16),
            weight: self.pick(&[1.0, 1.0, 2.0, 3.0]),
            priority: self.pick(&[0, 0, 0, 1]),
            ..QueueConfig::new(QueuePath::new(path))
        }
    }

    fn quota(&mut self, chance: f64, size: std::ops::Range<u32>) -> Quota {
        let bound = |(resource, unit): (ResourceId, i64)| {
            let size = self.rng.random_range(size.clone());
            let bounds = [Bound::Amount(i64::from(size) * unit), Bound::Millionths(size * 60_000)];
            self.rng.random_bool(chance).then(|| (resource, self.pick(&bounds)))
        };
        let units = [(ResourceId::CPU, 1000), (ResourceId::MEMORY, 2), (ResourceId::GPU, 500)];
        units.into_iter().filter_map(bound).collect()
    }

    fn node(&mut self, name: Arc<str>) -> NodeRequest {
        let (partition, capacity) = (partition_of(&name).into(), self.capacity());
        NodeRequest { name, partition, capacity, labels: [].into(), runs_commands: false }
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
        AppRequest {
            name: format!("app{}", self.apps).into(),
            partition: PARTITIONS[self.pick(&[0, 0, 0, 1])].into(),
            queue: Some(QueuePath::new(self.pick(&LEAVES))),
            owner: Arc::new(Identity { user: "nobody".into(), groups: vec![] }),
            priority: self.pick(&[0, 0, 0, 5]),
            open: self.rng.random_bool(0.3),
            groups: (0..self.pick(&[1, 1, 2])).map(|_| self.group()).collect(),
        }
    }

    fn group(&mut self) -> TaskGroup {
        let resources = Resources::ZERO
            .with(ResourceId::CPU, self.pick(&[500, 1000, 1000, 3000]))
            .with(ResourceId::MEMORY, self.pick(&[0, 1, 4]))
            .with(ResourceId::GPU, self.pick(&[0, 0, 0, 0, 0, 400, 600, 1000, 2000]));
        TaskGroup { count: self.pick(&[1, 2, 6]), resources, launch: None }
    }

    fn end(&mut self, mirror: &Mirror) -> Option<TaskEnd> {
        let task = mirror.running.values().choose(&mut self.rng)?;
        Some(TaskEnd {
            app: task.app.name().clone(),
            task: task.task,
            placement: None,
            outcome: self.pick(&[Outcome::Finished, Outcome::Finished, Outcome::Failed]),
            exit_code: None,
        })
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.rng).expect("some choices")
    }
}
