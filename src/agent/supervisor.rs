//! The small process that stands between the agent and one task. Orphans of the task become its
//! children, so it can tell when the whole tree has gone, and it exits only then.
//!
//! Its stdin brings the job as one line. The end of stdin means stop, so the task is also stopped
//! if the agent dies. Its stdout and stderr are the task's logs, and its exit code is the task's.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, PipeWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::sys::stat::{Mode, umask};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use super::tree;

/// How long to wait for the end of the output once the tree has gone. Only a process outside it
/// that was handed the pipe, such as an SSH master, makes this run out.
const LAST_OUTPUT_WAIT: Duration = Duration::from_secs(5);

// The exit codes that shells use.
pub(super) const CANNOT_START: u8 = 126;
const NOT_FOUND: u8 = 127;
const SIGNALLED: u8 = 128;
const UNKNOWN: u8 = 255;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Job {
    pub command: Vec<String>,
    pub directory: PathBuf,
    pub environment: BTreeMap<String, String>,
    pub umask: Option<u32>,
    /// Between SIGTERM and SIGKILL.
    pub stop_grace: Duration,
}

struct Failure {
    code: u8,
    message: String,
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self { code: CANNOT_START, message: format!("cannot supervise the task: {error}") }
    }
}

/// The whole of the hidden `supervise` subcommand.
pub fn supervise() -> ExitCode {
    ExitCode::from(run().unwrap_or_else(|Failure { code, message }| {
        // The log may be on a full disk, and the code must get out all the same.
        let _ = writeln!(io::stderr(), "allotter: {message}");
        code
    }))
}

fn run() -> Result<u8, Failure> {
    // Out of reach of the agent's terminal and its Ctrl-C.
    nix::unistd::setsid()?;
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true)?;
    // Handling these also keeps the task from inheriting them as ignored.
    let mut signals = Signals::new([SIGCHLD, SIGTERM, SIGINT, SIGHUP, SIGQUIT])?;

    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let job: Job = serde_json::from_str(&line)?;
    let waker = signals.handle();
    thread::Builder::new().spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        waker.close();
    })?;

    let (copying, copied) = mpsc::channel();
    let (stdout, stderr) =
        (pipe_to(io::stdout(), copying.clone())?, pipe_to(io::stderr(), copying)?);
    let mut task = Task { main: start(&job, stdout, stderr)?, code: None };
    for signal in signals.forever() {
        task.reap();
        if signal != SIGCHLD || task.code.is_some() {
            break;
        }
    }
    task.stop(job.stop_grace);
    let _ = copied.recv_timeout(LAST_OUTPUT_WAIT);
    Ok(task.code.unwrap_or(UNKNOWN))
}

/// The task gets a pipe, as `> /dev/stdout` would empty the log itself. `copying` is dropped when
/// all that went into the pipe is in the log.
fn pipe_to(log: impl AsFd, copying: mpsc::Sender<()>) -> io::Result<PipeWriter> {
    let mut log = File::from(log.as_fd().try_clone_to_owned()?);
    let (mut reader, writer) = io::pipe()?;
    thread::Builder::new().spawn(move || {
        // If the disk is full, the task learns of it as a broken pipe.
        let _ = io::copy(&mut reader, &mut log);
        drop(copying);
    })?;
    Ok(writer)
}

fn start(job: &Job, stdout: PipeWriter, stderr: PipeWriter) -> Result<Child, Failure> {
    std::env::set_current_dir(&job.directory).map_err(|error| Failure {
        code: CANNOT_START,
        message: format!("cannot enter the directory {:?}: {error}", job.directory),
    })?;
    if let Some(mask) = job.umask {
        umask(Mode::from_bits_truncate(mask as _));
    }
    let mut words = job.command.iter();
    let program = words.next().map_or("", String::as_str);
    let mut command = Command::new(program);
    command.args(words).env_clear().envs(&job.environment);
    command.stdin(Stdio::null()).stdout(stdout).stderr(stderr);
    // In a group of its own, its `kill 0` does not reach the supervisor.
    command.process_group(0).spawn().map_err(|error| Failure {
        code: if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_START },
        message: format!("cannot run {program:?}: {error}"),
    })
}

pub(super) fn exit_code(status: ExitStatus) -> u8 {
    let signalled = status.signal().map(|signal| i32::from(SIGNALLED) + signal);
    status.code().or(signalled).map_or(UNKNOWN, |code| code as u8)
}

struct Task {
    main: Child,
    code: Option<u8>,
}

impl Task {
    fn main_id(&self) -> Pid {
        Pid::from_raw(self.main.id() as i32)
    }

    /// Collects the children that have exited, and says whether any is left.
    fn reap(&mut self) -> bool {
        // Asked first, because `waitpid` below cannot report a death by a real-time signal.
        if self.code.is_none() {
            self.code = self.main.try_wait().map_or(Some(UNKNOWN), |status| status.map(exit_code));
        }
        loop {
            let (child, code) = match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::StillAlive) => return true,
                Err(Errno::ECHILD) => return false,
                Ok(WaitStatus::Exited(child, code)) => (child, code as u8),
                Ok(WaitStatus::Signaled(child, signal, _)) => (child, SIGNALLED + signal as u8),
                _ => continue,
            };
            if child == self.main_id() {
                self.code.get_or_insert(code);
            }
        }
    }

    fn stop(&mut self, grace: Duration) {
        if !self.reap() {
            return;
        }
        tree::terminate(Pid::this(), self.main_id());
        let deadline = Instant::now() + grace;
        while self.reap() {
            if Instant::now() >= deadline {
                // As one, or a script could outlive its child and go on to its next line. The
                // group's id is ours for as long as the main process is not reaped.
                if self.code.is_none() {
                    let _ = killpg(self.main_id(), Signal::SIGKILL);
                }
                tree::kill(Pid::this());
            }
            thread::sleep(tree::POLL);
        }
    }
}
