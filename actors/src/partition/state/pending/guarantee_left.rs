//! What is left of a queue's guarantee, for a search among parked classes.

use super::needs::Needs;
use crate::model::{QueueId, ResourceSet, Resources};
use crate::partition::state::accounting::Accounting;
use crate::partition::state::rounded::Rounded;

#[derive(Clone, Copy, Debug)]
pub(in crate::partition) struct GuaranteeLeft {
    amounts: Rounded,
    listed: ResourceSet,
    /// The devices that it lists, and what they bring.
    devices: ResourceSet,
    brought: ResourceSet,
}

impl GuaranteeLeft {
    /// `None` if it covers no request.
    pub fn of(accounting: &Accounting, queue: QueueId) -> Option<Self> {
        let guarantee = &accounting.tree()[queue].entitlement.guarantee;
        (!guarantee.listed.is_empty()).then_some(())?;
        let left: Resources = accounting.guarantee_left(queue).collect();
        (left != Resources::ZERO).then(|| Self {
            amounts: Rounded::up(&left),
            listed: guarantee.listed,
            devices: guarantee.devices,
            brought: guarantee.brought,
        })
    }

    /// The listed resources in which all of these classes pass it. `None` if none of them stays within it
    /// in anything.
    pub fn passed_by(&self, needs: &Needs) -> Option<ResourceSet> {
        let has_device = self.devices.intersects(needs.asks_for);
        let owed = if has_device { self.listed.union(self.brought) } else { self.listed };
        let is_passed = |&r: &_| needs.total[r] > self.amounts[r];
        let mut asked = owed.intersection(needs.asks_for).iter();
        asked
            .any(|r| self.amounts[r] > 0.0 && !is_passed(&r))
            .then(|| self.listed.iter().filter(is_passed).collect())
    }

    /// Whether it may cover one of them wholly.
    pub fn may_cover(&self, needs: &Needs) -> bool {
        self.passed_by(needs).is_some_and(ResourceSet::is_empty)
    }
}
