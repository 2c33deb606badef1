//! Trying again when the server cannot be reached.

use std::time::Duration;

use super::in_one_line;
use super::protocol::LinkError;

pub(super) const RETRY_PAUSE_MIN: Duration = Duration::from_millis(20);
pub(super) const RETRY_PAUSE_MAX: Duration = Duration::from_millis(500);

/// Pauses ever longer between failures, and tells of each cause once.
#[derive(Debug, Default)]
pub(super) struct Retries {
    pause: Duration,
    told: String,
}

impl Retries {
    pub fn succeed(&mut self) {
        *self = Self::default();
    }

    pub fn pause_after(&mut self, what: &str, link_error: &LinkError) {
        let cause = match link_error {
            LinkError::UnknownAgent => {
                "the server does not know it, so its tasks are stopped".into()
            }
            LinkError::Refused(refusal) => in_one_line(refusal),
            LinkError::Transient(cause) => cause.clone(),
        };
        if cause != self.told {
            tracing::warn!("{what}, and will try again: {cause}");
            self.told = cause;
        }
        self.pause = (self.pause * 2).clamp(RETRY_PAUSE_MIN, RETRY_PAUSE_MAX);
        std::thread::sleep(self.pause);
    }
}
