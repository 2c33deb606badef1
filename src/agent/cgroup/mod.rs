//! Holds a task to the CPU and memory that it asked for, in a control group of its own.

mod counters;
mod scope;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::unistd::Pid;
use procfs::ProcessCGroups;
use procfs::process::Process;
use serde::{Deserialize, Serialize};

use self::scope::Unit;
pub use self::scope::{prepare_scope, release_service};

const MOUNT: &str = "/sys/fs/cgroup";
const SUBTREE_CONTROL: &str = "cgroup.subtree_control";
const PROCESSES: &str = "cgroup.procs";

/// Version 2 lets a group have processes or limited children, but not both, so the supervisors
/// live here, beside their tasks. So does the agent, unless it is a service's.
const AGENTS_LEAF: &str = "allotter-agent";

/// Where systemd runs the `ExecStopPost` of a service with `Delegate=yes`.
const CONTROL_LEAF: &str = ".control";

/// The kernel's default, and its shortest quota.
const PERIOD_MICROS: i64 = 100_000;
const QUOTA_MICROS_MIN: i64 = 1000;

/// The kernel may count a process for a moment after its exit.
const REMOVAL_WAIT: Duration = Duration::from_secs(2);
const REMOVAL_PAUSE: Duration = Duration::from_millis(1);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Cgroup {
    V1 { cpu: PathBuf, memory: PathBuf },
    V2(PathBuf),
}

fn folder_name(mark: &str) -> String {
    format!("allotter-{mark}")
}

impl Cgroup {
    /// The group that tasks' groups go under, once it is known that they can.
    pub fn parent() -> io::Result<Self> {
        let parent = match Self::own()? {
            Self::V2(own) => Self::V2(parent_in_version_2(own)?),
            own => own,
        };
        let trial = parent.child(&super::made_up_id());
        let created = trial.create_folders();
        trial.remove();
        created.map(|()| parent)
    }

    /// The cgroup that this process is in, which it may have no right to change.
    pub fn own() -> io::Result<Self> {
        Self::of(&Process::myself().map_err(io::Error::other)?)
    }

    fn of(process: &Process) -> io::Result<Self> {
        Self::find(Path::new(MOUNT), &process.cgroups().map_err(io::Error::other)?)
    }

    fn find(mount: &Path, memberships: &ProcessCGroups) -> io::Result<Self> {
        // Version 2 lists no controller, and is looked up by the empty name.
        let of = |controller: &str| {
            memberships.into_iter().find_map(|group| {
                let path = group.pathname.strip_prefix('/')?;
                let is_it = match group.controllers.as_slice() {
                    [] => controller.is_empty(),
                    listed => listed.iter().any(|name| name == controller),
                };
                // Such a path leads out of this process's namespace.
                (is_it && !path.starts_with("..")).then(|| mount.join(controller).join(path))
            })
        };
        match (of("cpu"), of("memory"), of("")) {
            (Some(cpu), Some(memory), _) => Ok(Self::V1 { cpu, memory }),
            (.., Some(mut folder)) => {
                if folder.ends_with(AGENTS_LEAF) || folder.ends_with(CONTROL_LEAF) {
                    folder.pop();
                }
                Ok(Self::V2(folder))
            }
            _ => Err(io::Error::other("this process is in no cpu and memory cgroup")),
        }
    }

    pub fn child(&self, mark: &str) -> Self {
        let name = folder_name(mark);
        match self {
            Self::V1 { cpu, memory } => {
                Self::V1 { cpu: cpu.join(&name), memory: memory.join(name) }
            }
            Self::V2(folder) => Self::V2(folder.join(name)),
        }
    }

