//! What this machine has to offer, within the limits of this process's control group.

use miette::{IntoDiagnostic, Result, WrapErr};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::spec::Amounts;

/// Tasks at once, unless the machine has more CPUs than this. Without a bound, a large count of
/// tasks that ask for nothing would all start together.
const TASKS_MAX: i64 = 512;

/// The machine's cpu, memory and slots. GPUs come and go, so the agent adds them to each heartbeat.
pub fn detect_resources() -> Result<Amounts> {
    measure().into_diagnostic().wrap_err("cannot measure this machine")
}

fn measure() -> std::io::Result<Amounts> {
    let cpus = std::thread::available_parallelism()?.get() as i64;
    let memory = i64::try_from(memory().map_err(std::io::Error::other)?).unwrap_or(i64::MAX);
    let amounts = [("cpu", cpus), ("memory", memory), ("slots", cpus.max(TASKS_MAX))];
    Ok(amounts.into_iter().collect())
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
