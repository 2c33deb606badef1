//! Follows the scheduler's records, and gathers the rows that they add or change.

use std::collections::BTreeMap;
use std::sync::Arc;

use allotter_actors::model::{
    App, AppId, AppOutcome, AppTerms, Availability, Cause, DependencyState, EarlierTask, Eviction,
    Incident, NodeRequest, ResourceId, Seq, TaskGroup, TaskId, Time, Usage,
};
use allotter_actors::recovery::{Placement, Record};
use rustc_hash::FxHashMap;

use super::amounts::Amounts;
use super::database::nanos;
use super::progress::Counts;
use super::samples::{Sampled, Samples};
use crate::spec::Catalog;

/// One attempt of a task.
#[derive(Debug)]
pub(super) struct Run {
    pub placement: Seq,
    pub attempt: u32,
    pub node: Arc<str>,
    pub amounts: Arc<Amounts>,
    pub opportunistic: bool,
    pub started_at: i64,
    /// Most runs have none of these, and a million may be running.
    pub details: Option<Box<RunDetails>>,
    /// Whether it is listed among the changes.
    is_changed: bool,
}

#[derive(Debug, Default)]
pub(super) struct RunDetails {
    pub promoted_at: Option<i64>,
    pub stopping_at: Option<i64>,
    pub eviction: Option<Arc<Eviction>>,
    pub sampled: Sampled,
}

#[derive(Debug)]
pub(super) struct End {
    pub at: i64,
    pub cause: Cause,
    pub exit_code: Option<i32>,
    pub peak: Option<Usage>,
    pub incident: Option<Incident>,
}

pub(super) type TaskKey = (AppId, TaskId);

#[derive(Debug, Default)]
pub(super) struct AppChange {
    pub accepted: Option<(Arc<App>, i64)>,
    pub groups: Vec<NewGroup>,
    /// The position of each dependency that is awaited, with its app. They come in the app's own batch.
    pub awaited: Vec<(u32, AppId)>,
    /// When it was suspended (true) or resumed.
    pub suspensions: Vec<(i64, bool)>,
    /// The latest, if the app has been updated.
    pub terms: Option<Box<AppTerms>>,
    pub closed_at: Option<i64>,
    pub cancelled_at: Option<i64>,
    pub ended: Option<(i64, AppOutcome)>,
}

#[derive(Debug)]
pub(super) struct NewGroup {
    pub first_task: u32,
    /// `None` for a group of the app's request.
    pub added_at: Option<i64>,
    pub amounts: Arc<Amounts>,
    pub group: TaskGroup,
}

#[derive(Debug)]
pub(super) enum NodeChange {
    Changed { node: Box<NodeRequest>, capacity: Amounts, availability: Arc<Availability> },
    Removed(Arc<str>),
}

/// What has yet to be written.
#[derive(Debug, Default)]
pub(super) struct Changes {
    pub apps: BTreeMap<AppId, AppChange>,
    pub ended: Vec<(TaskKey, Run, End)>,
    pub nodes: Vec<(i64, NodeChange)>,
    /// Tasks whose present run has started or changed. Some have ended since.
    running: Vec<TaskKey>,
    records: usize,
}

#[derive(Debug, Default)]
struct LiveApp {
    /// Each request, with the first task that has it.
    requests: Vec<(u32, Arc<Amounts>)>,
    tasks: u32,
    /// A requeue runs even the finished tasks of a gang again.
    is_gang: bool,
    /// The attempts so far of the tasks that may run again.
    attempts: FxHashMap<TaskId, u32>,
}

#[derive(Debug, Default)]
pub(super) struct Recorder {
    apps: FxHashMap<AppId, LiveApp>,
    running: FxHashMap<TaskKey, Run>,
    changes: Changes,
    pub counts: Counts,
    /// The earliest and the latest time in the records so far.
    pub first: Option<i64>,
    pub latest: i64,
    /// See [`Progress::resumed_at`](super::progress::Progress::resumed_at).
    resumed_at: i64,
}

impl Recorder {
    pub fn new(resumed_at: i64) -> Self {
        Self { resumed_at, latest: resumed_at, ..Self::default() }
    }

    pub fn changes(&self) -> &Changes {
        &self.changes
    }

    /// How many records the changes come of.
    pub fn unwritten(&self) -> usize {
        self.changes.records
    }

    pub fn has_running(&self) -> bool {
        !self.running.is_empty()
    }

    /// The runs that have started or changed, and go on.
    pub fn changed_running(&self) -> impl Iterator<Item = (TaskKey, &Run)> {
        self.changes.running.iter().filter_map(|key| Some((*key, self.running.get(key)?)))
    }

