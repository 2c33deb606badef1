//! Checks each command against the names and states known so far, so that it is taken whole or not
//! at all before any actor hears of it. What it takes is staged for the next step.

mod apps;
mod nodes;
mod queues;
mod shapes;
mod staged;
mod tasks;

use std::sync::Arc;

pub use apps::ENDED_APPS_KEPT;
pub(crate) use staged::Staged;
pub use tasks::TASKS_PER_APP_MAX;

use self::apps::Apps;
use self::nodes::Nodes;
use self::queues::Queues;
use self::shapes::Shapes;
use crate::model::{App, Command, Config, Fault, QueueId, QueuePath, Receipt, Refusal, Time};

/// A partition's position in the configuration.
pub(crate) type PartitionNumber = usize;

#[derive(Debug)]
pub(crate) struct Registry {
    partitions: Vec<(Arc<str>, Queues)>,
    nodes: Nodes,
    apps: Apps,
    shapes: Shapes,
    pub staged: Staged,
}

impl Registry {
    pub fn new(config: &Config) -> Self {
        let partitions = config.partitions.iter();
        Self {
            partitions: partitions
                .map(|p| (Arc::clone(&p.name), Queues::new(p.queues())))
                .collect(),
            nodes: Nodes::new(config.device_kinds),
            apps: Apps::default(),
            shapes: Shapes::new(config.device_kinds),
            staged: Staged::default(),
        }
    }

    pub fn execute(&mut self, command: Command, now: Time) -> Result<Receipt, Refusal> {
        let adds_or_ends_tasks =
            matches!(command, Command::Submit(_) | Command::AddTasks(_) | Command::Report(_));
        let single = |result: Result<(), Fault>| {
            result.map(|()| Receipt::default()).map_err(|fault| fault.at(0))
        };
        let receipt = match command {
            Command::AddNodes(requests) => self.add_nodes(requests),
            Command::ResizeNode { node, capacity } => single(self.resize_node(&node, capacity)),
            Command::DrainNode { node, drained } => single(self.drain_node(&node, drained)),
            Command::RemoveNode(node) => single(self.remove_node(&node)),
            Command::Submit(requests) => self.submit(requests, now),
            Command::AddTasks(requests) => self.add_tasks(requests),
            Command::Close(app) => single(self.close(&app)),
            Command::Cancel { app, managed } => single(self.cancel(&app, managed)),
            Command::Report(ends) => self.report(ends),
        }?;
        self.staged.needs_calm |= !adds_or_ends_tasks;
        Ok(receipt)
    }

    pub fn leaves(
        &self,
        partition: PartitionNumber,
    ) -> impl Iterator<Item = (QueueId, &QueuePath)> {
        self.partitions[partition].1.leaves()
    }

    /// An app that has not ended.
    pub fn live_app(&self, name: &str) -> Option<(PartitionNumber, &Arc<App>)> {
        let entry = &self.apps[self.apps.find(name).ok()?];
        entry.is_live().then_some((entry.partition, &entry.app))
    }

    fn partition(&self, name: &Arc<str>) -> Result<PartitionNumber, Fault> {
        let found = self.partitions.iter().position(|(known, _)| known == name);
        found.ok_or_else(|| Fault::UnknownPartition(Arc::clone(name)))
    }
}
