//! Runs a node's tasks as real processes, on the server's machine or on another.
//!
//! One thread sends heartbeats and obeys the answers, another reports output and ends, and a third
//! watches the memory. All that matters is in the runs' folders, so an agent may be killed at any
//! moment.

mod bill;
mod cgroup;
mod environment;
mod folder;
mod gang;
mod guard;
mod home;
mod launch;
mod lease;
mod levels;
mod log;
mod machine;
mod meter;
mod oom;
mod procfs;
mod program;
pub mod protocol;
mod reporter;
mod runs;
mod spool;
mod supervisor;
mod tree;
mod weights;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use miette::{IntoDiagnostic, Result, WrapErr};
use parking_lot::Mutex;

use self::cgroup::Cgroup;
use self::folder::{Ending, Job};
use self::gang::Peers;
use self::home::{Home, Identity};
pub use self::launch::own_user;
use self::lease::Lease;
pub use self::log::{Log, Stream};
pub use self::machine::detect_resources;
use self::meter::Meter;
pub use self::program::act_for_a_task;
use self::protocol::{Assignment, Heartbeat, Link, NodeTerms, Orders, Roster, Setback};
use self::runs::Runs;
use crate::spec::NodeSpec;

const RETRY_PAUSE_MIN: Duration = Duration::from_millis(20);
const RETRY_PAUSE_MAX: Duration = Duration::from_millis(500);

/// A heartbeat is given up after this long, or after a third of the server's timeout.
const PATIENCE_MAX: Duration = Duration::from_secs(20);

/// Renewing wakes every supervisor, so it is done at most this often in one timeout.
const RENEWALS_MAX: u32 = 100;

#[derive(Debug)]
pub struct Agent {
    node: NodeSpec,
    link: Box<dyn Link>,
    owner: String,
    cgroup: Option<Cgroup>,
    identity: Mutex<Identity>,
    runs: Arc<Runs>,
    meter: Mutex<Meter>,
    terms: Mutex<Option<NodeTerms>>,
    /// Held through each report, so that none spans a change of identity.
    reporting: Mutex<()>,
}

/// What the heartbeats carry from one to the next.
#[derive(Debug, Default)]
struct Pulse {
    is_connected: bool,
    timeout: Option<Duration>,
    renewed_at: Option<Instant>,
    sampled_at: Option<Instant>,
    retries: Retries,
}

impl Agent {
    /// Adopts the tasks in `folder`. Without a `name`, the node has the one that it had, or else the
    /// machine's. `node` gives all but that.
    pub fn open(
        folder: &Path,
        name: Option<String>,
        node: NodeSpec,
        link: impl Link + 'static,
    ) -> Result<Self> {
        let open = || {
            let home = Home::open(folder).into_diagnostic()?;
            Ok::<_, miette::Report>((home.identity(name)?, Runs::adopt(home).into_diagnostic()?))
        };
        let (identity, runs) =
            open().wrap_err_with(|| format!("cannot use {}", folder.display()))?;
        let cgroup = Cgroup::parent().inspect_err(|error| {
            tracing::warn!(
                "tasks will not be held to their requests: no cgroup can be made: {error}"
            );
        });
        let owner = own_user();
        if !nix::unistd::geteuid().is_root() {
            tracing::info!("not being root, this node runs only the tasks of {owner:?}");
        }
        Ok(Self {
            node: NodeSpec { name: identity.node.clone(), ..node },
            link: Box::new(link),
            owner,
            cgroup: cgroup.ok(),
            identity: Mutex::new(identity),
            meter: Mutex::new(Meter::start(&runs)),
            terms: Mutex::new(runs.home.terms()),
            runs,
            reporting: Mutex::new(()),
        })
    }

    pub fn name(&self) -> &str {
        &self.node.name
    }

    /// Returns once the server has taken the node in, or has refused to. It then goes on by itself
    /// for as long as the process lives, whatever the server says.
    pub fn join(self) -> Result<()> {
        let (agent, mut pulse) = (Arc::new(self), Pulse::default());
        let guard = agent.clone();
        spawn("guard", move || guard.guard_for_ever())?;
        while let Err(setback) = agent.beat(&mut pulse) {
            match setback {
                Setback::Refused(refusal) => return Err(refusal),
                setback => agent.cope(&setback, &mut pulse),
            }
        }
        let reporter = agent.clone();
        spawn("reports", move || reporter.report_for_ever())?;
        spawn("heartbeats", move || {
            loop {
                if let Err(setback) = agent.beat(&mut pulse) {
                    agent.cope(&setback, &mut pulse);
                }
            }
        })
    }

