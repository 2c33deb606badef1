//! A plan in the making: victims are added until the request's quotas and assignments are certain.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::candidates::{NodeFit, VictimCandidate};
use super::pricers::QuotaPricer;
use super::prices::{Goal, PlanPrices, Price, Weighing};
use super::search::VictimSearch;
use super::strategies::{PreemptionRequest, Strategy};
use crate::model::{
    AppId, Demand, Misfit, NodeId, NodeResources, NodeSet, QueueId, ResourceId, ResourceSet,
    Resources, RunningTaskId, Shape, Time,
};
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

/// Whether a node lacks one of these resources for its assignments.
pub(in crate::partition::actions::preempt) fn lacks_any<'a>(
    among: ResourceSet,
    mut node: NodeResources,
    assignments: impl IntoIterator<Item = &'a Assignment>,
) -> bool {
    assignments.into_iter().any(|Assignment { shape, devices, .. }| {
        node.take(&shape.demand, devices);
        let is_overdrawn = |r| {
            node.free()[r] < 0
                || shape.demand.selection_of(r).is_some()
                    && !node.honours_selection(&shape.demand, devices)
                || shape.demand.selection_of(r).is_none()
                    && shape.demand.devices().contains(r)
                    && node.free_by_device(r).any(|(_, free)| free < 0)
        };
        among.iter().any(|r| shape.demand.resources()[r] > 0 && is_overdrawn(r))
    })
}

/// One task, or the rest of a gang.
pub(in crate::partition::actions::preempt) struct Victim {
    pub app: AppId,
    pub running_tasks: SmallVec<[RunningTaskId; 1]>,
    pub breaks_gang: bool,
    pub for_guarantee: bool,
    /// What the request lacked when it was chosen.
    pub short: ResourceSet,
    pub cost: Cost,
}

/// The victims for one assignment, and whether its node lacks something that the guarantee lists.
pub(super) type NodeVictims = (Vec<Victim>, bool);

pub(super) struct PreemptionPlanner<'a> {
    pub accounting: &'a Accounting,
    pub node_cache: &'a NodeCache,
    pub search: &'a VictimSearch<'a>,
    pub prices: PlanPrices<'a>,
    pub app: AppId,
    pub ask: &'a Ask,
    /// Each task's own shape, if any has a locality preference.
    pub preferred: &'a [&'a Shape],
    /// The only nodes on which it seeks victims for compact tasks, if it is kept to some.
    pub scope: Option<Rc<NodeSet>>,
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
    /// By queue, what those free that ask for a device which its guarantee lists.
    pub taken_with_devices: FxHashMap<QueueId, Resources>,
    /// By gang and group.
    pub elastic_taken: FxHashMap<(AppId, usize), u32>,
    pub gang_costs: RefCell<FxHashMap<AppId, Option<Cost>>>,
    /// Whether it has been found short of something that the guarantee covers.
    short_of_guaranteed: bool,
    /// What its maximums lack before any victim goes.
    short_of_quota: ResourceSet,
    after_stops: &'a ClusterOverlay<'a>,
    pub evicts_for_quota: bool,
}

