//! Keeps the [`Backlog`] up to date with the parked classes.

use super::backlog::Backlog;
use super::needs::{Abilities, Needs};
use super::{ClassId, Pending, Place, RequestClass};
use crate::model::{Contention, Time};
use crate::partition::state::accounting::Accounting;
use crate::partition::state::rounded::Rounded;

/// Where a class is in the backlog, and in each of the two sets of timers.
#[derive(Clone, Copy, Debug)]
pub(super) struct Filing {
    place: Place,
    timers: [Option<Time>; 2],
}

/// When the next class in the backlog will have waited long enough.
#[derive(Clone, Copy, Debug)]
pub(in crate::partition) struct Timers {
    pub hold: Time,
    pub evict: Time,
}

impl Pending {
    /// It is up to date only just after [`Pending::catch_up`].
    pub fn backlog(&self) -> &Backlog {
        &self.parked.backlog
    }

    pub fn backlog_mut(&mut self) -> &mut Backlog {
        &mut self.parked.backlog
    }

    /// Whether any parked class has yet to have a turn in this round, and could.
    pub fn has_backlog(&self) -> bool {
        !self.parked.backlog.is_empty() || !self.parked.stale.is_empty()
    }

    pub fn catch_up(&mut self, accounting: &Accounting, contention: &Contention, now: Time) {
        for id in std::mem::take(&mut self.parked.stale) {
            let user = self.user_rank(self[id].terms).unwrap_or_default();
            let class = &mut self.classes[id.0];
            let (needs, timers) = needs_of(class, accounting, contention, now);
            for (all, at) in self.parked.timers.iter_mut().zip(timers) {
                all.extend(at.map(|at| (at, id)));
            }
            class.filing = Some(Filing { place: needs.first, timers });
            self.parked.backlog.insert(accounting, (class.terms, user), id, needs);
        }
        self.parked.backlog.catch_up(accounting, now);
    }

    /// Ends a round: the classes that have had their turns may have others. Returns them.
    pub fn return_tried(&mut self) -> Vec<ClassId> {
        let tried: Vec<_> = self.parked.tried.drain().collect();
        self.parked.stale.extend(&tried);
        tried
    }

    /// Wakes every class in the backlog.
    pub fn wake_backlog(&mut self) {
        let filed = self.classes.iter().filter(|(_, class)| class.filing.is_some());
        let classes = filed.map(|(id, _)| ClassId(id)).chain(self.parked.stale.iter().copied());
        self.wake_each(classes.collect());
    }

    /// For a parked class whose needs or place may have changed.
    pub fn note_parked_change(&mut self, id: ClassId) {
        self.parked.changes.chains.insert(self[id].terms.chain);
        self.refile_borrower(id);
        if self.leave_backlog(id) {
            self.parked.stale.insert(id);
        }
    }

    /// Notes the classes that have now waited long enough to hold or to evict.
    pub fn expire_timers(&mut self, now: Time) {
        for kind in 0..self.parked.timers.len() {
            while let Some(&(_, id)) = self.parked.timers[kind].first().filter(|(at, _)| *at <= now)
            {
                self.note_parked_change(id);
            }
        }
    }

    pub fn timers(&self) -> Timers {
        let [hold, evict] =
            self.parked.timers.each_ref().map(|all| all.first().map_or(Time::NEVER, |&(at, _)| at));
        Timers { hold, evict }
    }

    /// Returns whether it was there.
    pub(super) fn leave_backlog(&mut self, id: ClassId) -> bool {
        let class = &mut self.classes[id.0];
        let Some(Filing { place, timers }) = class.filing.take() else { return false };
        for (all, at) in self.parked.timers.iter_mut().zip(timers) {
            at.inspect(|&at| _ = all.remove(&(at, id)));
        }
        self.parked.backlog.remove(class.terms.chain, place, id);
        true
    }
}

/// With the times at which it may hold and evict, if those are still to come.
fn needs_of(
    class: &RequestClass,
    accounting: &Accounting,
    contention: &Contention,
    now: Time,
) -> (Needs, [Option<Time>; 2]) {
    let (terms, ask, history) = (class.terms, &class.ask, &class.history);
    let holds_from = (contention.max_holds > 0).then(|| class.oldest + contention.hold_after);
    let evicts_from = (!terms.never_preempts
        && accounting.tree().gives_a_right_to_evict(terms.leaf))
    .then(|| class.oldest + accounting.tree().preemption_delay(terms.leaf, contention))
    .map(|from| from.max(history.plans.not_before));
    let [holds, evicts] =
        [holds_from, evicts_from].map(|from| from.is_some_and(|from| from <= now));
    let to_start = Needs::to_start(class);
    let needs = Needs {
        may: Abilities {
            hold_nodes: holds && history.shut_out.is_none(),
            hold_quota: holds,
            evict: evicts,
            ..to_start.may
        },
        largest: if holds { Rounded::up(ask.total.resources()) } else { Rounded::ZERO },
        ..to_start
    };
    (needs, [holds_from, evicts_from].map(|from| from.filter(|&from| now < from)))
}
