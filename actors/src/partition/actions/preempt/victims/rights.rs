//! Whose tasks a request may take.

use std::time::Duration;

use smallvec::SmallVec;

use crate::model::{App, QueueId, ResourceSet, Shape};
use crate::partition::state::{Accounting, Ask, QueueTree};
use crate::policy::guarantee::Coverage;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::partition::actions::preempt) struct PreemptionRights {
    pub leaf: QueueId,
    /// The queue whose guarantee covers the request. It may take from outside that queue.
    pub guarantee: Option<QueueId>,
    pub coverage: Coverage,
    /// The gang as a whole passes what its devices bring, so only the members that ask for one may reclaim.
    pub is_for_device_tasks: bool,
    /// Whether it leaves alone the queues that have a guarantee, however far above it they are.
    pub spares_guarantees: bool,
    /// It may take from its own leaf's apps of a lower priority than this.
    pub priority: Option<i32>,
    /// It may take those from all the leaves of this priority scope. Never set together with `guarantee`.
    pub priority_scope: Option<QueueId>,
    /// It is a gang's minimum, and so may take its own leaf's elastic members of that very priority too.
    pub takes_elastic: bool,
}

/// Rights of one scope may take the same tasks, at the same prices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Scope {
    /// Guarantees that list the same resources and cover the same ones wholly, with the same nearest ancestor
    /// that has a guarantee or a fence. Each is within its guarantee there, so none is a victim of another.
    Guarantees {
        under: QueueId,
        listed: ResourceSet,
        within: ResourceSet,
    },
    /// One priority in the leaves of one scope and fence that are under no guarantee.
    Priority {
        priority: i32,
        among: QueueId,
        fence: QueueId,
    },
    Own(PreemptionRights),
}

/// A leaf that tasks may be taken from.
#[derive(Debug)]
pub(super) struct VictimQueue {
    /// The queues that must each be above their guarantees when a task is taken.
    pub guards: SmallVec<[QueueId; 2]>,
    /// The devices in which one of them is within its guarantee.
    pub guaranteed_devices: ResourceSet,
    pub min_runtime: Duration,
    pub queue_priority: i32,
}

impl PreemptionRights {
    /// In the order to try them: other teams' borrowed resources come before the team's own tasks.
    pub fn of(accounting: &Accounting, app: &App, ask: &Ask) -> impl Iterator<Item = Self> {
        let (leaf, priority, is_gang) = (app.queue_id, app.request.priority, ask.gang.is_some());
        let none = Self {
            leaf,
            guarantee: None,
            coverage: Coverage::default(),
            is_for_device_tasks: false,
            spares_guarantees: false,
            priority: None,
            priority_scope: None,
            takes_elastic: false,
        };
        let by_priority = Self { priority: Some(priority), takes_elastic: is_gang, ..none };
        let in_leaf =
            accounting.tree().outranks_in_leaf(leaf, priority, is_gang).then_some(by_priority);
        let scope = accounting.tree().outranked_scope(leaf, priority);
        let in_scope = scope.map(|_| Self { priority_scope: scope, ..by_priority });
        let reclaims = move |rights: Self| {
            accounting
                .tree()
                .path(leaf)
                .filter_map(move |queue| rights.with_guarantee(accounting, queue, ask))
        };
        reclaims(none).chain(in_scope.or(in_leaf)).chain(in_leaf.into_iter().flat_map(reclaims))
    }

    /// The queue for which it takes from others, if it does.
    pub fn claimant(self) -> Option<QueueId> {
        self.guarantee.or(self.priority_scope.map(|_| self.leaf))
    }

    /// `None` if the queue's guarantee covers nothing of the request.
    fn with_guarantee(self, accounting: &Accounting, queue: QueueId, ask: &Ask) -> Option<Self> {
        let mut asked = *ask.total.resources();
        let whole = accounting.coverage(queue, &asked);
        let passed =
            whole.passed.intersection(accounting.tree()[queue].entitlement.guarantee.brought);
        let has_no_device =
            |shape: &Shape| accounting.devices_in(shape.demand.resources()).is_empty();
        for (shape, count) in ask.kinds.iter().filter(|(shape, _)| has_no_device(shape)) {
            for resource in passed.iter() {
                asked[resource] -= shape.demand.resources()[resource] * i64::from(*count);
            }
        }
        let coverage = if passed.is_empty() { whole } else { accounting.coverage(queue, &asked) };
        let rights = Self {
            guarantee: Some(queue),
            coverage,
            is_for_device_tasks: coverage != whole,
            ..self
        };
        (!coverage.within.is_empty()).then_some(rights)
    }

