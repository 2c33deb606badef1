//! What each workload consists of.

use std::sync::Arc;
use std::time::Duration;

use allotter_actors::index::NODES_MAX;
use allotter_actors::model::{
    Config, Constraints, Labels, NodePolicy, NodeRequest, PartitionConfig, Per, QueueConfig,
    QueuePath, ResourceId, Resources, Rule, Selector, UNLIMITED,
};
use clap::ValueEnum;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::Serialize;

use super::{
    Busy, BusyVariant, Growth, GrowthVariant, Isolation, Reads, Reclaim, Reporting, ShortApps,
    StoredRuns, SyntheticLog,
};

const GIB: i64 = 1 << 30;

pub(super) const CPUS_PER_NODE: u32 = 32;

const POOL: &str = "pool";

const IDLE_WATCH: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// 50,000 tasks of one app on 4,000 nodes
    OneApp,
    /// 50,000 tasks of 1,000 apps in one queue on 2,000 nodes
    ManyApps,
    /// 50,000 tasks of 1,000 apps in 100 queues on 2,000 nodes
    ManyQueues,
    /// 50,000 tasks of 100 apps in 10 queues on 2,000 nodes
    Balanced,
    /// Tasks of 15 sizes packed onto 2,000 nodes of 3 sizes, up to 95%
    Mixed,
    /// 500,000 tasks on 40,000 nodes
    Large,
    /// 50,000 apps of one task each on 4,000 nodes
    SingleTaskApps,
    /// 1,000,000 tasks on 100,000 nodes
    Huge,
    /// A full cluster of 4,000 nodes, where one task ends for each of 200,000 placed
    Churn,
    /// The cluster that `huge` leaves, where one task ends for each of 1,000,000 placed
    HugeChurn,
    /// 50,000 tasks that fit nowhere, then one that fits
    Backlog,
    /// Tasks end one at a time on 2,000 full nodes, while apps of 1,000 users and 4,096 sizes wait
    Busy,
    /// The same, and every app has a time limit of its own
    BusyLimits,
    /// Those apps, in `responsive` queues
    BusyResponsive,
    /// Those apps, as gangs of 1 to 8 tasks
    BusyGangs,
    /// Those gangs, under guarantees whose victims `min_runtime` protects
    BusyProtected,
    /// Apps with time limits on a half-empty cluster, where every user is at a limit of 8 cpu
    BusyCapped,
    /// As `busy`, but 10,000 apps wait, each for the one before it to succeed
    Chain,
    /// As `busy`, and one more app waits for all the 10,000 that end
    FanIn,
    /// Submissions to one partition are timed while 10,000 nodes of another are filled
    Isolation,
    /// 500,000 tasks on 100,000 nodes, each app requiring a label that 1% of them have
    Selective,
    /// 500,000 tasks on 100,000 nodes, with at most one of each app on a node
    AtMost,
    /// The same under `pack`, whose first choice the rule keeps refusing
    AtMostPacked,
    /// A generated log of 30,000 gangs on 80,000 processors, simulated with EASY backfill
    Replay,
    /// The Hadoop jobs in --trace, replayed on a busy cluster under each delay policy
    Locality,
    /// The share of the GPUs in --nodes that each node policy gives to the pods in --trace
    Packing,
    /// The racks that gangs span on 512 busy nodes of 8 GPUs, with `compact` and without
    Topology,
    /// The machines in --trace fill a cluster, and a batch backlog borrows what they leave idle
    Overcommit,
    /// 10,000 full nodes report their use every 5 s while an opportunistic backlog waits
    Reports,
    /// A gang of 1,000 tasks evicts its way onto a full cluster of 4,000 nodes
    Preempt,
    /// 200 queues reclaim their guarantees at once on 400 nodes, and the victims leave one by one
    Reclaim,
    /// Tasks end one at a time on 200 nodes, while 50 gangs wait whose plans to evict fail
    FailedPlans,
    /// The `fragmentation` policy fills 400 nodes of 8 GPUs with requests that all differ
    DistinctGpus,
    /// 1,000 apps sent one by one to an idle server, each timed until its placement is on disk
    Latency,
    /// A server with 1,000,000 tasks on 100,000 nodes is killed, and timed until it answers again
    Restart,
    /// 2,000 `true` commands, two at a time, run through a server's own node and through xargs
    Commands,
    /// 400 running tasks on a server's own node are cancelled at once, and so are 40
    Cancel,
    /// sbatch, and squeue and sacct with 10,000 jobs, each timed as a whole process
    Slurm,
    /// `config plan` foresees 10,000 evictions among 100,000 tasks that fill 10,000 nodes
    Plan,
    /// `why`, /metrics and listings of a full cluster where 20,000 apps wait, beside submissions
    Reads,
    /// A server's memory while 1,000,000 apps come and end, of which it remembers 1,000
    ShortApps,
    /// `usage` for one month, from a history of 10,000,000 runs over 13 months
    Usage,
}

