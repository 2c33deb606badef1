//! Tasks end one at a time, while gangs wait that have a right to evict and find no plan.

use std::sync::Arc;
use std::time::Duration;

use allotter_actors::Engine;
use allotter_actors::model::{
    AppRequest, Command, Constraints, DecisionKind, NodeRequest, Outcome, PartitionConfig,
    QueuePath, ResourceId, Selector, TaskEnd, TaskGroup, TaskId,
};
use miette::{Result, ensure};

use super::{GrowthFigures, guaranteed, start, time};
use crate::bench::preempt::{app, timed};
use crate::bench::workload::{CPUS_PER_NODE, Plan, node, node_request, size};

const NODES_PER_GANG: usize = 4;
const NODES_PER_QUEUE: usize = 10;
const ENDS: u32 = 100;

/// No backoff after a failed plan is longer, so every gang may plan at every end.
const BETWEEN_ENDS: Duration = Duration::from_secs(30);

/// The borrower has two tasks of 4 cpu on each node of [`MIXED`], and is three above its guarantee.
const BORROWED_CPUS: usize = 12;
const AMPLE_CPUS: usize = 100_000_000;

const POOL: &str = "pool";
const MIXED: &str = "mixed";
const SAFE: &str = "safe";
/// One small node, on which the ends happen.
const APART: &str = "apart";

pub(super) fn measure(nodes: usize, threads: usize) -> Result<GrowthFigures> {
    let mut engine = full_cluster(nodes, threads)?;
    let gangs = (0..nodes / NODES_PER_GANG).map(|number| gang(number, nodes / NODES_PER_QUEUE));
    let decisions = timed(&mut engine, Command::Submit(gangs.collect()))?.1;
    ensure!(decisions.is_empty(), "a gang has started or evicted");
    time(engine, nodes, |engine| {
        let mut placed = 0;
        for task in (0..ENDS).map(TaskId) {
            engine.advance(engine.now() + BETWEEN_ENDS);
            let (app, outcome) = (APART.into(), Outcome::Finished);
            let end =
                TaskEnd { app, task, placement: None, outcome, observed: None, exit_code: None };
            let decisions = timed(engine, Command::Report(vec![end]))?.1;
            let kinds = decisions.iter().map(|decision| &decision.kind);
            placed += kinds.filter(|kind| matches!(kind, DecisionKind::Placed(_))).count();
        }
        ensure!(placed == ENDS as usize, "{placed} tasks followed {ENDS} ends");
        ensure!(engine.nominated_tasks().is_empty(), "a gang has evicted");
        Ok(placed)
    })
}

fn full_cluster(nodes: usize, threads: usize) -> Result<Engine> {
    let (safe, borrower) = (QueuePath::new("root.safe"), QueuePath::new("root.borrower"));
    let half = nodes / 2;
    let owed = (0..nodes / NODES_PER_QUEUE).map(Plan::queue_path);
    let mut queues: Vec<_> =
        owed.chain([safe.clone()]).map(|path| guaranteed(path, AMPLE_CPUS)).collect();
    queues.push(guaranteed(borrower.clone(), 8 * half - BORROWED_CPUS));
    let mut engine = start(PartitionConfig::new(PartitionConfig::DEFAULT_NAME, queues), threads);
    let in_pool = |number, pool: &str, cpus| NodeRequest {
        labels: [(POOL.into(), pool.into())].into(),
        ..node_request(number, node(cpus))
    };
    let large = (0..nodes).map(|n| in_pool(n, [MIXED, SAFE][n % 2], CPUS_PER_NODE.into()));
    timed(&mut engine, Command::AddNodes(large.chain([in_pool(nodes, APART, 1)]).collect()))?;
    let fill = [
        ("large", &safe, MIXED, half, 24),
        ("small", &borrower, MIXED, 2 * half, 4),
        (SAFE, &safe, SAFE, 8 * half, 4),
        (APART, &safe, APART, ENDS as usize + 1, 1),
    ];
    for (name, queue, pool, count, cpus) in fill {
        let tasks = requiring(pool, TaskGroup::new(count as u32, size(cpus * 1_000, 2)));
        timed(&mut engine, Command::Submit(vec![app(name, queue.clone(), tasks)]))?;
    }
    Ok(engine)
}

/// In turn, the victims are in pieces too small for it, on the wrong nodes, or too few.
fn gang(number: usize, queues: usize) -> AppRequest {
    let tasks = |count: usize, cpus: i64| {
        let memory = (16 << 30) - ((number as i64) << 16);
        TaskGroup::new(count as u32, size(cpus * 1_000, 0).with(ResourceId::MEMORY, memory))
    };
    let tasks = match number % 3 {
        0 => tasks(1 + number % 8, 12),
        1 => requiring(SAFE, tasks(1 + number % 8, 4)),
        _ => tasks(4 + number % 5, 4),
    };
    let request = app(&format!("gang{number}"), Plan::queue_path(number % queues), tasks);
    AppRequest { gang: true, ..request }
}

fn requiring(pool: &str, tasks: TaskGroup) -> TaskGroup {
    let require = Some(Selector::In { key: POOL.into(), values: [pool.into()].into() });
    let constraints = Constraints { require, ..Constraints::default() };
    TaskGroup { constraints: Some(Arc::new(constraints)), ..tasks }
}
