//! What a Partition publishes for the engine, which reads it between steps.

use crate::model::Time;

/// What a Partition asks of the engine.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RoundRequest {
    pub round: bool,
    /// The Partition's next round must not run beside new input.
    pub exclusive: bool,
    pub alarm: Alarm,
}

/// When the next round is due although nothing else happens.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Alarm {
    /// The time of a time limit or an eviction, or the lapse of a hold that blocks other work.
    pub pressing: Time,
    /// The same for holds that block nothing. Only later work will notice what such a round does.
    pub routine: Time,
}

impl Default for Alarm {
    fn default() -> Self {
        Self { pressing: Time::NEVER, routine: Time::NEVER }
    }
}

impl Alarm {
    pub fn next(self) -> Time {
        self.pressing.min(self.routine)
    }

    pub fn press(&mut self, at: Time) {
        self.pressing = self.pressing.min(at);
    }

    pub fn remind(&mut self, at: Time) {
        self.routine = self.routine.min(at);
    }
}
