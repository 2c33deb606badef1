//! Finds compact assignments on an overlay, for claims, holds and plans to evict alike.
//!
//! The policy only orders the nodes. The usual search for a gang's nodes then fills them, so every rule holds.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::levels::Levels;
use crate::model::{AppId, NodeId, NodeSet, Per, ResourceId, Resources, Shape, ShapeId};
use crate::partition::placement::overlay::{Bounds, ClusterOverlay};
use crate::partition::state::{Accounting, Ask, Assignment, Free, Rounded};
use crate::policy::compact::Topology;

/// Domains of one level that have the capacity, and in which the search may fail before the next level is tried.
const DOMAINS_TRIED_MAX: usize = 32;

/// A node's capacity is checked against the rules up to this many tasks, or up to the gang's size.
const TASKS_CHECKED_MIN: u32 = 16;

/// What counts beside the request itself.
#[derive(Default)]
pub(in crate::partition) struct CompactSearch {
    /// The nodes of the gang's earlier tasks, each with the levels of that task.
    pub(super) placed: Vec<(Arc<[Per]>, NodeId)>,
    /// The nodes that a kind is kept to.
    pub(super) bounds: FxHashMap<ShapeId, Rc<NodeSet>>,
    /// Identical tasks that wait behind a request of one task.
    pub(super) waiting: u32,
}

impl CompactSearch {
    /// For a request of this app, whose gang may have tasks that run.
    pub fn beside(accounting: &Accounting, app: AppId) -> Self {
        let members = accounting.app(app).gang.iter().flat_map(|gang| &gang.members).copied();
        let open = accounting.open_gangs().get(app).into_iter().flat_map(|gang| gang.running());
        let tasks = members.chain(open).map(|id| &accounting.running()[id].allocation);
        let placed = tasks.filter_map(|task| Some((task.shape.compact.clone()?, task.node.id)));
        Self { placed: placed.collect(), ..Self::default() }
    }

    /// The nodes of the gang's earlier tasks that have these levels.
    pub fn used(&self, levels: &Levels) -> NodeSet {
        self.placed.iter().filter(|(own, _)| levels.are(own)).map(|&(_, node)| node).collect()
    }

    /// As [`CompactSearch::assign`], among all nodes. It reads only those with enough free, and only those near
    /// the gang's earlier tasks if they will do.
    pub fn assign_anywhere(
        &self,
        overlay: &ClusterOverlay,
        ask: &Ask,
        admits: impl Fn(NodeId) -> bool,
    ) -> Option<Vec<Assignment>> {
        let levels = Levels::of(overlay.node_cache, ask)?;
        let assign = |nodes: Vec<NodeId>| {
            let with_copies = |id| {
                let copies = ask.kinds.iter().map(|(shape, _)| overlay.copies_on(shape, id));
                Some((copies.filter(|&copies| copies > 0).min()?, id))
            };
            let mut nodes: Vec<_> =
                nodes.into_iter().filter(|&id| admits(id)).filter_map(with_copies).collect();
            nodes.sort_unstable();
            self.assign(overlay, ask, &nodes.into_iter().map(|(_, id)| id).collect::<Vec<_>>())
        };
        let used = self.used(&levels);
        levels.surroundings(&used).find_map(&assign).or_else(|| {
            let rounded = |(shape, _): &(Arc<Shape>, u32)| Rounded::down(shape.demand.resources());
            let (demands, mut nodes): (Vec<_>, _) =
                (ask.kinds.iter().map(rounded).collect(), Vec::new());
            let takes_one = |free: &Free| demands.iter().any(|one| one.fits_in(&free.amounts));
            overlay.visit_free(takes_one, |id| nodes.push(id));
            assign(nodes)
        })
    }

    /// Assignments in the order of [`Ask::members`], among these nodes, of which the earlier win a tie. `None` if no
    /// task is compact or the search fails, which does not show that the request does not fit.
    pub fn assign(
        &self,
        overlay: &ClusterOverlay,
        ask: &Ask,
        nodes: &[NodeId],
    ) -> Option<Vec<Assignment>> {
        ask.is_compact().then_some(())?;
        self.assign_by_levels(overlay, ask, nodes)
            .or_else(|| self.assign_together(overlay, ask, ask, nodes))
    }

    /// The kinds that have the same levels go together, and those with none take what is left. `None` if all have
    /// the same.
    fn assign_by_levels(
        &self,
        overlay: &ClusterOverlay,
        ask: &Ask,
        nodes: &[NodeId],
    ) -> Option<Vec<Assignment>> {
        let mut seen = FxHashSet::default();
        let all = ask.kinds.iter().map(|(shape, _)| &shape.compact);
        let mut distinct: Vec<_> = all.filter(|&levels| seen.insert(levels)).collect();
        (distinct.len() > 1).then_some(())?;
        if !ask.has_followers() {
            distinct.sort_by_key(|levels| levels.is_none());
        }
        let (mut overlay, mut assignments) = (overlay.clone(), Vec::new());
        for levels in distinct {
            let part = ask.part(|shape| shape.compact == *levels);
            let found = match levels {
                Some(_) => self.assign_together(&overlay, ask, &part, nodes),
                None => self.fill(&overlay, &part, nodes.iter().copied()),
            };
            for assignment in found? {
                overlay.book(&assignment);
                assignments.push(assignment);
            }
        }
        assignments
            .sort_by_key(|one| ask.kinds.iter().position(|(shape, _)| shape.id == one.shape.id));
        overlay.satisfies_affinity(assignments.iter()).then_some(assignments)
    }

