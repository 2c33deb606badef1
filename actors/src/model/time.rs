//! The scheduler's clock reading, real or virtual.

use std::ops::Add;
use std::time::{Duration, SystemTime};

/// Nanoseconds since the Unix epoch on a server, and since the start in a simulation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(u64);

impl Time {
    pub const ZERO: Self = Self(0);
    /// Later than anything that can happen. Sums stop here.
    pub const NEVER: Self = Self(u64::MAX);

    pub fn wall_clock() -> Self {
        Self::ZERO + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    /// How long after `earlier` this is, or nothing if it is not after it.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    pub fn as_secs_f64(self) -> f64 {
        self.since(Self::ZERO).as_secs_f64()
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        let nanos = u64::try_from(span.as_nanos()).unwrap_or(u64::MAX);
        Self(self.0.saturating_add(nanos))
    }
}
