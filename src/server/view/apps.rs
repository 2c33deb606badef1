//! The apps that the scheduler remembers, oldest first, with their counts.

use std::collections::BTreeMap;
use std::sync::Arc;

use allotter_actors::model::{
    AcceptedGroup, Allocation, App, AppId, AppNames, AppOutcome, Cause, DependencyState,
    Disposition, EarlierTask, Incident, Node, Resources, Seq, TaskId, Time, Usage,
};
use rustc_hash::FxHashMap;

use super::Page;
use super::app_summary::AppSummary;
use super::attempts::{Attempt, AttemptEnd, Attempts};
use super::evictions::{Evicted, Evictions};
use super::listing::ListedRange;
use super::restarts::{Restart, Restarts};
use super::tasks::{LastRun, Measures, Progress, TaskSummary, Tasks};

#[derive(Debug)]
pub struct AppEntry {
    summary: AppSummary,
    tasks: Tasks,
    evictions: Evictions,
    restarts: Restarts,
    attempts: Attempts,
    /// By position in the app's `after`.
    dependencies: BTreeMap<u32, DependencyProgress>,
}

#[derive(Clone, Copy, Debug)]
pub struct DependencyProgress {
    pub state: DependencyState,
    /// The other app, if it ever had to be awaited.
    pub awaited: Option<AppId>,
}

impl AppEntry {
    pub fn summary(&self) -> &AppSummary {
        &self.summary
    }

    pub fn task(&self, task: TaskId) -> Option<TaskSummary> {
        self.tasks.get(task, self.summary.status.has_given_up())
    }

    /// The latest, oldest first.
    pub fn evictions(&self) -> Vec<Evicted> {
        self.evictions.iter().cloned().collect()
    }

    /// The latest, oldest first.
    pub fn restarts(&self) -> Vec<Restart> {
        self.restarts.to_vec()
    }

    pub fn dependency(&self, position: u32) -> Option<DependencyProgress> {
        self.dependencies.get(&position).copied()
    }

    /// The task's latest attempts, oldest first.
    pub fn attempts(&self, task: TaskId) -> Vec<Attempt> {
        let mut attempts: Vec<_> = self.attempts.of(task).cloned().collect();
        let kept = attempts.last().map_or(0, |attempt| attempt.number);
        attempts.extend(self.last_attempt(task).filter(|last| last.number > kept));
        attempts
    }

    /// `None` while the task waits.
    fn last_attempt(&self, task: TaskId) -> Option<Attempt> {
        let task = self.task(task)?;
        let number = task.starts;
        if let Progress::Placed { node, since, .. } = &task.progress {
            return Some(Attempt { number, node: node.name.clone(), since: *since, end: None });
        }
        let LastRun { node, cause, exit_code, since, until, measures } =
            self.tasks.last_run(&task)?;
        let incident = measures.ran_out_of_memory.then_some(Incident::OutOfMemory);
        let end = Some(AttemptEnd { at: until, cause, exit_code, incident });
        Some(Attempt { number, node: node.name.clone(), since, end })
    }

    /// Before the release of the task.
    pub(super) fn keep_attempt(&mut self, task: TaskId, end: AttemptEnd) {
        if let Some(running) = self.last_attempt(task) {
            self.attempts.keep(task, Attempt { end: Some(end), ..running });
        }
    }

    /// Before a task that has ended waits again.
    fn keep_last_attempt(&mut self, task: TaskId) {
        if let Some(ended) = self.last_attempt(task) {
            self.attempts.keep(task, ended);
        }
    }

    pub fn group(&self, task: TaskId) -> Option<&AcceptedGroup> {
        self.tasks.group(task)
    }

    pub fn tasks(&self, from: u64, limit: usize) -> Page<TaskSummary> {
        let from = u32::try_from(from).unwrap_or(u32::MAX);
        let keyed = |number: u32| Some((u64::from(number), self.task(TaskId(number))?));
        Page::take((from..self.summary.status.total()).filter_map(keyed), limit)
    }

    /// The task, with those of its group that follow it, as far as none has ever been placed or dropped.
    pub(super) fn range_at(&self, task: TaskId) -> Option<ListedRange> {
        let (first, count) = (self.task(task)?, self.tasks.untouched_from(task).max(1));
        Some(ListedRange { last_run: self.tasks.last_run(&first), first, count })
    }

    /// What a rerun takes over of the tasks, with the finished ones as such if it is to leave those out.
    pub fn earlier_tasks(&self, keeps_finished: bool) -> Vec<EarlierTask> {
        self.tasks.as_earlier(keeps_finished)
    }

    /// The node and the placement of each running task that has a command, or of `only` that task.
    pub fn running_commands(&self, only: Option<TaskId>) -> Vec<(Arc<Node>, Seq)> {
        self.tasks.running_commands(only)
    }

    /// The requests of its tasks that wait.
    pub fn pending(&self) -> Resources {
        if self.summary.waiting() == 0 { Resources::ZERO } else { self.tasks.pending() }
    }

