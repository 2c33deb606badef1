//! The strategies for a plan. Victims are chosen greedily, task by task, and each further strategy
//! mends one way in which that can miss a plan or a cheaper one.

use std::cell::{Cell, OnceCell};
use std::cmp::Reverse;
use std::rc::Rc;
use std::sync::Arc;

use super::failures::{RequestKey, Shortfall};
use super::planner::{Plan, PreemptionPlanner};
use super::search::VictimSearch;
use crate::model::{Allocation, NodeSet, Resources, Shape, Time, UNLIMITED};
use crate::partition::checks::admission;
use crate::partition::placement::overlay::{Base, ClusterOverlay};
use crate::partition::placement::{tiers, topology};
use crate::partition::state::{
    Accounting, AppRequests, GroupKey, NodeCache, Pins, Preemptions, RequestClass,
};
use crate::policy::victims::Cost;

/// Domains in which a plan is made for the sake of a group's later tasks, the largest first.
const LARGER_DOMAINS_MAX: usize = 16;

/// A larger request may choose its victims so that a guarantee or a disruption budget goes further than
/// it did for a smaller one. With up to this many nodes, it is always given that chance.
const ALWAYS_PLANNED_NODES_MAX: usize = 64;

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
    pub search: &'a VictimSearch<'a>,
    pub after_stops: &'a OnceCell<ClusterOverlay<'a>>,
    /// Whether it leaves the tasks with `preemptible = false` alone.
    pub spares_protected: bool,
    pub now: Time,
}

impl<'a> PreemptionRequest<'a> {
    pub fn plan(self) -> Option<Plan> {
        if !self.is_worth_planning() {
            return None;
        }
        let plan = self.plan_in_best_domain().or_else(|| {
            self.search.forget_inherited_prices().then(|| self.plan_in_best_domain()).flatten()
        });
        let Some(plan) = plan else {
            self.learn_from_failure();
            return None;
        };
        if self.class.ask.kinds.len() == 1 || !plan.cost().tier.is_some_and(|tier| tier.protected) {
            return Some(self.most_compact(plan));
        }
        // One kind of task may have taken the only node where another needs no protected victim.
        let sparing = Self { spares_protected: true, ..self }.plan_in_best_domain();
        Some(self.most_compact(sparing.unwrap_or(plan)))
    }

    fn is_worth_planning(self) -> bool {
        let Self { accounting, class, search, .. } = self;
        // The request is charged before its victims are credited.
        let countable = accounting.accounts().of(class.terms.chain).all(|(_, account)| {
            class.ask.total.amounts().all(|(r, amount)| amount <= UNLIMITED - account.used[r])
        });
        let mut failures = search.findings.failures.borrow_mut();
        if !countable
            || failures.found_no_victim_queue
            || class.ask.kinds.iter().any(|(shape, count)| failures.rule_out(shape, *count))
            || !failures.requests.is_empty()
                && self.key().is_some_and(|key| failures.requests.contains(&key))
        {
            return false;
        }
        failures.found_no_victim_queue = !search.has_victim_queue();
        !failures.found_no_victim_queue && self.may_clear_inner_quotas()
    }

    /// False if it passes a maximum that only its own leaf's tasks could clear, by more than those that it
    /// outranks have. No choice of nodes changes that.
    fn may_clear_inner_quotas(self) -> bool {
        let Self { accounting, class, search, .. } = self;
        let accounts = accounting.accounts().of(class.terms.chain);
        let mut inner = accounts.filter(|(_, account)| search.is_inner(account));
        inner.all(|(id, account)| {
            let mut staying = account.used.saturating_sub(&account.leaving);
            let fits =
                |used: &Resources| admission::fits_with(account, &class.ask.total, |r| used[r]);
            let is_charged = |task: &&Allocation| {
                accounting.accounts().charges(accounting.app(task.app.id).chain, id)
            };
            fits(&staying)
                || search.outranked_tasks().filter(is_charged).any(|task| {
                    task.shape.demand.take_from(&mut staying);
                    fits(&staying)
                })
        })
    }

    /// `None` if its plan may depend on its app: on its tasks that run, or on the nodes that it prefers.
    fn key(self) -> Option<RequestKey> {
        let Self { accounting, class, .. } = self;
        let is_first = accounting.app(self.requests.app.id).runs_nothing();
        (is_first && self.preferred.is_empty()).then(|| {
            let mut accounts = accounting.accounts().of(class.terms.chain);
            let lacks_quota = accounts.any(|(_, one)| !admission::fits(one, &class.ask.total));
            let groups = class.ask.kinds.iter().map(|(shape, count)| GroupKey::of(shape, *count));
            RequestKey { groups: groups.collect(), chain: lacks_quota.then_some(class.terms.chain) }
        })
    }

