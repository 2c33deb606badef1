//! `/v1/nodes`: adding, reading, resizing, draining and removing.

use std::collections::HashMap;
use std::time::Instant;

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::web::{Data, Json, Path, ReqData};
use allotter_actors::model::{
    Command, Fault, Incident, LaunchScope, MaintenanceWindow, NodeRequest, Refusal, Time,
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::input::{Batch, Body, Paging, Query, resolve_each};
use super::{Api, Caller, Problem, Reply, Role, Session, long_answer};
use crate::server::dispatch::{AgentError, NodeFault};
use crate::server::view::NodeEntry;
use crate::spec::{Amounts, Catalog, NodeSpec, wording};
use crate::wire::{AddedNodes, FaultRecord, List, NodeRecord, Units, WindowRecord};

#[derive(Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct Mode {
    /// Checks the nodes, and adds none.
    dry_run: bool,
}

/// Add nodes
///
/// All are taken or none. A node that is identical to one already there changes nothing. These
/// nodes take tasks without a command, and need no heartbeat.
#[utoipa::path(post, path = "/v1/nodes", tag = "nodes", params(Mode), request_body = Vec<NodeSpec>,
    responses((status = 200, description = "How many were new.", body = AddedNodes)))]
pub async fn add_nodes(
    api: Data<Api>,
    Query(mode): Query<Mode>,
    Batch(specs): Batch<NodeSpec>,
) -> Reply<AddedNodes> {
    let api = api.session().await;
    NodeSpec::check_total(&specs)?;
    let (mut nodes, mut ends) = (Vec::new(), Vec::new());
    resolve_each(specs, |spec| {
        nodes.extend(spec.resolve(&api.catalog)?);
        ends.push(nodes.len());
        Ok(())
    })?;
    let total = nodes.len();
    let repeated = if mode.dry_run {
        count_repeated(&api, &nodes)
    } else {
        api.scheduler.execute(Command::AddNodes(nodes)).await.map(|receipt| receipt.repeated.len())
    };
    let repeated = repeated.map_err(|refusal| {
        // The scheduler counts nodes, and the caller entries that may each stand for many.
        let entry = ends.partition_point(|&end| end <= refusal.entry);
        let refusal = Refusal { entry, ..refusal };
        Problem::refused_entry(&refusal, wording::refusal(&refusal, &api.catalog))
    })?;
    Ok(Json(AddedNodes { added: total - repeated, repeated }))
}

/// What adding the nodes would find, going by the view.
fn count_repeated(api: &Session<'_>, nodes: &[NodeRequest]) -> Result<usize, Refusal> {
    let mut earlier = HashMap::new();
    let mut repeated = 0;
    for (entry, node) in nodes.iter().enumerate() {
        let present = api.view.read().nodes.named(&node.name).map(NodeEntry::as_request);
        match present.as_ref().or(earlier.insert(&node.name, node)) {
            Some(other) if other == node => repeated += 1,
            Some(_) => return Err(Fault::NodeExists(node.name.clone()).at(entry)),
            None => {}
        }
    }
    Ok(repeated)
}

/// List nodes, in order of joining
#[utoipa::path(get, path = "/v1/nodes", tag = "nodes", params(Paging),
    responses((status = 200, description = "A page of nodes.", body = List<NodeRecord>)))]
pub async fn list_nodes(
    api: Data<Api>,
    caller: ReqData<Caller>,
    Query(paging): Query<Paging>,
) -> Result<HttpResponse, Problem> {
    let ((from, limit), caller) = (paging.bounds()?, caller.into_inner());
    long_answer(move || {
        let page = api.view.page_of_nodes(from, limit);
        let catalog = api.configuration.blocking_catalog();
        List::new(page.items.iter().map(|node| record(node, &api, &catalog, &caller)), page.next)
    })
    .await
}

/// Show a node
#[utoipa::path(get, path = "/v1/nodes/{name}", tag = "nodes", params(("name" = String, Path)),
    responses((status = 200, description = "The node.", body = NodeRecord)))]
pub async fn show_node(
    api: Data<Api>,
    caller: ReqData<Caller>,
    name: Path<String>,
) -> Reply<NodeRecord> {
    let api = api.session().await;
    look_up(&api, &caller, &name)
}

/// Replace a node's resources
///
/// Tasks keep running on a node that shrinks under them.
#[utoipa::path(put, path = "/v1/nodes/{name}/resources", tag = "nodes",
    params(("name" = String, Path)), request_body = Amounts,
    responses((status = 200, description = "The node afterwards.", body = NodeRecord)))]
pub async fn resize(
    api: Data<Api>,
    caller: ReqData<Caller>,
    name: Path<String>,
    Body(amounts): Body<Amounts>,
) -> Reply<NodeRecord> {
    let api = api.session().await;
    let capacity = api.catalog.capacity(&amounts)?;
    api.execute(Command::ResizeNode { node: name.as_str().into(), capacity }).await?;
    look_up(&api, &caller, &name)
}

/// Drain a node
///
/// It keeps its tasks and takes no more.
#[utoipa::path(post, path = "/v1/nodes/{name}/drain", tag = "nodes", params(("name" = String, Path)),
    responses((status = 200, description = "The node afterwards.", body = NodeRecord)))]
