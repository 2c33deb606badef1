//! The queue tree: what each queue is entitled to, and which apps wait in it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::{AccountId, QuotaAccounts};
use crate::model::{App, AppId, AppOrder, QueueConfig, QueueId, Resources, Time};
use crate::policy::queue_order::Entitlement;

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
    /// The part of its use, here and below, that is only booked behind tasks that are stopping.
    pub booked: Resources,
    /// None of its own requests holds before this, because one's hold has lapsed.
    pub no_holds_until: Time,
}

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct QueueTree {
    queues: Vec<Option<QueueState>>,
    /// Whether a queue has ever had one.
    has_min_runtime: bool,
    /// The leaves in which an app has begun or ceased to wait, since that was last taken.
    pub(super) changed: FxHashSet<QueueId>,
}

impl QueueTree {
    /// Adds a queue, or changes one. A changed queue's account must be installed anew.
    pub(super) fn configure(
        &mut self,
        id: QueueId,
        parent: Option<QueueId>,
        config: Arc<QueueConfig>,
        accounts: &mut QuotaAccounts,
        capacity: &Resources,
    ) {
        if self.queues.len() <= id.index() {
            self.queues.resize_with(id.index() + 1, || None);
        }
        self.has_min_runtime |= config.min_runtime.is_some();
        let entitlement = Entitlement::new(&config, capacity);
        if let Some(state) = &mut self.queues[id.index()] {
            (state.config, state.entitlement) = (config, entitlement);
            return;
        }
        let account = accounts.add_for_queue(id, &config, capacity);
        parent.inspect(|&parent| self[parent].children += 1);
        let (waiting, priorities, booked, no_holds_until) = Default::default();
        self.queues[id.index()] = Some(QueueState {
            config,
            parent,
            children: 0,
            entitlement,
            account,
            waiting,
            priorities,
            booked,
            no_holds_until,
        });
    }

    pub(super) fn remove(&mut self, id: QueueId, accounts: &mut QuotaAccounts) {
        let state = self.queues[id.index()].take().expect("the queue exists");
        accounts.close(state.account);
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

    pub(super) fn resolve(&mut self, capacity: &Resources) {
        for state in self.queues.iter_mut().flatten() {
            state.entitlement = Entitlement::new(&state.config, capacity);
        }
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

    /// Of the leaf's own apps that are charged for a task, if a higher priority may evict there.
    pub fn lowest_evictable_priority(&self, leaf: QueueId) -> Option<i32> {
        let (&lowest, _) = self[leaf].priorities.first_key_value()?;
        self.preempts_lower_priority(leaf).then_some(lowest)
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

    pub(super) fn update_booked(&mut self, leaf: QueueId, change: impl Fn(&mut Resources)) {
        let mut next = Some(leaf);
        while let Some(queue) = next {
            change(&mut self[queue].booked);
            next = self[queue].parent;
        }
    }

    pub(super) fn count_priority(&mut self, app: &App, change: i32) {
        let (priorities, priority) = (&mut self[app.queue_id].priorities, app.request.priority);
        let count = priorities.entry(priority).or_default();
        *count += change;
        if *count == 0 {
            priorities.remove(&priority);
        }
    }

    fn inherited<T: Default>(&self, leaf: QueueId, key: impl Fn(&QueueConfig) -> Option<T>) -> T {
        self.path(leaf).find_map(|queue| key(&self[queue].config)).unwrap_or_default()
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
