//! The two goals of a plan, a node for a task and headroom under a maximum: the price of each on one
//! node, and a lower bound for a span of nodes.

use std::cell::OnceCell;
use std::cmp::Reverse;

use super::candidates::VictimCandidate;
use super::planner::{NodeVictims, PreemptionPlanner, Victim};
use super::prices::{Price, Pricer};
use super::strategies::Strategy;
use crate::model::{AppId, NodeId, NodeSet, QueueId, ResourceId, ResourceSet, Shape};
use crate::partition::state::{AccountId, NodeBounds, Span, VictimBounds};
use crate::policy::Score;
use crate::policy::guarantee::Counted;
use crate::policy::victims::{Cost, Evictable};

/// A lower bound counts no more victims on one node.
const VICTIMS_COUNTED_MAX: u64 = 256;

impl PreemptionPlanner<'_> {
    fn surveyed_victims<'b>(&self, bounds: &'b NodeBounds) -> Option<&'b VictimBounds> {
        let victims = bounds.victims.as_ref().filter(|_| self.search.takes_surveyed);
        victims.filter(|victims| self.search.rights.reaches(victims.lowest_priority))
    }

    /// It is summed as a real cost is, so that it is exact where all victims are alike.
    fn least_cost(&self, victims: &VictimBounds, count: u64) -> Cost {
        let tier = Some(victims.lowest_tier);
        if self.strategy == Strategy::WholeGangs && victims.has_gangs {
            return Cost { tier, ..Cost::default() };
        }
        let seconds = self.now.since(victims.latest_start).as_secs_f64();
        let one =
            Cost { tier, work_lost: Score::new(seconds * victims.least_share.value()), tasks: 1 };
        (0..count).fold(Cost::default(), |cost, _| cost.plus(one))
    }

    /// No less than the number of victims that the queues above their guarantees can still give.
    fn victims_left(&self) -> u64 {
        let survey = self.search.survey;
        let Some(victims) = survey.bounds(survey.all()).and_then(|all| all.victims.as_ref()) else {
            return 0;
        };
        let mut left = 0;
        for queue in survey.borrowers() {
            left += self.victims_left_in(queue, victims).min(VICTIMS_COUNTED_MAX);
            if left >= VICTIMS_COUNTED_MAX {
                break;
            }
        }
        left
    }

    fn victims_left_in(&self, queue: QueueId, victims: &VictimBounds) -> u64 {
        let tree = self.accounting.tree();
        if tree.is_within(self.search.rights.leaf, queue) {
            return u64::MAX;
        }
        let (taken, guarantee) =
            (self.taken.get(&tree[queue].account), &tree[queue].entitlement.guarantee);
        let count = |r| {
            let beyond =
                self.accounting.staying(queue, r, Counted::AllTasks) - guarantee.amounts[r];
            let beyond = beyond.saturating_sub(taken.map_or(0, |taken| taken[r]));
            match victims.smallest.get(r) {
                _ if beyond <= 0 => 0,
                0 => u64::MAX,
                smallest => (beyond as u64).div_ceil(smallest as u64),
            }
        };
        self.search.rights.coverage.within.iter().map(count).max().unwrap_or(0)
    }
}

pub(super) struct TaskPricer<'p, 'a> {
    planner: &'p PreemptionPlanner<'a>,
    shape: &'p Shape,
    selected: Option<&'a NodeSet>,
    victims_left: OnceCell<u64>,
}

impl<'p, 'a> TaskPricer<'p, 'a> {
    pub fn new(planner: &'p PreemptionPlanner<'a>, shape: &'p Shape) -> Self {
        let label_index = planner.node_cache.affinity_index().label_index();
        let selected = shape.require.as_ref().and_then(|require| label_index.cached(require));
        Self { planner, shape, selected, victims_left: OnceCell::new() }
    }

    /// The least number on any of the nodes, and the resource that calls for so many.
    fn victims_needed(&self, bounds: &NodeBounds, victims: &VictimBounds) -> (u64, ResourceId) {
        let mut needed = (0, ResourceId::SLOTS);
        for (resource, amount) in self.shape.demand.amounts() {
            let lacking = (amount - bounds.most_free.get(resource)).max(0) as u64;
            let count = lacking.div_ceil(victims.largest.get(resource).max(1) as u64);
            if count > needed.0 {
                needed = (count, resource);
            }
        }
        (needed.0.min(VICTIMS_COUNTED_MAX), needed.1)
    }

    /// The least that so many victims take from queues with a guarantee, where the plan minds that.
    fn least_from_guarded(&self, victims: &VictimBounds, count: u64) -> Score {
        let (planner, search) = (self.planner, self.planner.search);
        // A guarantee that is above the request too guards nothing against it.
        let mut own_queues = planner.accounting.tree().path(search.rights.leaf);
        if planner.strategy != Strategy::SpareGuarantees
            || !victims.are_limited
            || own_queues.any(|queue| search.survey.is_borrower(queue))
        {
            return Score::FIRST;
        }
        Score::new((0..count).fold(0.0, |sum, _| sum + victims.least_share.value()))
    }

