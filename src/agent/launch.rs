//! Starts a task's main process. The supervisor forks a launcher, which enters the task's cgroup,
//! takes on its submitter's account, and becomes the command. What it says goes to the task's log.

use std::convert::Infallible;
use std::ffi::CString;
use std::fs;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Write};
use std::os::unix::fs::fchown;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use fork::Fork;
use nix::sys::signal::{Signal, raise};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Pid, User, geteuid, initgroups, setgid, setpgid, setuid};
use serde::{Deserialize, Serialize};

use super::folder::{RunFolder, RunSpec};
use super::output_files::Redirection;
use super::protocol::{Assignment, REASON_CHARS_MAX};
use super::stdio::{self, SupervisorEnds};
use super::weights;
use crate::spec::IncidentName;

// The exit codes that shells use.
pub(super) const CANNOT_START: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Why the launcher could not become the command. It goes to the supervisor through a pipe that the
/// command never has.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct StartFault {
    pub incident: IncidentName,
    pub reason: String,
}

impl StartFault {
    /// Call it once the launcher has exited or become the command.
    pub fn read(pipe: PipeReader) -> Option<Self> {
        serde_json::from_reader(io::BufReader::new(pipe)).ok()
    }
}

struct Failure {
    code: u8,
    /// The node's fault, or `None` if the command could start on no node.
    incident: Option<IncidentName>,
    reason: String,
}

impl Failure {
    fn new(incident: IncidentName, reason: String) -> Self {
        Self { code: CANNOT_START, incident: Some(incident), reason }
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::new(IncidentName::NodeFault, format!("cannot start the task: {error}"))
    }
}

#[derive(Debug)]
pub(super) struct Launched {
    /// It leads a process group of its own, so its `kill 0` does not reach the supervisor.
    pub main: Pid,
    pub ends: SupervisorEnds,
    /// Has a [`StartFault`] if the launcher could not become the command.
    pub faults: PipeReader,
}

/// Forks the launcher, which calls `release_signals` to undo what the supervisor has blocked.
pub(super) fn start(
    folder: &RunFolder,
    job: &RunSpec,
    release_signals: impl FnOnce() -> io::Result<()>,
) -> io::Result<Launched> {
    let (task_ends, ends) = stdio::open(&job.task)?;
    let ((faults, fault_writer), supervisor) = (io::pipe()?, Pid::this());
    // The launcher allocates, and would wait for ever for a lock that another thread held.
    if !is_single_threaded() {
        return Err(io::Error::other("the supervisor has more than one thread"));
    }
    if let Fork::Parent(main) = fork::fork()? {
        let main = Pid::from_raw(main);
        // Both do this, so the group exists whichever runs first. It fails after the `exec`.
        // A group's leader could not start the session that a terminal needs.
        if ends.terminal.is_none() {
            let _ = setpgid(main, main);
        }
        return Ok(Launched { main, ends, faults });
    }
    let launch = || {
        // Before anything that may hang: this closes the copy of the supervisor's socket, whose end
        // tells the agent that the supervisor has gone.
        task_ends.adopt()?;
        die_with(supervisor)?;
        release_signals()?;
        become_task(folder, job, supervisor)
    };
    let Err(failure) = launch();
    exit_launcher(failure, fault_writer)
}

pub(super) fn is_single_threaded() -> bool {
    fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1)
}

fn exit_launcher(Failure { code, incident, reason }: Failure, supervisor: PipeWriter) -> ! {
    let _ = writeln!(io::stderr(), "allotter: {reason}");
    if let Some(incident) = incident {
        let reason = format!("{reason:.REASON_CHARS_MAX$}");
        let _ = serde_json::to_writer(supervisor, &StartFault { incident, reason });
    }
    std::process::exit(code.into())
}

