//! Wakes the classes that wait for an event of their own: a preferred node, a tier, or an affinity rule.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{NodeId, NodeResources, ShapeId, Time};
use crate::partition::checks::filter;
use crate::partition::state::{
    BlockedOn, ClassId, Domain, NodeCache, Partition, RequestClass, RetryReason, WakeEvent,
};

/// Wakes the classes that hold out, and whose tiers have opened or have gained resources.
pub(super) fn wake_locality_waiters(
    state: &mut Partition,
    freed_nodes: &FxHashSet<NodeId>,
    now: Time,
) {
    let waiters = state.pending.locality_waiters();
    if waiters.is_empty() {
        return;
    }
    let mut freed = FreedNodes {
        node_cache: &state.node_cache,
        ids: freed_nodes,
        resources: None,
        helps: FxHashMap::default(),
    };
    let mut woken: Vec<_> =
        waiters.timers().take_while(|&(at, _)| at <= now).map(|(_, id)| id).collect();
    let around =
        |&node: &NodeId| [Domain::Node(node)].into_iter().chain(state.node_cache.rack_of(node));
    let events: BTreeSet<_> = freed_nodes.iter().flat_map(around).map(WakeEvent::Freed).collect();
    let awaiting =
        events.into_iter().chain([WakeEvent::Anywhere]).flat_map(|event| waiters.awaiting(event));
    woken.extend(awaiting.filter(|&id| freed.helps(&state.pending[id])));
    state.pending.wake_each(woken);
}

/// Has the classes forget their misses whose affinity rules may have eased since, and returns them.
pub(super) fn note_eased_affinity(state: &mut Partition, have_nodes_changed: bool) -> Vec<ClassId> {
    let counters = state.node_cache.take_eased_counters();
    let mut eased = Vec::new();
    for id in state.pending.take_awaiting((!have_nodes_changed).then_some(counters)) {
        let (class, affinity_index) = (&state.pending[id], state.node_cache.affinity_index());
        let is_let_in = class.history.shut_out.is_some_and(|then| {
            have_nodes_changed
                || class.ask.kinds.iter().any(|(shape, _)| affinity_index.eased_since(shape, then))
        });
        let has_eased = has_affinity_eased(&state.node_cache, class);
        let history = state.pending.history_mut(id);
        history.shut_out.take_if(|_| is_let_in);
        history.missed_in.take_if(|_| has_eased);
        if is_let_in || has_eased {
            state.pending.note_parked_change(id);
        }
        if has_eased {
            eased.push(id);
        }
        state.await_affinity(id);
    }
    eased
}

/// Wakes the classes that may be near a task which has just started. Returns whether there were any.
pub(super) fn wake_for_partner(state: &mut Partition) -> bool {
    let mut eased = note_eased_affinity(state, false);
    eased.retain(|&id| {
        matches!(
            state.pending[id].blocked_on(),
            Some(BlockedOn::Resources | BlockedOn::BackfillHold | BlockedOn::NextRound)
        )
    });
    let holding_out = state.pending.locality_waiters().awaiting(WakeEvent::Anywhere);
    eased.extend(
        holding_out.filter(|&id| has_affinity_eased(&state.node_cache, &state.pending[id])),
    );
    // A class that holds would hold twice. Its delay has elapsed, so it has its turn in the next round.
    let (holders, woken): (Vec<_>, Vec<_>) =
        eased.into_iter().partition(|&id| !state.holds.of_class(id).is_empty());
    if !holders.is_empty() {
        state.retry.note(RetryReason::Unfinished);
    }
    let any_woken = !woken.is_empty();
    state.pending.wake_each(woken);
    any_woken
}

fn has_affinity_eased(node_cache: &NodeCache, class: &RequestClass) -> bool {
    class
        .ask
        .kinds
        .iter()
        .any(|(shape, _)| node_cache.affinity_index().widened_since(shape, class.history.tried))
}

/// The freed nodes, each read once and tried once against each shape.
struct FreedNodes<'a> {
    node_cache: &'a NodeCache,
    ids: &'a FxHashSet<NodeId>,
    resources: Option<Vec<(NodeId, NodeResources)>>,
    helps: FxHashMap<ShapeId, bool>,
}

impl FreedNodes<'_> {
    fn helps(&mut self, class: &RequestClass) -> bool {
        let node_cache = self.node_cache;
        let read =
            || self.ids.iter().filter_map(|&id| Some((id, node_cache.resources(id)?))).collect();
        let nodes = self.resources.get_or_insert_with(read);
        has_affinity_eased(node_cache, class)
            || class.shapes().any(|shape| {
                let fits = |(id, resources): &(NodeId, NodeResources)| {
                    filter::fit_ignoring_affinity(node_cache, shape, *id, resources).is_ok()
                };
                *self.helps.entry(shape.id).or_insert_with(|| nodes.iter().any(fits))
            })
    }
}
