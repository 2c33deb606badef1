//! When a hold lapses.

use std::time::Duration;

use crate::model::Time;

/// A hold whose start is known, and no further off than this, never lapses.
const KNOWN_START_WITHIN: Duration = Duration::from_secs(7 * 24 * 3600);

/// How one request's holds have fared.
#[derive(Clone, Debug, Default)]
pub struct HoldTimeout {
    lapses: u32,
    /// The most that it has had since it last lapsed.
    best: f64,
    /// How long it has held without gaining.
    without_progress: Duration,
    /// The start that was known at the last sighting. The wait for it is not barren.
    promised: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Look again at this time, if nothing else happens before.
    HoldsUntil(Time),
    /// No request of its leaf holds for this long.
    Lapsed(Duration),
}

/// What a round found out about a hold.
#[derive(Clone, Copy, Debug)]
pub struct HoldObservation {
    pub now: Time,
    /// Since the last sighting, or nothing if it has given way in between.
    pub held_for: Duration,
    /// How much of what it needs is free, on any fixed scale.
    pub progress: f64,
    pub start: Option<Time>,
}

impl HoldTimeout {
    /// It has held for so long, up to `until`, and nothing about it has changed.
    pub fn note_held(&mut self, held_for: Duration, until: Time) {
        self.without_progress +=
            self.promised.map_or(held_for, |start| held_for.min(until.since(start)));
    }

    pub fn judge(&mut self, observation: HoldObservation, first_timeout: Duration) -> Verdict {
        let HoldObservation { now, held_for, progress, start } = observation;
        // A start in the past rests on tasks that were told to stop and have not.
        let known = start.filter(|&start| now < start && start <= now + KNOWN_START_WITHIN);
        self.note_held(held_for, now);
        self.promised = known;
        if progress > self.best || known.is_some() {
            self.without_progress = Duration::ZERO;
        }
        self.best = self.best.max(progress);
        let timeout = first_timeout.saturating_mul(2u32.saturating_pow(self.lapses));
        if self.without_progress < timeout {
            return Verdict::HoldsUntil(known.unwrap_or(now + (timeout - self.without_progress)));
        }
        *self = Self { lapses: self.lapses + 1, ..Self::default() };
        Verdict::Lapsed(timeout)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn judge(
        patience: &mut HoldTimeout,
        minutes: u32,
        progress: f64,
        start: Option<u32>,
    ) -> Verdict {
        let start = start.map(|start| Time::ZERO + start * MINUTE);
        patience.judge(
            HoldObservation { now: Time::ZERO, held_for: minutes * MINUTE, progress, start },
            10 * MINUTE,
        )
    }

    #[test]
    fn each_lapse_doubles_the_timeout() {
        let mut patience = HoldTimeout::default();
        assert_eq!(judge(&mut patience, 10, 0.0, None), Verdict::Lapsed(10 * MINUTE));
        assert_eq!(
            judge(&mut patience, 15, 0.0, None),
            Verdict::HoldsUntil(Time::ZERO + 5 * MINUTE)
        );
        assert_eq!(judge(&mut patience, 5, 0.0, None), Verdict::Lapsed(20 * MINUTE));
    }

    #[test]
    fn a_gain_or_a_start_within_a_week_keeps_a_hold() {
        let holds = |progress, start| {
            matches!(
                judge(&mut HoldTimeout::default(), 10, progress, start),
                Verdict::HoldsUntil(_)
            )
        };
        assert!(holds(0.1, None));
        assert!(holds(0.0, Some(7 * 24 * 60)));
        assert!(!holds(0.0, Some(7 * 24 * 60 + 1)));
    }
}