    /// Notes the request, and each of its kinds that finds too few nodes even by itself.
    fn learn_from_failure(self) {
        let findings = self.search.findings;
        for (shape, count) in &self.class.ask.kinds {
            if let Some(shortfall) = self.shortfall_of(shape, *count) {
                findings.failures.borrow_mut().add(shape, shortfall);
            }
        }
        findings.failures.borrow_mut().requests.extend(self.key());
    }

    fn shortfall_of(self, shape: &Arc<Shape>, count: u32) -> Option<Shortfall> {
        let findings = self.search.findings;
        // These may have failed for more than their amounts.
        (!self.node_cache.affinity_index().constrains(shape) && !shape.demand.is_exclusive())
            .then_some(())?;
        let attempt = |strategy| {
            let mut planner = PreemptionPlanner::new(self, strategy, Pins::new());
            (planner.assign_up_to(shape, count), planner.prices.lacked())
        };
        let (mut assigned, mut lacked) = attempt(Strategy::Cheapest);
        if assigned < count && count > 1 && findings.limit_forbade.get() {
            let (sparing, also_lacked) = attempt(Strategy::SpareGuarantees);
            assigned = assigned.max(sparing);
            lacked = lacked.iter().chain(also_lacked.iter()).collect();
        }
        let is_conclusive = !self.search.forget_inherited_prices()
            && (!findings.limit_forbade.get() || self.node_cache.size() > ALWAYS_PLANNED_NODES_MAX);
        (assigned < count && is_conclusive).then(|| {
            Shortfall::new(shape, assigned + 1, lacked, findings.met_a_node_set_aside.get())
        })
    }

    fn plan_in_best_domain(self) -> Option<Plan> {
        let Self { accounting, node_cache, class, .. } = self;
        let mut spacious = self.after_stops().clone().rebased(Base::Vacated(accounting.running()));
        // What keeps the request out may be among the victims.
        spacious.affinity = spacious.affinity.without_obstacles();
        let domain_choices =
            spacious.domain_choices(&class.ask, node_cache.nodes().map(|node| node.id));
        let plans = self.within_reach(&domain_choices).filter_map(|pins| self.plan_at(pins));
        let cheapest = plans.min_by_key(|plan| self.rank(plan))?;
        self.in_larger_domain(&cheapest, domain_choices).or(Some(cheapest))
    }

    /// The nodes as every plan finds them.
    pub(super) fn after_stops(self) -> &'a ClusterOverlay<'a> {
        let base = Base::AfterStops(self.accounting.running());
        self.after_stops
            .get_or_init(|| ClusterOverlay::new(self.node_cache, base).barring(self.search.windows))
    }

    /// Where it has victims on few nodes, most domains cannot take a gang. Those get no plan of their own.
    fn within_reach(self, choices: &[Pins]) -> impl Iterator<Item = &Pins> {
        let kinds = &self.class.ask.kinds;
        let is_narrow = choices.len() > 1 && kinds.len() == 1 && !self.search.takes_surveyed;
        let planner = is_narrow.then(|| {
            let mut planner = PreemptionPlanner::new(self, Strategy::Cheapest, Pins::new());
            planner.overlay.affinity = planner.overlay.affinity.clone().without_obstacles();
            planner
        });
        let (shape, count) = &kinds[0];
        choices.iter().filter(move |pins| {
            let narrowed = planner.as_ref().zip(pins.first());
            narrowed.is_none_or(|(planner, &(_, domain))| {
                planner.reach(shape, domain, *count) == *count
            })
        })
    }

    pub(super) fn rank(self, plan: &Plan) -> (Cost, usize) {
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
        self.plan_among(pins, None)
    }

    pub(super) fn plan_among(self, pins: &Pins, scope: Option<Rc<NodeSet>>) -> Option<Plan> {
        let (class, findings, for_quota) = (self.class, self.search.findings, Cell::new(false));
        let attempt = |strategy| {
            let mut planner = PreemptionPlanner::new(self, strategy, pins.clone());
            planner.scope = scope.clone();
            let chosen = planner.choose();
            for_quota.set(for_quota.get() || planner.evicts_for_quota);
            chosen.and_then(|()| planner.finish())
        };
        let several = class.ask.tasks > 1;
        let attempt_if = |applies: bool, strategy| applies.then(|| attempt(strategy)).flatten();
        let plan = attempt(Strategy::Cheapest)
            .or_else(|| attempt_if(for_quota.get(), Strategy::NodesFirst))
            .or_else(|| {
                attempt_if(for_quota.get() && findings.budget_forbade.get(), Strategy::SpareBudgets)
            })
            .or_else(|| {
                attempt_if(several && findings.met_a_guard.get(), Strategy::SpareGuarantees)
            })
            .or_else(|| attempt_if(class.ask.kinds.len() > 1, Strategy::Assigned))?;
        let whole_gangs = attempt_if(
            several && findings.met_a_gang.get() && !plan.victims.is_empty(),
            Strategy::WholeGangs,
        );
        [plan].into_iter().chain(whole_gangs).min_by_key(Plan::cost)
    }
}
