//! The full answer to why an app waits. The edges put it into words.

use std::sync::Arc;
use std::time::Duration;

use super::{
    App, Blocker, LimitName, NoLoan, Obstacle, QueuePath, ResourceId, Resources, Selector, TaskId,
    Time,
};

/// About the app's next request: its lowest waiting task, or its gang's minimum.
#[derive(Clone, Debug)]
pub struct Explanation {
    pub tasks: u32,
    /// What the request's tasks ask for together.
    pub asked: Resources,
    pub waiting_since: Time,
    /// Every reason why it waits, not only the first.
    pub blockers: Vec<Blocker>,
    /// The apps that hold most of what it lacks, most first.
    pub occupants: Vec<Occupant>,
    pub place: QueuePosition,
    /// The smallest changes that would let it start. It needs one from each inner list.
    pub remedies: Vec<Vec<Remedy>>,
    /// When it starts if every task runs to its time limit, the requests ahead of it in its leaf
    /// and those with backfill holds go first, and nothing new overtakes it.
    pub expected_start: Option<Time>,
    /// Whether a backfill hold keeps nodes or quota for the request as they free.
    pub holds: bool,
    /// From when it may evict, if a guarantee or its priority entitles it to.
    pub may_evict_from: Option<Time>,
    /// Why the task has not started opportunistically, if it may.
    pub no_loan: Option<NoLoan>,
}

impl Explanation {
    /// For an app that has no request in line.
    pub(crate) fn without_request(blockers: Vec<Blocker>, now: Time) -> Self {
        let resume = blockers.contains(&Blocker::Suspended).then(|| vec![Remedy::Resume]);
        Self {
            tasks: 0,
            asked: Resources::ZERO,
            waiting_since: now,
            blockers,
            occupants: Vec::new(),
            place: QueuePosition::default(),
            remedies: resume.into_iter().collect(),
            expected_start: None,
            holds: false,
            may_evict_from: None,
            no_loan: None,
        }
    }
}

/// A task that is nominated to a node, where it starts once its victims have left.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NominatedTask {
    pub app: Arc<str>,
    pub task: TaskId,
    pub node: Arc<str>,
}

#[derive(Clone, Debug)]
pub struct Occupant {
    pub app: Arc<App>,
    /// Its tasks that are in the way, and what they hold together.
    pub tasks: u32,
    pub used: Resources,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueuePosition {
    /// The app's position among the waiting apps of its leaf, from 1.
    pub position: u32,
    pub waiting_apps: u32,
    /// The queues with waiting work whose turn comes before its leaf's or an ancestor's.
    pub queues_ahead: Vec<QueuePath>,
    /// The [past share](super::Standing::past_share) of its leaf, and in a `fair` leaf that of its user there.
    pub past_share: f64,
    pub user_past_share: Option<f64>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Remedy {
    RaiseMax {
        limit: LimitName,
        resource: ResourceId,
        to: i64,
    },
    RaiseMaxApps {
        limit: LimitName,
        to: u32,
    },
    /// The budget has this much of the resource, in base units times seconds.
    RaiseBudget {
        limit: LimitName,
        resource: ResourceId,
        to: f64,
    },
    /// The budget's next period begins.
    AwaitRenewal {
        limit: LimitName,
        at: Time,
    },
    /// This many of the apps that count towards the limit end.
    EndApps {
        limit: LimitName,
        apps: u32,
    },
    /// This much of what counts towards the limit is released.
    FreeQuota {
        limit: LimitName,
        resource: ResourceId,
        amount: i64,
    },
    /// The request asks for no more than these amounts, and for the rest as before.
    AskForLess(Vec<(ResourceId, i64)>),
    /// The gang needs only this many of its scarcest kind of task.
    LowerMin {
        to: u32,
    },
    /// These amounts are released on the node where least is missing.
    FreeOnNode {
        node: Arc<str>,
        amounts: Resources,
    },
    /// This obstacle alone keeps the task off a node that it fits.
    Lift(Obstacle),
    /// The suspended app is resumed.
    Resume,
    /// The app takes any node at once.
    SkipLocalityDelay,
    Undrain {
        node: Arc<str>,
    },
    /// The maintenance that keeps the task off this node ends.
    AwaitMaintenance {
        node: Arc<str>,
        until: Time,
    },
    /// Capacity frees or joins for so many tasks of each of these sizes, on the nodes that they require.
    AddCapacity(Vec<(u32, Resources, Option<Selector>)>),
    /// The app has a time limit this short, and so ends before the holder starts or a maintenance window begins,
    /// or fits in the budget.
    LimitTime {
        at_most: Duration,
    },
    /// The app that holds what it needs starts or is cancelled.
    EndHold {
        app: Arc<str>,
    },
}
