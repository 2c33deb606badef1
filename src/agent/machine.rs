//! What this machine has to offer, within the limits of this process's control group.

use allotter_actors::model::{ResourceId, Resources};
use miette::{IntoDiagnostic, Result, WrapErr};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// Tasks at once, unless the machine has more CPUs than this. Without a bound, a large count of
/// tasks that ask for nothing would all start together.
const TASKS_MAX: i64 = 512;

#[derive(Debug)]
pub struct Machine {
    pub name: String,
    pub capacity: Resources,
}

impl Machine {
    pub fn detect() -> Result<Self> {
        Self::measure().into_diagnostic().wrap_err("cannot measure this machine")
    }

    fn measure() -> Result<Self, std::io::Error> {
        let cpus = std::thread::available_parallelism()?.get() as i64;
        let memory = memory().map_err(std::io::Error::other)?;
        let capacity = Resources::ZERO
            .with(ResourceId::CPU, cpus * 1000)
            .with(ResourceId::MEMORY, i64::try_from(memory).unwrap_or(i64::MAX))
            .with(ResourceId::SLOTS, cpus.max(TASKS_MAX));
        Ok(Self { name: nix::unistd::gethostname()?.to_string_lossy().into_owned(), capacity })
    }
}

fn memory() -> Result<u64, sysinfo::Error> {
    let mut system = System::new()?;
    system.refresh_memory();
    let me = sysinfo::get_current_pid()?;
    let nothing = ProcessRefreshKind::nothing();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[me]), false, nothing);
    let limits = system.process(me).and_then(sysinfo::Process::cgroup_limits);
    Ok(limits.map_or(u64::MAX, |limits| limits.total_memory).min(system.total_memory()))
}
