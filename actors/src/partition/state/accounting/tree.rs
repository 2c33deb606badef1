//! The queue tree: what each queue is entitled to, and which apps wait in it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::guarantees::{Among, DeviceTasks};
use super::{AccountId, QuotaAccounts};
use crate::model::{
    App, AppId, AppOrder, Contention, Demand, QueueConfig, QueueId, QueuePath, ReplicaSpread,
    ResourceSet, Resources, Time,
};
use crate::policy::guarantee::{Guarantee, UsableCapacity};
use crate::policy::queue_order::{Entitlement, QueueRank};

#[derive(Clone, Debug)]
pub(in crate::partition) struct QueueState {
    pub config: Arc<QueueConfig>,
    pub parent: Option<QueueId>,
    pub children: u32,
    pub entitlement: Entitlement,
    pub account: AccountId,
    /// The apps here and below with a pending task. Root has no sibling, so it keeps none.
    pub waiting: BTreeSet<AppId>,
    /// How many of its own apps of each priority are charged for a task.
    pub priorities: BTreeMap<i32, i32>,
    /// The same for those of them with a gang that may run more than its minimum.
    elastic_priorities: BTreeMap<i32, i32>,
    /// The highest queue of those that it shares priorities with, if it shares them.
    pub priority_scope: Option<QueueId>,
    /// As `priorities`, for all the queues whose `priority_scope` it is.
    scope_priorities: BTreeMap<i32, i32>,
    /// Here and below.
    pub(super) device_tasks: DeviceTasks,
    /// None of its own requests holds before this, because one's hold has lapsed.
    pub no_holds_until: Time,
    /// When its past share is out of date.
    pub(super) share_due: Time,
}

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct QueueTree {
    queues: Vec<Option<QueueState>>,
    by_path: HashMap<QueuePath, QueueId>,
    /// The sum of every queue's `scope_priorities`.
    shared_priorities: BTreeMap<i32, i32>,
    /// Whether a queue has ever had one.
    has_min_runtime: bool,
    /// The queues in which an app has begun or ceased to wait, or whose guarantee has changed, since that was last taken.
    pub(super) changed: FxHashSet<QueueId>,
    pub(super) device_kinds: ResourceSet,
    usable: UsableCapacity,
    /// At least what any guarantee lists or brings.
    guaranteed_resources: ResourceSet,
    /// Counts the changes to that, and to the amounts of the guarantees.
    guarantees_version: u64,
}

impl QueueTree {
    /// Adds a queue, or changes one after its parent. If more than its guarantee has changed, the accounts must
    /// be installed anew. Returns whether its guarantee has a resource that no other had.
    pub(super) fn configure(
        &mut self,
        id: QueueId,
        parent: Option<QueueId>,
        config: Arc<QueueConfig>,
        accounts: &mut QuotaAccounts,
        capacity: &Resources,
    ) -> bool {
        if self.queues.len() <= id.index() {
            self.queues.resize_with(id.index() + 1, || None);
        }
        self.has_min_runtime |= config.min_runtime.is_some();
        let guarantee = Guarantee::new(&config.guaranteed, &self.usable, self.device_kinds);
        let has_new_resource = self.note_resources_of(&guarantee);
        let entitlement = Entitlement::new(&config, guarantee);
        let above = parent.and_then(|parent| self[parent].priority_scope);
        let shares = config.share_priorities.unwrap_or(above.is_some());
        let priority_scope = shares.then_some(above.unwrap_or(id));
        if let Some(state) = &mut self.queues[id.index()] {
            if state.entitlement.guarantee != entitlement.guarantee {
                self.changed.insert(id);
                self.guarantees_version += 1;
            }
            (state.config, state.entitlement) = (config, entitlement);
            state.priority_scope = priority_scope;
            return has_new_resource;
        }
        self.by_path.insert(config.path.clone(), id);
        let account = accounts.add_for_queue(id, &config, capacity);
        parent.inspect(|&parent| self[parent].children += 1);
        // A queue's own apps rank differently once it has a child.
        self.changed.extend(parent.filter(|&parent| self[parent].children == 1));
        let (waiting, priorities, elastic_priorities, device_tasks, no_holds_until) =
            Default::default();
        self.queues[id.index()] = Some(QueueState {
            config,
            parent,
            children: 0,
            entitlement,
            account,
            waiting,
            priorities,
            elastic_priorities,
            priority_scope,
            scope_priorities: BTreeMap::new(),
            device_tasks,
            no_holds_until,
            share_due: Time::ZERO,
        });
        has_new_resource
    }

