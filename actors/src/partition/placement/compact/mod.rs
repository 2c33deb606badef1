//! Keeps a gang in few topology domains.
//!
//! A request first finds nodes as any other does, and only then trades them for more compact ones. So the
//! preference never makes it wait, and costs nothing to a request that does not fit.

mod levels;
mod search;

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

pub(in crate::partition) use self::levels::Levels;
pub(in crate::partition) use self::search::{CompactSearch, in_tasks_of};
use super::gang::Member;
use super::{gang, tiers, topology};
use crate::model::{AppId, NodeId, NodeSet, Shape, ShapeId};
use crate::partition::state::{Ask, Assignments, Binding, NodeCache, Occupancy, Partition};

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
    let members = tiers_reached(&state.node_cache, ask, preferring, &claimed);
    let mut search = CompactSearch::beside(&state.accounting, app);
    let nominations = state.preemptions.nominations();
    let nominated = nominations.of_app(app).flat_map(|id| &nominations[id].assignments);
    search
        .placed
        .extend(nominated.filter_map(|one| Some((one.shape.compact.clone()?, one.node.id))));
    (search.bounds, search.waiting) = (bounds(&state.node_cache, &members), waiting);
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

/// Each task, with the tiers open that identical tasks have needed for these claims.
fn tiers_reached(
    node_cache: &NodeCache,
    ask: &Ask,
    preferring: Option<&Arc<Shape>>,
    claimed: &Assignments,
) -> Vec<Member> {
    let lone = ask.gang.is_none().then(|| preferring.unwrap_or(&ask.kinds[0].0));
    let shapes: Vec<_> = ask.core_tasks().map(|(_, shape)| shape).chain(lone).collect();
    let mut reached: FxHashMap<ShapeId, usize> = FxHashMap::default();
    for (shape, assignment) in shapes.iter().zip(claimed) {
        let latest = reached.entry(shape.id).or_default();
        *latest = tiers::tier_of(node_cache, shape, &assignment.node).unwrap_or(0).max(*latest);
    }
    let member =
        |shape: &Arc<Shape>| Member { shape: Arc::clone(shape), open: reached[&shape.id] + 1 };
    shapes.into_iter().map(member).collect()
}

/// For each kind whose tasks do not have all their tiers open, the nodes that are open to all of them.
fn bounds(node_cache: &NodeCache, members: &[Member]) -> FxHashMap<ShapeId, Rc<NodeSet>> {
    let mut bounds: FxHashMap<ShapeId, Rc<NodeSet>> = FxHashMap::default();
    for identical in members.chunk_by(|a, b| a.shape.id == b.shape.id) {
        let Member { shape, open } = &identical[0];
        if shape.preferring.as_ref().is_some_and(|preferring| *open < preferring.tiers.count()) {
            let mut nodes: NodeSet =
                (0..*open).flat_map(|tier| tiers::in_tier(node_cache, shape, tier)).collect();
            if let Some(others) = bounds.get(&shape.plain().id) {
                nodes.intersect(others);
            }
            bounds.insert(shape.plain().id, Rc::new(nodes));
        }
    }
    bounds
}
