//! Claims a node for one task, among those that pass the filter.

use std::sync::Arc;

use crate::model::{Allocation, Devices, NodeId, Shape};
use crate::partition::checks::filter;
use crate::partition::state::{
    AffinityOverlay, Assignment, Binding, Claims, NodeCache, Occupancy, Overlap, Partition, Spares,
};

/// Claims the best node of those that obey most of the soft rules.
pub(in crate::partition) fn claim(
    state: &mut Partition,
    shape: &Arc<Shape>,
    binding: &Binding,
) -> Option<Assignment> {
    claim_with(&mut state.node_cache, &mut state.claims, shape, &state.holds.spares(binding))
}

/// As [`claim`], for a caller that has other parts of the state in use.
#[inline(always)]
pub(in crate::partition) fn claim_with(
    node_cache: &mut NodeCache,
    claims: &mut Claims,
    shape: &Arc<Shape>,
    spares: &Spares,
) -> Option<Assignment> {
    for stricter in &shape.with_soft_rules {
        if let Some(assignment) = claim_by(node_cache, claims, shape, stricter, spares) {
            return Some(assignment);
        }
    }
    claim_by(node_cache, claims, shape, shape, spares)
}

/// Claims the best node that `search`, one of [`Shape::searches`], admits.
#[inline(always)]
pub(super) fn claim_by(
    node_cache: &mut NodeCache,
    claims: &mut Claims,
    shape: &Arc<Shape>,
    search: &Shape,
    spares: &Spares,
) -> Option<Assignment> {
    prepare(node_cache, shape, search);
    node_cache.cache_selector(search);
    claims.shorten_misses(node_cache);
    let affinity = AffinityOverlay::default();
    let passes = |id| admits(node_cache, &affinity, shape, search, spares.windows, id);
    let (id, devices) = claims.claim(node_cache, search, spares, passes)?;
    assign(node_cache, shape, id, devices)
}

/// Claims the best of a few nodes, of those that obey most of the soft rules.
pub(in crate::partition) fn claim_among(
    state: &mut Partition,
    shape: &Arc<Shape>,
    nodes: &[NodeId],
    binding: &Binding,
) -> Option<Assignment> {
    shape.searches().find_map(|search| claim_among_by(state, shape, search, nodes, binding))
}

/// As [`claim_by`], among a few nodes.
pub(super) fn claim_among_by(
    state: &mut Partition,
    shape: &Arc<Shape>,
    search: &Shape,
    nodes: &[NodeId],
    binding: &Binding,
) -> Option<Assignment> {
    let Partition { node_cache, claims, holds, .. } = state;
    prepare(node_cache, shape, search);
    let affinity = AffinityOverlay::default();
    let passes = |id| admits(node_cache, &affinity, shape, search, binding.windows, id);
    let (id, devices) =
        claims.claim_among(node_cache, shape, nodes, &holds.spares(binding), passes)?;
    assign(node_cache, shape, id, devices)
}

/// No task runs as a stricter shape, so its affinity counters may have been dropped as unused.
#[inline]
fn prepare(node_cache: &mut NodeCache, shape: &Shape, search: &Shape) {
    if search.id != shape.id {
        node_cache.register(search);
    }
    node_cache.cache_topology(shape);
}

/// A stricter shape has the same hard rules, but those about the task's own group count only tasks of
/// the shape itself, so both are checked.
#[inline(always)]
fn admits(
    node_cache: &NodeCache,
    affinity: &AffinityOverlay,
    shape: &Shape,
    search: &Shape,
    windows: Overlap,
    id: NodeId,
) -> bool {
    !node_cache.maintenance().bars(windows, id)
        && filter::filter(node_cache, affinity, shape, id).is_ok()
        && (search.id == shape.id || filter::affinity(node_cache, affinity, search, id).is_ok())
}

/// Claims guaranteed resources for an opportunistic task where it runs, having passed the filter there.
pub(in crate::partition) fn claim_in_place(
    state: &mut Partition,
    task: &Allocation,
    binding: &Binding,
) -> Option<Assignment> {
    let (shape, id) = (&task.shape, task.node.id);
    AffinityOverlay::default()
        .allows_promotion(state.node_cache.affinity_index(), shape, id)
        .then_some(())?;
    let devices = state.claims.claim_on(shape, id, &state.holds.spares(binding))?;
    state.node_cache.depart(shape, id, Occupancy::Lent);
    assign(&mut state.node_cache, shape, id, devices)
}

#[inline(always)]
fn assign(
    node_cache: &mut NodeCache,
    shape: &Arc<Shape>,
    id: NodeId,
    devices: Devices,
) -> Option<Assignment> {
    node_cache.arrive(shape, id, Occupancy::Placed);
    Some(Assignment { node: Arc::clone(node_cache.node(id)?), shape: Arc::clone(shape), devices })
}
