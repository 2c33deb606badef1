//! Which of an app's like tasks takes its turn.
//!
//! An app may have a task for each block of its input, each preferring other nodes. Taken strictly
//! in order, nearly all would run out their waits on room that a later one prefers.

use std::sync::Arc;

use super::Seats;
use crate::partition::line::{Lane, LaneId, Sibling, Siblings};
use crate::partition::nodes::Seat;
use crate::partition::state::Partition;

/// Seats that are looked at for a sibling. A cluster with more to spare is not busy, and a task's
/// preferred nodes then mostly have room.
const SEATS_TRIED_MAX: usize = 32;

impl Partition {
    /// If `seat` is on no preferred node of the lane's first task, sets aside a later one that
    /// prefers a node with room, and returns its lane. Both ask for the same, so no share changes.
    pub(super) fn local_sibling(
        &mut self,
        id: LaneId,
        seat: &Seat,
        binding: &[usize],
    ) -> Option<LaneId> {
        let lane = &self.line[id];
        let names = self.named_nodes(lane)?;
        (!names.contains(&seat.node.name)).then_some(())?;
        let siblings = self.line.siblings(id)?;
        let run = self.find_sibling(siblings, seat, binding)?;
        Some(self.line.set_sibling_aside(siblings, run))
    }

    /// The nodes that the lane's first request prefers, if it is one task and only their room counts.
    /// Under a rule, a seat anywhere changes where the next may be.
    pub(super) fn named_nodes<'a>(&self, lane: &'a Lane) -> Option<&'a [Arc<str>]> {
        let wish = lane.first().wish()?;
        let is_simple = lane.ask.gang.is_none() && !self.fleet.neighbours.binds(&wish.shape);
        Some(wish.nodes()).filter(|names| is_simple && !names.is_empty())
    }

    fn find_sibling(
        &mut self,
        siblings: Siblings,
        first: &Seat,
        binding: &[usize],
    ) -> Option<Sibling> {
        let (mut tried, shape) = (Seats::new(), Arc::clone(&first.shape));
        let mut run = self.line.sibling_preferring(siblings, &first.node.name);
        while run.is_none()
            && tried.len() < SEATS_TRIED_MAX
            && let Some(seat) = self.fleet.claim(&shape, &self.holds.spares(binding))
        {
            run = self.line.sibling_preferring(siblings, &seat.node.name);
            tried.push(seat);
        }
        self.give_back(&tried);
        run
    }
}
