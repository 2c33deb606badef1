//! The primitives under the index, the step barrier and the hand-off of freed tasks. `loom-tests`
//! compiles those files beside a `sync` of its own, so they take all that threads share from here.

pub(crate) use std::sync::atomic::{AtomicBool, AtomicU64, fence};
pub(crate) use std::thread::panicking;

pub(crate) use parking_lot::Mutex;
pub(crate) use tokio::sync::Notify;
