//! The simulated apps and their running tasks, as the scheduler's events tell of them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{
    Allocation, App, AppOutcome, Cause, Decision, DecisionKind, Event, Outcome, Seq, TaskEnd,
    TaskId, Time,
};

use super::plan::{Arrival, Script};
use super::usage::Usage;

/// An app's position in [`Cluster::apps`], and one of its tasks.
type TaskKey = (usize, TaskId);

#[derive(Debug)]
pub struct SimulatedApp {
    script: Rc<Script>,
    /// Known once the scheduler has settled.
    pub accepted: Option<Arc<App>>,
    /// The tasks that have started at least once.
    pub started: u64,
    /// The tasks that lost their node and have not started again.
    requeued: u64,
    /// The sum of its tasks' waits for their first start, in seconds.
    pub waited: f64,
    pub cancelled: bool,
    /// It did not fit at once, and counts as rejected.
    pub dropped: bool,
    pub outcome: Option<AppOutcome>,
}

impl SimulatedApp {
    pub fn tasks(&self) -> u64 {
        self.script.tasks()
    }

    pub fn waiting(&self) -> u64 {
        if self.cancelled { 0 } else { self.tasks() - self.started + self.requeued }
    }
}

#[derive(Debug)]
struct Run {
    allocation: Arc<Allocation>,
    placement: Seq,
    ends_at: Time,
}

impl Run {
    fn end(&self) -> TaskEnd {
        TaskEnd {
            app: self.allocation.app.name().clone(),
            task: self.allocation.task,
            placement: Some(self.placement),
            outcome: Outcome::Finished,
            exit_code: None,
        }
    }
}

#[derive(Debug, Default)]
pub struct Cluster {
    /// In order of arrival.
    pub apps: Vec<SimulatedApp>,
    positions: HashMap<Arc<str>, usize>,
    running: BTreeMap<TaskKey, Run>,
    /// When each running task ends. An entry goes with its run, so none can end a later one.
    ends: BTreeMap<(Time, Seq), TaskKey>,
    requeued: BTreeSet<TaskKey>,
    /// Each app with its reason, in order.
    pub rejections: Vec<(Arc<str>, String)>,
    /// Each task's wait for its first start.
    pub waits: Vec<Duration>,
    pub placements: u64,
    pub evictions: u64,
    pub usage: Usage,
}

impl Cluster {
    /// The scheduler has taken this app.
    pub fn admit(&mut self, arrival: Arrival) {
        self.positions.insert(arrival.name, self.apps.len());
        self.apps.push(SimulatedApp {
            script: arrival.script,
            accepted: None,
            started: 0,
            requeued: 0,
            waited: 0.0,
            cancelled: false,
            dropped: false,
            outcome: None,
        });
    }

    pub fn app(&self, name: &str) -> Option<&SimulatedApp> {
        self.positions.get(name).map(|&position| &self.apps[position])
    }

    /// For an app that was admitted.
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
    pub fn prompt_ends(&self, name: &str) -> Vec<TaskEnd> {
        let prompt =
            |&(app, task): &TaskKey| self.apps[app].script.timing(task).stop_time.is_zero();
        self.runs_of(name).filter(|(key, _)| prompt(key)).map(|(_, run)| run.end()).collect()
    }

    pub fn next_end(&self) -> Option<Time> {
        self.ends.keys().next().map(|&(at, _)| at)
    }

    /// The tasks that have ended by `now`, each given once.
    pub fn take_ends(&mut self, now: Time) -> Vec<TaskEnd> {
        let due = self.ends.extract_if(..=(now, Seq(u64::MAX)), |_, _| true);
        due.map(|(_, key)| self.running[&key].end()).collect()
    }

    pub fn apply(&mut self, event: &Event) {
        match event {
            Event::Decision(decision) => self.decide(decision),
            Event::AppAccepted(app) => self.app_mut(app.name()).accepted = Some(app.clone()),
            Event::AppCancelled(app) => self.app_mut(app.name()).cancelled = true,
            Event::AppEnded { app, outcome, .. } => {
                self.app_mut(app.name()).outcome = Some(*outcome)
            }
            Event::NodeChanged { node, capacity, .. } => self.usage.set_node(&node.name, capacity),
            Event::NodeRemoved(node) => self.usage.remove_node(&node.name),
            _ => {}
        }
    }

    fn decide(&mut self, decision: &Decision) {
        match &decision.kind {
            DecisionKind::Placed(allocation) => self.start(allocation, decision),
            DecisionKind::Stopping { allocation, .. } => {
                let key = self.key(allocation);
                let stop_time = self.apps[key.0].script.timing(key.1).stop_time;
                if let Some(run) = self.forget(key) {
                    self.remember(key, Run { ends_at: decision.at + stop_time, ..run });
                }
            }
            DecisionKind::Released { allocation, cause, .. } => {
                let key = self.key(allocation);
                self.forget(key);
                self.usage.release(allocation.shape.demand.resources());
                self.evictions += u64::from(*cause == Cause::Evicted);
                if cause.requeues() && self.requeued.insert(key) {
                    self.apps[key.0].requeued += 1;
                }
            }
            DecisionKind::Rejected { app, reason } => {
                self.rejections.push((app.clone(), reason.clone()));
            }
        }
    }

    fn start(&mut self, allocation: &Arc<Allocation>, decision: &Decision) {
        let key = self.key(allocation);
        let app = &mut self.apps[key.0];
        if self.requeued.remove(&key) {
            app.requeued -= 1;
        } else {
            let wait = decision.at.since(allocation.app.submitted_at);
            app.started += 1;
            app.waited += wait.as_secs_f64();
            self.waits.push(wait);
        }
        let ends_at = app.script.timing(key.1).duration.map_or(Time::NEVER, |d| decision.at + d);
        self.placements += 1;
        self.usage.take(allocation.shape.demand.resources());
        self.remember(
            key,
            Run { allocation: allocation.clone(), placement: decision.seq, ends_at },
        );
    }

    fn remember(&mut self, key: TaskKey, run: Run) {
        if run.ends_at != Time::NEVER {
            self.ends.insert((run.ends_at, run.placement), key);
        }
        self.running.insert(key, run);
    }

    fn forget(&mut self, key: TaskKey) -> Option<Run> {
        let run = self.running.remove(&key)?;
        self.ends.remove(&(run.ends_at, run.placement));
        Some(run)
    }

    fn key(&self, allocation: &Allocation) -> TaskKey {
        (self.positions[allocation.app.name()], allocation.task)
    }

    fn runs_of(&self, name: &str) -> impl Iterator<Item = (&TaskKey, &Run)> {
        let tasks = |&app: &usize| self.running.range((app, TaskId(0))..(app + 1, TaskId(0)));
        self.positions.get(name).into_iter().flat_map(tasks)
    }
}
