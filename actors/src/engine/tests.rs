use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use super::{BlockersQuery, Engine, ExplainQuery, Query, Scheduler};
use crate::model::*;
use crate::recovery::{Condenser, records_of};
use crate::registry::STORED_BYTES_MAX;

#[test]
fn a_user_with_too_many_stored_commands_is_refused_until_they_end() {
    let (command, environment) = (vec!["x".repeat(1 << 20)], Default::default());
    let launch = Arc::new(Launch { command, environment, ..Launch::default() });
    let submit = |name: &str, user: &str, groups: usize| {
        let group =
            TaskGroup { launch: Some(launch.clone()), ..TaskGroup::new(1, Resources::ZERO) };
        let owner = Arc::new(Identity { user: user.into(), groups: Vec::new() });
        Command::Submit(vec![AppRequest::new(name.into(), owner, vec![group; groups])])
    };
    let mut engine = Engine::new(Config::default());
    engine.execute(submit("huge", "a", STORED_BYTES_MAX >> 20)).unwrap();
    let refusal = engine.execute(submit("more", "a", 1)).unwrap_err();
    assert!(matches!(refusal.fault, Fault::TooManyBytes { .. }), "{refusal:?}");
    engine.execute(submit("other", "b", 1)).unwrap();

    for app in ["huge", "other"] {
        engine
            .execute(Command::Cancel { app: app.into(), managed: ManagedTasks::ReleaseNow })
            .unwrap();
        engine.settle();
    }
    engine.execute(submit("more", "a", 1)).unwrap();
    let forgot =
        |event: &Event| matches!(event, Event::AppForgotten(app) if &**app.name() == "huge");
    assert!(engine.take_events().iter().any(forgot));
}

#[test]
fn ids_and_reused_names_outlast_a_snapshot() {
    let mut config = Config::default();
    config.tuning.ended_apps_kept = 2;
    let submit = |engine: &mut Engine, tasks| {
        let request = app("job", PartitionConfig::DEFAULT_NAME, tasks);
        let receipt = engine.execute(Command::Submit(vec![request])).unwrap();
        (receipt.apps[0].number(), !receipt.repeated.is_empty())
    };
    let mut engine = Engine::new(config.clone());
    for tasks in 1..=3 {
        assert_eq!(submit(&mut engine, tasks), (tasks.into(), false));
        let cancel = Command::Cancel { app: "job".into(), managed: ManagedTasks::ReleaseNow };
        engine.execute(cancel).unwrap();
        engine.settle();
    }
    let mut condenser = Condenser::default();
    condenser.extend(records_of(&engine.take_events()));
    let (mut engine, _) = Engine::recover(config, condenser.finish(), Time::ZERO).unwrap();
    // The first app has been forgotten, so its request is new again.
    assert_eq!(
        [2, 3, 1].map(|tasks| submit(&mut engine, tasks)),
        [(2, true), (3, true), (4, false)]
    );
}

fn cpus(count: i64) -> Resources {
    Resources::ZERO.with(ResourceId::CPU, count * 1000)
}

/// App `n` has one task of `n` MiB, which runs for `n` minutes at most.
fn submit_timed(engine: &mut Engine, apps: std::ops::Range<u32>) {
    let owner = Arc::new(Identity { user: "ann".into(), groups: Vec::new() });
    let app = |number: u32| {
        let task = cpus(1).with(ResourceId::MEMORY, i64::from(number) << 20);
        let name = format!("a{number}").into();
        let app = AppRequest::new(name, Arc::clone(&owner), vec![TaskGroup::new(1, task)]);
        AppRequest { time_limit: Some(Duration::from_secs(60) * number), ..app }
    };
    engine.execute(Command::Submit(apps.map(app).collect())).unwrap();
    engine.settle();
}

/// Apps 1 to 1,000 fill 500 nodes, and 1,001 to 1,100 wait.
fn full_cluster() -> Engine {
    let mut engine = Engine::new(Config::default());
    let node = |number| NodeRequest {
        name: format!("n{number}").into(),
        partition: PartitionConfig::DEFAULT_NAME.into(),
        capacity: cpus(2).with(ResourceId::MEMORY, 1 << 40).with(ResourceId::SLOTS, UNLIMITED),
        labels: Default::default(),
        runs_commands: false,
        overcommit: false,
    };
    engine.execute(Command::AddNodes((0..500).map(node).collect())).unwrap();
    submit_timed(&mut engine, 1..1001);
    submit_timed(&mut engine, 1001..1101);
    engine
}

/// Gives the answer and the number of slices. `between` runs after each but the last.
fn in_slices<Q: Query>(
    engine: &mut Engine,
    mut query: Q,
    mut between: impl FnMut(&mut Engine, usize),
) -> (Q::Answer, usize) {
    let mut slices = 0;
    loop {
        slices += 1;
        match query.resume(engine, 100) {
            ControlFlow::Break(answer) => return (answer, slices),
            ControlFlow::Continue(rest) => query = rest,
        }
        between(engine, slices);
    }
}

