//! The index's primitives on top of loom's, with a switch that weakens them.
//!
//! All the threads of a model run on one thread of the system, and so share its thread-locals.

use std::cell::{Cell, RefCell};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{self, AcqRel, Relaxed};

use loom::sync::atomic;

/// The words that one execution may touch.
const WORDS_MAX: usize = 128;

/// A deliberate fault, for showing that the models can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weakening {
    /// Every ordering is relaxed and every fence dropped.
    Everything,
    /// Fences of one kind are dropped.
    Fences(Ordering),
    /// Writes to the bitmaps are relaxed.
    BitWrites,
}

thread_local! {
    static WEAKENING: Cell<Option<Weakening>> = const { Cell::new(None) };
    static UNUSED_WORDS: RefCell<Vec<atomic::AtomicU64>> = const { RefCell::new(Vec::new()) };
}

/// Call it first in each execution.
pub fn begin(weakening: Option<Weakening>) {
    WEAKENING.set(weakening);
    UNUSED_WORDS.set((0..WORDS_MAX).map(|_| atomic::AtomicU64::new(0)).collect());
}

fn is_weakened(part: Weakening) -> bool {
    WEAKENING.get().is_some_and(|now| now == part || now == Weakening::Everything)
}

fn relaxed_if(part: Weakening, ordering: Ordering) -> Ordering {
    if is_weakened(part) { Relaxed } else { ordering }
}

pub fn fence(ordering: Ordering) {
    if !is_weakened(Weakening::Fences(ordering)) {
        atomic::fence(ordering);
    }
}

/// An index has thousands of words, too many for loom, but a model touches few. So each takes one of
/// loom's, zero since the execution began, when it is first touched.
#[derive(Debug, Default)]
pub struct AtomicU64(OnceLock<atomic::AtomicU64>);

impl AtomicU64 {
    fn word(&self) -> &atomic::AtomicU64 {
        self.0.get_or_init(|| UNUSED_WORDS.with_borrow_mut(Vec::pop).expect("raise WORDS_MAX"))
    }

    pub fn load(&self, ordering: Ordering) -> u64 {
        self.word().load(relaxed_if(Weakening::Everything, ordering))
    }

    pub fn store(&self, value: u64, ordering: Ordering) {
        self.word().store(value, relaxed_if(Weakening::Everything, ordering));
    }

    pub fn compare_exchange(
        &self,
        seen: u64,
        new: u64,
        success: Ordering,
        failure: Ordering,
    ) -> Result<u64, u64> {
        let [success, failure] = [success, failure].map(|o| relaxed_if(Weakening::Everything, o));
        self.word().compare_exchange(seen, new, success, failure)
    }

    pub fn fetch_or(&self, bits: u64, ordering: Ordering) -> u64 {
        self.word().fetch_or(bits, relaxed_if(Weakening::BitWrites, ordering))
    }

    pub fn fetch_and(&self, bits: u64, ordering: Ordering) -> u64 {
        self.word().fetch_and(bits, relaxed_if(Weakening::BitWrites, ordering))
    }
}

/// The index touches no atomic under its lock, so to loom all that it does there is one step that
/// acquires and releases. Unlike loom's own mutex, this one can be locked while a model unwinds.
#[derive(Debug, Default)]
pub struct Mutex<T> {
    step: AtomicU64,
    value: parking_lot::Mutex<T>,
}

impl<T> Mutex<T> {
    pub fn lock(&self) -> parking_lot::MutexGuard<'_, T> {
        if !std::thread::panicking() {
            self.step.word().fetch_add(1, AcqRel);
        }
        self.value.lock()
    }
}
