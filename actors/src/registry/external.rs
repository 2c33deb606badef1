//! The commands by which a cluster with a life of its own, such as Kubernetes, keeps the scheduler up to date.

use std::sync::Arc;

use super::Registry;
use super::apps::Slot;
use crate::messages::{ExternalTask, Instruction, PartitionChange};
use crate::model::{
    CoOwners, ExternalTaskRequest, Fault, NamespaceQuota, Protection, Reading, Receipt, TaskGroup,
    TaskId, Time,
};

impl Registry {
    pub(super) fn adopt(
        &mut self,
        running: ExternalTaskRequest,
        now: Time,
    ) -> Result<Receipt, Fault> {
        let ExternalTaskRequest { app, node, group, since, gang_group } = running;
        let slot = self.open_slot(&app, 1)?;
        let entry = &self.apps[slot];
        let known =
            self.nodes.named(&node).filter(|node| node.partition == entry.app.request.partition);
        let node = Arc::clone(known.ok_or(Fault::UnknownNode(node))?);
        let task = TaskId(entry.task_count());
        let opportunistic = group.opportunistic && gang_group.is_none();
        let group = TaskGroup { count: 1, min: 1, opportunistic, ..group };
        let shape = self.added_shape(slot, &group);
        let added = self.number(slot, (&group, 1), Arc::clone(&shape));
        let entry = &self.apps[slot];
        let external =
            Box::new(ExternalTask { task, shape, node, since: since.min(now), gang_group });
        self.staged.add_by(entry.partition, &entry.app, (now, added), Instruction::Adopt(external));
        Ok(Receipt { first_tasks: vec![task], ..Receipt::default() })
    }

    pub(super) fn drop_task(&mut self, app: &Arc<str>, task: TaskId) -> Result<(), Fault> {
        let entry = &self.apps[self.slot_with(app, task)?];
        if entry.is_live() {
            self.staged.instruct(entry.partition, entry.app.id, Instruction::Drop(task));
        }
        Ok(())
    }

    pub(super) fn protect(
        &mut self,
        app: &Arc<str>,
        task: TaskId,
        protection: Protection,
    ) -> Result<(), Fault> {
        let entry = &self.apps[self.slot_with(app, task)?];
        let change = PartitionChange::Protect { task: (entry.app.id, task), protection };
        self.staged.partition_changes.push((entry.partition, change));
        Ok(())
    }

    pub(super) fn expect_end(
        &mut self,
        app: &Arc<str>,
        task: TaskId,
        node: Arc<str>,
        at: Time,
    ) -> Result<(), Fault> {
        let entry = &self.apps[self.slot_with(app, task)?];
        let node = self.nodes.named(&node).ok_or(Fault::UnknownNode(node))?.id;
        let change = PartitionChange::ExpectEnd { task: (entry.app.id, task), node, at };
        self.staged.partition_changes.push((entry.partition, change));
        Ok(())
    }

    pub(super) fn set_co_owners(&mut self, app: &str, users: CoOwners) -> Result<(), Fault> {
        let entry = &self.apps[self.apps.find(app)?];
        let change = PartitionChange::CoOwners { app: Arc::clone(&entry.app), users };
        self.staged.partition_changes.push((entry.partition, change));
        Ok(())
    }

    pub(super) fn set_disruption_budget(
        &mut self,
        partition: &Arc<str>,
        budget: Arc<str>,
        allowed: u32,
    ) -> Result<(), Fault> {
        let partition = self.partition(partition)?;
        let change = PartitionChange::DisruptionBudget { budget, allowed };
        self.staged.partition_changes.push((partition, change));
        Ok(())
    }

    pub(super) fn set_namespace_quotas(
        &mut self,
        partition: &Arc<str>,
        quotas: Vec<(Arc<str>, NamespaceQuota)>,
    ) -> Result<(), Fault> {
        let partition = self.partition(partition)?;
        let queues = &mut self.partitions[partition];
        for (namespace, quota) in &quotas {
            let edited = queues.set_namespace_guarantee(namespace, &quota.guaranteed);
            self.staged.queue_changes(partition, queues);
            let changes =
                edited.into_iter().map(|id| (partition, PartitionChange::GuaranteeEdited(id)));
            self.staged.partition_changes.extend(changes);
        }
        self.staged.partition_changes.push((partition, PartitionChange::NamespaceQuotas(quotas)));
        Ok(())
    }

    pub(super) fn restore_meters(
        &mut self,
        partition: &Arc<str>,
        readings: Vec<Reading>,
    ) -> Result<(), Fault> {
        let partition = self.partition(partition)?;
        self.staged.partition_changes.push((partition, PartitionChange::Meters(readings)));
        Ok(())
    }

    pub(super) fn slot_with(&self, app: &Arc<str>, task: TaskId) -> Result<Slot, Fault> {
        let slot = self.apps.find(app)?;
        let has_it = task.0 < self.apps[slot].task_count();
        has_it.then_some(slot).ok_or_else(|| Fault::UnknownTask { app: Arc::clone(app), task })
    }
}
