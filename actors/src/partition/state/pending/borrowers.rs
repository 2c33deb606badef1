//! The parked opportunistic classes of each leaf, by what they need of a node's idle resources.

use std::cell::Cell;

use rustc_hash::{FxHashMap, FxHashSet};

use super::needs::Needs;
use super::{BlockedOn, ClassId, Pending, Place};
use crate::model::{QueueId, Usage};
use crate::partition::state::accounting::AccountId;
use crate::partition::state::idle::loan_demand;
use crate::partition::state::rounded::Rounded;
use crate::partition::state::summary_tree::{SummaryTree, Walk};
use crate::partition::state::task_sizes::TaskSizes;

#[derive(Clone, Debug, Default)]
pub(super) struct Borrowers {
    by_leaf: FxHashMap<QueueId, SummaryTree<(Place, ClassId), Needs>>,
    filed: FxHashMap<ClassId, Place>,
    /// They are filed when lending next begins.
    unfiled: FxHashSet<ClassId>,
    /// Those that an account has denied a loan, until it changes. Some may have gone since.
    denied: FxHashMap<AccountId, FxHashSet<ClassId>>,
}

impl Pending {
    /// Has the class filed anew when lending next begins, if it is one that may borrow.
    pub(super) fn refile_borrower(&mut self, id: ClassId) {
        let may_borrow = self.get(id).is_some_and(|class| {
            class.ask.is_opportunistic()
                && !matches!(
                    class.blocked_on,
                    None | Some(BlockedOn::Never | BlockedOn::LocalityDelay)
                )
        });
        if may_borrow {
            self.unfile_borrower(id);
            self.parked.borrowers.unfiled.insert(id);
        }
    }

    /// For a class that has been drawn in this pass.
    pub fn deny_borrower(&mut self, id: ClassId, account: AccountId) {
        self.parked.borrowers.unfiled.remove(&id);
        self.parked.borrowers.denied.entry(account).or_default().insert(id);
    }

    pub(in crate::partition::state) fn retry_borrowers(&mut self, account: AccountId) {
        for id in self.parked.borrowers.denied.remove(&account).unwrap_or_default() {
            self.refile_borrower(id);
        }
    }

    pub(super) fn remove_borrower(&mut self, id: ClassId) {
        self.unfile_borrower(id);
        self.parked.borrowers.unfiled.remove(&id);
    }

    /// Keeps it out of searches until lending next begins.
    pub fn unfile_borrower(&mut self, id: ClassId) {
        let (leaf, borrowers) = (self.classes[id.0].terms.leaf, &mut self.parked.borrowers);
        let Some(place) = borrowers.filed.remove(&id) else { return };
        let classes = borrowers.by_leaf.get_mut(&leaf).expect("the class was filed");
        classes.replace(Some((place, id)), None);
        if classes.summary().is_none() {
            borrowers.by_leaf.remove(&leaf);
        }
        borrowers.unfiled.insert(id);
    }

    pub fn file_borrowers(&mut self) {
        let borrowers = &mut self.parked.borrowers;
        for id in std::mem::take(&mut borrowers.unfiled) {
            let class = &self.classes[id.0];
            let task =
                Rounded::down(loan_demand(Usage::of(class.ask.total.resources())).resources());
            let needs = Needs {
                task,
                single_tasks: TaskSizes::of(&task),
                missed_in: class.history.missed_loan_in,
                ..Needs::to_start(class)
            };
            borrowers.filed.insert(id, needs.first);
            borrowers
                .by_leaf
                .entry(class.terms.leaf)
                .or_default()
                .replace(None, Some(((needs.first, id), needs)));
        }
    }

    /// Each with what its classes need at least.
    pub fn leaves_with_borrowers(&self) -> impl Iterator<Item = (QueueId, &Needs)> {
        self.parked
            .borrowers
            .by_leaf
            .iter()
            .filter_map(|(&leaf, classes)| Some((leaf, classes.summary()?)))
    }

    /// The leaf's first filed class that is `wanted`, with its place.
    pub fn first_borrower(
        &self,
        leaf: QueueId,
        wanted: impl Fn(&Needs) -> bool,
    ) -> Option<(Place, ClassId)> {
        let best: Cell<Option<(Place, ClassId)>> = Cell::new(None);
        let could_be_first = |needs: &Needs| {
            best.get().is_none_or(|(place, _)| needs.earliest(self.ranked_at) < place)
                && wanted(needs)
        };
        self.parked.borrowers.by_leaf.get(&leaf)?.walk(&could_be_first, &mut |&(_, id), needs| {
            best.set(Some((needs.earliest(self.ranked_at), id)));
            Walk::Continue
        });
        best.get()
    }
}
