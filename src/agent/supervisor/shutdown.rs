//! Tells a task that a shutdown cut short from one that ended by itself.
//!
//! A shutdown signals the task and its supervisor one after the other, in any order. A task that
//! handles SIGTERM may thus exit, with any code, before its supervisor has heard of it.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use signal_hook::consts::{SIGHUP, SIGTERM};

use super::SIGNALLED;
use super::signals::Signals;

const SIGNAL_WAIT_MAX: Duration = Duration::from_millis(200);

/// The wait adds at most this part to the time for which a task holds its resources.
const SIGNAL_WAIT_PART: u32 = 20;

/// Asking systemd starts a process, which would slow a stream of short tasks that succeed.
const SHORT_TASK: Duration = Duration::from_secs(1);

/// How long after the main process's exit the supervisor waits for a signal of its own.
pub(super) fn signal_wait(lifetime: Duration, code: u8) -> Duration {
    if [SIGTERM, SIGHUP].contains(&(i32::from(code) - i32::from(SIGNALLED))) {
        SIGNAL_WAIT_MAX
    } else {
        // In whole milliseconds: a shorter sleep would last several times as long as it should.
        let part = Duration::from_millis((lifetime / SIGNAL_WAIT_PART).as_millis() as u64);
        SIGNAL_WAIT_MAX.min(part)
    }
}

/// Whether systemd is stopping the machine. It says so before it signals anything, or takes away
/// the mounts and the network that a task may need.
pub(super) fn has_begun(lifetime: Duration, code: u8, signals: &Signals) -> bool {
    if code == 0 && lifetime < SHORT_TASK || !Path::new("/run/systemd/system").exists() {
        return false;
    }
    let mut query = Command::new("systemctl");
    query.arg("is-system-running").stdin(Stdio::null());
    // The shutdown signals this process too, when it comes to the supervisor's cgroup.
    let was_signalled = |answer: &Output| answer.status.signal() == Some(SIGTERM);
    signals
        .while_unblocked(|| query.output())
        .is_ok_and(|answer| answer.stdout.starts_with(b"stopping") || was_signalled(&answer))
}
