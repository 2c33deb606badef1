//! The calls of `allotter agent`.

use actix_web::http::StatusCode;
use actix_web::web::{Data, Json, Path, ReqData};
use allotter_actors::model::NodeRequest;

use super::input::Body;
use super::{Api, Caller, Problem, Reply, Role};
use crate::agent::protocol::{Heartbeat, InputOrder, InputRequest, NodeReport, Orders, Taken};
use crate::server::dispatch::{AgentError, Origin};
use crate::spec::wording::quoted;

/// The longest id that an agent may give itself.
const ID_BYTES_MAX: usize = 128;

/// Send an agent's heartbeat
///
/// The first one adds the node. The answer says what to start and to stop. 410 means that the
/// server does not know the agent, and 423 that another agent has the node.
#[utoipa::path(post, path = "/v1/nodes/{name}/heartbeat", tag = "agents",
    params(("name" = String, Path)), request_body = Heartbeat,
    responses((status = 200, description = "The agent's orders.", body = Orders)))]
pub async fn heartbeat(
    api: Data<Api>,
    caller: ReqData<Caller>,
    name: Path<String>,
    body: Result<Body<Heartbeat>, Problem>,
) -> Reply<Orders> {
    check_node(&caller, &name)?;
    let Body(beat) = body?;
    if beat.node.name != *name || beat.node.count.is_some() {
        return Err(Problem::invalid("it must be the one node that the path names").field("node"));
    }
    if beat.agent.len().max(beat.instance.len()) > ID_BYTES_MAX {
        return Err(Problem::invalid(format!("an agent's ids have at most {ID_BYTES_MAX} bytes")));
    }
    let resolved = beat.node.resolve(&api.session().await.catalog);
    let node = resolved.map_err(|error| error.within("node"))?.remove(0);
    let request = NodeRequest { runs_commands: true, ..node };
    answer(&api, api.agents()?.heartbeat(beat, request, Origin::Remote).await).await
}

/// Send the output and the ends of an agent's tasks
#[utoipa::path(post, path = "/v1/nodes/{name}/report", tag = "agents",
    params(("name" = String, Path)), request_body = NodeReport,
    responses((status = 200, description = "They are stored.", body = Taken)))]
pub async fn report_runs(
    api: Data<Api>,
    caller: ReqData<Caller>,
    name: Path<String>,
    body: Result<Body<NodeReport>, Problem>,
) -> Reply<Taken> {
    check_node(&caller, &name)?;
    answer(&api, api.agents()?.report(&name, body?.0).await).await
}

/// Fetch the next input of one of an agent's tasks
#[utoipa::path(post, path = "/v1/nodes/{name}/input", tag = "agents",
    params(("name" = String, Path)), request_body = InputRequest,
    responses((status = 200, description = "What came within 5 s.", body = InputOrder)))]
pub async fn fetch_input(
    api: Data<Api>,
    caller: ReqData<Caller>,
    name: Path<String>,
    body: Result<Body<InputRequest>, Problem>,
) -> Reply<InputOrder> {
    check_node(&caller, &name)?;
    answer(&api, api.agents()?.input(&name, body?.0).await).await
}

fn check_node(caller: &Caller, name: &str) -> Result<(), Problem> {
    match &caller.role {
        Role::Agent { node } if **node != *name => {
            let detail =
                format!("the token is for the node {}, not {}", quoted(node), quoted(name));
            Err(Problem::new(StatusCode::FORBIDDEN, detail).help("give the agent that --name"))
        }
        _ => Ok(()),
    }
}

async fn answer<T>(api: &Api, outcome: Result<T, AgentError>) -> Reply<T> {
    let agent_error = match outcome {
        Ok(answer) => return Ok(Json(answer)),
        Err(agent_error) => agent_error,
    };
    let status = match agent_error {
        AgentError::UnknownAgent => StatusCode::GONE,
        AgentError::Taken => StatusCode::LOCKED,
        AgentError::Conflict(_) => StatusCode::CONFLICT,
        AgentError::Disk(_) => StatusCode::INSUFFICIENT_STORAGE,
        AgentError::Refused(refusal) => {
            return Err(Problem::refused(refusal.fault, &api.session().await.catalog));
        }
    };
    Err(Problem::new(status, agent_error.to_string()))
}
