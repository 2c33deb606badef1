//! Described devices: those of a node that differ from each other, so that a task needs certain ones and not
//! just a number of them. The caller works out which devices match a request, and the scheduler chooses among those.

mod search;
#[cfg(test)]
mod tests;

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::RwLock;
use rustc_hash::FxHashMap;

use super::{ResourceId, Resources};

/// The described devices of one node. Any more are never chosen.
pub const DESCRIBED_DEVICES_MAX: usize = 128;

/// The fallbacks of one task. Any more are ignored.
pub const FALLBACKS_MAX: usize = 15;

/// Bit n is device number n of a node.
pub type DeviceSet = u128;

/// The numbers of the devices, the lowest first.
pub(super) fn numbers(mut devices: DeviceSet) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || {
        let lowest = (devices != 0).then(|| devices.trailing_zeros() as u8)?;
        devices &= devices - 1;
        Some(lowest)
    })
}

/// What a node's described devices are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inventory {
    /// A plain count. The node's capacity of it is the number of its devices, and a task's amount is the
    /// number that it takes.
    pub resource: ResourceId,
    /// Stands for the devices' descriptions. It is never 0 and never reused for others. Nodes may share one.
    pub number: u64,
    /// In use by something that is no task on this node.
    pub withheld: DeviceSet,
}

/// One alternative of a request for described devices.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DeviceOption {
    pub count: u8,
    /// Positions in [`Candidates::groups`].
    pub constraints: Vec<usize>,
}

/// What matches some requests in one inventory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Candidates {
    /// The matching devices, by request and then by option.
    pub options: Vec<Vec<DeviceSet>>,
    /// For each constraint, the devices by equal value. All that are chosen under it must lie in one of its sets.
    pub groups: Vec<Vec<DeviceSet>>,
}

/// How one request is met.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceChoice {
    pub option: usize,
    pub devices: DeviceSet,
}

/// The requests of one task. A value is equal only to itself.
#[derive(Debug)]
pub struct DeviceRequests {
    number: u64,
    requests: Vec<Vec<DeviceOption>>,
    /// By inventory. An entry is there before the scheduler has heard of both the inventory and the requests,
    /// so no answer that it has cached goes stale. Nothing matches in an inventory that has none.
    candidates: RwLock<FxHashMap<u64, Candidates>>,
}

impl DeviceRequests {
    /// Each request takes its first option with which everything fits. The options of one request have the same count.
    pub fn new(requests: Vec<Vec<DeviceOption>>) -> Self {
        static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);
        let number = NEXT_NUMBER.fetch_add(1, Ordering::Relaxed);
        Self { number, requests, candidates: RwLock::default() }
    }

    pub fn offer(&self, inventory: u64, candidates: Candidates) {
        self.candidates.write().insert(inventory, candidates);
    }

    /// For an inventory that no node has any longer.
    pub fn forget(&self, inventory: u64) {
        self.candidates.write().remove(&inventory);
    }

    /// For each request its option and its devices, with no device twice. It prefers earlier options, and then
    /// lower numbers.
    pub fn assign(&self, inventory: u64, free: DeviceSet) -> Option<Vec<DeviceChoice>> {
        search::assign(&self.requests, self.candidates.read().get(&inventory)?, free)
    }

    /// The devices that match any option.
    pub(super) fn matching(&self, inventory: u64) -> DeviceSet {
        let candidates = self.candidates.read();
        let options = candidates.get(&inventory).into_iter().flat_map(|known| &known.options);
        options.flatten().fold(0, |all, devices| all | devices)
    }
}

impl PartialEq for DeviceRequests {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number
    }
}

impl Eq for DeviceRequests {}

impl Hash for DeviceRequests {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.number.hash(state);
    }
}

/// The described devices that a task needs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DeviceSelection {
    /// See [`Inventory::resource`].
    pub resource: ResourceId,
    /// Exactly these, even if they are withheld. Only an adopted task takes them while another has them.
    pub pinned: DeviceSet,
    /// Met from the devices that are free, not withheld and not pinned.
    pub requests: Option<Arc<DeviceRequests>>,
}

/// Another size that a task can run with.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Fallback {
    pub resources: Resources,
    pub devices: DeviceSelection,
}
