//! When a log's gang may be given to the scheduler as one task of all its cpus.
//!
//! On one node, a gang of `n` tasks of one cpu and a task of `n` cpus start, hold, backfill and end
//! alike: each is one request for the same total, with one time limit. They differ only where the
//! scheduler counts tasks or picks single ones, which is in a maximum or a budget of `slots` and in
//! evictions.

use allotter_actors::model::{Config, NodeRequest, QueueConfig, ResourceId, UNLIMITED};

/// How the scheduler is given the jobs of a Standard Workload Format log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gangs {
    /// With a task for each processor, so that each has its decisions.
    AsTasks,
    /// As one task each, wherever that gives the same schedule and figures.
    Merged,
}

/// The most cpu that a merged gang may have, or `None` if merging could change the outcome. A gang
/// that is larger than the machine stays one, so that the reason for its wait speaks of a gang.
pub(super) fn cpu_max(config: &Config, nodes: &[NodeRequest]) -> Option<i64> {
    let [machine] = nodes else { return None };
    let mut queues = config.partitions.iter().flat_map(|partition| partition.queues());
    let is_plain = machine.capacity[ResourceId::SLOTS] == UNLIMITED && !queues.any(tells_apart);
    is_plain.then_some(machine.capacity[ResourceId::CPU])
}

/// Whether the queue, or one that is created under it, counts tasks or may evict. All of a log's
/// jobs have one priority, so only a guarantee evicts.
fn tells_apart(queue: &QueueConfig) -> bool {
    let maximums = queue.limits.iter().map(|limit| &limit.max).chain([&queue.max]);
    let budgets = queue.limits.iter().flat_map(|limit| &limit.budget).chain(&queue.budget);
    maximums.flat_map(|max| max.bounds()).any(|(resource, _)| resource == ResourceId::SLOTS)
        || budgets.flat_map(|budget| &budget.amounts).any(|&(id, _)| id == ResourceId::SLOTS)
        || queue.guaranteed.bounds().next().is_some()
        || queue.template.as_deref().is_some_and(tells_apart)
}
