//! The view, fed by the real scheduler.

use allotter_actors::Engine;
use allotter_actors::model::{
    AppRequest, Command, Eviction, Identity, ManagedTasks, Measurement, NodeRequest, Outcome,
    QueueConfig, QueueOrigin, QueuePath, QueueUsage, ResourceId, Resources, Seq, TaskEnd,
    TaskGroup, TaskId, UNLIMITED, Usage,
};
use allotter_actors::recovery::records_of;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::spec::{Catalog, DecisionRecord};
use crate::wire::AppState;

struct Mirror {
    engine: Engine,
    view: Arc<View>,
}

impl Mirror {
    fn new() -> Self {
        Self { view: View::new(&Config::default()), engine: Engine::new(Config::default()) }
    }

    /// Refused commands are skipped.
    fn run(&mut self, commands: impl IntoIterator<Item = Command>) {
        commands.into_iter().for_each(|command| drop(self.engine.execute(command)));
        self.engine.settle();
        self.view.apply(self.engine.take_events());
    }
}

fn cpus(count: i64) -> Resources {
    Resources::ZERO.with(ResourceId::CPU, count * 1000)
}

fn node(name: &str, capacity: i64) -> Command {
    Command::AddNodes(vec![NodeRequest {
        name: name.into(),
        partition: "default".into(),
        capacity: cpus(capacity).with(ResourceId::SLOTS, UNLIMITED),
        labels: Default::default(),
        runs_commands: false,
        overcommit: true,
    }])
}

fn app(name: &str, count: u32) -> Command {
    let owner = Arc::new(Identity { user: "nobody".into(), groups: vec![] });
    let group = TaskGroup { opportunistic: count > 1, ..TaskGroup::new(count, cpus(1)) };
    Command::Submit(vec![AppRequest::new(name.into(), owner, vec![group])])
}

fn idle(node: &str) -> Measurement {
    Measurement { node: node.into(), total: Usage::default(), tasks: Vec::new() }
}

fn random_command(rng: &mut ChaCha8Rng, step: u32) -> Command {
    let some_node = format!("n{}", rng.random_range(0..3));
    let some_app = format!("a{}", step.saturating_sub(rng.random_range(0..4))).into();
    match rng.random_range(0..10) {
        0 | 1 => node(&some_node, rng.random_range(1..5)),
        2 => Command::RemoveNode(some_node.into()),
        3 => Command::DrainNode { node: some_node.into(), drained: rng.random() },
        4 => Command::Cancel { app: some_app, managed: ManagedTasks::ReleaseNow },
        5 | 6 => app(&format!("a{step}"), rng.random_range(1..4)),
        _ => {
            let (task, outcome) = (TaskId(rng.random_range(0..3)), Outcome::Finished);
            Command::Report(vec![TaskEnd {
                app: some_app,
                task,
                placement: None,
                outcome,
                exit_code: None,
                observed: None,
            }])
        }
    }
}

#[test]
fn apps_tasks_and_nodes_add_up_to_the_schedulers_own_usage() {
    let (mut mirror, mut rng) = (Mirror::new(), ChaCha8Rng::seed_from_u64(1));
    for step in 0..400 {
        mirror.run((0..6).map(|_| random_command(&mut rng, step)));
        mirror.engine.advance(Time::ZERO + Duration::from_secs(61) * (step + 1));
        mirror.run(["n0", "n1", "n2"].map(|node| Command::Measure(vec![idle(node)])));
        let root = mirror.view.queues().remove(0);
        let (point, mut pending, mut ids) = (mirror.view.point(), 0, Vec::new());
        mirror.view.each_app(|entry| {
            pending += entry.pending()[ResourceId::CPU];
            ids.push(entry.summary().app.id);
        });
        let waiting: usize = ids.iter().map(|&id| mirror.view.waiting_tasks(id, 9).len()).sum();
        assert_eq!(
            [pending as u64 / 1000, waiting as u64, point.waiting_tasks],
            [root.usage.waiting; 3]
        );
        let hosts = mirror.view.nodes_with_runs("default", |_| true);
        let hosted: usize = hosts.iter().map(|(_, runs)| runs.len()).sum();
        assert_eq!(
            [hosted as u64, point.running_tasks, point.placements - point.releases],
            [root.usage.running; 3]
        );
        assert_eq!((point.allocated, point.capacity), (root.usage.used, root.capacity));
        let state = mirror.view.read();
        let (apps, nodes) =
            (state.apps.page(0, usize::MAX, |_| true).items, state.nodes.page(0, usize::MAX).items);
        let tasks = apps
            .iter()
            .flat_map(|app| state.apps.get(app.app.id).unwrap().tasks(0, usize::MAX).items);
        let placed = tasks.filter(|task| matches!(task.progress, Progress::Placed { .. })).count();

        assert_eq!(
            apps.iter().filter(|app| app.status.running() > 0).count() as u64,
            point.running_apps
        );
        assert_eq!(placed as u64, root.usage.running);
        assert_eq!(
            apps.iter().map(|app| u64::from(app.status.running())).sum::<u64>(),
            root.usage.running
        );
        assert_eq!(
            apps.iter().map(|app| u64::from(app.waiting())).sum::<u64>(),
            root.usage.waiting
        );
        assert_eq!(
            apps.iter().filter(|app| !app.state().has_ended()).count() as u64,
            root.usage.apps
        );
        let sum = |each: fn(&NodeEntry) -> &Resources| {
            nodes.iter().map(each).fold(Resources::ZERO, Resources::saturating_add)
        };
        assert_eq!(sum(|node| &node.used), root.usage.used);
        assert_eq!(sum(|node| &node.lent), root.usage.lent);
        let of_apps: u32 = apps.iter().map(|app| app.opportunistic).sum();
        let of_nodes: u32 = nodes.iter().map(|node| node.opportunistic).sum();
        assert_eq!([of_apps, of_nodes].map(u64::from), [root.usage.opportunistic; 2]);
        assert_eq!(sum(|node| &node.capacity), root.capacity);
    }
    assert!(mirror.view.read().decisions.after(Seq(0), 0).unwrap().latest > Seq(200));
    let apps = mirror.view.read().apps.page(0, usize::MAX, |_| true).items;
    assert!(apps.iter().any(|app| app.last_promoted.is_some()));
}

