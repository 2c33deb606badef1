//! The parked classes in fair order, with what each part of that order [needs](Needs).
//!
//! Each queue has a tree of its children and one of its chains, and each chain one of its classes. A search
//! for the first class that could do something goes down all three, and passes over the rest.

use std::borrow::Cow;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::guarantee_left::GuaranteeLeft;
use super::needs::Needs;
use super::{AdmissionTerms, ClassId, Place};
use crate::model::{QueueId, Time};
use crate::partition::state::accounting::{AccountId, Accounting, ChainId};
use crate::partition::state::summary_tree::{Summary, SummaryTree};
use crate::policy::app_order::UserRank;
use crate::policy::queue_order::QueueRank;

/// The classes that are charged to the same accounts.
#[derive(Clone, Debug)]
pub(in crate::partition) struct ChainBacklog {
    pub leaf: QueueId,
    /// Those of its accounts that are not a queue's own.
    pub limits: SmallVec<[AccountId; 2]>,
    /// Their places lack the rank of their user.
    pub classes: SummaryTree<(Place, ClassId), Needs>,
    user: UserRank,
    denied: Option<Denied>,
    filed: Option<Place>,
}

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct QueueBacklog {
    pub chains: SummaryTree<(Place, ChainId), Needs>,
    /// Each under the best rank that any of its classes would give it.
    pub children: SummaryTree<(QueueRank, QueueId), Needs>,
    /// Of its own chains.
    denied: Option<Denied>,
    /// Its parent, and its rank there.
    filed: Option<(QueueId, QueueRank)>,
    /// Counts the changes here and below.
    pub version: u64,
}

/// What a chain's limits, or a leaf's own maximum, keep from starting. Searches pass over that until one
/// of those accounts changes, however many such users or queues there are.
#[derive(Clone, Debug)]
pub(in crate::partition) struct Denied {
    /// Of the other classes, if there are any.
    pub admitted: Option<Box<Needs>>,
    /// Whether a victim could free that quota.
    pub may_evict: bool,
}

