//! Trades a plan for one that leaves a compact gang in fewer domains.
//!
//! Each further plan seeks its victims in a few domains only. It then spares those that free resources anywhere
//! make needless, so compactness is never the reason for an eviction.

use std::rc::Rc;

use super::planner::{Plan, PreemptionPlanner};
use super::strategies::{PreemptionRequest, Strategy};
use crate::model::NodeId;
use crate::partition::placement::compact::{CompactSearch, Levels, Scopes};
use crate::partition::state::{Domain, Pins};

impl PreemptionRequest<'_> {
    /// The plan that spans fewest domains, of those that need no victim of a higher tier than the cheapest does,
    /// and break no more gangs. Nor may they stop more tasks than it does or the gang has, or use later tiers of a preference.
    pub(super) fn most_compact(self, cheapest: Plan) -> Plan {
        let Some(levels) = Levels::of(self.node_cache, &self.class.ask) else { return cheapest };
        let mut search = CompactSearch::beside(self.accounting, self.requests.app.id);
        let used = search.used(&levels);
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
        search.keep_to_tiers(self.node_cache, self.preferred, &cheapest.assignments);
        let reach = |id| {
            let is_in_bounds = search.is_in_bounds(levels.shape, id);
            if is_in_bounds {
                planner.reach(levels.shape, Domain::Node(id), levels.tasks)
            } else {
                0
            }
        };
        let (ask, plain) = (&self.class.ask, &cheapest.assignments);
        let mut scopes = Scopes::new(&levels, &used, &planner.overlay, ask, plain, reach);
        let plan_among = |nodes: &[NodeId]| {
            let scope = Rc::new(nodes.iter().copied().collect());
            self.plan_among(&Pins::new(), Some(scope)).filter(is_fair)
        };

        let mut best = cheapest;
        for level in 0..=levels.count() {
            let plans = scopes.at(level).into_iter().filter_map(|scope| scope.plan(plan_among));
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
    /// Victims may free more than the request takes, as a gang does. It gets the most compact part of that, in no
    /// later tiers of its preferences.
    pub(super) fn tighten_assignments(&mut self) {
        let mut bare = self.overlay.clone();
        self.assignments.values().flatten().for_each(|assignment| bare.unbook(assignment));
        let mut search = CompactSearch::beside(self.accounting, self.app).under_quotas(
            self.accounting,
            self.app,
            |id, resource| self.used(id, resource),
        );
        search.keep_to_tiers(self.node_cache, self.preferred, &self.assignments_in_order());
        if let Some(assignments) = search.assign_anywhere(&bare, self.ask, |_: NodeId| true) {
            (self.overlay, self.assignments) = (bare, Default::default());
            assignments.into_iter().for_each(|assignment| self.add_assignment(assignment));
        }
    }
}