/// What a workload times.
#[derive(Debug)]
pub enum Trial {
    Placing(Plan),
    Busy(Busy),
    Isolation(Isolation),
    Preempting(Reclaim),
    Growing(Growth),
    Latency(Plan),
    Restart(Plan),
    Commands(u32),
    Cancel(u32),
    Slurm(usize),
    Planning(Plan),
    Reading(Reads),
    Forgetting(ShortApps),
    AddingUp(StoredRuns),
    Reporting(Reporting),
    Replay(SyntheticLog),
    Locality,
    Packing,
    Topology,
    Overcommit,
}

/// Task `i` belongs to app `i % apps`, and app `j` to queue `j % queues`.
#[derive(Debug)]
pub struct Plan {
    pub policy: NodePolicy,
    pub nodes: Vec<Resources>,
    pub apps: usize,
    pub queues: usize,
    pub sizes: Vec<Resources>,
    /// Each task's position in `sizes`.
    pub tasks: Vec<u8>,
    pub pattern: LoadPattern,
    pub restriction: Option<Restriction>,
}

/// Where each task may run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restriction {
    /// Node `i` is in pool `i % pools`, and app `j` requires pool `j % pools`.
    Pools(usize),
    /// No node has two tasks of one app.
    OnePerNode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadPattern {
    /// Every task is timed.
    Fill,
    /// The same, but each task comes as an app of its own.
    FillWithApps,
    /// The first `full` tasks are placed untimed. Each later one comes with the end of the oldest.
    /// Ends are sent by the batch, so `full` is at least one batch.
    Churn { full: usize },
    /// The first `full` tasks are placed, the rest but one cannot be, and the last is timed.
    /// Before the last, the scheduler is left alone for `watch`.
    Backlog { full: usize, watch: Duration },
}