    /// Creates a task's group with these limits, where 0 is no limit. The supervisor calls it, and
    /// moves next to the group if it is not there yet: a service's own cgroup must be left empty
    /// for its restart.
    pub fn create(&self, millicores: i64, memory_bytes: i64) -> io::Result<()> {
        if let Some(parent) = self.above_in_version_2()
            && Self::own()? != Self::V2(parent.into())
        {
            set(&parent.join(AGENTS_LEAF), PROCESSES, 0)?;
        }
        self.create_folders()?;
        self.limit(millicores, memory_bytes)
    }

    /// Sets an adopted task's limits again, and says whether it had to. If the task runs in a
    /// service's own cgroup, systemd may have taken them away.
    pub fn restore(&self, millicores: i64, memory_bytes: i64) -> io::Result<bool> {
        let (Self::V2(folder), Some(parent)) = (self, self.above_in_version_2()) else {
            return Ok(false);
        };
        if !folder.exists() {
            return Ok(false);
        }
        delegate(parent)?;
        self.limit(millicores, memory_bytes).map(|()| true)
    }

    fn above_in_version_2(&self) -> Option<&Path> {
        match self {
            Self::V1 { .. } => None,
            Self::V2(folder) => folder.parent(),
        }
    }

    fn create_folders(&self) -> io::Result<()> {
        for folder in self.folders() {
            fs::create_dir(folder).map_err(|error| about(folder, &error))?;
        }
        Ok(())
    }

    fn limit(&self, millicores: i64, memory_bytes: i64) -> io::Result<()> {
        let quota = millicores.saturating_mul(PERIOD_MICROS / 1000).max(QUOTA_MICROS_MIN);
        // The kernel may be built without quotas or swap, and version 1 refuses a quota above its
        // parent's, which binds anyway.
        let if_it_can = |set: io::Result<()>| match set.as_ref().map_err(io::Error::kind) {
            Err(ErrorKind::NotFound | ErrorKind::InvalidInput) => Ok(()),
            _ => set,
        };
        if millicores > 0 {
            self.weigh(millicores)?;
            if_it_can(match self {
                Self::V1 { cpu, .. } => set(cpu, "cpu.cfs_quota_us", quota),
                Self::V2(folder) => set(folder, "cpu.max", format!("{quota} {PERIOD_MICROS}")),
            })?;
        }
        match self {
            _ if memory_bytes == 0 => Ok(()),
            Self::V1 { memory, .. } => {
                set(memory, "memory.limit_in_bytes", memory_bytes)?;
                if_it_can(set(memory, "memory.memsw.limit_in_bytes", memory_bytes))
            }
            Self::V2(folder) => {
                set(folder, "memory.max", memory_bytes)?;
                if_it_can(set(folder, "memory.swap.max", 0))
            }
        }
    }

    /// Sets the group's CPU weight. In either version, one CPU and a request of 0 both get the
    /// kernel's default weight.
    pub fn weigh(&self, millicores: i64) -> io::Result<()> {
        let millicores = if millicores == 0 { 1000 } else { millicores };
        match self {
            Self::V1 { cpu, .. } => set(cpu, "cpu.shares", millicores.saturating_mul(1024) / 1000),
            Self::V2(folder) => set(folder, "cpu.weight", (millicores / 10).clamp(1, 10_000)),
        }
    }

    pub fn weigh_least(&self) -> io::Result<()> {
        self.weigh(1)
    }

    /// Moves this process in. It must have one thread.
    pub fn enter(&self) -> io::Result<()> {
        // A thread that moves itself does not wait for a lock that the whole machine shares.
        let file = if matches!(self, Self::V1 { .. }) { "tasks" } else { PROCESSES };
        self.folders().into_iter().try_for_each(|folder| set(folder, file, 0))
    }

    pub fn processes(&self) -> Vec<Pid> {
        let listed = read(self.folders()[0], PROCESSES);
        // One in another namespace is listed as 0.
        listed
            .lines()
            .filter_map(|id| id.parse().ok().filter(|&id| id > 0))
            .map(Pid::from_raw)
            .collect()
    }

