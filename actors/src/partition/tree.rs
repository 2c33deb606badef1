//! The queue tree: what each queue is entitled to, may have at most, and has been charged.

use std::collections::BTreeSet;
use std::ops::Index;

use rustc_hash::FxHashMap;

use crate::model::{AppId, Demand, QueueConfig, QueueId, ResourceId, Resources};
use crate::policy::queue_order::{Capacity, Entitlement, Guarantee, Standing};

#[derive(Debug)]
pub(super) struct Branch {
    pub config: QueueConfig,
    pub parent: Option<QueueId>,
    entitlement: Entitlement,
    /// Never above `i64::MAX`, so no charge that passes it can overflow.
    pub max: Resources,
    /// By this queue and all below it.
    pub used: Resources,
    /// The apps here and below with a task in line. Root has no sibling, so it keeps none.
    waiting: BTreeSet<AppId>,
}

impl Branch {
    /// The resource in which the demand would pass this queue's maximum.
    pub fn excess(&self, demand: &Demand) -> Option<ResourceId> {
        let passes = |&(r, amount): &(ResourceId, i64)| amount > self.max[r] - self.used[r];
        demand.amounts().find(passes).map(|(resource, _)| resource)
    }

    fn resolve(&mut self, capacity: &Resources) {
        self.entitlement.guarantee = Guarantee {
            amounts: self.config.guaranteed.resolve(capacity).collect(),
            listed: self.config.guaranteed.bounds().map(|(resource, _)| resource).collect(),
        };
        let bound = |max: Resources, (resource, amount)| max.with(resource, amount);
        self.max = self.config.max.resolve(capacity).fold(Resources::UNLIMITED, bound);
    }
}

#[derive(Debug)]
pub(super) struct Tree {
    branches: Vec<Branch>,
    capacity: Capacity,
}

impl Tree {
    pub fn new(queues: &[QueueConfig]) -> Self {
        let ids: FxHashMap<_, _> = queues.iter().map(|queue| &queue.path).zip(0..).collect();
        let branch = |config: &QueueConfig| Branch {
            config: config.clone(),
            parent: config.path.parent().map(|parent| QueueId(ids[&parent])),
            entitlement: Entitlement {
                guarantee: Guarantee::default(),
                priority: config.priority,
                weight: config.weight,
            },
            max: Resources::UNLIMITED,
            used: Resources::ZERO,
            waiting: BTreeSet::new(),
        };
        let mut tree =
            Self { branches: queues.iter().map(branch).collect(), capacity: Capacity::default() };
        tree.set_capacity(Resources::ZERO);
        tree
    }

    pub fn set_capacity(&mut self, total: Resources) {
        self.branches.iter_mut().for_each(|branch| branch.resolve(&total));
        self.capacity = Capacity::new(total);
    }

    pub fn capacity(&self) -> &Capacity {
        &self.capacity
    }

    pub fn branches(&self) -> impl Iterator<Item = (QueueId, &Branch)> {
        (0..).map(QueueId).zip(&self.branches)
    }

    /// The queue and its ancestors.
    pub fn path(&self, queue: QueueId) -> impl Iterator<Item = QueueId> {
        std::iter::successors(Some(queue), |&queue| self[queue].parent)
    }

    /// The lowest queue whose maximum the demand would pass, and in what.
    pub fn excess(&self, leaf: QueueId, demand: &Demand) -> Option<(QueueId, ResourceId)> {
        self.path(leaf).find_map(|queue| Some((queue, self[queue].excess(demand)?)))
    }

    pub fn charge(&mut self, leaf: QueueId, demand: &Demand) {
        self.update_path(leaf, |branch| demand.add_to(&mut branch.used));
    }

    pub fn credit(&mut self, leaf: QueueId, demand: &Demand) {
        self.update_path(leaf, |branch| demand.take_from(&mut branch.used));
    }

    pub fn start_waiting(&mut self, leaf: QueueId, app: AppId) {
        self.update_path(leaf, |branch| {
            if branch.parent.is_some() {
                branch.waiting.insert(app);
            }
        });
    }

    pub fn stop_waiting(&mut self, leaf: QueueId, app: AppId) {
        self.update_path(leaf, |branch| {
            branch.waiting.remove(&app);
        });
    }

    /// For a queue that has a task in line.
    pub fn standing(&self, queue: QueueId) -> Standing {
        let branch = &self[queue];
        let oldest = *branch.waiting.first().expect("the queue has a task in line");
        branch.entitlement.standing(&branch.used, &self.capacity, oldest)
    }

    fn update_path(&mut self, leaf: QueueId, mut update: impl FnMut(&mut Branch)) {
        let mut next = Some(leaf);
        while let Some(queue) = next {
            let branch = &mut self.branches[queue.index()];
            update(branch);
            next = branch.parent;
        }
    }
}

impl Index<QueueId> for Tree {
    type Output = Branch;

    fn index(&self, queue: QueueId) -> &Branch {
        &self.branches[queue.index()]
    }
}
