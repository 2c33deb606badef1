//! The search order, as three levels of bitmaps: the buckets that hold a node, each bucket's shards
//! that hold one, and each such shard's nodes.
//!
//! The bits follow the records. They may lag while a write is under way, and agree once it is over.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use super::growing::Growing;
use super::place::{NODES_MAX, Place};
use crate::model::{BUCKETS, NodeId};
use crate::sync::AtomicU64;

const WORD_BITS: usize = u64::BITS as usize;

#[derive(Debug)]
pub(super) struct Buckets {
    shard_size: u32,
    words_per_shard: usize,
    bucket_bits: [AtomicU64; BUCKETS.div_ceil(WORD_BITS)],
    /// For each run of 64 shards, a word for each bucket.
    shard_bits: Growing<AtomicU64>,
    /// For each shard, `words_per_shard` words for each bucket.
    node_bits: Growing<OnceLock<Box<[AtomicU64]>>>,
}

impl Buckets {
    pub fn new(shard_size: usize) -> Self {
        let shard_size = shard_size.clamp(1, NODES_MAX);
        Self {
            shard_size: shard_size as u32,
            words_per_shard: shard_size.div_ceil(WORD_BITS),
            bucket_bits: Default::default(),
            shard_bits: Growing::default(),
            node_bits: Growing::default(),
        }
    }

    pub fn shard_size(&self) -> usize {
        self.shard_size as usize
    }

    pub fn grow_to_hold(&self, node: NodeId) {
        let (shard, _) = self.locate(node);
        self.shard_bits.grow_to((shard / WORD_BITS + 1) * BUCKETS - 1);
        self.node_bits.grow_to(shard);
        let words = 0..BUCKETS * self.words_per_shard;
        self.node_bits[shard].get_or_init(|| words.map(|_| AtomicU64::default()).collect());
    }

    /// Brings the bits for a place into line with `is_there`, which asks the node's record.
    /// Whoever moves a node into or out of a bucket calls this afterwards.
    pub fn refile(&self, place: Place, is_there: impl Fn() -> bool) {
        let bucket = place.bucket();
        let (shard, offset) = self.locate(place.node());
        let (nodes, shards) = (self.nodes_in(bucket, shard), self.shards_in(bucket));
        // A level can be out of date only if a word below it became empty or stopped being so.
        if settle(&nodes, offset, is_there) && settle(&shards, shard, || any_set(&nodes)) {
            settle(&self.buckets(), bucket, || any_set(&shards));
        }
    }

    /// The first filed place that is not before `start`, of a wanted node. `wanted` gives a bit for
    /// each of the 64 nodes from an id on.
    #[inline]
    pub fn first_from(&self, start: Place, wanted: impl Fn(usize) -> u64) -> Option<Place> {
        let (mut bucket, mut from) = (start.bucket(), self.locate(start.node()));
        loop {
            if let Some(node) = self.first_in(bucket, from, &wanted) {
                return Some(Place::new(bucket, node));
            }
            (bucket, from) = (first_set(&self.buckets(), bucket + 1)?, (0, 0));
        }
    }

    #[inline]
    fn first_in(
        &self,
        bucket: usize,
        (start, offset): (usize, usize),
        wanted: impl Fn(usize) -> u64,
    ) -> Option<NodeId> {
        let mut from = start;
        loop {
            let shard = first_set(&self.shards_in(bucket), from)?;
            let skipped = if shard == start { offset } else { 0 };
            let first = shard * self.shard_size as usize;
            let wanted = |word| wanted(first + word * WORD_BITS);
            if let Some(offset) = first_wanted(&self.nodes_in(bucket, shard), skipped, wanted) {
                return Some(NodeId((first + offset) as u32));
            }
            from = shard + 1;
        }
    }

    /// A node's shard, and its offset there.
    fn locate(&self, node: NodeId) -> (usize, usize) {
        ((node.0 / self.shard_size) as usize, (node.0 % self.shard_size) as usize)
    }

    fn buckets(&self) -> impl Bitmap<'_> {
        |word| self.bucket_bits.get(word)
    }

    fn shards_in(&self, bucket: usize) -> impl Bitmap<'_> {
        move |word| self.shard_bits.get(word * BUCKETS + bucket)
    }

    #[inline(always)]
    fn nodes_in(&self, bucket: usize, shard: usize) -> impl Bitmap<'_> {
        let words =
            self.node_bits.get(shard).and_then(OnceLock::get).map_or(&[][..], |all| {
                &all[bucket * self.words_per_shard..][..self.words_per_shard]
            });
        move |word| words.get(word)
    }
}

/// A bitmap's words by number, up to the first `None`.
trait Bitmap<'a>: Fn(usize) -> Option<&'a AtomicU64> {}

impl<'a, F: Fn(usize) -> Option<&'a AtomicU64>> Bitmap<'a> for F {}

/// Writes a bit until it agrees with `truth`. Says whether its word became empty or stopped being so.
///
/// Everyone who changes the truth then writes the bit. Those writes acquire and release one word,
/// so the last of them sees every change when it checks, and leaves the bit right.
fn settle<'a>(bitmap: &impl Bitmap<'a>, bit: usize, truth: impl Fn() -> bool) -> bool {
    let word = bitmap(bit / WORD_BITS).expect("the bitmaps grew when the node was inserted");
    let mask = 1 << (bit % WORD_BITS);
    let mut emptiness_changed = false;
    let mut wanted = truth();
    loop {
        emptiness_changed |= if wanted {
            word.fetch_or(mask, AcqRel) == 0
        } else {
            word.fetch_and(!mask, AcqRel) == mask
        };
        if truth() == wanted {
            return emptiness_changed;
        }
        wanted = !wanted;
    }
}

fn any_set<'a>(bitmap: &impl Bitmap<'a>) -> bool {
    first_set(bitmap, 0).is_some()
}

/// The first set bit that is not before `start`.
#[inline(always)]
fn first_set<'a>(bitmap: &impl Bitmap<'a>, start: usize) -> Option<usize> {
    first_wanted(bitmap, start, |_| u64::MAX)
}

/// As [`first_set`], with each word masked.
#[inline(always)]
fn first_wanted<'a>(
    bitmap: &impl Bitmap<'a>,
    start: usize,
    mask: impl Fn(usize) -> u64,
) -> Option<usize> {
    let mut word = start / WORD_BITS;
    let mut bits = bitmap(word)?.load(Relaxed) & mask(word) & u64::MAX << (start % WORD_BITS);
    while bits == 0 {
        word += 1;
        bits = bitmap(word)?.load(Relaxed) & mask(word);
    }
    Some(word * WORD_BITS + bits.trailing_zeros() as usize)
}
