//! Seeded random histories, checked against the audit and against a naive model of the rules.
//!
//! `ALLOTTER_SEEDS=10000 cargo test --release -p allotter-actors --test histories` runs more.

mod crashes;
mod fit;
mod forks;
mod history;
mod loans;
mod mirror;
mod order;
mod promises;
mod rules;
mod runner;
mod trace;

use std::ops::Range;

use crate::history::Mode;
use crate::mirror::Checked;
use crate::runner::{Coverage, Runner, Setup};

/// `ALLOTTER_SEEDS` is a number of seeds, or a range such as `431..432`. A lone seed is told in full.
fn seeds_or(default: u64) -> Range<u64> {
    let text = std::env::var("ALLOTTER_SEEDS").unwrap_or_else(|_| default.to_string());
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    first.parse().expect("a first seed")..end.parse().expect("a number of seeds")
}

fn seeds() -> Range<u64> {
    seeds_or(60)
}

fn play(seed: u64, mode: Mode, threads: usize, round_size: usize) -> Checked<Coverage> {
    run(seed, Setup::new(mode, threads, round_size))
}

fn run(seed: u64, setup: Setup) -> Checked<Coverage> {
    Runner::new(seed, setup)
        .run(seeds().count() == 1)
        .map_err(|fault| format!("seed {seed}: {fault}"))
}

fn play_all(mode: Mode, threads: usize, round_size: usize, step: usize) -> Vec<Coverage> {
    gather(seeds().step_by(step).map(|seed| play(seed, mode, threads, round_size)))
}

/// Reports every seed that fails, not only the first.
fn gather(played: impl Iterator<Item = Checked<Coverage>>) -> Vec<Coverage> {
    let (coverages, faults): (Vec<_>, Vec<_>) = played.partition(Result::is_ok);
    let faults: Vec<_> = faults.into_iter().filter_map(Result::err).collect();
    assert!(faults.is_empty(), "{faults:#?}");
    coverages.into_iter().flatten().collect()
}

/// Fails if the histories have become too tame to check anything.
#[track_caller]
fn require_mean(coverages: &[Coverage], least: f64, count: fn(&Coverage) -> usize) {
    let mean = coverages.iter().map(count).sum::<usize>() as f64 / coverages.len() as f64;
    assert!(mean > least, "only {mean} were checked in each history");
}

#[test]
fn one_arbiter_follows_the_fair_order() {
    require_mean(&play_all(Mode::FairOrder, 1, 1024, 1), 30.0, |coverage| {
        coverage.placements.len()
    });
}

#[test]
fn neither_a_second_arbiter_nor_short_rounds_change_a_placement() {
    for seed in seeds().step_by(3) {
        // Partitions run side by side, so only the order inside each is fixed.
        let by_partition = |threads, round_size| {
            let played = play(seed, Mode::FairOrder, threads, round_size);
            let mut placements = played.unwrap().placements;
            placements.sort_by_key(|(_, _, node)| history::partition_of(node));
            placements
        };
        assert_eq!(by_partition(2, 3), by_partition(1, 1024), "seed {seed}");
    }
}

#[test]
fn holds_and_preemption_keep_their_promises() {
    let coverages = play_all(Mode::Contended, 1, 1024, 1);
    require_mean(&coverages, 2.0, |coverage| coverage.evictions);
    require_mean(&coverages, 5.0, |coverage| coverage.under_rules);
    require_mean(&coverages, 0.2, |coverage| coverage.lone_plans);
}

#[test]
fn they_keep_them_on_two_arbiters_and_in_short_rounds() {
    require_mean(&play_all(Mode::Contended, 2, 3, 3), 1.0, |coverage| coverage.evictions);
}

#[test]
fn crashes_lose_nothing_and_repeat_nothing() {
    let coverages = gather(seeds_or(200).map(|seed| {
        let mode = if seed % 5 == 0 { Mode::FairOrder } else { Mode::Contended };
        // Short rounds let a crash fall among the placements of one instant.
        let round_size = if seed % 3 == 0 { 1024 } else { 3 };
        run(seed, Setup { crashing: true, lends: seed % 7 < 2, ..Setup::new(mode, 1, round_size) })
    }));
    require_mean(&coverages, 5.0, |coverage| coverage.crashes);
}

#[test]
fn opportunistic_work_never_hinders_guaranteed_work() {
    let coverages = gather(seeds().map(|seed| {
        let mode = if seed % 4 < 2 { Mode::FairOrder } else { Mode::Contended };
        let (threads, round_size) = if seed % 5 == 0 { (2, 3) } else { (1, 1024) };
        run(seed, Setup { lends: true, ..Setup::new(mode, threads, round_size) })
    }));
    require_mean(&coverages, 2.0, |coverage| coverage.loans);
    require_mean(&coverages, 0.5, |coverage| coverage.promotions);
    require_mean(&coverages, 0.1, |coverage| coverage.recalls);
}

#[test]
fn a_fork_predicts_exactly_what_a_change_does() {
    let predict = |seed: u64| {
        let setup = Setup::new(Mode::Contended, 1 + seed as usize % 2, 1024);
        let setup = Setup { lends: seed.is_multiple_of(3), ..setup };
        let (engine, change) = Runner::new(seed, setup).stop_after(10 + seed as usize % 25)?;
        forks::check_prediction(engine, &change).map_err(|fault| format!("seed {seed}: {fault}"))
    };
    let coverages = gather(seeds().map(predict));
    require_mean(&coverages, 2.0, |coverage| coverage.placements.len());
    require_mean(&coverages, 0.3, |coverage| coverage.evictions);
}
