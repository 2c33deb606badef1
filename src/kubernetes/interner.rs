//! Lets equal values share one allocation, since the pods of a workload are mostly alike.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

/// Unused values are dropped each time the pool has doubled, and not while it is smaller than this.
const SWEEP_SIZE_MIN: usize = 256;

#[derive(Debug)]
pub struct Interner<T> {
    known: HashSet<Arc<T>>,
    kept: usize,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { known: HashSet::new(), kept: 0 }
    }
}

impl<T: Hash + Eq> Interner<T> {
    pub fn intern(&mut self, value: T) -> Arc<T> {
        if let Some(known) = self.known.get(&value) {
            return Arc::clone(known);
        }
        if self.known.len() >= SWEEP_SIZE_MIN.max(2 * self.kept) {
            self.known.retain(|known| Arc::strong_count(known) > 1);
            self.kept = self.known.len();
        }
        let value = Arc::new(value);
        self.known.insert(Arc::clone(&value));
        value
    }
}
