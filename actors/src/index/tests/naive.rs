//! Histories drawn by proptest, in which each claim must match a scan of every node.

use std::cell::Cell;
use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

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

#[derive(Clone, Debug)]
struct Setup {
    policy: NodePolicy,
    shard_size: usize,
    /// Node ids are below this.
    ids: usize,
    shares_searches: bool,
}

#[derive(Clone, Debug)]
enum Operation {
    Claim { shape: usize },
    Release { task: Index },
    InsertOrResize(Box<Resources>),
    SetOpen(bool),
    Remove,
}

/// The cpu, the gpu and the stride of each.
const SHAPES: [(i64, i64, u32); 6] =
    [(1, 0, 1), (3, 0, 1), (2, 300, 1), (2, 0, 7), (0, 700, 2), (1, 2000, 1)];

#[test]
fn every_claim_matches_a_naive_scan() {
    let mut runner = TestRunner::new(Config {
        cases: 36,
        max_shrink_iters: 10_000,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..Config::default()
    });
    let (running, misses) = (Cell::new(0), Cell::new(0));
    let history = (vec((operation(), any::<Index>()), 0..3_000), setup());
    let outcome = runner.run(&history, |(operations, setup)| {
        let mut model = Model::new(&setup);
        for (operation, node) in operations {
            model.apply(operation, NodeId(node.index(setup.ids) as u32));
        }
        running.set(running.get() + model.running.len());
        misses.set(misses.get() + model.misses);
        Ok(())
    });
    outcome.unwrap();
    let (running, misses) = (running.get(), misses.get());
    assert!(running > 1_000 && misses > 1_000, "{running} running after {misses} misses");
}

fn setup() -> impl Strategy<Value = Setup> {
    let policy = select(vec![NodePolicy::Spread, NodePolicy::Pack]);
    (policy, select(vec![1, 64, 128]), select(vec![3, 40, 200]), any::<bool>()).prop_map(
        |(policy, shard_size, ids, shares_searches)| Setup {
            policy,
            shard_size,
            ids,
            shares_searches,
        },
    )
}

fn operation() -> impl Strategy<Value = Operation> {
    // The last shapes come up rarely, so that their searches fall far behind.
    let claim = |(among, shape): (usize, Index)| Operation::Claim { shape: shape.index(among) };
    let resize = |(cpu, gpus, declared, amount): (i64, i64, usize, i64)| {
        let declared = ResourceId::new(declared).unwrap();
        Operation::InsertOrResize(Box::new(
            capacity(cpu, gpus * WHOLE_DEVICE).with(declared, amount),
        ))
    };
    prop_oneof![
        55 => (1..=SHAPES.len(), any::<Index>()).prop_map(claim),
        25 => any::<Index>().prop_map(|task| Operation::Release { task }),
        14 => (0..9i64, select(vec![0, 0, 0, 1, 4, 30]), 4..16usize, 0..2i64).prop_map(resize),
        4 => proptest::bool::weighted(0.6).prop_map(Operation::SetOpen),
        2 => Just(Operation::Remove),
    ]
}

/// An index, beside a plain map that holds what it should.
struct Model {
    policy: NodePolicy,
    cluster: Cluster,
    node_resources: BTreeMap<NodeId, NodeResources>,
    shapes: Vec<Shape>,
    running: Vec<(NodeId, Demand, Devices)>,
    misses: usize,
}

impl Model {
    fn new(setup: &Setup) -> Self {
        let cluster = Cluster::new(setup.policy, setup.shard_size);
        let shape = |(cpu, gpu, stride)| Shape {
            demand: task(cpu, gpu),
            stride,
            search: cluster.finder.search(setup.shares_searches),
        };
        Self {
            policy: setup.policy,
            shapes: SHAPES.map(shape).into(),
            cluster,
            node_resources: BTreeMap::new(),
            running: Vec::new(),
            misses: 0,
        }
    }

    fn apply(&mut self, operation: Operation, node: NodeId) {
        match operation {
            Operation::Claim { shape } => self.claim(shape),
            Operation::Release { task } => self.release(task),
            Operation::InsertOrResize(capacity) => self.insert_or_resize(node, *capacity),
            Operation::SetOpen(open) => self.set_open(node, open),
            Operation::Remove => self.remove(node),
        }
        assert_eq!(self.cluster.index.read(node).as_ref(), self.node_resources.get(&node));
    }

    fn claim(&mut self, shape: usize) {
        let Shape { demand, stride, search } = &mut self.shapes[shape];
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

    fn release(&mut self, task: Index) {
        if self.running.is_empty() {
            return;
        }
        let ended = task.index(self.running.len());
        let (node, demand, devices) = self.running.swap_remove(ended);
        self.node_resources.get_mut(&node).unwrap().give(&demand, &devices);
        self.cluster.finder.release(node, &demand, &devices);
    }

    fn insert_or_resize(&mut self, node: NodeId, capacity: Resources) {
        if let Some(resources) = self.node_resources.get_mut(&node) {
            resources.resize(capacity, gpu_kind());
            self.cluster.writer.resize(node, capacity, gpu_kind());
            self.cluster.finder.freed(node);
        } else {
            self.node_resources.insert(node, NodeResources::new(capacity, gpu_kind()));
            self.cluster.insert(node, NodeResources::new(capacity, gpu_kind()));
        }
    }

    fn set_open(&mut self, node: NodeId, open: bool) {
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
}
