//! What placed tasks pretend to do: how long they run, what they use and how they end.

use std::ops::Range;
use std::time::Duration;

use allotter_actors::model::{Measurement, Outcome, Seq, TaskEnd, Usage};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rustc_hash::FxHashMap;

use super::SEED;
use super::cluster::{Cluster, Parts};
use crate::server::view::{NodeEntry, Progress, RunningTask};

/// How long the tasks of a visitor's own app run. The next constant is for those tasks too.
const VISITOR_RUNS: Duration = Duration::from_secs(60);
const VISITOR_USES: Parts = Parts { cpu: 0.5, memory: 0.5 };

/// What a machine uses besides its tasks.
const SYSTEM_USES: Parts = Parts { cpu: 0.01, memory: 0.02 };

/// Factors: of a run's length and of its usual use to those of its kind, and of a sample to that use.
const LENGTHS: Range<f64> = 0.25..1.75;
const APPETITES: Range<f64> = 0.7..1.2;
const SAMPLES: Range<f64> = 0.9..1.1;

type Nodes = [(NodeEntry, Vec<RunningTask>)];

#[derive(Debug)]
struct PlannedEnd {
    ends_at: Duration,
    fails: bool,
    uses: Usage,
    /// The peak of the task's samples so far.
    peak: Option<Usage>,
}

/// The planned end of each task that holds resources, by the decision that placed it.
#[derive(Debug, Default)]
pub struct Runs(FxHashMap<Seq, PlannedEnd>);

impl Runs {
    /// Takes in the runs that are new, and returns the ends of those that are over or told to stop.
    pub fn follow(&mut self, nodes: &Nodes, cluster: &Cluster, now: Duration) -> Vec<TaskEnd> {
        let (mut known, mut ends) = (std::mem::take(&mut self.0), Vec::new());
        for run in nodes.iter().flat_map(|(_, runs)| runs) {
            let Progress::Placed { placement, stopping, .. } = run.task.progress else { continue };
            let planned_end =
                known.remove(&placement).unwrap_or_else(|| PlannedEnd::draw(run, cluster, now));
            if stopping.is_some() || planned_end.ends_at <= now {
                let failed = planned_end.fails && stopping.is_none();
                ends.push(TaskEnd {
                    app: run.app.name().clone(),
                    task: run.task.id,
                    placement: Some(placement),
                    outcome: if failed { Outcome::Failed } else { Outcome::Finished },
                    exit_code: stopping.is_none().then_some(failed.into()),
                    observed: planned_end.peak.map(Into::into),
                });
            }
            self.0.insert(placement, planned_end);
        }
        ends
    }

    pub fn measure(&mut self, nodes: &Nodes, rng: &mut ChaCha8Rng) -> Vec<Measurement> {
        let of_node = |(entry, runs): &(NodeEntry, Vec<RunningTask>)| {
            let sample = |run: &RunningTask| {
                let Progress::Placed { placement, .. } = run.task.progress else { return None };
                let planned_end = self.0.get_mut(&placement)?;
                let used = planned_end.uses.times(rng.random_range(SAMPLES));
                planned_end.peak = Some(planned_end.peak.unwrap_or_default().max_each(used));
                Some((placement, used))
            };
            let tasks: Vec<_> = runs.iter().filter_map(sample).collect();
            let system = part(Usage::of(&entry.capacity), SYSTEM_USES);
            let total = tasks.iter().fold(system, |total, &(_, used)| total.plus(used));
            Measurement { node: entry.node.name.clone(), total, tasks }
        };
        nodes.iter().map(of_node).collect()
    }
}

impl PlannedEnd {
    /// Draws how a run ends. That depends on the task and its attempt, and not on when or where it was
    /// placed.
    fn draw(run: &RunningTask, cluster: &Cluster, now: Duration) -> Self {
        let (runs, uses, fails) = match cluster.kind_of(run.app.name()) {
            Some(kind) if kind.broken_task == Some(run.task.id.0) => (kind.runs.0, kind.uses, 1.0),
            Some(kind) => (kind.runs.0, kind.uses, kind.fails),
            None => (VISITOR_RUNS, VISITOR_USES, 0.0),
        };
        let mut rng = ChaCha8Rng::seed_from_u64(SEED ^ run.app.id.0);
        // The members of a gang end together.
        if !run.app.request.gang {
            rng.set_stream(u64::from(run.task.starts) << 32 | u64::from(run.task.id.0));
        }
        let request = Usage::of(run.task.shape.demand.resources());
        Self {
            ends_at: now + runs.mul_f64(rng.random_range(LENGTHS)),
            fails: rng.random_bool(fails),
            uses: part(request, uses).times(rng.random_range(APPETITES)),
            peak: None,
        }
    }
}

fn part(whole: Usage, parts: Parts) -> Usage {
    Usage { cpu: whole.times(parts.cpu).cpu, memory: whole.times(parts.memory).memory }
}
