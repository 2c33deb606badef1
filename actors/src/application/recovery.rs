//! Brings an app back to where it was before a restart. It is given its life cycle as the records
//! left it, is granted its running tasks again, and only then resumes.

use super::state::{Application, Effects};
use crate::messages::{Change, Resumed};
use crate::model::LifeCycle;

impl Application {
    pub(super) fn restore(&mut self, life: LifeCycle, effects: &mut Effects) {
        effects.changes.push(Change::Recovering(life.status().running()));
        (self.life, self.recovering) = (life, true);
    }

    pub(super) fn resume(&mut self, resumed: Resumed, effects: &mut Effects) {
        self.recovering = false;
        for (task, stop) in resumed.stops {
            self.running.entry(task).and_modify(|running| running.stop = Some(Box::new(stop)));
        }
        // If the gang broke, the rest of its tasks were told to stop in the same step.
        self.life.take_gang_break();
        if self.life.status().has_given_up() {
            self.life.drop_unplaced();
            return;
        }
        effects.since = resumed.since;
        if self.life.is_below_gang_minimum() {
            effects.changes.push(Change::NeedsMinimum(self.life.shortfalls()));
        }
        effects.changes.extend(resumed.waiting.into_iter().map(Change::Waiting));
        let delayed = resumed.delayed.into_iter();
        effects.changes.extend(delayed.map(|(tasks, until)| Change::Delayed(tasks, until)));
        effects.changes.extend(resumed.retries.into_iter().map(Change::Retry));
    }
}
