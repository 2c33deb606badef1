//! What an app asks of the way that its commands are stopped. Their nodes carry it out.

use std::time::Duration;

/// The longest `stop_grace` that an app may ask for where no queue sets `max_stop_grace`. A victim
/// keeps its resources through its grace, so this bounds how long it can delay a guarantee.
pub const DEFAULT_MAX_STOP_GRACE: Duration = Duration::from_secs(600);

/// A signal that tells a task to save its work, ahead of its time limit and when it is evicted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    /// By name, like `USR1`, since the numbers differ between machines.
    pub signal: String,
    /// Above zero.
    pub before: Duration,
    pub to: Recipients,
}

/// Which of a task's processes get a signal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Recipients {
    #[default]
    Handlers,
    Main,
    Steps,
    All,
}