    pub fn clear_changes(&mut self) {
        for key in std::mem::take(&mut self.changes).running {
            self.running.entry(key).and_modify(|run| run.is_changed = false);
        }
    }

    /// Drops the apps and runs that had ended by the resumption. Nothing may have been written yet.
    pub fn drop_ended_before_resumption(&mut self) {
        let Changes { apps, ended, .. } = &mut self.changes;
        apps.retain(|_, app| app.ended.is_none_or(|(at, _)| at > self.resumed_at));
        ended.retain(|(_, _, end)| end.at > self.resumed_at);
    }

    /// Takes one batch, or a part of a snapshot. A record with no time of its own comes first in its
    /// step, so it gets the time of the next that has one.
    pub fn take(&mut self, records: Vec<Record>, catalog: &Catalog) {
        let mut untimed = Vec::new();
        for record in records {
            match time_of(&record) {
                Some(at) => {
                    let at = nanos(at).max(self.resumed_at);
                    self.first.get_or_insert(at);
                    // A commit's clock may be ahead of the steps that follow it.
                    if !matches!(record, Record::Clock(_)) {
                        self.latest = self.latest.max(at);
                    }
                    untimed.drain(..).for_each(|earlier| self.apply(earlier, at, catalog));
                    self.apply(record, at, catalog);
                }
                None => untimed.push(record),
            }
        }
        untimed.into_iter().for_each(|record| self.apply(record, self.latest, catalog));
    }

    /// Gives the runs that have ended their last samples.
    pub fn take_last_samples(&mut self, samples: &Samples) {
        for (_, run, _) in &mut self.changes.ended {
            if let Some(sampled) = samples.take(run.placement) {
                run.details.get_or_insert_default().sampled.add(sampled);
            }
        }
    }

    /// Gives the running tasks their samples, which takes time in proportion to them. Call it after
    /// [`Recorder::take_last_samples`]: samples of other runs that have been placed are dropped.
    pub fn take_samples(&mut self, samples: &Samples) {
        let mut sums = samples.take_all();
        if sums.is_empty() {
            return;
        }
        for (key, run) in &mut self.running {
            if let Some(sampled) = sums.remove(&run.placement) {
                self.changes.change(*key, run).sampled.add(sampled);
            }
        }
        samples.add(sums.into_iter().filter(|(placement, _)| placement.0 > self.counts.decisions));
    }

    fn apply(&mut self, record: Record, at: i64, catalog: &Catalog) {
        if let Some(Seq(seq)) = seq_of(&record) {
            self.counts.decisions = self.counts.decisions.max(seq);
        }
        self.changes.records += 1;
        match record {
            Record::Node { node, availability } => {
                let capacity = Amounts::new(&node.capacity, catalog);
                self.changes.nodes.push((at, NodeChange::Changed { node, capacity, availability }));
            }
            Record::NodeRemoved(name) => self.changes.nodes.push((at, NodeChange::Removed(name))),
            Record::App(app) => {
                self.counts.apps = self.counts.apps.max(app.id.0 + 1);
                self.apps.entry(app.id).or_default().is_gang = app.request.gang;
                for group in &app.request.groups {
                    self.add_group(app.id, group.clone(), None, catalog);
                }
                self.changes.app(app.id).accepted = Some((app.clone(), at));
            }
            Record::Tasks { app, group, .. } => self.add_group(app, *group, Some(at), catalog),
            Record::Closed(app) => self.changes.app(app).closed_at = Some(at),
            Record::Cancelled(app) => self.changes.app(app).cancelled_at = Some(at),
            Record::Dependency {
                app, position, state: DependencyState::Awaited(other), ..
            } => {
                self.changes.app(app).awaited.push((position, other));
            }
            Record::Suspended { app, suspended, .. } => {
                self.changes.app(app).suspensions.push((at, suspended));
            }
            Record::Updated { app, terms } => self.changes.app(app).terms = Some(terms),
            Record::Rerun { app, tasks, .. } => self.inherit(app, &tasks),
            Record::Ended { app, outcome, .. } => {
                self.apps.remove(&app);
                self.changes.app(app).ended = Some((at, outcome));
            }
            Record::Placed(placement) => self.start(placement, at, catalog),
            Record::Promoted { app, task, .. } => {
                if let Some(run) = self.running.get_mut(&(app, task)) {
                    self.changes.change((app, task), run).promoted_at = Some(at);
                }
            }
            Record::Stopping { app, task, eviction, .. } => {
                if let Some(run) = self.running.get_mut(&(app, task)) {
                    let details = self.changes.change((app, task), run);
                    details.stopping_at.get_or_insert(at);
                    details.eviction = details.eviction.take().or(eviction);
                }
            }
            Record::Released { app, task, cause, exit_code, observed, incident, .. } => {
                let peak = observed.map(|observed| observed.peak);
                self.end((app, task), End { at, cause, exit_code, peak, incident });
            }
            Record::EarlierAttempts { app, task, attempts, .. } => {
                let known = self.apps.entry(app).or_default().attempts.entry(task).or_default();
                *known = known.saturating_add(attempts);
            }
            Record::Counters { apps, .. } => self.counts.apps = self.counts.apps.max(apps),
            // The rest are about queues, and what the scheduler remembers.
            _ => self.changes.records -= 1,
        }
    }

