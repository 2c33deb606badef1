//! What could be evicted from one node, and at what cost.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::draft::{Draft, Victim};
use super::rights::{Ground, is_above_guarantee};
use super::tactics::Tactic;
use crate::model::{
    Allocation, App, AppId, Demand, NodeId, QueueId, ResourceId, Resources, Room, TenantId,
};
use crate::partition::books::Tenant;
use crate::partition::nodes::{Margins, Neighbours};
use crate::policy::Score;
use crate::policy::victims::{self, Cost, Prey, Tier};

/// One task, or all that is left of a gang.
pub(super) struct Quarry<'a> {
    pub app: &'a App,
    ground: &'a Ground,
    /// Its tasks on this node.
    here: SmallVec<[(TenantId, &'a Tenant); 1]>,
    breaks_gang: bool,
    /// In the whole partition.
    frees: &'a Resources,
    /// What it weighs in the choice.
    cost: Cost,
    size: Score,
}

impl Quarry<'_> {
    pub fn is_guarded(&self) -> bool {
        !self.ground.guards.is_empty()
    }

    pub fn tasks(&self) -> impl Iterator<Item = &Allocation> {
        self.here.iter().map(|(_, tenant)| &*tenant.allocation)
    }

    pub fn frees(&self, resource: ResourceId) -> i64 {
        self.frees[resource]
    }
}

/// A node's room and rules, for one task.
#[derive(Clone)]
pub(super) struct Spot<'a> {
    pub demand: &'a Demand,
    pub room: Room,
    pub neighbours: &'a Neighbours,
    pub margins: Margins,
}

impl victims::Spot for Spot<'_> {
    fn suffices(&self) -> bool {
        self.margins.suffice() && self.room.fit(self.demand).is_ok()
    }
}

impl Prey<Spot<'_>> for Quarry<'_> {
    fn cost(&self) -> Cost {
        self.cost
    }

    fn size(&self) -> Score {
        self.size
    }

    fn relieves(&self, spot: &Spot) -> bool {
        let mut margins = spot.margins.clone();
        self.tasks().for_each(|task| margins.leave(spot.neighbours, &task.shape, 1));
        let mut held = self.tasks().flat_map(|task| task.shape.demand.amounts());
        !margins.are_spoilt()
            && (margins.improve_on(&spot.margins)
                || held.any(|(r, _)| spot.room.lacks(r, spot.demand)))
    }

    fn leave(&self, spot: &mut Spot) {
        for task in self.tasks() {
            spot.room.give(&task.shape.demand, &task.devices);
            spot.margins.leave(spot.neighbours, &task.shape, 1);
        }
    }

    fn come_back(&self, spot: &mut Spot) {
        for task in self.tasks() {
            spot.room.take(&task.shape.demand, &task.devices);
            spot.margins.leave(spot.neighbours, &task.shape, -1);
        }
    }
}

