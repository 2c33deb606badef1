//! Whose tasks a request may take.

use std::time::Duration;

use smallvec::SmallVec;

use crate::model::{App, Demand, QueueId, ResourceSet};
use crate::partition::state::{Accounting, QueueTree};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::partition::actions::preempt) struct PreemptionRights {
    pub leaf: QueueId,
    /// The queue whose guarantee covers the request. It may take from outside that queue.
    pub guarantee: Option<QueueId>,
    /// It may take from its own leaf's apps of a lower priority than this.
    pub priority: Option<i32>,
}

/// Rights of one scope may take the same tasks, at the same prices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Scope {
    /// Guarantees of the same resources, with the same nearest ancestor that has a guarantee or a
    /// fence. Each is within its guarantee, so none is a victim of another.
    Guarantees {
        under: QueueId,
        listed: ResourceSet,
    },
    Own(PreemptionRights),
}

/// A leaf that tasks may be taken from.
#[derive(Debug)]
pub(super) struct VictimQueue {
    /// The queues that must each be above their guarantees when a task is taken.
    pub guards: SmallVec<[QueueId; 2]>,
    pub min_runtime: Duration,
    pub queue_priority: i32,
}

impl PreemptionRights {
    /// In the order to try them: other teams' borrowed resources come before the team's own tasks.
    pub fn of(accounting: &Accounting, app: &App, total: &Demand) -> impl Iterator<Item = Self> {
        let (leaf, own) = (app.queue_id, app.request.priority);
        let priority = accounting
            .tree()
            .lowest_evictable_priority(leaf)
            .filter(|&lowest| lowest < own)
            .map(|_| own);
        let reclaims = move |priority| {
            accounting.covering(leaf, total).map(move |queue| Self {
                leaf,
                guarantee: Some(queue),
                priority,
            })
        };
        let with_priority = priority.into_iter().flat_map(move |_| {
            std::iter::once(Self { leaf, guarantee: None, priority }).chain(reclaims(priority))
        });
        reclaims(None).chain(with_priority)
    }

    pub(super) fn scope(self, tree: &QueueTree) -> Scope {
        let listed = |queue: QueueId| tree[queue].entitlement.guarantee.listed;
        let fence = self.fence(tree);
        match self.guarantee {
            Some(entitled) if self.priority.is_none() && !tree.is_within(fence, entitled) => {
                let mut ancestors = tree.path(entitled).skip(1);
                let under = ancestors.find(|&queue| queue == fence || !listed(queue).is_empty());
                Scope::Guarantees { under: under.unwrap_or(fence), listed: listed(entitled) }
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
        let is_in_reach = if leaf == self.leaf {
            self.priority.is_some()
        } else {
            !tree.is_within(leaf, self.guarantee?) && tree.is_within(leaf, self.fence(tree))
        };
        is_in_reach.then_some(())?;
        let apart = tree.path(leaf).take_while(|&queue| !tree.is_within(self.leaf, queue));
        let guards: SmallVec<_> =
            apart.filter(|&queue| !tree[queue].entitlement.guarantee.listed.is_empty()).collect();
        guards.iter().all(|&queue| accounting.is_above_guarantee(queue, |_| 0)).then(|| {
            let (min_runtime, queue_priority) =
                (tree.min_runtime(leaf), tree[leaf].config.priority);
            VictimQueue { guards, min_runtime, queue_priority }
        })
    }
}
