//! Claims a node for one task, among those that pass the filter.

use std::sync::Arc;

use crate::model::{Allocation, Devices, NodeId, Shape};
use crate::partition::checks::filter;
use crate::partition::state::{
    AffinityOverlay, Assignment, Claims, NodeCache, Occupancy, Partition, Spares,
};

/// Claims the best node.
pub(in crate::partition) fn claim(
    state: &mut Partition,
    shape: &Arc<Shape>,
    binding: &[usize],
) -> Option<Assignment> {
    claim_with(&mut state.node_cache, &mut state.claims, shape, &state.holds.spares(binding))
}

/// As [`claim`], for a caller that has other parts of the state in use.
#[inline]
pub(in crate::partition) fn claim_with(
    node_cache: &mut NodeCache,
    claims: &mut Claims,
    shape: &Arc<Shape>,
    spares: &Spares,
) -> Option<Assignment> {
    node_cache.cache_selector(shape);
    let affinity = AffinityOverlay::default();
    let passes = |id| filter::filter(node_cache, &affinity, shape, id).is_ok();
    let (id, devices) = claims.claim(node_cache, shape, spares, passes)?;
    assign(node_cache, shape, id, devices)
}

/// Claims the best of a few nodes.
pub(in crate::partition) fn claim_among(
    state: &mut Partition,
    shape: &Arc<Shape>,
    nodes: &[NodeId],
    binding: &[usize],
) -> Option<Assignment> {
    let Partition { node_cache, claims, holds, .. } = state;
    let affinity = AffinityOverlay::default();
    let passes = |id| filter::filter(node_cache, &affinity, shape, id).is_ok();
    let (id, devices) =
        claims.claim_among(node_cache, shape, nodes, &holds.spares(binding), passes)?;
    assign(node_cache, shape, id, devices)
}

/// Claims guaranteed resources for an opportunistic task where it runs, having passed the filter there.
pub(in crate::partition) fn claim_in_place(
    state: &mut Partition,
    task: &Allocation,
    binding: &[usize],
) -> Option<Assignment> {
    let (shape, id) = (&task.shape, task.node.id);
    let devices = state.claims.claim_on(shape, id, &state.holds.spares(binding))?;
    state.node_cache.depart(shape, id, Occupancy::Lent);
    assign(&mut state.node_cache, shape, id, devices)
}

fn assign(
    node_cache: &mut NodeCache,
    shape: &Arc<Shape>,
    id: NodeId,
    devices: Devices,
) -> Option<Assignment> {
    node_cache.arrive(shape, id, Occupancy::Placed);
    Some(Assignment { node: Arc::clone(node_cache.node(id)?), shape: Arc::clone(shape), devices })
}
