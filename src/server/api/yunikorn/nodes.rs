//! Nodes, and how full they are.

use std::collections::BTreeMap;
use std::sync::Arc;

use actix_web::web::{Data, Path};
use allotter_actors::model::{RACK, Time};
use serde::Serialize;
use serde_json::{Value, json};

use super::units::{Units, bounded};
use super::{Answer, Api, CLUSTER, Lazy, answer, apps, known, queues_of, roots, written};
use crate::server::view::{NodeEntry, QueueSummary, View};
use crate::wire::Presence;

use crate::spec::pods::HOSTNAME_LABEL as HOSTNAME;

/// For each resource, the names of the nodes in each tenth of their capacity.
pub type Tenths<'a> = BTreeMap<&'a str, [Vec<Arc<str>>; 10]>;

#[derive(Serialize)]
struct Node<A> {
    #[serde(flatten)]
    head: Value,
    allocations: A,
}

pub async fn list(api: Data<Api>, partition: Path<String>) -> Answer {
    answer(api, move |api, catalog| {
        queues_of(api, &partition)?;
        let mut nodes = api.view.nodes_with_runs(&partition, |_| true);
        for (_, runs) in &mut nodes {
            runs.sort_unstable_by_key(|run| (run.app.id, run.task.id));
        }
        let units = &Units::new(catalog);
        written(&Lazy(|| {
            nodes.iter().map(|(entry, runs)| Node {
                head: head(api, entry, units),
                allocations: Lazy(move || {
                    runs.iter().map(move |run| apps::task(&run.app, &run.task, units))
                }),
            })
        }))
    })
    .await
}

fn head(api: &Api, entry: &NodeEntry, units: &Units) -> Value {
    let NodeEntry { node, capacity, used, .. } = entry;
    let presence = api.agents.as_ref().and_then(|agents| agents.presence(&node.name));
    let free = bounded(capacity.iter()).map(|(id, amount)| (id, amount - used[id]));
    known(json!({
        "nodeID": node.name,
        "hostName": node.labels.get(HOSTNAME),
        "rackName": node.labels.get(RACK),
        "attributes": node.labels,
        "capacity": units.capacity(capacity.iter()),
        "allocated": units.taken(used),
        "available": units.capacity(free),
        "utilized": units.percent(used, capacity.iter()),
        "schedulable": entry.availability.is_open(Time::wall_clock()) && presence.is_none_or(|is| is == Presence::Connected),
    }))
}

/// Each partition's nodes, sorted into tenths by use.
pub fn tenths<'a>(view: &View, units: &Units<'a>) -> BTreeMap<Arc<str>, Tenths<'a>> {
    let mut nodes = Vec::new();
    view.each_node(|entry| nodes.push((entry.node.clone(), entry.used, entry.capacity)));
    let mut partitions = BTreeMap::<_, Tenths>::new();
    for (node, used, capacity) in nodes {
        let tenths = partitions.entry(node.partition.clone()).or_default();
        for (resource, percent) in units.percent(&used, capacity.iter()) {
            let tenth = (percent.clamp(1, 100) - 1) / 10;
            tenths.entry(resource).or_default()[tenth as usize].push(node.name.clone());
        }
    }
    partitions
}

pub async fn utilizations(api: Data<Api>) -> Answer {
    answer(api, |api, catalog| {
        let tenths = tenths(&api.view, &Units::new(catalog));
        let bucket = |(tenth, names): (usize, &Vec<Arc<str>>)| {
            let name = format!("{}-{}%", tenth * 10, tenth * 10 + 10);
            json!({"bucketName": name, "numOfNodes": names.len(), "nodeNames": names})
        };
        let partition = |root: &QueueSummary| {
            let resources = tenths.get(&root.partition).into_iter().flatten();
            let resources = resources.map(|(resource, tenths)| {
                let buckets: Value = tenths.iter().enumerate().map(bucket).collect();
                json!({"type": resource, "utilization": buckets})
            });
            let resources: Value = resources.collect();
            json!({"clusterId": CLUSTER, "partition": root.partition, "utilizations": resources})
        };
        written(&roots(api).iter().map(partition).collect::<Vec<_>>())
    })
    .await
}
