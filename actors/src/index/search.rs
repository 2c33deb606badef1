//! What one shape of task has learnt about the nodes, so that it does not ask them over and over.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::changes::{Changes, Sketch};
use super::place::Place;
use crate::model::Demand;

/// About this many logged changes can be read in the time that it takes to ask one node.
const CHANGES_PER_ASK: usize = 8;

/// Belongs to one finder, one demand and one rule for choosing.
///
/// Every node before `cursor` has refused, or is in `revisits`, or is in the changes yet to be read.
#[derive(Debug)]
pub struct Search {
    cursor: Place,
    /// Nodes behind the cursor that may fit, at the places that they had when they were noted.
    revisits: BinaryHeap<Reverse<Place>>,
    changes_read: u64,
    /// The nodes asked to get the cursor this far: what starting over would cost.
    asked: usize,
}

impl Search {
    pub(super) fn new(changes: &Changes) -> Self {
        let changes_read = changes.total();
        Self { cursor: Place::FIRST, revisits: BinaryHeap::new(), changes_read, asked: 0 }
    }

    /// Notes the changes since the last call, or starts over if that is cheaper.
    pub(super) fn catch_up(&mut self, changes: &Changes, demand: &Demand) {
        match changes.after(self.changes_read) {
            Some(unread) if unread.len() / CHANGES_PER_ASK + self.revisits.len() < self.asked => {
                let wanted = Sketch::of(demand.resources());
                let roomy = unread.filter(|change| change.free.covers(&wanted));
                roomy.for_each(|change| self.revisit(change.place));
                self.changes_read = changes.total();
            }
            _ => *self = Self::new(changes),
        }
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

    /// Makes sure that the node will be asked. The cursor sees to those still ahead of it.
    pub(super) fn revisit(&mut self, place: Place) {
        if place < self.cursor {
            self.revisits.push(Reverse(place));
        }
    }

    pub(super) fn next_revisit(&mut self) -> Option<Place> {
        let first = self.revisits.pop()?;
        while self.revisits.peek() == Some(&first) {
            self.revisits.pop();
        }
        Some(first.0)
    }
}
