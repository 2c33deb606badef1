//! Decides which parked classes a round tries again, from what [`Retry`] has recorded.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::actions::{backfill, preempt};
use super::checks::{admission, filter};
use super::state::{BlockedOn, Domain, NodeCache, Partition, RequestClass, RetryReason, WakeEvent};
use crate::messages::Alarm;
use crate::model::{AppOrder, NodeId, NodeResources, ShapeId, Time};

/// `responsive` ranks drift with time. They are worked out again no more often than this.
const RERANK_INTERVAL: Duration = Duration::from_secs(1);

/// Brings quotas and ranks up to date with the capacity and the time.
pub(super) fn catch_up(state: &mut Partition, now: Time) {
    let has_changed = state.retry.has(RetryReason::NodesOrConfig);
    if has_changed {
        state.accounting.set_capacity(state.node_cache.capacity());
        state.pending.wake_all();
        state.preemptions.allow_all_to_evict();
        // A plan that failed under the old rules may succeed under the new.
        state.preemptions.note_change();
    }
    if has_changed || now.since(state.ranked_at) >= RERANK_INTERVAL {
        state.ranked_at = now;
        state.refresh_all_pending(now, |info| match info.order {
            AppOrder::Fifo => false,
            AppOrder::Fair => has_changed,
            AppOrder::Responsive => true,
        });
    }
}

/// Wakes the classes that freed resources or quota can help, and those that have waited long enough
/// to hold or to evict, since each round weighs that anew in their turn.
pub(super) fn wake_parked(state: &mut Partition, now: Time) {
    let freed_nodes = state.retry.take_freed_nodes();
    state.retry.clear([
        RetryReason::NodesOrConfig,
        RetryReason::ExternalTask,
        RetryReason::QuotaEdited,
        RetryReason::StateChanged,
    ]);
    let mut freed = FreedNodes {
        node_cache: &state.node_cache,
        ids: &freed_nodes,
        resources: None,
        helps: FxHashMap::default(),
    };
    let (accounts, mut alarm, mut woken) = (state.accounting.accounts(), state.alarm, Vec::new());
    for (id, class) in state.pending.parked() {
        let wakes = match class.blocked_on().expect("the class is parked") {
            BlockedOn::Never | BlockedOn::LocalityDelay => false,
            BlockedOn::BackfillHold | BlockedOn::Lent => true,
            BlockedOn::Apps(id) => {
                !admission::is_at_max_apps(&accounts[id], accounts[id].apps.into())
            }
            BlockedOn::Quota(id) => {
                delay_elapsed(state, class, now, &mut alarm)
                    || admission::fits(&accounts[id], &class.ask.total)
            }
            BlockedOn::Resources => {
                delay_elapsed(state, class, now, &mut alarm) || freed.helps(class)
            }
        };
        if wakes {
            woken.push(id);
        }
    }
    let waiters = state.pending.locality_waiters();
    if !waiters.is_empty() {
        woken.extend(waiters.timers().take_while(|&(at, _)| at <= now).map(|(_, id)| id));
        let around =
            |&node: &NodeId| [Domain::Node(node)].into_iter().chain(state.node_cache.rack_of(node));
        let events: BTreeSet<_> =
            freed_nodes.iter().flat_map(around).map(WakeEvent::Freed).collect();
        let awaiting = events
            .into_iter()
            .chain([WakeEvent::Anywhere])
            .flat_map(|event| waiters.awaiting(event));
        woken.extend(awaiting.filter(|&id| freed.helps(&state.pending[id])));
    }
    state.alarm = alarm;
    for id in woken {
        state.pending.wake(id);
    }
}

/// Wakes the classes that may be near a task which has just started. Returns whether there were any.
pub(super) fn wake_for_partner(state: &mut Partition) -> bool {
    let lacking = state.pending.parked().filter(|(_, class)| {
        matches!(class.blocked_on(), Some(BlockedOn::Resources | BlockedOn::BackfillHold))
    });
    let parked = lacking
        .map(|(id, _)| id)
        .chain(state.pending.locality_waiters().awaiting(WakeEvent::Anywhere));
    // A class that holds would hold twice. Its delay has elapsed, so it has its turn in the next round.
    let holds = |class: &RequestClass| {
        state.holds.all().iter().any(|hold| Arc::ptr_eq(&hold.ask, &class.ask))
    };
    let (holders, woken): (Vec<_>, Vec<_>) = parked
        .filter(|&id| has_affinity_eased(&state.node_cache, &state.pending[id]))
        .partition(|&id| holds(&state.pending[id]));
    if !holders.is_empty() {
        state.retry.note(RetryReason::Unfinished);
    }
    for &id in &woken {
        state.pending.wake(id);
    }
    !woken.is_empty()
}

/// Whether one of the class's requests may have waited long enough to hold or to evict. Sets the
/// alarm for the oldest and the first where they have not.
pub(super) fn delay_elapsed(
    state: &Partition,
    class: &RequestClass,
    now: Time,
    alarm: &mut Alarm,
) -> bool {
    let holds_from = backfill::may_hold_from(state, class);
    // The first has the highest priority, so no other is entitled unless it is.
    let first_evicts = preempt::may_evict_from(state, class, class.first());
    let evicts_from = first_evicts.map(|_| class.oldest + state.contention.preemption_delay);
    if let Some(from) = holds_from.filter(|&from| now < from) {
        alarm.remind(from);
    }
    for from in evicts_from.into_iter().chain(first_evicts).filter(|&from| now < from) {
        alarm.press(from);
    }
    holds_from.into_iter().chain(evicts_from).any(|from| from <= now)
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
            || class.ask.kinds.iter().any(|(shape, _)| {
                let fits = |(id, resources): &(NodeId, NodeResources)| {
                    filter::fit_ignoring_affinity(node_cache, shape, *id, resources).is_ok()
                };
                *self.helps.entry(shape.id).or_insert_with(|| nodes.iter().any(fits))
            })
    }
}
