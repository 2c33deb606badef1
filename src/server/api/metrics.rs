//! `/metrics`. Counters and histograms are recorded as things happen; gauges are read from the view
//! at each scrape, so they cost nothing in between and go when their queue does.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::iter::successors;
use std::sync::Arc;
use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::web::Data;
use allotter_actors::Storage;
use allotter_actors::model::{QueuePath, ResourceId, Time, Usage};
use metrics::{Label, describe_gauge, describe_histogram, gauge};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use miette::IntoDiagnostic;

use super::{Api, Session};
use crate::server::view::{Measured, PLACEMENT_LATENCY, PartitionTotals, QueueSummary, View};
use crate::spec::Catalog;
use crate::wire::Presence;

/// Histogram buckets, from a short round to a day of waiting.
const BUCKETS_SECONDS: [f64; 20] = [
    0.00001, 0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0,
    5.0, 15.0, 60.0, 300.0, 1800.0, 10800.0, 86400.0,
];

/// Samples pile up until they are folded into buckets, which must not wait for a scrape.
const FOLD_EVERY: Duration = Duration::from_secs(1);

const QUEUE_REQUESTED: &str = "allotter_queue_requested";
const QUEUE_LENT: &str = "allotter_queue_opportunistic";
const QUEUE_LOANS: &str = "allotter_queue_opportunistic_tasks";
const QUEUE_USED: &str = "allotter_queue_used";
const QUEUE_GUARANTEED: &str = "allotter_queue_guaranteed";
const QUEUE_MAX: &str = "allotter_queue_max";
const QUEUE_APPS: &str = "allotter_queue_apps";
const QUEUE_RUNNING: &str = "allotter_queue_running_tasks";
const QUEUE_WAITING: &str = "allotter_queue_waiting_tasks";
const QUEUE_LONGEST_WAIT: &str = "allotter_queue_longest_wait_seconds";
const STORE_FULL: &str = "allotter_store_full";
const CAPACITY: &str = "allotter_capacity";
const USED: &str = "allotter_used";
const MEASURED_NODES: &str = "allotter_measured_nodes";
const NODES: &str = "allotter_nodes";

#[derive(Debug)]
pub struct Metrics(PrometheusHandle);

impl Metrics {
    /// Once in a process, inside a runtime, and before anything is recorded.
    pub fn install() -> miette::Result<Self> {
        let builder = PrometheusBuilder::new().set_buckets(&BUCKETS_SECONDS).into_diagnostic()?;
        let handle = builder.install_recorder().into_diagnostic()?;
        describe_histogram!(
            PLACEMENT_LATENCY,
            "From a task becoming ready until its placement is committed."
        );
        let folder = handle.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(FOLD_EVERY).await;
                folder.run_upkeep();
            }
        });
        Ok(Self(handle))
    }
}

fn describe_gauges() {
    describe_gauge!(QUEUE_REQUESTED, "What guaranteed tasks in a queue and below it hold.");
    describe_gauge!(QUEUE_LENT, "What opportunistic tasks in a queue and below it hold.");
    describe_gauge!(QUEUE_LOANS, "Opportunistic tasks in a queue and below it.");
    describe_gauge!(QUEUE_USED, "What tasks in a queue and below it are measured to use.");
    describe_gauge!(USED, "What a partition's nodes with a fresh measurement use, in base units.");
    describe_gauge!(MEASURED_NODES, "A partition's nodes that have a fresh measurement.");
    describe_gauge!(QUEUE_GUARANTEED, "A queue's guarantee at present capacity, in base units.");
    describe_gauge!(QUEUE_MAX, "A queue's maximum at present capacity, in base units.");
    describe_gauge!(QUEUE_APPS, "Apps in a queue and below it that have not ended.");
    describe_gauge!(QUEUE_RUNNING, "Tasks in a queue and below it that hold resources.");
    describe_gauge!(QUEUE_WAITING, "Tasks in a queue and below it that wait.");
    describe_gauge!(QUEUE_LONGEST_WAIT, "The age of the oldest app there that has yet to start.");
    describe_gauge!(STORE_FULL, "1 while new work is refused for lack of disk, or else 0.");
    describe_gauge!(CAPACITY, "What a partition's nodes have, in base units.");
    describe_gauge!(NODES, "A partition's nodes: open, drained, silent or lost.");
}

/// Read the metrics
#[utoipa::path(get, path = "/metrics", tag = "server",
    responses((status = 200, description = "Prometheus text.", body = String, content_type = "text/plain")))]
