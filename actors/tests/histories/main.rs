//! Seeded random histories, checked against the audit and against a naive model of the rules.
//!
//! `ALLOTTER_SEEDS=10000 cargo test --release -p allotter-actors --test histories` runs more.

mod history;
mod mirror;
mod order;
mod play;
mod promises;
mod room;

use crate::history::Climate;
use crate::play::{Play, Tally};

fn seeds() -> u64 {
    std::env::var("ALLOTTER_SEEDS").map_or(150, |seeds| seeds.parse().expect("a number of seeds"))
}

fn play(seed: u64, climate: Climate, threads: usize, round_size: usize) -> Tally {
    let played = Play::new(seed, climate, threads, round_size).run();
    played.unwrap_or_else(|fault| panic!("seed {seed}: {fault}"))
}

#[test]
fn one_arbiter_follows_the_fair_order() {
    let placed: usize =
        (0..seeds()).map(|seed| play(seed, Climate::Orderly, 1, 1024).placements.len()).sum();
    assert!(placed as u64 > 30 * seeds(), "only {placed} placements were checked");
}

#[test]
fn neither_a_second_arbiter_nor_short_rounds_change_a_placement() {
    for seed in 0..seeds() / 3 {
        // Partitions run side by side, so only the order inside each is fixed.
        let by_partition = |threads, round_size| {
            let mut placements = play(seed, Climate::Orderly, threads, round_size).placements;
            placements.sort_by_key(|(_, _, node)| history::partition_of(node));
            placements
        };
        assert_eq!(by_partition(2, 3), by_partition(1, 1024), "seed {seed}");
    }
}

#[test]
fn holds_and_preemption_keep_their_promises() {
    let tallies: Vec<_> =
        (0..seeds()).map(|seed| play(seed, Climate::Contended, 1, 1024)).collect();
    let total = |count: fn(&Tally) -> u64| tallies.iter().map(count).sum::<u64>();
    let (evictions, lone_plans) = (total(|tally| tally.evictions), total(|tally| tally.lone_plans));
    println!("{evictions} {lone_plans}");
    assert!(evictions > 2 * seeds(), "only {evictions} evictions were checked");
    assert!(lone_plans > seeds() / 5, "only {lone_plans} plans were taken apart");
}

#[test]
fn they_keep_them_on_two_arbiters_and_in_short_rounds() {
    let evictions: u64 =
        (0..seeds() / 3).map(|seed| play(seed, Climate::Contended, 2, 3).evictions).sum();
    assert!(evictions > seeds() / 3, "only {evictions} evictions were checked");
}
