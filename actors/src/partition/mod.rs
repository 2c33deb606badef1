//! The Partition actor: picks tasks in fair order, checks their quotas and claims their nodes.
//!
//! It alone claims, because claims that race would hand scarce room to whoever ran first.

mod accounting;
mod actor;
mod adoption;
mod audit_report;
mod explain;
mod holds;
mod lending;
mod news;
mod nodes;
mod outsiders;
mod pending;
mod preemption;
mod round;
mod state;

pub(crate) use actor::{PartitionActor, Question};
pub(crate) use state::Partition;