    fn add_group(
        &mut self,
        app: AppId,
        group: TaskGroup,
        added_at: Option<i64>,
        catalog: &Catalog,
    ) {
        let live = self.apps.entry(app).or_default();
        let (first_task, amounts) = (live.tasks, Arc::new(Amounts::new(&group.resources, catalog)));
        live.tasks += group.count;
        if live.requests.last().is_none_or(|(_, last)| *last != amounts) {
            live.requests.push((first_task, amounts.clone()));
        }
        self.changes.app(app).groups.push(NewGroup { first_task, added_at, amounts, group });
    }

    /// A rerun's attempts count on, and its groups count only the tasks that run again.
    fn inherit(&mut self, app: AppId, tasks: &[EarlierTask]) {
        let again = tasks.iter().filter(|one| one.finished.is_none());
        self.apps
            .entry(app)
            .or_default()
            .attempts
            .extend(again.map(|one| (one.task, one.attempts)));
        let groups = &mut self.changes.app(app).groups;
        for NewGroup { first_task, group, .. } in groups.iter_mut() {
            let own = EarlierTask::among(tasks, &(*first_task..*first_task + group.count));
            group.count -= own.iter().filter(|one| one.finished.is_some()).count() as u32;
            group.min = group.min.min(group.count);
        }
        groups.retain(|new| new.group.count > 0);
    }

    fn start(
        &mut self,
        Placement { seq, app, task, node, loan, whole_node, .. }: Placement,
        at: i64,
        catalog: &Catalog,
    ) {
        let Some(live) = self.apps.get_mut(&app) else { return };
        let requests = live.requests.partition_point(|&(first, _)| first <= task.0);
        let Some((_, amounts)) = live.requests[..requests].last() else { return };
        let run = Run {
            placement: seq,
            attempt: live.attempts.remove(&task).unwrap_or(0).saturating_add(1),
            node,
            amounts: whole_node.map_or_else(
                || amounts.clone(),
                |given| Arc::new(Amounts::new(&given.with(ResourceId::SLOTS, 0), catalog)),
            ),
            opportunistic: loan.is_some(),
            started_at: at,
            details: None,
            is_changed: true,
        };
        self.running.insert((app, task), run);
        self.changes.running.push((app, task));
    }

    fn end(&mut self, key @ (app, task): TaskKey, end: End) {
        let Some(run) = self.running.remove(&key) else { return };
        let may_run_again = |live: &&mut LiveApp| live.is_gang || end.cause != Cause::Finished;
        if let Some(live) = self.apps.get_mut(&app).filter(may_run_again) {
            live.attempts.insert(task, run.attempt);
        }
        self.changes.ended.push((key, run, end));
    }
}

impl Changes {
    fn app(&mut self, app: AppId) -> &mut AppChange {
        self.apps.entry(app).or_default()
    }

    fn change<'a>(&mut self, key: TaskKey, run: &'a mut Run) -> &'a mut RunDetails {
        if !std::mem::replace(&mut run.is_changed, true) {
            self.running.push(key);
            self.records += 1;
        }
        run.details.get_or_insert_default()
    }
}

fn time_of(record: &Record) -> Option<Time> {
    match record {
        Record::App(app) => Some(app.submitted_at),
        Record::Placed(placement) => Some(placement.at),
        Record::Tasks { at, .. }
        | Record::Suspended { at, .. }
        | Record::TaskRequeued { at, .. }
        | Record::Dependency { at, .. }
        | Record::Ended { at, .. }
        | Record::Promoted { at, .. }
        | Record::Stopping { at, .. }
        | Record::Released { at, .. }
        | Record::Clock(at) => Some(*at),
        _ => None,
    }
}

fn seq_of(record: &Record) -> Option<Seq> {
    match record {
        Record::Placed(placement) => Some(placement.seq),
        Record::Promoted { seq, .. }
        | Record::Stopping { seq, .. }
        | Record::Released { seq, .. }
        | Record::Counters { decisions: seq, .. } => Some(*seq),
        _ => None,
    }
}
