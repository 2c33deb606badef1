//! Finds compact assignments on an overlay, for claims, holds and plans to evict alike.
//!
//! The policy only orders the nodes. The usual search for a gang's nodes then fills them, so every rule holds.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::levels::Levels;
use crate::model::{AppId, NodeId, NodeSet, Per, ResourceId, Resources, Shape, ShapeId};
use crate::partition::placement::overlay::{Bounds, ClusterOverlay};
use crate::partition::placement::tiers;
use crate::partition::state::{AccountId, Accounting, Ask, Assignment, Free, NodeCache, Rounded};
use crate::policy::compact::Topology;

/// Domains of one level that have the capacity, and in which the search may fail before the next level is tried.
const DOMAINS_TRIED_MAX: usize = 32;

/// A node's capacity is checked against the rules up to this many tasks, or up to the gang's size.
const TASKS_CHECKED_MIN: u32 = 16;

/// What counts beside the request itself.
pub(in crate::partition) struct CompactSearch {
    /// The nodes of the gang's earlier tasks, each with the levels of that task.
    pub(super) placed: Vec<(Arc<[Per]>, NodeId)>,
    /// The nodes that a kind is kept to.
    bounds: FxHashMap<ShapeId, Rc<NodeSet>>,
    /// Identical tasks that wait behind a request of one task.
    pub(super) waiting: u32,
    /// What the app's maximums leave for the request, and for the tasks that would follow it.
    headroom: Resources,
}

impl CompactSearch {
    /// For a request of this app, whose gang may have tasks that run.
    pub fn beside(accounting: &Accounting, app: AppId) -> Self {
        let members = accounting.app(app).gang.iter().flat_map(|gang| &gang.members).copied();
        let open = accounting.open_gangs().get(app).into_iter().flat_map(|gang| gang.running());
        let tasks = members.chain(open).map(|id| &accounting.running()[id].allocation);
        let placed = tasks.filter_map(|task| Some((task.shape.compact.clone()?, task.node.id)));
        let (bounds, headroom) = (FxHashMap::default(), Resources::UNLIMITED);
        let search = Self { placed: placed.collect(), bounds, waiting: 0, headroom };
        search.under_quotas(accounting, app, |id, resource| {
            let account = &accounting.accounts()[id];
            account.used[resource] - account.leaving[resource]
        })
    }

    /// For a request that starts when the app's accounts have this use.
    pub fn under_quotas(
        mut self,
        accounting: &Accounting,
        app: AppId,
        used: impl Fn(AccountId, ResourceId) -> i64,
    ) -> Self {
        self.headroom = Resources::UNLIMITED;
        for (id, account) in accounting.accounts().of(accounting.app(app).chain) {
            for r in ResourceId::all() {
                self.headroom[r] = self.headroom[r].min(account.max[r].saturating_sub(used(id, r)));
            }
        }
        self
    }

    /// Keeps tasks to the tiers of their preferences that identical ones have reached with these assignments.
    /// Returns how many tiers that leaves open to each.
    pub fn keep_to_tiers(
        &mut self,
        node_cache: &NodeCache,
        shapes: &[&Shape],
        assignments: &[Assignment],
    ) -> Vec<usize> {
        let mut open: FxHashMap<ShapeId, (&Shape, usize)> = FxHashMap::default();
        for (&shape, assignment) in shapes.iter().zip(assignments) {
            let (_, most) = open.entry(shape.id).or_insert((shape, 1));
            let tier = tiers::tier_of(node_cache, shape, &assignment.node).unwrap_or(0);
            *most = (tier + 1).max(*most);
        }
        for &(shape, open) in open.values() {
            let Some(preferring) = shape.preferring.as_ref().filter(|it| open < it.tiers.count())
            else {
                continue;
            };
            let mut nodes: NodeSet =
                (0..open).flat_map(|tier| tiers::in_tier(node_cache, shape, tier)).collect();
            if let Some(others) = self.bounds.get(&preferring.plain.id) {
                nodes.intersect(others);
            }
            self.bounds.insert(preferring.plain.id, Rc::new(nodes));
        }
        shapes.iter().map(|shape| open[&shape.id].1).collect()
    }

    pub fn is_in_bounds(&self, shape: &Shape, id: NodeId) -> bool {
        self.bounds.get(&shape.id).is_none_or(|nodes| nodes.contains(id))
    }

    /// The nodes of the gang's earlier tasks that have these levels.
    pub fn used(&self, levels: &Levels) -> NodeSet {
        self.placed.iter().filter(|(own, _)| levels.are(own)).map(|&(_, node)| node).collect()
    }

