//! Seeded random histories, checked against the audit and against a naive model of the rules.
//!
//! `ALLOTTER_SEEDS=10000 cargo test --release -p allotter-actors --test histories` runs more.

mod crashes;
mod forks;
mod history;
mod loans;
mod mirror;
mod order;
mod play;
mod promises;
mod room;
mod rules;
mod story;

use std::ops::Range;

use crate::history::Climate;
use crate::mirror::Checked;
use crate::play::{Play, Setup, Tally};

/// `ALLOTTER_SEEDS` is a number of seeds, or a range such as `431..432`. A lone seed is told in full.
fn seeds_or(default: u64) -> Range<u64> {
    let text = std::env::var("ALLOTTER_SEEDS").unwrap_or_else(|_| default.to_string());
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    first.parse().expect("a first seed")..end.parse().expect("a number of seeds")
}

fn seeds() -> Range<u64> {
    seeds_or(60)
}

fn play(seed: u64, climate: Climate, threads: usize, round_size: usize) -> Checked<Tally> {
    run(seed, Setup::new(climate, threads, round_size))
}

fn run(seed: u64, setup: Setup) -> Checked<Tally> {
    Play::new(seed, setup)
        .run(seeds().count() == 1)
        .map_err(|fault| format!("seed {seed}: {fault}"))
}

fn play_all(climate: Climate, threads: usize, round_size: usize, step: usize) -> Vec<Tally> {
    gather(seeds().step_by(step).map(|seed| play(seed, climate, threads, round_size)))
}

/// Reports every seed that fails, not only the first.
fn gather(played: impl Iterator<Item = Checked<Tally>>) -> Vec<Tally> {
    let (tallies, faults): (Vec<_>, Vec<_>) = played.partition(Result::is_ok);
    let faults: Vec<_> = faults.into_iter().filter_map(Result::err).collect();
    assert!(faults.is_empty(), "{faults:#?}");
    tallies.into_iter().flatten().collect()
}

/// Fails if the histories have become too tame to check anything.
#[track_caller]
fn require_mean(tallies: &[Tally], least: f64, count: fn(&Tally) -> usize) {
    let mean = tallies.iter().map(count).sum::<usize>() as f64 / tallies.len() as f64;
    assert!(mean > least, "only {mean} were checked in each history");
}

#[test]
fn one_arbiter_follows_the_fair_order() {
    require_mean(&play_all(Climate::Orderly, 1, 1024, 1), 30.0, |tally| tally.placements.len());
}

#[test]
fn neither_a_second_arbiter_nor_short_rounds_change_a_placement() {
    for seed in seeds().step_by(3) {
        // Partitions run side by side, so only the order inside each is fixed.
        let by_partition = |threads, round_size| {
            let played = play(seed, Climate::Orderly, threads, round_size);
            let mut placements = played.unwrap().placements;
            placements.sort_by_key(|(_, _, node)| history::partition_of(node));
            placements
        };
        assert_eq!(by_partition(2, 3), by_partition(1, 1024), "seed {seed}");
    }
}

#[test]
fn holds_and_preemption_keep_their_promises() {
    let tallies = play_all(Climate::Contended, 1, 1024, 1);
    require_mean(&tallies, 2.0, |tally| tally.evictions);
    require_mean(&tallies, 5.0, |tally| tally.under_rules);
    require_mean(&tallies, 0.2, |tally| tally.lone_plans);
}

#[test]
fn they_keep_them_on_two_arbiters_and_in_short_rounds() {
    require_mean(&play_all(Climate::Contended, 2, 3, 3), 1.0, |tally| tally.evictions);
}

#[test]
fn crashes_lose_nothing_and_repeat_nothing() {
    let tallies = gather(seeds_or(200).map(|seed| {
        let climate = if seed % 5 == 0 { Climate::Orderly } else { Climate::Contended };
        // Short rounds let a crash fall among the placements of one instant.
        let round_size = if seed % 3 == 0 { 1024 } else { 3 };
        run(
            seed,
            Setup { crashing: true, lends: seed % 7 < 2, ..Setup::new(climate, 1, round_size) },
        )
    }));
    require_mean(&tallies, 5.0, |tally| tally.crashes);
}

#[test]
fn opportunistic_work_never_hinders_guaranteed_work() {
    let tallies = gather(seeds().map(|seed| {
        let climate = if seed % 4 < 2 { Climate::Orderly } else { Climate::Contended };
        let (threads, round_size) = if seed % 5 == 0 { (2, 3) } else { (1, 1024) };
        run(seed, Setup { lends: true, ..Setup::new(climate, threads, round_size) })
    }));
    require_mean(&tallies, 2.0, |tally| tally.loans);
    require_mean(&tallies, 0.5, |tally| tally.promotions);
    require_mean(&tallies, 0.1, |tally| tally.recalls);
}

#[test]
fn a_fork_predicts_exactly_what_a_change_does() {
    let predict = |seed: u64| {
        let setup = Setup::new(Climate::Contended, 1 + seed as usize % 2, 1024);
        let setup = Setup { lends: seed.is_multiple_of(3), ..setup };
        let (engine, change) = Play::new(seed, setup).stop_after(10 + seed as usize % 25)?;
        forks::check_prediction(engine, &change).map_err(|fault| format!("seed {seed}: {fault}"))
    };
    let tallies = gather(seeds().map(predict));
    require_mean(&tallies, 2.0, |tally| tally.placements.len());
    require_mean(&tallies, 0.3, |tally| tally.evictions);
}
