//! Takes a configuration, the first or a later one.

use std::sync::Arc;

use super::Registry;
use crate::messages::PartitionChange;
use crate::model::{Config, Event, Fault, ResourceId};
use crate::queue::QueueHierarchy;

impl Registry {
    pub(super) fn reload(&mut self, config: Config) -> Result<(), Fault> {
        let is_kept =
            |name: &Arc<str>| config.partitions.iter().any(|partition| partition.name == *name);
        if let Some(name) = self.partition_in_use_beyond(is_kept) {
            return Err(Fault::PartitionInUse(name));
        }
        let config = Arc::new(config);
        self.staged.events.push(Event::Reloaded(Arc::clone(&config)));
        self.configure(config);
        Ok(())
    }

    pub(super) fn partition_in_use_beyond(
        &self,
        is_kept: impl Fn(&Arc<str>) -> bool,
    ) -> Option<Arc<str>> {
        let (_, queues) = self.partitions.iter().enumerate().find(|&(number, queues)| {
            !is_kept(queues.partition()) && (queues.has_apps() || self.nodes.any_in(number))
        })?;
        Some(Arc::clone(queues.partition()))
    }

    /// A partition that is left out keeps its number and its idle actor, in case it comes back.
    pub(super) fn configure(&mut self, config: Arc<Config>) {
        self.nodes.device_kinds = config.device_kinds;
        self.shapes.device_kinds = config.device_kinds;
        self.numbers.clear();
        for partition in &config.partitions {
            let known =
                self.partitions.iter().position(|queues| *queues.partition() == partition.name);
            let number = known.unwrap_or_else(|| {
                self.staged.new_partitions.push(partition.clone());
                self.partitions.push(QueueHierarchy::new(Arc::clone(&partition.name)));
                self.partitions.len() - 1
            });
            self.numbers.push((Arc::clone(&partition.name), number));
            self.partitions[number].configure(partition);
            self.staged.queue_changes(number, &mut self.partitions[number]);
        }
        self.staged.config = Some(Arc::clone(&config));
        self.config = config;
        self.announce_rules();
    }

    /// Has each Partition take up the changes to its queues.
    pub(super) fn announce_rules(&mut self) {
        for (partition, &(_, number)) in self.config.partitions.iter().zip(&self.numbers) {
            let rules = PartitionChange::Rules {
                contention: partition.contention,
                node_policy: partition.node_policy,
                delay: partition.delay.clone(),
                fair_share: partition.fair_share,
                calendar: self.config.calendar,
                // A GPU brings its cpu and memory even where GPUs are only counted, as on Kubernetes.
                device_kinds: self.config.device_kinds.with(ResourceId::GPU),
            };
            self.staged.partition_changes.push((number, rules));
        }
    }
}
