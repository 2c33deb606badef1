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
use super::actions::{Round, allocate, backfill, lend, open_gangs, preempt, sizes};

use super::placement::request;
use super::placement::request::Unplaced;
use super::state::{
    AdmissionTerms, BlockedOn, ClassId, Partition, QueueTree, RequestClass, RetryReason,
};
use super::wake::{self, Waker};
use crate::messages::{Alarm, Decided};
use crate::model::{Cause, QueueId, Time};
use crate::policy::queue_order::QueueRank;

/// A long round hands its placements on in lots of this many, for other threads to start on.
const PLACEMENTS_PER_LOT: usize = 1024;

/// A round also ends after so many turns of requests that have never missed, or its size if that is more.
/// Other turns do not count, since the next round might begin with the same ones.
const FIRST_TURNS_MIN: usize = 256;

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
    /// The same, by an opportunistic task.
    Promoted,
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

    fn next_priority(&self, leaf: QueueId) -> i32 {
        let pending = self.pending.ready_in(leaf).take(1).map(|((rank, _), _)| rank.priority());
        let promoted =
            self.promotions.apps_in(leaf).map(|app| self.accounting.app(app).app.request.priority);
        pending.chain(promoted).max().expect("the leaf has work")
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
        state.follow_windows(now);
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
        let stamp = state.node_cache.affinity_index().now();
        let mut waker = begin(state, &mut round);
        // A plan to preempt would take what a gang has given up for its own members, so no turn is taken.
        let size = if round.has_freed_for_a_gang { 0 } else { limits.size };
        let picks_before_holds =
            take_turns(state, &mut round, &mut waker, RoundLimits { size, ..limits }, outlet);
        waker.finish(state, &round);
        finish(state, &round, picks_before_holds);
        if state.node_cache.affinity_index().partner_arrived() > stamp {
            state.accounting.open_gangs_mut().note_partner_arrived();
        }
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

fn begin(state: &mut Partition, round: &mut Round) -> Waker {
    state.retry.clear([
        RetryReason::Unfinished,
        RetryReason::Interrupted,
        RetryReason::IfAnyPlaced,
        RetryReason::PromotionHeld,
    ]);
    state.alarm = Alarm::default();
    state.holds.next_round(round.now);
    wake::catch_up(state, round.now);
    allocate::adopt_arrivals(state, round);
    open_gangs::review(state, round);
    nominations::advance(state, round);
    let mut waker = Waker::start(state, round.now);
    promotion::list(state, round);
    for app in state.promotions.apps().collect::<Vec<_>>() {
        waker.is_next(state, AdmissionTerms::of(state.accounting.app(app), &state.accounting));
    }
    waker
}

/// Returns how many picks came before the round's first hold.
fn take_turns(
    state: &mut Partition,
    round: &mut Round,
    waker: &mut Waker,
    limits: RoundLimits,
    outlet: &mut dyn FnMut(Decided),
) -> usize {
    let (mut order, mut searches) = (FairOrder::new(state), VictimSearches::default());
    let (mut picks_before_holds, mut first_turns) = (round.picks, 0);
    loop {
        waker.wake_next(state, round);
        for leaf in waker.woken.drain(..) {
            order.enter(state, leaf);
        }
        let is_over = round.picks >= limits.size || first_turns >= limits.size.max(FIRST_TURNS_MIN);
        let Some(leaf) = order.next_leaf(state).filter(|_| !is_over) else {
            return picks_before_holds;
        };
        let first = state.pending.ready_in(leaf).next().map(|(_, id)| id);
        let terms = first.map(|id| state.pending[id].terms);
        if terms.is_some_and(|terms| !waker.is_next(state, terms)) {
            continue;
        }
        state.turns += 1;
        let (stamp, picks) = (state.node_cache.affinity_index().now(), round.picks);
        let turn = match first {
            _ if !state.promotions.is_empty() && promotion::promote_in(state, round, leaf) => {
                Turn::Promoted
            }
            Some(first) if allocate::start_plain_task(state, round, first) => Turn::Taken,
            Some(first) => {
                state.claims.is_retry = state.pending[first].history.turn.0 > 0;
                first_turns += usize::from(!state.claims.is_retry);
                take_turn(state, round, waker, &mut searches, first, limits.exclusive)
            }
            None => unreachable!("only leaves with work get turns"),
        };
        if turn == Turn::EndsRound {
            state.retry.note(RetryReason::Interrupted);
            return picks_before_holds;
        }
        if state.holds.of_this_round().is_empty() {
            picks_before_holds = round.picks;
        }
        terms.inspect(|&terms| waker.note_turn(state, terms));
        if turn != Turn::Taken {
            waker.search_again();
        }
        let placed_a_partner =
            round.picks > picks && state.node_cache.affinity_index().partner_arrived() > stamp;
        if placed_a_partner && waker.wake_for_partner(state) || turn == Turn::Reorders {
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
    waker: &mut Waker,
    searches: &mut VictimSearches,
    first: ClassId,
    exclusive: bool,
) -> Turn {
    if !exclusive && !request::is_one_claim(state, first) {
        return Turn::EndsRound;
    }
    let Err(Missed { class, miss }) = sizes::allocate(state, round, first) else {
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
    contend(state, round, waker, searches, class, miss)
}

/// For a request that cannot start: it preempts if it can, and otherwise may hold, and is parked.
fn contend(
    state: &mut Partition,
    round: &mut Round,
    waker: &mut Waker,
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
    if let Miss::Denied(denial) = miss {
        denial.renews_at().inspect(|&at| state.await_renewal(at));
    }
    let mut blocked_on = miss.blocked_on();
    // A smaller node may yet bring an exclusive request within its budget.
    let is_over_budget = blocked_on == BlockedOn::Never && state.pending[id].sizing.is_none();
    let history = state.pending.history_mut(id);
    (history.is_over_budget, history.awaits_maintenance) = (is_over_budget, false);
    if miss.may_contend()
        && delay_elapsed(state, &state.pending[id], round.now, &mut Alarm::default())
    {
        if !is_viable(state, id, round.now) {
            blocked_on = BlockedOn::Never;
        } else if let Some(preempted) = sizes::preempt(state, round, searches, id) {
            return if preempted.broke_a_gang { Turn::Reorders } else { Turn::Taken };
        }
    }
    state.note_miss(id, miss.lacks_nodes());
    if blocked_on != BlockedOn::Never {
        blocked_on = backfill::note_holds_in_the_way(state, id, miss, round.now);
    }
    if miss.may_contend() && blocked_on != BlockedOn::Never {
        if miss.lacks_nodes() && backfill::node_holds_left(state) > 1 && state.pending.has_backlog()
        {
            waker.wake_rival(state, state.pending[id].terms.leaf, round);
        }
        backfill::hold(
            state,
            id,
            if miss.lacks_nodes() { Need::Nodes } else { Need::Quota },
            round.now,
        );
        let mut alarm = state.alarm;
        delay_elapsed(state, &state.pending[id], round.now, &mut alarm);
        state.alarm = alarm;
    }
    state.park(id, blocked_on);
    Turn::Taken
}

/// Whether one of the class's requests may have waited long enough to hold or to evict. Sets the
/// alarm for the oldest and the first where they have not.
fn delay_elapsed(state: &Partition, class: &RequestClass, now: Time, alarm: &mut Alarm) -> bool {
    let holds_from = backfill::may_hold_from(state, class);
    // The first has the highest priority, so no other is entitled unless it is.
    let first_evicts = preempt::may_evict_from(state, class, class.first());
    let evicts_from = first_evicts.map(|_| class.oldest + state.preemption_delay(class.terms.leaf));
    if let Some(from) = holds_from.filter(|&from| now < from) {
        alarm.remind(from);
    }
    for from in evicts_from.into_iter().chain(first_evicts).filter(|&from| now < from) {
        alarm.press(from);
    }
    holds_from.into_iter().chain(evicts_from).any(|from| from <= now)
}

/// Whether holding or evicting could ever get the class's request started, while the nodes stay as they are.
fn is_viable(state: &mut Partition, id: ClassId, now: Time) -> bool {
    let class = &state.pending[id];
    let windows = state.overlap_of(class.terms, now);
    let present = Some((state.pending.node_changes(), windows));
    if class.history.viable_at == present {
        return true;
    }
    let could_start = request::could_ever_start(state, class.terms, &class.ask);
    let awaits_maintenance = could_start && request::awaits_maintenance(state, &class.ask, windows);
    let history = state.pending.history_mut(id);
    history.awaits_maintenance = awaits_maintenance;
    history.viable_at = present.filter(|_| could_start && !awaits_maintenance);
    history.viable_at.is_some()
}

fn finish(state: &mut Partition, round: &Round, picks_before_holds: usize) {
    let may_be_helped = state.retry.has_any([RetryReason::IfAnyPlaced, RetryReason::PromotionHeld]);
    // The picks behind a hold may have put the work that it holds off ahead of it.
    let may_have_passed_a_hold =
        round.picks > picks_before_holds && state.holds.is_any_in_the_way();
    if !state.promotions.is_empty() || may_be_helped && round.picks > 0 || may_have_passed_a_hold {
        state.retry.note(RetryReason::Unfinished);
    }
    if state.retry.has(RetryReason::PromotionHeld)
        || state.holds.is_any_in_the_way()
        || state.pending.tried_each_round().next().is_some()
    {
        // A hold is in somebody's way, so its lapse matters.
        state.alarm.press(state.alarm.routine);
    }
    let asks = state
        .pending
        .classes()
        .flat_map(RequestClass::sizes)
        .chain(state.holds.iter().map(|(_, hold)| &hold.ask));
    let waiting = asks.flat_map(|ask| &ask.kinds).flat_map(|(shape, _)| shape.searches());
    state.claims.tidy(&mut state.node_cache, waiting);
}
