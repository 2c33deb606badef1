//! Which of an app's waiting tasks the Partition may see.
//!
//! The Partition knows only what is offered to it, so work that is withheld here is charged nothing,
//! and neither holds nor evicts. A reason for an app to wait that has nothing to do with nodes or
//! quotas belongs here, and needs no change to the Partition:
//!
//! | Reason | Withholds |
//! |---|---|
//! | A dependency, a suspension, or `start_after` | Every waiting task. |
//! | `retry_delay` | A task that has failed, until its time. |
//! | `max_running` | All but the lowest tasks, so that those offered and those running never pass it. |
//! | A gang's minimum | Every task, until none runs or is delayed. They are then offered as one request. |
//!
//! An open gang is the exception. Its placeholders and members depend on which nodes they fit, so the
//! Partition has them all, and withholds them itself.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::messages::{GangOffer, TaskRange, Withheld};
use crate::model::{App, Retry, Shape, Shortfall, TaskId, TaskSet, Time};

#[derive(Clone, Debug)]
pub(super) struct WaitingTasks {
    /// The waiting tasks that the Partition knows of.
    offered: TaskSet,
    withheld: TaskSet,
    /// Tasks that have failed, by the time at which their `retry_delay` ends.
    delayed: BTreeMap<(Time, TaskId), Arc<Shape>>,
    /// The waiting tasks' floors for lending, which the Partition keeps only while they are offered.
    floors: BTreeMap<u32, Retry>,
    running: u32,
    max_running: u32,
    /// False while the app is suspended or awaits a dependency.
    is_eligible: bool,
    /// The app's `start_after`, until that has come.
    starts_at: Option<Time>,
    /// Set while the app is a gang below its minimum.
    shortfalls: Option<Vec<Shortfall>>,
    eligible_since: Time,
    /// The app's wait begins anew when it next has a task offered and no other.
    wait_restarts: bool,
}

/// Tasks that have just become eligible.
pub(super) enum Eligible {
    Tasks(Vec<TaskRange>),
    Gang(GangOffer),
}

impl WaitingTasks {
    pub fn new(app: &App) -> Self {
        Self {
            offered: TaskSet::default(),
            withheld: TaskSet::default(),
            delayed: BTreeMap::new(),
            floors: BTreeMap::new(),
            running: 0,
            max_running: app.request.max_running.unwrap_or(u32::MAX),
            is_eligible: app.request.starts_eligible(),
            starts_at: app.request.start_after.filter(|&start| app.submitted_at < start),
            shortfalls: None,
            eligible_since: app.submitted_at,
            wait_restarts: false,
        }
    }

    /// The time from which the app's wait counts in the order of a `responsive` leaf.
    pub fn eligible_since(&self) -> Time {
        self.eligible_since
    }

    /// When time alone next makes a task eligible.
    pub fn alarm(&self) -> Option<Time> {
        self.starts_at.or_else(|| self.first_delay_end())
    }

    fn first_delay_end(&self) -> Option<Time> {
        self.delayed.first_key_value().map(|(&(end, _), _)| end)
    }

    pub fn withheld_count(&self) -> u32 {
        self.withheld.len() + self.delayed.len() as u32
    }

    /// Returns whether the tasks are eligible at once. If not, they come from [`Self::take_eligible`].
    pub fn add(&mut self, tasks: TaskRange) -> bool {
        let at_once = self.is_eligible
            && self.starts_at.is_none()
            && self.shortfalls.is_none()
            && self.max_running == u32::MAX
            && !self.wait_restarts;
        if at_once { &mut self.offered } else { &mut self.withheld }.insert(tasks);
        at_once
    }

    pub fn delay(&mut self, (shape, tasks): TaskRange, until: Time) {
        self.delayed.extend(tasks.map(|task| ((until, TaskId(task)), Arc::clone(&shape))));
    }

    pub fn note_retry(&mut self, retry: Retry) {
        self.floors.extend(retry.floor.map(|_| (retry.task.0, retry)));
    }

    pub fn floors_in(&self, tasks: Range<u32>) -> impl Iterator<Item = Retry> {
        self.floors.range(tasks).map(|(_, &retry)| retry)
    }

    /// Returns whether the Partition must be told to forget the app's tasks.
    pub fn set_eligible(&mut self, is_eligible: bool) -> bool {
        self.wait_restarts |= !(self.is_eligible && is_eligible);
        self.is_eligible = is_eligible;
        !is_eligible && self.withdraw()
    }

