//! The work that an evaluation has left, and what values cost.

use std::cell::Cell;

use cel::ExecutionError;
use cel::common::types::{CelBytes, CelList, CelMap, CelOptional, CelString};
use cel::common::value::Val;

use super::version::Version;

/// The interpreter lets no `&&`, `||` or macro absorb this error.
pub const EXHAUSTED: ExecutionError = ExecutionError::Interrupted;

pub const BYTES_PER_UNIT: u64 = 16;

/// How deep lists and maps may nest, since the interpreter copies and compares them by recursion.
const VALUE_DEPTH_MAX: usize = 32;

thread_local! {
    /// The interpreter passes its functions nothing but their arguments.
    static LEFT: Cell<u64> = const { Cell::new(0) };
}

/// Runs `job`, which may charge up to `allowed`. Also returns what it spent.
pub fn within<T>(allowed: u64, job: impl FnOnce() -> T) -> (T, u64) {
    LEFT.set(allowed);
    let result = job();
    (result, allowed - LEFT.get())
}

pub fn charge(work: u64) -> Result<(), ExecutionError> {
    let left = LEFT.get().checked_sub(work);
    LEFT.set(left.unwrap_or(0));
    left.map(drop).ok_or(EXHAUSTED)
}

pub fn of_bytes(length: usize) -> u64 {
    length as u64 / BYTES_PER_UNIT
}

/// The work of copying or comparing `value`.
pub fn of_value(value: &dyn Val) -> Result<u64, ExecutionError> {
    of_nested(value, 0)
}

fn of_nested(value: &dyn Val, depth: usize) -> Result<u64, ExecutionError> {
    if depth > VALUE_DEPTH_MAX {
        // An error that could be absorbed would let a loop repeat this walk for nothing.
        LEFT.set(0);
        return Err(EXHAUSTED);
    }
    let mut work = 1;
    if let Some(text) = value.downcast_ref::<CelString>() {
        work += of_bytes(text.len());
    } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        work += of_bytes(bytes.len());
    } else if let Some(version) = value.downcast_ref::<Version>() {
        work += of_bytes(version.labels_length());
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        for element in list.inner() {
            work += of_nested(element.as_ref(), depth + 1)?;
        }
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        for (key, element) in map.inner() {
            work += of_nested(key.inner(), depth + 1)? + of_nested(element.as_ref(), depth + 1)?;
        }
    } else if let Some(inner) = value.downcast_ref::<CelOptional>().and_then(CelOptional::option) {
        work += of_nested(inner, depth + 1)?;
    }
    Ok(work)
}
