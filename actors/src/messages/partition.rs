//! What a Partition is told.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::Inspection;
use crate::model::{
    Allocation, App, AppId, Calendar, Cause, CoOwners, Contention, Delay, FairShare, GangRole,
    GangTerms, LaunchScope, NamespaceQuota, Node, NodeId, NodePolicy, Pause, Protection,
    QueueConfig, QueueId, Reading, ResourceSet, Resources, Retry, Seq, Shape, TaskAttempt, TaskId,
    TaskRange, Time, Usage,
};

pub(crate) enum ToPartition {
    /// From a Queue.
    Offers(Vec<Offer>),
    /// From the engine after a restart, once the nodes have joined.
    Adopt(Adoption),
    /// From Nodes, after they have given these tasks' resources back to the index.
    Freed(Vec<(TaskAttempt, Cause)>),
    /// From an app that has told these tasks to stop for a reason of its own.
    Stopping(Vec<TaskAttempt>),
    /// From a Node, after it has written the change to the index. With no capacity, it has left.
    NodeChanged {
        node: Arc<Node>,
        capacity: Option<Box<Resources>>,
    },
    /// From a Node whose withheld devices have changed. That follows most ends of tasks with such
    /// devices, so it must cost no more than an end does.
    WithheldChanged(NodeId),
    Measured(Measured),
    Change(PartitionChange),
    /// From the engine, when all earlier input has arrived. The round is `exclusive` if no later
    /// input has been handed to the actors.
    RunRound {
        size: usize,
        exclusive: bool,
    },
    Inspect(Inspection),
}

/// A change in what a Queue has waiting. `predicted` is how long it expects the app to run.
/// `eligible_since` is when the app began to wait, and `since` when these tasks did, if not now.
#[derive(Clone, Debug)]
pub(crate) enum Offer {
    Tasks {
        app: Arc<App>,
        predicted: Duration,
        eligible_since: Time,
        since: Option<Time>,
        tasks: TaskRange,
    },
    Gang {
        app: Arc<App>,
        predicted: Duration,
        eligible_since: Time,
        since: Option<Time>,
        gang: GangOffer,
    },
    /// The app has an open gang from now on, or that has new terms.
    OpenGang {
        app: Arc<App>,
        predicted: Duration,
        terms: Box<GangTerms>,
    },
    /// Waiting tasks of the app's open gang, which has such a group.
    GangTasks {
        app: AppId,
        tasks: TaskRange,
        role: GangRole,
    },
    /// The app's open gang has ended, and its placeholders are gone.
    GangEnded(AppId),
    /// Follows the offer of a task that has run before. A gang's may come before the gang's offer.
    Retry(AppId, Retry),
    ExternalTask {
        app: Arc<App>,
        predicted: Duration,
        external: Box<ExternalTask>,
    },
    Dropped(Arc<App>, TaskId),
    /// The app has a new priority or time limit. Some of the tasks may have ended since.
    Updated {
        app: Arc<App>,
        predicted: Duration,
        running: Vec<TaskAttempt>,
    },
    /// The app's waiting tasks are no longer eligible, and may be offered again.
    Withdrawn(AppId),
    /// The app's waiting tasks are dropped.
    GaveUp(AppId),
}

#[derive(Clone, Debug)]
pub(crate) struct GangOffer {
    /// The gang's minimum, which is never empty. The registry has checked that its sum can be counted.
    pub core: Vec<TaskRange>,
    /// The tasks beyond the gang's minimum, which become pending once the core has started.
    pub elastic: Vec<TaskRange>,
}

/// A task that runs already, although no round placed it.
#[derive(Clone, Debug)]
pub(crate) struct ExternalTask {
    pub task: TaskId,
    pub shape: Arc<Shape>,
    pub node: Arc<Node>,
    pub since: Time,
    /// The task's group in the app's open gang.
    pub gang_group: Option<usize>,
}

/// From the engine: a change to the tree or the rules.
#[derive(Clone, Debug)]
pub(crate) enum PartitionChange {
    Queue {
        id: QueueId,
        parent: Option<QueueId>,
        config: Arc<QueueConfig>,
    },
    /// Follows a `Queue` that has changed only a guarantee, and is no part of a reload.
    GuaranteeEdited(QueueId),
    /// Removes a queue that has no apps and no children.
    Remove(QueueId),
    Protect {
        task: (AppId, TaskId),
        protection: Protection,
    },
    ExpectEnd {
        task: (AppId, TaskId),
        node: NodeId,
        at: Time,
    },
    DisruptionBudget {
        budget: Arc<str>,
        allowed: u32,
    },
    CoOwners {
        app: Arc<App>,
        users: CoOwners,
    },
    NamespaceQuotas(Vec<(Arc<str>, NamespaceQuota)>),
    Meters(Vec<Reading>),
    /// The Node's own message does not tell a drain from a suspension.
    Drain {
        node: NodeId,
        drained: bool,
    },
    /// Replaces the node's maintenance windows.
    Maintenance {
        node: NodeId,
        windows: Vec<Range<Time>>,
    },
    Suspend {
        node: NodeId,
        suspended: bool,
    },
    ExtendTimeLimits {
        node: NodeId,
        pauses: Vec<Pause>,
    },
    SetAside {
        node: NodeId,
        scope: LaunchScope,
        set_aside: bool,
    },
    /// Ends a reload, after the changes to its queues.
    Rules {
        contention: Contention,
        node_policy: NodePolicy,
        delay: Option<Delay>,
        fair_share: FairShare,
        calendar: Calendar,
        device_kinds: ResourceSet,
    },
}

/// All of one app's running tasks.
#[derive(Debug)]
pub(crate) struct Adoption {
    pub app: Arc<App>,
    pub predicted: Duration,
    pub tasks: Vec<Adoptee>,
    /// A gang's finished tasks. They count towards its minimum.
    pub finished: Vec<TaskId>,
}

#[derive(Debug)]
pub(crate) struct Adoptee {
    pub allocation: Arc<Allocation>,
    pub placement: Seq,
    pub since: Time,
    pub stopping: bool,
}

/// From a Node, after it has written its idle resources to the index.
pub(crate) struct Measured {
    pub node: NodeId,
    pub fresh_until: Time,
    pub grew: bool,
    pub overload: Option<Overload>,
}

/// A node is too busy for its opportunistic tasks.
#[derive(Debug)]
pub(crate) struct Overload {
    /// The use above `admit`.
    pub excess: Usage,
    /// What lies between `admit` and `evict`.
    pub margin: Usage,
    /// Newest first.
    pub tasks: Vec<OverloadedTask>,
}

#[derive(Debug)]
pub(crate) struct OverloadedTask {
    pub attempt: TaskAttempt,
    pub used: Usage,
    pub peak: Usage,
}
