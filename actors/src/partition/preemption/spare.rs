//! The last pass over a plan: whoever the request can do without is spared.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::draft::{Draft, Victim};
use crate::model::{AppId, NodeId, Shape};
use crate::partition::nodes::Seat;

/// Victims times nodes, up to which a gang of unlike tasks is seated anew to spare each victim. Past
/// this only the seats that the victim displaces are moved.
const RESEAT_READS_MAX: usize = 100_000;

impl Draft<'_> {
    /// Victims are chosen seat by seat, so a later one may free what an earlier one was taken for.
    pub(super) fn spare_whom_we_can(&mut self) {
        let victims = std::mem::take(&mut self.victims);
        let mut roomy = self.roomy_nodes();
        let may_reseat =
            self.ask.kinds.len() > 1 && victims.len() * self.fleet.size() <= RESEAT_READS_MAX;
        let mut broken: FxHashSet<AppId> = FxHashSet::default();
        let mut needed = vec![true; victims.len()];
        let mut costliest_first: Vec<usize> = (0..victims.len()).collect();
        costliest_first.sort_by_key(|&number| {
            Reverse((victims[number].cost.tier, victims[number].breaks_gang, victims[number].cost))
        });
        for number in costliest_first {
            let victim = &victims[number];
            // The elastic members of a gang that breaks stop in any case.
            needed[number] =
                broken.contains(&victim.app) || !self.spare(victim, &mut roomy, may_reseat);
            broken.extend((needed[number] && victim.breaks_gang).then_some(victim.app));
        }
        self.victims = victims
            .into_iter()
            .zip(needed)
            .filter_map(|(victim, needed)| needed.then_some(victim))
            .collect();
    }

    /// The nodes that could take one more of the request's tasks. With like tasks, free room
    /// elsewhere would have been used before any victim was chosen for a seat.
    fn roomy_nodes(&self) -> Vec<NodeId> {
        let mut nodes: Vec<_> =
            if self.ask.kinds.len() > 1 || self.evicts_for_quota || self.has_rules() {
                self.fleet.nodes().map(|node| node.id).collect()
            } else {
                self.sketch.changed().collect()
            };
        nodes.retain(|&id| {
            let has_room = |(shape, _): &(Arc<Shape>, u32)| {
                let node = self.fleet.node(id).zip(self.sketch.room(id));
                node.is_some_and(|(node, room)| self.fleet.fit(shape, node, &room).is_ok())
            };
            self.ask.kinds.iter().any(has_room)
        });
        nodes.sort_unstable();
        nodes
    }

    fn has_rules(&self) -> bool {
        self.ask.kinds.iter().any(|(shape, _)| self.fleet.neighbours.binds(shape))
    }

    fn seat_on(&self, shape: &Arc<Shape>, id: NodeId) -> Option<Seat> {
        let node = self.fleet.node(id)?;
        let devices = self.sketch.fit(shape, node, &self.sketch.room(id)?).ok()?;
        Some(Seat { node: Arc::clone(node), shape: Arc::clone(shape), devices })
    }

    /// Lets the victim stay if the seats that it displaces fit elsewhere. Otherwise changes nothing.
    fn spare(&mut self, victim: &Victim, roomy: &mut Vec<NodeId>, may_reseat: bool) -> bool {
        self.set_doomed(victim, false);
        if self.quota_deficits().next().is_some() {
            self.set_doomed(victim, true);
            return false;
        }
        let displaced = self.displace(victim);
        let mut moved: Vec<Seat> = Vec::new();
        for seat in &displaced {
            let mut nodes = std::iter::once(seat.node.id).chain(roomy.iter().copied());
            let Some(new) = nodes.find_map(|id| self.seat_on(&seat.shape, id)) else { break };
            self.sketch.book(&new);
            moved.push(new);
        }
        let mut spared = moved.len() == displaced.len();
        if spared && !moved.is_empty() && self.has_rules() {
            // Another seat may have had to be near one that moved.
            let stayed = self.seats_in_order();
            let kinds = self.ask.kinds.iter().map(|(shape, _)| shape.id);
            let all = kinds.flat_map(|kind| {
                stayed.iter().chain(&moved).filter(move |seat| seat.shape.id == kind)
            });
            spared = self.sketch.obeys(all);
        }
        moved.iter().for_each(|seat| self.sketch.unbook(seat));
        if !spared && may_reseat && self.reseat() {
            return true;
        }
        if spared {
            roomy.extend(displaced.iter().map(|seat| seat.node.id));
        } else {
            self.set_doomed(victim, true);
        }
        (if spared { moved } else { displaced }).into_iter().for_each(|seat| self.add_seat(seat));
        spared
    }

    /// Unlike tasks may fit only if some that still have their seats move too.
    fn reseat(&mut self) -> bool {
        let mut bare = self.sketch.clone();
        self.seats.values().flatten().for_each(|seat| bare.unbook(seat));
        let Some(seats) = bare.seat(self.ask, self.fleet.nodes()) else { return false };
        (self.sketch, self.seats) = (bare, Default::default());
        seats.into_iter().for_each(|seat| self.add_seat(seat));
        true
    }

    /// Takes away the seats that no longer have their room beside the victim, or that its presence
    /// puts against a rule.
    fn displace(&mut self, victim: &Victim) -> Vec<Seat> {
        let mut displaced = Vec::new();
        for &tenant in &victim.tenants {
            let Some(seats) = self.seats.get_mut(&self.books.roster[tenant].allocation.node.id)
            else {
                continue;
            };
            while let Some(position) = seats.iter().rposition(|seat| !self.sketch.honours(seat)) {
                self.sketch.unbook(&seats[position]);
                displaced.push(seats.remove(position));
            }
        }
        let (neighbours, roster) = (&self.fleet.neighbours, &self.books.roster);
        let is_in_the_way = |shape: &Shape| {
            victim.tenants.iter().any(|&id| neighbours.affects(&roster[id].allocation.shape, shape))
        };
        if self.has_rules() && self.ask.kinds.iter().any(|(shape, _)| is_in_the_way(shape)) {
            let mut nodes: Vec<_> = self.seats.iter_mut().collect();
            nodes.sort_by_key(|(node, _)| **node);
            for (&node, seats) in nodes {
                displaced.extend(seats.extract_if(.., |seat| {
                    self.sketch.unbook(seat);
                    let allowed = self.sketch.crowd.check(neighbours, &seat.shape, node).is_ok();
                    allowed.then(|| self.sketch.book(seat)).is_none()
                }));
            }
        }
        displaced
    }
}
