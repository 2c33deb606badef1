//! The strategies for a plan. Victims are chosen greedily, task by task, and each further strategy
//! mends one way in which that can miss a plan or a cheaper one.

use std::cell::Cell;
use std::cmp::Reverse;

use super::planner::{Plan, PreemptionPlanner};
use super::search::VictimSearch;
use crate::model::{Shape, Time, UNLIMITED};
use crate::partition::placement::overlay::{Base, ClusterOverlay};
use crate::partition::placement::{tiers, topology};
use crate::partition::state::{
    Accounting, AppRequests, NodeCache, Pins, Preemptions, RequestClass,
};
use crate::policy::victims::Cost;

/// Domains in which a plan is made for the sake of a group's later tasks, the largest first.
const LARGER_DOMAINS_MAX: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Strategy {
    Cheapest,
    /// Victims for the quota may use up what a queue could give on the right node.
    NodesFirst,
    /// A small victim for the quota may use up the disruption budget of a large one. Takes those
    /// under no budget, and then the largest.
    SpareBudgets,
    /// So may the victims for an early assignment. Takes least from queues that have a guarantee.
    SpareGuarantees,
    /// The cheapest node for one kind of task may be the only one for another. Assigns the request as
    /// if all candidates were gone, and evicts there.
    Assigned,
    /// A gang that is too costly for one assignment may be cheap for all those that it frees.
    WholeGangs,
}

/// One request, and the rights under which it would evict.
#[derive(Clone, Copy)]
pub(in crate::partition::actions::preempt) struct PreemptionRequest<'a> {
    pub accounting: &'a Accounting,
    pub node_cache: &'a NodeCache,
    pub preemptions: &'a Preemptions,
    pub class: &'a RequestClass,
    pub requests: &'a AppRequests,
    /// Each task's own shape, if any has a locality preference.
    pub preferred: &'a [&'a Shape],
    pub search: &'a VictimSearch,
    /// Whether it leaves the tasks with `preemptible = false` alone.
    pub spares_protected: bool,
    pub now: Time,
}