    fn beat(&self, pulse: &mut Pulse) -> Result<(), Setback> {
        let Identity { agent, joined, .. } = self.identity.lock().clone();
        let (sample, sample_due) = self.sample_if_due(&mut pulse.sampled_at);
        let mut beat = Heartbeat {
            agent,
            instance: self.runs.home.instance.clone(),
            joined,
            node: self.node.clone(),
            running: Vec::new(),
            stopping: Vec::new(),
            rosters: self.gangs().iter().map(|(&app, peers)| (app, peers.version())).collect(),
            wait: pulse.is_connected,
            sample_due_ms: Some(sample_due.as_millis() as u64 + 1),
            sample,
            opportunistic: Vec::new(),
        };
        for (&placement, run) in &self.runs.table.lock().runs {
            let goes_on = !run.is_stopping && run.ending.is_none();
            if goes_on { &mut beat.running } else { &mut beat.stopping }.push(placement);
            beat.opportunistic.extend((goes_on && run.is_opportunistic).then_some(placement));
        }
        let patience = pulse.timeout.map_or(PATIENCE_MAX, |timeout| PATIENCE_MAX.min(timeout / 3));
        let sent_at =
            lease::uptime().ok_or_else(|| Setback::Passing("cannot read the uptime".into()))?;
        let orders = self.link.heartbeat(&beat, patience)?;

        if !joined {
            let identity = Identity { joined: true, ..self.identity.lock().clone() };
            self.take_on(identity).map_err(Setback::Refused)?;
        }
        pulse.retries.succeed();
        if !std::mem::replace(&mut pulse.is_connected, true) {
            tracing::info!("this machine is the node {:?}", self.name());
        }
        pulse.timeout = orders.timeout_ms.map(Duration::from_millis);
        let lease = pulse.timeout.map(|timeout| Lease::new(sent_at, timeout));
        if let Some((lease, timeout)) = lease.zip(pulse.timeout)
            && pulse.renewed_at.is_none_or(|then| then.elapsed() >= timeout / RENEWALS_MAX)
        {
            self.runs.renew(lease);
            pulse.renewed_at = Some(Instant::now());
        }
        self.obey(orders, lease);
        Ok(())
    }

    fn cope(&self, setback: &Setback, pulse: &mut Pulse) {
        pulse.is_connected = false;
        pulse.retries.pause_after("the node is not connected", setback);
        if matches!(setback, Setback::Disowned) {
            let _reporting = self.reporting.lock();
            self.runs.abandon();
            if let Err(error) = self.take_on(Identity::new(self.name().into())) {
                tracing::error!("{}", in_one_line(&error));
            }
        }
    }

    fn take_on(&self, identity: Identity) -> Result<()> {
        self.runs.home.save(&identity)?;
        *self.identity.lock() = identity;
        Ok(())
    }

    fn gangs(&self) -> BTreeMap<u64, Arc<Peers>> {
        self.runs.table.lock().runs.values().filter_map(|run| run.gang.clone()).collect()
    }

    fn obey(
        &self,
        Orders { start, stop, promote, terms, rosters, .. }: Orders,
        lease: Option<Lease>,
    ) {
        promote.into_iter().for_each(|placement| self.runs.promote(placement));
        terms.into_iter().for_each(|terms| self.accept(terms));
        stop.into_iter().for_each(|placement| self.runs.stop(placement));
        let mut gangs = self.gangs();
        let rosters: BTreeMap<_, _> = rosters.iter().map(|one| (one.app_id, &**one)).collect();
        for (app, peers) in &gangs {
            if let Some(Err(error)) = rosters.get(app).map(|roster| peers.publish(roster)) {
                tracing::error!("cannot write in {}: {error}", peers.folder.display());
            }
        }
        let mut levels = None;
        for task in start {
            let placement = task.placement;
            if !self.has_room_for(&task, &mut levels) {
                tracing::warn!(placement, "not starting an opportunistic task: memory is short");
                self.runs.end(placement, Ending::Evicted, None);
                continue;
            }
            let roster = rosters.get(&task.app_id).copied();
            match roster.map(|roster| peers_of(roster, &mut gangs)).transpose() {
                Ok(peers) => self.start(task, roster.zip(peers), lease),
                Err(error) => self.runs.fail(placement, &error),
            }
        }
    }

    fn start(
        &self,
        mut task: Assignment,
        gang: Option<(&Roster, Arc<Peers>)>,
        lease: Option<Lease>,
    ) {
        let mark = made_up_id();
        environment::complete(&mut task, self.name(), &self.owner, &mark);
        let peers = gang.map(|(roster, peers)| {
            task.environment.extend(roster.environment(task.task, &peers));
            peers
        });
        let job = Job {
            task,
            instance: self.runs.home.instance.clone(),
            lease,
            cgroup: self.cgroup.as_ref().map(|parent| parent.child(&mark)),
            gang_folder: peers.as_ref().map(|peers| peers.folder.clone()),
            mark,
        };
        self.runs.start(job, peers);
    }
}

fn peers_of(roster: &Roster, gangs: &mut BTreeMap<u64, Arc<Peers>>) -> std::io::Result<Arc<Peers>> {
    if let Some(peers) = gangs.get(&roster.app_id) {
        return Ok(peers.clone());
    }
    let peers = Arc::new(Peers::create()?);
    peers.publish(roster)?;
    gangs.insert(roster.app_id, peers.clone());
    Ok(peers)
}

/// Pauses ever longer between failures, and tells of each cause once.
#[derive(Debug, Default)]
struct Retries {
    pause: Duration,
    told: String,
}

impl Retries {
    fn succeed(&mut self) {
        *self = Self::default();
    }

    fn pause_after(&mut self, what: &str, setback: &Setback) {
        let cause = match setback {
            Setback::Disowned => "the server does not know it, so its tasks are stopped".into(),
            Setback::Refused(refusal) => in_one_line(refusal),
            Setback::Passing(cause) => cause.clone(),
        };
        if cause != self.told {
            tracing::warn!("{what}, and will try again: {cause}");
            self.told = cause;
        }
        self.pause = (self.pause * 2).clamp(RETRY_PAUSE_MIN, RETRY_PAUSE_MAX);
        std::thread::sleep(self.pause);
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
