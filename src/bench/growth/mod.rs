//! Workloads that are run at two sizes, to see how their cost grows.

mod distinct_gpus;
mod failed_plans;
mod reclaim;

use std::time::{Duration, Instant};

use allotter_actors::Engine;
use allotter_actors::model::{
    Bound, Config, PartitionConfig, QueueConfig, QueuePath, ResourceId, Work,
};
use miette::{IntoDiagnostic, Result};
use serde::Serialize;

use super::usage;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GrowthVariant {
    Reclaim,
    FailedPlans,
    DistinctGpus,
}

#[derive(Clone, Copy, Debug)]
pub struct Growth {
    pub variant: GrowthVariant,
    /// A multiple of 40. The queues and the requests are in proportion.
    pub nodes: usize,
}

/// Of the timed part, but for the memory.
#[derive(Debug, Serialize)]
pub struct GrowthFigures {
    pub nodes: usize,
    pub placed: usize,
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_rss_bytes: Option<u64>,
    pub nodes_priced: u64,
    pub nominations_checked: u64,
    pub states_scored: u64,
}

impl Growth {
    /// Fails unless the audit passes afterwards.
    pub fn measure(&self, threads: usize) -> Result<GrowthFigures> {
        match self.variant {
            GrowthVariant::Reclaim => reclaim::measure(self.nodes, threads),
            GrowthVariant::FailedPlans => failed_plans::measure(self.nodes, threads),
            GrowthVariant::DistinctGpus => distinct_gpus::measure(self.nodes, threads),
        }
    }
}

/// A request may evict at once.
fn start(mut partition: PartitionConfig, threads: usize) -> Engine {
    partition.contention.preemption_delay = Duration::ZERO;
    let mut config = Config { partitions: vec![partition], ..Config::default() };
    config.tuning.threads = threads;
    Engine::new(config)
}

fn guaranteed(path: QueuePath, cpus: usize) -> QueueConfig {
    let guaranteed = [(ResourceId::CPU, Bound::Amount(cpus as i64 * 1_000))].into_iter().collect();
    QueueConfig { guaranteed, ..QueueConfig::new(path) }
}

/// `play` returns how many tasks it has had placed.
fn time(
    mut engine: Engine,
    nodes: usize,
    play: impl FnOnce(&mut Engine) -> Result<usize>,
) -> Result<GrowthFigures> {
    let (before, cpu, started) = (engine.work(), usage::own_cpu()?, Instant::now());
    let placed = play(&mut engine)?;
    let (elapsed, cpu) = (started.elapsed(), usage::own_cpu()?.saturating_sub(cpu));
    let peak_rss_bytes = usage::peak_rss_bytes(std::process::id());
    let Work { nodes_priced, nominations_checked, states_scored, .. } = engine.work();
    engine.audit().into_diagnostic()?;
    Ok(GrowthFigures {
        nodes,
        placed,
        seconds: elapsed.as_secs_f64(),
        cpu_seconds: cpu.as_secs_f64(),
        peak_rss_bytes,
        nodes_priced: nodes_priced - before.nodes_priced,
        nominations_checked: nominations_checked - before.nominations_checked,
        states_scored: states_scored - before.states_scored,
    })
}
