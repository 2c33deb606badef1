//! What plans ask of a node's resources beyond a plain fit. Plans may book more than is free.

use super::{Device, Devices, NodeResources, WHOLE_DEVICE, counted, described};
use crate::model::{Demand, ResourceId};

impl NodeResources {
    /// Takes every task away, and whatever withholds a device.
    pub fn vacate(&mut self) {
        (self.free, self.exclusive_tasks) = (self.capacity, 0);
        self.devices.iter_mut().for_each(|(_, used)| *used = 0);
        if let Some(own) = &mut self.described {
            own.taken.clear();
            own.withheld = 0;
        }
    }

    /// Keeps only what is free both here and in another state of the same node.
    pub fn narrow(&mut self, other: &Self) {
        self.exclusive_tasks = self.exclusive_tasks.max(other.exclusive_tasks);
        for resource in ResourceId::all() {
            self.free[resource] = self.free[resource].min(other.free[resource]);
        }
        for (mine, theirs) in self.devices.iter_mut().zip(&other.devices) {
            mine.1 = mine.1.max(theirs.1);
        }
        if let Some(theirs) = &other.described {
            self.described.get_or_insert_default().narrow(theirs);
        }
    }

    /// How many tasks of this demand fit.
    pub fn copies(&self, demand: &Demand) -> u32 {
        if !self.covers(demand) {
            return 0;
        } else if demand.is_exclusive() {
            return 1;
        }
        let copies =
            demand.amounts().map(|(resource, amount)| self.copies_of(resource, amount, demand));
        u32::try_from(copies.min().unwrap_or(0)).unwrap_or(u32::MAX)
    }

    /// Whether this resource alone keeps the demand out.
    pub fn lacks(&self, resource: ResourceId, demand: &Demand) -> bool {
        let amount = demand.resources()[resource];
        amount > 0
            && (amount > self.free[resource]
                || resource == ResourceId::SLOTS && self.cannot_share(demand)
                || demand.devices().contains(resource)
                    && match demand.selection_of(resource) {
                        Some(selection) => self.select(selection).is_none(),
                        None => self.copies_of(resource, amount, demand) == 0,
                    })
    }

    /// The most of a resource that one task could ask for here.
    pub fn largest_ask(&self, resource: ResourceId) -> i64 {
        let devices = || self.free_by_device(resource).map(|(_, free)| free);
        let whole = devices().filter(|&free| free == WHOLE_DEVICE).sum::<i64>();
        let on_devices = devices().max().map_or(i64::MAX, |fraction| whole.max(fraction));
        self.free[resource].min(on_devices).max(0)
    }

    /// As [`NodeResources::largest_ask`], without the described devices that are of no use to the demand.
    pub fn available_to(&self, resource: ResourceId, demand: &Demand) -> i64 {
        let Some(selection) = demand.selection_of(resource) else {
            return self.largest_ask(resource);
        };
        let free = self.nearest_selection(selection).unwrap_or(0) & !self.taken_more_than(0);
        self.largest_ask(resource).min(free.count_ones().into())
    }

    /// The devices on which the demand will fit soonest, for a node that is large enough.
    pub fn nearest_fit(&self, demand: &Demand) -> Devices {
        let mut chosen = Devices::new();
        for resource in demand.devices().iter() {
            if let Some(selection) = demand.selection_of(resource) {
                let devices = self.nearest_selection(selection).unwrap_or(selection.pinned);
                chosen.extend(described::listed(resource, devices));
                continue;
            }
            let mut devices: Vec<_> = self.free_by_device(resource).collect();
            devices.sort_by_key(|&(_, free)| std::cmp::Reverse(free));
            let wanted = (demand.resources()[resource] / WHOLE_DEVICE).max(1) as usize;
            chosen.extend(devices.into_iter().take(wanted).map(|(device, _)| device));
        }
        chosen.sort_unstable();
        chosen
    }

    /// Whether a demand that is booked on these devices can start: nothing that it uses is
    /// overbooked, an exclusive task is alone, and the node is open.
    pub fn honours(&self, demand: &Demand, devices: &[Device]) -> bool {
        let within = |device: Device| {
            self.free_by_device(device.resource)
                .nth(device.number.into())
                .is_some_and(|(_, free)| free >= 0)
        };
        let tasks = self.capacity[ResourceId::SLOTS] - self.free[ResourceId::SLOTS];
        self.open
            && (tasks == 1 || !self.has_exclusive_task())
            && !self.is_other_size(demand)
            && demand.amounts().all(|(resource, _)| self.free[resource] >= 0)
            && counted(demand, devices).all(within)
            && self.honours_selection(demand, devices)
    }

    fn copies_of(&self, resource: ResourceId, amount: i64, demand: &Demand) -> i64 {
        let in_total = self.free[resource] / amount;
        if !demand.devices().contains(resource) {
            return in_total;
        } else if let Some(selection) = demand.selection_of(resource) {
            return self.selections(selection, in_total);
        }
        let share = amount.min(WHOLE_DEVICE);
        let shares: i64 = self.free_by_device(resource).map(|(_, free)| free.max(0) / share).sum();
        in_total.min(shares / (amount / share))
    }
}
