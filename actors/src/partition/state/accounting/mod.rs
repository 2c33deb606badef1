//! Who holds what: the queue tree, the accounts that bound it, the apps and their running tasks.

mod accounts;
mod app_info;
mod budgets;
mod changes;
mod guarantees;
mod loans;
mod meters;
mod open_gangs;
mod protections;
mod reclaimable;
mod running;
mod shares;
mod tree;
mod updates;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

pub(in crate::partition) use self::accounts::{AccountId, ChainId, QuotaAccount, QuotaAccounts};
pub(in crate::partition) use self::app_info::AppInfo;
use self::changes::AccountingChanges;
use self::guarantees::Among;
use self::open_gangs::OpenGangs;
pub(in crate::partition) use self::open_gangs::{GangGroupTasks, GangPhase, OpenGang};
use self::protections::Protections;
use self::reclaimable::Reclaimable;
pub(in crate::partition) use self::running::{RunningTask, RunningTasks, TaskChange};
pub(in crate::partition) use self::tree::QueueTree;
use crate::model::{
    Allocation, App, AppId, Cause, CoOwners, Demand, NamespaceQuota, NodeId, Pause, QueueConfig,
    QueueId, Resources, RunningTaskId, TaskId, Time,
};
use crate::policy::queue_order::{Capacity, QueueRank};

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct Accounting {
    pub(super) tree: QueueTree,
    accounts: QuotaAccounts,
    running: RunningTasks,
    capacity: Capacity,
    /// The apps that have a pending task or are charged for one.
    apps: FxHashMap<AppId, AppInfo>,
    /// For the waiting tasks that have run before. They outlast an entry in `apps`, which a broken gang loses.
    next_attempts: BTreeMap<(AppId, TaskId), u32>,
    protections: Protections,
    open_gangs: OpenGangs,
    reclaimable: Reclaimable,
    /// When the past shares are next worked out.
    shares_due: Time,
}

impl Accounting {
    pub fn tree(&self) -> &QueueTree {
        &self.tree
    }

    pub fn accounts(&self) -> &QuotaAccounts {
        &self.accounts
    }

    pub fn running(&self) -> &RunningTasks {
        &self.running
    }

    pub fn capacity(&self) -> &Capacity {
        &self.capacity
    }

    /// For an app that has a pending task or is charged for one.
    pub fn app(&self, id: AppId) -> &AppInfo {
        &self.apps[&id]
    }

    pub fn find_app(&self, id: AppId) -> Option<&AppInfo> {
        self.apps.get(&id)
    }

    pub fn protections(&self) -> &Protections {
        &self.protections
    }

    pub fn protections_mut(&mut self) -> &mut Protections {
        &mut self.protections
    }

    pub fn open_gangs(&self) -> &OpenGangs {
        &self.open_gangs
    }

    pub fn open_gangs_mut(&mut self) -> &mut OpenGangs {
        &mut self.open_gangs
    }

    /// The group of a running task that has not been told to stop, if it is in a gang.
    #[inline]
    pub fn gang_group(&self, id: RunningTaskId) -> Option<usize> {
        let Allocation { app, task, .. } = &*self.running[id].allocation;
        if app.request.gang {
            return self.app(app.id).gang.as_ref().map(|gang| gang.group_of(*task));
        }
        self.open_gangs.group_of(app.id, id)
    }

    /// How many running tasks a group of the app's gang can lose.
    pub fn gang_surplus(&self, app: AppId, group: usize) -> u32 {
        if let Some(gang) = self.open_gangs.get(app) {
            let group = &gang.groups[group];
            let running = group.running_members + group.running_placeholders.len() as u32;
            return running.saturating_sub(group.min);
        }
        self.app(app).gang.as_ref().map_or(0, |gang| gang.surplus(group))
    }

