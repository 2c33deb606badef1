//! The Application actor: one app's attempts, run through its life cycle.

mod actor;
mod changes;
mod open_gang;
mod recovery;
mod requeue;
mod state;

pub(crate) use actor::ApplicationActor;
pub(crate) use state::Application;