impl Workload {
    pub fn trial(self) -> Trial {
        Trial::Placing(match self {
            Self::OneApp => Plan::uniform(4_000, 50_000, 1, 1),
            Self::ManyApps => Plan::uniform(2_000, 50_000, 1_000, 1),
            Self::ManyQueues => Plan::uniform(2_000, 50_000, 1_000, 100),
            Self::Balanced => Plan::uniform(2_000, 50_000, 100, 10),
            Self::Mixed => Plan::mixed(2_000),
            Self::Large => Plan::uniform(40_000, 500_000, 1_000, 100),
            Self::SingleTaskApps => Plan::single_task_apps(4_000, 50_000),
            Self::Huge => Plan::uniform(100_000, 1_000_000, 1_000, 100),
            Self::Churn => Plan::churn(4_000, 200_000),
            Self::HugeChurn => Plan {
                pattern: LoadPattern::Churn { full: 1_000_000 },
                ..Plan::uniform(100_000, 2_000_000, 1_000, 100)
            },
            Self::Backlog => Plan::backlog(2_000, 50_000, IDLE_WATCH),
            Self::Selective => Plan::restricted(Restriction::Pools(100)),
            Self::AtMost => Plan::restricted(Restriction::OnePerNode),
            Self::AtMostPacked => {
                Plan { policy: NodePolicy::Pack, ..Plan::restricted(Restriction::OnePerNode) }
            }
            Self::Busy => return Trial::Busy(Busy::new(BusyVariant::Plain)),
            Self::BusyLimits => return Trial::Busy(Busy::new(BusyVariant::TimeLimits)),
            Self::BusyResponsive => return Trial::Busy(Busy::new(BusyVariant::Responsive)),
            Self::BusyGangs => return Trial::Busy(Busy::new(BusyVariant::Gangs)),
            Self::BusyProtected => return Trial::Busy(Busy::new(BusyVariant::Protected)),
            Self::BusyCapped => return Trial::Busy(Busy::new(BusyVariant::Capped)),
            Self::Chain => return Trial::Busy(Busy::new(BusyVariant::Chain)),
            Self::FanIn => return Trial::Busy(Busy::new(BusyVariant::FanIn)),
            Self::Isolation => {
                return Trial::Isolation(Isolation {
                    nodes: 10_000,
                    idle: Duration::from_millis(500),
                });
            }
            Self::Latency => return Trial::Latency(Plan::single_task_apps(2_000, 1_000)),
            Self::Restart => return Trial::Restart(Plan::uniform(100_000, 1_000_000, 1_000, 100)),
            Self::Commands => return Trial::Commands(2_000),
            Self::Cancel => return Trial::Cancel(400),
            Self::Slurm => return Trial::Slurm(10_000),
            Self::Plan => {
                let full = Plan::uniform(10_000, 100_000, 1_000, 100);
                return Trial::Planning(Plan { sizes: vec![size(3_200, 4)], ..full });
            }
            Self::Reads => {
                return Trial::Reading(Reads { nodes: 2_000, length: Duration::from_secs(2) });
            }
            Self::Usage => return Trial::AddingUp(StoredRuns { runs: 10_000_000 }),
            Self::ShortApps => return Trial::Forgetting(ShortApps { apps: 1_000_000 }),
            Self::Replay => {
                return Trial::Replay(SyntheticLog { jobs: 30_000, processors: 80_000, seed: 0 });
            }
            Self::Reclaim => return Trial::growing(GrowthVariant::Reclaim, 400),
            Self::FailedPlans => return Trial::growing(GrowthVariant::FailedPlans, 200),
            Self::DistinctGpus => return Trial::growing(GrowthVariant::DistinctGpus, 400),
            Self::Locality => return Trial::Locality,
            Self::Packing => return Trial::Packing,
            Self::Topology => return Trial::Topology,
            Self::Overcommit => return Trial::Overcommit,
            Self::Reports => {
                return Trial::Reporting(Reporting {
                    nodes: 10_000,
                    period: Duration::from_secs(5),
                });
            }
            Self::Preempt => {
                return Trial::Preempting(Reclaim {
                    nodes: 4_000,
                    apps: 1_000,
                    queues: 100,
                    gang_tasks: 1_000,
                    cpus_per_gang_task: 8,
                });
            }
        })
    }
}

impl Trial {
    fn growing(variant: GrowthVariant, nodes: usize) -> Self {
        Self::Growing(Growth { variant, nodes })
    }

    pub fn with_waiting(self, waiting: usize) -> miette::Result<Self> {
        let Self::Busy(busy) = self else {
            miette::bail!(
                help = "leave --waiting out",
                "only `chain`, `fan-in` and the `busy` workloads take it"
            );
        };
        Ok(Self::Busy(Busy { waiting, ..busy }))
    }

    /// The trial at `factor` times its size. A plan keeps its numbers of apps and queues.
    pub fn scaled(self, factor: usize) -> miette::Result<Self> {
        let plan = match self {
            Self::Placing(plan @ Plan { pattern: LoadPattern::Fill, .. }) => plan,
            Self::Reading(reads) => {
                return Ok(Self::Reading(Reads { nodes: reads.nodes * factor, ..reads }));
            }
            Self::Growing(Growth { variant, nodes }) => {
                return Ok(Self::growing(variant, nodes * factor));
            }
            Self::Forgetting(ShortApps { apps }) => {
                return Ok(Self::Forgetting(ShortApps { apps: apps * factor }));
            }
            _ => miette::bail!(help = "leave --scale out", "this workload has one size"),
        };
        let nodes = plan.nodes.len() * factor;
        miette::ensure!(nodes <= NODES_MAX, "that is {nodes} nodes, and the most is {NODES_MAX}");
        let (nodes, tasks) = (plan.nodes.repeat(factor), plan.tasks.repeat(factor));
        Ok(Self::Placing(Plan { nodes, tasks, ..plan }))
    }
}

impl Plan {
    pub fn uniform(nodes: usize, tasks: usize, apps: usize, queues: usize) -> Self {
        Self {
            policy: NodePolicy::Spread,
            nodes: vec![node(CPUS_PER_NODE.into()); nodes],
            apps,
            queues,
            sizes: vec![size(1_000, 4)],
            tasks: vec![0; tasks],
            pattern: LoadPattern::Fill,
            restriction: None,
        }
    }

