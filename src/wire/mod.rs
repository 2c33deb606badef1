//! What the server and its clients share: the JSON that the API adds to the types in `spec`, the
//! limits on a call, tokens and TLS.

mod apps;
mod changes;
mod filter;
mod holder;
mod hours;
pub(crate) mod in_base64;
mod listing;
mod nodes;
mod pods;
pub mod preview;
mod problem;
mod queues;
mod signals;
mod stdin;
mod task_addition;
mod tasks;
pub mod tls;
mod token;
mod usage;
pub mod workload;

use allotter_actors::model::{ResourceId, Resources, Usage};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::apps::{AppRecord, AppState, EvictedTasks, GroupRecord, RestartedTasks, WhyRecord};
pub use self::changes::{
    AppAction, CHANGED_APPS_MAX, ChangedApp, Changes, RequeueRequest, Rerun, RerunRecord,
};
pub use self::filter::AppFilter;
pub use self::holder::Holder;
pub use self::hours::{By, ResourceHours, UsageRecord, UsageReport};
pub use self::listing::{
    BlockerKind, BlockerSummary, ListedApp, ListingFilter, RunRecord, TaskRange,
};
pub use self::nodes::{AddedNodes, FaultRecord, NodeRecord, Presence, WindowRecord};
pub use self::pods::{PodStateName, PodWhy};
pub use self::preview::{ConfigTrial, SubmissionTrial};
pub use self::problem::Problem;
pub use self::queues::{BudgetRecord, LimitRecord, Origin, QueueRecord, StandingRecord};
pub use self::signals::{SignalRequest, Signalled};
pub use self::stdin::{
    INPUT_BYTES_MAX, INPUT_HOLD, InputOffer, InputPiece, InputReceipt, InputState, InputTaken,
};
pub use self::task_addition::{TaskAddition, TaskNumber};
pub use self::tasks::{
    AddedTasks, LogPosition, LogWindow, Outcome, Report, Reported, Stream, TaskRecord, TaskState,
};
pub use self::token::{
    CA_FILE_VARIABLE, DATA_DIR_VARIABLE, KUBE_CONTEXT_VARIABLE, PLAIN_HTTP_VARIABLE,
    SERVER_VARIABLE, TOKEN_VARIABLE, Token, WayToServer,
};
pub use self::usage::{NodeUse, PeakRecord, TaskUse};
use crate::spec::{BaseUnits, Catalog, Kind};

/// A larger request body gets 413.
pub const BODY_BYTES_MAX: usize = 32 << 20;

/// The largest `limit` of a paged list.
pub const PAGE_ITEMS_MAX: usize = 10_000;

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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<f64>,
}

/// Whom the call's token stands for.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CallerRecord {
    pub user: String,
    pub groups: Vec<String>,
    /// `admin`, `user` or `task`.
    pub role: String,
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
