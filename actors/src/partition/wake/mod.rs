//! Decides which parked classes a round tries again.
//!
//! The rule is that every class has a turn in every round. Most of those turns would change nothing, and
//! leaving them out does not change the order of the rest. So before each turn a [`search`] finds the first
//! parked class that could start, hold or evict, and only that one is woken.

mod budgets;
mod denial;
mod events;
mod quota_holds;
mod search;

use std::time::Duration;

use rustc_hash::FxHashMap;

use self::quota_holds::OpenAccounts;
use self::search::{Exhausted, Goal, Search};
use super::actions::Round;
use super::state::{
    AccountId, AdmissionTerms, ChainId, ClassId, Freed, Partition, RetryReason, Rounded,
};
use crate::model::{AppOrder, NodeId, QueueId, Resources, Time};

/// `responsive` ranks drift with time. They are worked out again no more often than this.
const RERANK_INTERVAL: Duration = Duration::from_secs(1);

/// From so many freed nodes on, a backlog of fewer classes is woken whole, which costs less than filing them.
const FREED_NODES_MANY: usize = 64;

/// An account with more chains waiting is searched through its queue, and not chain by chain.
const CHAINS_FEW: usize = 8;

/// Brings quotas and ranks up to date with the capacity and the time.
pub(super) fn catch_up(state: &mut Partition, now: Time) {
    let has_changed = state.retry.has(RetryReason::NodesOrConfig);
    if has_changed {
        state.accounting.set_capacity(state.node_cache.capacity());
        state.pending.wake_for_changed_nodes();
        state.preemptions.note_new_rules();
        // Their holders may no longer fit any node.
        state.holds.note_due_in_the_way();
        if state.accounting.tree().has_fair_order() {
            state.refresh_all_pending(|info| info.order == AppOrder::Fair && info.charged > 0);
        }
    }
    if has_changed || state.usable.is_stale() {
        state.resolve_guarantees();
    }
    if state.accounting.refresh_past_shares(state.pending.user_shares().map(|(_, user, _)| user))
        || has_changed
    {
        state.refresh_users();
    }
    state.note_renewals(now);
    if has_changed || now.since(state.pending.ranked_at()) >= RERANK_INTERVAL {
        state.pending.rank_at(now);
    }
}

/// Where the search for classes that could act stands.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Due,
    /// No parked class is ahead of the one that was woken, under this child of root.
    Woke(QueueId),
    /// There was none, after so many picks. Resources and quota only shrink in a round.
    Exhausted(usize),
}

/// Wakes classes in the course of one round.
pub(super) struct Waker {
    progress: Progress,
    accounts: OpenAccounts,
    /// No less than the holds on nodes leave free in the whole partition.
    unheld: Rounded,
    /// How many holds on nodes that is for.
    holds_seen: usize,
    /// As of so many picks.
    exhausted: (usize, Exhausted),
    /// The leaves of the classes that have been woken, until the round takes them.
    pub woken: Vec<QueueId>,
}

impl Waker {
    /// Takes in what has happened since the last round.
    pub fn start(state: &mut Partition, now: Time) -> Self {
        let have_nodes_changed = state.retry.has(RetryReason::NodesOrConfig);
        state.retry.clear([
            RetryReason::NodesOrConfig,
            RetryReason::ExternalTask,
            RetryReason::QuotaEdited,
            RetryReason::StateChanged,
        ]);
        let freed_nodes = state.retry.take_freed_nodes();
        events::wake_locality_waiters(state, &freed_nodes, now);
        events::note_eased_affinity(state, have_nodes_changed);
        state.pending.wake_each(state.pending.tried_each_round().collect());
        state.pending.expire_timers(now);
        if freed_nodes.len() >= FREED_NODES_MANY.max(state.pending.parked_count()) {
            state.pending.wake_backlog();
        }
        let were_held = state.holds.take_nodes_to_retry();
        if state.pending.has_backlog() {
            for node in freed_nodes.into_iter().chain(were_held) {
                note_freed(state, node);
            }
        }
        state.take_accounting_changes();
        let accounts = OpenAccounts::at_start(state, now);
        Self {
            progress: Progress::Due,
            accounts,
            unheld: Rounded::INFINITE,
            holds_seen: 0,
            exhausted: Default::default(),
            woken: Vec::new(),
        }
    }

