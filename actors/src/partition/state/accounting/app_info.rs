//! What the Partition knows of one app.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::ChainId;
use super::loans::Borrower;
use crate::model::{App, AppOrder, ResourceSet, Resources, RunningTaskId, TaskId, Time};
use crate::policy::Score;
use crate::policy::app_order::{Rank, seniority};
use crate::policy::queue_order::Capacity;

#[derive(Clone, Debug)]
pub(in crate::partition) struct AppInfo {
    pub app: Arc<App>,
    pub chain: ChainId,
    pub order: AppOrder,
    pub predicted: Duration,
    /// From when its wait counts in a `responsive` leaf. It changes only while nothing of it is pending.
    pub eligible_since: Time,
    /// Its guaranteed tasks that run or are nominated.
    pub charged: u32,
    pub used: Resources,
    /// The part of `used` that has been told to stop.
    pub leaving: Resources,
    pub gang: Option<Box<Gang>>,
    /// Whether it is charged for a task, and has a gang that may run more than its minimum.
    pub is_elastic: bool,
    pub borrower: Option<Box<Borrower>>,
}

impl AppInfo {
    pub fn new(app: Arc<App>, chain: ChainId, order: AppOrder, predicted: Duration) -> Self {
        let gang = app.request.gang.then(|| Box::new(Gang::new(&app)));
        let (used, leaving) = Default::default();
        Self {
            eligible_since: app.submitted_at,
            app,
            chain,
            order,
            predicted,
            charged: 0,
            used,
            leaving,
            gang,
            is_elastic: false,
            borrower: None,
        }
    }

    #[inline]
    pub(super) fn has_elastic_tasks(&self) -> bool {
        self.gang.as_ref().is_some_and(|gang| gang.has_elastic_tasks)
    }

    /// The rank that its requests are filed under. In a `responsive` leaf the score is worked out when needed.
    pub fn filed_rank(&self, capacity: &Capacity) -> Rank {
        let score = match self.order {
            AppOrder::Fifo => Score::FIRST,
            AppOrder::Responsive => seniority(self.eligible_since),
            AppOrder::Fair => capacity.dominant_share(&self.used, &Resources::ZERO, 1.0),
        };
        Rank::new(&self.app, score)
    }
}

/// Enough of a running gang to tell what an eviction would do to it.
#[derive(Clone, Debug)]
pub(in crate::partition) struct Gang {
    /// Those that run and have not been told to stop.
    pub members: BTreeSet<RunningTaskId>,
    /// For each group, the number after its last task.
    ends: Vec<u32>,
    /// For each group, how many members it can lose.
    surplus: Vec<u32>,
    has_elastic_tasks: bool,
    pub asks_for: ResourceSet,
}

impl Gang {
    fn new(app: &App) -> Self {
        let counts = app.request.groups.iter().map(|group| group.count);
        let running_total = |total: &mut u32, count| {
            *total += count;
            Some(*total)
        };
        let ends: Vec<_> = counts.scan(0, running_total).collect();
        let asked = app.request.groups.iter().flat_map(|group| group.resources.iter());
        let asks_for = asked.map(|(resource, _)| resource).collect();
        let has_elastic_tasks = app.request.groups.iter().any(|group| group.min < group.count);
        Self {
            members: BTreeSet::new(),
            surplus: vec![0; ends.len()],
            ends,
            has_elastic_tasks,
            asks_for,
        }
    }

    pub fn group_of(&self, task: TaskId) -> usize {
        self.ends.partition_point(|&end| end <= task.0)
    }

    pub fn surplus(&self, group: usize) -> u32 {
        self.surplus[group]
    }

    pub(super) fn join(&mut self, id: RunningTaskId, task: TaskId, core: bool) {
        if core && self.members.is_empty() {
            self.surplus.fill(0);
        }
        let group = self.group_of(task);
        self.surplus[group] += u32::from(!core);
        self.members.insert(id);
    }

    pub(super) fn recount(&mut self, app: &App, counted: &[TaskId]) {
        let mut counts = vec![0u32; self.ends.len()];
        counted.iter().for_each(|&task| counts[self.group_of(task)] += 1);
        let groups = counts.into_iter().zip(&app.request.groups);
        self.surplus = groups.map(|(count, group)| count.saturating_sub(group.min)).collect();
    }

    /// A finished task still counts towards the minimum.
    pub(super) fn leave(&mut self, id: RunningTaskId, task: TaskId, finished: bool) {
        let group = self.group_of(task);
        self.surplus[group] = self.surplus[group].saturating_sub(u32::from(!finished));
        self.members.remove(&id);
    }
}
