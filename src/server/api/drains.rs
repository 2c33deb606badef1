//! Draining several nodes at once, and their maintenance windows.

use actix_web::web::{Data, Json, ReqData};
use allotter_actors::model::{AvailabilityChange, Command, Fault, Time};

use super::input::Body;
use super::nodes::look_up;
use super::{Api, Caller, Problem, Reply, Session};
use crate::spec::{CallOffSpec, DrainSpec, UndrainSpec};
use crate::wire::{List, NodeRecord};

/// Drain nodes, or plan their maintenance
///
/// All are changed or none. With `until` they get a maintenance window: before it they take only tasks
/// whose time limits end first, during it none, and afterwards they open by themselves. Running tasks go on.
#[utoipa::path(post, path = "/v1/drain", tag = "nodes", request_body = DrainSpec,
    responses((status = 200, description = "The nodes afterwards.", body = List<NodeRecord>)))]
pub async fn drain_nodes(
    api: Data<Api>,
    caller: ReqData<Caller>,
    Body(spec): Body<DrainSpec>,
) -> Reply<List<NodeRecord>> {
    let change = spec.resolve(Time::wall_clock())?;
    let api = api.session().await;
    execute(&api, &spec.nodes, change).await?;
    records(&api, &caller, &spec.nodes)
}

/// Let drained nodes take tasks again
///
/// As the call for one node does. Maintenance windows that have yet to begin stay.
#[utoipa::path(post, path = "/v1/undrain", tag = "nodes", request_body = UndrainSpec,
    responses((status = 200, description = "The nodes afterwards.", body = List<NodeRecord>)))]
pub async fn undrain_nodes(
    api: Data<Api>,
    caller: ReqData<Caller>,
    Body(UndrainSpec { nodes }): Body<UndrainSpec>,
) -> Reply<List<NodeRecord>> {
    let api = api.session().await;
    execute(&api, &nodes, AvailabilityChange::Undrain).await?;
    if let Some(agents) = &api.agents {
        for node in &nodes {
            agents.clear_faults(node).await;
        }
    }
    records(&api, &caller, &nodes)
}

/// Call off maintenance windows
#[utoipa::path(post, path = "/v1/maintenance/call-off", tag = "nodes", request_body = CallOffSpec,
    responses((status = 200, description = "The nodes afterwards.", body = List<NodeRecord>)))]
pub async fn call_off(
    api: Data<Api>,
    caller: ReqData<Caller>,
    Body(spec): Body<CallOffSpec>,
) -> Reply<List<NodeRecord>> {
    let api = api.session().await;
    let availability = |name: &String| {
        let found = api.view.read().nodes.named(name).map(|entry| entry.availability.clone());
        found
            .ok_or_else(|| Problem::refused(Fault::UnknownNode(name.as_str().into()), &api.catalog))
    };
    let present = spec.nodes.iter().map(availability).collect::<Result<Vec<_>, _>>()?;
    let change = spec.resolve(present.iter().map(|node| &**node), Time::wall_clock())?;
    execute(&api, &spec.nodes, change).await?;
    records(&api, &caller, &spec.nodes)
}

async fn execute(
    api: &Session<'_>,
    nodes: &[String],
    change: AvailabilityChange,
) -> Result<(), Problem> {
    if nodes.is_empty() {
        return Err(Problem::invalid("name at least one node").field("nodes"));
    }
    let nodes = nodes.iter().map(|name| name.as_str().into()).collect();
    api.execute(Command::ChangeAvailability { nodes, change }).await.map(drop)
}

/// A node that has been removed meanwhile is left out.
fn records(api: &Session<'_>, caller: &Caller, nodes: &[String]) -> Reply<List<NodeRecord>> {
    let found = nodes.iter().filter_map(|name| look_up(api, caller, name).ok());
    Ok(Json(List::new(found.map(Json::into_inner), None::<u64>)))
}
