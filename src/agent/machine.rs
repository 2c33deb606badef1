//! What this machine has to offer, within the limits of this process's control group.

use miette::{IntoDiagnostic, Result, WrapErr};
use procfs::{Current, Meminfo};

use super::cgroup::Cgroup;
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
    let memory = memory()?;
    let amounts = [("cpu", cpus), ("memory", memory), ("slots", cpus.max(TASKS_MAX))];
    Ok(amounts.into_iter().collect())
}

/// The machine's memory, or the lowest limit of this process's cgroup and those above it.
fn memory() -> std::io::Result<i64> {
    let total = Meminfo::current().map_err(std::io::Error::other)?.mem_total as i64;
    let limits = Cgroup::own().map(|own| own.limits_below(total)).unwrap_or_default();
    Ok(limits.iter().map(|limit| limit.size).fold(total, i64::min))
}
