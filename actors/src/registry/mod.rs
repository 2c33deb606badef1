//! Checks each command against the names and states known so far, so that it is taken whole or not
//! at all before any actor hears of it. What it takes is staged for the next step.

mod apps;
mod dependencies;
mod external;
mod footprint;
mod nodes;
mod open_gangs;
mod reload;
mod replay;
mod requeue;
mod rerun;
mod shapes;
mod staged;
mod superseded;
mod tasks;
mod updates;
mod user_limits;

use std::sync::Arc;

pub(crate) use footprint::{Footprint, NEW_ACTOR_SIZE};
pub(crate) use replay::{Handover, Replay};
pub(crate) use staged::Staged;
pub use tasks::TASKS_PER_APP_MAX;
#[cfg(test)]
pub(crate) use user_limits::STORED_BYTES_MAX;
pub use user_limits::bytes_of;

use self::apps::Apps;
use self::dependencies::Dependencies;
use self::nodes::Nodes;
use self::shapes::Shapes;
use crate::model::{
    App, AvailabilityChange, Command, Config, Fault, QueueId, QueuePath, Receipt, Refusal, Time,
};
use crate::queue::QueueHierarchy;

/// Partitions are numbered as they first appear in a configuration.
pub(crate) type PartitionNumber = usize;

#[derive(Clone, Debug, Default)]
pub(crate) struct Registry {
    partitions: Vec<QueueHierarchy>,
    /// The partitions of the present configuration.
    numbers: Vec<(Arc<str>, PartitionNumber)>,
    nodes: Nodes,
    apps: Apps,
    dependencies: Dependencies,
    /// A part of [`Work`](crate::model::Work).
    pub dependencies_settled: u64,
    shapes: Shapes,
    config: Arc<Config>,
    pub staged: Staged,
}

impl Registry {
    pub fn new(config: Config) -> Self {
        let mut registry = Self::default();
        registry.configure(Arc::new(config));
        registry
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
            Command::DescribeDevices { node, inventory } => {
                single(self.describe_devices(&node, inventory))
            }
            Command::DrainNode { node, drained } => {
                let change = if drained {
                    AvailabilityChange::Drain(Arc::default())
                } else {
                    AvailabilityChange::Undrain
                };
                self.change_availability(&[node], &change, now)
            }
            Command::ChangeAvailability { nodes, change } => {
                self.change_availability(&nodes, &change, now)
            }
            Command::SuspendNode { node, suspended } => single(self.suspend_node(&node, suspended)),
            Command::ExtendTimeLimits { node, pauses } => {
                single(self.extend_time_limits(&node, pauses))
            }
            Command::SetNodeAside { node, scope, set_aside } => {
                single(self.set_node_aside(&node, scope, set_aside))
            }
            Command::RemoveNode(node) => single(self.remove_node(&node)),
            Command::Submit(requests) => self.submit(requests, now),
            Command::AddTasks(requests) => self.add_tasks(requests, now),
            Command::Close(app) => single(self.close(&app)),
            Command::Cancel { app, managed } => single(self.cancel(&app, managed)),
            Command::Suspend { app, suspended } => single(self.suspend(&app, suspended, now)),
            Command::Report(ends) => self.report(ends),
            Command::CancelTask { app, task, managed } => {
                single(self.cancel_task(&app, task, managed))
            }
            Command::Update(_) | Command::Requeue(_) => {
                unreachable!("the engine takes these, since it asks the actors")
            }
            Command::Rerun(request) => self.rerun(*request, now).map_err(|fault| fault.at(0)),
            Command::ForApps(apps, command) => {
                self.check_names(&apps)?;
                return self.execute(*command, now);
            }
            Command::Measure(measurements) => self.measure(measurements),
            Command::Adopt(running) => self.adopt(*running, now).map_err(|fault| fault.at(0)),
            Command::Drop { app, task } => single(self.drop_task(&app, task)),
            Command::SetGang(gang) => single(self.set_gang(*gang, now)),
            Command::AddMember(member) => {
                self.add_member(*member, now).map_err(|fault| fault.at(0))
            }
            Command::EndGang(app) => single(self.end_gang(&app)),
            Command::SetCoOwners { app, users } => single(self.set_co_owners(&app, users)),
            Command::Protect { app, task, protection } => {
                single(self.protect(&app, task, protection))
            }
            Command::ExpectEnd { app, task, node, at } => {
                single(self.expect_end(&app, task, node, at))
            }
            Command::SetDisruptionBudget { partition, budget, allowed } => {
                single(self.set_disruption_budget(&partition, budget, allowed))
            }
            Command::SetNamespaceQuotas { partition, quotas } => {
                single(self.set_namespace_quotas(&partition, quotas))
            }
            Command::RestoreMeters { partition, readings } => {
                single(self.restore_meters(&partition, readings))
            }
            Command::Reload(config) => single(self.reload(*config)),
        }?;
        self.staged.needs_exclusive |= !adds_or_ends_tasks;
        Ok(receipt)
    }

    /// Refuses if the name of one of these apps has passed to another.
    pub fn check_names(&self, apps: &[Arc<App>]) -> Result<(), Refusal> {
        let is_gone = |app: &Arc<App>| {
            !self.apps.find(app.name()).is_ok_and(|slot| self.apps[slot].app.id == app.id)
        };
        match apps.iter().position(is_gone) {
            Some(entry) => Err(Fault::UnknownApp(apps[entry].name().clone()).at(entry)),
            None => Ok(()),
        }
    }

    /// An app that has not ended.
    pub fn live_app(&self, name: &str) -> Option<(PartitionNumber, &Arc<App>)> {
        let entry = &self.apps[self.apps.find(name).ok()?];
        entry.is_live().then_some((entry.partition, &entry.app))
    }

    pub fn round_size(&self) -> usize {
        self.config.tuning.round_size
    }

    pub fn configured_partitions(&self) -> &[(Arc<str>, PartitionNumber)] {
        &self.numbers
    }

    pub fn partition_name(&self, partition: PartitionNumber) -> &Arc<str> {
        self.partitions[partition].partition()
    }

    pub fn queue_path(&self, partition: PartitionNumber, queue: QueueId) -> &QueuePath {
        &self.partitions[partition].config(queue).path
    }

    fn partition(&self, name: &Arc<str>) -> Result<PartitionNumber, Fault> {
        let found = self.numbers.iter().find(|(known, _)| known == name).map(|&(_, number)| number);
        found.ok_or_else(|| Fault::UnknownPartition(Arc::clone(name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{AppId, AppRequest, Identity};

    #[test]
    fn a_command_for_an_earlier_app_of_the_same_name_is_refused() {
        let mut registry = Registry::new(Config::default());
        let owner = Arc::new(Identity { user: "ann".into(), groups: Vec::new() });
        let request = AppRequest { open: true, ..AppRequest::new("a".into(), owner, Vec::new()) };
        registry.execute(Command::Submit(vec![request.clone()]), Time::ZERO).unwrap();
        let app = registry.live_app("a").unwrap().1.clone();
        let other = App { id: AppId(app.id.0 + 1), request, queue: app.queue.clone(), ..*app };
        let mut close = |app| {
            let command = Command::ForApps(vec![app], Box::new(Command::Close("a".into())));
            registry.execute(command, Time::ZERO)
        };
        assert_eq!(close(other.into()), Err(Fault::UnknownApp("a".into()).at(0)));
        assert!(close(app).is_ok());
    }
}
