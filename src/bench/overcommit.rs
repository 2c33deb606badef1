//! Replays measured machines on a fully allocated cluster, to see what lending their idle capacity
//! gains and what it risks.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use allotter_actors::model::{Cause, Decision, DecisionKind, Overcommit, Time, Usage};
use serde::Serialize;

use crate::simulate::trace::bitbrains::Trace;
use crate::simulate::trace::colocation::{Colocation, Host};
use crate::simulate::{self, Log};

#[derive(Debug, Serialize)]
pub struct OvercommitFigures {
    pub machines: usize,
    pub nodes: usize,
    pub trace_seconds: f64,
    /// The wall time that the replays took, side by side.
    pub seconds: f64,
    /// The batch jobs are not opportunistic.
    pub without: Lending,
    pub defaults: Lending,
    /// The defaults, but for a prediction from the last sample alone.
    pub last_sample: Lending,
}

/// Shares run from 0 to 1.
#[derive(Debug, Default, Serialize)]
pub struct Lending {
    /// The mean share of the capacity that was really used.
    pub cpu_use: f64,
    pub memory_use: f64,
    pub loans: u64,
    pub opportunistic_evicted: u64,
    pub guaranteed_evicted: u64,
    /// The share of the opportunistic tasks' time that went into runs that were evicted.
    pub time_lost: f64,
    /// How many times a node's tasks came to use more memory than it has, however briefly.
    pub memory_overruns: u64,
}

/// The kinds of change, in the order in which they apply at one instant, so that an eviction hides
/// no overrun.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    End,
    Sample,
    Eviction,
    Start,
}

/// On one node, `from` gives way to `to`.
struct Change {
    when: (Time, Phase),
    from: Usage,
    to: Usage,
}

/// `trace` has Bitbrains' machines. A batch task asks for one cpu and `task_memory` bytes.
pub fn replay_overcommit(trace: &Path, task_memory: i64) -> miette::Result<OvercommitFigures> {
    let (cluster, started) = (&Colocation::new(Trace::read(trace)?, task_memory), Instant::now());
    let last_sample = Overcommit { window: Duration::ZERO, ..Overcommit::default() };
    let [without, defaults, last_sample] = std::thread::scope(|scope| {
        [None, Some(Overcommit::default()), Some(last_sample)]
            .map(|terms| scope.spawn(move || replay(cluster, terms)))
            .map(|thread| thread.join().expect("a replay does not panic"))
    });
    Ok(OvercommitFigures {
        machines: cluster.hosts.iter().map(|host| host.machines.len()).sum(),
        nodes: cluster.hosts.len(),
        trace_seconds: cluster.end.as_secs_f64(),
        seconds: started.elapsed().as_secs_f64(),
        without: without?,
        defaults: defaults?,
        last_sample: last_sample?,
    })
}

fn replay(cluster: &Colocation, terms: Option<Overcommit>) -> miette::Result<Lending> {
    let outcome = simulate::run(cluster.plan(terms), Log::Keep, |_| ())?;
    if let Some(failure) = outcome.failures.into_iter().next() {
        return Err(failure.into());
    }
    let allocated = outcome.summary.utilisation.iter().all(|one| one.used == one.capacity);
    miette::ensure!(allocated, "the machines did not fill the cluster");
    let mut figures = Lending::default();
    figures.count_runs(&outcome.decisions, cluster.end);
    figures.add_up_use(cluster, &outcome.decisions);
    Ok(figures)
}

impl Lending {
    fn count_runs(&mut self, decisions: &[Decision], end: Time) {
        let (mut running, mut ended, mut lost) = (HashMap::new(), Duration::ZERO, Duration::ZERO);
        for Decision { seq, at, kind } in decisions {
            match kind {
                DecisionKind::Placed(task) if task.is_opportunistic() => {
                    self.loans += 1;
                    running.insert(*seq, *at);
                }
                DecisionKind::Released { allocation, placement, cause, .. } => {
                    let ran = running.remove(placement).map(|start| at.since(start));
                    ended += ran.unwrap_or_default();
                    match (cause, allocation.is_opportunistic()) {
                        (Cause::Evicted, true) => {
                            self.opportunistic_evicted += 1;
                            lost += ran.unwrap_or_default();
                        }
                        (Cause::Evicted, false) => self.guaranteed_evicted += 1,
                        _ => {}
                    }
                }
                _ => {}
            }
        }
        let all = ended + running.values().map(|&start| end.since(start)).sum::<Duration>();
        self.time_lost = if all.is_zero() { 0.0 } else { lost.div_duration_f64(all) };
    }

    /// A node gives no more than it has, whatever its tasks would use.
    fn add_up_use(&mut self, cluster: &Colocation, decisions: &[Decision]) {
        let (mut by_node, mut capacity) = (batch_changes(cluster, decisions), Usage::default());
        for host in &cluster.hosts {
            let mut changes = by_node.remove(&*host.name).unwrap_or_default();
            changes.extend(machine_changes(host));
            changes.sort_by_key(|change| change.when);
            let mut groups = changes.chunk_by(|a, b| a.when == b.when).peekable();
            let (mut used, Usage { cpu, memory }) = (Usage::default(), host.capacity);
            while let Some(group) = groups.next() {
                let fitted = used.memory <= memory;
                used = group.iter().fold(used, |used, one| used.plus(one.to).minus(one.from));
                self.memory_overruns += u64::from(fitted && used.memory > memory);
                let until = groups.peek().map_or(cluster.end, |next| next[0].when.0);
                let seconds = until.since(group[0].when.0).as_secs_f64();
                self.cpu_use += used.cpu.min(cpu) as f64 * seconds;
                self.memory_use += used.memory.min(memory) as f64 * seconds;
            }
            capacity = capacity.plus(host.capacity);
        }
        self.cpu_use /= capacity.cpu as f64 * cluster.end.as_secs_f64();
        self.memory_use /= capacity.memory as f64 * cluster.end.as_secs_f64();
    }
}

fn machine_changes(host: &Host) -> impl Iterator<Item = Change> {
    host.machines.iter().flat_map(|machine| {
        machine.samples.iter().scan(Usage::default(), |used, &(at, to)| {
            Some(Change { when: (at, Phase::Sample), from: std::mem::replace(used, to), to })
        })
    })
}

fn batch_changes<'a>(cluster: &Colocation, log: &'a [Decision]) -> HashMap<&'a str, Vec<Change>> {
    let jobs: HashMap<_, _> = cluster.jobs.iter().map(|job| (&job.name, job.uses)).collect();
    let (mut by_node, nothing) = (HashMap::<_, Vec<_>>::new(), Usage::default());
    for Decision { at, kind, .. } in log {
        let (task, phase) = match kind {
            DecisionKind::Placed(task) => (task, Phase::Start),
            DecisionKind::Released { allocation, cause: Cause::Evicted, .. } => {
                (allocation, Phase::Eviction)
            }
            DecisionKind::Released { allocation, .. } => (allocation, Phase::End),
            _ => continue,
        };
        let Some(&uses) = jobs.get(task.app.name()) else { continue };
        let (from, to) = if phase == Phase::Start { (nothing, uses) } else { (uses, nothing) };
        by_node.entry(&*task.node.name).or_default().push(Change { when: (*at, phase), from, to });
    }
    by_node
}
