//! The socket between an agent and a supervisor that it started.
//!
//! The agent sends a run's folder with its open pipes. The kernel keeps those open on the way, so
//! whenever the agent dies, its successor sees that the run has a supervisor. Back come a byte for
//! new output, and another when the run is over and the supervisor can take the next.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, ExitStatus, Stdio};

use nix::libc::PATH_MAX;
use nix::unistd::Pid;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, send, sendmsg,
};

use super::folder::{Pipes, RunFolder};
use super::program::supervisor_command;

const OUTPUT: u8 = b'.';
const READY: u8 = b'!';

/// How many notifications are read, and handled as one, at a time.
const NOTIFICATIONS_AT_ONCE: usize = 4096;

/// A supervisor, as the agent that started it sees it.
#[derive(Debug)]
pub(super) struct Supervisor {
    child: Child,
    socket: UnixStream,
}

/// How a supervisor's notifications of a run came to an end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Finish {
    Ready,
    Exited,
}

impl Supervisor {
    /// Hands a run to the `idle` supervisor, or to a new one if there is none or it has died.
    pub fn for_run(idle: Option<Self>, folder: &RunFolder, pipes: Pipes) -> io::Result<Self> {
        if let Some(idle) = idle {
            if send_run(&idle.socket, folder, &pipes).is_ok() {
                return Ok(idle);
            }
            idle.wait();
        }
        let (socket, its_socket) = UnixStream::pair()?;
        send_run(&socket, folder, &pipes)?;
        drop(pipes);
        let mut command = supervisor_command();
        command.current_dir("/").stdin(OwnedFd::from(its_socket));
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Self { child, socket })
    }

    pub fn follow(&self, on_output: impl Fn()) -> Finish {
        follow(&self.socket, on_output)
    }

    /// Also the id of its session. It is nobody else's until `wait` is called.
    pub fn id(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    /// Closes the socket, upon which an idle supervisor exits.
    pub fn wait(self) -> Option<ExitStatus> {
        let Self { mut child, socket } = self;
        drop(socket);
        child.wait().ok()
    }
}

/// Fails if the supervisor has gone, in which case it has not seen the run.
fn send_run(socket: &UnixStream, folder: &RunFolder, pipes: &Pipes) -> io::Result<()> {
    let path = std::path::absolute(&folder.0)?;
    let files = [pipes.control_pipe.as_fd(), pipes.notify_writer.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(&files));
    // The socket is empty and a path is short, so this goes in one piece without waiting.
    let text = [IoSlice::new(path.as_os_str().as_bytes())];
    sendmsg(socket, &text, &mut ancillary, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Reads a run's notifications, from the socket or from the notification pipe, until it is over.
pub(super) fn follow(mut notifications: impl Read, on_output: impl Fn()) -> Finish {
    let mut bytes = [0; NOTIFICATIONS_AT_ONCE];
    loop {
        match notifications.read(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => return Finish::Exited,
            Ok(length) if bytes[length - 1] == READY => return Finish::Ready,
            Ok(_) => on_output(),
        }
    }
}

/// In a supervisor: waits for the next run. `None` if the agent has gone or has no more.
pub(super) fn receive() -> io::Result<Option<(PathBuf, Pipes)>> {
    let mut path = [0; PATH_MAX as usize];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    let received = retry_on_intr(|| {
        let mut text = [IoSliceMut::new(&mut path)];
        recvmsg(io::stdin(), &mut text, &mut ancillary, RecvFlags::CMSG_CLOEXEC)
    })?;
    let Some(RecvAncillaryMessage::ScmRights(files)) = ancillary.drain().next() else {
        return Ok(None);
    };
    let files: Vec<_> = files.map(File::from).collect();
    let [control_pipe, notify_writer] =
        files.try_into().map_err(|_| io::Error::other("a run came without its pipes"))?;
    let folder = OsStr::from_bytes(&path[..received.bytes]).into();
    Ok(Some((folder, Pipes { control_pipe, notify_writer })))
}

/// In a supervisor: tells its agent of new output, or a later agent through the run's pipe.
pub(super) fn say_output(mut notify_writer: &File) {
    let sent = send(io::stdin(), &[OUTPUT], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
    // Whichever of the two is full has notifications enough.
    if sent.is_err_and(|error| error != Errno::AGAIN) {
        let _ = notify_writer.write(&[OUTPUT]);
    }
}

/// In a supervisor: tells its agent that the run's end is on disk.
pub(super) fn say_ready() -> io::Result<()> {
    retry_on_intr(|| send(io::stdin(), &[READY], SendFlags::NOSIGNAL))?;
    Ok(())
}
