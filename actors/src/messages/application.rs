//! What an Application is told.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{ExternalTask, Inspection, TaskRange};
use crate::model::{
    AcceptedGroup, Allocation, GangRole, GangTerms, LifeCycle, ManagedTasks, Outcome, Retry, Seq,
    Stop, TaskAttempts, TaskId, Time, Usage,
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
    Inspect(Inspection),
}

/// What the engine passes on from the app's owner, or from whoever runs its tasks.
#[derive(Clone, Debug)]
pub(crate) enum Instruction {
    Add(AcceptedGroup),
    Close,
    Cancel(ManagedTasks),
    /// False while the app is suspended or awaits a dependency. An app with `after` begins so.
    SetEligible(bool),
    Ended {
        task: TaskId,
        placement: Option<Seq>,
        outcome: Outcome,
        exit_code: Option<i32>,
        peak: Option<Box<Usage>>,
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
