//! The Application actor: one app's tasks and life cycle.

mod actor;
mod gang;
mod recovery;
mod state;

pub(crate) use actor::ApplicationActor;
pub(crate) use state::Application;
