//! The turn of an exclusive request, which tries several sizes of node in the ordinary actions.

use std::sync::Arc;
use std::time::Duration;

use super::allocate::{self, Missed};
use super::{Round, backfill};
use crate::model::Time;
use crate::partition::placement::whole_nodes::Sizer;
use crate::partition::state::{Ask, BackfillHolds, ClassId, Partition};

/// Choosing among busy nodes reads every running task. With more nodes and tasks than this, a choice stands for a while.
const QUICK_CHOICE_READS_MAX: usize = 2000;
const CHOICE_STANDS_FOR: Duration = Duration::from_secs(1);

/// Starts the class's first request on the smallest empty nodes that its quotas allow. If it misses, the class is left
/// with the sizes that it would hold for.
pub(in crate::partition) fn allocate(
    state: &mut Partition,
    round: &mut Round,
    id: ClassId,
) -> Result<(), Missed> {
    refresh_range(state, id, round.now);
    state.pending.sizing_mut(id).was_denied = false;
    let sizes = match state.pending.sizing_mut(id).range.only.clone() {
        Some(only) => only,
        None if start_on_empty_nodes(state, round, id) => return Ok(()),
        None => sizes_to_hold(state, id, round.now),
    };
    state.pending.set_sizes(id, &sizes);
    allocate::allocate(state, round, id)
}

fn refresh_range(state: &mut Partition, id: ClassId, now: Time) {
    let node_changes = Some(state.pending.node_changes());
    if state.pending.sizing_mut(id).range_at != node_changes {
        let range = Sizer::new(state, &state.pending[id], now).range();
        let sizing = state.pending.sizing_mut(id);
        (sizing.range, sizing.range_at, sizing.choices) = (range, node_changes, None);
    }
}

/// Whether a hold binds the request depends on its size, so a second try leaves the holds to allocation.
fn start_on_empty_nodes(state: &mut Partition, round: &mut Round, id: ClassId) -> bool {
    let (least, no_holds) = (state.pending.sizing_mut(id).range.least, BackfillHolds::default());
    for minds_holds in [true, false].into_iter().take(1 + usize::from(state.holds.len() > 0)) {
        state.node_cache.catch_up_free();
        let sizer = Sizer::new(state, &state.pending[id], round.now);
        let sizes =
            sizer.for_empty_nodes(&least, if minds_holds { &state.holds } else { &no_holds });
        let mut was_denied = sizer.was_denied();
        if let Some(sizes) = sizes {
            state.pending.set_sizes(id, &sizes);
            let Err(Missed { miss, .. }) = allocate::allocate(state, round, id) else {
                return true;
            };
            backfill::note_holds_in_the_way(state, id, miss, round.now);
            was_denied |= !miss.lacks_nodes();
        }
        state.pending.sizing_mut(id).was_denied |= was_denied;
    }
    false
}

fn sizes_to_hold(state: &mut Partition, id: ClassId, now: Time) -> Arc<Ask> {
    let class = &state.pending[id];
    let (app, windows) = (class.first().app.id, state.overlap_of(class.terms, now));
    let is_costly =
        state.node_cache.size() + state.accounting.running().len() > QUICK_CHOICE_READS_MAX;
    let last = state.pending.sizing_mut(id).choices.take();
    let standing = last.filter(|last| {
        is_costly && last.windows == windows && now < last.made_at + CHOICE_STANDS_FOR
    });
    let choices = standing.unwrap_or_else(|| {
        let history = state.pending.find_hold_history(id, app);
        let waited_in_vain =
            history.map(|history| history.waited_in_vain.clone()).unwrap_or_default();
        Sizer::new(state, &state.pending[id], now).to_contend(&waited_in_vain)
    });
    Arc::clone(&state.pending.sizing_mut(id).choices.insert(choices).to_hold)
}
