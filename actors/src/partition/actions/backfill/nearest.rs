//! Where to hold when no time limit says when resources will free: on the nodes that lack least.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{Misfit, Node, NodeId, NodeResources, ResourceId, Shape};
use crate::partition::checks::filter;
use crate::partition::checks::filter::Unfit;
use crate::partition::placement::overlay::ClusterOverlay;
use crate::partition::state::{Ask, Assignment, Domain, Free, NodeCache, Pins};
use crate::policy::Score;

/// Books the request in `now`, beyond what is free, such that it also fits `empty`. Both have the
/// assignments of the holds ahead booked. `waited_in_vain` counts the lapses in which a node never freed: a task
/// there may never end, so others are tried first.
pub(super) fn book_nearest<'a>(
    ask: &Ask,
    node_cache: &'a NodeCache,
    now: &mut ClusterOverlay<'a>,
    empty: &mut ClusterOverlay<'a>,
    waited_in_vain: &FxHashMap<NodeId, u32>,
) -> Option<Vec<Assignment>> {
    let domain_choices = empty.domain_choices(ask, node_cache.nodes().map(|node| node.id));
    // Tasks that must stay together go where least is missing for them.
    let mut assuming_partners = now.clone();
    assuming_partners.affinity = assuming_partners.affinity.assuming_partners(true);
    let lack = |pins: &Pins| {
        let (label_index, mut lack) = (node_cache.affinity_index().label_index(), 0.0);
        for &(_, domain) in pins {
            lack += ask
                .kinds
                .iter()
                .map(|kind| lack_in(&assuming_partners, node_cache, kind, domain))
                .sum::<f64>();
        }
        let members = pins.iter().flat_map(|&(_, domain)| label_index.members(domain));
        let waited_in_vain = members.filter_map(|node| waited_in_vain.get(&node).copied()).max();
        // With no pins it is a last resort, unless every domain has been waited for in vain.
        (waited_in_vain, pins.is_empty(), Score::new(lack))
    };
    now.affinity.pins = domain_choices.into_iter().min_by_key(lack)?;
    let nearest = book_each(ask, None, now, empty, waited_in_vain);
    nearest.map(|(assignments, _)| assignments).or_else(|| {
        // The nearest nodes for one kind of task have stranded another.
        let assignments = empty.assign(ask, node_cache.nodes())?;
        assignments.iter().for_each(|assignment| now.book(assignment));
        Some(assignments)
    })
}

/// Also returns what the assignments lack in all. Compact tasks keep to the `scope`, if there is one.
pub(super) fn book_each<'a>(
    ask: &Ask,
    scope: Option<&[NodeId]>,
    now: &mut ClusterOverlay<'a>,
    empty: &mut ClusterOverlay<'a>,
    waited_in_vain: &FxHashMap<NodeId, u32>,
) -> Option<(Vec<Assignment>, Score)> {
    let (node_cache, mut lacking) = (now.node_cache, 0.0);
    let mut assignments: Vec<(Assignment, Assignment)> = Vec::new();
    for (shape, count) in &ask.kinds {
        let distance = |now: &ClusterOverlay, node: &Node, resources: &NodeResources| {
            let lack = lack(now, shape, node, resources)?;
            let waited_in_vain = waited_in_vain.get(&node.id).filter(|_| lack > Score::FIRST);
            Some((waited_in_vain.copied(), lack, node.id))
        };
        let scope = scope.filter(|_| shape.compact.is_some());
        let few = match scope {
            Some(nodes) => {
                let each = |&id: &NodeId| distance(now, node_cache.node(id)?, &now.resources(id)?);
                nodes.iter().filter_map(each).collect()
            }
            None => nearest_few(now, shape, *count as usize, |node, resources| {
                distance(now, node, resources)
            }),
        };
        let mut furthest =
            few.last().copied().filter(|_| scope.is_none() && few.len() == *count as usize);
        let seen: FxHashSet<NodeId> = few.iter().map(|&(.., id)| id).collect();
        let mut nearest: BinaryHeap<_> = few.into_iter().map(Reverse).collect();
        let wanted = assignments.len() + *count as usize;
        while assignments.len() < wanted {
            // Some of the few have turned out to be of no use, so every other node counts too.
            if furthest
                .take_if(|furthest| nearest.peek().is_none_or(|next| next.0 > *furthest))
                .is_some()
            {
                let unseen = |node: &Node, resources: &_| {
                    distance(now, node, resources).filter(|_| !seen.contains(&node.id))
                };
                nearest.extend(now.weigh_all(unseen).into_iter().map(Reverse));
            }
            let Some(Reverse((_, lack, id))) = nearest.pop() else { break };
            let (node, resources) = (node_cache.node(id)?, now.resources(id)?);
            // The assignments so far may have closed the node to the rest.
            let allowed = filter::affinity(node_cache, &now.affinity, shape, id).is_ok();
            let when_empty = empty.resources(id)?.fit(&shape.demand).ok().filter(|_| allowed);
            let Some(when_empty) = when_empty else { continue };
            let devices = resources
                .fit(&shape.demand)
                .unwrap_or_else(|_| resources.nearest_fit(&shape.demand));
            let assignment =
                Assignment { node: Arc::clone(node), shape: Arc::clone(shape), devices };
            let proof = Assignment { devices: when_empty, ..assignment.clone() };
            now.book(&assignment);
            empty.book(&proof);
            assignments.push((assignment, proof));
            lacking += lack.value();
            nearest.extend(distance(now, node, &now.resources(id)?).map(Reverse));
        }
    }
    if assignments.len() == ask.tasks as usize {
        let assignments = assignments.into_iter().map(|(assignment, _)| assignment);
        return Some((assignments.collect(), Score::new(lacking)));
    }
    for (assignment, proof) in &assignments {
        now.unbook(assignment);
        empty.unbook(proof);
    }
    None
}

