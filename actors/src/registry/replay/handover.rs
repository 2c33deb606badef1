//! What the actors must be told to carry on from where the records end.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Replay, contradiction};
use crate::messages::{Adoption, Instruction, PartitionChange, RecoveredQueue};
use crate::model::{
    Event, NodeId, QueueId, QueueOrigin, QueuePath, Reading, Resources, Seq, Time, WHOLE_DEVICE,
};
use crate::recovery::RecoveryError;
use crate::registry::{PartitionNumber, Staged};

/// Its parts reach the actors in the order of the fields, each once the last has settled.
pub(crate) struct Handover {
    /// Its events replay the stored history, for readers that start empty.
    pub setting: Staged,
    pub recovered_queues: Vec<(PartitionNumber, QueueId, Arc<str>, QueuePath, RecoveredQueue)>,
    /// Those of the partitions that are still configured.
    pub readings: Vec<(PartitionNumber, Vec<Reading>)>,
    pub adoptions: Vec<(PartitionNumber, Adoption)>,
    /// Its events are new, and are stored: the queues as they now are.
    pub resumption: Staged,
    pub last: Seq,
    pub latest: Time,
}

impl Replay<'_> {
    pub fn finish(mut self) -> Result<Handover, RecoveryError> {
        let registry = &mut *self.registry;
        if let Some(name) =
            registry.partition_in_use_beyond(|name| registry.partition(name).is_ok())
        {
            return Err(RecoveryError::PartitionInUse(name));
        }
        let mut resumption = Staged::default();
        self.announce_queues(&mut resumption);
        let readings = std::mem::take(&mut self.readings).into_iter().filter_map(|(name, all)| {
            Some((self.registry.partition(&name).ok()?, all.into_values().collect()))
        });
        let readings = readings.collect();
        let uses = self.uses()?;
        let registry = &mut *self.registry;
        let Staged { events, config, new_partitions, mut partition_changes, .. } =
            std::mem::take(&mut registry.staged);
        // The nodes join again as they now are, and an id may have been another node's before.
        partition_changes.retain(|(_, change)| {
            !matches!(change, PartitionChange::Drain { .. } | PartitionChange::Maintenance { .. })
        });
        let mut setting = Staged::default();
        (setting.events, setting.config, setting.new_partitions, setting.partition_changes) =
            (events, config, new_partitions, partition_changes);
        registry.nodes.rejoin(&uses, &mut setting);

        let mut recovered_queues: FxHashMap<_, RecoveredQueue> = FxHashMap::default();
        for ((partition, path), lengths) in self.lengths {
            if let Some(queue) = registry.partitions[partition].find(&path) {
                recovered_queues.entry((partition, queue)).or_default().lengths = lengths;
            }
        }
        let mut histories: Vec<_> = self.histories.into_iter().collect();
        histories.sort_unstable_by_key(|&(id, _)| id);
        let mut adoptions = Vec::new();
        for (id, history) in histories {
            let entry = &registry.apps[self.slots[&id]];
            let recovered =
                recovered_queues.entry((entry.partition, entry.app.queue_id)).or_default();
            recovered.predicted.push((id, history.predicted));
            if history.eligibility_changed_at.is_some() || !entry.app.request.starts_eligible() {
                let instruction = Instruction::SetEligible(entry.is_eligible());
                resumption.instruct(entry.partition, id, instruction);
            }
            if let Some(earlier) = history.earlier.clone() {
                setting.instruct(entry.partition, id, Instruction::Inherit(earlier));
            }
            let (life, adoption, resumed) = history.hand_over(entry);
            setting.new_apps.push((entry.partition, Arc::clone(&entry.app)));
            setting.instruct(entry.partition, id, Instruction::Restore(Box::new(life)));
            adoptions.extend((!adoption.tasks.is_empty()).then_some((entry.partition, adoption)));
            resumption.instruct(entry.partition, id, Instruction::Resume(Box::new(resumed)));
        }
        let address = |((partition, queue), recovered): ((PartitionNumber, QueueId), _)| {
            let queues = &registry.partitions[partition];
            (
                partition,
                queue,
                Arc::clone(queues.partition()),
                queues.config(queue).path.clone(),
                recovered,
            )
        };
        let recovered_queues = recovered_queues.into_iter().map(address).collect();
        Ok(Handover {
            setting,
            recovered_queues,
            readings,
            adoptions,
            resumption,
            last: self.last,
            latest: self.latest,
        })
    }

    /// Draining queues get back the limits that they had.
    fn announce_queues(&mut self, announced: &mut Staged) {
        for (partition, queues) in self.registry.partitions.iter_mut().enumerate() {
            for (config, origin) in queues.all() {
                let former = self
                    .former_queues
                    .remove(&(Arc::clone(queues.partition()), config.path.clone()));
                let config = former.filter(|_| origin == QueueOrigin::Draining).unwrap_or(config);
                queues.set(config, origin);
            }
            announced.queue_changes(partition, queues);
        }
        let gone = self
            .former_queues
            .drain()
            .map(|((partition, queue), _)| Event::QueueRemoved { partition, queue });
        announced.events.extend(gone);
        // The new limits reach the accounts as after a reload.
        self.registry.staged.partition_changes.append(&mut announced.partition_changes);
        self.registry.announce_rules();
    }

    /// For each node with tasks, what they use, with devices counted up to the last that is in use.
    fn uses(&self) -> Result<FxHashMap<(PartitionNumber, NodeId), Resources>, RecoveryError> {
        let mut uses: FxHashMap<_, (Resources, Resources)> = FxHashMap::default();
        for (app, history) in &self.histories {
            let partition = self.registry.apps[self.slots[app]].partition;
            for task in history.running() {
                let is_there = self
                    .registry
                    .nodes
                    .named(&task.node.name)
                    .is_some_and(|node| Arc::ptr_eq(node, &task.node));
                let kinds = task.shape.demand.devices();
                if !is_there || task.devices.iter().any(|device| !kinds.contains(device.resource)) {
                    return Err(contradiction((
                        "runs on a node or device that is gone",
                        task.app.name(),
                        task.task,
                    )));
                }
                let (used, reach) = uses.entry((partition, task.node.id)).or_default();
                (!task.is_opportunistic()).then(|| task.shape.demand.add_to(used));
                for device in &task.devices {
                    let end = (i64::from(device.number) + 1) * WHOLE_DEVICE;
                    reach[device.resource] = reach[device.resource].max(end);
                }
            }
        }
        Ok(uses.into_iter().map(|(node, (used, reach))| (node, used.max_each(&reach))).collect())
    }
}
