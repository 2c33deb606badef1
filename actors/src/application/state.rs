//! An app's tasks, from waiting to ended.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::gang::{Gang, Stage};
use crate::audit::AppReport;
use crate::messages::{Change, Instruction, TaskRange};
use crate::model::{
    Allocation, App, AppOutcome, Cause, DecisionKind, Eviction, Incident, ManagedTasks, Outcome,
    ResourceId, Seq, Stop, TaskAttempt, TaskAttempts, TaskId, Time, Usage,
};

/// What the actor must send once the state has moved, in this order.
#[derive(Debug, Default)]
pub(crate) struct Effects {
    pub decisions: Vec<DecisionKind>,
    pub dropped: Vec<TaskId>,
    pub outcome: Option<AppOutcome>,
    /// Told to stop for a reason that the Partition does not know of.
    pub stopping: Vec<TaskAttempt>,
    pub released: SmallVec<[(TaskAttempt, Cause); 1]>,
    pub changes: SmallVec<[Change; 1]>,
    /// Since when the tasks that it offers have waited, if not since now.
    pub since: Option<Time>,
}

#[derive(Clone, Debug)]
pub(crate) struct Application {
    pub app: Arc<App>,
    pub(super) phase: Phase,
    pub(super) waiting: u32,
    pub(super) running: FxHashMap<TaskId, RunningAttempt>,
    pub(super) gang: Option<Box<Gang>>,
    pub(super) any_failed: bool,
    pub(super) first_started: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Recovering,
    Open,
    Closed,
    /// Nothing waits any more, and it ends like this once its tasks have stopped.
    Ending(AppOutcome),
    Ended,
}

#[derive(Clone, Debug)]
pub(super) struct RunningAttempt {
    attempt: TaskAttempt,
    /// Why it was told to stop. That is then the cause of its release, however it ends.
    pub(super) stop: Option<Box<Stop>>,
}

/// How a run ended, unless it had been told to stop.
struct Ending {
    cause: Cause,
    exit_code: Option<i32>,
    peak: Option<Box<Usage>>,
    incident: Option<Incident>,
    /// It does not wait again, whatever the cause.
    for_good: bool,
}

impl From<Cause> for Ending {
    fn from(cause: Cause) -> Self {
        Self { cause, exit_code: None, peak: None, incident: None, for_good: false }
    }
}

impl Application {
    pub fn new(app: Arc<App>) -> Self {
        let phase = if app.request.open { Phase::Open } else { Phase::Closed };
        let gang = app.request.gang.then(|| Box::new(Gang::new(&app)));
        Self {
            app,
            phase,
            waiting: 0,
            running: FxHashMap::default(),
            gang,
            any_failed: false,
            first_started: None,
        }
    }

    pub fn instruct(
        &mut self,
        instructions: impl IntoIterator<Item = Instruction>,
        now: Time,
    ) -> Effects {
        self.apply(instructions, now, |this, instruction, effects| match instruction {
            Instruction::Add(group) => this.add((group.shape, group.tasks), effects),
            Instruction::Adopt(external) => {
                this.waiting += 1;
                effects.changes.push(Change::Adopts(external));
            }
            Instruction::Drop(task) => this.drop_task(task, effects),
            Instruction::Recall(recalled) => this.recall(*recalled, effects),
            Instruction::Resume(resumed) => this.resume(*resumed, effects),
            Instruction::Close => this.phase = Phase::Closed,
            Instruction::Cancel(managed) => this.cancel(managed, effects),
            Instruction::Ended { task, placement, outcome, exit_code, peak } => {
                let ending = match outcome {
                    Outcome::Finished => Cause::Finished.into(),
                    Outcome::Failed => Cause::Failed.into(),
                    Outcome::Lost => Cause::NodeLost.into(),
                    Outcome::Incident(incident) => {
                        Ending { incident: Some(incident), ..incident.cause().into() }
                    }
                    Outcome::Evicted => {
                        let peak = peak.as_deref().copied().unwrap_or_default();
                        this.note_node_eviction(task, placement, peak, effects);
                        Cause::Evicted.into()
                    }
                };
                this.release(task, placement, Ending { exit_code, peak, ..ending }, effects);
            }
        })
    }

    pub fn grant(&mut self, granted: TaskAttempts, now: Time) {
        self.waiting -= granted.len() as u32;
        self.first_started.get_or_insert(now);
        if let Some(gang) = &mut self.gang {
            granted.iter().for_each(|attempt| gang.start(attempt.task));
        }
        self.running.extend(
            granted
                .into_iter()
                .map(|attempt| (attempt.task, RunningAttempt { attempt, stop: None })),
        );
    }

