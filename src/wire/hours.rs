//! The JSON of a report of usage.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// What the rows of a report are.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum By {
    #[default]
    Queue,
    User,
    App,
}

impl By {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queue => "queue",
            Self::User => "user",
            Self::App => "app",
        }
    }
}

/// Hours by resource, of cores, Gi, whole devices or whole counts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(value_type = BTreeMap<String, f64>)]
pub struct ResourceHours(pub BTreeMap<Arc<str>, f64>);

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct UsageReport {
    pub items: Vec<UsageRecord>,
    /// The start of the range, in seconds since the Unix epoch.
    pub from: f64,
    /// Its end, which is no part of it, or the time of the report if that is earlier.
    pub to: f64,
    /// Runs that ended before this may be missing.
    pub history_begins_at: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct UsageRecord {
    /// By `app` only.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub app: Option<Arc<str>>,
    /// By `user` or `app`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub user: Option<Arc<str>>,
    /// By `queue` or `app`: the leaf that the apps were put in.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub queue: Option<Arc<str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub partition: Option<Arc<str>>,
    /// Of requests held.
    pub hours: ResourceHours,
    /// The part of `hours` in runs that ended by eviction.
    pub lost: ResourceHours,
    /// The part of `hours` in runs whose use was measured. Only cpu and memory are.
    pub measured: ResourceHours,
    /// What those runs used.
    pub used: ResourceHours,
}
