//! The nodes that are there, with their labels and the tasks that affinity rules count.

mod affinity;
mod free;
mod free_domains;
mod label_index;
mod maintenance;
mod replicas;
mod set_aside;
mod sizes;

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

pub(in crate::partition) use self::affinity::{
    AffinityIndex, AffinityOverlay, CounterId, Margins, Occupancy, Pins, Stamp, Support, Violation,
};
pub(in crate::partition) use self::free::{Free, FreeNodes, Freed, Wanted};
pub(in crate::partition) use self::free_domains::{DomainPath, NestedDomain};
pub(in crate::partition) use self::label_index::{Domain, LabelIndex};
pub(in crate::partition) use self::maintenance::{Maintenance, Overlap};
use self::replicas::{Crowding, Replicas};
use self::set_aside::SetAside;
use self::sizes::Sizes;
pub(in crate::partition) use self::sizes::{SizeRank, size_rank};
use crate::index::NodeIndex;
use crate::model::{
    Allocation, Devices, LaunchScope, Node, NodeId, NodeResources, QueueId, QueuePath, RACK,
    RESOURCES_MAX, ReplicaSpread, ResourceId, Resources, Shape, Time, UNLIMITED,
};

/// The node and the devices chosen for one task.
#[derive(Clone, Debug)]
pub(in crate::partition) struct Assignment {
    pub node: Arc<Node>,
    pub shape: Arc<Shape>,
    pub devices: Devices,
}

/// A request's assignments, kind by kind.
pub(in crate::partition) type Assignments = SmallVec<[Assignment; 1]>;

#[derive(Clone)]
pub(in crate::partition) struct NodeCache {
    pub(super) index: Arc<NodeIndex>,
    /// By node id.
    pub(super) members: Vec<Option<CachedNode>>,
    pub(super) affinity_index: AffinityIndex,
    replicas: Replicas,
    set_aside: SetAside,
    maintenance: Maintenance,
    sizes: Sizes,
    free: FreeNodes,
    /// Wider than an amount, so that it is exact however many unlimited nodes come and go.
    capacity: [i128; RESOURCES_MAX],
    /// The nodes that had shrunk under their tasks when last looked at.
    overdrawn: FxHashSet<NodeId>,
    reads: Cell<u64>,
}

#[derive(Clone)]
pub(in crate::partition) struct CachedNode {
    pub node: Arc<Node>,
    pub capacity: Box<Resources>,
    /// A copy of the node's, so that a search need not fetch it.
    pub runs_commands: bool,
}

impl NodeCache {
    pub fn new(index: Arc<NodeIndex>) -> Self {
        let (members, affinity_index, set_aside, free, capacity, overdrawn) = Default::default();
        Self {
            index,
            members,
            affinity_index,
            replicas: Replicas::default(),
            maintenance: Maintenance::default(),
            sizes: Sizes::default(),
            set_aside,
            free,
            capacity,
            overdrawn,
            reads: Cell::new(0),
        }
    }

    pub(super) fn move_to(&mut self, index: &Arc<NodeIndex>) {
        self.index = Arc::clone(index);
    }

    /// A node with no capacity has left.
    pub fn update(&mut self, node: Arc<Node>, capacity: Option<Box<Resources>>) {
        let id = node.id;
        if self.members.len() <= id.index() {
            self.members.resize_with(id.index() + 1, || None);
        }
        let member = self.members[id.index()].take();
        for (resource, amount) in member.iter().flat_map(|old| old.capacity.iter()) {
            self.capacity[resource.index()] -= i128::from(amount);
        }
        for (resource, amount) in capacity.iter().flat_map(|new| new.iter()) {
            self.capacity[resource.index()] += i128::from(amount);
        }
        if let Some(old) = &member {
            self.sizes.remove(&old.capacity);
        }
        if let Some(new) = &capacity {
            self.sizes.add(new);
        }
        if member.is_some() != capacity.is_some() {
            self.replicas.forget_nodes();
        }
        match (&member, &capacity) {
            (None, Some(_)) => self.affinity_index.add_node(&node),
            (Some(_), None) => {
                self.affinity_index.remove_node(&node);
                self.set_aside.forget(id);
                self.set_windows(id, Vec::new(), Time::ZERO);
            }
            _ => {}
        }
        self.members[id.index()] = capacity.map(|capacity| CachedNode {
            runs_commands: node.runs_commands,
            node,
            capacity,
        });
        self.free.note_change(id);
        self.note_if_overdrawn(id);
    }

