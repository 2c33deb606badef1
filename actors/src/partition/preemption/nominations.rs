//! Requests whose room is booked, until their victims have left.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::model::{AppId, NominatedTask, Resources, TaskId, Time};
use crate::partition::accounting::{AccountId, Accounting, QuotaAccount};
use crate::partition::nodes::{Assignment, Base, ClusterOverlay, Occupancy};
use crate::partition::pending::Request;
use crate::partition::round::{Assignments, Round};
use crate::partition::state::Partition;

#[derive(Clone, Debug)]
pub(in crate::partition) struct Nomination {
    pub request: Request,
    pub assignments: Assignments,
}

impl Nomination {
    fn accounts<'a>(
        &self,
        accounting: &'a Accounting,
    ) -> impl Iterator<Item = (AccountId, &'a QuotaAccount)> {
        accounting.accounts.of(accounting.apps[&self.request.app.id].chain)
    }
}

/// What has become of a nomination.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Ready,
    LacksResources,
    LacksQuota,
}

impl Partition {
    /// Books assignments for a request that has been charged for, once its guaranteed victims have been told.
    pub(in crate::partition) fn nominate(
        &mut self,
        request: Request,
        assignments: Assignments,
        round: &mut Round,
    ) {
        assignments
            .iter()
            .for_each(|assignment| self.node_cache.book(assignment, Occupancy::Nominated));
        self.accounting
            .tree
            .update_booked(request.app.queue_id, |booked| request.ask.total.add_to(booked));
        let follows = |assignment: &Assignment| {
            self.node_cache
                .affinity_index
                .supports(&assignment.shape, assignment.node.id)
                .next()
                .is_some()
        };
        self.preemptions.any_follows &= self.preemptions.any_nominated();
        self.preemptions.any_follows |= assignments.iter().any(follows);
        self.preemptions.nominations.push(Nomination { request, assignments });
        self.recall_from(self.preemptions.nominations.len() - 1, round);
    }

    fn recall_from(&mut self, first: usize, round: &mut Round) {
        if self.accounting.running.has_loans() {
            (first..self.preemptions.nominations.len()).for_each(|one| self.recall_for(one, round));
        }
    }

    /// Starts those whose room has come, and gives up those whose room never will.
    pub(in crate::partition) fn advance_nominations(&mut self, round: &mut Round) {
        if !self.preemptions.any_nominated() {
            return;
        }
        let mut nominations = self.preemptions.nominations.iter();
        let is_fragile = |one: &Nomination| {
            self.would_pass_max_apps(one)
                || one
                    .assignments
                    .iter()
                    .any(|assignment| self.node_cache.affinity_index.binds(&assignment.shape))
        };
        if self.news.upheaval || self.news.intruded || nominations.any(is_fragile) {
            self.drop_infeasible(round.now);
        }
        self.recall_from(0, round);
        let progress = self.progress_of_nominations();
        let mut lacking_resources = Vec::new();
        for (nomination, progress) in
            std::mem::take(&mut self.preemptions.nominations).into_iter().zip(progress)
        {
            if progress == Progress::Ready {
                self.settle(&nomination.request);
                nomination
                    .assignments
                    .iter()
                    .for_each(|assignment| self.node_cache.confirm(assignment));
                self.start(nomination.request, nomination.assignments, round);
            } else {
                self.preemptions.nominations.push(nomination);
                lacking_resources.push(progress == Progress::LacksResources);
            }
        }
        self.start_elsewhere(&lacking_resources, round);
    }

    /// Judges each as if no later one were booked, so that none waits for another's victims.
    fn progress_of_nominations(&self) -> Vec<Progress> {
        let nominations = &self.preemptions.nominations;
        let mut overlay = ClusterOverlay::new(&self.node_cache, Base::Now);
        let mut unstarted: FxHashMap<AccountId, Resources> = FxHashMap::default();
        for nomination in nominations {
            nomination
                .assignments
                .iter()
                .for_each(|assignment| overlay.remove_nominated(assignment));
            let total = &nomination.request.ask.total;
            nomination
                .accounts(&self.accounting)
                .for_each(|(id, _)| total.add_to(unstarted.entry(id).or_default()));
        }
        let judge = |nomination: &Nomination| {
            let (total, assignments) = (&nomination.request.ask.total, &nomination.assignments);
            let admits = |(id, account): (AccountId, &QuotaAccount)| {
                let resources = |r| account.headroom(r) + unstarted[&id][r] - account.loans.used[r];
                total.amounts().all(|(r, amount)| amount <= resources(r))
                    && account.admits_apps_beside_loans(0)
            };
            if !nomination.accounts(&self.accounting).all(admits) {
                return Progress::LacksQuota;
            }
            // It keeps the quota even without its room, since it may yet start elsewhere.
            nomination
                .accounts(&self.accounting)
                .for_each(|(id, _)| total.take_from(unstarted.entry(id).or_default()));
            assignments.iter().for_each(|assignment| overlay.book(assignment));
            if assignments.iter().all(|assignment| overlay.honours(assignment))
                && overlay.obeys(assignments.iter())
            {
                return Progress::Ready;
            }
            assignments.iter().for_each(|assignment| overlay.unbook(assignment));
            Progress::LacksResources
        };
        nominations.iter().map(judge).collect()
    }

