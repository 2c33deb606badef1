//! The cluster as its events describe it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::*;

use crate::eligibility::{Eligibility, Tasks, is_failure};
use crate::fit::Cluster;
use crate::loans;
use crate::past::Past;
use crate::terms::{self, Terms};

pub type Checked<T = ()> = Result<T, String>;

/// The exit code of reports that come after their run has been released.
const LATE: Option<i32> = Some(99);

pub fn require(holds: bool, fault: &str) -> Checked {
    if holds { Ok(()) } else { Err(fault.to_owned()) }
}

fn tasks_of(app: AppId) -> RangeInclusive<(AppId, TaskId)> {
    (app, TaskId(0))..=(app, TaskId(u32::MAX))
}

#[derive(Clone, Default)]
pub struct Mirror {
    pub now: Time,
    pub queues: BTreeMap<(Arc<str>, QueuePath), Arc<QueueConfig>>,
    pub nodes: BTreeMap<Arc<str>, MirrorNode>,
    pub running: BTreeMap<(AppId, TaskId), Run>,
    /// The gangs that lost a member in this instant.
    pub broken: BTreeSet<Arc<str>>,
    /// Late reports, for the attempts that are over.
    pub past: Vec<TaskEnd>,
    pub past_use: Past,
    pub eligibility: Eligibility,
    pub terms: Terms,
    /// The tasks that this step has promoted, in order and as they were before.
    pub promoted: Vec<Arc<Allocation>>,
    /// What became of the task of each released attempt, by placement.
    pub dispositions: BTreeMap<Seq, Disposition>,
    /// The placements of the attempts whose ends a requeue has undone.
    pub undone: BTreeSet<Seq>,
    /// The placements of the attempts that a requeue has told to stop.
    requeued: BTreeSet<Seq>,
    last_runs: BTreeMap<(AppId, TaskId), Run>,
    waiting: BTreeMap<(AppId, TaskId), (Arc<App>, Arc<Shape>)>,
    finished: BTreeSet<(AppId, TaskId)>,
    cancelled: BTreeSet<AppId>,
    starts: BTreeMap<(AppId, TaskId), u32>,
    /// The part of `starts` that a rerun took over.
    inherited: BTreeMap<(AppId, TaskId), u32>,
    last: Seq,
}

#[derive(Clone)]
pub struct MirrorNode {
    pub node: Arc<Node>,
    pub capacity: Resources,
    pub availability: Arc<Availability>,
}

impl MirrorNode {
    pub fn is_drained(&self) -> bool {
        self.availability.drain.is_some() || self.availability.failed_check.is_some()
    }

    /// Whether a maintenance window falls in a stay of this length, or of any.
    pub fn has_window_in(&self, from: Time, length: Option<Duration>) -> bool {
        let until = length.map_or(Time::NEVER, |length| from + length);
        self.availability.windows.iter().any(|window| from < window.until && window.from < until)
    }

    /// The shape of an exclusive task here, if the node is large enough, and of the size that the task has been given.
    pub fn whole(&self, shape: &Arc<Shape>) -> Option<Arc<Shape>> {
        let whole = shape.on_whole_node(&self.capacity, ResourceSet::EMPTY.with(ResourceId::GPU));
        let is_large_enough = shape.demand.amounts().all(|(r, amount)| amount <= self.capacity[r]);
        (is_large_enough && (!shape.demand.is_whole_node() || shape.demand == whole.demand))
            .then_some(whole)
    }
}

#[derive(Clone)]
pub struct Run {
    pub task: Arc<Allocation>,
    pub placement: Seq,
    pub since: Time,
    pub stopping: bool,
}

impl Run {
    pub fn end(&self, outcome: Outcome) -> TaskEnd {
        let (app, task) = (self.task.app.name().clone(), self.task.task);
        TaskEnd {
            app,
            task,
            placement: Some(self.placement),
            outcome,
            exit_code: None,
            observed: None,
        }
    }
}

/// One task, or a gang's minimum.
pub struct Request {
    pub app: Arc<App>,
    pub tasks: Vec<(TaskId, Arc<Shape>)>,
}