    /// Domains are measured in tasks of the first compact kind, and chosen with the elastic tasks in mind.
    fn assign_together(
        &self,
        overlay: &ClusterOverlay,
        whole: &Ask,
        part: &Ask,
        nodes: &[NodeId],
    ) -> Option<Vec<Assignment>> {
        let levels = Levels::of(overlay.node_cache, part)?;
        let wanted = |shape: &Shape, count: u32| count + whole.elastic_of(shape) + self.waiting;
        let (lead, tasks) = (levels.shape, wanted(levels.shape, levels.tasks));
        let affinity = overlay.affinity.assuming_partners(part.kinds.len() > 1);
        let has_rules = overlay.node_cache.affinity_index().constrains(lead);
        let within_rules = |nodes: &mut dyn Iterator<Item = NodeId>, capacity: u64| {
            let checked = capacity.min(tasks.max(TASKS_CHECKED_MIN).into()) as u32;
            match has_rules.then(|| overlay.takes(affinity.clone(), lead, nodes, checked)) {
                Some(taken) if taken < checked => taken.into(),
                _ => capacity,
            }
        };
        let used = self.used(&levels);
        let given: NodeSet = nodes.iter().copied().collect();
        let nodes: Vec<_> =
            nodes.iter().copied().chain(used.iter().filter(|&id| !given.contains(id))).collect();
        let site = |&id: &NodeId| {
            let copies = if given.contains(id) { self.copies_on(overlay, lead, id) } else { 0 };
            let capacity = within_rules(&mut std::iter::once(id), copies.into());
            levels.site(id, capacity as u32, used.contains(id))
        };
        let sites: Vec<_> = nodes.iter().map(site).collect();
        let topology = Topology::new(&sites, levels.count(), |level, sites, sum| {
            if levels.is_wider_than_within(level) {
                return sum;
            }
            within_rules(&mut sites.iter().map(|&at| nodes[at]), sum)
        });
        let nodes_at = |sites: &[usize]| -> Vec<NodeId> {
            sites.iter().map(|&at| nodes[at]).filter(|&id| given.contains(id)).collect()
        };
        let in_all =
            part.kinds.iter().map(|(shape, n)| in_tasks_of(lead, shape, wanted(shape, *n)));
        let in_all = in_all.fold(0, u64::saturating_add);
        topology.enclosures(tasks.into()).find_map(|enclosures| {
            let likely = enclosures.into_iter().filter(|&enclosure| {
                part.kinds.len() == 1
                    || self.may_take_all(overlay, part, &nodes_at(topology.sites_in(enclosure)))
            });
            likely.take(DOMAINS_TRIED_MAX).find_map(|enclosure| {
                let order = nodes_at(&topology.fill(enclosure, in_all).sites);
                self.fill(overlay, part, order.into_iter())
            })
        })
    }

    fn copies_on(&self, overlay: &ClusterOverlay, shape: &Shape, id: NodeId) -> u32 {
        let is_in_bounds = self.bounds.get(&shape.id).is_none_or(|nodes| nodes.contains(id));
        if is_in_bounds { overlay.copies_on(shape, id) } else { 0 }
    }

    /// Whether the nodes take each kind alone, and have enough in total for them all.
    fn may_take_all(&self, overlay: &ClusterOverlay, ask: &Ask, nodes: &[NodeId]) -> bool {
        let all = nodes.iter().filter_map(|&id| overlay.resources(id));
        let free = all.fold(Resources::ZERO, |sum, one| sum.saturating_add(one.free()));
        ask.total.amounts().all(|(resource, amount)| amount <= free[resource])
            && ask.kinds.iter().all(|(shape, count)| {
                let copies = nodes.iter().map(|&id| u64::from(self.copies_on(overlay, shape, id)));
                copies.sum::<u64>() >= u64::from(*count)
            })
    }

    fn fill(
        &self,
        overlay: &ClusterOverlay,
        ask: &Ask,
        nodes: impl Iterator<Item = NodeId>,
    ) -> Option<Vec<Assignment>> {
        let members = ask.members().filter(|_| !self.bounds.is_empty());
        let bounds: Vec<Bounds> =
            members.map(|shape| self.bounds.get(&shape.id).cloned()).collect();
        overlay.assign_in_bounds(ask, nodes.filter_map(|id| overlay.node_cache.node(id)), &bounds)
    }
}

/// How many tasks of `unit` these come to, by the first of its main resources.
pub(in crate::partition) fn in_tasks_of(unit: &Shape, shape: &Shape, count: u32) -> u64 {
    let (unit, own) = (unit.demand.resources(), shape.demand.resources());
    let main = [ResourceId::GPU, ResourceId::CPU, ResourceId::MEMORY];
    let resource = main.into_iter().find(|&r| unit[r] > 0).unwrap_or(ResourceId::SLOTS);
    (own[resource] as u64).saturating_mul(count.into()).div_ceil(unit[resource] as u64)
}