    /// Wakes whatever may be due a turn before the classes that are awake.
    #[inline]
    pub fn wake_next(&mut self, state: &mut Partition, round: &Round) {
        if !state.pending.has_backlog() {
            return self.accounts.to_search.clear();
        }
        while let Some(account) = self.accounts.to_search.pop() {
            self.wake_holder(state, account, round.now);
        }
        if self.progress == Progress::Due {
            self.progress = match self.search(state, Goal::Act, QueueId::ROOT, round) {
                Some(id) => {
                    let leaf = self.wake(state, id);
                    Progress::Woke(branch_of(state, leaf))
                }
                None => Progress::Exhausted(round.picks),
            };
        }
    }

    /// Wakes the leaf's next class that could act, which bounds how many of its first class's requests hold.
    pub fn wake_rival(&mut self, state: &mut Partition, leaf: QueueId, round: &Round) {
        if let Some(id) = self
            .search(state, Goal::Act, leaf, round)
            .filter(|&id| state.pending[id].terms.leaf == leaf)
        {
            state.pending.wake(id);
        }
    }

    /// For a request whose turn has come. Returns false if another may be due first, which would hold quota
    /// against it.
    #[inline]
    pub fn is_next(&mut self, state: &mut Partition, terms: AdmissionTerms) -> bool {
        let is_contended = state.pending.has_parked() || state.holds.len() > 0;
        if is_contended && self.accounts.open_chain(state, terms.chain) {
            self.progress = Progress::Due;
            return false;
        }
        true
    }

    #[inline]
    pub fn note_turn(&mut self, state: &Partition, terms: AdmissionTerms) {
        if !state.pending.has_backlog() {
            return;
        }
        self.accounts.note_turn(state, terms.chain);
        if matches!(self.progress, Progress::Woke(branch) if branch == branch_of(state, terms.leaf))
        {
            self.progress = Progress::Due;
        }
    }

    /// After a turn that may have changed other leaves too.
    pub fn search_again(&mut self) {
        self.progress = Progress::Due;
    }

    /// Wakes the classes that may be near a task which has just started. Returns whether there were any.
    pub fn wake_for_partner(&mut self, state: &mut Partition) -> bool {
        self.search_again();
        events::wake_for_partner(state)
    }

    /// Files the classes that have had their turns, and says when the next round is due.
    pub fn finish(mut self, state: &mut Partition, round: &Round) {
        let now = round.now;
        let is_cut_short = state.pending.has_ready() || !state.promotions.is_empty();
        if !is_cut_short && state.pending.has_backlog() {
            // A pick may have made a victim, or left a request short of something else.
            let may_be_helped =
                round.picks > 0 && self.progress != Progress::Exhausted(round.picks);
            if may_be_helped && self.search(state, Goal::Act, QueueId::ROOT, round).is_some() {
                state.retry.note(RetryReason::Unfinished);
            }
            self.find_holds_in_the_way(state, round);
        }
        let tried: Vec<_> =
            state.pending.return_tried().into_iter().map(|id| state.pending[id].terms).collect();
        if state.pending.has_backlog() {
            state.catch_up_backlog(now);
            deny(
                state,
                tried.iter().map(|terms| terms.chain).collect(),
                tried.iter().map(|terms| terms.leaf).collect(),
                now,
            );
            set_alarm(state, now);
        }
        if is_cut_short || state.holds.has_lapsed() {
            self.accounts.carry_over(state);
        }
        state.alarm.remind(state.holds.next_timer());
    }

    fn wake(&mut self, state: &mut Partition, id: ClassId) -> QueueId {
        let leaf = state.pending[id].terms.leaf;
        state.pending.wake(id);
        self.woken.push(leaf);
        leaf
    }

    /// Wakes the first class that lacks the account's headroom, unless another request holds it.
    fn wake_holder(&mut self, state: &mut Partition, account: AccountId, now: Time) {
        let Some(queue) = state.accounting.accounts().get(account).map(|account| account.queue)
        else {
            return;
        };
        if state.holds.has_lapsed() || !state.holds.on_account(account).is_empty() {
            return;
        }
        state.catch_up_backlog(now);
        let (search, backlog) = (
            Search::new(state, Goal::HoldQuota(account), self.unheld, now),
            state.pending.backlog(),
        );
        let found: Vec<_> = match backlog.chains_under(account) {
            None if state.accounting.tree()[queue].account != account => Vec::new(),
            Some(chains) if chains.len() <= CHAINS_FEW => {
                chains.iter().filter_map(|&chain| search.first_of(backlog.chain(chain)?)).collect()
            }
            _ => search.first_in(queue).into_iter().collect(),
        };
        drop(search);
        for id in found {
            self.wake(state, id);
        }
    }

