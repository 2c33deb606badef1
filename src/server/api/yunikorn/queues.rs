//! A partition's tree of queues.

use actix_web::web::{Data, Path};
use allotter_actors::model::{QueueOrigin, ResourceId, Resources};
use serde_json::{Value, json};

use super::tally::Tallies;
use super::units::Units;
use super::{Answer, Api, answer, known, queues_of, written};
use crate::server::api::standings::Standings;
use crate::server::view::QueueSummary;

pub async fn tree(api: Data<Api>, partition: Path<String>) -> Answer {
    let standings = Standings::fetch(&api).await;
    answer(api, move |api, catalog| {
        let queues = queues_of(api, &partition)?;
        written(&subtree(&queues, &Tallies::new(&api.view), &standings, &Units::new(catalog)))
    })
    .await
}

/// Root's is the partition's capacity, where it sets none that is lower.
pub fn max(queue: &QueueSummary) -> Vec<(ResourceId, i64)> {
    let own = queue.config.max.resolve(&queue.capacity);
    if queue.config.path.parent().is_some() {
        return own.collect();
    }
    let own = own.fold(Resources::UNLIMITED, |all, (id, amount)| all.with(id, amount));
    queue.capacity.iter().map(|(id, amount)| (id, amount.min(own[id]))).collect()
}

/// Tasks of both kinds count against a maximum.
pub fn allocated(queue: &QueueSummary) -> Resources {
    queue.usage.used.saturating_add(&queue.usage.lent)
}

/// `queues` are a queue and all those below it, each before its children.
fn subtree(
    queues: &[QueueSummary],
    tallies: &Tallies,
    standings: &Standings,
    units: &Units,
) -> Value {
    let [queue, below @ ..] = queues else { return Value::Null };
    let QueueSummary { config, origin, .. } = queue;
    let is_child = |other: &QueueSummary| other.config.path.parent().as_ref() == Some(&config.path);
    let branches = || below.chunk_by(|_, next| !is_child(next));
    let (tally, max, allocated) = (tallies.of(queue), max(queue), allocated(queue));
    let mut record = known(json!({
        "queuename": config.path.as_str(),
        "partition": queue.partition,
        "parent": config.path.parent().map(|parent| parent.to_string()),
        "status": if *origin == QueueOrigin::Draining { "Draining" } else { "Active" },
        "isLeaf": queue.leaf,
        "isManaged": *origin != QueueOrigin::Created,
        "maxResource": units.capacity(max.iter().copied()),
        "guaranteedResource": units.capacity(standings.guaranteed(queue).into_iter()),
        "allocatedResource": units.taken(&allocated),
        "pendingResource": units.taken(&tally.pending),
        "absUsedCapacity": units.percent(&allocated, max.iter().copied()),
        "maxRunningApps": config.max_apps,
        "runningApps": tally.count("Running"),
        "priorityOffset": config.priority,
        "childNames": branches().map(|branch| branch[0].config.path.as_str()).collect::<Vec<_>>(),
    }));
    record["children"] =
        branches().map(|branch| subtree(branch, tallies, standings, units)).collect();
    record
}