    fn note_resources_of(&mut self, guarantee: &Guarantee) -> bool {
        let all = self.guaranteed_resources.union(guarantee.listed).union(guarantee.brought);
        let is_new = std::mem::replace(&mut self.guaranteed_resources, all) != all;
        self.guarantees_version += u64::from(is_new);
        is_new
    }

    pub(super) fn find(&self, path: &QueuePath) -> Option<&QueueState> {
        self.by_path.get(path).map(|&id| &self[id])
    }

    pub(super) fn remove(&mut self, id: QueueId, accounts: &mut QuotaAccounts) {
        let state = self.queues[id.index()].take().expect("the queue exists");
        accounts.close(state.account);
        // A successor of the same path may have come first.
        if self.by_path.get(&state.config.path) == Some(&id) {
            self.by_path.remove(&state.config.path);
        }
        // A change that is noted for the queue itself no longer leads to its ancestors.
        self.changed.extend(state.parent);
        if let Some(parent) = state.parent.and_then(|parent| self.queues[parent.index()].as_mut()) {
            parent.children -= 1;
        }
    }

    pub(super) fn install_accounts(&mut self, accounts: &mut QuotaAccounts, capacity: &Resources) {
        for (id, state) in (0..).map(QueueId).zip(&mut self.queues) {
            let Some(state) = state else { continue };
            state.account = accounts.add_for_queue(id, &state.config, capacity);
        }
    }

    /// After queues may have begun or ceased to share priorities.
    pub(super) fn recount_shared_priorities(&mut self) {
        self.shared_priorities.clear();
        let mut counts = Vec::new();
        for state in self.queues.iter_mut().flatten() {
            state.scope_priorities.clear();
            if let Some(scope) = state.priority_scope {
                counts.extend(
                    state.priorities.iter().map(|(&priority, &apps)| (scope, priority, apps)),
                );
            }
        }
        for (scope, priority, apps) in counts {
            self.count_shared(scope, priority, apps);
        }
    }

    /// Returns whether any has changed.
    pub(super) fn resolve_guarantees(&mut self, usable: &UsableCapacity) -> bool {
        let (version, before) =
            (self.guarantees_version, std::mem::take(&mut self.guaranteed_resources));
        self.usable.clone_from(usable);
        for (id, state) in (0..).map(QueueId).zip(&mut self.queues) {
            let Some(state) =
                state.as_mut().filter(|state| !state.entitlement.guarantee.listed.is_empty())
            else {
                continue;
            };
            let guarantee = Guarantee::new(&state.config.guaranteed, usable, self.device_kinds);
            self.guaranteed_resources =
                self.guaranteed_resources.union(guarantee.listed).union(guarantee.brought);
            if state.entitlement.guarantee != guarantee {
                state.entitlement.guarantee = guarantee;
                self.changed.insert(id);
                self.guarantees_version += 1;
            }
        }
        self.guarantees_version += u64::from(self.guaranteed_resources != before);
        self.guarantees_version != version
    }

    pub fn guaranteed_resources(&self) -> ResourceSet {
        self.guaranteed_resources
    }

    pub fn guarantees_version(&self) -> u64 {
        self.guarantees_version
    }

    pub fn device_kinds(&self) -> ResourceSet {
        self.device_kinds
    }

