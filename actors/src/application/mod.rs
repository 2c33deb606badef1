//! The Application actor: one app's tasks and life cycle.

mod actor;
mod gang;
mod state;

pub(crate) use actor::{ApplicationActor, Granted, Halt, Instructions, Lost};
pub(crate) use state::{Application, Instruction};
