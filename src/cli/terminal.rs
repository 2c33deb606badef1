//! The terminal that `allotter run` was started on. Its modes belong to the whole process, so that
//! every way out can restore them.

use std::io::{self, IsTerminal};

use nix::unistd::{getpgrp, tcgetpgrp};
use parking_lot::Mutex;
use rustix::termios::{
    LocalModes, OptionalActions, QueueSelector, Termios, tcflush, tcgetattr, tcgetwinsize,
    tcsetattr,
};
use signal_hook::consts::{SIGALRM, SIGCONT, SIGQUIT, SIGTSTP, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::spec::WindowSize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    /// As it was found.
    Usual,
    /// Every key goes to the task.
    Raw,
    /// As `Raw`, but Ctrl-C is a signal for this process.
    Interruptible,
}

struct State {
    mode: Mode,
    /// The modes to restore, while others are in force.
    found: Option<Termios>,
    /// Set as the process exits, while other threads may still ask for a mode.
    is_released: bool,
}

static STATE: Mutex<State> =
    Mutex::new(State { mode: Mode::Usual, found: None, is_released: false });

impl State {
    /// Errors mean that the terminal has gone.
    fn apply(&mut self, mode: Mode) {
        // The terminal is then the shell's, and changing it would stop this process.
        if is_in_background() {
            return;
        }
        if mode == Mode::Usual || self.is_released {
            if let Some(found) = self.found.take() {
                let _ = tcsetattr(io::stdin(), OptionalActions::Now, &found);
            }
            return;
        }
        let Ok(mut modes) = tcgetattr(io::stdin()) else { return };
        // If it is raw already, as by another `run`, whoever did that restores it.
        if self.found.is_none()
            && !modes.local_modes.intersects(LocalModes::ISIG | LocalModes::ICANON)
        {
            return;
        }
        self.found.get_or_insert_with(|| modes.clone());
        modes.make_raw();
        modes.local_modes.set(LocalModes::ISIG, mode == Mode::Interruptible);
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &modes);
    }
}

/// Returns whether that is a change.
pub(super) fn set_mode(mode: Mode) -> bool {
    let mut state = STATE.lock();
    let is_change = std::mem::replace(&mut state.mode, mode) != mode;
    if is_change {
        state.apply(mode);
    }
    is_change
}

/// Restores the terminal for good.
pub(super) fn release() {
    let mut state = STATE.lock();
    if state.found.is_some() {
        state.apply(Mode::Usual);
    }
    state.is_released = true;
}

/// Restores the terminal when it is dropped, and before any signal but SIGKILL ends or suspends the
/// process. SIGINT, SIGTERM and SIGHUP are the caller's to catch.
pub(super) struct Guard(());

impl Guard {
    pub fn new() -> io::Result<Self> {
        let mut signals = Signals::new([SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGTSTP, SIGCONT])?;
        std::thread::spawn(move || {
            for signal in signals.forever() {
                let mut state = STATE.lock();
                if signal != SIGCONT {
                    state.apply(Mode::Usual);
                    let _ = emulate_default_handler(signal);
                }
                let mode = state.mode;
                state.apply(mode);
            }
        });
        Ok(Self(()))
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        release();
    }
}

/// Text for stderr, with the carriage returns that a raw terminal does not add.
pub(super) fn with_line_ends(text: &[u8]) -> Vec<u8> {
    if STATE.lock().found.is_none() {
        return text.into();
    }
    text.split(|&byte| byte == b'\n').collect::<Vec<_>>().join(&b"\r\n"[..])
}

/// Whether stdin is the controlling terminal, and another job has it.
pub(super) fn is_in_background() -> bool {
    io::stdin().is_terminal() && tcgetpgrp(io::stdin()).is_ok_and(|group| group != getpgrp())
}

/// Whether stdin is a terminal that a program reads key by key, as a pager after `run` does.
pub(super) fn is_read_by_key() -> bool {
    tcgetattr(io::stdin()).is_ok_and(|modes| !modes.local_modes.contains(LocalModes::ICANON))
}

pub(super) fn window_size() -> WindowSize {
    let size = tcgetwinsize(io::stdin());
    size.map(|size| WindowSize { rows: size.ws_row, columns: size.ws_col }).unwrap_or_default()
}

pub(super) fn discard_typed() {
    if !is_in_background() {
        let _ = tcflush(io::stdin(), QueueSelector::IFlush);
    }
}