    /// As [`CompactSearch::assign`], among all nodes. It reads only those near the gang's earlier tasks, or
    /// those of the tightest domain, if they will do. Otherwise it reads all that have enough free.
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
        let near = if used.is_empty() {
            self.assign_in_tightest(overlay, ask, &levels, assign)
        } else {
            levels.surroundings(&used).find_map(assign)
        };
        near.or_else(|| assign(with_capacity(overlay, ask.kinds.iter().map(|(shape, _)| &**shape))))
    }

    /// Tries the tightest domains of the narrowest level that has any, by the counts kept from earlier gangs.
    /// `None` also if more than free resources decides what a domain takes.
    fn assign_in_tightest(
        &self,
        overlay: &ClusterOverlay,
        ask: &Ask,
        levels: &Levels,
        assign: impl Fn(Vec<NodeId>) -> Option<Vec<Assignment>>,
    ) -> Option<Vec<Assignment>> {
        let (lead, node_cache) = (levels.shape, overlay.node_cache);
        let is_counted = levels.are_additive()
            && self.bounds.is_empty()
            && !ask.is_exclusive()
            && ask.kinds.iter().all(|(shape, _)| shape.compact == lead.compact);
        is_counted.then_some(())?;
        let mut differing = overlay.differing()?;
        differing.extend(node_cache.free().behind_on());
        if !overlay.windows.is_none() {
            differing.extend(node_cache.maintenance().nodes());
        }
        let mut domains = node_cache.free().domains();
        let counts = domains.counts(lead, levels.to_vec(), || with_capacity(overlay, [&**lead]));
        counts.refresh(differing, |id| overlay.copies_on(lead, id), |id| levels.path(id));
        let tasks = self.wanted(ask)[&lead.id].into();
        let level = (0..levels.count()).find(|&at| counts.fitting(at, tasks).next().is_some())?;
        (!levels.is_wider_than_within(level)).then_some(())?;
        counts.fitting(level, tasks).take(DOMAINS_TRIED_MAX).find_map(|nodes| {
            // The other kinds may fit nodes that take none of the first.
            assign(if ask.kinds.len() == 1 { nodes } else { levels.sharing(nodes[0], level) })
        })
    }

    /// For each kind, its tasks in the request and as many of those that would follow as the quotas allow.
    fn wanted(&self, ask: &Ask) -> FxHashMap<ShapeId, u32> {
        let mut left = self.headroom.saturating_sub(ask.total.resources());
        let with_later = |(shape, count): &(Arc<Shape>, u32)| {
            let allowed = shape.demand.amounts().map(|(r, amount)| left[r].max(0) / amount);
            let later = allowed.fold((ask.elastic_of(shape) + self.waiting).into(), i64::min);
            for (r, amount) in shape.demand.amounts() {
                left[r] -= later * amount;
            }
            (shape.id, count + later as u32)
        };
        ask.kinds.iter().map(with_later).collect()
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
        let wanted = self.wanted(whole);
        let (lead, tasks) = (levels.shape, wanted[&levels.shape.id]);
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
            part.kinds.iter().map(|(shape, _)| in_tasks_of(lead, shape, wanted[&shape.id]));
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
        if self.is_in_bounds(shape, id) { overlay.copies_on(shape, id) } else { 0 }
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

/// The nodes that have enough free for a task of one of these shapes, and perhaps others.
pub(in crate::partition) fn with_capacity<'a>(
    overlay: &ClusterOverlay,
    shapes: impl IntoIterator<Item = &'a Shape>,
) -> Vec<NodeId> {
    let rounded = |shape: &Shape| Rounded::down(shape.demand.resources());
    let (demands, mut nodes): (Vec<_>, _) = (shapes.into_iter().map(rounded).collect(), Vec::new());
    let takes_one = |free: &Free| demands.iter().any(|one| one.fits_in(&free.amounts));
    overlay.visit_free(takes_one, |id| nodes.push(id));
    nodes
}

/// How many tasks of `unit` these come to, by the first of its main resources.
pub(super) fn in_tasks_of(unit: &Shape, shape: &Shape, count: u32) -> u64 {
    let (unit, own) = (unit.demand.resources(), shape.demand.resources());
    let main = [ResourceId::GPU, ResourceId::CPU, ResourceId::MEMORY];
    let resource = main.into_iter().find(|&r| unit[r] > 0).unwrap_or(ResourceId::SLOTS);
    (own[resource] as u64).saturating_mul(count.into()).div_ceil(unit[resource] as u64)
}
