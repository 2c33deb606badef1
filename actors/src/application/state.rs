//! An app's running attempts, and what must be sent on as its life cycle moves.

use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::open_gang::GangTasks;
use crate::audit::AppReport;
use crate::messages::{Change, Instruction};
use crate::model::{
    AcceptedGroup, Allocation, App, AppOutcome, AttemptEnd, Cause, DecisionKind, Disposition,
    EarlierTask, Eviction, GangBreak, GangRole, Incident, LastRun, LifeCycle, ManagedTasks,
    Observed, Outcome, ResourceId, Seq, Stop, TaskAttempt, TaskAttempts, TaskId, TaskRange, Time,
    Usage,
};

/// What the actor must send once the state has moved, in this order.
#[derive(Debug, Default)]
pub(crate) struct Effects {
    pub cancelled: Option<TaskId>,
    pub decisions: Vec<DecisionKind>,
    pub dropped: Vec<TaskId>,
    /// The app is a gang that has just failed.
    pub failing: bool,
    /// Tasks that had ended, and wait again.
    pub requeued: Vec<LastRun>,
    pub no_longer_failing: bool,
    pub outcome: Option<AppOutcome>,
    /// Attempts told to stop for a reason that the Partition does not know of.
    pub stopping: Vec<TaskAttempt>,
    pub released: SmallVec<[(TaskAttempt, Cause); 1]>,
    pub changes: SmallVec<[Change; 1]>,
    /// Since when the tasks that it offers have waited, if not since now.
    pub since: Option<Time>,
    /// The instant of the message, from which a `retry_delay` counts.
    now: Time,
}

#[derive(Clone, Debug)]
pub(crate) struct Application {
    pub app: Arc<App>,
    pub(super) life: LifeCycle,
    pub(super) running: FxHashMap<TaskId, RunningAttempt>,
    /// After a restart and until the app resumes. Grants then only restore what `life` has counted.
    pub(super) recovering: bool,
    open_gang: Option<Box<GangTasks>>,
    /// False while the app is suspended or awaits a dependency.
    pub(super) is_eligible: bool,
    /// If the app is a rerun.
    pub(super) earlier: Option<Arc<[EarlierTask]>>,
}

#[derive(Clone, Debug)]
pub(super) struct RunningAttempt {
    pub(super) attempt: TaskAttempt,
    /// Why it was told to stop. That is then the cause of its release, however it ends.
    pub(super) stop: Option<Box<Stop>>,
}

impl RunningAttempt {
    pub(super) fn tell_to_stop(&mut self, stop: Stop) -> DecisionKind {
        let (allocation, placement) =
            (Arc::clone(&self.attempt.allocation), self.attempt.placement);
        let Stop { cause, eviction } = stop.clone();
        self.stop = Some(Box::new(stop));
        DecisionKind::Stopping { allocation, placement, cause, eviction }
    }
}

/// How an attempt ended. If it had been told to stop, that cause counts instead.
struct Ending {
    cause: Cause,
    exit_code: Option<i32>,
    observed: Option<Box<Observed>>,
    incident: Option<Incident>,
    /// The task no longer exists.
    removed: bool,
}

impl From<Cause> for Ending {
    fn from(cause: Cause) -> Self {
        Self { cause, exit_code: None, observed: None, incident: None, removed: false }
    }
}

impl Application {
    pub fn new(app: Arc<App>) -> Self {
        let life = LifeCycle::new(&app.request);
        let (running, is_eligible) = (FxHashMap::default(), app.request.starts_eligible());
        Self { app, life, running, recovering: false, open_gang: None, is_eligible, earlier: None }
    }

