//! Trades a plan for one that leaves a compact gang in fewer domains.
//!
//! Each further plan seeks its victims in a few domains only. It then spares those that free resources anywhere
//! make needless, so compactness is never the reason for an eviction.

use std::cmp::Reverse;
use std::rc::Rc;

use super::planner::{Plan, PreemptionPlanner};
use super::strategies::{PreemptionRequest, Strategy};
use crate::model::{NodeId, NodeSet};
use crate::partition::placement::compact::{CompactSearch, Levels, in_tasks_of};
use crate::partition::state::{Domain, Pins};
use crate::policy::compact::Topology;

/// Domains of one level that get a plan of their own, those with most free first.
const DOMAINS_PLANNED_MAX: usize = 16;

impl PreemptionRequest<'_> {
    /// The plan that spans fewest domains, of those that need no victim of a higher tier than the cheapest does,
    /// and break no more gangs. Nor may they stop more tasks than it does or the gang has, or use later tiers of a preference.
    pub(super) fn most_compact(self, cheapest: Plan) -> Plan {
        let Some(levels) = Levels::of(self.node_cache, &self.class.ask) else { return cheapest };
        let used = CompactSearch::beside(self.accounting, self.requests.app.id).used(&levels);
        let spans = |plan: &Plan| levels.spans(&plan.assignments, &used);
        let is_tightest = |plan: &Plan| spans(plan).iter().all(|&domains| domains <= 1);
        if is_tightest(&cheapest) {
            return cheapest;
        }
        let broken = |plan: &Plan| plan.victims.iter().filter(|one| one.breaks_gang).count();
        let (tier, gangs) = (cheapest.cost().tier, broken(&cheapest));
        let tasks = cheapest.cost().tasks.max(self.class.ask.tasks);
        let (_, tiers_reached) = self.rank(&cheapest);
        let is_fair = |plan: &Plan| {
            let (cost, reached) = self.rank(plan);
            cost.tier <= tier
                && cost.tasks <= tasks
                && broken(plan) <= gangs
                && reached <= tiers_reached
        };

        let planner = PreemptionPlanner::new(self, Strategy::Cheapest, Pins::new());
        let nodes: Vec<_> = self.node_cache.nodes().map(|node| node.id).collect();
        let reach = |id| planner.reach(levels.shape, Domain::Node(id), levels.tasks);
        let sites: Vec<_> =
            nodes.iter().map(|&id| levels.site(id, reach(id), used.contains(id))).collect();
        let topology = Topology::new(&sites, levels.count(), |_, _, sum| sum);
        let kinds = self.class.ask.kinds.iter();
        let in_all = kinds.map(|(shape, count)| in_tasks_of(levels.shape, shape, *count));
        let in_all = in_all.fold(0, u64::saturating_add);
        let free = |&at: &usize| u64::from(planner.overlay.copies_on(levels.shape, nodes[at]));

        let mut best = cheapest;
        for (level, mut enclosures) in topology.enclosures(levels.tasks.into()).enumerate() {
            enclosures.sort_by_cached_key(|&enclosure| {
                Reverse(topology.sites_in(enclosure).iter().map(free).sum::<u64>())
            });
            let plans = enclosures.into_iter().take(DOMAINS_PLANNED_MAX).filter_map(|enclosure| {
                let filling = topology.fill(enclosure, in_all);
                let plan_among = |sites: &[usize]| {
                    let scope: NodeSet = sites.iter().map(|&at| nodes[at]).collect();
                    self.plan_among(&Pins::new(), Some(Rc::new(scope))).filter(is_fair)
                };
                let (chosen, spare) = filling.sites.split_at(filling.chosen);
                plan_among(chosen)
                    .or_else(|| (!spare.is_empty()).then(|| plan_among(&filling.sites)).flatten())
            });
            let all = [best].into_iter().chain(plans);
            best = all.min_by_key(|plan| (spans(plan), self.rank(plan))).expect("there is a plan");
            if spans(&best).iter().rev().nth(level) == Some(&1) {
                break;
            }
        }
        best
    }
}

impl PreemptionPlanner<'_> {
    /// Victims may free more than the request takes, as a gang does. It gets the most compact part of that.
    pub(super) fn tighten_assignments(&mut self) {
        let mut bare = self.overlay.clone();
        self.assignments.values().flatten().for_each(|assignment| bare.unbook(assignment));
        let search = CompactSearch::beside(self.accounting, self.app);
        if let Some(assignments) = search.assign_anywhere(&bare, self.ask, |_: NodeId| true) {
            (self.overlay, self.assignments) = (bare, Default::default());
            assignments.into_iter().for_each(|assignment| self.add_assignment(assignment));
        }
    }
}
