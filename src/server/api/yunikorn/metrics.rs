//! Those of YuniKorn's series that mean the same here. All are worked out at each scrape.

use actix_web::HttpResponse;
use actix_web::web::Data;
use metrics::{Label, counter, describe_counter, describe_gauge, gauge};
use metrics_exporter_prometheus::PrometheusBuilder;

use super::tally::{STATES, Tallies, Tally};
use super::units::Units;
use super::{Answer, Api, blocking, is_default, nodes, queues};
use crate::server::api::standings::Standings;
use crate::server::view::QueueSummary;

const QUEUE_APPS: &str = "yunikorn_queue_app";
const QUEUE_RESOURCES: &str = "yunikorn_queue_resource";
const APPS: &str = "yunikorn_scheduler_application_total";
const CONTAINERS: &str = "yunikorn_scheduler_container_allocation_attempt_total";
const NODES: &str = "yunikorn_scheduler_node";

pub async fn scrape(api: Data<Api>) -> Answer {
    let standings = Standings::fetch(&api).await;
    let catalog = api.configuration.catalog().await;
    let text = blocking(move || {
        let recorder = PrometheusBuilder::new().build_recorder();
        metrics::with_local_recorder(&recorder, || {
            measure(&api, &standings, &Units::new(&catalog))
        });
        Ok(recorder.handle().render())
    });
    Ok(HttpResponse::Ok()
        .content_type("text/plain; version=0.0.4; charset=utf-8")
        .body(text.await?))
}

fn measure(api: &Api, standings: &Standings, units: &Units) {
    describe_gauge!(QUEUE_APPS, "A leaf queue's apps that are remembered, by state.");
    describe_gauge!(QUEUE_RESOURCES, "A queue's guaranteed, max, allocated and pending amounts.");
    describe_gauge!(APPS, "Apps that are remembered, by state.");
    describe_counter!(CONTAINERS, "Tasks allocated and released.");
    describe_gauge!(NODES, "Nodes that are active or draining.");

    let tallies = Tallies::new(&api.view);
    for queue in api.view.queues() {
        let tally = tallies.of(&queue);
        measure_queue(&queue, &tally, standings, units);
        if queue.config.path.parent().is_none() {
            for state in STATES {
                gauge!(APPS, "state" => state.to_lowercase()).increment(tally.count(state) as f64);
            }
            let nodes = api.view.read().nodes.totals(&queue.partition);
            gauge!(NODES, "state" => "active").increment(nodes.open as f64);
            gauge!(NODES, "state" => "draining").increment(nodes.drained as f64);
        }
    }
    let now = api.view.point();
    counter!(CONTAINERS, "state" => "allocated").absolute(now.placements);
    counter!(CONTAINERS, "state" => "released").absolute(now.releases);

    for (resource, tenths) in nodes::tenths(&api.view, units).into_values().flatten() {
        let resource = resource.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        let name = format!("yunikorn_scheduler_{resource}_node_usage_total");
        describe_gauge!(name.clone(), "Nodes by the part of the resource that is allocated.");
        for (tenth, nodes) in tenths.iter().enumerate() {
            let range = match tenth * 10 {
                0 => "[0,10%]".to_owned(),
                above => format!("({above}%,{}%]", above + 10),
            };
            gauge!(name.clone(), "range" => range).increment(nodes.len() as f64);
        }
    }
}

fn measure_queue(queue: &QueueSummary, tally: &Tally, standings: &Standings, units: &Units) {
    let mut own = vec![Label::new("queue", queue.config.path.to_string())];
    // YuniKorn has no such label, but every partition has a `root`.
    if !is_default(&queue.partition) {
        own.push(Label::new("partition", queue.partition.clone()));
    }
    let labels = |more: &[Label]| [&own[..], more].concat();
    for state in STATES.into_iter().filter(|_| queue.leaf) {
        let labels = labels(&[Label::new("state", state.to_lowercase())]);
        gauge!(QUEUE_APPS, labels).set(tally.count(state) as f64);
    }
    let mut amounts = [
        ("allocated", units.taken(&queues::allocated(queue))),
        ("pending", units.taken(&tally.pending)),
        ("guaranteed", units.capacity(standings.guaranteed(queue).into_iter())),
        ("max", units.capacity(queues::max(queue).into_iter())),
    ];
    // An idle queue's graph should show 0, and not a gap.
    for resource in units.capacity(queue.capacity.iter()).into_keys() {
        amounts[..2].iter_mut().for_each(|(_, taken)| _ = taken.entry(resource).or_default());
    }
    for (state, amounts) in amounts {
        for (resource, amount) in amounts {
            let more = [Label::new("resource", resource.to_owned()), Label::new("state", state)];
            gauge!(QUEUE_RESOURCES, labels(&more)).set(amount as f64);
        }
    }
}
