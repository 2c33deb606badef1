//! The adapter's own records: where each pod stands, and what the scheduler has been told of apps,
//! nodes, quotas and gangs. Nothing here does I/O.

mod apps;
mod batch;
mod budgets;
mod conflicts;
pub mod evictions;
mod forecasts;
mod gang_claims;
mod gangs;
mod group_pods;
mod measurements;
mod nodes;
mod notices;
mod outbox;
mod placeholders;
mod pod_state;
mod pods;
mod quotas;
mod reviews;

pub use self::apps::Apps;
pub use self::batch::{Batch, Subject};
pub use self::budgets::Budgets;
pub use self::conflicts::Conflicts;
pub use self::forecasts::Forecasts;
pub use self::gang_claims::GangClaims;
pub use self::gangs::{GangContext, Gangs};
pub use self::group_pods::GroupPods;
pub use self::measurements::{Measurements, MetricsPoll, MetricsScope};
pub use self::nodes::Nodes;
pub use self::notices::{EventKind, Events, Notice, Notices, PlaceholderAction, PodEvent};
pub use self::outbox::{Action, Outbox, Outcome, Write};
pub use self::placeholders::Placeholders;
pub use self::pod_state::{EvictionState, Membership, PodState, RETRY_AFTER, Stage, Task};
pub use self::pods::Pods;
pub use self::quotas::Quotas;
pub use self::reviews::Reviews;
