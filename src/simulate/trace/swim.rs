//! The Hadoop jobs of SWIM's workloads, as map tasks that prefer the nodes with their input.
//!
//! A workload has each job's arrival and bytes, and no more. The cluster, the replicas and the run
//! times are made up, from a fixed seed.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{
    AppOrder, AppRequest, Calendar, Constraints, Delay, NodeRequest, PartitionConfig, Preference,
    QueueConfig, QueuePath, RACK, TaskGroup, Time,
};
use miette::{ensure, miette};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::csv_table::refuse_total;
use super::{cpus, number, plain_node};
use crate::simulate::plan::{Action, Arrival, Ask, Plan, Script, Step, Timing, nobody};
use crate::spec::file::{decode, name_of, read_unpacked, with_line_feeds};
use crate::spec::{FieldError, Settings};

const NODES: usize = 100;
const NODES_PER_RACK: usize = 10;
const REPLICAS: usize = 3;
const BLOCK_BYTES: u64 = 128 << 20;
/// The run time of a task on a node that has its block, drawn evenly.
const RUN_MILLISECONDS: std::ops::RangeInclusive<u64> = 10_000..=30_000;
/// Arrivals are scaled so that the work comes to this share of the cluster, if all of it is local.
const LOAD: f64 = 0.9;
/// Tasks are bounded because each is a group of its own, with its own preference.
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
    /// Reads a workload for a cluster whose nodes each run `node_cpus` tasks at once.
    pub fn read(path: &Path, node_cpus: u16) -> miette::Result<Self> {
        let (name, text) = (name_of(path), with_line_feeds(&decode(path, read_unpacked(path)?)?));
        let nodes: Vec<Arc<str>> = (1..=NODES).map(|number| format!("n{number}").into()).collect();
        let (mut jobs, mut total, mut rng) = (Vec::new(), 0, ChaCha8Rng::seed_from_u64(1));
        let lines = (1..).zip(text.lines().map(cells)).filter(|(_, line)| !line.is_empty());
        for (number, line) in lines {
            let (submitted, bytes) =
                fields(&line).map_err(|error| error.at(format_args!("{name}:{number}")))?;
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
            calendar: Calendar::SIMULATED,
            past: None,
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

/// A line's cells, without the empty ones at its end.
fn cells(line: &str) -> Vec<&str> {
    let mut cells: Vec<_> = if line.contains(';') {
        line.split(';').collect()
    } else if line.contains(',') && !line.contains('\t') {
        line.split(',').collect()
    } else {
        line.split_whitespace().collect()
    };
    cells.iter_mut().for_each(|cell| *cell = cell.trim().trim_matches('"'));
    while cells.pop_if(|cell| cell.is_empty()).is_some() {}
    cells
}

/// The submit time and the bytes of map input.
fn fields(cells: &[&str]) -> Result<(u64, u64), FieldError> {
    let &[name, submitted, _, input, _, _] = cells else {
        let error = FieldError::new(format!("6 fields are expected, not {}", cells.len()));
        return Err(error.with_help(
            "a line has a job's name, its submit time, the gap before it, and its bytes of input, \
             shuffle and output, split by tabs",
        ));
    };
    refuse_total(name)?;
    let whole = |text| number::whole(text, i64::MAX).map(|number| number as u64);
    Ok((whole(submitted)?, whole(input)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_means_the_same_with_any_separator() {
        for line in [
            "job 49 1 7000 0 0",
            "job\t49,0\t1\t7000\t0\t0\t",
            "job;49;1;7000,0;0;0;;",
            "\"job\", \"49\", 1, 7e3, 0, 0",
        ] {
            assert_eq!(fields(&cells(line)).unwrap(), (49, 7000), "{line}");
        }
        assert!(cells(";;;;;").is_empty());
    }

    #[test]
    fn sums_and_thousands_are_refused() {
        for (line, wanted) in [
            ("Total\t49\t1\t7000\t0\t0", "sum of the other rows"),
            ("job;49;1;7.000;0;0", "thousands or decimals"),
            ("job,49,1,7,000,0,0", "not 7"),
        ] {
            let error = fields(&cells(line)).unwrap_err().to_string();
            assert!(error.contains(wanted), "{error}");
        }
    }
}
