//! A short way through a turn for the commonest request: one task with no rule or preference, while
//! nothing is held or lent. It gives the same node to the same task as the long way would.

use std::sync::Arc;

use super::Pass;
use crate::model::{Allocation, AppOrder};
use crate::partition::line::LaneId;
use crate::partition::nodes::{Seat, Spares};
use crate::partition::state::Partition;

impl Partition {
    /// Returns whether it started the lane's first request. If not, nothing has changed.
    pub(super) fn start_plainly(&mut self, id: LaneId, pass: &mut Pass) -> bool {
        let lane = &self.line[id];
        let (terms, shape) = (lane.terms, &lane.ask.kinds[0].0);
        let is_plain = lane.ask.gang.is_none()
            && shape.company.is_none()
            && !shape.opportunistic
            && !terms.adds_an_app
            && self.holds.len() == 0
            && !self.books.roster.has_loans()
            && !self.fleet.counts_misses()
            && lane.first().wish().is_none();
        if !is_plain || !self.books.meters.of(terms.payer).all(|(_, one)| one.admits(&shape.demand))
        {
            return false;
        }
        let Some(Seat { node, shape, devices }) = self.fleet.claim(shape, &Spares::new()) else {
            return false;
        };
        let (app, task) = self.line.pop_plain(&mut self.books.tree, id);
        if self.books.charge(app.id, &shape.demand, 1).order == AppOrder::Fair {
            self.review(app.id, pass.now);
        }
        self.preemptions.note_change();
        let allocation =
            Arc::new(Allocation { app, task, node, shape, devices, locality: None, loan: None });
        let tenant = self.books.move_in(Arc::clone(&allocation), pass.now, false);
        pass.decided.placed.push((tenant, allocation));
        pass.picks += 1;
        true
    }
}
