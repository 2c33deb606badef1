//! The last pass over a plan: whoever the request can do without is spared.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::planner::{PreemptionPlanner, Victim};
use crate::model::{AppId, NodeId, Shape};
use crate::partition::checks::filter;
use crate::partition::placement::compact::with_capacity;
use crate::partition::state::Assignment;

/// Victims times nodes, up to which a gang of mixed tasks is assigned anew to spare each victim. Past
/// this only the assignments that the victim displaces are moved.
const REASSIGN_READS_MAX: usize = 100_000;

impl PreemptionPlanner<'_> {
    /// Victims are chosen task by task, so a later one may free what an earlier one was taken for.
    pub(super) fn reprieve_victims(&mut self) {
        let victims = std::mem::take(&mut self.victims);
        let mut spacious = self.nodes_with_capacity();
        let may_reassign = self.ask.kinds.len() > 1
            && victims.len() * self.node_cache.size() <= REASSIGN_READS_MAX;
        let mut broken: FxHashSet<AppId> = FxHashSet::default();
        let mut needed = vec![true; victims.len()];
        let mut costliest_first: Vec<usize> = (0..victims.len()).collect();
        costliest_first.sort_by_key(|&number| {
            Reverse((victims[number].cost.tier, victims[number].breaks_gang, victims[number].cost))
        });
        for number in costliest_first {
            let victim = &victims[number];
            // The elastic members of a gang that breaks stop in any case.
            let is_member = |&id: &_| self.accounting.gang_group(id).is_some();
            let stops_anyway =
                broken.contains(&victim.app) && victim.running_tasks.iter().all(is_member);
            needed[number] = stops_anyway || !self.spare(victim, &mut spacious, may_reassign);
            broken.extend((needed[number] && victim.breaks_gang).then_some(victim.app));
        }
        self.victims = victims
            .into_iter()
            .zip(needed)
            .filter_map(|(victim, needed)| needed.then_some(victim))
            .collect();
    }

    /// The nodes that could take one more of the request's tasks. With identical tasks, free resources
    /// elsewhere would have been used before any victim was chosen for an assignment.
    fn nodes_with_capacity(&self) -> Vec<NodeId> {
        let mut nodes: Vec<_> =
            if self.ask.kinds.len() > 1 || self.evicts_for_quota || self.has_rules() {
                self.node_cache.nodes().map(|node| node.id).collect()
            } else if self.scope.is_some() {
                with_capacity(&self.overlay, self.ask.kinds.iter().map(|(shape, _)| &**shape))
            } else {
                self.overlay.changed().collect()
            };
        nodes.retain(|&id| {
            let fits = |(shape, _): &(Arc<Shape>, u32)| {
                self.overlay.resources(id).is_some_and(|resources| {
                    filter::fit_ignoring_affinity(self.node_cache, shape, id, &resources).is_ok()
                })
            };
            self.ask.kinds.iter().any(fits)
        });
        nodes.sort_unstable();
        nodes
    }

    fn has_rules(&self) -> bool {
        self.ask.kinds.iter().any(|(shape, _)| self.node_cache.affinity_index().constrains(shape))
    }

    fn assignment_on(&self, shape: &Arc<Shape>, id: NodeId) -> Option<Assignment> {
        let node = self.node_cache.node(id)?;
        let devices = self.overlay.fit(shape, node, &self.overlay.resources(id)?).ok()?;
        Some(Assignment { node: Arc::clone(node), shape: Arc::clone(shape), devices })
    }

    /// Lets the victim stay if the assignments that it displaces fit elsewhere. Otherwise changes nothing.
    fn spare(&mut self, victim: &Victim, spacious: &mut Vec<NodeId>, may_reassign: bool) -> bool {
        self.set_evicted(victim, false);
        if self.quota_deficits().next().is_some() {
            self.set_evicted(victim, true);
            return false;
        }
        let displaced = self.displace(victim);
        let mut moved: Vec<Assignment> = Vec::new();
        for assignment in &displaced {
            let mut nodes = std::iter::once(assignment.node.id).chain(spacious.iter().copied());
            let Some(new) = nodes.find_map(|id| self.assignment_on(&assignment.shape, id)) else {
                break;
            };
            self.overlay.book(&new);
            moved.push(new);
        }
        let mut spared = moved.len() == displaced.len();
        if spared && !moved.is_empty() && self.has_rules() {
            // Another assignment may have had to be near one that moved.
            let stayed = self.assignments_in_order();
            let kinds = self.ask.kinds.iter().map(|(shape, _)| shape.id);
            let all = kinds.flat_map(|kind| {
                stayed.iter().chain(&moved).filter(move |assignment| assignment.shape.id == kind)
            });
            spared = self.overlay.satisfies_affinity(all);
        }
        moved.iter().for_each(|assignment| self.overlay.unbook(assignment));
        if !spared && may_reassign && self.reassign() {
            return true;
        }
        if spared {
            spacious.extend(displaced.iter().map(|assignment| assignment.node.id));
        } else {
            self.set_evicted(victim, true);
        }
        (if spared { moved } else { displaced })
            .into_iter()
            .for_each(|assignment| self.add_assignment(assignment));
        spared
    }

    /// Mixed tasks may fit only if some that still have their assignments move too.
    fn reassign(&mut self) -> bool {
        let mut bare = self.overlay.clone();
        self.assignments.values().flatten().for_each(|assignment| bare.unbook(assignment));
        let Some(assignments) = bare.assign(self.ask, self.node_cache.nodes()) else {
            return false;
        };
        (self.overlay, self.assignments) = (bare, Default::default());
        assignments.into_iter().for_each(|assignment| self.add_assignment(assignment));
        true
    }

    /// Takes away the assignments that no longer fit beside the victim, or that its presence
    /// puts against a rule.
    fn displace(&mut self, victim: &Victim) -> Vec<Assignment> {
        let mut displaced = Vec::new();
        for &running_task in &victim.running_tasks {
            let Some(assignments) = self
                .assignments
                .get_mut(&self.accounting.running()[running_task].allocation.node.id)
            else {
                continue;
            };
            while let Some(position) = assignments
                .iter()
                .rposition(|assignment| !self.overlay.has_resources_for(assignment))
            {
                self.overlay.unbook(&assignments[position]);
                displaced.push(assignments.remove(position));
            }
        }
        let (affinity_index, running) =
            (self.node_cache.affinity_index(), self.accounting.running());
        let is_in_the_way = |shape: &Shape| {
            victim
                .running_tasks
                .iter()
                .any(|&id| affinity_index.affects(&running[id].allocation.shape, shape))
        };
        if self.has_rules() && self.ask.kinds.iter().any(|(shape, _)| is_in_the_way(shape)) {
            let mut nodes: Vec<_> = self.assignments.iter_mut().collect();
            nodes.sort_by_key(|(node, _)| **node);
            for (&node, assignments) in nodes {
                displaced.extend(assignments.extract_if(.., |assignment| {
                    self.overlay.unbook(assignment);
                    let allowed = filter::affinity(
                        self.node_cache,
                        &self.overlay.affinity,
                        &assignment.shape,
                        node,
                    )
                    .is_ok();
                    allowed.then(|| self.overlay.book(assignment)).is_none()
                }));
            }
        }
        displaced
    }
}
