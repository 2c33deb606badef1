//! `/v1/console`: reads that are cut to the console's pages, so that each page takes one small call.

pub mod app;
pub mod apps;
mod node_search;
mod node_states;
pub mod nodes;
pub mod overview;
mod queue_rows;
pub mod queues;
pub mod usage;

use actix_web::http::StatusCode;
use actix_web::web::{Data, ReqData};
use actix_web::{HttpRequest, HttpResponse, body};
use allotter_actors::model::{ResourceId, Time, Usage};
use serde::Serialize;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use super::{Api, Caller, Problem, Role};
use crate::spec::Catalog;
use crate::wire::{ResourceRecord, Units};

/// What every page of the console needs to know.
#[derive(Debug, Serialize, ToSchema)]
pub struct ConsoleContext {
    /// Whose token this is.
    user: String,
    admin: bool,
    /// Whether the caller sees only their own Kubernetes namespaces.
    tenant: bool,
    /// Whether the cluster is simulated.
    demo: bool,
    /// Whether the server schedules pods, and so refuses changes.
    kubernetes: bool,
    version: String,
    /// The server's clock.
    now: f64,
    /// All but slots.
    resources: Vec<ResourceRecord>,
    partitions: Vec<PartitionCapacity>,
    /// Set while the configuration file is not the one in force.
    refused_config: Option<RefusedConfig>,
}

#[derive(Debug, Serialize, ToSchema)]
struct RefusedConfig {
    /// Whether only the standby that was called has refused its file, and the leader has not.
    on_standby: bool,
    /// Only for an admin, since it quotes the file.
    cause: Option<Problem>,
}

impl RefusedConfig {
    fn of(api: &Api, caller: &Caller) -> Option<Self> {
        let cause = api.configuration.refusal()?;
        Some(Self { on_standby: false, cause: (caller.role == Role::Admin).then_some(cause) })
    }
}

#[derive(Debug, Serialize, ToSchema)]
struct PartitionCapacity {
    name: String,
    capacity: Units,
}

/// Say who is calling, and what kind of server this is
#[utoipa::path(get, path = "/v1/console/context", tag = "console",
    responses((status = 200, description = "The caller and the server.", body = ConsoleContext)))]
pub async fn show_context(
    api: Data<Api>,
    caller: ReqData<Caller>,
    request: HttpRequest,
) -> Result<HttpResponse, Problem> {
    let refused = RefusedConfig::of(&api, &caller);
    if let Some(replica) = &api.replica
        && let Some(answer) = replica.ask_leader(&caller, &request).await?
    {
        return match refused.filter(|_| answer.status().is_success()) {
            Some(refused) => with_standbys_refusal(answer, refused).await,
            None => Ok(answer),
        };
    }
    Ok(HttpResponse::Ok().json(context(&api, &caller, refused).await))
}

/// Each replica reads its own file, so the leader's `answer` knows nothing of a standby's.
async fn with_standbys_refusal(
    answer: HttpResponse,
    refused: RefusedConfig,
) -> Result<HttpResponse, Problem> {
    let unreadable = || Problem::new(StatusCode::BAD_GATEWAY, "cannot read the leader's answer");
    let text = body::to_bytes(answer.into_body()).await.map_err(|_| unreadable())?;
    // Untyped, since the leader may be of another version.
    let mut context: Map<String, Value> =
        serde_json::from_slice(&text).map_err(|_| unreadable())?;
    let on_standby = context.get("refused_config").is_none_or(Value::is_null);
    context.insert("refused_config".into(), json!(RefusedConfig { on_standby, ..refused }));
    Ok(HttpResponse::Ok().json(context))
}

async fn context(
    api: &Api,
    caller: &Caller,
    refused_config: Option<RefusedConfig>,
) -> ConsoleContext {
    let api = api.session().await;
    let (catalog, state) = (&api.catalog, api.view.read());
    let partition = |name: &str| PartitionCapacity {
        name: name.into(),
        capacity: Units::of_tasks(&state.nodes.totals(name).capacity(), catalog),
    };
    let mut partitions: Vec<_> = state.node_policies.keys().map(|name| partition(name)).collect();
    drop(state);
    partitions.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    let resource =
        |id| ResourceRecord { name: catalog.name(id).to_string(), kind: catalog.kind(id) };
    ConsoleContext {
        user: caller.identity.user.clone(),
        admin: caller.role == Role::Admin,
        tenant: caller.role == Role::Tenant,
        demo: api.demo,
        kubernetes: api.agents.is_none(),
        version: env!("CARGO_PKG_VERSION").into(),
        now: Time::wall_clock().as_secs_f64(),
        resources: catalog.ids().filter(|&id| id != ResourceId::SLOTS).map(resource).collect(),
        partitions,
        refused_config,
    }
}

/// The resource that a query names, or cpu.
fn chosen_resource(name: Option<&str>, catalog: &Catalog) -> Result<ResourceId, Problem> {
    let found = name.map_or(Ok(ResourceId::CPU), |name| catalog.id(name));
    found.map_err(|error| Problem::at(StatusCode::BAD_REQUEST, error).field("resource"))
}

/// Only cpu and memory are measured.
fn measured_amount(usage: Usage, resource: ResourceId) -> Option<i64> {
    [ResourceId::CPU, ResourceId::MEMORY].contains(&resource).then(|| usage.resources()[resource])
}

/// Ignores case, and allocates nothing: it runs under the view's lock.
fn mentions(text: &str, sought: &str) -> bool {
    let sought = sought.as_bytes();
    sought.is_empty()
        || text.as_bytes().windows(sought.len()).any(|part| part.eq_ignore_ascii_case(sought))
}