    pub(super) fn maybe_waiting(&self, from: u32) -> impl Iterator<Item = TaskId> {
        self.tasks.maybe_waiting(from)
    }

    pub(super) fn add_tasks(&mut self, group: AcceptedGroup, at: Time) {
        self.summary.status.add_tasks(group.tasks.len() as u32);
        self.tasks.add(group, at);
    }

    pub(super) fn drop_task(&mut self, task: TaskId) {
        self.summary.status.drop_waiting_task();
        self.tasks.set(task, Progress::Dropped);
    }

    pub(super) fn set_app(&mut self, app: Arc<App>) {
        self.summary.app = app;
    }

    fn inherit(&mut self, earlier: &[EarlierTask]) {
        for _ in earlier.iter().filter(|one| one.finished.is_some()) {
            self.summary.status.keep_finished_task();
        }
        self.tasks.inherit(earlier, &self.summary.app.request.partition);
    }

    pub(super) fn close(&mut self) {
        self.summary.status.close();
    }

    pub(super) fn cancel(&mut self) {
        self.summary.status.cancel();
    }

    pub(super) fn suspend(&mut self, suspended: bool) {
        self.summary.is_suspended = suspended;
    }

    pub(super) fn note_dependency(&mut self, position: u32, state: DependencyState) {
        let awaited = match state {
            DependencyState::Awaited(other) => Some(other),
            _ => self.dependency(position).and_then(|known| known.awaited),
        };
        self.dependencies.insert(position, DependencyProgress { state, awaited });
        if let DependencyState::Broken(outcome) = state {
            self.summary.broken_dependency = Some((position, outcome));
        }
    }

    pub(super) fn fail(&mut self) {
        self.summary.status.fail();
    }

    pub(super) fn stop_failing(&mut self) {
        self.summary.status.stop_failing();
    }

    pub(super) fn requeue_ended(
        &mut self,
        task: TaskId,
        was: Disposition,
        incident: Option<Incident>,
        at: Time,
    ) {
        self.summary.status.requeue_ended_task(was);
        if let Some(Progress::Ended { cause, .. }) = self.task(task).map(|task| task.progress) {
            self.summary.requeued += 1;
            self.summary.timed_out -= u32::from(cause == Cause::TimeLimit);
            self.summary.out_of_memory -= u32::from(incident == Some(Incident::OutOfMemory));
        }
        self.keep_last_attempt(task);
        self.tasks.requeue(task, at);
    }

    pub(super) fn end(&mut self, at: Time, outcome: AppOutcome) {
        self.summary.status.end(outcome);
        self.summary.ended_at = Some(at);
    }

    /// Returns when the task became ready.
    pub(super) fn place(&mut self, allocation: &Allocation, placement: Seq, at: Time) -> Time {
        self.summary.status.start_task(at);
        self.summary.last_placed = Some(placement);
        if allocation.is_opportunistic() {
            self.summary.opportunistic += 1;
            self.summary.last_lent = Some(placement);
        }
        allocation.shape.demand.add_to(&mut self.summary.used);
        self.tasks.place(allocation, placement, at)
    }

    pub(super) fn promote(&mut self, task: TaskId, seq: Seq) {
        self.summary.opportunistic -= 1;
        self.summary.last_promoted = Some(seq);
        self.tasks.promote(task);
    }

    /// Before the release of a task that has ended. Its earlier attempts do not outlast a snapshot.
    pub(super) fn count_peak(
        &mut self,
        allocation: &Allocation,
        peak: Usage,
        cause: Cause,
        at: Time,
    ) {
        if let Some(since) = self.tasks.running_since(allocation.task) {
            let requested = Usage::of(allocation.shape.demand.resources());
            self.summary.peaks.count(requested, peak, at.since(since), cause);
        }
    }

    pub(super) fn count_earlier_attempts(
        &mut self,
        attempts: u32,
        evicted: u32,
        failed: u32,
        requeued: u32,
    ) {
        self.summary.requeued += u64::from(requeued);
        self.summary.retried += u64::from(failed);
        self.summary.evicted += u64::from(evicted);
        self.summary.restarted += u64::from(
            attempts.saturating_sub(evicted).saturating_sub(failed).saturating_sub(requeued),
        );
    }

    pub(super) fn stop(&mut self, task: TaskId, cause: Cause) {
        self.tasks.stop(task, cause);
    }

    pub(super) fn evict(&mut self, evicted: Evicted) {
        self.summary.evicted += 1;
        self.evictions.push(evicted);
        self.summary.last_eviction =
            self.evictions.iter().rfind(|evicted| !evicted.follows_another()).cloned();
    }

    pub(super) fn restart(&mut self, restart: Restart) {
        self.summary.restarted += 1;
        self.restarts.push(restart);
    }

    pub(super) fn measure(&mut self, task: TaskId, measures: Measures) {
        self.tasks.measure(task, measures);
    }

    pub(super) fn count_out_of_memory(&mut self) {
        self.summary.out_of_memory += 1;
    }

