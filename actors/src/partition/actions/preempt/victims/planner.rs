//! A plan in the making: victims are added until the request's quotas and assignments are certain.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::candidates::{NodeFit, VictimCandidate};
use super::pricers::QuotaPricer;
use super::prices::{Goal, PlanPrices, Price, Weighing};
use super::search::VictimSearch;
use super::strategies::{PreemptionRequest, Strategy};
use crate::model::{AppId, Misfit, NodeId, ResourceId, Resources, RunningTaskId, Shape, Time};
use crate::partition::checks::filter::Unfit;
use crate::partition::checks::{admission, filter};
use crate::partition::placement::overlay::ClusterOverlay;
use crate::partition::state::{
    AccountId, Accounting, Ask, Assignment, Assignments, ChainId, NodeCache, Pins, Support,
};
use crate::policy::Score;
use crate::policy::victims::{Cost, Evictable, choose_victims};

pub(in crate::partition::actions::preempt) struct Plan {
    pub assignments: Assignments,
    /// In the order chosen.
    pub victims: Vec<Victim>,
}

impl Plan {
    pub fn cost(&self) -> Cost {
        self.victims.iter().map(|victim| victim.cost).fold(Cost::default(), Cost::plus)
    }
}

/// One task, or the rest of a gang.
pub(in crate::partition::actions::preempt) struct Victim {
    pub app: AppId,
    pub running_tasks: SmallVec<[RunningTaskId; 1]>,
    pub breaks_gang: bool,
    pub for_guarantee: bool,
    pub cost: Cost,
}

/// The victims for one assignment, and whether its node lacks something that the guarantee lists.
pub(super) type NodeVictims = (Vec<Victim>, bool);

pub(super) struct PreemptionPlanner<'a> {
    pub accounting: &'a Accounting,
    pub node_cache: &'a NodeCache,
    pub search: &'a VictimSearch<'a>,
    pub prices: PlanPrices<'a>,
    pub ask: &'a Ask,
    chain: ChainId,
    pub strategy: Strategy,
    pub spares_protected: bool,
    pub now: Time,
    pub overlay: ClusterOverlay<'a>,
    pub assignments: FxHashMap<NodeId, Vec<Assignment>>,
    pub victims: Vec<Victim>,
    /// What earlier plans must be near. Their starts would not be certain if it could be evicted.
    pub supports: FxHashSet<Support>,
    pub evicted: FxHashSet<RunningTaskId>,
    /// By account, what the victims free.
    pub taken: FxHashMap<AccountId, Resources>,
    /// By gang and group.
    pub elastic_taken: FxHashMap<(AppId, usize), u32>,
    pub gang_costs: RefCell<FxHashMap<AppId, Option<Cost>>>,
    /// Whether it has been found short of something that the guarantee lists.
    short_of_guaranteed: bool,
    pub evicts_for_quota: bool,
}

impl<'a> PreemptionPlanner<'a> {
    /// Adds victims until the request could start. `preferred` has each task's own shape, if any prefers.
    pub fn choose(&mut self, preferred: &[&Shape]) -> Option<()> {
        if self.strategy != Strategy::NodesFirst {
            self.clear_quotas()?;
        }
        self.find_assignments(preferred)?;
        self.clear_quotas()
    }

    pub fn new(request: PreemptionRequest<'a>, strategy: Strategy, pins: Pins) -> Self {
        let PreemptionRequest { accounting, node_cache, preemptions, class, search, now, .. } =
            request;
        let (assignments, victims, evicted, taken, elastic_taken, gang_costs) = Default::default();
        let nominated =
            preemptions.nominations().needing_partners().flat_map(|one| &one.assignments);
        let supports = nominated.flat_map(|assignment| {
            node_cache.affinity_index().supports(&assignment.shape, assignment.node.id)
        });
        let weighing = Weighing {
            spares_protected: request.spares_protected,
            spares_guarantees: strategy == Strategy::SpareGuarantees,
            spares_budgets: strategy == Strategy::SpareBudgets,
            spreads_gangs_over: (strategy == Strategy::WholeGangs).then_some(class.ask.tasks),
        };
        let mut planner = Self {
            prices: PlanPrices::new(search, weighing),
            supports: supports.collect(),
            accounting,
            node_cache,
            search,
            ask: &class.ask,
            chain: class.terms.chain,
            strategy,
            spares_protected: request.spares_protected,
            now,
            overlay: request.after_stops().clone(),
            assignments,
            victims,
            evicted,
            taken,
            elastic_taken,
            gang_costs,
            short_of_guaranteed: false,
            evicts_for_quota: false,
        };
        planner.overlay.affinity.pins = pins;
        let short = planner.quota_deficits().any(|(_, resource)| planner.is_guaranteed(resource));
        planner.short_of_guaranteed = short;
        planner
    }