    fn search(
        &mut self,
        state: &mut Partition,
        goal: Goal,
        queue: QueueId,
        round: &Round,
    ) -> Option<ClassId> {
        let now = round.now;
        state.catch_up_backlog(now);
        self.follow_holds(state);
        state.node_cache.catch_up_free();
        if state.pending.backlog().needs_of(&state.accounting, QueueId::ROOT, now)?.may.evict {
            state.accounting.count_reclaimable(now);
        }
        let mut search = Search::new(state, goal, self.unheld, now);
        let (picks, exhausted) = std::mem::take(&mut self.exhausted);
        if goal == Goal::Act && picks == round.picks {
            search.passed.get_mut().exhausted = exhausted;
        }
        let (found, passed) = (search.first_in(queue), search.passed.into_inner());
        self.exhausted = (round.picks, passed.exhausted);
        deny(state, passed.chains, passed.leaves, now);
        found
    }

    /// Tells the free nodes what the holds leave of them.
    fn follow_holds(&mut self, state: &mut Partition) {
        let debited = state.holds.take_debited_nodes();
        if self.holds_seen == state.holds.count_on_nodes() {
            for node in debited {
                state.holds.spare_on(node).inspect(|spare| {
                    state.node_cache.free_mut().set_spare(node, Rounded::up(spare))
                });
            }
            return;
        }
        self.holds_seen = state.holds.count_on_nodes();
        let (mut spares, mut kept) = (FxHashMap::default(), Resources::ZERO);
        for node in state.holds.assignments().map(|assignment| assignment.node.id) {
            let Some((spare, resources)) =
                state.holds.spare_on(node).zip(state.node_cache.resources(node))
            else {
                continue;
            };
            if spares.insert(node, Rounded::up(&spare)).is_none() {
                let held = resources
                    .free()
                    .iter()
                    .map(|(r, free)| (r, (free.max(0) - spare[r].max(0)).max(0)));
                kept = kept.saturating_add(&held.collect());
            }
        }
        state.node_cache.free_mut().set_spares(spares);
        self.unheld = search::free_in_total(state)
            .map_or(Rounded::INFINITE, |free| Rounded::up(&free.saturating_sub(&kept)));
    }

    /// A search passes over the classes that a hold keeps waiting, so no turn has shown that it does.
    fn find_holds_in_the_way(&mut self, state: &mut Partition, round: &Round) {
        let taken = state.holds.of_this_round().to_vec();
        let (on_nodes, on_quota) = (
            state.holds.numbers_on_nodes().to_vec(),
            taken.iter().any(|&number| !state.holds[number].spare_quota.is_empty()),
        );
        if taken.iter().any(|&number| state.holds.is_in_the_way(number)) {
            return;
        }
        if !on_nodes.is_empty()
            && self
                .search(state, Goal::PassHolds { on_quota: false }, QueueId::ROOT, round)
                .is_some()
        {
            state.holds.note_in_the_way(on_nodes);
        } else if on_quota
            && self.search(state, Goal::PassHolds { on_quota }, QueueId::ROOT, round).is_some()
        {
            state.holds.note_in_the_way(taken);
        }
    }
}

fn note_freed(state: &mut Partition, id: NodeId) {
    if let Some(node) = state.node_cache.node(id) {
        let selectors = state
            .pending
            .selectors_admitting(state.node_cache.affinity_index().label_index(), node);
        state.node_cache.free_mut().note_freed(id, Freed { round: state.holds.round(), selectors });
    }
}

fn deny(state: &mut Partition, mut chains: Vec<ChainId>, mut leaves: Vec<QueueId>, now: Time) {
    chains.sort_unstable();
    chains.dedup();
    leaves.sort_unstable();
    leaves.dedup();
    for chain in chains {
        denial::deny_chain(state, chain, now);
    }
    for leaf in leaves {
        denial::deny_leaf(state, leaf, now);
    }
}

/// The child of root that the leaf is under. A turn changes the order only inside its own.
fn branch_of(state: &Partition, leaf: QueueId) -> QueueId {
    state
        .accounting
        .tree()
        .path(leaf)
        .take_while(|&queue| queue != QueueId::ROOT)
        .last()
        .unwrap_or(leaf)
}

/// For the classes that will have waited long enough, and the tasks that will have run long enough.
fn set_alarm(state: &mut Partition, now: Time) {
    let timers = state.pending.timers();
    state.alarm.remind(timers.hold.min(timers.evict));
    let Some(needs) = state.pending.backlog().needs_of(&state.accounting, QueueId::ROOT, now)
    else {
        return;
    };
    if needs.may.reclaim.is_some() || needs.may.outrank_any(state.accounting.tree()) {
        state.alarm.press(timers.evict);
        if needs.may.evict {
            state.accounting.count_reclaimable(now);
            state.alarm.press(state.accounting.next_evictable());
        }
    }
}
