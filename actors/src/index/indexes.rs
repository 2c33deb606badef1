//! The two indexes of a partition.

use std::sync::Arc;

use super::NodeIndex;

#[derive(Clone, Debug)]
pub(crate) struct Indexes {
    pub guaranteed: Arc<NodeIndex>,
    /// The index of the idle resources that are lent to opportunistic tasks. A node joins it once it
    /// has been measured.
    pub idle: Arc<NodeIndex>,
}