    /// Other room may free before slow victims do.
    fn start_elsewhere(&mut self, lacking_resources: &[bool], round: &mut Round) {
        if self.news.freed.is_empty() {
            return;
        }
        for (nomination, &lacks_resources) in
            std::mem::take(&mut self.preemptions.nominations).into_iter().zip(lacking_resources)
        {
            match lacks_resources.then(|| self.claim_at_once(&nomination.request)).flatten() {
                Some(assignments) => {
                    self.unbook(&nomination.assignments);
                    self.settle(&nomination.request);
                    self.start(nomination.request, assignments, round);
                    // What it leaves may be what another lacks.
                    round.again = true;
                }
                None => self.preemptions.nominations.push(nomination),
            }
        }
    }

    /// A node may have gone, shrunk or been drained, a maximum been lowered, or a task ended that
    /// the request had to be near.
    fn drop_infeasible(&mut self, now: Time) {
        for position in (0..self.preemptions.nominations.len()).rev() {
            let nomination = &self.preemptions.nominations[position];
            let mut overlay =
                ClusterOverlay::new(&self.node_cache, Base::AfterStops(&self.accounting.running));
            let admits = |(_, account): (AccountId, &QuotaAccount)| {
                nomination
                    .request
                    .ask
                    .total
                    .amounts()
                    .all(|(r, _)| account.headroom(r) + account.leaving[r] >= 0)
            };
            if !(nomination.accounts(&self.accounting).all(admits)
                && !self.would_pass_max_apps(nomination)
                && nomination.assignments.iter().all(|assignment| overlay.honours(assignment))
                && self.will_obey(position, overlay))
            {
                let nomination = self.preemptions.nominations.remove(position);
                let app = nomination.request.app.id;
                let request = self.undo(nomination);
                // The app's other requests move to their new terms before this one joins them.
                if self.pending.has(app) {
                    self.review(app, now);
                }
                self.requeue(request, now);
            }
        }
    }

    /// Whether a nomination is within its rules once the victims have gone. It cannot count on later
    /// ones, which may be counting on it.
    fn will_obey(&self, position: usize, mut overlay: ClusterOverlay) -> bool {
        let from_here = &self.preemptions.nominations[position..];
        let assignments = &from_here[0].assignments;
        if !assignments
            .iter()
            .any(|assignment| self.node_cache.affinity_index.binds(&assignment.shape))
        {
            return true;
        }
        from_here
            .iter()
            .flat_map(|one| &one.assignments)
            .for_each(|assignment| overlay.remove_nominated(assignment));
        assignments.iter().for_each(|assignment| overlay.book(assignment));
        overlay.obeys(assignments.iter())
    }

    /// Under a `max_apps` that was lowered, an app whose last task has gone may not start again.
    fn would_pass_max_apps(&self, nomination: &Nomination) -> bool {
        let app = nomination.request.app.id;
        let nominated = self.preemptions.nominations.iter().map(|other| &other.request);
        let booked = nominated.filter(|other| other.app.id == app).map(|other| other.ask.tasks);
        let mut accounts = nomination.accounts(&self.accounting);
        accounts.any(|(_, account)| account.has_too_many_apps())
            && booked.sum::<u32>() == self.accounting.apps[&app].charged
    }

    pub(in crate::partition) fn drop_nominations_of(&mut self, app: AppId) {
        let of_app = |nomination: &mut Nomination| nomination.request.app.id == app;
        for nomination in self.preemptions.nominations.extract_if(.., of_app).collect::<Vec<_>>() {
            self.undo(nomination);
        }
    }

    /// Returns whether the task had one.
    pub(in crate::partition) fn drop_nomination_for(&mut self, app: AppId, task: TaskId) -> bool {
        let is_it = |one: &Nomination| (one.request.app.id, one.request.task) == (app, task);
        let position = self.preemptions.nominations.iter().position(is_it);
        let nomination = position.map(|position| self.preemptions.nominations.remove(position));
        nomination.map(|nomination| self.undo(nomination)).is_some()
    }

    pub fn nominated_tasks(&self) -> Vec<NominatedTask> {
        let nominate = |Nomination { request, assignments }: &Nomination| {
            let tasks = request.ask.core_tasks().map(|(task, _)| task).chain([request.task]);
            let nomination = |(task, assignment): (_, &Assignment)| NominatedTask {
                app: Arc::clone(request.app.name()),
                task,
                node: Arc::clone(&assignment.node.name),
            };
            tasks.zip(assignments).map(nomination).collect::<Vec<_>>()
        };
        self.preemptions.nominations.iter().flat_map(nominate).collect()
    }

    fn undo(&mut self, Nomination { request, assignments }: Nomination) -> Request {
        self.unbook(&assignments);
        self.settle(&request);
        self.accounting.credit(request.app.id, &request.ask.total, request.ask.tasks);
        request
    }

    /// The request no longer has a nomination, whether it starts or not.
    fn settle(&mut self, Request { app, ask, .. }: &Request) {
        self.accounting.tree.update_booked(app.queue_id, |booked| ask.total.take_from(booked));
        self.preemptions.note_change();
    }

    fn unbook(&mut self, assignments: &Assignments) {
        for assignment in assignments {
            self.node_cache.unbook(assignment, Occupancy::Nominated);
            self.news.freed.insert(assignment.node.id);
        }
        self.stir();
    }
}
