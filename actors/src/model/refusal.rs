//! Why a command was not taken. The edges put it into words.

use std::sync::Arc;
use std::time::Duration;

use super::{LimitName, QueuePath, ResourceId, TaskId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The position of the offending entry in the command's list, or 0 if it has no list.
    pub entry: usize,
    pub fault: Fault,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    UnknownPartition(Arc<str>),
    UnknownNode(Arc<str>),
    UnknownApp(Arc<str>),
    UnknownTask {
        app: Arc<str>,
        task: TaskId,
    },
    /// `leaves` are the queues that apps can run in.
    UnknownQueue {
        queue: QueuePath,
        leaves: Vec<QueuePath>,
    },
    /// The queue is a parent. `leaves` are those below it.
    NotALeaf {
        queue: QueuePath,
        leaves: Vec<QueuePath>,
    },
    /// A different node has this name.
    NodeExists(Arc<str>),
    /// A different app has this name, and has not ended.
    AppExists(Arc<str>),
    /// The app was never open, or has been closed or cancelled.
    AppNotOpen(Arc<str>),
    /// The app has ended or been cancelled, so its terms no longer matter.
    AppHasEnded(Arc<str>),
    AppHasNotEnded(Arc<str>),
    /// A task of the app has started, and what it has used belongs to its present queue.
    AppHasStarted(Arc<str>),
    /// An app that names `asked` is put in `chosen` by the placement rules.
    RulesChooseOtherwise {
        asked: QueuePath,
        chosen: QueuePath,
    },
    /// The longer time limit of the running tasks does not fit in what is left of a budget.
    ExtensionOverBudget {
        limit: LimitName,
        resource: ResourceId,
    },
    /// A task started behind this waiting app's backfill hold, and would no longer end in time.
    ExtensionDelays(Arc<str>),
    /// With a longer time limit, a task would run into a maintenance window of this node.
    ExtensionIntoMaintenance(Arc<str>),
    /// The app has `rerun = false`, so its tasks must not run twice unasked.
    NotRequeueable(Arc<str>),
    /// The task has finished or been cancelled, so it cannot be requeued.
    TaskIsOver {
        app: Arc<str>,
        task: TaskId,
    },
    /// A rerun was to leave out the finished tasks, which are all of them.
    NothingToRerun(Arc<str>),
    /// A rerun's dependency on the app of this name.
    DependencyCannotHold(Arc<str>),
    /// The app's environment has been erased, and the rerun brings none.
    EnvironmentGone(Arc<str>),
    /// An app that is not open needs a task.
    NoTasks(Arc<str>),
    /// No app has the name or id at this position of `after`.
    UnknownDependency {
        position: usize,
        app: Arc<str>,
    },
    /// The app at this position of `after` waits, directly or not, for the one that names it.
    DependencyCycle {
        position: usize,
        app: Arc<str>,
    },
    /// The app would have more than `max` tasks.
    TooManyTasks {
        app: Arc<str>,
        max: u32,
    },
    /// `first` is neither the app's next number nor the start of these very tasks.
    TaskNumberMismatch {
        app: Arc<str>,
        first: TaskId,
        next: TaskId,
    },
    /// The cluster would have more than `max` nodes.
    TooManyNodes {
        max: usize,
    },
    /// Counting each kind at the most that the node ever had, it would pass `max` devices.
    TooManyDevices {
        node: Arc<str>,
        max: usize,
    },
    /// The node would have more than `max` maintenance windows that have not ended.
    TooManyWindows {
        node: Arc<str>,
        max: usize,
    },
    /// One task of this group, or with no group the gang's minimum, is above a maximum, so it could
    /// never run.
    AboveMax {
        group: Option<usize>,
        limit: LimitName,
        resource: ResourceId,
        asked: i64,
        max: i64,
    },
    /// The leaf's `max_time_limit`, which it may have inherited, is lower.
    TimeLimitAboveMax {
        queue: QueuePath,
        asked: Duration,
        max: Duration,
    },
    StopGraceAboveMax {
        queue: QueuePath,
        asked: Duration,
        max: Duration,
    },
    PriorityAboveMax {
        queue: QueuePath,
        asked: i32,
        max: i32,
    },
    /// The gang's minimum adds up to more of this resource than can be counted.
    GangOverflows(ResourceId),
    /// No list on the way from the queue to root lets this user submit.
    NotAllowed {
        queue: QueuePath,
        user: String,
    },
    /// The queue is no longer in the configuration, and takes no new apps.
    QueueDraining(QueuePath),
    /// No placement rule gives the app a queue that it may use, and there is no `root.default`.
    NoRuleApplies,
    /// Placement rules have already created `max` queues that are still in use.
    TooManyQueues {
        max: usize,
    },
    /// The user would have more than `max` apps that have not ended.
    TooManyApps {
        user: String,
        max: usize,
    },
    /// The commands of the user's apps that have not ended come to `max` bytes.
    TooManyBytes {
        user: String,
        max: usize,
    },
    /// A reload leaves out a partition that still has nodes or apps.
    PartitionInUse(Arc<str>),
    /// The disk has no space to store the command.
    DiskFull,
    /// The scheduler was given the command, and then commits stalled. Unlike any other fault, it may
    /// still take effect.
    Unconfirmed,
    /// The scheduler has shut down.
    Stopped,
}

impl Fault {
    pub fn at(self, entry: usize) -> Refusal {
        Refusal { entry, fault: self }
    }
}
