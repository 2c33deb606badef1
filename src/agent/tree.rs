//! Finds and signals the processes under a supervisor.

use std::collections::HashMap;
use std::time::Duration;

use nix::sys::signal::{self, Signal};
use nix::unistd::{Pid, getpgid, getsid};
use sysinfo::{Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

/// How often to look whether signalled processes have gone.
pub const POLL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
struct Member {
    id: Pid,
    /// Signalled like the rest, since its other threads may live on.
    zombie: bool,
}

/// Sends SIGTERM once to each process. `group` is signalled as one, so that a child being forked
/// at that moment is not missed.
pub fn terminate(supervisor: Pid, group: Pid) {
    let ids = members(supervisor).into_iter().map(|member| member.id);
    let (inside, outside): (Vec<_>, Vec<_>) = ids.partition(|&id| getpgid(Some(id)) == Ok(group));
    // A suspended process acts on SIGTERM only once it is continued. Errors mean that it has gone.
    for signal in [Signal::SIGTERM, Signal::SIGCONT] {
        // An empty group's id may be somebody else's by now.
        if !inside.is_empty() {
            let _ = signal::killpg(group, signal);
        }
        for &id in &outside {
            let _ = signal::kill(id, signal);
        }
    }
}

/// Sends SIGKILL to each process, and says whether a live one took it.
pub fn kill(supervisor: Pid) -> bool {
    let took = |member: &Member| signal::kill(member.id, Signal::SIGKILL).is_ok() && !member.zombie;
    members(supervisor).into_iter().filter(took).count() > 0
}

/// Kills what can still be traced to a supervisor that has died.
pub fn kill_strays(supervisor: Pid) {
    while kill(supervisor) {
        std::thread::sleep(POLL);
    }
}

/// The processes in the supervisor's session or descended from one that is, itself left out.
fn members(supervisor: Pid) -> Vec<Member> {
    let Ok(mut system) = System::new() else { return Vec::new() };
    let only_processes = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, only_processes);
    let id = |process: &Process| Pid::from_raw(process.pid().as_u32() as i32);

    let (mut pending, others): (Vec<_>, Vec<_>) =
        system.processes().values().partition(|each| getsid(Some(id(each))) == Ok(supervisor));
    let mut children: HashMap<_, Vec<_>> = HashMap::new();
    for process in others {
        children.entry(process.parent()).or_default().push(process);
    }
    let mut found = Vec::new();
    while let Some(process) = pending.pop() {
        pending.extend(children.remove(&Some(process.pid())).unwrap_or_default());
        found.push(Member { id: id(process), zombie: process.status() == ProcessStatus::Zombie });
    }
    found.retain(|member| member.id != supervisor);
    found
}
