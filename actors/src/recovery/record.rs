//! The facts to keep. They refer to each other by name and number, and hold nothing that can be
//! worked out again.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::model::{
    AcceptedGroup, Allocation, App, AppId, AppOutcome, AppTerms, AttemptCounts, Availability,
    Cause, Decision, DecisionKind, DependencyState, Devices, EarlierTask, Event, Eviction,
    Incident, Locality, NodeRequest, Observed, QueueConfig, QueuePath, Reading, Resources, Seq,
    TaskGroup, TaskId, Time, Usage,
};

#[derive(Clone, Debug)]
pub enum Record {
    /// The node has joined or changed.
    Node {
        node: Box<NodeRequest>,
        availability: Arc<Availability>,
    },
    NodeRemoved(Arc<str>),
    /// A queue that a later configuration leaves out drains under these limits.
    Queue {
        partition: Arc<str>,
        config: Arc<QueueConfig>,
    },
    QueueRemoved {
        partition: Arc<str>,
        queue: QueuePath,
    },
    /// What a queue, a user or a group has used, which outlasts the records of its apps.
    Meter {
        partition: Arc<str>,
        reading: Reading,
    },
    /// An accepted app, with the tasks of its request. Its `queue_id` need not be kept.
    App(Arc<App>),
    /// The next tasks of an open app.
    Tasks {
        app: AppId,
        at: Time,
        group: Box<TaskGroup>,
    },
    Closed(AppId),
    Cancelled(AppId),
    Suspended {
        app: AppId,
        at: Time,
        suspended: bool,
    },
    /// See [`Event::Dependency`].
    Dependency {
        app: AppId,
        at: Time,
        position: u32,
        state: DependencyState,
    },
    TaskCancelled {
        app: AppId,
        task: TaskId,
    },
    /// A task that had ended waits again.
    TaskRequeued {
        app: AppId,
        task: TaskId,
        at: Time,
    },
    Updated {
        app: AppId,
        terms: Box<AppTerms>,
    },
    /// Follows the record of an app that is a rerun of `earlier`, whose own records may be gone.
    Rerun {
        app: AppId,
        earlier: AppId,
        tasks: Arc<[EarlierTask]>,
    },
    Ended {
        app: AppId,
        at: Time,
        outcome: AppOutcome,
    },
    Forgotten(AppId),
    Placed(Placement),
    Promoted {
        seq: Seq,
        at: Time,
        app: AppId,
        task: TaskId,
    },
    Stopping {
        seq: Seq,
        at: Time,
        app: AppId,
        task: TaskId,
        cause: Cause,
        eviction: Option<Arc<Eviction>>,
    },
    Released {
        seq: Seq,
        at: Time,
        app: AppId,
        task: TaskId,
        cause: Cause,
        exit_code: Option<i32>,
        observed: Option<Observed>,
        incident: Option<Incident>,
    },
    /// Stands for a task's first `attempts`, which ended as `ends` counts. `at` is the first start.
    EarlierAttempts {
        app: AppId,
        task: TaskId,
        at: Time,
        attempts: u32,
        ends: AttemptCounts,
    },
    /// How many decisions and apps there have been, whether or not their records are kept.
    Counters {
        decisions: Seq,
        apps: u64,
    },
    /// When the batch was committed, for those of its records that have no time. Recovery has no use for it.
    Clock(Time),
}

#[derive(Clone, Debug)]
pub struct Placement {
    pub seq: Seq,
    pub at: Time,
    pub app: AppId,
    pub task: TaskId,
    pub node: Arc<str>,
    pub devices: Devices,
    pub locality: Option<Locality>,
    pub loan: Option<Usage>,
    /// What an exclusive task was given, since its node may have been resized.
    pub whole_node: Option<Box<Resources>>,
}

/// The records of one batch. Identical tasks that were added one by one share a record.
pub fn records_of(batch: &[Event]) -> Vec<Record> {
    let mut records = Vec::with_capacity(batch.len());
    let mut last_added: FxHashMap<AppId, (usize, AcceptedGroup, Time)> = FxHashMap::default();
    let mut requested: FxHashMap<AppId, u32> = FxHashMap::default();
    for event in batch {
        if let Event::Metered { partition, readings } = event {
            let record = |reading| Record::Meter { partition: Arc::clone(partition), reading };
            records.extend(readings.iter().cloned().map(record));
        }
        let Event::TasksAdded { app, at, group } = event else {
            records.extend(record_of(event));
            continue;
        };
        // The tasks of the request are in the app's own record.
        let count = || app.request.groups.iter().map(|group| group.count).sum();
        if !app.request.open || group.tasks.start < *requested.entry(app.id).or_insert_with(count) {
            continue;
        }
        if let Some((position, last, then)) = last_added.get_mut(&app.id)
            && then == at
            && last.absorb(group)
            && let Record::Tasks { group: merged, .. } = &mut records[*position]
        {
            merged.count = last.tasks.len() as u32;
            merged.min = merged.count;
        } else {
            last_added.insert(app.id, (records.len(), group.clone(), *at));
            records.push(Record::Tasks { app: app.id, at: *at, group: Box::new(group.as_asked()) });
        }
    }
    records
}

