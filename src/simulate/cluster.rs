//! The simulated apps and their running tasks, as the scheduler's events tell of them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use allotter_actors::model::{
    self, Allocation, Cause, Decision, DecisionKind, Disposition, Event, Locality, Measurement,
    Outcome, Requeue, Seq, TaskEnd, TaskId, Time,
};

use super::app::SimulatedApp;
use super::plan::{Arrival, Timing, Uses};
use super::spread::Samples;
use super::usage::Usage;

/// An app's position in [`Cluster::apps`], and one of its tasks.
type TaskKey = (usize, TaskId);

#[derive(Debug)]
struct RunningTask {
    allocation: Arc<Allocation>,
    placement: Seq,
    timing: Timing,
    started_at: Time,
    ends_at: Time,
    stopping: bool,
    /// Whether the task's end has been reported, and its release is yet to come.
    over: bool,
}

impl RunningTask {
    fn requeue_key(&self) -> Option<(Time, Seq)> {
        self.timing.requeue_after.map(|after| (self.started_at + after, self.placement))
    }

    fn end(&mut self) -> TaskEnd {
        self.over = true;
        TaskEnd {
            app: self.allocation.app.name().clone(),
            task: self.allocation.task,
            placement: Some(self.placement),
            outcome: self.timing.outcome.unwrap_or(Outcome::Finished),
            observed: None,
            exit_code: None,
        }
    }
}

#[derive(Debug, Default)]
pub struct Cluster {
    /// The apps, in order of arrival.
    pub apps: Vec<SimulatedApp>,
    positions: HashMap<Arc<str>, usize>,
    running: BTreeMap<TaskKey, RunningTask>,
    /// When each running task ends. An entry goes with its run, so none can end a later one.
    ends: BTreeMap<(Time, Seq), TaskKey>,
    /// When running tasks are requeued, as they were in a history.
    requeues: BTreeMap<(Time, Seq), TaskKey>,
    /// When apps that have started are cancelled, by their positions.
    cancellations: BTreeMap<(Time, usize), Arc<str>>,

    /// Each app with its reason, in order.
    pub rejections: Vec<(Arc<str>, String)>,
    /// The tasks that open apps were refused.
    pub refused_tasks: u64,
    /// Each task's wait for its first start.
    pub waits: Samples,
    /// The sum over the apps of the share of their tasks that have started.
    pub apps_started: f64,
    pub placements: u64,
    /// The placements that were opportunistic.
    pub loans: u64,
    pub promotions: u64,
    pub localities: BTreeMap<Locality, u64>,
    pub evictions: u64,
    pub usage: Usage,
}

impl Cluster {
    /// The scheduler has taken this app.
    pub fn admit(&mut self, arrival: Arrival) {
        self.positions.insert(arrival.name, self.apps.len());
        self.apps.push(SimulatedApp::new(arrival.script));
    }

    pub fn app(&self, name: &str) -> Option<&SimulatedApp> {
        self.positions.get(name).map(|&position| &self.apps[position])
    }

    /// The app of that name, which must have been admitted.
    pub fn app_mut(&mut self, name: &str) -> &mut SimulatedApp {
        &mut self.apps[self.positions[name]]
    }

    pub fn running(&self) -> impl Iterator<Item = &Allocation> {
        self.running.values().map(|run| &*run.allocation)
    }

    pub fn running_of(&self, name: &str) -> impl Iterator<Item = &Allocation> {
        self.runs_of(name).map(|(_, run)| &*run.allocation)
    }

    /// The ends of the app's running tasks that take no time to stop.
    pub fn prompt_ends(&mut self, name: &str) -> Vec<TaskEnd> {
        let prompt = self.runs_of(name).filter(|(_, run)| run.timing.stop_time.is_zero());
        let keys: Vec<_> = prompt.map(|(&key, _)| key).collect();
        keys.iter().filter_map(|key| self.running.get_mut(key).map(RunningTask::end)).collect()
    }

    /// An app that was rejected has no task to use anything.
    pub fn set_use(&mut self, name: &str, uses: Uses) {
        if let Some(&position) = self.positions.get(name) {
            self.apps[position].uses = Some(uses);
        }
    }