/// How often a node has been waited for in vain, and what it lacks. The lowest is nearest.
type Distance = (Option<u32>, Score, NodeId);

/// The `count` nearest nodes in order, found without a look at most of the others.
fn nearest_few(
    overlay: &ClusterOverlay,
    shape: &Shape,
    count: usize,
    distance: impl Fn(&Node, &NodeResources) -> Option<Distance>,
) -> Vec<Distance> {
    let found: RefCell<BinaryHeap<Distance>> = RefCell::default();
    let could_be_nearer = |free: &Free| {
        let least = missing(shape, |resource| free.amounts.get(resource));
        let found = found.borrow();
        found.len() < count || found.peek() > Some(&(None, least, free.lowest_id))
    };
    overlay.visit_free(could_be_nearer, |id| {
        let node = overlay
            .node_cache
            .node(id)
            .filter(|_| filter::eligible(overlay.node_cache, shape, id).is_ok());
        let mut found = found.borrow_mut();
        found.extend(node.and_then(|node| distance(node, &overlay.resources(id)?)));
        if found.len() > count {
            found.pop();
        }
    });
    found.into_inner().into_sorted_vec()
}

/// The parts of the task that are missing, summed over its resources.
fn missing(shape: &Shape, available: impl Fn(ResourceId) -> i64) -> Score {
    let part =
        |(resource, amount): (_, i64)| (amount - available(resource)).max(0) as f64 / amount as f64;
    Score::new(shape.demand.amounts().map(part).sum())
}

/// What tasks of one kind lack in a domain, if each node comes closer to taking one more of them.
fn lack_in(
    overlay: &ClusterOverlay,
    node_cache: &NodeCache,
    (shape, count): &(Arc<Shape>, u32),
    domain: Domain,
) -> f64 {
    let unplaced = (count - overlay.takes_in(&overlay.affinity, shape, domain, *count)) as usize;
    let for_one_more = |id| {
        let mut resources = overlay.resources(id)?;
        for _ in 0..overlay.copies_on(shape, id).min(*count) {
            resources.take(&shape.demand, &resources.fit(&shape.demand).ok()?);
        }
        lack(overlay, shape, node_cache.node(id)?, &resources).filter(|&lack| lack > Score::FIRST)
    };
    let mut lacks: Vec<_> = node_cache
        .affinity_index()
        .label_index()
        .members(domain)
        .filter_map(for_one_more)
        .collect();
    lacks.sort_unstable();
    let whole = std::iter::repeat(shape.demand.amounts().count() as f64);
    lacks.into_iter().map(|lack| lack.value()).chain(whole).take(unplaced).sum()
}

/// What the node is [`missing`]. `None` if waiting is no use.
fn lack(
    overlay: &ClusterOverlay,
    shape: &Shape,
    node: &Node,
    resources: &NodeResources,
) -> Option<Score> {
    match overlay.fit(shape, node, resources) {
        Ok(_) => Some(Score::FIRST),
        Err(Unfit::Resources(Misfit::Short(_))) => {
            Some(missing(shape, |resource| resources.available_to(resource, &shape.demand)))
        }
        Err(_) => None,
    }
}
