//! What `/proc` says of the machine, and of tasks that no cgroup accounts for.

use std::collections::HashMap;
use std::fs;
use std::time::Duration;

use super::levels::MemoryLevel;

/// The unit of CPU time in `/proc`, whatever the kernel's own clock.
const TICK: Duration = Duration::from_millis(10);
const KIB: i64 = 1024;

/// The sum of the numbers that follow these words, each of which starts a line.
pub(super) fn sum_of(table: &str, keys: &[&str]) -> Option<i64> {
    let number = |line: &str| {
        let mut words = line.split_whitespace();
        words.next().filter(|key| keys.contains(key)).and(words.next())?.parse().ok()
    };
    table.lines().filter_map(number).reduce(i64::saturating_add)
}

fn read(path: &str) -> String {
    // A process may give itself any bytes for a name.
    String::from_utf8_lossy(&fs::read(format!("/proc/{path}")).unwrap_or_default()).into_owned()
}

/// What the kernel could reclaim is not in use.
pub(super) fn machine_memory() -> Option<MemoryLevel> {
    let table = read("meminfo");
    let (size, available) = (sum_of(&table, &["MemTotal:"])?, sum_of(&table, &["MemAvailable:"])?);
    Some(MemoryLevel { used: (size - available).max(0) * KIB, size: size * KIB })
}

/// The time that all CPUs have been busy, and how many there are.
pub(super) fn machine_cpu() -> (Duration, i64) {
    let table = read("stat");
    let all = table.lines().next().unwrap_or_default().split_whitespace().skip(1);
    // Idle time and waiting for disks are left out, and so are guests, which count twice.
    let busy = all.take(8).enumerate().filter(|(column, _)| !matches!(column, 3 | 4));
    let cpus = table.lines().skip(1).take_while(|line| line.starts_with("cpu")).count();
    (ticks(busy.map(|(_, number)| number)), cpus as i64)
}

/// Since the machine started.
pub(super) fn oom_kills() -> Option<i64> {
    sum_of(&read("vmstat"), &["oom_kill"])
}

fn ticks<'a>(numbers: impl Iterator<Item = &'a str>) -> Duration {
    let sum: u64 = numbers.filter_map(|number| number.parse::<u64>().ok()).sum();
    Duration::from_millis(sum.saturating_mul(TICK.as_millis() as u64))
}

/// Every process, read once for all tasks.
#[derive(Debug, Default)]
pub(super) struct Processes {
    children: HashMap<u32, Vec<u32>>,
    /// Its own, and that of the children that it has waited for.
    cpu: HashMap<u32, [Duration; 2]>,
}

impl Processes {
    pub fn scan() -> Self {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let mut all = Self::default();
        for id in entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
            all.add(id, &read(&format!("{id}/stat")));
        }
        all
    }

    fn add(&mut self, id: u32, stat: &str) -> Option<()> {
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').take(15).collect();
        let (own, reaped) = (fields.get(11..13)?, fields.get(13..15)?);
        self.children.entry(fields[1].parse().ok()?).or_default().push(id);
        self.cpu.insert(id, [own, reaped].map(|pair| ticks(pair.iter().copied())));
        Some(())
    }

    /// Of all that have run under `supervisor`, those that have exited too.
    pub fn cpu_under(&self, supervisor: u32) -> Duration {
        let reaped = self.cpu.get(&supervisor).map(|times| times[1]).unwrap_or_default();
        self.under(supervisor).iter().flat_map(|id| self.cpu[id]).sum::<Duration>() + reaped
    }

    /// Mapped files are left out. Pages that two of them share count twice.
    pub fn memory_under(&self, supervisor: u32) -> i64 {
        let of = |id| sum_of(&read(&format!("{id}/status")), &["RssAnon:", "RssShmem:"]);
        self.under(supervisor).into_iter().filter_map(of).sum::<i64>() * KIB
    }

    fn under(&self, root: u32) -> Vec<u32> {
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
            all.add(id, &format!("{id} ({name}) S {parent} 0 0 0 0 0 0 0 0 0 {times} 20 0\n"));
        }
        assert_eq!(all.cpu_under(10), Duration::from_millis(2030));
        assert_eq!(all.cpu_under(99), Duration::ZERO);
    }
}