impl Denied {
    fn apply(&self, needs: &mut Needs) {
        needs.deny(self.admitted.as_deref(), self.may_evict);
    }
}

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct Backlog {
    chains: FxHashMap<ChainId, ChainBacklog>,
    chains_by_limit: FxHashMap<AccountId, FxHashSet<ChainId>>,
    /// By queue id.
    queues: Vec<QueueBacklog>,
    stale_chains: FxHashSet<ChainId>,
    stale_queues: FxHashSet<QueueId>,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.chains.is_empty()
    }

    pub fn chain(&self, id: ChainId) -> Option<&ChainBacklog> {
        self.chains.get(&id)
    }

    pub fn queue(&self, id: QueueId) -> Option<&QueueBacklog> {
        self.queues.get(id.index())
    }

    /// The chains with parked classes that a user's, group's or namespace's account counts.
    pub fn chains_under(&self, limit: AccountId) -> Option<&FxHashSet<ChainId>> {
        self.chains_by_limit.get(&limit)
    }

    pub(super) fn insert(
        &mut self,
        accounting: &Accounting,
        (terms, user): (AdmissionTerms, UserRank),
        id: ClassId,
        needs: Needs,
    ) {
        let chain = self.chains.entry(terms.chain).or_insert_with(|| {
            let limits: SmallVec<_> = accounting.accounts().limits_of(terms.chain).collect();
            for &limit in &limits {
                self.chains_by_limit.entry(limit).or_default().insert(terms.chain);
            }
            ChainBacklog {
                leaf: terms.leaf,
                limits,
                classes: SummaryTree::default(),
                user,
                denied: None,
                filed: None,
            }
        });
        chain.classes.replace(None, Some(((needs.first, id), needs)));
        chain.denied = None;
        self.stale_chains.insert(terms.chain);
        self.queue_mut(terms.leaf).denied = None;
    }

    pub(super) fn remove(&mut self, chain_id: ChainId, place: Place, id: ClassId) {
        let chain = self.chains.get_mut(&chain_id).expect("the class was filed");
        chain.classes.replace(Some((place, id)), None);
        if chain.classes.summary().is_some() {
            self.stale_chains.insert(chain_id);
            return;
        }
        // At once, since the ids of the chain and its accounts may soon stand for others.
        let chain = self.chains.remove(&chain_id).expect("it was just found");
        for limit in chain.limits {
            let chains = self.chains_by_limit.get_mut(&limit).expect("the chain was listed");
            chains.remove(&chain_id);
            if chains.is_empty() {
                self.chains_by_limit.remove(&limit);
            }
        }
        self.stale_chains.remove(&chain_id);
        self.queue_mut(chain.leaf).chains.replace(chain.filed.map(|place| (place, chain_id)), None);
        self.stale_queues.insert(chain.leaf);
    }

    /// Returns the user's chains.
    pub(super) fn set_user_rank(
        &mut self,
        user: AccountId,
        rank: UserRank,
    ) -> impl Iterator<Item = ChainId> {
        let chains = self.chains_by_limit.get(&user).into_iter().flatten();
        for id in chains.clone() {
            self.chains.get_mut(id).expect("the chain is listed").user = rank;
            self.stale_chains.insert(*id);
        }
        chains.copied()
    }

    pub fn deny_chain(&mut self, id: ChainId, denied: Denied) {
        if let Some(chain) = self.chains.get_mut(&id) {
            chain.denied = Some(denied);
            self.stale_chains.insert(id);
        }
    }

    pub fn deny_leaf(&mut self, id: QueueId, denied: Denied) {
        self.queue_mut(id).denied = Some(denied);
        self.stale_queues.insert(id);
    }

    /// Lets searches see again what the leaf's own maximum may have denied.
    pub fn admit_in(&mut self, id: QueueId) {
        if self.queues.get_mut(id.index()).is_some_and(|queue| queue.denied.take().is_some()) {
            self.stale_queues.insert(id);
        }
    }

    /// The same for a limit.
    pub fn admit_under(&mut self, limit: AccountId) {
        for id in self.chains_by_limit.get(&limit).into_iter().flatten() {
            let chain = self.chains.get_mut(id).expect("the chain is listed");
            if chain.denied.take().is_some() {
                self.stale_chains.insert(*id);
                self.queues[chain.leaf.index()].denied = None;
            }
        }
    }

    /// Its rank, its use or its right to hold has changed.
    pub fn note_change(&mut self, queue: QueueId) {
        self.stale_queues.insert(queue);
    }

    pub fn note_all_changed(&mut self) {
        let filed = (0..).map(QueueId).zip(&self.queues).filter(|(_, queue)| queue.filed.is_some());
        self.stale_queues.extend(filed.map(|(id, _)| id));
    }

    /// Carries every change up to root. Searches need that.
    pub fn catch_up(&mut self, accounting: &Accounting, now: Time) {
        for id in std::mem::take(&mut self.stale_chains) {
            let chain = self.chains.get_mut(&id).expect("an empty chain is not stale");
            let mut needs =
                chain.ranked(chain.classes.summary().expect("no chain is empty")).into_owned();
            chain.denied.iter().for_each(|denied| denied.apply(&mut needs));
            let old = chain.filed.replace(needs.first).map(|place| (place, id));
            self.queues[chain.leaf.index()].chains.replace(old, Some(((needs.first, id), needs)));
            self.stale_queues.insert(chain.leaf);
        }
        for id in std::mem::take(&mut self.stale_queues) {
            self.refile(accounting, id, now);
        }
    }

    /// A queue that would be filed under another rank than it has, once the `changed` ones have been filed again.
    pub fn misranked(
        &self,
        accounting: &Accounting,
        changed: impl Iterator<Item = QueueId>,
    ) -> Option<QueueId> {
        let tree = accounting.tree();
        let stale = self.stale_chains.iter().map(|id| self.chains[id].leaf);
        let due = changed.chain(stale).chain(self.stale_queues.iter().copied());
        let filed_in = |&id: &QueueId| self.queue(id)?.filed.map(|(parent, _)| parent);
        let above = |id: &QueueId| if tree.contains(*id) { tree[*id].parent } else { filed_in(id) };
        let due: FxHashSet<_> = due.flat_map(|id| std::iter::successors(Some(id), above)).collect();
        (0..).map(QueueId).zip(&self.queues).find_map(|(id, queue)| {
            let (_, rank) = queue.filed.filter(|_| !due.contains(&id))?;
            (rank != self.best_rank(accounting, id)).then_some(id)
        })
    }

    /// The rank of a queue that has a pending task, if its parked class of the highest priority were next.
    pub fn best_rank(&self, accounting: &Accounting, id: QueueId) -> QueueRank {
        let (tree, rank) = (accounting.tree(), accounting.queue_rank(id));
        if !tree.shares_with_siblings(id) {
            return rank;
        }
        let highest = self.queue(id).and_then(|queue| match queue.chains.summary() {
            Some(own) => Some(tree.ranked_priority(id, own.first.0.priority())),
            None => queue.children.first_key().map(|(first, _)| first.priority_for_parent()),
        });
        rank.with_request_priority(highest.unwrap_or(i32::MIN))
    }

    /// Files the queue in its parent, and so on up.
    fn refile(&mut self, accounting: &Accounting, id: QueueId, now: Time) {
        let tree = accounting.tree();
        let parent = tree.contains(id).then(|| tree[id].parent).flatten();
        // With no app waiting it has no rank, and a child that is still filed here is about to be taken out.
        let is_waiting = parent.is_some() && !tree[id].waiting.is_empty();
        let needs = is_waiting.then(|| self.needs_of(accounting, id, now)).flatten();
        let new = needs.map(|needs| ((self.best_rank(accounting, id), id), needs));
        let filed = parent.zip(new).map(|(parent, ((rank, _), _))| (parent, rank));
        self.queue_mut(id).version += 1;
        let mut old = std::mem::replace(&mut self.queue_mut(id).filed, filed);
        // The queue may have been removed, and its id be another's by now.
        if let Some((above, rank)) = old.take_if(|(above, _)| Some(*above) != parent) {
            self.queue_mut(above).children.replace(Some((rank, id)), None);
            self.refile(accounting, above, now);
        }
        if let Some(parent) = parent {
            self.queue_mut(parent).children.replace(old.map(|(_, rank)| (rank, id)), new);
            self.refile(accounting, parent, now);
        }
    }

    /// Of the classes in the queue and below it.
    pub fn needs_of(&self, accounting: &Accounting, id: QueueId, now: Time) -> Option<Needs> {
        let (queue, tree) = (self.queue(id)?, accounting.tree());
        let own = queue.chains.summary().copied().map(|mut needs| {
            queue.denied.iter().for_each(|denied| denied.apply(&mut needs));
            if now < tree[id].no_holds_until {
                needs.forbid_holds();
            }
            let priority = needs.first.0.priority();
            needs.may.outrank = tree.outranks_in_leaf(id, priority, needs.may.start_a_gang);
            needs.may.outrank_below = tree.preemption_scope(id).map(|_| priority);
            needs
        });
        let mut needs = match (own, queue.children.summary()) {
            (Some(mut own), Some(below)) => {
                own.merge(below);
                own
            }
            (own, below) => own.or(below.copied())?,
        };
        if let Some(left) = GuaranteeLeft::of(accounting, id) {
            needs.may.claim_guarantee |= left.may_cover(&needs);
            needs.may.add_reclaim(left.passed_by(&needs));
        }
        Some(needs)
    }

    fn queue_mut(&mut self, id: QueueId) -> &mut QueueBacklog {
        if self.queues.len() <= id.index() {
            self.queues.resize_with(id.index() + 1, QueueBacklog::default);
        }
        &mut self.queues[id.index()]
    }
}

impl QueueBacklog {
    pub fn denied(&self) -> Option<&Denied> {
        self.denied.as_ref()
    }
}

impl ChainBacklog {
    /// Gives a place among its classes the rank of their user.
    pub fn in_leaf(&self, (rank, task): Place) -> Place {
        (rank.with_user(self.user), task)
    }

    /// The same for the needs of some of its classes.
    pub fn ranked<'a>(&self, needs: &'a Needs) -> Cow<'a, Needs> {
        if self.user == UserRank::default() {
            return Cow::Borrowed(needs);
        }
        Cow::Owned(Needs { first: self.in_leaf(needs.first), ..*needs })
    }

    pub fn denied(&self) -> Option<&Denied> {
        self.denied.as_ref()
    }
}
