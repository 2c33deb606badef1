//! What `/proc` says of the machine, and of tasks that no cgroup accounts for.

use std::collections::HashMap;
use std::io::Read;
use std::time::Duration;

use procfs::process::{Process, Stat, StatM, Status};
use procfs::{CurrentSI, FromBufRead, FromRead, KernelStats};
use sysinfo::System;

use super::levels::MemoryLevel;

/// Memory that the kernel could reclaim does not count as used.
pub(super) fn machine_memory() -> Option<MemoryLevel> {
    let mut system = System::new().ok()?;
    system.refresh_memory();
    let size = Some(system.total_memory() as i64).filter(|&size| size > 0)?;
    Some(MemoryLevel { used: system.used_memory() as i64, size })
}

/// The time that all CPUs have been busy, and how many there are.
pub(super) fn machine_cpu() -> (Duration, i64) {
    let Ok(KernelStats { total, cpu_time, .. }) = KernelStats::current() else {
        return (Duration::ZERO, 0);
    };
    // Idle time and waiting for disks are left out, and so are guests, which `user` includes.
    let other: u64 = [total.irq, total.softirq, total.steal].into_iter().flatten().sum();
    (from_ticks(total.user + total.nice + total.system + other), cpu_time.len() as i64)
}

/// The processes that the kernel has killed for lack of memory since the machine started.
pub(super) fn oom_kills() -> Option<i64> {
    procfs::vmstat().ok()?.get("oom_kill").copied()
}

fn from_ticks(ticks: u64) -> Duration {
    Duration::from_millis(ticks.saturating_mul(1000) / procfs::ticks_per_second())
}

/// Every process with its `stat`, but for those that exit while they are read.
pub(super) fn all_processes() -> impl Iterator<Item = (Process, Stat)> {
    let listed = procfs::process::all_processes().into_iter().flatten().flatten();
    listed.filter_map(|process| {
        let stat = process.stat().ok()?;
        Some((process, stat))
    })
}

/// With mapped files.
pub(super) fn own_resident_bytes() -> Option<i64> {
    let pages = StatM::from_file("/proc/self/statm").ok()?.resident;
    (pages * procfs::page_size()).try_into().ok()
}

/// The bytes of a process's anonymous and shared memory that are resident.
fn resident_bytes(id: i32) -> Option<i64> {
    // `Process::status` fails unless the name is UTF-8, and a process may give itself any name.
    let mut bytes = Vec::new();
    Process::new(id).ok()?.open_relative("status").ok()?.read_to_end(&mut bytes).ok()?;
    let status = Status::from_buf_read(String::from_utf8_lossy(&bytes).as_bytes()).ok()?;
    Some((status.rssanon? + status.rssshmem?) as i64 * 1024)
}

#[derive(Clone, Copy, Debug)]
struct CpuTimes {
    own: Duration,
    /// Of the children that the process has waited for.
    reaped: Duration,
}

/// The tree of processes, read once for all tasks.
#[derive(Debug, Default)]
pub(super) struct Processes {
    children: HashMap<i32, Vec<i32>>,
    cpu: HashMap<i32, CpuTimes>,
}

impl Processes {
    pub fn scan() -> Self {
        let mut all = Self::default();
        for (_, stat) in all_processes() {
            all.add(&stat);
        }
        all
    }

    fn add(&mut self, stat: &Stat) {
        let own = from_ticks(stat.utime + stat.stime);
        let reaped = from_ticks((stat.cutime + stat.cstime).unsigned_abs());
        self.children.entry(stat.ppid).or_default().push(stat.pid);
        self.cpu.insert(stat.pid, CpuTimes { own, reaped });
    }

    /// The CPU time of all processes that have run under `supervisor`, including those that exited.
    pub fn cpu_under(&self, supervisor: u32) -> Duration {
        let reaped = self.cpu.get(&supervisor.cast_signed()).map(|times| times.reaped);
        let living = self.under(supervisor).into_iter().map(|id| self.cpu[&id]);
        living.map(|times| times.own + times.reaped).sum::<Duration>() + reaped.unwrap_or_default()
    }

    /// The memory of the processes under `supervisor`, without mapped files. Pages that two of them
    /// share count twice.
    pub fn memory_under(&self, supervisor: u32) -> i64 {
        self.under(supervisor).into_iter().filter_map(resident_bytes).sum()
    }

    fn under(&self, supervisor: u32) -> Vec<i32> {
        let root = supervisor.cast_signed();
        let (mut found, mut pending) = (Vec::new(), vec![root]);
        while let Some(parent) = pending.pop() {
            // An id that was used again during the scan could close a loop.
            let children = self.children.get(&parent).into_iter().flatten();
            for &child in children.filter(|&&child| child != root) {
                found.push(child);
                pending.push(child);
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_tree_counts_grandchildren_and_the_reaped_whatever_they_are_called() {
        let mut all = Processes::default();
        for (id, name, parent, times) in [
            (10, "supervisor", 1, "900 900 1 2"),
            (11, "a) S 1 (b", 10, "10 20 30 40"),
            (12, "sh", 11, "100 0 0 0"),
            (13, "other", 1, "500 0 0 0"),
        ] {
            let rest = " 0".repeat(37);
            let line = format!("{id} ({name}) S {parent} 0 0 0 0 0 0 0 0 0 {times}{rest}\n");
            all.add(&Stat::from_read(line.as_bytes()).unwrap());
        }
        assert_eq!(all.cpu_under(10), Duration::from_millis(2030));
        assert_eq!(all.cpu_under(99), Duration::ZERO);
    }

    #[test]
    fn a_process_whose_name_is_not_utf_8_is_found_and_measured() {
        let script = r"printf '\377:' >/proc/$$/comm && echo && read line";
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = shell.spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let id = child.id().cast_signed();
        assert!(Processes::scan().under(std::process::id()).contains(&id));
        assert!(resident_bytes(id) > Some(0));
        child.wait().unwrap();
    }
}
