//! Apps and their tasks, as they are asked for and as the scheduler knows them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::{
    AppId, Constraints, Delay, Dependency, Environment, PartitionConfig, QueueId, QueuePath,
    ResourceId, Resources, RetryPolicy, Shape, Time, Warning,
};

/// The tag that holds an app's namespace.
pub const NAMESPACE_TAG: &str = "namespace";

/// An app with this tag may name a declared leaf by the last part of its path, as Volcano's workloads do.
pub const SHORT_QUEUE_TAG: &str = "queue.short";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    pub user: String,
    pub groups: Vec<String>,
}

impl Identity {
    /// Owns the apps that only account for running pods which no user's app takes. Nobody asked for
    /// those apps, so no limit on apps refuses or counts them. It is not a valid name for a user.
    pub const SYSTEM_USER: &str = "@kubernetes";

    pub fn is_system(&self) -> bool {
        self.user == Self::SYSTEM_USER
    }
}

/// The users beside its owner who have tasks in an app, as in a gang of pods.
pub type CoOwners = Vec<Arc<Identity>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AppRequest {
    /// Unique across partitions, among the apps that have not ended.
    pub name: Arc<str>,
    /// Free text, which the scheduler only carries.
    pub title: Option<Arc<str>>,
    /// Tells a new submission of an identical app, which has another key, from a repeated call.
    pub submission_key: Option<Arc<str>>,
    pub partition: Arc<str>,
    pub queue: Option<QueuePath>,
    pub owner: Arc<Identity>,
    /// Counts inside its leaf queue, and across the queues that share priorities with that.
    pub priority: i32,
    /// An open app takes more tasks, and does not end until it is closed or cancelled.
    pub open: bool,
    /// The `min` of every group starts at once or not at all. Such an app is never open, but an open
    /// one can be given an [open gang](super::GangRequest).
    pub gang: bool,
    /// Each task has its node to itself, and is charged for all of it.
    pub exclusive: bool,
    /// If set, it never evicts, whatever its priority or its guarantee.
    pub never_preempts: bool,
    /// How long each task may run, from each start. Above zero.
    pub time_limit: Option<Duration>,
    /// Whether `time_limit` is its queue's default. Only the scheduler sets this.
    pub has_default_time_limit: bool,
    /// How long its tasks wait for the nodes that they prefer. As its partition says if `None`.
    pub delay: Option<Delay>,
    /// The time between SIGTERM and SIGKILL. The server's if `None`.
    pub stop_grace: Option<Duration>,
    pub warn: Option<Arc<Warning>>,
    /// Tags that placement rules may choose a queue by. One names the namespace.
    pub tags: BTreeMap<String, String>,
    /// Free text by name, which the scheduler only keeps. Never an empty map.
    pub annotations: Option<Arc<BTreeMap<String, String>>>,
    /// None of its tasks is eligible until all of these hold.
    pub after: Vec<Dependency>,
    /// Whether the app was submitted suspended. Resuming the app does not clear this.
    pub suspended: bool,
    /// None of its tasks is eligible before this time.
    pub start_after: Option<Time>,
    /// How many of its tasks may run at once. Above zero, and at least a gang's minimum.
    pub max_running: Option<u32>,
    pub retry: RetryPolicy,
    pub groups: Vec<TaskGroup>,
}

impl AppRequest {
    pub fn namespace(&self) -> Option<&str> {
        self.tags.get(NAMESPACE_TAG).map(String::as_str)
    }

    /// If not, the app is told when its tasks become eligible.
    pub(crate) fn starts_eligible(&self) -> bool {
        self.after.is_empty() && !self.suspended
    }

    /// The time limit that the app asked for, if it did.
    pub fn own_time_limit(&self) -> Option<Duration> {
        self.time_limit.filter(|_| !self.has_default_time_limit)
    }

    /// Whether this accepted request is what `asked` became when its queue's default was filled in.
    pub(crate) fn came_from(&self, asked: &Self) -> bool {
        // An app that was stored before there was a crash limit lacks the one that a repeat is given.
        if self.retry.crash_limit.is_none() && asked.retry.crash_limit.is_some() {
            let retry = RetryPolicy { crash_limit: None, ..asked.retry };
            return self.came_from(&Self { retry, ..asked.clone() });
        }
        if self.has_default_time_limit {
            return Self { time_limit: None, has_default_time_limit: false, ..self.clone() }
                == *asked;
        }
        self == asked
    }

    /// With nothing else asked for, in the default partition.
    pub fn new(name: Arc<str>, owner: Arc<Identity>, groups: Vec<TaskGroup>) -> Self {
        let partition = PartitionConfig::DEFAULT_NAME.into();
        let (queue, priority, open, gang, never_preempts, time_limit, delay, tags) =
            Default::default();
        Self {
            name,
            title: None,
            submission_key: None,
            partition,
            queue,
            owner,
            exclusive: false,
            priority,
            open,
            gang,
            never_preempts,
            time_limit,
            has_default_time_limit: false,
            delay,
            stop_grace: None,
            warn: None,
            tags,
            annotations: None,
            after: Vec::new(),
            suspended: false,
            start_after: None,
            max_running: None,
            retry: RetryPolicy::default(),
            groups,
        }
    }
}

