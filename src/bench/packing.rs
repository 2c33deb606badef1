//! How much of a cluster's GPUs each node policy can hand out, by the method of Weng et al.,
//! "Beware of Fragmentation" (USENIX ATC 2023).

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use allotter_actors::Engine;
use allotter_actors::model::{
    AppRequest, Command, Config, Decision, DecisionKind, Event, Identity, ManagedTasks, NodePolicy,
    NodeRequest, ResourceId, TaskGroup,
};
use miette::{IntoDiagnostic, ensure, miette};
use rand::SeedableRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand_chacha::ChaCha8Rng;
use serde::Serialize;

use crate::simulate::trace::alibaba;
use crate::spec::file::name_of;

const SEEDS: u64 = 10;

/// A list whose pods are so small that a run would need more is refused.
const PODS_MAX: usize = 1_000_000;

const POLICIES: [(&str, NodePolicy); 3] = [
    ("spread", NodePolicy::Spread),
    ("pack", NodePolicy::Pack),
    ("fragmentation", NodePolicy::Fragmentation),
];

/// A run shuffles the pods and follows them with random draws, until they ask for all the GPUs.
/// They come one by one, none ends, and one that does not fit is dropped.
#[derive(Debug)]
pub struct Packing {
    nodes: Vec<NodeRequest>,
    pods: Vec<TaskGroup>,
    gpu: i64,
}

#[derive(Debug, Serialize)]
pub struct PackingFigures {
    pub nodes: usize,
    pub runs: u64,
    pub policies: Vec<PolicyFigures>,
}

#[derive(Debug, Serialize)]
pub struct PolicyFigures {
    pub policy: &'static str,
    /// The share of all GPUs that is allocated at the end, over the runs.
    pub mean: f64,
    pub least: f64,
    pub most: f64,
    /// The wall time of the slowest run.
    pub seconds: f64,
}

impl Packing {
    /// Reads the files of Alibaba's GPU trace.
    pub fn read(trace: &Path, node_list: &Path) -> miette::Result<Self> {
        let (pods, nodes) = (alibaba::read_tasks(trace)?, alibaba::read_nodes(node_list)?);
        let gpu = nodes.iter().map(|node| node.capacity[ResourceId::GPU]).sum();
        ensure!(gpu > 0, "no node in {} has a GPU", name_of(node_list));
        ensure!(
            pods.iter().any(|pod| gpu_of(pod) > 0),
            "no pod in {} asks for a GPU",
            name_of(trace)
        );
        Ok(Self { nodes, pods, gpu })
    }

    /// Fails unless the audit passes after every run.
    pub fn measure(&self) -> miette::Result<PackingFigures> {
        let arrivals: Vec<_> =
            (0..SEEDS).map(|seed| self.arrivals(seed)).collect::<Result<_, _>>()?;
        let figures = |&(policy, node_policy)| {
            let mut config = Config::default();
            config.partitions[0].node_policy = node_policy;
            let mut all = PolicyFigures { policy, mean: 0.0, least: 1.0, most: 0.0, seconds: 0.0 };
            for pods in &arrivals {
                let started = Instant::now();
                let share = self.run(config.clone(), pods)? as f64 / self.gpu as f64;
                all.seconds = all.seconds.max(started.elapsed().as_secs_f64());
                all.mean += share / SEEDS as f64;
                (all.least, all.most) = (all.least.min(share), all.most.max(share));
            }
            Ok(all)
        };
        let policies = POLICIES.iter().map(figures).collect::<miette::Result<_>>()?;
        Ok(PackingFigures { nodes: self.nodes.len(), runs: SEEDS, policies })
    }

    /// The pods of one run, up to the one that would take the demand past the capacity.
    fn arrivals(&self, seed: u64) -> miette::Result<Vec<&TaskGroup>> {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let mut shuffled: Vec<_> = self.pods.iter().collect();
        shuffled.shuffle(&mut rng);
        let draws = std::iter::from_fn(|| self.pods.choose(&mut rng));
        let mut left = self.gpu;
        let within = |pod: &&TaskGroup| {
            left -= gpu_of(pod);
            left >= 0
        };
        let pods: Vec<_> =
            shuffled.into_iter().chain(draws).take_while(within).take(PODS_MAX + 1).collect();
        ensure!(
            pods.len() <= PODS_MAX,
            "it takes over {PODS_MAX} of these pods to ask for all GPUs"
        );
        Ok(pods)
    }

    /// Returns the GPU that is allocated at the end.
    fn run(&self, mut config: Config, pods: &[&TaskGroup]) -> miette::Result<i64> {
        // Each step has one pod, so there is nothing to share out.
        config.tuning.threads = 1;
        let mut engine = Engine::new(config);
        let owner = Arc::new(Identity { user: "bench".into(), groups: Vec::new() });
        let is_placement = |event: &Event| {
            matches!(event, Event::Decision(Decision { kind: DecisionKind::Placed(_), .. }))
        };
        let mut places = |command| {
            engine.execute(command).map_err(|refusal| miette!("refused: {refusal:?}"))?;
            engine.settle();
            miette::Result::<_>::Ok(engine.take_events().iter().any(is_placement))
        };
        places(Command::AddNodes(self.nodes.clone()))?;
        let mut allocated = 0;
        for (number, &pod) in pods.iter().enumerate() {
            let app: Arc<str> = format!("pod{number}").into();
            let request = AppRequest::new(app.clone(), owner.clone(), vec![pod.clone()]);
            if places(Command::Submit(vec![request]))? {
                allocated += gpu_of(pod);
            } else {
                places(Command::Cancel { app, managed: ManagedTasks::AwaitReport })?;
            }
        }
        engine.audit().into_diagnostic()?;
        Ok(allocated)
    }
}

fn gpu_of(pod: &TaskGroup) -> i64 {
    pod.resources[ResourceId::GPU]
}
