//! Delay scheduling: which tiers of its locality preference a request may use by now.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use crate::model::{Delay, Remaining, Shape, Tiers, Time};
use crate::partition::state::{AppRequests, Ask, ClassId, DelayClock, Partition, RequestClass};
use crate::policy;
use crate::policy::delay::{Opening, Waited};

/// A request whose policy counts turns gets one at least this often.
pub(in crate::partition) const TURN_INTERVAL: Duration = Duration::from_secs(1);

/// One task of a request, with how many of its tiers are open and when that changes.
pub(in crate::partition) struct OpenTiers<'a> {
    pub shape: Cow<'a, Arc<Shape>>,
    pub open: usize,
    pub next: Option<Remaining>,
}

/// The tasks of an app's next request, in the order of [`Ask::members`].
pub(in crate::partition) fn open_tiers<'a>(
    state: &Partition,
    ask: &'a Ask,
    requests: &'a AppRequests,
    now: Time,
) -> impl Iterator<Item = OpenTiers<'a>> {
    open_tiers_by(state.delay.as_ref(), state.pending.clock(requests), ask, requests, now)
}

fn open_tiers_by<'a>(
    default: Option<&Delay>,
    clock: Option<DelayClock>,
    ask: &'a Ask,
    requests: &'a AppRequests,
    now: Time,
) -> impl Iterator<Item = OpenTiers<'a>> {
    let single = requests
        .preference()
        .filter(|_| ask.gang.is_none())
        .map(|preference| preference.shape.at_size(ask.kinds[0].0.size()));
    let waited = clock.map_or_else(Waited::default, |clock| Waited {
        time: now.since(clock.started),
        turns: clock.turns_declined,
    });
    ask.core_tasks().map(|(_, shape)| Cow::Borrowed(shape)).chain(single).map(move |shape| {
        let policy = requests.app.request.delay.as_ref().or(default);
        match shape.preferring.as_ref().map(|preferring| opening(&preferring.tiers, policy, waited))
        {
            Some(Opening::Partial { tiers, next }) => {
                OpenTiers { shape, open: tiers, next: Some(next) }
            }
            Some(Opening::Full) | None => OpenTiers { shape, open: usize::MAX, next: None },
        }
    })
}

fn opening(tiers: &Tiers, chosen: Option<&Delay>, waited: Waited) -> Opening {
    match tiers {
        Tiers::Listed(tiers) => {
            let waits = tiers[..tiers.len() - 1].iter().map(|&(_, step)| step);
            policy::delay::step_by_step(waits, waited)
        }
        Tiers::Around(_) => policy::delay::open(chosen.unwrap_or(&policy::delay::DEFAULT), waited),
    }
}

/// Clocks are not stored. Only after a restart has a request waited before the first round, and if
/// it fits then, it is taken to have held out all along, so that no restart prolongs its wait.
pub(super) fn resume_clock(state: &mut Partition, id: ClassId, now: Time) -> bool {
    let first = state.pending[id].first();
    let since = first.since;
    let resumes = state.holds.round() == 1 && since < now && state.pending.clock(first).is_none();
    if resumes {
        let turns = now.since(since).div_duration_f64(TURN_INTERVAL).ceil() as u32;
        state.pending.start_clock(id, since).turns_declined = turns;
    }
    resumes
}

/// When to ask again, if the class's first request has declined a node and a tier is still to open.
///
/// A full cluster gives no turns. So that no request gives up holding and evicting for ever, the
/// turns that it would have had on a freer one count here, although they open no tier.
pub(in crate::partition) fn holds_out_until(
    state: &Partition,
    class: &RequestClass,
    now: Time,
) -> Option<Time> {
    let mut clock =
        state.pending.clock(class.first()).filter(|clock| clock.last_declined.is_some())?;
    let due = now.since(clock.started).div_duration_f64(TURN_INTERVAL) as u32;
    clock.turns_declined = clock.turns_declined.max(due);
    let tasks = open_tiers_by(state.delay.as_ref(), Some(clock), &class.ask, class.first(), now);
    let waits = tasks.filter_map(|task| task.next).map(|next| match next {
        Remaining::Time(wait) => wait,
        Remaining::Turns(turns) => TURN_INTERVAL * turns,
    });
    Some(now + waits.min()?)
}