/// Has the kernel kill this process when the supervisor dies, which it may have done already.
fn die_with(supervisor: Pid) -> nix::Result<()> {
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    if Pid::parent() == supervisor { Ok(()) } else { raise(Signal::SIGKILL) }
}

/// An id with no name, as is common in containers, is given as its number.
pub fn own_user() -> String {
    let uid = geteuid();
    User::from_uid(uid).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name)
}

fn become_task(folder: &RunFolder, job: &RunSpec, supervisor: Pid) -> Result<Infallible, Failure> {
    weights::lower_this_process(folder, job);
    let RunSpec { task, cgroup, owner, .. } = job;
    let Assignment { user, command: words, directory, environment, .. } = task;
    let program = words.first().map_or("", String::as_str);
    let mut command = Command::new(program);
    command.args(words.iter().skip(1)).env_clear().envs(environment);

    let account = other_account(user, owner)?;
    if let Some(cgroup) = cgroup {
        cgroup.enter()?;
    }
    let mut home = environment.get("HOME").map(PathBuf::from);
    if let Some(account) = account {
        if task.stdin {
            // Otherwise the task could not open /dev/stdin.
            fchown(io::stdin(), Some(account.uid.as_raw()), None)?;
        }
        adopt_identity(&account).map_err(|error| {
            Failure::new(
                IncidentName::NoAccount,
                format!("cannot become the user {user:?}: {error}"),
            )
        })?;
        command.env("HOME", &account.dir).env("USER", user).env("LOGNAME", user);
        home = Some(account.dir);
        // The change of account has cleared it.
        die_with(supervisor)?;
    }
    // The allocator has turned huge pages off, which the task would inherit.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_thp_disable(false)?;

    // With the user's own rights.
    let directory = directory
        .clone()
        .or_else(|| home.filter(|home| home.is_dir()))
        .unwrap_or_else(|| "/".into());
    std::env::set_current_dir("/")?;
    std::env::set_current_dir(&directory).map_err(|error| {
        Failure::new(
            IncidentName::NoProgram,
            format!("cannot enter the directory {directory:?}: {error}"),
        )
    })?;
    if let Some(mask) = task.umask {
        umask(Mode::from_bits_truncate(mask as _));
    }
    // No incident, since that would set the node aside for the user's other tasks too.
    let redirection = Redirection::begin(task, &directory).map_err(|reason| Failure {
        code: CANNOT_START,
        incident: None,
        reason,
    })?;
    let error = command.exec();
    let reason = format!("cannot run {program:?}: {error}");
    redirection.undo(&reason);
    let is_the_commands =
        matches!(error.kind(), ErrorKind::ArgumentListTooLong | ErrorKind::InvalidInput);
    Err(Failure {
        code: if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_START },
        incident: (!is_the_commands).then_some(IncidentName::NoProgram),
        reason,
    })
}

/// `None` for the agent's own.
fn other_account(user: &str, owner: &str) -> Result<Option<User>, Failure> {
    if user == owner {
        return Ok(None);
    }
    if !geteuid().is_root() {
        return Err(Failure::new(
            IncidentName::NoAccount,
            format!(
                "this node runs only the tasks of {owner:?}, and not those of {user:?}: its agent is not root"
            ),
        ));
    }
    let reason = match User::from_name(user) {
        Ok(Some(account)) => return Ok(Some(account)),
        Ok(None) => format!("the user {user:?} has no account on this node"),
        Err(error) => format!("cannot look up the user {user:?}: {error}"),
    };
    Err(Failure::new(IncidentName::NoAccount, reason))
}

fn adopt_identity(account: &User) -> io::Result<()> {
    // Otherwise the task could not open /dev/stdout.
    let uid = Some(account.uid.as_raw());
    fchown(io::stdout(), uid, None)?;
    fchown(io::stderr(), uid, None)?;
    initgroups(&CString::new(account.name.as_str())?, account.gid)?;
    setgid(account.gid)?;
    Ok(setuid(account.uid)?)
}
