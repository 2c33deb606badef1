//! The JSON of queues.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Units;
use crate::spec::{BalanceRecord, PeriodName};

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
    /// With percentages worked out against the capacity that can be used now.
    pub guaranteed: Units,
    /// The cpu and memory that the guarantee's devices bring, for the tasks that ask for those.
    #[serde(default)]
    pub brought_by_devices: Units,
    /// With percentages of all the partition's nodes. An omitted resource is bounded only by the queues above.
    pub max: Units,
    /// Apps that may hold resources at once.
    pub max_apps: Option<u32>,
    pub limits: Vec<LimitRecord>,
    /// Null if it is inherited.
    pub overcommit: Option<bool>,
    /// In seconds, the time limit of an app that asks for none. This and the next two may be inherited.
    pub default_time_limit: Option<f64>,
    /// In seconds.
    pub max_time_limit: Option<f64>,
    pub max_priority: Option<i32>,
    /// In seconds, and possibly inherited. If null, an app may ask for 600.
    pub max_stop_grace: Option<f64>,
    /// By its guaranteed tasks.
    pub requested: Units,
    /// By those of its tasks that have a fresh measurement. Null if none has.
    pub used: Option<Units>,
    /// The requests of its opportunistic tasks.
    pub opportunistic: Units,
    /// Apps that have not ended.
    pub apps: u64,
    /// Tasks that hold resources.
    pub running: u64,
    /// Those of them that are opportunistic.
    pub opportunistic_tasks: u64,
    pub waiting: u64,
    /// Its part of the partition in the recent past, from 0 to 1. Null, with the next two empty, while
    /// the scheduler does not answer.
    pub past_share: Option<f64>,
    /// One for each resource of its own budget.
    #[serde(default)]
    pub budgets: Vec<BalanceRecord>,
    /// Each user of a `fair` leaf, and each user and group that is under a budget here and has an app
    /// or has spent any of it.
    #[serde(default)]
    pub standings: Vec<StandingRecord>,
}

/// Where one user or one group stands in a queue.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StandingRecord {
    pub user: Option<String>,
    pub group: Option<String>,
    /// Of the partition, from 0 to 1, through work in this queue and below it.
    pub past_share: f64,
    pub budgets: Vec<BalanceRecord>,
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
    pub budget: Option<BudgetRecord>,
}

/// As in the configuration.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct BudgetRecord {
    pub period: PeriodName,
    pub hours: BTreeMap<String, f64>,
}
