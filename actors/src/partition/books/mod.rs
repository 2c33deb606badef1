//! Who holds what: the queue tree, the meters that bound it, the apps and their running tasks.

mod dossier;
mod loans;
mod meters;
mod roster;
mod tree;

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

pub(super) use self::dossier::Dossier;
pub(crate) use self::loans::Loans;
pub(super) use self::meters::{Meter, MeterId, Meters, PayerId};
pub(super) use self::roster::{Roster, Tenant};
pub(super) use self::tree::Tree;
use crate::model::{
    Allocation, App, AppId, Cause, Demand, QueueId, Resources, TaskId, TenantId, Time,
};
use crate::policy::queue_order::{Capacity, Standing};

#[derive(Clone, Debug, Default)]
pub(super) struct Books {
    pub tree: Tree,
    pub meters: Meters,
    pub roster: Roster,
    pub capacity: Capacity,
    /// The apps that have a task in line or are charged for one.
    pub dossiers: FxHashMap<AppId, Dossier>,
    /// The tasks that no plan may evict.
    pub shielded: FxHashSet<(AppId, TaskId)>,
}

impl Books {
    pub fn set_capacity(&mut self, total: Resources) {
        self.tree.resolve(&total);
        self.meters.resolve(&total);
        self.capacity = Capacity::new(total);
    }

    /// By the queue and all below it.
    pub fn used(&self, queue: QueueId) -> &Resources {
        &self.meters[self.tree[queue].meter].used
    }

    /// For a queue that has a task in line.
    pub fn standing(&self, queue: QueueId) -> Standing {
        self.standing_with(queue, None)
    }

    /// As if this app had one too.
    pub fn standing_with(&self, queue: QueueId, app: Option<AppId>) -> Standing {
        let branch = &self.tree[queue];
        let oldest = branch.waiting.first().copied().into_iter().chain(app).min();
        let oldest = oldest.expect("the queue has a task in line");
        branch.entitlement.standing(self.used(queue), &self.capacity, oldest)
    }

    /// The queues on the way from a leaf to root whose guarantees cover `total`, lowest first.
    pub fn covering(&self, leaf: QueueId, total: &Demand) -> impl Iterator<Item = QueueId> {
        let covers = |&queue: &QueueId| {
            self.tree[queue].entitlement.guarantee.covers(self.used(queue), total.resources())
        };
        self.tree.path(leaf).filter(covers)
    }

    pub fn open(&mut self, app: &Arc<App>, predicted: Duration) -> &Dossier {
        self.dossiers.entry(app.id).or_insert_with(|| {
            let payer = self.meters.enrol(&self.tree, app, &self.capacity.total);
            Dossier::new(Arc::clone(app), payer, self.tree.order(app.queue_id), predicted)
        })
    }

    /// For an app that has nothing in line.
    pub fn close_if_idle(&mut self, app: AppId) {
        if self.dossiers.get(&app).is_some_and(Dossier::runs_nothing) {
            let dossier = self.dossiers.remove(&app).expect("it was just found");
            self.meters.dismiss(dossier.payer);
        }
    }

    /// Charges an app for `tasks` that ask for `total` together.
    pub fn charge(&mut self, app: AppId, total: &Demand, tasks: u32) -> &Dossier {
        let dossier = self.dossiers.get_mut(&app).expect("an app in line has a dossier");
        let starts = dossier.charged == 0;
        let had_only_loans = dossier.has_only_loans();
        dossier.charged += tasks;
        total.add_to(&mut dossier.used);
        self.meters.update(dossier.payer, |meter| {
            total.add_to(&mut meter.used);
            meter.apps += u32::from(starts);
            meter.borrowers -= u32::from(had_only_loans);
        });
        if starts {
            self.tree.count_priority(&dossier.app, 1);
        }
        dossier
    }

