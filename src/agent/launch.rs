//! The step between a supervisor and its task: this process enters the task's cgroup, takes on
//! its submitter's account, and becomes the command. What it says goes to the task's log.

use std::convert::Infallible;
use std::ffi::CString;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::fchown;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};

use nix::sys::stat::{Mode, umask};
use nix::unistd::{User, geteuid, initgroups, setgid, setuid};
use serde::{Deserialize, Serialize};

use super::folder::{RunFolder, RunSpec};
use super::protocol::{Assignment, REASON_CHARS_MAX};
use super::weights;
use crate::spec::IncidentName;

// The exit codes that shells use.
pub(super) const CANNOT_START: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Why the launch step could not become the command. It goes to the supervisor through a pipe that
/// is this process's stdin, and that the command never has.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct StartFault {
    pub incident: IncidentName,
    pub reason: String,
}

impl StartFault {
    /// Call it once the launch step has exited or become the command.
    pub fn read(pipe: io::PipeReader) -> Option<Self> {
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

/// The launch step's main function. It starts in the run's folder.
pub(super) fn launch() -> ExitCode {
    // The copy is closed by a successful `exec`.
    let supervisor = io::stdin().as_fd().try_clone_to_owned().map(File::from);
    let Err(Failure { code, incident, reason }) = become_task();
    let _ = writeln!(io::stderr(), "allotter: {reason}");
    if let (Ok(supervisor), Some(incident)) = (supervisor, incident) {
        let reason = format!("{reason:.REASON_CHARS_MAX$}");
        let _ = serde_json::to_writer(supervisor, &StartFault { incident, reason });
    }
    code.into()
}

/// An id with no name, as is common in containers, is given as its number.
pub fn own_user() -> String {
    let uid = geteuid();
    User::from_uid(uid).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name)
}

fn become_task() -> Result<Infallible, Failure> {
    let folder = RunFolder(".".into());
    let job = folder.job()?;
    weights::lower_this_process(&folder, &job);
    let RunSpec { task, cgroup, .. } = job;
    let Assignment { user, command: words, directory, environment, .. } = task;
    let program = words.first().map_or("", String::as_str);
    let mut command = Command::new(program);
    command.args(words.iter().skip(1)).env_clear().envs(&environment).stdin(Stdio::null());

    let account = other_account(&user)?;
    if let Some(cgroup) = cgroup {
        cgroup.enter()?;
    }
    let mut home = environment.get("HOME").map(Into::into);
    if let Some(account) = account {
        adopt_identity(&account).map_err(|error| {
            Failure::new(
                IncidentName::NoAccount,
                format!("cannot become the user {user:?}: {error}"),
            )
        })?;
        command.env("HOME", &account.dir).env("USER", &user).env("LOGNAME", &user);
        home = Some(account.dir);
    }
    // After the change of account, which would clear it.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL)?;
    // The allocator has turned huge pages off, which the task would inherit.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_thp_disable(false)?;

    // With the user's own rights.
    let directory = directory.or(home.filter(|home| home.is_dir())).unwrap_or_else(|| "/".into());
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
    let error = command.exec();
    let is_the_commands =
        matches!(error.kind(), ErrorKind::ArgumentListTooLong | ErrorKind::InvalidInput);
    Err(Failure {
        code: if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_START },
        incident: (!is_the_commands).then_some(IncidentName::NoProgram),
        reason: format!("cannot run {program:?}: {error}"),
    })
}

/// `None` for the agent's own.
fn other_account(user: &str) -> Result<Option<User>, Failure> {
    let owner = own_user();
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
