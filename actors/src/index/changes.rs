//! A finder's log of the nodes that changed lately. Each search reads it when it is next used, so a
//! change costs the same however many searches there are.

use std::collections::VecDeque;

use super::place::Place;
use crate::model::{ResourceId, Resources};

/// The log keeps this many changes and one more for each node. A search that falls further behind
/// starts over, which costs about as much as reading them would.
const CHANGES_KEPT_MIN: usize = 256;

/// Enough of a node's room to rule most demands out without reading its record.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sketch([i64; 3]);

impl Sketch {
    pub fn of(amounts: &Resources) -> Self {
        Self([ResourceId::CPU, ResourceId::MEMORY, ResourceId::GPU].map(|r| amounts[r].max(0)))
    }

    pub fn covers(&self, wanted: &Self) -> bool {
        self.0.iter().zip(wanted.0).fold(true, |covers, (&free, wanted)| covers & (free >= wanted))
    }
}

/// A node just after it changed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Change {
    pub place: Place,
    pub free: Sketch,
}

#[derive(Debug, Default)]
pub(super) struct Changes {
    recent: VecDeque<Change>,
    total: u64,
    highest_node: usize,
}

impl Changes {
    pub fn push(&mut self, place: Place, free: &Resources) {
        self.highest_node = self.highest_node.max(place.node().index());
        if self.recent.len() >= CHANGES_KEPT_MIN + self.highest_node {
            self.recent.pop_front();
        }
        self.recent.push_back(Change { place, free: Sketch::of(free) });
        self.total += 1;
    }

    /// How many changes there have ever been.
    pub fn total(&self) -> u64 {
        self.total
    }

    /// The changes after the first `read`, or `None` if some are forgotten.
    pub fn after(&self, read: u64) -> Option<impl ExactSizeIterator<Item = &Change>> {
        let start = (self.recent.len() as u64).checked_sub(self.total - read)?;
        Some(self.recent.range(start as usize..))
    }
}
