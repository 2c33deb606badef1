//! Evicts the opportunistic tasks that alone keep a guaranteed request from its quota, or by a rule
//! from its nodes. The request is booked meanwhile, as one that preempts is.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::model::{AppId, Eviction, RunningTaskId, Stop};
use crate::partition::accounting::{AccountId, ChainId};
use crate::partition::nodes::{Assignment, Base, ClusterOverlay, Occupancy};
use crate::partition::pending::{ClassId, Request};
use crate::partition::round::{Assignments, Miss, Round};
use crate::partition::state::Partition;

impl Partition {
    /// For a request that has its assignments. Fails if it must wait for opportunistic tasks to leave, but
    /// could not count on what it has to be near until then.
    pub(in crate::partition) fn check_recall(
        &mut self,
        id: ClassId,
        assignments: Assignments,
    ) -> Result<Assignments, Miss> {
        let class = &self.pending[id];
        if self.accounting.admits_beside_loans(class.first().app.id, &class.ask.total)
            || ClusterOverlay::new(&self.node_cache, Base::AfterStops(&self.accounting.running))
                .obeys(assignments.iter())
        {
            return Ok(assignments);
        }
        self.give_back(&assignments);
        Err(Miss::Lent)
    }

    /// Starts a request that has been charged for, or books it if its quota is still lent out.
    pub(in crate::partition) fn start_or_recall(
        &mut self,
        request: Request,
        assignments: Assignments,
        round: &mut Round,
    ) {
        if !self
            .accounting
            .is_overlent(self.accounting.apps[&request.app.id].chain, &request.ask.total)
        {
            return self.start(request, assignments, round);
        }
        self.give_back(&assignments);
        self.nominate(request, assignments, round);
    }

    /// Books a request that would have assignments but for opportunistic tasks' part in the rules.
    pub(in crate::partition) fn displace(&mut self, id: ClassId, round: &mut Round) -> bool {
        let (class, running, affinity_index) =
            (&self.pending[id], &self.accounting.running, &self.node_cache.affinity_index);
        if class.ask.is_opportunistic()
            || !class.ask.kinds.iter().any(|(shape, _)| affinity_index.binds(shape))
        {
            return false;
        }
        let lent = running.leaving_with_affinity().filter(|task| task.is_opportunistic());
        let affects =
            |shape| class.ask.kinds.iter().any(|(kind, _)| affinity_index.affects(shape, kind));
        let mut overlay = self.unheld_overlay(&self.holds_on(class, round.now));
        let mut any = false;
        for task in lent.filter(|task| affects(&task.shape)) {
            overlay.affinity.add(affinity_index, (&task.shape, task.node.id), Occupancy::Lent, -1);
            any = true;
        }
        let Some(assignments) =
            any.then(|| overlay.assign(&class.ask, self.node_cache.nodes())).flatten()
        else {
            return false;
        };
        let mut later = ClusterOverlay::new(&self.node_cache, Base::AfterStops(running));
        assignments.iter().for_each(|assignment| later.book(assignment));
        if !later.obeys(assignments.iter()) {
            return false;
        }
        let terms = class.terms;
        assignments
            .iter()
            .for_each(|assignment| self.holds.debit_node(terms, assignment, round.now));
        let request = self.take(id, None, round);
        self.nominate(request, assignments.into(), round);
        true
    }

