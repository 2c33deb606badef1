//! A plan in the making: victims are added until the request's quotas and seats are certain.

use std::cell::RefCell;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::hunt::{Goal, Hunt, Price};
use super::prey::Spot;
use super::tactics::Tactic;
use crate::model::{AppId, Misfit, NodeId, ResourceId, Resources, Shape, TenantId, Time};
use crate::partition::books::{Books, MeterId, PayerId};
use crate::partition::line::{Ask, Lane};
use crate::partition::nodes::{Base, Fleet, Pins, Seat, Sketch, Support, Unfit};
use crate::partition::round::Seats;
use crate::partition::state::Partition;
use crate::policy::Score;
use crate::policy::victims::{Cost, Prey, make_room};

pub(super) struct Plan {
    pub seats: Seats,
    /// In the order chosen.
    pub victims: Vec<Victim>,
}

impl Plan {
    pub fn cost(&self) -> Cost {
        self.victims.iter().map(|victim| victim.cost).fold(Cost::default(), Cost::plus)
    }
}

/// One task, or the rest of a gang.
pub(super) struct Victim {
    pub app: AppId,
    pub tenants: SmallVec<[TenantId; 1]>,
    pub breaks_gang: bool,
    pub for_guarantee: bool,
    pub cost: Cost,
}

/// The victims for one seat, and whether its node lacks something that the guarantee lists.
pub(super) type Toll = (Vec<Victim>, bool);

pub(super) struct Draft<'a> {
    pub books: &'a Books,
    pub fleet: &'a Fleet,
    pub hunt: &'a Hunt,
    pub ask: &'a Ask,
    payer: PayerId,
    pub tactic: Tactic,
    pub now: Time,
    pub sketch: Sketch<'a>,
    pub seats: FxHashMap<NodeId, Vec<Seat>>,
    pub victims: Vec<Victim>,
    /// What earlier plans must be near. Their starts would not be certain if it could be evicted.
    pub supports: FxHashSet<Support>,
    pub doomed: FxHashSet<TenantId>,
    /// By meter, what the victims free.
    pub taken: FxHashMap<MeterId, Resources>,
    /// By gang and group.
    pub elastic_taken: FxHashMap<(AppId, usize), u32>,
    pub gang_costs: RefCell<FxHashMap<AppId, Option<Cost>>>,
    /// Whether it has been found short of something that the guarantee lists.
    short_of_guaranteed: bool,
    pub evicts_for_quota: bool,
}

impl<'a> Draft<'a> {
    /// Adds victims until the request could start. `wished` has each task's own shape, if any prefers.
    pub fn draw(&mut self, wished: &[&Shape]) -> Option<()> {
        if self.tactic != Tactic::SeatsFirst {
            self.clear_quotas()?;
        }
        self.find_seats(wished)?;
        self.clear_quotas()
    }

    pub fn new(
        partition: &'a Partition,
        lane: &'a Lane,
        hunt: &'a Hunt,
        (tactic, pins): (Tactic, Pins),
        now: Time,
    ) -> Self {
        let (books, fleet) = (&partition.books, &partition.fleet);
        let (seats, victims, doomed, taken, elastic_taken, gang_costs) = Default::default();
        let reserved = partition.preemptions.followers().iter().flat_map(|one| &one.seats);
        let supports =
            reserved.flat_map(|seat| fleet.neighbours.supports(&seat.shape, seat.node.id));
        let mut draft = Self {
            supports: supports.collect(),
            books,
            fleet,
            hunt,
            ask: &lane.ask,
            payer: lane.terms.payer,
            tactic,
            now,
            sketch: Sketch::new(fleet, Base::AfterStops(&books.roster)),
            seats,
            victims,
            doomed,
            taken,
            elastic_taken,
            gang_costs,
            short_of_guaranteed: false,
            evicts_for_quota: false,
        };
        draft.sketch.crowd.pins = pins;
        let short = draft.quota_deficits().any(|(_, resource)| draft.is_guaranteed(resource));
        draft.short_of_guaranteed = short;
        draft
    }

