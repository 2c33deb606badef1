//! What the Partition knows. Each part keeps its own fields, and a change that spans several parts
//! is a method here, which also notes in [`Retry`] what it has made worth trying again.

mod accounting;
mod claims;
mod domain_cache;
#[cfg(test)]
pub(super) mod fixture;
mod gang_requests;
mod holds;
mod idle;
mod nodes;
mod pending;
mod preemptions;
mod promotions;
mod retry;
mod rounded;
mod summary_tree;
mod task_sizes;
mod usable;
mod waiting;

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub(super) use self::accounting::{
    AccountId, Accounting, AppInfo, ChainId, GangGroupTasks, GangPhase, OpenGang, QueueTree,
    QuotaAccount, RunningTask, RunningTasks,
};
pub(super) use self::claims::Claims;
pub(super) use self::domain_cache::{DomainCache, GangKey, GroupKey};
pub(super) use self::holds::{BackfillHold, BackfillHolds, Binding, HoldTurn, Spares};
pub(super) use self::idle::IdleResources;
pub(super) use self::nodes::{
    AffinityIndex, AffinityOverlay, Assignment, Assignments, CounterId, Domain, DomainPath, Free,
    Freed, Margins, NestedDomain, NodeCache, Occupancy, Overlap, Pins, SizeRank, Support,
    Violation, size_rank,
};
use self::pending::PendingApp;
pub(super) use self::pending::{
    AdmissionTerms, AppRequests, Ask, BlockedOn, ChainBacklog, ClassId, DelayClock, Denied,
    FailedPlan, GuaranteeLeft, HoldHistory, Needs, Pending, Place, PlanHistory, Request,
    RequestClass, SizeChoices, SizeRange, ViableSizes, WakeEvent,
};
pub(super) use self::preemptions::{
    NodeBounds, Nomination, NominationId, Nominations, Preemptions, Span, VictimBounds,
    VictimSurvey,
};
pub(super) use self::promotions::Promotions;
pub(super) use self::retry::{Retry, RetryReason};
pub(super) use self::rounded::Rounded;
pub(super) use self::summary_tree::{Summary, Walk};
use self::usable::Usable;
use crate::index::Indexes;
use crate::messages::{Alarm, ExternalTask, TaskRange};
use crate::model::{
    Allocation, App, AppId, Contention, Delay, NodeId, NominatedTask, PartitionConfig, QueueId,
    Reading, Resources, RunningTaskId, Standing, TaskAttempt, TaskId, Time, Work,
};
use crate::policy::app_order::{Rank, UserRank, UserShare};

/// An [`ExternalTask`] that the next round adopts.
#[derive(Clone, Debug)]
pub(super) struct Arrival {
    pub app: Arc<App>,
    pub predicted: Duration,
    pub task: ExternalTask,
}

/// How long some tasks have waited.
#[derive(Clone, Copy, Debug)]
pub(super) struct Wait {
    pub since: Time,
    /// Set if they have been holding out for a preferred node.
    pub clock: Option<DelayClock>,
}

impl Wait {
    pub fn since(since: Time) -> Self {
        Self { since, clock: None }
    }

    pub fn of(request: &Request) -> Self {
        Self { since: request.since, clock: request.clock() }
    }
}

#[derive(Clone)]
pub(crate) struct Partition {
    pub(super) contention: Contention,
    pub(super) delay: Option<Delay>,
    pub(super) accounting: Accounting,
    pub(super) pending: Pending,
    pub(super) node_cache: NodeCache,
    pub(super) usable: Usable,
    pub(super) claims: Claims,
    pub(super) holds: BackfillHolds,
    pub(super) preemptions: Preemptions,
    pub(super) idle: IdleResources,
    /// The promotions that the running round has yet to try.
    pub(super) promotions: Promotions,
    pub(super) arrivals: Vec<Arrival>,
    pub(super) domain_cache: DomainCache,
    pub(super) retry: Retry,
    pub(super) alarm: Alarm,
    /// When the first budget renews that has kept some request waiting.
    awaited_renewal: Cell<Time>,
    /// Both are parts of [`Work`].
    pub(super) turns: u64,
    pub(super) summaries: Cell<u64>,
}

