//! Runs one app's stored records through its life cycle.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Replayed, contradiction};
use crate::messages::{Adoptee, Adoption, Resumed};
use crate::model::{
    Allocation, App, AppOutcome, AttemptCounts, AttemptEnd, CancelledTask, Cause, DecisionKind,
    Disposition, EarlierTask, Eviction, Incident, LastRun, LifeCycle, Observed, Retry, Seq, Stop,
    TaskId, TaskOutcome, Time,
};
use crate::recovery::RecoveryError;
use crate::registry::apps::Entry;

pub(super) struct History {
    pub predicted: Duration,
    pub life: LifeCycle,
    /// When the app was last suspended or resumed, or had a dependency bound or settled.
    pub eligibility_changed_at: Option<Time>,
    last_release: Option<Time>,
    /// The first task that came at each time, in order.
    arrivals: Vec<(u32, Time)>,
    /// For each task that has ever been placed.
    attempts: BTreeMap<TaskId, LastAttempt>,
    /// For the tasks that have been requeued and wait.
    retries: BTreeMap<TaskId, Retry>,
    /// If the app is a rerun.
    pub earlier: Option<Arc<[EarlierTask]>>,
}

enum LastAttempt {
    Running { allocation: Arc<Allocation>, placement: Seq, since: Time, stop: Option<Box<Stop>> },
    Released { disposition: Disposition, at: Time, delay: Duration },
}

impl History {
    pub fn new(app: &App, predicted: Duration) -> Self {
        let mut life = LifeCycle::new(&app.request);
        life.add_tasks(app.request.groups.iter().map(|group| group.count).sum());
        Self {
            predicted,
            life,
            eligibility_changed_at: None,
            last_release: None,
            arrivals: vec![(0, app.submitted_at)],
            attempts: BTreeMap::new(),
            retries: BTreeMap::new(),
            earlier: None,
        }
    }

    pub fn add_tasks(&mut self, count: u32, at: Time) {
        self.arrivals.push((self.life.status().total(), at));
        self.life.add_tasks(count);
    }

    /// For attempts whose records have been condensed away. The first of them started at `at`.
    pub fn skip_attempts(&mut self, task: TaskId, count: u32, ends: AttemptCounts, at: Time) {
        self.life.note_earlier_attempts(task, ends, at);
        let attempt = self.next_attempt(task).saturating_add(count);
        self.retries.insert(task, Retry { task, attempt, floor: None });
    }

    pub fn inherit(&mut self, earlier: Arc<[EarlierTask]>) {
        for one in earlier.iter() {
            if one.finished.is_some() {
                self.life.keep_finished(one.task);
            } else {
                self.retries.insert(one.task, Retry::after(one));
            }
        }
        self.earlier = Some(earlier);
    }

    /// Returns whether the task waited.
    pub fn cancel_task(&mut self, task: TaskId) -> bool {
        let is_running = matches!(self.attempts.get(&task), Some(LastAttempt::Running { .. }));
        self.retries.remove(&task);
        self.life.cancel_task(task, is_running) == Some(CancelledTask::Waiting)
    }

    pub fn requeue_ended(&mut self, task: TaskId, at: Time) -> Option<LastRun> {
        let run = self.life.requeue_ended(task)?;
        let (disposition, delay) = (Disposition::Requeued, Duration::ZERO);
        self.attempts.insert(task, LastAttempt::Released { disposition, at, delay });
        self.retries.insert(task, run.retry());
        Some(run)
    }

    /// A gang that a requeue has saved offers all its waiting tasks at once.
    pub fn end_delays(&mut self) {
        for attempt in self.attempts.values_mut() {
            if let LastAttempt::Released { delay, .. } = attempt {
                *delay = Duration::ZERO;
            }
        }
    }

    pub fn next_attempt(&self, task: TaskId) -> u32 {
        self.retries.get(&task).map_or(1, |retry| retry.attempt)
    }

    pub fn start(&mut self, allocation: Arc<Allocation>, placement: Seq, since: Time) -> Replayed {
        let task = allocation.task;
        let running = LastAttempt::Running { allocation, placement, since, stop: None };
        match self.attempts.insert(task, running) {
            Some(LastAttempt::Running { .. }) => Err(contradiction(("placed twice", placement))),
            None | Some(LastAttempt::Released { disposition: Disposition::Requeued, .. }) => {
                self.life.start(task, since);
                self.retries.remove(&task);
                Ok(())
            }
            Some(LastAttempt::Released { .. }) => {
                Err(contradiction(("placed after its end", placement)))
            }
        }
    }

    pub fn promote(&mut self, task: TaskId) -> Result<DecisionKind, RecoveryError> {
        let Some(LastAttempt::Running { allocation, .. }) = self.attempts.get_mut(&task) else {
            return Err(contradiction(("promoted without running", task)));
        };
        *allocation = Arc::new(Allocation { loan: None, ..Allocation::clone(allocation) });
        Ok(DecisionKind::Promoted(Arc::clone(allocation)))
    }

    pub fn stop(
        &mut self,
        task: TaskId,
        cause: Cause,
        eviction: Option<Arc<Eviction>>,
    ) -> Result<DecisionKind, RecoveryError> {
        let Some(LastAttempt::Running { allocation, placement, stop, .. }) =
            self.attempts.get_mut(&task)
        else {
            return Err(contradiction(("stopped without running", task)));
        };
        if stop.replace(Box::new(Stop { cause, eviction: eviction.clone() })).is_none() {
            self.life.stop(task, cause);
        } else if cause == Cause::Requeued {
            self.life.requeue_stopping(task);
        }
        Ok(DecisionKind::Stopping {
            allocation: Arc::clone(allocation),
            placement: *placement,
            cause,
            eviction,
        })
    }

