//! Finds the first class of the backlog, in fair order, whose turn could change anything.
//!
//! Every test here errs only towards a needless turn. The checks themselves are made in the turn.

use std::cell::{Cell, RefCell};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::budgets::BudgetsLeft;
use crate::model::{QueueId, ResourceId, ResourceSet, Resources, Time};
use crate::partition::actions::backfill;
use crate::partition::checks::admission;
use crate::partition::state::{
    AccountId, BackfillHold, ChainBacklog, ChainId, ClassId, GuaranteeLeft, Needs, Partition,
    Place, Rounded, Walk,
};
use crate::policy::queue_order::QueueRank;

/// What a class is sought for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Goal {
    /// To start, to hold nodes or to evict.
    Act,
    /// To start, if it were not for the holds on nodes, and perhaps those on quota too.
    PassHolds { on_quota: bool },
    /// To hold under a maximum that it lacks.
    HoldQuota(AccountId),
}

pub(super) struct Search<'a> {
    state: &'a Partition,
    goal: Goal,
    now: Time,
    /// No less than is free in the whole partition, and than the holds on nodes leave of that.
    free: Rounded,
    unheld: Rounded,
    /// The headroom that the goal is about, or else nothing.
    lacking: Rounded,
    /// Where it has looked in vain.
    pub passed: RefCell<Passed>,
}

/// The queues in which no class could act, each with the version of its backlog. Only a pick or a change
/// there can give one a class that could, since holds only take away.
pub(super) type Exhausted = FxHashMap<QueueId, u64>;

#[derive(Default)]
pub(super) struct Passed {
    pub chains: Vec<ChainId>,
    pub leaves: Vec<QueueId>,
    pub exhausted: Exhausted,
}

/// The first wanted class in a queue or below it.
struct Found {
    class: ClassId,
    /// What its priority counts as in that queue's rank.
    priority: i32,
}

