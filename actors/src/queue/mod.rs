//! The Queue actor: a leaf queue's apps, their predicted lengths and its ledger.

mod actor;
mod state;

pub(crate) use actor::{Admit, Changes, Grants, QueueActor, Stops};
pub(crate) use state::{Change, Queue, RecoveredQueue};
