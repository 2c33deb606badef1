//! Replays Hadoop jobs under each delay policy, to see what locality it gets and what that costs.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use allotter_actors::model::{Decision, DecisionKind, Delay, Locality, Setting};
use allotter_actors::policy::delay::{POLICIES, Policy};
use serde::Serialize;

use crate::simulate::trace::swim::Jobs;
use crate::simulate::{self, Log};
use crate::spec::DelaySpec;

/// The least number of tasks in each class of jobs.
const SIZES: [usize; 5] = [1, 2, 21, 151, 1501];
/// A policy runs at its defaults, and then with each setting this many times as large.
const WAIT_FACTOR: u32 = 3;

#[derive(Debug, Serialize)]
pub struct LocalityFigures {
    pub node_cpus: u16,
    pub remote_cost: f64,
    pub replays: Vec<Replay>,
}

#[derive(Debug, Serialize)]
pub struct Replay {
    pub delay: DelaySpec,
    /// The wall time that the replay took.
    pub seconds: f64,
    /// The mean share of the cpus in use, until the last job ended.
    pub utilisation: f64,
    pub all: Class,
    pub by_size: Vec<Class>,
}

/// The jobs with from `tasks_min` to `tasks_max` tasks. Shares are of their tasks.
#[derive(Debug, Serialize)]
pub struct Class {
    pub tasks_min: usize,
    pub tasks_max: Option<usize>,
    pub jobs: usize,
    pub tasks: usize,
    pub node_local: f64,
    /// The share of tasks that ran in the rack of a replica, the node-local ones included.
    pub rack_local: f64,
    /// The mean time from a job's submission until its last task ends.
    pub mean_job_seconds: f64,
}

#[derive(Default)]
struct Job {
    tasks: usize,
    node_local: usize,
    rack_local: usize,
    took: Duration,
}

/// `trace` is a workload of SWIM's. A task that is not node-local runs `remote_cost` times as long.
pub fn replay_locality(
    trace: &Path,
    node_cpus: u16,
    remote_cost: f64,
) -> miette::Result<LocalityFigures> {
    let jobs = Jobs::read(trace, node_cpus)?;
    let replays = POLICIES.iter().flat_map(delays).map(|delay| replay(&jobs, delay, remote_cost));
    Ok(LocalityFigures { node_cpus, remote_cost, replays: replays.collect::<Result<_, _>>()? })
}

fn delays(policy: &Policy) -> Vec<Delay> {
    let mut delays = vec![policy.with_defaults(); 2];
    for setting in &mut delays[1].settings {
        match setting {
            Setting::Span(span) => *span *= WAIT_FACTOR,
            Setting::Count(count) => *count *= WAIT_FACTOR,
        }
    }
    delays.dedup();
    delays
}

fn replay(jobs: &Jobs, delay: Delay, remote_cost: f64) -> miette::Result<Replay> {
    let (plan, started) = (jobs.plan(delay.clone(), remote_cost), Instant::now());
    let (submitted, outcome) = (plan.steps() as u64, simulate::run(plan, Log::Keep, |_| ())?);
    let seconds = started.elapsed().as_secs_f64();
    if let Some(failure) = outcome.failures.into_iter().next() {
        return Err(failure.into());
    }
    let finished = outcome.summary.apps.finished;
    miette::ensure!(finished == submitted, "only {finished} of {submitted} jobs finished");
    let jobs = follow(&outcome.decisions);
    let ends = SIZES.iter().skip(1).map(|next| Some(next - 1)).chain([None]);
    let classes = SIZES.into_iter().zip(ends).map(|(min, max)| Class::new(&jobs, min, max));
    Ok(Replay {
        delay: DelaySpec(delay),
        seconds,
        utilisation: outcome.summary.utilisation[0].mean,
        all: Class::new(&jobs, 1, None),
        by_size: classes.filter(|class| class.jobs > 0).collect(),
    })
}

fn follow(decisions: &[Decision]) -> Vec<Job> {
    let mut jobs = BTreeMap::<_, Job>::new();
    for Decision { at, kind, .. } in decisions {
        match kind {
            DecisionKind::Placed(task) => {
                let job = jobs.entry(task.app.id).or_default();
                job.tasks += 1;
                job.node_local += usize::from(task.locality == Some(Locality::Node));
                job.rack_local +=
                    usize::from(matches!(task.locality, Some(Locality::Node | Locality::Rack)));
            }
            DecisionKind::Released { allocation: task, .. } => {
                jobs.entry(task.app.id).or_default().took = at.since(task.app.submitted_at);
            }
            _ => {}
        }
    }
    jobs.into_values().collect()
}

impl Class {
    fn new(all: &[Job], tasks_min: usize, tasks_max: Option<usize>) -> Self {
        let sizes = tasks_min..=tasks_max.unwrap_or(usize::MAX);
        let members = || all.iter().filter(|job| sizes.contains(&job.tasks));
        let sum = |count: fn(&Job) -> usize| members().map(count).sum::<usize>();
        let (jobs, tasks) = (members().count(), sum(|job| job.tasks));
        let took: Duration = members().map(|job| job.took).sum();
        Self {
            tasks_min,
            tasks_max,
            jobs,
            tasks,
            node_local: sum(|job| job.node_local) as f64 / tasks as f64,
            rack_local: sum(|job| job.rack_local) as f64 / tasks as f64,
            mean_job_seconds: took.as_secs_f64() / jobs as f64,
        }
    }
}
