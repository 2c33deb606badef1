//! What an agent and the server say to each other. All calls state how things stand, so any of
//! them may be lost or repeated.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{Overcommit, Usage};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Stream;
use crate::spec::{IncidentName, NodeSpec, Recipients, SignalName, WindowSize};
use crate::wire::{InputPiece, InputTaken, WayToServer};

/// The words for why a task could not start are cut to this, so that they fit in a link and a pipe.
pub const REASON_CHARS_MAX: usize = 250;

/// The way to the server. Calls block.
pub trait Link: Send + Sync + std::fmt::Debug {
    fn way_for_tasks(&self) -> WayToServer;

    /// Gives up after `wait_max`.
    fn heartbeat(&self, beat: &Heartbeat, wait_max: Duration) -> Result<Orders, LinkError>;

    fn report(&self, node: &str, report: NodeReport) -> Result<Taken, LinkError>;

    /// Waits a few seconds for a run's next input.
    fn input(&self, node: &str, request: InputRequest) -> Result<InputOrder, LinkError>;

    /// What the server's name resolves to. Empty for the server's own node.
    fn server_addresses(&self) -> Vec<SocketAddr>;
}

#[derive(Debug)]
pub enum LinkError {
    /// The server does not know this agent, so nothing that it runs is that server's.
    UnknownAgent,
    /// Trying again will not help until somebody has mended something.
    Refused(miette::Report),
    Transient(String),
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Heartbeat {
    /// Made up by the agent, and kept in its data directory.
    pub agent: String,
    /// Differs after a reboot, and for a copy of that directory.
    pub instance: String,
    /// Whether a server has ever taken this `agent` in.
    pub joined: bool,
    pub node: NodeSpec,
    /// The placements that it runs.
    pub running: Vec<u64>,
    /// Those that it is stopping, or whose end it has yet to report.
    pub stopping: Vec<u64>,
    /// The version of each roster that it has, by app.
    pub rosters: BTreeMap<u64, u64>,
    /// Whether the answer may wait a few seconds for something to say.
    pub wait: bool,
    /// The answer waits no longer than this, since the next sample is due then.
    pub sample_due_ms: Option<u64>,
    pub sample: Option<NodeSample>,
    /// Those of `running` that it takes to be opportunistic.
    #[serde(default)]
    pub opportunistic: Vec<u64>,
    /// The `timeout_ms` that the leases of all its tasks were last drawn from.
    #[serde(default)]
    pub timeout_ms: Option<u64>,
    /// Whether any of `stopping` has ended.
    #[serde(default)]
    pub has_ends_to_report: bool,
    /// An agent that leaves this out cannot send signals, and gets no orders to.
    #[serde(default)]
    pub signals: Option<SignalState>,
    /// After a break in contact: for how long each task that was ever paused has been so, in all.
    #[serde(default)]
    pub paused_ms: BTreeMap<u64, u64>,
    /// How it holds tasks to their requests.
    #[serde(default)]
    pub confinement: Option<String>,
    #[serde(default)]
    pub health: Health,
    #[serde(default)]
    pub addresses: Addresses,
    /// What each running member of a gang was told, by placement.
    #[serde(default)]
    pub rendezvous: BTreeMap<u64, Rendezvous>,
}

/// Both are null for a node that reaches the server over loopback, and was given no address.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Addresses {
    /// Where other nodes reach this one.
    #[schema(value_type = Option<String>)]
    pub own: Option<IpAddr>,
    /// Where this node reaches the server.
    #[schema(value_type = Option<String>)]
    pub server: Option<IpAddr>,
}

/// Where a gang's first member listens for the others.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Rendezvous {
    #[schema(value_type = String)]
    pub node: Arc<str>,
    #[schema(value_type = String)]
    pub address: SocketAddr,
}