    pub fn instruct(&mut self, instructions: SmallVec<[Instruction; 1]>, now: Time) -> Effects {
        // The log has a cancellation before every release of its step, so it takes effect first.
        if instructions.iter().any(|instruction| matches!(instruction, Instruction::Cancel(_))) {
            self.life.cancel();
        }
        self.apply(instructions, now, |this, instruction, effects| match instruction {
            Instruction::Add(group) => this.add(group, effects),
            Instruction::Adopt(mut external) => {
                let task = external.task.0..external.task.0 + 1;
                external
                    .gang_group
                    .take_if(|&mut group| !this.join_gang(task, GangRole::member(group)));
                this.life.add_tasks(1);
                effects.changes.push(Change::Adopts(external));
            }
            Instruction::Drop(task) => this.drop_task(task, effects),
            Instruction::SetGang(terms) => {
                this.open_gang.get_or_insert_default().set_group_count(terms.mins.len());
                effects.changes.push(Change::OpenGang(terms));
            }
            Instruction::AddToGang(group, role) => {
                this.join_gang(group.tasks.clone(), role);
                this.add(*group, effects);
            }
            Instruction::EndGang => this.end_gang(effects),
            Instruction::Restore(life) => this.restore(*life, effects),
            Instruction::Resume(resumed) => this.resume(*resumed, effects),
            Instruction::Close => {
                this.end_gang(effects);
                this.life.close();
            }
            Instruction::Cancel(managed) => this.cancel(managed, effects),
            Instruction::SetEligible(is_eligible) => {
                this.is_eligible = is_eligible;
                effects.changes.push(Change::Eligible(is_eligible));
            }
            Instruction::CancelTask(task, managed) => this.cancel_task(task, managed, effects),
            Instruction::Requeue(tasks) => this.requeue(&tasks, effects),
            Instruction::Update(app) => this.update(app, effects),
            Instruction::LeaveQueue => this.leave_queue(effects),
            Instruction::JoinQueue(app, groups) => this.join_queue(app, groups, effects),
            Instruction::Inherit(earlier) => this.inherit(earlier),
            Instruction::Ended { task, placement, outcome, exit_code, observed } => {
                let ending = match outcome {
                    Outcome::Finished => Cause::Finished.into(),
                    Outcome::Failed => Cause::Failed.into(),
                    Outcome::Lost => Cause::NodeLost.into(),
                    Outcome::Incident(incident) => {
                        Ending { incident: Some(incident), ..incident.cause().into() }
                    }
                    Outcome::Evicted => {
                        let peak = observed.as_deref().map(|it| it.peak).unwrap_or_default();
                        this.note_node_eviction(task, placement, peak, effects);
                        Cause::Evicted.into()
                    }
                };
                this.release(task, placement, Ending { exit_code, observed, ..ending }, effects);
            }
        })
    }

    /// Returns whether the app's first task is among them.
    pub fn grant(&mut self, granted: TaskAttempts, now: Time) -> bool {
        let is_first = self.life.status().started_at().is_none();
        self.running.reserve(granted.len());
        for attempt in granted {
            if !self.recovering {
                self.life.start(attempt.task, now);
            }
            if let Some(gang) = &mut self.open_gang {
                gang.stop_waiting(attempt.task.0..attempt.task.0 + 1);
            }
            self.running.insert(attempt.task, RunningAttempt { attempt, stop: None });
        }
        is_first
    }

