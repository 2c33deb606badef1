//! The Partition actor: picks tasks in fair order, checks their quotas and claims their nodes.
//!
//! It alone claims, because claims that race would hand scarce room to whoever ran first.

mod actor;
mod explain;
mod fleet;
mod line;
mod parking;
mod round;
mod runs;
mod state;
mod tree;
mod turns;

pub(crate) use actor::{Explain, Freed, NodeChanged, Offers, PartitionActor, Round};
pub(crate) use state::{Offer, Partition};
