//! `/v1/console`: reads that are cut to the console's pages, so that each page takes one small call.

pub mod apps;
pub mod nodes;
pub mod overview;

use actix_web::http::StatusCode;
use actix_web::web::{Data, Json, ReqData};
use allotter_actors::model::{ResourceId, Time, Usage};
use serde::Serialize;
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
}

#[derive(Debug, Serialize, ToSchema)]
struct PartitionCapacity {
    name: String,
    capacity: Units,
}

/// Say who is calling, and what kind of server this is
#[utoipa::path(get, path = "/v1/console/context", tag = "console",
    responses((status = 200, description = "The caller and the server.", body = ConsoleContext)))]
pub async fn show_context(api: Data<Api>, caller: ReqData<Caller>) -> Json<ConsoleContext> {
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
    Json(ConsoleContext {
        user: caller.identity.user.clone(),
        admin: caller.role == Role::Admin,
        tenant: caller.role == Role::Tenant,
        demo: api.demo,
        kubernetes: api.agents.is_none(),
        version: env!("CARGO_PKG_VERSION").into(),
        now: Time::wall_clock().as_secs_f64(),
        resources: catalog.ids().filter(|&id| id != ResourceId::SLOTS).map(resource).collect(),
        partitions,
    })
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
