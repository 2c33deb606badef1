//! The signals that one node's agent has yet to confirm. They are not stored.

use std::collections::BTreeMap;

use tokio::sync::mpsc;

use crate::agent::protocol::SignalOrder;

/// A task whose node is out of reach takes no more signals than this.
const PER_TASK_MAX: usize = 64;

/// By placement, in the order that they were asked for.
#[derive(Debug, Default)]
pub(super) struct PendingSignals(BTreeMap<u64, Vec<Pending>>);

#[derive(Debug)]
struct Pending {
    order: SignalOrder,
    /// Gets a message when the agent confirms, and is dropped without one if the task ends first.
    confirmed: mpsc::UnboundedSender<()>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Delivery {
    Pending,
    Sent,
    /// The agent is too old for this order.
    Impossible,
}

impl PendingSignals {
    pub fn add(&mut self, order: SignalOrder, confirmed: mpsc::UnboundedSender<()>) {
        let pending = self.0.entry(order.placement).or_default();
        if pending.len() < PER_TASK_MAX {
            pending.push(Pending { order, confirmed });
        }
    }

    pub fn forget(&mut self, placement: u64) {
        self.0.remove(&placement);
    }

    /// Drops the signals that are no longer pending, and returns the rest.
    pub fn confirm(&mut self, delivery: impl Fn(&SignalOrder) -> Delivery) -> Vec<SignalOrder> {
        self.0.retain(|_, pending| {
            pending.retain(|one| delivery(&one.order) != Delivery::Impossible);
            for sent in pending.extract_if(.., |one| delivery(&one.order) == Delivery::Sent) {
                // The caller may have stopped waiting.
                let _ = sent.confirmed.send(());
            }
            !pending.is_empty()
        });
        self.0.values().flatten().map(|pending| pending.order).collect()
    }
}
