//! The step barrier: counts the messages that have yet to be handled, so that the engine knows when
//! a step is over.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use crossbeam::utils::CachePadded;

use crate::sync::{AtomicBool, AtomicU64, Notify, panicking};

#[derive(Debug, Default)]
pub(crate) struct StepBarrier {
    /// Raised by whoever sends a message, and lowered by the thread that has handled it.
    in_flight: CachePadded<AtomicU64>,
    /// Set by the thread of a handler that unwinds, and never cleared.
    panicked: AtomicBool,
    /// Only the engine waits. A notification that comes first is kept for it.
    wake_engine: Notify,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct ActorPanicked;

impl StepBarrier {
    /// Counts one message. The caller is the engine or holds a ticket, so the engine cannot see
    /// zero meanwhile, and the count needs no ordering.
    pub fn ticket(self: &Arc<Self>) -> Ticket {
        self.in_flight.fetch_add(1, Relaxed);
        Ticket(Arc::clone(self))
    }

    /// Waits until every message has been handled, or a handler has panicked.
    pub async fn wait(&self) -> Result<(), ActorPanicked> {
        loop {
            // Pairs with the release in `Ticket::drop`, which makes every handler's writes visible.
            let in_flight = self.in_flight.load(Acquire);
            if self.panicked.load(Relaxed) {
                return Err(ActorPanicked);
            }
            if in_flight == 0 {
                return Ok(());
            }
            self.wake_engine.notified().await;
        }
    }
}

/// One message's place in the count. It is dropped when the handler returns, after the handler's own
/// messages have been counted, so the count reaches zero only when all is done.
pub(crate) struct Ticket(Arc<StepBarrier>);

impl Drop for Ticket {
    fn drop(&mut self) {
        let panicking = panicking();
        if panicking {
            self.0.panicked.store(true, Relaxed);
        }
        if self.0.in_flight.fetch_sub(1, AcqRel) == 1 || panicking {
            self.0.wake_engine.notify_one();
        }
    }
}
