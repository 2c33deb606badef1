//! The second ledger: what opportunistic tasks hold. No guarantee, hold or plan looks at it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Books, Dossier, PayerId};
use crate::model::{
    Allocation, AppId, Demand, ResourceId, Resources, TaskId, TenantId, Time, Usage,
};

/// Those of one app or one meter.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Loans {
    pub used: Resources,
    /// The part of `used` that has been told to stop.
    pub leaving: Resources,
}

impl Loans {
    pub fn add(&mut self, more: &Self) {
        self.used = self.used.saturating_add(&more.used);
        self.leaving = self.leaving.saturating_add(&more.leaving);
    }
}

/// An app that has or had opportunistic tasks.
#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct Borrower {
    pub loans: Loans,
    /// Waiting tasks that were seen to use more than they ask for, with what to admit them at.
    pub floors: BTreeMap<TaskId, Usage>,
}

impl Dossier {
    pub fn has_loans(&self) -> bool {
        self.borrower.as_ref().is_some_and(|one| one.loans.used[ResourceId::SLOTS] > 0)
    }

    /// Whether it counts against no `max_apps` yet.
    pub fn runs_nothing(&self) -> bool {
        self.charged == 0 && !self.has_loans()
    }

    pub fn has_only_loans(&self) -> bool {
        self.charged == 0 && self.has_loans()
    }

    pub fn floor(&self, task: TaskId) -> Option<Usage> {
        self.borrower.as_ref()?.floors.get(&task).copied()
    }
}

impl Books {
    /// Charges for an opportunistic task, and records it as running.
    pub fn lend(&mut self, allocation: Arc<Allocation>, now: Time) -> TenantId {
        self.change_loans(allocation.app.id, |loans| {
            allocation.shape.demand.add_to(&mut loans.used)
        });
        self.roster.add(allocation, now)
    }

    /// The task stays where it is, as `guaranteed`.
    pub fn promote(&mut self, id: TenantId, guaranteed: Arc<Allocation>) {
        let (app, demand) = (guaranteed.app.id, &guaranteed.shape.demand);
        self.change_loans(app, |loans| demand.take_from(&mut loans.used));
        self.charge(app, demand, 1);
        self.roster.replace(id, guaranteed);
    }

    /// For a task that is in line, unless its app has withdrawn since.
    pub fn set_floor(&mut self, app: AppId, task: TaskId, floor: Usage) {
        if let Some(dossier) = self.dossiers.get_mut(&app) {
            dossier.borrower.get_or_insert_default().floors.insert(task, floor);
        }
    }

    pub fn drop_floor(&mut self, app: AppId, task: TaskId) {
        let borrower = self.dossiers.get_mut(&app).and_then(|dossier| dossier.borrower.as_mut());
        borrower.into_iter().for_each(|borrower| _ = borrower.floors.remove(&task));
    }

    pub(super) fn change_loans(&mut self, app: AppId, change: impl Fn(&mut Loans)) {
        let dossier = self.dossiers.get_mut(&app).expect("a borrower has a dossier");
        let before = dossier.has_only_loans();
        change(&mut dossier.borrower.get_or_insert_default().loans);
        let after = dossier.has_only_loans();
        self.meters.update(dossier.payer, |meter| {
            change(&mut meter.loans);
            meter.borrowers = meter.borrowers + u32::from(after) - u32::from(before);
        });
    }

    /// Whether the app's maximums have room for a demand, with the opportunistic tasks counted.
    pub fn admits_beside_loans(&self, app: AppId, demand: &Demand) -> bool {
        let dossier = &self.dossiers[&app];
        let new_apps = u32::from(dossier.runs_nothing());
        self.meters.of(dossier.payer).all(|(_, meter)| {
            meter.excesses_beside_loans(demand).next().is_none()
                && meter.admits_apps_beside_loans(new_apps)
        })
    }

    /// Whether opportunistic tasks hold quota that a demand needs, for which the payer has been charged.
    pub fn is_overlent(&self, payer: PayerId, demand: &Demand) -> bool {
        self.meters.of(payer).any(|(_, meter)| {
            let is_over = |(r, _)| meter.loans.used[r] > meter.headroom(r).max(0);
            demand.amounts().any(is_over) || !meter.admits_apps_beside_loans(0)
        })
    }
}
