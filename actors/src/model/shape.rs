//! What a task needs of a node.

mod fallbacks;

use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{
    DeviceSelection, ExternalLimit, Labels, Locality, Per, Program, QueuePath, ResourceId,
    ResourceSet, Resources, Rule, Selector, Setting, ShapeId,
};

/// The amounts that one task takes, its slot included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Demand {
    resources: Resources,
    /// The resources above zero, so that hot loops skip the rest.
    listed: ResourceSet,
    devices: ResourceSet,
    extent: Extent,
    selection: Option<Arc<DeviceSelection>>,
}

/// How much of its node a task takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Extent {
    /// Its amounts, beside other tasks.
    Shared,
    /// Any node that has at least its amounts. No task runs so, since it must be charged for the node that it gets.
    AnyNode,
    /// A node that has exactly its amounts.
    WholeNode,
}

impl Demand {
    /// `device_kinds` are the resources that come as devices. The caller has checked that such an
    /// amount is whole devices or a fraction of one, and that no amount is negative.
    pub fn new(resources: Resources, device_kinds: ResourceSet) -> Self {
        let resources = resources.with(ResourceId::SLOTS, resources[ResourceId::SLOTS].max(1));
        let listed: ResourceSet = resources.iter().map(|(resource, _)| resource).collect();
        Self {
            resources,
            listed,
            devices: listed.intersection(device_kinds),
            extent: Extent::Shared,
            selection: None,
        }
    }

    /// For a task that needs certain described devices. Its amounts count them already.
    pub(crate) fn selecting(self, selection: Option<&DeviceSelection>) -> Self {
        let Some(selection) = selection else { return self };
        let devices = self.devices.with(selection.resource);
        Self { devices, selection: Some(Arc::new(selection.clone())), ..self }
    }

    #[inline]
    pub fn selection(&self) -> Option<&DeviceSelection> {
        self.selection.as_deref()
    }

    /// The selection, if it is of this resource.
    #[inline]
    pub(crate) fn selection_of(&self, resource: ResourceId) -> Option<&DeviceSelection> {
        self.selection().filter(|selection| selection.resource == resource)
    }

    /// For a task that wants a node to itself, with at least these amounts.
    pub(crate) fn exclusive(self) -> Self {
        Self { extent: Extent::AnyNode, ..self }
    }

    /// All of a node of this capacity. It takes one slot all the same, since slots count tasks.
    pub fn whole_node(capacity: &Resources, device_kinds: ResourceSet) -> Self {
        Self {
            extent: Extent::WholeNode,
            ..Self::new(capacity.with(ResourceId::SLOTS, 1), device_kinds)
        }
    }

    #[inline]
    pub fn is_exclusive(&self) -> bool {
        self.extent != Extent::Shared
    }

    /// Whether it is exclusive, and has been given the size of a node.
    #[inline]
    pub fn is_whole_node(&self) -> bool {
        self.extent == Extent::WholeNode
    }

    /// Whether an empty node of this capacity would have its amounts.
    pub(crate) fn is_within(&self, capacity: &Resources) -> bool {
        self.amounts().all(|(resource, amount)| amount <= capacity[resource])
    }

    pub fn resources(&self) -> &Resources {
        &self.resources
    }

    /// The amounts above zero.
    pub fn amounts(&self) -> impl Iterator<Item = (ResourceId, i64)> + '_ {
        let amount = |resource| (resource, self.resources[resource]);
        self.listed.iter().map(amount)
    }

    /// The device resources that it asks for, with that of its selection.
    pub fn devices(&self) -> ResourceSet {
        self.devices
    }

    /// The listed resources that are not built in.
    pub(crate) fn declared(&self) -> ResourceSet {
        self.listed.declared()
    }

    #[inline]
    pub fn add_to(&self, total: &mut Resources) {
        self.for_each_amount(|resource, amount| total[resource] += amount);
    }

    #[inline]
    pub fn take_from(&self, total: &mut Resources) {
        self.for_each_amount(|resource, amount| total[resource] -= amount);
    }

    /// As [`Demand::amounts`], with the built-in amounts that are zero too. That is quicker, since a loop
    /// of a fixed length is unrolled.
    #[inline(always)]
    fn for_each_amount(&self, mut visit: impl FnMut(ResourceId, i64)) {
        for resource in ResourceId::all().take(ResourceId::BUILT_IN) {
            visit(resource, self.resources[resource]);
        }
        for resource in self.declared().iter() {
            visit(resource, self.resources[resource]);
        }
    }
}

impl Hash for Demand {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.listed.hash(state);
        self.amounts().for_each(|(_, amount)| amount.hash(state));
        self.selection.hash(state);
    }
}

