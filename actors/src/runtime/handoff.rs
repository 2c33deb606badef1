//! The hand-off of freed tasks from the Nodes to their Partition, in batches that many Nodes share.
//!
//! A Node adds its tasks after it has written their release to the index. The lock then carries that
//! write to whoever takes the batch, although most Nodes send no message of their own.

use crossbeam::utils::CachePadded;

use crate::sync::Mutex;

#[derive(Debug)]
pub(crate) struct Handoff<T> {
    batch: CachePadded<Mutex<Vec<T>>>,
    /// A batch of this size leaves without waiting to be collected.
    full_size: usize,
}

/// What the caller of [`Handoff::add`] must do before its handler returns.
#[must_use]
pub(crate) enum Added<T> {
    /// It began a batch, and must send the message on which that is [collected](Handoff::collect).
    First,
    /// Nothing: a message to collect the batch is on its way.
    Joined,
    /// It filled the batch, and must deliver it.
    Full(Vec<T>),
}

impl<T> Handoff<T> {
    pub fn new(full_size: usize) -> Self {
        Self { batch: CachePadded::default(), full_size }
    }

    pub fn add(&self, items: impl IntoIterator<Item = T>) -> Added<T> {
        let mut batch = self.batch.lock();
        let is_first = batch.is_empty();
        batch.extend(items);
        if batch.len() >= self.full_size {
            Added::Full(std::mem::take(&mut batch))
        } else if is_first {
            Added::First
        } else {
            Added::Joined
        }
    }

    /// The batch so far. It is empty if it has filled and left since the message to collect it was sent.
    pub fn collect(&self) -> Vec<T> {
        std::mem::take(&mut self.batch.lock())
    }
}
