//! Finds the chains and leaves in which a maximum of their own lets nothing start, so that searches
//! pass over them at no cost.

use smallvec::SmallVec;

use crate::model::{QueueId, ResourceId, Time};
use crate::partition::checks::admission;
use crate::partition::state::{AccountId, ChainId, Denied, Needs, Partition, Rounded, Walk};

/// Some accounts of one leaf's classes.
struct Maximums<'a> {
    state: &'a Partition,
    now: Time,
    headroom: Rounded,
    is_at_max_apps: bool,
    /// The holds on them from the same leaf, each with what it leaves. Only there does the order of
    /// two requests stay as it is until one of them changes.
    holds: SmallVec<[(usize, Rounded); 1]>,
    may_evict: bool,
}

impl<'a> Maximums<'a> {
    /// `None` if there are none.
    fn of(state: &'a Partition, leaf: QueueId, accounts: &[AccountId], now: Time) -> Option<Self> {
        let all = state.accounting.accounts();
        accounts.iter().find(|&&id| all[id].has_maximum())?;
        let may_evict = state.accounting.tree().preempts_lower_priority(leaf);
        let mut maximums = Self {
            state,
            now,
            headroom: Rounded::INFINITE,
            is_at_max_apps: false,
            holds: SmallVec::new(),
            may_evict,
        };
        for &id in accounts {
            let account = &all[id];
            maximums.headroom.lower_to(&Rounded::up(&account.headrooms()));
            maximums.is_at_max_apps |= admission::is_at_max_apps(account, account.apps.into());
            maximums.may_evict |= account.queue != leaf || account.leaving[ResourceId::SLOTS] > 0;
            let first = state
                .holds
                .on_account(id)
                .first()
                .filter(|&&number| state.holds[number].terms.leaf == leaf);
            maximums.holds.extend(first.and_then(|&number| {
                Some((number, Rounded::up(state.holds[number].spare_under(id)?)))
            }));
        }
        Some(maximums)
    }

    fn admit_unless_held(&self, needs: &Needs) -> bool {
        (needs.may.pass_max_apps || !self.is_at_max_apps) && needs.total.fits_in(&self.headroom)
    }

    fn admit(&self, needs: &Needs) -> bool {
        let holds = &self.state.holds;
        let keeps_it = |(number, spare): &(usize, Rounded)| {
            needs.drift.is_none()
                && holds.turn_of(*number).place < needs.first
                && holds[*number].is_outlasted_by(needs.time_limit, self.now)
                && !needs.total.fits_in(spare)
        };
        self.admit_unless_held(needs) && !self.holds.iter().any(keeps_it)
    }

    /// With the holds that are in the way. `any` says whether some class passes a test.
    fn deny(&self, any: impl Fn(&dyn Fn(&Needs) -> bool) -> bool) -> Option<(Denied, Vec<usize>)> {
        (!any(&|needs| self.admit(needs))).then_some(())?;
        let is_held = !self.holds.is_empty() && any(&|needs| self.admit_unless_held(needs));
        let in_the_way = self.holds.iter().filter(|_| is_held).map(|&(number, _)| number);
        Some((Denied { may_evict: self.may_evict }, in_the_way.collect()))
    }
}

pub(super) fn deny_chain(state: &mut Partition, id: ChainId, now: Time) {
    let denial = state.pending.backlog().chain(id).and_then(|chain| {
        Maximums::of(state, chain.leaf, &chain.limits, now)?.deny(|test| chain.classes.any(&test))
    });
    if let Some((denied, in_the_way)) = denial {
        state.pending.backlog_mut().deny_chain(id, Some(denied));
        state.holds.note_in_the_way(in_the_way);
    }
}

/// The backlog must have caught up with its classes.
pub(super) fn deny_leaf(state: &mut Partition, leaf: QueueId, now: Time) {
    let backlog = state.pending.backlog();
    let denial = backlog.queue(leaf).filter(|queue| queue.denied().is_none()).and_then(|queue| {
        Maximums::of(state, leaf, &[state.accounting.tree()[leaf].account], now)?.deny(|test| {
            let walk = queue.chains.walk(&test, &mut |&(_, id), _| {
                let passes = backlog.chain(id).is_some_and(|chain| chain.classes.any(&test));
                if passes { Walk::Stop } else { Walk::Continue }
            });
            walk == Walk::Stop
        })
    });
    if let Some((denied, in_the_way)) = denial {
        state.pending.backlog_mut().deny_leaf(leaf, Some(denied));
        state.holds.note_in_the_way(in_the_way);
    }
}
