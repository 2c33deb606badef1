//! This program as the two processes that start each task.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use super::{launch, supervisor};

pub(super) const SUPERVISE: &str = "supervise";
pub(super) const LAUNCH: &str = "launch";

/// Does nothing unless this process is one of them. Every task pays for their start, so they do
/// without the command line's parser.
pub fn act_for_a_task() -> Option<ExitCode> {
    match std::env::args_os().nth(1)?.to_str()? {
        SUPERVISE => Some(supervisor::supervise()),
        LAUNCH => Some(launch::launch()),
        _ => None,
    }
}

/// A command that runs this program in `role`, with none of this process's environment. Its path
/// still works after an upgrade has replaced the binary.
pub(super) fn own_program(role: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    // Huge pages would cost each of them megabytes, and the time to clear those.
    command.arg0("allotter").arg(role).env_clear().env("MIMALLOC_ALLOW_THP", "0");
    command
}
