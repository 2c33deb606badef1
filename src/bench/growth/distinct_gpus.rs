//! The `fragmentation` policy fills a cluster with requests that all differ.

use allotter_actors::model::{
    Command, NodePolicy, PartitionConfig, QueueConfig, ResourceId, TaskGroup, WHOLE_DEVICE,
};
use miette::Result;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{GrowthFigures, start, time};
use crate::bench::preempt::{app, timed};
use crate::bench::workload::{Plan, node, node_request, size};

const GPUS_PER_NODE: i64 = 8;
const NODE_CPUS: i64 = 128;
const DEMAND_PERCENT: i64 = 90;
const BATCH: usize = 1_000;

pub(super) fn measure(nodes: usize, threads: usize) -> Result<GrowthFigures> {
    let queues = vec![QueueConfig::new(Plan::queue_path(0))];
    let mut partition = PartitionConfig::new(PartitionConfig::DEFAULT_NAME, queues);
    partition.node_policy = NodePolicy::Fragmentation;
    let mut engine = start(partition, threads);
    let capacity = node(NODE_CPUS).with(ResourceId::GPU, GPUS_PER_NODE * WHOLE_DEVICE);
    let requests = (0..nodes).map(|number| node_request(number, capacity));
    timed(&mut engine, Command::AddNodes(requests.collect()))?;
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let mut left = nodes as i64 * capacity[ResourceId::GPU] * DEMAND_PERCENT / 100;
    time(engine, nodes, |engine| {
        let (mut sent, mut placed) = (0, 0);
        while left > 0 {
            let mut batch = Vec::new();
            while left > 0 && batch.len() < BATCH {
                let tasks = draw(&mut rng);
                left -= tasks.resources[ResourceId::GPU];
                batch.push(app(&format!("app{}", sent + batch.len()), Plan::queue_path(0), tasks));
            }
            sent += batch.len();
            placed += timed(engine, Command::Submit(batch))?.1.len();
        }
        Ok(placed)
    })
}

/// Of ten tasks, one takes no GPU, four a fraction of one, four a whole one and one two.
fn draw(rng: &mut ChaCha8Rng) -> TaskGroup {
    let gpu = match rng.random_range(0..10) {
        0 => 0,
        1..=4 => rng.random_range(50..WHOLE_DEVICE),
        5..=8 => WHOLE_DEVICE,
        _ => 2 * WHOLE_DEVICE,
    };
    let (cpu, memory) = (rng.random_range(1_000..16_000), rng.random_range(4 << 30..64_i64 << 30));
    TaskGroup::new(1, size(cpu, 0).with(ResourceId::MEMORY, memory).with(ResourceId::GPU, gpu))
}
