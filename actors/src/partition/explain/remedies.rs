//! The smallest changes that would remove each blocker.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::budget::{Budget, Pass};
use super::census::obstacle;
use super::quotas::binding;
use crate::model::{
    Blocker, Holder, Misfit, Node, NodeId, Remedy, ResourceId, ResourceSet, Resources, Selector,
    Shape, Time,
};
use crate::partition::checks::filter;
use crate::partition::checks::filter::Unfit;
use crate::partition::placement::gang;
use crate::partition::placement::overlay::ClusterOverlay;
use crate::partition::state::{AffinityOverlay, Partition, RequestClass};
use crate::policy::Score;

/// The most obstacles that one explanation offers to lift.
const LIFTS_MAX: usize = 3;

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
        Blocker::Budget { ref limit, balance, needed } => {
            let (resource, left) = (balance.resource, balance.left());
            let renewal = Remedy::AwaitRenewal { limit: limit.clone(), at: balance.renews_at };
            let amount = class.ask.total.resources()[resource] as f64;
            let seconds = Some((left / amount) as u64).filter(|&seconds| seconds > 0);
            let shorter =
                seconds.map(|seconds| Remedy::LimitTime { at_most: Duration::from_secs(seconds) });
            // Without a time limit, an hour's worth.
            let to = balance.budget - left + needed.unwrap_or(amount * 3600.0);
            let raise = Remedy::RaiseBudget { limit: limit.clone(), resource, to };
            balance
                .could_cover(needed)
                .then_some(renewal)
                .into_iter()
                .chain(shorter)
                .chain([raise])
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

pub(super) fn remedies_for_nodes(
    blocker: &Blocker,
    shape: &Shape,
    class: &RequestClass,
    on_one_node: &RemediesOnOneNode,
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
        remedies.extend(on_one_node.found());
    } else if (1..needed).contains(&fitting) {
        remedies.push(Remedy::LowerMin { to: fitting });
    }
    let tasks = needed.checked_sub(fitting).filter(|&missing| missing > 0).unwrap_or(needed);
    remedies.push(Remedy::AddCapacity(vec![capacity_for(tasks, shape)]));
    remedies
}

/// A search for the changes that would let a request of one task start on some node.
#[derive(Debug, Default)]
pub(super) struct RemediesOnOneNode {
    pass: Pass,
    /// These two are for the node that lacks the smallest part of the task, which comes with each.
    less: Option<(Score, Remedy)>,
    free: Option<(Score, Remedy)>,
    undrain: Option<Remedy>,
    /// Of the nodes that only maintenance bars: the one that takes the task soonest, and when.
    after_maintenance: Option<(Time, Arc<str>)>,
    /// The longest that a task could run on one of them if it started now.
    before_maintenance: Duration,
    lifts: Vec<Remedy>,
}

impl RemediesOnOneNode {
    pub fn resume(
        &mut self,
        state: &Partition,
        shape: &Shape,
        class: &RequestClass,
        now: Time,
        budget: &mut Budget,
    ) -> Poll<()> {
        if class.ask.tasks != 1 || self.pass.is_done() {
            return Poll::Ready(());
        }
        let unheld = gang::unheld_overlay(state, &binding(state, class, now));
        let mut pass = std::mem::take(&mut self.pass);
        let poll = pass.resume(state.node_cache.size(), budget, |id, _| {
            if unheld.bars(NodeId(id)) {
                self.consider_barred(state, shape, class, NodeId(id), now);
            } else {
                self.consider(&unheld, shape, NodeId(id));
            }
        });
        self.pass = pass;
        poll
    }

    fn consider_barred(
        &mut self,
        state: &Partition,
        shape: &Shape,
        class: &RequestClass,
        id: NodeId,
        now: Time,
    ) {
        let (node_cache, maintenance) = (&state.node_cache, state.node_cache.maintenance());
        let Some((node, resources)) = node_cache.node(id).zip(node_cache.resources(id)) else {
            return;
        };
        if filter::fit(node_cache, &AffinityOverlay::default(), shape, id, &resources).is_err() {
            return;
        }
        let start = maintenance.first_start_on(id, now, class.terms.time_limit);
        if self.after_maintenance.as_ref().is_none_or(|(soonest, _)| start < *soonest) {
            self.after_maintenance = Some((start, Arc::clone(&node.name)));
        }
        let seconds =
            maintenance.next_window(id, now).map_or(0, |window| window.start.since(now).as_secs());
        self.before_maintenance = self.before_maintenance.max(Duration::from_secs(seconds));
    }

