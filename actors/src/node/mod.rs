//! The Node actor: one machine's allocations, and its record in the index.

mod actor;
mod attempts;
mod state;
mod usage_window;

pub(crate) use actor::NodeActor;
pub(crate) use state::NodeState;