    /// For a gang that is below its minimum. Returns as [`Self::set_eligible`] does.
    pub fn need_minimum(&mut self, shortfalls: Vec<Shortfall>) -> bool {
        self.shortfalls = Some(shortfalls);
        self.withdraw()
    }

    fn withdraw(&mut self) -> bool {
        let offered = std::mem::take(&mut self.offered);
        for tasks in offered.runs() {
            self.withheld.insert(tasks.clone());
        }
        !offered.is_empty()
    }

    pub fn start(&mut self, task: TaskId) {
        self.running += 1;
        self.shortfalls = None;
        self.offered.take(task);
        self.floors.remove(&task.0);
    }

    pub fn release(&mut self) {
        self.running -= 1;
    }

    pub fn drop_task(&mut self, task: TaskId) {
        self.floors.remove(&task.0);
        if !self.offered.take(task) && !self.withheld.take(task) {
            self.delayed.retain(|&(_, delayed), _| delayed != task);
        }
    }

    pub fn drop_all(&mut self) {
        (self.offered, self.withheld, self.delayed, self.floors, self.shortfalls) =
            Default::default();
    }

    /// The withheld tasks that are eligible at `now`. Their wait counts from `since`.
    pub fn take_eligible(&mut self, now: Time, since: Time) -> Option<Eligible> {
        self.wait_restarts |= self.starts_at.take_if(|start| *start <= now).is_some();
        if self.starts_at.is_some() {
            return None;
        }
        while let Some(first) = self.delayed.first_entry().filter(|first| first.key().0 <= now) {
            let ((_, TaskId(task)), shape) = first.remove_entry();
            self.withheld.insert((shape, task..task + 1));
            self.wait_restarts = true;
        }
        let had_none = self.offered.is_empty();
        let room = self.max_running.saturating_sub(self.running + self.offered.len());
        self.wait_restarts |= room == 0 && had_none;
        if !self.is_eligible || self.withheld.is_empty() || room == 0 {
            return None;
        }
        let eligible = match self.shortfalls.clone() {
            None => Eligible::Tasks(self.offer_lowest(0..u32::MAX, room)),
            Some(shortfalls) if had_none && self.running == 0 && self.delayed.is_empty() => {
                Eligible::Gang(self.offer_gang(shortfalls))
            }
            Some(_) => return None,
        };
        if std::mem::take(&mut self.wait_restarts) && had_none {
            self.eligible_since = since;
        }
        Some(eligible)
    }

    /// The lowest tasks of each group make up the gang's minimum.
    fn offer_gang(&mut self, shortfalls: Vec<Shortfall>) -> GangOffer {
        let mut core = TaskSet::default();
        for Shortfall { group, missing } in shortfalls {
            for tasks in self.offer_lowest(group, missing) {
                core.insert(tasks);
            }
        }
        let elastic = self.offer_lowest(0..u32::MAX, self.max_running.saturating_sub(core.len()));
        GangOffer { core: core.runs().cloned().collect(), elastic }
    }

    fn offer_lowest(&mut self, among: Range<u32>, count: u32) -> Vec<TaskRange> {
        let lowest = self.withheld.remove_lowest(among, count);
        for tasks in &lowest {
            self.offered.insert(tasks.clone());
        }
        lowest
    }

    /// Why the task is withheld or, without one, why the app offers none of those that wait.
    pub fn explain(&self, task: Option<TaskId>) -> Option<Withheld> {
        let (is_withheld, delay_end) = match task {
            None if !self.offered.is_empty() => return None,
            None => (!self.withheld.is_empty(), self.first_delay_end()),
            Some(task) if self.withheld.contains(task) => (true, None),
            Some(task) => {
                let own = self.delayed.keys().find(|&&(_, delayed)| delayed == task);
                (false, own.map(|&(end, _)| end))
            }
        };
        if !is_withheld && delay_end.is_none() {
            return None;
        }
        let delay_end = match self.shortfalls {
            Some(_) => self.delayed.last_key_value().map(|(&(end, _), _)| end),
            None => delay_end.filter(|_| !is_withheld),
        };
        let is_at_max =
            self.shortfalls.is_none() && self.running + self.offered.len() >= self.max_running;
        Some(Withheld { delay_end, is_at_max })
    }
}
