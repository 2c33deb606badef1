//! The ways in which a plan is drawn. Victims are chosen greedily, seat by seat, and each further
//! tactic mends one way in which that can miss a plan or a cheaper one.

use std::cell::Cell;

use super::draft::{Draft, Plan};
use super::hunt::Hunt;
use crate::model::{Time, UNLIMITED};
use crate::partition::line::Lane;
use crate::partition::nodes::{Base, Pins, Sketch};
use crate::partition::state::Partition;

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

pub(super) fn plan(partition: &Partition, lane: &Lane, hunt: &Hunt, now: Time) -> Option<Plan> {
    // The request is charged before its victims are credited.
    let countable = partition.books.meters.of(lane.terms.payer).all(|(_, meter)| {
        lane.ask.total.amounts().all(|(r, amount)| amount <= UNLIMITED - meter.used[r])
    });
    if hunt.grounds.is_empty() || !countable {
        return None;
    }
    let mut roomy = Sketch::new(&partition.fleet, Base::Vacated(&partition.books.roster));
    // What keeps the request out may be among the victims.
    roomy.crowd = roomy.crowd.without_obstacles();
    let anchorings = roomy.anchorings(&lane.ask, partition.fleet.nodes().map(|node| node.id));
    let plans = anchorings.iter().filter_map(|pins| plan_at(partition, lane, hunt, pins, now));
    plans.min_by_key(Plan::cost)
}

fn plan_at(
    partition: &Partition,
    lane: &Lane,
    hunt: &Hunt,
    pins: &Pins,
    now: Time,
) -> Option<Plan> {
    let (for_quota, met_a_gang) = (Cell::new(false), Cell::new(false));
    let draw = |tactic| {
        // The prices that the round's plans share hold only for the plainest of them.
        let is_shared = tactic == Tactic::Cheapest && pins.is_empty();
        (!is_shared).then(|| hunt.forget());
        let mut draft = Draft::new(partition, lane, hunt, (tactic, pins.clone()), now);
        let drawn = draft.draw();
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
