//! A node's resources as a few 64-bit words, which is how the index shares them between threads.
//!
//! A header comes first, then the capacity and free amount of each resource up to the last that the node
//! has, then the devices, four to a word, and then any described devices.

use super::{Described, NodeResources};
use crate::model::{DeviceSet, ResourceId, Resources};

const DEVICE_BITS: usize = 16;
const DEVICES_PER_WORD: usize = u64::BITS as usize / DEVICE_BITS;
/// The low bits of a device are the thousandths in use, and the rest are its kind.
const USED_BITS: usize = 12;

impl Described {
    #[cold]
    fn encode(&self, mut put: impl FnMut(u64)) {
        put(self.inventory);
        put(self.taken.len() as u64);
        for &devices in [&self.withheld].into_iter().chain(&self.taken) {
            put(devices as u64);
            put((devices >> u64::BITS) as u64);
        }
    }

    #[cold]
    fn decode(&mut self, mut next: impl FnMut() -> u64) {
        self.inventory = next();
        let levels = next() as u16;
        let mut next_set = || DeviceSet::from(next()) | DeviceSet::from(next()) << u64::BITS;
        self.withheld = next_set();
        self.taken.clear();
        self.taken.extend((0..levels).map(|_| next_set()));
    }
}

impl NodeResources {
    #[inline]
    pub fn encode(&self, mut put: impl FnMut(u64)) {
        let resources = self.resources_in_use();
        put(u64::from(self.open)
            | u64::from(self.described.is_some()) << 1
            | (resources as u64) << 8
            | (self.devices.len() as u64) << 16
            | u64::from(self.exclusive_tasks) << 32);
        for resource in ResourceId::all().take(resources) {
            put(self.capacity[resource] as u64);
            put(self.free[resource] as u64);
        }
        for devices in self.devices.chunks(DEVICES_PER_WORD) {
            put(devices.iter().rfold(0, |word, &(kind, used)| {
                word << DEVICE_BITS | (kind.index() as u64) << USED_BITS | u64::from(used)
            }));
        }
        if let Some(described) = &self.described {
            described.encode(put);
        }
    }

    /// Becomes the value that [`NodeResources::encode`] wrote. A mix of several values' words gives nonsense,
    /// but no panic.
    #[inline]
    pub fn decode(&mut self, mut next: impl FnMut() -> u64) {
        let header = next();
        let (resources, devices) =
            (usize::from((header >> 8) as u8), usize::from((header >> 16) as u16));
        self.open = header & 1 == 1;
        self.exclusive_tasks = (header >> 32) as u32;
        (self.capacity, self.free) = (Resources::ZERO, Resources::ZERO);
        for resource in ResourceId::all().take(resources) {
            self.capacity[resource] = next() as i64;
            self.free[resource] = next() as i64;
        }
        self.devices.clear();
        let mut word = 0;
        for number in 0..devices {
            word = if number % DEVICES_PER_WORD == 0 { next() } else { word >> DEVICE_BITS };
            let kind = ResourceId::new(usize::from(word as u16 >> USED_BITS));
            let used = word as u16 % (1 << USED_BITS);
            self.devices.push((kind.expect("any four bits name a resource"), used));
        }
        if header & 2 == 0 {
            self.described = None;
        } else {
            self.described.get_or_insert_default().decode(next);
        }
    }

    /// How many resources there are up to the last that the node has or uses.
    #[inline]
    fn resources_in_use(&self) -> usize {
        let declared = ResourceId::all().skip(ResourceId::BUILT_IN);
        if declared.fold(0, |any, r| any | self.capacity[r] | self.free[r]) == 0 {
            return ResourceId::BUILT_IN;
        }
        let in_use = ResourceId::all().filter(|&r| self.capacity[r] | self.free[r] != 0);
        in_use.last().map_or(0, |last| last.index() + 1)
    }
}
