//! The nodes by their capacities, for exclusive tasks.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;

use crate::model::{NodeId, NodeResources, ResourceId, Resources};

/// Orders capacities so that an exclusive task takes no GPUs, and then no cpu, that it can do without.
pub(in crate::partition) type SizeRank = [i64; 3];

pub(in crate::partition) fn size_rank(capacity: &Resources) -> SizeRank {
    [ResourceId::GPU, ResourceId::CPU, ResourceId::MEMORY].map(|resource| capacity[resource])
}

/// How many nodes have each capacity, with its slots taken to be 1.
#[derive(Clone, Debug, Default)]
pub(super) struct Sizes(FxHashMap<Resources, u32>);

impl Sizes {
    pub fn add(&mut self, capacity: &Resources) {
        *self.0.entry(capacity.with(ResourceId::SLOTS, 1)).or_default() += 1;
    }

    pub fn remove(&mut self, capacity: &Resources) {
        let size = capacity.with(ResourceId::SLOTS, 1);
        let nodes = self.0.get_mut(&size).expect("the node was counted");
        *nodes -= 1;
        if *nodes == 0 {
            self.0.remove(&size);
        }
    }

    pub fn has(&self, capacity: &Resources) -> bool {
        self.0.contains_key(&capacity.with(ResourceId::SLOTS, 1))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Resources> + Clone {
        self.0.keys()
    }
}

/// The open nodes that have no guaranteed task, the smallest first.
#[derive(Clone, Debug, Default)]
pub(super) struct EmptyNodes {
    by_size: BTreeSet<(SizeRank, NodeId)>,
    ranks: FxHashMap<NodeId, SizeRank>,
}

impl EmptyNodes {
    /// `resources` are `None` for a node that is closed or gone.
    pub fn refile(&mut self, node: NodeId, resources: Option<&NodeResources>) {
        if let Some(rank) = self.ranks.remove(&node) {
            self.by_size.remove(&(rank, node));
        }
        if let Some(resources) = resources.filter(|resources| resources.is_empty()) {
            let rank = size_rank(resources.capacity());
            self.ranks.insert(node, rank);
            self.by_size.insert((rank, node));
        }
    }

    pub fn among(&self, ranks: RangeInclusive<SizeRank>) -> impl Iterator<Item = NodeId> + Clone {
        let (least, most) = ranks.into_inner();
        self.by_size.range((least, NodeId(0))..=(most, NodeId(u32::MAX))).map(|&(_, node)| node)
    }
}
