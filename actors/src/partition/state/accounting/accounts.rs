//! The maximums, and what counts towards each: an account for every queue, for every user and group
//! that a queue's limits bind, and for every namespace that has an open app. Each user of a `fair` leaf has one
//! too, with no maximum.

use std::collections::HashMap;
use std::ops::{Index, Range};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;
use smallvec::SmallVec;

use super::budgets::AccountBudget;
use super::meters::{MeterId, Meters};
use super::{AccountingChanges, QueueTree};
use crate::model::{
    Allocation, App, AppId, AppOrder, Budget, CoOwners, Demand, Identity, LimitName, Loans,
    NamespaceQuota, QueueConfig, QueueId, Quota, ResourceId, Resources, RunningTaskId, Scope, Time,
};
use crate::policy::limits;
use crate::policy::meter::Decayed;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::partition) struct AccountId(usize);

/// Stands for the apps that are charged to the same accounts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::partition) struct ChainId(usize);

#[derive(Clone, Debug)]
pub(in crate::partition) struct QuotaAccount {
    pub name: LimitName,
    /// It counts only tasks of this queue and of those below it.
    pub queue: QueueId,
    quota: Quota,
    /// Never above `i64::MAX`, so no charge that passes it can overflow.
    pub max: Resources,
    pub max_apps: Option<u32>,
    pub used: Resources,
    /// The part of `used` that has been told to stop.
    pub leaving: Resources,
    /// Those that are charged for a task.
    pub apps: u32,
    /// None of the above counts these.
    pub loans: Loans,
    /// The apps that have only opportunistic tasks.
    pub borrowers: u32,
    /// If it may have a maximum, its guaranteed tasks that have a time limit.
    pub timed: FxHashSet<RunningTaskId>,
    /// The part of `used` that waits for victims to leave.
    pub(super) nominated: Resources,
    pub(super) budget: Option<Box<AccountBudget>>,
    /// For a queue, a user of a `fair` leaf, and whoever has a budget.
    pub(super) meter: Option<MeterId>,
    pub(super) past_share: f32,
    /// Whether it is only for the share of a user, whose apps in the leaf itself it counts.
    pub is_for_share: bool,
}

/// What an account is opened with.
#[derive(Default)]
struct Terms<'a> {
    max: Option<&'a Quota>,
    max_apps: Option<u32>,
    budget: Option<&'a Budget>,
    is_for_share: bool,
}

impl QuotaAccount {
    fn new(name: LimitName, queue: QueueId, terms: Terms, capacity: &Resources) -> Self {
        let (used, leaving, loans, borrowers) = Default::default();
        let mut account = Self {
            name,
            queue,
            quota: terms.max.cloned().unwrap_or_default(),
            max: Resources::UNLIMITED,
            max_apps: terms.max_apps,
            used,
            leaving,
            apps: 0,
            loans,
            borrowers,
            timed: FxHashSet::default(),
            nominated: Resources::ZERO,
            budget: terms.budget.map(AccountBudget::new),
            meter: None,
            past_share: 0.0,
            is_for_share: terms.is_for_share,
        };
        account.resolve(capacity);
        account
    }

    /// Below zero where the maximum has been lowered, or a nomination is charged ahead of its victims' ends.
    pub fn headroom(&self, resource: ResourceId) -> i64 {
        self.max[resource] - self.used[resource]
    }

    pub fn headrooms(&self) -> Resources {
        self.max.saturating_sub(&self.used)
    }

    /// A budget counts as one.
    pub fn has_maximum(&self) -> bool {
        self.max_apps.is_some() || self.quota.bounds().next().is_some() || self.has_budget()
    }

    /// A namespace's account can be given one at any time.
    pub(super) fn may_have_maximum(&self) -> bool {
        self.has_maximum() || matches!(self.name.scope, Scope::Namespace(_))
    }

    pub fn has_budget(&self) -> bool {
        self.budget.is_some()
    }

