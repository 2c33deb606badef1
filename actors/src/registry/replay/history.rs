//! What the records say of one app's tasks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Replayed, contradiction};
use crate::messages::{Adoptee, Adoption, Recalled, Resumed, TaskRange};
use crate::model::{
    Allocation, AppOutcome, Cause, DecisionKind, Eviction, Incident, Seq, Stop, TaskId, Time, Usage,
};
use crate::recovery::RecoveryError;
use crate::registry::apps::{Entry, Phase};

pub(super) struct History {
    pub predicted: Duration,
    pub first_started: Option<Time>,
    /// The first task that came at each time, in order.
    arrivals: Vec<(u32, Time)>,
    /// Of the tasks that have ever been placed.
    fates: BTreeMap<TaskId, Fate>,
    floors: BTreeMap<TaskId, Usage>,
}

enum Fate {
    TaskRanges { allocation: Arc<Allocation>, placement: Seq, since: Time, stop: Option<Box<Stop>> },
    Released(Cause, Time),
}

impl History {
    pub fn new(predicted: Duration, submitted_at: Time) -> Self {
        Self {
            predicted,
            first_started: None,
            arrivals: vec![(0, submitted_at)],
            fates: BTreeMap::new(),
            floors: BTreeMap::new(),
        }
    }

    pub fn arrive(&mut self, first: u32, at: Time) {
        self.arrivals.push((first, at));
    }

    pub fn start(&mut self, allocation: Arc<Allocation>, placement: Seq, since: Time) -> Replayed {
        self.first_started.get_or_insert(since);
        self.floors.remove(&allocation.task);
        match self
            .fates
            .insert(allocation.task, Fate::TaskRanges { allocation, placement, since, stop: None })
        {
            Some(Fate::TaskRanges { .. }) => Err(contradiction(("placed twice", placement))),
            _ => Ok(()),
        }
    }

    pub fn promote(&mut self, task: TaskId) -> Result<DecisionKind, RecoveryError> {
        let Some(Fate::TaskRanges { allocation, .. }) = self.fates.get_mut(&task) else {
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
        let Some(Fate::TaskRanges { allocation, placement, stop, .. }) = self.fates.get_mut(&task)
        else {
            return Err(contradiction(("stopped without running", task)));
        };
        *stop = Some(Box::new(Stop { cause, eviction: eviction.clone() }));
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
        peak: Option<Usage>,
        incident: Option<Incident>,
    ) -> Result<DecisionKind, RecoveryError> {
        let Some(Fate::TaskRanges { allocation, placement, stop, .. }) =
            self.fates.insert(task, Fate::Released(cause, at))
        else {
            return Err(contradiction(("released without running", task)));
        };
        let eviction = stop.and_then(|stop| stop.eviction);
        let floor = allocation.floor_after(eviction.as_deref()).filter(|_| cause.requeues());
        self.floors.extend(floor.map(|floor| (task, floor)));
        Ok(DecisionKind::Released {
            allocation,
            placement,
            cause,
            exit_code,
            peak: peak.map(Box::new),
            incident,
            eviction,
        })
    }

    /// Returns how long the app ran, if it ran its course.
    pub fn end(self, at: Time, outcome: AppOutcome) -> Result<Option<Duration>, RecoveryError> {
        if let Some(running) = self.running().next() {
            return Err(contradiction(("ended before its tasks", running.app.name())));
        }
        Ok(self
            .first_started
            .filter(|_| outcome != AppOutcome::Cancelled)
            .map(|start| at.since(start)))
    }

    pub fn running(&self) -> impl Iterator<Item = &Allocation> {
        self.fates.values().filter_map(|fate| match fate {
            Fate::TaskRanges { allocation, .. } => Some(&**allocation),
            Fate::Released(..) => None,
        })
    }

    /// What the app's actor is told first, what the Partition is told then, and what the app is told last.
    pub fn hand_over(self, entry: &Entry) -> (Recalled, Adoption, Resumed) {
        let app = &entry.app;
        let (waiting, since) = self.waiting(entry);
        let mut recalled =
            Recalled { running: 0, ended: Vec::new(), first_started: self.first_started };
        let cancelled = entry.phase == Phase::Cancelled;
        let open = entry.phase == Phase::Open;
        let floors = self.floors.into_iter().collect();
        let mut resumed = Resumed { stops: Vec::new(), waiting, floors, since, open, cancelled };
        let mut adoption = Adoption {
            app: Arc::clone(app),
            predicted: self.predicted,
            tasks: Vec::new(),
            finished: Vec::new(),
        };
        for (task, fate) in self.fates {
            match fate {
                Fate::TaskRanges { allocation, placement, since, stop } => {
                    recalled.running += 1;
                    adoption.tasks.push(Adoptee {
                        allocation,
                        placement,
                        since,
                        stopping: stop.is_some(),
                    });
                    resumed.stops.extend(stop.map(|stop| (task, *stop)));
                }
                Fate::Released(cause, _) if cause.requeues() => {}
                Fate::Released(cause, _) => {
                    recalled.ended.push((task, cause));
                    adoption
                        .finished
                        .extend((app.request.gang && cause == Cause::Finished).then_some(task));
                }
            }
        }
        (recalled, adoption, resumed)
    }

    /// With the time since which the app has waited.
    fn waiting(&self, entry: &Entry) -> (Vec<TaskRange>, Option<Time>) {
        let (mut runs, mut times) = (Vec::new(), Vec::new());
        let arrival = |task: u32| {
            self.arrivals[self.arrivals.partition_point(|&(first, _)| first <= task) - 1].1
        };
        for group in &entry.groups {
            let mut wait = |tasks: std::ops::Range<u32>, since: Option<Time>| {
                if !tasks.is_empty() {
                    times.push(since.unwrap_or_else(|| arrival(tasks.start)));
                    runs.push((Arc::clone(&group.shape), tasks));
                }
            };
            let mut next = group.tasks.start;
            for (&TaskId(task), fate) in self.fates.range(TaskId(next)..TaskId(group.tasks.end)) {
                wait(next..task, None);
                next = task + 1;
                if let &Fate::Released(cause, at) = fate
                    && cause.requeues()
                {
                    wait(task..next, Some(at));
                }
            }
            wait(next..group.tasks.end, None);
        }
        // A gang joins the line only when its last task has stopped.
        let since =
            if entry.app.request.gang { times.into_iter().max() } else { times.into_iter().min() };
        (runs, since)
    }
}
