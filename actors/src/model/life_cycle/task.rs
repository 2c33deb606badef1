//! Why an attempt ends, and what then becomes of its task.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    Finished,
    Failed,
    Evicted,
    Cancelled,
    TimeLimit,
    NodeLost,
}

impl Cause {
    /// How a task ends for this cause. `None` if the attempt was only interrupted.
    ///
    /// It is private so that readers go by the [`Disposition`], which also depends on the app.
    pub(super) fn outcome(self) -> Option<TaskOutcome> {
        match self {
            Self::Finished => Some(TaskOutcome::Finished),
            Self::Failed | Self::TimeLimit => Some(TaskOutcome::Failed),
            Self::Cancelled => Some(TaskOutcome::Cancelled),
            Self::Evicted | Self::NodeLost => None,
        }
    }
}

/// What becomes of a task when an attempt is released.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    /// The attempt was interrupted, and the task waits for another.
    Requeued,
    /// The attempt was interrupted, but its app has given up or the task has been removed.
    Dropped,
    Ended(TaskOutcome),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskOutcome {
    Finished,
    /// The task failed, or passed its time limit.
    Failed,
    Cancelled,
}

/// What happened to an attempt on its node, where its [`Cause`] and exit code do not tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Incident {
    /// The machine shut down.
    Shutdown,
    /// The node could start no task.
    NodeFault,
    /// The node could not run the task as its user.
    NoAccount,
    /// The node could not enter the task's directory or run its program.
    NoProgram,
    /// The kernel killed one of the task's processes.
    OutOfMemory,
}

impl Incident {
    pub fn cause(self) -> Cause {
        match self {
            Self::Shutdown | Self::NodeFault | Self::NoAccount | Self::NoProgram => Cause::NodeLost,
            Self::OutOfMemory => Cause::Failed,
        }
    }
}
