//! Whatever crashes and snapshots come between, the history has what the decision log has.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use allotter_actors::model::*;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::rig::*;
use crate::history::{Subject, nanos};
use crate::spec::wording;
use crate::wire::By;

const STEPS: usize = 120;

fn group(rig: &Rig, random: &mut ChaCha8Rng) -> TaskGroup {
    let resources = cpus(random.random_range(1..4))
        .with(ResourceId::MEMORY, random.random_range(0..3) << 29)
        .with(ResourceId::GPU, *[0, 0, 500, 1000].choose(random).unwrap())
        .with(rig.settings.catalog.id("seat").unwrap(), random.random_range(0..2));
    TaskGroup::new(random.random_range(1..4), resources)
}

fn command(rig: &Rig, step: usize, random: &mut ChaCha8Rng) -> Command {
    let capacity = cpus(6)
        .with(ResourceId::MEMORY, 8 << 30)
        .with(ResourceId::GPU, 4000)
        .with(rig.settings.catalog.id("seat").unwrap(), 4);
    let running: Vec<_> = rig.log.values().filter(|run| run.end.is_none()).collect();
    let task = running.choose(random).map(|run| &run.allocation);
    let name = *["m", "n"].choose(random).unwrap();
    match (random.random_range(0..24), task) {
        (0, _) => Command::RemoveNode(name.into()),
        (1, Some(task)) => {
            Command::Cancel { app: task.app.name().clone(), managed: ManagedTasks::AwaitReport }
        }
        (2, Some(task)) => Command::Close(task.app.name().clone()),
        (3..5, Some(task)) => {
            let (app, group) = (task.app.name().clone(), group(rig, random));
            Command::AddTasks(vec![TaskRequest { app, first: None, group }])
        }
        (5..17, Some(task)) => {
            let outcomes = [Outcome::Finished, Outcome::Finished, Outcome::Failed, Outcome::Lost];
            end(task.app.name(), task.task.0, *outcomes.choose(random).unwrap(), None)
        }
        (17..20, _) => node(name, capacity),
        _ => {
            let [user, queue] =
                [["ann", "bob", "cy"], ["a", "b", "c"]].map(|all| *all.choose(random).unwrap());
            let groups = (0..random.random_range(1..3)).map(|_| group(rig, random)).collect();
            let kind = random.random_range(0..5);
            let request = app(&format!("app{}", step % 40), user, queue, groups);
            Command::Submit(vec![AppRequest { open: kind == 0, gang: kind == 1, ..request }])
        }
    }
}

/// Hours held and lost, by subject and resource.
type Sums = BTreeMap<(Subject, String), [f64; 2]>;

fn sum_of_log(rig: &Rig, by: By, range: &Range<Time>) -> Sums {
    let mut sums = Sums::new();
    for Logged { allocation, start, end } in rig.log.values() {
        let until = end.map_or(rig.now, |(at, _)| at).min(range.end);
        let hours = until.since(range.start.max(*start)).as_secs_f64() / 3600.0;
        let app = &allocation.app;
        let subject = Subject {
            app: (by == By::App).then(|| app.name().clone()),
            user: (by != By::Queue).then(|| app.request.owner.user.as_str().into()),
            partition: (by != By::User).then(|| app.request.partition.clone()),
            queue: (by != By::User).then(|| app.queue.as_str().into()),
        };
        for (name, unit) in [("cpu", 1e3), ("memory", 1_073_741_824.0), ("gpu", 1e3), ("seat", 1.0)]
        {
            let amount =
                allocation.shape.demand.resources()[rig.settings.catalog.id(name).unwrap()];
            let held = hours * amount as f64 / unit;
            if held > 0.0 {
                let sum = sums.entry((subject.clone(), name.into())).or_default();
                sum[0] += held;
                sum[1] += if matches!(end, Some((_, Cause::Evicted))) { held } else { 0.0 };
            }
        }
    }
    sums
}

fn check(rig: &mut Rig, seed: u64, random: &mut ChaCha8Rng) {
    let reader = rig.reader();
    let row = |(Seq(seq), Logged { allocation: run, start, end }): (&Seq, &Logged)| {
        let end = end.map(|(at, cause)| format!("{} {}", nanos(at), wording::cause(cause)));
        let (app, node, start) = (run.app.name(), &run.node.name, nanos(*start));
        format!(
            "{seq} {app} {} {} {node} {start} {}",
            run.task,
            run.attempt,
            end.unwrap_or(" ".into())
        )
    };
    let query = "SELECT format('%d %s %d %d %s %d %s %s', runs.id, name, task, attempt, node,
        started_at, runs.ended_at, cause) FROM runs JOIN apps ON apps.id = app ORDER BY runs.id";
    assert_eq!(select(&reader, query), rig.log.iter().map(row).collect::<Vec<_>>(), "seed {seed}");

    let mut instant = || {
        let seconds = random.random_range(0..rig.now.since(start()).as_secs() + 86_400);
        let step = *[1, 86_400].choose(random).unwrap();
        start() + Duration::from_secs(seconds / step * step)
    };
    let mut ranges = vec![Time::ZERO..Time::NEVER, instant()..Time::NEVER];
    ranges.extend([(); 4].map(|()| (instant(), instant())).map(|(a, b)| a.min(b)..a.max(b)));
    for (range, by) in
        ranges.iter().flat_map(|range| [By::Queue, By::User, By::App].map(|by| (range, by)))
    {
        let mut expected = sum_of_log(rig, by, range);
        for (subject, all) in reader.usage(by, range.clone()).unwrap() {
            for (resource, hours) in all {
                let key = (subject.clone(), resource.to_string());
                let [held, lost] =
                    expected.remove(&key).unwrap_or_else(|| panic!("seed {seed}: {key:?}"));
                let is_right = (hours.held - held).abs() < 1e-8 && (hours.lost - lost).abs() < 1e-8;
                assert!(
                    is_right,
                    "seed {seed}: {key:?} in {range:?} has {hours:?}, not {held} and {lost}"
                );
            }
        }
        assert_eq!(expected, Sums::new(), "seed {seed}: {range:?}");
    }
}

#[test]
fn usage_equals_the_sum_over_the_decision_log() {
    let seeds = std::env::var("ALLOTTER_SEEDS").map_or(6, |seeds| seeds.parse().unwrap());
    let (mut evicted, mut repeated, mut snapshots) = (0, 0, 0);
    for seed in 0..seeds {
        let (mut rig, random) = (Rig::new(), &mut ChaCha8Rng::seed_from_u64(seed));
        for step in 0..STEPS {
            let longest = *[Duration::ZERO, HOUR, HOUR, DAY].choose(random).unwrap();
            rig.pass(longest.mul_f64(random.random()));
            rig.execute(command(&rig, step, random));
            match random.random_range(0..30) {
                0..3 => rig.restart(),
                3..7 => rig.store().snapshot_leaving(0).unwrap(),
                7..10 => drop(rig.reader()),
                10 => check(&mut rig, seed, random),
                _ => {}
            }
        }
        check(&mut rig, seed, random);
        evicted +=
            rig.log.values().filter(|run| matches!(run.end, Some((_, Cause::Evicted)))).count();
        repeated += rig.log.values().filter(|run| run.allocation.attempt > 2).count();
        snapshots += usize::from(rig.store().extent().unwrap().snapshot > 0);
    }
    assert!(evicted > 0 && repeated > 0 && snapshots > 0, "{evicted} {repeated} {snapshots}");
}
