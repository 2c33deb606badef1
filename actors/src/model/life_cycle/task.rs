//! Why an attempt ends, and what then becomes of its task.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    Finished,
    Failed,
    Evicted,
    Cancelled,
    TimeLimit,
    NodeLost,
    /// A requeue told the task to stop and wait again.
    Requeued,
}

/// What becomes of a task when an attempt is released.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    /// The attempt was interrupted or requeued, or failed with a retry left, and the task waits for another.
    Requeued,
    /// The attempt was interrupted, but its app has given up or the task has been removed.
    Dropped,
    Ended(TaskOutcome),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskOutcome {
    Finished,
    /// The task failed, passed its time limit, or was interrupted more often than its app allows.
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
