//! The server's side of its agents: who runs each node, what each should run, and the logs that
//! they send. Everything here follows from committed state, so nothing needs to be replayed.

mod admission;
mod board;
mod calls;
mod ends;
mod faults;
mod lending;
mod logs;
mod quick_failures;
mod readers;
mod register;
mod restart_lease;
mod silence;
mod usage;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allotter_actors::Scheduler;
use allotter_actors::model::{Command, NodeRequest, Refusal, Resources};
use miette::IntoDiagnostic;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use utoipa::ToSchema;

pub use self::board::Board;
use self::faults::Faults;
pub use self::faults::NodeFault;
pub use self::logs::{Connection, LogStore};
use self::quick_failures::QuickFailures;
use self::register::{Entry, Register};
use crate::spec::ServerSettings;
use crate::view::{NodeEntry, View};

/// A heartbeat with nothing to answer is held for a tenth of the timeout, and no longer than this.
const HOLD_MAX: Duration = Duration::from_secs(5);

/// A node takes no new tasks once so many heartbeats are missing.
const HOLDS_UNTIL_SILENT: u32 = 3;

#[derive(Debug)]
pub struct Agents {
    scheduler: Scheduler,
    view: Arc<View>,
    board: Arc<Board>,
    pub logs: Arc<LogStore>,
    register: Register,
    settings: ServerSettings,
    members: Mutex<HashMap<Arc<str>, Arc<Member>>>,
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

/// How a node's agent is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Presence {
    Connected,
    /// The node keeps its tasks, and takes no more.
    Silent,
    /// Its tasks wait again, and its resources do not count.
    Lost,
}

/// Why an agent's call was not taken.
#[derive(Debug, thiserror::Error)]
pub enum Rebuff {
    #[error("this server does not know that agent")]
    Disowned,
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
struct Member {
    /// Held by whatever tells the scheduler of the node. A plain heartbeat does not wait for it.
    turn: tokio::sync::Mutex<()>,
    /// Held while the scheduler has yet to take a heartbeat's sample.
    measuring: Arc<tokio::sync::Mutex<()>>,
    standing: Mutex<Standing>,
}

#[derive(Debug)]
struct Standing {
    entry: Option<Entry>,
    /// Of the agent that was last heard by this process.
    instance: Option<String>,
    /// As the agent described it, while its heartbeats need no closer look.
    admitted: Option<NodeRequest>,
    presence: Presence,
    /// Or when the server started, for a node that was not lost then.
    heard_at: Option<Instant>,
    /// When every lease that was given has run out. Never, for the server's own node.
    lost_at: Option<Instant>,
    /// It is not lost before this, since it fell silent in an outage.
    spared_until: Option<Instant>,
    /// The timeout of a long lease from an earlier server, while its tasks may still have that.
    restart_lease: Option<Duration>,
    /// The timeout that this server gives it in place of the usual one, as it stops.
    granted: Option<Duration>,
    /// The timeout that its tasks' leases were drawn from, by its last heartbeat.
    confirmed: Option<Duration>,
    confinement: Option<String>,
}

impl Member {
    fn new(entry: Option<Entry>, presence: Presence, timeout: Option<Duration>) -> Arc<Self> {
        let standing = Standing {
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
        let (turn, measuring) = Default::default();
        Arc::new(Self { turn, measuring, standing: Mutex::new(standing) })
    }
}

impl Standing {
    fn is_of(&self, agent: &str) -> bool {
        self.entry.as_ref().is_some_and(|entry| entry.agent == agent)
    }

    /// If every lease has run out, its tasks are paused, and its agent gets no new lease before it
    /// has been admitted again. Whoever holds the member's turn may then give them to others.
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
    /// The view and the board must have the recovered state. Every node gets a whole timeout from
    /// now, since it may have been given a lease just before the restart.
    pub fn open(
        data_dir: &Path,
        settings: ServerSettings,
        (scheduler, view): (Scheduler, Arc<View>),
        (board, logs): (Arc<Board>, Arc<LogStore>),
    ) -> miette::Result<Arc<Self>> {
        let register = Register::open(data_dir)?;
        let (mut members, restart_leases) = (HashMap::new(), register.restart_leases()?);
        for name in board.nodes() {
            let entry = register.load(&name)?;
            let timeout = entry.as_ref().map_or(Some(settings.node_timeout), |entry| entry.timeout);
            let has_nothing = |node: &NodeEntry| node.capacity == Resources::ZERO;
            let was_lost = view.read().nodes.named(&name).is_some_and(has_nothing);
            let presence = if was_lost { Presence::Lost } else { Presence::Silent };
            let restart_lease = restart_leases.nodes.get(&name).copied();
            let member = Member::new(entry, presence, timeout.and(timeout.max(restart_lease)));
            member.standing.lock().restart_lease = timeout.and(restart_lease);
            members.insert(name, member);
        }
        let owner = |app| Some(view.read().apps.get(app)?.summary().app.request.owner.user.clone());
        logs.adopt(owner).into_diagnostic()?;
        let (members, (faults, quick_failures, stopping)) =
            (Mutex::new(members), Default::default());
        Ok(Arc::new(Self {
            scheduler,
            view,
            board,
            logs,
            register,
            settings,
            members,
            faults,
            quick_failures,
            stopping,
        }))
    }

    /// `None` for a node that has no agent.
    pub fn presence(&self, node: &str) -> Option<Presence> {
        let member = self.member(node).filter(|_| self.board.has_node(node))?;
        Some(member.standing.lock().presence)
    }

    /// As the node's agent last said.
    pub fn confinement(&self, node: &str) -> Option<String> {
        self.member(node)?.standing.lock().confinement.clone()
    }

    /// The nodes whose agents are silent or lost.
    pub fn absent(&self) -> Vec<(NodeEntry, Presence)> {
        let all = self.all().into_iter().map(|(name, one)| (name, one.standing.lock().presence));
        let absent = all.filter(|&(_, presence)| presence != Presence::Connected);
        let present = absent.filter_map(|(name, presence)| Some((self.node(&name)?, presence)));
        present.filter(|(entry, _)| entry.node.runs_commands).collect()
    }

    /// Those that the server's own process has run.
    pub fn local_nodes(&self) -> Vec<NodeEntry> {
        let local = self.all().into_iter().filter(|(_, member)| member.standing.lock().is_local());
        local.filter_map(|(name, _)| self.node(&name)).collect()
    }

    fn member(&self, node: &str) -> Option<Arc<Member>> {
        self.members.lock().get(node).cloned()
    }

    fn all(&self) -> Vec<(Arc<str>, Arc<Member>)> {
        self.members.lock().iter().map(|(name, member)| (name.clone(), member.clone())).collect()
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

    fn is_silent(&self, standing: &Standing) -> bool {
        standing.heard_at.is_none_or(|at| at.elapsed() > self.silent_after())
    }

    async fn execute(&self, command: Command) -> Result<(), Rebuff> {
        self.scheduler.execute(command).await.map(drop).map_err(Rebuff::Refused)
    }

    /// Once this returns, the board has every task that the node holds.
    async fn suspend(&self, node: &Arc<str>, member: &Member) -> Result<(), Rebuff> {
        {
            let presence = &mut member.standing.lock().presence;
            if *presence == Presence::Connected {
                *presence = Presence::Silent;
            }
        }
        self.execute(Command::SuspendNode { node: node.clone(), suspended: true }).await
    }
}
