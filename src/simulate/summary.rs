//! The figures of a finished simulation.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::Arc;

use allotter_actors::model::{
    Allocation, App, AppOutcome, AppState, QueuePath, ResourceId, Resources, Time,
};
use serde::{Serialize, Serializer};

use super::app::SimulatedApp;
use super::cluster::Cluster;
use super::spread::{Samples, Spread};
use crate::spec::{BaseUnits, Catalog, wording};

/// Times are in seconds, amounts in base units, and shares from 0 to 1.
#[derive(Debug, Serialize)]
pub struct Summary {
    /// When the run ended.
    pub seconds: f64,
    /// The nodes present at the end.
    pub nodes: usize,
    pub apps: AppCounts,
    pub tasks: TaskCounts,
    /// A task that runs again counts again.
    pub placements: u64,
    /// The placements that were opportunistic.
    pub loans: u64,
    pub promotions: u64,
    /// The placements of tasks with a preference, by locality, best first.
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "as_map")]
    pub locality: Vec<(String, u64)>,
    pub evictions: u64,
    /// The waits from submission to first start, for the tasks that started.
    pub waits: Option<Spread>,
    /// The same for each app's first task.
    pub app_waits: Option<Spread>,
    /// The bounded slowdown of the apps that finished or failed.
    pub bounded_slowdown: Option<Spread>,
    pub utilisation: Vec<Utilisation>,
    /// Each leaf queue that took an app.
    pub queues: Vec<QueueRow>,
    /// The first few apps that still wait.
    pub waiting: Vec<AppReason>,
    /// The first few apps that were rejected.
    pub rejected: Vec<AppReason>,
    pub reloads: Vec<Reload>,
    /// The updates and cancellations of tasks that were refused.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refused_changes: Vec<AppReason>,
    pub expectations: ExpectationCounts,
    pub failures: Vec<String>,
}