/// Identical tasks, as they are asked for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskGroup {
    /// At least 1.
    pub count: u32,
    /// What each task is granted, after its profile and rounding.
    pub resources: Resources,
    pub launch: Option<Arc<Launch>>,
    /// In a gang, how many of them it needs: at most `count`. The rest are elastic.
    pub min: u32,
    /// Tasks that are not preemptible are evicted only when nothing else would do.
    pub preemptible: bool,
    /// Whether the tasks may run on capacity that is allocated but idle.
    pub opportunistic: bool,
    pub constraints: Option<Arc<Constraints>>,
}

impl TaskGroup {
    pub fn new(count: u32, resources: Resources) -> Self {
        Self {
            count,
            resources,
            launch: None,
            min: count,
            preemptible: true,
            opportunistic: false,
            constraints: None,
        }
    }

    /// As a part of an open gang, whose tasks are neither opportunistic nor spread as replicas.
    pub(crate) fn in_open_gang(mut self, count: u32) -> Self {
        if let Some(own) = self.constraints.as_mut().filter(|own| own.replica_set.is_some()) {
            Arc::make_mut(own).replica_set = None;
        }
        Self { count, opportunistic: false, ..self }
    }
}

/// How to start a task's process. The scheduler only carries it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Launch {
    pub command: Vec<String>,
    pub directory: Option<PathBuf>,
    pub environment: Environment,
    /// Patterns of the files that take its stdout and its stderr, in place of its log.
    pub output: Option<String>,
    pub error: Option<String>,
    /// The permissions that its new files do not get. The agent's own if `None`.
    pub umask: Option<u32>,
    /// Whether it waits for the reader of its output, so that none is cut.
    pub attached: bool,
    pub stdin: Stdin,
}

/// What a task reads. Its owner writes to a pipe or a terminal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stdin {
    #[default]
    Null,
    Pipe,
    /// A pseudo-terminal, with the size that its window has at first.
    Terminal {
        rows: u16,
        columns: u16,
    },
}

impl Stdin {
    /// The one task of an app that has input.
    pub const TASK: super::TaskId = super::TaskId(0);
}

/// What stays the same about an accepted app.
#[derive(Debug)]
// Keeps its fields off the cache line of its reference count, which every placement writes.
#[repr(align(64))]
pub struct App {
    pub id: AppId,
    /// What users know as its id. It rises with each app, and no other app ever has it.
    pub number: u64,
    pub request: AppRequest,
    /// The leaf that it was put in.
    pub queue: QueuePath,
    pub queue_id: QueueId,
    pub submitted_at: Time,
}

impl App {
    pub fn name(&self) -> &Arc<str> {
        &self.request.name
    }

    /// The number that `42` or `@42` may stand for. Digits alone may be a name too, but no name starts with `@`.
    pub fn number_in(text: &str) -> Option<u64> {
        let digits = text.strip_prefix('@').unwrap_or(text);
        let is_plain = !digits.starts_with('0') && digits.bytes().all(|byte| byte.is_ascii_digit());
        digits.parse().ok().filter(|_| is_plain)
    }

    /// A rerun has the number of the app that it runs again, and an id of its own.
    pub fn is_rerun(&self) -> bool {
        self.number != self.id.number()
    }

    pub fn counts_towards_max_apps(&self) -> bool {
        !self.request.owner.is_system()
    }
}

/// Identical tasks that have been accepted: a range of task numbers with one shape.
#[derive(Clone, Debug)]
pub struct AcceptedGroup {
    pub tasks: Range<u32>,
    pub shape: Arc<Shape>,
    pub launch: Option<Arc<Launch>>,
    /// The constraints as they were asked for, which the shape has only in resolved form.
    pub constraints: Option<Arc<Constraints>>,
}

impl AcceptedGroup {
    /// For tasks that were added to an open app.
    pub(crate) fn as_asked(&self) -> TaskGroup {
        let Self { tasks, shape, launch, constraints } = self;
        let resources = shape.demand.resources().with(ResourceId::SLOTS, 0);
        TaskGroup {
            launch: launch.clone(),
            preemptible: shape.preemptible,
            opportunistic: shape.opportunistic,
            constraints: constraints.clone(),
            ..TaskGroup::new(tasks.len() as u32, resources)
        }
    }

    /// Merges `next` into this group if it continues its range, so that tasks added one by one cost no
    /// more than a count.
    pub fn absorb(&mut self, next: &Self) -> bool {
        // Equal environments may still differ in what they inherit.
        let variables = |group: &Self| group.launch.as_ref()?.environment.fingerprint();
        let continues = self.tasks.end == next.tasks.start
            && self.shape.id == next.shape.id
            && self.launch == next.launch
            && variables(self) == variables(next);
        if continues {
            self.tasks.end = next.tasks.end;
        }
        continues
    }
}
