//! Which partition a command concerns, and how much work it brings, before it is checked.

use std::sync::Arc;

use super::{PartitionNumber, Registry};
use crate::model::Command;

/// A new app or node starts an actor, which costs about as much as this many tasks.
pub(crate) const NEW_ACTOR_SIZE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Footprint {
    /// `None` unless all of it is known to be for one partition of several.
    pub partition: Option<PartitionNumber>,
    /// In tasks that are added or ended one by one.
    pub size: usize,
}

impl Registry {
    pub fn has_several_partitions(&self) -> bool {
        self.numbers.len() > 1
    }

    pub fn footprint(&self, commands: &[Command]) -> Footprint {
        let partitions = commands.iter().map(|command| self.partition_of(command));
        let partition = if self.has_several_partitions() { common(partitions) } else { None };
        Footprint { partition, size: commands.iter().map(size_of_command).sum() }
    }

    fn partition_of(&self, command: &Command) -> Option<PartitionNumber> {
        let named = |name: &Arc<str>| self.partition(name).ok();
        let of_app = |name: &str| Some(self.apps[self.apps.find(name).ok()?].partition);
        match command {
            Command::AddNodes(nodes) => common(nodes.iter().map(|node| named(&node.partition))),
            Command::ChangeAvailability { nodes, .. } => {
                common(nodes.iter().map(|node| named(&self.nodes.named(node)?.partition)))
            }
            // A dependency may be on an app of another partition, whose submission it must not pass.
            Command::Submit(apps) if apps.iter().any(|app| !app.after.is_empty()) => None,
            Command::Submit(apps) => common(apps.iter().map(|app| named(&app.partition))),
            Command::AddTasks(requests) => common(requests.iter().map(|tasks| of_app(&tasks.app))),
            Command::Report(ends) => common(ends.iter().map(|end| of_app(&end.app))),
            Command::Close(app) | Command::Cancel { app, .. } | Command::Suspend { app, .. } => {
                of_app(app)
            }
            Command::CancelTask { app, .. } => of_app(app),
            Command::Update(update) => of_app(&update.app),
            Command::Requeue(requeue) => of_app(&requeue.app),
            Command::Rerun(rerun) => named(&rerun.app.request.partition),
            Command::ForApps(_, command) => self.partition_of(command),
            Command::ResizeNode { node, .. }
            | Command::DescribeDevices { node, .. }
            | Command::DrainNode { node, .. }
            | Command::SuspendNode { node, .. }
            | Command::ExtendTimeLimits { node, .. }
            | Command::SetNodeAside { node, .. }
            | Command::RemoveNode(node) => named(&self.nodes.named(node)?.partition),
            _ => None,
        }
    }
}

fn size_of_command(command: &Command) -> usize {
    match command {
        Command::AddNodes(nodes) => nodes.len() * NEW_ACTOR_SIZE,
        Command::Submit(apps) => apps.iter().map(|app| NEW_ACTOR_SIZE + app.after.len()).sum(),
        Command::AddTasks(requests) => requests.len(),
        Command::Report(ends) => ends.len(),
        Command::ChangeAvailability { nodes, .. } => nodes.len(),
        Command::ForApps(_, command) => size_of_command(command),
        _ => 1,
    }
}

/// The one partition that they all are.
fn common(mut all: impl Iterator<Item = Option<PartitionNumber>>) -> Option<PartitionNumber> {
    let first = all.next()??;
    all.all(|other| other == Some(first)).then_some(first)
}
