//! A compact request's levels, and the domains that nodes have at them.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::model::{NodeId, NodeSet, Per, Rule, Shape};
use crate::partition::state::{Ask, Assignment, Domain, DomainPath, NestedDomain, NodeCache};
use crate::policy::compact::Site;

/// The topology levels of the first kind of task in a request that has `compact`.
pub(in crate::partition) struct Levels<'a> {
    node_cache: &'a NodeCache,
    pub shape: &'a Arc<Shape>,
    /// How many of that kind the request has.
    pub tasks: u32,
    /// The narrowest first. The label of `within` is one too, since the gang must choose a value of it.
    all: Vec<&'a Per>,
    within: Option<usize>,
}

impl<'a> Levels<'a> {
    /// `None` if none of its tasks is compact.
    pub fn of(node_cache: &'a NodeCache, ask: &'a Ask) -> Option<Self> {
        let (shape, tasks) = ask.kinds.iter().find(|(shape, _)| shape.compact.is_some())?;
        let mut all: Vec<_> = shape.compact.as_deref()?.iter().collect();
        let domains = |per: &Per| node_cache.affinity_index().label_index().domains_of(per);
        let mut rules = shape.affinity_terms.iter().flat_map(|terms| &terms.rules);
        let within = rules.find_map(|rule| {
            let Rule::Within(per) = rule else { return None };
            Some(all.iter().position(|&level| level == per).unwrap_or_else(|| {
                let narrower =
                    all.iter().take_while(|level| domains(level) >= domains(per)).count();
                all.insert(narrower, per);
                narrower
            }))
        });
        Some(Self { node_cache, shape, tasks: *tasks, all, within })
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    /// Whether these are the levels that its tasks have asked for.
    pub fn are(&self, levels: &[Per]) -> bool {
        self.shape.compact.as_deref() == Some(levels)
    }

    pub fn is_wider_than_within(&self, level: usize) -> bool {
        self.within.is_some_and(|within| level > within)
    }

    pub fn site(&self, node: NodeId, capacity: u32, is_used: bool) -> Site<Domain> {
        Site { domains: self.path(node), capacity, is_used }
    }

    pub(super) fn to_vec(&self) -> Vec<Per> {
        self.all.iter().copied().cloned().collect()
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.node_cache.nodes().map(|node| node.id)
    }

    pub(super) fn path(&self, node: NodeId) -> DomainPath {
        path(self.node_cache, self.all.iter().copied(), node)
    }

    pub(super) fn domain_of(&self, node: NodeId, level: usize) -> NestedDomain {
        NestedDomain::of(node, &self.path(node), level)
    }

    /// The nodes of this one's domain at the level.
    pub(super) fn sharing(&self, node: NodeId, level: usize) -> Vec<NodeId> {
        sharing(self.node_cache, node, level, |id| self.path(id))
    }

    /// Whether a domain takes the sum of what its nodes have resources for, as far as it takes any.
    pub(super) fn are_additive(&self) -> bool {
        let mut rules = self.shape.affinity_terms.iter().flat_map(|terms| &terms.rules);
        let within = rules.position(|rule| matches!(rule, Rule::Within(_)));
        self.node_cache.affinity_index().constrains_only_by(self.shape, within)
    }

    /// For each level from the narrowest, the nodes that share a domain with one of these. Nothing if there are none.
    pub fn surroundings(&self, nodes: &NodeSet) -> impl Iterator<Item = Vec<NodeId>> {
        let label_index = self.node_cache.affinity_index().label_index();
        let around = move |&per: &&Per| {
            let own = |id| domain(self.node_cache, per, id).unwrap_or(Domain::Node(id));
            let domains: BTreeSet<_> = nodes.iter().map(own).collect();
            domains.into_iter().flat_map(|domain| label_index.members(domain)).collect::<Vec<_>>()
        };
        self.all.iter().map(around).filter(|nodes| !nodes.is_empty())
    }

    /// How many domains the assignments with these levels span together with `used`, at each level from the widest.
    pub fn spans(&self, assignments: &[Assignment], used: &NodeSet) -> Vec<usize> {
        let own = assignments.iter().filter(|one| one.shape.compact == self.shape.compact);
        let nodes = own.map(|one| one.node.id).chain(used.iter());
        let paths: Vec<_> = nodes.map(|id| (id, self.path(id))).collect();
        let at_level = |level: usize| {
            let domains = paths.iter().map(|(id, path)| NestedDomain::of(*id, path, level));
            domains.collect::<FxHashSet<_>>().len()
        };
        (0..self.count()).rev().map(at_level).collect()
    }
}

/// The nodes to which a task with these levels can move without leaving any of its domains.
pub(super) fn peers(node_cache: &NodeCache, levels: &[Per], node: NodeId) -> Vec<NodeId> {
    sharing(node_cache, node, 0, |id| path(node_cache, levels.iter(), id))
}

fn sharing(
    node_cache: &NodeCache,
    node: NodeId,
    level: usize,
    path: impl Fn(NodeId) -> DomainPath,
) -> Vec<NodeId> {
    let own = NestedDomain::of(node, &path(node), level);
    let NestedDomain::Labelled(labels) = &own else { return vec![node] };
    let label_index = node_cache.affinity_index().label_index();
    let members = labels[0].into_iter().flat_map(|domain| label_index.members(domain));
    members.filter(|&id| NestedDomain::of(id, &path(id), level) == own).collect()
}

fn path<'a>(
    node_cache: &NodeCache,
    levels: impl Iterator<Item = &'a Per>,
    node: NodeId,
) -> DomainPath {
    levels.map(|per| domain(node_cache, per, node)).collect()
}

fn domain(node_cache: &NodeCache, per: &Per, node: NodeId) -> Option<Domain> {
    match per {
        Per::Node => Some(Domain::Node(node)),
        Per::Label(key) => node_cache.affinity_index().label_index().domain(node, key),
    }
}
