//! Where each queue stands to its guarantee.

use smallvec::SmallVec;

use super::Accounting;
use crate::model::{Demand, QueueId, ResourceId, ResourceSet, Resources, RunningTaskId};
use crate::policy::guarantee::{Counted, Coverage, UsableCapacity};

/// What a queue's tasks that ask for devices hold, by the devices that they ask for. It does not depend on
/// which of them a guarantee lists.
#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct DeviceTasks(SmallVec<[(ResourceSet, Box<[Resources; 2]>); 1]>);

/// Which of a queue's guaranteed tasks count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Among {
    /// Those that run or are nominated.
    Charged,
    /// Those that run and have not been told to stop.
    Staying,
}

impl DeviceTasks {
    pub(super) fn add(&mut self, devices: ResourceSet, demand: &Demand, among: Among, tasks: i64) {
        let found = self.0.iter().position(|&(known, _)| known == devices);
        let position = found.unwrap_or_else(|| {
            self.0.push((devices, Box::default()));
            self.0.len() - 1
        });
        for (resource, amount) in demand.amounts() {
            self.0[position].1[among as usize][resource] += tasks * amount;
        }
    }

    fn used(&self, resource: ResourceId, listed: ResourceSet, among: Among) -> i64 {
        let counted = self.0.iter().filter(|(devices, _)| devices.intersects(listed));
        counted.map(|(_, used)| used[among as usize][resource]).sum()
    }
}

impl Accounting {
    pub fn set_device_kinds(&mut self, kinds: ResourceSet) {
        self.tree.device_kinds = kinds;
    }

    /// The devices among the amounts. Unlike [`Demand::devices`], it has those that a kubelet hands out.
    pub fn devices_in(&self, amounts: &Resources) -> ResourceSet {
        self.tree.device_kinds.iter().filter(|&device| amounts[device] > 0).collect()
    }

    /// The devices that a task which has just started counts as asking for. A gang's members count as asking
    /// for all of the gang's, since it cannot use those without them.
    #[inline]
    pub(super) fn devices_for(&self, id: RunningTaskId) -> ResourceSet {
        let task = &self.running[id].allocation;
        if !task.app.request.gang && self.open_gangs.group_of(task.app.id, id).is_none() {
            return self.devices_in(task.shape.demand.resources());
        }
        let info = self.app(task.app.id);
        info.gang.as_ref().map_or_else(
            || self.devices_in(&info.used),
            |gang| {
                gang.asks_for
                    .intersection(self.tree.device_kinds)
                    .union(task.shape.demand.devices())
            },
        )
    }

    pub fn set_usable_capacity(&mut self, capacity: &UsableCapacity) {
        if self.tree.resolve_guarantees(capacity) {
            self.reclaimable.forget_totals();
        }
    }

    /// By the tasks that run or are nominated.
    fn charged(&self, queue: QueueId, resource: ResourceId, counted: Counted) -> i64 {
        match counted {
            Counted::AllTasks => self.used(queue)[resource],
            Counted::DeviceTasks => self.by_device_tasks(queue, resource, Among::Charged),
        }
    }

    /// The queue's use without its tasks that are stopping or have yet to start.
    #[inline]
    pub fn staying(&self, queue: QueueId, resource: ResourceId, counted: Counted) -> i64 {
        let account = &self.accounts[self.tree[queue].account];
        match counted {
            Counted::AllTasks => {
                account.used[resource] - account.leaving[resource] - account.nominated[resource]
            }
            Counted::DeviceTasks => self.by_device_tasks(queue, resource, Among::Staying),
        }
    }

    fn by_device_tasks(&self, queue: QueueId, resource: ResourceId, among: Among) -> i64 {
        let state = &self.tree[queue];
        state.device_tasks.used(resource, state.entitlement.guarantee.devices, among)
    }

    /// What is left of the guarantee, for a task that asks for every device that it lists. Nothing is below zero.
    pub fn guarantee_left(&self, queue: QueueId) -> impl Iterator<Item = (ResourceId, i64)> {
        let guarantee = &self.tree[queue].entitlement.guarantee;
        guarantee.listed.union(guarantee.brought).iter().map(move |resource| {
            let (owed, counted) =
                guarantee.owed(resource, &Resources::UNLIMITED).expect("it is listed");
            (resource, (owed - self.charged(queue, resource, counted)).max(0))
        })
    }

    /// Whether any of the tasks that run and stay borrows one of these resources.
    pub fn is_above_guarantee_in(&self, queue: QueueId, resources: ResourceSet) -> bool {
        let guarantee = &self.tree[queue].entitlement.guarantee;
        let used = |resource, counted| self.staying(queue, resource, counted);
        guarantee.listed.is_empty() || resources.iter().any(|r| guarantee.is_exceeded_in(r, used))
    }

    /// What the tasks that run and stay hold beyond the guarantee, in each resource in which they do.
    pub(super) fn borrowed(&self, queue: QueueId) -> Vec<(ResourceId, i64)> {
        let state = &self.tree[queue];
        let used = |resource, counted| self.staying(queue, resource, counted);
        let held = self.accounts[state.account].used.iter().map(|(resource, _)| resource);
        let beyond = held.map(|r| (r, state.entitlement.guarantee.borrowed(r, used)));
        beyond.filter(|&(_, amount)| amount > 0).collect()
    }

    /// Whether it borrows any of the resources that any guarantee could reclaim.
    pub fn is_above_guarantee(&self, queue: QueueId) -> bool {
        self.is_above_guarantee_in(queue, self.tree.guaranteed_resources())
    }

    /// For a request of these amounts in the queue or below it.
    pub fn coverage(&self, queue: QueueId, asked: &Resources) -> Coverage {
        let guarantee = &self.tree[queue].entitlement.guarantee;
        if guarantee.listed.is_empty() {
            return Coverage::default();
        }
        guarantee
            .coverage(asked, self.tree.device_kinds, |r, counted| self.charged(queue, r, counted))
    }
}
