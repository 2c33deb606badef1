//! How long tasks may run without word from the server. They are then paused.
//!
//! The server counts its timeout from when it got a heartbeat, and the lease counts from when that
//! was sent, so the lease ends first however late the answer comes.

use std::time::Duration;

use procfs::{Current, Uptime};
use serde::{Deserialize, Serialize};

/// The part of the server's timeout after which tasks are paused. The rest is for processes to
/// stop, and for clocks that differ in rate.
const STOP_AFTER: f64 = 0.8;
const KILL_AFTER: f64 = 0.9;

/// A lease's deadlines, in readings of [`uptime`].
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Lease {
    stop_at: f64,
    /// Read only by supervisors that were started before an upgrade, and cannot pause their tasks.
    kill_at: f64,
}

impl Lease {
    pub fn new(sent_at: f64, timeout: Duration) -> Self {
        let after = |share| sent_at + timeout.as_secs_f64() * share;
        Self { stop_at: after(STOP_AFTER), kill_at: after(KILL_AFTER) }
    }

    pub fn has_lapsed(self) -> bool {
        self.time_left().is_zero()
    }

    pub fn time_left(self) -> Duration {
        uptime()
            .and_then(|now| Duration::try_from_secs_f64(self.stop_at - now).ok())
            .unwrap_or_default()
    }
}

/// Seconds on a clock that all processes share, that nobody sets, and that runs on while the
/// machine sleeps.
pub(super) fn uptime() -> Option<f64> {
    Some(Uptime::current().ok()?.uptime)
}
