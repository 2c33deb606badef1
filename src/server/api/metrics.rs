//! `/metrics`. Counters and histograms are recorded as things happen; gauges are read from the view
//! at each scrape, so they cost nothing in between and go when their queue does.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::iter::successors;
use std::sync::Arc;
use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::web::Data;
use allotter_actors::Storage;
use allotter_actors::model::{Balance, QueuePath, ResourceId, Scope, Standing, Time, Usage};
use metrics::{describe_gauge, describe_histogram, gauge};
use metrics_exporter_prometheus::formatting::{
    sanitize_label_value, write_help_line, write_type_line,
};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use miette::IntoDiagnostic;
use tokio::sync::Mutex;

use super::standings::Standings;
use super::{Api, Problem, blocking};
use crate::kubernetes::host::METERS_UNSAVED;
use crate::server::view::{Held, Measured, PLACEMENT_LATENCY, PartitionTotals, QueueSummary, View};
use crate::spec::PeriodName;
use crate::wire::Presence;

/// Histogram buckets, from a short round to a day of waiting.
const BUCKETS_SECONDS: [f64; 20] = [
    0.00001, 0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0,
    5.0, 15.0, 60.0, 300.0, 1800.0, 10800.0, 86400.0,
];

/// Samples pile up until they are folded into buckets, which must not wait for a scrape.
const FOLD_EVERY: Duration = Duration::from_secs(1);

/// Held while a scrape is written. The probes' port takes no token, and scrapes that ran side by side
/// could take every core from the scheduler.
static SCRAPING: Mutex<()> = Mutex::const_new(());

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
        describe_gauge!(
            METERS_UNSAVED,
            "1 while a leader on Kubernetes cannot save past shares and budgets, or else 0."
        );
        gauge!(METERS_UNSAVED).set(0);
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

/// Read the metrics
#[utoipa::path(get, path = "/metrics", tag = "server",
    responses((status = 200, description = "Prometheus text.", body = String, content_type = "text/plain")))]
pub async fn scrape(api: Data<Api>) -> Result<HttpResponse, Problem> {
    let turn = SCRAPING.lock().await;
    let standings = Standings::fetch(&api).await;
    let text = blocking(move || {
        let _turn = turn;
        Ok(write_all(&api, &standings))
    });
    Ok(HttpResponse::Ok()
        .content_type("text/plain; version=0.0.4; charset=utf-8")
        .body(text.await?))
}

fn write_all(api: &Api, standings: &Standings) -> String {
    let now = Time::wall_clock();
    let (measured, waits) = (api.view.measured(now), longest_waits(&api.view, now));
    let queues = api.view.queues_with(&measured);
    let held = api.view.resource_seconds();
    let catalog = api.configuration.blocking_catalog();
    let resources: Vec<_> = catalog.ids().map(|id| label("resource", catalog.name(id))).collect();
    let mut gauges = Gauges { text: api.metrics.0.render(), resources, family: ("", None) };
    if let Some(store) = &api.store {
        gauges.begin(
            "allotter_store_full",
            "1 while new work is refused for lack of disk, or else 0.",
        );
        gauges.write(&[], u8::from(!store.has_room()).into());
    }
    write_partitions(&mut gauges, &queues, &measured, api);
    let labels = |queue: &QueueSummary| {
        label("partition", &queue.partition) + "," + &label("queue", queue.config.path.as_str())
    };
    let queues: Vec<_> = queues.iter().map(|queue| (labels(queue), queue)).collect();
    write_queues(&mut gauges, &queues, &waits, standings);
    write_standings(&mut gauges, &queues, standings);
    write_resource_seconds(&mut gauges, &held);
    gauges.text
}

/// Gauges as Prometheus text. A recorder would hash and keep every series first, which takes
/// several times as long.
struct Gauges {
    text: String,
    /// The label of each resource, by id.
    resources: Vec<String>,
    /// The name of the gauge that is being written, and its description until it has a series.
    family: (&'static str, Option<&'static str>),
}

impl Gauges {
    fn begin(&mut self, name: &'static str, description: &'static str) {
        self.family = (name, Some(description));
    }

    fn write(&mut self, labels: &[&str], value: f64) {
        let (text, name) = (&mut self.text, self.family.0);
        if let Some(description) = self.family.1.take() {
            write_help_line(text, name, None, None, description);
            // By Prometheus's convention, only a counter's name ends so.
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            write_type_line(text, name, None, None, kind);
        }
        text.push_str(name);
        for (position, label) in labels.iter().enumerate() {
            text.push(if position == 0 { '{' } else { ',' });
            text.push_str(label);
        }
        let close = if labels.is_empty() { "" } else { "}" };
        writeln!(text, "{close} {value}").expect("a string takes any text");
    }

