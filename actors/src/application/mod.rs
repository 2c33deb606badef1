//! The Application actor: one app's tasks and life cycle.

mod actor;
mod state;

pub(crate) use actor::{ApplicationActor, Granted, Instructions, Lost};
pub(crate) use state::{Application, Instruction};
