//! Finds and signals a task's processes.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::signal::{self, Signal};
use nix::unistd::{Pid, getpgid};
use parking_lot::Mutex;
use procfs::process::{ProcState, Process, Stat};

use super::cgroup::Cgroup;
use super::proc_stats::all_processes;

/// Holds a run's mark.
pub const MARK_VARIABLE: &str = "ALLOTTER_RUN";

/// How often to look whether signalled processes have gone.
pub const POLL: Duration = Duration::from_millis(10);

/// A list of children may miss one while others exit, so a tree is walked again until it shows
/// nothing new. A task that keeps forking always shows something, hence this bound.
const WALKS_MAX: usize = 4;

#[derive(Clone, Copy)]
struct TaskProcess {
    id: Pid,
    /// Signalled like the rest, since its other threads may live on.
    zombie: bool,
    is_stopped: bool,
    parent: Pid,
    /// Whether it ignores SIGTSTP, as a shell with job control does.
    controls_jobs: bool,
}

impl TaskProcess {
    fn of(stat: &Stat) -> Self {
        let state = stat.state().ok();
        Self {
            id: Pid::from_raw(stat.pid),
            zombie: state == Some(ProcState::Zombie),
            is_stopped: state == Some(ProcState::Stopped),
            parent: Pid::from_raw(stat.ppid),
            controls_jobs: stat.sigignore & (1 << (Signal::SIGTSTP as u64 - 1)) != 0,
        }
    }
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

/// Sends SIGHUP to each interactive shell that has no children, since those ignore SIGTERM. One with
/// jobs would pass the signal on, and cut their grace short.
pub fn hang_up_idle_shells() {
    let members = under_this_supervisor();
    let parents: HashSet<_> = members.iter().map(|member| member.parent).collect();
    for shell in members.iter().filter(|one| one.controls_jobs && !parents.contains(&one.id)) {
        let _ = signal::kill(shell.id, Signal::SIGHUP);
    }
}

/// The processes under this supervisor, each after its parent.
pub fn members() -> Vec<Pid> {
    under_this_supervisor().into_iter().map(|member| member.id).collect()
}

/// The live processes under a supervisor whose environment has this variable.
pub fn processes_with_variable(supervisor: Pid, name: &str, value: &str) -> Vec<Pid> {
    let has_it = |id: &Pid| {
        let environment = Process::new(id.as_raw()).and_then(|process| process.environ());
        environment.is_ok_and(|all| all.get(OsStr::new(name)).is_some_and(|its| its == value))
    };
    walk_from(supervisor.as_raw()).into_iter().map(|member| member.id).filter(has_it).collect()
}

/// Sends SIGKILL to each process under this supervisor.
pub fn kill() {
    kill_each(under_this_supervisor());
}

/// Kills what can still be traced to a run whose supervisor has died. Its `session` may be given
/// only while the supervisor is unreaped, since the id could otherwise be somebody else's.
pub fn kill_orphans(mark: &str, cgroup: Option<&Cgroup>, session: Option<Pid>) {
    loop {
        let confined = cgroup.map(Cgroup::processes).unwrap_or_default();
        let is_orphan = |Scanned { stat, mark: its_mark }: &Scanned| {
            confined.contains(&Pid::from_raw(stat.pid))
                || session == Some(Pid::from_raw(stat.session))
                || its_mark.as_ref().is_some_and(|its_mark| its_mark == mark)
        };
        if !kill_each(Scan::shared().with_descendants(is_orphan)) {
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

/// Each comes after its parent. The cost is that of the task's own processes, unless the kernel was
/// built without lists of children.
fn under_this_supervisor() -> Vec<TaskProcess> {
    let supervisor = Pid::this().as_raw();
    if !Path::new("/proc/thread-self/children").exists() {
        return Scan::new(|_| None).with_descendants(|one| one.stat.pid == supervisor);
    }
    let (mut found, mut known) = (Vec::new(), HashSet::from([supervisor]));
    for _ in 0..WALKS_MAX {
        let count = found.len();
        let walked = walk_from(supervisor).into_iter();
        found.extend(walked.filter(|member| known.insert(member.id.as_raw())));
        if found.len() == count {
            break;
        }
    }
    found
}

/// The process `root` and its descendants, each after its parent.
fn walk_from(root: i32) -> Vec<TaskProcess> {
    let (mut found, mut pending, mut met) = (Vec::new(), vec![root], HashSet::from([root]));
    while let Some(id) = pending.pop() {
        let Ok(process) = Process::new(id) else { continue };
        found.extend(process.stat().as_ref().map(TaskProcess::of));
        // Each thread has children of its own.
        for thread in process.tasks().into_iter().flatten().flatten() {
            let children = thread.children().unwrap_or_default().into_iter().map(u32::cast_signed);
            pending.extend(children.filter(|&child| met.insert(child)));
        }
    }
    found
}

/// Every process of the machine.
struct Scan {
    began_at: Instant,
    processes: Vec<Scanned>,
}

struct Scanned {
    stat: Stat,
    mark: Option<OsString>,
}

impl Scan {
    fn new(mark_of: impl Fn(&Process) -> Option<OsString>) -> Self {
        let began_at = Instant::now();
        let scanned = |(process, stat)| Scanned { stat, mark: mark_of(&process) };
        Self { began_at, processes: all_processes().map(scanned).collect() }
    }

    /// A scan with marks that began after this call did. Callers that wait together get the same
    /// one, so supervisors that die together do not cost a scan each.
    fn shared() -> Arc<Self> {
        static LATEST: Mutex<Option<Arc<Scan>>> = Mutex::new(None);
        let asked_at = Instant::now();
        let mut latest = LATEST.lock();
        latest.take_if(|scan| scan.began_at <= asked_at);
        let mark_of = |process: &Process| process.environ().ok()?.remove(OsStr::new(MARK_VARIABLE));
        latest.get_or_insert_with(|| Arc::new(Self::new(mark_of))).clone()
    }

    /// The processes that `belong` and their descendants, each after its parent, without this one.
    fn with_descendants(&self, belong: impl Fn(&Scanned) -> bool) -> Vec<TaskProcess> {
        let belonging: HashSet<_> =
            self.processes.iter().filter(|one| belong(one)).map(|one| one.stat.pid).collect();
        if belonging.is_empty() {
            return Vec::new();
        }
        let is_root =
            |stat: &&Stat| belonging.contains(&stat.pid) && !belonging.contains(&stat.ppid);
        let (mut pending, others): (Vec<_>, Vec<_>) =
            self.processes.iter().map(|one| &one.stat).partition(is_root);
        let mut children: HashMap<_, Vec<_>> = HashMap::new();
        for stat in others {
            children.entry(stat.ppid).or_default().push(stat);
        }
        let mut found = Vec::new();
        while let Some(stat) = pending.pop() {
            pending.extend(children.remove(&stat.pid).unwrap_or_default());
            found.push(TaskProcess::of(stat));
        }
        found.retain(|member| member.id != Pid::this());
        found
    }
}