    pub fn promote(&mut self, allocation: Arc<Allocation>) {
        let run = self.running.get_mut(&allocation.task).expect("a task is promoted while it runs");
        run.attempt.allocation = allocation;
    }

    /// The Partition evicts these, or their time is up. Some may have ended meanwhile.
    pub fn stop_all(
        &mut self,
        stops: impl IntoIterator<Item = (Arc<Allocation>, Stop)>,
        now: Time,
    ) -> Effects {
        self.apply(stops, now, |this, (allocation, stop), effects| {
            if this
                .running
                .get(&allocation.task)
                .is_some_and(|run| Arc::ptr_eq(&run.attempt.allocation, &allocation))
            {
                this.stop(allocation.task, stop, effects);
            }
        })
    }

    pub fn lose(&mut self, lost: TaskAttempts, now: Time) -> Effects {
        self.apply(lost, now, |this, attempt, effects| {
            this.release(attempt.task, Some(attempt.placement), Cause::NodeLost.into(), effects);
        })
    }

    pub fn audit_report(&self) -> AppReport {
        let mut running: Vec<_> =
            self.running.values().map(|run| (run.attempt.placement, run.stop.is_some())).collect();
        running.sort_unstable();
        let offered = if self.is_gathering() { 0 } else { self.waiting.into() };
        AppReport { app: Arc::clone(&self.app), waiting: self.waiting.into(), offered, running }
    }

    /// A gang is judged only after the whole batch, so that members that stop together keep their
    /// own causes.
    fn apply<T>(
        &mut self,
        batch: impl IntoIterator<Item = T>,
        now: Time,
        each: impl Fn(&mut Self, T, &mut Effects),
    ) -> Effects {
        let mut effects = Effects::default();
        batch.into_iter().for_each(|item| each(self, item, &mut effects));
        self.review_gang(&mut effects);
        self.end_if_done(now, &mut effects);
        effects
    }

    fn is_gathering(&self) -> bool {
        self.gang.as_ref().is_some_and(|gang| gang.stage == Stage::Gathering)
    }

    /// The tasks wait, whether anew or again.
    pub(super) fn add(&mut self, run: TaskRange, effects: &mut Effects) {
        self.gang.iter_mut().for_each(|gang| gang.add(&run));
        let count = run.1.len() as u32;
        self.waiting += count;
        effects.changes.push(if self.is_gathering() {
            Change::Waits(count)
        } else {
            Change::Wants(run)
        });
    }

    fn drop_task(&mut self, task: TaskId, effects: &mut Effects) {
        if let Some(run) = self.running.get(&task) {
            if run.stop.as_ref().is_some_and(|stop| stop.cause.requeues()) {
                self.gang.iter_mut().for_each(|gang| gang.recall(task, Cause::Failed));
            }
            effects
                .dropped
                .extend(run.stop.iter().filter(|stop| stop.cause.requeues()).map(|_| task));
            self.release(task, None, Ending { for_good: true, ..Cause::Finished.into() }, effects);
        } else if self.gang.is_none() && self.waiting > 0 {
            self.waiting -= 1;
            effects.dropped.push(task);
            effects.changes.push(Change::Dropped(task));
        }
    }

    fn give_up(&mut self, outcome: AppOutcome, effects: &mut Effects) {
        self.phase = Phase::Ending(outcome);
        effects.changes.push(Change::Withdrew(std::mem::take(&mut self.waiting)));
    }

    fn cancel(&mut self, managed: ManagedTasks, effects: &mut Effects) {
        self.give_up(AppOutcome::Cancelled, effects);
        for task in self.running_tasks() {
            if managed == ManagedTasks::ReleaseNow && !self.running[&task].attempt.shape.has_command
            {
                self.release(task, None, Cause::Cancelled.into(), effects);
            } else {
                self.stop_for_app(task, Cause::Cancelled.into(), effects);
            }
        }
    }

