//! Which waiting tasks are eligible, and which run again, worked out from starts and ends alone.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use allotter_actors::model::*;

use crate::mirror::{Checked, require};

#[derive(Clone, Default)]
pub struct Eligibility {
    /// Every app that there has been. None is forgotten here.
    apps: BTreeMap<AppId, ModelApp>,
    /// How each released attempt of a task ended, and when a delay after it would end.
    ends: BTreeMap<(AppId, TaskId), Vec<(Cause, Time)>>,
    /// The instant of the last refresh.
    now: Time,
    /// How often each rule has had an effect.
    pub seen: Seen,
}

#[derive(Clone, Copy, Default)]
pub struct Seen {
    pub starts_after_dependencies: usize,
    pub broken_dependencies: usize,
    pub waits_at_max_running: usize,
    pub suspended_waits: usize,
    pub retries: usize,
    pub failures_without_rerun: usize,
    pub crash_limits: usize,
}

#[derive(Clone)]
struct ModelApp {
    app: Arc<App>,
    /// The app of each dependency, once the whole submission is known.
    bound: Option<Vec<AppId>>,
    has_started: bool,
    outcome: Option<AppOutcome>,
    is_suspended: bool,
    /// The last instant at which it was suspended or awaited a dependency.
    ineligible_at: Option<Time>,
    /// Its waiting tasks that are in line. Under `max_running`, one that is stays so.
    offered: BTreeSet<TaskId>,
}

/// One app's tasks, as the mirror has them.
pub struct Tasks {
    pub waiting: Vec<TaskId>,
    pub running: usize,
    /// For a gang, how far each group is below its minimum.
    pub missing: Vec<(std::ops::Range<u32>, usize)>,
}

impl Eligibility {
    pub fn apply(&mut self, event: &Event) -> Checked {
        match event {
            Event::AppAccepted(app) => {
                // Earlier submissions of the step depend on the app that a rerun replaces.
                if app.is_rerun() {
                    self.bind()?;
                }
                let (bound, has_started, outcome, is_suspended, ineligible_at, offered) =
                    Default::default();
                let app = app.clone();
                self.apps.insert(
                    app.id,
                    ModelApp {
                        app,
                        bound,
                        has_started,
                        outcome,
                        is_suspended,
                        ineligible_at,
                        offered,
                    },
                );
            }
            Event::AppSuspended { app, suspended, .. } => {
                let model = self.app_mut(app.id);
                model.is_suspended = *suspended;
                model.offered.clear();
            }
            Event::AppUpdated(app) => {
                let model = self.app_mut(app.id);
                if std::mem::replace(&mut model.app, app.clone()).queue != app.queue {
                    model.offered.clear();
                }
            }
            Event::TaskRequeued { app, task, .. } => {
                self.ends.entry((app.id, *task)).or_default().pop();
                self.end_delays(app.id, *task..=*task);
            }
            Event::AppNoLongerFailing(app) => self.end_delays(app.id, TaskId(0)..=TaskId(u32::MAX)),
            Event::AppEnded { app, outcome, .. } => self.app_mut(app.id).outcome = Some(*outcome),
            Event::Dependency { app, position, state: DependencyState::Broken(_), .. } => {
                self.bind()?;
                let verdict = self.verdicts(app.id).nth(*position as usize);
                require(verdict == Some(Some(false)), "cancelled for a dependency that may hold")?;
                self.seen.broken_dependencies += 1;
            }
            _ => {}
        }
        Ok(())
    }

    fn end_delays(&mut self, app: AppId, tasks: RangeInclusive<TaskId>) {
        let own = self.ends.range_mut((app, *tasks.start())..=(app, *tasks.end()));
        for (_, until) in own.flat_map(|(_, ends)| ends) {
            *until = Time::ZERO;
        }
    }

    fn app_mut(&mut self, app: AppId) -> &mut ModelApp {
        self.apps.get_mut(&app).expect("the app was accepted")
    }

