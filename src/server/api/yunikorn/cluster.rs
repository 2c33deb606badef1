//! Clusters, partitions and history.

use actix_web::web::Data;
use allotter_actors::model::NodePolicy;
use serde_json::json;

use super::tally::Tallies;
use super::units::{Units, nanoseconds};
use super::{Answer, Api, CLUSTER, answer, known, roots, written};
use crate::server::view::{Point, QueueSummary};

pub async fn clusters(api: Data<Api>) -> Answer {
    answer(api, |api, _| {
        let cluster = |root: &QueueSummary| {
            json!({
                "clusterName": CLUSTER,
                "partition": root.partition,
                "startTime": nanoseconds(api.view.started_at),
                "rmBuildInformation": [{"rmId": CLUSTER, "buildVersion": env!("CARGO_PKG_VERSION")}],
            })
        };
        written(&roots(api).iter().map(cluster).collect::<Vec<_>>())
    })
    .await
}

pub async fn partitions(api: Data<Api>) -> Answer {
    answer(api, |api, catalog| {
        let (units, tallies) = (Units::new(catalog), Tallies::new(&api.view));
        let partition = |root: &QueueSummary| {
            let QueueSummary { partition, usage, capacity, .. } = root;
            let nodes = api.view.read().nodes.totals(partition);
            let policy = api.view.read().node_policies.get(partition).map(|policy| match policy {
                NodePolicy::Spread | NodePolicy::Even => "fair",
                NodePolicy::Pack => "binpacking",
                NodePolicy::Fragmentation => "fragmentation",
            });
            let mut apps = tallies.of(root).apps;
            apps.insert("total", apps.values().sum());
            json!({
                "clusterId": CLUSTER,
                "name": partition,
                "state": "Active",
                "capacity": {
                    "capacity": units.capacity(capacity.iter()),
                    "usedCapacity": units.taken(&usage.used),
                    "utilization": units.percent(&usage.used, capacity.iter()),
                },
                "nodeSortingPolicy": known(json!({"type": policy})),
                "applications": apps,
                "totalNodes": nodes.open + nodes.drained,
                "totalContainers": usage.running,
            })
        };
        written(&roots(api).iter().map(partition).collect::<Vec<_>>())
    })
    .await
}

pub async fn app_history(api: Data<Api>) -> Answer {
    history(api, "totalApplications", |point| point.running_apps).await
}

pub async fn container_history(api: Data<Api>) -> Answer {
    history(api, "totalContainers", |point| point.running_tasks).await
}

/// A series of totals. It ends with the present, and so agrees with the other replies.
async fn history(api: Data<Api>, field: &'static str, total: fn(&Point) -> u64) -> Answer {
    answer(api, move |api, _| {
        let points = api.view.history().into_iter().chain([api.view.point()]);
        let record = |point: Point| {
            json!({"timestamp": nanoseconds(point.at), field: total(&point).to_string()})
        };
        written(&points.map(record).collect::<Vec<_>>())
    })
    .await
}
