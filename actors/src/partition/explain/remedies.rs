//! The smallest changes that would remove each blocker.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::blockers::{binding, obstacle};
use crate::model::{
    Blocker, Holder, Misfit, Node, NodeResources, Remedy, ResourceId, Resources, Selector, Shape,
    Time,
};
use crate::partition::checks::filter;
use crate::partition::checks::filter::Unfit;
use crate::partition::placement::gang;
use crate::partition::state::{Partition, RequestClass};
use crate::policy::Score;

pub(super) fn for_quota(blocker: &Blocker, class: &RequestClass, now: Time) -> Vec<Remedy> {
    match *blocker {
        Blocker::Max { ref limit, resource, asked, used, max } => {
            let headroom = max - used;
            let shrinks = class.ask.gang.is_none() && headroom > 0;
            let less = shrinks.then(|| Remedy::AskForLess(vec![(resource, headroom)]));
            let free = (asked <= max).then(|| Remedy::FreeQuota {
                limit: limit.clone(),
                resource,
                amount: asked - headroom,
            });
            let raise =
                Remedy::RaiseMax { limit: limit.clone(), resource, to: used.saturating_add(asked) };
            less.into_iter().chain(free).chain([raise]).collect()
        }
        Blocker::MaxApps { ref limit, running, max } => {
            let end = (max > 0)
                .then(|| Remedy::EndApps { limit: limit.clone(), apps: running - max + 1 });
            end.into_iter()
                .chain([Remedy::RaiseMaxApps { limit: limit.clone(), to: running + 1 }])
                .collect()
        }
        Blocker::QuotaHeld { ref holder, .. } => for_hold(holder, now).collect(),
        _ => Vec::new(),
    }
}

/// Where several blockers would each go with a smaller request, offers the one that removes them all.
pub(super) fn agree_on_less(remedies: &mut [Vec<Remedy>]) {
    let mut least = BTreeMap::new();
    for remedy in remedies.iter().flatten() {
        let Remedy::AskForLess(amounts) = remedy else { continue };
        for &(resource, amount) in amounts {
            least
                .entry(resource)
                .and_modify(|known: &mut i64| *known = amount.min(*known))
                .or_insert(amount);
        }
    }
    for remedy in remedies.iter_mut().flatten() {
        if let Remedy::AskForLess(amounts) = remedy {
            *amounts = least.clone().into_iter().collect();
        }
    }
}

fn for_hold(holder: &Holder, now: Time) -> impl Iterator<Item = Remedy> {
    let backfill = holder
        .start
        .filter(|&start| now < start)
        .map(|start| Remedy::LimitTime { at_most: start.since(now) });
    backfill.into_iter().chain([Remedy::EndHold { app: Arc::clone(&holder.app) }])
}

/// A node that lacks something, and how much of the task that is.
struct Shortfall<'a> {
    node: &'a Node,
    resources: NodeResources,
    lacking: Vec<ResourceId>,
    part: Score,
}

pub(super) fn remedies_for_nodes(
    state: &Partition,
    blocker: &Blocker,
    shape: &Shape,
    class: &RequestClass,
    now: Time,
) -> Vec<Remedy> {
    let (census, needed, fitting) = match blocker {
        Blocker::NoNodeFits(Some(census)) => (census, 1, 0),
        Blocker::GangDoesNotFit { needed, fitting, census, .. } => (census, *needed, *fitting),
        _ => return Vec::new(),
    };
    let mut remedies: Vec<_> =
        census.held.iter().flat_map(|(holder, _)| for_hold(holder, now)).collect();
    if class.ask.kinds.len() > 1 {
        // The kinds compete for what is free, so only capacity for them all is certain to do.
        let kinds = class.ask.kinds.iter().map(|(shape, count)| capacity_for(*count, shape));
        remedies.push(Remedy::AddCapacity(kinds.collect()));
        return remedies;
    }
    if class.ask.tasks == 1 {
        remedies.extend(remedies_on_one_node(state, shape, class, now));
    } else if (1..needed).contains(&fitting) {
        remedies.push(Remedy::LowerMin { to: fitting });
    }
    let tasks = needed.checked_sub(fitting).filter(|&missing| missing > 0).unwrap_or(needed);
    remedies.push(Remedy::AddCapacity(vec![capacity_for(tasks, shape)]));
    remedies
}

fn remedies_on_one_node(
    state: &Partition,
    shape: &Shape,
    class: &RequestClass,
    now: Time,
) -> impl Iterator<Item = Remedy> {
    let demand = &shape.demand;
    let (mut undrain, mut shortfalls) = (None, Vec::new());
    let (unheld, mut lift) = (gang::unheld_overlay(state, &binding(state, class, now)), None);
    for (node, mut resources) in unheld.scan() {
        let violation = filter::affinity(&state.node_cache, &unheld.affinity, shape, node.id).err();
        let eligible = filter::eligible(&state.node_cache, shape, node.id);
        if eligible.is_err() || violation.is_some() {
            let is_alone =
                matches!((eligible, violation), (Ok(()), _) | (Err(Unfit::Unselected), None));
            if lift.is_none() && is_alone && resources.fit(demand).is_ok() {
                lift = Some(Remedy::Lift(obstacle(shape, node, violation)));
            }
            continue;
        }
        if !resources.is_open() {
            resources.set_open(true);
            undrain = undrain.or_else(|| {
                resources.fit(demand).ok().map(|_| Remedy::Undrain { node: Arc::clone(&node.name) })
            });
            continue;
        }
        let lacking: Vec<_> =
            demand.amounts().map(|(r, _)| r).filter(|&r| resources.lacks(r, demand)).collect();
        let missing =
            |&r: &ResourceId| 1.0 - resources.largest_ask(r) as f64 / demand.resources()[r] as f64;
        let part = Score::new(lacking.iter().map(missing).fold(0.0, f64::max));
        shortfalls.push(Shortfall { node, resources, lacking, part });
    }
    let least = |usable: &dyn Fn(&Shortfall) -> bool| {
        shortfalls.iter().filter(|s| usable(s)).min_by_key(|s| s.part)
    };
    let less = least(&|s| s.lacking.iter().all(|&r| s.resources.largest_ask(r) > 0)).map(|s| {
        Remedy::AskForLess(s.lacking.iter().map(|&r| (r, s.resources.largest_ask(r))).collect())
    });
    let is_unheld =
        |s: &Shortfall| state.node_cache.resources(s.node.id).as_ref() == Some(&s.resources);
    let free = least(&|s| {
        matches!(
            filter::fit_ignoring_affinity(&state.node_cache, shape, s.node.id, &s.resources),
            Err(Unfit::Resources(Misfit::Short(_)))
        ) && is_unheld(s)
    })
    .map(|s| {
        let amounts = s.lacking.iter().map(|&r| {
            (r, demand.resources()[r] - s.resources.largest_ask(r) - s.resources.free()[r].min(0))
        });
        Remedy::FreeOnNode { node: Arc::clone(&s.node.name), amounts: amounts.collect() }
    });
    less.into_iter().chain(free).chain(undrain).chain(lift)
}

fn capacity_for(tasks: u32, shape: &Shape) -> (u32, Resources, Option<Selector>) {
    (tasks, *shape.demand.resources(), shape.require.as_ref().map(|require| require.value.clone()))
}