fn record_of(event: &Event) -> Option<Record> {
    Some(match event {
        Event::Decision(decision) => of_decision(decision),
        Event::AppAccepted(app) => Record::App(Arc::clone(app)),
        Event::AppClosed(app) => Record::Closed(app.id),
        Event::AppCancelled(app) => Record::Cancelled(app.id),
        &Event::AppSuspended { ref app, at, suspended } => {
            Record::Suspended { app: app.id, at, suspended }
        }
        &Event::Dependency { ref app, at, position, state } => {
            Record::Dependency { app: app.id, at, position, state }
        }
        Event::TaskCancelled { app, task } => Record::TaskCancelled { app: app.id, task: *task },
        &Event::TaskRequeued { ref app, task, at, .. } => {
            Record::TaskRequeued { app: app.id, task, at }
        }
        Event::AppUpdated(app) => {
            Record::Updated { app: app.id, terms: Box::new(AppTerms::of(app)) }
        }
        Event::AppRerun { app, earlier, tasks } => {
            Record::Rerun { app: app.id, earlier: *earlier, tasks: Arc::clone(tasks) }
        }
        Event::AppEnded { app, at, outcome } => {
            Record::Ended { app: app.id, at: *at, outcome: *outcome }
        }
        Event::AppForgotten(app) => Record::Forgotten(app.id),
        Event::NodeChanged { node, capacity, availability } => {
            let node = NodeRequest {
                name: Arc::clone(&node.name),
                partition: Arc::clone(&node.partition),
                capacity: **capacity,
                labels: node.labels.clone(),
                runs_commands: node.runs_commands,
                overcommit: node.overcommit,
            };
            Record::Node { node: Box::new(node), availability: Arc::clone(availability) }
        }
        Event::NodeRemoved(node) => Record::NodeRemoved(Arc::clone(&node.name)),
        Event::QueueConfigured { partition, config, .. } => {
            Record::Queue { partition: Arc::clone(partition), config: Arc::clone(config) }
        }
        Event::QueueRemoved { partition, queue } => {
            Record::QueueRemoved { partition: Arc::clone(partition), queue: queue.clone() }
        }
        Event::TasksAdded { .. }
        | Event::TaskDropped { .. }
        | Event::AppStarted(_)
        | Event::AppFailing(_)
        | Event::AppNoLongerFailing(_)
        | Event::Reloaded(_)
        | Event::Metered { .. }
        | Event::QueueChanged { .. }
        | Event::EarlierAttempts { .. }
        | Event::DecisionsSkipped(_) => return None,
    })
}

fn of_decision(&Decision { seq, at, ref kind }: &Decision) -> Record {
    let key = |allocation: &Allocation| (allocation.app.id, allocation.task);
    match kind {
        DecisionKind::Placed(allocation) => {
            let (app, task) = key(allocation);
            let (node, devices) = (Arc::clone(&allocation.node.name), allocation.devices.clone());
            let demand = &allocation.shape.demand;
            Record::Placed(Placement {
                seq,
                at,
                app,
                task,
                node,
                devices,
                locality: allocation.locality,
                loan: allocation.loan.as_deref().copied(),
                whole_node: demand.is_whole_node().then(|| Box::new(*demand.resources())),
            })
        }
        DecisionKind::Promoted(allocation) => {
            let (app, task) = key(allocation);
            Record::Promoted { seq, at, app, task }
        }
        DecisionKind::Stopping { allocation, cause, eviction, .. } => {
            let (app, task) = key(allocation);
            Record::Stopping { seq, at, app, task, cause: *cause, eviction: eviction.clone() }
        }
        DecisionKind::Released { allocation, cause, exit_code, observed, incident, .. } => {
            let (app, task) = key(allocation);
            Record::Released {
                seq,
                at,
                app,
                task,
                cause: *cause,
                exit_code: *exit_code,
                observed: observed.as_deref().copied(),
                incident: *incident,
            }
        }
        DecisionKind::Rejected { .. } => Record::Counters { decisions: seq, apps: 0 },
    }
}
