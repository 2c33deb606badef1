//! What the process that holds the scheduler has used.

use std::time::Duration;

use miette::{Result, ensure, miette};
use nix::unistd::gettid;
use procfs::process::Process;

/// The CPU time of all of a process's threads, to the kernel's clock tick.
pub(super) fn cpu(process: u32) -> Result<Duration> {
    let stat = Process::new(process.cast_signed()).and_then(|process| process.stat());
    let stat = stat.map_err(|_| miette!("the scheduler's process has gone"))?;
    Ok(Duration::from_millis((stat.utime + stat.stime) * 1000 / procfs::ticks_per_second()))
}

/// The CPU time of this process without the calling thread, or with it where the kernel keeps no
/// scheduler statistics.
pub(super) fn cpu_of_others() -> Result<Duration> {
    let thread = Process::myself().and_then(|own| own.task_from_tid(gettid().as_raw()));
    let own = thread.and_then(|thread| thread.schedstat()).map_or(0, |stat| stat.sum_exec_runtime);
    Ok(cpu(std::process::id())?.saturating_sub(Duration::from_nanos(own)))
}

/// The CPU time of a process's present threads but the calling one, to the nanosecond.
pub(super) fn cpu_of_threads(process: u32) -> Result<Duration> {
    let threads = Process::new(process.cast_signed()).and_then(|process| process.tasks());
    let threads = threads.map_err(|_| miette!("the scheduler's process has gone"))?;
    let others = threads.flatten().filter(|thread| thread.tid != gettid().as_raw());
    let times = others.filter_map(|thread| thread.schedstat().ok());
    let nanoseconds: u64 = times.map(|stat| stat.sum_exec_runtime).sum();
    ensure!(nanoseconds > 0, "this kernel keeps no scheduler statistics");
    Ok(Duration::from_nanos(nanoseconds))
}

pub(super) fn rss_bytes(process: u32) -> Option<u64> {
    Some(Process::new(process.cast_signed()).ok()?.status().ok()?.vmrss? << 10)
}

/// The CPU time of this process's present threads, to the nanosecond.
pub(super) fn own_cpu() -> Result<Duration> {
    let thread = Process::myself().and_then(|own| own.task_from_tid(gettid().as_raw()));
    let own = thread.and_then(|thread| thread.schedstat()).map_or(0, |stat| stat.sum_exec_runtime);
    Ok(cpu_of_threads(std::process::id())? + Duration::from_nanos(own))
}

/// Read from `/proc`, since `getrusage` would count the program that this one replaced, such as cargo.
pub(super) fn peak_rss_bytes(process: u32) -> Option<u64> {
    Some(Process::new(process.cast_signed()).ok()?.status().ok()?.vmhwm? << 10)
}