    /// Whether its maximum lists something that the demand asks for.
    pub fn bounds(&self, demand: &Demand) -> bool {
        self.quota.bounds().any(|(resource, _)| demand.resources()[resource] > 0)
    }

    fn resolve(&mut self, capacity: &Resources) {
        let bound = |max: Resources, (resource, amount)| max.with(resource, amount);
        self.max = self.quota.resolve(capacity).fold(Resources::UNLIMITED, bound);
    }
}

/// A queue, the position of one of its limits, and whom that counts.
type LimitKey = (QueueId, usize, Scope);

/// In place of a position, for a user's share.
const SHARE: usize = usize::MAX;

fn namespace_limit(namespace: &Arc<str>) -> LimitKey {
    (QueueId::ROOT, 0, Scope::Namespace(Arc::clone(namespace)))
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct ChainKey {
    leaf: QueueId,
    /// The owner and the co-owners. Empty unless a limit or the order could tell users apart.
    users: SmallVec<[Arc<Identity>; 1]>,
    /// Even one with no quota has an account, so that gaining one changes no chain.
    namespace: Option<Arc<str>>,
}

#[derive(Clone, Debug)]
struct QuotaChain {
    key: ChainKey,
    /// From the leaf up.
    accounts: SmallVec<[AccountId; 4]>,
    limits: Vec<LimitKey>,
    /// The owner's account, in a `fair` leaf.
    user: Option<AccountId>,
    has_budget: bool,
    apps: usize,
    /// Whether it is among the [`AccountingChanges`], and whether its meters have been told of a change.
    is_changed: bool,
    is_unmetered: bool,
}

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct QuotaAccounts {
    accounts: Slab<QuotaAccount>,
    /// Each with the number of chains that use it.
    limits: HashMap<LimitKey, (AccountId, usize)>,
    chains: Slab<QuotaChain>,
    chain_ids: HashMap<ChainKey, ChainId>,
    namespace_quotas: HashMap<Arc<str>, NamespaceQuota>,
    co_owners: FxHashMap<AppId, CoOwners>,
    changes: AccountingChanges,
    meters: Meters,
    unmetered: Vec<ChainId>,
    /// Whether any account has had one since they were last cleared.
    has_any_budget: bool,
}

impl QuotaAccounts {
    /// Removes every account and chain, and keeps the namespaces' quotas, the apps' co-owners and the meters.
    pub(super) fn clear(&mut self) {
        for id in self.accounts.iter().map(|(id, _)| AccountId(id)).collect::<Vec<_>>() {
            self.close(id);
        }
        let meters = std::mem::take(&mut self.meters);
        let namespace_quotas = std::mem::take(&mut self.namespace_quotas);
        let co_owners = std::mem::take(&mut self.co_owners);
        *self = Self { namespace_quotas, co_owners, meters, ..Self::default() };
    }

    /// Returns whether that changes which limits apply to the app.
    pub(super) fn set_co_owners(&mut self, tree: &QueueTree, app: &App, users: CoOwners) -> bool {
        let before = self.limits_on(tree, app);
        if users.is_empty() {
            self.co_owners.remove(&app.id);
        } else {
            self.co_owners.insert(app.id, users);
        }
        self.limits_on(tree, app) != before
    }

    pub fn co_owners(&self) -> &FxHashMap<AppId, CoOwners> {
        &self.co_owners
    }

    fn users_of(&self, app: &App) -> SmallVec<[Arc<Identity>; 1]> {
        let co_owners = self.co_owners.get(&app.id).into_iter().flatten();
        [&app.request.owner].into_iter().chain(co_owners).cloned().collect()
    }

    fn limits_on(&self, tree: &QueueTree, app: &App) -> FxHashSet<LimitKey> {
        let (users, mut keys) = (self.users_of(app), FxHashSet::default());
        for queue in tree.path(app.queue_id) {
            let applying = limits::applying_to_any(&tree[queue].config.limits, &users);
            keys.extend(applying.into_iter().map(|(position, scope)| (queue, position, scope)));
        }
        keys
    }

    /// Returns the namespace's account, if it has one and that has changed.
    pub(super) fn set_namespace_quota(
        &mut self,
        namespace: Arc<str>,
        quota: NamespaceQuota,
        capacity: &Resources,
    ) -> Option<AccountId> {
        let (key, maximums) = (namespace_limit(&namespace), (quota.max.clone(), quota.max_apps));
        if quota == NamespaceQuota::default() {
            self.namespace_quotas.remove(&namespace);
        } else {
            self.namespace_quotas.insert(namespace, quota);
        }
        let &(id, _) = self.limits.get(&key)?;
        let account = &mut self.accounts[id.0];
        if (&account.quota, account.max_apps) == (&maximums.0, maximums.1) {
            return None;
        }
        (account.quota, account.max_apps) = maximums;
        account.resolve(capacity);
        self.changes.accounts.push(id);
        Some(id)
    }

    pub(super) fn add_for_queue(
        &mut self,
        id: QueueId,
        queue: &QueueConfig,
        capacity: &Resources,
    ) -> AccountId {
        let name = LimitName { queue: queue.path.clone(), scope: Scope::Queue };
        let (max, max_apps, budget) = (Some(&queue.max), queue.max_apps, queue.budget.as_ref());
        self.open(QuotaAccount::new(
            name,
            id,
            Terms { max, max_apps, budget, is_for_share: false },
            capacity,
        ))
    }

    fn open(&mut self, mut account: QuotaAccount) -> AccountId {
        let id = AccountId(self.accounts.vacant_key());
        if account.name.scope == Scope::Queue || account.is_for_share || account.has_budget() {
            let meter = self.meters.attach(&account.name, id);
            account.meter = Some(meter);
            account.past_share = self.meters.past_share(meter, &self.meters.capacity());
        }
        self.has_any_budget |= account.has_budget();
        self.accounts.insert(account);
        id
    }

    pub(super) fn close(&mut self, id: AccountId) {
        if let Some(meter) = self.accounts.remove(id.0).meter {
            self.meters.detach(meter, id);
        }
    }

    pub(super) fn resolve(&mut self, capacity: &Resources) {
        self.changes.all_queues = true;
        for (id, account) in &mut self.accounts {
            let before = account.max;
            account.resolve(capacity);
            self.changes.accounts.extend((account.max != before).then_some(AccountId(id)));
        }
    }

    /// Finds the accounts of an app, which keeps them until it is unregistered.
    pub(super) fn register(
        &mut self,
        tree: &QueueTree,
        app: &App,
        capacity: &Resources,
    ) -> ChainId {
        let limited = tree.path(app.queue_id).any(|queue| !tree[queue].config.limits.is_empty());
        let is_fair = tree.order(app.queue_id) == AppOrder::Fair;
        let users = if limited || is_fair { self.users_of(app) } else { SmallVec::new() };
        let key = ChainKey {
            leaf: app.queue_id,
            users,
            namespace: app.request.namespace().map(Arc::from),
        };
        let known = self.chain_ids.get(&key).copied();
        let id = known.unwrap_or_else(|| self.add_chain(key, tree, capacity));
        self.chains[id.0].apps += 1;
        id
    }

    fn add_chain(&mut self, key: ChainKey, tree: &QueueTree, capacity: &Resources) -> ChainId {
        let (mut accounts, mut keys) = (SmallVec::<[AccountId; 4]>::new(), Vec::new());
        let namespace = key.namespace.clone().map(|name| {
            let quota = self.namespace_quotas.get(&name).cloned().unwrap_or_default();
            (name, quota)
        });
        let mut limit_account = |key: LimitKey, terms: Terms| {
            let (account, chains) = self.limits.get(&key).copied().unwrap_or_else(|| {
                let (queue, _, scope) = key.clone();
                let name = LimitName { queue: tree[queue].config.path.clone(), scope };
                (self.open(QuotaAccount::new(name, queue, terms, capacity)), 0)
            });
            self.limits.insert(key.clone(), (account, chains + 1));
            keys.push(key);
            account
        };
        for queue in tree.path(key.leaf) {
            let limits = &tree[queue].config.limits;
            accounts.push(tree[queue].account);
            for (position, scope) in limits::applying_to_any(limits, &key.users) {
                let limit = &limits[position];
                let (max, max_apps, budget) =
                    (Some(&limit.max), limit.max_apps, limit.budget.as_ref());
                let terms = Terms { max, max_apps, budget, is_for_share: false };
                accounts.push(limit_account((queue, position, scope), terms));
            }
        }
        if let Some((namespace, quota)) = &namespace {
            let terms =
                Terms { max: Some(&quota.max), max_apps: quota.max_apps, ..Terms::default() };
            accounts.push(limit_account(namespace_limit(namespace), terms));
        }
        let user = (tree.order(key.leaf) == AppOrder::Fair).then(|| {
            let scope = Scope::User(key.users[0].user.clone());
            limit_account(
                (key.leaf, SHARE, scope),
                Terms { is_for_share: true, ..Terms::default() },
            )
        });
        accounts.extend(user);
        let chain = QuotaChain {
            key: key.clone(),
            has_budget: accounts.iter().any(|&account| self[account].has_budget()),
            accounts,
            limits: keys,
            user,
            apps: 0,
            is_changed: false,
            is_unmetered: false,
        };
        let id = ChainId(self.chains.insert(chain));
        self.chain_ids.insert(key, id);
        id
    }

    pub(super) fn unregister(&mut self, id: ChainId) {
        self.chains[id.0].apps -= 1;
        if self.chains[id.0].apps > 0 {
            return;
        }
        let chain = self.chains.remove(id.0);
        self.chain_ids.remove(&chain.key);
        for key in chain.limits {
            let (account, chains) = self.limits.get_mut(&key).expect("the chain uses the limit");
            *chains -= 1;
            if *chains == 0 {
                let account = *account;
                self.limits.remove(&key);
                self.close(account);
            }
        }
    }

    /// From the leaf up.
    pub fn of(&self, chain: ChainId) -> impl Iterator<Item = (AccountId, &QuotaAccount)> {
        self.chains[chain.0].accounts.iter().map(|&id| (id, &self[id]))
    }

    pub fn get(&self, id: AccountId) -> Option<&QuotaAccount> {
        self.accounts.get(id.0)
    }

    /// The chain's accounts that have a maximum, if there still is such a chain.
    pub fn maximums_of(&self, chain: ChainId) -> impl Iterator<Item = AccountId> {
        let accounts = self.chains.get(chain.0).into_iter().flat_map(|chain| &chain.accounts);
        accounts.copied().filter(|&id| self[id].has_maximum())
    }

    /// The chain's accounts for its user, groups and namespace.
    pub fn limits_of(&self, chain: ChainId) -> impl Iterator<Item = AccountId> {
        self.of(chain).filter(|(_, account)| account.name.scope != Scope::Queue).map(|(id, _)| id)
    }

    pub fn charges(&self, chain: ChainId, account: AccountId) -> bool {
        self.chains[chain.0].accounts.contains(&account)
    }

    /// Whether any of the chain's accounts bounds the number of apps.
    pub fn counts_apps(&self, chain: ChainId) -> bool {
        self.of(chain).any(|(_, account)| account.max_apps.is_some())
    }

    pub fn has_budget(&self, chain: ChainId) -> bool {
        self.chains[chain.0].has_budget
    }

    #[inline]
    pub fn has_any_budget(&self) -> bool {
        self.has_any_budget
    }

    /// The account of the chain's user, in a `fair` leaf.
    pub fn user_of(&self, chain: ChainId) -> Option<AccountId> {
        self.chains[chain.0].user
    }

    #[inline]
    pub(super) fn update(&mut self, id: ChainId, mut change: impl FnMut(&mut QuotaAccount)) {
        let chain = &self.chains[id.0];
        chain.accounts.iter().for_each(|id| change(&mut self.accounts[id.0]));
        if !chain.is_changed {
            self.note_change(id);
        }
        if !self.chains[id.0].is_unmetered {
            self.note_unmetered(id);
        }
    }

    fn note_unmetered(&mut self, id: ChainId) {
        let chain = &mut self.chains[id.0];
        chain.is_unmetered = true;
        self.unmetered.push(id);
        for meter in chain.accounts.iter().filter_map(|id| self.accounts[id.0].meter) {
            self.meters.note_change(meter);
        }
    }

    pub fn meters(&self) -> &Meters {
        &self.meters
    }

    pub(super) fn meters_mut(&mut self) -> &mut Meters {
        &mut self.meters
    }

    pub(super) fn catch_up_meters(&mut self) {
        for id in self.unmetered.drain(..) {
            self.chains.get_mut(id.0).into_iter().for_each(|chain| chain.is_unmetered = false);
        }
        self.meters.catch_up(|id| {
            let account = &self.accounts[id.0];
            (account.used.saturating_sub(&account.nominated), account.loans.used)
        });
    }

    pub(super) fn backdate(&mut self, chain: ChainId, task: &Allocation, since: Time) {
        let accounts = self.chains[chain.0].accounts.iter();
        let mut meters: SmallVec<[_; 4]> = SmallVec::new();
        for meter in accounts.filter_map(|id| self.accounts[id.0].meter) {
            // Two limits may name the same user.
            if !meters.contains(&meter) {
                meters.push(meter);
                let amounts = task.shape.demand.resources();
                self.meters.backdate(meter, amounts, task.is_opportunistic(), since);
            }
        }
    }

    /// For a queue or a user of a `fair` leaf.
    pub(super) fn refresh_past_share(&mut self, id: AccountId, capacity: &Decayed) {
        let account = &mut self.accounts[id.0];
        let share = account.meter.map_or(0.0, |meter| self.meters.past_share(meter, capacity));
        if std::mem::replace(&mut account.past_share, share) != share && !account.is_for_share {
            self.changes.leaves.push(account.queue);
        }
    }

    /// Has whatever a budget has denied be tried again.
    pub(super) fn note_renewal(&mut self) {
        let renewed = self.accounts.iter().filter(|(_, account)| account.has_budget());
        self.changes.accounts.extend(renewed.map(|(id, _)| AccountId(id)));
    }

    fn note_change(&mut self, id: ChainId) {
        let chain = &mut self.chains[id.0];
        chain.is_changed = true;
        self.changes.chains.push(id);
        self.changes.leaves.push(chain.key.leaf);
        self.changes
            .accounts
            .extend(chain.accounts.iter().filter(|id| self.accounts[id.0].has_maximum()));
    }

    pub(super) fn changes(&self) -> &AccountingChanges {
        &self.changes
    }

    pub(super) fn take_changes(&mut self) -> AccountingChanges {
        for id in self.changes.chains.drain(..) {
            self.chains.get_mut(id.0).into_iter().for_each(|chain| chain.is_changed = false);
        }
        std::mem::take(&mut self.changes)
    }

    /// Above every position.
    pub fn bound(&self) -> usize {
        self.accounts.capacity()
    }

    pub fn at(&self, positions: Range<usize>) -> impl Iterator<Item = &QuotaAccount> {
        positions.filter_map(|position| self.accounts.get(position))
    }

    pub fn iter(&self) -> impl Iterator<Item = &QuotaAccount> {
        self.accounts.iter().map(|(_, account)| account)
    }
}

impl Index<AccountId> for QuotaAccounts {
    type Output = QuotaAccount;

    fn index(&self, id: AccountId) -> &QuotaAccount {
        &self.accounts[id.0]
    }
}
