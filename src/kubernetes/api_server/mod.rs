//! All the calls to the API server: watches, writes and leader election.

pub mod lease;
pub mod watch;
mod watch_health;
pub mod write;
