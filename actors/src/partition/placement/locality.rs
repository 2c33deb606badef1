//! Claims nodes for a request with a locality preference, in the tiers that are open to it.

use std::rc::Rc;
use std::sync::Arc;

use super::gang::Member;
use super::overlay::{Bounds, ClusterOverlay};
use super::topology::ColocatedByShape;
use super::whole_nodes::Loans;
use super::{delay, gang, task, tiers, topology, whole_nodes};
use crate::model::{NodeSet, Shape, Time};
use crate::partition::state::{
    Ask, Assignment, Assignments, Binding, ClassId, NodeCache, Occupancy, Partition, RequestClass,
};

/// Nodes that are tried for a sibling. A cluster with more to spare is not busy, and a task's
/// preferred nodes then mostly have the resources.
const NODES_TRIED_MAX: usize = 32;

pub(super) enum Preferred {
    Claimed(Assignments),
    NoResources,
    /// Only nodes outside its open tiers have the resources.
    Declined,
    /// The first task of this class prefers a node that has them.
    Yields(ClassId),
}

struct Claimed {
    assignments: Assignments,
    is_in_open_tiers: bool,
}

/// For a class whose first request has a preference.
pub(super) fn claim_with_preference(
    state: &mut Partition,
    id: ClassId,
    binding: &Binding,
    now: Time,
) -> Preferred {
    let class = &state.pending[id];
    let ask = Arc::clone(&class.ask);
    let (mut holds_out, mut members) = (false, Vec::new());
    for task in delay::open_tiers(state, &ask, class.first(), now) {
        holds_out |= task.next.is_some();
        members.push(Member { shape: task.shape.into_owned(), open: task.open });
    }
    let groups = topology::colocated(&state.node_cache, &ask, Some(class.first()));
    let Some(Claimed { assignments, is_in_open_tiers }) =
        claim_members(state, &ask, &members, groups, binding)
    else {
        return Preferred::NoResources;
    };
    if delay::resume_clock(state, id, now) {
        state.give_back(&assignments);
        return claim_with_preference(state, id, binding, now);
    }
    state.pending.start_clock(id, now);
    let outcome = match local_sibling(state, id, &assignments[0], binding) {
        Some(sibling) => Preferred::Yields(sibling),
        None if holds_out && !is_in_open_tiers => Preferred::Declined,
        None => return Preferred::Claimed(assignments),
    };
    state.give_back(&assignments);
    outcome
}

/// Claims nodes for a request that holds out no longer, in the earliest tiers that have them.
/// `preferring` is one of its shapes that has a preference, if any has.
pub(in crate::partition) fn claim_at_once(
    state: &mut Partition,
    ask: &Ask,
    preferring: Option<&Arc<Shape>>,
    binding: &Binding,
) -> Option<Assignments> {
    if ask.is_exclusive() {
        return whole_nodes::claim(state, ask, binding, Loans::RuleItOut);
    }
    let Some(preferring) = preferring else { return gang::claim_all(state, ask, binding) };
    let shapes =
        ask.core_tasks().map(|(_, shape)| shape).chain(ask.gang.is_none().then_some(preferring));
    let members: Vec<_> =
        shapes.map(|shape| Member { shape: Arc::clone(shape), open: usize::MAX }).collect();
    let groups = topology::colocated(&state.node_cache, ask, None);
    claim_members(state, ask, &members, groups, binding).map(|claimed| claimed.assignments)
}

/// Claims nodes in the open tiers, or else any.
fn claim_members(
    state: &mut Partition,
    ask: &Ask,
    members: &[Member],
    groups: ColocatedByShape,
    binding: &Binding,
) -> Option<Claimed> {
    if let Ok(assignments) = gang::claim_each(state, ask, members.iter().cloned(), groups, binding)
    {
        return Some(Claimed { assignments, is_in_open_tiers: true });
    }
    let anywhere = gang::claim_all(state, ask, binding)?;
    if ask.tasks == 1 {
        return Some(Claimed { assignments: anywhere, is_in_open_tiers: false });
    }
    // One member may have taken the only node that another would.
    state.give_back(&anywhere);
    let planned = assign_in_tiers(&gang::unheld_overlay(state, binding), ask, members);
    let is_in_open_tiers = planned.is_some();
    let mut assignments = planned.map_or(anywhere, Assignments::from);
    for assignment in &assignments {
        state.book(assignment, Occupancy::Placed);
    }
    // A member that moves would leave behind those that must be near it.
    if is_in_open_tiers && !ask.has_followers() {
        gang::move_each(state, &mut assignments, members, binding, |state, member, _| {
            tiers::claim_open(state, &member.shape, member.open, binding)
        });
    }
    Some(Claimed { assignments, is_in_open_tiers })
}

