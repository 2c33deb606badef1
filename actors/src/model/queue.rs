//! The configuration of one queue.

use std::sync::Arc;
use std::time::Duration;

use super::{AppBounds, Budget, Identity, Per, QueuePath, Quota};

#[derive(Clone, Debug, PartialEq)]
pub struct QueueConfig {
    pub path: QueuePath,
    pub guaranteed: Quota,
    pub max: Quota,
    /// Finite and above zero.
    pub weight: f64,
    pub priority: i32,
    /// Apps here and below that may run at once.
    pub max_apps: Option<u32>,
    /// For the tasks here and below.
    pub budget: Option<Budget>,
    pub limits: Vec<Limit>,
    /// Who may submit here and below. Where no queue on the way to root has a list, everyone may.
    pub submit: Option<People>,
    /// Who may submit, and act on others' apps, here and below.
    pub admin: People,
    /// Work here and below takes no victim outside this queue.
    pub fence: bool,
    /// This and the next six are taken from the nearest ancestor that sets them.
    pub order: Option<AppOrder>,
    pub preempt_lower_priority: Option<bool>,
    /// Whether the priorities of the apps here and below are compared across queues.
    pub share_priorities: Option<bool>,
    /// In place of the partition's.
    pub preemption_delay: Option<Duration>,
    pub spread_replicas: Option<ReplicaSpread>,
    pub min_runtime: Option<Duration>,
    /// If false, its tasks are never opportunistic, and their nodes take none that are.
    pub overcommit: Option<bool>,
    pub bounds: AppBounds,
    /// What a queue that a rule creates under this one is like, but for its path. A queue with a
    /// template is a parent even while it has no child.
    pub template: Option<Arc<QueueConfig>>,
}

impl QueueConfig {
    pub fn new(path: QueuePath) -> Self {
        Self {
            path,
            guaranteed: Quota::default(),
            max: Quota::default(),
            weight: 1.0,
            priority: 0,
            max_apps: None,
            budget: None,
            limits: Vec::new(),
            submit: None,
            admin: People::default(),
            fence: false,
            order: None,
            preempt_lower_priority: None,
            share_priorities: None,
            preemption_delay: None,
            spread_replicas: None,
            min_runtime: None,
            overcommit: None,
            bounds: AppBounds::default(),
            template: None,
        }
    }
}

/// Why a queue exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueOrigin {
    Declared,
    /// A placement rule created the queue. It goes when its last app has ended.
    Created,
    /// A reload removed it. It takes no new apps, and goes when its last has ended.
    Draining,
}

/// The order of apps of equal priority in a leaf.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AppOrder {
    #[default]
    Fifo,
    /// The user with the lowest dominant share first, and then that user's app with the lowest.
    Fair,
    /// The one that has waited most for its predicted length first.
    Responsive,
}

/// How a leaf places the tasks of one [replica set](super::Constraints::replica_set).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ReplicaSpread {
    /// As any other tasks.
    #[default]
    Off,
    /// Evenly over the nodes, and with a label also over its values.
    Over(Per),
}

/// What binds a namespace's apps, and what they are owed. The default is nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NamespaceQuota {
    /// This and `max_apps` are for its apps together, whatever their queues.
    pub max: Quota,
    pub max_apps: Option<u32>,
    /// For the queue that a placement rule creates for the namespace, in place of its template's.
    pub guaranteed: Quota,
}

/// Users and groups by name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct People {
    pub users: Vec<String>,
    pub groups: Vec<String>,
}

impl People {
    /// In place of a name: every user, or every group.
    pub const ANY: &str = "*";

    pub fn include(&self, identity: &Identity) -> bool {
        let listed =
            |list: &[String], name: &String| list.iter().any(|n| n == name || n == Self::ANY);
        listed(&self.users, &identity.user)
            || identity.groups.iter().any(|g| listed(&self.groups, g))
    }
}

/// Caps each listed user, and each listed group's members together, in a queue and below it.
/// [`People::ANY`] stands for those that no limit of the queue names.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limit {
    pub people: People,
    pub max: Quota,
    pub max_apps: Option<u32>,
    pub budget: Option<Budget>,
}

/// Whose use a maximum counts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    Queue,
    User(String),
    Group(String),
    /// A namespace spans queues, so its quota is a limit of root.
    Namespace(Arc<str>),
}

/// One maximum: a queue's own, or its limit on one user, group or namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LimitName {
    pub queue: QueuePath,
    pub scope: Scope,
}
