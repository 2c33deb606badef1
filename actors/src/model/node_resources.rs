//! A node's resources as a plain value: what the index stores, and what plans are tried on.

mod described;
mod planning;
#[cfg(test)]
mod tests;
mod words;

use smallvec::SmallVec;

use self::described::Described;
use super::{Demand, ResourceId, ResourceSet, Resources};

/// The devices of all kinds on one node. A node with more is refused.
pub const DEVICES_PER_NODE_MAX: usize = 256;

/// One device, in base units.
pub const WHOLE_DEVICE: i64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Device {
    pub resource: ResourceId,
    /// Counted from 0 among the node's devices of this kind.
    pub number: u8,
}

/// The devices of one task, by kind and then by number.
pub type Devices = SmallVec<[Device; 8]>;

/// Why a demand does not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misfit {
    /// The node is drained or gone.
    Closed,
    /// The node would lack this resource even when empty.
    TooSmall(ResourceId),
    /// The demand is for all of a node of another capacity.
    OtherSize,
    /// The node lacks this resource now, or has it only in pieces on several devices.
    Short(ResourceId),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeResources {
    pub(crate) open: bool,
    /// Those that have the node to themselves. Only a plan books more than one.
    pub(crate) exclusive_tasks: u32,
    pub(crate) capacity: Resources,
    pub(crate) free: Resources,
    /// The thousandths in use on each device, by kind and then by number. A device that a resize
    /// took away stays listed, so that its tasks still count if it comes back.
    pub(crate) devices: SmallVec<[(ResourceId, u16); 16]>,
    /// Boxed, so that a node without described devices is no slower to copy.
    described: Option<Box<Described>>,
}

impl NodeResources {
    /// An open, empty node.
    pub fn new(capacity: Resources, device_kinds: ResourceSet) -> Self {
        let mut resources = Self { open: true, ..Self::default() };
        resources.resize(capacity, device_kinds);
        resources
    }

    pub fn is_open(&self) -> bool {
        self.open
    }

    pub fn set_open(&mut self, open: bool) {
        self.open = open;
    }

    pub fn capacity(&self) -> &Resources {
        &self.capacity
    }

    /// Below zero where the node has shrunk under its tasks.
    pub fn free(&self) -> &Resources {
        &self.free
    }

    /// Whether no task is here. Each would take a slot.
    pub fn is_empty(&self) -> bool {
        self.free[ResourceId::SLOTS] == self.capacity[ResourceId::SLOTS]
    }

    /// Whether the node is open and has enough of everything in total: [`NodeResources::fit`] without the
    /// look at single devices.
    #[inline]
    pub fn covers(&self, demand: &Demand) -> bool {
        self.open
            && demand.amounts().all(|(resource, amount)| amount <= self.free[resource])
            && !self.cannot_share(demand)
            && !self.is_other_size(demand)
    }

    pub fn has_exclusive_task(&self) -> bool {
        self.exclusive_tasks > 0
    }

    /// Whether the task or one that is here wants the node to itself. That counts as a lack of slots, which every
    /// task takes, so that any task's leaving is seen to help.
    #[inline]
    fn cannot_share(&self, demand: &Demand) -> bool {
        self.has_exclusive_task() || demand.is_exclusive() && !self.is_empty()
    }

    #[inline]
    fn is_other_size(&self, demand: &Demand) -> bool {
        demand.is_whole_node() && self.capacity.with(ResourceId::SLOTS, 1) != *demand.resources()
    }

    /// Whether [`NodeResources::fit`] would succeed, without working out why not.
    #[inline]
    pub fn fits(&self, demand: &Demand) -> bool {
        self.covers(demand) && (demand.devices().is_empty() || self.fit(demand).is_ok())
    }

    /// Keeps what is in use.
    pub fn resize(&mut self, capacity: Resources, device_kinds: ResourceSet) {
        for resource in ResourceId::all() {
            let used = self.capacity[resource] - self.free[resource];
            self.free[resource] = capacity[resource] - used;
        }
        self.capacity = capacity;
        for kind in device_kinds.iter() {
            let listed = self.span(kind);
            let missing = self.device_count(kind).saturating_sub(listed.len());
            self.devices.insert_from_slice(listed.end, &vec![(kind, 0); missing]);
        }
    }

