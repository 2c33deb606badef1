//! A round: the order in which the actions run.
//!
//! Queues take turns in fair order, which is worked out anew after each pick. A request is allocated
//! in its turn if it can be. Otherwise it may preempt, or else take a backfill hold, and is parked.
//! What is still parked at the end may be lent idle resources.

use super::actions::allocate::{Miss, Missed, locality_wait};
use super::actions::backfill::Need;
use super::actions::fair_order::{Contenders, FairOrder};
use super::actions::lend::promotion;
use super::actions::preempt::{VictimSearches, nominations};
use super::actions::{Round, allocate, backfill, lend, open_gangs, preempt};
use super::placement::request;
use super::placement::request::Unplaced;
use super::state::{BlockedOn, ClassId, Partition, QueueTree, RetryReason};
use super::wake;
use crate::messages::{Alarm, Decided};
use crate::model::{Cause, QueueId, Time};
use crate::policy::queue_order::QueueRank;

/// A long round hands its placements on in lots of this many, for other threads to start on.
const PLACEMENTS_PER_LOT: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub(super) struct RoundLimits {
    /// About how many tasks it places at most.
    pub size: usize,
    /// Unless it is exclusive, the other actors take in new tasks and ends meanwhile. It decides as if
    /// it had come before those, and ends at the first request that it cannot simply start.
    pub exclusive: bool,
}

/// What a turn means for the fair order.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    /// Only its own queues may have moved.
    Taken,
    /// Other leaves have gained or lost requests.
    Reorders,
    EndsRound,
}

/// The queues with classes that are not parked, or with promotions.
impl Contenders for Partition {
    fn tree(&self) -> &QueueTree {
        self.accounting.tree()
    }

    fn leaves(&self) -> impl Iterator<Item = QueueId> {
        self.pending.ready_leaves().chain(self.promotions.leaves())
    }

    fn has_work_in(&self, leaf: QueueId) -> bool {
        self.pending.has_ready_in(leaf) || self.promotions.any_in(leaf)
    }

    fn queue_rank(&self, queue: QueueId) -> QueueRank {
        self.accounting.queue_rank_with(queue, self.promotions.oldest(queue))
    }
}

/// `outlet` takes what has been decided so far.
pub(super) fn run(
    state: &mut Partition,
    limits: RoundLimits,
    now: Time,
    outlet: &mut dyn FnMut(Decided),
) {
    let mut round = Round::new(now);
    if state.wants_allocation() || state.alarm().next() <= now {
        while let Some(task) = state.accounting.next_overdue(now) {
            round.stop(state, task, Cause::TimeLimit.into());
        }
        if round.decided.stops.iter().any(|(task, _)| task.app.request.gang) {
            // A node that has left gives up its id at the end of this step, so no nomination may keep it.
            if state.retry.has(RetryReason::NodesOrConfig) {
                nominations::drop_infeasible(state, now);
            }
            // Nothing more is given to a gang until its app has said whether it still stands.
            state.retry.note(RetryReason::Unfinished);
            return outlet(round.decided);
        }
        begin(state, &mut round);
        take_turns(state, &mut round, limits, outlet);
        finish(state, &round);
    }
    if !state.pending.has_ready() && state.promotions.is_empty() {
        if limits.exclusive {
            lend::lend(state, &mut round, limits.size);
        } else if state.idle.is_measured() {
            state.note_more_to_lend();
        }
    }
    outlet(round.decided);
}

fn begin(state: &mut Partition, round: &mut Round) {
    state.retry.clear([
        RetryReason::Unfinished,
        RetryReason::Interrupted,
        RetryReason::IfAnyPlaced,
        RetryReason::PromotionHeld,
    ]);
    state.alarm = Alarm::default();
    state.holds.next_round();
    wake::catch_up(state, round.now);
    allocate::adopt_arrivals(state, round);
    open_gangs::review(state, round);
    nominations::advance(state, round);
    wake::wake_parked(state, round.now);
    promotion::list(state);
}

