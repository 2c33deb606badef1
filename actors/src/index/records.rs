//! Each node's resources, read whole and replaced whole without a lock.
//!
//! A node's head word names the slot that holds its resources. A writer fills its spare slot, swaps the
//! head and keeps the old slot as its next spare. So all resources change at once, and a writer
//! that stalls holds nobody up.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::growing::Growing;
use super::slots::{SLOT_BITS, SlotId, Slots};
use crate::model::{BUCKETS, NodeId, NodeResources};
use crate::sync::{AtomicU64, fence};

const FILING_BITS: u32 = 9;
const VERSION_SHIFT: u32 = SLOT_BITS + FILING_BITS;
const _: () = assert!(BUCKETS + 2 <= 1 << FILING_BITS);

/// Whether a node is there, and where searches find it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Filing {
    Absent,
    Closed,
    InBucket(usize),
}

/// `version | filing | slot`. The version tells a slot from the same slot refilled; to be fooled,
/// a thread would have to stall through an exact multiple of 2³² writes to one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Head(u64);

impl Head {
    /// The head of a node that is absent and has no slot yet.
    /// A removed node keeps its slot for the next with its id.
    const NEVER_USED: Self = Self(0);

    pub fn filing(self) -> Filing {
        match (self.0 >> SLOT_BITS) as usize % (1 << FILING_BITS) {
            0 => Filing::Absent,
            1 => Filing::Closed,
            code => Filing::InBucket(code - 2),
        }
    }

    pub fn bucket(self) -> Option<usize> {
        match self.filing() {
            Filing::InBucket(bucket) => Some(bucket),
            Filing::Absent | Filing::Closed => None,
        }
    }

    fn slot(self) -> SlotId {
        SlotId(self.0 as u32 % (1 << SLOT_BITS))
    }

    fn successor(self, filing: Filing, slot: SlotId) -> Self {
        let code = match filing {
            Filing::Absent => 0,
            Filing::Closed => 1,
            Filing::InBucket(bucket) => bucket as u64 + 2,
        };
        let version = (self.0 >> VERSION_SHIFT) + 1;
        Self(version << VERSION_SHIFT | code << SLOT_BITS | u64::from(slot.0))
    }
}

#[derive(Debug, Default)]
pub(super) struct Records {
    heads: Growing<AtomicU64>,
    pub slots: Slots,
}

impl Records {
    pub fn grow_to_hold(&self, node: NodeId) {
        self.heads.grow_to(node.index());
    }

    /// Every node that was ever inserted has an id below this.
    pub fn id_bound(&self) -> usize {
        self.heads.len()
    }

    pub fn head(&self, node: NodeId) -> Head {
        // Acquire pairs with the swap in `replace`, which follows the filling of the slot.
        self.heads.get(node.index()).map_or(Head::NEVER_USED, |head| Head(head.load(Acquire)))
    }

    /// Copies a present node's resources, and returns the head that they belong to.
    pub fn read(&self, node: NodeId, resources: &mut NodeResources) -> Option<Head> {
        let mut head = self.head(node);
        while head.filing() != Filing::Absent {
            self.slots.load(head.slot(), resources);
            // Pairs with the fence in `replace`: if any word came from a refill of the slot, the
            // load below sees the swap that retired it.
            fence(Acquire);
            let again = self.head(node);
            if again == head {
                return Some(head);
            }
            head = again;
        }
        None
    }

    /// Replaces the record if its head is still `seen`, and returns the new head.
    pub fn replace(
        &self,
        node: NodeId,
        seen: Head,
        (filing, resources): (Filing, &NodeResources),
        spare: &mut SlotId,
    ) -> Option<Head> {
        fence(Release);
        self.slots.store(*spare, resources);
        let new = seen.successor(filing, *spare);
        self.heads[node.index()].compare_exchange(seen.0, new.0, AcqRel, Relaxed).ok()?;
        *spare = if seen == Head::NEVER_USED { self.slots.take() } else { seen.slot() };
        Some(new)
    }
}