impl PreemptionRequest<'_> {
    pub fn plan(self) -> Option<Plan> {
        let plan = self.plan_in_best_domain()?;
        if self.class.ask.kinds.len() == 1 || !plan.cost().tier.is_some_and(|tier| tier.protected) {
            return Some(plan);
        }
        // One kind of task may have taken the only node where another needs no protected victim.
        self.search.forget();
        let sparing = Self { spares_protected: true, ..self }.plan_in_best_domain();
        self.search.forget();
        sparing.or(Some(plan))
    }

    fn plan_in_best_domain(self) -> Option<Plan> {
        let Self { accounting, node_cache, class, search, .. } = self;
        // The request is charged before its victims are credited.
        let countable = accounting.accounts().of(class.terms.chain).all(|(_, account)| {
            class.ask.total.amounts().all(|(r, amount)| amount <= UNLIMITED - account.used[r])
        });
        if search.victim_queues.is_empty() || !countable {
            return None;
        }
        let mut spacious = ClusterOverlay::new(node_cache, Base::Vacated(accounting.running()));
        // What keeps the request out may be among the victims.
        spacious.affinity = spacious.affinity.without_obstacles();
        let domain_choices =
            spacious.domain_choices(&class.ask, node_cache.nodes().map(|node| node.id));
        let plans = domain_choices.iter().filter_map(|pins| self.plan_at(pins));
        let cheapest = plans.min_by_key(|plan| self.rank(plan))?;
        self.in_larger_domain(&cheapest, domain_choices).or(Some(cheapest))
    }

    fn rank(self, plan: &Plan) -> (Cost, usize) {
        let assignments = self.preferred.iter().zip(&plan.assignments);
        let reached = assignments.filter_map(|(shape, assignment)| {
            tiers::tier_of(self.node_cache, shape, &assignment.node)
        });
        (plan.cost(), reached.sum())
    }

    /// The first of a group chooses the domain for the rest, so it goes where more of them could
    /// follow, if it needs no victim of a higher tier there.
    fn in_larger_domain(self, cheapest: &Plan, mut domain_choices: Vec<Pins>) -> Option<Plan> {
        let Self { node_cache, class, requests, .. } = self;
        let groups = topology::colocated(node_cache, &class.ask, Some(requests));
        let (assignment, most) = cheapest.assignments.iter().find_map(|assignment| {
            let group =
                groups.get(&assignment.shape.id).filter(|group| group.most > group.least)?;
            Some((assignment, group.most))
        })?;
        let counter = node_cache.unchosen_domain(&assignment.shape)?;
        let planner = PreemptionPlanner::new(self, Strategy::Cheapest, Pins::new());
        let to_beat = planner.reach(
            &assignment.shape,
            node_cache.affinity_index().domain(counter, assignment.node.id)?,
            most,
        );
        // Victims for a quota, like the rest of a gang, free resources elsewhere and could leave one spare.
        (to_beat < most && planner.quota_deficits().next().is_none()).then_some(())?;
        let is_fair = |plan: &Plan| {
            plan.cost().tier <= cheapest.cost().tier
                && (plan.victims.len() == 1 || plan.victims.iter().all(|one| !one.breaks_gang))
        };
        if class.ask.tasks == 1 {
            let domains = planner.overlay.domains(counter, node_cache.nodes().map(|node| node.id));
            domain_choices = domains.map(|domain| Pins::from_elem((counter, domain), 1)).collect();
        }
        let reach = |pins: Pins| {
            let &(_, domain) = pins.iter().find(|&&(pinned, _)| pinned == counter)?;
            Some((planner.reach(&assignment.shape, domain, most), pins))
                .filter(|one| one.0 > to_beat)
        };
        let mut better: Vec<_> = domain_choices.into_iter().filter_map(reach).collect();
        better.sort_by_key(|&(reach, _)| Reverse(reach));
        better.truncate(LARGER_DOMAINS_MAX);
        better.chunk_by(|a, b| a.0 == b.0).find_map(|equals| {
            let plans = equals.iter().filter_map(|(_, pins)| self.plan_at(pins));
            plans.filter(is_fair).min_by_key(|plan| self.rank(plan))
        })
    }

    fn plan_at(self, pins: &Pins) -> Option<Plan> {
        let Self { class, search, .. } = self;
        let (for_quota, met_a_gang) = (Cell::new(false), Cell::new(false));
        let budget_forbade = Cell::new(false);
        let attempt = |strategy| {
            // The prices that the round's plans share hold only for the plainest of them.
            let is_shared = strategy == Strategy::Cheapest && pins.is_empty();
            (!is_shared).then(|| search.forget());
            let mut planner = PreemptionPlanner::new(self, strategy, pins.clone());
            let chosen = planner.choose(self.preferred);
            for_quota.set(for_quota.get() || planner.evicts_for_quota);
            budget_forbade.set(budget_forbade.get() || planner.budget_forbade.get());
            met_a_gang.set(met_a_gang.get() || !planner.gang_costs.borrow().is_empty());
            let plan = chosen.and_then(|()| planner.finish());
            (!is_shared || plan.is_none()).then(|| search.forget());
            plan
        };
        let several = class.ask.tasks > 1;
        let attempt_if = |applies: bool, strategy| applies.then(|| attempt(strategy)).flatten();
        let guarded =
            search.victim_queues.values().any(|victim_queue| !victim_queue.guards.is_empty());
        let plan = attempt(Strategy::Cheapest)
            .or_else(|| attempt_if(for_quota.get(), Strategy::NodesFirst))
            .or_else(|| attempt_if(for_quota.get() && budget_forbade.get(), Strategy::SpareBudgets))
            .or_else(|| attempt_if(several && guarded, Strategy::SpareGuarantees))
            .or_else(|| attempt_if(class.ask.kinds.len() > 1, Strategy::Assigned))?;
        let whole_gangs = attempt_if(
            several && met_a_gang.get() && !plan.victims.is_empty(),
            Strategy::WholeGangs,
        );
        [plan].into_iter().chain(whole_gangs).min_by_key(Plan::cost)
    }
}