    pub fn release(
        &mut self,
        task: TaskId,
        at: Time,
        cause: Cause,
        exit_code: Option<i32>,
        observed: Option<Observed>,
        incident: Option<Incident>,
    ) -> Result<DecisionKind, RecoveryError> {
        let Some(LastAttempt::Running { allocation, placement, stop, .. }) =
            self.attempts.remove(&task)
        else {
            return Err(contradiction(("released without running", task)));
        };
        let (attempt, was_stopping) = (allocation.attempt, stop.is_some());
        let end =
            AttemptEnd { task, attempt, placement, cause, incident, was_stopping, removed: false };
        let disposition = self.life.release(end);
        let delay = self.life.delay_after(end);
        self.attempts.insert(task, LastAttempt::Released { disposition, at, delay });
        self.last_release = Some(at);
        let eviction = stop.and_then(|stop| stop.eviction);
        if disposition == Disposition::Requeued {
            self.retries.insert(task, allocation.retry(eviction.as_deref()));
        }
        Ok(DecisionKind::Released {
            allocation,
            placement,
            cause,
            disposition,
            exit_code,
            observed: observed.map(Box::new),
            incident,
            eviction,
        })
    }

    /// Returns how long the app ran, unless it was cancelled or never started.
    pub fn end(self, at: Time, outcome: AppOutcome) -> Result<Option<Duration>, RecoveryError> {
        if let Some(running) = self.running().next() {
            return Err(contradiction(("ended before its tasks", running.app.name())));
        }
        let mut status = *self.life.status();
        status.end(outcome);
        Ok(status.run_length(at))
    }

    pub fn running(&self) -> impl Iterator<Item = &Allocation> {
        self.attempts.values().filter_map(|attempt| match attempt {
            LastAttempt::Running { allocation, .. } => Some(&**allocation),
            LastAttempt::Released { .. } => None,
        })
    }

    /// What the app's actor is told first, what the Partition is told then, and what the app is told last.
    pub fn hand_over(self, entry: &Entry) -> (LifeCycle, Adoption, Resumed) {
        let app = &entry.app;
        let waiting = self.waiting(entry);
        let retries = self.retries.into_values().collect();
        let mut resumed = Resumed { retries, ..waiting };
        let mut adoption = Adoption {
            app: Arc::clone(app),
            predicted: self.predicted,
            tasks: Vec::new(),
            finished: Vec::new(),
        };
        for (task, attempt) in self.attempts {
            match attempt {
                LastAttempt::Running { allocation, placement, since, stop } => {
                    let stopping = stop.is_some();
                    let is_current = Arc::ptr_eq(&allocation.app, app);
                    let allocation = if is_current { allocation } else { allocation.with_app(app) };
                    adoption.tasks.push(Adoptee { allocation, placement, since, stopping });
                    resumed.stops.extend(stop.map(|stop| (task, *stop)));
                }
                LastAttempt::Released { disposition, .. } => {
                    if app.request.gang && disposition == Disposition::Ended(TaskOutcome::Finished)
                    {
                        adoption.finished.push(task);
                    }
                }
            }
        }
        (self.life, adoption, resumed)
    }

    /// The waiting tasks, and the time since which the app has waited.
    fn waiting(&self, entry: &Entry) -> Resumed {
        let (mut ranges, mut delayed, mut times) = (Vec::new(), Vec::new(), Vec::new());
        let arrival = |task: u32| {
            self.arrivals[self.arrivals.partition_point(|&(first, _)| first <= task) - 1].1
        };
        for group in &entry.groups {
            let mut wait = |tasks: std::ops::Range<u32>, since: Option<Time>| {
                for tasks in self.life.unended(tasks) {
                    times.push(since.unwrap_or_else(|| arrival(tasks.start)));
                    ranges.push((Arc::clone(&group.shape), tasks));
                }
            };
            let mut next = group.tasks.start;
            let placed = self.attempts.range(TaskId(next)..TaskId(group.tasks.end));
            for (&TaskId(task), attempt) in placed {
                wait(next..task, None);
                next = task + 1;
                let &LastAttempt::Released { disposition: Disposition::Requeued, at, delay } =
                    attempt
                else {
                    continue;
                };
                if delay.is_zero() {
                    wait(task..next, Some(at));
                } else if self.life.unended(task..next).next().is_some() {
                    delayed.push(((Arc::clone(&group.shape), task..next), at + delay));
                }
            }
            wait(next..group.tasks.end, None);
        }
        times.extend(delayed.iter().map(|&(_, until)| until));
        // A gang becomes eligible only when its last task has stopped.
        let since =
            if entry.app.request.gang { times.into_iter().max() } else { times.into_iter().min() };
        // Under `max_running`, a task becomes eligible when another is released.
        let freed = self.last_release.filter(|_| entry.app.request.max_running.is_some());
        let since =
            since.max(self.eligibility_changed_at).max(freed).max(entry.app.request.start_after);
        Resumed { stops: Vec::new(), waiting: ranges, delayed, retries: Vec::new(), since }
    }
}
