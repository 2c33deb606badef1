//! The turn of a request whose tasks have fallbacks: it tries each of its sizes in the ordinary allocation.

use std::sync::Arc;

use super::allocate::{self, Miss, Missed};
use super::{Round, backfill};
use crate::model::Time;
use crate::partition::placement::gang;
use crate::partition::placement::overlay::{Base, ClusterOverlay};
use crate::partition::placement::request::{self, Unplaced};
use crate::partition::state::{Ask, BlockedOn, ClassId, Partition, SizeChoices, ViableSizes};

/// Starts the class's first request at the first size that can start. If it misses, the class is left with the
/// size that it would hold for.
pub(in crate::partition) fn allocate(
    state: &mut Partition,
    round: &mut Round,
    id: ClassId,
) -> Result<(), Missed> {
    let class = &state.pending[id];
    let (before, terms) = (Arc::clone(&class.ask), class.terms);
    let known = (class.history.viable_at, class.history.shut_out);
    let mut misses = Vec::new();
    for ask in class.sizes().to_vec() {
        let Some(miss) = try_size(state, round, id, &ask) else { return Ok(()) };
        misses.push((ask, miss));
    }
    let mut was_denied = false;
    if let Some(mixed) = mix_on_free_nodes(state, id, round.now) {
        let Some(miss) = try_size(state, round, id, &mixed) else { return Ok(()) };
        was_denied = !miss.lacks_nodes();
    }
    let viable = viable_sizes(state, id, round.now);
    // A mix that was made for the empty nodes has not been tried yet.
    if let Some(mixed) =
        viable.first().filter(|ask| !misses.iter().any(|one| Arc::ptr_eq(&one.0, ask)))
    {
        let Some(miss) = try_size(state, round, id, mixed) else { return Ok(()) };
        misses.push((Arc::clone(mixed), miss));
    }

    let fits_nodes = |ask: &Arc<Ask>| viable.iter().any(|one| Arc::ptr_eq(one, ask));
    let could_start = |(ask, miss): &(Arc<Ask>, Miss)| {
        fits_nodes(ask)
            && miss.blocked_on() != BlockedOn::Never
            && request::is_within_maximums(state, terms, ask)
    };
    let (to_hold, miss) = misses
        .iter()
        .min_by_key(|one| {
            let is_declined = one.1 == Miss::Unplaced(Unplaced::Declined);
            (!is_declined, !could_start(one), !fits_nodes(&one.0), !one.1.may_contend())
        })
        .cloned()
        .expect("a request has a size");
    misses.retain(could_start);
    for (ask, miss) in &misses {
        state.pending.set_sizes(id, ask);
        let blocked_on = backfill::note_holds_in_the_way(state, id, *miss, round.now);
        was_denied |= !miss.lacks_nodes() || blocked_on == BlockedOn::NextRound;
    }
    state.pending.set_sizes(id, &to_hold);
    if Arc::ptr_eq(&before, &to_hold) {
        let history = state.pending.history_mut(id);
        (history.viable_at, history.shut_out) = known;
    }
    let to_evict = misses.into_iter().map(|(ask, _)| ask).collect();
    let windows = state.overlap_of(terms, round.now);
    let sizing = state.pending.sizing_mut(id);
    sizing.was_denied = was_denied;
    sizing.choices = Some(SizeChoices { to_hold, to_evict, made_at: round.now, windows });
    Err(Missed { class: id, miss })
}

/// `None` if the request has started.
fn try_size(state: &mut Partition, round: &mut Round, id: ClassId, ask: &Arc<Ask>) -> Option<Miss> {
    state.pending.set_sizes(id, ask);
    allocate::allocate(state, round, id).err().map(|missed| missed.miss)
}

/// The sizes that would fit if nothing ran. A gang that has none may have a mix.
fn viable_sizes(state: &mut Partition, id: ClassId, now: Time) -> Vec<Arc<Ask>> {
    let class = &state.pending[id];
    let (node_changes, windows) =
        (state.pending.node_changes(), state.overlap_of(class.terms, now));
    let known = class.sizing.as_ref().and_then(|sizing| sizing.viable.as_ref());
    if let Some(known) = known.filter(|it| (it.node_changes, it.windows) == (node_changes, windows))
    {
        return known.sizes.clone();
    }
    let empty = ClusterOverlay::new(&state.node_cache, Base::Empty);
    let is_viable =
        |ask: &&Arc<Ask>| empty.can_fit(ask) && !request::awaits_maintenance(state, ask, windows);
    let mut sizes: Vec<_> = class.sizes().iter().filter(is_viable).cloned().collect();
    if sizes.is_empty() {
        sizes.extend(mix(empty.barring(windows), class.asked()));
    }
    state.pending.sizing_mut(id).viable =
        Some(ViableSizes { sizes: sizes.clone(), node_changes, windows });
    sizes
}

fn mix_on_free_nodes(state: &Partition, id: ClassId, now: Time) -> Option<Arc<Ask>> {
    let class = &state.pending[id];
    (class.ask.tasks > 1).then_some(())?;
    let binding = state.holds.binding(&state.accounting, &state.node_cache, class, now);
    mix(gang::unheld_overlay(state, &binding), class.asked())
}

/// A gang in which each task has the first size that is left for it on these nodes. `None` if one has none.
fn mix(mut nodes: ClusterOverlay, asked: &Ask) -> Option<Arc<Ask>> {
    let elastic = asked.gang.as_ref()?.elastic.clone();
    let mut core = Vec::new();
    for (shape, tasks) in asked.core_runs() {
        let mut left = tasks.clone();
        for shape in shape.sizes() {
            let count = nodes.most(shape.plain(), left.len() as u32, false);
            let run = (shape.into_owned(), left.start..left.start + count);
            let Some(part) = Ask::of_runs(vec![run.clone()], Vec::new()) else { continue };
            for assignment in nodes.assign(&part, nodes.node_cache.nodes())? {
                nodes.book(&assignment);
            }
            core.push(run);
            left.start += count;
        }
        left.is_empty().then_some(())?;
    }
    Ask::of_runs(core, elastic).map(Arc::new)
}
