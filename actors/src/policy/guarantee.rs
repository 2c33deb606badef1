//! What a guarantee covers and what it shields, resource by resource.

use crate::model::{Quota, RESOURCES_MAX, ResourceId, ResourceSet, Resources, UNLIMITED};

/// What a guarantee of a device brings with it, unless it lists them itself.
const BROUGHT: [ResourceId; 2] = [ResourceId::CPU, ResourceId::MEMORY];

/// The capacity that guarantees are parts of.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct UsableCapacity {
    /// Wider than an amount, so that it is exact however many unlimited nodes come and go.
    totals: [i128; RESOURCES_MAX],
    /// By resource, how much of each of [`BROUGHT`] is on the nodes that have it.
    beside: [[i128; 2]; RESOURCES_MAX],
}

impl UsableCapacity {
    /// Counts these amounts of a node with that capacity, or with -1 takes them off.
    pub fn add(&mut self, capacity: &Resources, amounts: &Resources, sign: i128) {
        for (resource, _) in capacity.iter() {
            self.totals[resource.index()] += sign * i128::from(amounts[resource]);
            for (sum, brought) in self.beside[resource.index()].iter_mut().zip(BROUGHT) {
                *sum += sign * i128::from(amounts[brought]);
            }
        }
    }

    fn total(&self, resource: ResourceId) -> i64 {
        narrow(self.totals[resource.index()])
    }
}

fn narrow(amount: i128) -> i64 {
    i64::try_from(amount).unwrap_or(UNLIMITED)
}

/// A queue's guarantee in base units.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Guarantee {
    pub amounts: Resources,
    pub listed: ResourceSet,
    /// The devices that it lists, and what those bring for the tasks that ask for them.
    pub devices: ResourceSet,
    pub brought: ResourceSet,
    pub brought_amounts: Resources,
}

/// Which of a queue's tasks a part of its guarantee is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counted {
    AllTasks,
    /// Those that ask for one of the devices that it lists.
    DeviceTasks,
}

/// How a request stands to a guarantee, in the resources that it asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Coverage {
    /// The queue stays within its guarantee in these. The request may reclaim if it is short of one.
    pub within: ResourceSet,
    /// It passes the guarantee in these, or they are devices that are not listed. No plan reclaims for it that is
    /// short of one.
    pub passed: ResourceSet,
}

impl Coverage {
    pub fn is_whole(self) -> bool {
        !self.within.is_empty() && self.passed.is_empty()
    }
}

impl Guarantee {
    pub fn new(quota: &Quota, capacity: &UsableCapacity, device_kinds: ResourceSet) -> Self {
        let resolved = quota.bounds().map(|(r, bound)| (r, bound.resolve(capacity.total(r))));
        let amounts: Resources = resolved.collect();
        let listed: ResourceSet = quota.bounds().map(|(resource, _)| resource).collect();
        let devices = listed.intersection(device_kinds);
        let is_brought = |&(_, r): &(usize, ResourceId)| !devices.is_empty() && !listed.contains(r);
        let brought =
            BROUGHT.into_iter().enumerate().filter(is_brought).map(|(position, resource)| {
                let part = |device: ResourceId| {
                    let (whole, beside) =
                        (capacity.total(device), capacity.beside[device.index()][position]);
                    i128::from(narrow(beside)) * i128::from(amounts[device].min(whole))
                        / i128::from(whole.max(1))
                };
                (resource, narrow(devices.iter().map(part).sum()))
            });
        Self {
            amounts,
            listed,
            devices,
            brought: brought.clone().map(|(r, _)| r).collect(),
            brought_amounts: brought.collect(),
        }
    }

    pub fn is_for_devices_of(&self, asked: &Resources) -> bool {
        self.devices.iter().any(|device| asked[device] > 0)
    }

    /// What it gives of the resource to a task that asks for these amounts. `None` if it does not list it for that task.
    #[inline]
    pub fn owed(&self, resource: ResourceId, asked: &Resources) -> Option<(i64, Counted)> {
        if self.listed.contains(resource) {
            return Some((self.amounts[resource], Counted::AllTasks));
        }
        (self.brought.contains(resource) && self.is_for_devices_of(asked))
            .then(|| (self.brought_amounts[resource], Counted::DeviceTasks))
    }

    /// `devices` are the resources that come as devices, and `used` gives the queue's use without what is `asked`.
    pub fn coverage(
        &self,
        asked: &Resources,
        devices: ResourceSet,
        used: impl Fn(ResourceId, Counted) -> i64,
    ) -> Coverage {
        let mut coverage = Coverage::default();
        for resource in
            self.listed.union(self.brought).union(devices).iter().filter(|&r| asked[r] > 0)
        {
            match self.owed(resource, asked) {
                Some((owed, counted)) if asked[resource] <= owed - used(resource, counted) => {
                    coverage.within = coverage.within.with(resource);
                }
                None if !devices.contains(resource) => {}
                _ => coverage.passed = coverage.passed.with(resource),
            }
        }
        coverage
    }