    pub(super) fn release(
        &mut self,
        allocation: &Allocation,
        placement: Seq,
        cause: Cause,
        disposition: Disposition,
        exit_code: Option<i32>,
        at: Time,
    ) {
        self.summary.status.release_task(disposition);
        self.summary.opportunistic -= u32::from(allocation.is_opportunistic());
        let waits_again = disposition == Disposition::Requeued;
        self.summary.timed_out += u32::from(cause == Cause::TimeLimit && !waits_again);
        self.summary.requeued += u64::from(cause == Cause::Requeued && waits_again);
        self.summary.retried +=
            u64::from(matches!(cause, Cause::Failed | Cause::TimeLimit) && waits_again);
        allocation.shape.demand.take_from(&mut self.summary.used);
        let since = self.tasks.running_since(allocation.task).unwrap_or(at);
        let progress = match disposition {
            Disposition::Requeued => Progress::Waiting { since: at },
            Disposition::Dropped => {
                let (node, measures) = (allocation.node.clone(), Measures::default());
                let run = LastRun { node, cause, exit_code, since, until: at, measures };
                self.tasks.keep_dropped_run(allocation.task, run);
                Progress::Dropped
            }
            Disposition::Ended(outcome) => Progress::Ended {
                node: allocation.node.clone(),
                placement,
                cause,
                outcome,
                exit_code,
                since,
                until: at,
            },
        };
        self.tasks.set(allocation.task, progress);
    }
}

#[derive(Debug, Default)]
pub struct Apps {
    by_id: BTreeMap<AppId, Box<AppEntry>>,
    /// The newest app of each name.
    by_name: AppNames<AppId>,
    by_number: FxHashMap<u64, AppId>,
    running: u64,
    /// The app that this batch forgot last, whose attempts pass to a rerun that follows.
    forgotten: Option<Box<AppEntry>>,
}

impl Apps {
    pub fn get(&self, id: AppId) -> Option<&AppEntry> {
        self.by_id.get(&id).map(Box::as_ref)
    }

    pub fn named(&self, name: &str) -> Option<&AppEntry> {
        self.get(self.by_name.newest(name)?)
    }

    /// See [`AppNames::for_user`].
    pub fn named_by(&self, name: &str, user: &str) -> Option<&AppEntry> {
        self.get(self.by_name.for_user(name, user)?)
    }

    pub fn numbered(&self, number: u64) -> Option<&AppEntry> {
        self.get(*self.by_number.get(&number)?)
    }

    /// The `wanted` ones among the next `limit` apps.
    pub fn page(
        &self,
        from: u64,
        limit: usize,
        wanted: impl Fn(&AppSummary) -> bool,
    ) -> Page<AppSummary> {
        let apps = self.by_id.range(AppId(from)..);
        let Page { items, next } = Page::take(apps.map(|(id, app)| (id.0, &app.summary)), limit);
        Page { items: items.into_iter().filter(|app| wanted(app)).cloned().collect(), next }
    }

    pub(super) fn starting_at(&self, from: AppId) -> impl Iterator<Item = &AppEntry> {
        self.by_id.range(from..).map(|(_, entry)| &**entry)
    }

    /// How many apps have a task that holds resources.
    pub(super) fn running(&self) -> u64 {
        self.running
    }

    pub(super) fn accept(&mut self, app: Arc<App>) {
        self.by_name
            .insert(&app, app.id, |older| &self.by_id[&older].summary.app.request.owner.user);
        self.by_number.insert(app.number, app.id);
        let (id, summary) = (app.id, AppSummary::new(app));
        let (tasks, evictions, restarts, attempts, dependencies) = Default::default();
        self.by_id.insert(
            id,
            Box::new(AppEntry { summary, tasks, evictions, restarts, attempts, dependencies }),
        );
    }

    pub(super) fn update(&mut self, id: AppId, change: impl FnOnce(&mut AppEntry)) {
        if let Some(entry) = self.by_id.get_mut(&id) {
            self.running -= u64::from(entry.summary.status.running() > 0);
            change(entry);
            self.running += u64::from(entry.summary.status.running() > 0);
        }
    }

    pub(super) fn rerun(&mut self, app: AppId, earlier: AppId, tasks: &[EarlierTask]) {
        let before = self.forgotten.take().filter(|entry| entry.summary.app.id == earlier);
        self.update(app, |entry| {
            entry.inherit(tasks);
            if let Some(mut before) = before {
                for task in tasks.iter().filter(|task| task.finished.is_none()) {
                    before.keep_last_attempt(task.task);
                }
                entry.attempts = before.attempts;
            }
        });
    }

    pub(super) fn end_batch(&mut self) {
        self.forgotten = None;
    }

    pub(super) fn forget(&mut self, app: &App) {
        self.forgotten = self.by_id.remove(&app.id);
        let gone = self.forgotten.as_ref();
        self.running -= u64::from(gone.is_some_and(|entry| entry.summary.status.running() > 0));
        if self.by_number.get(&app.number) == Some(&app.id) {
            self.by_number.remove(&app.number);
        }
        self.by_name.remove(app, app.id);
    }
}