pub async fn scrape(api: Data<Api>) -> HttpResponse {
    let api = api.session().await;
    let gauges = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&gauges, || {
        describe_gauges();
        if let Some(store) = &api.store {
            gauge!(STORE_FULL).set(u8::from(!store.has_room()));
        }
        let now = Time::wall_clock();
        let (measured, waits) = (api.view.measured(now), longest_waits(&api.view, now));
        for queue in api.view.queues_with(&measured) {
            let wait = waits.get(&(queue.partition.clone(), queue.config.path.clone()));
            measure_queue(&queue, wait.copied().unwrap_or_default(), &api.catalog);
            if queue.config.path.parent().is_none() {
                measure_partition(&queue, measured.get(&queue.partition), &api);
            }
        }
    });
    HttpResponse::Ok()
        .content_type("text/plain; version=0.0.4; charset=utf-8")
        .body(api.metrics.0.render() + &gauges.handle().render())
}

/// The longest wait in each queue and below it, among the apps that have yet to start.
fn longest_waits(view: &View, now: Time) -> HashMap<(Arc<str>, QueuePath), Duration> {
    let mut waits = HashMap::new();
    view.each_app(|entry| {
        let summary = entry.summary();
        if summary.status.started_at().is_some() || summary.waiting() == 0 {
            return;
        }
        let app = &summary.app;
        // Apps come oldest first, so a queue that has a wait has the longest, as do those above it.
        for queue in successors(Some(app.queue.clone()), QueuePath::parent) {
            match waits.entry((app.request.partition.clone(), queue)) {
                Entry::Vacant(slot) => slot.insert(now.since(app.submitted_at)),
                Entry::Occupied(_) => break,
            };
        }
    });
    waits
}

fn measure_queue(queue: &QueueSummary, longest_wait: Duration, catalog: &Catalog) {
    let QueueSummary { partition, config, usage, capacity, .. } = queue;
    let labels =
        [Label::new("partition", partition.clone()), Label::new("queue", config.path.to_string())];
    for (name, count) in [
        (QUEUE_APPS, usage.apps),
        (QUEUE_RUNNING, usage.running),
        (QUEUE_LOANS, usage.opportunistic),
        (QUEUE_WAITING, usage.waiting),
    ] {
        gauge!(name, labels.iter()).set(count as f64);
    }
    gauge!(QUEUE_LONGEST_WAIT, labels.iter()).set(longest_wait);
    set_amounts(QUEUE_REQUESTED, &labels, catalog.ids().map(|id| (id, usage.used[id])), catalog);
    set_amounts(QUEUE_LENT, &labels, amounts_of(Some(Usage::of(&usage.lent))), catalog);
    set_amounts(QUEUE_USED, &labels, amounts_of(queue.measured), catalog);
    set_amounts(QUEUE_GUARANTEED, &labels, config.guaranteed.resolve(capacity), catalog);
    set_amounts(QUEUE_MAX, &labels, config.max.resolve(capacity), catalog);
}

fn measure_partition(root: &QueueSummary, measured: Option<&Measured>, api: &Session<'_>) {
    let PartitionTotals { mut open, mut drained, .. } =
        api.view.read().nodes.totals(&root.partition);
    let (mut silent, mut lost) = (0, 0);
    for (entry, presence) in api.agents.iter().flat_map(|agents| agents.absent()) {
        if entry.node.partition == root.partition {
            let counted = if entry.drained { &mut drained } else { &mut open };
            *counted = counted.saturating_sub(1);
            *(if presence == Presence::Lost { &mut lost } else { &mut silent }) += 1;
        }
    }
    for (state, nodes) in [("open", open), ("drained", drained), ("silent", silent), ("lost", lost)]
    {
        gauge!(NODES, "partition" => root.partition.clone(), "state" => state).set(nodes as f64);
    }
    let labels = [Label::new("partition", root.partition.clone())];
    gauge!(MEASURED_NODES, labels.iter()).set(measured.map_or(0, |sums| sums.nodes) as f64);
    set_amounts(USED, &labels, amounts_of(measured.map(|sums| sums.total)), &api.catalog);
    // One node that omits slots makes their total unlimited, which no graph can use.
    let resources = api.catalog.ids().filter(|&id| id != ResourceId::SLOTS);
    set_amounts(CAPACITY, &labels, resources.map(|id| (id, root.capacity[id])), &api.catalog);
}

/// What was not measured has no series, since 0 would say that it is idle.
fn amounts_of(usage: Option<Usage>) -> impl Iterator<Item = (ResourceId, i64)> {
    let both = |Usage { cpu, memory }| [(ResourceId::CPU, cpu), (ResourceId::MEMORY, memory)];
    usage.into_iter().flat_map(both)
}

fn set_amounts(
    name: &'static str,
    labels: &[Label],
    amounts: impl Iterator<Item = (ResourceId, i64)>,
    catalog: &Catalog,
) {
    for (resource, amount) in amounts {
        let mut labels = labels.to_vec();
        labels.push(Label::new("resource", catalog.name(resource).clone()));
        gauge!(name, labels).set(amount as f64);
    }
}
