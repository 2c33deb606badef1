//! The small clusters that models race on.

use std::sync::Arc;

use allotter_actors::policy::node_score::bucket_of;
use loom::thread::{JoinHandle, spawn};

use crate::index::{Finder, NodeIndex, Writer, assert_bitmaps_match_records};
use crate::model::{
    Demand, Devices, NodeId, NodePolicy, NodeResources, ResourceId, ResourceSet, Resources,
    UNLIMITED,
};

pub const A: NodeId = NodeId(0);
pub const B: NodeId = NodeId(1);

/// An index with the given nodes, numbered from 0.
pub struct Cluster(pub Arc<NodeIndex>);

impl Cluster {
    /// Each node has a shard to itself.
    pub fn new(policy: NodePolicy, node_resources: &[NodeResources]) -> Self {
        Self::sharded(1, policy, node_resources)
    }

    pub fn sharded(
        shard_size: usize,
        policy: NodePolicy,
        node_resources: &[NodeResources],
    ) -> Self {
        let index = NodeIndex::new(shard_size, bucket_of(policy));
        let mut writer = index.writer();
        (0..)
            .zip(node_resources)
            .for_each(|(node, resources)| writer.insert(NodeId(node), resources.clone()));
        // Spares as they are on a busy index: each holds a record that looks right and is out of date.
        let mut writers = [writer, index.writer(), index.writer()];
        writers.iter_mut().for_each(|writer| writer.set_open(A, true));
        Self(index)
    }

    /// Starts a thread that claims once, as a Partition would.
    pub fn claim(&self, demand: Demand) -> Racer<Finder, Option<(NodeId, Devices)>> {
        Racer::start(Finder::new(&self.0), move |finder| {
            finder.claim(&mut finder.search(false), &demand, |_, resources| {
                resources.fit(&demand).ok()
            })
        })
    }

    /// Starts a thread with a writer, as a Node has.
    pub fn write(&self, work: impl FnOnce(&mut Writer) + 'static) -> Racer<Writer, ()> {
        Racer::start(self.0.writer(), work)
    }

    pub fn read(&self, node: NodeId) -> Racer<Arc<NodeIndex>, Option<NodeResources>> {
        Racer::start(Arc::clone(&self.0), move |index| index.read(node))
    }

    /// Checks the records and the bitmaps, once every thread has finished.
    pub fn assert_ends_as(&self, node_resources: &[NodeResources]) {
        for (node, resources) in (0..).zip(node_resources) {
            assert_eq!(self.0.read(NodeId(node)).as_ref(), Some(resources));
        }
        assert_eq!(self.0.read(NodeId(node_resources.len() as u32)), None);
        assert_bitmaps_match_records(&self.0);
    }
}

/// A thread that hands its writer or finder back, since dropping a writer takes a lock that would order threads.
pub struct Racer<Tool, T>(JoinHandle<(Tool, T)>);

impl<Tool: 'static, T: 'static> Racer<Tool, T> {
    pub fn start(mut tool: Tool, work: impl FnOnce(&mut Tool) -> T + 'static) -> Self {
        Self(spawn(move || {
            let outcome = work(&mut tool);
            (tool, outcome)
        }))
    }

    pub fn finish(self) -> T {
        self.0.join().unwrap().1
    }
}

pub fn gpu_kind() -> ResourceSet {
    ResourceSet::EMPTY.with(ResourceId::GPU)
}

pub fn capacity(cpu: i64) -> Resources {
    Resources::ZERO.with(ResourceId::CPU, cpu).with(ResourceId::SLOTS, UNLIMITED)
}

pub fn cpu(amount: i64) -> Demand {
    Demand::new(Resources::ZERO.with(ResourceId::CPU, amount), gpu_kind())
}

/// A node with so much cpu, running tasks of these sizes.
pub fn node(size: i64, tasks: &[i64]) -> NodeResources {
    let mut resources = NodeResources::new(capacity(size), gpu_kind());
    tasks.iter().for_each(|&task| resources.take(&cpu(task), &[]));
    resources
}
