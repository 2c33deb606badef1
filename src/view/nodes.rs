//! The present nodes in order of joining, and each partition's totals.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use allotter_actors::model::{
    Allocation, Node, NodeRequest, RESOURCES_MAX, ResourceId, Resources, UNLIMITED,
};
use rustc_hash::FxHashMap;

use super::Page;

#[derive(Clone, Debug)]
pub struct NodeEntry {
    pub node: Arc<Node>,
    pub capacity: Resources,
    pub used: Resources,
    pub running: u32,
    pub drained: bool,
    joined: u64,
}

impl NodeEntry {
    /// The request that would add it as it is now.
    pub fn as_request(&self) -> NodeRequest {
        let Node { name, partition, labels, runs_commands, .. } = &*self.node;
        NodeRequest {
            name: name.clone(),
            partition: partition.clone(),
            capacity: self.capacity,
            labels: labels.clone(),
            runs_commands: *runs_commands,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct PartitionTotals {
    pub open: u64,
    pub drained: u64,
    /// Wide, so that unlimited amounts can be taken out again.
    capacity: [i128; RESOURCES_MAX],
}

impl PartitionTotals {
    pub fn capacity(&self) -> Resources {
        let total = |id: ResourceId| i64::try_from(self.capacity[id.index()]).unwrap_or(UNLIMITED);
        ResourceId::all().map(|resource| (resource, total(resource))).collect()
    }

    fn count(&mut self, node: &NodeEntry, sign: i64) {
        let nodes = if node.drained { &mut self.drained } else { &mut self.open };
        *nodes = nodes.strict_add_signed(sign);
        for (resource, amount) in node.capacity.iter() {
            self.capacity[resource.index()] += i128::from(sign) * i128::from(amount);
        }
    }
}

/// Tells a node from a later one that took its name and id while its releases were still to come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Address(usize);

impl Address {
    fn of(node: &Arc<Node>) -> Self {
        Self(Arc::as_ptr(node).addr())
    }
}

#[derive(Debug, Default)]
pub struct Nodes {
    entries: FxHashMap<Address, Box<NodeEntry>>,
    by_name: HashMap<Arc<str>, Address>,
    by_joining: BTreeMap<u64, Address>,
    joined: u64,
    partitions: BTreeMap<Arc<str>, PartitionTotals>,
}

impl Nodes {
    pub fn named(&self, name: &str) -> Option<&NodeEntry> {
        self.entries.get(self.by_name.get(name)?).map(Box::as_ref)
    }

    pub fn page(&self, from: u64, limit: usize) -> Page<NodeEntry> {
        let keyed = |(&key, address)| (key, NodeEntry::clone(&self.entries[address]));
        Page::take(self.by_joining.range(from..).map(keyed), limit)
    }

    pub fn totals(&self, partition: &str) -> PartitionTotals {
        self.partitions.get(partition).cloned().unwrap_or_default()
    }

    pub(super) fn change(&mut self, node: Arc<Node>, capacity: Resources, drained: bool) {
        let address = Address::of(&node);
        let totals = self.partitions.entry(node.partition.clone()).or_default();
        if let Some(entry) = self.entries.get_mut(&address) {
            totals.count(entry, -1);
            (entry.capacity, entry.drained) = (capacity, drained);
            return totals.count(entry, 1);
        }
        self.joined += 1;
        self.by_joining.insert(self.joined, address);
        self.by_name.insert(node.name.clone(), address);
        let (used, joined) = (Resources::ZERO, self.joined);
        let entry = NodeEntry { node, capacity, used, running: 0, drained, joined };
        totals.count(&entry, 1);
        self.entries.insert(address, Box::new(entry));
    }

    pub(super) fn remove(&mut self, node: &Arc<Node>) {
        let address = Address::of(node);
        let Some(entry) = self.entries.remove(&address) else { return };
        self.by_joining.remove(&entry.joined);
        if self.by_name.get(&node.name) == Some(&address) {
            self.by_name.remove(&node.name);
        }
        self.partitions.entry(node.partition.clone()).or_default().count(&entry, -1);
    }

    pub(super) fn charge(&mut self, allocation: &Allocation) {
        if let Some(entry) = self.entries.get_mut(&Address::of(&allocation.node)) {
            entry.running += 1;
            allocation.shape.demand.add_to(&mut entry.used);
        }
    }

    pub(super) fn credit(&mut self, allocation: &Allocation) {
        if let Some(entry) = self.entries.get_mut(&Address::of(&allocation.node)) {
            entry.running -= 1;
            allocation.shape.demand.take_from(&mut entry.used);
        }
    }
}