    pub fn credit(&mut self, app: AppId, total: &Demand, tasks: u32) -> &Dossier {
        let dossier = self.dossiers.get_mut(&app).expect("a charged app has a dossier");
        dossier.charged -= tasks;
        let (ends, has_only_loans) = (dossier.charged == 0, dossier.has_only_loans());
        total.take_from(&mut dossier.used);
        self.meters.update(dossier.payer, |meter| {
            total.take_from(&mut meter.used);
            meter.apps -= u32::from(ends);
            meter.borrowers += u32::from(has_only_loans);
        });
        if ends {
            self.tree.count_priority(&dossier.app, -1);
        }
        dossier
    }

    /// Records a task that has been charged for as running. `core` is a part of a gang's minimum.
    pub fn move_in(&mut self, allocation: Arc<Allocation>, now: Time, core: bool) -> TenantId {
        let (app, task) = (allocation.app.id, allocation.task);
        let in_gang = allocation.app.request.gang;
        let id = self.roster.add(allocation, now);
        if in_gang && let Some(gang) = self.gang_mut(app) {
            gang.join(id, task, core);
        }
        id
    }

    /// For adopted tasks. `counted` are those that run and stay, or have finished.
    pub fn recount_gang(&mut self, app: &App, counted: &[TaskId]) {
        self.gang_mut(app.id).into_iter().for_each(|gang| gang.recount(app, counted));
    }

    /// Notes that a task has been told to stop. Returns false if it had been already.
    pub fn give_notice(&mut self, id: TenantId) -> bool {
        if !self.roster.mark_stopping(id) {
            return false;
        }
        let task = &self.roster[id].allocation;
        if task.is_opportunistic() {
            let shape = Arc::clone(&task.shape);
            self.change_loans(task.app.id, |loans| shape.demand.add_to(&mut loans.leaving));
            return true;
        }
        let dossier = self.dossiers.get_mut(&task.app.id).expect("a tenant's app has a dossier");
        task.shape.demand.add_to(&mut dossier.leaving);
        self.meters.update(dossier.payer, |meter| task.shape.demand.add_to(&mut meter.leaving));
        dossier.gang.iter_mut().for_each(|gang| gang.leave(id, task.task, false));
        true
    }

    pub fn move_out(&mut self, id: TenantId, cause: Cause) -> &Dossier {
        let Tenant { allocation: task, stopping, .. } = self.roster.remove(id);
        let demand = &task.shape.demand;
        if task.is_opportunistic() {
            self.change_loans(task.app.id, |loans| {
                demand.take_from(&mut loans.used);
                stopping.then(|| demand.take_from(&mut loans.leaving));
            });
            return &self.dossiers[&task.app.id];
        }
        if stopping {
            let dossier =
                self.dossiers.get_mut(&task.app.id).expect("a tenant's app has a dossier");
            demand.take_from(&mut dossier.leaving);
            self.meters.update(dossier.payer, |meter| demand.take_from(&mut meter.leaving));
        } else if task.app.request.gang
            && let Some(gang) = self.gang_mut(task.app.id)
        {
            gang.leave(id, task.task, cause == Cause::Finished);
        }
        self.credit(task.app.id, demand, 1)
    }

    /// Sets up every meter anew from the tree, and charges each app to those that now apply to it.
    pub fn reopen(&mut self) {
        self.meters = Meters::default();
        self.tree.install_meters(&mut self.meters, &self.capacity.total);
        for dossier in self.dossiers.values_mut() {
            dossier.order = self.tree.order(dossier.app.queue_id);
            dossier.payer = self.meters.enrol(&self.tree, &dossier.app, &self.capacity.total);
            self.meters.update(dossier.payer, |meter| {
                meter.used = meter.used.saturating_add(&dossier.used);
                meter.leaving = meter.leaving.saturating_add(&dossier.leaving);
                meter.apps += u32::from(dossier.charged > 0);
                meter.borrowers += u32::from(dossier.has_only_loans());
                dossier.borrower.iter().for_each(|borrower| meter.loans.add(&borrower.loans));
            });
        }
    }

    fn gang_mut(&mut self, app: AppId) -> Option<&mut dossier::Gang> {
        self.dossiers.get_mut(&app)?.gang.as_deref_mut()
    }
}
