//! What could be evicted from one node, and at what cost.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::hint::black_box;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::guards::Guarded;
use super::planner::{PreemptionPlanner, Victim};
use super::rights::VictimQueue;
use super::strategies::Strategy;
use crate::model::{
    Allocation, App, AppId, Demand, NodeId, NodeResources, QueueId, ResourceId, ResourceSet,
    Resources, RunningTaskId, TaskId,
};
use crate::partition::state::{AffinityIndex, Margins, RunningTask};
use crate::policy::guarantee::Counted;
use crate::policy::victims::{Cost, Evictable, Tier};
use crate::policy::{Score, victims};

/// One task, or all that is left of a gang.
pub(super) struct VictimCandidate<'a> {
    pub app: &'a App,
    victim_queue: Rc<VictimQueue>,
    /// Its tasks on this node.
    here: SmallVec<[(RunningTaskId, &'a RunningTask); 1]>,
    breaks_gang: bool,
    /// In the whole partition.
    frees: &'a Resources,
    /// What it weighs in the choice.
    cost: Cost,
    size: Score,
}

impl VictimCandidate<'_> {
    pub fn is_guarded(&self) -> bool {
        !self.victim_queue.guards.is_empty()
    }

    fn guarded(&self) -> Guarded<'_> {
        Guarded { leaf: self.app.queue_id, guards: &self.victim_queue.guards, holds: self.frees }
    }

    pub fn tasks(&self) -> impl Iterator<Item = &Allocation> {
        self.here.iter().map(|(_, running_task)| &*running_task.allocation)
    }

    pub fn frees(&self, resource: ResourceId) -> i64 {
        self.frees[resource]
    }
}

/// A node's resources and affinity margins, for one task.
#[derive(Clone)]
pub(super) struct NodeFit<'a> {
    pub demand: &'a Demand,
    /// What the node lacks before any victim goes.
    pub short: ResourceSet,
    pub resources: NodeResources,
    pub affinity_index: &'a AffinityIndex,
    pub margins: Margins,
}

impl NodeFit<'_> {
    /// Whether the task has something that the node lacks. Described devices count only if they match.
    fn lacks_part_of(&self, task: &Allocation) -> bool {
        let Self { demand, resources, .. } = self;
        let is_of_use = |resource| {
            demand.selection_of(resource).is_none()
                || resources.wants_any(demand, &task.devices)
                || !resources.lacks_selected(demand)
        };
        task.shape.demand.amounts().any(|(r, _)| resources.lacks(r, demand) && is_of_use(r))
    }

    /// Whether the candidate has a described device that the demand could use.
    pub fn wants_device_of(&self, candidate: &VictimCandidate) -> bool {
        candidate.tasks().any(|task| self.resources.wants_any(self.demand, &task.devices))
    }

    /// The shares of the demand that the candidate frees, summed over the resources that the node lacks.
    pub fn share_freed_by(&self, candidate: &VictimCandidate) -> Score {
        let lacking = self.demand.amounts().filter(|&(r, _)| self.resources.lacks(r, self.demand));
        let shares = lacking.flat_map(|(r, asked)| {
            candidate
                .tasks()
                .map(move |task| task.shape.demand.resources()[r] as f64 / asked as f64)
        });
        Score::new(shares.fold(0.0, |sum, share| sum + share))
    }
}

impl victims::NodeFit for NodeFit<'_> {
    fn suffices(&self) -> bool {
        self.margins.suffice() && self.resources.fits(self.demand)
    }
}

impl Evictable<NodeFit<'_>> for VictimCandidate<'_> {
    fn cost(&self) -> Cost {
        self.cost
    }

    fn size(&self) -> Score {
        self.size
    }

    fn relieves(&self, node_fit: &NodeFit) -> bool {
        let mut margins = Cow::Borrowed(&node_fit.margins);
        for task in self.tasks().filter(|task| task.shape.affinity_terms.is_some()) {
            margins.to_mut().leave(node_fit.affinity_index, &task.shape, 1);
        }
        !margins.have_lost_partner()
            && (margins.improve_on(&node_fit.margins)
                || self.tasks().any(|task| node_fit.lacks_part_of(task)))
    }

