//! What the process that holds the scheduler has used.

use std::time::Duration;

use miette::{IntoDiagnostic, Result, miette};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

/// Of all its threads, in the kernel's clock ticks.
pub(super) fn cpu(process: u32) -> Result<Duration> {
    let (mut system, id) = (System::new().into_diagnostic()?, Pid::from_u32(process));
    let wanted = ProcessRefreshKind::nothing().with_cpu();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), false, wanted);
    let found = system.process(id).ok_or_else(|| miette!("the scheduler's process has gone"))?;
    Ok(Duration::from_millis(found.accumulated_cpu_time()))
}

/// Of this process without the calling thread, or with it where the system does not tell them apart.
pub(super) fn cpu_of_others() -> Result<Duration> {
    let figures = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
    let own = figures.split(' ').next().and_then(|nanoseconds| nanoseconds.parse().ok());
    Ok(cpu(std::process::id())?.saturating_sub(Duration::from_nanos(own.unwrap_or(0))))
}

/// Only Linux tells. `getrusage` would count the program that this one replaced, such as cargo.
pub(super) fn peak_rss_bytes(process: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(peak.trim().strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}
