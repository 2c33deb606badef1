//! Whose tasks a request may take.

use std::time::Duration;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::model::{App, Demand, QueueId, ResourceId};
use crate::partition::state::Accounting;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::partition::actions::preempt) struct PreemptionRights {
    pub leaf: QueueId,
    /// The queue whose guarantee covers the request. It may take from outside that queue.
    pub guarantee: Option<QueueId>,
    /// It may take from its own leaf's apps of a lower priority than this.
    pub priority: Option<i32>,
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

    /// The leaves that have something to take now.
    pub(super) fn victim_queues(self, accounting: &Accounting) -> FxHashMap<QueueId, VictimQueue> {
        let tree = accounting.tree();
        let fence =
            tree.path(self.leaf).find(|&queue| tree[queue].config.fence).unwrap_or(QueueId::ROOT);
        let guards = |leaf| -> Option<SmallVec<_>> {
            if leaf == self.leaf {
                return self.priority.map(|_| SmallVec::new());
            }
            self.guarantee.filter(|&entitled| {
                !tree.is_within(leaf, entitled) && tree.is_within(leaf, fence)
            })?;
            let apart = tree.path(leaf).take_while(|&queue| !tree.is_within(self.leaf, queue));
            let guards: SmallVec<_> = apart
                .filter(|&queue| !tree[queue].entitlement.guarantee.listed.is_empty())
                .collect();
            guards
                .iter()
                .all(|&queue| is_above_guarantee(accounting, queue, |_| 0))
                .then_some(guards)
        };
        let busy = tree.queues().filter(|(_, state)| !state.priorities.is_empty());
        busy.filter_map(|(leaf, state)| {
            let (min_runtime, queue_priority) = (tree.min_runtime(leaf), state.config.priority);
            Some((leaf, VictimQueue { guards: guards(leaf)?, min_runtime, queue_priority }))
        })
        .collect()
    }
}

/// Without its tasks that are stopping or have yet to start, and without what is `taken` besides.
pub(super) fn is_above_guarantee(
    accounting: &Accounting,
    queue: QueueId,
    taken: impl Fn(ResourceId) -> i64,
) -> bool {
    let state = &accounting.tree()[queue];
    let account = &accounting.accounts()[state.account];
    let staying = |r| account.used[r] - account.leaving[r] - state.booked[r];
    state.entitlement.guarantee.is_exceeded_by(|r| staying(r).saturating_sub(taken(r)))
}
