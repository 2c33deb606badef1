//! What a workload is played against.

use std::sync::Arc;
use std::time::Duration;

use allotter_actors::model::{Command, TaskId};

/// A benchmark that sees no placement for this long has failed.
pub(super) const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) type Placement = (Arc<str>, TaskId);

/// Sends a command, and waits for its answer.
pub(super) type Caller = Box<dyn Fn(Command) -> miette::Result<()> + Send>;

pub(super) trait Target {
    /// May return before the command has been answered. Only a flush keeps commands in order.
    fn send(&mut self, command: Command) -> miette::Result<()>;
    /// Waits until every command has been answered.
    fn flush(&mut self) -> miette::Result<()>;
    /// Waits for the next placements.
    fn receive(&mut self) -> miette::Result<Vec<Placement>>;
    /// The placements that have come, without waiting for any.
    fn poll(&mut self) -> miette::Result<Vec<Placement>>;
    /// Lets commands submit apps that this user owns.
    fn add_user(&mut self, _user: &str) -> miette::Result<()> {
        Ok(())
    }
    /// A second client, for another thread.
    fn caller(&self) -> miette::Result<Caller>;
    /// The id of the process that holds the scheduler.
    fn process(&self) -> u32;
    fn audit(&mut self) -> miette::Result<()>;
}
