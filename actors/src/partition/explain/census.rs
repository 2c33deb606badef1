//! Why each node refuses a request.

use std::sync::Arc;
use std::task::{Poll, ready};

use super::budget::{Budget, Pass};
use super::quotas::binding;
use crate::model::{
    Blocker, Holder, Misfit, Node, NodeCensus, NodeId, NodeResources, Obstacle, Shape, Time,
};
use crate::partition::checks::filter;
use crate::partition::checks::filter::Unfit;
use crate::partition::placement::gang;
use crate::partition::state::{AffinityOverlay, Ask, Binding, Partition, RequestClass, Violation};

/// A count of the nodes for each kind of task in one request.
#[derive(Debug)]
pub(super) struct NodeCount(Vec<KindCount>);

#[derive(Debug, Default)]
struct KindCount {
    pass: Pass,
    /// Without its `held`.
    census: NodeCensus,
    /// By the number of the hold. A later hold may have the same number.
    held: Vec<(usize, Holder, u32)>,
    /// How many tasks the nodes take that do not refuse them.
    fitting: u32,
}

impl NodeCount {
    pub fn new(ask: &Ask) -> Self {
        Self(ask.kinds.iter().map(|_| KindCount::default()).collect())
    }

    /// Gives the blocker, if the request does not fit, with the shape that it is about.
    pub fn resume(
        &mut self,
        state: &Partition,
        class: &RequestClass,
        now: Time,
        budget: &mut Budget,
    ) -> Poll<Option<(Blocker, Arc<Shape>)>> {
        let (ask, binding) = (&*class.ask, binding(state, class, now));
        for ((shape, _), count) in ask.kinds.iter().zip(&mut self.0) {
            ready!(count.resume(state, shape, &binding, now, budget));
        }
        if ask.gang.is_some() && self.gang_fits(state, ask, &binding, budget) {
            return Poll::Ready(None);
        }
        let part_fitting = |((_, needed), count): &(&(_, u32), &KindCount)| {
            f64::from(count.fitting) / f64::from(*needed)
        };
        let kinds = ask.kinds.iter().zip(&self.0);
        let scarcest = kinds.min_by(|a, b| part_fitting(a).total_cmp(&part_fitting(b)));
        let ((shape, needed), count) = scarcest.expect("a request has a task");
        let (needed, fitting, census) = (*needed, count.fitting, Box::new(count.census()));
        let blocker = match ask.gang {
            Some(_) => Some(Blocker::GangDoesNotFit { tasks: ask.tasks, needed, fitting, census }),
            None => (fitting == 0).then_some(Blocker::NoNodeFits(Some(census))),
        };
        Poll::Ready(blocker.map(|blocker| (blocker, Arc::clone(shape))))
    }

    /// If it does not, the counts of kinds with rules become those of how many fit together.
    ///
    /// Kinds and rules make tasks depend on each other. That search needs the nodes as they are at one
    /// instant, so it is not cut into slices.
    fn gang_fits(
        &mut self,
        state: &Partition,
        ask: &Ask,
        binding: &Binding,
        budget: &mut Budget,
    ) -> bool {
        let has_rules = |shape| state.node_cache.affinity_index().constrains(shape);
        let (unheld, is_mixed) = (gang::unheld_overlay(state, binding), ask.kinds.len() > 1);
        let is_short = (ask.kinds.iter().zip(&self.0))
            .any(|((shape, needed), count)| !has_rules(shape) && count.fitting < *needed);
        if !is_mixed && !has_rules(&ask.kinds[0].0) {
            return !is_short;
        }
        budget.spend(state.node_cache.size() * ask.kinds.len());
        if !is_short && unheld.can_fit(ask) {
            return true;
        }
        for ((shape, needed), count) in ask.kinds.iter().zip(&mut self.0) {
            if has_rules(shape) {
                count.fitting = unheld.most(shape, *needed, is_mixed);
            }
        }
        false
    }
}

