//! Nodes for an export that comes with none: as much as its jobs ever held at once.

use allotter_actors::model::{
    DEVICES_PER_NODE_MAX, NodeRequest, ResourceId, Resources, WHOLE_DEVICE,
};

use super::job::Job;
use crate::simulate::trace::plain_node;

/// Whatever the export says, no more nodes are made.
const NODES_MAX: u64 = 100_000;

/// One node, or as few as can have all the GPUs. `None` if the jobs have no start times.
pub fn at_peak(jobs: &[Job]) -> Option<Vec<NodeRequest>> {
    jobs.iter().all(|job| job.started.is_some()).then_some(())?;
    let largest = |resource: ResourceId| {
        jobs.iter()
            .flat_map(|job| &job.tasks)
            .map(|task| task.resources[resource])
            .max()
            .unwrap_or(0)
    };
    let gpus = (peak(jobs, ResourceId::GPU) / WHOLE_DEVICE) as u64;
    let (most, margin) =
        (DEVICES_PER_NODE_MAX as u64, (largest(ResourceId::GPU) / WHOLE_DEVICE) as u64);
    // Each of several nodes has a task's worth beyond its part, which is the most that packing can waste of one resource.
    let count = if gpus <= most {
        1
    } else {
        gpus.div_ceil(most.saturating_sub(margin).max(margin.min(most)).max(1)).min(NODES_MAX)
    };
    let part = |resource: ResourceId| {
        let even = (peak(jobs, resource) as u64).div_ceil(count) as i64;
        (resource, even.saturating_add(if count > 1 { largest(resource) } else { 0 }))
    };
    let devices = (part(ResourceId::GPU).1 / WHOLE_DEVICE).min(most as i64);
    let each = Resources::from_iter([ResourceId::CPU, ResourceId::MEMORY].map(part))
        .with(ResourceId::GPU, devices * WHOLE_DEVICE);
    Some((1..=count).map(|number| plain_node(&format!("machine-{number}"), each)).collect())
}

fn peak(jobs: &[Job], resource: ResourceId) -> i64 {
    let (mut changes, mut peak, mut held) = (Vec::new(), 0, 0);
    for job in jobs {
        let groups = job.tasks.iter();
        let amount: i128 = groups
            .map(|group| i128::from(group.resources[resource]) * i128::from(group.count))
            .sum();
        // A job that took no time must fit too.
        peak = peak.max(amount);
        changes
            .extend(job.started.iter().flat_map(|&at| [(at, amount), (at + job.length, -amount)]));
    }
    // At one time, ends sort before starts.
    changes.sort_unstable();
    for (_, change) in changes {
        held += change;
        peak = peak.max(held);
    }
    i64::try_from(peak).unwrap_or(i64::MAX)
}
