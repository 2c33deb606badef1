//! What durability costs: the wait for one placement, and the time to come back after a crash.

use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allotter_actors::model::{AppRequest, Command, Identity, TaskGroup};
use miette::{IntoDiagnostic, Result, ensure};
use serde::Serialize;

use super::{OverHttp, requests};
use crate::bench::play::play;
use crate::bench::target::Target;
use crate::bench::workload::{Plan, node_request};
use crate::spec::Catalog;
use crate::store::STATE_FILE;

/// Lets the server fall idle before each submission.
const REST: Duration = Duration::from_millis(2);

const PAGE: [u8; 4096] = [1; 4096];

#[derive(Debug, Serialize)]
pub struct LatencyFigures {
    pub submissions: usize,
    /// From sending an app until its placement has been read from the decisions.
    pub placement: Times,
    /// Overwriting one page of a file beside the store, and syncing it.
    pub sync: Times,
}

/// How latencies are distributed, in seconds.
#[derive(Debug, Serialize)]
pub struct Times {
    pub median: f64,
    pub p99: f64,
    pub max: f64,
}

impl Times {
    pub(in crate::bench) fn of(mut all: Vec<Duration>) -> Self {
        all.sort_unstable();
        let [median, p99, max] =
            [50, 99, 100].map(|rank| all[(all.len() * rank).div_ceil(100) - 1].as_secs_f64());
        Self { median, p99, max }
    }
}

/// Submits each of the plan's tasks as an app, after the last has been placed.
pub fn measure_latency(plan: &Plan, threads: usize, program: &Path) -> Result<LatencyFigures> {
    let mut target = OverHttp::start(program, &plan.config(threads))?;
    let nodes = plan.nodes.iter().enumerate().map(|(number, &size)| node_request(number, size));
    target.send(Command::AddNodes(nodes.collect()))?;
    target.flush()?;
    let mut probe = tempfile::tempfile_in(target.server.data_dir()).into_diagnostic()?;
    probe.write_all(&PAGE).and_then(|()| probe.sync_all()).into_diagnostic()?;
    let (catalog, owner) =
        (Catalog::default(), Arc::new(Identity { user: "bench".into(), groups: Vec::new() }));
    let (mut placements, mut syncs) = (Vec::new(), Vec::new());
    for task in 0..plan.tasks.len() {
        let groups = vec![TaskGroup::new(1, *plan.size_of(task))];
        let app = AppRequest {
            queue: Some(Plan::queue_path(task % plan.queues)),
            ..AppRequest::new(format!("app{task}").into(), Arc::clone(&owner), groups)
        };
        std::thread::sleep(REST);
        let started = Instant::now();
        requests::send(&target.reader, &catalog, Command::Submit(vec![app]))?;
        target.receive()?;
        placements.push(started.elapsed());

        let started = Instant::now();
        probe.write_all_at(&PAGE, 0).and_then(|()| probe.sync_data()).into_diagnostic()?;
        syncs.push(started.elapsed());
    }
    target.audit()?;
    Ok(LatencyFigures {
        submissions: placements.len(),
        placement: Times::of(placements),
        sync: Times::of(syncs),
    })
}

#[derive(Debug, Serialize)]
pub struct RestartFigures {
    pub nodes: usize,
    /// The tasks that run after the restart.
    pub running: u64,
    /// From starting the process until it has answered a call.
    pub seconds: f64,
    /// The length of the state file.
    pub stored_bytes: u64,
    pub peak_rss_bytes: Option<u64>,
}

/// Places the plan's tasks, kills the server and starts it again. Fails unless they all still run.
pub fn measure_restart(plan: &Plan, threads: usize, program: &Path) -> Result<RestartFigures> {
    let mut target = OverHttp::start(program, &plan.config(threads))?;
    let placed = play(plan, &mut target)?.placed as u64;
    target.server.kill();
    let stored_bytes =
        target.server.data_dir().join(STATE_FILE).metadata().into_diagnostic()?.len();
    let started = Instant::now();
    target.server.start_again(program)?;
    target.reader = target.server.client()?;
    let running = target.reader.queues()?[0].running;
    let seconds = started.elapsed().as_secs_f64();
    let peak_rss_bytes = crate::bench::usage::peak_rss_bytes(target.process());
    ensure!(running == placed, "{running} of {placed} tasks run after the restart");
    target.audit()?;
    Ok(RestartFigures { nodes: plan.nodes.len(), running, seconds, stored_bytes, peak_rss_bytes })
}