    pub fn is_guaranteed(&self, resource: ResourceId) -> bool {
        let lists =
            |queue| self.accounting.tree()[queue].entitlement.guarantee.listed.contains(resource);
        self.search.rights.guarantee.is_some_and(lists)
    }

    /// The maximums that the request would still pass.
    pub fn quota_deficits(&self) -> impl Iterator<Item = (AccountId, ResourceId)> {
        self.accounting.accounts().of(self.chain).flat_map(move |(id, account)| {
            let taken = self.taken.get(&id).unwrap_or(&Resources::ZERO);
            let used = move |r| account.used[r] - account.leaving[r] - taken[r];
            admission::excesses(account, &self.ask.total, used).map(move |resource| (id, resource))
        })
    }

    fn clear_quotas(&mut self) -> Option<()> {
        loop {
            let Some((account, resource)) = self.quota_deficits().next() else { return Some(()) };
            self.evicts_for_quota = true;
            let pricer = QuotaPricer { planner: self, account, resource };
            let (_, victim) = self.prices.cheapest(Goal::Quota(account, resource), &pricer)?;
            self.add_victim(victim);
        }
    }

    fn find_assignments(&mut self, preferred: &[&Shape]) -> Option<()> {
        let assigned =
            if self.strategy == Strategy::Assigned { self.assign()? } else { Vec::new() };
        for (member, shape) in self.ask.members().enumerate() {
            let (id, victims) = match assigned.get(member) {
                Some(assignment) => {
                    (assignment.node.id, self.price_on_node(shape, assignment.node.id)?.1)
                }
                None => self.cheapest_node(shape, preferred.get(member).copied())?,
            };
            self.assign_to(shape, id, victims)?;
        }
        Some(())
    }

    fn assign_to(&mut self, shape: &Arc<Shape>, id: NodeId, victims: NodeVictims) -> Option<()> {
        let (victims, for_guaranteed) = victims;
        self.short_of_guaranteed |= for_guaranteed;
        for victim in victims {
            self.add_victim(victim);
        }
        let devices = self.overlay.resources(id)?.fit(&shape.demand).ok()?;
        self.add_assignment(Assignment {
            node: Arc::clone(self.node_cache.node(id)?),
            shape: Arc::clone(shape),
            devices,
        });
        Some(())
    }

    /// For how many tasks of one kind it finds nodes, up to `count`, without regard to quotas.
    pub fn assign_up_to(&mut self, shape: &Arc<Shape>, count: u32) -> u32 {
        let mut assign = || {
            let (id, victims) = self.cheapest_node(shape, None)?;
            self.assign_to(shape, id, victims)
        };
        (0..count).find(|_| assign().is_none()).unwrap_or(count)
    }

    /// Assignments for the request if all candidates were gone, on the nodes where that would cost least.
    fn assign(&self) -> Option<Vec<Assignment>> {
        let mut stripped = self.overlay.clone();
        let mut nodes = Vec::new();
        for node in self.node_cache.nodes() {
            let candidates = self.candidates_on(node.id);
            candidates
                .iter()
                .flat_map(|candidate| candidate.tasks())
                .for_each(|task| stripped.remove(task));
            nodes.push((
                candidates
                    .iter()
                    .map(|candidate| candidate.cost())
                    .fold(Cost::default(), Cost::plus),
                node,
            ));
        }
        nodes.sort_by_key(|&(cost, _)| cost);
        stripped.assign(self.ask, nodes.into_iter().map(|(_, node)| node))
    }