    /// A measurement of each node, on which nothing runs but its tasks.
    pub fn measurements(&self) -> Vec<Measurement> {
        let idle = |node: &Arc<str>| Measurement {
            node: node.clone(),
            total: model::Usage::default(),
            tasks: Vec::new(),
        };
        let mut all: Vec<_> = self.usage.nodes().map(idle).collect();
        for (&(app, _), run) in self.running.iter().filter(|(_, run)| !run.over) {
            let (app, Allocation { node, shape, .. }) = (&self.apps[app], &*run.allocation);
            let uses = app.uses.unwrap_or(run.timing.uses);
            let used = uses.or(model::Usage::of(shape.demand.resources()));
            if let Ok(position) = all.binary_search_by(|one| one.node.cmp(&node.name)) {
                all[position].total = all[position].total.plus(used);
                all[position].tasks.push((run.placement, used));
            }
        }
        all
    }

    /// When a task next ends or is requeued, or an app that has started is cancelled.
    pub fn next_end(&self) -> Option<Time> {
        let cancellation = self.cancellations.keys().next().map(|&(at, _)| at);
        let firsts = [&self.ends, &self.requeues].into_iter().filter_map(|all| all.keys().next());
        firsts.map(|&(at, _)| at).chain(cancellation).min()
    }

    /// The requeues whose time has come, each given once.
    pub fn take_requeues(&mut self, now: Time) -> Vec<Requeue> {
        let due = self.requeues.extract_if(..=(now, Seq(u64::MAX)), |_, _| true);
        let requeue = |(_, key): (_, TaskKey)| {
            let run = self.running.get_mut(&key)?;
            run.timing.requeue_after = None;
            let (app, up_to) = (run.allocation.app.name().clone(), Some(run.placement));
            Some(Requeue { app, tasks: Some(vec![key.1]), up_to, suspend: false })
        };
        due.filter_map(requeue).collect()
    }

    /// The apps whose time to be cancelled has come, each given once.
    pub fn take_cancellations(&mut self, now: Time) -> Vec<Arc<str>> {
        self.cancellations
            .extract_if(..=(now, usize::MAX), |_, _| true)
            .map(|(_, app)| app)
            .collect()
    }

    /// The tasks that have ended by `now`, each given once.
    pub fn take_ends(&mut self, now: Time) -> Vec<TaskEnd> {
        let due = self.ends.extract_if(..=(now, Seq(u64::MAX)), |_, _| true);
        due.filter_map(|(_, key)| self.running.get_mut(&key).map(RunningTask::end)).collect()
    }

    pub fn apply(&mut self, event: &Event) {
        match event {
            Event::Decision(decision) => self.decide(decision),
            Event::AppAccepted(app) | Event::AppUpdated(app) => {
                self.app_mut(app.name()).accepted = Some(app.clone())
            }
            Event::TaskDropped { app, .. } => self.app_mut(app.name()).status.drop_waiting_task(),
            Event::AppCancelled(app) => self.app_mut(app.name()).status.cancel(),
            Event::AppFailing(app) => self.app_mut(app.name()).status.fail(),
            Event::AppNoLongerFailing(app) => self.app_mut(app.name()).status.stop_failing(),
            Event::TaskRequeued { app, was, .. } => {
                self.app_mut(app.name()).status.requeue_ended_task(*was)
            }
            Event::AppEnded { app, outcome, at } => {
                self.app_mut(app.name()).end(*outcome, at.since(app.submitted_at))
            }
            Event::NodeChanged { node, capacity, .. } => self.usage.set_node(&node.name, capacity),
            Event::NodeRemoved(node) => self.usage.remove_node(&node.name),
            _ => {}
        }
    }

    fn decide(&mut self, decision: &Decision) {
        match &decision.kind {
            DecisionKind::Placed(allocation) => self.start(allocation, decision),
            DecisionKind::Promoted(allocation) => self.promote(allocation),
            DecisionKind::Stopping { allocation, cause, .. } => {
                self.stop(self.key(allocation), *cause, decision.at)
            }
            DecisionKind::Released { allocation, cause, disposition, .. } => {
                self.release(allocation, *cause, *disposition, decision.at)
            }
            DecisionKind::Rejected { app, reason } => {
                self.rejections.push((app.clone(), reason.clone()));
            }
        }
    }

