//! What has changed since the last round, as far as that makes waiting work worth trying again.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;

use crate::model::NodeId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::partition) enum RetryReason {
    /// The nodes or the configuration have changed, so nothing that was learnt about a request holds.
    NodesOrConfig,
    /// A task that no round placed has been adopted, perhaps where a nomination is booked.
    ExternalTask,
    /// A maximum has been edited, perhaps to less than a nomination is charged for.
    QuotaEdited,
    /// Something has changed that a parked class or a nomination may care about.
    StateChanged,
    /// The last round left work for the next.
    Unfinished,
    /// The last round overlapped input, and met a request that only an exclusive round can weigh.
    Interrupted,
    /// Something missed that the later picks of its round may help, if there are any.
    IfAnyPlaced,
    /// A hold kept an opportunistic task from its promotion.
    PromotionHeld,
    /// More resources may be idle, or less quota lent, than when tasks were last lent any.
    Lending,
}

#[derive(Clone, Debug, Default)]
pub(in crate::partition) struct Retry {
    /// A bit for each [`RetryReason`].
    reasons: u16,
    /// The nodes on which resources have freed while something waited.
    freed_nodes: FxHashSet<NodeId>,
    /// The nodes on which an opportunistic task may have guaranteed resources.
    promotion_nodes: BTreeSet<NodeId>,
}

impl Retry {
    pub fn note(&mut self, reason: RetryReason) {
        self.reasons |= 1 << reason as u8;
    }

    pub fn has(&self, reason: RetryReason) -> bool {
        self.reasons & 1 << reason as u8 != 0
    }

    pub fn has_any<const N: usize>(&self, reasons: [RetryReason; N]) -> bool {
        reasons.into_iter().any(|reason| self.has(reason))
    }

    pub fn clear<const N: usize>(&mut self, reasons: [RetryReason; N]) {
        for reason in reasons {
            self.reasons &= !(1 << reason as u8);
        }
    }

    pub(super) fn note_freed(&mut self, node: NodeId) {
        self.freed_nodes.insert(node);
    }

    pub fn has_freed_nodes(&self) -> bool {
        !self.freed_nodes.is_empty()
    }

    pub fn take_freed_nodes(&mut self) -> FxHashSet<NodeId> {
        std::mem::take(&mut self.freed_nodes)
    }

    pub(super) fn note_promotion_node(&mut self, node: NodeId) {
        self.promotion_nodes.insert(node);
    }

    pub fn has_promotion_nodes(&self) -> bool {
        !self.promotion_nodes.is_empty()
    }

    pub fn retain_promotion_nodes(&mut self, keep: impl FnMut(&NodeId) -> bool) {
        self.promotion_nodes.retain(keep);
    }
}
