//! Seeded histories, drawn by proptest and checked against the audit and a naive model of the rules.
//!
//! `ALLOTTER_SEEDS=10000 cargo test --release -p allotter-actors --test histories` runs more.

mod crashes;
mod eligibility;
mod fit;
mod forks;
mod history;
mod launches;
mod loans;
mod mirror;
mod order;
mod past;
mod promises;
mod queries;
mod rules;
mod runner;
mod seeds;
mod terms;
mod trace;

use crate::history::{Features, Mode};
use crate::mirror::require;
use crate::runner::{Coverage, Runner, Setup};
use crate::seeds::{check_seed, seeds, seeds_or};

const LONG_ROUNDS: Setup = Setup { threads: 1, round_size: 1024 };
const SHORT_ROUNDS_ON_TWO_ARBITERS: Setup = Setup { threads: 2, round_size: 3 };

/// A request lacks both nodes and budget, and only long rounds search its queue meanwhile.
const SEED_WITH_A_SPENT_BUDGET: u64 = 266;

fn run(seed: u64, features: Features, setup: Setup) -> Coverage {
    check_seed(seed, features, |history, traces| Runner::new(history, setup, traces).run())
}

/// Runs every `step`th seed.
fn run_all(mode: Mode, setup: Setup, step: usize) -> Vec<Coverage> {
    seeds().step_by(step).map(|seed| run(seed, Features::new(mode, seed), setup)).collect()
}

/// Fails if the histories have become too tame to check anything.
#[track_caller]
fn require_mean(coverages: &[Coverage], least: f64, count: fn(&Coverage) -> usize) {
    let mean = coverages.iter().map(count).sum::<usize>() as f64 / coverages.len() as f64;
    println!("{}: {mean:.2} in each history", std::panic::Location::caller());
    assert!(mean > least, "only {mean} were checked in each history");
}

#[track_caller]
fn require_changes(coverages: &[Coverage]) {
    require_mean(coverages, 0.1, |coverage| coverage.changes.moves);
    require_mean(coverages, 0.3, |coverage| coverage.changes.while_running);
    require_mean(coverages, 0.3, |coverage| coverage.changes.cancelled_tasks);
    require_mean(coverages, 0.3, |coverage| coverage.changes.reruns);
    require_mean(coverages, 0.3, |coverage| coverage.changes.requeued_runs);
    require_mean(coverages, 0.01, |coverage| coverage.changes.requeued_after_their_end);
}

#[test]
fn one_arbiter_follows_the_fair_order() {
    let coverages = run_all(Mode::FairOrder, LONG_ROUNDS, 1);
    require_mean(&coverages, 30.0, |coverage| coverage.placements.len());
    require_mean(&coverages, 1.0, |coverage| coverage.waits_for_budgets);
    require_mean(&coverages, 2.0, |coverage| coverage.spread);
    require_changes(&coverages);
}

#[test]
fn neither_a_second_arbiter_nor_short_rounds_change_a_placement() {
    for seed in seeds().step_by(3).chain([SEED_WITH_A_SPENT_BUDGET]) {
        // An app that awaits a start gets in line after that round, however much the round placed.
        let features = Features { awaits_starts: false, ..Features::new(Mode::FairOrder, seed) };
        check_seed(seed, features, |history, traces| {
            let [short, long] = [SHORT_ROUNDS_ON_TWO_ARBITERS, LONG_ROUNDS]
                .map(|setup| Runner::new(history, setup, traces).run());
            let (mut short, mut long) = (short?, long?);
            // Partitions run side by side, so only the order inside each is fixed.
            for coverage in [&mut short, &mut long] {
                coverage.placements.sort_by_key(|(_, _, node)| history::partition_of(node));
            }
            require(short.placements == long.placements, "the placements differ")?;
            Ok(long)
        });
    }
}

#[test]
fn holds_and_preemption_keep_their_promises() {
    // Evictions across queues are rare, so it takes more seeds than usual to check enough of them.
    let contended = |seed| run(seed, Features::new(Mode::Contended, seed), LONG_ROUNDS);
    let coverages: Vec<_> = seeds_or(90).map(contended).collect();
    require_mean(&coverages, 2.0, |coverage| coverage.evictions);
    require_mean(&coverages, 5.0, |coverage| coverage.under_rules);
    require_mean(&coverages, 0.2, |coverage| coverage.lone_plans);
    require_mean(&coverages, 0.1, |coverage| coverage.evictions_across_queues);
    require_changes(&coverages);
}

#[test]
fn they_keep_them_on_two_arbiters_and_in_short_rounds() {
    let coverages = run_all(Mode::Contended, SHORT_ROUNDS_ON_TWO_ARBITERS, 3);
    require_mean(&coverages, 1.0, |coverage| coverage.evictions);
}

#[test]
fn crashes_lose_nothing_and_repeat_nothing() {
    let crash = |seed: u64| {
        let mode = if seed.is_multiple_of(5) { Mode::FairOrder } else { Mode::Contended };
        // Short rounds let a crash fall among the placements of one instant.
        let round_size = if seed.is_multiple_of(3) { 1024 } else { 3 };
        let features = Features { crashes: true, lends: seed % 7 < 2, ..Features::new(mode, seed) };
        run(seed, features, Setup { threads: 1, round_size })
    };
    let coverages: Vec<_> = seeds_or(200).map(crash).collect();
    require_mean(&coverages, 5.0, |coverage| coverage.crashes);
    require_changes(&coverages);
}

