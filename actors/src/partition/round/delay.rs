//! Delay scheduling: a request with a preference takes only the tiers that its policy has opened.

use std::sync::Arc;
use std::time::Duration;

use super::{Miss, Round};
use crate::model::{App, Preferring, Remaining, Setting, Shape, Tiers, Time};
use crate::partition::nodes::Domain;
use crate::partition::pending::{
    AppRequests, Ask, BlockedOn, ClassId, DelayClock, RequestClass, WakeEvent,
};
use crate::partition::state::Partition;
use crate::policy::delay::{self, Opening, Waited};

/// A request whose policy counts turns gets one at least this often.
const TURN_INTERVAL: Duration = Duration::from_secs(1);

/// One task of a request, with how many of its tiers are open and when that changes.
pub(in crate::partition) struct OpenTiers<'a> {
    pub shape: &'a Arc<Shape>,
    pub open: usize,
    pub next: Option<Remaining>,
}

impl Partition {
    /// The tasks of a member's next request, in the order of [`Ask::members`].
    pub(in crate::partition) fn open_tiers<'a>(
        &self,
        ask: &'a Ask,
        member: &'a AppRequests,
        now: Time,
    ) -> impl Iterator<Item = OpenTiers<'a>> {
        self.open_tiers_by(self.pending.clock(member), ask, member, now)
    }

    fn open_tiers_by<'a>(
        &self,
        clock: Option<DelayClock>,
        ask: &'a Ask,
        member: &'a AppRequests,
        now: Time,
    ) -> impl Iterator<Item = OpenTiers<'a>> {
        let lone =
            member.preference().filter(|_| ask.gang.is_none()).map(|preference| &preference.shape);
        ask.core_tasks().map(|(_, shape)| shape).chain(lone).map(move |shape| {
            let opening =
                shape.preferring.as_ref().map(|p| self.opening(&member.app, p, clock, now));
            match opening {
                Some(Opening::Partial { tiers, next }) => {
                    OpenTiers { shape, open: tiers, next: Some(next) }
                }
                Some(Opening::Full) | None => OpenTiers { shape, open: usize::MAX, next: None },
            }
        })
    }

    fn opening(
        &self,
        app: &App,
        preferring: &Preferring,
        clock: Option<DelayClock>,
        now: Time,
    ) -> Opening {
        let waited = clock.map_or_else(Waited::default, |clock| Waited {
            time: now.since(clock.started),
            turns: clock.turns_declined,
        });
        match &preferring.tiers {
            Tiers::Listed(tiers) => {
                let waits = tiers[..tiers.len() - 1].iter().map(|&(_, wait)| Setting::Span(wait));
                delay::step_by_step(waits, waited)
            }
            Tiers::Around(_) => {
                let chosen = app.request.delay.as_ref().or(self.delay.as_ref());
                delay::open(chosen.unwrap_or(&delay::DEFAULT), waited)
            }
        }
    }

    /// Parks the class's first run alone, until a tier opens or room frees in one that is open.
    pub(super) fn hold_out(&mut self, id: ClassId, round: &mut Round) {
        let (id, now) = (self.pending.set_aside(id), round.now);
        let class = &self.pending[id];
        let is_last_turn = |tiers_open: OpenTiers| tiers_open.next == Some(Remaining::Turns(1));
        let opens_a_tier = self.open_tiers(&class.ask, class.first(), now).any(is_last_turn);
        let clock = self.pending.start_clock(id, now);
        // An instant may take several rounds, and is still one turn.
        let counts = clock.last_declined.replace(now) != Some(now);
        clock.turns_declined += u32::from(counts);
        let class = &self.pending[id];
        match self.wake_events(class, now).filter(|_| !(counts && opens_a_tier)) {
            Some(wake_events) => {
                let watchful = self.may_be_held_off(class, &wake_events, now);
                self.await_events(id, wake_events, watchful, round);
            }
            None => self.pending.wake(id),
        }
    }

    /// Clocks are not stored. Only after a restart has a request waited before the first round, and
    /// if it has room then, it is taken to have held out all along, so that no restart prolongs its wait.
    pub(super) fn resume_clock(&mut self, id: ClassId, now: Time) -> bool {
        let first = self.pending[id].first();
        let since = first.since;
        let resumes = self.holds.round() == 1 && since < now && self.pending.clock(first).is_none();
        if resumes {
            let turns = now.since(since).div_duration_f64(TURN_INTERVAL).ceil() as u32;
            self.pending.start_clock(id, since).turns_declined = turns;
        }
        resumes
    }

    /// Keeps a request that holds out, and now cannot start anywhere, from holding or evicting: it
    /// would decline the room that it held. Returns whether the class's first is such a request.
    pub(super) fn rest(&mut self, id: ClassId, miss: Miss, round: &mut Round) -> bool {
        let Some(until) = self.holds_out_until(&self.pending[id], round.now) else { return false };
        if !self.pending.rest(id) {
            self.await_events(
                id,
                vec![WakeEvent::Anywhere, WakeEvent::At(until)],
                miss != Miss::Resources,
                round,
            );
        }
        true
    }

    /// When to ask again, if the class's first request has declined room and a tier is still to open.
    ///
    /// A full cluster gives no turns. So that no request gives up holding and evicting for ever,
    /// those that it would have had with room count here, although they open no tier.
    pub(in crate::partition) fn holds_out_until(
        &self,
        class: &RequestClass,
        now: Time,
    ) -> Option<Time> {
        let mut clock = self.pending.clock(class.first()).filter(|c| c.last_declined.is_some())?;
        let due = now.since(clock.started).div_duration_f64(TURN_INTERVAL) as u32;
        clock.turns_declined = clock.turns_declined.max(due);
        let open_tiers = self.open_tiers_by(Some(clock), &class.ask, class.first(), now);
        let waits = open_tiers.filter_map(|tiers_open| tiers_open.next).map(|next| match next {
            Remaining::Time(wait) => wait,
            Remaining::Turns(turns) => TURN_INTERVAL * turns,
        });
        Some(now + waits.min()?)
    }

    /// A class that is `watchful` waits for something that has no cue, and looks again in every round.
    fn await_events(
        &mut self,
        id: ClassId,
        wake_events: Vec<WakeEvent>,
        watchful: bool,
        round: &mut Round,
    ) {
        self.note_miss(id);
        if !watchful {
            return self.pending.hold_out(id, wake_events);
        }
        let timers = wake_events.iter().filter_map(|wake_event| {
            if let WakeEvent::At(at) = wake_event { Some(*at) } else { None }
        });
        timers.for_each(|at| self.alarm.press(at));
        round.contested = true;
        self.pending.park(id, BlockedOn::Held);
    }

    /// `None` if every tier is open.
    fn wake_events(&self, class: &RequestClass, now: Time) -> Option<Vec<WakeEvent>> {
        let open_tiers = || self.open_tiers(&class.ask, class.first(), now);
        let waits = open_tiers().filter_map(|tiers_open| tiers_open.next).map(|next| match next {
            Remaining::Time(wait) => wait,
            Remaining::Turns(_) => TURN_INTERVAL,
        });
        let timer = WakeEvent::At(now + waits.min()?);
        Some(match self.named_nodes(class).zip(open_tiers().next()) {
            Some((names, OpenTiers { open, next: Some(Remaining::Time(_)), .. })) => {
                let racks = if open > 1 { self.node_cache.racks_of(names) } else { Vec::new() };
                let domains = self.node_cache.named(names).map(Domain::Node).chain(racks);
                domains.map(WakeEvent::Freed).chain([timer]).collect()
            }
            _ => vec![WakeEvent::Anywhere, timer],
        })
    }

    /// Holds change with no news of freed room, so a class that one may be keeping off a node that it
    /// would take must look again in every round.
    fn may_be_held_off(&self, class: &RequestClass, wake_events: &[WakeEvent], now: Time) -> bool {
        let binding = self.holds.on_nodes(&self.accounting, class.terms, &class.ask.total, now);
        let mut held = binding.iter().flat_map(|&number| &self.holds.all()[number].assignments);
        held.any(|assignment| {
            let domains = [
                Some(Domain::Node(assignment.node.id)),
                self.node_cache.rack_of(assignment.node.id),
            ];
            let mut wanted =
                domains.into_iter().flatten().map(WakeEvent::Freed).chain([WakeEvent::Anywhere]);
            wanted.any(|wake_event| wake_events.contains(&wake_event))
        })
    }
}