    /// The running tasks of the app's gang that have not been told to stop.
    pub fn gang_members(&self, app: AppId) -> impl Iterator<Item = RunningTaskId> {
        let closed = self.app(app).gang.iter().flat_map(|gang| gang.members.iter().copied());
        closed.chain(self.open_gangs.get(app).into_iter().flat_map(OpenGang::running))
    }

    /// Adds a queue, or changes one. A change of more than its guarantee takes effect at [`Accounting::reopen`].
    pub fn configure_queue(
        &mut self,
        id: QueueId,
        parent: Option<QueueId>,
        config: Arc<QueueConfig>,
    ) {
        if self.tree.configure(id, parent, config, &mut self.accounts, &self.capacity.total) {
            self.reclaimable.forget_totals();
        }
        parent.inspect(|&parent| self.reclaimable.note_change(parent));
        self.reclaimable.note_change(id);
    }

    /// Returns the namespace's account, if it has open apps and its maximums have changed.
    pub fn set_namespace_quota(
        &mut self,
        namespace: Arc<str>,
        quota: NamespaceQuota,
    ) -> Option<AccountId> {
        self.accounts.set_namespace_quota(namespace, quota, &self.capacity.total)
    }

    /// Returns whether an open app gains or loses an account, which takes effect at [`Accounting::reopen`].
    pub fn set_co_owners(&mut self, app: &App, users: CoOwners) -> bool {
        self.accounts.set_co_owners(&self.tree, app, users) && self.apps.contains_key(&app.id)
    }

    pub fn remove_queue(&mut self, id: QueueId) {
        self.tree.remove(id, &mut self.accounts);
        self.reclaimable.forget_totals();
    }

    pub fn forbid_holds(&mut self, leaf: QueueId, until: Time) {
        self.tree[leaf].no_holds_until = until;
    }

    /// While a node is out of contact, its tasks are not stopped for their time limits.
    pub fn suspend_time_limits(&mut self, node: NodeId, suspended: bool) {
        self.running.suspend(node, suspended);
    }

    pub fn extend_time_limits(&mut self, node: NodeId, pauses: &[Pause]) {
        self.running.extend_time_limits(node, pauses);
    }

    /// The next task to stop for its time limit.
    pub fn next_overdue(&mut self, now: Time) -> Option<RunningTaskId> {
        loop {
            let id = self.running.next_overdue(now)?;
            let app = &self.running[id].allocation.app;
            if app.request.time_limit.is_some() {
                return Some(id);
            }
            let chain = self.apps[&app.id].chain;
            if self.running.note_overrun(id, now) {
                // A hold on these accounts may have counted on its end.
                self.accounts.update(chain, |_| ());
            }
        }
    }

    /// The task may have yet to be adopted.
    pub fn expect_end(&mut self, task: (AppId, TaskId), node: NodeId, at: Time) {
        if let Some(id) = self.running.expect_end(task, node, at)
            && !self.running[id].allocation.is_opportunistic()
        {
            self.note_timed(id);
        }
    }

    pub fn forget_expected_end(&mut self, task: (AppId, TaskId)) {
        self.running.forget_expected_end(task);
    }

    pub fn set_capacity(&mut self, total: Resources) {
        self.accounts.resolve(&total);
        self.capacity = Capacity::new(total);
        self.accounts.meters_mut().set_capacity(&self.capacity.shared_amounts());
        self.reclaimable.forget_totals();
    }

    pub fn note_renewal(&mut self) {
        self.accounts.note_renewal();
    }

    pub(super) fn take_changes(&mut self) -> AccountingChanges {
        let mut changes = self.accounts.take_changes();
        for &leaf in &changes.leaves {
            self.reclaimable.note_change(leaf);
        }
        changes.leaves.extend(std::mem::take(&mut self.tree.changed));
        changes
    }

    /// The queues whose ranks may have changed since the changes were last taken, without their ancestors.
    pub fn changed_queues(&self) -> impl Iterator<Item = QueueId> {
        let changes = self.accounts.changes();
        let all = self.tree.queues().map(|(id, _)| id).filter(|_| changes.all_queues);
        all.chain(changes.leaves.iter().chain(&self.tree.changed).copied())
    }

