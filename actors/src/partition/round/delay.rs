//! Delay scheduling: a request with a preference takes only the tiers that its policy has opened.

use std::sync::Arc;
use std::time::Duration;

use super::Pass;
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
        let lone = member.wish().filter(|_| ask.gang.is_none()).map(|wish| &wish.shape);
        let clock = member.wish().and_then(|wish| wish.clock);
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
        let open_before = self.tiers_open(id, now);
        let member = self.line[id].first_mut();
        let clock = member.wish_mut().expect("the request has a wish").start_clock(now);
        // An instant may take several rounds, and is still one turn.
        if clock.last_declined.replace(now) != Some(now) {
            clock.turns_declined += 1;
        }
        (self.line[id].holds_ahead, self.line[id].tried) =
            (self.holds.len(), self.fleet.neighbours.now());
        let lane = &self.line[id];
        let Some(cues) = self.cues(lane, now).filter(|_| self.tiers_open(id, now) == open_before)
        else {
            // That turn has opened a tier.
            return self.line.wake(id);
        };
        if self.may_be_held_off(lane, &cues, now) {
            let timers =
                cues.iter().filter_map(|cue| if let Cue::At(at) = cue { Some(*at) } else { None });
            timers.for_each(|at| self.alarm.press(at));
            pass.contested = true;
            self.line.park(id, Berth::Held);
        } else {
            self.line.hold_out(id, cues);
        }
    }

    fn tiers_open(&self, id: LaneId, now: Time) -> u128 {
        let lane = &self.line[id];
        self.wishers(&lane.ask, lane.first(), now).map(|wisher| wisher.open as u128).sum()
    }

    /// `None` if every tier is open.
    fn cues(&self, lane: &Lane, now: Time) -> Option<Vec<Cue>> {
        let mut cues = Vec::new();
        let mut soonest = None;
        for Wisher { shape, open, next } in self.wishers(&lane.ask, lane.first(), now) {
            let wait = next.map(|next| match next {
                Remaining::Time(wait) => wait,
                Remaining::Turns(_) => TURN_INTERVAL,
            });
            soonest = soonest.into_iter().chain(wait).min();
            let is_simple = lane.ask.gang.is_none() && !self.fleet.neighbours.binds(shape);
            match (shape.preferring.as_ref().map(|preferring| &preferring.tiers), next) {
                (Some(Tiers::Around(names)), Some(Remaining::Time(_))) if is_simple => {
                    let racks = if open > 1 { self.fleet.racks_of(names) } else { Vec::new() };
                    cues.extend(
                        self.fleet.named(names).map(Domain::Node).chain(racks).map(Cue::Freed),
                    );
                }
                _ => cues = vec![Cue::Anywhere],
            }
        }
        // By then the room that it declined may have gone, and it may have to evict.
        let evicts = self.may_evict_from(lane, lane.first()).filter(|&from| now < from);
        cues.push(Cue::At((now + soonest?).min(evicts.unwrap_or(Time::NEVER))));
        Some(cues)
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