    /// Whether work that holds these amounts, which `used` includes, borrows the resource. What is not listed
    /// is guaranteed 0.
    #[inline]
    pub fn is_borrowing(
        &self,
        resource: ResourceId,
        held: &Resources,
        used: impl Fn(ResourceId, Counted) -> i64,
    ) -> bool {
        held[resource] > 0
            && self
                .owed(resource, held)
                .is_none_or(|(owed, counted)| used(resource, counted) > owed)
    }

    /// Whether another queue's priority may take work that holds these amounts, which `used` includes, for a request
    /// that is `short` of these resources. Without the work, the queue must still have its guarantee of each of those
    /// and of each device that the work holds, and of at least one resource that it holds.
    pub fn can_spare(
        &self,
        held: &Resources,
        short: ResourceSet,
        used: impl Fn(ResourceId, Counted) -> i64,
    ) -> bool {
        let (mut kept, mut lost) = (ResourceSet::EMPTY, ResourceSet::EMPTY);
        for resource in self.listed.union(self.brought).iter().filter(|&r| held[r] > 0) {
            let Some((owed, counted)) = self.owed(resource, held) else { continue };
            if used(resource, counted).saturating_sub(held[resource]) >= owed {
                kept = kept.with(resource);
            } else {
                lost = lost.with(resource);
            }
        }
        lost.is_empty() || !kept.is_empty() && !lost.intersects(short.union(self.devices))
    }

    /// Whether any task of the queue borrows the resource.
    pub fn is_exceeded_in(
        &self,
        resource: ResourceId,
        used: impl Fn(ResourceId, Counted) -> i64,
    ) -> bool {
        self.borrowed(resource, used) > 0
    }

    /// How much of the resource the queue's tasks hold beyond what it gives them.
    #[inline]
    pub fn borrowed(&self, resource: ResourceId, used: impl Fn(ResourceId, Counted) -> i64) -> i64 {
        let covered = if self.brought.contains(resource) {
            used(resource, Counted::DeviceTasks).min(self.brought_amounts[resource])
        } else {
            self.amounts[resource]
        };
        used(resource, Counted::AllTasks).saturating_sub(covered).max(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Bound;

    const CPU: ResourceId = ResourceId::CPU;
    const GPU: ResourceId = ResourceId::GPU;

    fn amounts(cpu: i64, gpu: i64) -> Resources {
        Resources::ZERO.with(CPU, cpu).with(GPU, gpu)
    }

    fn set(resources: &[ResourceId]) -> ResourceSet {
        resources.iter().copied().collect()
    }

    /// On a node with 16 cpu and 8 GPUs, and one with 100 cpu.
    fn guarantee(listed: &[(ResourceId, i64)]) -> Guarantee {
        let mut capacity = UsableCapacity::default();
        for node in [amounts(16, 8), amounts(100, 0)] {
            capacity.add(&node, &node, 1);
        }
        let quota = listed.iter().map(|&(r, amount)| (r, Bound::Amount(amount))).collect();
        Guarantee::new(&quota, &capacity, set(&[GPU]))
    }

    fn coverage(guarantee: &Guarantee, [cpu, gpu]: [i64; 2], used_cpu: i64) -> [ResourceSet; 2] {
        let used = |r, counted| if (r, counted) == (CPU, Counted::AllTasks) { used_cpu } else { 0 };
        let devices = set(if gpu > 0 { &[GPU] } else { &[] });
        let Coverage { within, passed } = guarantee.coverage(&amounts(cpu, gpu), devices, used);
        [within, passed]
    }

    #[test]
    fn borrowed_cpu_leaves_the_gpus_covered() {
        assert_eq!(
            coverage(&guarantee(&[(CPU, 16), (GPU, 4)]), [1, 1], 17),
            [set(&[GPU]), set(&[CPU])]
        );
    }

    #[test]
    fn a_device_brings_its_part_of_the_nodes_that_have_it_for_the_tasks_that_ask_for_it() {
        let half = guarantee(&[(GPU, 4)]);
        assert_eq!(coverage(&half, [8, 1], 100), [set(&[CPU, GPU]), set(&[])]);
        assert_eq!(coverage(&half, [9, 1], 0), [set(&[GPU]), set(&[CPU])]);
        assert_eq!(coverage(&half, [1, 0], 0), [set(&[]), set(&[])]);
        assert!(half.is_borrowing(CPU, &amounts(1, 0), |_, _| 1));
        assert!(!half.is_borrowing(CPU, &amounts(1, 1), |_, _| 1));
    }

    #[test]
    fn a_priority_takes_only_what_leaves_the_guarantee_whole() {
        let (both, short) = (guarantee(&[(CPU, 4), (GPU, 2)]), set(&[CPU]));
        let spares =
            |held: Resources, used: Resources| both.can_spare(&held, short, |r, _| used[r]);
        assert!(spares(amounts(2, 0), amounts(6, 0)));
        assert!(!spares(amounts(3, 0), amounts(6, 0)));
        assert!(!spares(amounts(2, 1), amounts(6, 2)));
        assert!(spares(amounts(2, 1), amounts(6, 3)));
    }

    #[test]
    fn a_guarantee_of_cpu_never_covers_a_device() {
        assert_eq!(coverage(&guarantee(&[(CPU, 16)]), [1, 1], 0), [set(&[CPU]), set(&[GPU])]);
    }
}
