//! What the edges ask of the scheduler. Each command is taken whole or not at all.

use std::sync::Arc;
use std::time::Duration;

use super::{
    App, AppId, AppRequest, AvailabilityChange, CoOwners, Config, GangRequest, Incident, Inventory,
    LaunchScope, Measurement, MemberRequest, NamespaceQuota, NodeRequest, Observed, Reading,
    Requeue, RerunRequest, Resources, Seq, TaskGroup, TaskId, Time, UpdateRequest,
};

#[derive(Clone, Debug)]
pub enum Command {
    AddNodes(Vec<NodeRequest>),
    /// Tasks keep running on a node that shrinks under them.
    ResizeNode {
        node: Arc<str>,
        capacity: Resources,
    },
    /// Says what the node's described devices are, and keeps what is in use. While the node is there, each keeps
    /// its number and their count only grows. It is not stored, and no event tells of it. One that changes only
    /// `withheld` is cheap. Any other, even a repeat, has every waiting task tried again.
    DescribeDevices {
        node: Arc<str>,
        inventory: Inventory,
    },
    /// A drained node keeps its tasks and takes no more.
    DrainNode {
        node: Arc<str>,
        drained: bool,
    },
    /// Drains with a reason, plans maintenance or notes a health check, on all of the nodes or on none.
    ChangeAvailability {
        nodes: Vec<Arc<str>>,
        change: AvailabilityChange,
    },
    /// As a drained node, while its agent has not been heard from. Its tasks' time limits are not
    /// enforced meanwhile, since they may have ended or be paused. It is not stored, and no event tells of it.
    SuspendNode {
        node: Arc<str>,
        suspended: bool,
    },
    /// Says how long in all a node has had some of its tasks paused, which does not count towards
    /// their time limits. The command is not stored, and no event tells of it.
    ExtendTimeLimits {
        node: Arc<str>,
        pauses: Vec<Pause>,
    },
    /// The node keeps its tasks, and takes no more of these commands, which it has failed to start.
    /// It is not stored, and no event tells of it.
    SetNodeAside {
        node: Arc<str>,
        scope: LaunchScope,
        set_aside: bool,
    },
    /// The node's tasks wait again.
    RemoveNode(Arc<str>),
    Submit(Vec<AppRequest>),
    /// Gives open apps more tasks.
    AddTasks(Vec<TaskRequest>),
    /// Lets an open app end when its tasks have.
    Close(Arc<str>),
    /// Drops the waiting tasks and tells the running ones to stop.
    Cancel {
        app: Arc<str>,
        managed: ManagedTasks,
    },
    /// A suspended app starts no more tasks, and those that run go on. It is not for the apps of a
    /// cluster that keeps its own state.
    Suspend {
        app: Arc<str>,
        suspended: bool,
    },
    /// Drops one task if it waits, and tells it to stop if it runs. Not for an app with an open gang,
    /// as the next is not.
    CancelTask {
        app: Arc<str>,
        task: TaskId,
        managed: ManagedTasks,
    },
    /// Changes an app that has not ended. It moves to another queue only if no task of it has started.
    Update(Box<UpdateRequest>),
    /// Not for an app with an open gang.
    Requeue(Box<Requeue>),
    /// Replaces an ended app by a new one of the same name and number, which is admitted and waits
    /// as a new submission would.
    Rerun(Box<RerunRequest>),
    /// Tasks have ended, and their resources are free.
    Report(Vec<TaskEnd>),
    /// Samples of what nodes and their tasks use. They are not stored, and no event tells of them.
    Measure(Vec<Measurement>),
    /// This and the next ten are for a cluster that keeps its own state. They are not stored.
    ///
    /// Gives an open app a task that runs already. It is logged as placed, and no quota or rule is
    /// checked. If its node leaves in the same step, it waits. One that may be opportunistic is
    /// adopted as such, unless its node has guaranteed resources for it.
    Adopt(Box<ExternalTaskRequest>),
    /// The task is gone for good. One that runs is released as finished, unless it had been told to
    /// stop, and does not wait again. The caller drops a task once at most, and none that has ended,
    /// is a placeholder, or waits in a gang that is not open.
    Drop {
        app: Arc<str>,
        task: TaskId,
    },
    /// Gives an open app an open gang, or gives that new terms. Its placeholders get the app's next
    /// numbers, group by group. They take over from earlier ones that wait, and any that the gang
    /// does not need are dropped.
    SetGang(Box<GangRequest>),
    /// Gives an open gang a waiting member.
    AddMember(Box<MemberRequest>),
    /// Drops the placeholders of the app's open gang, and leaves its members as ordinary tasks.
    /// Closing or cancelling the app does so too.
    EndGang(Arc<str>),
    /// Has the whole app count towards the limits of these users too, and of their groups. That lasts
    /// until it is set again, so the app must be given none before it is closed.
    SetCoOwners {
        app: Arc<str>,
        users: CoOwners,
    },
    /// Limits the preemption of a running task, until it is released or protected otherwise.
    Protect {
        app: Arc<str>,
        task: TaskId,
        protection: Protection,
    },
    /// Says by when the cluster will have stopped a task that runs on this node, in place of what its
    /// [`external_limit`](super::Constraints::external_limit) gives. It is never stopped for that here.
    ExpectEnd {
        app: Arc<str>,
        task: TaskId,
        node: Arc<str>,
        at: Time,
    },
    /// Lets this many of the tasks under a disruption budget be stopping at once. A budget that has
    /// not been set allows none.
    SetDisruptionBudget {
        partition: Arc<str>,
        budget: Arc<str>,
        allowed: u32,
    },
    /// Replaces the quotas of these namespaces. An app's namespace is its tag
    /// [`NAMESPACE_TAG`](super::NAMESPACE_TAG).
    SetNamespaceQuotas {
        partition: Arc<str>,
        quotas: Vec<(Arc<str>, NamespaceQuota)>,
    },
    /// Takes up the [readings](crate::Engine::readings) of an earlier scheduler, before any task is adopted.
    /// Adopted tasks then count from the time of the reading.
    RestoreMeters {
        partition: Arc<str>,
        readings: Vec<Reading>,
    },
    /// Refuses the command if a name in it has passed to a new app since the caller's right to
    /// these apps was checked.
    ForApps(Vec<Arc<App>>, Box<Command>),
    /// Replaces the configuration, but for `threads` and `shard_size`. Every resource must keep
    /// its id and kind. Running work goes on, and a queue that is no longer declared drains.
    Reload(Box<Config>),
}

