//! What a task needs of a node.

use std::hash::{Hash, Hasher};

use super::{ResourceId, ResourceSet, Resources, ShapeId};

/// The amounts that one task takes, its slot included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Demand {
    resources: Resources,
    /// The resources above zero, so that hot loops skip the rest.
    listed: ResourceSet,
    devices: ResourceSet,
}

impl Demand {
    /// `device_kinds` are the resources that come as devices. The caller has checked that such an
    /// amount is whole devices or a fraction of one, and that no amount is negative.
    pub fn new(resources: Resources, device_kinds: ResourceSet) -> Self {
        let resources = resources.with(ResourceId::SLOTS, resources[ResourceId::SLOTS].max(1));
        let listed: ResourceSet = resources.iter().map(|(resource, _)| resource).collect();
        Self { resources, listed, devices: listed.intersection(device_kinds) }
    }

    pub fn resources(&self) -> &Resources {
        &self.resources
    }

    /// The amounts above zero.
    pub fn amounts(&self) -> impl Iterator<Item = (ResourceId, i64)> + '_ {
        let amount = |resource| (resource, self.resources[resource]);
        self.listed.iter().map(amount)
    }

    /// The device resources that it asks for.
    pub fn devices(&self) -> ResourceSet {
        self.devices
    }

    pub fn add_to(&self, total: &mut Resources) {
        self.amounts().for_each(|(resource, amount)| total[resource] += amount);
    }

    pub fn take_from(&self, total: &mut Resources) {
        self.amounts().for_each(|(resource, amount)| total[resource] -= amount);
    }
}

impl Hash for Demand {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.listed.hash(state);
        self.amounts().for_each(|(_, amount)| amount.hash(state));
    }
}

/// Everything that decides where a task may run and stay. Like tasks share one, whichever app they are
/// in, so what is learnt about one of them holds for all.
#[derive(Debug)]
pub struct Shape {
    pub id: ShapeId,
    pub demand: Demand,
    /// Tasks with a command go only to nodes that run commands, and the others only to the rest.
    pub has_command: bool,
    pub preemptible: bool,
}
