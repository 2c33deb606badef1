//! The Queue actor: a leaf queue's apps, their predicted lengths and its ledger.

mod actor;
mod eligibility;
mod state;

pub(crate) use actor::QueueActor;
pub(crate) use state::Queue;
