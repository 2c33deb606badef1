//! Which running tasks are protected from preemption, and what is left of each disruption budget.

use std::collections::HashMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{AppId, Protection, TaskId};

type TaskKey = (AppId, TaskId);

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct Protections {
    tasks: FxHashMap<TaskKey, Protection>,
    /// The budgets that allow a disruption, or that a stopping task counts against.
    budgets: HashMap<Arc<str>, Budget>,
}

#[derive(Clone, Debug, Default)]
struct Budget {
    allowed: u32,
    stopping: FxHashSet<TaskKey>,
}

impl Protections {
    pub fn set(&mut self, task: TaskKey, protection: Protection) {
        if self.tasks.get(&task) == Some(&protection) {
            return;
        }
        self.forget(task);
        if protection != Protection::None {
            self.tasks.insert(task, protection);
        }
    }

    pub fn set_budget(&mut self, name: Arc<str>, allowed: u32) {
        self.change_budget(name, |budget| budget.allowed = allowed);
    }

    pub(super) fn note_stopping(&mut self, task: TaskKey) {
        if let Some(name) = self.budget_of(task).cloned() {
            self.change_budget(name, |budget| _ = budget.stopping.insert(task));
        }
    }

    #[inline]
    pub fn forget(&mut self, task: TaskKey) {
        if !self.tasks.is_empty()
            && let Some(Protection::Budget(name)) = self.tasks.remove(&task)
        {
            self.change_budget(name, |budget| _ = budget.stopping.remove(&task));
        }
    }

    /// Whether the task may not be a victim, even alone.
    #[inline]
    pub fn forbid(&self, task: TaskKey) -> bool {
        !self.tasks.is_empty()
            && match self.tasks.get(&task) {
                None | Some(Protection::None) => false,
                Some(Protection::Budget(name)) => self.left(name) == 0,
                Some(Protection::Full) => true,
            }
    }

    /// If not, [`Self::forbid`] alone decides who may be a victim.
    pub fn has_disruption_budgets(&self) -> bool {
        !self.budgets.is_empty()
    }

    pub fn budget_of(&self, task: TaskKey) -> Option<&Arc<str>> {
        match self.tasks.get(&task)? {
            Protection::Budget(name) => Some(name),
            Protection::None | Protection::Full => None,
        }
    }

    /// Whether every budget allows all these tasks to stop. A task that is given twice counts once.
    pub fn budgets_allow(&self, victims: impl Iterator<Item = TaskKey>) -> bool {
        let mut by_budget: HashMap<&str, FxHashSet<TaskKey>> = HashMap::new();
        for task in victims {
            if let Some(name) = self.budget_of(task) {
                by_budget.entry(name).or_default().insert(task);
            }
        }
        by_budget.iter().all(|(name, tasks)| tasks.len() <= self.left(name))
    }

    /// Whether the task may be a victim as well as those that have been `chosen`.
    pub fn allow_beside(&self, task: TaskKey, chosen: impl Iterator<Item = TaskKey>) -> bool {
        !self.forbid(task)
            && (self.budget_of(task).is_none() || self.budgets_allow(chosen.chain([task])))
    }

    fn left(&self, name: &str) -> usize {
        let left =
            |budget: &Budget| (budget.allowed as usize).saturating_sub(budget.stopping.len());
        self.budgets.get(name).map_or(0, left)
    }

    fn change_budget(&mut self, name: Arc<str>, change: impl FnOnce(&mut Budget)) {
        let budget = self.budgets.entry(Arc::clone(&name)).or_default();
        change(budget);
        if budget.allowed == 0 && budget.stopping.is_empty() {
            self.budgets.remove(&name);
        }
    }
}
