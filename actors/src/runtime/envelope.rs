//! Messages that are counted until they have been handled, so that a step knows when it is over.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use crossbeam::utils::CachePadded;
use tokio::sync::Notify;

/// A message with its place in the count. The ticket goes when the handler returns, after the
/// handler's own messages have been counted, so the count reaches zero only when all is done.
pub(crate) struct Envelope<M> {
    pub body: M,
    _ticket: Ticket,
}

impl<M> actix::Message for Envelope<M> {
    type Result = ();
}

#[derive(Debug, Default)]
pub(crate) struct InFlight {
    count: CachePadded<AtomicUsize>,
    panicked: AtomicBool,
    quiet: Notify,
}

impl InFlight {
    pub fn envelope<M>(self: &Arc<Self>, body: M) -> Envelope<M> {
        self.count.fetch_add(1, Ordering::Relaxed);
        Envelope { body, _ticket: Ticket(Arc::clone(self)) }
    }

    /// Waits until every message has been handled.
    ///
    /// # Panics
    /// If an actor has panicked: its state is gone, and nothing decided without it would be right.
    pub async fn quiet(&self) {
        loop {
            // Pairs with the release in `Ticket::drop`, which makes every handler's writes visible.
            let count = self.count.load(Ordering::Acquire);
            assert!(!self.panicked.load(Ordering::Relaxed), "an actor panicked");
            if count == 0 {
                return;
            }
            self.quiet.notified().await;
        }
    }
}

struct Ticket(Arc<InFlight>);

impl Drop for Ticket {
    fn drop(&mut self) {
        let panicking = std::thread::panicking();
        if panicking {
            self.0.panicked.store(true, Ordering::Relaxed);
        }
        if self.0.count.fetch_sub(1, Ordering::AcqRel) == 1 || panicking {
            self.0.quiet.notify_one();
        }
    }
}
