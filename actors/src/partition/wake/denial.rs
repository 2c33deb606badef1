//! Finds what a maximum of a chain's or a leaf's own keeps from starting, so that searches pass over it at no cost.

use std::time::Duration;

use smallvec::SmallVec;

use super::budgets::BudgetsLeft;
use crate::model::{QueueId, ResourceId, Time};
use crate::partition::checks::admission;
use crate::partition::state::{
    AccountId, ChainBacklog, ChainId, Denied, Needs, Partition, Rounded, Summary, Walk,
};

/// If more classes are admitted, all count as admitted.
const ADMITTED_MAX: usize = 32;

/// In a `responsive` leaf, a hold counts against the classes that will not pass its holder in this time.
const ORDER_KEPT_FOR: Duration = Duration::from_secs(10);

/// Visits the classes that pass a test.
type Classes<'a> = &'a dyn Fn(&dyn Fn(&Needs) -> bool, &mut dyn FnMut(&Needs) -> Walk) -> Walk;

struct Denial {
    denied: Denied,
    /// The holds that it rests on.
    holds: Vec<usize>,
}

/// Some accounts of one leaf's classes.
struct Maximums<'a> {
    state: &'a Partition,
    now: Time,
    headroom: Rounded,
    is_at_max_apps: bool,
    budgets: BudgetsLeft,
    /// The holds on them from the same leaf, each with what it leaves. Only there can the order of
    /// two requests be foreseen.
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
            budgets: BudgetsLeft::default(),
            holds: SmallVec::new(),
            may_evict,
        };
        for &id in accounts {
            let account = &all[id];
            maximums.headroom.lower_to(&Rounded::up(&account.headrooms()));
            maximums.is_at_max_apps |= admission::is_at_max_apps(account, account.apps.into());
            maximums.budgets.add(state, account);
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
        needs.may.start
            && (needs.may.pass_max_apps || !self.is_at_max_apps)
            && needs.total.fits_in(&self.headroom)
            && self.budgets.may_afford(self.state, needs)
    }

    fn admit(&self, needs: &Needs) -> bool {
        let holds = &self.state.holds;
        let keeps_it = |(number, spare): &(usize, Rounded)| {
            holds.turn_of(*number).place < needs.earliest(self.now + ORDER_KEPT_FOR)
                && holds[*number].is_outlasted_by(needs.end(self.now))
                && !needs.total.fits_in(spare)
        };
        self.admit_unless_held(needs) && !self.holds.iter().any(keeps_it)
    }

    /// `all` is the summary of the classes. `None` if they are plainly far from the maximums.
    fn deny(&self, all: &Needs, classes: Classes) -> Option<Denial> {
        let all_fit = all.total.fits_in(&self.headroom) && all.largest.fits_in(&self.headroom);
        if all_fit && self.holds.is_empty() && !self.is_at_max_apps && self.budgets.is_empty() {
            return None;
        }
        let (mut admitted, mut count) = (None::<Needs>, 0);
        let walk = classes(&|needs| self.admit(needs), &mut |needs| {
            admitted.get_or_insert(*needs).merge(needs);
            count += 1;
            if count <= ADMITTED_MAX { Walk::Continue } else { Walk::Stop }
        });
        let is_held = walk == Walk::Continue
            && !self.holds.is_empty()
            && classes(&|needs| self.admit_unless_held(needs), &mut |needs| {
                if self.admit(needs) { Walk::Continue } else { Walk::Stop }
            }) == Walk::Stop;
        let admitted = if walk == Walk::Stop { Some(*all) } else { admitted };
        let could_evict =
            |needs: &Needs| needs.may.evict && self.budgets.may_afford(self.state, needs);
        let may_evict = self.may_evict
            && (self.budgets.is_empty()
                || classes(&could_evict, &mut |_| Walk::Stop) == Walk::Stop);
        Some(Denial {
            denied: Denied { admitted: admitted.map(Box::new), may_evict },
            holds: self.holds.iter().filter(|_| is_held).map(|&(number, _)| number).collect(),
        })
    }
}

pub(super) fn deny_chain(state: &mut Partition, id: ChainId, now: Time) {
    let denial =
        state.pending.backlog().chain(id).filter(|chain| chain.denied().is_none()).and_then(
            |chain| {
                let maximums = Maximums::of(state, chain.leaf, &chain.limits, now)?;
                maximums.deny(chain.classes.summary()?, &|test, visit| walk(chain, test, visit))
            },
        );
    if let Some(Denial { denied, holds }) = denial {
        state.pending.backlog_mut().deny_chain(id, denied);
        note_in_the_way(state, holds, now);
    }
}

/// The backlog must have caught up with its classes.
pub(super) fn deny_leaf(state: &mut Partition, leaf: QueueId, now: Time) {
    let backlog = state.pending.backlog();
    let denial = backlog.queue(leaf).filter(|queue| queue.denied().is_none()).and_then(|queue| {
        let mut maximums =
            Maximums::of(state, leaf, &[state.accounting.tree()[leaf].account], now)?;
        // A class that only its chain's limits deny is not among the admitted, and may evict for those.
        maximums.may_evict |=
            queue.chains.any(&|needs| needs.may.evict && needs.total.fits_in(&maximums.headroom));
        maximums.deny(queue.chains.summary()?, &|test, visit| {
            queue.chains.walk(&test, &mut |&(_, id), _| {
                walk(backlog.chain(id).expect("the chain is filed"), test, visit)
            })
        })
    });
    if let Some(Denial { denied, holds }) = denial {
        state.pending.backlog_mut().deny_leaf(leaf, denied);
        note_in_the_way(state, holds, now);
    }
}

fn walk(
    chain: &ChainBacklog,
    test: &dyn Fn(&Needs) -> bool,
    visit: &mut dyn FnMut(&Needs) -> Walk,
) -> Walk {
    chain
        .classes
        .walk(&|needs| test(&chain.ranked(needs)), &mut |_, needs| visit(&chain.ranked(needs)))
}

fn note_in_the_way(state: &mut Partition, holds: Vec<usize>, now: Time) {
    for &number in &holds {
        if state.holds[number].terms.predicted.is_some() {
            state.holds.note_due_from(now + ORDER_KEPT_FOR, number);
        }
    }
    state.holds.note_in_the_way(holds);
}