    fn leave(&self, node_fit: &mut NodeFit) {
        for task in self.tasks() {
            node_fit.resources.give(&task.shape.demand, &task.devices);
            node_fit.margins.leave(node_fit.affinity_index, &task.shape, 1);
        }
    }

    fn come_back(&self, node_fit: &mut NodeFit) {
        for task in self.tasks() {
            node_fit.resources.take(&task.shape.demand, &task.devices);
            node_fit.margins.leave(node_fit.affinity_index, &task.shape, -1);
        }
    }
}

impl<'a> PreemptionPlanner<'a> {
    /// Cheapest first.
    pub(super) fn candidates_on(&self, node: NodeId) -> Vec<VictimCandidate<'a>> {
        self.search.nodes_priced.set(self.search.nodes_priced.get() + 1);
        let mut count = 0;
        for (_, RunningTask { allocation, .. }) in self.accounting.running().on(node) {
            // Fetches both cache lines of each allocation, in a loop short enough for the misses to overlap.
            black_box((Arc::as_ptr(&allocation.app), allocation.devices.len()));
            count += 1;
        }
        let mut candidates = Vec::with_capacity(count);
        let mut gang_members = Vec::new();
        for (id, running_task) in self.accounting.running().on(node) {
            let app = &*running_task.allocation.app;
            let Some(victim_queue) = self.search.victim_queue(app.queue_id) else { continue };
            let outranked =
                self.search.rights.reclaims_from(app) || self.search.rights.may_outrank(app);
            if running_task.stopping
                || !outranked
                || self.evicted.contains(&id)
                || !self.is_available(running_task, &victim_queue)
            {
                continue;
            }
            let candidate = self.candidate(id, running_task, victim_queue);
            match self.accounting.gang_group(id) {
                Some(_) => gang_members.push(candidate),
                None if self.gives_only_elastic(app) => {}
                None => candidates.push(candidate),
            }
        }
        self.add_gangs(gang_members, &mut candidates);
        // Among equals the latest app and task go first.
        let order = |candidate: &VictimCandidate| {
            let is_spared = self.strategy == Strategy::SpareGuarantees && candidate.is_guarded();
            (is_spared, candidate.cost)
        };
        let age = |candidate: &VictimCandidate| {
            Reverse((candidate.app.id, candidate.here[0].1.allocation.task))
        };
        candidates.sort_by(|a, b| order(a).cmp(&order(b)).then_with(|| age(a).cmp(&age(b))));
        candidates
    }

    fn gives_only_elastic(&self, app: &App) -> bool {
        app.queue_id == self.search.rights.leaf
            && Some(app.request.priority) == self.search.rights.priority
    }

    #[inline]
    fn is_available(&self, running_task: &RunningTask, victim_queue: &VictimQueue) -> bool {
        let task = &running_task.allocation;
        let counts = || self.node_cache.affinity_index().contributions(&task.shape, task.node.id);
        if !self.supports.is_empty() && counts().any(|count| self.supports.contains(&count)) {
            return false;
        }
        if self.spares_protected && !task.shape.preemptible
            || self.accounting.protections().forbid((task.app.id, task.task))
        {
            return false;
        }
        let from = running_task.since + victim_queue.min_runtime;
        if self.now < from {
            self.search.spare_until(from);
        }
        from <= self.now
    }

    fn candidate(
        &self,
        id: RunningTaskId,
        running_task: &'a RunningTask,
        victim_queue: Rc<VictimQueue>,
    ) -> VictimCandidate<'a> {
        let (app, shape) = (&*running_task.allocation.app, &running_task.allocation.shape);
        let frees = shape.demand.resources();
        let size = self.accounting.capacity().dominant_share(frees, &Resources::ZERO, 1.0);
        let tier = Tier {
            protected: !shape.preemptible,
            has_guaranteed_device: self
                .accounting
                .devices_in(frees)
                .intersects(victim_queue.guaranteed_devices),
            rigid: true,
            queue_priority: victim_queue.queue_priority,
            priority: app.request.priority,
        };
        let work_lost = Score::new(self.now.since(running_task.since).as_secs_f64() * size.value());
        let cost = Cost { tier: Some(tier), work_lost, tasks: 1 };
        VictimCandidate {
            app,
            victim_queue,
            here: smallvec![(id, running_task)],
            breaks_gang: false,
            frees,
            cost,
            size,
        }
    }

    /// The cheapest members are elastic, as far as their groups have any to spare. The others can
    /// go only with the whole gang.
    fn add_gangs(
        &self,
        mut members: Vec<VictimCandidate<'a>>,
        candidates: &mut Vec<VictimCandidate<'a>>,
    ) {
        members.sort_by_key(|member| {
            (member.app.id, member.cost, Reverse(member.here[0].1.allocation.task))
        });
        let mut taken: FxHashMap<(AppId, usize), u32> = FxHashMap::default();
        let mut wholes: Vec<VictimCandidate> = Vec::new();
        for mut member in members {
            let info = self.accounting.app(member.app.id);
            let group =
                self.accounting.gang_group(member.here[0].0).expect("the task is in a gang");
            let group = (member.app.id, group);
            let taken = taken
                .entry(group)
                .or_insert_with(|| self.elastic_taken.get(&group).copied().unwrap_or(0));
            if *taken < self.accounting.gang_surplus(group.0, group.1) {
                *taken += 1;
                member.cost.tier.iter_mut().for_each(|tier| tier.rigid = false);
                candidates.push(member);
            } else if self.gives_only_elastic(member.app) {
                continue;
            } else if let Some(whole) =
                wholes.last_mut().filter(|whole| whole.app.id == member.app.id)
            {
                whole.here.append(&mut member.here);
            } else if let Some(mut cost) = self.cost_of_gang(member.app.id, &member.victim_queue) {
                if self.strategy == Strategy::WholeGangs {
                    let freed = self.ask.tasks.min(cost.tasks);
                    cost.work_lost = Score::new(cost.work_lost.value() / f64::from(freed));
                    cost.tasks /= freed;
                }
                let size =
                    self.accounting.capacity().dominant_share(&info.used, &Resources::ZERO, 1.0);
                wholes.push(VictimCandidate {
                    breaks_gang: true,
                    frees: &info.used,
                    cost,
                    size,
                    ..member
                });
            }
        }
        candidates.append(&mut wholes);
    }

    /// `None` if a member may not be taken.
    fn cost_of_gang(&self, app: AppId, victim_queue: &Rc<VictimQueue>) -> Option<Cost> {
        self.search.findings.met_a_gang.set(true);
        *self.gang_costs.borrow_mut().entry(app).or_insert_with(|| {
            self.members_of(app).try_fold(Cost::default(), |cost, id| {
                let running_task = &self.accounting.running()[id];
                self.is_available(running_task, victim_queue).then(|| {
                    cost.plus(self.candidate(id, running_task, Rc::clone(victim_queue)).cost)
                })
            })
        })
    }

    fn members_of(&self, app: AppId) -> impl Iterator<Item = RunningTaskId> {
        self.accounting.gang_members(app)
    }

    /// Whether the candidate's guarantees and disruption budgets let it go, once `before` have gone too, for a
    /// request that is `short` of these resources.
    pub(super) fn may_take(
        &self,
        before: &[&VictimCandidate],
        candidate: &VictimCandidate,
        short: ResourceSet,
    ) -> bool {
        let freed_before = |guard: QueueId, resource, counted| {
            let guarantee = &self.accounting.tree()[guard].entitlement.guarantee;
            let counts = |other: &&&VictimCandidate| {
                other.victim_queue.guards.contains(&guard)
                    && (counted == Counted::AllTasks || guarantee.is_for_devices_of(other.frees))
            };
            before
                .iter()
                .filter(counts)
                .fold(0, |sum: i64, other| sum.saturating_add(other.frees[resource]))
        };
        let allowed = self.keeps_disruption_budgets(before, candidate)
            && (!candidate.is_guarded()
                || self.guards_allow(candidate.guarded(), short, freed_before));
        if !allowed {
            self.search.findings.limit_forbade.set(true);
        }
        allowed
    }

    fn keeps_disruption_budgets(
        &self,
        before: &[&VictimCandidate],
        candidate: &VictimCandidate,
    ) -> bool {
        if !self.is_under_budget(candidate) {
            return true;
        }
        let chosen = before.iter().flat_map(|one| self.stopped_by(one));
        let victims = chosen.chain(self.stopped_by(candidate)).chain(self.evicted.iter().copied());
        let allowed =
            self.accounting.protections().budgets_allow(victims.map(|id| self.key_of(id)));
        if !allowed {
            self.search.findings.budget_forbade.set(true);
        }
        allowed
    }

    #[inline]
    pub(super) fn is_under_budget(&self, candidate: &VictimCandidate) -> bool {
        let protections = self.accounting.protections();
        protections.has_disruption_budgets()
            && self.stopped_by(candidate).any(|id| protections.budget_of(self.key_of(id)).is_some())
    }

    /// The tasks that would stop, on any node. Some may be given twice.
    fn stopped_by(&self, candidate: &VictimCandidate) -> impl Iterator<Item = RunningTaskId> {
        let gang = candidate.breaks_gang.then(|| self.members_of(candidate.app.id));
        candidate.here.iter().map(|&(id, _)| id).chain(gang.into_iter().flatten())
    }

    fn key_of(&self, id: RunningTaskId) -> (AppId, TaskId) {
        let task = &self.accounting.running()[id].allocation;
        (task.app.id, task.task)
    }

    /// Whether neither a guarantee nor a disruption budget could forbid taking all these candidates.
    pub(super) fn may_take_all(&self, candidates: &[VictimCandidate], short: ResourceSet) -> bool {
        let guarded = || candidates.iter().filter(|candidate| candidate.is_guarded());
        let total =
            guarded().fold(Resources::ZERO, |sum, candidate| sum.saturating_add(candidate.frees));
        guarded().all(|candidate| self.guards_allow(candidate.guarded(), short, |_, r, _| total[r]))
            && !candidates.iter().any(|candidate| self.is_under_budget(candidate))
    }

    /// For the victims that have been chosen, once they all have.
    pub(super) fn could_any_victim_reclaim(&self) -> bool {
        let unlisted =
            |victim: &&Victim| !victim.short.without(self.search.rights.coverage.within).is_empty();
        self.victims.iter().filter(|victim| victim.for_guarantee).filter(unlisted).any(|victim| {
            let (info, task) = (
                self.accounting.app(victim.app),
                &self.accounting.running()[victim.running_tasks[0]],
            );
            let holds = if victim.breaks_gang {
                &info.used
            } else {
                task.allocation.shape.demand.resources()
            };
            self.search.victim_queue(info.app.queue_id).is_some_and(|queue| {
                self.could_reclaim_afterwards(
                    Guarded { leaf: info.app.queue_id, guards: &queue.guards, holds },
                    victim.short,
                )
            })
        })
    }

    pub(super) fn victim(&self, candidate: &VictimCandidate<'a>, short: ResourceSet) -> Victim {
        let whole = candidate
            .breaks_gang
            .then(|| self.cost_of_gang(candidate.app.id, &candidate.victim_queue));
        Victim {
            app: candidate.app.id,
            running_tasks: candidate.here.iter().map(|&(id, _)| id).collect(),
            breaks_gang: candidate.breaks_gang,
            for_guarantee: self.search.rights.reclaims_from(candidate.app),
            short,
            cost: whole.flatten().unwrap_or(candidate.cost),
        }
    }

    /// The members that are not victims already.
    pub(super) fn rest_of_gang(&self, app: AppId) -> SmallVec<[RunningTaskId; 1]> {
        self.members_of(app).filter(|id| !self.evicted.contains(id)).collect()
    }
}
