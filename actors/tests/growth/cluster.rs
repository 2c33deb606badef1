//! An engine, and what the tests ask of it.

use std::sync::Arc;
use std::time::Duration;

use allotter_actors::Engine;
use allotter_actors::model::*;

pub const GIB: i64 = 1 << 30;
pub const POOL: &str = "pool";

pub struct Cluster {
    pub engine: Engine,
    pub placed: Vec<Arc<Allocation>>,
    pub stopping: Vec<Arc<Allocation>>,
    apps: usize,
}

impl Cluster {
    /// A request may evict at once, and never holds.
    pub fn new(queues: Vec<QueueConfig>, node_policy: NodePolicy) -> Self {
        let mut partition = PartitionConfig::new(PartitionConfig::DEFAULT_NAME, queues);
        partition.node_policy = node_policy;
        partition.contention.preemption_delay = Duration::ZERO;
        partition.contention.hold_after = Duration::from_secs(1 << 20);
        let mut config = Config { partitions: vec![partition], ..Config::default() };
        config.tuning.threads = 1;
        Self { engine: Engine::new(config), placed: Vec::new(), stopping: Vec::new(), apps: 0 }
    }

    pub fn add_nodes(&mut self, pool: &str, count: usize, capacity: Resources) {
        let node = |number| NodeRequest {
            name: format!("{pool}{number}").into(),
            partition: PartitionConfig::DEFAULT_NAME.into(),
            capacity: capacity.with(ResourceId::SLOTS, UNLIMITED),
            labels: [(POOL.into(), pool.into())].into(),
            runs_commands: false,
            overcommit: false,
        };
        self.run(Command::AddNodes((0..count).map(node).collect()));
    }

    pub fn app(&mut self, queue: &str, tasks: TaskGroup) -> AppRequest {
        self.apps += 1;
        let owner = Arc::new(Identity { user: "user".into(), groups: Vec::new() });
        let request = AppRequest::new(format!("app{}", self.apps).into(), owner, vec![tasks]);
        AppRequest { queue: Some(QueuePath::new(queue)), ..request }
    }

    pub fn submit(&mut self, queue: &str, tasks: TaskGroup) {
        let app = self.app(queue, tasks);
        self.run(Command::Submit(vec![app]));
    }

    pub fn end(&mut self, task: &Allocation) {
        self.run(Command::Report(vec![TaskEnd {
            app: task.app.name().clone(),
            task: task.task,
            placement: None,
            outcome: Outcome::Finished,
            observed: None,
            exit_code: None,
        }]));
    }

    pub fn wait(&mut self, seconds: u64) {
        self.engine.advance(self.engine.now() + Duration::from_secs(seconds));
    }

    pub fn run(&mut self, command: Command) {
        self.engine.execute(command).unwrap();
        self.engine.settle();
        for event in self.engine.take_events() {
            let Event::Decision(Decision { kind, .. }) = event else { continue };
            match kind {
                DecisionKind::Placed(task) => self.placed.push(task),
                DecisionKind::Stopping { allocation, .. } => self.stopping.push(allocation),
                _ => {}
            }
        }
    }

    /// The steps of preemption so far.
    pub fn preemption_work(&mut self) -> u64 {
        let work = self.engine.work();
        work.nodes_surveyed + work.nodes_priced + work.nominations_checked
    }
}

pub fn size(cpus: i64, memory: i64) -> Resources {
    Resources::ZERO.with(ResourceId::CPU, cpus * 1000).with(ResourceId::MEMORY, memory)
}

pub fn queue(path: &str) -> QueueConfig {
    QueueConfig::new(QueuePath::new(path))
}

pub fn guaranteed(path: &str, cpus: usize) -> QueueConfig {
    let guaranteed = [(ResourceId::CPU, Bound::Amount(cpus as i64 * 1000))].into_iter().collect();
    QueueConfig { guaranteed, ..queue(path) }
}

pub fn in_pool(pool: &str, tasks: TaskGroup) -> TaskGroup {
    let require = Some(Selector::In { key: POOL.into(), values: [pool.into()].into() });
    let constraints = Constraints { require, ..Constraints::default() };
    TaskGroup { constraints: Some(Arc::new(constraints)), ..tasks }
}

/// `work` at ten times the size is at most `factor` times what it is at `size`.
#[track_caller]
pub fn assert_grows_at_most(factor: u64, size: usize, work: impl Fn(usize) -> u64) {
    let (small, large) = (work(size), work(10 * size));
    assert!(small > 0 && large <= factor * small, "the work grew from {small} to {large}");
}
