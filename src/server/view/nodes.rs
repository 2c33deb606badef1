//! The present nodes in order of joining, and each partition's totals.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use allotter_actors::model::{
    Allocation, AppId, Availability, Node, NodeRequest, RESOURCES_MAX, ResourceId, Resources, Seq,
    TaskId, Time, UNLIMITED,
};
use rustc_hash::FxHashMap;

use super::{Page, Sample};

#[derive(Clone, Debug)]
pub struct NodeEntry {
    pub node: Arc<Node>,
    pub capacity: Resources,
    /// The requests of its guaranteed tasks.
    pub used: Resources,
    /// The requests of the node's opportunistic tasks.
    pub lent: Resources,
    /// The node's running tasks, guaranteed and opportunistic.
    pub running: u32,
    pub opportunistic: u32,
    pub availability: Arc<Availability>,
    pub(super) sample: Option<Arc<Sample>>,
    joined: u64,
}

impl NodeEntry {
    /// The request that would add it as it is now.
    pub fn as_request(&self) -> NodeRequest {
        let Node { name, partition, labels, runs_commands, overcommit, .. } = &*self.node;
        NodeRequest {
            name: name.clone(),
            partition: partition.clone(),
            capacity: self.capacity,
            labels: labels.clone(),
            runs_commands: *runs_commands,
            overcommit: *overcommit,
        }
    }

    /// The node's last sample, unless that is stale.
    pub fn sample(&self, now: Time) -> Option<&Arc<Sample>> {
        self.sample.as_ref().filter(|sample| now <= sample.fresh_until)
    }

    pub fn measured_at(&self) -> Option<Time> {
        self.sample.as_ref().map(|sample| sample.at)
    }

    fn usage_of(&mut self, allocation: &Allocation) -> &mut Resources {
        if allocation.is_opportunistic() { &mut self.lent } else { &mut self.used }
    }
}

/// The tasks on a node, by the decision that placed each.
pub(super) type NodeAttempts = FxHashMap<Seq, (AppId, TaskId)>;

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
        let nodes = if node.availability.is_drained() { &mut self.drained } else { &mut self.open };
        *nodes = nodes.strict_add_signed(sign);
        for (resource, amount) in node.capacity.iter() {
            self.capacity[resource.index()] += i128::from(sign) * i128::from(amount);
        }
    }
}

/// Tells a node from a later one that took its name and id while its releases were still to come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct NodeKey(usize);

impl NodeKey {
    fn of(node: &Arc<Node>) -> Self {
        Self(Arc::as_ptr(node).addr())
    }
}

#[derive(Debug, Default)]
pub struct Nodes {
    entries: FxHashMap<NodeKey, Box<(NodeEntry, NodeAttempts)>>,
    by_name: HashMap<Arc<str>, NodeKey>,
    by_joining: BTreeMap<u64, NodeKey>,
    joined: u64,
    partitions: BTreeMap<Arc<str>, PartitionTotals>,
}

impl Nodes {
    pub fn named(&self, name: &str) -> Option<&NodeEntry> {
        self.entries.get(self.by_name.get(name)?).map(|present| &present.0)
    }

    /// Whether the run that this decision placed is on the node.
    pub fn hosts(&self, name: &str, placement: Seq) -> bool {
        self.by_name
            .get(name)
            .is_some_and(|address| self.entries[address].1.contains_key(&placement))
    }

    /// The app of each task on the node.
    pub(super) fn apps_of_runs(&self, name: &str) -> Vec<AppId> {
        let runs = self.by_name.get(name).map(|address| &self.entries[address].1);
        runs.into_iter().flat_map(NodeAttempts::values).map(|&(app, _)| app).collect()
    }

    pub fn page(&self, from: u64, limit: usize) -> Page<NodeEntry> {
        Page::take(self.starting_at(from).map(|(key, entry, _)| (key, entry.clone())), limit)
    }

    pub(super) fn starting_at(
        &self,
        from: u64,
    ) -> impl Iterator<Item = (u64, &NodeEntry, &NodeAttempts)> {
        self.by_joining.range(from..).map(|(&key, address)| {
            let (entry, runs) = &*self.entries[address];
            (key, entry, runs)
        })
    }

    pub fn totals(&self, partition: &str) -> PartitionTotals {
        self.partitions.get(partition).cloned().unwrap_or_default()
    }

    pub(super) fn change(
        &mut self,
        node: Arc<Node>,
        capacity: Resources,
        availability: Arc<Availability>,
    ) {
        let address = NodeKey::of(&node);
        let totals = self.partitions.entry(node.partition.clone()).or_default();
        if let Some((entry, _)) = self.entries.get_mut(&address).map(Box::as_mut) {
            totals.count(entry, -1);
            (entry.capacity, entry.availability) = (capacity, availability);
            return totals.count(entry, 1);
        }
        self.joined += 1;
        self.by_joining.insert(self.joined, address);
        self.by_name.insert(node.name.clone(), address);
        let entry = NodeEntry {
            node,
            capacity,
            used: Resources::ZERO,
            lent: Resources::ZERO,
            running: 0,
            opportunistic: 0,
            availability,
            sample: None,
            joined: self.joined,
        };
        totals.count(&entry, 1);
        self.entries.insert(address, Box::new((entry, NodeAttempts::default())));
    }

    pub(super) fn remove(&mut self, node: &Arc<Node>) {
        let address = NodeKey::of(node);
        let Some((entry, _)) = self.entries.remove(&address).map(|present| *present) else {
            return;
        };
        self.by_joining.remove(&entry.joined);
        if self.by_name.get(&node.name) == Some(&address) {
            self.by_name.remove(&node.name);
        }
        self.partitions.entry(node.partition.clone()).or_default().count(&entry, -1);
    }

    pub(super) fn charge(&mut self, allocation: &Allocation, placement: Seq) {
        if let Some((entry, runs)) = self.host_of(allocation) {
            entry.running += 1;
            entry.opportunistic += u32::from(allocation.is_opportunistic());
            allocation.shape.demand.add_to(entry.usage_of(allocation));
            runs.insert(placement, (allocation.app.id, allocation.task));
        }
    }

    pub(super) fn promote(&mut self, allocation: &Allocation) {
        if let Some((entry, _)) = self.host_of(allocation) {
            entry.opportunistic -= 1;
            allocation.shape.demand.take_from(&mut entry.lent);
            allocation.shape.demand.add_to(&mut entry.used);
        }
    }

    pub(super) fn credit(&mut self, allocation: &Allocation, placement: Seq) {
        if let Some((entry, runs)) = self.host_of(allocation) {
            entry.running -= 1;
            entry.opportunistic -= u32::from(allocation.is_opportunistic());
            allocation.shape.demand.take_from(entry.usage_of(allocation));
            runs.remove(&placement);
        }
    }

    pub(super) fn with_runs(&mut self, name: &str) -> Option<&mut (NodeEntry, NodeAttempts)> {
        self.entries.get_mut(self.by_name.get(name)?).map(Box::as_mut)
    }

    fn host_of(&mut self, allocation: &Allocation) -> Option<&mut (NodeEntry, NodeAttempts)> {
        self.entries.get_mut(&NodeKey::of(&allocation.node)).map(Box::as_mut)
    }
}