#[test]
fn a_task_that_is_dropped_no_longer_waits() {
    let mut mirror = Mirror::new();
    mirror.run([node("n", 1), app("a", 3)]);
    mirror.run([Command::Drop { app: "a".into(), task: TaskId(2) }]);
    {
        let state = mirror.view.read();
        let entry = state.apps.named("a").unwrap();
        assert_eq!((entry.summary().status.running(), entry.summary().waiting()), (1, 1));
        assert!(matches!(entry.task(TaskId(2)).unwrap().progress, Progress::Dropped));
    }
    mirror.run([1, 0].map(|task| Command::Drop { app: "a".into(), task: TaskId(task) }));
    assert_eq!(mirror.view.read().apps.named("a").unwrap().summary().state(), AppState::Finished);
}

#[test]
fn a_failed_gang_has_no_waiting_task_while_its_last_member_stops() {
    let Command::Submit(mut requests) = app("a", 3) else { unreachable!() };
    (requests[0].gang, requests[0].groups[0].min) = (true, 2);
    let fail = |task| {
        let (app, task, outcome) = ("a".into(), TaskId(task), Outcome::Failed);
        Command::Report(vec![TaskEnd {
            app,
            task,
            placement: None,
            outcome,
            exit_code: None,
            observed: None,
        }])
    };
    requests[0].groups.push(TaskGroup { min: 1, ..TaskGroup::new(2, cpus(2)) });
    let (mut engine, mut events) = (Engine::new(Config::default()), Vec::new());
    // Tasks 0 to 3 run, and task 4 does not fit.
    for commands in [[node("n", 5), Command::Submit(requests)], [fail(0), fail(1)]] {
        for command in commands {
            engine.execute(command).unwrap();
        }
        engine.settle();
        events.extend(engine.take_events());
    }
    let (_, replayed) =
        Engine::recover(Config::default(), records_of(&events), Time::ZERO).unwrap();
    for events in [events, replayed] {
        let view = View::new(&Config::default());
        view.apply(events);
        let state = view.read();
        let entry = state.apps.named("a").unwrap();
        let summary = entry.summary();
        assert_eq!(
            (summary.state(), summary.status.running(), summary.waiting()),
            (AppState::Running, 2, 0)
        );
        assert!(matches!(entry.task(TaskId(4)).unwrap().progress, Progress::Dropped));
    }
}

fn cancel(app: &str) -> Command {
    Command::Cancel { app: app.into(), managed: ManagedTasks::ReleaseNow }
}