    /// Since the last call. `None` if that is not known.
    pub(super) fn take_task_changes(&mut self) -> Option<Vec<TaskChange>> {
        self.running.take_changes()
    }

    /// The part of the partition's use that is only booked behind tasks that are stopping.
    pub fn nominated(&self) -> &Resources {
        &self.accounts[self.tree[QueueId::ROOT].account].nominated
    }

    /// By the queue and all below it.
    pub fn used(&self, queue: QueueId) -> &Resources {
        &self.accounts[self.tree[queue].account].used
    }

    /// For a queue that has a pending task.
    pub fn queue_rank(&self, queue: QueueId) -> QueueRank {
        self.queue_rank_with(queue, None)
    }

    /// As if this app had one too.
    pub fn queue_rank_with(&self, queue: QueueId, app: Option<AppId>) -> QueueRank {
        let state = &self.tree[queue];
        let oldest = state.waiting.first().copied().into_iter().chain(app).min();
        let oldest = oldest.expect("the queue has a pending task");
        state.entitlement.queue_rank(
            self.used(queue),
            &self.capacity,
            self.past_share(state.account),
            oldest,
        )
    }

    /// The ranks of a pending request's leaf and its ancestors below root, if it were their next.
    pub fn ranks_of(
        &self,
        leaf: QueueId,
        priority: i32,
    ) -> impl Iterator<Item = (QueueId, QueueRank)> {
        let mut priority = self.tree.ranked_priority(leaf, priority);
        self.tree.path(leaf).filter(|&queue| queue != QueueId::ROOT).map(move |queue| {
            let rank = self.tree.rank_for(queue, self.queue_rank(queue), priority);
            priority = rank.priority_for_parent();
            (queue, rank)
        })
    }

    pub fn open(&mut self, app: &Arc<App>, predicted: Duration) -> &mut AppInfo {
        self.apps.entry(app.id).or_insert_with(|| {
            let chain = self.accounts.register(&self.tree, app, &self.capacity.total);
            AppInfo::new(Arc::clone(app), chain, self.tree.order(app.queue_id), predicted)
        })
    }

    pub fn set_next_attempt(&mut self, app: AppId, task: TaskId, attempt: u32) {
        self.next_attempts.insert((app, task), attempt);
    }

    /// The number of the attempt that a waiting task starts now.
    #[inline]
    pub fn take_attempt(&mut self, app: AppId, task: TaskId) -> u32 {
        if self.next_attempts.is_empty() {
            return 1;
        }
        self.next_attempts.remove(&(app, task)).unwrap_or(1)
    }

    pub fn forget_attempts(&mut self, app: AppId, tasks: Range<u32>) {
        let own = (app, TaskId(tasks.start))..(app, TaskId(tasks.end));
        self.next_attempts.extract_if(own, |_, _| true).for_each(drop);
    }

    /// For an app that has nothing pending.
    pub fn close_if_idle(&mut self, app: AppId) {
        if self.apps.get(&app).is_some_and(AppInfo::runs_nothing) {
            let info = self.apps.remove(&app).expect("it was just found");
            self.accounts.unregister(info.chain);
        }
    }

    /// Charges an app for `tasks` that ask for `total` together.
    pub fn charge(&mut self, app: AppId, total: &Demand, tasks: u32) -> &AppInfo {
        let info = self.apps.get_mut(&app).expect("a pending app is open");
        let starts = info.charged == 0;
        let had_only_loans = info.has_only_loans();
        let adds_an_app = starts && info.app.counts_towards_max_apps();
        info.charged += tasks;
        total.add_to(&mut info.used);
        self.accounts.update(info.chain, |account| {
            total.add_to(&mut account.used);
            account.apps += u32::from(adds_an_app);
            account.borrowers -= u32::from(had_only_loans);
        });
        if starts {
            self.tree.count_priority(&info.app, 1);
        }
        if !info.is_elastic
            && (info.has_elastic_tasks()
                || info.app.request.open && self.open_gangs.get(app).is_some())
        {
            info.is_elastic = true;
            self.tree.count_elastic(&info.app, 1);
        }
        info
    }

