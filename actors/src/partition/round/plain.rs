//! A short way through a turn for the commonest request: one task with no rule or preference, while
//! nothing is held or lent. It gives the same node to the same task as the long way would.

use std::sync::Arc;

use super::Round;
use crate::model::{Allocation, AppOrder};
use crate::partition::nodes::{Assignment, Spares};
use crate::partition::pending::ClassId;
use crate::partition::state::Partition;

impl Partition {
    /// Returns whether it started the class's first request. If not, nothing has changed.
    pub(super) fn start_plainly(&mut self, id: ClassId, round: &mut Round) -> bool {
        let class = &self.pending[id];
        let (terms, shape) = (class.terms, &class.ask.kinds[0].0);
        let is_plain = class.ask.gang.is_none()
            && shape.affinity_terms.is_none()
            && !shape.opportunistic
            && !terms.adds_an_app
            && self.holds.len() == 0
            && !self.accounting.running.has_loans()
            && !self.node_cache.counts_misses()
            && class.first().preference().is_none();
        if !is_plain
            || !self.accounting.accounts.of(terms.chain).all(|(_, one)| one.admits(&shape.demand))
        {
            return false;
        }
        let Some(Assignment { node, shape, devices }) =
            self.node_cache.claim(shape, &Spares::new())
        else {
            return false;
        };
        let (app, task) = self.pending.pop_plain(&mut self.accounting.tree, id);
        if self.accounting.charge(app.id, &shape.demand, 1).order == AppOrder::Fair {
            self.review(app.id, round.now);
        }
        self.preemptions.note_change();
        let allocation =
            Arc::new(Allocation { app, task, node, shape, devices, locality: None, loan: None });
        let running_task = self.accounting.start_task(Arc::clone(&allocation), round.now, false);
        round.decided.placed.push((running_task, allocation));
        round.picks += 1;
        true
    }
}