    fn start(&mut self, allocation: &Arc<Allocation>, decision: &Decision) {
        let key = self.key(allocation);
        let app = &mut self.apps[key.0];
        if let Some(after) = app.script.cancel_after().filter(|_| app.started == 0) {
            self.cancellations.insert((decision.at + after, key.0), allocation.app.name().clone());
        }
        app.status.start_task(decision.at);
        let (tasks, (task, added_at)) = (app.script.weight(), app.origin_of(key.1));
        if allocation.attempt == 1 {
            let wait =
                decision.at.since(added_at.unwrap_or(allocation.app.submitted_at)).as_secs_f64();
            app.started += tasks;
            app.waits.push_times(wait, tasks);
            self.waits.push_times(wait, tasks);
            self.apps_started += tasks as f64 / app.tasks() as f64;
        }
        let mut timing = app.script.timing(task, allocation.attempt);
        if timing.failures > 0 && app.failures.get(&key.1).is_none_or(|&had| had < timing.failures)
        {
            timing.outcome = Some(Outcome::Failed);
        }
        let run_time = timing.run_time(allocation.locality);
        let ends_at = run_time.map_or(Time::NEVER, |run_time| decision.at + run_time);
        self.placements += tasks;
        if let Some(locality) = allocation.locality {
            *self.localities.entry(locality).or_default() += 1;
        }
        if allocation.is_opportunistic() {
            self.loans += 1;
        } else {
            self.usage.take(allocation.shape.demand.resources());
        }
        let (allocation, placement) = (allocation.clone(), decision.seq);
        let run = RunningTask {
            allocation,
            placement,
            timing,
            started_at: decision.at,
            ends_at,
            stopping: false,
            over: false,
        };
        self.remember(key, run);
    }

    fn promote(&mut self, allocation: &Arc<Allocation>) {
        let key = self.key(allocation);
        self.running.get_mut(&key).expect("it is promoted in place").allocation =
            allocation.clone();
        self.promotions += 1;
        self.usage.take(allocation.shape.demand.resources());
    }

    /// A task that is told again goes on stopping as it was.
    fn stop(&mut self, key: TaskKey, cause: Cause, now: Time) {
        let Some(mut run) = self.forget(key) else { return };
        if !std::mem::replace(&mut run.stopping, true) {
            let Timing { stop_time, overrun, .. } = run.timing;
            let wanted = if cause == Cause::TimeLimit { overrun } else { stop_time };
            let grace = run.allocation.app.request.stop_grace;
            run.ends_at = now + grace.map_or(wanted, |grace| grace.min(wanted));
        }
        self.remember(key, run);
    }

    fn release(
        &mut self,
        allocation: &Allocation,
        cause: Cause,
        disposition: Disposition,
        now: Time,
    ) {
        let key = self.key(allocation);
        let ran = self.forget(key).map(|run| now.since(run.started_at)).unwrap_or_default();
        if !allocation.is_opportunistic() {
            self.usage.release(allocation.shape.demand.resources());
        }
        let (app, evicted) = (&mut self.apps[key.0], u64::from(cause == Cause::Evicted));
        self.evictions += evicted;
        app.evictions += evicted;
        app.status.release_task(disposition);
        if (cause, disposition) == (Cause::Failed, Disposition::Requeued) {
            *app.failures.entry(key.1).or_default() += 1;
        }
        if let Disposition::Ended(_) = disposition {
            app.longest_run = app.longest_run.max(ran);
        }
    }

    fn remember(&mut self, key: TaskKey, run: RunningTask) {
        if run.ends_at != Time::NEVER {
            self.ends.insert((run.ends_at, run.placement), key);
        }
        self.requeues.extend(run.requeue_key().map(|at| (at, key)));
        self.running.insert(key, run);
    }

    fn forget(&mut self, key: TaskKey) -> Option<RunningTask> {
        let run = self.running.remove(&key)?;
        self.ends.remove(&(run.ends_at, run.placement));
        if let Some(at) = run.requeue_key() {
            self.requeues.remove(&at);
        }
        Some(run)
    }

    fn key(&self, allocation: &Allocation) -> TaskKey {
        (self.positions[allocation.app.name()], allocation.task)
    }

    fn runs_of(&self, name: &str) -> impl Iterator<Item = (&TaskKey, &RunningTask)> {
        let tasks = |&app: &usize| self.running.range((app, TaskId(0))..(app + 1, TaskId(0)));
        self.positions.get(name).into_iter().flat_map(tasks)
    }
}
