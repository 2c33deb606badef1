//! The server's side of its agents: who runs each node, what each should run, and the logs that
//! they send. Everything here follows from committed state, so nothing needs to be replayed.

mod admission;
mod assignments;
mod calls;
mod credentials;
mod ends;
mod faults;
mod health;
mod lending;
mod liveness;
mod logs;
mod pending_signals;
mod quick_failures;
mod readers;
mod registry;
mod rendezvous;
mod restart_lease;
mod signals;
mod stdin;
mod usage;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allotter_actors::Scheduler;
use allotter_actors::model::{Command, NodeRequest, Refusal, Resources};
use miette::IntoDiagnostic;
use parking_lot::Mutex;
use tokio::sync::watch;

pub use self::assignments::Assignments;
pub use self::credentials::Credentials;
use self::faults::Faults;
pub use self::faults::NodeFault;
pub use self::logs::{Connection, LogStore};
use self::quick_failures::QuickFailures;
use self::registry::{AgentRegistry, Entry};
use self::stdin::Inputs;
use crate::server::view::{NodeEntry, View};
use crate::spec::ServerSettings;
use crate::wire::Presence;

/// A heartbeat with nothing to answer is held for a tenth of the timeout, and no longer than this.
const HOLD_MAX: Duration = Duration::from_secs(5);

/// A node takes no new tasks once so many heartbeats are missing.
const HOLDS_UNTIL_SILENT: u32 = 3;

#[derive(Debug)]
pub struct Agents {
    scheduler: Scheduler,
    view: Arc<View>,
    assignments: Arc<Assignments>,
    pub logs: Arc<LogStore>,
    pub inputs: Inputs,
    registry: AgentRegistry,
    settings: ServerSettings,
    agent_nodes: Mutex<HashMap<Arc<str>, Arc<AgentNode>>>,
    faults: Mutex<Faults>,
    quick_failures: Mutex<QuickFailures>,
    /// Whether the server is about to stop.
    stopping: watch::Sender<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// This process, which cannot be cut off from itself.
    Local,
    Remote,
}