pub async fn drain(
    api: Data<Api>,
    caller: ReqData<Caller>,
    name: Path<String>,
) -> Reply<NodeRecord> {
    let api = api.session().await;
    set_drained(&api, &caller, &name, true).await
}

/// Let a drained node take tasks again
///
/// A maintenance window that has begun ends, and the node is no longer set aside for any task that it
/// has failed to start. It stays drained while its health check fails.
#[utoipa::path(post, path = "/v1/nodes/{name}/undrain", tag = "nodes", params(("name" = String, Path)),
    responses((status = 200, description = "The node afterwards.", body = NodeRecord)))]
pub async fn undrain(
    api: Data<Api>,
    caller: ReqData<Caller>,
    name: Path<String>,
) -> Reply<NodeRecord> {
    let api = api.session().await;
    if let Some(agents) = &api.agents {
        agents.clear_faults(&name).await;
    }
    set_drained(&api, &caller, &name, false).await
}

/// Remove a node
///
/// Its tasks wait again. A node that runs commands is refused while its agent is connected or it
/// has tasks whose lease has not ended, since their processes would go on.
#[utoipa::path(delete, path = "/v1/nodes/{name}", tag = "nodes", params(("name" = String, Path)),
    responses((status = 200, description = "The node as it was.", body = NodeRecord)))]
pub async fn remove(
    api: Data<Api>,
    caller: ReqData<Caller>,
    name: Path<String>,
) -> Reply<NodeRecord> {
    let api = api.session().await;
    let node = look_up(&api, &caller, &name)?;
    let name = name.as_str().into();
    if !node.runs_commands {
        return api.execute(Command::RemoveNode(name)).await.map(|_| node);
    }
    api.agents()?.deregister(&name).await.map_err(|agent_error| match agent_error {
        AgentError::Refused(refusal) => Problem::refused(refusal.fault, &api.catalog),
        _ => {
            let detail = format!("{} cannot be removed: {agent_error}", wording::quoted(&name));
            Problem::new(StatusCode::CONFLICT, detail)
                .help("drain it, stop its agent, and wait until it shows as silent")
        }
    })?;
    Ok(node)
}

async fn set_drained(
    api: &Session<'_>,
    caller: &Caller,
    name: &str,
    drained: bool,
) -> Reply<NodeRecord> {
    api.execute(Command::DrainNode { node: name.into(), drained }).await?;
    look_up(api, caller, name)
}

pub(super) fn look_up(api: &Session<'_>, caller: &Caller, name: &str) -> Reply<NodeRecord> {
    let found = api.view.read().nodes.named(name).cloned();
    let entry =
        found.ok_or_else(|| Problem::refused(Fault::UnknownNode(name.into()), &api.catalog))?;
    Ok(Json(record(&entry, api, &api.catalog, caller)))
}

fn record(entry: &NodeEntry, api: &Api, catalog: &Catalog, caller: &Caller) -> NodeRecord {
    let (agents, name) = (api.agents.as_ref(), &entry.node.name);
    let faults = agents.iter().flat_map(|agents| agents.faults_of(name));
    let mut faults: Vec<_> = faults.map(|(scope, found)| fault(&scope, found, caller)).collect();
    faults.sort_by(|a, b| (&a.user, &a.reason).cmp(&(&b.user, &b.reason)));
    let (availability, now) = (&entry.availability, Time::wall_clock());
    let window = |window: &MaintenanceWindow| WindowRecord {
        from: window.from.as_secs_f64(),
        until: window.until.as_secs_f64(),
        reason: window.reason.to_string(),
        has_begun: window.from <= now,
    };
    NodeRecord {
        name: entry.node.name.to_string(),
        partition: entry.node.partition.to_string(),
        labels: entry.node.labels.clone(),
        runs_commands: entry.node.runs_commands,
        agent: agents.and_then(|agents| agents.presence(name)),
        confinement: agents.and_then(|agents| agents.confinement(name)),
        faults,
        drained: availability.is_drained(),
        drain_reason: availability.drain.as_deref().map(Into::into),
        failed_check: availability.failed_check.as_deref().map(Into::into),
        maintenance: availability.windows_after(now).map(window).collect(),
        resources: Units(catalog.amounts(&entry.capacity)),
        overcommit: entry.node.overcommit,
        requested: Units::of_tasks(&entry.used, catalog),
        used: entry.sample(now).map(|sample| Units::measured(sample.total, catalog)),
        measured_at: entry.measured_at().map(Time::as_secs_f64),
        opportunistic: Units::of_tasks(&entry.lent, catalog),
        running: entry.running,
        opportunistic_tasks: entry.opportunistic,
    }
}

fn fault(scope: &LaunchScope, fault: NodeFault, caller: &Caller) -> FaultRecord {
    let is_theirs = caller.role == Role::Admin || scope.user() == Some(&caller.identity.user);
    let reason = match scope {
        LaunchScope::Program(_) if !is_theirs => {
            wording::incident(Some(Incident::NoProgram)).into()
        }
        _ => fault.reason,
    };
    let left = fault.until.checked_duration_since(Instant::now());
    let set_aside_until = left.map(|left| Time::wall_clock().as_secs_f64() + left.as_secs_f64());
    FaultRecord { user: scope.user().map(Into::into), reason, set_aside_until }
}
