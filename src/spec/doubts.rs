//! What is valid in a configuration but probably not meant.

use std::collections::HashMap;

use allotter_actors::model::{Bound, PartitionConfig, QueuePath, Quota, ResourceId};

use super::catalog::MEMORY_REQUEST_MIN;
use super::queues::check_within_max;
use super::{Catalog, Settings};

impl Settings {
    pub fn doubts(&self) -> Vec<String> {
        let catalog = &self.catalog;
        let refused = |(name, resources): (&str, &_)| {
            let error = catalog.round(*resources).err()?;
            Some(format!(
                "tasks of the profile `{name}` are refused unless they override it: {error}"
            ))
        };
        let mut doubts: Vec<_> = catalog.profiles().filter_map(refused).collect();
        let untouched = PartitionConfig::new(PartitionConfig::DEFAULT_NAME, Vec::new());
        if self.scheduler.partitions.len() > 1 && self.scheduler.partitions.contains(&untouched) {
            doubts.push("nodes and apps that name no partition go to `default`, which has only `root.default`".into());
        }
        for partition in &self.scheduler.partitions {
            doubts.extend(unreachable_guarantees(partition, catalog));
            doubts.extend(tiny_memory_quotas(partition));
            let default_leaf = QueuePath::default_leaf();
            if partition.queues().iter().all(|queue| queue.path != default_leaf) {
                let name = &partition.name;
                doubts.push(format!(
                    "the partition `{name}` has no `{default_leaf}`, so each app must name its queue"
                ));
            }
        }
        doubts
    }
}

fn unreachable_guarantees(partition: &PartitionConfig, catalog: &Catalog) -> Vec<String> {
    let maximums: HashMap<_, _> =
        partition.queues().iter().map(|queue| (&queue.path, &queue.max)).collect();
    let mut doubts = Vec::new();
    for queue in partition.queues() {
        doubts.extend(queue.path.ancestors().find_map(|ancestor| {
            let resource =
                check_within_max(&queue.guaranteed, maximums[&ancestor], catalog).err()?.path;
            Some(format!(
                "`{}` is guaranteed more {resource} than the max of `{ancestor}` allows",
                queue.path
            ))
        }));
    }
    doubts
}

/// Other schedulers' files count memory in megabytes.
fn tiny_memory_quotas(partition: &PartitionConfig) -> impl Iterator<Item = String> {
    let is_tiny = |quota: &Quota| {
        quota.bounds().any(|bound| {
            matches!(bound, (ResourceId::MEMORY, Bound::Amount(1..MEMORY_REQUEST_MIN)))
        })
    };
    let queues = partition.queues().iter();
    queues.filter(move |queue| is_tiny(&queue.guaranteed) || is_tiny(&queue.max)).map(|queue| {
        format!("`{}` has a quota of under 1Mi of memory: a plain number is bytes", queue.path)
    })
}
