//! `allotter bench`: fixed workloads, played against the real scheduler as a client would.

mod busy;
mod growth;
mod http;
mod in_process;
mod isolation;
mod locality;
mod overcommit;
mod packing;
mod plain_loop;
mod play;
mod preempt;
mod replay;
mod reports;
mod target;
mod topology;
mod usage;
mod workload;

use std::path::Path;

use allotter_actors::model::Config;
use clap::ValueEnum;
use serde::Serialize;

pub use self::busy::{Busy, BusyFigures, BusyVariant};
pub use self::growth::{Growth, GrowthFigures, GrowthVariant};
use self::http::OverHttp;
pub use self::http::commands::{CancelFigures, CommandFigures, measure_cancel, measure_commands};
pub use self::http::durable::{
    LatencyFigures, RestartFigures, Times, measure_latency, measure_restart,
};
pub use self::http::history::{HistoryFigures, ReportTime, StoredRuns};
pub use self::http::plan::{PlanFigures, measure_plan};
pub use self::http::reads::{ReadCost, ReadFigures, Reads};
pub use self::http::short_apps::{ShortAppFigures, ShortApps};
pub use self::http::slurm::{SlurmFigures, measure_slurm};
use self::in_process::InProcess;
pub use self::isolation::{Isolation, IsolationFigures, Load, LoadFigures};
pub use self::locality::{Class, LocalityFigures, Replay, replay_locality};
pub use self::overcommit::{Lending, OvercommitFigures, replay_overcommit};
pub use self::packing::{Packing, PackingFigures, PolicyFigures};
pub use self::preempt::{Reclaim, ReclaimFigures};
pub use self::replay::{OrderFigures, ReplayFigures, SyntheticLog};
pub use self::reports::{ReportFigures, Reporting};
use self::target::Target;
pub use self::topology::{SpanFigures, TopologyFigures, measure_topology};
pub use self::workload::{LoadPattern, Plan, Restriction, Trial, Workload};

/// How the client reaches the scheduler.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Over {
    /// The scheduler runs in the client's process
    #[default]
    Memory,
    /// A temporary server runs on loopback
    Http,
}

impl Over {
    fn start(self, config: Config, program: &Path) -> miette::Result<Box<dyn Target>> {
        Ok(match self {
            Self::Memory => Box::new(InProcess::start(config)),
            Self::Http => Box::new(OverHttp::start(program, &config)?),
        })
    }
}

#[derive(Debug, Serialize)]
pub struct Figures {
    pub nodes: usize,
    /// The tasks placed in the timed part.
    pub placed: usize,
    pub seconds: f64,
    pub per_second: f64,
    /// What a plain loop over the same index and policies reaches, with no actors.
    pub limit_per_second: f64,
    /// The CPU time of the process that holds the scheduler, in the timed part.
    pub cpu_seconds: f64,
    /// The peak memory of that process, before the audit and the plain loop.
    pub peak_rss_bytes: Option<u64>,
    /// For `backlog`: the cores in use while nothing can be placed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_cores: Option<f64>,
}

/// Fails unless the audit passes afterwards. `program` is the `allotter` that serves HTTP.
pub fn measure(plan: &Plan, threads: usize, over: Over, program: &Path) -> miette::Result<Figures> {
    let mut target = over.start(plan.config(threads), program)?;
    let timing = play::play(plan, &mut *target)?;
    let peak_rss_bytes = usage::peak_rss_bytes(target.process());
    target.audit()?;
    drop(target);
    let seconds = timing.elapsed.as_secs_f64();
    Ok(Figures {
        nodes: plan.nodes.len(),
        placed: timing.placed,
        seconds,
        per_second: timing.placed as f64 / seconds,
        limit_per_second: plain_loop::rate(plan),
        cpu_seconds: timing.cpu.as_secs_f64(),
        peak_rss_bytes,
        idle_cores: timing.idle_cores,
    })
}
