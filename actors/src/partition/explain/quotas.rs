//! The maximums and the holds that stand in a class's way.

use std::sync::Arc;

use crate::model::{Blocker, Demand, ResourceSet, Time};
use crate::partition::checks::admission;
use crate::partition::checks::admission::{Applicant, Denial, DenialReason};
use crate::partition::state::{Binding, BlockedOn, Partition, RequestClass};

/// What the class's first request would be charged. An exclusive one that has no sizes yet gets no turn
/// while its least is denied, so that is what stands in its way.
fn charge(class: &RequestClass) -> Demand {
    match &class.sizing {
        Some(sizing) if class.ask.lacks_sizes() => {
            Demand::new(sizing.range.least, ResourceSet::EMPTY)
        }
        _ => class.ask.total.clone(),
    }
}

/// What the admission check has against the class's first request, given the holds that were ahead of it.
pub(super) fn denials(state: &Partition, class: &RequestClass, now: Time) -> Vec<Denial> {
    // Any other request would evict the opportunistic tasks.
    let counts_loans = class.ask.is_opportunistic() || class.blocked_on() == Some(BlockedOn::Lent);
    let applicant = Applicant {
        app: class.first().app.id,
        terms: class.terms,
        demand: &charge(class),
        counts_loans,
        has_begun: false,
    };
    let mut denials = admission::denials(&state.accounting, &state.holds, applicant, now);
    denials.retain(|denial| !matches!(denial.reason, DenialReason::Held { hold } if !is_ahead(state, hold, class)));
    denials
}

pub(super) fn quota_blockers(
    state: &Partition,
    class: &RequestClass,
    now: Time,
) -> impl Iterator<Item = Blocker> {
    denials(state, class, now).into_iter().map(|denial| {
        let account = &state.accounting.accounts()[denial.account];
        let limit = account.name.clone();
        match denial.reason {
            DenialReason::Budget { resource, .. } => {
                let mut balances = state.accounting.balances(account);
                let balance = balances.find(|one| one.resource == resource).expect("it has denied");
                let needed = admission::needed_of(&balance, class.terms, &charge(class));
                Blocker::Budget { limit, balance, needed }
            }
            DenialReason::MaxApps { running, max } => Blocker::MaxApps { limit, running, max },
            DenialReason::Max { resource, used } => Blocker::Max {
                limit,
                resource,
                asked: charge(class).resources()[resource],
                used,
                max: account.max[resource],
            },
            DenialReason::Held { hold } => {
                Blocker::QuotaHeld { limit, holder: state.holds[hold].holder() }
            }
        }
    })
}

/// Whether the hold's turn came before the class's, or would have if the class had needed one.
pub(super) fn is_ahead(state: &Partition, number: usize, class: &RequestClass) -> bool {
    if let Some(is_ahead) = state.holds.was_taken_before(number, class.history.turn) {
        return is_ahead;
    }
    let (hold, tree) = (&state.holds[number], state.accounting.tree());
    let (theirs, own) = (hold.terms.leaf, class.terms.leaf);
    if theirs == own {
        let is_own = Arc::ptr_eq(&hold.ask, &class.ask) && hold.terms == class.terms;
        return !is_own && state.holds.turn_of(number).place < state.pending.place_of(class);
    }
    // The two are ranked where their paths part. A parent's own apps come before its children's.
    let rank = |leaf, priority, other| {
        let ranks = state.accounting.ranks_of(leaf, priority);
        ranks.take_while(|&(queue, _)| !tree.is_within(other, queue)).last().map(|(_, rank)| rank)
    };
    !tree[theirs].waiting.is_empty()
        && rank(theirs, hold.app.request.priority, own)
            < rank(own, class.first_rank().priority(), theirs)
}

/// The holds that are ahead of the class and bind it, and the maintenance windows that do.
pub(super) fn binding(state: &Partition, class: &RequestClass, now: Time) -> Binding {
    let mut binding = state.holds.binding(&state.accounting, &state.node_cache, class, now);
    binding.holds.retain(|number| is_ahead(state, *number, class));
    binding
}
