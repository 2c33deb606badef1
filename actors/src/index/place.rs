//! Positions in the search order.

use crate::model::{BUCKETS, NodeId};

const NODE_BITS: u32 = 20;

/// Every [`NodeId`] in an index is below this. The caller refuses further nodes.
pub const NODES_MAX: usize = 1 << NODE_BITS;

/// A bucket and a node, ordered by bucket and then by node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place(u32);

impl Place {
    pub const FIRST: Self = Self(0);
    /// After every node of every bucket.
    pub const END: Self = Self((BUCKETS as u32) << NODE_BITS);

    pub fn new(bucket: usize, node: NodeId) -> Self {
        Self((bucket as u32) << NODE_BITS | node.0)
    }

    pub fn bucket(self) -> usize {
        (self.0 >> NODE_BITS) as usize
    }

    pub fn node(self) -> NodeId {
        NodeId(self.0 % NODES_MAX as u32)
    }

    /// Above zero if this is before `other`.
    pub fn places_until(self, other: Self) -> i64 {
        i64::from(other.0) - i64::from(self.0)
    }

    pub fn successor(self) -> Self {
        Self(self.0 + 1)
    }
}
