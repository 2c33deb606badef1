//! Claims nodes for all the tasks of a request, or for none.

use std::sync::Arc;

use super::overlay::ClusterOverlay;
use super::topology::ColocatedByShape;
use super::{tiers, topology};
use crate::model::{NodeId, Shape};
use crate::partition::state::{Ask, Assignment, Assignments, Binding, Occupancy, Partition};

/// One task of a request, and how many tiers of its preference it may use.
#[derive(Clone, Debug)]
pub(in crate::partition) struct Member {
    pub shape: Arc<Shape>,
    pub open: usize,
}

/// Takes the best node for each task in turn. If that strands tasks of another kind, or some that
/// must stay together, looks for any way to place them all.
pub(in crate::partition) fn claim_all(
    state: &mut Partition,
    ask: &Ask,
    binding: &Binding,
) -> Option<Assignments> {
    let groups = topology::colocated(&state.node_cache, ask, None);
    let placed = match claim_each(state, ask, anywhere(ask), groups, binding) {
        Ok(assignments) => return Some(assignments),
        Err(placed) => placed,
    };
    let (shape, count) = &ask.kinds[0];
    if placed == 0
        || placed < *count as usize && !topology::chooses_domain(&state.node_cache, shape)
    {
        return None;
    }
    let assignments = unheld_overlay(state, binding).assign(ask, state.node_cache.nodes())?;
    for assignment in &assignments {
        state.book(assignment, Occupancy::Placed);
    }
    Some(assignments.into())
}

/// Claims the best node for each task in turn, or none. Fails with how many had found one.
pub(super) fn claim_each(
    state: &mut Partition,
    ask: &Ask,
    members: impl Iterator<Item = Member>,
    mut groups: ColocatedByShape,
    binding: &Binding,
) -> Result<Assignments, usize> {
    topology::cap(state, ask, &mut groups);
    let (mut assignments, mut is_whole) = (Assignments::new(), true);
    for Member { shape, open } in members {
        let claimed = match groups.remove(&shape.plain().id) {
            Some(group) => topology::claim_choosing_domain(state, &shape, open, group, binding),
            None => tiers::claim_open(state, &shape, open, binding),
        };
        let Some(assignment) = claimed else {
            is_whole = false;
            break;
        };
        state.holds.book(&binding.holds, &assignment);
        assignments.push(assignment);
    }
    for assignment in &assignments {
        state.holds.unbook(&binding.holds, assignment);
    }
    if is_whole {
        return Ok(assignments);
    }
    state.give_back(&assignments);
    Err(assignments.len())
}

/// Gives each member in turn the node that `claim` finds beside the others. That is told the node which it has had.
pub(super) fn move_each(
    state: &mut Partition,
    assignments: &mut Assignments,
    members: &[Member],
    binding: &Binding,
    claim: impl Fn(&mut Partition, &Member, NodeId) -> Option<Assignment>,
) {
    for assignment in assignments.iter() {
        state.holds.book(&binding.holds, assignment);
    }
    for (assignment, member) in assignments.iter_mut().zip(members) {
        state.holds.unbook(&binding.holds, assignment);
        state.unbook(assignment, Occupancy::Placed);
        match claim(state, member, assignment.node.id) {
            Some(better) => *assignment = better,
            None => state.book(assignment, Occupancy::Placed),
        }
        state.holds.book(&binding.holds, assignment);
    }
    for assignment in assignments.iter() {
        state.holds.unbook(&binding.holds, assignment);
    }
}

/// The request's tasks, without regard to their preferences.
pub(super) fn anywhere(ask: &Ask) -> impl Iterator<Item = Member> {
    ask.members().map(|shape| Member { shape: Arc::clone(shape), open: usize::MAX })
}

/// The nodes without what the holds keep, and with those closed that a maintenance window bars.
pub(in crate::partition) fn unheld_overlay<'a>(
    state: &'a Partition,
    binding: &Binding,
) -> ClusterOverlay<'a> {
    ClusterOverlay::unheld(&state.node_cache, &state.holds.spares(binding))
}
