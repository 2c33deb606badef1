//! Takes classes out of the order until something can help them.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::backlog::Backlog;
use super::borrowers::Borrowers;
use super::needs::{command_bit, selector_bit};
use super::{ClassId, Pending, WakeEvent};
use crate::model::{AppId, Node, Numbered, Selector, Time};
use crate::partition::state::accounting::{AccountId, ChainId, QuotaAccounts};
use crate::partition::state::nodes::{CounterId, LabelIndex};

/// With more selectors waiting, a freed node is taken to match them all.
const SELECTORS_TESTED_MAX: usize = 256;

/// What kept a parked class from starting in its last turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::partition) enum BlockedOn {
    /// Resources on nodes that its rules allow.
    Resources,
    /// Headroom under this account's maximum.
    Quota(AccountId),
    /// One of the apps that this account counts to end.
    Apps(AccountId),
    /// A budget to renew, or a task under it to end before its time limit.
    Budget,
    /// A hold ahead of it to end or change.
    BackfillHold,
    /// The same, in a way that the backlog cannot follow, so that it has a turn in every round.
    NextRound,
    /// Opportunistic tasks to give back quota, which it may not evict them for.
    Lent,
    /// One of its [`WakeEvent`]s: it has declined a node, and a tier is still to open.
    LocalityDelay,
    /// Other nodes, maximums or budgets: it would not fit if nothing ran.
    Never,
}

/// Every parked class but those that hold out is in just one of the first six parts.
#[derive(Clone, Debug, Default)]
pub(super) struct Parked {
    pub backlog: Backlog,
    /// They have had their turn in this round, and join the backlog after it.
    pub tried: FxHashSet<ClassId>,
    /// They have changed, and join it before the next search.
    pub stale: FxHashSet<ClassId>,
    each_round: BTreeSet<ClassId>,
    never: BTreeSet<ClassId>,
    /// No node could help these, so a change of the nodes does not wake them.
    over_budget: FxHashSet<ClassId>,
    count: usize,
    /// How many are blocked on [`BlockedOn::Lent`].
    awaiting_loans: usize,
    pub borrowers: Borrowers,
    /// When a class in the backlog may hold, and when it may evict.
    pub timers: [BTreeSet<(Time, ClassId)>; 2],
    /// By number, each with the count of the parked kinds of task that have it.
    selectors: FxHashMap<u64, (Arc<Numbered<Selector>>, usize)>,
    /// The classes that an affinity counter may have kept waiting. Some may have gone since.
    by_counter: FxHashMap<CounterId, BTreeSet<ClassId>>,
    pub changes: PendingChanges,
}

/// What may change who holds quota. An id may stand for something else by now.
#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct PendingChanges {
    /// Those that have held, and have gained or lost requests.
    pub holders: FxHashSet<ClassId>,
    /// Those in which a parked class has.
    pub chains: FxHashSet<ChainId>,
}

impl Pending {
    pub fn park(&mut self, id: ClassId, blocked_on: BlockedOn) {
        self.unpark(id);
        let (class, parked) = (&mut self.classes[id.0], &mut self.parked);
        class.blocked_on = Some(blocked_on);
        parked.count += 1;
        match blocked_on {
            BlockedOn::NextRound => parked.each_round.insert(id),
            BlockedOn::Never if class.history.is_over_budget => parked.over_budget.insert(id),
            BlockedOn::Never => parked.never.insert(id),
            _ => parked.tried.insert(id),
        };
        parked.awaiting_loans += usize::from(blocked_on == BlockedOn::Lent);
        for selector in class.ask.kinds.iter().filter_map(|(shape, _)| shape.require.as_ref()) {
            parked
                .selectors
                .entry(selector.number)
                .or_insert_with(|| (Arc::clone(selector), 0))
                .1 += 1;
        }
        class.history.missed_loan_in = None;
        self.refile_borrower(id);
        self.file_if_ready(id);
    }

    pub fn hold_out(&mut self, id: ClassId, wake_events: Vec<WakeEvent>) {
        self.unpark(id);
        self.classes[id.0].blocked_on = Some(BlockedOn::LocalityDelay);
        self.locality_waiters.insert(id, wake_events);
        self.file_if_ready(id);
    }

    pub fn wake(&mut self, id: ClassId) {
        self.unpark(id);
        self.file_if_ready(id);
    }

