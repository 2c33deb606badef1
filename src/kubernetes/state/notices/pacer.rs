//! Decides when each object is compared with what it should say. An object has one write in flight at
//! most, and is compared again a while after it, when the watch has caught up.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use allotter_actors::model::Time;

use super::Notice;
use crate::kubernetes::objects::Name;
use crate::kubernetes::state::{Outcome, RETRY_AFTER};

const PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct Pacer {
    due: BTreeSet<(Time, Name)>,
    /// The objects that are due, or have a write in flight.
    marked: HashSet<Name>,
}

impl Pacer {
    /// Has the object compared from `at`, unless that is to happen anyway.
    pub fn mark(&mut self, name: &Name, at: Time) {
        if self.marked.insert(name.clone()) {
            self.due.insert((at, name.clone()));
        }
    }

    /// The write of the first due object for which `compare` gives one.
    pub fn next(
        &mut self,
        now: Time,
        mut compare: impl FnMut(&Name) -> Option<Notice>,
    ) -> Option<Notice> {
        while self.due.first()?.0 <= now {
            let (_, name) = self.due.pop_first()?;
            if let Some(notice) = compare(&name) {
                return Some(notice);
            }
            self.marked.remove(&name);
        }
        None
    }

    pub fn finish(&mut self, name: Name, outcome: &Outcome, now: Time) {
        let pause = if matches!(outcome, Outcome::Refused(_)) { RETRY_AFTER } else { PAUSE };
        self.due.insert((now + pause, name));
    }
}
