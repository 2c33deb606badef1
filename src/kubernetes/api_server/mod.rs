//! All the calls to the API server: watches, writes, metrics, leader election and the saved meters.

mod call;
mod claims;
pub mod inquiries;
pub mod lease;
pub mod meters;
pub mod metrics;
pub mod notify;
pub mod watch;
mod watch_health;
pub mod write;
