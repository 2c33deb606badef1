//! Lets a command that follows a task sit out a restart of the server.

use std::time::{Duration, Instant};

/// As long as tasks on other machines outlast the server by default.
const OUTAGE_MAX: Duration = Duration::from_secs(120);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Since when the server has not answered.
#[derive(Debug, Default)]
pub(super) struct Outage(Option<Instant>);

impl Outage {
    pub fn has_begun(&self) -> bool {
        self.0.is_some()
    }

    pub fn end(&mut self) {
        self.0 = None;
    }

    /// Pauses, and says whether to try again.
    pub fn bear(&mut self) -> bool {
        std::thread::sleep(RETRY_PAUSE);
        self.0.get_or_insert_with(Instant::now).elapsed() < OUTAGE_MAX
    }
}
