//! Why an app's next task waits. The edges put it into words.

use super::{QueuePath, RESOURCES_MAX, ResourceId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Blocker {
    /// The task would take this queue, its leaf or an ancestor, past its maximum.
    QueueMax { queue: QueuePath, resource: ResourceId, asked: i64, used: i64, max: i64 },
    /// No node fits the task. The census is left out where one question about many apps would
    /// take too long to count.
    NoRoom(Option<NodeCensus>),
}

/// The partition's nodes, each counted under the first test that it fails.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeCensus {
    pub nodes: u32,
    /// Run no commands, where the task has one.
    pub managed: u32,
    /// Run commands, where the task has none.
    pub run_commands: u32,
    pub drained: u32,
    /// By resource index: would lack it even when empty.
    pub too_small: [u32; RESOURCES_MAX],
    /// By resource index: lack it now.
    pub short: [u32; RESOURCES_MAX],
}
