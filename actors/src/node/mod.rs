//! The Node actor: one machine's allocations, and its record in the index.

mod actor;
mod residents;
mod state;

pub(crate) use actor::{Commit, NodeActor, Release};
pub(crate) use state::{Machine, NodeOrder};
