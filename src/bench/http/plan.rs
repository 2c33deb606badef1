//! What `config plan` costs on a large, full cluster, and what it costs other callers.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use allotter_actors::model::{AppRequest, Command, Identity, TaskGroup};
use miette::{Result, ensure};
use serde::Serialize;

use super::{OverHttp, server};
use crate::bench::play::play;
use crate::bench::target::Target;
use crate::bench::workload::Plan;
use crate::wire::ConfigTrial;

/// The pause between two queries to the scheduler while the plan is worked out.
const PROBE_PAUSE: Duration = Duration::from_millis(1);

#[derive(Debug, Serialize)]
pub struct PlanFigures {
    pub nodes: usize,
    pub running: usize,
    /// The evictions that the plan foresaw.
    pub evicted: u64,
    pub seconds: f64,
    /// The slowest answer of the scheduler meanwhile, to a caller that kept asking why an app waits.
    pub longest_wait_seconds: f64,
}

/// Fills the cluster, lets a tenth as many tasks wait in one more queue, and plans to guarantee it
/// their room.
pub fn measure_plan(plan: &Plan, threads: usize, program: &Path) -> Result<PlanFigures> {
    let config = Plan::uniform(0, 0, 0, plan.queues + 1).config(threads);
    let mut target = OverHttp::start(program, &config)?;
    let running = play(plan, &mut target)?.placed;
    let (queue, waiting) = (Plan::queue_path(plan.queues), running as u32 / 10);
    let owner = Arc::new(Identity { user: "bench".into(), groups: Vec::new() });
    let groups = vec![TaskGroup::new(waiting, *plan.size_of(0))];
    let app =
        AppRequest { queue: Some(queue.clone()), ..AppRequest::new("late".into(), owner, groups) };
    target.send(Command::Submit(vec![app]))?;
    target.flush()?;

    let name = format!("name = '{queue}'\n");
    let guaranteed = format!("{name}guaranteed = {{ cpu = '10%' }}\n");
    let toml = server::to_toml(&config).replace(&name, &guaranteed);
    let (planner, mut longest_wait) = (target.server.client()?, Duration::ZERO);
    let planning = std::thread::spawn(move || {
        let started = Instant::now();
        let preview = planner.plan(&ConfigTrial { toml, name: None, ahead: None });
        preview.map(|preview| (preview.changed.evicted, started.elapsed().as_secs_f64()))
    });
    while !planning.is_finished() {
        let asked = Instant::now();
        target.reader.app("late")?;
        longest_wait = longest_wait.max(asked.elapsed());
        std::thread::sleep(PROBE_PAUSE);
    }
    let (evicted, seconds) = planning.join().expect("the call does not panic")?;
    ensure!(evicted == u64::from(waiting), "the plan foresaw {evicted} evictions, not {waiting}");
    target.audit()?;
    let (nodes, longest_wait_seconds) = (plan.nodes.len(), longest_wait.as_secs_f64());
    Ok(PlanFigures { nodes, running, evicted, seconds, longest_wait_seconds })
}
