//! How many tasks of a kind each topology domain could take, kept from one compact gang to the next.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::label_index::Domain;
use crate::model::{Demand, NodeId, Per, Program, Shape};

/// Past this many kinds of task, the one that was used longest ago is forgotten.
const KINDS_KEPT_MAX: usize = 32;

/// Changes for each node that may pass without a compact gang before all counts are forgotten.
const CHANGES_PER_NODE_MAX: usize = 16;

/// A node's domain at each level, the narrowest first. `None` where it lacks the label.
pub(in crate::partition) type DomainPath = SmallVec<[Option<Domain>; 3]>;

/// Tells a domain from the others of its level. Domains nest, and where a label is lacking the node or
/// the narrower domain is a domain by itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in crate::partition) enum NestedDomain {
    Node(NodeId),
    /// The path from its widest label at or below the level.
    Labelled(DomainPath),
}

impl NestedDomain {
    pub fn of(node: NodeId, path: &DomainPath, level: usize) -> Self {
        let labelled = path[..=level].iter().rposition(Option::is_some);
        labelled.map_or(Self::Node(node), |at| Self::Labelled(path[at..].into()))
    }
}

/// All that decides how many tasks a node takes, whichever others run there, and the levels.
#[derive(Clone, Debug, PartialEq)]
struct Kind {
    demand: Demand,
    has_command: bool,
    program: Option<Arc<Program>>,
    require: Option<u64>,
    levels: Vec<Per>,
}

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct FreeDomains {
    /// The most recently used last.
    kinds: Vec<(Kind, DomainCounts)>,
    /// The nodes that have changed since any kind was last used.
    changes: Vec<NodeId>,
}

impl FreeDomains {
    #[inline]
    pub(super) fn note_changes(&mut self, changed: &[NodeId], nodes: usize) {
        if !self.kinds.is_empty() {
            self.changes.extend(changed);
            if self.changes.len() > CHANGES_PER_NODE_MAX * nodes {
                *self = Self::default();
            }
        }
    }

    /// If the counts are new, `with_capacity` lists the nodes that may take a task, which start as stale.
    pub fn counts(
        &mut self,
        shape: &Shape,
        levels: Vec<Per>,
        with_capacity: impl FnOnce() -> Vec<NodeId>,
    ) -> &mut DomainCounts {
        for (_, counts) in &mut self.kinds {
            counts.stale.extend(&self.changes);
        }
        self.changes.clear();
        let kind = Kind {
            demand: shape.demand.clone(),
            has_command: shape.has_command,
            program: shape.program.clone(),
            require: shape.require.as_ref().map(|require| require.number),
            levels,
        };
        let counts = match self.kinds.iter().position(|(known, _)| *known == kind) {
            Some(position) => self.kinds.remove(position).1,
            None => DomainCounts {
                nodes: FxHashMap::default(),
                levels: vec![Level::default(); kind.levels.len()],
                stale: with_capacity().into_iter().collect(),
            },
        };
        if self.kinds.len() == KINDS_KEPT_MAX {
            self.kinds.remove(0);
        }
        self.kinds.push((kind, counts));
        &mut self.kinds.last_mut().expect("it was just added").1
    }
}

/// How many tasks a node takes, and the node.
type Member = (u32, NodeId);

#[derive(Clone, Debug)]
pub(in crate::partition) struct DomainCounts {
    /// The nodes that take a task, with how many.
    nodes: FxHashMap<NodeId, (u32, DomainPath)>,
    levels: Vec<Level>,
    stale: FxHashSet<NodeId>,
}

#[derive(Clone, Debug, Default)]
struct Level {
    domains: FxHashMap<NestedDomain, (u64, BTreeSet<Member>)>,
    /// Whether a domain lacks the label, its capacity, and its first member.
    by_tightness: BTreeSet<(bool, u64, Member)>,
}

impl DomainCounts {
    /// Counts the stale nodes again, and those that are `differing` for this search only.
    pub fn refresh(
        &mut self,
        differing: FxHashSet<NodeId>,
        copies: impl Fn(NodeId) -> u32,
        path: impl Fn(NodeId) -> DomainPath,
    ) {
        let mut nodes = std::mem::take(&mut self.stale);
        nodes.extend(&differing);
        self.stale = differing;
        for node in nodes {
            let copies = copies(node);
            let new = (copies > 0).then(|| (copies, path(node)));
            if self.nodes.get(&node) == new.as_ref() {
                continue;
            }
            if let Some((copies, path)) = self.nodes.remove(&node) {
                self.toggle((copies, node), &path);
            }
            if let Some((copies, path)) = new {
                self.toggle((copies, node), &path);
                self.nodes.insert(node, (copies, path));
            }
        }
    }

    /// Adds the member to its domains, or removes it if they have it.
    fn toggle(&mut self, member @ (copies, node): Member, path: &DomainPath) {
        for (level, Level { domains, by_tightness }) in self.levels.iter_mut().enumerate() {
            let (domain, is_unlabelled) =
                (NestedDomain::of(node, path, level), path[level].is_none());
            let (mut capacity, mut members) = domains.remove(&domain).unwrap_or_default();
            if let Some(&first) = members.first() {
                by_tightness.remove(&(is_unlabelled, capacity, first));
            }
            if members.remove(&member) {
                capacity -= u64::from(copies);
            } else {
                members.insert(member);
                capacity += u64::from(copies);
            }
            if let Some(&first) = members.first() {
                by_tightness.insert((is_unlabelled, capacity, first));
                domains.insert(domain, (capacity, members));
            }
        }
    }

    /// The nodes of each domain that takes so many tasks. Labelled domains come first, and then those with least to spare.
    pub fn fitting(&self, level: usize, tasks: u64) -> impl Iterator<Item = Vec<NodeId>> {
        let Level { domains, by_tightness } = &self.levels[level];
        let fitting = [false, true].into_iter().flat_map(move |is_unlabelled| {
            let rest = by_tightness.range((is_unlabelled, tasks, (0, NodeId(0)))..);
            rest.take_while(move |domain| domain.0 == is_unlabelled)
        });
        fitting.map(move |&(.., (_, first))| {
            let (_, members) = &domains[&NestedDomain::of(first, &self.nodes[&first].1, level)];
            members.iter().map(|&(_, node)| node).collect()
        })
    }
}
