//! A round: pick in fair order, check the quotas, claim a node, charge, and pick again.

use std::sync::Arc;

use super::line::LaneId;
use super::parking::Berth;
use super::state::Partition;
use super::turns::Turns;
use crate::model::Allocation;

impl Partition {
    /// Places up to `size` tasks. The order is worked out anew after each, so where a round ends
    /// makes no difference to who gets what.
    pub fn round(&mut self, size: usize) -> Vec<Arc<Allocation>> {
        self.take_news();
        let mut turns = Turns::new(&self.tree, self.line.ready_leaves());
        let mut placed = Vec::new();
        while placed.len() < size
            && let Some(leaf) = turns.next_leaf()
        {
            let lane = self.line.first_ready(leaf).expect("only leaves with work get turns");
            match self.place_first(lane) {
                Ok(allocation) => placed.push(Arc::new(allocation)),
                Err(berth) => self.line.park(lane, berth),
            }
            turns.end_turn(&self.tree, leaf, self.line.first_ready(leaf).is_some());
        }
        let waiting = self.line.lanes().map(|lane| lane.shape.id);
        self.fleet.tidy_searches(self.line.lane_count(), waiting);
        placed
    }

    fn place_first(&mut self, id: LaneId) -> Result<Allocation, Berth> {
        let lane = &self.line[id];
        if let Some((queue, _)) = self.tree.excess(lane.leaf, &lane.shape.demand) {
            return Err(Berth::Quota(queue));
        }
        let (node, devices) = self.fleet.claim(&lane.shape).ok_or(Berth::Room(lane.shape.id))?;
        self.tree.charge(lane.leaf, &lane.shape.demand);
        let shape = Arc::clone(&lane.shape);
        let (app, task) = self.line.pop(&mut self.tree, id);
        Ok(Allocation { app, task, node, shape, devices })
    }
}
