//! The changes to a waiting class that span the pending requests, the holds and the nodes.

use std::sync::Arc;

use super::{BlockedOn, ClassId, Partition};
use crate::model::{Shape, Time};

impl Partition {
    /// Remembers what the class's first request has just failed against.
    pub(in crate::partition) fn note_miss(&mut self, id: ClassId, lacks_nodes: bool) {
        let (class, affinity_index) = (&self.pending[id], self.node_cache.affinity_index());
        let has_eased =
            |then| class.ask.kinds.iter().any(|(shape, _)| affinity_index.eased_since(shape, then));
        let is_let_in = class.history.shut_out.is_some_and(has_eased);
        let history = self.pending.history_mut(id);
        history.shut_out.take_if(|_| is_let_in);
        history.turn = (self.holds.round(), self.holds.of_this_round().len());
        history.missed_in = lacks_nodes.then(|| self.holds.round());
        history.tried = self.node_cache.affinity_index().now();
        if lacks_nodes {
            self.holds.note_miss();
        }
    }

    pub(in crate::partition) fn park(&mut self, id: ClassId, blocked_on: BlockedOn) {
        self.pending.park(id, blocked_on);
        self.await_affinity(id);
    }

    /// Has the class hear of it when a rule eases that may have kept it off the nodes.
    pub(in crate::partition) fn await_affinity(&mut self, id: ClassId) {
        let class = &self.pending[id];
        let is_shut_out = class.history.shut_out.is_some();
        if class.history.missed_in.is_none() && !is_shut_out {
            return;
        }
        let watch =
            |(shape, _): &(Arc<Shape>, _)| self.node_cache.affinity_index.watch(shape, is_shut_out);
        for counter in class.ask.kinds.iter().flat_map(watch).collect::<Vec<_>>() {
            self.pending.await_counter(id, counter);
        }
    }

    /// In a round, gives up a hold of an earlier one.
    pub(in crate::partition) fn release_hold(&mut self, number: usize) {
        self.note_hold_stood(number, self.holds.last_round());
        self.holds.release(number);
    }

    /// Between rounds, for when the ids of the accounts change. Every class must then have a turn.
    pub(in crate::partition) fn release_all_holds(&mut self) {
        for number in self.holds.iter().map(|(number, _)| number).collect::<Vec<_>>() {
            self.note_hold_stood(number, self.holds.this_round());
        }
        self.holds.clear();
    }

    /// The time for which a hold stands counts towards its lapse, as if every round had taken it anew.
    fn note_hold_stood(&mut self, number: usize, (round, until): (u64, Time)) {
        let (class, app) = (self.holds.turn_of(number).class, self.holds[number].app.id);
        if let Some(history) = self.pending.find_hold_history(class, app)
            && let Some((_, since)) =
                history.last.filter(|_| self.holds[number].spare_by_node.is_empty())
        {
            history.timeout.note_held(until.since(since), until);
            history.last = Some((round, until));
        }
    }

    /// Passes on what has been charged or credited, to the backlog's order and to the holds.
    pub(in crate::partition) fn take_accounting_changes(&mut self) {
        let changes = self.accounting.take_changes();
        if !self.pending.has_parked() {
            return;
        }
        for &account in &changes.accounts {
            self.pending.retry_borrowers(account);
        }
        self.holds.note_due(changes.accounts);
        let backlog = self.pending.backlog_mut();
        if changes.all_queues {
            backlog.note_all_changed();
        }
        for leaf in changes.leaves {
            backlog.note_change(leaf);
        }
    }

    pub(in crate::partition) fn catch_up_backlog(&mut self, now: Time) {
        self.take_accounting_changes();
        self.pending.catch_up(&self.accounting, &self.contention, now);
    }
}
