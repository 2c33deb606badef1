//! The signals that are events during a run, and have their default effect between runs.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::{SigSet, Signal, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use signal_hook::flag;

const REQUESTS_TO_EXIT: [Signal; 4] =
    [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGQUIT];

/// Readable when a caught signal is pending.
pub(super) struct Signals {
    pending: SignalFd,
    /// Whether a signal that is not blocked has its default effect.
    is_fatal: Arc<AtomicBool>,
    /// Set by a request to exit that was neither blocked nor fatal.
    was_missed: Arc<AtomicBool>,
}

impl Signals {
    pub fn new() -> io::Result<Self> {
        let [is_fatal, was_missed] = [true, false].map(|value| Arc::new(AtomicBool::new(value)));
        // A handler also keeps the task from inheriting a signal as ignored.
        for signal in &caught() {
            flag::register_conditional_default(signal as i32, is_fatal.clone())?;
        }
        for signal in REQUESTS_TO_EXIT {
            flag::register(signal as i32, was_missed.clone())?;
        }
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        Ok(Self { pending: SignalFd::with_flags(&caught(), flags)?, is_fatal, was_missed })
    }

    pub fn catch(&self) -> io::Result<()> {
        Ok(caught().thread_block()?)
    }

    pub fn release(&self) -> io::Result<()> {
        Ok(caught().thread_unblock()?)
    }

    /// Takes all pending signals, and says whether any asks the supervisor to exit.
    pub fn take_request_to_exit(&self) -> bool {
        let mut is_asked = false;
        while let Ok(Some(signal)) = self.pending.read_signal() {
            is_asked |= signal.ssi_signo != Signal::SIGCHLD as u32;
        }
        is_asked
    }

    /// For starting a process during a run, which would inherit the signals as blocked. A request
    /// to exit that comes meanwhile is pending afterwards.
    pub fn while_unblocked<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        self.is_fatal.store(false, Ordering::SeqCst);
        let result = self.release().and_then(|()| work());
        self.catch()?;
        self.is_fatal.store(true, Ordering::SeqCst);
        if self.was_missed.swap(false, Ordering::SeqCst) {
            raise(Signal::SIGTERM)?;
        }
        result
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pending.as_fd()
    }
}

fn caught() -> SigSet {
    REQUESTS_TO_EXIT.into_iter().chain([Signal::SIGCHLD]).collect()
}
