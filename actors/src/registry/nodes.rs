//! The commands that add, change and remove nodes.

use std::collections::HashMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use slab::Slab;

use super::{PartitionNumber, Registry, Staged};
use crate::index::NODES_MAX;
use crate::messages::{NodeOrder, PartitionChange, Sample};
use crate::model::{
    Availability, AvailabilityChange, DEVICES_PER_NODE_MAX, Event, Fault, Inventory, LaunchScope,
    Measurement, Node, NodeId, NodeRequest, Pause, Receipt, Refusal, ResourceSet, Resources, Time,
    WHOLE_DEVICE, WINDOWS_PER_NODE_MAX,
};

#[derive(Clone, Debug, Default)]
pub(super) struct Nodes {
    pub device_kinds: ResourceSet,
    by_name: HashMap<Arc<str>, Entry>,
    ids: FxHashMap<PartitionNumber, Slab<()>>,
}

#[derive(Clone, Debug)]
struct Entry {
    node: Arc<Node>,
    partition: PartitionNumber,
    capacity: Resources,
    /// The most that it ever had of each resource. The index keeps a place for every such device.
    peak: Resources,
    availability: Arc<Availability>,
    suspended: bool,
}

impl Entry {
    fn is(&self, request: &NodeRequest) -> bool {
        let node = &self.node;
        (&node.partition, &self.capacity, &node.labels, node.runs_commands, node.overcommit)
            == (
                &request.partition,
                &request.capacity,
                &request.labels,
                request.runs_commands,
                request.overcommit,
            )
    }

    fn changed(&self) -> Event {
        let (node, capacity) = (Arc::clone(&self.node), Box::new(self.capacity));
        Event::NodeChanged { node, capacity, availability: Arc::clone(&self.availability) }
    }

    /// Tells the Partition how the node's availability differs from what it was `before`.
    fn announce_availability(&self, before: &Availability, staged: &mut Staged) {
        let (node, drained) = (self.node.id, self.availability.is_drained());
        if drained != before.is_drained() {
            staged
                .partition_changes
                .push((self.partition, PartitionChange::Drain { node, drained }));
        }
        if self.availability.windows != before.windows {
            let windows = self.availability.windows.iter().map(|one| one.from..one.until).collect();
            staged
                .partition_changes
                .push((self.partition, PartitionChange::Maintenance { node, windows }));
        }
    }

    fn is_closed(&self) -> bool {
        self.availability.is_drained() || self.suspended
    }
}