    fn consider(&mut self, unheld: &ClusterOverlay, shape: &Shape, id: NodeId) {
        let (node_cache, demand) = (unheld.node_cache, &shape.demand);
        let Some((node, mut resources)) = node_cache.node(id).zip(unheld.resources(id)) else {
            return;
        };
        let violation = filter::affinity(node_cache, &unheld.affinity, shape, id).err();
        let eligible = filter::eligible(node_cache, shape, id);
        if eligible.is_err() || violation.is_some() {
            let is_alone = || match (eligible, violation, &shape.require) {
                (Ok(()), ..) => true,
                (Err(Unfit::Unselected), None, Some(require)) => {
                    failures(&require.value, node) == 1
                }
                _ => false,
            };
            if self.lifts.len() < LIFTS_MAX && resources.fit(demand).is_ok() && is_alone() {
                let lift = Remedy::Lift(obstacle(shape, node, violation));
                if !self.lifts.contains(&lift) {
                    self.lifts.push(lift);
                }
            }
            return;
        }
        if !resources.is_open() {
            resources.set_open(true);
            if self.undrain.is_none() && resources.fit(demand).is_ok() {
                self.undrain = Some(Remedy::Undrain { node: Arc::clone(&node.name) });
            }
            return;
        }
        // No smaller request fits beside an exclusive task, and none of its node frees in part.
        if resources.has_exclusive_task() {
            return;
        }
        let lacking: ResourceSet =
            demand.amounts().map(|(r, _)| r).filter(|&r| resources.lacks(r, demand)).collect();
        let missing = |r: ResourceId| {
            1.0 - resources.available_to(r, demand) as f64 / demand.resources()[r] as f64
        };
        let part = Score::new(lacking.iter().map(missing).fold(0.0, f64::max));
        let beats = |best: &Option<(Score, Remedy)>| best.as_ref().is_none_or(|best| part < best.0);
        if beats(&self.less) && lacking.iter().all(|r| resources.available_to(r, demand) > 0) {
            let amounts = lacking.iter().map(|r| (r, resources.available_to(r, demand))).collect();
            self.less = Some((part, Remedy::AskForLess(amounts)));
        }
        if beats(&self.free)
            && matches!(resources.fit(demand), Err(Misfit::Short(_)))
            && node_cache.resources(id).as_ref() == Some(&resources)
        {
            let short = |r| {
                (
                    r,
                    demand.resources()[r]
                        - resources.available_to(r, demand)
                        - resources.free()[r].min(0),
                )
            };
            let (node, amounts) = (Arc::clone(&node.name), lacking.iter().map(short).collect());
            self.free = Some((part, Remedy::FreeOnNode { node, amounts }));
        }
    }

    fn found(&self) -> impl Iterator<Item = Remedy> {
        let nearest = self.less.iter().chain(&self.free).map(|(_, remedy)| remedy);
        let at_most = self.before_maintenance;
        let shorter = (!at_most.is_zero()).then_some(Remedy::LimitTime { at_most });
        let later = self
            .after_maintenance
            .clone()
            .map(|(until, node)| Remedy::AwaitMaintenance { node, until });
        shorter
            .into_iter()
            .chain(later)
            .chain(nearest.chain(&self.undrain).chain(&self.lifts).cloned())
    }
}

/// How many of the tests that must all pass the node fails.
fn failures(selector: &Selector, node: &Node) -> usize {
    match selector {
        Selector::All(parts) => parts.iter().map(|part| failures(part, node)).sum(),
        test => usize::from(!test.selects(node)),
    }
}

fn capacity_for(tasks: u32, shape: &Shape) -> (u32, Resources, Option<Selector>) {
    let shape = shape.asked.as_deref().unwrap_or(shape);
    (tasks, *shape.demand.resources(), shape.require.as_ref().map(|require| require.value.clone()))
}
