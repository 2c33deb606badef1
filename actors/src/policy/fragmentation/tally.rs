//! Counts the requests for GPUs by kind, in bounded memory. Old requests fade.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::model::{Demand, Numbered, ResourceId, Resources, Selector, Shape};

/// On reaching this many kinds, the rarer half is forgotten.
pub(super) const KINDS_COUNTED_MAX: usize = 1024;

/// About how many requests are remembered.
const MEMORY: f64 = 4096.0;

/// A new kind is news at once this many times in a row. Each ageing that none brought on earns one
/// back, so requests that are all new at most double the number of ageings.
pub(super) const EARLY_AGEINGS_MAX: usize = 16;

/// Amounts other than GPU are of one kind if they agree in this many leading bits.
const LEADING_BITS: u32 = 3;

/// Requests that may use the same nodes.
#[derive(Clone, Debug)]
pub struct Audience {
    pub require: Option<Arc<Numbered<Selector>>>,
    pub has_command: bool,
}

pub(super) type AudienceKey = (Option<u64>, bool);

impl Audience {
    pub(super) fn key_of(shape: &Shape) -> AudienceKey {
        (shape.require.as_ref().map(|require| require.number), shape.has_command)
    }

    pub(super) fn key(&self) -> AudienceKey {
        (self.require.as_ref().map(|require| require.number), self.has_command)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Count {
    pub audience: Audience,
    /// Of the latest request of the kind.
    pub amounts: Resources,
    pub requests: f64,
    /// The latest found no room, so another try is not another request.
    waits: bool,
    /// When the kind was last seen. It breaks ties.
    seen: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    counts: FxHashMap<(Resources, AudienceKey), Count>,
    clock: u64,
    /// The requests before the last [`Tally::age`], and those since.
    aged: usize,
    fresh: usize,
    /// One of the fresh requests was the first of its kind.
    novel: bool,
    early_ageings: usize,
}

impl Tally {
    pub fn note_placed(&mut self, shape: &Shape) {
        self.note(shape, false);
    }

    pub fn missed(&mut self, shape: &Shape) {
        self.note(shape, true);
    }

    /// An assignment was given back unused.
    pub fn note_unplaced(&mut self, shape: &Shape) {
        if let Some(count) = kind_of(shape).and_then(|kind| self.counts.get_mut(&kind)) {
            count.requests = (count.requests - 1.0).max(0.0);
            self.fresh = self.fresh.saturating_sub(1);
        }
    }

    fn note(&mut self, shape: &Shape, waits: bool) {
        let Some(kind) = kind_of(shape) else { return };
        if self.counts.len() >= KINDS_COUNTED_MAX && !self.counts.contains_key(&kind) {
            let last = self.commonest()[KINDS_COUNTED_MAX / 2].standing();
            self.counts.retain(|_, count| count.standing() > last);
        }
        let amounts = *shape.demand.resources();
        let count = self.counts.entry(kind).or_insert_with(|| {
            self.novel = true;
            let audience =
                Audience { require: shape.require.clone(), has_command: shape.has_command };
            Count { audience, amounts, requests: 0.0, waits: false, seen: 0 }
        });
        self.clock += 1;
        (count.amounts, count.seen) = (amounts, self.clock);
        if !std::mem::replace(&mut count.waits, waits) {
            count.requests += 1.0;
            self.fresh += 1;
        }
    }

    /// Whether a new kind or `interval` requests have come since it last aged, or as many as in all
    /// before that.
    pub fn has_news(&self, interval: usize) -> bool {
        self.has_early_news() || self.fresh >= self.aged.clamp(1, interval)
    }

    fn has_early_news(&self) -> bool {
        self.novel && self.fresh > 0 && self.early_ageings < EARLY_AGEINGS_MAX
    }

    pub fn age(&mut self) {
        let have_evicted = if self.has_early_news() { 1 } else { -1 };
        (self.early_ageings, self.novel) =
            (self.early_ageings.saturating_add_signed(have_evicted), false);
        let kept = MEMORY / (MEMORY + self.fresh as f64);
        self.counts.values_mut().for_each(|count| count.requests *= kept);
        self.aged = self.aged.saturating_add(std::mem::take(&mut self.fresh));
    }

    /// The commonest first.
    pub(super) fn commonest(&self) -> Vec<&Count> {
        let mut counts: Vec<_> = self.counts.values().collect();
        counts.sort_unstable_by_key(|count| std::cmp::Reverse(count.standing()));
        counts
    }
}

impl Count {
    fn standing(&self) -> (u64, u64) {
        // The bits of a float that is not negative are in the float's own order.
        (self.requests.to_bits(), self.seen)
    }
}

/// `None` if it asks for no GPU.
fn kind_of(shape: &Shape) -> Option<(Resources, AudienceKey)> {
    let kind = || (rounded(&shape.demand), Audience::key_of(shape));
    (shape.demand.resources()[ResourceId::GPU] > 0).then(kind)
}

/// Its GPU, and the leading bits of every other amount.
fn rounded(demand: &Demand) -> Resources {
    let round = |(resource, amount): (_, i64)| {
        let dropped = (amount.ilog2() + 1).saturating_sub(LEADING_BITS);
        (resource, if resource == ResourceId::GPU { amount } else { amount >> dropped << dropped })
    };
    demand.amounts().map(round).collect()
}