    pub fn promote(&mut self, allocation: Arc<Allocation>) {
        let running =
            self.running.get_mut(&allocation.task).expect("a task is promoted while it runs");
        running.attempt.allocation = allocation;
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
                .is_some_and(|running| running.attempt.is_same_attempt(&allocation))
            {
                this.stop_for_partition(allocation.task, stop, effects);
            }
        })
    }

    pub fn drop_placeholders(&mut self, tasks: Range<u32>, now: Time) -> Effects {
        self.apply([tasks], now, Self::drop_waiting_placeholders)
    }

    pub fn lose(&mut self, lost: TaskAttempts, now: Time) -> Effects {
        self.apply(lost, now, |this, attempt, effects| {
            this.release(attempt.task, Some(attempt.placement), Cause::NodeLost.into(), effects);
        })
    }

    pub fn audit_report(&self) -> AppReport {
        let mut running: Vec<_> = self
            .running
            .values()
            .map(|running| (running.attempt.placement, running.stop.is_some()))
            .collect();
        running.sort_unstable();
        let waiting = self.life.status().waiting().into();
        let regrouping = self.life.is_below_gang_minimum() && !running.is_empty();
        let may_offer = self.is_eligible && !regrouping;
        AppReport { app: Arc::clone(&self.app), waiting, may_offer, running }
    }

    /// A gang is judged only after the whole batch, so that members that stop together keep their
    /// own causes.
    fn apply<T>(
        &mut self,
        batch: impl IntoIterator<Item = T>,
        now: Time,
        each: impl Fn(&mut Self, T, &mut Effects),
    ) -> Effects {
        let mut effects = Effects { now, ..Effects::default() };
        let was_failing = self.life.is_failing();
        for item in batch {
            each(self, item, &mut effects);
        }
        if !self.recovering {
            self.review_gang(was_failing, &mut effects);
            self.end_if_done(now, &mut effects);
        }
        effects
    }

    fn add(&mut self, group: AcceptedGroup, effects: &mut Effects) {
        if self.app.request.gang && group.tasks.start == 0 {
            effects.changes.push(Change::NeedsMinimum(self.life.shortfalls()));
        }
        self.life.add_tasks(group.tasks.len() as u32);
        let Some(earlier) = &self.earlier else {
            return self.offer((group.shape, group.tasks), effects);
        };
        for kept in EarlierTask::among(earlier, &group.tasks) {
            if kept.finished.is_some() {
                self.life.keep_finished(kept.task);
            }
        }
        self.offer_unstarted((group.shape, group.tasks), effects);
    }

    pub(super) fn offer(&mut self, tasks: TaskRange, effects: &mut Effects) {
        let role = self.open_gang.as_mut().and_then(|gang| gang.note_waiting(&tasks));
        effects.changes.push(match role {
            Some(role) => Change::WaitingInGang(tasks, role),
            None => Change::Waiting(tasks),
        });
    }

    /// Returns whether the app has an open gang with such a group.
    fn join_gang(&mut self, tasks: Range<u32>, role: GangRole) -> bool {
        self.open_gang.as_mut().is_some_and(|gang| gang.add(tasks, role))
    }

    fn forget_member(&mut self, task: TaskId) {
        if let Some(gang) = &mut self.open_gang {
            gang.forget_member(task);
        }
    }

    fn end_gang(&mut self, effects: &mut Effects) {
        self.drop_waiting_placeholders(0..u32::MAX, effects);
        let Some(gang) = self.open_gang.take() else { return };
        effects.changes.push(Change::GangEnded);
        for task in self.running_tasks().into_iter().filter(|&task| gang.is_placeholder(task)) {
            self.drop_task(task, effects);
        }
    }

    fn drop_waiting_placeholders(&mut self, tasks: Range<u32>, effects: &mut Effects) {
        let Some(gang) = &mut self.open_gang else { return };
        let waiting = gang.stop_waiting(tasks).into_iter().flat_map(|(_, tasks)| tasks);
        let before = effects.dropped.len();
        // An app that is being cancelled drops all its waiting tasks at once instead.
        effects.dropped.extend(waiting.take_while(|_| self.life.drop_waiting_task()).map(TaskId));
        effects.changes.push(Change::PlaceholdersDropped((effects.dropped.len() - before) as u32));
    }

    /// Nothing runs in a placeholder, so it is released at once.
    fn stop_for_partition(&mut self, task: TaskId, stop: Stop, effects: &mut Effects) {
        let is_placeholder = self.open_gang.as_ref().is_some_and(|gang| gang.is_placeholder(task));
        let cause = stop.cause;
        if !is_placeholder || cause != Cause::Finished {
            self.stop(task, stop, effects);
        }
        if is_placeholder {
            self.release(task, None, cause.into(), effects);
        }
    }

    fn drop_task(&mut self, task: TaskId, effects: &mut Effects) {
        if self.running.contains_key(&task) {
            self.release(task, None, Ending { removed: true, ..Cause::Finished.into() }, effects);
        } else if self.life.drop_waiting_task() {
            self.forget_member(task);
            effects.dropped.push(task);
            effects.changes.push(Change::Dropped(task));
        }
    }

    fn cancel(&mut self, managed: ManagedTasks, effects: &mut Effects) {
        self.end_gang(effects);
        effects.changes.push(Change::GaveUp(self.life.drop_unplaced()));
        for task in self.running_tasks() {
            self.cancel_running(task, managed, effects);
        }
    }

    pub(super) fn cancel_running(
        &mut self,
        task: TaskId,
        managed: ManagedTasks,
        effects: &mut Effects,
    ) {
        if managed == ManagedTasks::ReleaseNow && !self.running[&task].attempt.shape.has_command {
            self.release(task, None, Cause::Cancelled.into(), effects);
        } else {
            self.stop_for_app(task, Cause::Cancelled.into(), effects);
        }
    }

    fn review_gang(&mut self, was_failing: bool, effects: &mut Effects) {
        let broken = self.life.take_gang_break();
        if let Some(GangBreak { task, cause }) = broken {
            let stop = Stop::from(Eviction::GangBroken { task, cause });
            for task in self.running_tasks() {
                self.stop_for_app(task, stop.clone(), effects);
            }
        }
        if self.life.is_failing() && !was_failing {
            effects.failing = true;
            effects.changes.push(Change::GaveUp(self.life.drop_unplaced()));
        } else if broken.is_some() && !self.life.status().has_given_up() {
            effects.changes.push(Change::NeedsMinimum(self.life.shortfalls()));
        }
    }

    pub(super) fn running_tasks(&self) -> Vec<TaskId> {
        let mut tasks: Vec<TaskId> = self.running.keys().copied().collect();
        tasks.sort_unstable();
        tasks
    }

    pub(super) fn stop_for_app(&mut self, task: TaskId, stop: Stop, effects: &mut Effects) {
        let stopped = self.stop(task, stop, effects);
        effects.stopping.extend(stopped);
    }

    /// The node has evicted the task already. The log says why, as for any eviction.
    fn note_node_eviction(
        &mut self,
        task: TaskId,
        only: Option<Seq>,
        peak: Usage,
        effects: &mut Effects,
    ) {
        if self
            .running
            .get(&task)
            .is_some_and(|running| only.is_none_or(|only| only == running.attempt.placement))
        {
            self.stop(
                task,
                Eviction::Pressure { resource: ResourceId::MEMORY, peak }.into(),
                effects,
            );
        }
    }

    /// Returns the attempt, unless it had been told to stop already.
    fn stop(&mut self, task: TaskId, stop: Stop, effects: &mut Effects) -> Option<TaskAttempt> {
        let running = self.running.get_mut(&task).filter(|running| running.stop.is_none())?;
        self.life.stop(task, stop.cause);
        effects.decisions.push(running.tell_to_stop(stop));
        Some(running.attempt.clone())
    }

    /// Does nothing if the task is not running, or runs by another placement than `only`.
    fn release(
        &mut self,
        task: TaskId,
        only: Option<Seq>,
        Ending { cause: ending, exit_code, observed, incident, removed }: Ending,
        effects: &mut Effects,
    ) {
        let Entry::Occupied(entry) = self.running.entry(task) else { return };
        if only.is_some_and(|placement| placement != entry.get().attempt.placement) {
            return;
        }
        let RunningAttempt { attempt, stop } = entry.remove();
        let was_stopping = stop.is_some();
        let incident = incident.filter(|_| !was_stopping);
        let Stop { cause, eviction } = stop.map_or(ending.into(), |stop| *stop);
        let (number, placement) = (attempt.attempt, attempt.placement);
        let end =
            AttemptEnd { task, attempt: number, placement, cause, incident, was_stopping, removed };
        let disposition = self.life.release(end);
        effects.changes.push(Change::Released(Arc::clone(&attempt.allocation)));
        if disposition == Disposition::Requeued {
            let tasks = (Arc::clone(&attempt.shape), task.0..task.0 + 1);
            match self.life.delay_after(end) {
                Duration::ZERO => self.offer(tasks, effects),
                delay => effects.changes.push(Change::Delayed(tasks, effects.now + delay)),
            }
            effects.changes.push(Change::Retry(attempt.retry(eviction.as_deref())));
        } else {
            self.forget_member(task);
        }
        effects.decisions.push(DecisionKind::Released {
            allocation: Arc::clone(&attempt.allocation),
            placement,
            cause,
            disposition,
            exit_code,
            observed,
            incident,
            eviction,
        });
        effects.released.push((attempt, cause));
    }

    fn end_if_done(&mut self, now: Time, effects: &mut Effects) {
        // An app with no tasks must not succeed before its dependencies hold, since others may await it.
        let status = self.life.status();
        if !self.is_eligible && status.total() == 0 && !status.has_given_up() {
            return;
        }
        effects.outcome = self.life.end_if_done();
        if effects.outcome.is_some() {
            effects.changes.push(Change::Left { ran_for: self.life.status().run_length(now) });
        }
    }
}
