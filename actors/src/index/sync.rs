//! The primitives that `loom-tests` replaces with loom's.

pub(super) use std::sync::atomic::{AtomicU64, fence};

pub(super) use parking_lot::Mutex;
