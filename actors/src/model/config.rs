//! The scheduler's configuration, after an edge has read and checked it.

use std::sync::Arc;
use std::time::Duration;

use super::{
    Calendar, Delay, FairShare, Overcommit, PlacementRule, QueueConfig, QueuePath, ResourceId,
    ResourceSet,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub tuning: Tuning,
    /// The resources that come as devices.
    pub device_kinds: ResourceSet,
    pub calendar: Calendar,
    pub partitions: Vec<PartitionConfig>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            tuning: Tuning::default(),
            device_kinds: ResourceSet::EMPTY.with(ResourceId::GPU),
            calendar: Calendar::default(),
            partitions: vec![PartitionConfig::new(PartitionConfig::DEFAULT_NAME, vec![])],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    /// Arbiters that the actors run on.
    pub threads: usize,
    /// Nodes in a shard of the index: a multiple of 64, from 64 to 4,096.
    pub shard_size: usize,
    /// Placements in a round, after which new input is taken.
    pub round_size: usize,
    /// Ended apps are remembered until there are more than this many of them
    /// or of their tasks. A repeated submission does not run twice meanwhile.
    pub ended_apps_kept: usize,
    pub ended_tasks_kept: usize,
    /// Apps of one user that have not ended. One more is refused.
    pub apps_per_user: usize,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            threads: 2,
            shard_size: 512,
            round_size: 16_384,
            ended_apps_kept: 100_000,
            ended_tasks_kept: 2_000_000,
            apps_per_user: 200_000,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NodePolicy {
    /// The least loaded node.
    #[default]
    Spread,
    /// As `Spread`, but the share of a node's slots that is in use counts as much as its load.
    Even,
    /// The most loaded node that fits.
    Pack,
    /// The node and device that leave most GPU usable by the requests seen lately.
    Fragmentation,
}

/// When waiting work may take a backfill hold, or preempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Contention {
    pub preemption_delay: Duration,
    pub hold_after: Duration,
    /// How long a hold may last without progress. Above zero.
    pub hold_timeout: Duration,
    /// Requests that may have a hold on nodes at once.
    pub max_holds: usize,
}

impl Default for Contention {
    fn default() -> Self {
        Self {
            preemption_delay: Duration::from_secs(30),
            hold_after: Duration::from_secs(2),
            hold_timeout: Duration::from_secs(600),
            max_holds: 1,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PartitionConfig {
    pub name: Arc<str>,
    pub node_policy: NodePolicy,
    pub contention: Contention,
    pub fair_share: FairShare,
    /// The locality delay of apps that name none. `policy::delay::DEFAULT` if `None`.
    pub delay: Option<Delay>,
    pub overcommit: Overcommit,
    placement: Vec<PlacementRule>,
    queues: Vec<QueueConfig>,
}

impl PartitionConfig {
    pub const DEFAULT_NAME: &str = "default";

    pub fn new(name: &str, declared: Vec<QueueConfig>) -> Self {
        Self::with_placement(name, declared, Vec::new())
    }

    /// Adds the parents that the queues and the rules imply, and `root.default` if root has no
    /// child. A queue that a rule creates queues under gets an empty template if it has none.
    pub fn with_placement(
        name: &str,
        mut declared: Vec<QueueConfig>,
        placement: Vec<PlacementRule>,
    ) -> Self {
        for parent in placement.iter().filter_map(PlacementRule::creates_under) {
            let found = declared.iter().position(|queue| queue.path == parent);
            let position = found.unwrap_or_else(|| {
                declared.push(QueueConfig::new(parent.clone()));
                declared.len() - 1
            });
            declared[position].template.get_or_insert_with(|| Arc::new(QueueConfig::new(parent)));
        }
        if declared.iter().all(|queue| queue.path.parent().is_none()) {
            declared.push(QueueConfig::new(QueuePath::default_leaf()));
        }
        let implied: Vec<_> = declared.iter().flat_map(|queue| queue.path.ancestors()).collect();
        declared.extend(implied.into_iter().map(QueueConfig::new));
        // The sort is stable, so a declared queue is kept and its implied duplicate dropped.
        declared.sort_by(|a, b| a.path.cmp(&b.path));
        declared.dedup_by(|later, earlier| later.path == earlier.path);
        let (node_policy, contention, delay, overcommit) = Default::default();
        Self {
            name: name.into(),
            node_policy,
            contention,
            fair_share: FairShare::default(),
            delay,
            overcommit,
            placement,
            queues: declared,
        }
    }

    /// With no rules, an app goes to the queue that it names, or else to `root.default`.
    pub fn placement(&self) -> &[PlacementRule] {
        &self.placement
    }

    /// The whole tree, root first and each queue before its children.
    pub fn queues(&self) -> &[QueueConfig] {
        &self.queues
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(declared: &[&str]) -> Vec<String> {
        let queue = |path: &&str| QueueConfig::new(QueuePath::new(path));
        let partition = PartitionConfig::new("p", declared.iter().map(queue).collect());
        let path = |queue: &QueueConfig| queue.path.to_string();
        partition.queues().iter().map(path).collect()
    }

    #[test]
    fn with_no_queue_declared_there_is_a_default_one() {
        assert_eq!(paths(&[]), ["root", "root.default"]);
        assert_eq!(paths(&["root"]), ["root", "root.default"]);
    }

    #[test]
    fn parents_are_implied_and_come_before_their_children() {
        assert_eq!(paths(&["root.a-b", "Root.A.x"]), ["root", "root.a", "root.a.x", "root.a-b"]);
    }
}
