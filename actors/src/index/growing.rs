//! A table that grows without moving its items, so that readers need no lock.

use std::ops::Index;
use std::sync::OnceLock;

/// Segment `n` holds 2ⁿ items, so a table holds fewer than 2²⁴.
const SEGMENTS: usize = 24;

#[derive(Debug, Default)]
pub(super) struct Growing<T> {
    segments: [OnceLock<Box<[T]>>; SEGMENTS],
}

impl<T: Default> Growing<T> {
    /// Makes sure that `index` and all before it exist. It may wait for another thread's growth.
    pub fn grow_to(&self, index: usize) {
        let (last, _) = locate(index);
        for (number, segment) in self.segments[..=last].iter().enumerate() {
            segment.get_or_init(|| (0..1 << number).map(|_| T::default()).collect());
        }
    }
}

impl<T> Growing<T> {
    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&T> {
        let (segment, offset) = locate(index);
        self.segments.get(segment)?.get()?.get(offset)
    }

    pub fn len(&self) -> usize {
        self.segments.iter().map_while(OnceLock::get).map(|segment| segment.len()).sum()
    }
}

impl<T> Index<usize> for Growing<T> {
    type Output = T;

    fn index(&self, index: usize) -> &T {
        self.get(index).expect("the table has grown this far")
    }
}

/// The segment of an index, and its offset there.
#[inline]
fn locate(index: usize) -> (usize, usize) {
    let segment = (index + 1).ilog2() as usize;
    (segment, index + 1 - (1 << segment))
}
