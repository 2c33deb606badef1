//! How many racks gangs span on a busy cluster, with `compact` and without. Time is virtual.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use allotter_actors::Engine;
use allotter_actors::model::{
    AppRequest, Command, Config, Constraints, Decision, DecisionKind, Event, Identity,
    ManagedTasks, NodePolicy, NodeRequest, Per, RACK, ResourceId, Resources, TaskGroup, Time,
    UNLIMITED, WHOLE_DEVICE,
};
use miette::{IntoDiagnostic, ensure, miette};
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;
use serde::Serialize;

const NODES: u32 = 512;
const GPUS_PER_NODE: u32 = 8;
const NODES_PER_RACK: u32 = 16;
const RACKS_PER_BLOCK: u32 = 8;
const BLOCK: &str = "block";

const SEED: u64 = 0;
const GANGS: usize = 4000;
/// The first gangs fill the cluster, and are not measured.
const WARM_UP_GANGS: usize = 500;
/// The share of the GPUs' time that the gangs ask for.
const LOAD: f64 = 0.9;
/// Run times are spread evenly over the logarithm of this range.
const RUN_SECONDS: (f64, f64) = (600.0, 8.0 * 3600.0);

/// A gang's GPUs, and how many in a hundred gangs have so many.
const SIZES: [(u32, u32); 14] = [
    (1, 20),
    (2, 10),
    (4, 10),
    (8, 19),
    (16, 12),
    (24, 4),
    (32, 9),
    (48, 3),
    (64, 6),
    (96, 2),
    (128, 2),
    (192, 1),
    (256, 1),
    (384, 1),
];

#[derive(Debug, Serialize)]
pub struct TopologyFigures {
    pub nodes: u32,
    pub gangs: usize,
    pub placements: Vec<SpanFigures>,
}

#[derive(Debug, Serialize)]
pub struct SpanFigures {
    pub placement: &'static str,
    /// The mean number of racks that a gang of several nodes spans, beyond the fewest that its size allows.
    pub extra_racks: f64,
    /// The mean share of the GPUs in use, from the end of the warm-up to the last arrival.
    pub utilisation: f64,
    pub mean_wait_seconds: f64,
}

struct Gang {
    arrives: Time,
    gpus: u32,
    runs_for: Duration,
}

#[derive(Clone, Default)]
struct Run {
    started: Option<Time>,
    racks: BTreeSet<String>,
}

/// Fails unless every gang runs, and the audit passes.
pub fn measure_topology() -> miette::Result<TopologyFigures> {
    let gangs = draw_gangs();
    let levels = [RACK, BLOCK].map(|label| Per::Label(label.into())).to_vec();
    let placements = [("pack", Vec::new()), ("compact", levels)]
        .into_iter()
        .map(|(placement, levels)| Ok(figures(placement, &gangs, &play(&gangs, levels)?)));
    let placements = placements.collect::<miette::Result<_>>()?;
    Ok(TopologyFigures { nodes: NODES, gangs: GANGS, placements })
}

/// They arrive at random over the time in which their work makes the load.
fn draw_gangs() -> Vec<Gang> {
    let mut rng = ChaCha8Rng::seed_from_u64(SEED);
    let draw = |_| {
        let size = SIZES.choose_weighted(&mut rng, |size| size.1).expect("sizes have weights");
        let seconds = rng.random_range(RUN_SECONDS.0.ln()..RUN_SECONDS.1.ln()).exp();
        Gang { arrives: Time::ZERO, gpus: size.0, runs_for: Duration::from_secs(seconds as u64) }
    };
    let mut gangs: Vec<_> = (0..GANGS).map(draw).collect();
    let work: f64 = gangs.iter().map(|one| f64::from(one.gpus) * one.runs_for.as_secs_f64()).sum();
    let seconds = (work / (LOAD * f64::from(NODES * GPUS_PER_NODE))) as u64;
    for gang in &mut gangs {
        gang.arrives = Time::ZERO + Duration::from_secs(rng.random_range(0..seconds));
    }
    gangs.sort_by_key(|gang| gang.arrives);
    gangs
}

fn gpus(count: u32) -> Resources {
    Resources::ZERO.with(ResourceId::GPU, i64::from(count) * WHOLE_DEVICE)
}

