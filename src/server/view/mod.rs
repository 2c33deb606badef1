//! The read model: a mirror of the scheduler's state, fed by its committed events, so that no read
//! ever reaches an actor. Readers get copies, and put them into words outside the lock.

mod app_summary;
mod apps;
mod attempts;
mod capacity;
mod decisions;
mod evictions;
mod history;
mod listing;
mod localities;
mod nodes;
mod peaks;
mod queues;
mod resource_seconds;
mod restarts;
mod samples;
mod tasks;
mod walks;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use allotter_actors::model::{
    App, Cause, Config, Decision, DecisionKind, Disposition, Event, Incident, NodePolicy, Time,
};
use metrics::{Counter, Histogram};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::sync::watch;

use self::attempts::AttemptEnd;
use self::evictions::StopCounters;
use self::history::History;
use self::localities::LocalityCounters;
use self::resource_seconds::ResourceSeconds;
use crate::history::Samples;
pub use app_summary::AppSummary;
pub use apps::{AppEntry, Apps};
pub use attempts::Attempt;
pub use capacity::Capacities;
pub use decisions::{DECISIONS_KEPT, Decisions, OutOfWindow, Span};
pub use evictions::Evicted;
pub use history::Point;
pub use listing::{Cursor, Listed, ListedRange, Selection};
pub use nodes::{NodeEntry, Nodes, PartitionTotals};
pub use queues::{QueueSummary, Queues};
pub use resource_seconds::Held;
pub use restarts::Restart;
pub use samples::{Measured, Sample};
pub use tasks::{LastRun, Measures, Progress, TaskSummary};
pub use walks::RunningTask;

pub const PLACEMENT_LATENCY: &str = "allotter_placement_latency_seconds";
const LOANS: &str = "allotter_opportunistic_placements_total";
const PROMOTIONS: &str = "allotter_promotions_total";

#[derive(Debug)]
pub struct View {
    state: RwLock<State>,
    commits: watch::Sender<()>,
    history: Mutex<History>,
    /// Where each task's samples go, if a history of runs is kept.
    run_samples: OnceLock<Arc<Samples>>,
    pub started_at: Time,
}

#[derive(Debug)]
pub struct State {
    pub apps: Apps,
    pub nodes: Nodes,
    pub queues: Queues,
    pub decisions: Decisions,
    /// Each partition's node policy. The next field is by partition too.
    pub node_policies: HashMap<Arc<str>, NodePolicy>,
    stale_after: HashMap<Arc<str>, Duration>,
    /// The placements since the server started. The next field counts from then too.
    placements: u64,
    releases: u64,
    latency: Histogram,
    loans: Counter,
    promotions: Counter,
    stops: StopCounters,
    localities: LocalityCounters,
    resource_seconds: ResourceSeconds,
}

/// Part of a list. `next` is the key at which the rest starts.
#[derive(Debug)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<u64>,
}

impl<T> Page<T> {
    pub fn take(mut keyed: impl Iterator<Item = (u64, T)>, limit: usize) -> Self {
        let items = keyed.by_ref().take(limit).map(|(_, item)| item).collect();
        Self { items, next: keyed.next().map(|(key, _)| key) }
    }
}

impl View {
    pub fn new(config: &Config) -> Arc<Self> {
        Self::keeping(DECISIONS_KEPT, config)
    }

    /// A view in which at least this many of the latest decisions can be read.
    pub fn keeping(decisions: usize, config: &Config) -> Arc<Self> {
        metrics::describe_counter!(LOANS, "Tasks started in capacity that is allocated but idle.");
        metrics::describe_counter!(PROMOTIONS, "Opportunistic tasks that became guaranteed.");
        let state = State {
            apps: Apps::default(),
            nodes: Nodes::default(),
            queues: Queues::new(config),
            decisions: Decisions::new(decisions),
            latency: metrics::histogram!(PLACEMENT_LATENCY),
            node_policies: node_policies(config),
            stale_after: stale_after(config),
            placements: 0,
            releases: 0,
            loans: metrics::counter!(LOANS),
            promotions: metrics::counter!(PROMOTIONS),
            stops: StopCounters::new(),
            localities: LocalityCounters::new(),
            resource_seconds: ResourceSeconds::default(),
        };
        Arc::new(Self {
            state: RwLock::new(state),
            commits: watch::Sender::new(()),
            history: Mutex::default(),
            run_samples: OnceLock::new(),
            started_at: Time::wall_clock(),
        })
    }