fn as_map<S: Serializer>(counts: &[(String, u64)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(counts.iter().map(|(name, count)| (name, count)))
}

/// Each submitted app is in one of the other counts.
#[derive(Debug, Default, Serialize)]
pub struct AppCounts {
    pub submitted: u64,
    pub finished: u64,
    /// A task reached its time limit.
    pub failed: u64,
    pub cancelled: u64,
    pub rejected: u64,
    /// The apps that have not ended, and have no task waiting.
    pub running: u64,
    /// The apps with at least one task waiting.
    pub waiting: u64,
}

/// Counts of the tasks of the apps that were not rejected.
#[derive(Debug, Default, Serialize)]
pub struct TaskCounts {
    pub submitted: u64,
    /// The tasks that started at least once.
    pub placed: u64,
    pub running: u64,
    /// The running tasks that are opportunistic.
    pub opportunistic: u64,
    pub waiting: u64,
    /// In a replay, the tasks that open apps were refused. They are in no other count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused: Option<NonZeroU64>,
}

#[derive(Debug, Default, Serialize)]
pub struct Reload {
    pub at: f64,
    /// Why, if it changed nothing for a fault.
    pub refused: Option<String>,
    pub differences: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Utilisation {
    pub resource: Arc<str>,
    #[serde(skip)]
    pub id: ResourceId,
    /// The capacity at the end of the run.
    pub capacity: i128,
    /// The amount in use at the end of the run.
    pub used: i128,
    pub end: f64,
    /// Weighted by time.
    pub mean: f64,
    pub peak: f64,
}

#[derive(Debug, Default, Serialize)]
pub struct QueueRow {
    pub partition: Arc<str>,
    pub queue: String,
    pub apps: u64,
    pub tasks: TaskCounts,
    pub evictions: u64,
    pub mean_wait: Option<f64>,
    pub mean_app_wait: Option<f64>,
    pub mean_bounded_slowdown: Option<f64>,
    /// Only in a replay.
    #[serde(flatten)]
    pub over_range: Option<OverRange>,
    /// What the queue uses at the end of the run.
    pub used: BaseUnits,
    #[serde(skip)]
    pub resources: Resources,
    #[serde(skip)]
    waited: f64,
    #[serde(skip)]
    app_waits: Samples,
    #[serde(skip)]
    slowdowns: Samples,
}

/// A queue's figures over the range of a replay.
#[derive(Debug, Serialize)]
pub struct OverRange {
    pub app_waits: Option<Spread>,
    /// What its guaranteed tasks held, in hours of cores, Gi and whole devices.
    pub hours: BTreeMap<Arc<str>, f64>,
    /// The same, as shares of what all nodes had.
    pub shares: BTreeMap<Arc<str>, f64>,
}

#[derive(Debug, Serialize)]
pub struct AppReason {
    pub app: Arc<str>,
    pub reason: String,
}

#[derive(Debug, Default, Serialize)]
pub struct ExpectationCounts {
    pub met: u64,
    pub missed: u64,
}

impl Summary {
    /// What only the scheduler and the judge know is left empty.
    pub(super) fn new(cluster: &Cluster, catalog: &Catalog, end: Time, listed_max: usize) -> Self {
        let mut tasks =
            TaskCounts { refused: NonZeroU64::new(cluster.refused_tasks), ..TaskCounts::default() };
        cluster.running().for_each(|task| tasks.add_running(task));
        kept(cluster).for_each(|app| tasks.add(app));
        let rejection = |(app, reason): &(Arc<str>, String)| AppReason {
            app: app.clone(),
            reason: reason.clone(),
        };
        Self {
            seconds: end.as_secs_f64(),
            nodes: cluster.usage.nodes().len(),
            apps: AppCounts::new(cluster),
            tasks,
            placements: cluster.placements,
            loans: cluster.loans,
            promotions: cluster.promotions,
            locality: cluster
                .localities
                .iter()
                .map(|(&at, &n)| (wording::locality(at), n))
                .collect(),
            evictions: cluster.evictions,
            waits: cluster.waits.clone().spread(),
            app_waits: Samples::from_iter(kept(cluster).filter_map(SimulatedApp::first_wait))
                .spread(),
            bounded_slowdown: Samples::from_iter(kept(cluster).filter_map(|app| app.slowdown))
                .spread(),
            utilisation: catalog.ids().filter_map(|id| utilisation(id, cluster, catalog)).collect(),
            queues: queue_rows(cluster, catalog),
            waiting: Vec::new(),
            rejected: cluster.rejections.iter().take(listed_max).map(rejection).collect(),
            reloads: Vec::new(),
            refused_changes: Vec::new(),
            expectations: ExpectationCounts::default(),
            failures: Vec::new(),
        }
    }
}

fn kept(cluster: &Cluster) -> impl Iterator<Item = &SimulatedApp> {
    cluster.apps.iter().filter(|app| !app.dropped)
}

impl AppCounts {
    fn new(cluster: &Cluster) -> Self {
        let rejected = cluster.rejections.len() as u64;
        let mut counts = Self { submitted: rejected, rejected, ..Self::default() };
        for app in kept(cluster) {
            counts.submitted += 1;
            *match app.status.state() {
                AppState::Stopping | AppState::Ended(AppOutcome::Cancelled) => {
                    &mut counts.cancelled
                }
                AppState::Ended(AppOutcome::Finished) => &mut counts.finished,
                AppState::Ended(AppOutcome::Failed) => &mut counts.failed,
                _ if app.waiting() > 0 => &mut counts.waiting,
                _ => &mut counts.running,
            } += 1;
        }
        counts
    }
}

impl TaskCounts {
    fn add_running(&mut self, task: &Allocation) {
        self.running += 1;
        self.opportunistic += u64::from(task.is_opportunistic());
    }

    fn add(&mut self, app: &SimulatedApp) {
        self.submitted += app.tasks();
        self.placed += app.started;
        self.waiting += app.waiting();
    }
}

fn utilisation(id: ResourceId, cluster: &Cluster, catalog: &Catalog) -> Option<Utilisation> {
    let gauge = cluster.usage.gauge(id);
    // Most nodes have slots without limit, of which a share means nothing.
    (id != ResourceId::SLOTS && gauge.ever_present()).then(|| Utilisation {
        resource: catalog.name(id).clone(),
        id,
        capacity: gauge.capacity,
        used: gauge.used,
        end: gauge.share(),
        mean: gauge.mean(),
        peak: gauge.peak,
    })
}

fn queue_rows(cluster: &Cluster, catalog: &Catalog) -> Vec<QueueRow> {
    fn key(app: &App) -> (&Arc<str>, &QueuePath) {
        (&app.request.partition, &app.queue)
    }
    let mut rows = BTreeMap::<_, QueueRow>::new();
    for (app, accepted) in kept(cluster).filter_map(|app| Some((app, app.accepted.as_ref()?))) {
        let row = rows.entry(key(accepted)).or_default();
        row.apps += 1;
        row.tasks.add(app);
        row.waited += app.waits.sum();
        row.evictions += app.evictions;
        app.first_wait().inspect(|&wait| row.app_waits.push(wait));
        app.slowdown.inspect(|&slowdown| row.slowdowns.push(slowdown));
    }
    for task in cluster.running() {
        let row = rows.entry(key(&task.app)).or_default();
        row.tasks.add_running(task);
        if !task.is_opportunistic() {
            row.resources = row.resources.saturating_add(task.shape.demand.resources());
        }
    }
    let complete = |((partition, queue), row): ((&Arc<str>, &QueuePath), QueueRow)| {
        let resources = row.resources.with(ResourceId::SLOTS, 0);
        QueueRow {
            partition: partition.clone(),
            queue: queue.to_string(),
            mean_wait: (row.tasks.placed > 0).then(|| row.waited / row.tasks.placed as f64),
            mean_app_wait: row.app_waits.mean(),
            mean_bounded_slowdown: row.slowdowns.mean(),
            used: catalog.amounts(&resources),
            resources,
            ..row
        }
    };
    rows.into_iter().map(complete).collect()
}
