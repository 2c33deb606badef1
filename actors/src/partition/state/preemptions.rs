//! The requests whose nodes are booked until their victims have left, and who has evicted lately.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::accounting::{AccountId, Accounting, QuotaAccount};
use super::nodes::Assignments;
use super::pending::Request;
use crate::model::{AppId, NominatedTask, TaskId};

/// A request that has been charged for, and starts on these nodes once its victims have left.
#[derive(Clone, Debug)]
pub(in crate::partition) struct Nomination {
    pub request: Request,
    pub assignments: Assignments,
    /// It takes no more than the placeholder that it replaces, under a maximum that has been passed already.
    pub ignores_quota: bool,
}

impl Nomination {
    pub fn new(request: Request, assignments: Assignments) -> Self {
        Self { request, assignments, ignores_quota: false }
    }

    pub fn accounts<'a>(
        &self,
        accounting: &'a Accounting,
    ) -> impl Iterator<Item = (AccountId, &'a QuotaAccount)> {
        accounting.accounts().of(accounting.app(self.request.app.id).chain)
    }

    pub(super) fn tasks(&self) -> impl Iterator<Item = NominatedTask> {
        let Request { app, ask, task, .. } = &self.request;
        let tasks = ask.core_tasks().map(|(task, _)| task).chain([*task]);
        tasks.zip(&self.assignments).map(|(task, assignment)| NominatedTask {
            app: Arc::clone(app.name()),
            task,
            node: Arc::clone(&assignment.node.name),
        })
    }
}

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct Preemptions {
    /// Oldest first.
    nominations: Vec<Nomination>,
    /// Whether a nomination may have to be near some task, which no plan may then evict.
    any_needs_partner: bool,
    /// The requests that have evicted since the last new app, end or change of capacity. None does
    /// so twice, which is what makes a loop impossible.
    have_evicted: FxHashSet<(AppId, TaskId)>,
    newest_app: Option<AppId>,
    /// Counts everything that could change the outcome of a plan.
    version: u64,
}

impl Preemptions {
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn note_change(&mut self) {
        self.version += 1;
    }

    pub fn note_arrival(&mut self, app: AppId) {
        if self.newest_app < Some(app) {
            self.newest_app = Some(app);
            self.allow_all_to_evict();
        }
    }

    pub fn note_eviction(&mut self, request: &Request) {
        self.have_evicted.insert((request.app.id, request.task));
    }

    pub fn has_evicted(&self, app: AppId, task: TaskId) -> bool {
        self.have_evicted.contains(&(app, task))
    }

    pub fn allow_all_to_evict(&mut self) {
        self.have_evicted.clear();
    }

    pub fn any_nominated(&self) -> bool {
        !self.nominations.is_empty()
    }

    pub fn nominations(&self) -> &[Nomination] {
        &self.nominations
    }

    /// The nominations that must be near some task, and perhaps others.
    pub fn needing_partners(&self) -> &[Nomination] {
        if self.any_needs_partner { &self.nominations } else { &[] }
    }

    pub(super) fn add(&mut self, nomination: Nomination, needs_partner: bool) {
        self.any_needs_partner = needs_partner || self.any_needs_partner && self.any_nominated();
        self.nominations.push(nomination);
    }

    pub fn remove(&mut self, position: usize) -> Nomination {
        self.nominations.remove(position)
    }

    /// Each must then be [put back](Self::put_back), in order, or ended.
    pub fn take_all(&mut self) -> Vec<Nomination> {
        std::mem::take(&mut self.nominations)
    }

    pub fn put_back(&mut self, nomination: Nomination) {
        self.nominations.push(nomination);
    }

    pub(super) fn take_nominations_of(&mut self, app: AppId) -> Vec<Nomination> {
        self.nominations.extract_if(.., |nomination| nomination.request.app.id == app).collect()
    }
}
