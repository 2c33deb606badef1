//! The one ordered stream that the scheduler writes: its decisions, and the other facts that a
//! reader needs to mirror its state.

use std::sync::Arc;

use super::{
    AcceptedGroup, App, AppId, AppOutcome, Availability, Cause, Config, DependencyState, Devices,
    Disposition, EarlierTask, Incident, Locality, Node, Observed, QueueConfig, QueueOrigin,
    QueuePath, Reading, ResourceId, Resources, Retry, Seq, Shape, TaskId, Time, Usage,
};

#[derive(Clone, Debug)]
pub enum Event {
    Decision(Decision),
    /// Comes before any other event of the app. Its tasks follow as `TasksAdded`.
    AppAccepted(Arc<App>),
    TasksAdded {
        app: Arc<App>,
        at: Time,
        group: AcceptedGroup,
    },
    /// The task was removed while it waited.
    TaskDropped {
        app: Arc<App>,
        task: TaskId,
    },
    /// The task will not run again. Its `TaskDropped` follows if it waited, and its release if it runs.
    /// Neither does if its failing gang has already dropped it at a release.
    TaskCancelled {
        app: Arc<App>,
        task: TaskId,
    },
    /// A task that had ended as `was` says waits again. One that runs is requeued by a decision instead.
    TaskRequeued {
        app: Arc<App>,
        task: TaskId,
        at: Time,
        was: Disposition,
        incident: Option<Incident>,
    },
    /// The app has new terms. Allocations that were made earlier may keep the old ones.
    AppUpdated(Arc<App>),
    /// Follows the tasks of an app that is a rerun of `earlier`, which has just been forgotten.
    AppRerun {
        app: Arc<App>,
        earlier: AppId,
        tasks: Arc<[EarlierTask]>,
    },
    AppClosed(Arc<App>),
    /// Follows the placement of the app's first task. A recovery does not repeat it.
    AppStarted(Arc<App>),
    /// The app has been suspended or resumed.
    AppSuspended {
        app: Arc<App>,
        at: Time,
        suspended: bool,
    },
    /// The dependency at this position of the app's `after` has been bound or settled. If it is
    /// broken, the app's cancellation follows.
    Dependency {
        app: Arc<App>,
        at: Time,
        position: u32,
        state: DependencyState,
    },
    /// The app's waiting tasks are dropped. It ends when the running ones have been released.
    AppCancelled(Arc<App>),
    /// The app is a gang that can no longer reach its minimum. Its waiting tasks are dropped, and it
    /// ends when the running ones have been released.
    AppFailing(Arc<App>),
    /// A requeue has undone an `AppFailing`, and the tasks that were dropped then wait again.
    AppNoLongerFailing(Arc<App>),
    /// Comes after the release of the app's last task.
    AppEnded {
        app: Arc<App>,
        at: Time,
        outcome: AppOutcome,
    },
    /// The app ended long ago, and its name is free again.
    AppForgotten(Arc<App>),
    /// Only from a recovery: this many attempts of one task are left out, as their records are gone.
    EarlierAttempts {
        app: AppId,
        attempts: u32,
        evicted: u32,
        failed: u32,
        requeued: u32,
    },
    /// Only from a recovery: the decisions since the last one, up to this, are left out.
    DecisionsSkipped(Seq),
    /// The node has joined, or has been resized, drained or opened again, or its maintenance windows have changed.
    NodeChanged {
        node: Arc<Node>,
        capacity: Box<Resources>,
        availability: Arc<Availability>,
    },
    /// The releases of its tasks follow. A new node of the same name may come before they do.
    NodeRemoved(Arc<Node>),
    /// The queue exists, with this configuration. A parent comes before its children.
    QueueConfigured {
        partition: Arc<str>,
        config: Arc<QueueConfig>,
        origin: QueueOrigin,
    },
    /// The queue was not declared, and had no apps and no children left.
    QueueRemoved {
        partition: Arc<str>,
        queue: QueuePath,
    },
    /// The events for its queues follow.
    Reloaded(Arc<Config>),
    /// Comes in every step that changes what these meters count, so the latest of each is all that a
    /// restart needs.
    Metered {
        partition: Arc<str>,
        readings: Vec<Reading>,
    },
    /// The new totals of a queue's own apps. A leaf that a reload made a parent may still have some.
    QueueChanged {
        partition: Arc<str>,
        queue: QueuePath,
        usage: Box<QueueUsage>,
    },
}

#[derive(Clone, Debug)]
pub struct Decision {
    pub seq: Seq,
    pub at: Time,
    pub kind: DecisionKind,
}

