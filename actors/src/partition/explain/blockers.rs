//! The first test that a class fails, for questions about many apps.

use std::sync::Arc;
use std::task::{Poll, ready};

use rustc_hash::FxHashMap;

use super::budget::Budget;
use super::census::NodeCount;
use super::locality::delay_blocker;
use super::quotas::{binding, quota_blockers};
use crate::model::{Blocker, ShapeId, Time};
use crate::partition::state::{AppRequests, Ask, Binding, BlockedOn, Partition, RequestClass};

/// What one question has found out about the nodes.
#[derive(Debug)]
pub(in crate::partition) struct Censuses {
    /// For the whole question. Later requests get no census.
    reads_left: usize,
    /// For single tasks.
    known: FxHashMap<(ShapeId, Binding), Option<Blocker>>,
    /// The count that the last slice left unfinished, with its request.
    unfinished: Option<(Arc<Ask>, NodeCount)>,
}

impl Censuses {
    pub fn with_budget(reads: usize) -> Self {
        Self { reads_left: reads, known: FxHashMap::default(), unfinished: None }
    }
}

pub(in crate::partition) fn first_blocker(
    state: &Partition,
    class: &RequestClass,
    requests: &AppRequests,
    censuses: &mut Censuses,
    now: Time,
) -> Option<Blocker> {
    loop {
        let budget = &mut Budget::new(usize::MAX);
        if let Poll::Ready(blocker) =
            resume_first_blocker(state, class, requests, censuses, now, budget)
        {
            return blocker;
        }
    }
}

pub(super) fn resume_first_blocker(
    state: &Partition,
    class: &RequestClass,
    requests: &AppRequests,
    censuses: &mut Censuses,
    now: Time,
    budget: &mut Budget,
) -> Poll<Option<Blocker>> {
    if let Some(quota) = quota_blockers(state, class, now).next() {
        return Poll::Ready(Some(quota));
    }
    let on_nodes = ready!(node_blocker(state, class, censuses, now, budget));
    Poll::Ready(on_nodes.or_else(|| delay_blocker(state, class, requests, now, budget)))
}

fn node_blocker(
    state: &Partition,
    class: &RequestClass,
    censuses: &mut Censuses,
    now: Time,
    budget: &mut Budget,
) -> Poll<Option<Blocker>> {
    let key =
        class.ask.gang.is_none().then(|| (class.ask.kinds[0].0.id, binding(state, class, now)));
    if let Some(known) = key.as_ref().and_then(|key| censuses.known.get(key)) {
        return Poll::Ready(known.clone());
    }
    let mut count = match censuses.unfinished.take() {
        Some((ask, count)) if Arc::ptr_eq(&ask, &class.ask) => count,
        _ if censuses.reads_left == 0 => {
            let is_blocked = class.blocked_on().is_some_and(|on| on != BlockedOn::LocalityDelay);
            return Poll::Ready(is_blocked.then_some(Blocker::NoNodeFits(None)));
        }
        _ => {
            let reads = state.node_cache.size() * class.ask.kinds.len();
            censuses.reads_left = censuses.reads_left.saturating_sub(reads);
            NodeCount::new(&class.ask)
        }
    };
    let Poll::Ready(found) = count.resume(state, class, now, budget) else {
        censuses.unfinished = Some((Arc::clone(&class.ask), count));
        return Poll::Pending;
    };
    let blocker = found.map(|(blocker, _)| blocker);
    censuses.known.extend(key.map(|key| (key, blocker.clone())));
    Poll::Ready(blocker)
}
