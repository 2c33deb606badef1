//! Claims nodes for a request with a preference, in the tiers that are open to it.

use std::rc::Rc;
use std::sync::Arc;

use super::choosing::ColocatedByShape;
use super::{Assignments, Miss};
use crate::model::{NodeSet, Shape, Time};
use crate::partition::nodes::{Assignment, Bounds, ClusterOverlay, Occupancy};
use crate::partition::pending::{Ask, ClassId, Request};
use crate::partition::state::Partition;

/// A task's own shape, and how many of its tiers are open.
type Wanted = (Arc<Shape>, usize);

impl Partition {
    /// Books nodes for a class whose first request has a preference. `None` if there is no room anywhere.
    pub(super) fn claim_with_preference(
        &mut self,
        id: ClassId,
        binding: &[usize],
        now: Time,
    ) -> Result<Option<Assignments>, Miss> {
        let class = &self.pending[id];
        let ask = Arc::clone(&class.ask);
        let (mut picky, mut wanted) = (false, Vec::new());
        for tiers_open in self.open_tiers(&ask, class.first(), now) {
            picky |= tiers_open.next.is_some();
            wanted.push((Arc::clone(tiers_open.shape), tiers_open.open));
        }
        let groups = self.groups_of(&ask, Some(class.first()));
        let Some((assignments, in_tiers)) = self.claim_wanted(&ask, &wanted, groups, binding)
        else {
            return Ok(None);
        };
        if self.resume_clock(id, now) {
            self.give_back(&assignments);
            return self.claim_with_preference(id, binding, now);
        }
        let declines = picky && !in_tiers;
        self.pending.start_clock(id, now);
        let sibling = self.local_sibling(id, &assignments[0], binding);
        let Some(miss) = sibling.map(Miss::Yields).or(declines.then_some(Miss::Declined)) else {
            return Ok(Some(assignments));
        };
        self.give_back(&assignments);
        Err(miss)
    }

    /// Books nodes for a request that holds out no longer, in the earliest tiers that have room.
    pub(in crate::partition) fn claim_at_once(&mut self, request: &Request) -> Option<Assignments> {
        let ask = &request.ask;
        let Some(preference) = &request.preference else { return self.claim_all(ask, &[]) };
        let lone = ask.gang.is_none().then_some(&preference.shape);
        let shapes = ask.core_tasks().map(|(_, shape)| shape).chain(lone);
        let wanted: Vec<_> = shapes.map(|shape| (Arc::clone(shape), usize::MAX)).collect();
        self.claim_wanted(ask, &wanted, self.groups_of(ask, None), &[])
            .map(|(assignments, _)| assignments)
    }

    /// Books nodes in the open tiers, or else any. Also returns whether it was the former.
    fn claim_wanted(
        &mut self,
        ask: &Ask,
        wanted: &[Wanted],
        groups: ColocatedByShape,
        binding: &[usize],
    ) -> Option<(Assignments, bool)> {
        let tasks = wanted.iter().map(|(shape, open)| (shape, *open));
        if let Ok(assignments) = self.claim_each(ask, tasks, groups, binding) {
            return Some((assignments, true));
        }
        let anywhere = self.claim_all(ask, binding)?;
        if ask.tasks == 1 {
            return Some((anywhere, false));
        }
        // One member may have taken the only node that another would.
        self.give_back(&anywhere);
        let planned = self.assign_in_tiers(ask, wanted, binding);
        let in_tiers = planned.is_some();
        let mut assignments = planned.map_or(anywhere, Assignments::from);
        assignments
            .iter()
            .for_each(|assignment| self.node_cache.book(assignment, Occupancy::Placed));
        // A member that moves would leave behind those that must be near it.
        if in_tiers && !ask.has_followers() {
            self.move_up(&mut assignments, wanted, binding);
        }
        Some((assignments, in_tiers))
    }

    /// Assignments for a gang in as few of its open tiers as will do.
    fn assign_in_tiers(
        &self,
        ask: &Ask,
        wanted: &[Wanted],
        binding: &[usize],
    ) -> Option<Vec<Assignment>> {
        let overlay = self.unheld_overlay(binding);
        let assignment = |tiers| {
            overlay.assign_in_bounds(
                ask,
                self.node_cache.nodes(),
                &self.bounds(&overlay, wanted, tiers)?,
            )
        };
        let mut enough = wanted.iter().map(|(shape, open)| tiers_of(shape).min(*open)).max()?;
        let (mut assignments, mut too_few) = (assignment(enough)?, 0);
        while too_few + 1 < enough {
            let tiers = too_few.midpoint(enough);
            match assignment(tiers) {
                Some(closer) => (assignments, enough) = (closer, tiers),
                None => too_few = tiers,
            }
        }
        Some(assignments)
    }

    /// Each member's nodes in those of its first `tiers` that are open. `None` if some lack room
    /// there even with no other member in their way.
    fn bounds(
        &self,
        overlay: &ClusterOverlay,
        wanted: &[Wanted],
        tiers: usize,
    ) -> Option<Vec<Bounds>> {
        let mut bounds = Vec::with_capacity(wanted.len());
        for like in wanted.chunk_by(|a, b| a.0.id == b.0.id) {
            let (shape, open) = (&like[0].0, tiers.min(like[0].1));
            let nodes = (open < tiers_of(shape)).then(|| {
                Rc::new(
                    (0..open)
                        .flat_map(|tier| self.node_cache.in_tier(shape, tier))
                        .collect::<NodeSet>(),
                )
            });
            if let Some(nodes) = &nodes {
                let assignments = nodes.iter().flat_map(|node| 0..overlay.copies_on(shape, node));
                (assignments.take(like.len()).count() == like.len()).then_some(())?;
            }
            bounds.extend(std::iter::repeat_n(nodes, like.len()));
        }
        Some(bounds)
    }

    /// Gives each member in turn the best node that the others leave it.
    fn move_up(&mut self, assignments: &mut Assignments, wanted: &[Wanted], binding: &[usize]) {
        assignments.iter().for_each(|assignment| self.holds.book(binding, assignment));
        for (assignment, (shape, open)) in assignments.iter_mut().zip(wanted) {
            self.holds.unbook(binding, assignment);
            self.node_cache.unbook(assignment, Occupancy::Placed);
            let better = self.node_cache.claim_open(shape, *open, &self.holds.spares(binding));
            match better {
                Some(better) => *assignment = better,
                None => self.node_cache.book(assignment, Occupancy::Placed),
            }
            self.holds.book(binding, assignment);
        }
        assignments.iter().for_each(|assignment| self.holds.unbook(binding, assignment));
    }
}

fn tiers_of(shape: &Shape) -> usize {
    shape.preferring.as_ref().map_or(0, |preferring| preferring.tiers.count())
}
