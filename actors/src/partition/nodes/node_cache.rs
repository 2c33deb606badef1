//! The nodes that are there, and the way into the index.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::claims::Veto;
use super::packer::Packer;
use super::searches::Searches;
use super::set_aside::SetAside;
use super::{AffinityIndex, Unfit};
use crate::index::{Finder, NodeIndex};
use crate::model::{
    Devices, LaunchScope, Node, NodeId, NodePolicy, NodeResources, RESOURCES_MAX, ResourceId,
    Resources, Shape, ShapeId, UNLIMITED,
};
use crate::policy::node_score;

#[derive(Clone)]
pub(in crate::partition) struct NodeCache {
    pub(super) index: Arc<NodeIndex>,
    pub(super) policy: NodePolicy,
    /// Only under `fragmentation`.
    pub(super) packer: Option<Box<Packer>>,
    pub(super) finder: Finder,
    pub(super) searches: Searches,
    pub(super) vetoes: FxHashMap<ShapeId, Veto>,
    pub(super) members: Vec<Option<CachedNode>>,
    pub(super) set_aside: SetAside,
    pub affinity_index: AffinityIndex,
    /// Wider than an amount, so that it is exact however many unlimited nodes come and go.
    capacity: [i128; RESOURCES_MAX],
    /// Those that had shrunk under their tasks when last looked at.
    overdrawn: FxHashSet<NodeId>,
}

#[derive(Clone)]
pub(super) struct CachedNode {
    pub node: Arc<Node>,
    pub capacity: Box<Resources>,
    /// The node's, here so that a search need not fetch it.
    pub runs_commands: bool,
}

fn packer_for(policy: NodePolicy) -> Option<Box<Packer>> {
    (policy == NodePolicy::Fragmentation).then(Box::default)
}

impl NodeCache {
    pub fn new(index: Arc<NodeIndex>, policy: NodePolicy) -> Self {
        let finder = Finder::new(&index);
        let (searches, vetoes, members, set_aside, affinity_index, capacity, overdrawn) =
            Default::default();
        let packer = packer_for(policy);
        Self {
            index,
            policy,
            packer,
            finder,
            searches,
            vetoes,
            members,
            set_aside,
            affinity_index,
            capacity,
            overdrawn,
        }
    }

    pub fn move_to(&mut self, index: &Arc<NodeIndex>) {
        self.index = Arc::clone(index);
        self.finder.move_to(index);
    }

    /// A node with no capacity has left.
    pub fn update(&mut self, node: Arc<Node>, capacity: Option<Box<Resources>>) {
        let id = node.id;
        if self.members.len() <= id.index() {
            self.members.resize_with(id.index() + 1, || None);
        }
        let member = &mut self.members[id.index()];
        for (resource, amount) in member.iter().flat_map(|old| old.capacity.iter()) {
            self.capacity[resource.index()] -= i128::from(amount);
        }
        for (resource, amount) in capacity.iter().flat_map(|new| new.iter()) {
            self.capacity[resource.index()] += i128::from(amount);
        }
        match (&member, &capacity) {
            (None, Some(_)) => self.affinity_index.add_node(&node),
            (Some(_), None) => {
                self.affinity_index.remove_node(&node);
                self.set_aside.forget(id);
            }
            _ => {}
        }
        *member = capacity.map(|capacity| CachedNode {
            runs_commands: node.runs_commands,
            node,
            capacity,
        });
        self.packer.iter_mut().for_each(|packer| packer.touch(id));
        self.note_if_overdrawn(id);
    }

    /// Returns whether that is a change.
    pub fn set_aside(&mut self, id: NodeId, scope: LaunchScope, set_aside: bool) -> bool {
        self.set_aside.set(id, scope, set_aside)
    }

    pub fn note_if_overdrawn(&mut self, id: NodeId) {
        self.overdrawn.insert(id);
        self.check_overdraft(id);
    }

    fn check_overdraft(&mut self, id: NodeId) {
        let overdrawn =
            |resources: NodeResources| resources.free().iter().any(|(_, free)| free < 0);
        if self.overdrawn.contains(&id) && !self.resources(id).is_some_and(overdrawn) {
            self.overdrawn.remove(&id);
        }
    }

    /// Whether a claim that fails changes anything.
    pub fn counts_misses(&self) -> bool {
        self.packer.is_some()
    }

    pub fn may_be_overdrawn(&self) -> bool {
        !self.overdrawn.is_empty()
    }

    pub fn set_policy(&mut self, policy: NodePolicy) {
        if std::mem::replace(&mut self.policy, policy) != policy {
            self.index.writer().reorder(node_score::bucket_of(policy));
            self.searches.clear();
            self.packer = packer_for(policy);
        }
    }

    pub fn capacity(&self) -> Resources {
        let total = |r: ResourceId| i64::try_from(self.capacity[r.index()]).unwrap_or(UNLIMITED);
        ResourceId::all().map(|resource| (resource, total(resource))).collect()
    }

    /// The node's Node actor has given it room in the index.
    pub fn freed(&mut self, node: NodeId) {
        self.finder.freed(node);
        self.packer.iter_mut().for_each(|packer| packer.touch(node));
        self.check_overdraft(node);
    }

    /// The tests that no release can change the answer to.
    pub fn eligible(&self, shape: &Shape, node: &Node) -> Result<(), Unfit> {
        let selected = |require| self.affinity_index.label_index.admits(require, node);
        match (shape.has_command, node.runs_commands) {
            (true, false) => Err(Unfit::Managed),
            (false, true) => Err(Unfit::RunsCommands),
            _ if !shape.require.as_deref().is_none_or(selected) => Err(Unfit::Unselected),
            _ if self.set_aside.excludes(shape, node.id) => Err(Unfit::SetAside),
            _ => Ok(()),
        }
    }

    /// The test of a task against a node, whoever else runs there.
    pub fn fit(
        &self,
        shape: &Shape,
        node: &Node,
        resources: &NodeResources,
    ) -> Result<Devices, Unfit> {
        self.eligible(shape, node)?;
        resources.fit(&shape.demand).map_err(Unfit::Resources)
    }

    /// How many tasks of the shape the node has room for.
    pub fn copies(&self, shape: &Shape, node: &Node, resources: &NodeResources) -> u32 {
        self.eligible(shape, node).map_or(0, |()| resources.copies(&shape.demand))
    }

    pub fn node(&self, id: NodeId) -> Option<&Arc<Node>> {
        Some(&self.members.get(id.index())?.as_ref()?.node)
    }

    pub fn resources(&self, id: NodeId) -> Option<NodeResources> {
        self.index.read(id)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> + Clone {
        self.members.iter().flatten().map(|member| &member.node)
    }

    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// Forgets what it keeps for shapes that do not wait, once that has piled up.
    pub fn tidy<'a>(&mut self, classes: usize, waiting: impl Iterator<Item = &'a Shape> + Clone) {
        if let Some(in_use) = self.searches.tidy(classes, waiting.clone().map(|shape| shape.id)) {
            self.affinity_index.label_index.keep_cached(|number| in_use.contains(&number));
        }
        self.affinity_index
            .tidy(waiting.filter_map(|shape| Some(shape.affinity_terms.as_ref()?.number)));
    }
}
