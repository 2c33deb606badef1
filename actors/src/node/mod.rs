//! The Node actor: one machine's allocations, and its record in the index.

mod actor;
mod gauge;
mod residents;
mod state;

pub(crate) use actor::{Commit, NodeActor, Promote, Release, Sample};
pub(crate) use state::{Indexes, Machine, NodeOrder};
