//! Passes the stdin of `allotter run` on to its first task.

mod channel;
mod piped;
mod typed;

use std::io::{self, IsTerminal};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::sync::Arc;

use miette::{IntoDiagnostic, Report, Result};
use nix::sys::signal::{SigSet, Signal};

use self::channel::Channel;
use super::terminal;
use crate::client::Client;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Input {
    None,
    Pipe,
    Terminal,
}

impl Input {
    /// What suits our own stdin. A terminal mixes stdout with stderr and changes line ends, so there is
    /// one only where both go to a terminal anyway.
    pub fn detect(may_have_terminal: bool) -> Self {
        let is_interactive =
            io::stdin().is_terminal() && io::stdout().is_terminal() && io::stderr().is_terminal();
        if is_null() || terminal::is_in_background() {
            Self::None
        } else if is_interactive && may_have_terminal {
            Self::Terminal
        } else {
            Self::Pipe
        }
    }

    /// Works in the background, and calls `fail` if the task cannot have its input whole.
    pub fn pass_on(
        self,
        client: Arc<Client>,
        app: String,
        fail: impl FnOnce(Report) + Send + 'static,
    ) {
        let pass_on: fn(&Channel) -> Result<()> = match self {
            Self::None => return,
            Self::Pipe => piped::pass_on,
            Self::Terminal => typed::pass_on,
        };
        let work = move || {
            // Reading the terminal after `bg` then fails, and does not stop the process.
            SigSet::from(Signal::SIGTTIN).thread_block().into_diagnostic()?;
            pass_on(&Channel::open(client, app).into_diagnostic()?)
        };
        std::thread::spawn(move || work().map_err(fail));
    }
}

fn is_null() -> bool {
    let device = |path| {
        let file = std::fs::metadata(path).ok()?;
        file.file_type().is_char_device().then(|| file.rdev())
    };
    device("/dev/stdin").is_some_and(|own| Some(own) == device("/dev/null"))
}
