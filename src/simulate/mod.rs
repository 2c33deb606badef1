//! Runs the real scheduler in virtual time. A scenario, a trace or a server's history is read into a [`Plan`]; running
//! it plays the part of the nodes and the users.

mod app;
mod cluster;
mod comparison;
mod disk;
mod expect;
mod history;
mod page;
mod plan;
pub mod replay;
mod report;
mod reports;
mod run;
mod scenario;
mod spread;
mod summary;
pub mod trace;
mod usage;

pub use comparison::Comparison;
pub use page::{PAGE_RUNS_MAX, PageFile};
pub use plan::Plan;
pub use run::{Log, Outcome, run, run_with_history};
pub use scenario::read_scenario;
pub use summary::Summary;
