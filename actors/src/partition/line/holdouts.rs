//! The lanes that hold out for a better place, by what would make them look again. There may be one
//! for every task, so no event goes through them all.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::LaneId;
use crate::model::Time;
use crate::partition::nodes::Domain;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::partition) enum Cue {
    At(Time),
    /// Room frees on a node of this domain.
    Freed(Domain),
    /// Room that it fits frees anywhere, or one of its rules eases.
    Anywhere,
}

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct Holdouts {
    by_cue: BTreeSet<(Cue, LaneId)>,
    cues: FxHashMap<LaneId, Vec<Cue>>,
}

impl Holdouts {
    pub(super) fn insert(&mut self, lane: LaneId, cues: Vec<Cue>) {
        self.by_cue.extend(cues.iter().map(|&cue| (cue, lane)));
        self.cues.insert(lane, cues);
    }

    pub(super) fn remove(&mut self, lane: LaneId) {
        for cue in self.cues.remove(&lane).unwrap_or_default() {
            self.by_cue.remove(&(cue, lane));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.cues.is_empty()
    }

    pub(super) fn all(&self) -> impl Iterator<Item = LaneId> {
        self.cues.keys().copied()
    }

    pub fn awaiting(&self, cue: Cue) -> impl Iterator<Item = LaneId> {
        self.by_cue.range((cue, LaneId(0))..=(cue, LaneId(usize::MAX))).map(|&(_, lane)| lane)
    }

    /// Soonest first.
    pub fn timers(&self) -> impl Iterator<Item = (Time, LaneId)> {
        self.by_cue.iter().map_while(|&(cue, lane)| match cue {
            Cue::At(time) => Some((time, lane)),
            _ => None,
        })
    }
}
