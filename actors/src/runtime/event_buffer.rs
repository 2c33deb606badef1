//! Gathers a step's events in one order and numbers the decisions.
//!
//! An actor writes an event before it sends the message that acts on it. So a task's release is
//! logged before the index hears of it, and hence before any placement in the resources that it freed.

use parking_lot::Mutex;

use crate::model::{Decision, DecisionKind, Event, Seq, Time};

#[derive(Debug, Default)]
pub(crate) struct EventBuffer(Mutex<Buffered>);

#[derive(Debug, Default)]
struct Buffered {
    events: Vec<Event>,
    last: Seq,
}

impl EventBuffer {
    pub fn record(&self, events: impl IntoIterator<Item = Event>) {
        self.0.lock().events.extend(events);
    }

    /// Logs the decisions with consecutive numbers, and returns the number of the first.
    pub fn decide(&self, at: Time, kinds: impl IntoIterator<Item = DecisionKind>) -> Seq {
        let Buffered { events, last } = &mut *self.0.lock();
        let first = Seq(last.0 + 1);
        events.extend(kinds.into_iter().map(|kind| {
            last.0 += 1;
            Event::Decision(Decision { seq: *last, at, kind })
        }));
        first
    }

    pub fn continue_from(&self, last: Seq) {
        self.0.lock().last = last;
    }

    pub fn last(&self) -> Seq {
        self.0.lock().last
    }

    pub fn take(&self) -> Vec<Event> {
        std::mem::take(&mut self.0.lock().events)
    }
}