impl<'a> PreemptionPlanner<'a> {
    /// Adds victims until the request could start.
    pub fn choose(&mut self) -> Option<()> {
        if self.strategy != Strategy::NodesFirst {
            self.clear_quotas()?;
        }
        self.find_assignments()?;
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
            app: request.requests.app.id,
            ask: &class.ask,
            preferred: request.preferred,
            scope: None,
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
            taken_with_devices: FxHashMap::default(),
            short_of_guaranteed: false,
            short_of_quota: ResourceSet::EMPTY,
            after_stops: request.after_stops(),
            evicts_for_quota: false,
        };
        planner.overlay.affinity.pins = pins;
        planner.short_of_quota = planner.quota_deficits().map(|(_, resource)| resource).collect();
        planner.short_of_guaranteed =
            planner.short_of_quota.intersects(search.rights.coverage.within);
        planner
    }

    pub fn is_guaranteed(&self, resource: ResourceId) -> bool {
        self.search.rights.coverage.within.contains(resource)
    }

    /// The node's candidates for a request that is `short` of these resources. It takes none from another queue
    /// if it passes its guarantee in one.
    pub fn candidates_for(&self, node: NodeId, short: ResourceSet) -> Vec<VictimCandidate<'a>> {
        let rights = self.search.rights;
        if !short.intersects(rights.coverage.passed) {
            return self.candidates_on(node);
        }
        let mut candidates = rights.priority.map(|_| self.candidates_on(node)).unwrap_or_default();
        candidates.retain(|candidate| candidate.app.queue_id == rights.leaf);
        candidates
    }

    /// What the account would use once the victims have gone.
    pub fn used(&self, id: AccountId, resource: ResourceId) -> i64 {
        let account = &self.accounting.accounts()[id];
        let taken = self.taken.get(&id).map_or(0, |taken| taken[resource]);
        account.used[resource] - account.leaving[resource] - taken
    }

    /// The maximums that the request would still pass.
    pub fn quota_deficits(&self) -> impl Iterator<Item = (AccountId, ResourceId)> {
        self.accounting.accounts().of(self.chain).flat_map(move |(id, account)| {
            let used = move |r| self.used(id, r);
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

    fn find_assignments(&mut self) -> Option<()> {
        let assigned =
            if self.strategy == Strategy::Assigned { self.assign()? } else { Vec::new() };
        for (member, shape) in self.ask.members().enumerate() {
            let (id, victims) = match assigned.get(member) {
                Some(assignment) => {
                    (assignment.node.id, self.price_on_node(shape, assignment.node.id)?.1)
                }
                None => self.cheapest_node(shape, self.preferred.get(member).copied())?,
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

    pub fn scope_of(&self, shape: &Shape) -> Option<&NodeSet> {
        self.scope.as_deref().filter(|_| shape.compact.is_some())
    }

    /// A task that lacks the devices that it selects counts as lacking its GPUs, however many others are free,
    /// since those are what guarantees list.
    fn lacking(&self, resources: &NodeResources, demand: &Demand) -> ResourceSet {
        let short: ResourceSet =
            demand.amounts().map(|(r, _)| r).filter(|&r| resources.lacks(r, demand)).collect();
        let lacks_gpus =
            demand.resources()[ResourceId::GPU] > 0 && resources.lacks_selected(demand);
        if lacks_gpus { short.with(ResourceId::GPU) } else { short }
    }

    pub fn price_on_node(&self, shape: &Shape, node: NodeId) -> Option<(Price, NodeVictims)> {
        self.scope_of(shape).is_none_or(|scope| scope.contains(node)).then_some(())?;
        let (resources, demand) = (self.overlay.resources(node)?, &shape.demand);
        let short = self.lacking(&resources, demand);
        for resource in short.iter() {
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
        let node_fit = NodeFit { demand, short, resources, affinity_index, margins };
        let mut candidates = self.candidates_for(node, short);
        if self.search.rights.is_for_device_tasks
            && self.accounting.devices_in(demand.resources()).is_empty()
        {
            candidates.retain(|candidate| candidate.app.queue_id == self.search.rights.leaf);
        }
        let mut found = self.price_among(&node_fit, &candidates);
        if found.is_none() && demand.selection().is_some() {
            // Victims with other devices may have used up what a guarantee or a disruption budget allows.
            candidates.sort_by_cached_key(|one| !node_fit.wants_device_of(one));
            found = self.price_among(&node_fit, &candidates);
        }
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
        let (short, unguarded) = (node_fit.short, self.may_take_all(candidates, node_fit.short));
        let (cost, chosen) = choose_victims(node_fit, candidates, |before, next| {
            unguarded || self.may_take(before, next, short)
        })?;
        let guarded = chosen.iter().filter(|candidate| {
            self.strategy == Strategy::SpareGuarantees && candidate.is_guarded()
        });
        let from_guarded =
            Score::new(guarded.fold(0.0, |sum, candidate| sum + candidate.size().value()));
        let victims: Vec<_> =
            chosen.into_iter().map(|candidate| self.victim(candidate, short)).collect();
        let for_guaranteed = short.intersects(self.search.rights.coverage.within);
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
            let (demand, tree) = (&task.shape.demand, self.accounting.tree());
            let devices = self.accounting.running()[id].devices;
            let count = |taken: &mut Resources| {
                if evicted { demand.add_to(taken) } else { demand.take_from(taken) }
            };
            for (account, _) in self.accounting.accounts().of(chain) {
                count(self.taken.entry(account).or_default());
            }
            for queue in tree.path(task.app.queue_id).take_while(|_| !devices.is_empty()) {
                if tree[queue].entitlement.guarantee.devices.intersects(devices) {
                    count(self.taken_with_devices.entry(queue).or_default());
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
        if self.scope.is_some() {
            self.tighten_assignments();
        }
        if self.victims.iter().any(|victim| victim.for_guarantee)
            && (!self.short_of_guaranteed
                || self.is_short_of_passed()
                || self.could_any_victim_reclaim())
        {
            return None;
        }
        let assignments = self.assignments_in_order();
        // A gang that broke elsewhere may have taken what an assignment had to be near.
        self.overlay
            .satisfies_affinity(assignments.iter())
            .then_some(Plan { assignments, victims: self.victims })
    }

    /// Whether it needs victims for a resource in which it passes its guarantee. Those for an earlier task may
    /// have hidden that from a later one.
    fn is_short_of_passed(&self) -> bool {
        let passed = self.search.rights.coverage.passed;
        let is_short_on = |(&node, assignments): (&NodeId, &Vec<Assignment>)| {
            self.after_stops.resources(node).is_some_and(|mut resources| {
                assignments.iter().any(|Assignment { shape, .. }| {
                    let is_short = passed.intersects(self.lacking(&resources, &shape.demand));
                    // The plan may have given it a victim's device although another is free.
                    let devices = resources.choose_devices(&shape.demand).unwrap_or_default();
                    resources.take(&shape.demand, &devices);
                    is_short
                })
            })
        };
        !passed.is_empty()
            && (self.short_of_quota.intersects(passed) || self.assignments.iter().any(is_short_on))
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
