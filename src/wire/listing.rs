//! The tasks of many apps in one list, and the query that chooses them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::filter::query_of;
use super::{AppState, TaskState, Units};
use crate::spec::DependencyTable;

/// An app must pass every filter that is given. One that is given empty is refused.
#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct ListingFilter {
    /// Ids, with commas between them. No other app is looked at, and an unknown id is no error.
    pub id: Option<String>,
    /// As for `GET /v1/apps`.
    pub user: Option<String>,
    /// As for `GET /v1/apps`.
    pub queue: Option<String>,
    /// As for `GET /v1/apps`.
    pub state: Option<String>,
    /// As for `GET /v1/apps`.
    pub name: Option<String>,
    /// Whole titles, one a line. An app with no title goes by its name.
    pub titles: Option<String>,
    /// Leaves out the apps that the caller may not change.
    pub managed: bool,
    /// Leaves out the apps that ended before this, in seconds since the Unix epoch, and such tasks outside gangs.
    pub since: Option<f64>,
    /// Leaves out the apps that were submitted after this.
    pub until: Option<f64>,
    /// Only the task of this number, or all the tasks of a gang.
    pub task: Option<u32>,
    /// Adds each waiting app's `blocker`.
    pub blockers: bool,
    /// Adds `command`, where the caller may see it.
    pub commands: bool,
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// Entries of `tasks` in a page: 1,000 by default, and never more than 10,000.
    #[param(minimum = 1)]
    pub limit: Option<usize>,
}

impl ListingFilter {
    /// `&key=value` for each filter. Paging is left to the caller.
    pub fn query(&self) -> String {
        let flag = |is_set: bool| is_set.then(|| "true".into());
        query_of([
            ("id", self.id.clone()),
            ("user", self.user.clone()),
            ("queue", self.queue.clone()),
            ("state", self.state.clone()),
            ("name", self.name.clone()),
            ("titles", self.titles.clone()),
            ("managed", flag(self.managed)),
            ("since", self.since.map(|at| at.to_string())),
            ("until", self.until.map(|at| at.to_string())),
            ("task", self.task.map(|task| task.to_string())),
            ("blockers", flag(self.blockers)),
            ("commands", flag(self.commands)),
        ])
    }
}

/// An app with its tasks. Keys that are null, false or empty are left out.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ListedApp {
    pub id: u64,
    /// Whether these are further tasks of the app that the page before ended with. Then `after`,
    /// `annotations` and `command` are left out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub continued: bool,
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    pub partition: String,
    pub queue: String,
    pub user: String,
    pub priority: i32,
    pub state: AppState,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub gang: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exclusive: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub suspended: bool,
    /// False if a task that is evicted or loses its node has failed.
    pub rerun: bool,
    /// Seconds that each task may run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_limit: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_running: Option<u32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<DependencyTable>,
    /// Whether it was cancelled because one of those can never hold.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub broken_dependency: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub annotations: Option<Arc<BTreeMap<String, String>>>,
    /// Seconds since the Unix epoch.
    pub submitted_at: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_after: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<f64>,
    /// Its tasks in any state, listed or not.
    pub total: u32,
    /// What each task of its first group asks for.
    pub resources: Units,
    /// That of its first group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<Vec<String>>,
    /// Left out if no task waits, or the next is about to start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocker: Option<BlockerSummary>,
    /// By number.
    pub tasks: Vec<TaskRange>,
}

/// One task, or consecutive identical tasks that have no run to show.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TaskRange {
    pub first: u32,
    pub count: u32,
    pub state: TaskState,
    /// How often each has been placed.
    pub starts: u32,
    /// What each asks for or was given, if that is not the app's `resources`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resources: Option<Units>,
    /// Left out while it waits, and if it was cancelled then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<RunRecord>,
}

impl TaskRange {
    pub fn numbers(&self) -> Range<u32> {
        self.first..self.first + self.count
    }
}

/// A task's present or last run.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct RunRecord {
    pub node: String,
    pub started_at: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<f64>,
    /// Why it is stopping or has ended, as in decisions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// The signal that killed its main process. The exit code is then 128 more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signal: Option<u8>,
    /// Whether the kernel killed one of its processes for lack of memory.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub out_of_memory: bool,
    /// The most cpu and memory that it used, once it has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peak: Option<Units>,
    /// The CPU time that its command took, once it has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_seconds: Option<f64>,
}

/// The first thing that keeps an app's next task from starting, without the numbers that `why` has.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct BlockerSummary {
    pub kind: BlockerKind,
    /// The resource of a `max` or a `budget`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource: Option<String>,
    /// Whether that limit, or a `max-apps`, is on the user alone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub per_user: bool,
    /// Whether an identical request is ahead of it, or what it needs is held for another.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub behind: bool,
}

/// As the `kind` of a blocker in `why`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum BlockerKind {
    Max,
    MaxApps,
    Budget,
    QuotaHeld,
    NoRoom,
    HoldsOut,
    Reclaiming,
    Regrouping,
    TooFewMembers,
    BehindGang,
    Suspended,
    Dependency,
    MaxRunning,
    RetryDelay,
    StartAfter,
}
