//! A preview as JSON.

mod text;
mod trials;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::trials::{ConfigTrial, SubmissionTrial};
use crate::spec::{BaseUnits, Why};

/// `alone` is what happens without the change, and `changed` what happens with it.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Preview {
    /// The seconds that were played.
    pub ahead: f64,
    /// Between the configuration in force and the new one.
    pub differences: Vec<String>,
    pub notes: Vec<String>,
    pub alone: Fate,
    pub changed: Fate,
    /// The apps of a submission, in its order.
    pub submitted: Vec<Newcomer>,
    /// The other apps that anything happens to. Those whose fates differ are first.
    pub apps: Vec<AppChange>,
    /// Those beyond the first 10,000.
    pub more_apps: usize,
    /// Those with apps in them or below them, each before its children.
    pub queues: Vec<QueueChange>,
}

/// Counts of tasks. Times are in seconds from now.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Fate {
    pub started: u64,
    pub evicted: u64,
    pub promoted: u64,
    pub timed_out: u64,
    pub first_start: Option<f64>,
    pub first_eviction: Option<f64>,
    /// Of an app's first eviction.
    pub eviction_reason: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Newcomer {
    pub name: String,
    /// Null if the same app is there already.
    pub queue: Option<String>,
    pub tasks: u64,
    #[serde(flatten)]
    pub fate: Fate,
    /// Why a task of it still waits at the end.
    pub reason: Option<String>,
    /// The same in full, for the first ten that wait.
    pub why: Option<Why>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AppChange {
    pub name: String,
    pub partition: String,
    pub queue: String,
    pub user: String,
    pub alone: Fate,
    pub changed: Fate,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct QueueChange {
    pub name: String,
    pub partition: String,
    pub now: Holding,
    pub alone: Holding,
    pub changed: Holding,
}

/// Of a queue and those below it.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Holding {
    /// The largest part of any of the partition's resources that its guaranteed tasks hold.
    pub share: f64,
    #[schema(value_type = BTreeMap<String, i64>)]
    pub requested: BaseUnits,
    pub running: u64,
    pub waiting: u64,
}

impl Fate {
    pub(crate) fn plus(self, other: &Self) -> Self {
        let first = |a: Option<f64>, b| a.into_iter().chain(b).reduce(f64::min);
        Self {
            started: self.started + other.started,
            evicted: self.evicted + other.evicted,
            promoted: self.promoted + other.promoted,
            timed_out: self.timed_out + other.timed_out,
            first_start: first(self.first_start, other.first_start),
            first_eviction: first(self.first_eviction, other.first_eviction),
            eviction_reason: None,
        }
    }
}

impl AppChange {
    pub(crate) fn differs(&self) -> bool {
        self.alone != self.changed
    }
}