/// Assignments for a gang in as few of its open tiers as will do.
fn assign_in_tiers(
    overlay: &ClusterOverlay,
    ask: &Ask,
    members: &[Member],
) -> Option<Vec<Assignment>> {
    let assign = |tiers| {
        overlay.assign_in_bounds(ask, overlay.node_cache.nodes(), &bounds(overlay, members, tiers)?)
    };
    let mut enough =
        members.iter().map(|member| tier_count(&member.shape).min(member.open)).max()?;
    let (mut assignments, mut too_few) = (assign(enough)?, 0);
    while too_few + 1 < enough {
        let tiers = too_few.midpoint(enough);
        match assign(tiers) {
            Some(closer) => (assignments, enough) = (closer, tiers),
            None => too_few = tiers,
        }
    }
    Some(assignments)
}

/// Each member's nodes in those of its first `count` tiers that are open. `None` if some do not fit
/// there even with no other member in their way.
fn bounds(overlay: &ClusterOverlay, members: &[Member], count: usize) -> Option<Vec<Bounds>> {
    let mut bounds = Vec::with_capacity(members.len());
    for identical in members.chunk_by(|a, b| a.shape.id == b.shape.id) {
        let (shape, open) = (&identical[0].shape, count.min(identical[0].open));
        let nodes = (open < tier_count(shape)).then(|| {
            Rc::new(
                (0..open)
                    .flat_map(|tier| tiers::in_tier(overlay.node_cache, shape, tier))
                    .collect::<NodeSet>(),
            )
        });
        if let Some(nodes) = &nodes {
            let fitting = nodes.iter().flat_map(|node| 0..overlay.copies_on(shape, node));
            (fitting.take(identical.len()).count() == identical.len()).then_some(())?;
        }
        bounds.extend(std::iter::repeat_n(nodes, identical.len()));
    }
    Some(bounds)
}

fn tier_count(shape: &Shape) -> usize {
    shape.preferring.as_ref().map_or(0, |preferring| preferring.tiers.count())
}

/// The nodes that the class's first request prefers, if it is one task of one size and only their resources count.
/// Under an affinity rule, a task anywhere changes where the next may be.
pub(in crate::partition) fn named_nodes<'a>(
    node_cache: &NodeCache,
    class: &'a RequestClass,
) -> Option<&'a [Arc<str>]> {
    let preference = class.first().preference()?;
    let is_simple = class.ask.gang.is_none()
        && class.sizing.is_none()
        && !node_cache.affinity_index().constrains(&preference.shape);
    Some(preference.nodes()).filter(|names| is_simple && !names.is_empty())
}

/// If `claimed` is on no preferred node of the class's first task, finds a later task of its app that
/// prefers a node with the resources, and returns a class that has only that task's group.
///
/// An app may have a task for each block of its input, each preferring other nodes. Taken strictly in
/// order, nearly all would run out their waits. The two ask for the same, so no share changes.
fn local_sibling(
    state: &mut Partition,
    id: ClassId,
    claimed: &Assignment,
    binding: &Binding,
) -> Option<ClassId> {
    let names = named_nodes(&state.node_cache, &state.pending[id])?;
    (!names.contains(&claimed.node.name)).then_some(())?;
    let siblings = state.pending.siblings(id)?;
    let (mut tried, mut sibling) =
        (Assignments::new(), state.pending.sibling_preferring(siblings, &claimed.node.name));
    while sibling.is_none()
        && tried.len() < NODES_TRIED_MAX
        && let Some(assignment) = task::claim(state, &claimed.shape, binding)
    {
        sibling = state.pending.sibling_preferring(siblings, &assignment.node.name);
        tried.push(assignment);
    }
    state.give_back(&tried);
    Some(state.pending.split_off_sibling(siblings, sibling?))
}
