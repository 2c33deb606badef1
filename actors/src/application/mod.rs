//! The Application actor: one app's tasks and life cycle.

mod actor;
mod gang;
mod recovery;
mod state;

pub(crate) use actor::{ApplicationActor, Granted, Instructions, Lost, Promoted, StopTasks};
pub(crate) use recovery::{Recalled, Resumed};
pub(crate) use state::{Application, Instruction};