impl Nodes {
    pub fn any_in(&self, partition: PartitionNumber) -> bool {
        self.by_name.values().any(|entry| entry.partition == partition)
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Node>> {
        self.by_name.get(name).map(|entry| &entry.node)
    }

    /// Has every node join after a restart. One that has shrunk under what its tasks `use` joins as
    /// large as that, and shrinks again.
    pub fn rejoin(
        &mut self,
        uses: &FxHashMap<(PartitionNumber, NodeId), Resources>,
        staged: &mut Staged,
    ) {
        let mut entries: Vec<_> = self.by_name.values_mut().collect();
        entries.sort_unstable_by_key(|entry| (entry.partition, entry.node.id));
        for entry in entries {
            let used = uses.get(&(entry.partition, entry.node.id)).unwrap_or(&Resources::ZERO);
            (entry.peak, entry.suspended) =
                (entry.capacity.max_each(used), entry.node.runs_commands);
            if entry.suspended {
                let suspend = PartitionChange::Suspend { node: entry.node.id, suspended: true };
                staged.partition_changes.push((entry.partition, suspend));
            }
            entry.announce_availability(&Availability::default(), staged);
            let shrink = || NodeOrder::Resize(Box::new(entry.capacity), self.device_kinds);
            let orders = [NodeOrder::Join(Box::new(entry.peak), self.device_kinds)]
                .into_iter()
                .chain((entry.peak != entry.capacity).then(shrink))
                .chain(entry.is_closed().then_some(NodeOrder::SetDrained(true)));
            staged
                .node_orders
                .extend(orders.map(|order| (entry.partition, Arc::clone(&entry.node), order)));
        }
    }

    fn find(&mut self, name: &Arc<str>) -> Result<&mut Entry, Fault> {
        self.by_name.get_mut(name).ok_or_else(|| Fault::UnknownNode(Arc::clone(name)))
    }

    fn check_devices(&self, name: &Arc<str>, capacity: &Resources) -> Result<(), Fault> {
        let devices: i64 = self.device_kinds.iter().map(|kind| capacity[kind] / WHOLE_DEVICE).sum();
        if devices > DEVICES_PER_NODE_MAX as i64 {
            return Err(Fault::TooManyDevices {
                node: Arc::clone(name),
                max: DEVICES_PER_NODE_MAX,
            });
        }
        Ok(())
    }
}

impl Registry {
    pub(super) fn add_nodes(&mut self, requests: Vec<NodeRequest>) -> Result<Receipt, Refusal> {
        let mut receipt = Receipt::default();
        let mut new: HashMap<&str, &NodeRequest> = HashMap::new();
        let mut partitions = Vec::new();
        let ids_taken: usize = self.nodes.ids.values().map(Slab::len).sum();
        for (entry, request) in requests.iter().enumerate() {
            let partition = self.partition(&request.partition).map_err(|fault| fault.at(entry))?;
            self.nodes
                .check_devices(&request.name, &request.capacity)
                .map_err(|fault| fault.at(entry))?;
            let known = self.nodes.by_name.get(&request.name).map(|known| known.is(request));
            match known
                .or_else(|| new.insert(&request.name, request).map(|existing| existing == request))
            {
                Some(false) => return Err(Fault::NodeExists(Arc::clone(&request.name)).at(entry)),
                Some(true) => receipt.repeated.push(entry),
                None if ids_taken + new.len() > NODES_MAX => {
                    return Err(Fault::TooManyNodes { max: NODES_MAX }.at(entry));
                }
                None => {}
            }
            partitions.push(partition);
        }
        for (request, partition) in requests.into_iter().zip(partitions) {
            if !self.nodes.by_name.contains_key(&request.name) {
                self.add_node(request, partition);
            }
        }
        Ok(receipt)
    }

    pub(super) fn add_node(&mut self, request: NodeRequest, number: PartitionNumber) {
        let NodeRequest { name, partition, capacity, labels, runs_commands, overcommit } = request;
        let id = NodeId(self.nodes.ids.entry(number).or_default().insert(()) as u32);
        let node = Arc::new(Node {
            id,
            name: Arc::clone(&name),
            partition,
            labels,
            runs_commands,
            overcommit,
        });
        self.staged.node_orders.push((
            number,
            Arc::clone(&node),
            NodeOrder::Join(Box::new(capacity), self.nodes.device_kinds),
        ));
        let entry = Entry {
            node,
            partition: number,
            capacity,
            peak: capacity,
            availability: Arc::default(),
            suspended: false,
        };
        self.staged.events.push(entry.changed());
        self.nodes.by_name.insert(name, entry);
    }

    pub(super) fn resize_node(
        &mut self,
        name: &Arc<str>,
        capacity: Resources,
    ) -> Result<(), Fault> {
        let peak = self.nodes.find(name)?.peak.max_each(&capacity);
        self.nodes.check_devices(name, &peak)?;
        self.change_node(
            name,
            NodeOrder::Resize(Box::new(capacity), self.nodes.device_kinds),
            |entry| {
                (entry.capacity, entry.peak) = (capacity, peak);
            },
        )
    }

    pub(super) fn describe_devices(
        &mut self,
        name: &Arc<str>,
        inventory: Inventory,
    ) -> Result<(), Fault> {
        let Entry { node, partition, .. } = self.nodes.find(name)?;
        let order = NodeOrder::Describe(Box::new(inventory));
        self.staged.node_orders.push((*partition, Arc::clone(node), order));
        Ok(())
    }

    pub(super) fn change_availability(
        &mut self,
        names: &[Arc<str>],
        change: &AvailabilityChange,
        now: Time,
    ) -> Result<Receipt, Refusal> {
        let mut changed = Vec::with_capacity(names.len());
        for (position, name) in names.iter().enumerate() {
            let entry = self.nodes.find(name).map_err(|fault| fault.at(position))?;
            let availability = entry.availability.changed(change, now);
            if availability.windows.len() > WINDOWS_PER_NODE_MAX {
                let (node, max) = (Arc::clone(name), WINDOWS_PER_NODE_MAX);
                return Err(Fault::TooManyWindows { node, max }.at(position));
            }
            changed.push(Arc::new(availability));
        }
        for (name, availability) in names.iter().zip(changed) {
            self.set_availability(name, availability).expect("the node was found");
        }
        Ok(Receipt::default())
    }

