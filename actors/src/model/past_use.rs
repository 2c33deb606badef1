//! What queues, users and groups have held over time. Fair share and budgets go by it.

use std::sync::Arc;
use std::time::Duration;

use super::{LimitName, Period, ResourceId, Time};

/// How far the past counts in a partition's fair order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FairShare {
    /// Above zero.
    pub half_life: Duration,
    /// The weight of the past share beside the present one, from 0 to 1.
    pub history: f64,
}

impl Default for FairShare {
    fn default() -> Self {
        Self { half_life: Duration::from_secs(7 * 24 * 3600), history: 0.0 }
    }
}

/// One meter's totals at one time. A later reading of the same meter replaces it.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    /// Whose use it counts. `None` for the partition's capacity.
    pub name: Option<Arc<LimitName>>,
    pub at: Time,
    /// Empty once the meter has been dropped.
    pub totals: Vec<ResourceTime>,
}

/// In base units times seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ResourceTime {
    pub resource: ResourceId,
    /// Of guaranteed tasks, with each second halved for every half-life since.
    pub decayed: f64,
    /// Of all tasks, since each of [`Period::ALL`] began.
    pub spent: [f64; 3],
}

/// Where a queue, or a user or group in a queue, stands now.
#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    pub name: Arc<LimitName>,
    /// From 0 to 1: its decayed resource-seconds over those of the capacity, in its dominant resource.
    pub past_share: f64,
    /// For a queue, what its guarantee lists, with percentages as they now are. Then the cpu and memory that its
    /// devices bring.
    pub guaranteed: Vec<(ResourceId, i64)>,
    pub brought_by_devices: Vec<(ResourceId, i64)>,
    /// For a queue, what its tasks that are not stopping hold beyond its guarantee. Amounts of 0 are left out.
    pub borrowed: Vec<(ResourceId, i64)>,
    /// One for each resource of each budget that binds it.
    pub budgets: Vec<Balance>,
}

/// One resource of a budget. Amounts are in base units times seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Balance {
    pub resource: ResourceId,
    pub period: Period,
    pub budget: f64,
    pub spent: f64,
    /// What the tasks that run or are nominated would still take if they ran to their time limits.
    pub committed: f64,
    pub renews_at: Time,
}

impl Balance {
    /// Below zero where running work has overdrawn it.
    pub fn left(&self) -> f64 {
        self.budget - self.spent - self.committed
    }

    /// Whether a request may start that needs so much, or with no time limit anything at all.
    pub fn covers(&self, needed: Option<f64>) -> bool {
        let spendable = self.spendable();
        spendable > 0.0 && needed.is_none_or(|needed| needed <= spendable)
    }

    /// Whether it could, in a period in which nothing else is spent.
    pub fn could_cover(&self, needed: Option<f64>) -> bool {
        Self { spent: 0.0, committed: 0.0, ..*self }.covers(needed)
    }

    /// What is left, such that no rounding denies an exact fit or leaves something of a budget that is spent.
    pub(crate) fn spendable(&self) -> f64 {
        let (left, rounding) = (self.left(), self.budget * 1e-10);
        if left > rounding { left + rounding } else { 0.0 }
    }
}
