//! The JSON that the API adds to the shapes in `spec`. The server and the client share these types.

mod apps;
mod nodes;
pub mod preview;
mod queues;
mod task_addition;
mod tasks;
mod usage;

use allotter_actors::model::{ResourceId, Resources, Usage};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::apps::{AppRecord, EvictedTasks, GroupRecord, RestartedTasks, WhyRecord};
pub use self::nodes::{AddedNodes, FaultRecord, NodeRecord};
pub use self::queues::{LimitRecord, Origin, QueueRecord};
pub use self::task_addition::{TaskAddition, TaskNumber};
pub use self::tasks::{
    AddedTasks, LogPosition, LogWindow, Outcome, Report, Reported, TaskRecord, TaskState,
};
pub use self::usage::{NodeUse, PeakRecord, TaskUse};
pub use crate::server::api::holder::Holder;
pub use crate::server::api::previews::{ConfigTrial, SubmissionTrial};
pub use crate::server::view::AppState;
use crate::spec::{BaseUnits, Catalog, Kind};

/// Amounts by resource: millicores, bytes, thousandths of a device or whole counts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(value_type = BTreeMap<String, i64>)]
pub struct Units(pub BaseUnits);

impl Units {
    /// Leaves out slots, which are always the number of tasks.
    pub(crate) fn of_tasks(resources: &Resources, catalog: &Catalog) -> Self {
        Self(catalog.amounts(&resources.with(ResourceId::SLOTS, 0)))
    }

    pub(crate) fn measured(usage: Usage, catalog: &Catalog) -> Self {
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
    pub(crate) fn new(items: impl IntoIterator<Item = T>, next: Option<u64>) -> Self {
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