    pub fn credit(&mut self, app: AppId, total: &Demand, tasks: u32) -> &AppInfo {
        let info = self.apps.get_mut(&app).expect("a charged app is open");
        info.charged -= tasks;
        let (ends, has_only_loans) = (info.charged == 0, info.has_only_loans());
        let removes_an_app = ends && info.app.counts_towards_max_apps();
        total.take_from(&mut info.used);
        self.accounts.update(info.chain, |account| {
            total.take_from(&mut account.used);
            account.apps -= u32::from(removes_an_app);
            account.borrowers += u32::from(has_only_loans);
        });
        if ends {
            self.tree.count_priority(&info.app, -1);
            if std::mem::take(&mut info.is_elastic) {
                self.tree.count_elastic(&info.app, -1);
            }
        }
        info
    }

    /// Notes that a request which has been charged for waits for its victims, or no longer does.
    pub fn set_nominated(&mut self, app: &App, total: &Demand, is_nominated: bool) {
        let (sign, devices) =
            (if is_nominated { 1 } else { -1 }, self.devices_in(total.resources()));
        self.commit_nominated(app, total, sign.into());
        self.tree.count_device_tasks(app.queue_id, devices, total, Among::Charged, sign);
    }

    /// Records a task that has been charged for as running. `core` is a part of a gang's minimum.
    pub fn start_task(
        &mut self,
        allocation: Arc<Allocation>,
        now: Time,
        core: bool,
    ) -> RunningTaskId {
        let (app, task) = (allocation.app.id, allocation.task);
        let in_gang = allocation.app.request.gang;
        let leaf = allocation.app.queue_id;
        let id = self.running.add(allocation, now);
        if !self.tree.min_runtime(leaf).is_zero() {
            self.note_young(id);
        }
        if self.running.is_timed(id) {
            self.note_timed(id);
            self.commit_to_limit(id, 1);
        }
        if in_gang && let Some(gang) = self.gang_mut(app) {
            gang.join(id, task, core);
        }
        self.open_gangs.note_start(app, task, id);
        let devices = self.devices_for(id);
        if !devices.is_empty() {
            self.running.set_devices(id, devices);
            for among in [Among::Charged, Among::Staying] {
                self.tree.count_device_tasks(
                    leaf,
                    devices,
                    &self.running[id].allocation.shape.demand,
                    among,
                    1,
                );
            }
        }
        id
    }

    /// For a running task that is guaranteed, and has a time limit.
    fn note_timed(&mut self, id: RunningTaskId) {
        let chain = self.apps[&self.running[id].allocation.app.id].chain;
        self.accounts.update(chain, |account| {
            account.timed.extend(account.may_have_maximum().then_some(id))
        });
    }

    /// For adopted tasks. `counted` are those that run and stay, or have finished.
    pub fn recount_gang(&mut self, app: &App, counted: &[TaskId]) {
        self.gang_mut(app.id).into_iter().for_each(|gang| gang.recount(app, counted));
    }

    /// Notes that a task has been told to stop. Returns false if it had been already.
    pub fn mark_stopping(&mut self, id: RunningTaskId) -> bool {
        if !self.running.mark_stopping(id) {
            return false;
        }
        self.commit_to_limit(id, -1);
        let task = &self.running[id].allocation;
        self.open_gangs.note_leaving(task.app.id, task.task, id);
        self.protections.note_stopping((task.app.id, task.task));
        if task.is_opportunistic() {
            let shape = Arc::clone(&task.shape);
            self.change_loans(task.app.id, |loans| shape.demand.add_to(&mut loans.leaving));
            return true;
        }
        let info = self.apps.get_mut(&task.app.id).expect("a running task's app is open");
        task.shape.demand.add_to(&mut info.leaving);
        self.tree.count_device_tasks(
            task.app.queue_id,
            self.running[id].devices,
            &task.shape.demand,
            Among::Staying,
            -1,
        );
        self.accounts.update(info.chain, |account| task.shape.demand.add_to(&mut account.leaving));
        info.gang.iter_mut().for_each(|gang| gang.leave(id, task.task, false));
        true
    }