/// The last result of a node's health check.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = NodeHealth)]
pub enum Health {
    /// It has passed, or the node has none.
    #[default]
    Good,
    /// The agent has just started, so the result from before stands.
    Unknown,
    Failed(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct CpuAndMemory {
    pub millicores: u64,
    pub memory_bytes: u64,
}

impl From<Usage> for CpuAndMemory {
    fn from(Usage { cpu, memory }: Usage) -> Self {
        Self { millicores: cpu.max(0) as u64, memory_bytes: memory.max(0) as u64 }
    }
}

impl From<CpuAndMemory> for Usage {
    fn from(CpuAndMemory { millicores, memory_bytes }: CpuAndMemory) -> Self {
        let [cpu, memory] = [millicores, memory_bytes].map(|n| n.try_into().unwrap_or(i64::MAX));
        Self { cpu, memory }
    }
}

/// What a node uses now.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NodeSample {
    /// With other processes, as far as they take from the node.
    pub total: CpuAndMemory,
    /// By placement.
    pub tasks: BTreeMap<u64, CpuAndMemory>,
    /// The part of `total` that went to tasks that have ended since the last sample.
    pub ended: CpuAndMemory,
}

/// What an agent needs to measure its node, and to protect it by itself.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NodeTerms {
    /// An operator may have changed it from what the agent offers.
    pub capacity: CpuAndMemory,
    pub admit: f64,
    pub evict: f64,
    /// Between samples.
    pub sample_ms: u64,
}

impl NodeTerms {
    pub(super) fn capacity(&self) -> Usage {
        self.capacity.into()
    }

    pub(super) fn thresholds(&self) -> Overcommit {
        Overcommit { admit: self.admit, evict: self.evict, ..Overcommit::default() }
    }
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Orders {
    /// The tasks may be started elsewhere this long after the heartbeat was sent.
    pub timeout_ms: Option<u64>,
    pub start: Vec<Assignment>,
    pub stop: Vec<u64>,
    /// Listed placements that the server no longer has on this node. The rest get a new lease.
    #[serde(default)]
    pub revoke: Vec<u64>,
    /// Opportunistic tasks that are now guaranteed.
    pub promote: Vec<u64>,
    #[serde(default)]
    pub signals: SignalOrders,
    pub terms: Option<NodeTerms>,
    /// Those that have changed, and those of the tasks to start.
    #[schema(value_type = Vec<Roster>)]
    pub rosters: Vec<Arc<Roster>>,
}

/// Which of the server's [`SignalOrders`] an agent has carried out.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct SignalState {
    /// The ids of the signals that it has passed on since its last answered heartbeat.
    pub sent: Vec<u64>,
    /// By placement, the time limit that each warning is set by, where the agent knows that.
    pub time_limits_ms: BTreeMap<u64, Option<u64>>,
    /// An agent that leaves this out would ignore `to`, so it gets no order that has one.
    #[serde(default)]
    pub knows_recipients: bool,
    /// The placements that it has adopted from such an agent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub older_runs: Vec<u64>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct SignalOrders {
    /// Each is repeated until a heartbeat lists it as sent.
    pub send: Vec<SignalOrder>,
    /// By placement, for the tasks with a warning whose time limit is not as the heartbeat has it.
    pub time_limits_ms: BTreeMap<u64, Option<u64>>,
    /// The placements in `stop` that are evicted, and so get their warning first.
    pub evicted: Vec<u64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct SignalOrder {
    /// Unique to this signal and this run, so that a repeated order sends nothing.
    pub id: u64,
    pub placement: u64,
    #[schema(value_type = String)]
    pub signal: SignalName,
    #[serde(default)]
    pub to: Recipients,
}

/// The signal that tells a run to save its work.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct WarningTerms {
    #[schema(value_type = String)]
    pub signal: SignalName,
    #[serde(default)]
    pub to: Recipients,
    pub before_ms: u64,
    pub time_limit_ms: Option<u64>,
    /// How much of the limit was used up before the agent heard of the run.
    pub elapsed_ms: u64,
}

