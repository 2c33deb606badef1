//! The nodes that are there, and the way into the index.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::{Seat, fit};
use crate::index::{Finder, NodeIndex, Search};
use crate::model::{
    Node, NodeId, NodePolicy, RESOURCES_MAX, ResourceId, Resources, Room, Shape, ShapeId, UNLIMITED,
};
use crate::policy::node_score;

/// Searches kept for shapes that no longer wait, since the same shapes tend to come again.
const IDLE_SEARCHES_KEPT: usize = 256;

/// The holds that bind a request, each by its number and with what it leaves of its nodes.
pub(in crate::partition) type Spares<'a> = SmallVec<[(usize, &'a FxHashMap<NodeId, Room>); 2]>;

pub(in crate::partition) struct Fleet {
    index: Arc<NodeIndex>,
    finder: Finder,
    searches: FxHashMap<ShapeId, Search>,
    vetoes: FxHashMap<ShapeId, Veto>,
    members: Vec<Option<Member>>,
    /// Wider than an amount, so that it is exact however many unlimited nodes come and go.
    capacity: [i128; RESOURCES_MAX],
    /// Those that had shrunk under their tasks when last looked at.
    overdrawn: FxHashSet<NodeId>,
}

struct Member {
    node: Arc<Node>,
    capacity: Box<Resources>,
}

/// Nodes that a shape's search has passed over only because they are held.
struct Veto {
    holds: SmallVec<[usize; 2]>,
    nodes: Vec<NodeId>,
}

impl Fleet {
    pub fn new(index: Arc<NodeIndex>) -> Self {
        let finder = Finder::new(&index);
        let (searches, vetoes, members, capacity, overdrawn) = Default::default();
        Self { index, finder, searches, vetoes, members, capacity, overdrawn }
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
        self.overdrawn.insert(id);
        self.check_overdraft(id);
    }

    fn check_overdraft(&mut self, id: NodeId) {
        let overdrawn = |room: Room| room.free().iter().any(|(_, free)| free < 0);
        if self.overdrawn.contains(&id) && !self.room(id).is_some_and(overdrawn) {
            self.overdrawn.remove(&id);
        }
    }

    pub fn may_be_overdrawn(&self) -> bool {
        !self.overdrawn.is_empty()
    }

    pub fn set_policy(&mut self, policy: NodePolicy) {
        self.index.writer().reorder(node_score::bucket_of(policy));
        self.searches.clear();
    }

    pub fn capacity(&self) -> Resources {
        let total = |r: ResourceId| i64::try_from(self.capacity[r.index()]).unwrap_or(UNLIMITED);
        ResourceId::all().map(|resource| (resource, total(resource))).collect()
    }

    /// The node's Node actor has given it room in the index.
    pub fn freed(&mut self, node: NodeId) {
        self.finder.freed(node);
        self.check_overdraft(node);
    }

    /// Books the best node for a task, in room that `spares` leave.
    pub fn claim(&mut self, shape: &Arc<Shape>, spares: &Spares) -> Option<Seat> {
        let holds = || spares.iter().map(|&(number, _)| number);
        if self.vetoes.get(&shape.id).is_some_and(|veto| !holds().eq(veto.holds.iter().copied())) {
            let lifted = self.vetoes.remove(&shape.id).into_iter().flat_map(|veto| veto.nodes);
            lifted.for_each(|node| self.finder.freed(node));
        }
        let search = self.searches.entry(shape.id).or_insert_with(|| self.finder.search());
        let node = |id: NodeId| Some(&self.members.get(id.index())?.as_ref()?.node);
        let choose = |id, room: &Room| {
            let devices = fit(shape, node(id)?, room).ok()?;
            let mut held = spares.iter().filter_map(|(_, spare)| spare.get(&id)).peekable();
            if held.peek().is_none() {
                return Some(devices);
            }
            let mut left = room.clone();
            held.for_each(|spare| left.narrow(spare));
            let devices = left.fit(&shape.demand).ok();
            if devices.is_none() {
                let veto = || Veto { holds: holds().collect(), nodes: Vec::new() };
                self.vetoes.entry(shape.id).or_insert_with(veto).nodes.push(id);
            }
            devices
        };
        let (id, devices) = self.finder.claim(search, &shape.demand, choose)?;
        Some(Seat { node: Arc::clone(node(id)?), shape: Arc::clone(shape), devices })
    }

    /// Whether the shape's last claim passed over a node only because it is held.
    pub fn was_vetoed(&self, shape: ShapeId) -> bool {
        self.vetoes.contains_key(&shape)
    }

    /// The holds of a round end with it.
    pub fn lift_vetoes(&mut self) {
        self.vetoes
            .drain()
            .flat_map(|(_, veto)| veto.nodes)
            .for_each(|node| self.finder.freed(node));
    }

    /// Books a seat that a plan chose, even if its room is not free yet.
    pub fn book(&mut self, seat: &Seat) {
        self.finder.book(seat.node.id, &seat.shape.demand, &seat.devices);
    }

    pub fn unbook(&mut self, seat: &Seat) {
        self.finder.release(seat.node.id, &seat.shape.demand, &seat.devices);
    }

    pub fn node(&self, id: NodeId) -> Option<&Arc<Node>> {
        Some(&self.members.get(id.index())?.as_ref()?.node)
    }

    pub fn room(&self, id: NodeId) -> Option<Room> {
        self.index.read(id)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.members.iter().flatten().map(|member| &member.node)
    }

    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// Drops the searches of shapes that do not wait, once there are many more than `lanes`.
    pub fn tidy_searches(&mut self, lanes: usize, waiting: impl Iterator<Item = ShapeId>) {
        if self.searches.len() > 2 * lanes + IDLE_SEARCHES_KEPT {
            let waiting: FxHashSet<ShapeId> = waiting.collect();
            self.searches.retain(|shape, _| waiting.contains(shape));
        }
    }
}
