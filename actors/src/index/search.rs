//! What one shape of task has learnt about the nodes, so that it does not ask them over and over.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::changes::{Changes, FreeSummary, Moment};
use super::place::Place;
use crate::model::{Demand, NodeId, NodeSet};

/// About this many logged changes can be read in the time that it takes to ask one node.
const CHANGES_PER_ASK: usize = 8;

/// A search belongs to one finder, one demand, one set of nodes and one rule for choosing.
///
/// Every node before `cursor` has refused, or is in `revisits`, or has changed since `caught_up`.
#[derive(Clone, Debug)]
pub struct Search {
    cursor: Place,
    /// Nodes behind the cursor that may fit, each with the moment at which it was noted.
    revisits: BinaryHeap<Reverse<(Place, Moment)>>,
    caught_up: Moment,
    /// The nodes asked to get the cursor this far: what starting over would cost.
    asked: usize,
    /// Whether it passes over the nodes that others have found too full for its demand.
    pub(super) shares: bool,
}

impl Search {
    pub(super) fn new(changes: &Changes, shares: bool) -> Self {
        Self {
            cursor: Place::FIRST,
            revisits: BinaryHeap::new(),
            caught_up: changes.now(),
            asked: 0,
            shares,
        }
    }

    /// Notes the changes since the last call, or starts over if that is cheaper.
    pub(super) fn catch_up(&mut self, changes: &Changes, demand: &Demand, among: Option<&NodeSet>) {
        // Starting over also means reading the set again.
        let restart = self.asked + among.map_or(0, NodeSet::words) / CHANGES_PER_ASK;
        match changes.since(self.caught_up) {
            Some(unread) if unread.len() / CHANGES_PER_ASK + self.revisits.len() < restart => {
                self.caught_up = changes.now();
                // The cursor will come to the nodes that are ahead of it.
                let (cursor, wanted) = (self.cursor, FreeSummary::of(demand.resources()));
                unread
                    .filter(|change| change.may_fit_before(cursor, &wanted))
                    .filter(|change| among.is_none_or(|nodes| nodes.contains(change.place.node())))
                    .for_each(|change| self.revisit(change.place));
            }
            _ => *self = Self::new(changes, self.shares),
        }
    }

    /// Whether it has asked no node yet.
    pub(super) fn is_new(&self) -> bool {
        self.asked == 0
    }

    /// Whether it has been through all nodes, so that it asks only those that change.
    pub fn has_ended(&self) -> bool {
        self.cursor().is_none()
    }

    /// Where the walk through the buckets goes on, unless it is over.
    pub(super) fn cursor(&self) -> Option<Place> {
        (self.cursor < Place::END).then_some(self.cursor)
    }

    /// Moves the cursor on, past nodes that have been asked.
    pub(super) fn advance(&mut self, cursor: Place, asked: usize) {
        self.cursor = cursor;
        self.asked += asked;
    }

    /// Notes a node behind the cursor that may fit.
    pub(super) fn revisit(&mut self, place: Place) {
        self.revisits.push(Reverse((place, self.caught_up)));
    }

    /// The first node to revisit. A note is void once its node has changed, as the change was noted too.
    pub(super) fn next_revisit(&mut self, changes: &Changes) -> Option<NodeId> {
        std::iter::from_fn(|| self.revisits.pop())
            .map(|Reverse((place, noted))| (place.node(), noted))
            .find(|&(node, noted)| !changes.has_changed_since(node, noted))
            .map(|(node, _)| node)
    }
}
