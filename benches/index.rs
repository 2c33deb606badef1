//! The node index alone, on one thread: the time to end one task and place another.

use allotter_actors::index::{Finder, NodeIndex, Search, Writer};
use allotter_actors::model::{
    Demand, Devices, NodeId, NodePolicy, NodeResources, ResourceId, ResourceSet, Resources, Tuning,
    UNLIMITED, WHOLE_DEVICE,
};
use allotter_actors::policy::node_score::bucket_of;
use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

const CLUSTER_SIZES: [u32; 2] = [4_000, 100_000];
const NODE_CPUS: i64 = 32;
const GIB: i64 = 1 << 30;
/// One node in so many has GPUs.
const GPU_NODE_EVERY: u32 = 100;

struct Workload {
    name: &'static str,
    policy: NodePolicy,
    shapes: Vec<Demand>,
    /// How many tasks run at once for each 100 nodes, if so many fit.
    tasks_per_100_nodes: u32,
}

fn workloads() -> Vec<Workload> {
    use NodePolicy::{Pack, Spread};
    let one = || vec![task(4, 16, 0)];
    let sixteen = || (0..16).map(|n| task(1 + n % 4 * 2, 4 + n / 4 * 8, 0)).collect();
    let workload = |name, policy, shapes, tasks_per_100_nodes| Workload {
        name,
        policy,
        shapes,
        tasks_per_100_nodes,
    };
    vec![
        workload("spread, 1 shape", Spread, one(), 560),
        workload("spread, 16 shapes", Spread, sixteen(), 560),
        workload("pack, 1 shape", Pack, one(), 560),
        workload("pack, 16 shapes", Pack, sixteen(), 560),
        workload("spread, 1% have GPUs", Spread, vec![task(1, 4, WHOLE_DEVICE / 2)], 12),
        workload("full cluster, with a miss", Spread, one(), 900),
    ]
}

fn amounts(cpus: i64, gibs: i64, gpu: i64) -> Resources {
    let cpu = Resources::ZERO.with(ResourceId::CPU, cpus * 1000);
    cpu.with(ResourceId::MEMORY, gibs * GIB).with(ResourceId::GPU, gpu)
}

fn gpu_kind() -> ResourceSet {
    ResourceSet::EMPTY.with(ResourceId::GPU)
}

fn task(cpus: i64, gibs: i64, gpu: i64) -> Demand {
    Demand::new(amounts(cpus, gibs, gpu), gpu_kind())
}

struct Cluster {
    writer: Writer,
    finder: Finder,
    shapes: Vec<(Demand, Search)>,
    running: Vec<(NodeId, usize, Devices)>,
    tasks_wanted: usize,
    random: ChaCha8Rng,
}

impl Cluster {
    fn new(workload: &Workload, nodes: u32) -> Self {
        let index = NodeIndex::new(Tuning::default().shard_size, bucket_of(workload.policy));
        let (mut writer, mut finder) = (index.writer(), Finder::new(&index));
        for node in 0..nodes {
            let gpu = if node % GPU_NODE_EVERY == 0 { 8 * WHOLE_DEVICE } else { 0 };
            let capacity = amounts(NODE_CPUS, 128, gpu).with(ResourceId::SLOTS, UNLIMITED);
            writer.insert(NodeId(node), NodeResources::new(capacity, gpu_kind()));
            finder.freed(NodeId(node));
        }
        let mut cluster = Self {
            shapes: workload
                .shapes
                .iter()
                .map(|shape| (shape.clone(), finder.search(false)))
                .collect(),
            writer,
            finder,
            running: Vec::new(),
            tasks_wanted: (nodes / 100 * workload.tasks_per_100_nodes) as usize,
            random: ChaCha8Rng::seed_from_u64(1),
        };
        cluster.top_up();
        cluster
    }

    /// Places tasks until enough run, or one fits nowhere.
    fn top_up(&mut self) {
        while self.running.len() < self.tasks_wanted {
            let shape = self.random.random_range(0..self.shapes.len());
            let (demand, search) = &mut self.shapes[shape];
            let claimed = self.finder.claim(search, demand, |_, free| free.fit(demand).ok());
            let Some((node, devices)) = claimed else { return };
            self.running.push((node, shape, devices));
        }
    }

    fn replace_a_task(&mut self) {
        let ended = self.random.random_range(0..self.running.len());
        let (node, shape, devices) = self.running.swap_remove(ended);
        self.writer.release(node, &self.shapes[shape].0, &devices);
        self.finder.freed(node);
        self.top_up();
    }
}

fn release_and_claim(criterion: &mut Criterion) {
    for workload in workloads() {
        for nodes in CLUSTER_SIZES {
            let mut cluster = None;
            criterion.bench_with_input(BenchmarkId::new(workload.name, nodes), &nodes, |b, _| {
                let cluster = cluster.get_or_insert_with(|| Cluster::new(&workload, nodes));
                b.iter(|| cluster.replace_a_task());
            });
        }
    }
}

criterion_group!(benches, release_and_claim);
criterion_main!(benches);
