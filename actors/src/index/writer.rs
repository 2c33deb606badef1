//! Changes to nodes. Any number of writers may race on one node.

use std::sync::Arc;

use super::node_index::NodeIndex;
use super::records::{Filing, Head};
use super::slots::SlotId;
use crate::model::{Demand, Device, Inventory, NodeId, NodeResources, ResourceSet, Resources};

/// On an absent node, everything but [`Writer::insert`] does nothing. After a change that may free
/// resources, tell the finder through [`Finder::freed`](super::Finder::freed).
#[derive(Debug)]
pub struct Writer {
    index: Arc<NodeIndex>,
    spare: SlotId,
}

impl Writer {
    pub(super) fn new(index: Arc<NodeIndex>) -> Self {
        Self { spare: index.records.slots.take(), index }
    }

    /// Adds a node, in place of any with the same id.
    ///
    /// # Panics
    /// If the id is not below [`NODES_MAX`](super::NODES_MAX).
    pub fn insert(&mut self, node: NodeId, resources: NodeResources) {
        self.index.grow_to_hold(node);
        self.overwrite(node, Some(&resources));
    }

    pub fn remove(&mut self, node: NodeId) {
        if self.index.records.head(node).filing() != Filing::Absent {
            self.overwrite(node, None);
        }
    }

    /// Gives back what a claim booked.
    pub fn release(&mut self, node: NodeId, demand: &Demand, devices: &[Device]) {
        self.change(node, |resources| resources.give(demand, devices));
    }

    /// Sets the capacity, and keeps what is in use.
    pub fn resize(&mut self, node: NodeId, capacity: Resources, device_kinds: ResourceSet) {
        self.change(node, |resources| resources.resize(capacity, device_kinds));
    }

    /// Says what the described devices are, and keeps what is in use.
    pub fn describe(&mut self, node: NodeId, inventory: Inventory) {
        self.change(node, |resources| resources.describe(inventory));
    }

    /// A closed node keeps its tasks and takes no more.
    pub fn set_open(&mut self, node: NodeId, open: bool) {
        self.change(node, |resources| resources.set_open(open));
    }

    /// Files every node by another policy. Searches from before must be thrown away. A write that
    /// races with this may leave its node filed by the old policy until its next change.
    pub fn reorder(&mut self, bucket_of: fn(&NodeResources) -> usize) {
        self.index.bucket_of.store(bucket_of);
        (0..self.index.records.id_bound() as u32)
            .for_each(|node| self.change(NodeId(node), |_| {}));
    }

    pub(super) fn index(&self) -> &NodeIndex {
        &self.index
    }

    /// Applies `edit` to the node's resources atomically, running it again if another writer got in first.
    /// If the node is absent or `edit` gives `None`, nothing changes. Otherwise `resources` is left
    /// holding what was written.
    pub(super) fn update<T>(
        &mut self,
        node: NodeId,
        resources: &mut NodeResources,
        mut edit: impl FnMut(&mut NodeResources) -> Option<T>,
    ) -> Option<(Head, T)> {
        loop {
            let seen = self.index.records.read(node, resources)?;
            let outcome = edit(resources)?;
            if let Some(head) = self.index.publish(node, seen, Some(resources), &mut self.spare) {
                return Some((head, outcome));
            }
        }
    }

    fn change(&mut self, node: NodeId, edit: impl Fn(&mut NodeResources)) {
        self.update(node, &mut NodeResources::default(), |resources| {
            edit(resources);
            Some(())
        });
    }

    fn overwrite(&mut self, node: NodeId, resources: Option<&NodeResources>) {
        let Self { index, spare } = self;
        while index.publish(node, index.records.head(node), resources, spare).is_none() {}
    }
}

/// Another writer to the same index.
impl Clone for Writer {
    fn clone(&self) -> Self {
        self.index.writer()
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.index.records.slots.give_back(self.spare);
    }
}