impl<'a> Draft<'a> {
    /// Cheapest first.
    pub(super) fn prey_on(&self, node: NodeId) -> Vec<Quarry<'a>> {
        let mut prey = Vec::new();
        let mut gang_members = Vec::new();
        for (id, tenant) in self.books.roster.on(node) {
            let app = &*tenant.allocation.app;
            let Some(ground) = self.hunt.grounds.get(&app.queue_id) else { continue };
            let outranked = app.queue_id != self.hunt.rights.leaf
                || Some(app.request.priority) < self.hunt.rights.priority;
            if tenant.stopping
                || !outranked
                || self.doomed.contains(&id)
                || !self.is_available(tenant, ground)
            {
                continue;
            }
            let quarry = self.quarry(id, tenant, ground);
            if app.request.gang { gang_members.push(quarry) } else { prey.push(quarry) }
        }
        self.add_gangs(gang_members, &mut prey);
        // Among equals the latest app and task go first.
        prey.sort_by_key(|quarry| {
            (
                self.tactic == Tactic::Thrifty && quarry.is_guarded(),
                quarry.cost,
                Reverse((quarry.app.id, quarry.here[0].1.allocation.task)),
            )
        });
        prey
    }

    fn is_available(&self, tenant: &Tenant, ground: &Ground) -> bool {
        let task = &tenant.allocation;
        let mut counts = self.fleet.neighbours.contributions(&task.shape, task.node.id);
        if !self.supports.is_empty() && counts.any(|count| self.supports.contains(&count)) {
            return false;
        }
        if self.books.shielded.contains(&(task.app.id, task.task)) {
            return false;
        }
        let from = tenant.since + ground.min_runtime;
        if self.now < from {
            self.hunt.spare_until(from);
        }
        from <= self.now
    }

    fn quarry(&self, id: TenantId, tenant: &'a Tenant, ground: &'a Ground) -> Quarry<'a> {
        let (app, shape) = (&*tenant.allocation.app, &tenant.allocation.shape);
        let frees = shape.demand.resources();
        let size = self.books.capacity.dominant_share(frees, &Resources::ZERO, 1.0);
        let tier = Tier {
            protected: !shape.preemptible,
            rigid: true,
            queue_priority: ground.queue_priority,
            priority: app.request.priority,
        };
        let work_lost = Score::new(self.now.since(tenant.since).as_secs_f64() * size.value());
        let cost = Cost { tier: Some(tier), work_lost, tasks: 1 };
        Quarry { app, ground, here: smallvec![(id, tenant)], breaks_gang: false, frees, cost, size }
    }

    /// The cheapest members are elastic, as far as their groups have any to spare. The others can
    /// go only with the whole gang.
    fn add_gangs(&self, mut members: Vec<Quarry<'a>>, prey: &mut Vec<Quarry<'a>>) {
        members.sort_by_key(|member| {
            (member.app.id, member.cost, Reverse(member.here[0].1.allocation.task))
        });
        let mut spent: FxHashMap<(AppId, usize), u32> = FxHashMap::default();
        let mut wholes: Vec<Quarry> = Vec::new();
        for mut member in members {
            let dossier = &self.books.dossiers[&member.app.id];
            let gang = dossier.gang.as_ref().expect("the app is a gang");
            let group = (member.app.id, gang.group_of(member.here[0].1.allocation.task));
            let spent = spent
                .entry(group)
                .or_insert_with(|| self.elastic_taken.get(&group).copied().unwrap_or(0));
            if *spent < gang.surplus(group.1) {
                *spent += 1;
                member.cost.tier.iter_mut().for_each(|tier| tier.rigid = false);
                prey.push(member);
            } else if let Some(whole) =
                wholes.last_mut().filter(|whole| whole.app.id == member.app.id)
            {
                whole.here.append(&mut member.here);
            } else if let Some(mut cost) = self.cost_of_gang(member.app.id, member.ground) {
                if self.tactic == Tactic::Wholesale {
                    let seats = self.ask.tasks.min(cost.tasks);
                    cost.work_lost = Score::new(cost.work_lost.value() / f64::from(seats));
                    cost.tasks /= seats;
                }
                let size = self.books.capacity.dominant_share(&dossier.used, &Resources::ZERO, 1.0);
                wholes.push(Quarry {
                    breaks_gang: true,
                    frees: &dossier.used,
                    cost,
                    size,
                    ..member
                });
            }
        }
        prey.append(&mut wholes);
    }

    /// `None` if a member may not be taken.
    fn cost_of_gang(&self, app: AppId, ground: &'a Ground) -> Option<Cost> {
        *self.gang_costs.borrow_mut().entry(app).or_insert_with(|| {
            self.members_of(app).try_fold(Cost::default(), |cost, id| {
                let tenant = &self.books.roster[id];
                self.is_available(tenant, ground)
                    .then(|| cost.plus(self.quarry(id, tenant, ground).cost))
            })
        })
    }

    fn members_of(&self, app: AppId) -> impl Iterator<Item = TenantId> {
        self.books.dossiers[&app].gang.iter().flat_map(|gang| gang.members.iter().copied())
    }

    /// Whether the quarry's queues are still above their guarantees once `before` have gone too.
    pub(super) fn may_take(&self, before: &[&Quarry], quarry: &Quarry) -> bool {
        quarry.ground.guards.iter().all(|&guard| {
            let within = before.iter().filter(|other| other.ground.guards.contains(&guard));
            self.stays_above(guard, |r| {
                within.clone().fold(0, |sum: i64, other| sum.saturating_add(other.frees[r]))
            })
        })
    }

    /// Whether no queue could come down to its guarantee by losing all this prey.
    pub(super) fn may_take_all(&self, prey: &[Quarry]) -> bool {
        let total = |r| prey.iter().fold(0, |sum: i64, quarry| sum.saturating_add(quarry.frees[r]));
        let mut guards: SmallVec<[QueueId; 8]> =
            prey.iter().flat_map(|quarry| &quarry.ground.guards).copied().collect();
        guards.sort_unstable();
        guards.dedup();
        guards.into_iter().all(|guard| self.stays_above(guard, total))
    }

    fn stays_above(&self, queue: QueueId, more: impl Fn(ResourceId) -> i64) -> bool {
        let taken = self.taken.get(&self.books.tree[queue].meter).unwrap_or(&Resources::ZERO);
        is_above_guarantee(self.books, queue, |r| taken[r].saturating_add(more(r)))
    }

    pub(super) fn victim(&self, quarry: &Quarry<'a>) -> Victim {
        let whole = quarry.breaks_gang.then(|| self.cost_of_gang(quarry.app.id, quarry.ground));
        Victim {
            app: quarry.app.id,
            tenants: quarry.here.iter().map(|&(id, _)| id).collect(),
            breaks_gang: quarry.breaks_gang,
            for_guarantee: quarry.app.queue_id != self.hunt.rights.leaf,
            cost: whole.flatten().unwrap_or(quarry.cost),
        }
    }

    /// The members that are not victims already.
    pub(super) fn rest_of_gang(&self, app: AppId) -> SmallVec<[TenantId; 1]> {
        self.members_of(app).filter(|id| !self.doomed.contains(id)).collect()
    }
}
