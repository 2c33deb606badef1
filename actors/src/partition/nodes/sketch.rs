//! The nodes as a plan imagines them. Only those that it changes are copied.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Crowd, Fleet, Seat, Spares, Standing, Unfit};
use crate::model::{Allocation, Devices, Node, NodeId, Room, Shape};
use crate::partition::books::Roster;

/// What a plan starts from.
#[derive(Clone, Copy)]
pub(in crate::partition) enum Base<'a> {
    Now,
    /// As if the tasks that have been told to stop had done so, and the opportunistic ones too.
    AfterStops(&'a Roster),
    Empty,
    /// With all room free, but with the tasks that stay still counting for the rules.
    Vacated(&'a Roster),
}

#[derive(Clone)]
pub(in crate::partition) struct Sketch<'a> {
    pub(super) fleet: &'a Fleet,
    base: Base<'a>,
    pub crowd: Crowd,
    changed: FxHashMap<NodeId, Room>,
}

impl<'a> Sketch<'a> {
    pub fn new(fleet: &'a Fleet, base: Base<'a>) -> Self {
        let mut crowd = Crowd::default();
        match base {
            Base::Now => {}
            Base::Empty => (crowd.deserted, crowd.hopeful) = (true, true),
            Base::AfterStops(roster) | Base::Vacated(roster) => {
                for task in roster.leaving_in_company() {
                    crowd.add(
                        &fleet.neighbours,
                        (&task.shape, task.node.id),
                        Standing::of(task),
                        -1,
                    );
                }
            }
        }
        Self { fleet, base, crowd, changed: FxHashMap::default() }
    }

    /// The nodes as they are now, without what some holds keep.
    pub fn unheld(fleet: &'a Fleet, spares: &Spares) -> Self {
        let mut sketch = Self::new(fleet, Base::Now);
        for (&node, spare) in spares.iter().flat_map(|(_, spares)| spares.iter()) {
            sketch.room_mut(node).into_iter().for_each(|room| room.narrow(spare));
        }
        sketch
    }

    pub fn room(&self, id: NodeId) -> Option<Room> {
        self.changed.get(&id).cloned().or_else(|| self.base.room(self.fleet, id))
    }

    pub fn room_mut(&mut self, id: NodeId) -> Option<&mut Room> {
        match self.changed.entry(id) {
            Entry::Occupied(entry) => Some(entry.into_mut()),
            Entry::Vacant(entry) => Some(entry.insert(self.base.room(self.fleet, id)?)),
        }
    }

    pub fn survey(&self) -> impl Iterator<Item = (&'a Arc<Node>, Room)> {
        self.fleet.nodes().filter_map(|node| Some((node, self.room(node.id)?)))
    }

    /// What `weigh` makes of each node. It is quicker than a survey, since no room is moved.
    pub fn weigh_all<T>(&self, weigh: impl Fn(&Node, &Room) -> Option<T>) -> Vec<T> {
        let mut room = Room::default();
        let each = |node: &Arc<Node>| match self.changed.get(&node.id) {
            Some(changed) => weigh(node, changed),
            None => self.base.read(self.fleet, node.id, &mut room).then(|| weigh(node, &room))?,
        };
        self.fleet.nodes().filter_map(each).collect()
    }

    pub fn changed(&self) -> impl Iterator<Item = NodeId> {
        self.changed.keys().copied()
    }

    /// The whole test of a task against a node.
    pub fn fit(&self, shape: &Shape, node: &Node, room: &Room) -> Result<Devices, Unfit> {
        self.fleet.eligible(shape, node)?;
        self.crowd.check(&self.fleet.neighbours, shape, node.id).map_err(Unfit::Rule)?;
        room.fit(&shape.demand).map_err(Unfit::Room)
    }

    pub fn book(&mut self, seat: &Seat) {
        self.add((&seat.node, &seat.shape, &seat.devices), Standing::Placed, 1);
    }

    pub fn unbook(&mut self, seat: &Seat) {
        self.add((&seat.node, &seat.shape, &seat.devices), Standing::Placed, -1);
    }

    /// Takes away a seat that is really booked, ahead of an eviction.
    pub fn unreserve(&mut self, seat: &Seat) {
        self.add((&seat.node, &seat.shape, &seat.devices), Standing::Reserved, -1);
    }

    pub fn remove(&mut self, task: &Allocation) {
        self.add((&task.node, &task.shape, &task.devices), Standing::Placed, -1);
    }

    pub fn restore(&mut self, task: &Allocation) {
        self.add((&task.node, &task.shape, &task.devices), Standing::Placed, 1);
    }

    /// One task comes to the node, or with -1 leaves it.
    pub fn add(
        &mut self,
        (node, shape, devices): (&Node, &Shape, &Devices),
        standing: Standing,
        change: i32,
    ) {
        match self.room_mut(node.id) {
            Some(room) if change > 0 => room.take(&shape.demand, devices),
            Some(room) => room.give(&shape.demand, devices),
            None => return,
        }
        self.crowd.add(&self.fleet.neighbours, (shape, node.id), standing, change);
    }

    /// Whether seats that are booked could have been taken in this order within the rules.
    pub fn obeys<'s>(&self, seats: impl Iterator<Item = &'s Seat> + Clone) -> bool {
        let neighbours = &self.fleet.neighbours;
        if !seats.clone().any(|seat| neighbours.binds(&seat.shape)) {
            return true;
        }
        let mut crowd = self.crowd.clone();
        crowd.pins.clear();
        let mut seats = seats.map(|seat| (&*seat.shape, seat.node.id));
        seats.clone().for_each(|seat| crowd.add(neighbours, seat, Standing::Placed, -1));
        seats.all(|(shape, node)| {
            let allowed = crowd.check(neighbours, shape, node).is_ok();
            crowd.add(neighbours, (shape, node), Standing::Placed, 1);
            allowed
        })
    }

    /// Whether a seat that is booked has its room.
    pub fn honours(&mut self, seat: &Seat) -> bool {
        self.room_mut(seat.node.id)
            .is_some_and(|room| room.honours(&seat.shape.demand, &seat.devices))
    }
}

impl Base<'_> {
    fn room(self, fleet: &Fleet, id: NodeId) -> Option<Room> {
        let mut room = Room::default();
        self.read(fleet, id, &mut room).then_some(room)
    }

    /// Returns whether the node is there.
    fn read(self, fleet: &Fleet, id: NodeId, room: &mut Room) -> bool {
        if !fleet.index.read_into(id, room) {
            return false;
        }
        match self {
            Self::Now => {}
            Self::AfterStops(roster) => roster.stopping_on(id).for_each(|tenant| {
                room.give(&tenant.allocation.shape.demand, &tenant.allocation.devices);
            }),
            Self::Empty | Self::Vacated(_) => room.vacate(),
        }
        true
    }
}
