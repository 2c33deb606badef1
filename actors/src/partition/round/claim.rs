//! The tests that a request must pass to start, and the claim of its nodes.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::choosing::ColocatedByShape;
use crate::model::{QueueId, Shape, Time, UNLIMITED};
use crate::partition::accounting::AccountId;
use crate::partition::nodes::{Assignment, Base, ClusterOverlay, Occupancy};
use crate::partition::pending::{Ask, BlockedOn, ClassId, Terms};
use crate::partition::state::Partition;

/// In the order of [`Ask::members`].
pub(in crate::partition) type Assignments = SmallVec<[Assignment; 1]>;

/// The first test that a request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::partition) enum Miss {
    Apps(AccountId),
    Quota(AccountId),
    QuotaHeld,
    /// Opportunistic tasks have the quota, and it may not evict them.
    Lent,
    Resources,
    /// It lacks room, and passed over some that is held.
    ResourcesHeld,
    /// There is room, but not in the tiers that are open to it.
    Declined,
    /// The first task of this class prefers room that there is, and takes the turn.
    Yields(ClassId),
}

impl Miss {
    pub fn blocked_on(self) -> BlockedOn {
        match self {
            Self::Apps(account) => BlockedOn::Apps(account),
            Self::Quota(account) => BlockedOn::Quota(account),
            Self::Lent => BlockedOn::Lent,
            Self::Resources => BlockedOn::Resources,
            Self::QuotaHeld | Self::ResourcesHeld => BlockedOn::Held,
            Self::Declined | Self::Yields(_) => BlockedOn::HoldsOut,
        }
    }

    /// Whether holding or evicting could help.
    pub fn may_contend(self) -> bool {
        matches!(self, Self::Quota(_) | Self::Resources | Self::ResourcesHeld)
    }
}

impl Partition {
    /// Books nodes for the class's first request, or changes nothing.
    pub(super) fn claim(&mut self, id: ClassId, now: Time) -> Result<Assignments, Miss> {
        let class = &self.pending[id];
        let (terms, ask) = (class.terms, &class.ask);
        let accounts = || self.accounting.accounts.of(terms.chain);
        if terms.adds_an_app
            && let Some((account, _)) = accounts().find(|(_, account)| !account.admits_an_app())
        {
            return Err(Miss::Apps(account));
        }
        if let Some((account, _)) = accounts().find(|(_, account)| !account.admits(&ask.total)) {
            return Err(Miss::Quota(account));
        }
        if self.holds.on_quota(&self.accounting, terms, &ask.total, now).next().is_some() {
            return Err(Miss::QuotaHeld);
        }
        let any_lent = self.accounting.running.has_loans();
        if any_lent
            && ask.is_opportunistic()
            && !self.accounting.admits_beside_loans(class.first().app.id, &ask.total)
        {
            return Err(Miss::Lent);
        }
        if ask.gang.is_some() && self.is_short_in_total(ask) {
            return Err(Miss::Resources);
        }
        let binding = self.holds_on(class, now);
        let gang_key = self.gang_key(class, &binding);
        if let Some(&miss) = gang_key.as_ref().and_then(|gang_key| self.misses().get(gang_key)) {
            return Err(miss);
        }
        let Some(assignments) = self.claim_nodes(id, &binding, now)? else {
            let mut kinds = self.pending[id].ask.kinds.iter();
            // A founder's survey of the domains leaves no vetoes.
            let held = gang_key.is_some() && !binding.is_empty()
                || kinds.any(|(shape, _)| self.node_cache.was_vetoed(shape.id));
            let miss = if held { Miss::ResourcesHeld } else { Miss::Resources };
            gang_key.into_iter().for_each(|gang_key| _ = self.misses().insert(gang_key, miss));
            return Err(miss);
        };
        let assignments = if any_lent { self.check_recall(id, assignments)? } else { assignments };
        assignments.iter().for_each(|assignment| self.holds.debit_node(terms, assignment, now));
        Ok(assignments)
    }

