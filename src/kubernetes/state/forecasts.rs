//! Chooses the waiting pods whose start the scheduler forecasts. A forecast costs far more than a
//! blocker, so the pods take turns, and none is made while no pod or Job has a deadline.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use allotter_actors::model::Time;

use crate::kubernetes::objects::{Name, Pod};

/// Binds wait for a forecast. So a tick makes no more once they have taken this long.
const TIME_PER_TICK: Duration = Duration::from_millis(10);

/// After a forecast, there is a pause this many times as long as it took.
const PAUSE_FACTOR: u32 = 10;

/// A start that moves by less than this, and by less than half of the wait, is not written anew.
const DRIFT_MAX: Duration = Duration::from_secs(60);

/// A start that is nearer than this is not given, since it moves with the clock while a pod overruns.
const WAIT_MIN: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub struct Forecasts {
    with_deadlines: HashSet<Name>,
    due: VecDeque<Name>,
    listed: HashSet<Name>,
    time_left: Duration,
    paused_until: Time,
}

impl Forecasts {
    /// `pod` is `None` if it has gone.
    pub fn note_pod(&mut self, uid: &Name, pod: Option<&Pod>) {
        self.note_deadline(uid, pod.is_some_and(|pod| pod.active_deadline.is_some()));
    }

    /// `key` is a pod's uid, or a Job's `namespace/name`.
    pub fn note_deadline(&mut self, key: &Name, has_deadline: bool) {
        if has_deadline {
            self.with_deadlines.insert(key.clone());
        } else {
            self.with_deadlines.remove(key);
        }
    }

    /// Gives a blocked pod a turn. Returns false if no start can be foreseen.
    pub fn ask(&mut self, uid: &Name) -> bool {
        let any_deadline = !self.with_deadlines.is_empty();
        if any_deadline && self.listed.insert(uid.clone()) {
            self.due.push_back(uid.clone());
        }
        any_deadline
    }

    pub fn tick(&mut self, now: Time) {
        if self.paused_until <= now {
            (self.time_left, self.paused_until) = (TIME_PER_TICK, now);
        }
    }

    pub fn next_due(&mut self) -> Option<Name> {
        let uid = self.due.pop_front_if(|_| !self.time_left.is_zero())?;
        self.listed.remove(&uid);
        Some(uid)
    }

    pub fn note_answered(&mut self, took: Duration) {
        self.time_left = self.time_left.saturating_sub(took);
        self.paused_until = self.paused_until + took * PAUSE_FACTOR;
    }

    /// The start to show after a new forecast.
    pub fn settle(shown: Option<Time>, new: Option<Time>, now: Time) -> Option<Time> {
        let new = new?;
        let is_close =
            |old: &Time| new.since(*old).max(old.since(new)) < DRIFT_MAX.min(old.since(now) / 2);
        shown.filter(is_close).or((now + WAIT_MIN <= new).then_some(new))
    }
}
