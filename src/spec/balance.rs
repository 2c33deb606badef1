//! Where a budget stands, as `why` and the list of queues give it.

use allotter_actors::model::Balance;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Catalog, PeriodName};

/// One resource of a budget. Amounts are hours, as in the configuration: of a core, of 1Gi, of a
/// whole device or of one counted thing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct BalanceRecord {
    pub resource: String,
    pub period: PeriodName,
    /// The whole budget for one period.
    pub hours: f64,
    /// Since the period began.
    pub spent: f64,
    /// What running tasks would still take if they ran to their time limits.
    pub committed: f64,
    /// Below zero where running work has overdrawn the budget.
    pub left: f64,
    pub renews_at: f64,
}

impl BalanceRecord {
    pub fn new(balance: &Balance, catalog: &Catalog) -> Self {
        let hours = |amount| catalog.kind(balance.resource).hours(amount);
        Self {
            resource: catalog.name(balance.resource).to_string(),
            period: balance.period.into(),
            hours: hours(balance.budget),
            spent: hours(balance.spent),
            committed: hours(balance.committed),
            left: hours(balance.left()),
            renews_at: balance.renews_at.as_secs_f64(),
        }
    }
}
