//! The JSON that the API adds to the shapes in `spec`. The server and the client share these types.

use std::collections::BTreeMap;
use std::sync::Arc;

use allotter_actors::model::{ResourceId, Resources, Usage};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use super::holder::Holder;
pub use super::previews::{ConfigTrial, SubmissionTrial};
pub use super::task_addition::{TaskAddition, TaskNumber};
pub use super::wire_usage::{NodeUse, PeakRecord, TaskUse};
use crate::spec::{Amounts, BaseUnits, Catalog, EvictionRecord, Kind, Why};
pub use crate::view::AppState;

/// Amounts by resource: millicores, bytes, thousandths of a device or whole counts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(value_type = BTreeMap<String, i64>)]
pub struct Units(pub BaseUnits);

impl Units {
    /// Leaves out slots, which are always the number of tasks.
    pub(super) fn of_tasks(resources: &Resources, catalog: &Catalog) -> Self {
        Self(catalog.amounts(&resources.with(ResourceId::SLOTS, 0)))
    }

    pub(super) fn measured(usage: Usage, catalog: &Catalog) -> Self {
        Self(catalog.usage_amounts(usage))
    }
}

/// One page of a list, or the answer to a batch in the batch's order.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct List<T> {
    pub items: Vec<T>,
    /// The `cursor` of the next page, or null on the last.
    pub next: Option<String>,
}

