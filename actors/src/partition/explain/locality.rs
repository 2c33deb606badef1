//! Whether a request holds out for a better place than it could have.

use super::budget::Budget;
use super::quotas::binding;
use crate::model::{Blocker, Node, Tiers, Time};
use crate::partition::placement::delay::OpenTiers;
use crate::partition::placement::{delay, gang, tiers};
use crate::partition::state::{AppRequests, Partition, RequestClass};

/// For a request that fits somewhere.
pub(super) fn delay_blocker(
    state: &Partition,
    class: &RequestClass,
    requests: &AppRequests,
    now: Time,
    budget: &mut Budget,
) -> Option<Blocker> {
    let mut open_tiers = delay::open_tiers(state, &class.ask, requests, now);
    let OpenTiers { shape, open, next } = open_tiers.find(|task| task.next.is_some())?;
    let shape = &**shape;
    let unheld = gang::unheld_overlay(state, &binding(state, class, now));
    let takes = |node: &&Node| {
        tiers::tier_of(&state.node_cache, shape, node).is_some_and(|tier| tier < open)
            && unheld
                .resources(node.id)
                .is_some_and(|resources| unheld.fit(shape, node, &resources).is_ok())
    };
    let preference = &shape.preferring.as_ref()?.tiers;
    let candidates: Vec<_> = match preference {
        _ if class.ask.gang.is_some() => Vec::new(),
        Tiers::Listed(_) => state.node_cache.nodes().map(|node| node.id).collect(),
        Tiers::Around(names) => {
            (0..open).flat_map(|tier| state.node_cache.around(names, tier)).collect()
        }
    };
    budget.spend(candidates.len());
    let mut nodes =
        candidates.into_iter().filter_map(|id| state.node_cache.node(id).map(|node| &**node));
    nodes.find(takes).is_none().then_some(Blocker::LocalityDelay {
        open: preference.locality(open - 1),
        next: preference.locality(open),
        after: next?,
    })
}