#[test]
fn a_forgotten_app_and_a_removed_node_are_freed_while_their_decisions_can_be_read() {
    let mut config = Config::default();
    config.tuning.ended_apps_kept = 10;
    let mut mirror = Mirror { view: View::new(&config), engine: Engine::new(config) };
    let (mut apps, mut owners, mut shapes, mut nodes) = (vec![], vec![], vec![], vec![]);
    for hundred in 0..30 {
        let (host, numbers) = (format!("n{hundred}"), hundred * 100..hundred * 100 + 100);
        let name = |number: i64| format!("app-{number}");
        let request = |number| {
            let owner = Arc::new(Identity { user: format!("user-{number}"), groups: vec![] });
            let group = TaskGroup::new(1, Resources::ZERO.with(ResourceId::CPU, 1 + number));
            AppRequest::new(name(number).into(), owner, vec![group])
        };
        let requests = numbers.clone().map(request).collect();
        mirror.run([node(&host, 1000), Command::Submit(requests)]);
        nodes.push(Arc::downgrade(&mirror.view.read().nodes.named(&host).unwrap().node));
        for number in numbers.clone() {
            let state = mirror.view.read();
            let entry = state.apps.named(&name(number)).unwrap();
            apps.push(Arc::downgrade(&entry.summary().app));
            owners.push(Arc::downgrade(&entry.summary().app.request.owner));
            shapes.push(Arc::downgrade(&entry.task(TaskId(0)).unwrap().shape));
        }
        mirror.run(numbers.map(|number| cancel(&name(number))));
        mirror.run([Command::RemoveNode(host.into())]);
    }
    fn alive<T>(all: &[std::sync::Weak<T>]) -> usize {
        all.iter().filter(|one| one.strong_count() > 0).count()
    }
    // The ten apps that are remembered say where they ran. Shapes are swept in lots of 1,024.
    assert_eq!((alive(&apps), alive(&owners), alive(&nodes)), (10, 10, 1));
    assert!(alive(&shapes) <= 1024, "{}", alive(&shapes));

    let state = mirror.view.read();
    let span = state.decisions.after(Seq(0), usize::MAX).unwrap();
    let first = span.records(&Catalog::default()).next().unwrap();
    assert_eq!((&*first.kind, &*first.app, first.node.as_deref()), ("placed", "app-0", Some("n0")));
    assert!(span.len() >= 6000 && state.decisions.bytes() < 50 * span.len());
}

#[test]
fn kept_decisions_read_as_they_were_made() {
    let (mut mirror, mut rng) = (Mirror::new(), ChaCha8Rng::seed_from_u64(2));
    let (catalog, mut made) = (Catalog::default(), Vec::new());
    for step in 0..10_000 {
        drop(mirror.engine.execute(random_command(&mut rng, step)));
        mirror.engine.advance(Time::ZERO + Duration::from_millis(1001) * step);
        mirror.engine.settle();
        let mut events = mirror.engine.take_events();
        for event in &mut events {
            let Event::Decision(decision) = event else { continue };
            if let DecisionKind::Released { eviction, .. } = &mut decision.kind {
                let app = decision.seq.0.to_string().into();
                *eviction = rng.random_bool(0.3).then(|| Arc::new(Eviction::Recalled { app }));
            }
            made.push(DecisionRecord::new(decision, &catalog));
        }
        mirror.view.apply(events);
        if made.len() > 1100 {
            break;
        }
    }
    assert!(made[600..].iter().any(|record| record.eviction.is_some()));
    let span = mirror.view.read().decisions.after(Seq(7), usize::MAX).unwrap();
    assert_eq!(span.records(&catalog).collect::<Vec<_>>(), made[7..]);
}

#[test]
fn a_long_page_is_read_a_slice_at_a_time() {
    let mut mirror = Mirror::new();
    mirror.run([app("a", 5000)]);
    let app = mirror.view.read().apps.named("a").unwrap().summary().app.id;
    let page = mirror.view.page(100, 2000, |state, from, limit| {
        assert!(limit <= walks::SLICE);
        Some(state.apps.get(app)?.tasks(from, limit))
    });
    assert!(page.items.iter().map(|task| task.id.0).eq(100..2100));
    assert_eq!(page.next, Some(2100));
    let last = mirror.view.page_of_tasks(app, 3000, 2000, |_| true);
    assert_eq!((last.items.len(), last.next), (2000, None));
}

#[test]
fn each_page_of_queues_has_the_sums_of_all_queues_below_its_own() {
    let view = View::new(&Config::default());
    // `root.t1` is a prefix of `root.t10`, but not above it.
    let teams = (0..40).map(|team| format!("root.t{team}"));
    let paths = teams.flat_map(|team| {
        let leaves: Vec<_> = (0..30).map(|leaf| (format!("{team}.q{leaf}"), 1)).collect();
        [(team, 0)].into_iter().chain(leaves)
    });
    for (path, waiting) in paths {
        let (partition, queue) = (Arc::<str>::from("default"), QueuePath::new(&path));
        let config = Arc::new(QueueConfig::new(queue.clone()));
        let usage = Box::new(QueueUsage { waiting, ..QueueUsage::default() });
        let origin = QueueOrigin::Declared;
        view.apply(vec![
            Event::QueueConfigured { partition: partition.clone(), config, origin },
            Event::QueueChanged { partition, queue, usage },
        ]);
    }
    for limit in [7, 31, 600, 5000] {
        let (mut listed, mut from) = (Vec::new(), None);
        loop {
            let (page, next) = view.page_of_queues(&HashMap::new(), from, limit);
            assert!(page.len() == limit || next.is_none());
            listed.extend(page);
            from = next;
            if from.is_none() {
                break;
            }
        }
        listed.retain(|queue| queue.config.path != QueuePath::default_leaf());
        assert_eq!(listed.len(), 1 + 40 + 1200);
        assert!(listed.is_sorted_by(|a, b| a.config.path < b.config.path));
        for queue in listed {
            let depth = queue.config.path.ancestors().count();
            assert_eq!((queue.usage.waiting, queue.leaf), ([1200, 30, 1][depth], depth == 2));
        }
    }
}
