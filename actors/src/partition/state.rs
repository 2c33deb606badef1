//! The Partition's state, and how messages from the other actors change it.

use std::sync::Arc;
use std::time::Duration;

use super::accounting::{Accounting, AppInfo};
use super::holds::BackfillHolds;
use super::lending::Lending;
use super::news::News;
use super::nodes::{NodeCache, Occupancy};
use super::pending::{Ask, DelayClock, Pending, PendingApp, Request, Terms};
use super::preemption::Preemptions;
use super::round::DomainCache;
use crate::index::Indexes;
use crate::messages::{Alarm, ExternalTask, Offer, PartitionChange, TaskRange};
use crate::model::{
    Allocation, App, AppId, AppOrder, Cause, Contention, Delay, Node, PartitionConfig, Resources,
    TaskAttempt, Time,
};

/// Since when tasks have waited, and for how long they have held out.
type Waited = (Time, Option<DelayClock>);

#[derive(Clone)]
pub(crate) struct Partition {
    pub(super) contention: Contention,
    pub(super) delay: Option<Delay>,
    pub(super) accounting: Accounting,
    pub(super) pending: Pending,
    pub(super) node_cache: NodeCache,
    pub(super) news: News,
    /// Those of the round that is running, or else of the last one.
    pub(super) holds: BackfillHolds,
    pub(super) preemptions: Preemptions,
    pub(super) lending: Lending,
    /// Those that the next round takes in, each with its app and its predicted length.
    pub(super) external_tasks: Vec<(Arc<App>, Duration, ExternalTask)>,
    pub(super) domain_cache: DomainCache,
    pub(super) alarm: Alarm,
    pub(super) ranked_at: Time,
}

impl Partition {
    pub fn new(config: &PartitionConfig, indexes: &Indexes) -> Self {
        Self {
            contention: config.contention,
            delay: config.delay.clone(),
            accounting: Accounting::default(),
            pending: Pending::default(),
            node_cache: NodeCache::new(Arc::clone(&indexes.guaranteed), config.node_policy),
            lending: Lending::new(&indexes.idle),
            news: News::default(),
            holds: BackfillHolds::default(),
            preemptions: Preemptions::default(),
            external_tasks: Vec::new(),
            domain_cache: DomainCache::default(),
            alarm: Alarm::default(),
            ranked_at: Time::ZERO,
        }
    }

    /// A copy that works on duplicates of its indexes.
    pub fn duplicate(&self, indexes: &Indexes) -> Self {
        let mut copy = self.clone();
        copy.node_cache.move_to(&indexes.guaranteed);
        copy.lending.idle.move_to(&indexes.idle);
        copy
    }

    pub fn capacity(&self) -> Resources {
        self.node_cache.capacity()
    }

    /// The tasks that have been told to stop.
    pub fn leaving(&self) -> Vec<Arc<Allocation>> {
        let leaving =
            self.accounting.running.iter().filter(|(_, running_task)| running_task.stopping);
        leaving.map(|(_, running_task)| Arc::clone(&running_task.allocation)).collect()
    }

    pub fn offer(&mut self, offer: Offer, now: Time) {
        // A new request may be ahead of a holder, and the one that is withdrawn may be a holder.
        self.stir();
        match offer {
            Offer::Tasks { app, predicted, since, run } => {
                self.preemptions.note_arrival(app.id);
                self.accounting.open(&app, predicted);
                self.queue_tasks(&app, run, (since.unwrap_or(now), None), now);
            }
            Offer::Gang { app, predicted, since, gang } => {
                self.preemptions.note_arrival(app.id);
                self.accounting.open(&app, predicted);
                self.queue_gang(&app, Arc::new(Ask::gang(gang)), (since.unwrap_or(now), None), now);
            }
            Offer::Floor { app, task, floor } => self.accounting.set_floor(app, task, floor),
            Offer::ExternalTask { app, predicted, external } => {
                self.external_tasks.push((app, predicted, *external))
            }
            Offer::Dropped(app, task) => self.drop_waiting(&app, task, now),
            Offer::Withdrawn(app) => {
                self.external_tasks.retain(|(own, ..)| own.id != app);
                self.withdraw(app);
            }
        }
    }

    /// The quota is credited last, when the room is already free, so it never undercounts.
    pub fn freed(&mut self, attempt: &TaskAttempt, cause: Cause, now: Time) {
        if cause != Cause::Evicted {
            self.preemptions.allow_all_to_evict();
        }
        self.accounting.shielded.remove(&(attempt.app.id, attempt.task));
        let info = self.accounting.end_task(attempt.running_task, cause);
        if info.charged == 0 || info.order == AppOrder::Fair {
            self.review(attempt.app.id, now);
        }
        self.node_cache.affinity_index.note_home(&attempt.shape, attempt.app.id, attempt.node.id);
        self.node_cache.depart(&attempt.shape, attempt.node.id, Occupancy::of(attempt));
        if attempt.is_opportunistic() {
            self.note_loan_ended(attempt);
        } else {
            self.note_node_freed(attempt.node.id);
        }
    }

