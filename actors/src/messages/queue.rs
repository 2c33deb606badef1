//! What a Queue is told.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::{ExternalTask, GangOffer, Inspection, TaskRange};
use crate::model::{Allocation, App, AppId, Stop, TaskAttempts, TaskId, Time, Usage};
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
    /// From itself. It goes to the back of the mailbox, so all that came before leaves as one batch.
    Flush,
    Inspect(Inspection),
}

/// What an app tells its queue.
#[derive(Debug)]
pub(crate) enum Change {
    /// These tasks wait, and may each start alone.
    Wants(TaskRange),
    /// This many more tasks wait, for their gang to be offered.
    Waits(u32),
    /// Its tasks have been counted as waiting already.
    WantsGang(Box<GangOffer>),
    /// It takes back all that it has offered, and this many tasks wait no longer.
    Withdrew(u32),
    /// A task that it has just offered is to be admitted at this, if opportunistically.
    Floor(TaskId, Usage),
    Adopts(Box<ExternalTask>),
    /// This task waits no longer.
    Dropped(TaskId),
    Released(Arc<Allocation>),
    /// It has ended. `ran_for` is from its first start, unless it was cancelled.
    Left {
        ran_for: Option<Duration>,
    },
}

/// From the engine after a restart, once the apps are admitted.
#[derive(Debug, Default)]
pub(crate) struct RecoveredQueue {
    pub lengths: RunLengths,
    pub predicted: Vec<(AppId, Duration)>,
}