impl Partition {
    pub fn new(config: &PartitionConfig, indexes: &Indexes) -> Self {
        Self {
            contention: config.contention,
            delay: config.delay.clone(),
            accounting: Accounting::default(),
            pending: Pending::default(),
            node_cache: NodeCache::new(Arc::clone(&indexes.guaranteed)),
            usable: Usable::default(),
            claims: Claims::new(&indexes.guaranteed, config.node_policy),
            holds: BackfillHolds::default(),
            preemptions: Preemptions::default(),
            idle: IdleResources::new(&indexes.idle),
            promotions: Promotions::default(),
            arrivals: Vec::new(),
            domain_cache: DomainCache::default(),
            retry: Retry::default(),
            alarm: Alarm::default(),
            awaited_renewal: Cell::new(Time::NEVER),
            turns: 0,
            summaries: Cell::new(0),
        }
    }

    /// A copy that works on duplicates of its indexes.
    pub fn duplicate(&self, indexes: &Indexes) -> Self {
        let mut copy = self.clone();
        copy.node_cache.move_to(&indexes.guaranteed);
        copy.claims.move_to(&indexes.guaranteed);
        copy.idle.move_to(&indexes.idle);
        copy
    }

    pub fn capacity(&self) -> Resources {
        self.node_cache.capacity()
    }

    /// The tasks that have been told to stop.
    pub fn leaving(&self) -> Vec<Arc<Allocation>> {
        let leaving = self.accounting.running().iter().filter(|(_, task)| task.stopping);
        leaving.map(|(_, task)| Arc::clone(&task.allocation)).collect()
    }

    pub fn nominated_tasks(&self) -> Vec<NominatedTask> {
        self.preemptions.nominations().iter().flat_map(|(_, one)| one.tasks()).collect()
    }

    pub fn work(&self) -> Work {
        Work {
            turns: self.turns,
            summaries_tested: self.summaries.get(),
            nodes_read: self.node_cache.reads() + self.claims.reads(),
            states_scored: self.claims.states_scored(),
            ..self.preemptions.work
        }
    }

    /// When a round is due although nothing else happens.
    pub fn alarm(&self) -> Alarm {
        let mut alarm = self.alarm;
        if let Some(&(end, _)) = self.accounting.running().ends().next() {
            alarm.press(end);
        }
        if let Some((at, _)) = self.pending.locality_waiters().timers().next() {
            alarm.press(at);
        }
        if let Some(deadline) = self.accounting.open_gangs().next_deadline() {
            alarm.press(deadline);
        }
        alarm.press(self.preemptions.nominations().next_device_deadline());
        if self.pending.has_parked() {
            alarm.press(self.awaited_renewal.get());
        }
        match self.node_cache.maintenance().next_change() {
            Some((at, _)) if self.pending.has_parked() => alarm.press(at),
            Some((at, _)) => alarm.remind(at),
            None => {}
        }
        alarm
    }

    pub(super) fn preemption_delay(&self, leaf: QueueId) -> Duration {
        self.accounting.tree().preemption_delay(leaf, &self.contention)
    }

    /// Brings the guarantees up to date with the nodes that are drained.
    pub(super) fn resolve_guarantees(&mut self) {
        let usable = self.usable.catch_up(&self.node_cache, self.accounting.running());
        self.accounting.set_usable_capacity(usable);
    }

    pub(super) fn await_renewal(&self, at: Time) {
        self.awaited_renewal.set(at.min(self.awaited_renewal.get()));
    }

    pub(super) fn note_renewals(&mut self, now: Time) {
        if self.awaited_renewal.get() <= now {
            self.awaited_renewal.set(Time::NEVER);
            self.accounting.note_renewal();
        }
    }

    /// Above the position of every meter.
    pub fn meter_bound(&self) -> usize {
        self.accounting.accounts().meters().bound()
    }

