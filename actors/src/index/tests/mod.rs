//! The index as its callers see it. Its races are in `loom-tests`.

mod effort;
mod naive;
mod rules;

use std::sync::Arc;

use super::{Finder, NodeIndex, Search, Writer};
use crate::model::{
    Demand, NodeId, NodePolicy, NodeResources, ResourceId, ResourceSet, Resources, UNLIMITED,
};
use crate::policy::node_score::bucket_of;

/// An index with a Node's writer and a Partition's finder.
struct Cluster {
    index: Arc<NodeIndex>,
    writer: Writer,
    finder: Finder,
}

impl Cluster {
    fn new(policy: NodePolicy, shard_size: usize) -> Self {
        let index = NodeIndex::new(shard_size, bucket_of(policy));
        Self { writer: index.writer(), finder: Finder::new(&index), index }
    }

    /// Empty nodes with so much cpu each, numbered from 0.
    fn of(policy: NodePolicy, cpus: impl IntoIterator<Item = i64>) -> Self {
        let mut cluster = Self::new(policy, 64);
        for (node, cpu) in (0..).zip(cpus) {
            cluster.insert(NodeId(node), NodeResources::new(capacity(cpu, 0), gpu_kind()));
        }
        cluster
    }

    fn insert(&mut self, node: NodeId, resources: NodeResources) {
        self.writer.insert(node, resources);
        self.finder.freed(node);
    }

    fn place(&mut self, search: &mut Search, demand: &Demand) -> Option<u32> {
        self.finder
            .claim(search, demand, |_, resources| resources.fit(demand).ok())
            .map(|(node, _)| node.0)
    }
}

fn gpu_kind() -> ResourceSet {
    ResourceSet::EMPTY.with(ResourceId::GPU)
}

fn amounts(cpu: i64, gpu: i64) -> Resources {
    Resources::ZERO.with(ResourceId::CPU, cpu).with(ResourceId::GPU, gpu)
}

fn capacity(cpu: i64, gpu: i64) -> Resources {
    amounts(cpu, gpu).with(ResourceId::SLOTS, UNLIMITED)
}

fn task(cpu: i64, gpu: i64) -> Demand {
    Demand::new(amounts(cpu, gpu), gpu_kind())
}