    pub(super) fn unpark(&mut self, id: ClassId) {
        let Some(blocked_on) = self.classes[id.0].blocked_on.take() else { return };
        if blocked_on == BlockedOn::LocalityDelay {
            return self.locality_waiters.remove(id);
        }
        let parked_apart = self.parked.each_round.remove(&id)
            || self.parked.never.remove(&id)
            || blocked_on == BlockedOn::Never && self.parked.over_budget.remove(&id);
        if !parked_apart && !self.leave_backlog(id) && !self.parked.tried.remove(&id) {
            self.parked.stale.remove(&id);
        }
        if self[id].ask.is_opportunistic() {
            self.remove_borrower(id);
        }
        let parked = &mut self.parked;
        parked.count -= 1;
        parked.awaiting_loans -= usize::from(blocked_on == BlockedOn::Lent);
        for selector in
            self.classes[id.0].ask.kinds.iter().filter_map(|(shape, _)| shape.require.as_ref())
        {
            let (_, kinds) =
                parked.selectors.get_mut(&selector.number).expect("it was counted when parked");
            *kinds -= 1;
            if *kinds == 0 {
                parked.selectors.remove(&selector.number);
            }
        }
    }

    /// Wakes every class, and forgets what was learnt under the old rules.
    pub fn wake_all(&mut self) {
        self.node_changes += 1;
        self.parked.by_counter.clear();
        let mut asleep = Vec::new();
        for (id, class) in &mut self.classes {
            (class.history.shut_out, class.history.turn) = Default::default();
            asleep.extend(class.blocked_on.map(|_| ClassId(id)));
        }
        self.wake_each(asleep);
    }

    /// Wakes the classes that a change of the nodes may help in a way that the backlog does not follow.
    pub fn wake_for_changed_nodes(&mut self) {
        self.node_changes += 1;
        let asleep = self.parked.never.iter().copied().chain(self.locality_waiters.all());
        self.wake_each(asleep.collect());
    }

    /// Wakes the classes that are charged to an account whose terms have changed. Returns their apps.
    pub fn wake_under(&mut self, accounts: &QuotaAccounts, account: AccountId) -> BTreeSet<AppId> {
        let (mut asleep, mut apps) = (Vec::new(), BTreeSet::new());
        for (id, class) in &mut self.classes {
            if accounts.charges(class.terms.chain, account) {
                class.history.viable_at = None;
                asleep.extend(class.blocked_on.map(|_| ClassId(id)));
                apps.extend(class.members().map(|member| member.app.id));
            }
        }
        self.wake_each(asleep);
        apps
    }

    pub fn wake_each(&mut self, classes: Vec<ClassId>) {
        for id in classes {
            self.wake(id);
        }
    }

    /// Counts the changes of the nodes or the rules, after which a class may no longer be viable.
    pub fn node_changes(&self) -> u64 {
        self.node_changes
    }

    pub fn has_parked(&self) -> bool {
        self.parked.count > 0 || !self.locality_waiters.is_empty()
    }

    /// Without those that hold out.
    pub fn parked_count(&self) -> usize {
        self.parked.count
    }

    pub fn tried_each_round(&self) -> impl Iterator<Item = ClassId> {
        self.parked.each_round.iter().copied()
    }

    /// Whether the end of an opportunistic task could let some class start.
    pub fn any_awaits_loans(&self) -> bool {
        self.parked.awaiting_loans > 0
    }

    /// The bits of the parked tasks' selectors that admit the node.
    pub fn selectors_admitting(&self, label_index: &LabelIndex, node: &Node) -> u64 {
        if self.parked.selectors.len() > SELECTORS_TESTED_MAX {
            return u64::MAX;
        }
        let selectors = self.parked.selectors.values().map(|(selector, _)| selector);
        let admitting = selectors.filter(|selector| label_index.admits(selector, node.id, node));
        admitting.fold(command_bit(node.runs_commands), |bits, selector| {
            bits | selector_bit(selector.number)
        })
    }

    pub(in crate::partition::state) fn await_counter(&mut self, id: ClassId, counter: CounterId) {
        self.parked.by_counter.entry(counter).or_default().insert(id);
    }

    /// Takes out the parked classes that have awaited one of these counters, or any if `None`.
    pub fn take_awaiting(&mut self, counters: Option<Vec<CounterId>>) -> BTreeSet<ClassId> {
        let by_counter = &mut self.parked.by_counter;
        let counters = counters.unwrap_or_else(|| by_counter.keys().copied().collect());
        let awaiting = counters.iter().filter_map(|counter| by_counter.remove(counter)).flatten();
        awaiting
            .filter(|id| self.classes.get(id.0).is_some_and(|class| class.blocked_on.is_some()))
            .collect()
    }

    pub fn take_changes(&mut self) -> PendingChanges {
        std::mem::take(&mut self.parked.changes)
    }

    pub fn has_changed_holders(&self) -> bool {
        !self.parked.changes.holders.is_empty()
    }
}