    pub fn end_task(&mut self, id: RunningTaskId, cause: Cause) -> &AppInfo {
        if self.accounts.has_any_budget() && !self.running[id].stopping {
            self.commit_to_limit(id, -1);
        }
        let is_timed = self.running.is_timed(id);
        let RunningTask { allocation: task, stopping, since, devices, .. } =
            self.running.remove(id);
        self.open_gangs.note_leaving(task.app.id, task.task, id);
        self.forget_young(id, &task, since);
        self.protections.forget((task.app.id, task.task));
        let demand = &task.shape.demand;
        if task.is_opportunistic() {
            self.change_loans(task.app.id, |loans| {
                demand.take_from(&mut loans.used);
                stopping.then(|| demand.take_from(&mut loans.leaving));
            });
            return &self.apps[&task.app.id];
        }
        if is_timed {
            self.accounts
                .update(self.apps[&task.app.id].chain, |account| _ = account.timed.remove(&id));
        }
        self.tree.count_device_tasks(task.app.queue_id, devices, demand, Among::Charged, -1);
        self.tree.count_device_tasks(
            task.app.queue_id,
            devices,
            demand,
            Among::Staying,
            -i64::from(!stopping),
        );
        if stopping {
            let info = self.apps.get_mut(&task.app.id).expect("a running task's app is open");
            demand.take_from(&mut info.leaving);
            self.accounts.update(info.chain, |account| demand.take_from(&mut account.leaving));
        } else if task.app.request.gang
            && let Some(gang) = self.gang_mut(task.app.id)
        {
            gang.leave(id, task.task, cause == Cause::Finished);
        }
        self.credit(task.app.id, demand, 1)
    }

    /// Sets up every account anew from the tree, and charges each app to those that now apply to it.
    pub fn reopen<'a>(&mut self, nominated: impl Iterator<Item = (&'a App, &'a Demand)>) {
        self.accounts.clear();
        self.tree.install_accounts(&mut self.accounts, &self.capacity.total);
        self.tree.recount_shared_priorities();
        for info in self.apps.values_mut() {
            info.order = self.tree.order(info.app.queue_id);
            info.chain = self.accounts.register(&self.tree, &info.app, &self.capacity.total);
            self.accounts.update(info.chain, |account| {
                account.used = account.used.saturating_add(&info.used);
                account.leaving = account.leaving.saturating_add(&info.leaving);
                account.apps += u32::from(info.charged > 0 && info.app.counts_towards_max_apps());
                account.borrowers += u32::from(info.has_only_loans());
                info.borrower.iter().for_each(|borrower| account.loans.add(&borrower.loans));
            });
        }
        self.recount_young();
        for (app, total) in nominated {
            self.commit_nominated(app, total, 1);
        }
        let staying = self.running.iter().filter(|(_, task)| !task.stopping);
        let staying = staying.take_while(|_| self.accounts.has_any_budget());
        for id in staying.map(|(id, _)| id).collect::<Vec<_>>() {
            self.commit_to_limit(id, 1);
        }
        let guaranteed =
            self.running.iter().filter(|(_, task)| !task.allocation.is_opportunistic());
        let timed = guaranteed.filter(|&(id, _)| self.running.is_timed(id));
        for id in timed.map(|(id, _)| id).collect::<Vec<_>>() {
            self.note_timed(id);
        }
    }

    fn gang_mut(&mut self, app: AppId) -> Option<&mut app_info::Gang> {
        self.apps.get_mut(&app)?.gang.as_deref_mut()
    }
}
