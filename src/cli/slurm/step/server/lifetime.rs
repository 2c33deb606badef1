//! When a step server exits. It must neither delay the end of its task nor leave before the steps do.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::process::{PidfdFlags, pidfd_open};

/// How often a server that is about to exit looks whether it may.
const POLL: Duration = Duration::from_millis(10);

/// A supervisor that stops its task sends SIGCONT right after SIGTERM, which a user's signal lacks.
const CONTINUATION_WAIT: Duration = Duration::from_secs(1);

const SIGNALS: u64 = 0;
const SCRIPT: u64 = 1;

#[derive(Debug, Default)]
pub struct Activity {
    connections: AtomicUsize,
    is_stopping: AtomicBool,
}

/// Keeps the server from exiting.
#[derive(Debug)]
pub struct Busy(Arc<Activity>);

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.connections.fetch_sub(1, Ordering::SeqCst);
    }
}

impl Activity {
    pub fn begin(self: &Arc<Self>) -> Busy {
        self.connections.fetch_add(1, Ordering::SeqCst);
        Busy(self.clone())
    }

    /// Whether the supervisor is stopping the task, and so has sent every process SIGTERM.
    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::SeqCst)
    }

    fn await_idle(&self) {
        while self.connections.load(Ordering::SeqCst) > 0 {
            std::thread::sleep(POLL);
        }
    }
}

/// Waits for the supervisor's signals and for the script's exit. `epoll` tells which came first.
#[derive(Debug)]
pub struct Watch {
    epoll: OwnedFd,
    signals: SignalFd,
    script: Option<Pid>,
    /// Linux has none before 5.3.
    script_fd: Option<OwnedFd>,
    terminated_at: Option<Instant>,
    /// Whether the script outlived the latest SIGTERM's arrival.
    was_script_running: bool,
    has_script_exited: bool,
}

impl Watch {
    pub fn new(script: Option<Pid>) -> io::Result<Self> {
        let wanted = SigSet::from_iter([Signal::SIGTERM, Signal::SIGCONT]);
        let signals =
            SignalFd::with_flags(&wanted, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, &signals, EventData::new_u64(SIGNALS), EventFlags::IN)?;
        let id = script.and_then(|id| rustix::process::Pid::from_raw(id.as_raw()));
        let script_fd = id.and_then(|id| pidfd_open(id, PidfdFlags::empty()).ok());
        if let Some(fd) = &script_fd {
            epoll::add(
                &epoll,
                fd,
                EventData::new_u64(SCRIPT),
                EventFlags::IN | EventFlags::ONESHOT,
            )?;
        }
        Ok(Self {
            epoll,
            signals,
            script,
            script_fd,
            terminated_at: None,
            was_script_running: false,
            has_script_exited: false,
        })
    }

    /// Returns once the script and the steps have gone. Calls `on_stop` if the task is stopped while
    /// the script still runs.
    pub fn outlast_script(mut self, activity: &Activity, on_stop: impl FnOnce()) -> io::Result<()> {
        let mut on_stop = Some(on_stop);
        // SIGTERM is sure to come: the supervisor stops what is left when the script has exited.
        while !(activity.is_stopping() && self.has_script_exited) {
            let is_polling = self.script_fd.is_none() && activity.is_stopping();
            self.take_events(activity, is_polling.then_some(POLL))?;
            if let Some(on_stop) = on_stop.take_if(|_| activity.is_stopping())
                && self.was_script_running
            {
                on_stop();
            }
        }
        activity.await_idle();
        Ok(())
    }

    /// Returns once the task is being stopped and the steps have gone. A gang's member that exits
    /// with 0 has finished, and would be left out if the job ran again.
    pub fn await_stop(mut self, activity: &Activity) -> io::Result<ExitCode> {
        while !activity.is_stopping() {
            self.take_events(activity, None)?;
        }
        activity.await_idle();
        Ok(ExitCode::from(128 + Signal::SIGTERM as u8))
    }

    fn take_events(&mut self, activity: &Activity, wait: Option<Duration>) -> io::Result<()> {
        let wait = wait.and_then(|wait| Timespec::try_from(wait).ok());
        let mut events = [MaybeUninit::uninit(); 2];
        let events = match epoll::wait(&self.epoll, &mut events, wait.as_ref()) {
            Err(Errno::INTR) => &mut [][..],
            events => events?.0,
        };
        if self.script_fd.is_none() {
            self.has_script_exited = self.script.is_some_and(|id| kill(id, None).is_err());
        }
        for event in events {
            self.has_script_exited |= { event.data }.u64() == SCRIPT;
            while let Some(signal) = self.signals.read_signal()? {
                if signal.ssi_signo == Signal::SIGTERM as u32 {
                    self.terminated_at = Some(Instant::now());
                    self.was_script_running = !self.has_script_exited;
                } else if self.terminated_at.is_some_and(|at| at.elapsed() < CONTINUATION_WAIT) {
                    activity.is_stopping.store(true, Ordering::SeqCst);
                }
            }
        }
        Ok(())
    }
}
