//! Warnings about what is valid in a configuration, but probably not meant.

use std::collections::{HashMap, HashSet};

use allotter_actors::model::{
    Bound, PartitionConfig, QueueConfig, QueuePath, QueueSource, Quota, ResourceId,
};

use super::catalog::MEMORY_REQUEST_MIN;
use super::pods::METRICS_INTERVAL_MAX;
use super::queues::check_within_max;
use super::{Catalog, Settings};

impl Settings {
    pub fn warnings(&self) -> Vec<String> {
        let catalog = &self.catalog;
        let refused = |(name, resources): (&str, &_)| {
            let error = catalog.round(*resources).err()?;
            Some(format!(
                "tasks of the profile `{name}` are refused unless they override it: {error}"
            ))
        };
        let mut warnings: Vec<_> = catalog.profiles().filter_map(refused).collect();
        let untouched = PartitionConfig::new(PartitionConfig::DEFAULT_NAME, Vec::new());
        if self.scheduler.partitions.len() > 1 && self.scheduler.partitions.contains(&untouched) {
            warnings.push("nodes and apps that name no partition go to `default`, which has only `root.default`".into());
        }
        for partition in &self.scheduler.partitions {
            warnings.extend(unreachable_guarantees(partition, catalog));
            warnings.extend(tiny_memory_quotas(partition));
            warnings.extend(closed_queues(partition));
            warnings.extend(negative_max_priorities(partition));
            warnings.extend(placement(partition));
        }
        warnings.extend(self.bounds_ignored_in.iter().map(|queue| {
            format!(
                "the time limits, max_stop_grace and max_priority of `{queue}` do not apply to pods: \
                use activeDeadlineSeconds, and a ResourceQuota on a PriorityClass"
            )
        }));
        let is_too_short = |partition: &PartitionConfig| {
            &*partition.name == PartitionConfig::DEFAULT_NAME
                && partition.overcommit.stale_after <= METRICS_INTERVAL_MAX
        };
        if self.schedules_pods && self.scheduler.partitions.iter().any(is_too_short) {
            warnings.push(
                "metrics-server has a new sample only every 15 to 60 s, and a node lends nothing \
                once its last is older than `overcommit.stale_after`: keep that above the interval"
                    .into(),
            );
        }
        warnings
    }
}

fn unreachable_guarantees(partition: &PartitionConfig, catalog: &Catalog) -> Vec<String> {
    let maximums: HashMap<_, _> =
        partition.queues().iter().map(|queue| (&queue.path, &queue.max)).collect();
    let mut warnings = Vec::new();
    for queue in partition.queues() {
        warnings.extend(queue.path.ancestors().find_map(|ancestor| {
            let resource =
                check_within_max(&queue.guaranteed, maximums[&ancestor], catalog).err()?.path;
            Some(format!(
                "`{}` is guaranteed more {resource} than the max of `{ancestor}` allows",
                queue.path
            ))
        }));
    }
    warnings
}

/// Other schedulers' files count memory in megabytes.
fn tiny_memory_quotas(partition: &PartitionConfig) -> impl Iterator<Item = String> {
    let is_tiny = |quota: &Quota| {
        quota.bounds().any(|bound| {
            matches!(bound, (ResourceId::MEMORY, Bound::Amount(1..MEMORY_REQUEST_MIN)))
        })
    };
    let has_tiny = move |queue: &QueueConfig| {
        let limits = queue.limits.iter().map(|limit| &limit.max);
        limits.chain([&queue.guaranteed, &queue.max]).any(is_tiny)
    };
    queues_where(partition, has_tiny).map(|queue| {
        format!("`{queue}` has a quota of under 1Mi of memory: a plain number is bytes")
    })
}

/// Warns of queues that a limit of 0 closes, since in other schedulers' files 0 means no limit.
fn closed_queues(partition: &PartitionConfig) -> impl Iterator<Item = String> {
    queues_where(partition, |queue| queue.max_apps == Some(0)).map(|queue| {
        format!("`{queue}` has max_apps = 0, which starts no app: for no limit, leave it out")
    })
}

fn negative_max_priorities(partition: &PartitionConfig) -> impl Iterator<Item = String> {
    queues_where(partition, |queue| queue.bounds.max_priority.is_some_and(i32::is_negative)).map(
        |queue| format!("`{queue}` has a max_priority below 0, so it refuses apps that name none"),
    )
}

/// The queues that pass the test, or whose template does.
fn queues_where(
    partition: &PartitionConfig,
    test: impl Fn(&QueueConfig) -> bool,
) -> impl Iterator<Item = &QueuePath> {
    let passes =
        move |queue: &&QueueConfig| test(queue) || queue.template.as_deref().is_some_and(&test);
    partition.queues().iter().filter(passes).map(|queue| &queue.path)
}

fn placement(partition: &PartitionConfig) -> Vec<String> {
    let (name, rules) = (&partition.name, partition.placement());
    let named = || rules.iter().filter(|rule| rule.source == QueueSource::Named);
    let mut warnings = Vec::new();
    let default_leaf = QueuePath::default_leaf();
    let only_named = named().count() == rules.len();
    if only_named && partition.queues().iter().all(|queue| queue.path != default_leaf) {
        warnings.push(format!(
            "the partition `{name}` has no `{default_leaf}`, so each app must name its queue"
        ));
    }
    if !rules.is_empty() && named().count() == 0 && rules.iter().all(|rule| rule.if_named.is_none())
    {
        warnings.push(format!(
            "the partition `{name}` has no rule `named`, so an app's own `queue` is ignored"
        ));
    }
    if !named().any(|rule| rule.create) {
        let used: HashSet<_> = rules.iter().filter_map(|rule| rule.creates_under()).collect();
        let unused = |queue: &&QueueConfig| queue.template.is_some() && !used.contains(&queue.path);
        warnings.extend(partition.queues().iter().filter(unused).map(|queue| {
            format!("`{}` has a template, but no placement rule creates queues there", queue.path)
        }));
    }
    warnings
}