impl Mirror {
    pub fn advance(&mut self, now: Time) {
        if self.now < now {
            (self.past_use, self.now) = (Past::at(self, now), now);
        }
    }

    pub fn is_fair(&self, app: &App) -> bool {
        self.path(app).find_map(|queue| queue.order) == Some(AppOrder::Fair)
    }

    pub fn apply(&mut self, event: Event) -> Checked {
        self.eligibility.apply(&event)?;
        match event {
            Event::Decision(Decision { seq, kind, .. }) => {
                self.last = seq;
                self.decide(kind)?;
            }
            Event::TasksAdded { app, group, .. } => {
                let entry = |task| ((app.id, TaskId(task)), (app.clone(), group.shape.clone()));
                self.waiting.extend(group.tasks.clone().map(entry));
            }
            Event::AppAccepted(app) => {
                terms::check_entry(self, &app)?;
                self.terms.live.insert(app.id, app);
            }
            Event::AppUpdated(app) => self.update(app)?,
            Event::AppRerun { app, earlier, tasks } => self.rerun(&app, earlier, &tasks)?,
            Event::AppForgotten(app) => drop(self.terms.ended.remove(&app.id)),
            Event::TaskCancelled { app, task } => {
                let key = (app.id, task);
                let is_there =
                    self.waiting.remove(&key).is_some() || self.running.contains_key(&key);
                require(is_there, "cancelled a task that had ended")?;
                self.terms.cancelled_tasks.insert(key);
                self.terms.counts.cancelled_tasks += 1;
            }
            Event::TaskRequeued { app, task, was, .. } => self.requeue_ended(app, task, was)?,
            Event::AppCancelled(app) => {
                self.waiting.retain(|&(other, _), _| other != app.id);
                self.cancelled.insert(app.id);
            }
            Event::AppEnded { app, outcome, .. } => {
                let gave_up = app.request.gang && outcome == AppOutcome::Failed;
                self.waiting.retain(|&(other, _), _| other != app.id || !gave_up);
                let mut tasks = self.waiting.keys().chain(self.running.keys());
                require(tasks.all(|&(other, _)| other != app.id), "an app ended before its tasks")?;
                let is_whole = self.terms.cancelled_tasks.iter().all(|key| key.0 != app.id);
                require(is_whole || outcome != AppOutcome::Finished, "finished without a task")?;
                self.terms.live.remove(&app.id);
                self.terms.ended.insert(app.id, app);
            }
            Event::NodeChanged { node, capacity, availability } => {
                self.nodes.insert(
                    node.name.clone(),
                    MirrorNode { node, capacity: *capacity, availability },
                );
            }
            Event::Reloaded(config) => self.past_use.configure(config),
            Event::NodeRemoved(node) => drop(self.nodes.remove(&node.name)),
            Event::QueueConfigured { partition, config, .. } => {
                self.queues.insert((partition, config.path.clone()), config);
            }
            Event::QueueRemoved { partition, queue } => {
                drop(self.queues.remove(&(partition, queue)))
            }
            _ => {}
        }
        Ok(())
    }

    /// Call it when a step's round begins, and when the step has ended.
    pub fn refresh_eligibility(&mut self) -> Checked {
        self.eligibility.bind()?;
        let apps = self.eligibility.live_apps().filter(|app| self.eligibility.has_rules(app.id));
        for app in apps.cloned().collect::<Vec<_>>() {
            let waiting = self.waiting_of(&app).collect();
            let (running, missing) = (self.runs_of(&app).count(), self.missing(&app));
            self.eligibility.refresh(&app, Tasks { waiting, running, missing }, self.now)?;
        }
        Ok(())
    }

