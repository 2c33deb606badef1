//! Brings an app back to where it was before a restart. It is told of its past, is granted its
//! running tasks again, and only then goes on.

use super::state::{Application, Effects, Phase};
use crate::messages::{Change, Recalled, Resumed};
use crate::model::AppOutcome;

impl Application {
    pub(super) fn recall(&mut self, recalled: Recalled, effects: &mut Effects) {
        (self.phase, self.first_started) = (Phase::Recovering, recalled.first_started);
        for (task, cause) in recalled.ended {
            self.any_failed |= cause.fails();
            self.gang.iter_mut().for_each(|gang| gang.recall(task, cause));
        }
        self.waiting = recalled.running;
        effects.changes.push(Change::Waits(recalled.running));
    }

    pub(super) fn resume(&mut self, resumed: Resumed, effects: &mut Effects) {
        for (task, stop) in resumed.stops {
            self.gang.iter_mut().for_each(|gang| gang.lose(task, stop.cause));
            self.running.entry(task).and_modify(|run| run.stop = Some(Box::new(stop)));
        }
        self.gang.iter_mut().for_each(|gang| gang.recount());
        self.phase = match &self.gang {
            _ if resumed.cancelled => Phase::Ending(AppOutcome::Cancelled),
            Some(gang) if gang.cannot_reach_minimum() => Phase::Ending(AppOutcome::Failed),
            _ if resumed.open => Phase::Open,
            _ => Phase::Closed,
        };
        if !matches!(self.phase, Phase::Ending(_)) {
            effects.since = resumed.since;
            resumed.waiting.into_iter().for_each(|run| self.add(run, effects));
            effects
                .changes
                .extend(resumed.floors.into_iter().map(|(task, floor)| Change::Floor(task, floor)));
        }
    }
}
