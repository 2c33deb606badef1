//! What a control group has counted.

use std::path::Path;
use std::time::Duration;

use super::{Cgroup, read};
use crate::agent::levels::MemoryLevel;

/// A charge that fails may be as large as a huge page.
const LIMIT_SLACK: i64 = 2 << 20;

impl Cgroup {
    /// Version 1 has it only where `cpuacct` is mounted with `cpu`.
    pub fn cpu_time(&self) -> Option<Duration> {
        let nanos = match self {
            Self::V1 { cpu, .. } => number(cpu, "cpuacct.usage")?,
            Self::V2(folder) => {
                sum_of(&read(folder, "cpu.stat"), &["usage_usec"])?.saturating_mul(1000)
            }
        };
        Some(Duration::from_nanos(nanos.try_into().ok()?))
    }

    /// The group's memory, without what the kernel could reclaim.
    pub fn memory_used(&self) -> Option<i64> {
        self.used_in(self.memory_folder())
    }

    /// The memory that is charged to the group, page cache included.
    pub fn memory_charged(&self) -> Option<i64> {
        number(self.memory_folder(), self.either("memory.usage_in_bytes", "memory.current"))
    }

    /// The most memory that was ever charged to the group, page cache included.
    pub fn memory_peak(&self) -> Option<i64> {
        number(self.memory_folder(), self.either("memory.max_usage_in_bytes", "memory.peak"))
    }

    /// The memory limit and use of this group and of each one above it, where the limit is less
    /// than `bytes`.
    pub fn limits_below(&self, bytes: i64) -> Vec<MemoryLevel> {
        let level = |folder| {
            let limit = number(folder, self.either("memory.limit_in_bytes", "memory.max"));
            Some(MemoryLevel {
                size: limit.filter(|&size| size < bytes)?,
                used: self.used_in(folder)?,
            })
        };
        let folders = self.memory_folder().ancestors();
        folders.filter_map(level).collect()
    }

    pub fn saw_oom_kill(&self) -> bool {
        let events = read(self.memory_folder(), self.either("memory.oom_control", "memory.events"));
        sum_of(&events, &["oom_kill"]) > Some(0)
    }

    /// Whether this is the group of the run with that mark. A task without one shares its agent's.
    pub fn is_that_of(&self, mark: &str) -> bool {
        self.memory_folder().ends_with(super::folder_name(mark))
    }

    /// Whether it ran out of its own `limit`. Version 1 tells only whether it ever got there.
    pub fn has_met_limit(&self, limit: i64) -> bool {
        match self {
            Self::V1 { .. } => limit > 0 && self.memory_peak() >= Some(limit - LIMIT_SLACK),
            Self::V2(folder) => sum_of(&read(folder, "memory.events"), &["oom"]) > Some(0),
        }
    }

    fn used_in(&self, folder: &Path) -> Option<i64> {
        let kinds = self.either::<&[_]>(
            &["total_rss", "total_shmem"],
            &["anon", "shmem", "kernel_stack", "pagetables", "slab_unreclaimable", "sock"],
        );
        sum_of(&read(folder, "memory.stat"), kinds)
    }

    fn memory_folder(&self) -> &Path {
        let (Self::V1 { memory: folder, .. } | Self::V2(folder)) = self;
        folder
    }

    fn either<T>(&self, v1: T, v2: T) -> T {
        if matches!(self, Self::V1 { .. }) { v1 } else { v2 }
    }
}

/// The sum of these keys' values, in a file that has a key and a value on each line.
fn sum_of(table: &str, keys: &[&str]) -> Option<i64> {
    let number = |line: &str| {
        let (key, value) = line.split_once(' ')?;
        if keys.contains(&key) { value.parse().ok() } else { None }
    };
    table.lines().filter_map(number).reduce(i64::saturating_add)
}

fn number(folder: &Path, file: &str) -> Option<i64> {
    read(folder, file).trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn version_2_counts_no_page_cache_and_tells_its_own_limit_from_the_machines() {
        let top = tempfile::tempdir().unwrap();
        let (top, inner) = (top.path(), &top.path().join("inner"));
        fs::create_dir(inner).unwrap();
        let write = |folder: &Path, file, text| fs::write(folder.join(file), text).unwrap();
        write(top, "memory.max", "5000\n");
        write(top, "memory.stat", "anon 700\nfile 4000\nshmem 0\n");
        write(inner, "memory.max", "max\n");
        write(
            inner,
            "memory.stat",
            "anon 100\nfile 920\nshmem 20\nanon_thp 50\nslab_reclaimable 9\n",
        );
        write(inner, "cpu.stat", "usage_usec 1500\nuser_usec 1000\n");
        let group = Cgroup::V2(inner.clone());
        assert_eq!(group.memory_used(), Some(120));
        assert_eq!(group.cpu_time(), Some(Duration::from_micros(1500)));
        assert_eq!(group.limits_below(9000), [MemoryLevel { used: 700, size: 5000 }]);
        assert_eq!(group.limits_below(5000), []);
        for (events, seen) in [
            ("oom 1\noom_kill 0\n", (false, true)),
            ("oom 1\noom_kill 2\n", (true, true)),
            ("oom 0\noom_kill 1\n", (true, false)),
        ] {
            write(inner, "memory.events", events);
            assert_eq!((group.saw_oom_kill(), group.has_met_limit(1000)), seen);
        }
    }
}
