//! Draws one history from each seed, and shrinks the first that fails.

use std::cell::RefCell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};

use crate::history::{Features, History, history};
use crate::mirror::Checked;
use crate::runner::Coverage;

/// Enough to drop every instant and input that does not matter, and to simplify most of the rest.
const SHRINK_ATTEMPTS_MAX: u32 = 5000;

/// A slow build reports the smallest history that it has found by then. `PROPTEST_MAX_SHRINK_TIME` changes that.
const SHRINK_MILLISECONDS_MAX: u32 = 60_000;

/// `ALLOTTER_SEEDS` is a number of seeds, or a range such as `431..432`.
pub fn seeds_or(default: u64) -> Range<u64> {
    let text = std::env::var("ALLOTTER_SEEDS").unwrap_or_else(|_| default.to_string());
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    first.parse().expect("a first seed")..end.parse().expect("a number of seeds")
}

pub fn seeds() -> Range<u64> {
    seeds_or(60)
}

/// Checks the seed's history, and returns what that covered. `check` is told whether to print a trace.
///
/// # Panics
/// If the check fails, after the trace of the smallest history found that fails too.
pub fn check_seed(
    seed: u64,
    features: Features,
    check: impl Fn(&History, bool) -> Checked<Coverage>,
) -> Coverage {
    let mut runner = TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(seed),
        max_shrink_iters: SHRINK_ATTEMPTS_MAX,
        max_shrink_time: Some(Config::default().max_shrink_time)
            .filter(|&set| set > 0)
            .unwrap_or(SHRINK_MILLISECONDS_MAX),
        failure_persistence: None,
        ..Config::default()
    });
    let drawn = history(features).new_tree(&mut runner).expect("no history is rejected");
    let coverage = RefCell::default();
    let outcome = runner.run_one(drawn, |history| {
        coverage.replace(check(&history, false).map_err(TestCaseError::fail)?);
        Ok(())
    });
    match outcome {
        Ok(_) => coverage.into_inner(),
        Err(TestError::Fail(fault, smallest)) => {
            // The fault may be a panic, which must not hide the seed.
            let _ = catch_unwind(AssertUnwindSafe(|| check(&smallest, true)));
            panic!("seed {seed}, shrunk to {} instants: {fault}", smallest.instants.len())
        }
        Err(TestError::Abort(reason)) => panic!("seed {seed}: {reason}"),
    }
}