    /// Call it once every app of a submission has been accepted.
    pub fn bind(&mut self) -> Checked {
        let unbound = self.apps.values().filter(|model| model.bound.is_none());
        for app in unbound.map(|model| model.app.clone()).collect::<Vec<_>>() {
            let find = |Dependency { app: text, .. }: &Dependency| {
                let is_meant = |other: &&ModelApp| {
                    other.app.name() == text || other.app.number.to_string() == **text
                };
                Some(self.apps.values().rfind(is_meant)?.app.id)
            };
            let bound: Option<Vec<_>> = app.request.after.iter().map(find).collect();
            self.app_mut(app.id).bound = Some(bound.ok_or("an unknown dependency was taken")?);
            let (mut reached, mut next) = (BTreeSet::new(), Vec::from_iter(self.bound(app.id)));
            while let Some(other) = next.pop() {
                if reached.insert(other) {
                    next.extend(self.bound(other));
                }
            }
            require(!reached.contains(&app.id), "a cycle was taken")?;
        }
        Ok(())
    }

    fn bound(&self, app: AppId) -> impl Iterator<Item = AppId> {
        self.apps[&app].bound.iter().flatten().copied()
    }

    /// For each dependency, whether it holds. `None` while it still may.
    fn verdicts(&self, app: AppId) -> impl Iterator<Item = Option<bool>> {
        self.apps[&app].app.request.after.iter().zip(self.bound(app)).map(|(dependency, other)| {
            let ModelApp { has_started, outcome, .. } = self.apps[&other];
            match dependency.on {
                Condition::Success => outcome.map(|outcome| outcome == AppOutcome::Finished),
                Condition::Failure => outcome.map(|outcome| outcome == AppOutcome::Failed),
                Condition::End => outcome.map(|_| true),
                Condition::Start if has_started => Some(true),
                Condition::Start => outcome.map(|_| false),
            }
        })
    }

    /// Whether any rule of this module could withhold a task of the app.
    pub fn has_rules(&self, app: AppId) -> bool {
        let ModelApp { app, is_suspended, .. } = &self.apps[&app];
        let AppRequest { after, start_after, max_running, retry, .. } = &app.request;
        *is_suspended
            || !after.is_empty()
            || start_after.is_some()
            || max_running.is_some()
            || retry.retries > 0
    }

    pub fn is_offered(&self, app: AppId, task: TaskId) -> bool {
        !self.has_rules(app) || self.apps[&app].offered.contains(&task)
    }

    pub fn start(&mut self, task: &Allocation) -> Checked {
        require(self.is_offered(task.app.id, task.task), "placed a task that was not eligible")?;
        let model = self.app_mut(task.app.id);
        model.offered.remove(&task.task);
        let is_first = !std::mem::replace(&mut model.has_started, true);
        self.seen.starts_after_dependencies +=
            usize::from(is_first && !task.app.request.after.is_empty());
        Ok(())
    }

    /// Returns whether the task may run again, if its app goes on.
    pub fn release(&mut self, task: &Allocation, cause: Cause, now: Time) -> bool {
        let RetryPolicy { retries, crash_limit, .. } = task.app.request.retry;
        let ends = self.ends.entry((task.app.id, task.task)).or_default();
        ends.push((cause, now + task.app.request.retry.delay));
        let crashes = ends.iter().filter(|(cause, _)| *cause == Cause::NodeLost).count() as u32;
        let failures =
            ends.iter().filter(|(cause, _)| is_failure(&task.app, *cause)).count() as u32;
        let is_interrupted = matches!(cause, Cause::Evicted | Cause::NodeLost);
        if Some(crashes) == crash_limit {
            self.seen.crash_limits += 1;
            false
        } else if is_failure(&task.app, cause) {
            self.seen.failures_without_rerun += usize::from(is_interrupted);
            self.seen.retries += usize::from(failures <= retries);
            failures <= retries
        } else {
            is_interrupted || cause == Cause::Requeued
        }
    }

    fn is_delayed(&self, app: &App, task: TaskId, now: Time) -> bool {
        let last = self.ends.get(&(app.id, task)).and_then(|ends| ends.last());
        last.is_some_and(|&(cause, until)| is_failure(app, cause) && now < until)
    }

