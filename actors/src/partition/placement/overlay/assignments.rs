//! Finds assignments on an overlay for a whole request.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::ClusterOverlay;
use crate::model::{Devices, Node, NodeId, NodeResources, NodeSet, Shape};
use crate::partition::checks::filter;
use crate::partition::state::{AffinityOverlay, Ask, Assignment, Domain, NodeCache, Occupancy};
use crate::policy::gang_search;
use crate::policy::gang_search::GangProblem;

/// The nodes that one member is kept to, if any. Identical members share theirs.
pub(in crate::partition) type Bounds = Option<Rc<NodeSet>>;

impl<'a> ClusterOverlay<'a> {
    /// Whether the request fits at all.
    pub fn can_fit(&self, ask: &Ask) -> bool {
        let is_mixed = ask.kinds.len() > 1;
        ask.kinds.iter().all(|(shape, needed)| self.most(shape, *needed, is_mixed) == *needed)
            && (!is_mixed || self.assign(ask, self.node_cache.nodes()).is_some())
    }

    /// How many tasks of the shape fit together, up to `limit`. If `assumes_partners`, the tasks that they
    /// must be near are taken to come with them.
    pub fn most(&self, shape: &Shape, limit: u32, assumes_partners: bool) -> u32 {
        let affinity = self.affinity.assuming_partners(assumes_partners);
        let all = || self.node_cache.nodes().map(|node| node.id);
        let Some(counter) = affinity.unchosen_domain(self.node_cache.affinity_index(), shape)
        else {
            return self.takes(affinity, shape, all(), limit);
        };
        let mut most = 0;
        self.domains(counter, all()).any(|domain| {
            most = most.max(self.takes_in(&affinity, shape, domain, limit));
            most == limit
        });
        most
    }

    pub fn takes_in(
        &self,
        affinity: &AffinityOverlay,
        shape: &Shape,
        domain: Domain,
        limit: u32,
    ) -> u32 {
        self.takes(
            affinity.clone(),
            shape,
            self.node_cache.affinity_index().label_index().members(domain),
            limit,
        )
    }

    /// How many tasks of the shape these nodes take together, up to `limit`.
    pub fn takes(
        &self,
        mut affinity: AffinityOverlay,
        shape: &Shape,
        mut nodes: impl Iterator<Item = NodeId>,
        limit: u32,
    ) -> u32 {
        let (affinity_index, mut taken) = (self.node_cache.affinity_index(), 0);
        while taken < limit
            && let Some(id) = nodes.next()
        {
            let copies = self.copies_on(shape, id).min(limit - taken);
            if !affinity_index.constrains(shape) {
                taken += copies;
                continue;
            }
            let enter = |_: &u32| {
                let allowed = filter::affinity(self.node_cache, &affinity, shape, id).is_ok();
                allowed
                    .then(|| affinity.add(affinity_index, shape, id, Occupancy::Placed, 1))
                    .is_some()
            };
            taken += (0..copies).take_while(enter).count() as u32;
        }
        taken
    }

    pub fn copies_on(&self, shape: &Shape, id: NodeId) -> u32 {
        // The filter comes first, since it is cheaper than reading the node.
        let eligible = filter::eligible(self.node_cache, shape, id).ok();
        eligible
            .and_then(|()| self.resources(id))
            .map_or(0, |resources| resources.copies(&shape.demand))
    }

    /// Assignments for the whole request on the earliest of these nodes that do. Nothing is booked.
    pub fn assign(
        &self,
        ask: &Ask,
        nodes: impl Iterator<Item = &'a Arc<Node>>,
    ) -> Option<Vec<Assignment>> {
        self.assign_in_bounds(ask, nodes, &[])
    }

