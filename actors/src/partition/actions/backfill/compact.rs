//! Where a compact gang holds when no time limit says when resources will free: in the fewest domains
//! that would take it, and of those in the ones that lack least.

use rustc_hash::FxHashMap;

use super::nearest;
use crate::model::NodeId;
use crate::partition::placement::compact::{CompactSearch, Levels, Scopes};
use crate::partition::placement::overlay::ClusterOverlay;
use crate::partition::state::{Ask, Assignment};

/// As [`nearest::book_nearest`]. Compactness never has it wait for a node that it has waited for in vain more often than
/// for the nearest ones, or a task that never ends could keep it waiting for ever.
pub(super) fn book_nearest<'a>(
    ask: &Ask,
    search: &CompactSearch,
    now: &mut ClusterOverlay<'a>,
    empty: &ClusterOverlay<'a>,
    waited_in_vain: &FxHashMap<NodeId, u32>,
) -> Option<Vec<Assignment>> {
    let (node_cache, before) = (now.node_cache, now.clone());
    let mut best = nearest::book_nearest(ask, node_cache, now, &mut empty.clone(), waited_in_vain)?;
    let levels = Levels::of(node_cache, ask)?;
    let used = search.used(&levels);
    let spans = |assignments: &[Assignment]| levels.spans(assignments, &used);
    let lapses = |overlay: &mut ClusterOverlay, assignments: &[Assignment]| {
        let awaited = assignments.iter().filter(|one| !overlay.has_resources_for(one));
        awaited.filter_map(|one| waited_in_vain.get(&one.node.id).copied()).max()
    };
    let lapses_max = lapses(now, &best);

    let affinity = before.affinity.assuming_partners(ask.kinds.len() > 1);
    let capacity = |id| {
        let may_wait = waited_in_vain.get(&id).copied() <= lapses_max;
        let overlay = if may_wait { empty } else { &before };
        overlay.takes(affinity.clone(), levels.shape, std::iter::once(id), levels.tasks)
    };
    let mut scopes = Scopes::new(&levels, &used, &before, ask, &best, capacity);
    let book_among = |nodes: &[NodeId]| {
        let mut booked = before.clone();
        let (assignments, lack) =
            nearest::book_each(ask, Some(nodes), &mut booked, &mut empty.clone(), waited_in_vain)?;
        (lapses(&mut booked, &assignments) <= lapses_max).then_some((assignments, lack, booked))
    };
    for level in 0..=levels.count() {
        if spans(&best).iter().rev().nth(level.saturating_sub(1)) == Some(&1) {
            break;
        }
        let plans = scopes.at(level).into_iter().filter_map(|scope| scope.plan(book_among));
        let plan = plans.min_by_key(|(assignments, lack, _)| (spans(assignments), *lack));
        if let Some((assignments, _, booked)) = plan.filter(|(one, ..)| spans(one) < spans(&best)) {
            (best, *now) = (assignments, booked);
        }
    }
    Some(best)
}