    pub fn standings(&self, meters: Range<usize>) -> Vec<Standing> {
        self.accounting.standings(meters)
    }

    pub fn readings(&self, meters: Range<usize>) -> Vec<Reading> {
        self.accounting.accounts().meters().readings(meters)
    }

    pub fn wants_round(&self) -> bool {
        self.wants_allocation() || self.retry.has(RetryReason::Lending) && self.pending.has_parked()
    }

    /// Whether guaranteed work is worth trying. A mere sample of use changes nothing for that.
    pub(super) fn wants_allocation(&self) -> bool {
        let reasons =
            [RetryReason::NodesOrConfig, RetryReason::StateChanged, RetryReason::Unfinished];
        self.pending.has_ready()
            || self.retry.has_any(reasons)
            || !self.arrivals.is_empty()
            || self.accounting.open_gangs().any_changed()
    }

    /// Whether the next round must wait for its step's input. Holding, preempting and lending need the
    /// index and the accounting to agree, which they do not while Nodes write releases.
    pub fn needs_exclusive_round(&self) -> bool {
        let would_lend = self.retry.has(RetryReason::Lending)
            && self.pending.has_parked()
            && !self.pending.has_ready();
        would_lend
            || self.retry.has(RetryReason::Interrupted)
            || self.pending.has_parked() && self.holds.len() > 0
            || self.preemptions.any_nominated()
            || self.accounting.open_gangs().any_changed()
            || self.accounting.running().has_loans()
    }

    /// Whether anything waits that a change could help or hinder.
    fn is_contended(&self) -> bool {
        self.pending.has_parked()
            || self.preemptions.any_nominated()
            || self.retry.has_promotion_nodes()
    }

    /// For any change that could alter a hold or a plan to preempt.
    pub(super) fn note_change(&mut self) {
        self.preemptions.note_change();
        if self.is_contended() {
            self.retry.note(RetryReason::StateChanged);
        }
    }

    /// More may be idle, or less quota lent.
    pub(super) fn note_more_to_lend(&mut self) {
        if self.pending.has_parked() {
            self.retry.note(RetryReason::Lending);
        }
    }

    /// The node has more guaranteed resources in the index, or a task has left it.
    pub(super) fn note_node_freed(&mut self, node: NodeId) {
        self.claims.freed(node);
        self.usable.note_change(node);
        self.node_cache.free_mut().note_change(node);
        self.node_cache.check_overdraft(node);
        self.idle.freed(node);
        self.preemptions.nominations_mut().note_freed(node);
        self.note_promotions_on(node);
        self.note_change();
        if self.is_contended() {
            self.retry.note_freed(node);
        }
    }

    fn note_promotions_on(&mut self, node: NodeId) {
        if self.accounting.running().loans_on(node).next().is_some() {
            self.retry.note_promotion_node(node);
        }
    }

    /// Devices have been freed on the node, or taken by something that no round placed.
    pub(super) fn note_withheld_changed(&mut self, node: NodeId) {
        self.note_node_freed(node);
        self.preemptions.note_node(node);
        self.retry.note(RetryReason::ExternalTask);
    }

    /// The node has changed in a way that may let any request start, or none.
    pub(super) fn note_node_changed(&mut self, node: NodeId) {
        self.note_node_freed(node);
        self.domain_cache.forget_nodes();
        self.retry.note(RetryReason::NodesOrConfig);
    }

    /// Replaces the node's maintenance windows. After a restart they come before the node has joined.
    pub(super) fn set_windows(&mut self, node: NodeId, windows: Vec<Range<Time>>, now: Time) {
        self.node_cache.set_windows(node, windows, now);
        let next = self.node_cache.maintenance().next_window(node, now);
        self.usable.set_in_maintenance(node, next.is_some_and(|window| window.start <= now));
        if self.node_cache.node(node).is_some() {
            self.note_node_changed(node);
        }
    }