    pub fn price_on_node(&self, shape: &Shape, node: NodeId) -> Option<(Price, NodeVictims)> {
        let (resources, demand) = (self.overlay.resources(node)?, &shape.demand);
        for (resource, _) in demand.amounts().filter(|&(r, _)| resources.lacks(r, demand)) {
            self.prices.note_lack(resource);
        }
        let has_resources =
            match filter::fit_ignoring_affinity(self.node_cache, shape, node, &resources) {
                Ok(_) => true,
                Err(Unfit::Resources(Misfit::Short(_))) => false,
                Err(Unfit::SetAside) => {
                    self.search.findings.met_a_node_set_aside.set(true);
                    return None;
                }
                Err(_) => return None,
            };
        let affinity_index = self.node_cache.affinity_index();
        let margins = self.overlay.affinity.margins(affinity_index, shape, node)?;
        if has_resources && margins.suffice() {
            return Some((Price::default(), (Vec::new(), false)));
        }
        let node_fit = NodeFit { demand, resources, affinity_index, margins };
        let mut candidates = self.candidates_on(node);
        let found = self.price_among(&node_fit, &candidates);
        if found.is_some()
            || !self.search.findings.budget_forbade.get()
            || !candidates.iter().any(|one| self.is_under_budget(one))
        {
            return found;
        }
        // A small victim may have used up the disruption budget of a large one.
        candidates.sort_by_cached_key(|one| {
            self.is_under_budget(one).then(|| Reverse(node_fit.share_freed_by(one)))
        });
        self.price_among(&node_fit, &candidates)
    }

    fn price_among(
        &self,
        node_fit: &NodeFit,
        candidates: &[VictimCandidate<'a>],
    ) -> Option<(Price, NodeVictims)> {
        let (demand, unguarded) = (node_fit.demand, self.may_take_all(candidates));
        let (cost, chosen) = choose_victims(node_fit, candidates, |before, next| {
            unguarded || self.may_take(before, next)
        })?;
        let guarded = chosen.iter().filter(|candidate| {
            self.strategy == Strategy::SpareGuarantees && candidate.is_guarded()
        });
        let from_guarded =
            Score::new(guarded.fold(0.0, |sum, candidate| sum + candidate.size().value()));
        let victims: Vec<_> = chosen.into_iter().map(|candidate| self.victim(candidate)).collect();
        let for_guaranteed = demand
            .amounts()
            .any(|(r, _)| self.is_guaranteed(r) && node_fit.resources.lacks(r, demand));
        let beside_the_guarantee =
            !for_guaranteed && victims.iter().any(|victim| victim.for_guarantee);
        let price = Price { beside_the_guarantee, from_guarded, from_budget: None, cost };
        Some((price, (victims, for_guaranteed)))
    }

    fn add_victim(&mut self, mut victim: Victim) {
        if victim.breaks_gang {
            victim.running_tasks = self.rest_of_gang(victim.app);
        } else if self.evicted.contains(&victim.running_tasks[0]) {
            return;
        } else if let Some(group) = self.accounting.gang_group(victim.running_tasks[0]) {
            *self.elastic_taken.entry((victim.app, group)).or_default() += 1;
        }
        self.set_evicted(&victim, true);
        for &id in &victim.running_tasks {
            self.prices.touch(self.accounting.running()[id].allocation.node.id);
        }
        self.victims.push(victim);
    }

    pub fn set_evicted(&mut self, victim: &Victim, evicted: bool) {
        let chain = self.accounting.app(victim.app).chain;
        for &id in &victim.running_tasks {
            let task = &self.accounting.running()[id].allocation;
            if evicted {
                self.evicted.insert(id);
                self.overlay.remove(task);
            } else {
                self.evicted.remove(&id);
                self.overlay.restore(task);
            }
            for (account, _) in self.accounting.accounts().of(chain) {
                let taken = self.taken.entry(account).or_default();
                if evicted {
                    task.shape.demand.add_to(taken)
                } else {
                    task.shape.demand.take_from(taken)
                }
            }
        }
    }

    pub fn add_assignment(&mut self, assignment: Assignment) {
        self.prices.touch(assignment.node.id);
        self.overlay.book(&assignment);
        self.assignments.entry(assignment.node.id).or_default().push(assignment);
    }

    pub fn finish(mut self) -> Option<Plan> {
        self.reprieve_victims();
        if !self.short_of_guaranteed && self.victims.iter().any(|victim| victim.for_guarantee) {
            return None;
        }
        let assignments = self.assignments_in_order();
        // A gang that broke elsewhere may have taken what an assignment had to be near.
        self.overlay
            .satisfies_affinity(assignments.iter())
            .then_some(Plan { assignments, victims: self.victims })
    }

    /// As [`Ask::members`].
    pub fn assignments_in_order(&self) -> Assignments {
        let mut assignments: Assignments = self.assignments.values().flatten().cloned().collect();
        let kind = |assignment: &Assignment| {
            self.ask.kinds.iter().position(|(shape, _)| shape.id == assignment.shape.id)
        };
        assignments.sort_by_key(|assignment| (kind(assignment), assignment.node.id));
        assignments
    }
}
