//! Delay scheduling: a request with a preference takes only the tiers that its policy has opened.

use std::sync::Arc;
use std::time::Duration;

use super::{Miss, Pass};
use crate::model::{App, Preferring, Remaining, Setting, Shape, Tiers, Time};
use crate::partition::line::{Ask, Berth, Clock, Cue, Lane, LaneId, Member};
use crate::partition::nodes::Domain;
use crate::partition::state::Partition;
use crate::policy::delay::{self, Opening, Waited};

/// A request whose policy counts turns gets one at least this often.
const TURN_INTERVAL: Duration = Duration::from_secs(1);

/// One task of a request, with how many of its tiers are open and when that changes.
pub(in crate::partition) struct Wisher<'a> {
    pub shape: &'a Arc<Shape>,
    pub open: usize,
    pub next: Option<Remaining>,
}

impl Partition {
    /// The tasks of a member's next request, in the order of [`Ask::members`].
    pub(in crate::partition) fn wishers<'a>(
        &self,
        ask: &'a Ask,
        member: &'a Member,
        now: Time,
    ) -> impl Iterator<Item = Wisher<'a>> {
        self.wishers_by(self.line.clock(member), ask, member, now)
    }

    fn wishers_by<'a>(
        &self,
        clock: Option<Clock>,
        ask: &'a Ask,
        member: &'a Member,
        now: Time,
    ) -> impl Iterator<Item = Wisher<'a>> {
        let lone = member.wish().filter(|_| ask.gang.is_none()).map(|wish| &wish.shape);
        ask.core_tasks().map(|(_, shape)| shape).chain(lone).map(move |shape| {
            let opening =
                shape.preferring.as_ref().map(|p| self.opening(&member.app, p, clock, now));
            match opening {
                Some(Opening::Partial { tiers, next }) => {
                    Wisher { shape, open: tiers, next: Some(next) }
                }
                Some(Opening::Full) | None => Wisher { shape, open: usize::MAX, next: None },
            }
        })
    }

    fn opening(
        &self,
        app: &App,
        preferring: &Preferring,
        clock: Option<Clock>,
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

    /// Parks the lane's first run alone, until a tier opens or room frees in one that is open.
    pub(super) fn hold_out(&mut self, id: LaneId, pass: &mut Pass) {
        let (id, now) = (self.line.set_aside(id), pass.now);
        let lane = &self.line[id];
        let is_last_turn = |wisher: Wisher| wisher.next == Some(Remaining::Turns(1));
        let opens_a_tier = self.wishers(&lane.ask, lane.first(), now).any(is_last_turn);
        let clock = self.line.start_clock(id, now);
        // An instant may take several rounds, and is still one turn.
        let counts = clock.last_declined.replace(now) != Some(now);
        clock.turns_declined += u32::from(counts);
        let lane = &self.line[id];
        match self.cues(lane, now).filter(|_| !(counts && opens_a_tier)) {
            Some(cues) => {
                let watchful = self.may_be_held_off(lane, &cues, now);
                self.await_cues(id, cues, watchful, pass);
            }
            None => self.line.wake(id),
        }
    }

    /// Clocks are not stored. Only after a restart has a request waited before the first round, and
    /// if it has room then, it is taken to have held out all along, so that no restart prolongs its wait.
    pub(super) fn resume_clock(&mut self, id: LaneId, now: Time) -> bool {
        let first = self.line[id].first();
        let since = first.since;
        let resumes = self.holds.round() == 1 && since < now && self.line.clock(first).is_none();
        if resumes {
            let turns = now.since(since).div_duration_f64(TURN_INTERVAL).ceil() as u32;
            self.line.start_clock(id, since).turns_declined = turns;
        }
        resumes
    }

    /// Keeps a request that holds out, and now cannot start anywhere, from holding or evicting: it
    /// would decline the room that it held. Returns whether the lane's first is such a request.
    pub(super) fn rest(&mut self, id: LaneId, miss: Miss, pass: &mut Pass) -> bool {
        let Some(until) = self.holds_out_until(&self.line[id], pass.now) else { return false };
        if !self.line.rest(id) {
            self.await_cues(id, vec![Cue::Anywhere, Cue::At(until)], miss != Miss::Room, pass);
        }
        true
    }

    /// When to ask again, if the lane's first request has declined room and a tier is still to open.
    ///
    /// A full cluster gives no turns. So that no request gives up holding and evicting for ever,
    /// those that it would have had with room count here, although they open no tier.
    pub(in crate::partition) fn holds_out_until(&self, lane: &Lane, now: Time) -> Option<Time> {
        let mut clock = self.line.clock(lane.first()).filter(|c| c.last_declined.is_some())?;
        let due = now.since(clock.started).div_duration_f64(TURN_INTERVAL) as u32;
        clock.turns_declined = clock.turns_declined.max(due);
        let wishers = self.wishers_by(Some(clock), &lane.ask, lane.first(), now);
        let waits = wishers.filter_map(|wisher| wisher.next).map(|next| match next {
            Remaining::Time(wait) => wait,
            Remaining::Turns(turns) => TURN_INTERVAL * turns,
        });
        Some(now + waits.min()?)
    }

    /// A lane that is `watchful` waits for something that has no cue, and looks again in every round.
    fn await_cues(&mut self, id: LaneId, cues: Vec<Cue>, watchful: bool, pass: &mut Pass) {
        self.note_miss(id);
        if !watchful {
            return self.line.hold_out(id, cues);
        }
        let timers =
            cues.iter().filter_map(|cue| if let Cue::At(at) = cue { Some(*at) } else { None });
        timers.for_each(|at| self.alarm.press(at));
        pass.contested = true;
        self.line.park(id, Berth::Held);
    }

    /// `None` if every tier is open.
    fn cues(&self, lane: &Lane, now: Time) -> Option<Vec<Cue>> {
        let wishers = || self.wishers(&lane.ask, lane.first(), now);
        let waits = wishers().filter_map(|wisher| wisher.next).map(|next| match next {
            Remaining::Time(wait) => wait,
            Remaining::Turns(_) => TURN_INTERVAL,
        });
        let timer = Cue::At(now + waits.min()?);
        Some(match self.named_nodes(lane).zip(wishers().next()) {
            Some((names, Wisher { open, next: Some(Remaining::Time(_)), .. })) => {
                let racks = if open > 1 { self.fleet.racks_of(names) } else { Vec::new() };
                let domains = self.fleet.named(names).map(Domain::Node).chain(racks);
                domains.map(Cue::Freed).chain([timer]).collect()
            }
            _ => vec![Cue::Anywhere, timer],
        })
    }

    /// Holds change with no news of freed room, so a lane that one may be keeping off a node that it
    /// would take must look again in every round.
    fn may_be_held_off(&self, lane: &Lane, cues: &[Cue], now: Time) -> bool {
        let binding = self.holds.on_nodes(&self.books, lane.terms, &lane.ask.total, now);
        let mut held = binding.iter().flat_map(|&number| &self.holds.all()[number].seats);
        held.any(|seat| {
            let domains = [Some(Domain::Node(seat.node.id)), self.fleet.rack_of(seat.node.id)];
            let mut wanted = domains.into_iter().flatten().map(Cue::Freed).chain([Cue::Anywhere]);
            wanted.any(|cue| cues.contains(&cue))
        })
    }
}
