//! The scheduler's primitives on top of loom's, with a switch that weakens them.
//!
//! All the threads of a model run on one thread of the system, and so share its thread-locals.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{self, AcqRel, Relaxed};
use std::task::Poll;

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
    /// Locks still exclude, but order nothing outside what they guard.
    Locks,
    /// Notifications are lost. This is no matter of ordering, so `Everything` leaves it out.
    WakeUps,
}

thread_local! {
    static WEAKENING: Cell<Option<Weakening>> = const { Cell::new(None) };
    static UNUSED_WORDS: RefCell<Vec<atomic::AtomicU64>> = const { RefCell::new(Vec::new()) };
}

loom::thread_local! {
    static PANICKING: Cell<bool> = Cell::new(false);
}

/// Whether this thread of the model has called [`pretend_to_panic`]. A real panic would end the model.
pub fn panicking() -> bool {
    PANICKING.with(Cell::get)
}

pub fn pretend_to_panic() {
    PANICKING.with(|panicking| panicking.set(true));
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

    pub fn fetch_add(&self, amount: u64, ordering: Ordering) -> u64 {
        self.word().fetch_add(amount, relaxed_if(Weakening::Everything, ordering))
    }

    pub fn fetch_sub(&self, amount: u64, ordering: Ordering) -> u64 {
        self.word().fetch_sub(amount, relaxed_if(Weakening::Everything, ordering))
    }

    pub fn fetch_or(&self, bits: u64, ordering: Ordering) -> u64 {
        self.word().fetch_or(bits, relaxed_if(Weakening::BitWrites, ordering))
    }

    pub fn fetch_and(&self, bits: u64, ordering: Ordering) -> u64 {
        self.word().fetch_and(bits, relaxed_if(Weakening::BitWrites, ordering))
    }
}

#[derive(Debug, Default)]
pub struct AtomicBool(AtomicU64);

impl AtomicBool {
    pub fn load(&self, ordering: Ordering) -> bool {
        self.0.load(ordering) != 0
    }

    pub fn store(&self, value: bool, ordering: Ordering) {
        self.0.store(value.into(), ordering);
    }
}

/// As tokio's with one waiter: it keeps one permit. It has no waker, so a model polls again itself,
/// and a lost wake-up shows as a future that stays pending.
#[derive(Debug, Default)]
pub struct Notify {
    permit: AtomicU64,
}

impl Notify {
    pub fn notify_one(&self) {
        if WEAKENING.get() != Some(Weakening::WakeUps) {
            self.swap(1);
        }
    }

    pub async fn notified(&self) {
        poll_fn(|_| if self.swap(0) == 1 { Poll::Ready(()) } else { Poll::Pending }).await;
    }

    fn swap(&self, permit: u64) -> u64 {
        self.permit.word().swap(permit, relaxed_if(Weakening::Everything, AcqRel))
    }
}

/// The scheduler touches no atomic under a lock, so to loom all that it does there is one step that
/// acquires and releases. Unlike loom's own mutex, this one can be locked while a model unwinds.
#[derive(Debug, Default)]
pub struct Mutex<T> {
    step: AtomicU64,
    value: parking_lot::Mutex<T>,
}

impl<T> Mutex<T> {
    pub fn lock(&self) -> parking_lot::MutexGuard<'_, T> {
        if !std::thread::panicking() {
            self.step.word().fetch_add(1, relaxed_if(Weakening::Locks, AcqRel));
        }
        self.value.lock()
    }
}