    pub fn live_apps(&self) -> impl Iterator<Item = &Arc<App>> {
        self.apps.values().filter(|model| model.outcome.is_none()).map(|model| &model.app)
    }

    /// A restart puts the lowest tasks in line, whichever were before.
    pub fn restart(&mut self) {
        for model in self.apps.values_mut() {
            model.offered.clear();
        }
    }

    /// Works out which of the app's tasks are in line, once a step's input has been taken in.
    pub fn refresh(&mut self, app: &App, tasks: Tasks, now: Time) -> Checked {
        let Tasks { waiting, running, missing } = tasks;
        self.now = now;
        let is_eligible = !self.apps[&app.id].is_suspended
            && app.request.start_after <= Some(now)
            && self.verdicts(app.id).all(|verdict| verdict == Some(true));
        let is_ready = |task: &TaskId| is_eligible && !self.is_delayed(app, *task, now);
        let ready: Vec<_> = waiting.iter().copied().filter(is_ready).collect();
        let model = self.app_mut(app.id);
        model.ineligible_at = if is_eligible { model.ineligible_at } else { Some(now) };
        model.offered.retain(|task| ready.contains(task));
        if missing.iter().any(|(_, count)| *count > 0) {
            model.offered.clear();
            if running > 0 || ready.len() < waiting.len() {
                return Ok(());
            }
            for (group, count) in missing {
                model
                    .offered
                    .extend(ready.iter().filter(|task| group.contains(&task.0)).take(count));
            }
        }
        let max = app.request.max_running.map_or(usize::MAX, |max| max as usize);
        require(running <= max, "more tasks run than max_running allows")?;
        for task in ready {
            if model.offered.len() + running < max {
                model.offered.insert(task);
            }
        }
        Ok(())
    }

    /// When an instant has settled.
    pub fn check_broken_have_ended(&self) -> Checked {
        let is_doomed = |app: &Arc<App>| self.verdicts(app.id).any(|one| one == Some(false));
        require(!self.live_apps().any(is_doomed), "an app awaits what can never hold")
    }

    /// For an app that has waiting tasks and none in line.
    pub fn check_blocker(&mut self, app: &App, running: usize, found: &Option<Blocker>) -> Checked {
        let awaited = self.verdicts(app.id).filter(Option::is_none).count() as u32;
        let is_suspended = self.apps[&app.id].is_suspended;
        let is_right = match found {
            Some(Blocker::Suspended) => is_suspended,
            _ if is_suspended => false,
            Some(Blocker::Dependency { others, .. }) => awaited == others + 1,
            _ if awaited > 0 => false,
            Some(Blocker::StartAfter { left }) => {
                !left.is_zero() && app.request.start_after == Some(self.now + *left)
            }
            Some(Blocker::MaxRunning(max)) => running == *max as usize,
            Some(Blocker::RetryDelay { left }) => {
                !left.is_zero() && *left <= app.request.retry.delay
            }
            Some(Blocker::Regrouping { .. }) => app.request.gang && running > 0,
            _ => false,
        };
        self.seen.suspended_waits += usize::from(is_suspended);
        self.seen.waits_at_max_running +=
            usize::from(matches!(found, Some(Blocker::MaxRunning(_))));
        require(is_right, &format!("{} is withheld, and the reason given is {found:?}", app.name()))
    }

    pub fn check_wait(&self, app: AppId, why: &Explanation) -> Checked {
        let is_sound = self.apps[&app].ineligible_at.is_none_or(|at| at <= why.waiting_since);
        require(is_sound, "a wait counts from before the app was eligible")
    }
}

pub fn is_failure(app: &App, cause: Cause) -> bool {
    match cause {
        Cause::Failed | Cause::TimeLimit => true,
        Cause::Evicted | Cause::NodeLost => !app.request.retry.rerun,
        Cause::Finished | Cause::Cancelled | Cause::Requeued => false,
    }
}
