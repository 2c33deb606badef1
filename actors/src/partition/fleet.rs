//! The partition's nodes, and its way into the index.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::index::{Finder, NodeIndex, Search};
use crate::model::{
    Devices, Misfit, Node, NodeCensus, NodeId, RESOURCES_MAX, ResourceId, Resources, Room, Shape,
    ShapeId, UNLIMITED,
};

/// Searches kept for shapes that no longer wait, since the same shapes tend to come again.
const IDLE_SEARCHES_KEPT: usize = 256;

pub(super) struct Fleet {
    index: Arc<NodeIndex>,
    finder: Finder,
    searches: FxHashMap<ShapeId, Search>,
    members: Vec<Option<Member>>,
    /// Wider than an amount, so that it is exact however many unlimited nodes come and go.
    capacity: [i128; RESOURCES_MAX],
}

struct Member {
    node: Arc<Node>,
    capacity: Box<Resources>,
}

impl Fleet {
    pub fn new(index: Arc<NodeIndex>) -> Self {
        let finder = Finder::new(&index);
        let (searches, members, capacity) = Default::default();
        Self { index, finder, searches, members, capacity }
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
        *member = capacity.map(|capacity| Member { node, capacity });
    }

    pub fn capacity(&self) -> Resources {
        let total = |r: ResourceId| i64::try_from(self.capacity[r.index()]).unwrap_or(UNLIMITED);
        ResourceId::all().map(|resource| (resource, total(resource))).collect()
    }

    /// The node's Node actor has given it room in the index.
    pub fn freed(&mut self, node: NodeId) {
        self.finder.freed(node);
    }

    /// Books the best node for a task.
    pub fn claim(&mut self, shape: &Shape) -> Option<(Arc<Node>, Devices)> {
        let search = self.searches.entry(shape.id).or_insert_with(|| self.finder.search());
        let node = |id: NodeId| Some(&self.members.get(id.index())?.as_ref()?.node);
        let choose = |id, room: &Room| fit(shape, node(id)?, room).ok();
        let (id, devices) = self.finder.claim(search, &shape.demand, choose)?;
        Some((Arc::clone(node(id)?), devices))
    }

    pub fn look_at(&self, id: NodeId) -> Option<(&Node, Room)> {
        Some((&self.members.get(id.index())?.as_ref()?.node, self.index.read(id)?))
    }

    pub fn survey(&self) -> impl Iterator<Item = (&Node, Room)> {
        (0..self.members.len() as u32).filter_map(|id| self.look_at(NodeId(id)))
    }

    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// Why each node refuses the shape, or `None` if one takes it.
    pub fn census(&self, shape: &Shape) -> Option<NodeCensus> {
        let mut census = NodeCensus::default();
        for (node, room) in self.survey() {
            census.nodes += 1;
            *match fit(shape, node, &room).err()? {
                Unfit::Managed => &mut census.managed,
                Unfit::RunsCommands => &mut census.run_commands,
                Unfit::Room(Misfit::Closed) => &mut census.drained,
                Unfit::Room(Misfit::TooSmall(resource)) => &mut census.too_small[resource.index()],
                Unfit::Room(Misfit::Short(resource)) => &mut census.short[resource.index()],
            } += 1;
        }
        Some(census)
    }

    /// Drops the searches of shapes that do not wait, once there are many more than `lanes`.
    pub fn tidy_searches(&mut self, lanes: usize, waiting: impl Iterator<Item = ShapeId>) {
        if self.searches.len() > 2 * lanes + IDLE_SEARCHES_KEPT {
            let waiting: FxHashSet<ShapeId> = waiting.collect();
            self.searches.retain(|shape, _| waiting.contains(shape));
        }
    }
}

pub(super) enum Unfit {
    Managed,
    RunsCommands,
    Room(Misfit),
}

/// The one test of a task against a node: placing, waking and explaining all use it.
pub(super) fn fit(shape: &Shape, node: &Node, room: &Room) -> Result<Devices, Unfit> {
    match (shape.has_command, node.runs_commands) {
        (true, false) => Err(Unfit::Managed),
        (false, true) => Err(Unfit::RunsCommands),
        _ => room.fit(&shape.demand).map_err(Unfit::Room),
    }
}
