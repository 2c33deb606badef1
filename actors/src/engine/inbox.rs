//! The calls that wait for a step.

use std::time::{Duration, Instant};

use crossbeam::channel::{self, Receiver, select_biased};

/// Of each kind, taken into one step. The rest wait for the next, so that rounds keep running under load.
const CALLS_PER_STEP_MAX: usize = 4096;

/// Patient calls wake the scheduler no more often. Waking costs more than a sample does, and a large
/// cluster sends thousands a second.
const PATIENCE: Duration = Duration::from_millis(10);

pub(super) struct Inbox<T> {
    urgent: Receiver<T>,
    patient: Receiver<T>,
    /// The call that ended the last wait.
    first: Option<T>,
    deaf_until: Instant,
}

impl<T> Inbox<T> {
    pub fn new(urgent: Receiver<T>, patient: Receiver<T>) -> Self {
        Self { urgent, patient, first: None, deaf_until: Instant::now() }
    }

    /// Until a call comes, or so long has passed. Returns false once every sender has gone.
    pub fn wait(&mut self, at_most: Option<Duration>) -> bool {
        let now = Instant::now();
        let alarm = at_most.map(|span| now + span);
        let listens_from = alarm.map_or(self.deaf_until, |alarm| alarm.min(self.deaf_until));
        if now < listens_from
            && let Ok(call) = self.urgent.recv_deadline(listens_from)
        {
            self.first = Some(call);
            return true;
        }
        let alarm = alarm.map_or_else(channel::never, channel::at);
        self.first = select_biased! {
            recv(self.urgent) -> call => call.ok(),
            recv(self.patient) -> call => {
                self.deaf_until = Instant::now() + PATIENCE;
                call.ok()
            }
            recv(alarm) -> _ => return true,
        };
        self.first.is_some()
    }

    /// Those that are there now. The patient ones are first, so that no flood of others starves them.
    pub fn take(&mut self) -> impl Iterator<Item = T> {
        let waiting = [&self.patient, &self.urgent]
            .map(|calls| calls.try_iter().take(calls.len().min(CALLS_PER_STEP_MAX)));
        self.first.take().into_iter().chain(waiting.into_iter().flatten())
    }
}
