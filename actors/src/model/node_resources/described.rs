//! A node's described devices: which are taken, and which of them a [`DeviceSelection`] gets.

use smallvec::SmallVec;

use super::{Device, Misfit, NodeResources};
use crate::model::device_selection::numbers;
use crate::model::{
    DESCRIBED_DEVICES_MAX, Demand, DeviceSelection, DeviceSet, Inventory, ResourceId,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Described {
    /// [`Inventory::number`], or 0 if an adopted task has devices on a node that was never described.
    pub inventory: u64,
    pub withheld: DeviceSet,
    /// The devices that are taken at least once, at least twice, and so on. None of the sets is empty. Only plans
    /// and adopted tasks take a device that is taken.
    pub taken: SmallVec<[DeviceSet; 1]>,
}

impl Described {
    pub fn take(&mut self, mut devices: DeviceSet) {
        for level in &mut self.taken {
            (*level, devices) = (*level | devices, *level & devices);
        }
        self.taken.extend((devices != 0).then_some(devices));
    }

    pub fn give(&mut self, mut devices: DeviceSet) {
        for level in self.taken.iter_mut().rev() {
            (*level, devices) = (*level & !devices, devices & !*level);
        }
        self.taken.retain(|level| *level != 0);
    }

    /// Has each device be taken as often as here or there, whichever is more.
    pub fn narrow(&mut self, other: &Self) {
        self.taken.resize(self.taken.len().max(other.taken.len()), 0);
        for (mine, theirs) in self.taken.iter_mut().zip(&other.taken) {
            *mine |= theirs;
        }
    }
}

/// The described devices among a task's.
pub(super) fn set_of(resource: ResourceId, devices: &[Device]) -> DeviceSet {
    let own = devices.iter().filter(|device| device.resource == resource);
    own.fold(0, |set, device| set | 1 << device.number)
}

pub(super) fn listed(resource: ResourceId, devices: DeviceSet) -> impl Iterator<Item = Device> {
    numbers(devices).map(move |number| Device { resource, number })
}

impl NodeResources {
    /// Keeps what is in use.
    pub fn describe(&mut self, inventory: Inventory) {
        let described = self.described.get_or_insert_default();
        (described.inventory, described.withheld) = (inventory.number, inventory.withheld);
    }

    /// The described devices that more than so many tasks have.
    pub(crate) fn taken_more_than(&self, times: usize) -> DeviceSet {
        self.described.as_ref().and_then(|own| own.taken.get(times).copied()).unwrap_or(0)
    }

    fn inventory(&self) -> u64 {
        self.described.as_ref().map_or(0, |own| own.inventory)
    }

    fn withheld(&self) -> DeviceSet {
        self.described.as_ref().map_or(0, |own| own.withheld)
    }

    /// What the selection would get if only these devices were free, and those `withheld`.
    fn select_among(
        &self,
        selection: &DeviceSelection,
        free: DeviceSet,
        withheld: DeviceSet,
    ) -> Option<DeviceSet> {
        let count = self.capacity[selection.resource].clamp(0, DESCRIBED_DEVICES_MAX as i64);
        let free = free & !DeviceSet::MAX.unbounded_shl(count as u32);
        let pinned = (selection.pinned & !free == 0).then_some(selection.pinned)?;
        let Some(requests) = &selection.requests else { return Some(pinned) };
        let choices = requests.assign(self.inventory(), free & !withheld & !pinned)?;
        Some(choices.iter().fold(pinned, |all, choice| all | choice.devices))
    }

    /// What the selection would get now.
    pub(super) fn select(&self, selection: &DeviceSelection) -> Option<DeviceSet> {
        self.select_among(selection, !self.taken_more_than(0), self.withheld())
    }

    /// For a demand that is `short` of this resource, unless no emptying of the node would meet its selection.
    pub(super) fn misfit(&self, demand: &Demand, short: ResourceId) -> Misfit {
        match demand.selection() {
            Some(selection) if self.select_among(selection, DeviceSet::MAX, 0).is_none() => {
                Misfit::TooSmall(selection.resource)
            }
            _ => Misfit::Short(short),
        }
    }

    /// How many tasks with this selection get their devices, one after another, up to `limit`.
    pub(super) fn selections(&self, selection: &DeviceSelection, limit: i64) -> i64 {
        let mut free = !self.taken_more_than(0);
        let next = || {
            let devices = self.select_among(selection, free, self.withheld())?;
            free &= !devices;
            Some(())
        };
        let limit = limit.clamp(0, DESCRIBED_DEVICES_MAX as i64);
        std::iter::from_fn(next).take(limit as usize).count() as i64
    }

    /// The devices that could be of use to the selection once they are free.
    fn wanted_by(&self, selection: &DeviceSelection) -> DeviceSet {
        let matching = selection.requests.as_ref().map_or(0, |own| own.matching(self.inventory()));
        selection.pinned | matching & !self.withheld()
    }

    /// Whether any of a task's devices could be of use to the demand's selection.
    pub fn wants_any(&self, demand: &Demand, devices: &[Device]) -> bool {
        demand
            .selection()
            .is_some_and(|own| self.wanted_by(own) & set_of(own.resource, devices) != 0)
    }

    /// Whether the demand has a selection that the free devices do not meet.
    pub fn lacks_selected(&self, demand: &Demand) -> bool {
        demand.selection().is_some_and(|selection| self.select(selection).is_none())
    }

    /// Devices that meet the selection, with no taken one that it could do without. `None` if there are none.
    pub(super) fn nearest_selection(&self, selection: &DeviceSelection) -> Option<DeviceSet> {
        let mut allowed = self.wanted_by(selection);
        let mut chosen = self.select_among(selection, allowed, self.withheld())?;
        // Those that a plan has booked again would free last.
        let (once, again) = (self.taken_more_than(0), self.taken_more_than(1));
        for number in numbers(allowed & again).chain(numbers(allowed & once & !again)) {
            let rest = allowed & !(1 << number);
            if chosen & !rest == 0 {
                allowed = rest;
            } else if let Some(others) = self.select_among(selection, rest, self.withheld()) {
                (allowed, chosen) = (rest, others);
            }
        }
        Some(chosen)
    }

    /// How many of the devices that are booked for a task it may not use while they are withheld.
    pub(crate) fn withheld_from(&self, demand: &Demand, devices: &[Device]) -> u32 {
        let withheld =
            |own: &DeviceSelection| set_of(own.resource, devices) & !own.pinned & self.withheld();
        demand.selection().map_or(0, withheld).count_ones()
    }

    /// Takes no device to be withheld.
    pub(crate) fn release_withheld(&mut self) {
        if let Some(described) = &mut self.described {
            described.withheld = 0;
        }
    }

    /// Whether no other task has the devices that are booked for a selection, and they still meet it.
    pub(crate) fn honours_selection(&self, demand: &Demand, devices: &[Device]) -> bool {
        demand.selection().is_none_or(|selection| {
            let own = set_of(selection.resource, devices) & !self.taken_more_than(1);
            self.select_among(selection, own, self.withheld()).is_some()
        })
    }
}
