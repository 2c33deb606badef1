//! How long a submission takes while another partition is as busy as a client can make it.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use allotter_actors::model::{
    AppRequest, Command, NodeRequest, PartitionConfig, QueuePath, TaskGroup, TaskRequest,
};
use miette::{Result, ensure};
use serde::Serialize;

use super::preempt::app;
use super::target::{Caller, Target};
use super::workload::{CPUS_PER_NODE, Plan, node, node_request, size};
use super::{Over, Times};

const QUIET_PARTITION: &str = "quiet";
const PROBE_PREFIX: &str = "probe";
const PROBE_PAUSE: Duration = Duration::from_millis(1);
/// Its one node has a cpu for each submission that a run could make.
const QUIET_CPUS: i64 = 1_000_000;

const OPEN_APPS: usize = 100;
const QUEUES: usize = 10;
const BATCH: usize = 1_000;

/// What the busy partition is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Load {
    None,
    /// One app that fills the partition.
    LargeApp,
    /// Tasks that fill it, each a request of its own, 1,000 to a call.
    Tasks,
    /// Eight one-task apps for each node, 1,000 to a call.
    Apps,
}

#[derive(Clone, Copy, Debug)]
pub struct Isolation {
    /// Of the busy partition.
    pub nodes: usize,
    /// How long submissions are timed under no load.
    pub idle: Duration,
}

#[derive(Debug, Serialize)]
pub struct IsolationFigures {
    pub nodes: usize,
    pub loads: Vec<LoadFigures>,
}

#[derive(Debug, Serialize)]
pub struct LoadFigures {
    pub load: Load,
    /// In the busy partition.
    pub placed: usize,
    pub per_second: f64,
    /// To the quiet partition.
    pub submissions: usize,
    /// From sending each until its answer.
    pub submission: Times,
}

impl Isolation {
    /// Fails unless every task of both partitions is placed and the audit passes.
    pub fn measure(&self, threads: usize, over: Over, program: &Path) -> Result<IsolationFigures> {
        let mut config = Plan::uniform(0, 0, 0, QUEUES).config(threads);
        config.partitions.push(PartitionConfig::new(QUIET_PARTITION, Vec::new()));
        let mut loads = Vec::new();
        for load in [Load::None, Load::LargeApp, Load::Tasks, Load::Apps] {
            loads.push(self.run(load, &mut *over.start(config.clone(), program)?)?);
        }
        Ok(IsolationFigures { nodes: self.nodes, loads })
    }

    fn run(&self, load: Load, target: &mut dyn Target) -> Result<LoadFigures> {
        self.set_up(target)?;
        let ((tasks, commands), caller) = (self.commands(load), target.caller()?);
        let (done, mut placed) = (AtomicBool::new(false), Placed::default());
        let (elapsed, waits) = std::thread::scope(|scope| {
            let prober = scope.spawn(|| probe(caller, &done));
            let started = Instant::now();
            let outcome = commands.into_iter().try_for_each(|command| target.send(command));
            let outcome = outcome.and_then(|()| placed.receive_until(target, tasks, 0));
            if load == Load::None {
                std::thread::sleep(self.idle);
            }
            done.store(true, Relaxed);
            (outcome.map(|()| started.elapsed()), prober.join().expect("a call does not panic"))
        });
        let (elapsed, waits) = (elapsed?, waits?);
        target.flush()?;
        placed.receive_until(target, tasks, waits.len())?;
        ensure!(placed.busy == tasks, "{} tasks were placed, not {tasks}", placed.busy);
        target.audit()?;
        Ok(LoadFigures {
            load,
            placed: placed.busy,
            per_second: placed.busy as f64 / elapsed.as_secs_f64(),
            submissions: waits.len(),
            submission: Times::of(waits),
        })
    }

    fn set_up(&self, target: &mut dyn Target) -> Result<()> {
        let partition = QUIET_PARTITION.into();
        let quiet = NodeRequest { partition, ..node_request(self.nodes, node(QUIET_CPUS)) };
        let nodes = (0..self.nodes).map(|number| node_request(number, node(CPUS_PER_NODE.into())));
        target.send(Command::AddNodes(nodes.chain([quiet]).collect()))?;
        let open = |n| AppRequest { open: true, groups: Vec::new(), ..busy_app("open", n, 1) };
        target.send(Command::Submit((0..OPEN_APPS).map(open).collect()))?;
        target.flush()
    }

    /// With the number of their tasks.
    fn commands(&self, load: Load) -> (usize, Vec<Command>) {
        let cpus = self.nodes * CPUS_PER_NODE as usize;
        let batches =
            |all: usize| (0..all).step_by(BATCH).map(move |first| first..all.min(first + BATCH));
        match load {
            Load::None => (0, Vec::new()),
            Load::LargeApp => (cpus, vec![Command::Submit(vec![busy_app("large", 0, cpus)])]),
            Load::Tasks => {
                let apps: Vec<Arc<str>> =
                    (0..OPEN_APPS).map(|n| format!("open{n}").into()).collect();
                let request = |task: usize| TaskRequest {
                    app: Arc::clone(&apps[task % OPEN_APPS]),
                    first: None,
                    group: tasks(1),
                };
                let calls =
                    batches(cpus).map(|batch| Command::AddTasks(batch.map(request).collect()));
                (cpus, calls.collect())
            }
            Load::Apps => {
                let (count, app) = (self.nodes * 8, |n| busy_app("app", n, 1));
                (
                    count,
                    batches(count).map(|batch| Command::Submit(batch.map(app).collect())).collect(),
                )
            }
        }
    }
}

#[derive(Default)]
struct Placed {
    busy: usize,
    quiet: usize,
}

impl Placed {
    fn receive_until(&mut self, target: &mut dyn Target, busy: usize, quiet: usize) -> Result<()> {
        while self.busy < busy || self.quiet < quiet {
            let placed = target.receive()?;
            let probes = placed.iter().filter(|(app, _)| app.starts_with(PROBE_PREFIX)).count();
            self.quiet += probes;
            self.busy += placed.len() - probes;
        }
        Ok(())
    }
}

/// Submits one app after another to the quiet partition, and at least one. Returns their times.
fn probe(caller: Caller, done: &AtomicBool) -> Result<Vec<Duration>> {
    let mut waits = Vec::new();
    while waits.is_empty() || !done.load(Relaxed) {
        let name = format!("{PROBE_PREFIX}{}", waits.len());
        let request = app(&name, QueuePath::default_leaf(), tasks(1));
        let request = AppRequest { partition: QUIET_PARTITION.into(), ..request };
        let started = Instant::now();
        caller(Command::Submit(vec![request]))?;
        waits.push(started.elapsed());
        std::thread::sleep(PROBE_PAUSE);
    }
    Ok(waits)
}

fn busy_app(prefix: &str, number: usize, count: usize) -> AppRequest {
    app(&format!("{prefix}{number}"), Plan::queue_path(number % QUEUES), tasks(count))
}

fn tasks(count: usize) -> TaskGroup {
    TaskGroup::new(count as u32, size(1_000, 4))
}
