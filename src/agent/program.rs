//! This program as the supervisor of tasks.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use super::supervisor;

const SUPERVISE: &str = "supervise";

/// Does nothing unless this process is a supervisor. Tasks wait for its start, so it does without
/// the command line's parser.
pub fn act_for_a_task() -> Option<ExitCode> {
    (std::env::args_os().nth(1)? == SUPERVISE).then(supervisor::supervise)
}

/// A command that runs this program as a supervisor, with none of this process's environment. Its
/// path still works after an upgrade has replaced the binary.
pub(super) fn supervisor_command() -> Command {
    let mut command = Command::new("/proc/self/exe");
    // Huge pages would cost each supervisor megabytes, and the time to clear those.
    command.arg0("allotter").arg(SUPERVISE).env_clear().env("MIMALLOC_ALLOW_THP", "0");
    command
}
