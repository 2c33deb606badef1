//! The records of a scheduler that stores none, on their way to the history.

use std::collections::VecDeque;

use allotter_actors::recovery::Record;
use parking_lot::Mutex;

use super::Error;

/// With more records waiting, the history gives up, since the scheduler must not wait for it.
const RECORDS_MAX: usize = 1_000_000;

#[derive(Debug, Default)]
pub struct Feed(Mutex<Waiting>);

#[derive(Debug, Default)]
struct Waiting {
    batches: VecDeque<Vec<Record>>,
    records: usize,
    has_overflowed: bool,
}

impl Feed {
    /// Takes one batch.
    pub fn push(&self, records: Vec<Record>) {
        let mut waiting = self.0.lock();
        if waiting.has_overflowed || waiting.records > RECORDS_MAX {
            *waiting = Waiting { has_overflowed: true, ..Waiting::default() };
        } else if !records.is_empty() {
            waiting.records += records.len();
            waiting.batches.push_back(records);
        }
    }

    /// The batches that wait.
    pub(super) fn len(&self) -> Result<usize, Error> {
        let waiting = self.0.lock();
        if waiting.has_overflowed { Err(Error::Overflow) } else { Ok(waiting.batches.len()) }
    }

    /// The oldest of the batches that [`Feed::len`] has counted.
    pub(super) fn pop(&self) -> Result<Vec<Record>, Error> {
        let mut waiting = self.0.lock();
        let records = waiting.batches.pop_front().ok_or(Error::Overflow)?;
        waiting.records -= records.len();
        Ok(records)
    }
}