    /// The devices that the demand would get. A fraction goes on the fullest device that it fits, which
    /// keeps whole ones whole.
    pub fn fit(&self, demand: &Demand) -> Result<Devices, Misfit> {
        if !self.open {
            return Err(Misfit::Closed);
        }
        if self.is_other_size(demand) {
            return Err(Misfit::OtherSize);
        }
        if let Some((short, _)) = demand.amounts().find(|&(r, amount)| amount > self.free[r]) {
            let too_small = demand.amounts().find(|&(r, amount)| amount > self.capacity[r]);
            return Err(
                too_small.map_or_else(|| self.misfit(demand, short), |(r, _)| Misfit::TooSmall(r))
            );
        }
        if self.cannot_share(demand) {
            return Err(self.misfit(demand, ResourceId::SLOTS));
        }
        self.choose_devices(demand)
    }

    /// As [`NodeResources::fit`], whatever else the node lacks.
    #[inline]
    pub fn choose_devices(&self, demand: &Demand) -> Result<Devices, Misfit> {
        let mut chosen = Devices::new();
        for resource in demand.devices().iter() {
            if let Some(selection) = demand.selection_of(resource) {
                let devices =
                    self.select(selection).ok_or_else(|| self.misfit(demand, resource))?;
                chosen.extend(described::listed(resource, devices));
                continue;
            }
            let amount = demand.resources()[resource];
            let before = chosen.len();
            let fitting =
                self.free_by_device(resource).filter(|&(_, free)| free >= amount.min(WHOLE_DEVICE));
            let wanted = (amount / WHOLE_DEVICE).max(1) as usize;
            if amount < WHOLE_DEVICE {
                chosen.extend(fitting.min_by_key(|&(_, free)| free).map(|(device, _)| device));
            } else {
                chosen.extend(fitting.take(wanted).map(|(device, _)| device));
            }
            if chosen.len() - before < wanted {
                return Err(self.misfit(demand, resource));
            }
        }
        Ok(chosen)
    }

    /// Books a demand on the devices that [`NodeResources::fit`] gave.
    pub fn take(&mut self, demand: &Demand, devices: &[Device]) {
        demand.take_from(&mut self.free);
        self.exclusive_tasks += u32::from(demand.is_exclusive());
        for device in counted(demand, devices) {
            *self.device_use(device) += share_of_each(demand, device);
        }
        if let Some(selection) = demand.selection() {
            let devices = described::set_of(selection.resource, devices);
            self.described.get_or_insert_default().take(devices);
        }
    }

    /// Undoes [`NodeResources::take`].
    pub fn give(&mut self, demand: &Demand, devices: &[Device]) {
        demand.add_to(&mut self.free);
        self.exclusive_tasks = self.exclusive_tasks.saturating_sub(demand.is_exclusive().into());
        for device in counted(demand, devices) {
            *self.device_use(device) -= share_of_each(demand, device);
        }
        if let Some((selection, own)) = demand.selection().zip(self.described.as_mut()) {
            own.give(described::set_of(selection.resource, devices));
        }
    }

    /// The node's present devices of a kind, each with the thousandths that are free on it.
    pub fn free_by_device(&self, resource: ResourceId) -> impl Iterator<Item = (Device, i64)> + '_ {
        let present = self.devices[self.span(resource)].iter().take(self.device_count(resource));
        present.zip(0..=u8::MAX).map(move |(&(_, used), number)| {
            (Device { resource, number }, WHOLE_DEVICE - i64::from(used))
        })
    }

    fn device_count(&self, kind: ResourceId) -> usize {
        (self.capacity[kind] / WHOLE_DEVICE) as usize
    }

    fn span(&self, kind: ResourceId) -> std::ops::Range<usize> {
        let start = self.devices.partition_point(|&(other, _)| other < kind);
        start..self.devices.partition_point(|&(other, _)| other <= kind)
    }

    fn device_use(&mut self, device: Device) -> &mut u16 {
        let span = self.span(device.resource);
        &mut self.devices[span][usize::from(device.number)].1
    }
}

/// A task's devices without the described ones.
#[inline]
fn counted(demand: &Demand, devices: &[Device]) -> impl Iterator<Item = Device> {
    devices.iter().copied().filter(|device| demand.selection_of(device.resource).is_none())
}

fn share_of_each(demand: &Demand, device: Device) -> u16 {
    demand.resources()[device.resource].min(WHOLE_DEVICE) as u16
}