    /// Whether every node has all that the guarantee lists, and only other queues could give the rest.
    fn is_beside_the_guarantee(&self, bounds: &NodeBounds) -> bool {
        let (demand, rights) = (&self.shape.demand, self.planner.search.rights);
        let may_lack = |(r, amount)| {
            demand.devices().contains(r)
                || demand.selection().is_some()
                || amount > bounds.least_free.get(r)
        };
        let mut listed = demand.amounts().filter(|&(r, _)| self.planner.is_guaranteed(r));
        rights.priority.is_none() && !listed.any(may_lack)
    }
}

impl Pricer for TaskPricer<'_, '_> {
    type Found = (Price, NodeVictims);

    fn price(&self, node: NodeId) -> Option<(Price, Self::Found)> {
        self.planner.price_on_node(self.shape, node).map(|found| (found.0, found))
    }

    fn lower_bound(&self, span: Span) -> Option<Price> {
        let planner = self.planner;
        let bounds = planner.search.survey.bounds(span)?;
        if self.selected.is_some_and(|nodes| !nodes.has_any(span.first, span.width())) {
            return None;
        }
        let victims = planner.surveyed_victims(bounds);
        let rights = planner.search.rights;
        let may_free = |r| {
            victims.is_some() && (rights.priority.is_some() || !rights.coverage.passed.contains(r))
        };
        let room = |r| if may_free(r) { bounds.most_room.get(r) } else { bounds.most_free.get(r) };
        if let Some((r, _)) = self.shape.demand.amounts().find(|&(r, amount)| amount > room(r)) {
            planner.prices.note_lack(r);
            return None;
        }
        let needed = victims.map(|victims| (victims, self.victims_needed(bounds, victims).0));
        Some(match needed {
            None | Some((_, 0)) => Price::default(),
            Some((victims, count)) => Price {
                beside_the_guarantee: self.is_beside_the_guarantee(bounds),
                from_guarded: self.least_from_guarded(victims, count),
                from_budget: None,
                cost: planner.least_cost(victims, count),
            },
        })
    }

    fn needs_too_many(&self, span: Span) -> bool {
        let planner = self.planner;
        // How many victims a queue can give is known only for the resources of a guarantee.
        if planner.search.rights.priority_scope.is_some() {
            return false;
        }
        let Some(bounds) = planner.search.survey.bounds(span) else { return false };
        let Some(victims) = bounds.victims.as_ref().filter(|all| all.are_limited) else {
            return false;
        };
        let (count, resource) = self.victims_needed(bounds, victims);
        if count <= *self.victims_left.get_or_init(|| planner.victims_left()) {
            return false;
        }
        planner.prices.note_lack(resource);
        planner.search.findings.limit_forbade.set(true);
        planner.search.findings.met_a_guard.set(true);
        true
    }

    fn confinement(&self) -> Option<Vec<NodeId>> {
        if let Some(scope) = self.planner.scope_of(self.shape) {
            return Some(scope.iter().collect());
        }
        let affinity_index = self.planner.node_cache.affinity_index();
        let domain = self.planner.overlay.affinity.confinement(affinity_index, self.shape)?;
        Some(affinity_index.label_index().members(domain).collect())
    }

    fn is_private(&self) -> bool {
        let planner = self.planner;
        planner.node_cache.affinity_index().constrains(self.shape)
            && (planner.ask.tasks > 1
                || !planner.overlay.affinity.pins.is_empty()
                || !planner.victims.is_empty())
    }
}

/// The goal is one victim that frees some of a resource under an account.
pub(super) struct QuotaPricer<'p, 'a> {
    pub planner: &'p PreemptionPlanner<'a>,
    pub account: AccountId,
    pub resource: ResourceId,
}

impl Pricer for QuotaPricer<'_, '_> {
    type Found = Victim;

    fn price(&self, node: NodeId) -> Option<(Price, Victim)> {
        let &Self { planner, account, resource } = self;
        let accounting = planner.accounting;
        let counts = |app: AppId| accounting.accounts().charges(accounting.app(app).chain, account);
        let from_budget = |one: &VictimCandidate| {
            (planner.strategy == Strategy::SpareBudgets && planner.is_under_budget(one))
                .then(|| Reverse(one.frees(resource)))
        };
        let short = ResourceSet::EMPTY.with(resource);
        let mut candidates = planner.candidates_for(node, short);
        candidates.sort_by_key(from_budget);
        let candidate = candidates.iter().find(|one| {
            one.frees(resource) > 0 && counts(one.app.id) && planner.may_take(&[], one, short)
        })?;
        let (from_budget, cost) = (from_budget(candidate), candidate.cost());
        Some((Price { from_budget, cost, ..Price::default() }, planner.victim(candidate, short)))
    }

    fn lower_bound(&self, span: Span) -> Option<Price> {
        let planner = self.planner;
        let victims = planner.surveyed_victims(planner.search.survey.bounds(span)?)?;
        // A gang may free the resource through its members on other nodes.
        let may_free = victims.largest.get(self.resource) > 0 || victims.has_gangs;
        may_free.then(|| Price { cost: planner.least_cost(victims, 1), ..Price::default() })
    }

    fn confinement(&self) -> Option<Vec<NodeId>> {
        let search = self.planner.search;
        let is_inner = search.is_inner(&self.planner.accounting.accounts()[self.account]);
        (is_inner && search.takes_surveyed && search.has_few_own_nodes())
            .then(|| search.own_nodes().collect())
    }
}
