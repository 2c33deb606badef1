//! Allocation and preemption for a request that may have a choice of sizes: an exclusive one, or one with fallbacks.

use std::sync::Arc;

use super::allocate::{self, Miss, Missed};
use super::preempt::{self, Preempted, VictimSearches};
use super::{Round, exclusive, fallbacks};
use crate::partition::placement::request;
use crate::partition::placement::whole_nodes::Sizer;
use crate::partition::state::{ClassId, Partition};

#[inline]
pub(in crate::partition) fn allocate(
    state: &mut Partition,
    round: &mut Round,
    id: ClassId,
) -> Result<(), Missed> {
    let class = &state.pending[id];
    match class.sizing {
        None => allocate::allocate(state, round, id),
        Some(_) if class.ask.is_exclusive() => exclusive::allocate(state, round, id),
        Some(_) => fallbacks::allocate(state, round, id),
    }
}

/// As [`preempt::preempt`]. A request that has a choice of sizes tries each that only nodes or maximums keep from starting.
pub(in crate::partition) fn preempt(
    state: &mut Partition,
    round: &mut Round,
    searches: &mut VictimSearches,
    id: ClassId,
) -> Option<Preempted> {
    let class = &state.pending[id];
    let Some(choices) = class.sizing.as_ref().and_then(|sizing| sizing.choices.as_ref()) else {
        return preempt::preempt(state, round, searches, id);
    };
    let (to_hold, plans) = (Arc::clone(&class.ask), class.history.plans.clone());
    for sizes in choices.to_evict.clone() {
        let class = &state.pending[id];
        let denial = Sizer::new(state, class, round.now).denial(&sizes.total, &state.holds);
        if denial.is_some_and(|denial| !Miss::Denied(denial).may_contend())
            || !request::could_ever_start(state, class.terms, &sizes)
        {
            continue;
        }
        state.pending.set_sizes(id, &sizes);
        // A failure with one size says nothing of the next.
        state.pending.history_mut(id).plans = plans.clone();
        if let Some(preempted) = preempt::preempt(state, round, searches, id) {
            return Some(preempted);
        }
    }
    state.pending.set_sizes(id, &to_hold);
    None
}
