//! Every node of a full cluster reports its use in real time, each report a command of its own.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allotter_actors::Scheduler;
use allotter_actors::model::{
    Allocation, Command, Decision, DecisionKind, Event, Measurement, Receipt, Refusal, Seq,
    TaskGroup, Usage,
};
use crossbeam::channel::{self, Receiver};
use miette::{IntoDiagnostic, WrapErr, ensure, miette};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::Serialize;

use super::preempt::app;
use super::target::TIMEOUT;
use super::usage;
use super::workload::{CPUS_PER_NODE, Plan, node, node_request, size};

const GUARANTEED_PER_NODE: u32 = 8;
/// The part of its request that a guaranteed task uses, drawn anew for each report.
const USED_PART: std::ops::Range<f64> = 0.3..0.5;
const BATCH_APPS: usize = 100;
const QUEUES: usize = 10;
/// The periods before timing starts, in which the idle capacity is first lent out.
const UNTIMED_PERIODS: u32 = 2;
const TIMED_PERIODS: u32 = 3;

#[derive(Clone, Copy, Debug)]
pub struct Reporting {
    pub nodes: u32,
    /// Each node reports once in this period, and the nodes are spread evenly over it.
    pub period: Duration,
}

#[derive(Debug, Serialize)]
pub struct ReportFigures {
    pub nodes: u32,
    /// The tasks that run at the end.
    pub running: usize,
    pub opportunistic: usize,
    /// The reports sent in the timed part.
    pub reports: u32,
    pub placed: usize,
    pub seconds: f64,
    /// The cores that the process used meanwhile, without the thread that plays the nodes.
    pub cores: f64,
}

struct ReportingNodes {
    scheduler: Scheduler,
    placements: Receiver<(Seq, Arc<Allocation>)>,
    names: Vec<Arc<str>>,
    tasks: HashMap<Arc<str>, Vec<(Seq, Arc<Allocation>)>>,
    placed: usize,
    rng: ChaCha8Rng,
}

impl Reporting {
    /// Fails unless a backlog waits throughout and the audit passes.
    pub fn measure(&self, threads: usize) -> miette::Result<ReportFigures> {
        let mut reporting_nodes = ReportingNodes::fill(self.nodes, threads)?;
        // Every app has a task for each node, which is far more than can be lent.
        let batch = TaskGroup { opportunistic: true, ..TaskGroup::new(self.nodes, size(1_000, 4)) };
        let job = |n| app(&format!("batch{n}"), Plan::queue_path(n % QUEUES), batch.clone());
        answer(
            reporting_nodes.scheduler.execute(Command::Submit((0..BATCH_APPS).map(job).collect())),
        )?;
        (0..UNTIMED_PERIODS).try_for_each(|_| reporting_nodes.report(self.period))?;

        let (placed, before, started) =
            (reporting_nodes.placed, usage::cpu_of_others()?, Instant::now());
        (0..TIMED_PERIODS).try_for_each(|_| reporting_nodes.report(self.period))?;
        let (cpu, elapsed) = (usage::cpu_of_others()?.saturating_sub(before), started.elapsed());

        pollster::block_on(reporting_nodes.scheduler.audit()).into_diagnostic()?;
        let lent =
            reporting_nodes.tasks.values().flatten().filter(|(_, task)| task.is_opportunistic());
        let opportunistic = lent.count();
        ensure!(opportunistic < BATCH_APPS * self.nodes as usize, "the backlog ran out");
        Ok(ReportFigures {
            nodes: self.nodes,
            running: reporting_nodes.placed,
            opportunistic,
            reports: self.nodes * TIMED_PERIODS,
            placed: reporting_nodes.placed - placed,
            seconds: elapsed.as_secs_f64(),
            cores: cpu.div_duration_f64(elapsed),
        })
    }
}

impl ReportingNodes {
    fn fill(nodes: u32, threads: usize) -> miette::Result<Self> {
        let mut config = Plan::uniform(0, 0, 0, QUEUES).config(threads);
        // Over so short a run a window's peak would only rise, and no report would call for a round.
        let terms = &mut config.partitions[0].overcommit;
        (terms.window, terms.warm_up) = (Duration::ZERO, Duration::ZERO);
        let (client, placements) = channel::unbounded();
        let scheduler = Scheduler::start(config, move |events| {
            for event in events {
                if let Event::Decision(Decision { seq, kind: DecisionKind::Placed(task), .. }) =
                    event
                {
                    // The client goes first when the benchmark fails.
                    let _ = client.send((seq, task));
                }
            }
        });
        let requests: Vec<_> =
            (0..nodes as usize).map(|n| node_request(n, node(CPUS_PER_NODE.into()))).collect();
        let names = requests.iter().map(|node| node.name.clone()).collect();
        answer(scheduler.execute(Command::AddNodes(requests)))?;
        let task = size(i64::from(CPUS_PER_NODE / GUARANTEED_PER_NODE) * 1_000, 4);
        let count = nodes * GUARANTEED_PER_NODE;
        let service = app("service", Plan::queue_path(0), TaskGroup::new(count, task));
        answer(scheduler.execute(Command::Submit(vec![service])))?;
        let rng = ChaCha8Rng::seed_from_u64(1);
        let mut reporting_nodes =
            Self { scheduler, placements, names, tasks: HashMap::new(), placed: 0, rng };
        for _ in 0..count {
            let placement = reporting_nodes.placements.recv_timeout(TIMEOUT);
            reporting_nodes.start(placement.into_diagnostic().wrap_err("no placement came")?);
        }
        Ok(reporting_nodes)
    }

    fn start(&mut self, placement: (Seq, Arc<Allocation>)) {
        self.placed += 1;
        self.tasks.entry(placement.1.node.name.clone()).or_default().push(placement);
    }

    fn report(&mut self, period: Duration) -> miette::Result<()> {
        let (started, count, mut answers) = (Instant::now(), self.names.len() as u32, Vec::new());
        for position in 0..count {
            std::thread::sleep((period * (position + 1) / count).saturating_sub(started.elapsed()));
            while let Ok(placement) = self.placements.try_recv() {
                self.start(placement);
            }
            let measurement = self.measurement(self.names[position as usize].clone());
            answers.push(self.scheduler.execute(Command::Measure(vec![measurement])));
        }
        answers.into_iter().try_for_each(answer)
    }

    fn measurement(&mut self, node: Arc<str>) -> Measurement {
        let used = |(placement, task): &(Seq, Arc<Allocation>)| {
            let part = if task.is_opportunistic() { 1.0 } else { self.rng.random_range(USED_PART) };
            (*placement, task.admitted_at().times(part))
        };
        let tasks: Vec<_> = self.tasks[&node].iter().map(used).collect();
        let total = tasks.iter().fold(Usage::default(), |total, &(_, used)| total.plus(used));
        Measurement { node, total, tasks }
    }
}

fn answer(call: impl Future<Output = Result<Receipt, Refusal>>) -> miette::Result<()> {
    pollster::block_on(call).map(drop).map_err(|refusal| miette!("refused: {refusal:?}"))
}
