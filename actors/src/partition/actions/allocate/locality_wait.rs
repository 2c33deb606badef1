//! Parks a request that holds out for a preferred node, until something could change its mind.

use crate::model::{Remaining, Time};
use crate::partition::placement::delay::{OpenTiers, TURN_INTERVAL};
use crate::partition::placement::{delay, locality};
use crate::partition::state::{
    Assignment, BlockedOn, ClassId, Domain, Partition, RequestClass, RetryReason, WakeEvent,
};

/// For a request that has just declined a node. It is parked alone, until a tier opens or resources
/// free in one that is open.
pub(in crate::partition) fn hold_out(state: &mut Partition, id: ClassId, now: Time) {
    let id = state.pending.split_off_first(id);
    let class = &state.pending[id];
    let opens_a_tier = delay::open_tiers(state, &class.ask, class.first(), now)
        .any(|task| task.next == Some(Remaining::Turns(1)));
    let clock = state.pending.start_clock(id, now);
    // An instant may take several rounds, and is still one turn.
    let counts = clock.last_declined.replace(now) != Some(now);
    clock.turns_declined += u32::from(counts);
    let class = &state.pending[id];
    match wake_events(state, class, now).filter(|_| !(counts && opens_a_tier)) {
        Some(events) => {
            let checks_each_round = may_be_held_off(state, class, &events, now);
            await_events(state, id, events, checks_each_round);
        }
        None => state.pending.wake(id),
    }
}

/// Keeps a request that holds out, and now cannot start anywhere, from holding or evicting: it would
/// decline the nodes that it held. Returns whether the class's first is such a request.
pub(in crate::partition) fn park_without_contending(
    state: &mut Partition,
    id: ClassId,
    lacks_only_resources: bool,
    now: Time,
) -> bool {
    let Some(until) = delay::holds_out_until(state, &state.pending[id], now) else { return false };
    if !state.pending.park_without_contending(id) {
        await_events(
            state,
            id,
            vec![WakeEvent::Anywhere, WakeEvent::At(until)],
            !lacks_only_resources,
        );
    }
    true
}

/// Puts tasks that hold out no longer, and cannot start, back among their identical tasks. Returns
/// whether the class was one of those.
pub(in crate::partition) fn rejoin(state: &mut Partition, id: ClassId) -> bool {
    let app = state.pending[id].first().app.id;
    let Some(id) = state.pending.rejoin(id) else { return false };
    let class = &state.pending[id];
    // If they are now first in a parked class, it may be time for them to hold or to evict.
    if class.blocked_on().is_some()
        && class.first().app.id == app
        && !state.holds.of_class(id).iter().any(|&number| state.holds[number].app.id == app)
    {
        state.retry.note(RetryReason::Unfinished);
    }
    true
}

fn await_events(
    state: &mut Partition,
    id: ClassId,
    events: Vec<WakeEvent>,
    checks_each_round: bool,
) {
    state.note_miss(id, true);
    if !checks_each_round {
        return state.pending.hold_out(id, events);
    }
    for event in events {
        if let WakeEvent::At(at) = event {
            state.alarm.press(at);
        }
    }
    state.retry.note(RetryReason::IfAnyPlaced);
    state.park(id, BlockedOn::NextRound);
}

/// `None` if every tier is open.
fn wake_events(state: &Partition, class: &RequestClass, now: Time) -> Option<Vec<WakeEvent>> {
    let (node_cache, tasks) =
        (&state.node_cache, || delay::open_tiers(state, &class.ask, class.first(), now));
    let waits = tasks().filter_map(|task| task.next).map(|next| match next {
        Remaining::Time(wait) => wait,
        Remaining::Turns(_) => TURN_INTERVAL,
    });
    let timer = WakeEvent::At(now + waits.min()?);
    Some(match locality::named_nodes(node_cache, class).zip(tasks().next()) {
        Some((names, OpenTiers { open, next: Some(Remaining::Time(_)), .. })) => {
            let racks = if open > 1 { node_cache.racks_of(names) } else { Vec::new() };
            node_cache
                .named(names)
                .map(Domain::Node)
                .chain(racks)
                .map(WakeEvent::Freed)
                .chain([timer])
                .collect()
        }
        _ => vec![WakeEvent::Anywhere, timer],
    })
}

/// Whether a hold may be keeping the class off a node that it would take. Holds change with no event,
/// so such a class is tried in every round.
fn may_be_held_off(
    state: &Partition,
    class: &RequestClass,
    events: &[WakeEvent],
    now: Time,
) -> bool {
    let binding = state.holds.on_nodes(&state.accounting, class.terms, &class.ask.total, now);
    let mut held = binding.iter().flat_map(|&number| &state.holds[number].assignments);
    held.any(|Assignment { node, .. }| {
        let domains = [Domain::Node(node.id)].into_iter().chain(state.node_cache.rack_of(node.id));
        domains
            .map(WakeEvent::Freed)
            .chain([WakeEvent::Anywhere])
            .any(|event| events.contains(&event))
    })
}
