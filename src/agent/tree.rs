//! Finds and signals a task's processes.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::time::Duration;

use nix::sys::signal::{self, Signal};
use nix::unistd::{Pid, getpgid};
use procfs::process::{ProcState, Process, Stat};

use super::cgroup::Cgroup;
use super::proc_stats::all_processes;

/// Holds a run's mark.
pub const MARK_VARIABLE: &str = "ALLOTTER_RUN";

/// How often to look whether signalled processes have gone.
pub const POLL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
struct TaskProcess {
    id: Pid,
    /// Signalled like the rest, since its other threads may live on.
    zombie: bool,
    is_stopped: bool,
}

/// The processes that were stopped before a pause, and so stay stopped after it.
pub struct Paused(HashSet<Pid>);

/// Stops every process under this supervisor.
pub fn pause() -> Paused {
    let mut members = under_this_supervisor();
    let stopped_before = members.iter().filter(|one| one.is_stopped).map(|one| one.id).collect();
    let mut signalled = HashSet::new();
    // A process may fork, or continue another, before its own signal comes.
    loop {
        let known = signalled.len();
        for member in &members {
            if signal::kill(member.id, Signal::SIGSTOP).is_ok() {
                signalled.insert(member.id);
            }
        }
        if signalled.len() == known {
            return Paused(stopped_before);
        }
        members = under_this_supervisor();
    }
}

impl Paused {
    pub fn resume(self) {
        // Children first, so that a parent with job control does not find them stopped.
        for id in members().into_iter().rev().filter(|id| !self.0.contains(id)) {
            let _ = signal::kill(id, Signal::SIGCONT);
        }
    }
}

/// Sends SIGTERM once to each process under this supervisor. `group` is signalled as one, so that a
/// child being forked at that moment is not missed.
pub fn terminate(group: Pid) {
    let ids = members().into_iter();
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

/// The processes under this supervisor, each after its parent.
pub fn members() -> Vec<Pid> {
    under_this_supervisor().into_iter().map(|member| member.id).collect()
}

/// Sends SIGKILL to each process under this supervisor.
pub fn kill() {
    kill_each(under_this_supervisor());
}

/// Kills what can still be traced to a run whose supervisor has died. Its `session` may be given
/// only while the supervisor is unreaped, since the id could otherwise be somebody else's.
pub fn kill_orphans(mark: &str, cgroup: Option<&Cgroup>, session: Option<Pid>) {
    let is_marked = |process: &Process| {
        let environment = process.environ().unwrap_or_default();
        environment.get(OsStr::new(MARK_VARIABLE)).is_some_and(|value| value == mark)
    };
    loop {
        let confined = cgroup.map(Cgroup::processes).unwrap_or_default();
        let is_orphan = |process: &Process, stat: &Stat| {
            confined.contains(&Pid::from_raw(stat.pid))
                || session == Some(Pid::from_raw(stat.session))
                || is_marked(process)
        };
        if !kill_each(with_descendants(is_orphan)) {
            return;
        }
        std::thread::sleep(POLL);
    }
}

/// Says whether a live one took it.
fn kill_each(members: Vec<TaskProcess>) -> bool {
    let took =
        |member: &TaskProcess| signal::kill(member.id, Signal::SIGKILL).is_ok() && !member.zombie;
    members.into_iter().filter(took).count() > 0
}

fn under_this_supervisor() -> Vec<TaskProcess> {
    let session = Pid::this().as_raw();
    with_descendants(|_, stat| stat.session == session)
}

/// The processes that `belong` and their descendants, each after its parent, without this process.
fn with_descendants(belong: impl Fn(&Process, &Stat) -> bool) -> Vec<TaskProcess> {
    let (mut belonging, mut all) = (HashSet::new(), Vec::new());
    for (process, stat) in all_processes() {
        if belong(&process, &stat) {
            belonging.insert(stat.pid);
        }
        all.push(stat);
    }
    let is_root = |stat: &&Stat| belonging.contains(&stat.pid) && !belonging.contains(&stat.ppid);
    let (mut pending, others): (Vec<_>, Vec<_>) = all.iter().partition(is_root);
    let mut children: HashMap<_, Vec<_>> = HashMap::new();
    for stat in others {
        children.entry(stat.ppid).or_default().push(stat);
    }
    let mut found = Vec::new();
    while let Some(stat) = pending.pop() {
        pending.extend(children.remove(&stat.pid).unwrap_or_default());
        let state = stat.state().ok();
        found.push(TaskProcess {
            id: Pid::from_raw(stat.pid),
            zombie: state == Some(ProcState::Zombie),
            is_stopped: state == Some(ProcState::Stopped),
        });
    }
    found.retain(|member| member.id != Pid::this());
    found
}