    /// Takes in the maintenance windows that have begun or ended.
    pub(super) fn follow_windows(&mut self, now: Time) {
        while let Some((_, node)) =
            self.node_cache.maintenance().next_change().filter(|&(at, _)| at <= now)
        {
            self.set_windows(node, self.node_cache.maintenance().windows_of(node).to_vec(), now);
        }
    }

    /// The maintenance windows that a request would run into if it started now.
    pub(super) fn overlap_of(&self, terms: AdmissionTerms, now: Time) -> Overlap {
        self.node_cache.maintenance().overlap(now, terms.time_limit)
    }

    pub(super) fn queue_tasks(&mut self, app: &Arc<App>, (shape, tasks): TaskRange, wait: Wait) {
        self.node_cache.register(&shape);
        let pending_app = self.pending_app(app, wait);
        self.pending.add_tasks(&mut self.accounting.tree, pending_app, shape.as_asked(), tasks);
    }

    pub(super) fn queue_gang(&mut self, app: &Arc<App>, ask: Arc<Ask>, wait: Wait) {
        for (shape, _) in &ask.kinds {
            self.node_cache.register(shape);
        }
        let pending_app = self.pending_app(app, wait);
        self.pending.add_gang(&mut self.accounting.tree, pending_app, Ask::as_asked(ask));
    }

    /// Makes a request pending again, as if it had never been taken.
    pub(super) fn requeue(&mut self, request: Request) {
        let (wait, task) = (Wait::of(&request), request.task.0);
        self.accounting.open_gangs_mut().note_change(request.app.id);
        if request.ask.gang.is_some() {
            self.queue_gang(&request.app, request.ask, wait);
        } else {
            self.queue_tasks(&request.app, (Arc::clone(request.shape()), task..task + 1), wait);
        }
    }

    /// Takes an app's next request out of a class: the first app's, unless a rank names one.
    pub(super) fn pop(&mut self, class: ClassId, rank: Option<Rank>) -> Request {
        self.pending.pop(&mut self.accounting.tree, class, rank)
    }

    /// As [`Partition::pop`], for a first task that has no preference.
    pub(super) fn pop_plain(&mut self, class: ClassId) -> (Arc<App>, TaskId) {
        self.pending.pop_plain(&mut self.accounting.tree, class)
    }

    pub(super) fn pop_task(&mut self, class: ClassId, rank: Rank, task: TaskId) -> Request {
        self.pending.pop_task(&mut self.accounting.tree, class, rank, task)
    }

    /// Takes back a pending or nominated request, if there is one. A gang's is known by its lowest task.
    pub(super) fn take_back(&mut self, app: AppId, task: TaskId) {
        if let Some(id) = self.preemptions.nominations().of_task(app, task) {
            let nomination = self.preemptions.remove(id);
            self.cancel_nomination(nomination);
        } else if let Some((class, rank)) = self.pending.class_with(app, task) {
            self.pop_task(class, rank, task);
        } else {
            return;
        }
        self.refresh_pending(app);
    }

    /// Takes back all of an app's pending requests and nominations.
    pub(super) fn withdraw(&mut self, app: AppId) {
        self.pending.withdraw(&mut self.accounting.tree, app);
        for id in self.preemptions.nominations().of_app(app).collect::<Vec<_>>() {
            let nomination = self.preemptions.remove(id);
            self.cancel_nomination(nomination);
        }
        self.accounting.close_if_idle(app);
    }

    /// Puts an app's requests, nominations and running tasks under its new priority and time limit. A
    /// nomination stands, since its victims have been told already.
    pub(super) fn update_app(
        &mut self,
        app: &Arc<App>,
        predicted: Duration,
        running: &[TaskAttempt],
        now: Time,
    ) {
        if self.accounting.find_app(app.id).is_none() {
            return;
        }
        self.accounting.update_app(app, predicted);
        for attempt in running {
            if self.accounting.running().holds(attempt.running_task, &attempt.allocation) {
                self.accounting.update_task(attempt.running_task, app, now);
            }
        }
        for id in self.preemptions.nominations().of_app(app.id).collect::<Vec<_>>() {
            let old = self.preemptions.nominations_mut().replace_app(id, app);
            self.accounting.set_nominated(&old.app, &old.ask.total, false);
            self.accounting.set_nominated(app, &old.ask.total, true);
        }
        self.pending.replace_app(app);
        self.refresh_pending(app.id);
        self.note_more_to_lend();
    }

