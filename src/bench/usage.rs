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

/// Only Linux tells. `getrusage` would count the program that this one replaced, such as cargo.
pub(super) fn peak_rss_bytes(process: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(peak.trim().strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}
