//! The nodes as a plan imagines them. Only those that it changes are copied.

mod assignments;
mod domain_choices;

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

pub(in crate::partition) use self::assignments::Bounds;
use crate::model::{Allocation, Devices, Node, NodeId, NodeResources, Shape};
use crate::partition::checks::filter;
use crate::partition::checks::filter::Unfit;
use crate::partition::state::{
    AffinityOverlay, Assignment, Free, NodeCache, Occupancy, Overlap, RunningTasks, Spares, Walk,
};

/// What a plan starts from.
#[derive(Clone, Copy)]
pub(in crate::partition) enum Base<'a> {
    Now,
    /// As if the tasks that have been told to stop had done so, and the opportunistic ones too.
    AfterStops(&'a RunningTasks),
    Empty,
    /// With all resources free, but with the tasks that stay still counting for the rules.
    Vacated(&'a RunningTasks),
}

#[derive(Clone)]
pub(in crate::partition) struct ClusterOverlay<'a> {
    pub node_cache: &'a NodeCache,
    base: Base<'a>,
    pub affinity: AffinityOverlay,
    /// A node with one of these maintenance windows reads as closed.
    pub windows: Overlap,
    changed: FxHashMap<NodeId, NodeResources>,
}

impl<'a> ClusterOverlay<'a> {
    pub fn new(node_cache: &'a NodeCache, base: Base<'a>) -> Self {
        let mut affinity = AffinityOverlay::default();
        match base {
            Base::Now => {}
            Base::Empty => (affinity.is_empty_cluster, affinity.assumes_partners) = (true, true),
            Base::AfterStops(running) | Base::Vacated(running) => {
                for task in running.leaving_with_affinity() {
                    affinity.add(
                        node_cache.affinity_index(),
                        &task.shape,
                        task.node.id,
                        Occupancy::of(task),
                        -1,
                    );
                }
            }
        }
        Self { node_cache, base, affinity, windows: Overlap::NONE, changed: FxHashMap::default() }
    }

    /// For a request that would run into these maintenance windows.
    pub fn barring(self, windows: Overlap) -> Self {
        Self { windows, ..self }
    }

    pub fn bars(&self, id: NodeId) -> bool {
        self.node_cache.maintenance().bars(self.windows, id)
    }

    /// For a base in which the same tasks count for the rules.
    pub fn rebased(self, base: Base<'a>) -> Self {
        Self { base, ..self }
    }

    /// The nodes as they are now, without what some holds keep.
    pub fn unheld(node_cache: &'a NodeCache, spares: &Spares) -> Self {
        let mut overlay = Self::new(node_cache, Base::Now).barring(spares.windows);
        for (&node, spare) in spares.by_hold.iter().flat_map(|(_, spares)| spares.iter()) {
            overlay.resources_mut(node).into_iter().for_each(|resources| resources.narrow(spare));
        }
        overlay
    }

    pub fn resources(&self, id: NodeId) -> Option<NodeResources> {
        let mut resources =
            self.changed.get(&id).cloned().or_else(|| self.base.resources(self.node_cache, id))?;
        if self.bars(id) {
            resources.set_open(false);
        }
        Some(resources)
    }

    pub fn resources_mut(&mut self, id: NodeId) -> Option<&mut NodeResources> {
        match self.changed.entry(id) {
            Entry::Occupied(entry) => Some(entry.into_mut()),
            Entry::Vacant(entry) => Some(entry.insert(self.base.resources(self.node_cache, id)?)),
        }
    }

    /// What `weigh` makes of each node that no window bars. Nothing is copied.
    pub fn weigh_all<T>(&self, weigh: impl Fn(&Node, &NodeResources) -> Option<T>) -> Vec<T> {
        let mut resources = NodeResources::default();
        let each = |node: &Arc<Node>| match self.changed.get(&node.id) {
            Some(changed) => weigh(node, changed),
            None => self
                .base
                .read(self.node_cache, node.id, &mut resources)
                .then(|| weigh(node, &resources))?,
        };
        self.node_cache.nodes().filter(|node| !self.bars(node.id)).filter_map(each).collect()
    }

    /// Visits each node whose free resources here may be `wanted`, once, and perhaps others. The test may
    /// grow stricter on the way.
    pub fn visit_free(&self, wanted: impl Fn(&Free) -> bool, mut visit: impl FnMut(NodeId)) {
        let Some(differing) = self.differing() else {
            return self.node_cache.nodes().for_each(|node| visit(node.id));
        };
        differing.iter().for_each(|&node| visit(node));
        self.node_cache.free().walk(wanted, |node| {
            if !differing.contains(&node) {
                visit(node);
            }
            Walk::Continue
        });
    }