impl<T> List<T> {
    pub(super) fn new(items: impl IntoIterator<Item = T>, next: Option<u64>) -> Self {
        Self { items: items.into_iter().collect(), next: next.map(|key| key.to_string()) }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct DecisionPage<T> {
    pub items: Vec<T>,
    /// The `seq` of the newest decision of all, or 0.
    pub latest: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AppRecord {
    pub name: String,
    pub partition: String,
    pub queue: String,
    pub user: String,
    pub priority: i32,
    pub gang: bool,
    /// Seconds that each task may run, from each start.
    pub time_limit: Option<f64>,
    pub state: AppState,
    /// Whether it takes more tasks.
    pub open: bool,
    /// Its tasks in any state.
    pub total: u32,
    /// Tasks that hold room.
    pub running: u32,
    /// Those of them that are opportunistic.
    pub opportunistic: u32,
    pub waiting: u32,
    pub finished: u32,
    /// With those that passed the time limit.
    pub failed: u32,
    /// Tasks that passed the time limit.
    pub timed_out: u32,
    /// Evictions of its tasks so far.
    pub evicted: u64,
    /// Of a gang that an eviction broke, that eviction.
    pub last_eviction: Option<EvictedTasks>,
    /// The `seq` of the last decision that started a task of it opportunistically.
    pub last_lent: Option<u64>,
    /// That of the last that promoted one.
    pub last_promoted: Option<u64>,
    /// By the tasks that hold room, of both kinds.
    pub requested: Units,
    /// What its ended tasks used at most, for each of its first 16 requests.
    pub peaks: Vec<PeakRecord>,
    /// Why its next task waits. Null in the answer to a submission, and when it is about to start.
    pub reason: Option<String>,
    /// Seconds since the Unix epoch.
    pub submitted_at: f64,
    pub ended_at: Option<f64>,
    /// The groups that it was submitted with. Left out of lists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tasks: Option<Vec<GroupRecord>>,
    /// The latest 20, oldest first. Left out of lists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evictions: Option<Vec<EvictedTasks>>,
    /// In the answer to a submission: whether this very app was there already.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeated: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct WhyRecord {
    pub app: AppRecord,
    /// Null if no task of it waits.
    pub why: Option<Why>,
}

/// Tasks of one app that were evicted at one time for one reason.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct EvictedTasks {
    /// The decision that told the first of them to stop.
    pub seq: u64,
    pub at: f64,
    pub tasks: u32,
    /// The first of them.
    pub task: TaskNumber,
    /// Where that one ran.
    pub node: String,
    pub eviction: EvictionRecord,
    /// For whom and why, as a sentence.
    pub reason: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct GroupRecord {
    pub count: u32,
    /// In a gang, how many of them it needs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min: Option<u32>,
    /// Whether they are marked so.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub opportunistic: bool,
    /// What each task is granted, after its profile and rounding.
    pub resources: Units,
    /// Shown only to the app's owner, the admins of its queue, and admins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum TaskState {
    Waiting,
    Running,
    /// Told to stop, and still holding its room.
    Stopping,
    Finished,
    Failed,
    Cancelled,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TaskRecord {
    pub task: TaskNumber,
    pub state: TaskState,
    pub resources: Units,
    pub has_command: bool,
    /// Whether it now runs in room that is allocated to others.
    pub opportunistic: bool,
    /// How often it has been placed. Above 1 after an eviction or a lost node.
    pub starts: u32,
    /// Where it runs or ended.
    pub node: Option<String>,
    /// The `seq` of the decision that put it there.
    pub placement: Option<u64>,
    /// Why it is stopping or has ended, as in decisions.
    pub cause: Option<String>,
    pub exit_code: Option<i32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AddedTasks {
    #[schema(value_type = String)]
    pub app: Arc<str>,
    /// The others are numbered on from it.
    pub first: TaskNumber,
    pub count: u32,
    /// What each is granted.
    pub resources: Units,
    /// Whether these very tasks were there already.
    pub repeated: bool,
}

/// The end of a task that has no command.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "a report, with an app and a task")]
pub struct Report {
    #[schema(value_type = String)]
    pub app: Arc<str>,
    pub task: TaskNumber,
    /// The `seq` of the decision that placed this run. With it, a late report cannot end a later run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement: Option<u64>,
    /// If omitted: `failed` for an exit code other than 0, and otherwise `finished`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// The most cpu and memory that the run used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak: Option<Amounts>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Finished,
    Failed,
    /// It was opportunistic, and its node stopped it for lack of memory. It waits again.
    Evicted,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Reported {
    /// Reports taken, counting those that were late or repeated and so changed nothing.
    pub reports: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NodeRecord {
    pub name: String,
    pub partition: String,
    pub labels: BTreeMap<String, String>,
    /// If not, an outside resource manager runs its tasks.
    pub runs_commands: bool,
    /// For a node that runs commands.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<crate::dispatch::Presence>,
    pub drained: bool,
    /// Its capacity.
    pub resources: Units,
    /// Whether it takes opportunistic tasks.
    pub overcommit: bool,
    /// By its guaranteed tasks.
    pub requested: Units,
    /// By the whole machine, as last measured. Null if that is stale.
    pub used: Option<Units>,
    /// When it was last measured, since the server started.
    pub measured_at: Option<f64>,
    /// The requests of its opportunistic tasks.
    pub opportunistic: Units,
    /// Tasks that hold room on it.
    pub running: u32,
    /// Those of them that are opportunistic.
    pub opportunistic_tasks: u32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct AddedNodes {
    pub added: usize,
    /// Nodes that were there already.
    pub repeated: usize,
}

/// A parent's figures include those of the queues below it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct QueueRecord {
    pub name: String,
    pub partition: String,
    /// Apps run only in leaves.
    pub leaf: bool,
    pub origin: Origin,
    pub weight: f64,
    pub priority: i32,
    /// With percentages worked out against the partition's present capacity.
    pub guaranteed: Units,
    /// Likewise. An omitted resource is bounded only by the queues above.
    pub max: Units,
    /// Apps that may hold room at once.
    pub max_apps: Option<u32>,
    pub limits: Vec<LimitRecord>,
    /// Null if it is inherited.
    pub overcommit: Option<bool>,
    /// By its guaranteed tasks.
    pub requested: Units,
    /// By those of its tasks that have a fresh measurement. Null if none has.
    pub used: Option<Units>,
    /// The requests of its opportunistic tasks.
    pub opportunistic: Units,
    /// Apps that have not ended.
    pub apps: u64,
    /// Tasks that hold room.
    pub running: u64,
    /// Those of them that are opportunistic.
    pub opportunistic_tasks: u64,
    pub waiting: u64,
}

/// Why a queue exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    Declared,
    /// By a placement rule. It goes when its last app has ended.
    Created,
    /// A reload removed it. It takes no new apps, and goes when its last has ended.
    Draining,
}

/// Caps each of `users`, and each of `groups` as a whole.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LimitRecord {
    pub users: Vec<String>,
    pub groups: Vec<String>,
    pub max: Units,
    pub max_apps: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Reloaded {
    pub file: String,
    /// From what was in force before this call, one a line.
    pub differences: Vec<String>,
    /// Where this call found none: those of the last reload, if the server made that of its own
    /// accord and no call has come since.
    pub already_applied: Vec<String>,
    /// What is valid but probably not meant.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TokenRecord {
    /// The first 16 digits of the token's SHA-256.
    pub id: String,
    pub holder: Holder,
    pub created_at: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CreatedToken {
    pub token: String,
    #[serde(flatten)]
    pub record: TokenRecord,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ProfileRecord {
    pub name: String,
    pub resources: Units,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ResourceRecord {
    pub name: String,
    pub kind: Kind,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Health {
    /// Always `ok`.
    pub status: String,
}
