//! The small process that watches over one task at a time. It outlives its agent, and enforces the
//! lease. Orphans of the task become its children, so it can tell when the whole tree has gone.
//!
//! Starting this program costs more than a short task does, so a supervisor takes one run after
//! another from the agent that started it. Its stdin is the socket to that agent.

mod events;
mod recipients;
mod run;
mod shutdown;
mod signalling;
mod signals;
mod stdin;
mod task;

use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::time::Duration;
use std::{env, fs, io};

use procfs::FromRead;
use procfs::process::Stat;
use rustix::process::getpriority_process;
use rustix::thread::{CpuSet, sched_getaffinity};

use self::run::Afterwards;
use self::signals::Signals;
use super::final_usage::Reaped;
use super::launch::{self, CANNOT_START};
use super::{handover, proc_stats};

/// The time between SIGTERM and SIGKILL when memory is short. A longer wait would leave the kill to
/// the kernel.
pub(super) const EVICTION_GRACE: Duration = Duration::from_millis(300);

pub(super) const SIGNALLED: u8 = 128;
const UNKNOWN: u8 = 255;

/// The exit code is that of the last task, for an agent that cannot read it in the run's folder.
pub(super) fn supervise() -> ExitCode {
    take_runs().unwrap_or(CANNOT_START).into()
}

fn take_runs() -> io::Result<u8> {
    // Out of reach of the agent's terminal and its Ctrl-C.
    nix::unistd::setsid()?;
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true)?;
    let (signals, at_first) = (Signals::new()?, Inherited::now());
    while let Some((folder, pipes)) = handover::receive()? {
        signals.catch()?;
        env::set_current_dir(folder)?;
        let (ending, afterwards) = run::supervise(pipes, &signals)?;
        if afterwards == Afterwards::Exit || !is_as_new(&at_first) {
            return Ok(ending.exit_code().unwrap_or(UNKNOWN));
        }
        if handover::say_ready().is_err() {
            break;
        }
        env::set_current_dir("/")?;
        signals.release()?;
    }
    Ok(0)
}

/// Whether the next task would find no trace of the earlier ones.
fn is_as_new(at_first: &Inherited) -> bool {
    // The kernel gives the size of the largest process that was ever reaped, which would count as
    // the peak of a later task. Up to this size it may be that task's own launcher anyway.
    Reaped::so_far().largest_process <= proc_stats::own_resident_bytes().unwrap_or(0)
        && launch::is_single_threaded()
        && Inherited::now() == *at_first
}

/// What a task inherits from its supervisor and may change there: the weight of the session under
/// any account, and the rest under the supervisor's own.
#[derive(PartialEq)]
struct Inherited {
    nice: Option<i32>,
    /// The scheduling policy, and its real-time priority.
    policy: Option<(Option<u32>, Option<u32>)>,
    cpus: Option<CpuSet>,
    /// The session's weight, the OOM score and the resource limits.
    files: [Option<String>; 3],
}

impl Inherited {
    fn now() -> Self {
        let files = ["/proc/self/autogroup", "/proc/self/oom_score_adj", "/proc/self/limits"];
        Self {
            nice: getpriority_process(None).ok(),
            policy: Stat::from_file("/proc/self/stat")
                .ok()
                .map(|stat| (stat.policy, stat.rt_priority)),
            cpus: sched_getaffinity(None).ok(),
            files: files.map(|path| fs::read_to_string(path).ok()),
        }
    }
}

pub(super) fn exit_code(status: ExitStatus) -> u8 {
    let signalled = status.signal().map(|signal| i32::from(SIGNALLED) + signal);
    status.code().or(signalled).map_or(UNKNOWN, |code| code as u8)
}
