//! Many queues reclaim their guarantees at once, and the victims leave one by one.

use std::time::Duration;

use allotter_actors::model::{
    Command, DecisionKind, PartitionConfig, QueueConfig, QueuePath, TaskGroup,
};
use miette::{Result, ensure};

use super::{GrowthFigures, guaranteed, start, time};
use crate::bench::preempt::{app, end_if_stopping, timed};
use crate::bench::workload::{CPUS_PER_NODE, Plan, node, node_request, size};

const NODES_PER_QUEUE: usize = 2;
const GUARANTEED_CPUS: usize = 8;

/// The borrowers on each node, oldest first. They add up to [`CPUS_PER_NODE`].
const BORROWER_CPUS: [i64; 8] = [8, 4, 2, 4, 8, 2, 1, 3];

pub(super) fn measure(nodes: usize, threads: usize) -> Result<GrowthFigures> {
    let (queues, borrower) = (nodes / NODES_PER_QUEUE, QueuePath::new("root.borrower"));
    let owed = (0..queues).map(|queue| guaranteed(Plan::queue_path(queue), GUARANTEED_CPUS));
    let all = owed.chain([QueueConfig::new(borrower.clone())]).collect();
    let mut engine = start(PartitionConfig::new(PartitionConfig::DEFAULT_NAME, all), threads);
    let requests = (0..nodes).map(|number| node_request(number, node(CPUS_PER_NODE.into())));
    timed(&mut engine, Command::AddNodes(requests.collect()))?;
    for (number, cpus) in BORROWER_CPUS.into_iter().enumerate() {
        let tasks = TaskGroup::new(nodes as u32, size(cpus * 1_000, 4));
        let request = app(&format!("borrower{number}"), borrower.clone(), tasks);
        let placed = timed(&mut engine, Command::Submit(vec![request]))?.1.len();
        ensure!(placed == nodes, "the cluster is not full");
        engine.advance(engine.now() + Duration::from_secs(60));
    }
    let task = TaskGroup::new(1, size(GUARANTEED_CPUS as i64 * 1_000, 4));
    let request = |queue| app(&format!("owed{queue}"), Plan::queue_path(queue), task.clone());
    let submit = Command::Submit((0..queues).map(request).collect());
    time(engine, nodes, |engine| {
        let mut placed = 0;
        for end in timed(engine, submit)?.1.iter().filter_map(end_if_stopping) {
            for decision in timed(engine, Command::Report(vec![end]))?.1 {
                if let DecisionKind::Placed(task) = decision.kind {
                    placed += usize::from(task.app.queue != borrower);
                }
            }
        }
        ensure!(placed == queues, "only {placed} of {queues} queues got their guarantees");
        Ok(placed)
    })
}
