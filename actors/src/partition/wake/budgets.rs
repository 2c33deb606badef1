//! Tells which parked classes the budgets rule out.

use crate::model::{ResourceId, Time};
use crate::partition::state::{Needs, Partition, QuotaAccount};

/// Makes up for the rounding of a class's needs.
const SLACK: f64 = 1.0 + 4.0 * f32::EPSILON as f64;

/// What is left of some accounts' budgets, each with when it renews.
#[derive(Clone, Default)]
pub(super) struct BudgetsLeft(Vec<(ResourceId, f64, Time)>);

impl BudgetsLeft {
    #[inline]
    pub fn add(&mut self, state: &Partition, account: &QuotaAccount) {
        if account.has_budget() {
            let balances = state.accounting.balances(account);
            self.0.extend(balances.map(|one| (one.resource, one.spendable(), one.renews_at)));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// If not, a round is run when the budget renews.
    #[inline]
    pub fn may_afford(&self, state: &Partition, needs: &Needs) -> bool {
        let lacking = self.0.iter().find(|&&(resource, left, _)| {
            let amount = f64::from(needs.total[resource]);
            amount > 0.0
                && (left <= 0.0 || amount * f64::from(needs.budgeted_seconds) > left * SLACK)
        });
        lacking.inspect(|&&(.., renews_at)| state.await_renewal(renews_at)).is_none()
    }
}