    fn is_guaranteed(&self, resource: ResourceId) -> bool {
        let lists = |queue| self.books.tree[queue].entitlement.guarantee.listed.contains(resource);
        self.hunt.rights.guarantee.is_some_and(lists)
    }

    /// The maximums that the request would still pass.
    pub fn quota_deficits(&self) -> impl Iterator<Item = (MeterId, ResourceId)> {
        self.books.meters.of(self.payer).flat_map(move |(id, meter)| {
            let taken = self.taken.get(&id).unwrap_or(&Resources::ZERO);
            let short = move |&(r, amount): &(ResourceId, i64)| {
                amount > meter.headroom(r) + meter.leaving[r] + taken[r]
            };
            self.ask.total.amounts().filter(short).map(move |(resource, _)| (id, resource))
        })
    }

    fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.fleet.nodes().map(|node| node.id)
    }

    pub fn nodes_for(&self, shape: &Shape) -> impl Iterator<Item = NodeId> {
        let confinement = self.sketch.crowd.confinement(&self.fleet.neighbours, shape);
        let inside =
            confinement.into_iter().flat_map(|domain| self.fleet.neighbours.atlas.members(domain));
        inside.chain(self.nodes().take_while(move |_| confinement.is_none()))
    }

    fn clear_quotas(&mut self) -> Option<()> {
        loop {
            let Some((meter, resource)) = self.quota_deficits().next() else { return Some(()) };
            self.evicts_for_quota = true;
            let price = |node| {
                let counts =
                    |app: AppId| self.books.meters.charges(self.books.dossiers[&app].payer, meter);
                let prey = self.prey_on(node);
                let quarry = prey
                    .iter()
                    .find(|q| q.frees(resource) > 0 && counts(q.app.id) && self.may_take(&[], q))?;
                Some((Price { cost: quarry.cost(), ..Price::default() }, self.victim(quarry)))
            };
            let (_, victim) =
                self.hunt.cheapest(Goal::Quota(meter, resource), self.nodes(), price)?;
            self.add_victim(victim);
        }
    }

    fn find_seats(&mut self, wished: &[&Shape]) -> Option<()> {
        let assigned = if self.tactic == Tactic::Assigned { self.assign()? } else { Vec::new() };
        for (member, shape) in self.ask.members().enumerate() {
            let (id, (victims, for_guaranteed)) = match assigned.get(member) {
                Some(seat) => (seat.node.id, self.price_of_seat(shape, seat.node.id)?.1),
                None => self.cheapest_seat(shape, wished.get(member).copied())?,
            };
            self.short_of_guaranteed |= for_guaranteed;
            victims.into_iter().for_each(|victim| self.add_victim(victim));
            let devices = self.sketch.room(id)?.fit(&shape.demand).ok()?;
            self.add_seat(Seat {
                node: Arc::clone(self.fleet.node(id)?),
                shape: Arc::clone(shape),
                devices,
            });
        }
        Some(())
    }

    /// Seats for the request if all prey were gone, on the nodes where that would cost least.
    fn assign(&self) -> Option<Vec<Seat>> {
        let mut stripped = self.sketch.clone();
        let mut nodes = Vec::new();
        for node in self.fleet.nodes() {
            let prey = self.prey_on(node.id);
            prey.iter().flat_map(|quarry| quarry.tasks()).for_each(|task| stripped.remove(task));
            nodes.push((
                prey.iter().map(|quarry| quarry.cost()).fold(Cost::default(), Cost::plus),
                node,
            ));
        }
        nodes.sort_by_key(|&(cost, _)| cost);
        stripped.seat(self.ask, nodes.into_iter().map(|(_, node)| node))
    }

    pub fn price_of_seat(&self, shape: &Shape, node: NodeId) -> Option<(Price, Toll)> {
        let (room, demand) = (self.sketch.room(node)?, &shape.demand);
        let has_room = match self.fleet.fit(shape, self.fleet.node(node)?, &room) {
            Ok(_) => true,
            Err(Unfit::Room(Misfit::Short(_))) => false,
            Err(_) => return None,
        };
        let neighbours = &self.fleet.neighbours;
        let margins = self.sketch.crowd.margins(neighbours, shape, node)?;
        if has_room && margins.suffice() {
            return Some((Price::default(), (Vec::new(), false)));
        }
        let spot = Spot { demand, room, neighbours, margins };
        let prey = self.prey_on(node);
        let unguarded = self.may_take_all(&prey);
        let (cost, chosen) =
            make_room(&spot, &prey, |before, next| unguarded || self.may_take(before, next))?;
        let guarded =
            chosen.iter().filter(|quarry| self.tactic == Tactic::Thrifty && quarry.is_guarded());
        let from_guarded = Score::new(guarded.fold(0.0, |sum, quarry| sum + quarry.size().value()));
        let victims: Vec<_> = chosen.into_iter().map(|quarry| self.victim(quarry)).collect();
        let for_guaranteed =
            demand.amounts().any(|(r, _)| self.is_guaranteed(r) && spot.room.lacks(r, demand));
        let beside_the_guarantee =
            !for_guaranteed && victims.iter().any(|victim| victim.for_guarantee);
        Some((Price { beside_the_guarantee, from_guarded, cost }, (victims, for_guaranteed)))
    }

    fn add_victim(&mut self, mut victim: Victim) {
        if victim.breaks_gang {
            victim.tenants = self.rest_of_gang(victim.app);
        } else if self.doomed.contains(&victim.tenants[0]) {
            return;
        } else if let Some(gang) = &self.books.dossiers[&victim.app].gang {
            let group = gang.group_of(self.books.roster[victim.tenants[0]].allocation.task);
            *self.elastic_taken.entry((victim.app, group)).or_default() += 1;
        }
        self.set_doomed(&victim, true);
        victim
            .tenants
            .iter()
            .for_each(|&id| self.hunt.touch(self.books.roster[id].allocation.node.id));
        self.victims.push(victim);
    }

    pub fn set_doomed(&mut self, victim: &Victim, doomed: bool) {
        let payer = self.books.dossiers[&victim.app].payer;
        for &id in &victim.tenants {
            let task = &self.books.roster[id].allocation;
            if doomed {
                self.doomed.insert(id);
                self.sketch.remove(task);
            } else {
                self.doomed.remove(&id);
                self.sketch.restore(task);
            }
            for (meter, _) in self.books.meters.of(payer) {
                let taken = self.taken.entry(meter).or_default();
                if doomed {
                    task.shape.demand.add_to(taken)
                } else {
                    task.shape.demand.take_from(taken)
                }
            }
        }
    }

    pub fn add_seat(&mut self, seat: Seat) {
        self.sketch.book(&seat);
        self.seats.entry(seat.node.id).or_default().push(seat);
    }

    pub fn finish(mut self) -> Option<Plan> {
        self.spare_whom_we_can();
        if !self.short_of_guaranteed && self.victims.iter().any(|victim| victim.for_guarantee) {
            return None;
        }
        let seats = self.seats_in_order();
        // A gang that broke elsewhere may have taken what a seat had to be near.
        self.sketch.obeys(seats.iter()).then_some(Plan { seats, victims: self.victims })
    }

    /// As [`Ask::members`].
    pub fn seats_in_order(&self) -> Seats {
        let mut seats: Seats = self.seats.values().flatten().cloned().collect();
        let kind =
            |seat: &Seat| self.ask.kinds.iter().position(|(shape, _)| shape.id == seat.shape.id);
        seats.sort_by_key(|seat| (kind(seat), seat.node.id));
        seats
    }
}
