//! Claims nodes for a class's first request, by whichever way its kind needs.

use std::sync::Arc;

use smallvec::smallvec;

use super::compact::Claimed;
use super::locality::Preferred;
use super::overlay::{Base, ClusterOverlay};
use super::whole_nodes::Loans;
use super::{compact, gang, locality, task, topology, whole_nodes};
use crate::model::{QueueId, Time, UNLIMITED};
use crate::partition::checks::admission;
use crate::partition::state::{
    AdmissionTerms, Ask, Assignments, Binding, ClassId, GangKey, GroupKey, Overlap, Partition,
    RequestClass,
};

/// Why a request has no nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::partition) enum Unplaced {
    NoResources,
    /// It lacks resources, and passed over some that are held.
    Held,
    /// There are resources, but not in the tiers that are open to it.
    Declined,
    /// The first task of this class prefers a node that is free, and takes the turn.
    Yields(ClassId),
}

/// Claims nodes for the class's first request, or changes nothing.
pub(in crate::partition) fn place(
    state: &mut Partition,
    id: ClassId,
    now: Time,
) -> Result<Assignments, Unplaced> {
    let class = &state.pending[id];
    if class.ask.gang.is_some() && is_short_in_total(state, &class.ask) {
        return Err(Unplaced::NoResources);
    }
    let binding = state.holds.binding(&state.accounting, &state.node_cache, class, now);
    if class.ask.is_exclusive() {
        let claimed = claim_whole_nodes(state, id, &binding)?;
        return Ok(tighten(state, id, &binding, claimed));
    }
    let (key, round) = (gang_key(state, class, &binding), state.holds.round());
    let known = key
        .as_ref()
        .and_then(|key| state.domain_cache.misses(round, &state.node_cache).get(key).copied());
    let met_hold = match known {
        Some(met_hold) => met_hold,
        None => {
            match claim_nodes(state, id, &binding, now) {
                Err(Unplaced::NoResources) => {}
                outcome => return outcome.map(|claimed| tighten(state, id, &binding, claimed)),
            }
            let mut kinds = state.pending[id].ask.kinds.iter();
            // A scan of the domains does not record the held nodes that it passes over.
            let met_hold = key.is_some() && !binding.holds.is_empty()
                || kinds.any(|(shape, _)| state.claims.met_held_node(shape.id));
            if let Some(key) = key {
                state.domain_cache.misses(round, &state.node_cache).insert(key, met_hold);
            }
            met_hold
        }
    };
    Err(if met_hold { Unplaced::Held } else { Unplaced::NoResources })
}

#[inline]
fn tighten(
    state: &mut Partition,
    id: ClassId,
    binding: &Binding,
    claimed: Assignments,
) -> Assignments {
    let class = &state.pending[id];
    if !class.ask.is_compact() {
        return claimed;
    }
    let (first, ask) = (class.first(), Arc::clone(&class.ask));
    let preferring =
        first.preference().map(|it| it.shape.at_size(ask.kinds[0].0.size()).into_owned());
    let waiting = if ask.gang.is_some() { 0 } else { first.len() as u32 - 1 };
    let request =
        Claimed { app: first.app.id, ask: &ask, preferring: preferring.as_ref(), waiting, binding };
    compact::tighten(state, request, claimed)
}

fn claim_whole_nodes(
    state: &mut Partition,
    id: ClassId,
    binding: &Binding,
) -> Result<Assignments, Unplaced> {
    let ask = Arc::clone(&state.pending[id].ask);
    whole_nodes::claim(state, &ask, binding, Loans::AreRecalled).ok_or_else(|| {
        let unheld = Binding::of_windows(binding.windows);
        let met_hold = !binding.holds.is_empty()
            && whole_nodes::find(state, &ask, &unheld, Loans::AreRecalled).is_some();
        if met_hold { Unplaced::Held } else { Unplaced::NoResources }
    })
}

