//! Finds seats on a sketch for a whole request.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Crowd, Domain, Fleet, Seat, Sketch, Standing};
use crate::model::{Devices, Node, NodeId, NodeSet, Room, Shape};
use crate::partition::line::Ask;
use crate::policy::seating::{self, Floor};

/// The nodes that one member is kept to, if any. Like members share theirs.
pub(in crate::partition) type Bounds = Option<Rc<NodeSet>>;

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
        let Some(counter) = crowd.unfounded(&self.fleet.neighbours, shape) else {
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

    pub fn copies_on(&self, shape: &Shape, id: NodeId) -> u32 {
        let eligible = self.fleet.node(id).filter(|node| self.fleet.eligible(shape, node).is_ok());
        eligible.and_then(|_| self.room(id)).map_or(0, |room| room.copies(&shape.demand))
    }

    /// Seats for the whole request on the earliest of these nodes that do. Nothing is booked.
    pub fn seat(&self, ask: &Ask, nodes: impl Iterator<Item = &'a Arc<Node>>) -> Option<Vec<Seat>> {
        self.seat_in_bounds(ask, nodes, &[])
    }

    /// As [`Sketch::seat`], with no bounds or with those of each of [`Ask::members`].
    pub fn seat_in_bounds(
        &self,
        ask: &Ask,
        nodes: impl Iterator<Item = &'a Arc<Node>>,
        bounds: &[Bounds],
    ) -> Option<Vec<Seat>> {
        let fleet = self.fleet;
        let mut wished = NodeSet::default();
        bounds.iter().flatten().for_each(|nodes| wished.unite(nodes));
        let roams = bounds.is_empty() || bounds.iter().any(Option::is_none);
        let useful = |(node, room): &(&Arc<Node>, Room)| {
            ask.kinds.iter().any(|(shape, _)| fleet.copies(shape, node, room) > 0)
        };
        let nodes = nodes.filter(|node| roams || wished.contains(node.id));
        let candidates = nodes.filter_map(|node| Some((node, self.room(node.id)?))).filter(useful);
        // Without rules each of these takes one like task at least, so there is no need to look further.
        let simple = matches!(&ask.kinds[..], [(shape, _)] if !fleet.neighbours.binds(shape));
        let enough = if simple && bounds.is_empty() { ask.tasks as usize } else { usize::MAX };
        let nodes: Vec<_> = candidates.take(enough).collect();
        let mut ids: Vec<_> = nodes.iter().map(|(node, _)| node.id).collect();
        let positions: FxHashMap<NodeId, usize> = ids.iter().copied().zip(0..).collect();
        ids.sort_by_key(|&id| !wished.contains(id));
        let (members, crowd) = (ask.members().collect(), self.crowd.clone());
        let mut plan = Plan { fleet, members, bounds, nodes, in_reach: Vec::new(), crowd };
        let seats = self.anchorings(ask, ids.iter().copied()).into_iter().find_map(|pins| {
            plan.crowd.pins = pins;
            plan.in_reach = plan.reach(ask, &positions);
            seating::seat(plan.members.len(), plan.in_reach.len(), &mut plan)
        })?;
        let seat = |((node, devices), shape): ((usize, _), &Arc<_>)| Seat {
            node: Arc::clone(plan.nodes[plan.in_reach[node]].0),
            shape: Arc::clone(shape),
            devices,
        };
        Some(seats.into_iter().zip(plan.members.iter().copied()).map(seat).collect())
    }
}

struct Plan<'a> {
    fleet: &'a Fleet,
    members: Vec<&'a Arc<Shape>>,
    bounds: &'a [Bounds],
    nodes: Vec<(&'a Arc<Node>, Room)>,
    /// The positions of the nodes that the pins leave. The search numbers these.
    in_reach: Vec<usize>,
    crowd: Crowd,
}

impl Plan<'_> {
    fn reach(&self, ask: &Ask, positions: &FxHashMap<NodeId, usize>) -> Vec<usize> {
        let neighbours = &self.fleet.neighbours;
        let domains = ask.kinds.iter().map(|(shape, _)| self.crowd.confinement(neighbours, shape));
        let Some(domains) = domains.collect::<Option<Vec<_>>>() else {
            return (0..self.nodes.len()).collect();
        };
        let inside = domains.into_iter().flat_map(|domain| neighbours.atlas.members(domain));
        let mut reach: Vec<_> = inside.filter_map(|id| positions.get(&id).copied()).collect();
        reach.sort_unstable();
        reach.dedup();
        reach
    }

    fn bounds_of(&self, member: usize) -> Option<&Rc<NodeSet>> {
        self.bounds.get(member)?.as_ref()
    }
}

impl Floor for Plan<'_> {
    fn are_alike(&self, a: usize, b: usize) -> bool {
        self.members[a].id == self.members[b].id
            && self.bounds_of(a).map(Rc::as_ptr) == self.bounds_of(b).map(Rc::as_ptr)
    }

    fn keep_order(&self, a: usize, b: usize) -> bool {
        let (neighbours, a, b) = (&self.fleet.neighbours, self.members[a], self.members[b]);
        a.id != b.id && (neighbours.attracts(a, b) || neighbours.attracts(b, a))
    }

    fn take(&mut self, member: usize, node: usize) -> Option<Devices> {
        let (shape, node) = (self.members[member], self.in_reach[node]);
        self.bounds_of(member)
            .is_none_or(|set| set.contains(self.nodes[node].0.id))
            .then_some(())?;
        let (node, room) = &mut self.nodes[node];
        let devices = self.fleet.fit(shape, node, room).ok()?;
        self.crowd.check(&self.fleet.neighbours, shape, node.id).ok()?;
        room.take(&shape.demand, &devices);
        self.crowd.add(&self.fleet.neighbours, (shape, node.id), Standing::Placed, 1);
        Some(devices)
    }

    fn give(&mut self, member: usize, node: usize, devices: &Devices) {
        let (shape, (node, room)) = (self.members[member], &mut self.nodes[self.in_reach[node]]);
        room.give(&shape.demand, devices);
        self.crowd.add(&self.fleet.neighbours, (shape, node.id), Standing::Placed, -1);
    }
}
