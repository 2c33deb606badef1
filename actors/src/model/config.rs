//! The scheduler's configuration, after an edge has read and checked it.

use std::fmt;
use std::sync::Arc;

use super::{Quota, ResourceId, ResourceSet};

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub tuning: Tuning,
    /// The resources that come as devices.
    pub device_kinds: ResourceSet,
    pub partitions: Vec<PartitionConfig>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            tuning: Tuning::default(),
            device_kinds: ResourceSet::EMPTY.with(ResourceId::GPU),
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
}

impl Default for Tuning {
    fn default() -> Self {
        Self { threads: 1, shard_size: 512, round_size: 16_384 }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NodePolicy {
    /// The least loaded node.
    #[default]
    Spread,
    /// The most loaded node that fits.
    Pack,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PartitionConfig {
    pub name: Arc<str>,
    pub node_policy: NodePolicy,
    queues: Vec<QueueConfig>,
}

impl PartitionConfig {
    pub const DEFAULT_NAME: &str = "default";

    /// Adds the parents that `declared` implies, and `root.default` if root has no child.
    pub fn new(name: &str, mut declared: Vec<QueueConfig>) -> Self {
        if declared.iter().all(|queue| queue.path.parent().is_none()) {
            declared.push(QueueConfig::new(QueuePath::default_leaf()));
        }
        let implied: Vec<_> = declared.iter().flat_map(|queue| queue.path.ancestors()).collect();
        declared.extend(implied.into_iter().map(QueueConfig::new));
        // The sort is stable, so a declared queue is kept and its implied twin dropped.
        declared.sort_by(|a, b| a.path.cmp(&b.path));
        declared.dedup_by(|later, earlier| later.path == earlier.path);
        Self { name: name.into(), node_policy: NodePolicy::default(), queues: declared }
    }

    /// The whole tree, root first and each queue before its children.
    pub fn queues(&self) -> &[QueueConfig] {
        &self.queues
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct QueueConfig {
    pub path: QueuePath,
    pub guaranteed: Quota,
    pub max: Quota,
    /// Finite and above zero.
    pub weight: f64,
    pub priority: i32,
}

impl QueueConfig {
    pub fn new(path: QueuePath) -> Self {
        Self { path, guaranteed: Quota::default(), max: Quota::default(), weight: 1.0, priority: 0 }
    }
}

/// A dotted path under `root`, in lower case. Paths sort as a walk of the tree.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct QueuePath(Arc<str>);

impl QueuePath {
    /// Lowers the case, and puts `root.` in front if it is missing.
    pub fn new(path: &str) -> Self {
        let path = path.to_lowercase();
        if path == "root" || path.starts_with("root.") {
            Self(path.into())
        } else {
            Self(format!("root.{path}").into())
        }
    }

    /// Where apps that name no queue go.
    pub fn default_leaf() -> Self {
        Self::new("root.default")
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn parent(&self) -> Option<Self> {
        let (parent, _) = self.0.rsplit_once('.')?;
        Some(Self(parent.into()))
    }

    /// From the parent up to root.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(self.parent(), Self::parent)
    }
}

impl Ord for QueuePath {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.0.split('.').cmp(other.0.split('.'))
    }
}

impl PartialOrd for QueuePath {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for QueuePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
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
