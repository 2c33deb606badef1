//! Finds seats on a sketch for a whole request.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::neighbours::CounterId;
use super::{Crowd, Domain, Fleet, Pins, Seat, Sketch, Standing};
use crate::model::{Devices, Node, NodeId, Room, Shape};
use crate::partition::line::Ask;
use crate::policy::seating::{self, Floor};

/// Choices of domains tried for a gang of unlike tasks. Past this it is taken not to fit. For like
/// tasks every domain is tried.
const ANCHORINGS_MAX: usize = 64;

impl<'a> Sketch<'a> {
    /// Whether the request fits at all.
    pub fn has_room_for(&self, ask: &Ask) -> bool {
        let unlike = ask.kinds.len() > 1;
        ask.kinds.iter().all(|(shape, needed)| self.most(shape, *needed, unlike) == *needed)
            && (!unlike || self.seat(ask, self.fleet.nodes()).is_some())
    }

    /// How many tasks of the shape fit together, up to `limit`. If `hopeful`, the tasks that they
    /// must be near are taken to come with them.
    pub fn most(&self, shape: &Shape, limit: u32, hopeful: bool) -> u32 {
        let crowd = self.crowd.hoping(hopeful);
        let all = || self.fleet.nodes().map(|node| node.id);
        let Some(counter) = crowd.unfounded(&self.fleet.neighbours, shape, [shape].into_iter())
        else {
            return self.takes(crowd, shape, all(), limit);
        };
        let mut most = 0;
        self.domains(counter, all()).any(|domain| {
            most = most.max(self.takes_in(&crowd, shape, domain, limit));
            most == limit
        });
        most
    }

    pub fn takes_in(&self, crowd: &Crowd, shape: &Shape, domain: Domain, limit: u32) -> u32 {
        self.takes(crowd.clone(), shape, self.fleet.neighbours.atlas.members(domain), limit)
    }

    fn takes(
        &self,
        mut crowd: Crowd,
        shape: &Shape,
        mut nodes: impl Iterator<Item = NodeId>,
        limit: u32,
    ) -> u32 {
        let (neighbours, mut taken) = (&self.fleet.neighbours, 0);
        while taken < limit
            && let Some(id) = nodes.next()
        {
            let copies = self.copies_on(shape, id).min(limit - taken);
            if !neighbours.binds(shape) {
                taken += copies;
                continue;
            }
            let enter = |_: &u32| {
                let allowed = crowd.check(neighbours, shape, id).is_ok();
                allowed.then(|| crowd.add(neighbours, (shape, id), Standing::Placed, 1)).is_some()
            };
            taken += (0..copies).take_while(enter).count() as u32;
        }
        taken
    }

    fn copies_on(&self, shape: &Shape, id: NodeId) -> u32 {
        let eligible = self.fleet.node(id).filter(|node| self.fleet.eligible(shape, node).is_ok());
        eligible.and_then(|_| self.room(id)).map_or(0, |room| room.copies(&shape.demand))
    }

    /// Each once, in the order of the nodes.
    pub fn domains(
        &self,
        counter: CounterId,
        nodes: impl Iterator<Item = NodeId>,
    ) -> impl Iterator<Item = Domain> {
        let mut seen = FxHashSet::default();
        let domains = nodes.filter_map(move |node| self.fleet.neighbours.domain(counter, node));
        domains.filter(move |&domain| seen.insert(domain))
    }

    /// Where the first of some tasks that must stay together goes decides whether the rest fit. These
    /// are the choices worth trying, in the order of the nodes.
    pub fn anchorings(&self, ask: &Ask, nodes: impl Iterator<Item = NodeId> + Clone) -> Vec<Pins> {
        let unlike = ask.kinds.len() > 1;
        let crowd = self.crowd.hoping(unlike);
        let mut choices = vec![Pins::new()];
        for (shape, count) in ask.kinds.iter().filter(|_| ask.tasks > 1) {
            let founders = ask.kinds.iter().map(|(shape, _)| &**shape);
            let counter = self.crowd.unfounded(&self.fleet.neighbours, shape, founders);
            let is_pinned = |counter: &_| choices.iter().flatten().any(|(own, _)| own == counter);
            let Some(counter) = counter.filter(|counter| !is_pinned(counter)) else { continue };
            let roomy = |&domain: &Domain| self.takes_in(&crowd, shape, domain, *count) == *count;
            let longer = self.domains(counter, nodes.clone()).filter(roomy).flat_map(|domain| {
                choices
                    .iter()
                    .map(move |pins| pins.iter().copied().chain([(counter, domain)]).collect())
            });
            choices = longer.take(if unlike { ANCHORINGS_MAX } else { usize::MAX }).collect();
        }
        // Tasks may also be near several others, in several domains.
        let unpinned = unlike && choices.first().is_none_or(|pins| !pins.is_empty());
        choices.extend(unpinned.then(Pins::new));
        choices
    }

    /// Seats for the whole request on the earliest of these nodes that do. Nothing is booked.
    pub fn seat(&self, ask: &Ask, nodes: impl Iterator<Item = &'a Arc<Node>>) -> Option<Vec<Seat>> {
        let fleet = self.fleet;
        let useful = |(node, room): &(&Arc<Node>, Room)| {
            ask.kinds.iter().any(|(shape, _)| fleet.copies(shape, node, room) > 0)
        };
        let candidates = nodes.filter_map(|node| Some((node, self.room(node.id)?))).filter(useful);
        // Without rules each of these takes one like task at least, so there is no need to look further.
        let simple = matches!(&ask.kinds[..], [(shape, _)] if !fleet.neighbours.binds(shape));
        let enough = if simple { ask.tasks as usize } else { usize::MAX };
        let nodes: Vec<_> = candidates.take(enough).collect();
        let anchorings = self.anchorings(ask, nodes.iter().map(|(node, _)| node.id));
        let mut plan =
            Plan { fleet, members: ask.members().collect(), nodes, crowd: self.crowd.clone() };
        let seats = anchorings.into_iter().find_map(|pins| {
            plan.crowd.pins = pins;
            seating::seat(plan.members.len(), plan.nodes.len(), &mut plan)
        })?;
        let seat = |((node, devices), shape): ((usize, _), &Arc<_>)| Seat {
            node: Arc::clone(plan.nodes[node].0),
            shape: Arc::clone(shape),
            devices,
        };
        Some(seats.into_iter().zip(plan.members.iter().copied()).map(seat).collect())
    }
}

struct Plan<'a> {
    fleet: &'a Fleet,
    members: Vec<&'a Arc<Shape>>,
    nodes: Vec<(&'a Arc<Node>, Room)>,
    crowd: Crowd,
}

impl Floor for Plan<'_> {
    fn are_alike(&self, a: usize, b: usize) -> bool {
        self.members[a].id == self.members[b].id
    }

    fn take(&mut self, member: usize, node: usize) -> Option<Devices> {
        let (shape, (node, room)) = (self.members[member], &mut self.nodes[node]);
        let devices = self.fleet.fit(shape, node, room).ok()?;
        self.crowd.check(&self.fleet.neighbours, shape, node.id).ok()?;
        room.take(&shape.demand, &devices);
        self.crowd.add(&self.fleet.neighbours, (shape, node.id), Standing::Placed, 1);
        Some(devices)
    }

    fn give(&mut self, member: usize, node: usize, devices: &Devices) {
        let (shape, (node, room)) = (self.members[member], &mut self.nodes[node]);
        room.give(&shape.demand, devices);
        self.crowd.add(&self.fleet.neighbours, (shape, node.id), Standing::Placed, -1);
    }
}
