//! The client's part: sends each task as a request of its own, in batches, and times the placements.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allotter_actors::model::{
    AppRequest, Command, Identity, NodeRequest, Outcome, QueuePath, TaskEnd, TaskGroup, TaskRequest,
};

use super::target::{Placement, Target};
use super::usage;
use super::workload::{LoadPattern, Plan, node_request};

const BATCH: usize = 1_000;

/// How far the client's requests run ahead of the placements that it has seen.
const TASKS_AHEAD_MAX: usize = 64 * BATCH;

pub(super) struct Timing {
    pub placed: usize,
    pub elapsed: Duration,
    pub cpu: Duration,
    pub idle_cores: Option<f64>,
}

/// Nodes, and apps that get their tasks later, are there before the clock starts.
pub(super) fn play(plan: &Plan, target: &mut dyn Target) -> miette::Result<Timing> {
    let mut client = Client::new(plan, target);
    client.set_up()?;
    let all = plan.tasks.len();
    let mut idle_cores = None;
    let timed = match plan.pattern {
        LoadPattern::Fill | LoadPattern::FillWithApps => 0..all,
        LoadPattern::Churn { full } => {
            client.place(0..full)?;
            full..all
        }
        LoadPattern::Backlog { full, watch } => {
            client.place(0..full)?;
            batches(full..all - 1).try_for_each(|batch| client.submit(batch))?;
            idle_cores = Some(client.watch_idle(watch)?);
            all - 1..all
        }
    };
    let cpu_before = client.scheduler_cpu()?;
    let started = Instant::now();
    let placed = client.place(timed)?;
    let elapsed = started.elapsed();
    let cpu = client.scheduler_cpu()? - cpu_before;
    client.target.flush()?;
    Ok(Timing { placed, elapsed, cpu, idle_cores })
}

fn batches(all: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    all.clone().step_by(BATCH).map(move |start| start..all.end.min(start + BATCH))
}

struct Client<'a> {
    plan: &'a Plan,
    target: &'a mut dyn Target,
    owner: Arc<Identity>,
    apps: Vec<Arc<str>>,
    queues: Vec<QueuePath>,
    /// The running tasks, oldest first. Only a load pattern that ends tasks keeps them.
    running: VecDeque<Placement>,
}

impl<'a> Client<'a> {
    fn new(plan: &'a Plan, target: &'a mut dyn Target) -> Self {
        Self {
            plan,
            target,
            owner: Arc::new(Identity { user: "bench".into(), groups: Vec::new() }),
            apps: (0..plan.apps).map(|app| format!("app{app}").into()).collect(),
            queues: (0..plan.queues).map(Plan::queue_path).collect(),
            running: VecDeque::new(),
        }
    }

    fn set_up(&mut self) -> miette::Result<()> {
        for batch in batches(0..self.plan.nodes.len()) {
            let nodes = batch.map(|node| NodeRequest {
                labels: self.plan.labels_of(node),
                ..node_request(node, self.plan.nodes[node])
            });
            self.target.send(Command::AddNodes(nodes.collect()))?;
            self.target.flush()?;
        }
        if self.plan.pattern != LoadPattern::FillWithApps {
            let apps = (0..self.plan.apps).map(|app| self.app(app, Vec::new()));
            self.target.send(Command::Submit(apps.collect()))?;
        }
        self.target.flush()
    }

    /// Returns how many placements came.
    fn place(&mut self, tasks: Range<usize>) -> miette::Result<usize> {
        let mut placed = 0;
        for batch in batches(tasks.clone()) {
            while batch.start - tasks.start > placed + TASKS_AHEAD_MAX {
                placed += self.receive()?;
            }
            self.submit(batch.clone())?;
            if matches!(self.plan.pattern, LoadPattern::Churn { full } if batch.start >= full) {
                while self.running.len() < batch.len() {
                    placed += self.receive()?;
                }
                self.end_oldest(batch.len())?;
            }
        }
        while placed < tasks.len() {
            placed += self.receive()?;
        }
        Ok(placed)
    }

    fn submit(&mut self, tasks: Range<usize>) -> miette::Result<()> {
        let group = |task| TaskGroup {
            constraints: self.plan.constraints_of(task % self.plan.apps),
            ..TaskGroup::new(1, *self.plan.size_of(task))
        };
        let command = if self.plan.pattern == LoadPattern::FillWithApps {
            Command::Submit(tasks.map(|task| self.app(task, vec![group(task)])).collect())
        } else {
            let app = |task: usize| Arc::clone(&self.apps[task % self.apps.len()]);
            let request = |task| TaskRequest { app: app(task), first: None, group: group(task) };
            Command::AddTasks(tasks.map(request).collect())
        };
        self.target.send(command)
    }

    fn end_oldest(&mut self, count: usize) -> miette::Result<()> {
        let outcome = Outcome::Finished;
        let end = |(app, task)| TaskEnd {
            app,
            task,
            placement: None,
            outcome,
            exit_code: None,
            observed: None,
        };
        self.target.send(Command::Report(self.running.drain(..count).map(end).collect()))
    }

    fn receive(&mut self) -> miette::Result<usize> {
        let placed = self.target.receive()?;
        let count = placed.len();
        if matches!(self.plan.pattern, LoadPattern::Churn { .. }) {
            self.running.extend(placed);
        }
        Ok(count)
    }

    fn watch_idle(&mut self, watch: Duration) -> miette::Result<f64> {
        self.target.flush()?;
        let (started, before) = (Instant::now(), self.scheduler_cpu()?);
        std::thread::sleep(watch);
        Ok((self.scheduler_cpu()? - before).div_duration_f64(started.elapsed()))
    }

    fn scheduler_cpu(&self) -> miette::Result<Duration> {
        usage::cpu(self.target.process())
    }

    fn app(&self, app: usize, groups: Vec<TaskGroup>) -> AppRequest {
        AppRequest {
            queue: Some(self.queues[app % self.queues.len()].clone()),
            open: groups.is_empty(),
            ..AppRequest::new(Arc::clone(&self.apps[app]), Arc::clone(&self.owner), groups)
        }
    }
}
