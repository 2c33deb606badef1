//! Every node's load in one resource, and one node with its apps.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use actix_web::HttpResponse;
use actix_web::web::{Data, Json, Path, ReqData};
use allotter_actors::model::{Node, ResourceId, Time};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{chosen_resource, measured_amount, mentions};
use crate::server::api::input::Query;
use crate::server::api::nodes::look_up;
use crate::server::api::sight::Sight;
use crate::server::api::{Api, Caller, Reply, long_answer};
use crate::wire::{NodeRecord, Presence, Problem};

/// Later nodes are only counted.
const NODES_MAX: usize = 100_000;
/// Further names of labels are not offered, though any may be asked for.
const LABELS_MAX: usize = 200;
/// A node's other apps are left out.
const APPS_MAX: usize = 20;

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct NodeSearch {
    /// `cpu` by default.
    resource: Option<String>,
    /// The label whose values are wanted.
    label: Option<String>,
    /// A part of the node's name or of a label's value, in any case, or exactly `LABEL=VALUE`.
    search: String,
    partition: Option<String>,
}

impl NodeSearch {
    fn matches(&self, node: &Node) -> bool {
        let sought = self.search.trim();
        let found = match sought.split_once('=') {
            Some((label, value)) => {
                node.labels.get(label.trim_end()).is_some_and(|has| has == value.trim_start())
            }
            None => {
                mentions(&node.name, sought)
                    || node.labels.values().any(|value| mentions(value, sought))
            }
        };
        found && self.partition.as_deref().is_none_or(|name| *name == *node.partition)
    }
}

#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum NodeState {
    Open,
    Drained,
    Silent,
    Lost,
}

/// The first 100,000 nodes that match, in order of joining, as columns of one length.
#[derive(Debug, Default, Serialize, ToSchema)]
pub struct NodeLoads {
    #[schema(value_type = Vec<String>)]
    names: Vec<Arc<str>>,
    states: Vec<NodeState>,
    capacity: Vec<i64>,
    /// By guaranteed tasks.
    requested: Vec<i64>,
    /// Null without a fresh measurement.
    used: Vec<Option<i64>>,
    /// Each node's value of `label`. Empty if none was asked for.
    values: Vec<Option<String>>,
    matching: usize,
    /// Up to 200 names of labels that any node has.
    #[schema(value_type = Vec<String>)]
    labels: BTreeSet<String>,
}

/// List every node's load in one resource
#[utoipa::path(get, path = "/v1/console/nodes", tag = "console", params(NodeSearch),
    responses((status = 200, description = "The nodes that match.", body = NodeLoads)))]
pub async fn list_loads(
    api: Data<Api>,
    Query(search): Query<NodeSearch>,
) -> Result<HttpResponse, Problem> {
    let resource = chosen_resource(search.resource.as_deref(), &api.session().await.catalog)?;
    long_answer(move || loads(&api, &search, resource)).await
}

fn loads(api: &Api, search: &NodeSearch, resource: ResourceId) -> NodeLoads {
    let absent = api.agents.iter().flat_map(|agents| agents.absent());
    let absent: HashMap<_, _> =
        absent.map(|(entry, presence)| (entry.node.name.clone(), presence)).collect();
    let (mut loads, now) = (NodeLoads::default(), Time::wall_clock());
    api.view.each_node(|entry| {
        let node = &entry.node;
        for label in node.labels.keys() {
            if loads.labels.len() < LABELS_MAX && !loads.labels.contains(label) {
                loads.labels.insert(label.clone());
            }
        }
        if !search.matches(node) {
            return;
        }
        loads.matching += 1;
        if loads.matching > NODES_MAX {
            return;
        }
        loads.names.push(node.name.clone());
        loads.states.push(match absent.get(&node.name) {
            Some(Presence::Lost) => NodeState::Lost,
            Some(_) => NodeState::Silent,
            None if !entry.availability.is_open(now) => NodeState::Drained,
            None => NodeState::Open,
        });
        loads.capacity.push(entry.capacity[resource]);
        loads.requested.push(entry.used[resource]);
        loads.used.push(entry.sample(now).and_then(|last| measured_amount(last.total, resource)));
        loads.values.extend(search.label.as_ref().map(|label| node.labels.get(label).cloned()));
    });
    loads
}

#[derive(Debug, Serialize, ToSchema)]
pub struct DescribedNode {
    node: NodeRecord,
    /// The 20 with most tasks on it.
    apps: Vec<ResidentApp>,
}

#[derive(Debug, Serialize, ToSchema)]
struct ResidentApp {
    name: String,
    tasks: u32,
}

/// Show a node, and the apps on it
#[utoipa::path(get, path = "/v1/console/nodes/{name}", tag = "console", params(("name" = String, Path)),
    responses((status = 200, description = "The node.", body = DescribedNode)))]
pub async fn describe_node(
    api: Data<Api>,
    caller: ReqData<Caller>,
    name: Path<String>,
) -> Reply<DescribedNode> {
    let sight = Sight::of(&api, &caller).await?;
    let api = api.session().await;
    let Json(node) = look_up(&api, &caller, &name)?;
    let apps = api.view.apps_on(&name, APPS_MAX, |app| sight.shows_app(app)).into_iter();
    let apps = apps.map(|(app, tasks)| ResidentApp { name: app.name().to_string(), tasks });
    Ok(Json(DescribedNode { node, apps: apps.collect() }))
}