    /// Brings an app's pending requests up to date with what it is charged.
    pub(super) fn refresh_pending(&mut self, app: AppId) {
        let Some(info) = self.accounting.find_app(app) else { return };
        let user_share = self.user_share(info);
        if let Some(user) = self.accounting.accounts().user_of(info.chain) {
            self.pending.set_user_share((info.app.queue_id, user), user_share);
        }
        if self.pending.has(app) {
            let terms = AdmissionTerms::of(info, &self.accounting);
            self.pending.amend(app, terms, info.filed_rank(self.accounting.capacity()), user_share);
        } else {
            self.accounting.close_if_idle(app);
        }
    }

    /// After the capacity, the past shares or the accounts have changed.
    pub(super) fn refresh_users(&mut self) {
        for (leaf, user, _) in self.pending.user_shares().collect::<Vec<_>>() {
            let share = self.accounting.user_share(user, &Resources::ZERO);
            self.pending.set_user_share((leaf, user), share);
        }
    }

    #[inline]
    fn user_share(&self, info: &AppInfo) -> UserShare {
        let user = self.accounting.accounts().user_of(info.chain);
        user.map(|user| self.accounting.user_share(user, &Resources::ZERO)).unwrap_or_default()
    }

    /// The rank of the app's user if the app waited too, with or without the user's opportunistic tasks.
    pub(super) fn user_rank(&self, info: &AppInfo, counts_loans: bool) -> UserRank {
        let terms = AdmissionTerms::of(info, &self.accounting);
        let Some(user) = terms.user else { return UserRank::default() };
        let loans = if counts_loans {
            self.accounting.accounts()[user].loans.used
        } else {
            Resources::ZERO
        };
        let oldest = self.pending.user_rank(terms).map_or(u64::MAX, |rank| rank.oldest);
        UserRank {
            share: self.accounting.user_share(user, &loans),
            oldest: oldest.min(info.app.id.0),
        }
    }

    pub(super) fn refresh_all_pending(&mut self, which: impl Fn(&AppInfo) -> bool) {
        let waiting = self.pending.waiting_apps().map(|(_, rank)| rank.app);
        for app in waiting.filter(|&app| which(self.accounting.app(app))).collect::<Vec<_>>() {
            self.refresh_pending(app);
        }
    }

