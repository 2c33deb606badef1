//! `allotter bench`: fixed workloads, played against the real scheduler as a client would.

mod in_process;
mod plain_loop;
mod play;
mod target;
mod workload;

use serde::Serialize;

use self::in_process::InProcess;
use self::target::Target;
pub use self::workload::Workload;

#[derive(Debug, Serialize)]
pub struct Report {
    pub workload: Workload,
    pub threads: usize,
    pub nodes: usize,
    /// While the clock ran.
    pub placed: usize,
    pub seconds: f64,
    pub per_second: f64,
    /// What a plain loop over the same index and policies reaches, with no actors.
    pub limit_per_second: f64,
    /// Of the process that holds the scheduler, before the audit and the plain loop.
    pub peak_rss_bytes: u64,
    /// For `backlog`: the cores in use while nothing can be placed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_cores: Option<f64>,
}

pub fn run(workload: Workload, threads: usize) -> miette::Result<Report> {
    let plan = workload.plan();
    let mut target = InProcess::start(plan.config(threads));
    let timing = play::play(&plan, &mut target)?;
    let peak_rss_bytes = target.usage()?.peak_rss_bytes;
    target.audit()?;
    drop(target);
    let seconds = timing.elapsed.as_secs_f64();
    Ok(Report {
        workload,
        threads,
        nodes: plan.nodes.len(),
        placed: timing.placed,
        seconds,
        per_second: timing.placed as f64 / seconds,
        limit_per_second: plain_loop::rate(&plan),
        peak_rss_bytes,
        idle_cores: timing.idle_cores,
    })
}
