//! The nodes in each tier of a locality preference, and claims among them.

use std::sync::Arc;

use super::task;
use crate::model::{Locality, Node, NodeId, Preferring, Shape, Tiers};
use crate::partition::checks::filter;
use crate::partition::state::{Assignment, Binding, NodeCache, Partition};

/// Claims the best node in the earliest of the shape's first `open` tiers that has one. A soft
/// rule is given up only when no open tier has a node that obeys it.
pub(in crate::partition) fn claim_open(
    state: &mut Partition,
    shape: &Arc<Shape>,
    open: usize,
    binding: &Binding,
) -> Option<Assignment> {
    let Some(Preferring { plain, tiers, .. }) = shape.preferring.as_deref() else {
        return task::claim(state, shape, binding);
    };
    let assignment = (0..=plain.with_soft_rules.len()).find_map(|given_up| {
        (0..open.min(tiers.count())).find_map(|tier| {
            let shape = match tiers {
                Tiers::Around(_) => plain,
                Tiers::Listed(listed) => &listed[tier].0,
            };
            let search = shape.searches().nth(given_up)?;
            match tiers {
                Tiers::Around(names) if tiers.locality(tier) != Locality::Anywhere => {
                    let nodes = state.node_cache.around(names, tier);
                    task::claim_among_by(state, shape, search, &nodes, binding)
                }
                _ => {
                    let Partition { node_cache, claims, holds, .. } = state;
                    task::claim_by(node_cache, claims, shape, search, &holds.spares(binding))
                }
            }
        })
    })?;
    Some(Assignment { shape: Arc::clone(plain), ..assignment })
}

/// The nodes of one tier. A shape with no preference has them all in its first.
pub(in crate::partition) fn in_tier<'a>(
    node_cache: &'a NodeCache,
    shape: &'a Shape,
    tier: usize,
) -> Box<dyn Iterator<Item = NodeId> + 'a> {
    let selecting = match shape.preferring.as_ref().map(|preferring| &preferring.tiers) {
        Some(tiers @ Tiers::Around(names)) if tiers.locality(tier) != Locality::Anywhere => {
            return Box::new(node_cache.around(names, tier).into_iter());
        }
        Some(Tiers::Listed(listed)) => &listed[tier].0,
        _ => shape,
    };
    Box::new(
        node_cache
            .nodes()
            .map(|node| node.id)
            .filter(move |&id| filter::eligible(node_cache, selecting, id).is_ok()),
    )
}

/// The earliest tier that the node is in, if the shape has a preference.
pub(in crate::partition) fn tier_of(
    node_cache: &NodeCache,
    shape: &Shape,
    node: &Node,
) -> Option<usize> {
    match &shape.preferring.as_ref()?.tiers {
        Tiers::Around(names) if names.contains(&node.name) => Some(0),
        Tiers::Around(names) => {
            let rack = node_cache.rack_of(node.id);
            let is_shared =
                rack.is_some() && node_cache.named(names).any(|id| node_cache.rack_of(id) == rack);
            Some(if is_shared { 1 } else { 2 })
        }
        Tiers::Listed(listed) => listed
            .iter()
            .position(|(shape, _)| filter::eligible(node_cache, shape, node.id).is_ok()),
    }
}

pub(in crate::partition) fn locality(
    node_cache: &NodeCache,
    shape: &Shape,
    node: &Node,
) -> Option<Locality> {
    Some(shape.preferring.as_ref()?.tiers.locality(tier_of(node_cache, shape, node)?))
}
