//! The calls that wait for a step.

use std::time::{Duration, Instant};

use crossbeam::channel::{self, Receiver, select_biased};

/// The calls of each kind that one step takes. The rest wait for the next, so that rounds keep
/// running under load.
const CALLS_PER_STEP_MAX: usize = 4096;

/// Samples wake the scheduler at most this often. Waking costs more than a sample does, and a large
/// cluster sends thousands a second.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct Inbox<T> {
    urgent: Receiver<T>,
    samples: Receiver<T>,
    /// The call that ended the last wait.
    first: Option<T>,
    samples_wait_until: Instant,
}

impl<T> Inbox<T> {
    pub fn new(urgent: Receiver<T>, samples: Receiver<T>) -> Self {
        Self { urgent, samples, first: None, samples_wait_until: Instant::now() }
    }

    /// Waits until a call comes, or `at_most` has passed. Returns false once every sender has gone.
    pub fn wait(&mut self, at_most: Option<Duration>) -> bool {
        let now = Instant::now();
        let alarm = at_most.map(|span| now + span);
        let samples_from =
            alarm.map_or(self.samples_wait_until, |alarm| alarm.min(self.samples_wait_until));
        if now < samples_from
            && let Ok(call) = self.urgent.recv_deadline(samples_from)
        {
            self.first = Some(call);
            return true;
        }
        let alarm = alarm.map_or_else(channel::never, channel::at);
        self.first = select_biased! {
            recv(self.urgent) -> call => call.ok(),
            recv(self.samples) -> call => {
                self.samples_wait_until = Instant::now() + SAMPLE_INTERVAL;
                call.ok()
            }
            recv(alarm) -> _ => return true,
        };
        self.first.is_some()
    }

    /// Whether no call waits, but perhaps samples.
    pub fn is_empty(&self) -> bool {
        self.urgent.is_empty()
    }

    /// The calls that wait now. Samples come first, so that no flood of other calls starves them.
    pub fn take(&mut self) -> impl Iterator<Item = T> {
        let waiting = [&self.samples, &self.urgent]
            .map(|calls| calls.try_iter().take(calls.len().min(CALLS_PER_STEP_MAX)));
        self.first.take().into_iter().chain(waiting.into_iter().flatten())
    }
}
