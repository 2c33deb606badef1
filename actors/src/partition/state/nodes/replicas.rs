//! Where the tasks of each replica set are, and which nodes that leaves least crowded for another.

use std::collections::HashMap;

use rustc_hash::FxHashMap;

use super::label_index::{Domain, LabelIndex};
use crate::model::{NodeId, NodeSet, Per, QueueId, QueuePath, ReplicaSpread, Shape, SparseNodeSet};
use crate::policy::replica_spread::SpreadWeights;

/// How many of a set's tasks each node has. No count is 0.
type Counts = FxHashMap<NodeId, u32>;

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct Replicas {
    /// By the number of the set. Those of every leaf are counted, since a reload may have it spread them.
    sets: FxHashMap<u64, Counts>,
    spreading_leaves: HashMap<QueuePath, (QueueId, Per)>,
    /// By label. Each is built when a claim first needs it after the nodes have changed.
    topologies: HashMap<String, Topology>,
}

/// The nodes by the value of one label. Those that lack it are one more domain.
#[derive(Clone, Debug, Default)]
struct Topology {
    /// By node id, a position in `domains`.
    domain_of: Vec<Option<usize>>,
    domains: Vec<SparseNodeSet>,
}

impl Topology {
    fn new(label_index: &LabelIndex, label: &str) -> Self {
        let mut topology = Self::default();
        let mut positions: FxHashMap<Option<Domain>, usize> = FxHashMap::default();
        for node in label_index.nodes().iter() {
            let position = *positions.entry(label_index.domain(node, label)).or_insert_with(|| {
                topology.domains.push(SparseNodeSet::default());
                topology.domains.len() - 1
            });
            topology.domains[position].push(node);
            topology.domain_of.resize(node.index(), None);
            topology.domain_of.push(Some(position));
        }
        topology
    }

    /// `None` for a node that has left.
    fn domain_of(&self, node: NodeId) -> Option<usize> {
        *self.domain_of.get(node.index())?
    }
}

impl Replicas {
    pub(super) fn set_spread(&mut self, id: QueueId, leaf: QueuePath, spread: ReplicaSpread) {
        match spread {
            ReplicaSpread::Over(per) => self.spreading_leaves.insert(leaf, (id, per)),
            ReplicaSpread::Off => self.spreading_leaves.remove(&leaf),
        };
    }

    pub(super) fn forget_leaf(&mut self, id: QueueId, leaf: &QueuePath) {
        // A successor of the same path may have come first.
        if self.spreading_leaves.get(leaf).is_some_and(|&(known, _)| known == id) {
            self.spreading_leaves.remove(leaf);
        }
    }

    pub(super) fn forget_nodes(&mut self) {
        self.topologies.clear();
    }

    #[inline]
    pub(super) fn arrive(&mut self, shape: &Shape, node: NodeId) {
        if let Some(set) = &shape.replica_set {
            *self.sets.entry(set.number).or_default().entry(node).or_default() += 1;
        }
    }

    #[inline]
    pub(super) fn depart(&mut self, shape: &Shape, node: NodeId) {
        let Some(set) = &shape.replica_set else { return };
        let counts = self.sets.get_mut(&set.number).expect("the task was counted");
        let count = counts.get_mut(&node).expect("the task was counted");
        *count -= 1;
        if *count == 0 {
            counts.remove(&node);
        }
        if counts.is_empty() {
            self.sets.remove(&set.number);
        }
    }

    /// Whether tasks of the shape are spread as replicas.
    #[inline]
    pub fn spreads(&self, shape: &Shape) -> bool {
        self.spread_of(shape).is_some()
    }

    #[inline]
    fn spread_of(&self, shape: &Shape) -> Option<&Per> {
        self.spreading_leaves.get(&shape.replica_set.as_ref()?.leaf).map(|(_, per)| per)
    }

    #[inline]
    pub(super) fn cache_topology(&mut self, label_index: &LabelIndex, shape: &Shape) {
        if let Some(Per::Label(label)) = self.spread_of(shape)
            && !self.topologies.contains_key(label)
        {
            self.topologies.insert(label.clone(), Topology::new(label_index, label));
        }
    }

    /// `None` unless the shape is spread and some replica has a node. Its topology must be cached.
    #[inline]
    pub(super) fn crowding(&self, label_index: &LabelIndex, shape: &Shape) -> Option<Crowding<'_>> {
        let on_nodes = self.sets.get(&shape.replica_set.as_ref()?.number)?;
        let topology = match self.spread_of(shape)? {
            Per::Node => None,
            Per::Label(label) => Some(&self.topologies[label]),
        };
        let mut in_domains: FxHashMap<usize, u32> = FxHashMap::default();
        for (&node, &count) in on_nodes {
            if let Some(domain) = topology.and_then(|topology| topology.domain_of(node)) {
                *in_domains.entry(domain).or_default() += count;
            }
        }
        let domains = topology.map_or(0, |topology| topology.domains.len());
        let weights = SpreadWeights::new(label_index.domains_of(&Per::Node), domains);
        Some(Crowding { weights, topology, on_nodes, in_domains })
    }

    /// Whether it has counted just these tasks.
    pub fn agree_with<'a>(&self, tasks: impl Iterator<Item = (&'a Shape, NodeId)>) -> bool {
        let mut recounted = Self::default();
        for (shape, node) in tasks {
            recounted.arrive(shape, node);
        }
        recounted.sets == self.sets
    }
}

/// How crowded each node is for one more task of a replica set. The lowest is best.
pub(in crate::partition) struct Crowding<'a> {
    weights: SpreadWeights,
    topology: Option<&'a Topology>,
    on_nodes: &'a Counts,
    in_domains: FxHashMap<usize, u32>,
}

impl Crowding<'_> {
    pub fn of(&self, node: NodeId) -> u64 {
        self.with_count(node, self.on_nodes.get(&node).copied().unwrap_or(0))
    }

    fn with_count(&self, node: NodeId, on_node: u32) -> u64 {
        let domain = self.topology.and_then(|topology| topology.domain_of(node));
        let in_domain = domain.and_then(|domain| self.in_domains.get(&domain));
        self.weights.crowding(on_node, in_domain.copied().unwrap_or(0))
    }

    /// Those of some nodes that are less crowded than this one, if there are any.
    pub fn better_than(&self, node: NodeId, among: &NodeSet) -> Option<NodeSet> {
        let bound = Some(self.of(node)).filter(|&bound| bound > 0)?;
        let mut better = among.clone();
        for (&domain, &count) in &self.in_domains {
            if let Some(topology) = self.topology
                && self.weights.crowding(0, count) >= bound
            {
                better.subtract(&topology.domains[domain]);
            }
        }
        for (&other, &count) in self.on_nodes {
            if better.contains(other) && self.with_count(other, count) >= bound {
                better.set(other, false);
            }
        }
        (!better.is_empty()).then_some(better)
    }
}
