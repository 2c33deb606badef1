//! What has been charged or credited lately, so that a round looks only at that.

use super::{AccountId, ChainId};
use crate::model::QueueId;

/// An entry may come twice, or name something that has gone since.
#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct AccountingChanges {
    pub(super) chains: Vec<ChainId>,
    /// Those that have a maximum.
    pub accounts: Vec<AccountId>,
    /// Their ranks may have changed, and so may those of their ancestors.
    pub leaves: Vec<QueueId>,
    /// The capacity or the configuration has changed, and so perhaps every rank.
    pub all_queues: bool,
}
