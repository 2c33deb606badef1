//! The tasks that may go in place of a lane's first: its app's, and like it but for their preference.

use std::sync::Arc;

use super::lane::Class;
use super::{LaneId, Line};
use crate::policy::app_order::Rank;

/// A member's runs up to `last_end`.
#[derive(Clone, Copy, Debug)]
pub(in crate::partition) struct Siblings {
    lane: LaneId,
    rank: Rank,
    last_end: u32,
}

impl Line {
    /// For a lane whose first task has a wish. Tasks that come after it is first passed over are
    /// left out, or an open app could pass it over for ever.
    pub fn siblings(&mut self, id: LaneId) -> Option<Siblings> {
        let (lane, rank) = (*self.by_class.get(&self[id].home())?, self[id].first_rank());
        let tasks = &self[lane].members.get(&rank)?.tasks;
        let last_end =
            tasks.last_end().filter(|&last| lane != id || Some(last) != tasks.first_end())?;
        let last_end = *self[id].first_mut().wish_mut()?.yields_until.get_or_insert(last_end);
        Some(Siblings { lane, rank, last_end })
    }

    /// The end of the lowest run that prefers the node.
    pub fn sibling_preferring(&mut self, siblings: Siblings, node: &Arc<str>) -> Option<u32> {
        let run = self[siblings.lane].member_mut(siblings.rank).tasks.preferring(node);
        run.filter(|&end| end <= siblings.last_end)
    }

    /// Gives the run a lane to itself, in which it is first.
    pub fn set_sibling_aside(&mut self, Siblings { lane, rank, .. }: Siblings, end: u32) -> LaneId {
        let member = self[lane].member(rank);
        let shape = member.tasks.wish_of(end).expect("it prefers a node").shape.id;
        let class = Class { shape, alone: Some(member.app.id), ..self[lane].class };
        self.move_run(lane, (rank, end), class)
    }
}
