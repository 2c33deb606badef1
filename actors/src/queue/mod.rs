//! The Queue actor: a leaf queue's apps, their order and its ledger.

mod actor;
mod state;

pub(crate) use actor::{Admit, Changes, Grants, QueueActor};
pub(crate) use state::{Change, Queue};
