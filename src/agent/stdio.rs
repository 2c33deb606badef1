//! The pipes or the pseudo-terminal between a task and its supervisor.

use std::fs::File;
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;

use nix::fcntl::OFlag;
use nix::pty::{posix_openpt, ptsname_r, unlockpt};
use nix::unistd::{Pid, dup2_stderr, dup2_stdin, dup2_stdout, setpgid, setsid};
use rustix::process::ioctl_tiocsctty;
use rustix::termios::{InputModes, OptionalActions, Winsize, tcgetattr, tcsetattr, tcsetwinsize};

use super::protocol::Assignment;
use crate::spec::WindowSize;

/// What becomes the task's stdin, stdout and stderr.
pub(super) struct TaskEnds {
    files: [OwnedFd; 3],
    is_terminal: bool,
}

#[derive(Debug)]
pub(super) struct SupervisorEnds {
    /// The write end of its stdin, or its terminal's master.
    pub input: Option<File>,
    /// Its stdout and its stderr. All that a terminal shows counts as stdout.
    pub output: [PipeReader; 2],
    /// Its terminal's slave. Output ends once nobody has that open, though the task could open it again.
    pub terminal: Option<OwnedFd>,
}

pub(super) fn open(task: &Assignment) -> io::Result<(TaskEnds, SupervisorEnds)> {
    let (stderr, stderr_writer) = io::pipe()?;
    if let Some(size) = task.terminal {
        let (master, slave) = open_terminal(size)?;
        let files = [slave.try_clone()?, slave.try_clone()?, slave.try_clone()?];
        let (input, output) = (Some(master.try_clone()?.into()), [master.into(), stderr]);
        let own = SupervisorEnds { input, output, terminal: Some(slave) };
        return Ok((TaskEnds { files, is_terminal: true }, own));
    }
    let (stdout, stdout_writer) = io::pipe()?;
    let (stdin, input) = if task.stdin {
        let (reader, writer) = io::pipe()?;
        (reader.into(), Some(OwnedFd::from(writer).into()))
    } else {
        (File::open("/dev/null")?.into(), None)
    };
    let files = [stdin, stdout_writer.into(), stderr_writer.into()];
    let own = SupervisorEnds { input, output: [stdout, stderr], terminal: None };
    Ok((TaskEnds { files, is_terminal: false }, own))
}

/// The master and the slave.
fn open_terminal(size: WindowSize) -> io::Result<(OwnedFd, OwnedFd)> {
    let master = posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC)?;
    unlockpt(&master)?;
    let mut options = File::options();
    options.read(true).write(true).custom_flags(OFlag::O_NOCTTY.bits());
    let slave = options.open(ptsname_r(&master)?)?;
    let mut modes = tcgetattr(&slave)?;
    // So that Backspace erases a whole character.
    modes.input_modes |= InputModes::IUTF8;
    tcsetattr(&slave, OptionalActions::Now, &modes)?;
    resize(&master, size)?;
    Ok((master.into(), slave.into()))
}

pub(super) fn resize(terminal: impl AsFd, size: WindowSize) -> io::Result<()> {
    let size = Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 };
    Ok(tcsetwinsize(terminal, size)?)
}

impl TaskEnds {
    /// In the launcher: takes these as its own, and leads a process group. With a terminal it leads a
    /// session too, which job control needs.
    pub fn adopt(self) -> io::Result<()> {
        let [stdin, stdout, stderr] = self.files;
        dup2_stdout(stdout)?;
        dup2_stderr(stderr)?;
        dup2_stdin(stdin)?;
        if self.is_terminal {
            setsid()?;
            return Ok(ioctl_tiocsctty(io::stdin())?);
        }
        Ok(setpgid(Pid::from_raw(0), Pid::from_raw(0))?)
    }
}
