//! The latest decisions. They are kept encoded, so that they are small and keep no app, node or shape
//! alive. A reader takes a page by sharing its chunks, and holds no lock while it writes them out.

use std::collections::VecDeque;
use std::sync::Arc;

use allotter_actors::model::{Decision, Eviction, Seq};

use crate::spec::{Catalog, DecisionFacts, DecisionRecord};

/// At least this many of the latest decisions can be read. Older ones are dropped.
pub const DECISIONS_KEPT: usize = 2_000_000;

const CHUNK: usize = 512;

#[derive(Debug)]
pub struct Decisions {
    /// The decisions in chunks, of which all but the last are full.
    chunks: VecDeque<Arc<Chunk>>,
    chunks_max: usize,
    /// The last decision that is no longer kept, or 0.
    dropped: Seq,
    latest: Seq,
}

#[derive(Clone, Debug, Default)]
struct Chunk {
    /// The [`DecisionFacts`] of one decision after another.
    bytes: Vec<u8>,
    /// Where each decision starts in `bytes`.
    starts: Vec<u32>,
    /// The evictions of the few decisions that have one, by position.
    evictions: Vec<(usize, Arc<Eviction>)>,
}

impl Chunk {
    fn is_full(&self) -> bool {
        self.starts.len() == CHUNK
    }

    fn push(&mut self, decision: &Decision) {
        let (facts, eviction) = DecisionFacts::of(decision);
        self.evictions.extend(eviction.map(|eviction| (self.starts.len(), eviction.clone())));
        self.starts.push(self.bytes.len() as u32);
        postcard::to_io(&facts, &mut self.bytes).expect("a vector takes any bytes");
        if self.is_full() {
            // A copy, since an allocator need not give back what a shrunk vector has left over.
            *self = self.clone();
        }
    }

    fn record(&self, position: usize, seq: Seq, catalog: &Catalog) -> DecisionRecord {
        let bytes = &self.bytes[self.starts[position] as usize..];
        let facts: DecisionFacts = postcard::from_bytes(bytes).expect("it was encoded here");
        let eviction = self.evictions.binary_search_by_key(&position, |&(known, _)| known).ok();
        facts.record(seq, eviction.map(|found| &*self.evictions[found].1), catalog)
    }
}

/// Reading is possible after any decision from `dropped` to `latest`.
#[derive(Debug, PartialEq, Eq)]
pub struct OutOfWindow {
    pub dropped: Seq,
    pub latest: Seq,
}

/// Consecutive decisions.
#[derive(Debug)]
pub struct Span {
    chunks: Vec<Arc<Chunk>>,
    after: Seq,
    skip: usize,
    len: usize,
    /// The newest decision of all when the span was taken.
    pub latest: Seq,
}

impl Span {
    /// The catalog must be no older than the span, or it may lack a resource.
    pub fn records(&self, catalog: &Catalog) -> impl Iterator<Item = DecisionRecord> {
        (self.skip..self.skip + self.len).zip(self.after.0 + 1..).map(move |(position, seq)| {
            self.chunks[position / CHUNK].record(position % CHUNK, Seq(seq), catalog)
        })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

impl Decisions {
    pub(super) fn new(kept: usize) -> Self {
        let chunks_max = kept.div_ceil(CHUNK) + 1;
        Self { chunks: VecDeque::new(), chunks_max, dropped: Seq(0), latest: Seq(0) }
    }

    /// Reading after this gives the oldest decision that is kept.
    pub fn start(&self) -> Seq {
        self.dropped
    }

    pub fn after(&self, after: Seq, limit: usize) -> Result<Span, OutOfWindow> {
        let Self { dropped, latest, .. } = *self;
        if !(dropped..=latest).contains(&after) {
            return Err(OutOfWindow { dropped, latest });
        }
        let start = (after.0 - dropped.0) as usize;
        let len = limit.min((latest.0 - after.0) as usize);
        // Sharing the open chunk makes the next commit copy it, so an empty span shares none.
        let wanted = if len == 0 { 0..0 } else { start / CHUNK..(start + len).div_ceil(CHUNK) };
        let chunks = self.chunks.range(wanted).cloned().collect();
        Ok(Span { chunks, after, skip: start % CHUNK, len, latest })
    }

    /// The window has no gaps, so it starts again after one.
    pub(super) fn skip_to(&mut self, last: Seq) {
        self.chunks.clear();
        (self.dropped, self.latest) = (last, last);
    }

    pub(super) fn push(&mut self, decision: &Decision) {
        debug_assert_eq!(decision.seq.0, self.latest.0 + 1, "decisions have no gaps");
        self.latest = decision.seq;
        if let Some(open) = self.chunks.back_mut().filter(|last| !last.is_full()) {
            return Arc::make_mut(open).push(decision);
        }
        if self.chunks.len() == self.chunks_max {
            self.chunks.pop_front();
            self.dropped.0 += CHUNK as u64;
        }
        let mut chunk = Chunk::default();
        chunk.push(decision);
        self.chunks.push_back(Arc::new(chunk));
    }

    /// The memory that the encoded decisions take.
    #[cfg(test)]
    pub(super) fn bytes(&self) -> usize {
        let of = |chunk: &Arc<Chunk>| chunk.bytes.capacity() + 4 * chunk.starts.capacity();
        self.chunks.iter().map(of).sum()
    }
}

#[cfg(test)]
mod tests {
    use allotter_actors::model::{DecisionKind, Time};

    use super::*;

    fn push_up_to(window: &mut Decisions, last: u64) {
        for seq in window.latest.0 + 1..=last {
            let kind = DecisionKind::Rejected { app: "a".into(), reason: seq.to_string() };
            window.push(&Decision { seq: Seq(seq), at: Time::ZERO, kind });
        }
    }

    fn numbers(span: &Span) -> Vec<u64> {
        let number = |record: DecisionRecord| {
            assert_eq!(record.reason, Some(record.seq.to_string()));
            record.seq
        };
        span.records(&Catalog::default()).map(number).collect()
    }

    #[test]
    fn every_page_of_the_window_is_consecutive() {
        let mut window = Decisions::new(1000);
        push_up_to(&mut window, 3000);
        assert!((1..=2000).contains(&window.start().0));
        for after in window.start().0..=3000 {
            let expected: Vec<_> = (after + 1..=3000).take(600).collect();
            assert_eq!(numbers(&window.after(Seq(after), 600).unwrap()), expected);
        }
    }

    #[test]
    fn a_reader_before_or_beyond_the_window_is_told() {
        let mut window = Decisions::new(1000);
        push_up_to(&mut window, 3000);
        for after in [0, window.start().0 - 1, 3001, u64::MAX] {
            let told = OutOfWindow { dropped: window.start(), latest: Seq(3000) };
            assert_eq!(window.after(Seq(after), 1).unwrap_err(), told);
        }
    }

    #[test]
    fn a_span_stays_as_it_was_taken() {
        let mut window = Decisions::new(1000);
        push_up_to(&mut window, 3);
        let span = window.after(Seq(1), 10).unwrap();
        push_up_to(&mut window, 3000);
        assert_eq!(numbers(&span), [2, 3]);
    }
}