    /// Stops those that are in the way of a nomination, and have not been told yet.
    pub(in crate::partition) fn recall_for(&mut self, position: usize, round: &mut Round) {
        let nomination = &self.preemptions.nominations()[position];
        let (app, ask) = (Arc::clone(&nomination.request.app), Arc::clone(&nomination.request.ask));
        let stop = Stop::from(Eviction::Recalled { app: Arc::clone(app.name()) });
        for id in self.clashing_with(position) {
            self.stop(id, stop.clone(), &mut round.decided);
        }
        let chain = self.accounting.apps[&app.id].chain;
        for account in
            self.accounting.accounts.of(chain).map(|(account, _)| account).collect::<Vec<_>>()
        {
            for id in self.beyond_max_apps(account) {
                self.stop(id, stop.clone(), &mut round.decided);
            }
            for (resource, _) in ask.total.amounts() {
                let kept = &self.accounting.accounts[account];
                let resources = kept.headroom(resource).saturating_add(kept.leaving[resource]);
                let mut excess =
                    kept.loans.used[resource] - kept.loans.leaving[resource] - resources.max(0);
                let amount = |id: RunningTaskId| {
                    self.accounting.running[id].allocation.shape.demand.resources()[resource]
                };
                let mut counted = self.loans_under(account).filter(|&id| amount(id) > 0);
                let next =
                    || (excess > 0).then(|| counted.next().inspect(|&id| excess -= amount(id)))?;
                let mut victims: Vec<_> = std::iter::from_fn(next).collect();
                // A large one that came last may have made newer ones needless.
                victims.retain(|&id| {
                    amount(id) + excess > 0 || {
                        excess += amount(id);
                        false
                    }
                });
                drop(counted);
                victims.into_iter().for_each(|id| self.stop(id, stop.clone(), &mut round.decided));
            }
        }
    }

    /// Those that stay, newest first.
    fn loans_under(&self, account: AccountId) -> impl Iterator<Item = RunningTaskId> {
        let chain = |id: RunningTaskId| -> ChainId {
            self.accounting.apps[&self.accounting.running[id].allocation.app.id].chain
        };
        self.accounting
            .running
            .loans()
            .rev()
            .filter(move |&id| self.accounting.accounts.charges(chain(id), account))
    }

    /// All the tasks of as many apps with none guaranteed as are too many.
    fn beyond_max_apps(&self, id: AccountId) -> Vec<RunningTaskId> {
        let account = &self.accounting.accounts[id];
        let Some(max) = account.max_apps.filter(|_| !account.admits_apps_beside_loans(0)) else {
            return Vec::new();
        };
        let app = |id: RunningTaskId| self.accounting.running[id].allocation.app.id;
        let mut tasks: Vec<_> = self
            .loans_under(id)
            .filter(|&id| self.accounting.apps[&app(id)].charged == 0)
            .collect();
        let mut staying: FxHashSet<AppId> = FxHashSet::default();
        for &id in tasks.iter().rev() {
            if account.apps as usize + staying.len() < max as usize {
                staying.insert(app(id));
            }
        }
        tasks.retain(|&id| !staying.contains(&app(id)));
        tasks
    }

    /// Those with which the nomination's assignments would break a rule. The older of two stays if it can.
    fn clashing_with(&self, position: usize) -> Vec<RunningTaskId> {
        let (running, affinity_index) = (&self.accounting.running, &self.node_cache.affinity_index);
        let from_here = &self.preemptions.nominations()[position..];
        let assignments: &[Assignment] = &from_here[0].assignments;
        if !assignments.iter().any(|assignment| affinity_index.binds(&assignment.shape)) {
            return Vec::new();
        }
        let mut overlay = ClusterOverlay::new(&self.node_cache, Base::AfterStops(running));
        from_here
            .iter()
            .flat_map(|one| &one.assignments)
            .for_each(|assignment| overlay.remove_nominated(assignment));
        assignments.iter().for_each(|assignment| overlay.book(assignment));
        let is_hopeful = overlay.obeys(assignments.iter());
        let clashes = |&id: &RunningTaskId| {
            let task = &running[id].allocation;
            if !assignments
                .iter()
                .any(|assignment| affinity_index.affects(&task.shape, &assignment.shape))
            {
                return false;
            }
            overlay.affinity.add(affinity_index, (&task.shape, task.node.id), Occupancy::Lent, 1);
            let clashes = !overlay.obeys(assignments.iter());
            if clashes {
                overlay.affinity.add(
                    affinity_index,
                    (&task.shape, task.node.id),
                    Occupancy::Lent,
                    -1,
                );
            }
            clashes
        };
        running.loans().take_while(|_| is_hopeful).filter(clashes).collect()
    }
}
