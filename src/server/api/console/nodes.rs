//! Every node's load in one resource, and one node with its apps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::web::{Data, Json, Path, ReqData};
use allotter_actors::model::{ResourceId, Time};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::node_search::{WORDS_MAX, Word};
use super::node_states::{NodeState, NodeStates};
use super::{chosen_resource, measured_amount};
use crate::server::api::input::Query;
use crate::server::api::nodes::look_up;
use crate::server::api::sight::Sight;
use crate::server::api::{Api, Caller, Reply, long_answer};
use crate::wire::{NodeRecord, Problem};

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
    /// Up to 16 words, in any case. Each is a part of the node's name, of a label's value or of a
    /// reason, or is `LABEL=VALUE`. That is matched exactly if some node has it, and otherwise in part.
    search: String,
    partition: Option<String>,
    #[param(inline)]
    state: Option<NodeState>,
}

/// The first 100,000 nodes that match, in order of joining, as columns of one length.
#[derive(Debug, Default, Serialize, ToSchema)]
pub struct NodeLoads {
    #[schema(value_type = Vec<String>)]
    names: Vec<Arc<str>>,
    /// Each node's main state.
    states: Vec<NodeState>,
    capacity: Vec<i64>,
    /// By guaranteed tasks.
    requested: Vec<i64>,
    /// Null without a fresh measurement.
    used: Vec<Option<i64>>,
    /// Each node's value of `label`. Empty if none was asked for.
    values: Vec<Option<String>>,
    matching: usize,
    /// The nodes that match whatever their state.
    total: usize,
    /// How many of those are in each state.
    #[schema(value_type = BTreeMap<String, usize>)]
    counts: BTreeMap<NodeState, usize>,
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
    let words = Word::split(&search.search);
    if words.len() > WORDS_MAX {
        let detail = format!("a search has at most {WORDS_MAX} words");
        return Err(Problem::new(StatusCode::BAD_REQUEST, detail).field("search"));
    }
    long_answer(move || loads(&api, &search, &words, resource)).await
}

fn loads(api: &Api, search: &NodeSearch, words: &[String], resource: ResourceId) -> NodeLoads {
    let (mut loads, now) = (NodeLoads::default(), Time::wall_clock());
    let words: Vec<_> = words.iter().map(|word| Word::new(word, &api.view)).collect();
    let node_states = NodeStates::read(api, now);
    api.view.each_node(|entry| {
        let node = &entry.node;
        for label in node.labels.keys() {
            if loads.labels.len() < LABELS_MAX && !loads.labels.contains(label) {
                loads.labels.insert(label.clone());
            }
        }
        if search.partition.as_deref().is_some_and(|name| *name != *node.partition)
            || !words.iter().all(|word| word.matches(entry, now))
        {
            return;
        }
        let mut states = node_states.of(entry);
        loads.total += 1;
        for state in states.clone() {
            *loads.counts.entry(state).or_default() += 1;
        }
        if search.state.is_some_and(|wanted| !states.clone().any(|state| state == wanted)) {
            return;
        }
        loads.matching += 1;
        if loads.matching > NODES_MAX {
            return;
        }
        loads.names.push(node.name.clone());
        loads.states.extend(states.next());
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
    /// The main one is first.
    states: Vec<NodeState>,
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
    let node_states = NodeStates::read(&api, Time::wall_clock());
    let api = api.session().await;
    let Json(node) = look_up(&api, &caller, &name)?;
    let states = api.view.read().nodes.named(&name).map(|entry| node_states.of(entry));
    let states = states.into_iter().flatten().collect();
    let apps = api.view.apps_on(&name, APPS_MAX, |app| sight.shows_app(app)).into_iter();
    let apps = apps.map(|(app, tasks)| ResidentApp { name: app.name().to_string(), tasks });
    Ok(Json(DescribedNode { node, states, apps: apps.collect() }))
}
