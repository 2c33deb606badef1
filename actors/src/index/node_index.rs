//! The part of the index that all threads share: the records, and the order that follows them.

use std::sync::Arc;

use crossbeam::atomic::AtomicCell;

use super::buckets::Buckets;
use super::place::{NODES_MAX, Place};
use super::records::{Filing, Head, Records};
use super::slots::SlotId;
use super::writer::Writer;
use crate::model::{BUCKETS, NodeId, NodeResources};

#[derive(Debug)]
pub struct NodeIndex {
    pub(super) records: Records,
    pub(super) buckets: Buckets,
    pub(super) bucket_of: AtomicCell<fn(&NodeResources) -> usize>,
}

impl NodeIndex {
    /// Searches go from bucket 0 up, and `bucket_of` stays below [`BUCKETS`].
    pub fn new(shard_size: usize, bucket_of: fn(&NodeResources) -> usize) -> Arc<Self> {
        let bucket_of = AtomicCell::new(bucket_of);
        Arc::new(Self { records: Records::default(), buckets: Buckets::new(shard_size), bucket_of })
    }

    /// The node's resources as they were at one instant, or `None` if there is no such node.
    pub fn read(&self, node: NodeId) -> Option<NodeResources> {
        let mut resources = NodeResources::default();
        self.read_into(node, &mut resources).then_some(resources)
    }

    /// As [`NodeIndex::read`], into a buffer that is used again, for a walk over many nodes.
    pub fn read_into(&self, node: NodeId, resources: &mut NodeResources) -> bool {
        self.records.read(node, resources).is_some()
    }

    /// An index of its own with the same records, if nothing writes meanwhile.
    pub fn duplicate(&self) -> Arc<Self> {
        let copy = Self::new(self.buckets.shard_size(), self.bucket_of.load());
        let mut writer = copy.writer();
        for node in (0..self.records.id_bound().min(NODES_MAX) as u32).map(NodeId) {
            match self.read(node) {
                Some(resources) => writer.insert(node, resources),
                None => copy.records.grow_to_hold(node),
            }
        }
        copy
    }

    /// Shards are runs of consecutive ids. Each has bitmaps of its own.
    pub fn shard_of(&self, node: NodeId) -> usize {
        node.index() / self.buckets.shard_size()
    }

    pub fn writer(self: &Arc<Self>) -> Writer {
        Writer::new(Arc::clone(self))
    }

    pub(super) fn grow_to_hold(&self, node: NodeId) {
        assert!(node.index() < NODES_MAX, "an index holds at most {NODES_MAX} nodes");
        self.records.grow_to_hold(node);
        self.buckets.grow_to_hold(node);
    }

    /// Where the node's record says that it belongs. A closed or absent node has no place.
    pub(super) fn place_of(&self, node: NodeId) -> Option<Place> {
        self.records.head(node).bucket().map(|bucket| Place::new(bucket, node))
    }

    /// Replaces a node's resources, or with `None` removes the node, unless it has changed since `seen`.
    pub(super) fn publish(
        &self,
        node: NodeId,
        seen: Head,
        resources: Option<&NodeResources>,
        spare: &mut SlotId,
    ) -> Option<Head> {
        let record = match resources {
            Some(resources) => (self.filing_of(resources), resources),
            None => (Filing::Absent, &NodeResources::default()),
        };
        let new = self.records.replace(node, seen, record, spare)?;
        if new.bucket() != seen.bucket() {
            // The new bucket comes first, so that a search seldom finds the node in neither.
            for bucket in [new.bucket(), seen.bucket()].into_iter().flatten() {
                let place = Place::new(bucket, node);
                self.buckets.refile(place, || self.place_of(node) == Some(place));
            }
        }
        Some(new)
    }

    fn filing_of(&self, resources: &NodeResources) -> Filing {
        if !resources.is_open() {
            return Filing::Closed;
        }
        let bucket = self.bucket_of.load()(resources);
        assert!(bucket < BUCKETS, "the node policy gave bucket {bucket}");
        Filing::InBucket(bucket)
    }
}
