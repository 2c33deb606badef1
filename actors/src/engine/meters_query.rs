//! Reads every meter, or every limit, of every partition. It goes in slices, between which scheduling may go on.

use std::ops::{ControlFlow, Range};

use super::{ByPartition, Engine, Query};
use crate::model::{ReachedLimit, Reading, Standing};
use crate::partition::{self, Partition};

/// About what it costs to bring a meter up to date, in reads of a node.
const READS_PER_METER: usize = 8;

/// A meter keeps its position for as long as it exists, so one that outlasts the query is read once.
#[derive(Debug)]
pub struct MetersQuery<T> {
    read: fn(&Partition, Range<usize>) -> Vec<T>,
    /// Above every position that `read` has anything at.
    bound: fn(&Partition) -> usize,
    /// For the partitions that have been begun.
    answer: ByPartition<T>,
    /// Where the last of those goes on, unless it is done.
    next: Option<usize>,
}

impl MetersQuery<Standing> {
    pub fn standings() -> Self {
        Self::new(Partition::standings, Partition::meter_bound)
    }
}

impl MetersQuery<Reading> {
    pub fn readings() -> Self {
        Self::new(Partition::readings, Partition::meter_bound)
    }
}

impl MetersQuery<ReachedLimit> {
    pub fn reached_limits() -> Self {
        Self::new(partition::reached_limits, partition::limit_bound)
    }
}

impl<T> MetersQuery<T> {
    fn new(read: fn(&Partition, Range<usize>) -> Vec<T>, bound: fn(&Partition) -> usize) -> Self {
        Self { read, bound, answer: Vec::new(), next: None }
    }
}

impl<T: Send + 'static> Query for MetersQuery<T> {
    type Answer = ByPartition<T>;

    fn resume(mut self, engine: &mut Engine, reads: usize) -> ControlFlow<Self::Answer, Self> {
        let mut meters = reads.div_ceil(READS_PER_METER);
        while meters > 0 {
            let partitions = engine.registry.configured_partitions();
            if self.next.is_none() {
                let is_begun = |name| self.answer.iter().any(|(begun, _)| begun == name);
                let Some((name, _)) = partitions.iter().find(|(name, _)| !is_begun(name)) else {
                    return ControlFlow::Break(self.answer);
                };
                self.answer.push((name.clone(), Vec::new()));
            }
            let (name, found) = self.answer.last_mut().expect("a partition has been begun");
            let (read, bound, from) = (self.read, self.bound, self.next.take().unwrap_or(0));
            // A reload may have removed it since the last slice.
            let Some(&(_, number)) = partitions.iter().find(|(known, _)| known == name) else {
                continue;
            };
            let (more, to, bound) = engine.actors.ask(number, move |state, _| {
                let bound = bound(state);
                let to = from.saturating_add(meters).min(bound);
                (read(state, from..to), to, bound)
            });
            found.extend(more);
            meters -= (from..to).len();
            self.next = (to < bound).then_some(to);
        }
        ControlFlow::Continue(self)
    }
}