    /// Whether its priority lets it take this app's tasks, or at least the elastic ones. The app's leaf must be a
    /// [`VictimQueue`].
    #[inline]
    pub(super) fn may_outrank(self, app: &App) -> bool {
        self.outranks(app.queue_id, app.request.priority)
    }

    fn outranks(self, leaf: QueueId, priority: i32) -> bool {
        let (theirs, is_own) = (Some(priority), leaf == self.leaf);
        (is_own || self.priority_scope.is_some()) && theirs < self.priority
            || is_own && self.takes_elastic && theirs == self.priority
    }

    /// Whether the app's tasks would go for its guarantee, and not for its priority.
    #[inline]
    pub(super) fn reclaims_from(self, app: &App) -> bool {
        self.guarantee.is_some() && app.queue_id != self.leaf
    }

    /// False if it has only its priority, and that takes no task of this priority or a higher one.
    pub(super) fn reaches(self, lowest_priority: i32) -> bool {
        self.guarantee.is_some() || self.outranks(self.leaf, lowest_priority)
    }

    pub(super) fn scope(self, tree: &QueueTree) -> Scope {
        let listed = |queue: QueueId| tree[queue].entitlement.guarantee.listed;
        let (fence, Coverage { within, passed }) = (self.fence(tree), self.coverage);
        let is_plain = |entitled| {
            self.priority.is_none()
                && !self.spares_guarantees
                && !self.is_for_device_tasks
                && passed.is_empty()
                && within.without(listed(entitled)).is_empty()
        };
        if let (Some(priority), Some(among)) = (self.priority, self.priority_scope)
            && !self.takes_elastic
            && !self.spares_guarantees
            && tree.path(self.leaf).all(|queue| listed(queue).is_empty())
        {
            return Scope::Priority { priority, among, fence };
        }
        match self.guarantee {
            Some(entitled) if is_plain(entitled) && !tree.is_within(fence, entitled) => {
                let mut ancestors = tree.path(entitled).skip(1);
                let under = ancestors.find(|&queue| queue == fence || !listed(queue).is_empty());
                Scope::Guarantees {
                    under: under.unwrap_or(fence),
                    listed: listed(entitled),
                    within,
                }
            }
            _ => Scope::Own(self),
        }
    }

    fn fence(self, tree: &QueueTree) -> QueueId {
        tree.path(self.leaf).find(|&queue| tree[queue].config.fence).unwrap_or(QueueId::ROOT)
    }

    /// `None` if the leaf's tasks may not be taken now.
    pub(super) fn victim_queue(
        self,
        accounting: &Accounting,
        leaf: QueueId,
    ) -> Option<VictimQueue> {
        let tree = accounting.tree();
        let is_in_reach = if self.priority_scope.is_some() {
            let lowest = tree[leaf].priorities.keys().next();
            tree[leaf].priority_scope == self.priority_scope
                && lowest.is_some_and(|&lowest| self.outranks(leaf, lowest))
                && tree.is_within(leaf, self.fence(tree))
        } else if leaf == self.leaf {
            self.priority.is_some()
        } else {
            !tree.is_within(leaf, self.guarantee?) && tree.is_within(leaf, self.fence(tree))
        };
        is_in_reach.then_some(())?;
        let apart = tree.path(leaf).take_while(|&queue| !tree.is_within(self.leaf, queue));
        let guards: SmallVec<_> =
            apart.filter(|&queue| !tree[queue].entitlement.guarantee.listed.is_empty()).collect();
        let reclaimed =
            self.guarantee.map_or(tree.guaranteed_resources(), |_| self.coverage.within);
        let may_give = |&queue: &QueueId| {
            !self.spares_guarantees && accounting.is_above_guarantee_in(queue, reclaimed)
        };
        guards.iter().all(may_give).then(|| {
            let (min_runtime, queue_priority) =
                (tree.min_runtime(leaf), tree[leaf].config.priority);
            let within = |&queue: &QueueId| {
                let devices = tree[queue].entitlement.guarantee.devices.iter();
                devices.filter(move |&device| {
                    !accounting.is_above_guarantee_in(queue, ResourceSet::EMPTY.with(device))
                })
            };
            let guaranteed_devices = guards.iter().flat_map(within).collect();
            VictimQueue { guards, guaranteed_devices, min_runtime, queue_priority }
        })
    }
}
