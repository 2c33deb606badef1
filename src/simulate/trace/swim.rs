//! The Hadoop jobs of SWIM's workloads, as map tasks that prefer the nodes with their input.
//!
//! A workload has each job's arrival and bytes, and no more. The cluster, the replicas and the run
//! times are made up, from a fixed seed.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{
    AppOrder, AppRequest, Constraints, Delay, NodeRequest, PartitionConfig, Preference,
    QueueConfig, QueuePath, RACK, ResourceId, Resources, TaskGroup, Time,
};
use miette::{ensure, miette};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::plain_node;
use crate::simulate::plan::{Action, Arrival, Ask, Plan, Script, Step, Timing, nobody};
use crate::spec::file::{decode, name_of, read_unpacked};
use crate::spec::wording::quoted;
use crate::spec::{FieldError, Settings};

const NODES: usize = 100;
const NODES_PER_RACK: usize = 10;
const REPLICAS: usize = 3;
const BLOCK_BYTES: u64 = 128 << 20;
/// Of a task on a node that has its block, drawn evenly.
const RUN_MILLISECONDS: std::ops::RangeInclusive<u64> = 10_000..=30_000;
/// Arrivals are scaled so that the work comes to this share of the cluster, if all of it is local.
const LOAD: f64 = 0.9;
/// Each is a group of its own, with its own preference.
const TASKS_MAX: u64 = 2_000_000;

#[derive(Debug)]
pub struct Jobs {
    nodes: Vec<Arc<str>>,
    node_cpus: u16,
    jobs: Vec<Job>,
    /// Simulated seconds for each of the workload's.
    pace: f64,
}

#[derive(Debug)]
struct Job {
    submitted: u64,
    /// The preference of each, and its run time beside its block.
    tasks: Vec<(Arc<Constraints>, Duration)>,
}

impl Jobs {
    /// For a cluster whose nodes each run `node_cpus` tasks at once.
    pub fn read(path: &Path, node_cpus: u16) -> miette::Result<Self> {
        let (name, text) = (name_of(path), decode(path, read_unpacked(path)?)?);
        let nodes: Vec<Arc<str>> = (1..=NODES).map(|number| format!("n{number}").into()).collect();
        let (mut jobs, mut total, mut rng) = (Vec::new(), 0, ChaCha8Rng::seed_from_u64(1));
        let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
        for (number, line) in lines {
            let (submitted, bytes) =
                fields(line).map_err(|error| error.at(format_args!("{name}:{number}")))?;
            let blocks = bytes.div_ceil(BLOCK_BYTES).max(1);
            total += blocks;
            ensure!(total <= TASKS_MAX, "{name} comes to more than {TASKS_MAX} map tasks");
            let tasks = (0..blocks).map(|_| map_task(&nodes, &mut rng)).collect();
            jobs.push(Job { submitted, tasks });
        }
        jobs.sort_by_key(|job| job.submitted);
        let last = jobs.last().ok_or_else(|| miette!("{name} has no jobs"))?.submitted;
        let work: Duration = jobs.iter().flat_map(|job| &job.tasks).map(|&(_, run)| run).sum();
        let span = work.as_secs_f64() / (NODES as f64 * f64::from(node_cpus) * LOAD);
        Ok(Self { nodes, node_cpus, jobs, pace: span / last.max(1) as f64 })
    }

    /// The jobs share one queue fairly. A task that is not beside its block runs `remote_cost`
    /// times as long.
    pub fn plan(&self, delay: Delay, remote_cost: f64) -> Plan {
        let queue = QueueConfig {
            order: Some(AppOrder::Fair),
            ..QueueConfig::new(QueuePath::default_leaf())
        };
        let mut partition = PartitionConfig::new(PartitionConfig::DEFAULT_NAME, vec![queue]);
        partition.delay = Some(delay);
        let mut settings = Settings::default();
        settings.scheduler.partitions = vec![partition];
        let node = |(position, name): (usize, &Arc<str>)| NodeRequest {
            labels: [(RACK.into(), format!("r{}", position / NODES_PER_RACK + 1))].into(),
            ..plain_node(name, cpus(self.node_cpus.into()))
        };
        let step = |(position, job): (usize, &Job)| Step {
            at: Time::ZERO + Duration::from_millis((job.submitted as f64 * self.pace * 1e3) as u64),
            action: Action::Submit(job.arrival(format!("job{position}").into(), remote_cost)),
        };
        Plan {
            settings,
            nodes: self.nodes.iter().enumerate().map(node).collect(),
            steps: self.jobs.iter().enumerate().map(step).collect(),
            expectations: Vec::new(),
            notices: Vec::new(),
        }
    }
}

impl Job {
    fn arrival(&self, name: Arc<str>, remote_cost: f64) -> Arrival {
        let task = |(constraints, run): &(Arc<Constraints>, Duration)| {
            let constraints = Some(constraints.clone());
            let remote_extra = run.mul_f64(remote_cost - 1.0);
            let timing = Timing { duration: Some(*run), remote_extra, ..Timing::default() };
            (TaskGroup { constraints, ..TaskGroup::new(1, cpus(1)) }, timing)
        };
        let (groups, timings) = self.tasks.iter().map(task).unzip();
        let request = AppRequest::new(name.clone(), Arc::new(nobody()), groups);
        Arrival { name, script: Script::new(Ask::Exact(request), timings) }
    }
}

fn map_task(nodes: &[Arc<str>], rng: &mut ChaCha8Rng) -> (Arc<Constraints>, Duration) {
    let preference = Some(Preference::Nodes(nodes.sample(rng, REPLICAS).cloned().collect()));
    let run = Duration::from_millis(rng.random_range(RUN_MILLISECONDS));
    (Arc::new(Constraints { preference, ..Constraints::default() }), run)
}

/// The submit time and the bytes of map input.
fn fields(line: &str) -> Result<(u64, u64), FieldError> {
    let fault = |message| {
        FieldError::new(message).with_help(
            "a line has a job's name, its submit time, the gap before it, and its bytes of input, \
             shuffle and output, split by tabs",
        )
    };
    let number = |field: &str| {
        field.parse().map_err(|_| fault(format!("{} is not a whole number", quoted(field))))
    };
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, submitted, _, input, _, _] => Ok((number(submitted)?, number(input)?)),
        ref other => Err(fault(format!("6 fields are expected, not {}", other.len()))),
    }
}

fn cpus(count: i64) -> Resources {
    Resources::ZERO.with(ResourceId::CPU, count * 1000)
}