/// One run of a task.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Assignment {
    pub placement: u64,
    pub app_id: u64,
    pub app: String,
    /// The app's id as users know it.
    #[serde(default)]
    pub app_number: u64,
    #[serde(default)]
    pub partition: String,
    /// The full path of the app's queue.
    #[serde(default)]
    pub queue: String,
    pub task: u32,
    /// How often the task has been placed, counting this time.
    #[serde(default)]
    pub attempt: u32,
    pub user: String,
    /// With this the task calls the server as that user, until it has ended.
    #[serde(default)]
    pub token: Option<String>,
    pub command: Vec<String>,
    #[schema(value_type = Option<String>)]
    pub directory: Option<PathBuf>,
    pub environment: BTreeMap<String, String>,
    /// Files for its stdout and its stderr, from its directory. Without `error`, both go to `output`.
    pub output: Option<String>,
    pub error: Option<String>,
    pub umask: Option<u32>,
    /// 0 is no limit.
    pub millicores: i64,
    /// 0 is no limit.
    pub memory_bytes: i64,
    /// If it is opportunistic, the idle memory that it was admitted at.
    pub loan_bytes: Option<i64>,
    /// Counted from 0 among the node's.
    pub gpus: Vec<u32>,
    /// Between SIGTERM and SIGKILL.
    pub stop_grace_ms: u64,
    pub warning: Option<WarningTerms>,
    pub log_bytes_max: u64,
    /// Where the task's earlier runs left its stdout and its stderr.
    pub log_offsets: [u64; 2],
    /// Whether a reader needs every byte of its output, so that the task must wait for that reader.
    #[serde(default)]
    pub attached: bool,
    /// Whether it has input to fetch.
    #[serde(default)]
    pub stdin: bool,
    /// The first size of its terminal, if it has one.
    #[serde(default)]
    pub terminal: Option<WindowSize>,
    #[serde(default)]
    pub rendezvous: Option<Rendezvous>,
}

/// A gang's members.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Roster {
    pub app_id: u64,
    /// The decision that changed it last.
    pub version: u64,
    /// Elastic members included, so that every rank is below it.
    pub size: u32,
    pub min: u32,
    /// Of the members that run and have not been told to stop. A member's rank is its task number.
    #[schema(value_type = BTreeMap<u32, String>)]
    pub nodes: BTreeMap<u32, Arc<str>>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct NodeReport {
    pub agent: String,
    pub output: Vec<Output>,
    /// Each comes with or after the last of its output, when none of its processes is left.
    pub ends: Vec<End>,
    /// Comes with an eviction, lest the task be sent back on the strength of an older one.
    pub sample: Option<NodeSample>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Output {
    pub placement: u64,
    pub stream: Stream,
    /// In the task's log.
    pub offset: u64,
    /// In Base64.
    #[serde(with = "crate::wire::in_base64")]
    #[schema(value_type = String)]
    pub bytes: Vec<u8>,
    /// Whether the server may take only part of it, while an attached reader is behind.
    #[serde(default)]
    pub can_wait: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct End {
    pub placement: u64,
    /// None if it never started, or was stopped through no fault of its own. It then waits again.
    pub exit_code: Option<u8>,
    /// The node stopped it, or would not start it, for lack of memory.
    #[serde(default)]
    pub evicted: bool,
    /// What befell it. For a task that could not start, `exit_code` counts only if no node can start it.
    #[serde(default)]
    pub incident: Option<IncidentName>,
    /// Why it could not start.
    #[serde(default)]
    pub reason: Option<String>,
    /// The most that it used.
    pub peak: Option<CpuAndMemory>,
    /// The CPU time of all of its processes.
    #[serde(default)]
    pub cpu_micros: Option<u64>,
    /// The signal that killed its main process.
    #[serde(default)]
    pub signal: Option<u8>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Taken {
    /// For each output, how long its log is now, or null if no more of it is wanted.
    pub lengths: Vec<Option<u64>>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct InputRequest {
    pub agent: String,
    pub placement: u64,
    pub taken: InputTaken,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum InputOrder {
    Piece(InputPiece),
    /// None has come in a few seconds.
    Nothing,
    /// Whoever was attached to the task has gone.
    Abandoned,
    /// The server no longer has the run on this node.
    Over,
}
