//! A node as the policy sees it. Nodes in equal states are interchangeable.

use smallvec::SmallVec;

use crate::model::{
    DEVICES_PER_NODE_MAX, Demand, NodePolicy, NodeResources, ResourceId, Resources, UNLIMITED,
    WHOLE_DEVICE,
};
use crate::policy::node_score;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct State {
    pub(super) free: Resources,
    /// The thousandths free on each GPU that has any, in rising order.
    pub(super) gpus: SmallVec<[u16; 8]>,
    /// Its place in the order of `pack`.
    pub(super) bucket: usize,
    /// A bit for each of the mix's audiences that may use the node.
    pub(super) audiences: u64,
}

impl State {
    pub fn new(resources: &NodeResources, audiences: u64) -> Self {
        let mut free = *resources.free();
        for resource in ResourceId::all().filter(|&r| resources.capacity()[r] == UNLIMITED) {
            free[resource] = UNLIMITED;
        }
        let spare = resources.free_by_device(ResourceId::GPU).filter(|&(_, free)| free > 0);
        let mut gpus: SmallVec<_> = spare.map(|(_, free)| free as u16).collect();
        gpus.sort_unstable();
        if resources.free_by_device(ResourceId::GPU).next().is_none() {
            // GPUs that are only counted are taken whole. Their number has no bound, but this list must.
            let whole =
                (free[ResourceId::GPU] / WHOLE_DEVICE).clamp(0, DEVICES_PER_NODE_MAX as i64);
            gpus.resize(whole as usize, WHOLE_DEVICE as u16);
            free[ResourceId::GPU] = whole * WHOLE_DEVICE;
        }
        let bucket = node_score::bucket_of(NodePolicy::Pack)(resources);
        Self { free, gpus, bucket, audiences }
    }

    pub fn free(&self) -> &Resources {
        &self.free
    }

    pub fn free_gpu(&self) -> u32 {
        self.gpus.iter().copied().map(u32::from).sum()
    }

    pub fn bucket(&self) -> usize {
        self.bucket
    }

    pub fn audiences(&self) -> u64 {
        self.audiences
    }

    /// The distinct amounts that are free on its GPUs, in rising order.
    pub fn levels(&self) -> impl Iterator<Item = u16> {
        self.gpus.chunk_by(|a, b| a == b).map(|equal| equal[0])
    }

    /// The most GPU that one task could have of the devices on which this much is free.
    pub fn largest_ask_at(&self, level: u16) -> i64 {
        let whole = self.gpus.iter().filter(|&&free| i64::from(free) == WHOLE_DEVICE).count();
        if i64::from(level) == WHOLE_DEVICE { whole as i64 * WHOLE_DEVICE } else { level.into() }
    }

    pub fn admits(&self, audience: usize) -> bool {
        self.audiences >> audience & 1 == 1
    }

    /// Each distinct way to place the demand: what was free on the GPUs that it takes, and the state
    /// that it leaves.
    pub(super) fn outcomes(&self, demand: &Demand) -> impl Iterator<Item = (u16, Self)> {
        let (count, share) = split(demand.resources()[ResourceId::GPU]);
        let covered = demand.amounts().all(|(resource, amount)| amount <= self.free[resource]);
        let ways = match count {
            _ if !covered => 0,
            0 => 1,
            _ => (self.gpus.len() + 1).saturating_sub(count),
        };
        let level = move |first: usize| if count == 0 { 0 } else { self.gpus[first] };
        let is_new = move |first: usize| first == 0 || level(first - 1) < level(first);
        (0..ways).filter(move |&first| level(first) >= share && is_new(first)).map(move |first| {
            let gpus = SmallVec::from_slice(&self.gpus);
            let mut after = Self { gpus, ..*self };
            demand.take_from(&mut after.free);
            after.gpus[first..first + count].iter_mut().for_each(|free| *free -= share);
            (level(first), after)
        })
    }

    /// The free GPU on the devices that have room for this amount, and how many such tasks they take.
    pub(super) fn usable(&self, amount: i64) -> (u32, u32) {
        let (count, share) = split(amount);
        let spacious = self.gpus.iter().filter(|&&free| free >= share);
        let (usable, shares) = spacious.fold((0, 0), |(usable, shares), &free| {
            (usable + u32::from(free), shares + usize::from(free / share))
        });
        (usable, (shares / count) as u32)
    }
}

/// How many GPUs an amount takes, and how much of each.
fn split(amount: i64) -> (usize, u16) {
    ((amount as usize).div_ceil(WHOLE_DEVICE as usize), amount.min(WHOLE_DEVICE) as u16)
}
