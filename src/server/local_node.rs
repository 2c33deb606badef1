//! The server's own machine as a node: an agent like any other, whose calls stay in this process.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{NodeRequest, PartitionConfig};
use miette::{IntoDiagnostic, Result, WrapErr, ensure, miette};
use tokio::runtime::Handle;

use crate::agent::protocol::{
    Heartbeat, InputOrder, InputRequest, Link, LinkError, NodeReport, Orders, Taken,
};
use crate::agent::{self, Agent, HealthCheck};
use crate::server::dispatch::{AgentError, Agents, Origin};
use crate::spec::{Catalog, NodeSpec, Settings};
use crate::wire::WayToServer;

const FOLDER: &str = "node";

/// A call that the shutdown cut off is not complained of unless the process is still there then.
const EXIT_WAIT: Duration = Duration::from_secs(5);

pub struct LocalNode {
    /// Whether it lends its idle capacity.
    pub overcommit: bool,
    /// Where its tasks find the server.
    pub server_url: String,
    pub health_check: Option<HealthCheck>,
}

/// Adds this machine as a node to the default partition or, where there is none of that name, to
/// the first.
pub async fn join(
    agents: &Arc<Agents>,
    data_dir: &Path,
    settings: &Settings,
    LocalNode { overcommit, server_url, health_check }: LocalNode,
) -> Result<()> {
    let earlier = agents.local_nodes();
    let names = || settings.scheduler.partitions.iter().map(|partition| &partition.name);
    let default = names().find(|name| ***name == *PartitionConfig::DEFAULT_NAME);
    let partition = earlier.first().map(|entry| &entry.node.partition).or(default);
    let partition = partition.or(names().next()).map(ToString::to_string);
    let spec = NodeSpec {
        name: FOLDER.into(),
        partition,
        resources: agent::detect_resources()?,
        overcommit: Some(overcommit),
        ..NodeSpec::default()
    };
    let catalog = settings.catalog.clone();
    let link =
        InProcess { agents: agents.clone(), runtime: Handle::current(), catalog, server_url };
    let agent = Agent::open(&data_dir.join(FOLDER), None, spec, health_check, link)?;
    for other in earlier.iter().filter(|entry| *entry.node.name != *agent.name()) {
        agents.mark_lost(&other.node.name).await.into_diagnostic()?;
    }
    let name = agent.name().to_owned();
    let joined = tokio::task::spawn_blocking(|| agent.join()).await.into_diagnostic()?;
    joined.wrap_err_with(|| format!("this machine cannot be the node {name:?}"))
}

/// Removes the node that an earlier start added.
pub async fn leave(agents: &Agents) -> Result<()> {
    for entry in agents.local_nodes() {
        let name = &entry.node.name;
        ensure!(
            entry.running == 0,
            help = format!(
                "start without --no-local-node, run `allotter drain {name}`, and let them end"
            ),
            "this machine has tasks, as the node {name:?}"
        );
        agents.deregister(name).await.into_diagnostic()?;
    }
    Ok(())
}

#[derive(Debug)]
struct InProcess {
    agents: Arc<Agents>,
    runtime: Handle,
    catalog: Catalog,
    server_url: String,
}

impl InProcess {
    fn call<T: Send + 'static>(
        &self,
        call: impl Future<Output = Result<T, AgentError>> + Send + 'static,
    ) -> Result<T, LinkError> {
        let Ok(answer) = pollster::block_on(self.runtime.spawn(call)) else {
            std::thread::sleep(EXIT_WAIT);
            return Err(LinkError::Transient("the server has stopped".into()));
        };
        answer.map_err(|agent_error| match agent_error {
            AgentError::UnknownAgent => LinkError::UnknownAgent,
            other => {
                LinkError::Refused(miette!(help = "--no-local-node does without it", "{other}"))
            }
        })
    }
}

impl Link for InProcess {
    fn way_for_tasks(&self) -> WayToServer {
        WayToServer { url: self.server_url.clone(), ..WayToServer::default() }
    }

    fn heartbeat(&self, beat: &Heartbeat, _: Duration) -> Result<Orders, LinkError> {
        // The host name need not pass for a name that a user may give.
        let spec = NodeSpec { name: FOLDER.into(), ..beat.node.clone() };
        let resolved =
            spec.resolve(&self.catalog).map_err(|error| LinkError::Refused(error.into()));
        let name = beat.node.name.as_str().into();
        let (agents, beat) = (self.agents.clone(), beat.clone());
        let request = NodeRequest { name, runs_commands: true, ..resolved?.remove(0) };
        self.call(async move { agents.heartbeat(beat, request, Origin::Local).await })
    }

    fn report(&self, node: &str, report: NodeReport) -> Result<Taken, LinkError> {
        let (agents, node) = (self.agents.clone(), node.to_owned());
        self.call(async move { agents.report(&node, report).await })
    }

    fn input(&self, node: &str, request: InputRequest) -> Result<InputOrder, LinkError> {
        let (agents, node) = (self.agents.clone(), node.to_owned());
        self.call(async move { agents.input(&node, request).await })
    }

    fn server_addresses(&self) -> Vec<SocketAddr> {
        Vec::new()
    }
}