    /// Returns whether that is a change.
    pub fn set_aside(&mut self, id: NodeId, scope: LaunchScope, set_aside: bool) -> bool {
        self.set_aside.set(id, scope, set_aside)
    }

    pub fn maintenance(&self) -> &Maintenance {
        &self.maintenance
    }

    pub(super) fn set_windows(&mut self, id: NodeId, windows: Vec<Range<Time>>, now: Time) {
        self.maintenance.set(id, windows, now);
        self.free
            .set_next_window(id, self.maintenance.next_window(id, now).map(|window| window.start));
    }

    #[inline]
    pub fn is_set_aside_for(&self, shape: &Shape, id: NodeId) -> bool {
        shape.has_command && self.set_aside.excludes(shape, id)
    }

    pub(super) fn note_if_overdrawn(&mut self, id: NodeId) {
        self.overdrawn.insert(id);
        self.check_overdraft(id);
    }

    pub(super) fn check_overdraft(&mut self, id: NodeId) {
        let is_overdrawn =
            |resources: NodeResources| resources.free().iter().any(|(_, free)| free < 0);
        if self.overdrawn.contains(&id) && !self.resources(id).is_some_and(is_overdrawn) {
            self.overdrawn.remove(&id);
        }
    }

    pub fn may_be_overdrawn(&self) -> bool {
        !self.overdrawn.is_empty()
    }

    pub fn capacity(&self) -> Resources {
        let total = |r: ResourceId| i64::try_from(self.capacity[r.index()]).unwrap_or(UNLIMITED);
        ResourceId::all().map(|resource| (resource, total(resource))).collect()
    }

    /// Each capacity that some node has, with its slots taken to be 1, in no order.
    pub fn sizes(&self) -> impl Iterator<Item = &Resources> + Clone {
        self.sizes.iter()
    }

    pub fn has_size(&self, capacity: &Resources) -> bool {
        self.sizes.has(capacity)
    }

    /// Whether an exclusive task runs on the node, or is nominated to it.
    pub fn has_exclusive_task(&self, id: NodeId) -> bool {
        self.free.has_met_exclusive_tasks()
            && self.resources(id).is_some_and(|resources| resources.has_exclusive_task())
    }

    /// The slots that no guaranteed task has or is nominated to. Opportunistic tasks may be in them.
    pub fn free_slots(&self, id: NodeId) -> i64 {
        self.resources(id).map_or(0, |resources| resources.free()[ResourceId::SLOTS])
    }

    /// Prepares what tasks of the shape need: affinity counters, and a list of the empty nodes.
    pub fn register(&mut self, shape: &Shape) {
        if shape.demand.is_exclusive() {
            self.free.keep_empty_nodes();
        }
        if let Some(terms) = &shape.affinity_terms {
            self.affinity_index.register(terms);
        }
    }

    /// Keeps a bitmap of the nodes that the shape's selector matches.
    pub fn cache_selector(&mut self, shape: &Shape) {
        if let Some(selector) = &shape.require {
            self.affinity_index.label_index.cache(selector);
        }
    }

    pub fn replicas(&self) -> &Replicas {
        &self.replicas
    }

    pub fn set_replica_spread(&mut self, id: QueueId, leaf: QueuePath, spread: ReplicaSpread) {
        self.replicas.set_spread(id, leaf, spread);
    }

    pub fn forget_leaf(&mut self, id: QueueId, leaf: &QueuePath) {
        self.replicas.forget_leaf(id, leaf);
    }

    /// Prepares for [`NodeCache::crowding`].
    #[inline]
    pub fn cache_topology(&mut self, shape: &Shape) {
        self.replicas.cache_topology(&self.affinity_index.label_index, shape);
    }