    fn restricted(restriction: Restriction) -> Self {
        Self { restriction: Some(restriction), ..Self::uniform(100_000, 500_000, 1_000, 100) }
    }

    pub fn single_task_apps(nodes: usize, apps: usize) -> Self {
        Self { pattern: LoadPattern::FillWithApps, ..Self::uniform(nodes, apps, apps, 100) }
    }

    pub fn churn(nodes: usize, ends: usize) -> Self {
        let full = nodes * CPUS_PER_NODE as usize;
        Self {
            pattern: LoadPattern::Churn { full },
            ..Self::uniform(nodes, full + ends, 1_000, 100)
        }
    }

    pub fn backlog(nodes: usize, waiting: usize, watch: Duration) -> Self {
        Self {
            sizes: vec![size(31_000, 4), size(2_000, 4), size(1_000, 4)],
            tasks: [vec![0; nodes], vec![1; waiting], vec![2]].concat(),
            pattern: LoadPattern::Backlog { full: nodes, watch },
            ..Self::uniform(nodes, 0, 2, 1)
        }
    }

    pub fn mixed(nodes: usize) -> Self {
        let nodes: Vec<_> = (0..nodes).map(|i| node(16 << (i % 3))).collect();
        let of_cpu = |cpu| [2, 4, 6].map(|gib_per_cpu| size(cpu, gib_per_cpu));
        let sizes = [250, 500, 1_000, 2_000, 4_000].map(of_cpu).concat();
        let total = nodes.iter().fold(Resources::ZERO, Resources::saturating_add);
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let mut asked = Resources::ZERO;
        let tasks = std::iter::from_fn(|| {
            let drawn = rng.random_range(0..sizes.len());
            asked = asked.saturating_add(&sizes[drawn]);
            asked.iter().all(|(r, amount)| amount <= total[r] / 100 * 95).then_some(drawn as u8)
        });
        let tasks = tasks.collect();
        Self { policy: NodePolicy::Pack, nodes, sizes, tasks, ..Self::uniform(0, 0, 100, 10) }
    }

    pub(super) fn config(&self, threads: usize) -> Config {
        let queues = (0..self.queues).map(|queue| QueueConfig::new(Self::queue_path(queue)));
        let mut partition = PartitionConfig::new(PartitionConfig::DEFAULT_NAME, queues.collect());
        partition.node_policy = self.policy;
        let mut config = Config { partitions: vec![partition], ..Config::default() };
        config.tuning.threads = threads;
        config
    }

    pub(super) fn queue_path(queue: usize) -> QueuePath {
        QueuePath::new(&format!("root.q{queue}"))
    }

    pub(super) fn labels_of(&self, node: usize) -> Labels {
        match self.restriction {
            Some(Restriction::Pools(pools)) => [(POOL.into(), (node % pools).to_string())].into(),
            _ => Labels::new(),
        }
    }

    pub(super) fn constraints_of(&self, app: usize) -> Option<Arc<Constraints>> {
        let mut constraints = Constraints::default();
        match self.restriction? {
            Restriction::Pools(pools) => {
                let values = [(app % pools).to_string()].into();
                constraints.require = Some(Selector::In { key: POOL.into(), values });
            }
            Restriction::OnePerNode => {
                constraints.rules.push(Rule::AtMost { count: 1, per: Per::Node })
            }
        }
        Some(Arc::new(constraints))
    }

    pub(super) fn size_of(&self, task: usize) -> &Resources {
        &self.sizes[usize::from(self.tasks[task])]
    }
}

pub(super) fn size(millicores: i64, gib_per_cpu: i64) -> Resources {
    let memory = millicores * gib_per_cpu * GIB / 1_000;
    Resources::ZERO.with(ResourceId::CPU, millicores).with(ResourceId::MEMORY, memory)
}

pub(super) fn node_request(number: usize, capacity: Resources) -> NodeRequest {
    NodeRequest {
        name: format!("node{number}").into(),
        partition: PartitionConfig::DEFAULT_NAME.into(),
        capacity,
        labels: Default::default(),
        runs_commands: false,
        overcommit: true,
    }
}

pub(super) fn node(cpus: i64) -> Resources {
    size(cpus * 1_000, 4).with(ResourceId::SLOTS, UNLIMITED)
}