/// Why an agent's call was not taken.
#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error("this server does not know that agent")]
    UnknownAgent,
    #[error("another agent has this node, and keeps it until it is lost or has gone with no tasks")]
    Taken,
    #[error("{0}")]
    Conflict(&'static str),
    #[error("the scheduler refused: {:?}", .0.fault)]
    Refused(Refusal),
    #[error("cannot write in the server's data directory: {0}")]
    Disk(#[from] std::io::Error),
}

/// A node that runs commands.
#[derive(Debug)]
struct AgentNode {
    /// Held by whatever tells the scheduler of the node. A plain heartbeat does not wait for it.
    update_lock: tokio::sync::Mutex<()>,
    /// Held while the scheduler has yet to take a heartbeat's sample.
    measuring: Arc<tokio::sync::Mutex<()>>,
    agent_state: Mutex<AgentState>,
}

#[derive(Debug)]
struct AgentState {
    entry: Option<Entry>,
    /// The instance of the agent that this process last heard from.
    instance: Option<String>,
    /// The node as the agent described it when it was admitted. While this is set, heartbeats skip
    /// admission.
    admitted: Option<NodeRequest>,
    presence: Presence,
    /// When the agent was last heard, or when the server started, for a node that was not lost
    /// then.
    heard_at: Option<Instant>,
    /// When every lease that was given will have run out. `None` for the server's own node.
    lost_at: Option<Instant>,
    /// The node is not marked lost before this, since it fell silent in an outage.
    spared_until: Option<Instant>,
    /// The timeout of a long lease from an earlier server, while its tasks may still have that.
    restart_lease: Option<Duration>,
    /// The timeout that this server gives it in place of the usual one, as it stops.
    granted: Option<Duration>,
    /// The timeout that its tasks' leases were drawn from, by its last heartbeat.
    confirmed: Option<Duration>,
    confinement: Option<String>,
}

impl AgentNode {
    fn new(entry: Option<Entry>, presence: Presence, timeout: Option<Duration>) -> Arc<Self> {
        let agent_state = AgentState {
            entry,
            instance: None,
            admitted: None,
            presence,
            heard_at: (presence != Presence::Lost).then(Instant::now),
            lost_at: timeout.map(|timeout| Instant::now() + timeout),
            spared_until: None,
            restart_lease: None,
            granted: None,
            confirmed: None,
            confinement: None,
        };
        let (update_lock, measuring) = Default::default();
        Arc::new(Self { update_lock, measuring, agent_state: Mutex::new(agent_state) })
    }
}

impl AgentState {
    fn is_of(&self, agent: &str) -> bool {
        self.entry.as_ref().is_some_and(|entry| entry.agent == agent)
    }

    /// Withdraws the agent's admission if every lease has run out. Its tasks are then paused, and
    /// it gets no new lease before it has been admitted again, so whoever holds `update_lock` may
    /// give them to other nodes.
    fn withdraw_if_lease_ended(&mut self) -> bool {
        let has_ended = self.lost_at.is_some_and(|at| at <= Instant::now());
        if has_ended {
            (self.admitted, self.restart_lease) = (None, None);
        }
        has_ended
    }

    fn is_local(&self) -> bool {
        self.entry.as_ref().is_some_and(|entry| entry.timeout.is_none())
    }
}

impl Agents {
    pub fn credentials(&self) -> &Credentials {
        &self.assignments.credentials
    }

    /// `view` and `assignments` must have the recovered state. Every node gets a whole timeout from
    /// now, since it may have been given a lease just before the restart.
    pub fn open(
        data_dir: &Path,
        settings: ServerSettings,
        (scheduler, view): (Scheduler, Arc<View>),
        (assignments, logs): (Arc<Assignments>, Arc<LogStore>),
    ) -> miette::Result<Arc<Self>> {
        let registry = AgentRegistry::open(data_dir)?;
        let (mut agent_nodes, restart_leases) = (HashMap::new(), registry.restart_leases()?);
        for name in assignments.nodes() {
            let entry = registry.load(&name)?;
            let timeout = entry.as_ref().map_or(Some(settings.node_timeout), |entry| entry.timeout);
            let has_nothing = |node: &NodeEntry| node.capacity == Resources::ZERO;
            let was_lost = view.read().nodes.named(&name).is_some_and(has_nothing);
            let presence = if was_lost { Presence::Lost } else { Presence::Silent };
            let restart_lease = restart_leases.nodes.get(&name).copied();
            let agent_node =
                AgentNode::new(entry, presence, timeout.and(timeout.max(restart_lease)));
            agent_node.agent_state.lock().restart_lease = timeout.and(restart_lease);
            agent_nodes.insert(name, agent_node);
        }
        let owner = |app| Some(view.read().apps.get(app)?.summary().app.request.owner.user.clone());
        logs.adopt(owner).into_diagnostic()?;
        let (agent_nodes, (faults, quick_failures, stopping)) =
            (Mutex::new(agent_nodes), Default::default());
        Ok(Arc::new(Self {
            scheduler,
            view,
            assignments,
            logs,
            inputs: Inputs::default(),
            registry,
            settings,
            agent_nodes,
            faults,
            quick_failures,
            stopping,
        }))
    }

    /// `None` for a node that has no agent.
    pub fn presence(&self, node: &str) -> Option<Presence> {
        let agent_node = self.agent_node(node).filter(|_| self.assignments.has_node(node))?;
        Some(agent_node.agent_state.lock().presence)
    }

    /// How the node holds tasks to their requests, as its agent last said.
    pub fn confinement(&self, node: &str) -> Option<String> {
        self.agent_node(node)?.agent_state.lock().confinement.clone()
    }

    /// The nodes whose agents are silent or lost.
    pub fn absent(&self) -> Vec<(NodeEntry, Presence)> {
        let all = self.all().into_iter().map(|(name, one)| (name, one.agent_state.lock().presence));
        let absent = all.filter(|&(_, presence)| presence != Presence::Connected);
        let present = absent.filter_map(|(name, presence)| Some((self.node(&name)?, presence)));
        present.filter(|(entry, _)| entry.node.runs_commands).collect()
    }

    /// The nodes that the server's own process has run.
    pub fn local_nodes(&self) -> Vec<NodeEntry> {
        let local = self
            .all()
            .into_iter()
            .filter(|(_, agent_node)| agent_node.agent_state.lock().is_local());
        local.filter_map(|(name, _)| self.node(&name)).collect()
    }

    fn agent_node(&self, node: &str) -> Option<Arc<AgentNode>> {
        self.agent_nodes.lock().get(node).cloned()
    }

    fn all(&self) -> Vec<(Arc<str>, Arc<AgentNode>)> {
        self.agent_nodes
            .lock()
            .iter()
            .map(|(name, agent_node)| (name.clone(), agent_node.clone()))
            .collect()
    }

    fn node(&self, name: &str) -> Option<NodeEntry> {
        self.view.read().nodes.named(name).cloned()
    }

    fn hold(&self) -> Duration {
        HOLD_MAX.min(self.settings.node_timeout / 10)
    }

    fn silent_after(&self) -> Duration {
        self.hold() * HOLDS_UNTIL_SILENT
    }

    fn is_silent(&self, agent_state: &AgentState) -> bool {
        agent_state.heard_at.is_none_or(|at| at.elapsed() > self.silent_after())
    }

    async fn execute(&self, command: Command) -> Result<(), AgentError> {
        self.scheduler.execute(command).await.map(drop).map_err(AgentError::Refused)
    }

    /// Once this returns, `assignments` has every task that the node holds.
    async fn suspend(&self, node: &Arc<str>, agent_node: &AgentNode) -> Result<(), AgentError> {
        {
            let presence = &mut agent_node.agent_state.lock().presence;
            if *presence == Presence::Connected {
                *presence = Presence::Silent;
            }
        }
        self.execute(Command::SuspendNode { node: node.clone(), suspended: true }).await
    }
}