/// What the queues and accounts on the way down allow.
#[derive(Clone)]
struct Bounds<'a> {
    headroom: Rounded,
    is_at_max_apps: bool,
    budgets: BudgetsLeft,
    /// This round's holds on those accounts, each with what it leaves.
    quota_holds: SmallVec<[(&'a BackfillHold, Rounded); 1]>,
    guarantees: SmallVec<[Entitled; 1]>,
    /// The most that a request could evict for by a right of a queue further down.
    evicts_below: Rounded,
    /// In a leaf, the same for a request that outranks some task there.
    outranks: Option<(QueueId, Rounded)>,
    may_start: bool,
    may_hold: bool,
    may_evict: bool,
}

#[derive(Clone, Copy)]
struct Entitled {
    queue: QueueId,
    left: GuaranteeLeft,
    /// The most that it could evict for.
    evicts_for: Rounded,
    /// Whether a request that passes a maximum could evict for that.
    may_free_quota: bool,
}

/// No less than is free on all nodes together. `None` if the totals do not tell.
pub(super) fn free_in_total(state: &Partition) -> Option<Resources> {
    let accounting = &state.accounting;
    let running = accounting.used(QueueId::ROOT).saturating_sub(accounting.nominated());
    (!state.node_cache.may_be_overdrawn())
        .then(|| accounting.capacity().total.saturating_sub(&running))
}

#[inline]
fn is_before(place: Place, best: &Cell<Option<(Place, ClassId)>>) -> bool {
    best.get().is_none_or(|(best, _)| place < best)
}

impl<'a> Search<'a> {
    /// The backlog and the free nodes must have caught up.
    pub fn new(state: &'a Partition, goal: Goal, unheld: Rounded, now: Time) -> Self {
        let free = free_in_total(state).map_or(Rounded::INFINITE, |free| Rounded::up(&free));
        let lacking = match goal {
            Goal::HoldQuota(account) => {
                Rounded::down(&state.accounting.accounts()[account].headrooms())
            }
            _ => Rounded::ZERO,
        };
        Self { state, goal, now, free, unheld, lacking, passed: RefCell::default() }
    }

    /// In the queue or below it.
    pub fn first_in(&self, queue: QueueId) -> Option<ClassId> {
        self.descend(queue, &self.bounds_above(queue)).map(|found| found.class)
    }

    pub fn first_of(&self, chain: &ChainBacklog) -> Option<ClassId> {
        let bounds = self.within_leaf(
            chain.leaf,
            self.within_queue(chain.leaf, &self.bounds_above(chain.leaf), false),
            false,
        );
        let best = Cell::new(None);
        self.search_chain(chain, &bounds, &best);
        best.get().map(|(_, id)| id)
    }

    fn bounds_above(&self, queue: QueueId) -> Bounds<'a> {
        match self.state.accounting.tree()[queue].parent {
            Some(parent) => {
                self.within_queue(parent, &self.bounds_above(parent), self.goal == Goal::Act)
            }
            None => Bounds {
                headroom: Rounded::INFINITE,
                is_at_max_apps: false,
                budgets: BudgetsLeft::default(),
                quota_holds: SmallVec::new(),
                guarantees: SmallVec::new(),
                evicts_below: Rounded::ZERO,
                outranks: None,
                may_start: true,
                may_hold: true,
                may_evict: true,
            },
        }
    }

    fn descend(&self, queue: QueueId, above: &Bounds<'a>) -> Option<Found> {
        let backlog = self.state.pending.backlog().queue(queue)?;
        if self.passed.borrow().exhausted.get(&queue) == Some(&backlog.version) {
            return None;
        }
        let mut all = backlog.chains.summary().into_iter().chain(backlog.children.summary());
        let evicts = self.goal == Goal::Act && all.any(|needs| needs.may.evict);
        let bounds = self.within_queue(queue, above, evicts);
        // A leaf that a reload has made a parent drains its own apps before its children's.
        let own = backlog.chains.summary().and_then(|_| {
            self.search_leaf(queue, &self.within_leaf(queue, bounds.clone(), evicts))
        });
        let found = own.or_else(|| self.search_children(queue, &bounds));
        if found.is_none() && self.goal == Goal::Act {
            self.passed.borrow_mut().exhausted.insert(queue, backlog.version);
        }
        found
    }

    /// Where priorities are shared, a child is filed by its highest, which may not be that of the class that is
    /// wanted. So a later child may still have an earlier answer.
    fn search_children(&self, queue: QueueId, bounds: &Bounds<'a>) -> Option<Found> {
        let (tree, mut best) = (self.state.accounting.tree(), None::<(QueueRank, ClassId)>);
        let wanted = |needs: &Needs| self.is_wanted(needs, bounds);
        self.state.pending.backlog().queue(queue)?.children.walk(
            &wanted,
            &mut |&(filed, child), _| {
                if best.is_some_and(|(rank, _)| rank < filed) {
                    return Walk::Stop;
                }
                let Some(found) = self.descend(child, bounds) else { return Walk::Continue };
                let rank = tree.rank_for(child, filed, found.priority);
                if best.is_none_or(|(best, _)| rank < best) {
                    best = Some((rank, found.class));
                }
                if rank == filed { Walk::Stop } else { Walk::Continue }
            },
        );
        best.map(|(rank, class)| Found { class, priority: rank.priority_for_parent() })
    }

    /// A chain is filed by its first class, which may not be the one that is wanted, so a later chain may
    /// still have an earlier answer.
    fn search_leaf(&self, leaf: QueueId, bounds: &Bounds<'a>) -> Option<Found> {
        let (backlog, best) = (self.state.pending.backlog(), Cell::new(None));
        let wanted =
            |needs: &Needs| is_before(self.earliest(needs), &best) && self.is_wanted(needs, bounds);
        backlog.queue(leaf)?.chains.walk(&wanted, &mut |&(_, id), _| {
            let (chain, before) = (backlog.chain(id).expect("the chain is filed"), best.get());
            let counts = match self.goal {
                Goal::HoldQuota(account) => self.state.accounting.accounts().charges(id, account),
                _ => true,
            };
            if counts {
                self.search_chain(chain, bounds, &best);
            }
            if before.is_none()
                && best.get().is_none()
                && !chain.limits.is_empty()
                && chain.denied().is_none()
            {
                self.passed.borrow_mut().chains.push(id);
            }
            Walk::Continue
        });
        if best.get().is_none() {
            self.passed.borrow_mut().leaves.push(leaf);
        }
        let ((rank, _), class) = best.get()?;
        Some(Found {
            class,
            priority: self.state.accounting.tree().ranked_priority(leaf, rank.priority()),
        })
    }

    fn search_chain(
        &self,
        chain: &ChainBacklog,
        in_leaf: &Bounds<'a>,
        best: &Cell<Option<(Place, ClassId)>>,
    ) {
        let mut bounds = in_leaf.clone();
        for &limit in &chain.limits {
            self.add_account(&mut bounds, limit);
        }
        let earliest = |needs: &Needs| chain.in_leaf(self.earliest(needs));
        let wanted =
            |needs: &Needs| is_before(earliest(needs), best) && self.is_wanted(needs, &bounds);
        chain.classes.walk(&wanted, &mut |&(_, id), needs| {
            best.set(Some((earliest(needs), id)));
            Walk::Continue
        });
    }

    #[inline]
    fn earliest(&self, needs: &Needs) -> Place {
        needs.earliest(self.state.pending.ranked_at())
    }

    fn within_queue(&self, queue: QueueId, above: &Bounds<'a>, evicts: bool) -> Bounds<'a> {
        let (accounting, mut bounds) = (&self.state.accounting, above.clone());
        if evicts && queue == QueueId::ROOT {
            bounds.evicts_below = self.room_after(accounting.reclaimable());
        }
        if let Some(left) = GuaranteeLeft::of(accounting, queue) {
            let evicts_for = if evicts {
                self.room_after(accounting.reclaimable_for(queue))
            } else {
                Rounded::ZERO
            };
            let may_free_quota = bounds.headroom != Rounded::INFINITE;
            bounds.guarantees.push(Entitled { queue, left, evicts_for, may_free_quota });
        }
        self.add_account(&mut bounds, accounting.tree()[queue].account);
        bounds
    }

    fn within_leaf(&self, leaf: QueueId, mut bounds: Bounds<'a>, evicts: bool) -> Bounds<'a> {
        let accounting = &self.state.accounting;
        if let Some(denied) =
            self.state.pending.backlog().queue(leaf).and_then(|queue| queue.denied())
        {
            bounds.may_start = denied.admitted.is_some();
            bounds.may_evict = denied.may_evict || bounds.may_start;
        }
        bounds.may_hold = accounting.tree()[leaf].no_holds_until <= self.now;
        if evicts && accounting.tree().preempts_lower_priority(leaf) {
            let is_alone = accounting.tree().preemption_scope(leaf).is_none();
            let others = if is_alone && bounds.guarantees.is_empty() {
                Resources::ZERO
            } else {
                accounting.reclaimable()
            };
            bounds.outranks = Some((
                leaf,
                self.room_after(accounting.evictable_in(leaf).saturating_add(&others)),
            ));
        }
        bounds
    }

    /// The most that a plan could find if it took these victims. With no task to go, there is no plan.
    fn room_after(&self, victims: Resources) -> Rounded {
        let accounting = &self.state.accounting;
        let freed = victims.saturating_add(
            &accounting.accounts()[accounting.tree()[QueueId::ROOT].account].leaving,
        );
        match free_in_total(self.state) {
            _ if freed[ResourceId::SLOTS] == 0 && !accounting.running().has_loans() => {
                Rounded::ZERO
            }
            Some(free) => Rounded::up(&free.saturating_add(&freed)),
            None => Rounded::INFINITE,
        }
    }

    fn add_account(&self, bounds: &mut Bounds<'a>, id: AccountId) {
        let (state, account) = (self.state, &self.state.accounting.accounts()[id]);
        if !account.has_maximum() {
            return;
        }
        bounds.is_at_max_apps |= admission::is_at_max_apps(account, account.apps.into());
        bounds.budgets.add(state, account);
        if matches!(self.goal, Goal::HoldQuota(_)) {
            return;
        }
        let headroom = account.headrooms();
        bounds.headroom.lower_to(&Rounded::up(&headroom));
        for entitled in &mut bounds.guarantees {
            // Its victims come from outside its queue, so they free no quota inside.
            if state.accounting.tree().is_within(account.queue, entitled.queue) {
                entitled
                    .evicts_for
                    .lower_to(&Rounded::up(&headroom.saturating_add(&account.leaving)));
                entitled.may_free_quota |= account.leaving[ResourceId::SLOTS] > 0;
            } else {
                entitled.may_free_quota = true;
            }
        }
        if self.goal != (Goal::PassHolds { on_quota: true }) {
            let holds = state
                .holds
                .on_account(id)
                .iter()
                .filter(|&&number| state.holds.is_of_this_round(number));
            let with_spare = |&number: &usize| {
                Some((&state.holds[number], Rounded::up(state.holds[number].spare_under(id)?)))
            };
            bounds.quota_holds.extend(holds.filter_map(with_spare));
        }
    }

    fn is_wanted(&self, needs: &Needs, bounds: &Bounds) -> bool {
        self.state.summaries.set(self.state.summaries.get() + 1);
        // The budgets come last, since they ask for a round at their renewal. Which classes a search looks at
        // depends on where earlier rounds ended, and that must not decide when the next one runs.
        (needs.may.pass_max_apps || !bounds.is_at_max_apps)
            && self.serves_goal(needs, bounds)
            && bounds.budgets.may_afford(self.state, needs)
    }

    #[inline]
    fn serves_goal(&self, needs: &Needs, bounds: &Bounds) -> bool {
        match self.goal {
            Goal::HoldQuota(_) => {
                bounds.may_hold && needs.may.hold_quota && !needs.largest.fits_in(&self.lacking)
            }
            Goal::PassHolds { .. } => {
                self.is_admitted(needs, bounds) && self.finds_nodes(needs, false)
            }
            Goal::Act => {
                self.is_admitted(needs, bounds)
                    && (self.holds_nodes(needs, bounds)
                        || self.finds_nodes(needs, self.is_held_off(needs, bounds)))
                    || self.evicts(needs, bounds)
            }
        }
    }

    fn is_admitted(&self, needs: &Needs, bounds: &Bounds) -> bool {
        bounds.may_start
            && needs.may.start
            && needs.total.fits_in(&bounds.headroom)
            && !self.is_quota_held(needs, bounds)
    }

    fn is_quota_held(&self, needs: &Needs, bounds: &Bounds) -> bool {
        let mut holds = bounds.quota_holds.iter();
        holds.any(|(hold, spare)| !needs.total.fits_in(spare) && self.binds(hold, needs, bounds))
    }

    fn holds_nodes(&self, needs: &Needs, bounds: &Bounds) -> bool {
        needs.may.hold_nodes && bounds.may_hold && backfill::may_hold_nodes(self.state)
    }

    fn finds_nodes(&self, needs: &Needs, is_bound_by_holds: bool) -> bool {
        needs.total.fits_in(if is_bound_by_holds { &self.unheld } else { &self.free })
            && self.state.node_cache.free().may_take(needs.of_nodes(is_bound_by_holds, self.now))
    }

    /// Whether there are holds on nodes, and each binds all of these classes.
    fn is_held_off(&self, needs: &Needs, bounds: &Bounds) -> bool {
        let holds = &self.state.holds;
        holds.count_on_nodes() > 0 && holds.of_nodes().all(|hold| self.binds(hold, needs, bounds))
    }

    fn binds(&self, hold: &BackfillHold, needs: &Needs, bounds: &Bounds) -> bool {
        let exempts = |entitled: &Entitled| {
            entitled.left.may_cover(needs)
                && !self.state.accounting.tree().is_within(hold.terms.leaf, entitled.queue)
        };
        hold.is_outlasted_by(needs.end(self.now))
            && !needs.may.claim_guarantee
            && !bounds.guarantees.iter().any(exempts)
    }

    /// For classes that a guarantee may cover in part: whether they could have the `passed` resources without a victim.
    fn may_be_free(&self, passed: Option<ResourceSet>, needs: &Needs) -> bool {
        let accounting = &self.state.accounting;
        let leaving = || &accounting.accounts()[accounting.tree()[QueueId::ROOT].account].leaving;
        let is_free =
            |r| leaving()[r] > 0 || needs.task[r] <= self.state.node_cache.free().most()[r];
        passed.is_some_and(|passed| passed.iter().all(is_free))
    }

    fn evicts(&self, needs: &Needs, bounds: &Bounds) -> bool {
        let reclaims = |entitled: &Entitled| {
            self.may_be_free(entitled.left.passed_by(needs), needs)
                && needs.total.fits_in(&entitled.evicts_for)
                // A request that only a hold denies does not evict.
                && (entitled.may_free_quota || !self.is_quota_held(needs, bounds))
        };
        let (tree, priority) = (self.state.accounting.tree(), needs.first.0.priority());
        let outranks = |(leaf, room): &(QueueId, Rounded)| {
            (tree.outranks_in_leaf(*leaf, priority, needs.may.start_a_gang)
                || tree.outranked_scope(*leaf, priority).is_some())
                && needs.total.fits_in(room)
        };
        needs.may.evict
            && bounds.may_evict
            && (needs.may.outrank_any(tree)
                || self.may_be_free(needs.may.reclaim, needs)
                    && needs.total.fits_in(&bounds.evicts_below)
                || bounds.guarantees.iter().any(reclaims)
                || bounds.outranks.as_ref().is_some_and(outranks))
    }
}
