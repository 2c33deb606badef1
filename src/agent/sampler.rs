//! Measures the node and each of its tasks.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use allotter_actors::model::Usage;

use super::cgroup::Cgroup;
use super::final_usage::{CPU_SPAN_MIN, millicores};
use super::folder::SupervisorProcess;
use super::levels::{MemoryLevel, MemoryLevels};
use super::proc_stats::{self, Processes};
use super::protocol::{NodeSample, NodeTerms};
use super::runs::Runs;

/// Turns counters of CPU time into rates.
#[derive(Debug)]
pub(super) struct Sampler {
    read_at: Instant,
    machine: Duration,
    tasks: BTreeMap<u64, Duration>,
    rates: Rates,
}

/// Rates of CPU use, in millicores.
#[derive(Debug, Default)]
struct Rates {
    machine: Option<MemoryLevel>,
    tasks: BTreeMap<u64, i64>,
    ended: i64,
}

/// Scans the processes only if a cgroup does not have the answer, and then once.
struct Reading<'a> {
    runs: &'a Runs,
    live: Vec<(u64, Option<Cgroup>)>,
    processes: LazyCell<Processes>,
}

impl<'a> Reading<'a> {
    fn of(runs: &'a Runs) -> Self {
        let table = runs.table.lock();
        let live = table.runs.iter().filter(|(_, run)| run.ending.is_none());
        let live = live.map(|(&placement, run)| (placement, run.cgroup.clone())).collect();
        Self { runs, live, processes: LazyCell::new(Processes::scan) }
    }

    fn each<T: Default>(
        &self,
        by_cgroup: fn(&Cgroup) -> Option<T>,
        by_processes: fn(&Processes, SupervisorProcess) -> T,
    ) -> BTreeMap<u64, T> {
        let read = |placement, cgroup: Option<&Cgroup>| {
            cgroup.and_then(by_cgroup).or_else(|| {
                let supervisor = self.runs.home.run(placement).supervisor()?;
                Some(by_processes(&self.processes, supervisor))
            })
        };
        let live = self.live.iter();
        live.map(|(key, cgroup)| (*key, read(*key, cgroup.as_ref()).unwrap_or_default())).collect()
    }

    fn cpu(&self) -> BTreeMap<u64, Duration> {
        self.each(Cgroup::cpu_time, |all, supervisor| {
            all.cpu_under(supervisor.id).saturating_sub(supervisor.cpu_before)
        })
    }

    fn memory(&self, terms: &NodeTerms) -> (MemoryLevels, BTreeMap<u64, i64>) {
        // The tasks first, so that one that ends meanwhile is not taken for another process.
        let tasks =
            self.each(Cgroup::memory_used, |all, supervisor| all.memory_under(supervisor.id));
        let own = MemoryLevel { used: tasks.values().sum(), size: terms.capacity().memory };
        (MemoryLevels::new(own, &enclosing_levels(), terms.thresholds()), tasks)
    }
}

/// The machine's memory comes first.
fn enclosing_levels() -> Vec<MemoryLevel> {
    let Some(machine) = proc_stats::machine_memory() else { return Vec::new() };
    let limited = Cgroup::own().map(|own| own.limits_below(machine.size)).unwrap_or_default();
    [machine].into_iter().chain(limited).collect()
}

/// The memory in use on the node, and by each task.
pub(super) fn memory(runs: &Runs, terms: &NodeTerms) -> (MemoryLevels, BTreeMap<u64, i64>) {
    Reading::of(runs).memory(terms)
}

/// Looks at no task, which settles it for a node that is its whole machine.
pub(super) fn may_be_short(terms: &NodeTerms) -> bool {
    let around = enclosing_levels();
    let of_tasks_at_most = around.iter().map(|level| level.used).min().unwrap_or(i64::MAX);
    let own = MemoryLevel { used: of_tasks_at_most, size: terms.capacity().memory };
    MemoryLevels::new(own, &around, terms.thresholds()).excess() > 0
}

impl Sampler {
    /// What adopted tasks have used so far is not counted.
    pub fn start(runs: &Runs) -> Self {
        let (tasks, (machine, _)) = (Reading::of(runs).cpu(), proc_stats::machine_cpu());
        Self { read_at: Instant::now(), machine, tasks, rates: Rates::default() }
    }

    /// The node's present use, or `None` until the CPU has been watched for long enough.
    pub fn sample(&mut self, runs: &Runs, terms: &NodeTerms) -> Option<NodeSample> {
        let reading = Reading::of(runs);
        if self.read_at.elapsed() >= CPU_SPAN_MIN {
            self.read_cpu(&reading);
        }
        let (Rates { machine, tasks: rates, ended }, capacity) =
            (&self.rates, terms.capacity().cpu);
        let of_machine = machine.as_ref()?.seen_by(capacity, terms.evict).used.min(capacity);
        let (levels, memory) = reading.memory(terms);
        let usage = |key, memory| Usage { cpu: rates.get(&key).copied().unwrap_or(0), memory };
        let tasks: Vec<_> = memory.into_iter().map(|(key, used)| (key, usage(key, used))).collect();
        tasks.iter().for_each(|&(placement, used)| runs.note_use(placement, used));

        let of_tasks = rates.values().sum::<i64>() + ended;
        let of_live: i64 = tasks.iter().map(|(_, used)| used.cpu).sum();
        Some(NodeSample {
            total: Usage { cpu: of_machine.max(of_tasks), memory: levels.total() }.into(),
            tasks: tasks.into_iter().map(|(placement, used)| (placement, used.into())).collect(),
            ended: Usage { cpu: of_tasks - of_live, memory: 0 }.into(),
        })
    }

    fn read_cpu(&mut self, reading: &Reading) {
        let (mut tasks, (machine, cpus)) = (reading.cpu(), proc_stats::machine_cpu());
        let span = std::mem::replace(&mut self.read_at, Instant::now()).elapsed();
        let before = |placement| self.tasks.get(&placement).copied().unwrap_or_default();
        let rate =
            |now: Duration, then| millicores(now.saturating_sub(then), span).min(cpus * 1000);

        let departed = std::mem::take(&mut reading.runs.table.lock().departed);
        tasks.retain(|placement, _| !departed.contains_key(placement));
        // A scan misses a process that its parent collects meanwhile.
        tasks.iter_mut().for_each(|(&placement, time)| *time = before(placement).max(*time));
        let ended = departed.iter().map(|(&key, time)| time.saturating_sub(before(key))).sum();
        self.rates = Rates {
            machine: Some(MemoryLevel { used: rate(machine, self.machine), size: cpus * 1000 }),
            tasks: tasks.iter().map(|(&key, &time)| (key, rate(time, before(key)))).collect(),
            ended: rate(ended, Duration::ZERO),
        };
        (self.machine, self.tasks) = (machine, tasks);
    }
}
