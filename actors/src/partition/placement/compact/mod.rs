//! Keeps a gang in few topology domains.
//!
//! A request first finds nodes as any other does, and only then trades them for more compact ones. So the
//! preference never makes it wait, and costs nothing to a request that does not fit.

mod levels;
mod scopes;
mod search;

use std::sync::Arc;

pub(in crate::partition) use self::levels::Levels;
pub(in crate::partition) use self::scopes::Scopes;
pub(in crate::partition) use self::search::{CompactSearch, with_capacity};
use super::gang::Member;
use super::{gang, tiers, topology};
use crate::model::{AppId, NodeId, Shape};
use crate::partition::state::{Ask, Assignments, Binding, Occupancy, Partition};

/// A request whose nodes have been claimed.
pub(in crate::partition) struct Claimed<'a> {
    pub app: AppId,
    pub ask: &'a Ask,
    /// For a request of one task, its shape with its preference.
    pub preferring: Option<&'a Arc<Shape>>,
    /// For a request of one task, how many identical ones wait behind it.
    pub waiting: u32,
    pub binding: &'a Binding,
}

/// Trades the claims for the most compact ones that it finds, in no later tiers of their preferences.
pub(in crate::partition) fn tighten(
    state: &mut Partition,
    Claimed { app, ask, preferring, waiting, binding }: Claimed,
    claimed: Assignments,
) -> Assignments {
    if !ask.is_compact() {
        return claimed;
    }
    let mut search = CompactSearch::beside(&state.accounting, app);
    let lone = ask.gang.is_none().then(|| preferring.unwrap_or(&ask.kinds[0].0));
    let shapes = || ask.core_tasks().map(|(_, shape)| shape).chain(lone);
    let own: Vec<&Shape> = shapes().map(|shape| &**shape).collect();
    let open = search.keep_to_tiers(&state.node_cache, &own, &claimed);
    let members: Vec<_> =
        shapes().zip(open).map(|(shape, open)| Member { shape: Arc::clone(shape), open }).collect();
    let nominations = state.preemptions.nominations();
    let nominated = nominations.of_app(app).flat_map(|id| &nominations[id].assignments);
    search
        .placed
        .extend(nominated.filter_map(|one| Some((one.shape.compact.clone()?, one.node.id))));
    search.waiting = waiting;
    state.give_back(&claimed);
    state.node_cache.catch_up_free();
    // An exclusive task recalls no more opportunistic ones than it would have.
    let admits = |id: NodeId| {
        !ask.is_exclusive()
            || !state.accounting.running().has_loans_on(id)
            || claimed.iter().any(|one| one.node.id == id)
    };
    let found = search.assign_anywhere(&gang::unheld_overlay(state, binding), ask, admits);
    // A member that moves would leave behind those that must be near it.
    let may_move = found.is_some() && !ask.is_exclusive() && !ask.has_followers();
    let mut assignments = found.map_or(claimed, Assignments::from);
    for assignment in &assignments {
        state.book(assignment, Occupancy::Placed);
    }
    if may_move {
        // Inside the narrowest domain the preferences and the node policy choose.
        gang::move_each(state, &mut assignments, &members, binding, |state, member, node| {
            let Member { shape, open } = member;
            let Some(levels) = &shape.compact else {
                return tiers::claim_open(state, shape, *open, binding);
            };
            let nodes = levels::peers(&state.node_cache, levels, node);
            topology::claim_among(state, shape, nodes, *open, binding)
        });
    }
    assignments
}