    /// Readers see all of a batch or none of it.
    pub fn apply(&self, batch: Vec<Event>) {
        let mut state = self.state.write();
        let now = Time::wall_clock();
        batch.into_iter().for_each(|event| state.apply(event, Some(now)));
        state.apps.end_batch();
        drop(state);
        self.commits.send_replace(());
    }

    /// Applies the events of a recovery, which count in no metric.
    pub fn restore(&self, recovered_events: Vec<Event>) {
        let mut state = self.state.write();
        recovered_events.into_iter().for_each(|event| state.apply(event, None));
        state.apps.end_batch();
    }

    /// Commits wait while this is held: copy what is needed and let go.
    pub fn read(&self) -> RwLockReadGuard<'_, State> {
        self.state.read()
    }

    /// An app that has been forgotten has ended too.
    pub fn has_ended(&self, app: &App) -> bool {
        let state = self.read();
        state.apps.numbered(app.number).is_none_or(|entry| entry.summary().state().has_ended())
    }

    /// Changes after each batch.
    pub fn commits(&self) -> watch::Receiver<()> {
        self.commits.subscribe()
    }
}

impl State {
    /// `now` is `None` for what happened before a restart.
    fn apply(&mut self, event: Event, now: Option<Time>) {
        match event {
            Event::Decision(decision) => self.decide(&decision, now),
            Event::AppAccepted(app) => self.apps.accept(app),
            Event::TasksAdded { app, at, group } => {
                self.apps.update(app.id, |entry| entry.add_tasks(group, at));
            }
            Event::TaskDropped { app, task } => {
                self.apps.update(app.id, |entry| entry.drop_task(task))
            }
            // The task's drop or release follows.
            Event::TaskCancelled { .. } => {}
            Event::TaskRequeued { app, task, at, was, incident } => {
                self.apps.update(app.id, |entry| entry.requeue_ended(task, was, incident, at));
            }
            Event::AppUpdated(app) => self.apps.update(app.id, |entry| entry.set_app(app)),
            Event::AppRerun { app, earlier, tasks } => self.apps.rerun(app.id, earlier, &tasks),
            Event::AppClosed(app) => self.apps.update(app.id, AppEntry::close),
            Event::AppCancelled(app) => self.apps.update(app.id, AppEntry::cancel),
            Event::AppSuspended { app, suspended, .. } => {
                self.apps.update(app.id, |entry| entry.suspend(suspended));
            }
            Event::Dependency { app, position, state, .. } => {
                self.apps.update(app.id, |entry| entry.note_dependency(position, state));
            }
            Event::AppFailing(app) => self.apps.update(app.id, AppEntry::fail),
            Event::AppNoLongerFailing(app) => self.apps.update(app.id, AppEntry::stop_failing),
            Event::AppEnded { app, at, outcome } => {
                self.apps.update(app.id, |entry| entry.end(at, outcome));
            }
            Event::AppForgotten(app) => self.apps.forget(&app),
            Event::EarlierAttempts { app, attempts, evicted, failed, requeued } => {
                self.apps.update(app, |entry| {
                    entry.count_earlier_attempts(attempts, evicted, failed, requeued)
                });
            }
            Event::DecisionsSkipped(last) => self.decisions.skip_to(last),
            Event::NodeChanged { node, capacity, availability } => {
                self.nodes.change(node, *capacity, availability);
            }
            Event::NodeRemoved(node) => self.nodes.remove(&node),
            Event::Reloaded(config) => {
                self.queues.keep_partitions_of(&config);
                self.node_policies = node_policies(&config);
                self.stale_after = stale_after(&config);
            }
            Event::QueueConfigured { partition, config, origin } => {
                self.queues.configure(partition, config, origin);
            }
            Event::QueueRemoved { partition, queue } => {
                if let Some(now) = now {
                    self.resource_seconds.remove(&(partition.clone(), queue.clone()), now);
                }
                self.queues.remove(partition, queue);
            }
            Event::QueueChanged { partition, queue, usage } => {
                if let Some(now) = now {
                    self.resource_seconds.change((partition.clone(), queue.clone()), &usage, now);
                }
                self.queues.change(partition, queue, *usage);
            }
            Event::AppStarted(_) | Event::Metered { .. } => {}
        }
    }

