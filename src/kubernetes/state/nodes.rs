//! Keeps the scheduler's nodes in step with the cluster's.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use allotter_actors::model::{
    Command, Inventory, NodeRequest, PartitionConfig, ResourceId, Resources,
};

use super::batch::{Batch, Subject};
use super::pods::Pods;
use crate::kubernetes::cache::ClusterCache;
use crate::kubernetes::objects::{Name, Opportunistic};
use crate::kubernetes::translate::Translator;

#[derive(Debug, Default)]
pub struct Nodes {
    /// The nodes that the scheduler has, with their capacities.
    registered: HashMap<Name, Resources>,
    /// The nodes that the next batch reconciles, each with whether its labels have changed.
    dirty: BTreeMap<Name, bool>,
    /// What the scheduler has been told of nodes' devices.
    described: HashMap<Name, Inventory>,
    /// The nodes whose devices the next batch compares with that.
    undescribed: BTreeSet<Name>,
}

/// The nodes whose capacity a batch changes.
pub type Resized = Vec<Name>;

impl Nodes {
    pub fn capacity(&self, node: &Name) -> Option<&Resources> {
        self.registered.get(node)
    }

    pub fn any_dirty(&self) -> bool {
        !self.dirty.is_empty() || !self.undescribed.is_empty()
    }

    pub fn mark_dirty(&mut self, node: Name, is_relabelled: bool) {
        *self.dirty.entry(node).or_default() |= is_relabelled;
    }

    /// Has the scheduler try waiting tasks on the node again, since more of its devices are known to match.
    pub fn describe_again(&mut self, node: &Name, batch: &mut Batch) {
        if let Some(&inventory) = self.described.get(node) {
            batch.push(Command::DescribeDevices { node: node.clone(), inventory });
        }
    }

    /// Tells the scheduler of the devices that have changed, or been withheld or freed.
    pub fn describe_devices(
        &mut self,
        cache: &mut ClusterCache,
        translator: &Translator,
        batch: &mut Batch,
    ) {
        self.undescribed.extend(cache.devices.take_dirty_nodes());
        let nodes = std::mem::take(&mut self.undescribed);
        let Ok(resource) = translator.resources().claimed_devices() else { return };
        for node in nodes.into_iter().filter(|node| self.registered.contains_key(node)) {
            let Some(inventory) = cache.devices.on_node(&node, resource) else { continue };
            if self.described.insert(node.clone(), inventory) != Some(inventory) {
                batch.push(Command::DescribeDevices { node, inventory });
            }
        }
    }

    pub fn refused(&mut self, node: &Name) {
        self.registered.remove(node);
        self.described.remove(node);
    }

    /// A node's labels are fixed in the scheduler, so a relabelled node is removed and added again.
    pub fn reconcile(
        &mut self,
        cache: &mut ClusterCache,
        translator: &Translator,
        pods: &mut Pods,
        batch: &mut Batch,
    ) -> Resized {
        let mut resized = Vec::new();
        for (name, is_relabelled) in std::mem::take(&mut self.dirty) {
            let node = cache.nodes.get(&name);
            let offered =
                node.map(|it| [&it.allocatable[..], &cache.claimed_amounts(&name)].concat());
            let capacity = offered.map(|offered| translator.resources().capacity(&offered));
            self.undescribed.insert(name.clone());
            let before = match capacity {
                Some(capacity) => self.registered.insert(name.clone(), capacity),
                None => self.registered.remove(&name),
            };
            let on_node: Vec<_> = pods.on_node(&name).cloned().collect();
            if let (Some(before), Some(capacity), false) = (before, capacity, is_relabelled) {
                if before != capacity {
                    batch.push(Command::ResizeNode { node: name.clone(), capacity });
                    pods.mark_all_dirty(&on_node);
                    resized.push(name);
                }
                continue;
            }
            self.described.remove(&name);
            for uid in &on_node {
                pods.resubmit(uid, cache);
            }
            if before.is_some() {
                batch.push(Command::RemoveNode(name.clone()));
            }
            if let Some(capacity) = capacity {
                let request = NodeRequest {
                    name: name.clone(),
                    partition: PartitionConfig::DEFAULT_NAME.into(),
                    capacity,
                    labels: cache.nodes[&name].labels.clone(),
                    runs_commands: false,
                    overcommit: true,
                };
                batch.push_for(Subject::Node(name), Command::AddNodes(vec![request]));
            }
        }
        self.describe_devices(cache, translator, batch);
        resized
    }

    /// Whether the node has capacity for its pods. Another scheduler may have filled it.
    pub fn fits_its_pods(&self, node: &Name, pods: &Pods, translator: &Translator) -> bool {
        let on_node = pods.on_node(node).filter_map(|uid| pods.get(uid));
        let used = on_node.fold(Resources::ZERO, |used, state| {
            let template = &state.pod.template;
            let request = match template.opportunistic {
                Opportunistic::Yes => Resources::ZERO,
                _ => translator.resources().counted(&template.request),
            };
            used.saturating_add(&request.with(ResourceId::SLOTS, 1))
        });
        let capacity = self.capacity(node).unwrap_or(&Resources::ZERO);
        used.iter().all(|(id, amount)| amount <= capacity[id])
    }
}
