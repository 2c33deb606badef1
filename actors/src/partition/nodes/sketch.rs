//! The nodes as a plan imagines them. Only those that it changes are copied.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Fleet, Seat, copies, eligible};
use crate::model::{Allocation, Node, NodeId, Room};
use crate::partition::books::Roster;
use crate::partition::line::Ask;
use crate::policy::seating;

/// What a plan starts from.
#[derive(Clone, Copy)]
pub(in crate::partition) enum Base<'a> {
    Now,
    /// As if the tasks that have been told to stop had done so.
    AfterStops(&'a Roster),
    Empty,
}

pub(in crate::partition) struct Sketch<'a> {
    fleet: &'a Fleet,
    base: Base<'a>,
    changed: FxHashMap<NodeId, Room>,
}

impl<'a> Sketch<'a> {
    pub fn new(fleet: &'a Fleet, base: Base<'a>) -> Self {
        Self { fleet, base, changed: FxHashMap::default() }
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

    pub fn changed(&self) -> impl Iterator<Item = NodeId> {
        self.changed.keys().copied()
    }

    pub fn book(&mut self, seat: &Seat) {
        self.edit(&seat.node, |room| room.take(&seat.shape.demand, &seat.devices));
    }

    pub fn unbook(&mut self, seat: &Seat) {
        self.edit(&seat.node, |room| room.give(&seat.shape.demand, &seat.devices));
    }

    pub fn remove(&mut self, task: &Allocation) {
        self.edit(&task.node, |room| room.give(&task.shape.demand, &task.devices));
    }

    pub fn restore(&mut self, task: &Allocation) {
        self.edit(&task.node, |room| room.take(&task.shape.demand, &task.devices));
    }

    /// Whether a seat that is booked has its room.
    pub fn honours(&mut self, seat: &Seat) -> bool {
        self.room_mut(seat.node.id)
            .is_some_and(|room| room.honours(&seat.shape.demand, &seat.devices))
    }

    /// Whether the request fits at all.
    pub fn has_room_for(&self, ask: &Ask) -> bool {
        let has_enough = |(shape, needed): &(Arc<_>, u32)| {
            let mut missing = *needed;
            self.survey().any(|(node, room)| {
                missing = missing.saturating_sub(copies(shape, node, &room));
                missing == 0
            })
        };
        ask.kinds.iter().all(has_enough)
            && (ask.kinds.len() == 1 || self.seat(ask, self.fleet.nodes()).is_some())
    }

    /// Seats for the whole request on the earliest of these nodes that do. Nothing is booked.
    pub fn seat(&self, ask: &Ask, nodes: impl Iterator<Item = &'a Arc<Node>>) -> Option<Vec<Seat>> {
        let useful = |(node, room): &(&Arc<Node>, Room)| {
            ask.kinds.iter().any(|(shape, _)| copies(shape, node, room) > 0)
        };
        let candidates = nodes.filter_map(|node| Some((node, self.room(node.id)?))).filter(useful);
        // Each of these takes one like task at least, so there is no need to look further.
        let enough = if ask.kinds.len() == 1 { ask.tasks as usize } else { usize::MAX };
        let (nodes, mut rooms): (Vec<_>, Vec<_>) = candidates.take(enough).unzip();
        let shapes: Vec<_> = ask.members().collect();
        let demands: Vec<_> = shapes.iter().map(|shape| &shape.demand).collect();
        let allowed = |member: usize, node: usize| eligible(shapes[member], nodes[node]).is_ok();
        let seats = seating::seat(&demands, &mut rooms, allowed)?;
        let seat = |((node, devices), shape): ((usize, _), &Arc<_>)| Seat {
            node: Arc::clone(nodes[node]),
            shape: Arc::clone(shape),
            devices,
        };
        Some(seats.into_iter().zip(shapes).map(seat).collect())
    }

    fn edit(&mut self, node: &Node, edit: impl FnOnce(&mut Room)) {
        if let Some(room) = self.room_mut(node.id) {
            edit(room);
        }
    }
}

impl Base<'_> {
    fn room(self, fleet: &Fleet, id: NodeId) -> Option<Room> {
        let mut room = fleet.room(id)?;
        match self {
            Self::Now => {}
            Self::AfterStops(roster) => roster.stopping_on(id).for_each(|tenant| {
                room.give(&tenant.allocation.shape.demand, &tenant.allocation.devices);
            }),
            Self::Empty => room.vacate(),
        }
        Some(room)
    }
}