    fn decide(&mut self, decision: &Decision, now: Option<Time>) {
        let Decision { seq, at, .. } = *decision;
        match &decision.kind {
            DecisionKind::Placed(allocation) => {
                self.nodes.charge(allocation, seq);
                self.placements += u64::from(now.is_some());
                if now.is_some() && allocation.is_opportunistic() {
                    self.loans.increment(1);
                }
                self.localities.count(now.and(allocation.locality));
                self.apps.update(allocation.app.id, |entry| {
                    let ready = entry.place(allocation, seq, at);
                    if let Some(now) = now {
                        self.latency.record(now.since(ready));
                    }
                });
            }
            DecisionKind::Promoted(allocation) => {
                self.nodes.promote(allocation);
                self.promotions.increment(now.is_some().into());
                self.apps.update(allocation.app.id, |entry| entry.promote(allocation.task, seq));
            }
            DecisionKind::Stopping { allocation, cause, eviction, .. } => {
                if now.is_some() {
                    self.stops.count(*cause, eviction.as_deref());
                }
                self.apps.update(allocation.app.id, |entry| {
                    entry.stop(allocation.task, *cause);
                    if let Some(eviction) = eviction.clone() {
                        let (task, node) = (allocation.task, allocation.node.name.clone());
                        entry.evict(Evicted { seq, at, task, node, tasks: 1, eviction });
                    }
                });
            }
            DecisionKind::Released {
                allocation,
                placement,
                cause,
                disposition,
                exit_code,
                observed,
                incident,
                ..
            } => {
                self.nodes.credit(allocation, *placement);
                self.releases += u64::from(now.is_some());
                self.apps.update(allocation.app.id, |entry| {
                    if let (Some(observed), Disposition::Ended(_)) = (observed, *disposition) {
                        entry.count_peak(allocation, observed.peak, *cause, at);
                    }
                    // Otherwise the task's progress says all, and most tasks take no memory here.
                    if *disposition == Disposition::Requeued || incident.is_some() {
                        let end = AttemptEnd {
                            at,
                            cause: *cause,
                            exit_code: *exit_code,
                            incident: *incident,
                        };
                        entry.keep_attempt(allocation.task, end);
                    }
                    entry.release(allocation, *placement, *cause, *disposition, *exit_code, at);
                    let has_ended = matches!(disposition, Disposition::Ended(_));
                    if has_ended {
                        let ran_out_of_memory = *incident == Some(Incident::OutOfMemory);
                        let observed = observed.as_deref().copied();
                        entry.measure(allocation.task, Measures { observed, ran_out_of_memory });
                    }
                    if *cause == Cause::NodeLost && !has_ended {
                        let (task, node) = (allocation.task, allocation.node.name.clone());
                        entry.restart(Restart {
                            seq,
                            task,
                            node,
                            at,
                            tasks: 1,
                            incident: *incident,
                        });
                    } else if *incident == Some(Incident::OutOfMemory) && has_ended {
                        entry.count_out_of_memory();
                    }
                });
            }
            DecisionKind::Rejected { .. } => {}
        }
        self.decisions.push(decision);
    }
}

fn node_policies(config: &Config) -> HashMap<Arc<str>, NodePolicy> {
    config.partitions.iter().map(|each| (each.name.clone(), each.node_policy)).collect()
}

fn stale_after(config: &Config) -> HashMap<Arc<str>, Duration> {
    config.partitions.iter().map(|each| (each.name.clone(), each.overcommit.stale_after)).collect()
}

#[cfg(test)]
mod tests;
