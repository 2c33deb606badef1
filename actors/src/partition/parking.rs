//! Lanes that cannot move, filed under what they wait for. They cost nothing until that changes.

use rustc_hash::{FxHashMap, FxHashSet};

use super::line::LaneId;
use crate::model::{QueueId, ShapeId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Berth {
    /// A node on which this shape fits.
    Room(ShapeId),
    /// Room under this queue's maximum.
    Quota(QueueId),
}

#[derive(Debug, Default)]
pub(super) struct Parking(FxHashMap<Berth, FxHashSet<LaneId>>);

impl Parking {
    pub fn add(&mut self, berth: Berth, lane: LaneId) {
        self.0.entry(berth).or_default().insert(lane);
    }

    pub fn remove(&mut self, berth: Berth, lane: LaneId) {
        let lanes = self.0.get_mut(&berth).expect("the lane is parked here");
        lanes.remove(&lane);
        if lanes.is_empty() {
            self.0.remove(&berth);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each berth in use, with its lanes.
    pub fn berths(&self) -> impl Iterator<Item = (Berth, &FxHashSet<LaneId>)> {
        self.0.iter().map(|(&berth, lanes)| (berth, lanes))
    }
}