#[derive(Clone, Debug)]
pub enum DecisionKind {
    Placed(Arc<Allocation>),
    /// An opportunistic task is now guaranteed, where it is. Later decisions have this allocation.
    Promoted(Arc<Allocation>),
    /// Whoever runs the task must stop it and report its end. It keeps its resources until then.
    /// A task that is requeued while it stops at its time limit gets a second one, whose cause counts.
    Stopping {
        allocation: Arc<Allocation>,
        placement: Seq,
        cause: Cause,
        eviction: Option<Arc<Eviction>>,
    },
    /// The attempt's resources are free again. `placement` is the decision that started it.
    Released {
        allocation: Arc<Allocation>,
        placement: Seq,
        cause: Cause,
        disposition: Disposition,
        exit_code: Option<i32>,
        observed: Option<Box<Observed>>,
        incident: Option<Incident>,
        eviction: Option<Arc<Eviction>>,
    },
    Rejected {
        app: Arc<str>,
        reason: String,
    },
}

/// One attempt of a task, on a node.
#[derive(Clone, Debug)]
// The fields that are read most come first, so that they mostly share one cache line.
#[repr(C)]
pub struct Allocation {
    pub app: Arc<App>,
    pub shape: Arc<Shape>,
    pub task: TaskId,
    /// How often the task has been placed, counting this time.
    pub attempt: u32,
    /// For an opportunistic task, the idle capacity that it was admitted at.
    pub loan: Option<Box<Usage>>,
    pub node: Arc<Node>,
    pub devices: Devices,
    /// The earliest tier that the node is in, if the task has a preference.
    pub locality: Option<Locality>,
}

impl Allocation {
    pub fn is_opportunistic(&self) -> bool {
        self.loan.is_some()
    }

    /// Whether both stand for the same attempt on the same footing. An update of the app gives some
    /// actors new copies, so the addresses do not tell.
    pub(crate) fn is_same_attempt(&self, other: &Self) -> bool {
        let key = |one: &Self| (one.app.id, one.task, one.attempt, one.is_opportunistic());
        std::ptr::eq(self, other) || key(self) == key(other)
    }

    pub(crate) fn with_app(&self, app: &Arc<App>) -> Arc<Self> {
        Arc::new(Self { app: Arc::clone(app), ..self.clone() })
    }

    /// The task's request, unless it is opportunistic and was seen to use more in an earlier attempt.
    pub fn admitted_at(&self) -> Usage {
        self.loan.as_deref().copied().unwrap_or_else(|| Usage::of(self.shape.demand.resources()))
    }

    /// The task's next attempt, after this one was interrupted.
    pub(crate) fn retry(&self, eviction: Option<&Eviction>) -> Retry {
        let floor = match eviction {
            Some(Eviction::Pressure { peak, .. }) => self.admitted_at().max_each(*peak),
            _ => self.admitted_at(),
        };
        let floor = (floor != Usage::of(self.shape.demand.resources())).then_some(floor);
        Retry { task: self.task, attempt: self.attempt.saturating_add(1), floor }
    }
}

/// For whom and why a task is evicted. Every stop and release with [`Cause::Evicted`] has one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Eviction {
    /// For `app`, which reclaims what `queue` is guaranteed.
    Guarantee { app: Arc<str>, queue: QueuePath },
    /// For `app`, of a higher priority in the same leaf.
    Priority { app: Arc<str>, priority: i32 },
    /// It was elastic, and gave way to the minimum of `app`, a gang of its own leaf and priority.
    Minimum { app: Arc<str> },
    /// Its gang fell below its minimum when `task` stopped.
    GangBroken { task: TaskId, cause: Cause },
    /// It was opportunistic, and its node ran short of `resource`. It had used `peak` at most.
    Pressure { resource: ResourceId, peak: Usage },
    /// It was opportunistic, and held quota or a whole node that `app` needs, or kept it away by a rule.
    Recalled { app: Arc<str> },
}

/// What a leaf queue's apps hold and wait for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueUsage {
    /// The requests of guaranteed tasks.
    pub used: Resources,
    /// The requests of opportunistic tasks.
    pub lent: Resources,
    /// Running tasks, guaranteed and opportunistic.
    pub running: u64,
    pub opportunistic: u64,
    pub waiting: u64,
    /// Apps that have not ended.
    pub apps: u64,
}

impl QueueUsage {
    pub fn add(&mut self, other: &Self) {
        self.used = self.used.saturating_add(&other.used);
        self.lent = self.lent.saturating_add(&other.lent);
        self.running += other.running;
        self.opportunistic += other.opportunistic;
        self.waiting += other.waiting;
        self.apps += other.apps;
    }
}