fn node(number: u32) -> NodeRequest {
    let rack = number / NODES_PER_RACK;
    let labels = [(RACK, rack), (BLOCK, rack / RACKS_PER_BLOCK)];
    NodeRequest {
        name: format!("n{number}").into(),
        partition: Arc::clone(&Config::default().partitions[0].name),
        capacity: gpus(GPUS_PER_NODE).with(ResourceId::SLOTS, UNLIMITED),
        labels: labels.map(|(label, value)| (label.into(), value.to_string())).into(),
        runs_commands: false,
        overcommit: false,
    }
}

impl Gang {
    fn nodes(&self) -> u32 {
        self.gpus.div_ceil(GPUS_PER_NODE)
    }

    /// Its name is its position, and its time limit is twice its run.
    fn request(&self, position: usize, compact: Vec<Per>) -> AppRequest {
        let constraints = Some(Arc::new(Constraints { compact, ..Constraints::default() }));
        let tasks = TaskGroup::new(self.nodes(), gpus(self.gpus.min(GPUS_PER_NODE)));
        let owner = Arc::new(Identity { user: "bench".into(), groups: Vec::new() });
        let name: Arc<str> = position.to_string().into();
        let mut request = AppRequest::new(name, owner, vec![TaskGroup { constraints, ..tasks }]);
        (request.gang, request.time_limit) = (true, Some(2 * self.runs_for));
        request
    }
}

fn play(gangs: &[Gang], levels: Vec<Per>) -> miette::Result<Vec<Run>> {
    let mut config = Config::default();
    (config.partitions[0].node_policy, config.tuning.threads) = (NodePolicy::Pack, 1);
    let (mut engine, mut runs) = (Engine::new(config), vec![Run::default(); gangs.len()]);
    let mut due: BTreeMap<Time, Vec<Command>> = BTreeMap::new();
    due.insert(Time::ZERO, vec![Command::AddNodes((0..NODES).map(node).collect())]);
    for (position, gang) in gangs.iter().enumerate() {
        let request = gang.request(position, levels.clone());
        due.entry(gang.arrives).or_default().push(Command::Submit(vec![request]));
    }
    while let Some((now, commands)) = due.pop_first() {
        engine.advance(now);
        for command in commands {
            engine.execute(command).map_err(|refusal| miette!("refused: {refusal:?}"))?;
        }
        engine.settle();
        for event in engine.take_events() {
            let Event::Decision(Decision { kind: DecisionKind::Placed(task), .. }) = event else {
                continue;
            };
            let position: usize = task.app.name().parse().into_diagnostic()?;
            runs[position].racks.insert(task.node.labels[RACK].clone());
            if runs[position].started.replace(now).is_none() {
                let (app, managed) = (Arc::clone(task.app.name()), ManagedTasks::ReleaseNow);
                let end = due.entry(now + gangs[position].runs_for).or_default();
                end.push(Command::Cancel { app, managed });
            }
        }
    }
    engine.audit().into_diagnostic()?;
    ensure!(runs.iter().all(|run| run.started.is_some()), "a gang never started");
    Ok(runs)
}

fn figures(placement: &'static str, gangs: &[Gang], runs: &[Run]) -> SpanFigures {
    let (from, until) = (gangs[WARM_UP_GANGS].arrives, gangs[gangs.len() - 1].arrives);
    let (mut gpu_seconds, mut waits, mut extra_racks) = (0.0, Vec::new(), Vec::new());
    for (position, (gang, run)) in gangs.iter().zip(runs).enumerate() {
        let started = run.started.expect("every gang has run");
        let [start, end] = [started, started + gang.runs_for].map(|time| time.clamp(from, until));
        gpu_seconds += f64::from(gang.gpus) * end.since(start).as_secs_f64();
        if position >= WARM_UP_GANGS {
            waits.push(started.since(gang.arrives).as_secs_f64());
            let fewest = gang.nodes().div_ceil(NODES_PER_RACK);
            extra_racks
                .extend((gang.nodes() > 1).then(|| run.racks.len() as f64 - f64::from(fewest)));
        }
    }
    let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
    let available = f64::from(NODES * GPUS_PER_NODE) * until.since(from).as_secs_f64();
    SpanFigures {
        placement,
        extra_racks: mean(&extra_racks),
        utilisation: gpu_seconds / available,
        mean_wait_seconds: mean(&waits),
    }
}