/// Whether the class's first request is placed by one claim on the best node. The others read several
/// nodes and plan on what they saw, so they cannot be placed while Nodes write releases.
#[inline]
pub(in crate::partition) fn is_one_claim(state: &Partition, id: ClassId) -> bool {
    let class = &state.pending[id];
    let shape = &class.ask.kinds[0].0;
    class.ask.gang.is_none()
        && class.sizing.is_none()
        && shape.with_soft_rules.is_empty()
        && shape.compact.is_none()
        && !state.node_cache.replicas().spreads(shape)
        && class.first().preference().is_none()
        && !topology::chooses_domain(&state.node_cache, shape)
}

fn claim_nodes(
    state: &mut Partition,
    id: ClassId,
    binding: &Binding,
    now: Time,
) -> Result<Assignments, Unplaced> {
    let class = &state.pending[id];
    let (first, ask) = (class.first(), Arc::clone(&class.ask));
    let shape = &ask.kinds[0].0;
    let claimed = if first.preference().is_some() {
        match locality::claim_with_preference(state, id, binding, now) {
            Preferred::Claimed(assignments) => Some(assignments),
            Preferred::NoResources => None,
            Preferred::Declined => return Err(Unplaced::Declined),
            Preferred::Yields(sibling) => return Err(Unplaced::Yields(sibling)),
        }
    } else if ask.gang.is_some() {
        gang::claim_all(state, &ask, binding)
    } else if topology::chooses_domain(&state.node_cache, shape) {
        let groups = topology::colocated(&state.node_cache, &ask, Some(first));
        gang::claim_each(state, &ask, gang::anywhere(&ask), groups, binding).ok()
    } else {
        task::claim(state, shape, binding).map(|assignment| smallvec![assignment])
    };
    claimed.ok_or(Unplaced::NoResources)
}

/// Whether the whole partition has less free than the request asks for, which spares a search.
fn is_short_in_total(state: &Partition, ask: &Ask) -> bool {
    let (capacity, used) =
        (&state.accounting.capacity().total, state.accounting.used(QueueId::ROOT));
    // A node that has shrunk under its tasks, or is booked ahead, makes the totals understate.
    let is_exact = !state.node_cache.may_be_overdrawn() && !state.preemptions.any_nominated();
    let is_short =
        |(r, amount): (_, i64)| capacity[r] < UNLIMITED && amount > capacity[r] - used[r];
    is_exact && ask.total.amounts().any(is_short)
}

/// `None` unless the class is a gang's that has yet to choose a domain, and has no task on a node.
fn gang_key(state: &Partition, class: &RequestClass, binding: &Binding) -> Option<GangKey> {
    let kinds = class.ask.gang.as_ref().map(|_| &class.ask.kinds)?;
    let chooses = kinds.iter().any(|(shape, _)| topology::chooses_domain(&state.node_cache, shape));
    (chooses && state.accounting.app(class.first().app.id).charged == 0).then(|| GangKey {
        groups: kinds.iter().map(|(shape, tasks)| GroupKey::of(shape, *tasks)).collect(),
        binding: binding.clone(),
    })
}

/// Whether the windows keep each of the request's tasks off every node that it fits. Whatever starts on those
/// nodes ends before the windows do, so a hold would gain it nothing.
pub(in crate::partition) fn awaits_maintenance(
    state: &Partition,
    ask: &Ask,
    windows: Overlap,
) -> bool {
    let empty = ClusterOverlay::new(&state.node_cache, Base::Empty).barring(windows);
    !windows.is_none() && ask.kinds.iter().all(|(shape, _)| empty.most(shape, 1, true) == 0)
}

/// Whether its maximums would admit the request if nothing else ran.
pub(in crate::partition) fn is_within_maximums(
    state: &Partition,
    terms: AdmissionTerms,
    ask: &Ask,
) -> bool {
    let mut accounts = state.accounting.accounts().of(terms.chain);
    accounts.all(|(_, account)| admission::fits_with(account, &ask.total, |_| 0))
}

/// Whether the request could start if nothing else ran.
pub(in crate::partition) fn could_ever_start(
    state: &Partition,
    terms: AdmissionTerms,
    ask: &Ask,
) -> bool {
    is_within_maximums(state, terms, ask)
        && !ask.lacks_sizes()
        && ClusterOverlay::new(&state.node_cache, Base::Empty).can_fit(ask)
}
