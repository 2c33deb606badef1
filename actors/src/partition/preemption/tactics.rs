//! The ways in which a plan is drawn. Victims are chosen greedily, seat by seat, and each further
//! tactic mends one way in which that can miss a plan or a cheaper one.

use std::cell::Cell;
use std::cmp::Reverse;

use super::draft::{Draft, Plan};
use super::hunt::Hunt;
use crate::model::{Shape, Time, UNLIMITED};
use crate::partition::line::{Lane, Member};
use crate::partition::nodes::{Base, Pins, Sketch};
use crate::partition::state::Partition;
use crate::policy::victims::Cost;

/// Domains in which a plan is drawn for the sake of a group's later tasks, the roomiest first.
const ROOMIER_PLANS_MAX: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Tactic {
    Cheapest,
    /// Victims for the quota may use up what a queue could give on the right node.
    SeatsFirst,
    /// So may the victims for an early seat. Takes least from queues that have a guarantee.
    Thrifty,
    /// The cheapest node for one kind of task may be the only one for another. Seats the request as
    /// if all prey were gone, and evicts there.
    Assigned,
    /// A gang that is too dear for one seat may be cheap for all those that it frees.
    Wholesale,
}

/// One request, and the rights under which it would evict.
#[derive(Clone, Copy)]
pub(super) struct Case<'a> {
    pub partition: &'a Partition,
    pub lane: &'a Lane,
    pub member: &'a Member,
    pub hunt: &'a Hunt,
    pub now: Time,
}

impl Case<'_> {
    pub fn plan(self) -> Option<Plan> {
        let Self { partition, lane, member, hunt, now } = self;
        // The request is charged before its victims are credited.
        let countable = partition.books.meters.of(lane.terms.payer).all(|(_, meter)| {
            lane.ask.total.amounts().all(|(r, amount)| amount <= UNLIMITED - meter.used[r])
        });
        if hunt.grounds.is_empty() || !countable {
            return None;
        }
        let wishers = partition.wishers(&lane.ask, member, now);
        let wished: Vec<&Shape> = wishers.map(|wisher| &**wisher.shape).collect();
        let mut roomy = Sketch::new(&partition.fleet, Base::Vacated(&partition.books.roster));
        // What keeps the request out may be among the victims.
        roomy.crowd = roomy.crowd.without_obstacles();
        let anchorings = roomy.anchorings(&lane.ask, partition.fleet.nodes().map(|node| node.id));
        let plans = anchorings.iter().filter_map(|pins| self.plan_at(pins, &wished));
        let cheapest = plans.min_by_key(|plan| self.rank(plan, &wished))?;
        self.roomier(&cheapest, anchorings, &wished).or(Some(cheapest))
    }

    fn rank(self, plan: &Plan, wished: &[&Shape]) -> (Cost, usize) {
        let seats = wished.iter().zip(&plan.seats);
        let tiers =
            seats.filter_map(|(shape, seat)| self.partition.fleet.tier_of(shape, &seat.node));
        (plan.cost(), tiers.sum())
    }

    /// The first of a group chooses the domain for the rest, so it goes where more of them could
    /// follow, if it needs no victim of a higher tier there.
    fn roomier(
        self,
        cheapest: &Plan,
        mut anchorings: Vec<Pins>,
        wished: &[&Shape],
    ) -> Option<Plan> {
        let Self { partition, lane, member, hunt, now } = self;
        let (fleet, groups) = (&partition.fleet, partition.groups_of(&lane.ask, Some(member)));
        let (seat, most) = cheapest.seats.iter().find_map(|seat| {
            let group = groups.get(&seat.shape.id).filter(|group| group.most > group.least)?;
            Some((seat, group.most))
        })?;
        let counter = fleet.unfounded(&seat.shape)?;
        let draft = Draft::new(partition, lane, hunt, (Tactic::Cheapest, Pins::new()), now);
        let to_beat =
            draft.reach(&seat.shape, fleet.neighbours.domain(counter, seat.node.id)?, most);
        // Victims for a quota, like the rest of a gang, free room elsewhere and could leave one spare.
        (to_beat < most && draft.quota_deficits().next().is_none()).then_some(())?;
        let is_fair = |plan: &Plan| {
            plan.cost().tier <= cheapest.cost().tier
                && (plan.victims.len() == 1 || plan.victims.iter().all(|one| !one.breaks_gang))
        };
        if lane.ask.tasks == 1 {
            let domains = draft.sketch.domains(counter, fleet.nodes().map(|node| node.id));
            anchorings = domains.map(|domain| Pins::from_elem((counter, domain), 1)).collect();
        }
        let reach = |pins: Pins| {
            let &(_, domain) = pins.iter().find(|&&(pinned, _)| pinned == counter)?;
            Some((draft.reach(&seat.shape, domain, most), pins)).filter(|one| one.0 > to_beat)
        };
        let mut better: Vec<_> = anchorings.into_iter().filter_map(reach).collect();
        better.sort_by_key(|&(reach, _)| Reverse(reach));
        better.truncate(ROOMIER_PLANS_MAX);
        better.chunk_by(|a, b| a.0 == b.0).find_map(|equals| {
            let plans = equals.iter().filter_map(|(_, pins)| self.plan_at(pins, wished));
            plans.filter(is_fair).min_by_key(|plan| self.rank(plan, wished))
        })
    }

    fn plan_at(self, pins: &Pins, wished: &[&Shape]) -> Option<Plan> {
        let Self { partition, lane, hunt, now, .. } = self;
        let (for_quota, met_a_gang) = (Cell::new(false), Cell::new(false));
        let draw = |tactic| {
            // The prices that the round's plans share hold only for the plainest of them.
            let is_shared = tactic == Tactic::Cheapest && pins.is_empty();
            (!is_shared).then(|| hunt.forget());
            let mut draft = Draft::new(partition, lane, hunt, (tactic, pins.clone()), now);
            let drawn = draft.draw(wished);
            for_quota.set(for_quota.get() || draft.evicts_for_quota);
            met_a_gang.set(met_a_gang.get() || !draft.gang_costs.borrow().is_empty());
            let plan = drawn.and_then(|()| draft.finish());
            (!is_shared || plan.is_none()).then(|| hunt.forget());
            plan
        };
        let several = lane.ask.tasks > 1;
        let draw_if = |applies: bool, tactic| applies.then(|| draw(tactic)).flatten();
        let guarded = hunt.grounds.values().any(|ground| !ground.guards.is_empty());
        let plan = draw(Tactic::Cheapest)
            .or_else(|| draw_if(for_quota.get(), Tactic::SeatsFirst))
            .or_else(|| draw_if(several && guarded, Tactic::Thrifty))
            .or_else(|| draw_if(lane.ask.kinds.len() > 1, Tactic::Assigned))?;
        let wholesale =
            draw_if(several && met_a_gang.get() && !plan.victims.is_empty(), Tactic::Wholesale);
        [plan].into_iter().chain(wholesale).min_by_key(Plan::cost)
    }
}