    /// As [`ClusterOverlay::assign`], with no bounds or with those of each of [`Ask::members`].
    pub fn assign_in_bounds(
        &self,
        ask: &Ask,
        nodes: impl Iterator<Item = &'a Arc<Node>>,
        bounds: &[Bounds],
    ) -> Option<Vec<Assignment>> {
        let node_cache = self.node_cache;
        let mut preferred = NodeSet::default();
        bounds.iter().flatten().for_each(|nodes| preferred.unite(nodes));
        let roams = bounds.is_empty() || bounds.iter().any(Option::is_none);
        let useful = |(node, resources): &(&Arc<Node>, NodeResources)| {
            ask.kinds
                .iter()
                .any(|(shape, _)| filter::copies(node_cache, shape, node.id, resources) > 0)
        };
        let nodes = nodes.filter(|node| roams || preferred.contains(node.id));
        let candidates =
            nodes.filter_map(|node| Some((node, self.resources(node.id)?))).filter(useful);
        // Without rules each of these takes one task at least, so there is no need to look further.
        let simple = matches!(&ask.kinds[..], [(shape, _)] if !node_cache.affinity_index().constrains(shape));
        let enough = if simple && bounds.is_empty() { ask.tasks as usize } else { usize::MAX };
        let nodes: Vec<_> = candidates.take(enough).collect();
        let mut ids: Vec<_> = nodes.iter().map(|(node, _)| node.id).collect();
        let positions: FxHashMap<NodeId, usize> = ids.iter().copied().zip(0..).collect();
        ids.sort_by_key(|&id| !preferred.contains(id));
        let (members, affinity) = (ask.members().collect(), self.affinity.clone());
        let mut search =
            GangSearch { node_cache, members, bounds, nodes, in_reach: Vec::new(), affinity };
        let assignments =
            self.domain_choices(ask, ids.iter().copied()).into_iter().find_map(|pins| {
                search.affinity.pins = pins;
                search.in_reach = search.reach(ask, &positions);
                gang_search::assign(search.members.len(), search.in_reach.len(), &mut search)
            })?;
        let assignment = |((node, devices), shape): ((usize, _), &Arc<_>)| Assignment {
            node: Arc::clone(search.nodes[search.in_reach[node]].0),
            shape: Arc::clone(shape),
            devices,
        };
        Some(assignments.into_iter().zip(search.members.iter().copied()).map(assignment).collect())
    }
}

struct GangSearch<'a> {
    node_cache: &'a NodeCache,
    members: Vec<&'a Arc<Shape>>,
    bounds: &'a [Bounds],
    nodes: Vec<(&'a Arc<Node>, NodeResources)>,
    /// The positions of the nodes that the pins leave. The search numbers these.
    in_reach: Vec<usize>,
    affinity: AffinityOverlay,
}

impl GangSearch<'_> {
    fn reach(&self, ask: &Ask, positions: &FxHashMap<NodeId, usize>) -> Vec<usize> {
        let affinity_index = self.node_cache.affinity_index();
        let domains =
            ask.kinds.iter().map(|(shape, _)| self.affinity.confinement(affinity_index, shape));
        let Some(domains) = domains.collect::<Option<Vec<_>>>() else {
            return (0..self.nodes.len()).collect();
        };
        let inside =
            domains.into_iter().flat_map(|domain| affinity_index.label_index().members(domain));
        let mut reach: Vec<_> = inside.filter_map(|id| positions.get(&id).copied()).collect();
        reach.sort_unstable();
        reach.dedup();
        reach
    }

    fn bounds_of(&self, member: usize) -> Option<&Rc<NodeSet>> {
        self.bounds.get(member)?.as_ref()
    }
}

impl GangProblem for GangSearch<'_> {
    fn are_alike(&self, a: usize, b: usize) -> bool {
        self.members[a].id == self.members[b].id
            && self.bounds_of(a).map(Rc::as_ptr) == self.bounds_of(b).map(Rc::as_ptr)
    }

    fn keep_order(&self, a: usize, b: usize) -> bool {
        let (affinity_index, a, b) =
            (self.node_cache.affinity_index(), self.members[a], self.members[b]);
        a.id != b.id && (affinity_index.attracts(a, b) || affinity_index.attracts(b, a))
    }

    fn take(&mut self, member: usize, node: usize) -> Option<Devices> {
        let (shape, node) = (self.members[member], self.in_reach[node]);
        self.bounds_of(member)
            .is_none_or(|set| set.contains(self.nodes[node].0.id))
            .then_some(())?;
        let (node, resources) = &mut self.nodes[node];
        resources.covers(&shape.demand).then_some(())?;
        let devices =
            filter::fit(self.node_cache, &self.affinity, shape, node.id, resources).ok()?;
        resources.take(&shape.demand, &devices);
        self.affinity.add(self.node_cache.affinity_index(), shape, node.id, Occupancy::Placed, 1);
        Some(devices)
    }

    fn give(&mut self, member: usize, node: usize, devices: &Devices) {
        let (shape, (node, resources)) =
            (self.members[member], &mut self.nodes[self.in_reach[node]]);
        resources.give(&shape.demand, devices);
        self.affinity.add(self.node_cache.affinity_index(), shape, node.id, Occupancy::Placed, -1);
    }
}
