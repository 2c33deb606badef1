//! Nodes, as they are asked for and as the scheduler knows them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{NodeId, Resources};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeRequest {
    /// Unique across partitions.
    pub name: Arc<str>,
    pub partition: Arc<str>,
    /// Devices are whole, and `slots` is [`UNLIMITED`](super::UNLIMITED) unless the node bounds it.
    pub capacity: Resources,
    pub labels: BTreeMap<String, String>,
    /// Whether an agent runs commands here. If not, an outside resource manager looks after it.
    pub runs_commands: bool,
    /// Whether it takes opportunistic tasks.
    pub overcommit: bool,
}

/// Marks a node that takes only the tasks which ask to go there. Its capacity counts as a drained node's does.
pub const CORDONED_LABEL: &str = "node:cordoned";

/// The key by which a selector tests a node's name. No node needs to carry it as a label.
pub const NODE_NAME_LABEL: &str = "node:name";

/// What stays the same about a node from joining to leaving.
#[derive(Debug)]
// Keeps its id next to its reference count, since every placement reads the one and writes the other.
#[repr(C)]
pub struct Node {
    pub id: NodeId,
    pub runs_commands: bool,
    pub overcommit: bool,
    pub name: Arc<str>,
    pub partition: Arc<str>,
    pub labels: BTreeMap<String, String>,
}

/// The ranks that a node policy may give to nodes: one for empty nodes, and 256 for degrees of load.
pub const BUCKETS: usize = 257;

impl Node {
    /// For a node that may have left, and of which only the name is known.
    pub fn stand_in(name: Arc<str>, partition: Arc<str>, runs_commands: bool) -> Self {
        let (id, labels) = (NodeId(u32::MAX), Default::default());
        Self { id, name, partition, labels, runs_commands, overcommit: true }
    }
}
