//! Runs the real scheduler in virtual time. A scenario or a trace is read into a [`Plan`]; running
//! it plays the part of the nodes and the users.

mod cluster;
mod disk;
mod expect;
mod plan;
mod report;
mod reports;
mod run;
mod scenario;
mod spread;
mod summary;
pub mod trace;
mod usage;

pub use plan::Plan;
pub use run::{Log, Outcome, run};
pub use scenario::read_scenario;
pub use summary::Summary;
