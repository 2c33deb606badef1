//! A gang reclaims its queue's guarantee from a full cluster.

use std::sync::Arc;
use std::time::{Duration, Instant};

use allotter_actors::Engine;
use allotter_actors::model::{
    AppRequest, Bound, Command, Config, Decision, DecisionKind, Event, Identity, Outcome,
    PartitionConfig, QueueConfig, QueuePath, ResourceId, TaskEnd, TaskGroup, Time,
};
use miette::{IntoDiagnostic, ensure, miette};
use serde::Serialize;

use super::workload::{CPUS_PER_NODE, Plan, node, node_request, size};

/// Apps of one-cpu tasks fill the nodes, one app a second, so that tasks differ in the work that
/// they would lose.
#[derive(Clone, Copy, Debug)]
pub struct Reclaim {
    pub nodes: u32,
    /// Divides the number of cpus.
    pub apps: u32,
    pub queues: u32,
    pub gang_tasks: u32,
    pub cpus_per_gang_task: u32,
}

#[derive(Debug, Serialize)]
pub struct ReclaimFigures {
    pub nodes: u32,
    /// The tasks that ran before the gang came.
    pub running: usize,
    pub gang_tasks: usize,
    pub victims: usize,
    /// The time from the gang's submission until its resources are booked and every victim is told
    /// to stop.
    pub seconds: f64,
    /// From the report of the victims' ends until the gang is placed.
    pub start_seconds: f64,
}

impl Reclaim {
    /// Fails unless the whole gang starts and the audit passes.
    pub fn measure(&self, threads: usize) -> miette::Result<ReclaimFigures> {
        let mut engine = Engine::new(self.config(threads));
        let running = self.fill(&mut engine)?;
        let task = size(i64::from(self.cpus_per_gang_task) * 1_000, 4);
        let gang = app("gang", owed_queue(), TaskGroup::new(self.gang_tasks, task));
        let submit = Command::Submit(vec![AppRequest { gang: true, ..gang }]);
        let (planning, decisions) = timed(&mut engine, submit)?;
        let ends: Vec<_> = decisions.iter().filter_map(end_if_stopping).collect();
        let victims = ends.len();
        let (starting, decisions) = timed(&mut engine, Command::Report(ends))?;
        let of_gang = |decision: &&Decision| matches!(&decision.kind, DecisionKind::Placed(task) if task.app.request.gang);
        let gang_tasks = decisions.iter().filter(of_gang).count();
        ensure!(gang_tasks == self.gang_tasks as usize, "the gang did not start");
        engine.audit().into_diagnostic()?;
        Ok(ReclaimFigures {
            nodes: self.nodes,
            running,
            gang_tasks,
            victims,
            seconds: planning.as_secs_f64(),
            start_seconds: starting.as_secs_f64(),
        })
    }

    fn config(&self, threads: usize) -> Config {
        let guaranteed = [(ResourceId::CPU, Bound::Millionths(500_000))].into_iter().collect();
        let owed = QueueConfig { guaranteed, ..QueueConfig::new(owed_queue()) };
        let others = (0..self.queues as usize).map(Plan::queue_path).map(QueueConfig::new);
        let queues = others.chain([owed]).collect();
        let mut partition = PartitionConfig::new(PartitionConfig::DEFAULT_NAME, queues);
        partition.contention.preemption_delay = Duration::ZERO;
        let mut config = Config { partitions: vec![partition], ..Config::default() };
        config.tuning.threads = threads;
        config
    }

    /// Returns how many tasks run.
    fn fill(&self, engine: &mut Engine) -> miette::Result<usize> {
        let nodes = (0..self.nodes as usize).map(|n| node_request(n, node(CPUS_PER_NODE.into())));
        timed(engine, Command::AddNodes(nodes.collect()))?;
        let (cpus, mut running) = (self.nodes * CPUS_PER_NODE, 0);
        for number in 0..self.apps {
            let queue = Plan::queue_path((number % self.queues) as usize);
            let tasks = TaskGroup::new(cpus / self.apps, size(1_000, 4));
            let submit = Command::Submit(vec![app(&format!("app{number}"), queue, tasks)]);
            running += timed(engine, submit)?.1.len();
            engine.advance(Time::ZERO + Duration::from_secs(u64::from(number) + 1));
        }
        ensure!(running == cpus as usize, "the cluster is not full");
        Ok(running)
    }
}

fn owed_queue() -> QueuePath {
    QueuePath::new("root.owed")
}

pub(super) fn app(name: &str, queue: QueuePath, tasks: TaskGroup) -> AppRequest {
    let owner = Arc::new(Identity { user: "bench".into(), groups: Vec::new() });
    AppRequest { queue: Some(queue), ..AppRequest::new(name.into(), owner, vec![tasks]) }
}

/// Until the scheduler has done all that follows from the command.
pub(super) fn timed(
    engine: &mut Engine,
    command: Command,
) -> miette::Result<(Duration, Vec<Decision>)> {
    let started = Instant::now();
    engine.execute(command).map_err(|refusal| miette!("refused: {refusal:?}"))?;
    engine.settle();
    let elapsed = started.elapsed();
    let decision =
        |event| if let Event::Decision(decision) = event { Some(decision) } else { None };
    Ok((elapsed, engine.take_events().into_iter().filter_map(decision).collect()))
}

pub(super) fn end_if_stopping(decision: &Decision) -> Option<TaskEnd> {
    let DecisionKind::Stopping { allocation, placement, .. } = &decision.kind else { return None };
    Some(TaskEnd {
        app: allocation.app.name().clone(),
        task: allocation.task,
        placement: Some(*placement),
        outcome: Outcome::Finished,
        observed: None,
        exit_code: None,
    })
}
