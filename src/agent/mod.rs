//! Runs a node's tasks as real processes, on the server's machine or on another.
//!
//! One thread sends heartbeats and acts on the answers, another reports output and ends, and a
//! third watches the memory. All that matters is in the runs' folders, so an agent may be killed at
//! any moment.

mod cgroup;
mod environment;
mod final_usage;
mod folder;
mod gang;
mod gpus;
mod handover;
mod health;
mod heartbeat;
mod launch;
mod lease;
mod levels;
mod log;
mod machine;
mod memory_guard;
mod oom;
mod orders;
mod output_files;
mod proc_stats;
mod program;
pub mod protocol;
mod rendezvous;
mod reporter;
mod retries;
mod runs;
mod sampler;
mod spool;
mod state_dir;
mod stdin;
mod stdio;
mod supervisor;
mod tree;
mod weights;

use std::net::IpAddr;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};

use miette::{IntoDiagnostic, Result, WrapErr};
use parking_lot::Mutex;

use self::cgroup::Cgroup;
pub use self::cgroup::{prepare_scope, release_service};
use self::gpus::Gpus;
pub use self::health::HealthCheck;
use self::heartbeat::HeartbeatState;
pub use self::launch::own_user;
pub use self::log::{Log, Retention};
pub use self::machine::detect_resources;
pub use self::oom::has_own_task_run_out_of_memory;
pub use self::program::act_for_a_task;
use self::protocol::{Health, Link, LinkError, NodeTerms};
pub use self::rendezvous::is_rendezvous_variable;
use self::runs::Runs;
use self::sampler::Sampler;
pub use self::spool::is_disk_full;
use self::state_dir::{Identity, StateDir};
pub use self::tree::processes_with_variable;
use crate::spec::NodeSpec;
use crate::wire::Stream;

#[derive(Debug)]
pub struct Agent {
    node: NodeSpec,
    link: Box<dyn Link>,
    owner: String,
    /// Where other nodes reach this one, if the operator has said so.
    address: Option<IpAddr>,
    /// What the tasks' cgroups go under, or why they have none.
    cgroup: std::io::Result<Cgroup>,
    gpus: Arc<Gpus>,
    health_check: Option<HealthCheck>,
    health: Mutex<Health>,
    identity: Mutex<Identity>,
    runs: Arc<Runs>,
    sampler: Mutex<Sampler>,
    terms: Mutex<Option<NodeTerms>>,
    /// Held through each report, so that none spans a change of identity.
    reporting: Mutex<()>,
}

impl Agent {
    /// Adopts the tasks in `folder`. Without a `name`, the node has the one that it had, or else the
    /// machine's. `node` gives all but that.
    pub fn open(
        folder: &Path,
        name: Option<String>,
        node: NodeSpec,
        health_check: Option<HealthCheck>,
        link: impl Link + 'static,
    ) -> Result<Self> {
        let open = || {
            let home = StateDir::open(folder).into_diagnostic()?;
            Ok::<_, miette::Report>((home.identity(name)?, Runs::adopt(home).into_diagnostic()?))
        };
        let (identity, runs) =
            open().wrap_err_with(|| format!("cannot use {}", folder.display()))?;
        let cgroup = Cgroup::parent().inspect_err(|error| {
            tracing::warn!(
                "tasks will not be held to their requests: no cgroup can be made: {error}"
            );
        });
        weights::restore_cgroups(&runs.home);
        let owner = own_user();
        if !nix::unistd::geteuid().is_root() {
            tracing::info!("not being root, this node runs only the tasks of {owner:?}");
        }
        Ok(Self {
            gpus: Gpus::watch(&runs, &node.resources)?,
            node: NodeSpec { name: identity.node.clone(), ..node },
            link: Box::new(link),
            owner,
            address: None,
            cgroup,
            health: Mutex::new(if health_check.is_some() { Health::Unknown } else { Health::Good }),
            health_check,
            identity: Mutex::new(identity),
            sampler: Mutex::new(Sampler::start(&runs)),
            terms: Mutex::new(runs.home.terms()),
            runs,
            reporting: Mutex::new(()),
        })
    }

    pub fn with_address(self, address: Option<IpAddr>) -> Self {
        Self { address, ..self }
    }

    pub fn name(&self) -> &str {
        &self.node.name
    }

    /// The node as each heartbeat describes it.
    fn offer(&self) -> NodeSpec {
        let mut node = self.node.clone();
        self.gpus.offer(&mut node.resources);
        node
    }

    /// How tasks are held to their requests: `cgroup v1`, `cgroup v2`, or `none: ` and the reason.
    pub fn confinement(&self) -> String {
        match &self.cgroup {
            Ok(Cgroup::V1 { .. }) => "cgroup v1".into(),
            Ok(Cgroup::V2(_)) => "cgroup v2".into(),
            Err(error) => format!("none: {error}"),
        }
    }

    /// Returns once the server has taken the node in, or has refused to. It then goes on by itself
    /// for as long as the process lives, whatever the server says.
    pub fn join(self) -> Result<()> {
        let (agent, mut heartbeat_state) = (Arc::new(self), HeartbeatState::default());
        let guard = agent.clone();
        spawn("guard", move || guard.guard_for_ever())?;
        agent.start_health_checks()?;
        while let Err(link_error) = agent.beat(&mut heartbeat_state) {
            match link_error {
                LinkError::Refused(refusal) => return Err(refusal),
                link_error => agent.handle_link_error(&link_error, &mut heartbeat_state),
            }
        }
        let reporter = agent.clone();
        spawn("reports", move || reporter.report_for_ever())?;
        spawn("heartbeats", move || {
            loop {
                agent.relay_new_inputs();
                if let Err(link_error) = agent.beat(&mut heartbeat_state) {
                    agent.handle_link_error(&link_error, &mut heartbeat_state);
                }
            }
        })
    }

    /// A node is checked before it takes its first task. One that has tasks cannot wait, since their leases run out.
    fn start_health_checks(self: &Arc<Self>) -> Result<()> {
        let Some(check) = self.health_check.clone() else { return Ok(()) };
        let (agent, (first_done, first)) = (self.clone(), mpsc::sync_channel(1));
        spawn("health", move || {
            loop {
                check.run(agent.name(), |health| {
                    *agent.health.lock() = health;
                    let _ = first_done.try_send(());
                });
                std::thread::sleep(check.interval);
            }
        })?;
        let has_tasks = self.runs.has_adopted_a_live_run.load(Ordering::Relaxed);
        if has_tasks { Ok(()) } else { first.recv().into_diagnostic() }
    }
}

fn in_one_line(error: &miette::Report) -> String {
    error.chain().map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// An agent that had lost one of its threads would take tasks and never end them.
fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let guarded = || {
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        std::process::abort()
    };
    std::thread::Builder::new().name(name.into()).spawn(guarded).map(drop).into_diagnostic()
}

fn made_up_id() -> String {
    format!("{:016x}", rand::random::<u64>())
}