    pub fn queues(&self) -> impl Iterator<Item = (QueueId, &QueueState)> {
        (0..).map(QueueId).zip(&self.queues).filter_map(|(id, state)| Some((id, state.as_ref()?)))
    }

    /// Every id is below this.
    pub fn id_bound(&self) -> usize {
        self.queues.len()
    }

    pub fn contains(&self, queue: QueueId) -> bool {
        self.queues.get(queue.index()).is_some_and(Option::is_some)
    }

    /// The queue and its ancestors.
    pub fn path(&self, queue: QueueId) -> impl Iterator<Item = QueueId> {
        std::iter::successors(Some(queue), |&queue| self[queue].parent)
    }

    /// Whether `queue` is `top` or below it.
    pub fn is_within(&self, queue: QueueId, top: QueueId) -> bool {
        self.path(queue).any(|above| above == top)
    }

    pub fn order(&self, leaf: QueueId) -> AppOrder {
        self.inherited(leaf, |config| config.order)
    }

    pub fn preempts_lower_priority(&self, leaf: QueueId) -> bool {
        self.inherited(leaf, |config| config.preempt_lower_priority)
    }

    pub fn has_fair_order(&self) -> bool {
        self.queues().any(|(_, state)| state.config.order == Some(AppOrder::Fair))
    }

    /// Whether a guarantee or a priority could ever entitle the leaf's requests to evict.
    pub fn gives_a_right_to_evict(&self, leaf: QueueId) -> bool {
        self.preempts_lower_priority(leaf)
            || self.path(leaf).any(|queue| !self[queue].entitlement.guarantee.listed.is_empty())
    }

    /// Whether a request of this priority may evict some task of its own leaf. A gang's minimum also takes the
    /// elastic members of its own priority.
    pub fn outranks_in_leaf(&self, leaf: QueueId, priority: i32, is_gang: bool) -> bool {
        (has_below(&self[leaf].priorities, priority)
            || is_gang && self[leaf].elastic_priorities.range(..=priority).next().is_some())
            && self.preempts_lower_priority(leaf)
    }

    /// The leaf's priority scope, if its requests may evict for their priorities there.
    pub fn preemption_scope(&self, leaf: QueueId) -> Option<QueueId> {
        self[leaf]
            .priority_scope
            .filter(|&scope| scope != leaf && self.preempts_lower_priority(leaf))
    }

    /// The same, if some app there has a lower priority than this.
    pub fn outranked_scope(&self, leaf: QueueId, priority: i32) -> Option<QueueId> {
        self.preemption_scope(leaf)
            .filter(|&scope| has_below(&self[scope].scope_priorities, priority))
    }

    /// Whether any scope has an app of a lower priority than this.
    pub fn outranks_in_any_scope(&self, priority: i32) -> bool {
        has_below(&self.shared_priorities, priority)
    }

    /// Whether the priority of its next request is a part of the queue's rank.
    #[inline]
    pub fn shares_with_siblings(&self, queue: QueueId) -> bool {
        self[queue].priority_scope.is_some_and(|scope| scope != queue)
    }

    /// What a priority of one of the queue's own apps counts as in its rank. A leaf that a reload has made a parent
    /// drains those before its children's.
    pub fn ranked_priority(&self, queue: QueueId, priority: i32) -> i32 {
        if self[queue].children == 0 { priority } else { i32::MAX }
    }

    /// The queue's rank if its next request has this priority.
    #[inline]
    pub fn rank_for(&self, queue: QueueId, rank: QueueRank, priority: i32) -> QueueRank {
        if self.shares_with_siblings(queue) { rank.with_request_priority(priority) } else { rank }
    }

    pub fn preemption_delay(&self, leaf: QueueId, partition: &Contention) -> Duration {
        self.inherited(leaf, |config| config.preemption_delay.map(Some))
            .unwrap_or(partition.preemption_delay)
    }

