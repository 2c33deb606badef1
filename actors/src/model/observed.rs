//! What the report of an attempt's end may tell beyond its outcome and exit code.

use std::time::Duration;

use super::Usage;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Observed {
    /// The most that the attempt was measured to use.
    pub peak: Usage,
    /// The CPU time of all the run's processes. The scheduler only carries this and the next field.
    pub cpu_time: Option<Duration>,
    /// The signal that killed its main process.
    pub signal: Option<u8>,
}

impl From<Usage> for Observed {
    fn from(peak: Usage) -> Self {
        Self { peak, ..Self::default() }
    }
}