    /// `None` unless the shape's replicas make some nodes worse for it than others.
    #[inline]
    pub fn crowding(&self, shape: &Shape) -> Option<Crowding<'_>> {
        self.replicas.crowding(&self.affinity_index.label_index, shape)
    }

    /// A task counts for affinity rules and as a replica on the node from now on.
    #[inline]
    pub fn arrive(&mut self, shape: &Shape, node: NodeId, occupancy: Occupancy) {
        self.free.note_change(node);
        self.replicas.arrive(shape, node);
        self.affinity_index.add(shape, node, occupancy, 1);
    }

    /// A task no longer counts for affinity rules. Those of a node that has left stopped counting then.
    pub fn depart(&mut self, shape: &Shape, node: NodeId, occupancy: Occupancy) {
        self.free.note_change(node);
        self.replicas.depart(shape, node);
        if shape.affinity_terms.is_some() && self.node(node).is_some() {
            self.affinity_index.add(shape, node, occupancy, -1);
        }
    }

    pub fn note_end(&mut self, task: &Allocation) {
        if task.shape.affinity_terms.is_some() {
            self.affinity_index.note_home(&task.shape, task.app.id, task.node.id);
            self.depart(&task.shape, task.node.id, Occupancy::of(task));
        } else {
            self.replicas.depart(&task.shape, task.node.id);
        }
    }

    pub fn free(&self) -> &FreeNodes {
        &self.free
    }

    pub fn free_mut(&mut self) -> &mut FreeNodes {
        &mut self.free
    }

    pub fn catch_up_free(&mut self) {
        self.free.catch_up(&self.index);
    }

    /// The watched affinity counters that have eased since this was last called.
    pub fn take_eased_counters(&mut self) -> Vec<CounterId> {
        self.affinity_index.take_eased()
    }

    pub fn affinity_index(&self) -> &AffinityIndex {
        &self.affinity_index
    }

    pub fn cached(&self, id: NodeId) -> Option<&CachedNode> {
        self.members.get(id.index())?.as_ref()
    }

    pub fn node(&self, id: NodeId) -> Option<&Arc<Node>> {
        Some(&self.cached(id)?.node)
    }

    pub fn resources(&self, id: NodeId) -> Option<NodeResources> {
        self.reads.set(self.reads.get() + 1);
        self.index.read(id)
    }

    /// How many times a node has been read through it.
    pub fn reads(&self) -> u64 {
        self.reads.get()
    }

    /// As [`NodeCache::resources`], without allocating. Returns whether the node is there.
    pub fn read_into(&self, id: NodeId, resources: &mut NodeResources) -> bool {
        self.reads.set(self.reads.get() + 1);
        self.index.read_into(id, resources)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> + Clone {
        self.members.iter().flatten().map(|member| &member.node)
    }

    /// One more than the highest node id.
    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// The nodes of these names that are there.
    pub fn named(&self, names: &[Arc<str>]) -> impl Iterator<Item = NodeId> {
        names.iter().filter_map(|name| self.affinity_index.label_index.named(name))
    }

    pub fn rack_of(&self, node: NodeId) -> Option<Domain> {
        self.affinity_index.label_index.domain(node, RACK)
    }

    pub fn racks_of(&self, names: &[Arc<str>]) -> Vec<Domain> {
        let mut racks: Vec<_> = self.named(names).filter_map(|node| self.rack_of(node)).collect();
        racks.sort_unstable();
        racks.dedup();
        racks
    }

    /// The named nodes in tier 0, and all the nodes of their racks in tier 1.
    pub fn around(&self, names: &[Arc<str>], tier: usize) -> Vec<NodeId> {
        if tier == 0 {
            return self.named(names).collect();
        }
        self.racks_of(names)
            .into_iter()
            .flat_map(|rack| self.affinity_index.label_index.members(rack))
            .collect()
    }

    /// The counter of the tasks that the shape must share a domain with, if none of them runs yet.
    #[inline]
    pub fn unchosen_domain(&self, shape: &Shape) -> Option<CounterId> {
        shape.affinity_terms.as_ref()?;
        AffinityOverlay::default().unchosen_domain(&self.affinity_index, shape)
    }
}