    /// Its app has told a task to stop. The news may come after the task has gone.
    pub fn stopping(&mut self, attempt: &TaskAttempt) {
        if self.accounting.running.holds(attempt.running_task, &attempt.allocation)
            && self.accounting.mark_stopping(attempt.running_task)
        {
            self.stir();
        }
    }

    pub fn node_changed(&mut self, node: Arc<Node>, capacity: Option<Box<Resources>>) {
        self.note_node_freed(node.id);
        if capacity.is_none() {
            self.accounting.running.suspend(node.id, false);
        }
        self.node_cache.update(node, capacity);
        self.domain_cache.forget_nodes();
        self.news.upheaval = true;
    }

    pub fn change_partition(&mut self, change: PartitionChange, now: Time) {
        let Accounting { tree, accounts, capacity, .. } = &mut self.accounting;
        match change {
            PartitionChange::Queue { id, parent, config } => {
                tree.configure((id, parent), config, accounts, &capacity.total)
            }
            PartitionChange::Remove(id) => {
                tree.remove(id, accounts);
                if self.holds.all().iter().any(|hold| hold.terms.leaf == id) {
                    self.holds.clear();
                    self.stir();
                }
            }
            PartitionChange::Suspend { node, suspended } => {
                self.accounting.running.suspend(node, suspended)
            }
            PartitionChange::ExtendTimeLimits { node, pauses } => {
                self.accounting.running.extend_time_limits(node, &pauses);
                // A hold may have counted on their ends.
                self.stir();
            }
            PartitionChange::SetAside { node, scope, set_aside } => {
                if self.node_cache.set_aside(node, scope, set_aside) {
                    self.note_node_freed(node);
                    self.domain_cache.forget_nodes();
                    self.news.upheaval = true;
                }
            }
            PartitionChange::Shield { task, shielded } => self.shield(task, shielded),
            PartitionChange::Rules { contention, node_policy, delay } => {
                (self.contention, self.delay) = (contention, delay);
                self.node_cache.set_policy(node_policy);
                self.accounting.reopen();
                self.lending.idle.forget_searches();
                self.holds.clear();
                self.pending.wake_all();
                self.review_all(now, |_| true);
                self.news.upheaval = true;
            }
        }
    }

    pub(super) fn withdraw(&mut self, app: AppId) {
        self.pending.withdraw(&mut self.accounting.tree, app);
        self.drop_nominations_of(app);
        self.accounting.close_if_idle(app);
    }

    pub(super) fn queue_tasks(
        &mut self,
        app: &Arc<App>,
        (shape, tasks): TaskRange,
        waited: Waited,
        now: Time,
    ) {
        shape
            .affinity_terms
            .iter()
            .for_each(|affinity_terms| self.node_cache.affinity_index.register(affinity_terms));
        let pending_app = self.pending_app(app, waited, now);
        self.pending.add_tasks(&mut self.accounting.tree, pending_app, &shape, tasks);
    }

    fn queue_gang(&mut self, app: &Arc<App>, ask: Arc<Ask>, waited: Waited, now: Time) {
        let affinities = ask.kinds.iter().filter_map(|(shape, _)| shape.affinity_terms.as_ref());
        affinities
            .for_each(|affinity_terms| self.node_cache.affinity_index.register(affinity_terms));
        let pending_app = self.pending_app(app, waited, now);
        self.pending.add_gang(&mut self.accounting.tree, pending_app, ask);
    }

    /// Puts a request back as if it had never left.
    pub(super) fn requeue(&mut self, request: Request, now: Time) {
        let (waited, task) = ((request.since, request.clock()), request.task.0);
        if request.ask.gang.is_some() {
            self.queue_gang(&request.app, request.ask, waited, now);
        } else {
            self.queue_tasks(
                &request.app,
                (Arc::clone(request.shape()), task..task + 1),
                waited,
                now,
            );
        }
    }

    /// Brings an app's place in line up to date with what it is charged.
    pub(super) fn review(&mut self, app: AppId, now: Time) {
        if self.pending.has(app) {
            let info = &self.accounting.apps[&app];
            self.pending.amend(app, self.terms(info), info.rank(&self.accounting.capacity, now));
        } else {
            self.accounting.close_if_idle(app);
        }
    }

    pub(super) fn review_all(&mut self, now: Time, which: impl Fn(&AppInfo) -> bool) {
        let waiting = self.pending.waiting_apps().map(|(_, rank)| rank.app);
        let apps: Vec<_> = waiting.filter(|app| which(&self.accounting.apps[app])).collect();
        apps.into_iter().for_each(|app| self.review(app, now));
    }

    fn pending_app<'a>(
        &self,
        app: &'a Arc<App>,
        (since, clock): Waited,
        now: Time,
    ) -> PendingApp<'a> {
        let info = &self.accounting.apps[&app.id];
        PendingApp {
            app,
            terms: self.terms(info),
            rank: info.rank(&self.accounting.capacity, now),
            since,
            clock,
        }
    }

    pub(super) fn terms(&self, info: &AppInfo) -> Terms {
        Terms {
            leaf: info.app.queue_id,
            chain: info.chain,
            time_limit: info.app.request.time_limit,
            never_preempts: info.app.request.never_preempts,
            adds_an_app: info.charged == 0 && self.accounting.accounts.counts_apps(info.chain),
        }
    }
}
