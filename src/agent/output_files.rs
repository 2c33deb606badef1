//! Sends a task's stdout and stderr to its `output` and `error` files.
//!
//! The launcher does this once it has the submitter's account, directory and umask, so the kernel
//! judges each path, and each link on the way, by that user's rights alone.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::unistd::{dup2_stderr, dup2_stdout};

use super::protocol::Assignment;

/// Holds this process's former stderr, which leads to the task's log and is closed by `exec`.
pub(super) struct Redirection(Option<File>);

impl Redirection {
    /// Says in the log where the output goes. An error is worded for the log too.
    pub fn begin(task: &Assignment, directory: &Path) -> Result<Self, String> {
        // Both are opened before either is put in place, so that `/dev/stderr` still names the log.
        let stdout = task.output.as_deref().map(|name| open(name, directory)).transpose()?;
        let stderr = task.error.as_deref().map(|name| open(name, directory)).transpose()?;
        let path = |name| directory.join(name);
        let news = match (&task.output, &task.error) {
            (None, None) => return Ok(Self(None)),
            (Some(both), None) => format!("stdout and stderr go to {:?}", path(both)),
            (None, Some(error)) => format!("stderr goes to {:?}", path(error)),
            (Some(output), Some(error)) => {
                format!("stdout goes to {:?}, and stderr to {:?}", path(output), path(error))
            }
        };
        let redirect = || -> io::Result<Self> {
            let mut log = File::from(io::stderr().as_fd().try_clone_to_owned()?);
            log.write_all(format!("allotter: {news}\n").as_bytes())?;
            stdout.as_ref().map(dup2_stdout).transpose()?;
            stderr.as_ref().or(stdout.as_ref()).map(dup2_stderr).transpose()?;
            Ok(Self(Some(log)))
        };
        redirect().map_err(|error| format!("cannot redirect the task's output: {error}"))
    }

    /// For a command that could not start. The file gets the reason, and stderr is the log again.
    pub fn undo(self, reason: &str) {
        if let Some(log) = self.0 {
            let _ = io::stderr().write_all(format!("allotter: {reason}\n").as_bytes());
            let _ = dup2_stderr(log);
        }
    }
}

/// Appends, so that neither a later attempt nor another task overwrites what is there.
fn open(name: &str, directory: &Path) -> Result<File, String> {
    // Opening a FIFO would otherwise wait for a reader, while the task holds its resources.
    let flags = OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    let opened = File::options().append(true).create(true).custom_flags(flags.bits()).open(name);
    let blocking = opened.and_then(|file| {
        fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND))?;
        Ok(file)
    });
    blocking.map_err(|error| {
        let is_unread = error.raw_os_error() == Some(Errno::ENXIO as i32)
            && fs::metadata(name).is_ok_and(|found| found.file_type().is_fifo());
        let cause =
            if is_unread { "it is a FIFO with no reader".into() } else { error.to_string() };
        format!("cannot open {:?} for the task's output: {cause}", directory.join(name))
    })
}
