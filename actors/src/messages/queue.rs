//! What a Queue is told.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::{ExternalTask, Inspection, Reply, TaskRange};
use crate::model::{
    Allocation, App, AppId, GangRole, GangTerms, Retry, Shortfall, Stop, TaskAttempt, TaskAttempts,
    TaskId, Time,
};
use crate::policy::run_length::RunLengths;

pub(crate) enum ToQueue {
    /// From the engine, before any message from these apps.
    Admit(Vec<Arc<App>>),
    Recovered(Box<RecoveredQueue>),
    /// From one of its apps.
    Changes {
        app: Arc<App>,
        changes: SmallVec<[Change; 1]>,
        since: Option<Time>,
    },
    /// From the Batcher: what one round gave this queue.
    Grants(TaskAttempts),
    /// From the Batcher. Stops go through the Queue so that they never overtake a grant.
    Stops(SmallVec<[(Arc<Allocation>, Stop); 1]>),
    /// From the Batcher: this task is no longer opportunistic.
    Promoted(Arc<Allocation>),
    /// From the engine: some task's `retry_delay` has ended.
    Alarm,
    /// From the engine, between steps. It is answered only if the task is withheld or, without one,
    /// all of the app's that wait.
    Explain {
        app: AppId,
        task: Option<TaskId>,
        position: usize,
        reply: Reply<(usize, Withheld)>,
    },
    /// From itself. It goes to the back of the mailbox, so all that came before leaves as one batch.
    Flush,
    Inspect(Inspection),
}

/// What an app tells its queue.
#[derive(Debug)]
pub(crate) enum Change {
    /// Tasks of the app that wait, for the first time or again.
    Waiting(TaskRange),
    /// As `Waiting`, for tasks that have failed and are not eligible before this time.
    Delayed(TaskRange, Time),
    /// False while the app is suspended or awaits a dependency.
    Eligible(bool),
    /// As `Waiting`, for tasks of the app's open gang.
    WaitingInGang(TaskRange, GangRole),
    /// The app has an open gang from now on, or that has new terms.
    OpenGang(Box<GangTerms>),
    GangEnded,
    /// This many placeholders wait no longer. The Partition knows, or learns from `GangEnded`.
    PlaceholdersDropped(u32),
    /// After a restart: this many running tasks are about to be granted again.
    Recovering(u32),
    /// The app is a gang that is below its minimum, because it is new or has broken.
    NeedsMinimum(Vec<Shortfall>),
    /// The app is cancelled or has failed, and drops this many waiting tasks.
    GaveUp(u32),
    /// Follows the `Waiting` of a task that has run before.
    Retry(Retry),
    Adopts(Box<ExternalTask>),
    /// This task waits no longer.
    Dropped(TaskId),
    Released(Arc<Allocation>),
    /// The app has new terms, which hold for these running tasks too.
    Updated(Vec<TaskAttempt>),
    /// The app has ended, or moves. `ran_for` is from its first start, unless it was cancelled.
    Left {
        ran_for: Option<Duration>,
    },
}

/// Why a Queue withholds tasks, beside a suspension or a dependency, which the registry knows of.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Withheld {
    /// When the `retry_delay` ends that they wait for.
    pub delay_end: Option<Time>,
    /// Whether the app is at its `max_running`.
    pub is_at_max: bool,
}

/// From the engine after a restart, once the apps are admitted.
#[derive(Debug, Default)]
pub(crate) struct RecoveredQueue {
    pub lengths: RunLengths,
    pub predicted: Vec<(AppId, Duration)>,
}