    fn claim_nodes(
        &mut self,
        id: ClassId,
        binding: &[usize],
        now: Time,
    ) -> Result<Option<Assignments>, Miss> {
        let class = &self.pending[id];
        let (first, ask, shape) = (class.first(), &class.ask, &class.ask.kinds[0].0);
        Ok(if first.preference().is_some() {
            self.claim_with_preference(id, binding, now)?
        } else if ask.gang.is_some() {
            self.claim_all(&Arc::clone(ask), binding)
        } else if self.chooses_domain(shape) {
            let (ask, groups) = (Arc::clone(ask), self.groups_of(ask, Some(first)));
            self.claim_each(&ask, anywhere(&ask), groups, binding).ok()
        } else {
            self.node_cache
                .claim(shape, &self.holds.spares(binding))
                .map(|assignment| smallvec![assignment])
        })
    }

    fn is_short_in_total(&self, ask: &Ask) -> bool {
        let (capacity, used) =
            (&self.accounting.capacity.total, self.accounting.used(QueueId::ROOT));
        // A node that has shrunk under its tasks, or is booked ahead, makes the totals understate.
        let exact = !self.node_cache.may_be_overdrawn() && !self.preemptions.any_nominated();
        let short =
            |(r, amount): (_, i64)| capacity[r] < UNLIMITED && amount > capacity[r] - used[r];
        exact && ask.total.amounts().any(short)
    }

    /// Takes the best node for each task in turn. If that strands unlike tasks, or some that must
    /// stay together, looks for any way to assignment them all.
    pub(in crate::partition) fn claim_all(
        &mut self,
        ask: &Ask,
        binding: &[usize],
    ) -> Option<Assignments> {
        let note_placed =
            match self.claim_each(ask, anywhere(ask), self.groups_of(ask, None), binding) {
                Ok(assignments) => return Some(assignments),
                Err(note_placed) => note_placed,
            };
        let (shape, count) = &ask.kinds[0];
        if note_placed == 0 || note_placed < *count as usize && !self.chooses_domain(shape) {
            return None;
        }
        let assignments = self.unheld_overlay(binding).assign(ask, self.node_cache.nodes())?;
        assignments
            .iter()
            .for_each(|assignment| self.node_cache.book(assignment, Occupancy::Placed));
        Some(assignments.into())
    }

    /// Books an assignment for every task in as many tiers as are open to it, or none. Fails with how many
    /// had found one.
    pub(super) fn claim_each<'a>(
        &mut self,
        ask: &Ask,
        mut tasks: impl Iterator<Item = (&'a Arc<Shape>, usize)>,
        mut groups: ColocatedByShape,
        binding: &[usize],
    ) -> Result<Assignments, usize> {
        self.cap(ask, &mut groups);
        let mut assignments = Assignments::new();
        let whole = tasks.all(|(shape, open)| {
            let assignment = match groups.remove(&shape.plain().id) {
                Some(group) => self.node_cache.claim_choosing_domain(
                    (shape, open),
                    group,
                    &self.holds.spares(binding),
                ),
                None => self.node_cache.claim_open(shape, open, &self.holds.spares(binding)),
            };
            assignment
                .inspect(|assignment| self.holds.book(binding, assignment))
                .map(|assignment| assignments.push(assignment))
                .is_some()
        });
        assignments.iter().for_each(|assignment| self.holds.unbook(binding, assignment));
        if whole {
            return Ok(assignments);
        }
        self.give_back(&assignments);
        Err(assignments.len())
    }

    pub(in crate::partition) fn give_back(&mut self, assignments: &Assignments) {
        assignments
            .iter()
            .for_each(|assignment| self.node_cache.unbook(assignment, Occupancy::Placed));
    }

    /// The nodes without what these holds keep.
    pub(in crate::partition) fn unheld_overlay(&self, binding: &[usize]) -> ClusterOverlay<'_> {
        ClusterOverlay::unheld(&self.node_cache, &self.holds.spares(binding))
    }

    /// Whether the request could start if nothing else ran.
    pub(in crate::partition) fn could_ever_start(&self, terms: Terms, ask: &Ask) -> bool {
        let mut accounts = self.accounting.accounts.of(terms.chain);
        accounts.all(|(_, account)| ask.total.amounts().all(|(r, amount)| amount <= account.max[r]))
            && ClusterOverlay::new(&self.node_cache, Base::Empty).can_fit(ask)
    }

    pub(super) fn is_viable(&mut self, id: ClassId) -> bool {
        let class = &self.pending[id];
        self.pending[id].viable = class.viable || self.could_ever_start(class.terms, &class.ask);
        self.pending[id].viable
    }
}

fn anywhere(ask: &Ask) -> impl Iterator<Item = (&Arc<Shape>, usize)> {
    ask.members().map(|shape| (shape, usize::MAX))
}
