//! What must be kept for the scheduler to carry on after a crash, and how that is kept small.
//!
//! Each batch of events gives some [`Record`]s. Any prefix of whole batches, [condensed](Condenser)
//! or not, is a state that [`Engine::recover`](crate::Engine::recover) can start from.

mod condenser;
mod record;
mod sparse_list;

pub use condenser::Condenser;
pub use record::{Placement, Record, records_of};

/// The records cannot be taken up. Nothing has been changed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecoveryError {
    #[error("the stored history contradicts itself: {0}")]
    Contradiction(String),
    #[error("partition {0} still has nodes or apps, and is not in the configuration")]
    PartitionInUse(std::sync::Arc<str>),
}