/// Everything that decides where a task may run and stay. Identical tasks share one, whichever app they are
/// in, so what is learnt about one of them holds for all.
#[derive(Debug)]
// Keeps its fields off the cache line of its reference count, which every placement writes.
#[repr(align(64))]
pub struct Shape {
    pub id: ShapeId,
    pub demand: Demand,
    /// Tasks with a command go only to nodes that run commands, and the others only to the rest.
    pub has_command: bool,
    /// The program of that command. A node that cannot start it is set aside for it.
    pub program: Option<Arc<Program>>,
    pub preemptible: bool,
    /// Whether it has asked to be opportunistic, and can be.
    pub opportunistic: bool,
    pub require: Option<Arc<Numbered<Selector>>>,
    pub affinity_terms: Option<Arc<Numbered<Affinity>>>,
    pub preferring: Option<Box<Preferring>>,
    /// This shape with its soft rules made hard: all of them, and then ever fewer. These only narrow
    /// the search for a node, and no task runs as one.
    pub with_soft_rules: Box<[Arc<Shape>]>,
    pub replica_set: Option<Arc<Numbered<ReplicaSet>>>,
    /// The levels of [`Constraints::compact`](super::Constraints::compact), if it has any.
    pub compact: Option<Arc<[Per]>>,
    /// The other sizes that it can run with, if it has any.
    pub fallbacks: Option<Arc<[Demand]>>,
    /// For the shape of a whole node or of a fallback, that of the task as it was asked for.
    pub asked: Option<Arc<Shape>>,
    /// See [`Constraints::external_limit`](super::Constraints::external_limit).
    pub external_limit: Option<ExternalLimit>,
}

impl Shape {
    /// The shape of a guaranteed, preemptible task with no command and no constraints.
    #[cfg(test)]
    pub(crate) fn unconstrained(id: ShapeId, demand: Demand) -> Self {
        Self {
            id,
            demand,
            has_command: false,
            program: None,
            preemptible: true,
            opportunistic: false,
            require: None,
            affinity_terms: None,
            preferring: None,
            with_soft_rules: Box::default(),
            replica_set: None,
            compact: None,
            fallbacks: None,
            asked: None,
            external_limit: None,
        }
    }

    /// The shape of this exclusive task on a node of this capacity. Each call gives a new id.
    pub fn on_whole_node(
        self: &Arc<Self>,
        capacity: &Resources,
        device_kinds: ResourceSet,
    ) -> Arc<Self> {
        // The registry numbers its shapes from the other end.
        static NEXT_ID: AtomicU64 = AtomicU64::new(u64::MAX);
        Arc::new(Self {
            id: ShapeId(NEXT_ID.fetch_sub(1, Ordering::Relaxed)),
            demand: Demand::whole_node(capacity, device_kinds),
            program: self.program.clone(),
            require: self.require.clone(),
            affinity_terms: self.affinity_terms.clone(),
            preferring: None,
            with_soft_rules: Box::default(),
            replica_set: self.replica_set.clone(),
            compact: self.compact.clone(),
            fallbacks: None,
            asked: Some(Arc::clone(self.as_asked())),
            ..**self
        })
    }

    /// This shape, unless it is that of a whole node or of a fallback.
    #[inline]
    pub fn as_asked(self: &Arc<Self>) -> &Arc<Self> {
        self.asked.as_ref().unwrap_or(self)
    }

    /// The shapes by which to search for a node, the strictest first. The last is this one.
    pub fn searches(&self) -> impl Iterator<Item = &Self> + Clone {
        self.with_soft_rules.iter().map(|shape| &**shape).chain([self])
    }

    /// This shape without its preference. Tasks that differ only in theirs wait and are planned for as one.
    pub fn plain(self: &Arc<Self>) -> &Arc<Self> {
        self.preferring.as_ref().map_or(self, |preferring| &preferring.plain)
    }
}

/// A value that many shapes share. Its number is never reused.
#[derive(Debug)]
pub struct Numbered<T> {
    pub number: u64,
    pub value: T,
}

impl<T> Deref for Numbered<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

/// A task's labels, and its affinity and anti-affinity rules.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Affinity {
    pub labels: Labels,
    pub rules: Vec<Rule>,
    pub leaf: QueuePath,
    /// The app and the position of the group, where a rule counts the group's own tasks.
    pub group: Option<(Arc<str>, Option<usize>)>,
}

/// Tasks that are replicas of each other. A set does not span leaves, so no team can steer another's tasks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ReplicaSet {
    pub leaf: QueuePath,
    pub name: Arc<str>,
}

#[derive(Debug)]
pub struct Preferring {
    /// The shape without its preference. It fits exactly the nodes that are in some tier.
    pub plain: Arc<Shape>,
    pub tiers: Tiers,
    /// The nodes that it prefers by name.
    pub named_nodes: Vec<Arc<str>>,
}

#[derive(Debug)]
pub enum Tiers {
    /// These nodes, their racks, and anywhere.
    Around(Vec<Arc<str>>),
    /// Each tier as a shape that fits only its own nodes, with the wait until the next opens.
    Listed(Vec<(Arc<Shape>, Setting)>),
}

impl Tiers {
    const AROUND: [Locality; 3] = [Locality::Node, Locality::Rack, Locality::Anywhere];

    pub fn count(&self) -> usize {
        match self {
            Self::Around(_) => Self::AROUND.len(),
            Self::Listed(tiers) => tiers.len(),
        }
    }

    pub fn locality(&self, tier: usize) -> Locality {
        match self {
            Self::Around(_) => Self::AROUND[tier.min(Self::AROUND.len() - 1)],
            Self::Listed(_) => Locality::Tier(tier as u8),
        }
    }
}