    /// The nodes whose resources here may not be the real ones, windows aside. `None` if that may be any.
    pub fn differing(&self) -> Option<FxHashSet<NodeId>> {
        let mut differing: FxHashSet<NodeId> = self.changed().collect();
        match self.base {
            Base::Now => {}
            Base::AfterStops(running) => differing.extend(running.nodes_with_stopping()),
            Base::Empty | Base::Vacated(_) => return None,
        }
        Some(differing)
    }

    pub fn changed(&self) -> impl Iterator<Item = NodeId> {
        self.changed.keys().copied()
    }

    /// The whole test of a task against a node.
    pub fn fit(
        &self,
        shape: &Shape,
        node: &Node,
        resources: &NodeResources,
    ) -> Result<Devices, Unfit> {
        filter::fit(self.node_cache, &self.affinity, shape, node.id, resources)
    }

    pub fn book(&mut self, assignment: &Assignment) {
        self.add(&assignment.node, &assignment.shape, &assignment.devices, Occupancy::Placed, 1);
    }

    pub fn unbook(&mut self, assignment: &Assignment) {
        self.add(&assignment.node, &assignment.shape, &assignment.devices, Occupancy::Placed, -1);
    }

    /// Takes away an assignment that is really booked, ahead of an eviction.
    pub fn remove_nominated(&mut self, assignment: &Assignment) {
        self.add(
            &assignment.node,
            &assignment.shape,
            &assignment.devices,
            Occupancy::Nominated,
            -1,
        );
    }

    pub fn remove(&mut self, task: &Allocation) {
        self.add(&task.node, &task.shape, &task.devices, Occupancy::Placed, -1);
    }

    pub fn restore(&mut self, task: &Allocation) {
        self.add(&task.node, &task.shape, &task.devices, Occupancy::Placed, 1);
    }

    /// One task comes to the node, or with -1 leaves it.
    pub fn add(
        &mut self,
        node: &Node,
        shape: &Shape,
        devices: &Devices,
        occupancy: Occupancy,
        change: i32,
    ) {
        match self.resources_mut(node.id) {
            Some(resources) if change > 0 => resources.take(&shape.demand, devices),
            Some(resources) => resources.give(&shape.demand, devices),
            None => return,
        }
        self.affinity.add(self.node_cache.affinity_index(), shape, node.id, occupancy, change);
    }

    /// Whether assignments that are booked could have been taken in this order within the rules.
    pub fn satisfies_affinity<'s>(
        &self,
        assignments: impl Iterator<Item = &'s Assignment> + Clone,
    ) -> bool {
        let affinity_index = self.node_cache.affinity_index();
        if !assignments.clone().any(|assignment| affinity_index.constrains(&assignment.shape)) {
            return true;
        }
        let mut affinity = self.affinity.clone();
        affinity.pins.clear();
        for Assignment { shape, node, .. } in assignments.clone() {
            affinity.add(affinity_index, shape, node.id, Occupancy::Placed, -1);
        }
        for Assignment { shape, node, .. } in assignments {
            if filter::affinity(self.node_cache, &affinity, shape, node.id).is_err() {
                return false;
            }
            affinity.add(affinity_index, shape, node.id, Occupancy::Placed, 1);
        }
        true
    }

    /// Whether an assignment that is booked has its resources.
    pub fn has_resources_for(&mut self, assignment: &Assignment) -> bool {
        self.resources_mut(assignment.node.id).is_some_and(|resources| {
            resources.honours(&assignment.shape.demand, &assignment.devices)
        })
    }

    /// The same, if no device were withheld.
    pub fn has_resources_but_for_withheld(&self, assignment: &Assignment) -> bool {
        self.resources(assignment.node.id).is_some_and(|mut resources| {
            resources.release_withheld();
            resources.honours(&assignment.shape.demand, &assignment.devices)
        })
    }
}

impl Base<'_> {
    fn resources(self, node_cache: &NodeCache, id: NodeId) -> Option<NodeResources> {
        let mut resources = NodeResources::default();
        self.read(node_cache, id, &mut resources).then_some(resources)
    }

    /// Returns whether the node is there.
    fn read(self, node_cache: &NodeCache, id: NodeId, resources: &mut NodeResources) -> bool {
        if !node_cache.read_into(id, resources) {
            return false;
        }
        match self {
            Self::Now => {}
            Self::AfterStops(running) => running.stopping_on(id).for_each(|running_task| {
                resources
                    .give(&running_task.allocation.shape.demand, &running_task.allocation.devices);
            }),
            Self::Empty | Self::Vacated(_) => resources.vacate(),
        }
        true
    }
}