    pub(super) fn set_availability(
        &mut self,
        name: &Arc<str>,
        availability: Arc<Availability>,
    ) -> Result<(), Fault> {
        let entry = self.nodes.find(name)?;
        let before = std::mem::replace(&mut entry.availability, availability);
        entry.announce_availability(&before, &mut self.staged);
        let order = NodeOrder::SetDrained(entry.is_closed());
        self.change_node(name, order, |_| {})
    }

    pub(super) fn suspend_node(&mut self, name: &Arc<str>, suspended: bool) -> Result<(), Fault> {
        let entry = self.nodes.find(name)?;
        if std::mem::replace(&mut entry.suspended, suspended) != suspended {
            let order = NodeOrder::SetDrained(entry.is_closed());
            self.staged.partition_changes.push((
                entry.partition,
                PartitionChange::Suspend { node: entry.node.id, suspended },
            ));
            self.staged.node_orders.push((entry.partition, Arc::clone(&entry.node), order));
        }
        Ok(())
    }

    pub(super) fn extend_time_limits(
        &mut self,
        name: &Arc<str>,
        pauses: Vec<Pause>,
    ) -> Result<(), Fault> {
        let Entry { node, partition, .. } = self.nodes.find(name)?;
        self.staged
            .partition_changes
            .push((*partition, PartitionChange::ExtendTimeLimits { node: node.id, pauses }));
        Ok(())
    }

    pub(super) fn set_node_aside(
        &mut self,
        name: &Arc<str>,
        scope: LaunchScope,
        set_aside: bool,
    ) -> Result<(), Fault> {
        let Entry { node, partition, .. } = self.nodes.find(name)?;
        self.staged
            .partition_changes
            .push((*partition, PartitionChange::SetAside { node: node.id, scope, set_aside }));
        Ok(())
    }

    pub(super) fn measure(&mut self, measurements: Vec<Measurement>) -> Result<Receipt, Refusal> {
        for (entry, measurement) in measurements.iter().enumerate() {
            self.nodes.find(&measurement.node).map_err(|fault| fault.at(entry))?;
        }
        for measurement in measurements {
            let Entry { node, partition, .. } = &self.nodes.by_name[&measurement.node];
            let config = self.config.partitions.iter().find(|config| config.name == node.partition);
            let terms = config.expect("a partition with nodes stays").overcommit;
            if node.overcommit {
                self.staged.samples.push((*partition, node.id, Sample(measurement, terms)));
            }
        }
        Ok(Receipt::default())
    }

    fn change_node(
        &mut self,
        name: &Arc<str>,
        order: NodeOrder,
        change: impl FnOnce(&mut Entry),
    ) -> Result<(), Fault> {
        let entry = self.nodes.find(name)?;
        change(entry);
        self.staged.events.push(entry.changed());
        self.staged.node_orders.push((entry.partition, Arc::clone(&entry.node), order));
        Ok(())
    }

    pub(super) fn remove_node(&mut self, name: &Arc<str>) -> Result<(), Fault> {
        let entry = self.nodes.by_name.remove(name);
        let entry = entry.ok_or_else(|| Fault::UnknownNode(Arc::clone(name)))?;
        self.staged.events.push(Event::NodeRemoved(Arc::clone(&entry.node)));
        self.staged.node_orders.push((entry.partition, entry.node, NodeOrder::Leave));
        Ok(())
    }

    /// Removes a node that has no actor.
    pub(super) fn remove_node_without_actor(&mut self, name: &Arc<str>) -> Result<(), Fault> {
        let Entry { node, partition, .. } = self.nodes.find(name)?;
        let (partition, id) = (*partition, node.id);
        self.node_gone(partition, id);
        self.remove_node(name)
    }

    /// Frees the id of a removed node, once no message can be about it.
    pub fn node_gone(&mut self, partition: PartitionNumber, node: NodeId) {
        self.nodes.ids.entry(partition).or_default().remove(node.index());
    }
}
