//! Slots: where nodes' resources are kept, as atomic words.
//!
//! A slot is either one node's record or one writer's spare, and only that writer stores to it.
//! Anyone may load from any slot at any time; `records` tells them whether to trust what they got.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam::utils::CachePadded;

use super::growing::Growing;
use crate::model::NodeResources;
use crate::sync::{AtomicU64, Mutex};

pub(super) const SLOT_BITS: u32 = 23;

/// Enough for a slot for each node, and for several writers beside each.
const SLOTS_MAX: u32 = 1 << SLOT_BITS;

/// Makes a block 128 bytes, which hold the built-in resources and 20 devices.
const BLOCK_WORDS: usize = 14;

#[derive(Clone, Copy, Debug)]
pub(super) struct SlotId(pub u32);

#[derive(Debug, Default)]
pub(super) struct Slots {
    blocks: Growing<CachePadded<Block>>,
    /// Locked only when a node or a writer comes or goes.
    unused: Mutex<Unused>,
}

#[derive(Debug, Default)]
struct Unused {
    given_back: Vec<SlotId>,
    never_used_from: u32,
}

#[derive(Debug, Default)]
struct Block {
    words: [AtomicU64; BLOCK_WORDS],
    /// The rest of a record that is longer than one block. Only the slot's owner sets it, so nobody ever waits on it.
    next: OnceLock<Box<Block>>,
}

impl Slots {
    pub fn take(&self) -> SlotId {
        let mut unused = self.unused.lock();
        unused.given_back.pop().unwrap_or_else(|| {
            let slot = unused.never_used_from;
            assert!(slot < SLOTS_MAX, "an index has at most {SLOTS_MAX} nodes and writers");
            unused.never_used_from += 1;
            self.blocks.grow_to(slot as usize);
            SlotId(slot)
        })
    }

    pub fn give_back(&self, slot: SlotId) {
        self.unused.lock().given_back.push(slot);
    }

    /// Gives a torn value, but never fails, if the slot is being stored to.
    pub fn load(&self, slot: SlotId, resources: &mut NodeResources) {
        let (mut block, mut at): (&Block, _) = (&self.blocks[slot.0 as usize], 0);
        resources.decode(|| {
            if at == BLOCK_WORDS {
                (block, at) = (block.next.get().map_or(block, Box::as_ref), 0);
            }
            at += 1;
            block.words[at - 1].load(Relaxed)
        });
    }

    pub fn store(&self, slot: SlotId, resources: &NodeResources) {
        let (mut block, mut at): (&Block, _) = (&self.blocks[slot.0 as usize], 0);
        resources.encode(|word| {
            if at == BLOCK_WORDS {
                (block, at) = (block.next.get_or_init(Box::default), 0);
            }
            at += 1;
            block.words[at - 1].store(word, Relaxed);
        });
    }
}
