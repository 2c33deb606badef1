//! Makes an opportunistic task the last to get the CPU and the first to be killed, and undoes that.
//!
//! Failures are passed over: a process may have gone, and without privileges the kernel lets nobody
//! lower a nice value or touch a program that has changed its account.

use std::fs;
use std::io::ErrorKind;
use std::time::Duration;

use parking_lot::Mutex;
use procfs::process::Process;
use rustix::process::{Pid, getpriority_process, setpriority_process};

use super::folder::{RunFolder, RunSpec};
use super::protocol::Assignment;
use super::state_dir::StateDir;
use super::tree;

const NICEST: i32 = 19;
const FIRST_TO_BE_KILLED: i16 = 1000;

/// A child that is forked during one pass is found by the next.
const PASSES_MAX: usize = 8;

/// The kernel takes one change of a session's weight in this time from all unprivileged processes.
const SESSION_PAUSE: Duration = Duration::from_millis(100);

/// The nice value that this supervisor's session is to have.
static SESSION_NICE: Mutex<i32> = Mutex::new(0);

/// Gives the launcher of an opportunistic task the lowest priority, which the task inherits.
pub(super) fn lower_this_process(folder: &RunFolder, job: &RunSpec) {
    if !folder.is_on_loan(job) {
        return;
    }
    let usual = DefaultWeights::of_this_process();
    let _ = Process::myself().and_then(|own| own.set_oom_score_adj(FIRST_TO_BE_KILLED));
    if job.cgroup.is_none() {
        let _ = setpriority_process(None, NICEST);
    }
    // The supervisor may have looked before there was anything to undo.
    if !folder.is_on_loan(job) {
        usual.restore(std::process::id() as i32);
    }
}

/// Sets the CPU weight of the task as a whole, from its supervisor. Without a cgroup that is its
/// session's weight, since the kernel may share the CPU among sessions before it looks at nice
/// values.
pub(super) fn weigh_task(job: &RunSpec, is_lowest: bool) {
    if !try_weigh_task(job, is_lowest) {
        let _ = std::thread::Builder::new().spawn(|| {
            while !try_weigh_session() {
                std::thread::sleep(SESSION_PAUSE);
            }
        });
    }
}

/// Like `weigh_task`, but returns false if it is too soon for the kernel, and starts no thread.
pub(super) fn try_weigh_task(job: &RunSpec, is_lowest: bool) -> bool {
    match &job.cgroup {
        Some(cgroup) if is_lowest => drop(cgroup.weigh_least()),
        Some(cgroup) => drop(cgroup.weigh(job.task.millicores)),
        None => {
            *SESSION_NICE.lock() = if is_lowest { NICEST } else { 0 };
            return try_weigh_session();
        }
    }
    true
}

/// Gives a promoted task the supervisor's own priority, which it would have inherited as a
/// guaranteed task.
pub(super) fn promote(job: &RunSpec) {
    weigh_task(job, false);
    let usual = DefaultWeights::of_this_process();
    for _ in 0..PASSES_MAX {
        if tree::members().into_iter().filter(|id| usual.restore(id.as_raw())).count() == 0 {
            break;
        }
    }
}

/// Gives each task that the agent has adopted the limits and the weight that it had.
pub(super) fn restore_cgroups(home: &StateDir) {
    for job in home.jobs() {
        let Some(cgroup) = &job.cgroup else { continue };
        let Assignment { placement, millicores, memory_bytes, .. } = job.task;
        match cgroup.restore(millicores, memory_bytes) {
            Ok(true) if home.run(placement).is_on_loan(&job) => weigh_task(&job, true),
            Ok(_) => {}
            Err(error) => tracing::warn!(placement, "cannot limit an adopted task: {error}"),
        }
    }
}

fn try_weigh_session() -> bool {
    let wanted = SESSION_NICE.lock();
    let written = fs::write("/proc/self/autogroup", wanted.to_string());
    !written.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

struct DefaultWeights {
    nice: i32,
    oom_score: i16,
}

impl DefaultWeights {
    fn of_this_process() -> Self {
        let oom_score = Process::myself().and_then(|own| own.oom_score_adj()).unwrap_or(0);
        Self { nice: getpriority_process(None).unwrap_or(0), oom_score }
    }

    /// Leaves other values than ours, which the task chose. Says whether the score was ours.
    fn restore(&self, process: i32) -> bool {
        let Ok(process) = Process::new(process) else { return false };
        let threads = process.tasks().into_iter().flatten().flatten();
        let ids = threads.filter_map(|thread| Pid::from_raw(thread.tid));
        for thread in ids.filter(|&id| getpriority_process(Some(id)) == Ok(NICEST)) {
            let _ = setpriority_process(Some(thread), self.nice);
        }
        process.oom_score_adj().is_ok_and(|score| score == FIRST_TO_BE_KILLED)
            && process.set_oom_score_adj(self.oom_score).is_ok()
    }
}