    pub fn replica_spread(&self, leaf: QueueId) -> ReplicaSpread {
        self.inherited(leaf, |config| config.spread_replicas.clone())
    }

    #[inline]
    pub fn min_runtime(&self, leaf: QueueId) -> Duration {
        if !self.has_min_runtime {
            return Duration::ZERO;
        }
        self.inherited(leaf, |config| config.min_runtime)
    }

    pub fn overcommits(&self, leaf: QueueId) -> bool {
        !self.inherited(leaf, |config| config.overcommit.map(|on| !on))
    }

    pub fn set_waiting(&mut self, leaf: QueueId, app: AppId, waiting: bool) {
        self.changed.insert(leaf);
        let mut queue = leaf;
        while let Some(parent) = self[queue].parent {
            let apps = &mut self[queue].waiting;
            if waiting {
                apps.insert(app)
            } else {
                apps.remove(&app)
            };
            queue = parent;
        }
    }

    #[inline]
    pub(super) fn count_device_tasks(
        &mut self,
        leaf: QueueId,
        devices: ResourceSet,
        demand: &Demand,
        among: Among,
        tasks: i64,
    ) {
        let mut next = Some(leaf).filter(|_| !devices.is_empty());
        while let Some(queue) = next {
            self[queue].device_tasks.add(devices, demand, among, tasks);
            next = self[queue].parent;
        }
    }

    pub(super) fn count_priority(&mut self, app: &App, change: i32) {
        count(&mut self[app.queue_id].priorities, app.request.priority, change);
        if let Some(scope) = self[app.queue_id].priority_scope {
            self.count_shared(scope, app.request.priority, change);
        }
    }

    fn count_shared(&mut self, scope: QueueId, priority: i32, change: i32) {
        count(&mut self[scope].scope_priorities, priority, change);
        count(&mut self.shared_priorities, priority, change);
    }

    pub(super) fn count_elastic(&mut self, app: &App, change: i32) {
        count(&mut self[app.queue_id].elastic_priorities, app.request.priority, change);
    }

    fn inherited<T: Default>(&self, leaf: QueueId, key: impl Fn(&QueueConfig) -> Option<T>) -> T {
        self.path(leaf).find_map(|queue| key(&self[queue].config)).unwrap_or_default()
    }
}

fn has_below(priorities: &BTreeMap<i32, i32>, priority: i32) -> bool {
    priorities.keys().next().is_some_and(|&lowest| lowest < priority)
}

fn count(priorities: &mut BTreeMap<i32, i32>, priority: i32, change: i32) {
    let count = priorities.entry(priority).or_default();
    *count += change;
    if *count == 0 {
        priorities.remove(&priority);
    }
}

impl Index<QueueId> for QueueTree {
    type Output = QueueState;

    fn index(&self, queue: QueueId) -> &QueueState {
        self.queues[queue.index()].as_ref().expect("the queue exists")
    }
}

impl IndexMut<QueueId> for QueueTree {
    fn index_mut(&mut self, queue: QueueId) -> &mut QueueState {
        self.queues[queue.index()].as_mut().expect("the queue exists")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Cause;
    use crate::partition::state::fixture::{Nodes, Queues, queue, shape};

    #[test]
    fn the_last_end_in_a_queue_that_is_then_removed_still_changes_its_parents_rank() {
        let (parent, leaf) = (QueueId(1), QueueId(2));
        let mut queues = Queues::with_leaves(vec![queue("root.a")]);
        queues.accounting.configure_queue(leaf, Some(parent), Arc::new(queue("root.a.x")));
        let app = queues.open(leaf.0, |_| {});
        let task = queues.run(&app, Nodes::of(&[1]).occupy(0, shape(1)));
        queues.accounting.take_changes();
        queues.accounting.end_task(task, Cause::Finished);
        queues.accounting.close_if_idle(app.id);
        queues.accounting.remove_queue(leaf);
        assert!(queues.accounting.take_changes().leaves.contains(&parent));
    }
}