    pub fn waiting_of(&self, app: &App) -> impl Iterator<Item = TaskId> + use<'_> {
        let own = self.waiting.range((app.id, TaskId(0))..=(app.id, TaskId(u32::MAX)));
        own.map(|(&(_, task), _)| task)
    }

    fn update(&mut self, app: Arc<App>) -> Checked {
        let old = self.terms.live.insert(app.id, app.clone()).ok_or("updated no app")?;
        terms::check_update(self, &old, &app)?;
        self.terms.counts.moves += usize::from(old.queue != app.queue);
        let is_running = self.runs_of(&app).next().is_some();
        self.terms.counts.while_running += usize::from(is_running);
        for (_, (own, shape)) in self.waiting.range_mut(tasks_of(app.id)) {
            (*own, *shape) = (app.clone(), terms::in_leaf(shape, &app.queue));
        }
        for (_, run) in self.running.range_mut(tasks_of(app.id)) {
            run.task = Arc::new(Allocation { app: app.clone(), ..Allocation::clone(&run.task) });
        }
        Ok(())
    }

    fn requeue_ended(&mut self, app: Arc<App>, task: TaskId, was: Disposition) -> Checked {
        let key = (app.id, task);
        let run = self.last_runs.get(&key).ok_or("requeued a task that never ran")?;
        require(self.dispositions[&run.placement] == was, "requeued after another end")?;
        require(self.undone.insert(run.placement), "undid an end twice")?;
        let has_failed = was == Disposition::Ended(TaskOutcome::Failed);
        require(has_failed || app.request.gang, "requeued a task that is over")?;
        let is_cancelled =
            self.cancelled.contains(&app.id) || self.terms.cancelled_tasks.contains(&key);
        require(!is_cancelled, "a requeue undid a cancellation")?;
        self.finished.remove(&key);
        self.waiting.insert(key, (app, run.task.shape.as_asked().clone()));
        self.terms.counts.requeued_after_their_end += 1;
        Ok(())
    }

    fn rerun(&mut self, app: &App, earlier: AppId, tasks: &[EarlierTask]) -> Checked {
        self.terms.counts.reruns += 1;
        for EarlierTask { task, attempts, .. } in self.earlier_tasks(earlier, false) {
            self.starts.insert((app.id, task), attempts);
        }
        for kept in tasks.iter().filter(|one| one.finished.is_some()) {
            let may_stay = self.finished.contains(&(earlier, kept.task)) && !app.request.gang;
            require(may_stay, "a rerun left out a task that it needs")?;
            self.waiting.remove(&(app.id, kept.task));
            self.finished.insert((app.id, kept.task));
        }
        self.inherited.extend(self.starts.range(tasks_of(app.id)).map(|(&key, &n)| (key, n)));
        Ok(())
    }

    /// As a server's read model gives them to a rerun.
    pub fn earlier_tasks(&self, app: AppId, keeps_finished: bool) -> Vec<EarlierTask> {
        let (placement, since, until) = Default::default();
        let run = FinishedRun { node: "n0".into(), placement, exit_code: None, since, until };
        let earlier = |(key, &attempts): (&(AppId, TaskId), &u32)| {
            let finished = (keeps_finished && self.finished.contains(key)).then(|| run.clone());
            EarlierTask { task: key.1, attempts, finished }
        };
        self.starts.range(tasks_of(app)).map(earlier).collect()
    }

    pub fn has_started(&self, app: AppId) -> bool {
        self.starts
            .range(tasks_of(app))
            .any(|(key, starts)| self.inherited.get(key) != Some(starts))
    }

    fn decide(&mut self, decision: DecisionKind) -> Checked {
        match decision {
            DecisionKind::Placed(task) => {
                let key = (task.app.id, task.task);
                require(self.waiting.remove(&key).is_some(), "placed a task that did not wait")?;
                self.eligibility.start(&task)?;
                let terms = AppTerms::of(&self.terms.live[&key.0]);
                require(AppTerms::of(&task.app) == terms, "placed under the app's old terms")?;
                let starts = self.starts.entry(key).or_default();
                *starts += 1;
                require(task.attempt == *starts, "an attempt has the wrong number")?;
                task.is_opportunistic().then(|| loans::check_loan(self, &task)).transpose()?;
                self.cluster().with_loans().check_placement(&task)?;
                self.running.insert(
                    key,
                    Run { task, placement: self.last, since: self.now, stopping: false },
                );
            }
            DecisionKind::Promoted(task) => {
                require(self.cluster().fits_on_its_node(&task), "promoted without resources")?;
                let run =
                    self.running.get_mut(&(task.app.id, task.task)).ok_or("promoted no run")?;
                let before = std::mem::replace(&mut run.task, task);
                require(
                    before.is_opportunistic() && !run.stopping,
                    "promoted a task that was no loan",
                )?;
                self.promoted.push(before);
            }
            DecisionKind::Stopping { allocation: task, cause, eviction, .. } => {
                let run =
                    self.running.get_mut(&(task.app.id, task.task)).ok_or("stopped no run")?;
                let is_first = !std::mem::replace(&mut run.stopping, true);
                if cause == Cause::Requeued {
                    require(self.requeued.insert(run.placement), "requeued a run twice")?;
                    require(task.app.request.retry.rerun, "requeued without rerun")?;
                    self.terms.counts.requeued_runs += 1;
                } else {
                    require(is_first, "stopped a task twice")?;
                }
                require(eviction.is_some() == (cause == Cause::Evicted), "evicted for nobody")?;
                eviction.map(|reason| loans::check_eviction(&task, &reason)).transpose()?;
                let limit = task.app.request.time_limit;
                let overran = limit.is_some_and(|limit| run.since + limit <= self.now);
                require(overran || cause != Cause::TimeLimit, "stopped before its time limit")?;
                self.broken.extend(task.app.request.gang.then(|| task.app.name().clone()));
            }
            DecisionKind::Released {
                allocation: task,
                placement,
                cause,
                disposition,
                exit_code,
                ..
            } => {
                let key = (task.app.id, task.task);
                let run = self.running.remove(&key).ok_or("released a task that did not run")?;
                require(exit_code != LATE, "a late report ended a later run")?;
                self.past.push(TaskEnd { exit_code: LATE, ..run.end(Outcome::Failed) });
                self.finished.extend((cause == Cause::Finished).then_some(key));
                self.dispositions.insert(placement, disposition);
                self.last_runs.insert(key, run.clone());
                let was_requeued = self.requeued.remove(&placement);
                require(was_requeued == (cause == Cause::Requeued), "a requeue was lost")?;
                let may_run_again = self.eligibility.release(&task, cause, self.now);
                let waits_again = may_run_again && !self.cancelled.contains(&task.app.id);
                let is_ruled_out = waits_again && self.terms.cancelled_tasks.contains(&key);
                if is_ruled_out && disposition == Disposition::Ended(TaskOutcome::Cancelled) {
                    return Ok(());
                }
                let waits_again = waits_again && !is_ruled_out;
                let otherwise = match cause {
                    Cause::Finished => Disposition::Ended(TaskOutcome::Finished),
                    Cause::Cancelled => Disposition::Ended(TaskOutcome::Cancelled),
                    _ if may_run_again && !is_failure(&task.app, cause) => Disposition::Dropped,
                    _ => Disposition::Ended(TaskOutcome::Failed),
                };
                // A gang that fails gives up its tasks too, which its end then shows.
                let may_give_up = !waits_again || task.app.request.gang;
                require(
                    waits_again && disposition == Disposition::Requeued
                        || may_give_up && disposition == otherwise,
                    "the wrong disposition",
                )?;
                if waits_again {
                    self.waiting.insert(key, (run.task.app.clone(), task.shape.as_asked().clone()));
                }
            }
            _ => {}
        }
        Ok(())
    }

    pub fn cluster(&self) -> Cluster<'_> {
        Cluster::new(self, self.running.values().map(|run| run.task.clone()).collect())
    }

    /// The app's leaf and its ancestors, from the leaf up.
    pub fn path(&self, app: &App) -> impl Iterator<Item = &QueueConfig> + use<'_> {
        let partition = app.request.partition.clone();
        let paths = std::iter::successors(Some(app.queue.clone()), QueuePath::parent);
        paths.map(move |path| &*self.queues[&(partition.clone(), path)])
    }

    /// Whether the queue or its nearest ancestor that says has `share_priorities`.
    pub fn shares_priorities(&self, partition: &Arc<str>, queue: &QueuePath) -> bool {
        let mut paths = std::iter::successors(Some(queue.clone()), QueuePath::parent);
        paths.find_map(|path| self.queues[&(partition.clone(), path)].share_priorities)
            == Some(true)
    }

    /// The highest queue that the app's leaf shares priorities with, or else the leaf.
    pub fn priority_scope(&self, app: &App) -> QueuePath {
        let paths = self.path(app).map(|queue| &queue.path);
        let sharing = paths.take_while(|path| self.shares_priorities(&app.request.partition, path));
        sharing.last().unwrap_or(&app.queue).clone()
    }

    /// The eligible requests, by app and then by task.
    pub fn requests(&self) -> Vec<Request> {
        let offered =
            self.waiting.iter().filter(|(key, _)| self.eligibility.is_offered(key.0, key.1));
        let waiting: Vec<_> = offered.collect();
        let mut requests = Vec::new();
        for tasks in waiting.chunk_by(|a, b| a.0.0 == b.0.0) {
            let app = &tasks[0].1.0;
            let tasks = || tasks.iter().map(|&(&(_, task), (_, shape))| (task, shape.clone()));
            let missing = self.missing(app);
            if missing.iter().all(|(_, count)| *count == 0) {
                requests
                    .extend(tasks().map(|task| Request { app: app.clone(), tasks: vec![task] }));
            } else if self.runs_of(app).next().is_none() {
                let lowest = |(group, count): (std::ops::Range<u32>, usize)| {
                    tasks().filter(move |(task, _)| group.contains(&task.0)).take(count)
                };
                let tasks = missing.into_iter().flat_map(lowest).collect();
                requests.push(Request { app: app.clone(), tasks });
            }
        }
        requests
    }

    /// As [`Mirror::requests`], with an exclusive one once for each mix of the nodes' sizes that it could be charged for.
    pub fn sized_requests(&self) -> Vec<Request> {
        let mixes = |Request { app, tasks }: Request| {
            let mut mixes = vec![Vec::new()];
            for (task, shape) in tasks {
                let nodes =
                    self.nodes.values().filter(|node| node.node.partition == app.request.partition);
                let mut sizes: Vec<Arc<Shape>> = Vec::new();
                for size in
                    nodes.filter_map(
                        |node| if app.request.exclusive { node.whole(&shape) } else { None },
                    )
                {
                    if sizes.iter().all(|known| known.demand != size.demand) {
                        sizes.push(size);
                    }
                }
                if sizes.is_empty() {
                    sizes.push(shape);
                }
                let longer = |mix: &Vec<_>| {
                    sizes
                        .iter()
                        .map(|size| [&mix[..], &[(task, size.clone())]].concat())
                        .collect::<Vec<_>>()
                };
                mixes = mixes.iter().flat_map(longer).collect();
            }
            mixes.into_iter().map(move |tasks| Request { app: app.clone(), tasks })
        };
        self.requests().into_iter().flat_map(mixes).collect()
    }

    pub fn runs_of(&self, app: &App) -> impl Iterator<Item = &Run> + use<'_> {
        self.running.range((app.id, TaskId(0))..=(app.id, TaskId(u32::MAX))).map(|(_, run)| run)
    }

    /// For each group of a gang, its tasks and how far it is below its minimum.
    pub fn missing(&self, app: &App) -> Vec<(std::ops::Range<u32>, usize)> {
        let mut end = 0;
        let missing = |group: &TaskGroup| {
            end += group.count;
            let counts = |&task: &u32| {
                let key = (app.id, TaskId(task));
                self.finished.contains(&key) || self.running.get(&key).is_some_and(|r| !r.stopping)
            };
            let tasks = end - group.count..end;
            (tasks.clone(), (group.min as usize).saturating_sub(tasks.filter(counts).count()))
        };
        app.request.groups.iter().filter(|_| app.request.gang).map(missing).collect()
    }

    pub fn check_gangs_and_time_limits(&self) -> Checked {
        self.running.values().filter(|run| !run.stopping).try_for_each(|run| {
            let app = &run.task.app;
            require(
                self.missing(app).iter().all(|(_, count)| *count == 0),
                "a part of a gang runs",
            )?;
            let in_time = app.request.time_limit.is_none_or(|limit| self.now < run.since + limit);
            require(in_time, "a task runs past its time limit")
        })
    }
}