    fn write_amounts(&mut self, labels: &str, amounts: impl Iterator<Item = (ResourceId, i64)>) {
        self.write_figures(labels, amounts.map(|(id, amount)| (id, amount as f64)));
    }

    /// Leaves out the resources that the catalog lacks.
    fn write_figures(&mut self, labels: &str, amounts: impl Iterator<Item = (ResourceId, f64)>) {
        let resources = std::mem::take(&mut self.resources);
        for (id, amount) in amounts {
            if let Some(resource) = resources.get(id.index()) {
                self.write(&[labels, resource], amount);
            }
        }
        self.resources = resources;
    }
}

fn label(key: &str, value: &str) -> String {
    format!("{key}=\"{}\"", sanitize_label_value(value))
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

fn write_queues(
    gauges: &mut Gauges,
    queues: &[(String, &QueueSummary)],
    waits: &HashMap<(Arc<str>, QueuePath), Duration>,
    standings: &Standings,
) {
    let mut family = |name, description, write: &dyn Fn(&mut Gauges, &str, &QueueSummary)| {
        gauges.begin(name, description);
        for (labels, queue) in queues {
            write(gauges, labels, queue);
        }
    };
    family(
        "allotter_queue_apps",
        "Apps in a queue and below it that have not ended.",
        &|gauges, labels, queue| gauges.write(&[labels], queue.usage.apps as f64),
    );
    family(
        "allotter_queue_running_tasks",
        "Tasks in a queue and below it that hold resources.",
        &|gauges, labels, queue| gauges.write(&[labels], queue.usage.running as f64),
    );
    family(
        "allotter_queue_opportunistic_tasks",
        "Opportunistic tasks in a queue and below it.",
        &|gauges, labels, queue| gauges.write(&[labels], queue.usage.opportunistic as f64),
    );
    family(
        "allotter_queue_waiting_tasks",
        "Tasks in a queue and below it that wait.",
        &|gauges, labels, queue| gauges.write(&[labels], queue.usage.waiting as f64),
    );
    family(
        "allotter_queue_longest_wait_seconds",
        "The age of the oldest app there that has yet to start.",
        &|gauges, labels, queue| {
            let wait = waits.get(&(queue.partition.clone(), queue.config.path.clone()));
            gauges.write(&[labels], wait.map_or(0.0, Duration::as_secs_f64));
        },
    );
    family(
        "allotter_queue_requested",
        "What guaranteed tasks in a queue and below it hold.",
        &|gauges, labels, queue| {
            gauges.write_amounts(labels, ResourceId::all().map(|id| (id, queue.usage.used[id])));
        },
    );
    family(
        "allotter_queue_opportunistic",
        "What opportunistic tasks in a queue and below it hold.",
        &|gauges, labels, queue| {
            gauges.write_amounts(labels, amounts_of(Some(Usage::of(&queue.usage.lent))));
        },
    );
    family(
        "allotter_queue_used",
        "What tasks in a queue and below it are measured to use.",
        &|gauges, labels, queue| gauges.write_amounts(labels, amounts_of(queue.measured)),
    );
    family(
        "allotter_queue_guaranteed",
        "A queue's guarantee at the capacity that can be used, in base units.",
        &|gauges, labels, queue| {
            gauges.write_amounts(labels, standings.guaranteed(queue).into_iter());
        },
    );
    family(
        "allotter_queue_max",
        "A queue's maximum at present capacity, in base units.",
        &|gauges, labels, queue| {
            gauges.write_amounts(labels, queue.config.max.resolve(&queue.capacity));
        },
    );
}

/// Users and groups have no series of their own: they are unbounded, and the probes' port takes no
/// token. Each queue has those of the user, and of the group, with the smallest part of a budget left.
fn write_standings(gauges: &mut Gauges, queues: &[(String, &QueueSummary)], standings: &Standings) {
    gauges.begin(
        "allotter_queue_past_share",
        "A queue's part of its partition over time, from 0 to 1.",
    );
    let mut balances = Vec::new();
    for (labels, queue) in queues {
        let mut lowest = BTreeMap::new();
        for Standing { name, past_share, budgets, .. } in standings.of(queue) {
            let scope = match name.scope {
                Scope::Queue => {
                    gauges.write(&[labels], *past_share);
                    "queue"
                }
                Scope::User(_) => "user",
                Scope::Group(_) => "group",
                Scope::Namespace(_) => continue,
            };
            for balance in budgets {
                let key = (scope, PeriodName::from(balance.period), balance.resource);
                let least = lowest.entry(key).or_insert(balance);
                if part_left(balance) < part_left(least) {
                    *least = balance;
                }
            }
        }
        for ((scope, period, resource), balance) in lowest {
            let Some(resource) = gauges.resources.get(resource.index()) else { continue };
            let (scope, period) = (label("scope", scope), label("period", period.as_str()));
            balances.push((format!("{labels},{scope},{period},{resource}"), balance));
        }
    }
    let mut family = |name, description, value: fn(&Balance) -> f64| {
        gauges.begin(name, description);
        for (labels, balance) in &balances {
            gauges.write(&[labels], value(balance));
        }
    };
    family(
        "allotter_budget_resource_seconds",
        "A budget for one period, in base units times seconds.",
        |balance| balance.budget,
    );
    family(
        "allotter_budget_spent_resource_seconds",
        "What has been spent of it in this period.",
        |balance| balance.spent,
    );
    family(
        "allotter_budget_left_resource_seconds",
        "What is left of it, with running tasks counted to their time limits.",
        Balance::left,
    );
    family(
        "allotter_budget_renewal_timestamp_seconds",
        "When its next period begins.",
        |balance| balance.renews_at.as_secs_f64(),
    );
}

/// A budget of 0 is meant to be empty, so it must not hide one that is running out.
fn part_left(balance: &Balance) -> f64 {
    if balance.budget > 0.0 { balance.left() / balance.budget } else { f64::INFINITY }
}

fn write_resource_seconds(gauges: &mut Gauges, queues: &[(Arc<str>, QueuePath, Held)]) {
    gauges.begin(
        "allotter_queue_resource_seconds_total",
        "What a queue's own tasks have held, in base units by seconds.",
    );
    for (partition, queue, held) in queues {
        let labels = label("partition", partition) + "," + &label("queue", queue.as_str());
        let listed = ResourceId::all().filter(|&id| id != ResourceId::SLOTS);
        gauges.write_figures(&labels, listed.map(|id| (id, held[id.index()])));
    }
}

fn write_partitions(
    gauges: &mut Gauges,
    queues: &[QueueSummary],
    measured: &HashMap<Arc<str>, Measured>,
    api: &Api,
) {
    let roots = queues.iter().filter(|queue| queue.config.path.parent().is_none());
    let roots: Vec<_> = roots.map(|root| (label("partition", &root.partition), root)).collect();
    let absent: Vec<_> = api.agents.iter().flat_map(|agents| agents.absent()).collect();
    gauges.begin("allotter_nodes", "A partition's nodes: open, drained, silent or lost.");
    for (partition, root) in &roots {
        let PartitionTotals { mut open, mut drained, .. } =
            api.view.read().nodes.totals(&root.partition);
        let (mut silent, mut lost) = (0, 0);
        for (entry, presence) in &absent {
            if entry.node.partition == root.partition {
                let counted =
                    if entry.availability.is_drained() { &mut drained } else { &mut open };
                *counted = counted.saturating_sub(1);
                *(if *presence == Presence::Lost { &mut lost } else { &mut silent }) += 1;
            }
        }
        let states = [("open", open), ("drained", drained), ("silent", silent), ("lost", lost)];
        for (state, nodes) in states {
            gauges.write(&[partition, &label("state", state)], nodes as f64);
        }
    }
    gauges.begin("allotter_measured_nodes", "A partition's nodes that have a fresh measurement.");
    for (partition, root) in &roots {
        let nodes = measured.get(&root.partition).map_or(0, |sums| sums.nodes);
        gauges.write(&[partition], nodes as f64);
    }
    gauges.begin(
        "allotter_used",
        "What a partition's nodes with a fresh measurement use, in base units.",
    );
    for (partition, root) in &roots {
        let total = measured.get(&root.partition).map(|sums| sums.total);
        gauges.write_amounts(partition, amounts_of(total));
    }
    gauges.begin("allotter_capacity", "What a partition's nodes have, in base units.");
    for (partition, root) in &roots {
        // One node that omits slots makes their total unlimited, which no graph can use.
        let resources = ResourceId::all().filter(|&id| id != ResourceId::SLOTS);
        gauges.write_amounts(partition, resources.map(|id| (id, root.capacity[id])));
    }
}

/// What was not measured has no series, since 0 would say that it is idle.
fn amounts_of(usage: Option<Usage>) -> impl Iterator<Item = (ResourceId, i64)> {
    let both = |Usage { cpu, memory }| [(ResourceId::CPU, cpu), (ResourceId::MEMORY, memory)];
    usage.into_iter().flat_map(both)
}
