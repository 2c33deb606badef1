//! Overcommit: opportunistic tasks run in room that is allocated but idle.
//!
//! They are in a ledger of their own, so the first pass of a round goes as if they were not there.
//! Where they turn out to be in the way of what it has picked, they are recalled.

mod idle;
mod promotion;
mod recall;
mod second_pass;

use std::collections::BTreeSet;
use std::sync::Arc;

use self::idle::IdleResources;
use self::promotion::Promotions;
use super::pending::{BlockedOn, RequestClass};
use super::state::Partition;
use crate::index::NodeIndex;
use crate::messages::{Decided, Overload};
use crate::model::{Allocation, Eviction, NoLoan, NodeId, TaskAttempt, Time};
use crate::policy::pressure;

#[derive(Clone)]
pub(super) struct Lending {
    pub idle: IdleResources,
    /// A second pass may find more than the last did.
    pub stirred: bool,
    /// The nodes on which an opportunistic task may have guaranteed room.
    pub promising: BTreeSet<NodeId>,
    /// Those of the round that is running.
    pub promotions: Promotions,
}

impl Lending {
    pub fn new(index: &Arc<NodeIndex>) -> Self {
        let (stirred, promising, promotions) = Default::default();
        Self { idle: IdleResources::new(index), stirred, promising, promotions }
    }
}

impl Partition {
    /// The node has written its idle room to the index.
    pub fn measured(&mut self, node: NodeId, fresh_until: Time, grew: bool, now: Time) {
        let was_stale = self.lending.idle.refresh(node, fresh_until) < now;
        self.lending.stirred |= (grew || was_stale) && self.pending.has_parked();
    }

    pub fn relieve(&mut self, Overload { excess, tasks }: Overload) -> Decided {
        let running = &self.accounting.running;
        let (staying, leaving): (Vec<_>, Vec<_>) = tasks.into_iter().partition(|task| {
            let TaskAttempt { running_task, allocation, .. } = &task.attempt;
            running.holds(*running_task, allocation) && !running[*running_task].stopping
        });
        let excess = leaving.iter().fold(excess, |excess, gone| excess.minus(gone.used));
        let mut decided = Decided::default();
        for (task, resource) in pressure::victims(excess, staying.iter().map(|s| (s, s.used))) {
            let eviction = Eviction::Pressure { resource, peak: task.peak };
            self.stop(task.attempt.running_task, eviction.into(), &mut decided);
        }
        decided
    }

    /// Guaranteed room has freed on the node, or a task has left it.
    pub(super) fn note_lendable(&mut self, node: NodeId) {
        self.lending.idle.freed(node);
        if self.accounting.running.loans_on(node).next().is_some() {
            self.lending.promising.insert(node);
        }
    }

    /// It frees no guaranteed room, so mostly only the second pass need look again.
    pub(super) fn note_loan_ended(&mut self, task: &Allocation) {
        let awaits_quota =
            |(_, class): (_, &RequestClass)| class.blocked_on() == Some(BlockedOn::Lent);
        if task.shape.affinity_terms.is_some()
            || self.preemptions.any_nominated()
            || self.pending.parked().any(awaits_quota)
        {
            self.note_node_freed(task.node.id);
        }
        self.lending.idle.freed(task.node.id);
        self.lending.stirred |= self.pending.has_parked();
    }

    pub(super) fn no_loan(&self, class: &RequestClass, now: Time) -> Option<NoLoan> {
        class.ask.is_opportunistic().then(|| {
            if !self.accounting.tree.overcommits(class.terms.leaf) {
                return NoLoan::QueueOptsOut;
            }
            let fresh =
                self.node_cache.nodes().filter(|node| self.lending.idle.is_fresh(node.id, now));
            NoLoan::NoIdleRoom { measured: fresh.count() as u32 }
        })
    }
}