fn take_turns(
    state: &mut Partition,
    round: &mut Round,
    limits: RoundLimits,
    outlet: &mut dyn FnMut(Decided),
) {
    let (mut order, mut searches) = (FairOrder::new(state), VictimSearches::default());
    while round.picks < limits.size
        && let Some(leaf) = order.next_leaf(state)
    {
        let (stamp, picks) = (state.node_cache.affinity_index().now(), round.picks);
        let turn = take_turn(state, round, &mut searches, leaf, limits.exclusive);
        if turn == Turn::EndsRound {
            state.retry.note(RetryReason::Interrupted);
            return;
        }
        let placed_a_partner =
            round.picks > picks && state.node_cache.affinity_index().partner_arrived() > stamp;
        if placed_a_partner && wake::wake_for_partner(state) || turn == Turn::Reorders {
            order = FairOrder::new(state);
        } else {
            order.end_turn(state, leaf);
        }
        // A stop may break a gang, and lending must know which nodes have been given tasks.
        if round.decided.placed.len() >= PLACEMENTS_PER_LOT
            && round.decided.stops.is_empty()
            && !state.idle.is_measured()
        {
            let placed = Vec::with_capacity(PLACEMENTS_PER_LOT);
            outlet(std::mem::replace(&mut round.decided, Decided { placed, ..Decided::default() }));
        }
    }
}

fn take_turn(
    state: &mut Partition,
    round: &mut Round,
    searches: &mut VictimSearches,
    leaf: QueueId,
    exclusive: bool,
) -> Turn {
    if !state.promotions.is_empty() && promotion::promote_in(state, round, leaf) {
        return Turn::Taken;
    }
    let (_, first) = state.pending.ready_in(leaf).next().expect("only leaves with work get turns");
    if allocate::start_plain_task(state, round, first) {
        return Turn::Taken;
    }
    if !exclusive && !request::is_one_claim(state, first) {
        return Turn::EndsRound;
    }
    let Err(Missed { class, miss }) = allocate::allocate(state, round, first) else {
        return Turn::Taken;
    };
    if !exclusive {
        return Turn::EndsRound;
    }
    if miss == Miss::Unplaced(Unplaced::Declined) {
        locality_wait::hold_out(state, class, round.now);
        return Turn::Taken;
    }
    let lacks_only_resources = miss == Miss::Unplaced(Unplaced::NoResources);
    if locality_wait::park_without_contending(state, class, lacks_only_resources, round.now)
        || locality_wait::rejoin(state, class)
    {
        return Turn::Taken;
    }
    contend(state, round, searches, class, miss)
}

/// For a request that cannot start: it preempts if it can, and otherwise may hold, and is parked.
fn contend(
    state: &mut Partition,
    round: &mut Round,
    searches: &mut VictimSearches,
    id: ClassId,
    miss: Miss,
) -> Turn {
    if miss.lacks_nodes()
        && state.accounting.running().has_loans()
        && preempt::displace_loans(state, round, id)
    {
        return Turn::Taken;
    }
    let mut blocked_on = miss.blocked_on();
    if miss.may_contend()
        && wake::delay_elapsed(state, &state.pending[id], round.now, &mut Alarm::default())
    {
        if !is_viable(state, id) {
            blocked_on = BlockedOn::Never;
        } else if let Some(preempted) = preempt::preempt(state, round, searches, id) {
            return if preempted.broke_a_gang { Turn::Reorders } else { Turn::Taken };
        }
    }
    state.note_miss(id);
    if miss.may_contend() && blocked_on != BlockedOn::Never {
        backfill::hold(
            state,
            id,
            if miss.lacks_nodes() { Need::Nodes } else { Need::Quota },
            round.now,
        );
        let mut alarm = state.alarm;
        wake::delay_elapsed(state, &state.pending[id], round.now, &mut alarm);
        state.alarm = alarm;
    }
    if blocked_on == BlockedOn::BackfillHold {
        state.retry.note(RetryReason::IfAnyPlaced);
    }
    state.pending.park(id, blocked_on);
    Turn::Taken
}

fn is_viable(state: &mut Partition, id: ClassId) -> bool {
    let class = &state.pending[id];
    let is_viable =
        class.history.viable || request::could_ever_start(state, class.terms, &class.ask);
    state.pending.history_mut(id).viable = is_viable;
    is_viable
}

fn finish(state: &mut Partition, round: &Round) {
    let may_be_helped = state.retry.has_any([RetryReason::IfAnyPlaced, RetryReason::PromotionHeld]);
    if !state.promotions.is_empty() || may_be_helped && round.picks > 0 {
        state.retry.note(RetryReason::Unfinished);
    }
    if state.retry.has(RetryReason::PromotionHeld)
        || state
            .pending
            .parked()
            .any(|(_, class)| class.blocked_on() == Some(BlockedOn::BackfillHold))
    {
        // A hold is in somebody's way, so its lapse matters.
        state.alarm.press(state.alarm.routine);
    }
    let asks = state
        .pending
        .classes()
        .map(|class| &class.ask)
        .chain(state.holds.all().iter().map(|hold| &hold.ask));
    let waiting = asks.flat_map(|ask| &ask.kinds).flat_map(|(shape, _)| shape.searches());
    state.claims.tidy(&mut state.node_cache, waiting);
}
