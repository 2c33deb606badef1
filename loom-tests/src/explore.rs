//! Runs a model through its executions, as shipped or weakened.

use std::panic::catch_unwind;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::sync::{self, Weakening};

/// How often an execution may interrupt a thread, unless `LOOM_MAX_PREEMPTIONS` says otherwise.
const PREEMPTIONS: usize = 2;

/// The atomic operations in one execution, its set-up included.
const STEPS_MAX: usize = 5_000;

/// Makes two tests of each model: that it holds in at least so many executions, and that it fails
/// with the orderings relaxed.
macro_rules! check {
    ($($model:ident: $executions:literal,)*) => {$(
        mod $model {
            use crate::{explore, sync::Weakening};

            #[test]
            fn holds() {
                explore::assert_holds(super::$model, $executions);
            }

            #[test]
            fn fails_when_relaxed() {
                explore::assert_fails(super::$model, Weakening::Everything);
            }
        }
    )*};
}
pub(crate) use check;

pub fn assert_holds(model: fn(), executions_min: usize) {
    let executions = explore(model, None);
    println!("{executions} executions");
    assert!(executions >= executions_min, "only {executions} executions: the threads barely race");
}

pub fn assert_fails(model: fn(), weakening: Weakening) {
    let panic = catch_unwind(|| explore(model, Some(weakening))).expect_err("loom found no fault");
    // Running into one of loom's limits is no finding.
    let message = panic.downcast_ref::<String>().map_or("", String::as_str);
    assert!(message.starts_with("assertion `left == right` failed"), "another panic: {message}");
}

/// Returns the number of executions.
fn explore(model: fn(), weakening: Option<Weakening>) -> usize {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(PREEMPTIONS);
    builder.max_branches = STEPS_MAX;
    let executions = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&executions);
    builder.check(move || {
        counter.fetch_add(1, Relaxed);
        sync::begin(weakening);
        model();
    });
    executions.load(Relaxed)
}