#[test]
fn a_slice_of_a_query_reads_only_its_share_of_the_nodes_and_tasks() {
    let mut engine = full_cluster();
    let (why, slices) = in_slices(&mut engine, ExplainQuery::new("a1100".into()), |_, _| {});
    let why = why.unwrap();
    assert_eq!((why.place.position, why.place.waiting_apps), (100, 100));
    assert_eq!(why.expected_start, Some(Time::ZERO + Duration::from_secs(100 * 60)));
    // Three passes over the nodes and one over the tasks, and then some for the line and the forecast.
    assert!(((3 * 500 + 2 * 1000) / 100 + 8..100).contains(&slices), "{slices}");

    let apps = (1001..1101).map(|number| format!("a{number}").into());
    let (blockers, slices) = in_slices(&mut engine, BlockersQuery::of_apps(apps), |_, _| {});
    assert!(blockers.iter().all(|blocker| {
        matches!(blocker, Some(Blocker::NoNodeFits(Some(census))) if census.nodes == 500)
    }));
    assert!(slices >= 100 * 500 / 100, "{slices}");
}

#[test]
fn an_app_is_explained_while_apps_and_nodes_go() {
    let mut engine = full_cluster();
    let change = |engine: &mut Engine, slice| {
        let app = format!("a{}", 1000 + slice).into();
        engine.execute(Command::Cancel { app, managed: ManagedTasks::ReleaseNow }).unwrap();
        let app = format!("a{slice}").into();
        engine.execute(Command::Cancel { app, managed: ManagedTasks::ReleaseNow }).unwrap();
        engine.execute(Command::RemoveNode(format!("n{slice}").into())).unwrap();
        engine.settle();
    };
    let (why, slices) = in_slices(&mut engine, ExplainQuery::new("a1100".into()), change);
    assert!(slices > 30 && why.unwrap().expected_start.is_some());
    engine.audit().unwrap();
}

fn one_node(partition: &str) -> Command {
    Command::AddNodes(vec![NodeRequest {
        name: partition.into(),
        partition: partition.into(),
        capacity: Resources::ZERO.with(ResourceId::SLOTS, UNLIMITED),
        labels: Labels::new(),
        runs_commands: false,
        overcommit: false,
    }])
}

fn app(name: &str, partition: &str, tasks: u32) -> AppRequest {
    let owner = Arc::new(Identity { user: "a".into(), groups: Vec::new() });
    let request = AppRequest::new(name.into(), owner, vec![TaskGroup::new(tasks, Resources::ZERO)]);
    AppRequest { partition: partition.into(), ..request }
}

fn placed_in(event: &Event) -> Option<Arc<str>> {
    match event {
        Event::Decision(Decision { kind: DecisionKind::Placed(task), .. }) => {
            Some(task.node.partition.clone())
        }
        _ => None,
    }
}

#[test]
fn only_a_small_step_after_a_small_step_leaves_the_nodes_threads_asleep() {
    let mut engine = Engine::new(Config::default());
    let mut is_small = |command| {
        engine.execute(command).unwrap();
        engine.step();
        engine.audit().unwrap();
        engine.shared.is_small_step.load()
    };
    let submit = |name, tasks| Command::Submit(vec![app(name, "default", tasks)]);
    assert!(!is_small(one_node("default")));
    assert!(is_small(submit("large", 1_000)));
    assert!(!is_small(submit("first", 1)));
    assert!(is_small(submit("second", 1)));
    let many = (0..200).map(|number| app(&format!("app{number}"), "default", 1));
    assert!(!is_small(Command::Submit(many.collect())));
}

/// How many tasks the commands place in the partition `busy` before one that is submitted to `quiet`
/// just after them. `total` is how many they have.
fn placed_before_a_task_elsewhere(commands: Vec<Command>, total: usize) -> usize {
    let partitions = ["busy", "quiet"].map(|name| PartitionConfig::new(name, Vec::new()));
    let config = Config { partitions: partitions.into(), ..Config::default() };
    let (commits, committed) = crossbeam::channel::unbounded();
    let scheduler = Scheduler::start(config, move |events| drop(commits.send(events)));
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    for partition in ["busy", "quiet"] {
        runtime.block_on(scheduler.execute(one_node(partition))).unwrap();
    }
    // The scheduler is held up until every call waits, so that the test does not race it.
    let (release, released) = crossbeam::channel::bounded::<()>(0);
    let (holding, held) = crossbeam::channel::bounded(0);
    drop(scheduler.query(Box::new(move |_| (holding.send(()), released.recv()))));
    held.recv().unwrap();
    for command in commands.into_iter().chain([Command::Submit(vec![app("late", "quiet", 1)])]) {
        drop(scheduler.execute(command));
    }
    drop(release);
    let placed = committed.iter().flatten().filter_map(|event| placed_in(&event));
    let placed: Vec<_> = placed.take(total + 1).collect();
    runtime.block_on(scheduler.audit()).unwrap();
    placed.iter().position(|partition| &**partition == "quiet").unwrap()
}

#[test]
fn a_large_app_or_many_batches_in_one_partition_hold_up_no_task_in_another() {
    let large = vec![Command::Submit(vec![app("large", "busy", 20_000)])];
    assert!(placed_before_a_task_elsewhere(large, 20_000) <= 512);

    let batch = |first| (first..first + 200).map(|n| app(&format!("app{n}"), "busy", 1)).collect();
    let batches = (0..2_000).step_by(200).map(batch).map(Command::Submit).collect();
    assert_eq!(placed_before_a_task_elsewhere(batches, 2_000), 0);
}