    fn pending_app<'a>(
        &mut self,
        app: &'a Arc<App>,
        Wait { since, clock }: Wait,
    ) -> PendingApp<'a> {
        let chain = self.accounting.app(app.id).chain;
        if let Some(user) = self
            .accounting
            .accounts()
            .user_of(chain)
            .filter(|&user| !self.pending.has_user((app.queue_id, user)))
        {
            self.accounting.refresh_users_past_share(user);
        }
        let info = self.accounting.app(app.id);
        let (terms, rank) = (
            AdmissionTerms::of(info, &self.accounting),
            info.filed_rank(self.accounting.capacity()),
        );
        PendingApp {
            app,
            terms,
            rank,
            user_share: self.user_share(info),
            eligible_since: info.eligible_since,
            since,
            clock,
        }
    }

    /// Books an assignment that a plan chose, even if its resources are not free yet.
    pub(super) fn book(&mut self, assignment: &Assignment, occupancy: Occupancy) {
        self.claims.book(assignment);
        self.node_cache.arrive(&assignment.shape, assignment.node.id, occupancy);
    }

    pub(super) fn unbook(&mut self, assignment: &Assignment, occupancy: Occupancy) {
        self.claims.release(assignment);
        self.node_cache.depart(&assignment.shape, assignment.node.id, occupancy);
    }

    /// Undoes claims whose tasks will not start after all.
    pub(super) fn give_back(&mut self, assignments: &[Assignment]) {
        for assignment in assignments {
            self.unbook(assignment, Occupancy::Placed);
        }
    }

    /// Books and charges for a running task that has not claimed guaranteed resources.
    pub(super) fn book_running(
        &mut self,
        allocation: &Arc<Allocation>,
        since: Time,
    ) -> RunningTaskId {
        let id = self.book_without_past(allocation, since);
        self.accounting.backdate(id);
        self.usable.note_change(allocation.node.id);
        id
    }

    fn book_without_past(&mut self, allocation: &Arc<Allocation>, since: Time) -> RunningTaskId {
        let Allocation { app, node, shape, devices, .. } = &**allocation;
        self.node_cache.register(shape);
        if allocation.is_opportunistic() {
            self.node_cache.arrive(shape, node.id, Occupancy::Lent);
            // A hold may be all that keeps it from guaranteed resources.
            self.retry.note_promotion_node(node.id);
            return self.accounting.lend(Arc::clone(allocation), since);
        }
        let assignment = Assignment {
            node: Arc::clone(node),
            shape: Arc::clone(shape),
            devices: devices.clone(),
        };
        self.book(&assignment, Occupancy::Placed);
        self.node_cache.note_if_overdrawn(node.id);
        self.accounting.charge(app.id, &shape.demand, 1);
        self.accounting.start_task(Arc::clone(allocation), since, false)
    }

    /// Books nodes for a request that has been charged for, until its victims have left.
    pub(super) fn add_nomination(&mut self, nomination: Nomination) -> NominationId {
        let Nomination { request, assignments, .. } = &nomination;
        for assignment in assignments {
            self.book(assignment, Occupancy::Nominated);
        }
        self.accounting.set_nominated(&request.app, &request.ask.total, true);
        let affinity_index = self.node_cache.affinity_index();
        let needs_partner = assignments
            .iter()
            .any(|one| affinity_index.supports(&one.shape, one.node.id).next().is_some());
        self.preemptions.add(nomination, needs_partner)
    }

    /// The nomination's tasks are about to start on its nodes.
    pub(super) fn confirm_nomination(&mut self, nomination: &Nomination) {
        self.end_nomination(&nomination.request);
        for Assignment { node, shape, .. } in &nomination.assignments {
            if shape.affinity_terms.is_some() {
                self.node_cache.arrive(shape, node.id, Occupancy::Placed);
                self.node_cache.depart(shape, node.id, Occupancy::Nominated);
                self.claims.search_again(node.id);
                self.retry.note_freed(node.id);
            }
        }
    }

    /// Gives up a nomination's nodes. Its request stays charged for.
    pub(super) fn release_nomination(&mut self, nomination: &Nomination) {
        for assignment in &nomination.assignments {
            self.unbook(assignment, Occupancy::Nominated);
            self.preemptions.nominations_mut().note_freed(assignment.node.id);
            self.retry.note_freed(assignment.node.id);
            self.note_promotions_on(assignment.node.id);
            self.idle.freed(assignment.node.id);
        }
        self.note_change();
        self.end_nomination(&nomination.request);
    }

    /// Gives up a nomination's nodes and its quota.
    pub(super) fn cancel_nomination(&mut self, nomination: Nomination) -> Request {
        self.release_nomination(&nomination);
        let request = nomination.request;
        let chain =
            self.accounting.credit(request.app.id, &request.ask.total, request.ask.tasks).chain;
        if let Some(user) = self.accounting.accounts().user_of(chain) {
            let share = self.accounting.user_share(user, &Resources::ZERO);
            self.pending.set_user_share((request.app.queue_id, user), share);
        }
        request
    }

    fn end_nomination(&mut self, Request { app, ask, .. }: &Request) {
        self.accounting.set_nominated(app, &ask.total, false);
        self.preemptions.note_change();
    }
}
