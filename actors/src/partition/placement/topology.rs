//! Chooses the topology domain for a group whose tasks must stay together. Its first task decides
//! for the rest.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::overlay::{Base, ClusterOverlay};
use super::{task, tiers};
use crate::model::{NodeId, Shape, ShapeId};
use crate::partition::state::{
    AppRequests, Ask, Assignment, Binding, CounterId, Domain, GroupKey, NodeCache, Occupancy,
    Partition,
};

/// Domains with some free resources that are weighed, once one is known that the group could fill in time.
const DOMAINS_WEIGHED_MAX: usize = 256;

/// The tasks that a group's first task chooses a domain for, itself included.
#[derive(Clone, Copy, Debug)]
pub(in crate::partition) struct Colocated {
    /// How many must start at once.
    pub least: u32,
    /// How many wait, or as many of those as the largest domain could take.
    pub most: u32,
    /// Where the group's earlier tasks ran.
    pub home: Option<Domain>,
}

pub(in crate::partition) type ColocatedByShape = FxHashMap<ShapeId, Colocated>;

/// How many of a group a domain takes. The highest is best, and the fields count in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct DomainFit {
    when_empty: u32,
    now: u32,
}

/// Whether the shape's tasks must share a domain, and none of them runs yet.
pub(in crate::partition) fn chooses_domain(node_cache: &NodeCache, shape: &Shape) -> bool {
    node_cache.unchosen_domain(shape).is_some()
}

/// The groups of a request that have yet to choose their domains. `requests` are its app's in its class.
pub(in crate::partition) fn colocated(
    node_cache: &NodeCache,
    ask: &Ask,
    requests: Option<&AppRequests>,
) -> ColocatedByShape {
    let single_tasks = requests.filter(|_| ask.gang.is_none());
    let choosing = ask.kinds.iter().filter(|(shape, _)| chooses_domain(node_cache, shape));
    let group = |(shape, least): &(Arc<Shape>, u32)| {
        let waiting = single_tasks.map(|tasks| u32::try_from(tasks.len()).unwrap_or(u32::MAX));
        let most = waiting.unwrap_or_else(|| least + ask.elastic_of(shape));
        let home =
            single_tasks.and_then(|tasks| node_cache.affinity_index().home(shape, tasks.app.id));
        (shape.id, Colocated { least: *least, most, home })
    };
    choosing.map(group).collect()
}

/// Spares each group the search for a domain larger than any that there is.
pub(super) fn cap(state: &mut Partition, ask: &Ask, groups: &mut ColocatedByShape) {
    for (shape, _) in &ask.kinds {
        let Some(group) = groups.get_mut(&shape.id).filter(|one| one.most > one.least) else {
            continue;
        };
        let survey =
            || ClusterOverlay::new(&state.node_cache, Base::Empty).most(shape, group.most, false);
        group.most =
            state.domain_cache.ceiling(GroupKey::of(shape, group.most), survey).max(group.least);
    }
}

/// As [`tiers::claim_open`], if the best node's domain can take the group. Otherwise the task goes
/// where most of the group fit: now if all do, and else once the nodes are empty. It takes a later
/// tier only if those that must start at once fit no earlier one.
pub(super) fn claim_choosing_domain(
    state: &mut Partition,
    shape: &Arc<Shape>,
    open: usize,
    group: Colocated,
    binding: &Binding,
) -> Option<Assignment> {
    let open_tiers = shape.preferring.as_ref().map_or(1, |one| one.tiers.count().min(open));
    let counter =
        state.node_cache.unchosen_domain(shape).filter(|_| group.most > 1 || group.home.is_some());
    let best = tiers::claim_open(state, shape, open, binding)?;
    let Some(counter) = counter else { return Some(best) };
    state.unbook(&best, Occupancy::Placed);
    let first = tiers::tier_of(&state.node_cache, shape, &best.node).unwrap_or(0);
    let at_home = group.home.and_then(|home| claim_in(state, shape, home, first + 1, binding));
    at_home.or_else(|| {
        let domain = (first..open_tiers).find_map(|tier| {
            let nodes =
                [best.node.id].into_iter().chain(tiers::in_tier(&state.node_cache, shape, tier));
            largest_domain(
                &ClusterOverlay::unheld(&state.node_cache, &state.holds.spares(binding)),
                shape.plain(),
                counter,
                nodes,
                group,
            )
        })?;
        claim_in(state, shape, domain, open_tiers, binding)
    })
}

fn largest_domain(
    unheld: &ClusterOverlay,
    shape: &Shape,
    counter: CounterId,
    nodes: impl Iterator<Item = NodeId>,
    group: Colocated,
) -> Option<Domain> {
    let empty = ClusterOverlay::new(unheld.node_cache, Base::Empty);
    let nodes = nodes.filter(|&node| unheld.copies_on(shape, node) > 0);
    let mut chosen: Option<(DomainFit, Domain)> = None;
    for (weighed, domain) in unheld.domains(counter, nodes).enumerate() {
        let takes = |overlay: &ClusterOverlay| {
            overlay.takes_in(&unheld.affinity, shape, domain, group.most)
        };
        let now = takes(unheld);
        if now >= group.least {
            let fit =
                DomainFit { when_empty: if now == group.most { now } else { takes(&empty) }, now };
            chosen = chosen.filter(|&(best, _)| best >= fit).or(Some((fit, domain)));
        }
        let will_do = chosen.is_some_and(|(fit, _)| fit.when_empty == group.most);
        if now == group.most || will_do && weighed >= DOMAINS_WEIGHED_MAX {
            break;
        }
    }
    chosen.map(|(_, domain)| domain)
}

/// Claims the domain's best node, in the earliest of the first `open` tiers that has one there.
fn claim_in(
    state: &mut Partition,
    shape: &Arc<Shape>,
    domain: Domain,
    open: usize,
    binding: &Binding,
) -> Option<Assignment> {
    let nodes = state.node_cache.affinity_index().label_index().members(domain).collect();
    claim_among(state, shape, nodes, open, binding)
}

/// As [`claim_in`], among these nodes.
pub(super) fn claim_among(
    state: &mut Partition,
    shape: &Arc<Shape>,
    nodes: Vec<NodeId>,
    open: usize,
    binding: &Binding,
) -> Option<Assignment> {
    let node_cache = &state.node_cache;
    let with_tier =
        |id| Some((tiers::tier_of(node_cache, shape, node_cache.node(id)?).unwrap_or(0), id));
    let members = nodes.into_iter().filter_map(with_tier);
    let mut nodes: Vec<_> = members.filter(|&(tier, _)| tier < open).collect();
    nodes.sort_unstable();
    nodes.chunk_by(|a, b| a.0 == b.0).find_map(|tier| {
        let nodes: Vec<_> = tier.iter().map(|&(_, id)| id).collect();
        task::claim_among(state, shape.plain(), &nodes, binding)
    })
}
