//! Seeded random histories, checked against the audit and against a naive model of the rules.
//!
//! `ALLOTTER_SEEDS=10000 cargo test --release -p allotter-actors --test histories` runs more.

mod history;
mod mirror;
mod order;

use allotter_actors::Engine;
use allotter_actors::model::{DecisionKind, Event};

use crate::history::History;
use crate::mirror::Mirror;

const INSTANTS: usize = 40;

fn seeds() -> u64 {
    std::env::var("ALLOTTER_SEEDS").map_or(150, |seeds| seeds.parse().expect("a number of seeds"))
}

/// Returns each placement in order, as the app, the task and the node.
fn play(seed: u64, threads: usize, round_size: usize) -> Vec<(String, u32, String)> {
    let mut history = History::new(seed);
    let mut config = history.config();
    (config.tuning.threads, config.tuning.round_size) = (threads, round_size);
    let mut engine = Engine::new(config.clone());
    let mut mirror = Mirror::new(config);
    let mut placements = Vec::new();
    for _ in 0..INSTANTS {
        engine.advance(history.tick());
        for command in history.commands(&mirror) {
            // Some are refused on purpose. The mirror notices if those change anything.
            drop(engine.execute(command));
        }
        engine.settle();
        for event in engine.take_events() {
            if let Event::Decision(decision) = &event
                && let DecisionKind::Placed(placed) = &decision.kind
            {
                let next = order::next_task(&mirror, &placed.node.partition);
                assert_eq!(next, Some((placed.app.id, placed.task)), "seed {seed}: out of turn");
                let (app, node) = (placed.app.name().to_string(), placed.node.name.to_string());
                placements.push((app, placed.task.0, node));
            }
            mirror.apply(event).unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
        }
        engine.audit().unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
        for partition in &mirror.config.partitions {
            assert_eq!(order::next_task(&mirror, &partition.name), None, "seed {seed}: could run");
        }
        let waiting: Vec<_> = mirror.waiting_apps().map(|app| app.name().clone()).collect();
        assert!(engine.blockers(&waiting).iter().all(Option::is_some), "seed {seed}: no reason");
    }
    placements
}

#[test]
fn one_arbiter_follows_the_fair_order() {
    let placed: usize = (0..seeds()).map(|seed| play(seed, 1, 1024).len()).sum();
    assert!(placed as u64 > 30 * seeds(), "only {placed} placements were checked");
}

#[test]
fn neither_a_second_arbiter_nor_short_rounds_change_a_placement() {
    for seed in 0..seeds() / 3 {
        // Partitions run side by side, so only the order inside each is fixed.
        let by_partition = |mut placements: Vec<(String, u32, String)>| {
            placements.sort_by_key(|(_, _, node)| history::partition_of(node));
            placements
        };
        assert_eq!(
            by_partition(play(seed, 2, 3)),
            by_partition(play(seed, 1, 1024)),
            "seed {seed}"
        );
    }
}
