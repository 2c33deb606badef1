//! The queue tree: what each queue is entitled to, and which apps wait in it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use super::{MeterId, Meters};
use crate::model::{App, AppId, AppOrder, QueueConfig, QueueId, Resources, Time};
use crate::policy::queue_order::Entitlement;

#[derive(Clone, Debug)]
pub(in crate::partition) struct Branch {
    pub config: Arc<QueueConfig>,
    pub parent: Option<QueueId>,
    pub entitlement: Entitlement,
    pub meter: MeterId,
    /// The apps here and below with a task in line. Root has no sibling, so it keeps none.
    pub waiting: BTreeSet<AppId>,
    /// How many of its own apps of each priority are charged for a task.
    pub priorities: BTreeMap<i32, i32>,
    /// The part of its use, here and below, that is only booked behind tasks that are stopping.
    pub booked: Resources,
    /// None of its own requests holds before this, because one's hold has lapsed.
    pub no_holds_until: Time,
}

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct Tree(Vec<Option<Branch>>);

impl Tree {
    /// Adds a queue, or changes one. A changed queue's meter must be installed anew.
    pub fn configure(
        &mut self,
        (id, parent): (QueueId, Option<QueueId>),
        config: Arc<QueueConfig>,
        meters: &mut Meters,
        capacity: &Resources,
    ) {
        if self.0.len() <= id.index() {
            self.0.resize_with(id.index() + 1, || None);
        }
        let entitlement = Entitlement::new(&config, capacity);
        if let Some(branch) = &mut self.0[id.index()] {
            (branch.config, branch.entitlement) = (config, entitlement);
            return;
        }
        let meter = meters.add_for_queue(&config, capacity);
        let (waiting, priorities, booked, no_holds_until) = Default::default();
        self.0[id.index()] = Some(Branch {
            config,
            parent,
            entitlement,
            meter,
            waiting,
            priorities,
            booked,
            no_holds_until,
        });
    }

    pub fn remove(&mut self, id: QueueId, meters: &mut Meters) {
        let branch = self.0[id.index()].take().expect("the queue exists");
        meters.remove_for_queue(branch.meter);
    }

    pub(super) fn install_meters(&mut self, meters: &mut Meters, capacity: &Resources) {
        for branch in self.0.iter_mut().flatten() {
            branch.meter = meters.add_for_queue(&branch.config, capacity);
        }
    }

    pub(super) fn resolve(&mut self, capacity: &Resources) {
        for branch in self.0.iter_mut().flatten() {
            branch.entitlement = Entitlement::new(&branch.config, capacity);
        }
    }

    pub fn branches(&self) -> impl Iterator<Item = (QueueId, &Branch)> {
        (0..).map(QueueId).zip(&self.0).filter_map(|(id, branch)| Some((id, branch.as_ref()?)))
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

    pub fn min_runtime(&self, leaf: QueueId) -> Duration {
        self.inherited(leaf, |config| config.min_runtime)
    }

    pub fn overcommits(&self, leaf: QueueId) -> bool {
        !self.inherited(leaf, |config| config.overcommit.map(|on| !on))
    }

    pub fn set_waiting(&mut self, leaf: QueueId, app: AppId, waiting: bool) {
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

    pub fn update_booked(&mut self, leaf: QueueId, change: impl Fn(&mut Resources)) {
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

impl Index<QueueId> for Tree {
    type Output = Branch;

    fn index(&self, queue: QueueId) -> &Branch {
        self.0[queue.index()].as_ref().expect("the queue exists")
    }
}

impl IndexMut<QueueId> for Tree {
    fn index_mut(&mut self, queue: QueueId) -> &mut Branch {
        self.0[queue.index()].as_mut().expect("the queue exists")
    }
}
