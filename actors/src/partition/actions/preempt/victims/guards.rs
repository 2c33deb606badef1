//! Which tasks the guarantees of their own queues shield from a request.

use super::planner::PreemptionPlanner;
use crate::model::{QueueId, ResourceId, ResourceSet, Resources};
use crate::policy::guarantee::Counted;

/// One task or a whole gang, in a leaf whose tasks the request may take.
#[derive(Clone, Copy)]
pub(super) struct Guarded<'g> {
    pub leaf: QueueId,
    /// The queues above it that have a guarantee, and are not above the request.
    pub guards: &'g [QueueId],
    pub holds: &'g Resources,
}

impl PreemptionPlanner<'_> {
    /// The queue's use once the plan's victims have gone.
    fn use_after_victims(&self, queue: QueueId, resource: ResourceId, counted: Counted) -> i64 {
        let taken = match counted {
            Counted::AllTasks => self.taken.get(&self.accounting.tree()[queue].account),
            Counted::DeviceTasks => self.taken_with_devices.get(&queue),
        };
        let staying = self.accounting.staying(queue, resource, counted);
        staying.saturating_sub(taken.map_or(0, |taken| taken[resource]))
    }

    /// Whether it may go for a request that is `short` of these resources, once `more` has gone from each queue too.
    pub(super) fn guards_allow(
        &self,
        victim: Guarded,
        short: ResourceSet,
        more: impl Fn(QueueId, ResourceId, Counted) -> i64,
    ) -> bool {
        let used = |queue, r, counted| {
            self.use_after_victims(queue, r, counted).saturating_sub(more(queue, r, counted))
        };
        if self.search.rights.guarantee.is_none() {
            return victim.guards.iter().all(|&guard| {
                let guarantee = &self.accounting.tree()[guard].entitlement.guarantee;
                guarantee.can_spare(victim.holds, short, |r, counted| used(guard, r, counted))
            });
        }
        let within = self.search.rights.coverage.within;
        // The request may be short of what its guarantee covers on another node, or under a maximum.
        let reclaimed = if short.intersects(within) { short.intersection(within) } else { within };
        let borrows = |&guard: &QueueId| {
            let guarantee = &self.accounting.tree()[guard].entitlement.guarantee;
            reclaimed.iter().any(|r| {
                guarantee.is_borrowing(r, victim.holds, |r, counted| used(guard, r, counted))
            })
        };
        victim.guards.iter().all(borrows)
            && !self.could_reclaim(victim, short, |queue, r, counted| {
                used(queue, r, counted) - victim.holds[r]
            })
    }

    /// For one of the plan's victims.
    pub(super) fn could_reclaim_afterwards(&self, victim: Guarded, short: ResourceSet) -> bool {
        self.could_reclaim(victim, short, |queue, r, counted| {
            self.use_after_victims(queue, r, counted)
        })
    }

    /// Whether the victim could take its room back from the request. It would be short of what the request was,
    /// and `used` gives its queues' use without it.
    fn could_reclaim(
        &self,
        victim: Guarded,
        short: ResourceSet,
        used: impl Fn(QueueId, ResourceId, Counted) -> i64,
    ) -> bool {
        let (tree, rights) = (self.accounting.tree(), self.search.rights);
        let short: ResourceSet = short.iter().filter(|&r| victim.holds[r] > 0).collect();
        let borrowed = short.without(rights.coverage.within);
        if borrowed.is_empty()
            || tree
                .path(victim.leaf)
                .any(|queue| tree[queue].config.fence && !tree.is_within(rights.leaf, queue))
        {
            return false;
        }
        let asked = self.ask.total.resources();
        let would_borrow = |resource| {
            let mut apart =
                tree.path(rights.leaf).take_while(|&queue| !tree.is_within(victim.leaf, queue));
            apart.all(|queue| {
                let used =
                    |r, counted| self.use_after_victims(queue, r, counted).saturating_add(asked[r]);
                tree[queue].entitlement.guarantee.is_borrowing(resource, asked, used)
            })
        };
        let devices = tree.device_kinds();
        victim.guards.iter().any(|&guard| {
            let guarantee = &tree[guard].entitlement.guarantee;
            let coverage =
                guarantee.coverage(victim.holds, devices, |r, counted| used(guard, r, counted));
            !coverage.passed.intersects(short)
                && coverage.within.intersection(borrowed).iter().any(would_borrow)
        })
    }
}
