//! A finder's log of the nodes that changed lately. Each search reads it when it is next used, so a
//! change costs the same however many searches there are.

use std::collections::VecDeque;

use super::place::Place;
use crate::model::{NodeId, ResourceId, Resources};

/// The log keeps this many changes and one more for each node. A search that falls further behind
/// starts over, which costs a walk over the nodes at most.
const CHANGES_KEPT_MIN: usize = 256;

/// A point in the log: the number of changes so far.
pub(super) type Moment = u64;

/// Enough of a node's free resources to rule most demands out without reading its record.
#[derive(Clone, Copy, Debug)]
pub(super) struct FreeSummary([i64; 3]);

impl FreeSummary {
    pub fn of(amounts: &Resources) -> Self {
        Self([ResourceId::CPU, ResourceId::MEMORY, ResourceId::GPU].map(|r| amounts[r].max(0)))
    }
}

/// A node just after it changed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Change {
    /// Becomes [`Place::END`], which is behind no cursor, once the node has changed again.
    pub place: Place,
    pub free: FreeSummary,
}

impl Change {
    /// Whether the node is before the cursor, and has at least what is wanted.
    #[inline]
    pub fn may_fit_before(&self, cursor: Place, wanted: &FreeSummary) -> bool {
        // One test of the sign bits leaves one branch to mispredict, where comparisons would leave four.
        // No amount is negative, so no difference wraps.
        let margins =
            self.free.0.iter().zip(wanted.0).map(|(free, wanted)| free.wrapping_sub(wanted));
        margins.fold(self.place.places_until(cursor) - 1, |signs, margin| signs | margin) >= 0
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Changes {
    recent: VecDeque<Change>,
    now: Moment,
    /// For each node, the moment just after its last change.
    changed_at: Vec<Moment>,
}

impl Changes {
    pub fn push(&mut self, place: Place, free: &Resources) {
        let node = place.node().index();
        if node >= self.changed_at.len() {
            self.changed_at.resize(node + 1, 0);
        }
        if let Some(after_last @ 1..) = self.position_of(self.changed_at[node]) {
            self.recent[after_last - 1].place = Place::END;
        }
        if self.recent.len() >= CHANGES_KEPT_MIN + self.changed_at.len() {
            self.recent.pop_front();
        }
        self.recent.push_back(Change { place, free: FreeSummary::of(free) });
        self.now += 1;
        self.changed_at[node] = self.now;
    }

    pub fn now(&self) -> Moment {
        self.now
    }

    /// The changes since a moment, or `None` if some are forgotten.
    pub fn since(&self, moment: Moment) -> Option<impl ExactSizeIterator<Item = &Change>> {
        self.position_of(moment).map(|start| self.recent.range(start..))
    }

    pub fn has_changed_since(&self, node: NodeId, moment: Moment) -> bool {
        self.changed_at.get(node.index()).is_some_and(|&changed| changed > moment)
    }

    fn position_of(&self, moment: Moment) -> Option<usize> {
        (self.recent.len() as u64).checked_sub(self.now - moment).map(|position| position as usize)
    }
}
