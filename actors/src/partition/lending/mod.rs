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

use self::idle::IdleRoom;
use self::promotion::Promotions;
use super::line::{Berth, Lane};
use super::round::Decided;
use super::state::Partition;
use crate::index::NodeIndex;
use crate::model::{Allocation, Eviction, NoLoan, NodeId, Tenancy, Time, Usage};
use crate::policy::pressure;

/// A node is too busy for its opportunistic tasks.
#[derive(Debug)]
pub(crate) struct Overload {
    pub excess: Usage,
    /// Newest first.
    pub suspects: Vec<Suspect>,
}

#[derive(Debug)]
pub(crate) struct Suspect {
    pub tenancy: Tenancy,
    pub used: Usage,
    pub peak: Usage,
}

#[derive(Clone)]
pub(super) struct Lending {
    pub idle: IdleRoom,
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
        Self { idle: IdleRoom::new(index), stirred, promising, promotions }
    }
}

impl Partition {
    /// The node has written its idle room to the index.
    pub fn measured(&mut self, node: NodeId, fresh_until: Time, grew: bool, now: Time) {
        let was_stale = self.lending.idle.refresh(node, fresh_until) < now;
        self.lending.stirred |= (grew || was_stale) && self.line.has_parked();
    }

    pub fn relieve(&mut self, Overload { excess, suspects }: Overload) -> Decided {
        let roster = &self.books.roster;
        let (staying, leaving): (Vec<_>, Vec<_>) = suspects.into_iter().partition(|suspect| {
            let Tenancy { tenant, allocation, .. } = &suspect.tenancy;
            roster.holds(*tenant, allocation) && !roster[*tenant].stopping
        });
        let excess = leaving.iter().fold(excess, |excess, gone| excess.minus(gone.used));
        let mut decided = Decided::default();
        for (suspect, resource) in pressure::victims(excess, staying.iter().map(|s| (s, s.used))) {
            let eviction = Eviction::Pressure { resource, peak: suspect.peak };
            self.stop(suspect.tenancy.tenant, eviction.into(), &mut decided);
        }
        decided
    }

    /// Guaranteed room has freed on the node, or a task has left it.
    pub(super) fn note_lendable(&mut self, node: NodeId) {
        self.lending.idle.freed(node);
        if self.books.roster.loans_on(node).next().is_some() {
            self.lending.promising.insert(node);
        }
    }

    /// It frees no guaranteed room, so mostly only the second pass need look again.
    pub(super) fn note_loan_ended(&mut self, task: &Allocation) {
        let awaits_quota = |(_, lane): (_, &Lane)| lane.berth() == Some(Berth::Lent);
        if task.shape.company.is_some()
            || self.preemptions.any_reserved()
            || self.line.parked().any(awaits_quota)
        {
            self.note_room(task.node.id);
        }
        self.lending.idle.freed(task.node.id);
        self.lending.stirred |= self.line.has_parked();
    }

    pub(super) fn no_loan(&self, lane: &Lane, now: Time) -> Option<NoLoan> {
        lane.ask.is_opportunistic().then(|| {
            if !self.books.tree.overcommits(lane.terms.leaf) {
                return NoLoan::QueueOptsOut;
            }
            let fresh = self.fleet.nodes().filter(|node| self.lending.idle.is_fresh(node.id, now));
            NoLoan::NoIdleRoom { measured: fresh.count() as u32 }
        })
    }
}
