//! What a page draws, gathered as the run goes.

mod series;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use allotter_actors::model::{Allocation, App, DecisionKind, Event, ResourceId, Time};

pub use self::series::{Bins, Series, means};
use super::cluster::Cluster;
use super::spread::Samples;
use crate::spec::table::qualified;

#[derive(Debug, Default)]
pub struct History {
    pub end: Time,
    pub capacity: BTreeMap<ResourceId, Series>,
    /// Each leaf that took an app, by its qualified name.
    pub queues: BTreeMap<Arc<str>, QueueHistory>,
    /// The number of apps with at least one task waiting.
    pub waiting_apps: Series,
    pub waiting_tasks: Series,
    /// The apps that have not ended.
    apps: HashMap<Arc<str>, AppSnapshot>,
}

#[derive(Debug, Default)]
pub struct QueueHistory {
    /// The resources that the queue's guaranteed tasks hold.
    pub held: BTreeMap<ResourceId, Series>,
    pub apps: Waits,
    pub tasks: Waits,
}

#[derive(Debug, Default)]
pub struct Waits {
    pub submitted: u64,
    /// The waits from submission to first start, in seconds.
    pub started: Samples,
}

/// An app as of its last event.
#[derive(Debug)]
struct AppSnapshot {
    queue: Arc<str>,
    tasks: u64,
    waiting: u64,
    started: u64,
}

impl History {
    /// `cluster` has applied the event already. `now` counts from the start of the run.
    pub fn note(&mut self, event: &Event, cluster: &Cluster, now: Time) {
        match event {
            Event::NodeChanged { .. } | Event::NodeRemoved(_) => {
                for id in ResourceId::all() {
                    self.capacity.entry(id).or_default().set(now, cluster.usage.gauge(id).capacity);
                }
            }
            Event::AppAccepted(app) => {
                self.accept(app);
                self.follow(app, cluster, now);
            }
            Event::AppUpdated(app) => self.follow_move(app),
            Event::AppCancelled(app)
            | Event::TasksAdded { app, .. }
            | Event::TaskDropped { app, .. } => self.follow(app, cluster, now),
            Event::AppEnded { app, .. } => {
                self.follow(app, cluster, now);
                self.apps.remove(app.name());
            }
            Event::Decision(decision) => {
                let (task, sign) = match &decision.kind {
                    DecisionKind::Placed(task) | DecisionKind::Promoted(task) => (task, 1),
                    DecisionKind::Released { allocation, .. } => (allocation, -1),
                    DecisionKind::Stopping { .. } | DecisionKind::Rejected { .. } => return,
                };
                self.charge(task, sign, now);
                self.follow(&task.app, cluster, now);
            }
            _ => {}
        }
    }

    pub fn ended(self, end: Time) -> Self {
        Self { end, apps: HashMap::new(), ..self }
    }

    /// An amount over the whole run, as a share of all nodes' capacity. `None` if they never had any.
    pub fn share(&self, resource: ResourceId, held: &Series) -> Option<f64> {
        let all = self.capacity.get(&resource)?.area_until(self.end);
        (all > 0.0).then(|| held.area_until(self.end) / all)
    }

    fn accept(&mut self, app: &App) {
        let name: Arc<str> = qualified(&app.request.partition, &app.queue.to_string()).into();
        self.queues.entry(name.clone()).or_default().apps.submitted += 1;
        self.apps.insert(
            app.name().clone(),
            AppSnapshot { queue: name, tasks: 0, waiting: 0, started: 0 },
        );
    }

    /// An app moves only before its first start, so it counts wholly in its new queue.
    fn follow_move(&mut self, app: &App) {
        let Some(seen) = self.apps.get_mut(app.name()) else { return };
        let name: Arc<str> = qualified(&app.request.partition, app.queue.as_str()).into();
        let old = self.queues.entry(std::mem::replace(&mut seen.queue, name.clone())).or_default();
        old.apps.submitted -= 1;
        old.tasks.submitted -= seen.tasks;
        let new = self.queues.entry(name).or_default();
        new.apps.submitted += 1;
        new.tasks.submitted += seen.tasks;
    }

    fn charge(&mut self, task: &Allocation, sign: i128, now: Time) {
        let seen = self.apps.get(task.app.name()).filter(|_| !task.is_opportunistic());
        let Some(queue) = seen.and_then(|seen| self.queues.get_mut(&seen.queue)) else { return };
        let amounts = task.shape.demand.resources().iter();
        for (id, amount) in amounts.filter(|&(id, _)| id != ResourceId::SLOTS) {
            queue.held.entry(id).or_default().add(now, sign * i128::from(amount));
        }
    }

    /// Catches up with what one event did to the app.
    fn follow(&mut self, app: &App, cluster: &Cluster, now: Time) {
        let Some((seen, state)) = self.apps.get_mut(app.name()).zip(cluster.app(app.name())) else {
            return;
        };
        let waiting = state.waiting();
        self.waiting_tasks.add(now, i128::from(waiting) - i128::from(seen.waiting));
        self.waiting_apps.add(now, i128::from(waiting > 0) - i128::from(seen.waiting > 0));
        let Some(queue) = self.queues.get_mut(&seen.queue) else { return };
        queue.tasks.submitted += state.tasks() - seen.tasks;
        if let Some(wait) = state.waits.last().filter(|_| state.started > seen.started) {
            queue.tasks.started.push_times(wait, state.started - seen.started);
            if seen.started == 0 {
                queue.apps.started.push(wait);
            }
        }
        (seen.tasks, seen.waiting, seen.started) = (state.tasks(), waiting, state.started);
    }
}
