//! Random histories, in which each claim must match a scan of every node.

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Cluster, capacity, gpu_kind, task};
use crate::index::Search;
use crate::model::{
    Demand, Devices, NodeId, NodePolicy, NodeResources, ResourceId, Resources, WHOLE_DEVICE,
};
use crate::policy::node_score::bucket_of;

struct Shape {
    demand: Demand,
    /// It takes only nodes whose id is a multiple of this.
    stride: u32,
    search: Search,
}

struct History {
    random: ChaCha8Rng,
    policy: NodePolicy,
    ids: u32,
    cluster: Cluster,
    node_resources: BTreeMap<NodeId, NodeResources>,
    shapes: Vec<Shape>,
    running: Vec<(NodeId, Demand, Devices)>,
    misses: usize,
}

#[test]
fn every_claim_matches_a_naive_scan() {
    let (mut running, mut misses) = (0, 0);
    for seed in 0..36 {
        let mut history = History::new(seed);
        (0..1_500).for_each(|_| history.step());
        running += history.running.len();
        misses += history.misses;
    }
    assert!(running > 1_000 && misses > 1_000, "{running} running after {misses} misses");
}

impl History {
    fn new(seed: usize) -> Self {
        let policy = [NodePolicy::Spread, NodePolicy::Pack][seed % 2];
        let cluster = Cluster::new(policy, [1, 64, 128][seed / 2 % 3]);
        let shape = |(cpu, gpu, stride)| Shape {
            demand: task(cpu, gpu),
            stride,
            search: cluster.finder.search(seed % 5 < 2),
        };
        let shapes = [(1, 0, 1), (3, 0, 1), (2, 300, 1), (2, 0, 7), (0, 700, 2), (1, 2000, 1)];
        Self {
            random: ChaCha8Rng::seed_from_u64(seed as u64),
            policy,
            ids: [3, 40, 200][seed / 6 % 3],
            shapes: shapes.map(shape).into(),
            cluster,
            node_resources: BTreeMap::new(),
            running: Vec::new(),
            misses: 0,
        }
    }

    fn step(&mut self) {
        let node = NodeId(self.random.random_range(0..self.ids));
        match self.random.random_range(0..100) {
            0..55 => self.claim(),
            55..80 => self.release(),
            80..94 => self.insert_or_resize(node),
            94..98 => self.set_open(node),
            _ => self.remove(node),
        }
        assert_eq!(self.cluster.index.read(node).as_ref(), self.node_resources.get(&node));
    }

    fn claim(&mut self) {
        // The last shapes come up rarely, so that their searches fall far behind.
        let among = self.random.random_range(1..=self.shapes.len());
        let Shape { demand, stride, search } = &mut self.shapes[self.random.random_range(0..among)];
        let choose = |node: NodeId, resources: &NodeResources| {
            resources.fit(demand).ok().filter(|_| node.0.is_multiple_of(*stride))
        };
        let fitting = self.node_resources.iter().filter_map(|(&node, resources)| {
            choose(node, resources)
                .map(|devices| (bucket_of(self.policy)(resources), node, devices))
        });
        let expected = fitting.min().map(|(_, node, devices)| (node, devices));
        assert_eq!(self.cluster.finder.claim(search, demand, choose), expected);
        match expected {
            Some((node, devices)) => {
                self.node_resources.get_mut(&node).unwrap().take(demand, &devices);
                self.running.push((node, demand.clone(), devices));
            }
            None => self.misses += 1,
        }
    }

    fn release(&mut self) {
        if self.running.is_empty() {
            return;
        }
        let ended = self.random.random_range(0..self.running.len());
        let (node, demand, devices) = self.running.swap_remove(ended);
        self.node_resources.get_mut(&node).unwrap().give(&demand, &devices);
        self.cluster.finder.release(node, &demand, &devices);
    }

    fn insert_or_resize(&mut self, node: NodeId) {
        let capacity = self.any_capacity();
        if let Some(resources) = self.node_resources.get_mut(&node) {
            resources.resize(capacity, gpu_kind());
            self.cluster.writer.resize(node, capacity, gpu_kind());
            self.cluster.finder.freed(node);
        } else {
            self.node_resources.insert(node, NodeResources::new(capacity, gpu_kind()));
            self.cluster.insert(node, NodeResources::new(capacity, gpu_kind()));
        }
    }

    fn set_open(&mut self, node: NodeId) {
        let open = self.random.random_bool(0.6);
        self.node_resources.entry(node).and_modify(|resources| resources.set_open(open));
        self.cluster.writer.set_open(node, open);
        if open {
            self.cluster.finder.freed(node);
        }
    }

    fn remove(&mut self, node: NodeId) {
        self.node_resources.remove(&node);
        self.running.retain(|(host, ..)| *host != node);
        self.cluster.writer.remove(node);
    }

    fn any_capacity(&mut self) -> Resources {
        let gpus = [0, 0, 0, 1, 4, 30][self.random.random_range(0..6)];
        let declared = ResourceId::new(self.random.random_range(4..16)).unwrap();
        capacity(self.random.random_range(0..9), gpus * WHOLE_DEVICE)
            .with(declared, self.random.random_range(0..2))
    }
}