impl KindCount {
    fn resume(
        &mut self,
        state: &Partition,
        shape: &Shape,
        binding: &Binding,
        now: Time,
        budget: &mut Budget,
    ) -> Poll<()> {
        if self.pass.is_done() {
            return Poll::Ready(());
        }
        let positions: Vec<_> =
            binding.holds.iter().map(|&hold| self.position_of(state, hold)).collect();
        let (node_cache, tasks) = (&state.node_cache, AffinityOverlay::default());
        let mut resources = NodeResources::default();
        self.pass.resume(node_cache.size(), budget, |id, budget| {
            let id = NodeId(id);
            let Some(node) = node_cache.node(id) else { return };
            if !node_cache.read_into(id, &mut resources) {
                return;
            }
            self.census.nodes += 1;
            let fit = filter::fit(node_cache, &tasks, shape, id, &resources);
            let maintenance = node_cache.maintenance();
            let is_large_enough = match fit {
                Ok(_) | Err(Unfit::Resources(Misfit::Short(_))) => true,
                Err(Unfit::Resources(Misfit::OtherSize)) => shape
                    .asked
                    .as_ref()
                    .is_some_and(|asked| asked.demand.is_within(resources.capacity())),
                Err(_) => false,
            };
            if is_large_enough && maintenance.bars(binding.windows, id) {
                if maintenance.next_window(id, now).is_some_and(|window| window.start <= now) {
                    self.census.in_maintenance += 1;
                } else {
                    self.census.due_for_maintenance += 1;
                }
                return;
            }
            if let Err(unfit) = fit {
                *tally(&mut self.census, shape, node, &resources, unfit) += 1;
                return;
            }
            let mut copies = filter::copies(node_cache, shape, id, &resources);
            for (&hold, &position) in binding.holds.iter().zip(&positions) {
                let Some(spare) = state.holds[hold].spare_resources(id) else { continue };
                resources.narrow(spare);
                let left = filter::copies(node_cache, shape, id, &resources);
                self.held[position].2 += u32::from(left < copies);
                copies = left;
            }
            budget.spend(binding.holds.len());
            self.fitting = self.fitting.saturating_add(copies);
        })
    }

    /// The hold's position in `held`, to which it is added if it is new.
    fn position_of(&mut self, state: &Partition, hold: usize) -> usize {
        let holder = state.holds[hold].holder();
        let known = self.held.iter().position(|(number, who, _)| *number == hold && *who == holder);
        known.unwrap_or_else(|| {
            self.held.push((hold, holder, 0));
            self.held.len() - 1
        })
    }

    fn census(&self) -> NodeCensus {
        let held = self.held.iter().filter(|&&(.., nodes)| nodes > 0);
        let held = held.map(|(_, holder, nodes)| (holder.clone(), *nodes)).collect();
        NodeCensus { held, ..self.census.clone() }
    }
}

/// For a node that fails the shape's selector, or else a rule.
pub(super) fn obstacle(shape: &Shape, node: &Node, violation: Option<Violation>) -> Obstacle {
    let failure = shape.require.as_ref().and_then(|require| require.first_failure(node));
    let rule = violation
        .and_then(|Violation(position)| shape.affinity_terms.as_ref()?.rules.get(position?));
    let own = failure.cloned().map(Obstacle::Require).or_else(|| rule.cloned().map(Obstacle::Rule));
    own.unwrap_or(Obstacle::Avoided)
}

fn tally<'a>(
    census: &'a mut NodeCensus,
    shape: &Shape,
    node: &Node,
    resources: &NodeResources,
    unfit: Unfit,
) -> &'a mut u32 {
    let count = |obstacles: &'a mut Vec<(Obstacle, u32)>, violation| {
        let obstacle = obstacle(shape, node, violation);
        let position =
            obstacles.iter().position(|(known, _)| *known == obstacle).unwrap_or_else(|| {
                obstacles.push((obstacle, 0));
                obstacles.len() - 1
            });
        &mut obstacles[position].1
    };
    match unfit {
        Unfit::Unselected => count(&mut census.obstacles, None),
        Unfit::Affinity(violation) => count(&mut census.obstacles, Some(violation)),
        Unfit::SetAside => &mut census.set_aside,
        Unfit::Managed => &mut census.managed,
        Unfit::RunsCommands => &mut census.run_commands,
        Unfit::Resources(Misfit::Closed) => &mut census.drained,
        Unfit::Resources(Misfit::TooSmall(resource)) => &mut census.too_small[resource.index()],
        Unfit::Resources(Misfit::OtherSize) => {
            let mut asked = shape.asked.iter().flat_map(|asked| asked.demand.amounts());
            match asked.find(|&(resource, amount)| amount > resources.capacity()[resource]) {
                Some((resource, _)) => &mut census.too_small[resource.index()],
                None if resources.is_empty() => &mut census.other_size,
                None => &mut census.in_use,
            }
        }
        Unfit::Resources(Misfit::Short(_)) if shape.demand.is_exclusive() => &mut census.in_use,
        Unfit::Resources(Misfit::Short(resource)) => &mut census.short[resource.index()],
    }
}
