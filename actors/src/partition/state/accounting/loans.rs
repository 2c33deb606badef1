//! What opportunistic tasks hold, accounted apart. No guarantee, hold or plan looks at it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Accounting, AppInfo};
use crate::model::{Allocation, AppId, Loans, ResourceId, RunningTaskId, TaskId, Time, Usage};

/// An app that has or had opportunistic tasks.
#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct Borrower {
    pub loans: Loans,
    /// Waiting tasks that were seen to use more than they ask for, with what to admit them at.
    pub floors: BTreeMap<TaskId, Usage>,
}

impl AppInfo {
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

impl Accounting {
    /// Charges for an opportunistic task, and records it as running.
    pub fn lend(&mut self, allocation: Arc<Allocation>, now: Time) -> RunningTaskId {
        self.change_loans(allocation.app.id, |loans| {
            allocation.shape.demand.add_to(&mut loans.used)
        });
        let id = self.running.add(allocation, now);
        self.commit_to_limit(id, 1);
        id
    }

    /// The task stays where it is, as `guaranteed`.
    pub fn promote(&mut self, id: RunningTaskId, guaranteed: Arc<Allocation>) {
        let (app, demand) = (guaranteed.app.id, &guaranteed.shape.demand);
        self.change_loans(app, |loans| demand.take_from(&mut loans.used));
        self.charge(app, demand, 1);
        self.running.replace(id, guaranteed);
        if self.running.is_timed(id) {
            self.note_timed(id);
        }
    }

    /// For a pending task, unless its app has withdrawn since.
    pub fn set_floor(&mut self, app: AppId, task: TaskId, floor: Usage) {
        if let Some(info) = self.apps.get_mut(&app) {
            info.borrower.get_or_insert_default().floors.insert(task, floor);
        }
    }

    pub fn drop_floor(&mut self, app: AppId, task: TaskId) {
        let borrower = self.apps.get_mut(&app).and_then(|info| info.borrower.as_mut());
        borrower.into_iter().for_each(|borrower| _ = borrower.floors.remove(&task));
    }

    pub(super) fn change_loans(&mut self, app: AppId, change: impl Fn(&mut Loans)) {
        let info = self.apps.get_mut(&app).expect("an app with loans is open");
        let before = info.has_only_loans();
        change(&mut info.borrower.get_or_insert_default().loans);
        let after = info.has_only_loans();
        self.accounts.update(info.chain, |account| {
            change(&mut account.loans);
            account.borrowers = account.borrowers + u32::from(after) - u32::from(before);
        });
    }
}