/// Some histories of every other test have these keys too.
#[test]
fn only_eligible_tasks_run_and_only_as_often_as_their_apps_allow() {
    for crashes in [false, true] {
        let play = |seed: u64| {
            let mode = if seed % 4 < 2 { Mode::FairOrder } else { Mode::Contended };
            let is_split = seed.is_multiple_of(5) && !crashes;
            let setup = if is_split { SHORT_ROUNDS_ON_TWO_ARBITERS } else { LONG_ROUNDS };
            let (lends, rest) = (seed.is_multiple_of(7), Features::new(mode, seed));
            run(seed, Features { withholds: true, crashes, lends, ..rest }, setup)
        };
        let coverages: Vec<_> = seeds().map(play).collect();
        require_mean(&coverages, 0.5, |coverage| coverage.eligibility.starts_after_dependencies);
        require_mean(&coverages, 0.5, |coverage| coverage.eligibility.broken_dependencies);
        require_mean(&coverages, 2.0, |coverage| coverage.eligibility.waits_at_max_running);
        require_mean(&coverages, 2.0, |coverage| coverage.eligibility.suspended_waits);
        require_mean(&coverages, 1.0, |coverage| coverage.eligibility.retries);
        require_mean(&coverages, 0.5, |coverage| coverage.eligibility.failures_without_rerun);
        require_mean(&coverages, 0.5, |coverage| coverage.eligibility.crash_limits);
    }
}

#[test]
fn opportunistic_work_never_hinders_guaranteed_work() {
    let lend = |seed: u64| {
        let mode = if seed % 4 < 2 { Mode::FairOrder } else { Mode::Contended };
        let setup = if seed.is_multiple_of(5) { SHORT_ROUNDS_ON_TWO_ARBITERS } else { LONG_ROUNDS };
        // Withheld tasks borrow nothing. The test of eligibility has loans beside them.
        run(seed, Features { lends: true, withholds: false, ..Features::new(mode, seed) }, setup)
    };
    let coverages: Vec<_> = seeds().map(lend).collect();
    require_mean(&coverages, 2.0, |coverage| coverage.loans);
    require_mean(&coverages, 0.5, |coverage| coverage.promotions);
    require_mean(&coverages, 0.1, |coverage| coverage.recalls);
}

/// The seeds take turns at the modes, the setups, lending and crashes.
fn run_mixed(windows: bool, exclusive: bool) -> Vec<Coverage> {
    let mix = |seed: u64| {
        let mode = if seed % 3 == 2 { Mode::FairOrder } else { Mode::Contended };
        let (lends, crashes) = (seed % 7 < 2, seed % 11 < 3);
        let setup =
            if seed % 13 < 3 && !crashes { SHORT_ROUNDS_ON_TWO_ARBITERS } else { LONG_ROUNDS };
        run(
            seed,
            Features { windows, exclusive, lends, crashes, ..Features::new(mode, seed) },
            setup,
        )
    };
    seeds().map(mix).collect()
}

#[test]
fn no_task_could_run_into_a_maintenance_window_and_none_waits_for_one_needlessly() {
    let coverages = run_mixed(true, false);
    require_mean(&coverages, 3.0, |coverage| coverage.before_windows);
    require_mean(&coverages, 0.5, |coverage| coverage.evictions);
    require_mean(&coverages, 0.5, |coverage| coverage.crashes);
}

#[test]
fn exclusive_tasks_have_whole_nodes_and_are_charged_for_them() {
    let coverages = run_mixed(false, true);
    require_mean(&coverages, 3.0, |coverage| coverage.exclusive);
    require_mean(&coverages, 0.1, |coverage| coverage.evictions_for_exclusive);
    require_mean(&coverages, 0.5, |coverage| coverage.crashes);
}

#[test]
fn exclusive_tasks_keep_clear_of_maintenance_windows_too() {
    let coverages = run_mixed(true, true);
    require_mean(&coverages, 2.0, |coverage| coverage.exclusive);
    require_mean(&coverages, 2.0, |coverage| coverage.before_windows);
}

#[test]
fn a_fork_predicts_exactly_what_a_change_does() {
    let predict = |seed: u64| {
        let features =
            Features { lends: seed.is_multiple_of(3), ..Features::new(Mode::Contended, seed) };
        let setup = Setup { threads: 1 + seed as usize % 2, ..LONG_ROUNDS };
        check_seed(seed, features, |history, traces| {
            let (engine, change) = Runner::new(history, setup, traces).run_up_to_change()?;
            forks::check_prediction(engine, &change)
        })
    };
    let coverages: Vec<_> = seeds().map(predict).collect();
    require_mean(&coverages, 2.0, |coverage| coverage.placements.len());
    require_mean(&coverages, 0.3, |coverage| coverage.evictions);
}

/// Tasks arrive and end between the steps of an instant, so that short rounds run beside them.
fn run_with_late_input(threads: usize) -> Vec<Coverage> {
    let overlap = |seed: u64| {
        let mode = if seed % 6 < 4 { Mode::FairOrder } else { Mode::Contended };
        let features = Features {
            late_input: true,
            lends: seed.is_multiple_of(11),
            ..Features::new(mode, seed)
        };
        run(seed, features, Setup { threads, round_size: 1 + seed as usize / 6 % 2 })
    };
    seeds_or(30).map(overlap).collect()
}

#[test]
fn a_round_that_overlaps_input_on_two_arbiters_decides_as_if_it_came_first() {
    let coverages = run_with_late_input(2);
    require_mean(&coverages, 1.0, |coverage| coverage.overlapped_arrivals);
    require_mean(&coverages, 1.0, |coverage| coverage.overlapped_releases);
    require_mean(&coverages, 1.0, |coverage| coverage.overlapped_releases_with_backlog);
}

/// With three arbiters, some apps and all Nodes run while the first partition's round does.
#[test]
fn so_does_a_round_whose_claims_race_with_releases() {
    require_mean(&run_with_late_input(3), 1.0, |coverage| {
        coverage.overlapped_releases_with_backlog
    });
}
