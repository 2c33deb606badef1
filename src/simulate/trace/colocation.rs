//! Bitbrains' machines as guaranteed tasks that fill a cluster, beside a backlog of batch jobs.
//!
//! The trace has only the machines. The nodes and the jobs are made up, from a fixed seed.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{
    AppRequest, Calendar, Constraints, NodeRequest, Overcommit, Selector, TaskGroup, Time, Usage,
};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::bitbrains::{Machine, Trace};
use super::plain_node;
use crate::simulate::expect::Expectation;
use crate::simulate::plan::{Action, Arrival, Ask, Plan, Script, Step, Timing, Uses, nobody};
use crate::spec::Settings;

const MACHINES_PER_NODE: usize = 4;
/// The label that keeps a machine on its node.
const HOST: &str = "host";
/// The shortest and the longest run of a batch task. Its logarithm is drawn evenly.
const RUN_SECONDS: (f64, f64) = (60.0, 3600.0);
/// The part of its request that a batch task uses, drawn evenly for each resource.
const USED_PART: std::ops::Range<f64> = 0.5..1.1;

#[derive(Debug)]
pub struct Colocation {
    pub hosts: Vec<Host>,
    pub end: Time,
    /// The batch jobs, in the order of submission.
    pub jobs: Vec<Job>,
    task: Usage,
    tasks_per_job: u32,
}

/// A node that is exactly as large as its machines.
#[derive(Debug, Default)]
pub struct Host {
    pub name: Arc<str>,
    pub capacity: Usage,
    pub machines: Vec<Machine>,
}

/// A batch job of identical tasks.
#[derive(Debug)]
pub struct Job {
    pub name: Arc<str>,
    pub uses: Usage,
    run: Duration,
}

impl Colocation {
    /// A batch task asks for one cpu and `task_memory` bytes.
    pub fn new(Trace { machines, end }: Trace, task_memory: i64) -> Self {
        let (hosts, task) = (deal(machines), Usage { cpu: 1000, memory: task_memory });
        let cpu: i64 = hosts.iter().map(|host| host.capacity.cpu).sum();
        let tasks_per_job = (cpu / task.cpu / 2).max(1) as u32;
        // Enough to keep every cpu busy to the end, so that the backlog never runs out.
        let mut lacking = cpu as f64 * end.as_secs_f64();
        let (mut jobs, mut rng) = (Vec::new(), ChaCha8Rng::seed_from_u64(1));
        while lacking > 0.0 {
            let job = Job::draw(format!("job{}", jobs.len()).into(), task, &mut rng);
            let seconds = job.run.as_secs_f64().min(end.as_secs_f64());
            lacking -= seconds * job.uses.cpu as f64 * f64::from(tasks_per_job);
            jobs.push(job);
        }
        Self { hosts, end, jobs, task, tasks_per_job }
    }

    /// With no `terms`, the jobs are not opportunistic.
    pub fn plan(&self, terms: Option<Overcommit>) -> Plan {
        let mut settings = Settings::default();
        settings.scheduler.partitions[0].overcommit = terms.unwrap_or_default();
        let machines = self.hosts.iter().flat_map(|host| {
            (0..).zip(&host.machines).flat_map(|(number, machine)| host.steps(number, machine))
        });
        let group = TaskGroup {
            opportunistic: terms.is_some(),
            ..TaskGroup::new(self.tasks_per_job, self.task.resources())
        };
        let jobs = self.jobs.iter().map(|job| {
            let (duration, uses) = (Some(job.run), job.uses.into());
            submit(&job.name, group.clone(), Timing { duration, uses, ..Timing::default() })
        });
        let mut steps: Vec<_> = machines.chain(jobs).collect();
        steps.sort_by_key(|step| step.at);
        let node = |host: &Host| NodeRequest {
            labels: [(HOST.into(), host.name.to_string())].into(),
            ..plain_node(&host.name, host.capacity.resources())
        };
        let end = Expectation { at: self.end, path: String::new(), claims: Vec::new() };
        let nodes = self.hosts.iter().map(node).collect();
        Plan {
            settings,
            calendar: Calendar::SIMULATED,
            past: None,
            nodes,
            steps,
            expectations: vec![end],
            notices: Vec::new(),
        }
    }
}

/// Deals the machines out to nodes in turn, those with most memory first, so that the nodes are of
/// similar size.
fn deal(mut machines: Vec<Machine>) -> Vec<Host> {
    machines.sort_by_key(|machine| Reverse(machine.size.memory));
    let count = machines.len().div_ceil(MACHINES_PER_NODE);
    let empty = |number| Host { name: format!("n{number}").into(), ..Host::default() };
    let mut hosts: Vec<_> = (1..=count).map(empty).collect();
    for (position, machine) in machines.into_iter().enumerate() {
        let host = &mut hosts[position % count];
        host.capacity = host.capacity.plus(machine.size);
        host.machines.push(machine);
    }
    hosts
}

impl Host {
    fn steps(&self, number: u32, machine: &Machine) -> Vec<Step> {
        let name: Arc<str> = format!("{}-vm{number}", self.name).into();
        let values = [self.name.to_string()].into();
        let require = Some(Selector::In { key: HOST.into(), values });
        let group = TaskGroup {
            constraints: Some(Arc::new(Constraints { require, ..Constraints::default() })),
            ..TaskGroup::new(1, machine.size.resources())
        };
        let off = Timing { uses: Usage::default().into(), ..Timing::default() };
        let sample = |&(at, used): &(Time, Usage)| Step {
            at,
            action: Action::Use(name.clone(), Uses::from(used)),
        };
        [submit(&name, group, off)].into_iter().chain(machine.samples.iter().map(sample)).collect()
    }
}

impl Job {
    fn draw(name: Arc<str>, task: Usage, rng: &mut ChaCha8Rng) -> Self {
        let (shortest, longest) = RUN_SECONDS;
        let run = Duration::from_secs(rng.random_range(shortest.ln()..longest.ln()).exp() as u64);
        let [cpu, memory] = [(); 2].map(|()| task.times(rng.random_range(USED_PART)));
        Self { name, uses: Usage { cpu: cpu.cpu, memory: memory.memory }, run }
    }
}

fn submit(name: &Arc<str>, group: TaskGroup, timing: Timing) -> Step {
    let request = AppRequest::new(name.clone(), Arc::new(nobody()), vec![group]);
    let script = Script::new(Ask::Exact(request), vec![timing]);
    Step { at: Time::ZERO, action: Action::Submit(Arrival { name: name.clone(), script }) }
}
