//! What threads and shards buy: the rate at which a full cluster with a backlog replaces its tasks.
//!
//! The settings take turns, so that a machine whose speed drifts treats them all alike.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use allotter_actors::Engine;
use allotter_actors::model::*;

const THREADS: [usize; 4] = [1, 2, 3, 5];
const SHARD_SIZES: [usize; 3] = [64, 512, 4096];
const RUNS: usize = 5;

const NODES: usize = 20_000;
const TASKS_PER_NODE: usize = 8;
const TASKS: usize = NODES * TASKS_PER_NODE;
const QUEUES: usize = 10;
const APPS: usize = 100;

/// More than a round places, so that the next step's round is due before its input comes.
const ENDS_PER_STEP: usize = 20_000;

fn main() {
    let mut rates = THREADS.map(|_| SHARD_SIZES.map(|_| Vec::new()));
    for _ in 0..RUNS {
        for (row, threads) in rates.iter_mut().zip(THREADS) {
            for (cell, shard_size) in row.iter_mut().zip(SHARD_SIZES) {
                cell.push(rate(Tuning { threads, shard_size, ..Tuning::default() }));
            }
        }
    }
    println!("Thousands of placements a second: median of {RUNS} runs (slowest to fastest)\n");
    let heads = SHARD_SIZES.map(|size| format!("{} shards of {size}", NODES.div_ceil(size)));
    println!("| Threads | {} |", heads.join(" | "));
    println!("|---|{}", "---|".repeat(heads.len()));
    for (row, threads) in rates.into_iter().zip(THREADS) {
        println!("| {threads} | {} |", row.map(summary).join(" | "));
    }
}

fn summary(mut rates: Vec<f64>) -> String {
    rates.sort_by(f64::total_cmp);
    let [slowest, median, fastest] = [0, RUNS / 2, RUNS - 1].map(|run| rates[run] / 1000.0);
    format!("{median:.0} ({slowest:.0} to {fastest:.0})")
}

/// Placements a second, while every task of a full cluster ends and is replaced.
fn rate(tuning: Tuning) -> f64 {
    let mut engine = full_cluster(tuning);
    let mut running: VecDeque<_> = placements(&mut engine).collect();
    assert_eq!(running.len(), TASKS);

    let started = Instant::now();
    for _ in 0..TASKS / ENDS_PER_STEP {
        let ends = running.drain(..ENDS_PER_STEP).map(|task| end_of(&task)).collect();
        engine.execute(Command::Report(ends)).expect("the tasks run");
        engine.step();
        running.extend(placements(&mut engine));
    }
    engine.settle();
    running.extend(placements(&mut engine));
    let elapsed = started.elapsed();

    assert_eq!(running.len(), TASKS);
    engine.audit().expect("the audit passes");
    TASKS as f64 / elapsed.as_secs_f64()
}

/// Twice as many tasks wait as run, and one app waits for a node larger than any.
fn full_cluster(tuning: Tuning) -> Engine {
    let queue = |number: usize| QueuePath::new(&format!("root.q{}", number % QUEUES));
    let queues = (0..QUEUES).map(|number| QueueConfig::new(queue(number))).collect();
    let partitions = vec![PartitionConfig::new(PartitionConfig::DEFAULT_NAME, queues)];
    let mut engine = Engine::new(Config { partitions, tuning, ..Config::default() });

    let cpus = |count: usize| Resources::ZERO.with(ResourceId::CPU, count as i64 * 1000);
    let node = |number| NodeRequest {
        name: format!("node{number}").into(),
        partition: PartitionConfig::DEFAULT_NAME.into(),
        capacity: cpus(TASKS_PER_NODE).with(ResourceId::SLOTS, UNLIMITED),
        labels: Labels::default(),
        runs_commands: false,
        overcommit: false,
    };
    let owner = Arc::new(Identity { user: "bench".into(), groups: Vec::new() });
    let app = |number, group| AppRequest {
        queue: Some(queue(number)),
        ..AppRequest::new(format!("app{number}").into(), Arc::clone(&owner), vec![group])
    };
    let tasks_each = (3 * TASKS / APPS) as u32;
    let mut apps = vec![app(0, TaskGroup::new(1, cpus(TASKS_PER_NODE + 1)))];
    apps.extend((1..=APPS).map(|number| app(number, TaskGroup::new(tasks_each, cpus(1)))));

    for command in [Command::AddNodes((0..NODES).map(node).collect()), Command::Submit(apps)] {
        engine.execute(command).expect("a valid command");
    }
    engine.settle();
    engine
}

fn placements(engine: &mut Engine) -> impl Iterator<Item = Arc<Allocation>> {
    engine.take_events().into_iter().filter_map(|event| match event {
        Event::Decision(Decision { kind: DecisionKind::Placed(task), .. }) => Some(task),
        _ => None,
    })
}

fn end_of(task: &Allocation) -> TaskEnd {
    TaskEnd {
        app: Arc::clone(task.app.name()),
        task: task.task,
        placement: None,
        outcome: Outcome::Finished,
        exit_code: None,
        observed: None,
    }
}