    pub fn remove(&self) {
        let started = Instant::now();
        for folder in self.folders() {
            while fs::remove_dir(folder).is_err_and(|error| error.kind() == ErrorKind::ResourceBusy)
                && started.elapsed() < REMOVAL_WAIT
            {
                std::thread::sleep(REMOVAL_PAUSE);
            }
        }
    }

    fn folders(&self) -> Vec<&Path> {
        match self {
            Self::V1 { cpu, memory } => vec![cpu, memory],
            Self::V2(folder) => vec![folder],
        }
    }
}

/// A scope if systemd gives one, and otherwise the agent's `own` group if it may divide that.
fn parent_in_version_2(own: PathBuf) -> io::Result<PathBuf> {
    let Some(unit) = Unit::at(&own) else { return delegate(&own).map(|()| own) };
    unit.scope_for_tasks().or_else(|refusal| {
        let Ok(()) = delegate(&own) else { return Err(refusal) };
        tracing::warn!("tasks run in this unit's own cgroup, for want of a scope: {refusal}");
        Ok(own)
    })
}

/// Lets the children of a version 2 group have limits, after moving this process out of their way.
fn delegate(folder: &Path) -> io::Result<()> {
    match enable_limits(folder) {
        Err(error) if error.kind() == ErrorKind::ResourceBusy => {}
        enabled => return enabled,
    }
    if Cgroup::V2(folder.into()).processes() != [Pid::this()] {
        return Err(io::Error::other(format!("other processes share {}", folder.display())));
    }
    let leaf = folder.join(AGENTS_LEAF);
    fs::create_dir_all(&leaf).map_err(|error| about(&leaf, &error))?;
    set(&leaf, PROCESSES, 0)?;
    enable_limits(folder)
}

fn enable_limits(folder: &Path) -> io::Result<()> {
    set(folder, SUBTREE_CONTROL, "+cpu +memory")
}

fn read(folder: &Path, file: &str) -> String {
    fs::read_to_string(folder.join(file)).unwrap_or_default()
}

fn set(folder: &Path, file: &str, value: impl ToString) -> io::Result<()> {
    let path = folder.join(file);
    let opened = File::options().write(true).open(&path);
    let written = opened.and_then(|mut file| file.write_all(value.to_string().as_bytes()));
    written.map_err(|error| about(&path, &error))
}

fn about(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use procfs::FromBufRead;

    use super::*;

    #[test]
    fn the_parent_is_the_agents_own_group_in_either_version() {
        let find = |text: &str| {
            let memberships = ProcessCGroups::from_buf_read(text.as_bytes()).unwrap();
            Cgroup::find(Path::new("/m"), &memberships).ok()
        };
        let v1 = Cgroup::V1 { cpu: "/m/cpu".into(), memory: "/m/memory/a:b".into() };
        assert_eq!(find("4:memory:/a:b\n3:cpuset:/x\n1:cpu,cpuacct:/\n0::/y\n"), Some(v1));
        for own in ["0::/a.service\n", "0::/a.service/allotter-agent\n"] {
            assert_eq!(find(own), Some(Cgroup::V2("/m/a.service".into())));
        }
        assert_eq!(find("0::/../outside\n"), None);
    }

    #[test]
    fn version_2_gets_its_limits_in_its_own_units() {
        let folder = tempfile::tempdir().unwrap();
        let (path, files) = (folder.path(), ["cpu.weight", "cpu.max", "memory.max"]);
        files.iter().for_each(|file| fs::write(path.join(file), "").unwrap());
        let group = Cgroup::V2(path.into());
        group.limit(2500, 1 << 30).unwrap();
        assert_eq!(files.map(|file| read(path, file)), ["250", "250000 100000", "1073741824"]);
        fs::write(path.join("cpu.weight"), "").unwrap();
        group.weigh_least().unwrap();
        assert_eq!(read(path, "cpu.weight"), "1");
    }
}
