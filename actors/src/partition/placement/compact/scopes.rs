//! The domains in which a compact request could wait or evict for nodes that are not free yet.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::levels::Levels;
use super::search::{in_tasks_of, with_capacity};
use crate::model::{NodeId, NodeSet};
use crate::partition::placement::overlay::ClusterOverlay;
use crate::partition::state::{Ask, Assignment, NestedDomain};
use crate::policy::compact::Topology;

/// Domains of one level that get a plan of their own.
const DOMAINS_PLANNED_MAX: usize = 16;

/// The nodes of one domain that could take the request.
pub(in crate::partition) struct Scope {
    nodes: Vec<NodeId>,
    /// So many of the first are in the fewest narrower domains that would do.
    chosen: usize,
}

impl Scope {
    /// A plan among the fewest narrower domains, or among all if rules keep the request from those.
    pub fn plan<T>(&self, plan_among: impl Fn(&[NodeId]) -> Option<T>) -> Option<T> {
        let (chosen, spare) = self.nodes.split_at(self.chosen);
        plan_among(chosen).or_else(|| (!spare.is_empty()).then(|| plan_among(&self.nodes))?)
    }
}

pub(in crate::partition) struct Scopes<'a, F> {
    levels: &'a Levels<'a>,
    used: &'a NodeSet,
    /// All the request's kinds, in tasks of the compact one.
    in_all: u64,
    /// The nodes that take tasks already, with how many, and then with 0 those of the plan to improve on.
    promising: Vec<(NodeId, u32)>,
    capacity: F,
    known: FxHashMap<NodeId, u32>,
}

impl<'a, F: Fn(NodeId) -> u32> Scopes<'a, F> {
    /// `plain` is a plan made on `overlay` without regard to compactness. `capacity` says how many compact tasks
    /// a node could come to take, and is asked only about the domains that are looked at.
    pub fn new(
        levels: &'a Levels<'a>,
        used: &'a NodeSet,
        overlay: &ClusterOverlay,
        ask: &Ask,
        plain: &[Assignment],
        capacity: F,
    ) -> Self {
        let free = with_capacity(overlay, [&**levels.shape]).into_iter();
        let mut promising: Vec<_> =
            free.map(|id| (id, overlay.copies_on(levels.shape, id))).collect();
        promising.retain(|&(_, copies)| copies > 0);
        promising.sort_unstable();
        promising.extend(plain.iter().map(|one| (one.node.id, 0)));
        let kinds = ask.kinds.iter().map(|(shape, count)| in_tasks_of(levels.shape, shape, *count));
        let in_all = kinds.fold(0, u64::saturating_add);
        Self { levels, used, in_all, promising, capacity, known: FxHashMap::default() }
    }

    /// The first few domains of the level that could take the request beside the gang's running tasks: those with
    /// most free, those of the plain plan, and then any. Past the widest level there is one, of all nodes.
    pub fn at(&mut self, level: usize) -> Vec<Scope> {
        let (levels, used) = (self.levels, self.used);
        let narrowest = self.most_promising(0).into_iter().map(|id| levels.domain_of(id, 0));
        let ranks: FxHashMap<_, _> = narrowest.zip(0..).collect();
        if level == levels.count() {
            return self.scope(level, levels.nodes().collect(), &ranks).into_iter().collect();
        }
        let (mut seen, mut fitting) = (NodeSet::default(), Vec::new());
        let starts = used.iter().chain(self.most_promising(level)).chain(levels.nodes());
        for id in starts.take(if used.is_empty() { usize::MAX } else { 1 }) {
            if fitting.len() == DOMAINS_PLANNED_MAX {
                break;
            }
            if seen.contains(id) {
                continue;
            }
            let nodes = levels.sharing(id, level);
            nodes.iter().for_each(|&node| seen.set(node, true));
            let capacity: u64 = nodes.iter().map(|&node| u64::from(self.capacity_of(node))).sum();
            if capacity >= levels.tasks.into() && used.iter().all(|node| seen.contains(node)) {
                fitting.push((capacity, nodes));
            }
        }
        // Of two equal plans the earlier wins, which should be the one with least to spare.
        fitting.sort_by_key(|&(capacity, _)| capacity);
        fitting.into_iter().filter_map(|(_, nodes)| self.scope(level, nodes, &ranks)).collect()
    }

    /// A node of each domain of the level that has a promising one, the domains with most free first.
    fn most_promising(&self, level: usize) -> Vec<NodeId> {
        let mut domains = FxHashMap::default();
        for (position, &(id, copies)) in self.promising.iter().enumerate() {
            let domain = domains.entry(self.levels.domain_of(id, level));
            domain.or_insert((0, position)).0 += u64::from(copies);
        }
        let mut domains: Vec<_> = domains.into_values().collect();
        domains.sort_unstable_by_key(|&(free, first)| (Reverse(free), first));
        domains.into_iter().map(|(_, first)| self.promising[first].0).collect()
    }

    fn capacity_of(&mut self, node: NodeId) -> u32 {
        *self.known.entry(node).or_insert_with(|| (self.capacity)(node))
    }

    /// Where several narrower topology domains could take as many tasks, the domain of the lowest rank is chosen.
    fn scope(
        &mut self,
        level: usize,
        mut nodes: Vec<NodeId>,
        ranks: &FxHashMap<NestedDomain, usize>,
    ) -> Option<Scope> {
        let (levels, used) = (self.levels, self.used);
        nodes.sort_by_cached_key(|&id| *ranks.get(&levels.domain_of(id, 0)).unwrap_or(&usize::MAX));
        let site = |&id: &NodeId| levels.site(id, self.capacity_of(id), used.contains(id));
        let sites: Vec<_> = nodes.iter().map(site).collect();
        let topology = Topology::new(&sites, levels.count(), |_, _, sum| sum);
        let enclosure = topology.enclosures(levels.tasks.into()).nth(level)?.pop()?;
        let filling = topology.fill(enclosure, self.in_all);
        let nodes = filling.sites.iter().map(|&at| nodes[at]).collect();
        Some(Scope { nodes, chosen: filling.chosen })
    }
}
