//! What an Application is told.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{ExternalTask, Inspection, Reply, TaskRange};
use crate::model::{
    AcceptedGroup, Allocation, App, EarlierTask, Fault, GangRole, GangTerms, LifeCycle,
    ManagedTasks, Observed, Outcome, Retry, RunningTaskId, Seq, Stop, TaskAttempts, TaskId, Time,
};

pub(crate) enum ToApp {
    /// From the engine: all that one step has for this app.
    Instructions(SmallVec<[Instruction; 1]>),
    /// From its Queue: the nodes are claimed and the quota is charged.
    Granted(TaskAttempts),
    /// From its Queue: the Partition evicts these tasks, or their time is up.
    StopTasks(SmallVec<[(Arc<Allocation>, Stop); 1]>),
    /// From its Queue: this task is no longer opportunistic.
    Promoted(Arc<Allocation>),
    /// From the Batcher: the app's open gang does not need these waiting placeholders.
    DropPlaceholders(Range<u32>),
    /// From a Node that has been removed.
    Lost(TaskAttempts),
    /// From the engine, between steps, before it takes an update.
    Describe(Reply<AppProgress>),
    /// From the engine, between steps, before it takes a requeue.
    CheckRequeue(Arc<RequeuedTasks>, Reply<Result<(), Fault>>),
    Inspect(Inspection),
}

/// What the engine passes on from the app's owner, or from whoever runs its tasks.
#[derive(Clone, Debug)]
pub(crate) enum Instruction {
    Add(AcceptedGroup),
    Close,
    Cancel(ManagedTasks),
    /// False while the app is suspended or awaits a dependency. An app with `after` or `suspended` begins so.
    SetEligible(bool),
    /// Comes first in its step, so that the log has it before the step's releases.
    CancelTask(TaskId, ManagedTasks),
    /// The app gets nothing with it but `SetEligible`, so the log has it in its place among the releases.
    Requeue(Arc<RequeuedTasks>),
    /// The app has new terms in the same queue.
    Update(Arc<App>),
    /// The app is about to move. It has no running task, and gets no other instruction in this step.
    LeaveQueue,
    /// Follows `LeaveQueue`, once the app's new Queue has admitted it.
    JoinQueue(Arc<App>, Vec<TaskRange>),
    /// Comes before the tasks of a rerun.
    Inherit(Arc<[EarlierTask]>),
    Ended {
        task: TaskId,
        placement: Option<Seq>,
        outcome: Outcome,
        exit_code: Option<i32>,
        observed: Option<Box<Observed>>,
    },
    Adopt(Box<ExternalTask>),
    Drop(TaskId),
    SetGang(Box<GangTerms>),
    AddToGang(Box<AcceptedGroup>, GangRole),
    EndGang,
    /// After a restart, before its running tasks are granted again.
    Restore(Box<LifeCycle>),
    Resume(Box<Resumed>),
}

#[derive(Clone, Debug)]
pub(crate) struct Resumed {
    /// The running tasks that had been told to stop.
    pub stops: Vec<(TaskId, Stop)>,
    pub waiting: Vec<TaskRange>,
    /// The waiting tasks that have failed, each with the end of its `retry_delay`.
    pub delayed: Vec<(TaskRange, Time)>,
    pub retries: Vec<Retry>,
    pub since: Option<Time>,
}

/// A [`Requeue`](crate::model::Requeue), with the shapes that its tasks wait with.
#[derive(Debug)]
pub(crate) struct RequeuedTasks {
    /// All that run if `None`. For a gang, all its groups.
    pub tasks: Option<Vec<TaskRange>>,
    pub up_to: Seq,
}

#[derive(Debug)]
pub(crate) struct AppProgress {
    pub has_started: bool,
    pub running: Vec<RunningTaskId>,
}
