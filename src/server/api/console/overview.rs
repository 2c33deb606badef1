//! The whole cluster at a glance, with its recent past.

use std::cmp::Reverse;

use actix_web::web::{Data, Json, ReqData};
use allotter_actors::model::{AppId, ResourceId, Time};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::apps::{ListedApp, records};
use super::{chosen_resource, measured_amount};
use crate::server::api::input::Query;
use crate::server::api::sight::Sight;
use crate::server::api::{Api, Caller, Reply, blocking};
use crate::server::view::{Point, QueueSummary};
use crate::spec::Catalog;
use crate::wire::Units;

/// The most waiting apps, and the most waiting queues, that the overview lists.
const WAITERS_MAX: usize = 6;

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct Charted {
    /// The resource of the amounts in `history`: `cpu` by default.
    resource: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Overview {
    partitions: Vec<PartitionSummary>,
    /// The six oldest apps of which a task waits.
    waiting_apps: Vec<ListedApp>,
    /// The six leaves in which most tasks wait.
    waiting_queues: Vec<QueueTotals>,
    /// Totals of all partitions, every 5 s for up to an hour, and then the present.
    history: Vec<HistoryPoint>,
}

#[derive(Debug, Serialize, ToSchema)]
struct PartitionSummary {
    /// Its name, and the sums of all its queues.
    root: QueueTotals,
    nodes: u64,
    drained: u64,
    /// Nodes whose agent is silent or lost.
    absent: usize,
    /// Nodes with a fresh measurement.
    measured: u64,
    capacity: Units,
    /// The capacity, in which a node that is drained or in maintenance counts only for what runs on it.
    usable: Units,
    /// The capacity of the measured nodes.
    measured_capacity: Units,
    /// By the measured machines.
    used: Option<Units>,
}

/// As in `/v1/queues`.
#[derive(Debug, Serialize, ToSchema)]
struct QueueTotals {
    name: String,
    partition: String,
    requested: Units,
    opportunistic: Units,
    apps: u64,
    running: u64,
    opportunistic_tasks: u64,
    waiting: u64,
}

impl QueueTotals {
    fn new(
        QueueSummary { config, partition, usage, .. }: &QueueSummary,
        catalog: &Catalog,
    ) -> Self {
        Self {
            name: config.path.to_string(),
            partition: partition.to_string(),
            requested: Units::of_tasks(&usage.used, catalog),
            opportunistic: Units::of_tasks(&usage.lent, catalog),
            apps: usage.apps,
            running: usage.running,
            opportunistic_tasks: usage.opportunistic,
            waiting: usage.waiting,
        }
    }
}

#[derive(Debug, Serialize, ToSchema)]
struct HistoryPoint {
    at: f64,
    running: u64,
    waiting: u64,
    /// Since the server started.
    placements: u64,
    /// Likewise.
    releases: u64,
    capacity: i64,
    /// This and the next are as for a partition.
    usable: i64,
    measured_capacity: i64,
    requested: i64,
    used: Option<i64>,
}

/// Sum up the cluster and its last hour
#[utoipa::path(get, path = "/v1/console/overview", tag = "console", params(Charted),
    responses((status = 200, description = "The cluster.", body = Overview)))]
pub async fn show_overview(
    api: Data<Api>,
    caller: ReqData<Caller>,
    Query(charted): Query<Charted>,
) -> Reply<Overview> {
    let resource = chosen_resource(charted.resource.as_deref(), &api.session().await.catalog)?;
    let sight = Sight::of(&api, &caller).await?;
    let reader = api.clone();
    let (overview, waiters) = blocking(move || {
        Ok((summarize(&reader, &sight, resource), oldest_waiters(&reader, &sight)))
    })
    .await?;
    Ok(Json(Overview { waiting_apps: records(&api, &caller, &waiters).await, ..overview }))
}

fn oldest_waiters(api: &Api, sight: &Sight) -> Vec<AppId> {
    let mut ids = Vec::new();
    api.view.each_app(|entry| {
        let summary = entry.summary();
        if ids.len() < WAITERS_MAX && summary.waiting() > 0 && sight.shows_app(&summary.app) {
            ids.push(summary.app.id);
        }
    });
    ids
}

/// The overview without the waiting apps, whose reasons only the scheduler knows.
fn summarize(api: &Api, sight: &Sight, resource: ResourceId) -> Overview {
    let now = Time::wall_clock();
    let (measured, capacities) = (api.view.measured(now), api.view.capacities(now));
    let mut all = api.view.queues();
    let catalog = &api.configuration.blocking_catalog();
    let absent: Vec<_> = api.agents.iter().flat_map(|agents| agents.absent()).collect();
    let partition = |root: &QueueSummary| {
        let (nodes, sums) =
            (api.view.read().nodes.totals(&root.partition), measured.get(&root.partition));
        let capacities = capacities.get(&root.partition).copied().unwrap_or_default();
        PartitionSummary {
            root: QueueTotals::new(root, catalog),
            nodes: nodes.open + nodes.drained,
            drained: nodes.drained,
            absent: absent
                .iter()
                .filter(|(entry, _)| entry.node.partition == root.partition)
                .count(),
            measured: sums.map_or(0, |sums| sums.nodes),
            capacity: Units::of_tasks(&root.capacity, catalog),
            usable: Units::of_tasks(&capacities.usable, catalog),
            measured_capacity: Units::of_tasks(&capacities.measured, catalog),
            used: sums.map(|sums| Units::measured(sums.total, catalog)),
        }
    };
    let roots = all.iter().filter(|queue| queue.config.path.parent().is_none());
    let partitions = roots.map(partition).collect();

    all.retain(|queue| queue.leaf && queue.usage.waiting > 0 && sight.shows_queue(queue));
    all.sort_by_key(|queue| Reverse(queue.usage.waiting));
    let waiting_queues = all.iter().take(WAITERS_MAX).map(|queue| QueueTotals::new(queue, catalog));

    let point = |point: Point| HistoryPoint {
        at: point.at.as_secs_f64(),
        running: point.running_tasks,
        waiting: point.waiting_tasks,
        placements: point.placements,
        releases: point.releases,
        capacity: point.capacity[resource],
        usable: point.capacities.usable[resource],
        measured_capacity: point.capacities.measured[resource],
        requested: point.allocated[resource],
        used: point.used.and_then(|used| measured_amount(used, resource)),
    };
    Overview {
        partitions,
        waiting_apps: Vec::new(),
        waiting_queues: waiting_queues.collect(),
        history: api.view.history().into_iter().chain([api.view.point()]).map(point).collect(),
    }
}