/// What keeps a running task from being preempted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Protection {
    #[default]
    None,
    /// It is a victim only as far as this disruption budget allows. Once it has been told to stop it
    /// uses up one disruption, until it is released or taken out of the budget.
    Budget(Arc<str>),
    /// It is never a victim.
    Full,
}

/// What a cancellation does with running tasks that have no command. Those with one always keep
/// their resources until their end is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ManagedTasks {
    /// Their resource manager is the one cancelling, and answers for having stopped them.
    ReleaseNow,
    AwaitReport,
}

#[derive(Clone, Debug)]
pub struct TaskRequest {
    pub app: Arc<str>,
    /// The number that the first of them must get. Giving it makes the request safe to repeat.
    pub first: Option<TaskId>,
    pub group: TaskGroup,
}

#[derive(Clone, Debug)]
pub struct ExternalTaskRequest {
    pub app: Arc<str>,
    pub node: Arc<str>,
    /// The group's `count` is taken to be 1.
    pub group: TaskGroup,
    pub since: Time,
    /// See [`MemberRequest::gang_group`].
    pub gang_group: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Pause {
    pub app: AppId,
    pub task: TaskId,
    pub length: Duration,
}

/// The end of a task that is not running is ignored, so reports may be late or repeated.
#[derive(Clone, Debug)]
pub struct TaskEnd {
    pub app: Arc<str>,
    pub task: TaskId,
    /// The decision that placed the attempt that ended. With it, a late report cannot end a later one.
    pub placement: Option<Seq>,
    pub outcome: Outcome,
    pub exit_code: Option<i32>,
    pub observed: Option<Observed>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Finished,
    Failed,
    /// The task never started, or its node stopped it through no fault of its own. It waits again.
    Lost,
    /// The task was opportunistic, and its node stopped it or would not start it for lack of memory.
    Evicted,
    /// The task is lost or has failed, as the incident's cause says.
    Incident(Incident),
}

/// The answer to a command that was taken.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Receipt {
    /// Positions of the nodes, apps or tasks that were there already, and so changed nothing.
    pub repeated: Vec<usize>,
    /// For submitted apps, the app that each request stands for.
    pub apps: Vec<AppId>,
    /// For added tasks, the number of the first task of each request.
    pub first_tasks: Vec<TaskId>,
    /// For a rerun, whether some command got the environment of the request.
    pub took_environment: bool,
}