    fn review_gang(&mut self, effects: &mut Effects) {
        let Some(gang) = self.gang.as_mut().filter(|_| self.phase == Phase::Closed) else { return };
        if let Some((task, cause)) = gang.broken_by.take() {
            gang.stage = Stage::Gathering;
            if gang.cannot_reach_minimum() {
                self.give_up(AppOutcome::Failed, effects);
            } else {
                effects.changes.push(Change::Withdrew(0));
            }
            let stop = Stop::from(Eviction::GangBroken { task, cause });
            self.running_tasks()
                .into_iter()
                .for_each(|task| self.stop_for_app(task, stop.clone(), effects));
        }
        if let Some(gang) = &mut self.gang
            && (self.phase, gang.stage) == (Phase::Closed, Stage::Gathering)
            && self.running.is_empty()
        {
            if gang.cannot_reach_minimum() {
                return self.give_up(AppOutcome::Failed, effects);
            }
            gang.stage = Stage::Offered;
            effects.changes.push(Change::WantsGang(Box::new(gang.offer())));
        }
    }

    fn running_tasks(&self) -> Vec<TaskId> {
        let mut tasks: Vec<TaskId> = self.running.keys().copied().collect();
        tasks.sort_unstable();
        tasks
    }

    fn stop_for_app(&mut self, task: TaskId, stop: Stop, effects: &mut Effects) {
        let stopped = self.stop(task, stop, effects);
        effects.stopping.extend(stopped);
    }

    /// Its node has evicted it already. The log says why, as for any eviction.
    fn note_node_eviction(
        &mut self,
        task: TaskId,
        only: Option<Seq>,
        peak: Usage,
        effects: &mut Effects,
    ) {
        let run = self.running.get(&task);
        if run.is_some_and(|run| only.is_none_or(|only| only == run.attempt.placement)) {
            self.stop(
                task,
                Eviction::Pressure { resource: ResourceId::MEMORY, peak }.into(),
                effects,
            );
        }
    }

    /// Returns the attempt, unless it had been told to stop already.
    fn stop(&mut self, task: TaskId, stop: Stop, effects: &mut Effects) -> Option<TaskAttempt> {
        let run = self.running.get_mut(&task).filter(|run| run.stop.is_none())?;
        self.gang.iter_mut().for_each(|gang| gang.lose(task, stop.cause));
        let (allocation, placement) = (Arc::clone(&run.attempt.allocation), run.attempt.placement);
        effects.decisions.push(DecisionKind::Stopping {
            allocation,
            placement,
            cause: stop.cause,
            eviction: stop.eviction.clone(),
        });
        run.stop = Some(Box::new(stop));
        Some(run.attempt.clone())
    }

    /// Does nothing if the task holds no room, or holds it by another placement than `only`.
    fn release(
        &mut self,
        task: TaskId,
        only: Option<Seq>,
        Ending { cause: ending, exit_code, peak, incident, for_good }: Ending,
        effects: &mut Effects,
    ) {
        let Entry::Occupied(entry) = self.running.entry(task) else { return };
        if only.is_some_and(|placement| placement != entry.get().attempt.placement) {
            return;
        }
        let RunningAttempt { attempt, stop } = entry.remove();
        if stop.is_none() && ending != Cause::Finished {
            self.gang.iter_mut().for_each(|gang| gang.lose(task, ending));
        }
        let incident = incident.filter(|_| stop.is_none());
        let Stop { cause, eviction } = stop.map_or(ending.into(), |stop| *stop);
        self.any_failed |= cause.fails();
        effects.changes.push(Change::Released(Arc::clone(&attempt.allocation)));
        if cause.requeues() && !for_good && !matches!(self.phase, Phase::Ending(_)) {
            self.add((Arc::clone(&attempt.shape), task.0..task.0 + 1), effects);
            let floor = attempt.floor_after(eviction.as_deref());
            effects.changes.extend(floor.map(|floor| Change::Floor(task, floor)));
        }
        let (allocation, placement) = (Arc::clone(&attempt.allocation), attempt.placement);
        effects.decisions.push(DecisionKind::Released {
            allocation,
            placement,
            cause,
            exit_code,
            peak,
            incident,
            eviction,
        });
        effects.released.push((attempt, cause));
    }

    fn end_if_done(&mut self, now: Time, effects: &mut Effects) {
        if self.waiting > 0 || !self.running.is_empty() {
            return;
        }
        let outcome = match self.phase {
            Phase::Recovering | Phase::Open | Phase::Ended => return,
            Phase::Ending(outcome) => outcome,
            Phase::Closed if self.any_failed => AppOutcome::Failed,
            Phase::Closed => AppOutcome::Finished,
        };
        self.phase = Phase::Ended;
        effects.outcome = Some(outcome);
        let ran_its_course = self.first_started.filter(|_| outcome != AppOutcome::Cancelled);
        effects
            .changes
            .push(Change::Left { ran_for: ran_its_course.map(|start| now.since(start)) });
    }
}
