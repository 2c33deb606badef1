//! Keeps what is pending in step with an open gang's waiting tasks and its phase.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::{Ask, GangPhase, Partition, Wait};
use crate::model::{App, AppId, GangRole, GangTerms, TaskId, TaskRange, TaskSet, Time};

impl Partition {
    pub(in crate::partition) fn set_open_gang(
        &mut self,
        app: Arc<App>,
        predicted: Duration,
        terms: GangTerms,
        now: Time,
    ) {
        // A request that is enough for the new terms may be nominated, and the review decides on that.
        if self.accounting.open_gangs().get(app.id).is_some_and(|gang| gang.is_raised_by(&terms)) {
            self.take_back_minimum(app.id);
        }
        self.accounting.open_gangs_mut().set(app, predicted, terms, now);
    }

    /// The app has dropped the placeholders. The members are ordinary tasks from now on.
    pub(in crate::partition) fn end_open_gang(&mut self, app: AppId, now: Time) {
        for arrival in self.arrivals.iter_mut().filter(|arrival| arrival.app.id == app) {
            arrival.task.gang_group = None;
        }
        self.set_gang_phase(app, GangPhase::GaveUp, now);
        let gang = self.accounting.open_gangs_mut().remove(app).expect("the app has an open gang");
        for (_, tasks) in gang.groups.iter().flat_map(|group| group.waiting_placeholders.runs()) {
            self.accounting.forget_attempts(app, tasks.clone());
        }
    }

    /// Makes waiting tasks of an open gang pending, unless it withholds them.
    pub(in crate::partition) fn queue_gang_tasks(
        &mut self,
        app: AppId,
        tasks: TaskRange,
        role: GangRole,
        now: Time,
    ) {
        // A task that has run with a fallback may get another size next time.
        let tasks = (tasks.0.at_size(0).into_owned(), tasks.1);
        let gangs = self.accounting.open_gangs_mut();
        gangs.note_change(app);
        let gang = gangs.of_mut(app);
        gang.add_waiting(tasks.clone(), role);
        if !gang.withholds(role) {
            let app = self.open_gang_app(app);
            self.queue_tasks(&app, tasks, Wait::since(now));
        }
    }

    /// Takes waiting tasks out of their open gang. Those that are pending by themselves stay so.
    pub(in crate::partition) fn remove_gang_tasks(
        &mut self,
        app: AppId,
        tasks: Range<u32>,
        role: GangRole,
    ) {
        let gangs = self.accounting.open_gangs_mut();
        gangs.note_change(app);
        let gang = gangs.of_mut(app);
        gang.remove_waiting(tasks.clone(), role);
        // A request has the lowest tasks of each role, so it has the first of these if it has any.
        if gang.request.as_ref().is_some_and(|request| request.contains(TaskId(tasks.start))) {
            self.take_back_minimum(app);
        }
        self.accounting.forget_attempts(app, tasks);
    }

    /// Makes the tasks pending as one request, for a waiting gang that has none.
    pub(in crate::partition) fn queue_minimum(
        &mut self,
        app: AppId,
        tasks: TaskSet,
        ask: Ask,
        now: Time,
    ) {
        let gang = self.accounting.open_gangs_mut().of_mut(app);
        gang.request = Some(tasks);
        let GangPhase::Waiting { asked, .. } = &mut gang.phase else {
            unreachable!("only a waiting gang asks for its minimum")
        };
        let wait = Wait::since(*asked.get_or_insert(now));
        let app = self.open_gang_app(app);
        self.queue_gang(&app, Arc::new(ask), wait);
    }

    /// Does nothing unless the app has an open gang whose minimum is pending or nominated.
    pub(in crate::partition) fn take_back_minimum(&mut self, app: AppId) {
        if let Some(task) = self.accounting.open_gangs().get(app).and_then(|it| it.request_task()) {
            self.accounting.open_gangs_mut().of_mut(app).request = None;
            self.take_back(app, task);
            // A request may evict once, and is known by its lowest task. The gang's next request may
            // have the same lowest task, and must not be taken for this one.
            self.preemptions.allow_all_to_evict();
        }
    }

    /// Withholds the waiting members, or makes them pending, as the new phase requires.
    pub(in crate::partition) fn set_gang_phase(&mut self, app: AppId, phase: GangPhase, now: Time) {
        self.take_back_minimum(app);
        let gang = self.accounting.open_gangs_mut().of_mut(app);
        let was_waiting = gang.is_waiting();
        gang.phase = phase;
        for group in &mut gang.groups {
            group.min_at_start = group.min;
        }
        if gang.is_waiting() == was_waiting {
            return;
        }
        for (shape, tasks) in gang.waiting_members().cloned().collect::<Vec<_>>() {
            if was_waiting {
                let app = self.open_gang_app(app);
                self.queue_tasks(&app, (shape, tasks), Wait::since(now));
            } else {
                for task in tasks {
                    self.take_back(app, TaskId(task));
                }
            }
        }
    }

    /// All the running tasks of the app's gang have been told to stop, so no other may start by itself.
    pub(in crate::partition) fn break_gang(&mut self, app: AppId, now: Time) {
        if self.accounting.open_gangs().get(app).is_some() {
            self.set_gang_phase(app, GangPhase::Waiting { since: now, asked: None }, now);
        } else {
            self.withdraw(app);
        }
    }

    /// Opens the gang's app in the accounting, which it must be to have pending tasks.
    fn open_gang_app(&mut self, app: AppId) -> Arc<App> {
        let gang = self.accounting.open_gangs_mut().of_mut(app);
        let (app, predicted) = (Arc::clone(&gang.app), gang.predicted);
        self.accounting.open(&app, predicted);
        app
    }
}
