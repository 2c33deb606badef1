//! The store's files and its encoding.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use allotter_actors::model::*;
use allotter_actors::recovery::Placement;
use tempfile::TempDir;

use super::mark::MARK_FILE;
use super::*;
use crate::spec::{Document, Settings};

fn catalog(config: &str) -> Catalog {
    Settings::from_table(Document::new("config", config).root().unwrap()).unwrap().catalog
}

fn node(name: &str, capacity: Resources) -> Record {
    let (partition, labels) = ("p".into(), [("rack".into(), "r".into())].into());
    let node = NodeRequest {
        name: name.into(),
        partition,
        capacity,
        labels,
        runs_commands: true,
        overcommit: true,
    };
    let availability = Availability { drain: Some("".into()), ..Availability::default() };
    Record::Node { node: Box::new(node), availability: Arc::new(availability) }
}

fn app(request: AppRequest) -> Record {
    let (queue, submitted_at) =
        (QueuePath::new("q"), Time::ZERO + Duration::from_secs(1_800_000_000));
    Record::App(Arc::new(App {
        id: AppId(7),
        number: 8,
        request,
        queue,
        queue_id: QueueId::ROOT,
        submitted_at,
    }))
}

fn request(group: TaskGroup) -> AppRequest {
    AppRequest::new(
        "a".into(),
        Arc::new(Identity { user: "u".into(), groups: vec!["g".into()] }),
        vec![group],
    )
}

/// With [`lending`], every kind of record of format version 1, with every field set and every variant used.
fn everything() -> Vec<Record> {
    let (span, name) = (Duration::from_millis(1500), || String::from("x"));
    let pairs = || BTreeMap::from([(name(), String::from("y"))]);
    let selector = || {
        let is_in = Selector::In { key: name(), values: [name()].into() };
        Selector::All(vec![Selector::Any(vec![is_in]), Selector::Has(name())])
    };
    let rules = vec![
        Rule::Within(Per::Label(name())),
        Rule::Avoid { among: selector(), per: Per::Node },
        Rule::Near { among: selector(), per: Per::Node },
        Rule::AtMost { count: 2, per: Per::Node },
    ];
    let amounts: Resources = ResourceId::all().take(5).zip([1, 2, 3, UNLIMITED, 5]).collect();
    let launch = Launch {
        command: vec![name()],
        directory: Some("/d".into()),
        environment: crate::spec::environment(pairs()),
        umask: Some(0o27),
        ..Launch::default()
    };
    let group = |preference| TaskGroup {
        count: 4,
        resources: amounts,
        launch: Some(Arc::new(launch.clone())),
        min: 3,
        preemptible: false,
        opportunistic: false,
        constraints: Some(Arc::new(Constraints {
            require: Some(selector()),
            labels: pairs(),
            rules: rules.clone(),
            soft_rules: Vec::new(),
            preference: Some(preference),
            replica_set: None,
            compact: Vec::new(),
            external_limit: None,
            devices: None,
            fallbacks: Vec::new(),
        })),
    };
    let people = || People { users: vec![name()], groups: vec!["g".into()] };
    let quota = |bound| Quota::from_iter([(ResourceId::new(4).unwrap(), bound)]);
    let path = || QueuePath::new("q");
    let queue = |order, template| {
        Arc::new(QueueConfig {
            path: path(),
            guaranteed: quota(Bound::Amount(1)),
            max: quota(Bound::Millionths(2)),
            weight: 2.5,
            priority: -1,
            max_apps: Some(3),
            budget: None,
            limits: vec![Limit {
                people: people(),
                max: quota(Bound::Amount(4)),
                max_apps: Some(5),
                budget: None,
            }],
            submit: Some(people()),
            admin: people(),
            fence: true,
            order: Some(order),
            preempt_lower_priority: Some(false),
            share_priorities: None,
            preemption_delay: None,
            spread_replicas: None,
            min_runtime: Some(span),
            overcommit: None,
            bounds: AppBounds::default(),
            template,
        })
    };
    let (id, task, at, seq) = (AppId(7), TaskId(2), Time::ZERO + span, Seq(9));
    let tiers = Preference::Tiers(vec![Tier::new(Some(selector()), span)]);
    let template = queue(AppOrder::Fair, Some(queue(AppOrder::Responsive, None)));
    let mut all = vec![
        node("n", amounts),
        Record::NodeRemoved("n".into()),
        Record::Queue { partition: "p".into(), config: queue(AppOrder::Fifo, Some(template)) },
        Record::QueueRemoved { partition: "p".into(), queue: path() },
        app(AppRequest {
            partition: "p".into(),
            queue: Some(path()),
            priority: -3,
            open: true,
            gang: true,
            time_limit: Some(span),
            delay: Some(Delay {
                policy: "time".into(),
                settings: vec![Setting::Span(span), Setting::Count(1)],
            }),
            tags: pairs(),
            ..request(group(Preference::Nodes(vec!["n".into()])))
        }),
        Record::Tasks { app: id, at, group: Box::new(group(tiers)) },
        Record::Closed(id),
        Record::Cancelled(id),
        Record::Forgotten(id),
        Record::EarlierAttempts {
            app: id,
            task,
            at,
            attempts: 4,
            ends: AttemptCounts { evicted: 3, ..AttemptCounts::default() },
        },
        Record::Counters { decisions: seq, apps: 8 },
    ];
    let outcomes = [AppOutcome::Finished, AppOutcome::Failed, AppOutcome::Cancelled];
    all.extend(outcomes.map(|outcome| Record::Ended { app: id, at, outcome }));
    all.extend([Locality::Node, Locality::Rack, Locality::Anywhere, Locality::Tier(2)].map(
        |locality| {
            let devices = [Device { resource: ResourceId::GPU, number: 3 }].into_iter().collect();
            Record::Placed(Placement {
                seq,
                at,
                app: id,
                task,
                node: "n".into(),
                devices,
                locality: Some(locality),
                loan: None,
                whole_node: None,
            })
        },
    ));
    let evictions = [
        Eviction::Guarantee { app: "b".into(), queue: path() },
        Eviction::Priority { app: "b".into(), priority: 2 },
        Eviction::GangBroken { task, cause: Cause::NodeLost },
    ];
    all.extend(evictions.map(Arc::new).map(Some).map(|eviction| Record::Stopping {
        seq: Seq(5),
        at,
        app: id,
        task,
        cause: Cause::Evicted,
        eviction,
    }));
    all.extend([Cause::Finished, Cause::Failed, Cause::Cancelled, Cause::TimeLimit].map(|cause| {
        Record::Released {
            seq,
            at,
            app: id,
            task,
            cause,
            exit_code: Some(-9),
            observed: None,
            incident: None,
        }
    }));
    all
}

fn lending() -> Vec<Record> {
    let (seq, at, app, task) = (Seq(9), Time::ZERO + Duration::from_secs(3), AppId(7), TaskId(2));
    let peak = Usage { cpu: 1500, memory: 1 << 40 };
    let (name, partition, capacity, labels) = ("n".into(), "p".into(), peak.resources(), [].into());
    let node =
        NodeRequest { name, partition, capacity, labels, runs_commands: false, overcommit: false };
    let group = TaskGroup { opportunistic: true, ..TaskGroup::new(2, capacity) };
    let (devices, loan) = (Devices::new(), Some(peak));
    let mut all = vec![
        Record::Node { node: Box::new(node), availability: Arc::default() },
        Record::Tasks { app, at, group: Box::new(group) },
        Record::Placed(Placement {
            seq,
            at,
            app,
            task,
            node: "n".into(),
            devices,
            locality: None,
            loan,
            whole_node: None,
        }),
        Record::Promoted { seq: Seq(12), at, app, task },
        Record::Released {
            seq,
            at,
            app,
            task,
            cause: Cause::Failed,
            exit_code: Some(1),
            observed: Some(peak.into()),
            incident: None,
        },
    ];
    all.extend([false, true].map(|may| {
        let config = QueueConfig { overcommit: Some(may), ..QueueConfig::new(QueuePath::new("q")) };
        Record::Queue { partition: "p".into(), config: Arc::new(config) }
    }));
    let evictions = [
        Eviction::Pressure { resource: ResourceId::CPU, peak },
        Eviction::Pressure { resource: ResourceId::MEMORY, peak },
        Eviction::Recalled { app: "b".into() },
    ];
    let stop = |eviction| Record::Stopping { seq, at, app, task, cause: Cause::Evicted, eviction };
    all.extend(evictions.map(Arc::new).map(Some).map(stop));
    all
}

fn encode(catalog: &Catalog, records: &[Record]) -> Vec<u8> {
    Encoder::blob(catalog, records.iter().cloned(), usize::MAX).unwrap()
}

fn words(records: impl IntoIterator<Item = Record>) -> Vec<String> {
    records.into_iter().map(|record| format!("{record:?}")).collect()
}

fn stored(folder: &TempDir) -> Result<Vec<String>, Error> {
    Ok(words(Store::open(folder.path(), &Catalog::default())?.1.into_iter().flatten()))
}

#[test]
fn every_record_reads_back_from_todays_bytes_and_from_the_first_versions() {
    let catalog = catalog("resources.seat.kind = 'count'");
    let first = fs::read("tests/fixtures/records-1.bin").unwrap();
    for blob in [encode(&catalog, &everything()), first] {
        assert_eq!(words(Decoder::new(&catalog).read(&blob).unwrap()), words(everything()));
    }
}

#[test]
fn reasons_windows_and_whole_nodes_read_back() {
    let (catalog, mut records) = (catalog("resources.seat.kind = 'count'"), everything());
    let at = |seconds| Time::ZERO + Duration::from_secs(seconds);
    let window = MaintenanceWindow { from: at(5), until: at(9), reason: "firmware".into() };
    let reasons = Arc::new(Availability {
        drain: Some("fan".into()),
        failed_check: Some("no disk".into()),
        windows: vec![window],
    });
    for record in &mut records {
        match record {
            Record::Node { availability, .. } => *availability = Arc::clone(&reasons),
            Record::Placed(placement) => {
                placement.whole_node = Some(Box::new(Resources::ZERO.with(ResourceId::CPU, 8000)));
            }
            _ => {}
        }
    }
    let read = Decoder::new(&catalog).read(&encode(&catalog, &records)).unwrap();
    assert_eq!(words(read), words(records));
}

#[test]
fn the_records_of_lending_read_back() {
    let catalog = Catalog::default();
    let first = fs::read("tests/fixtures/records-1-lending.bin").unwrap();
    for blob in [encode(&catalog, &lending()), first] {
        assert_eq!(words(Decoder::new(&catalog).read(&blob).unwrap()), words(lending()));
    }
}

#[test]
fn shared_priorities_and_replicas_read_back() {
    let constraints = Constraints { replica_set: Some("web".into()), ..Constraints::default() };
    let constraints = Some(Arc::new(constraints));
    let group = Box::new(TaskGroup { constraints, ..TaskGroup::new(1, Resources::ZERO) });
    let mut records = vec![Record::Tasks { app: AppId(7), at: Time::ZERO, group }];
    let over = [Per::Node, Per::Label("zone".into())].map(ReplicaSpread::Over);
    for spread in over.into_iter().chain([ReplicaSpread::Off]) {
        let config = QueueConfig {
            share_priorities: Some(spread == ReplicaSpread::Off),
            preemption_delay: Some(Duration::from_secs(3)),
            spread_replicas: Some(spread),
            ..QueueConfig::new(QueuePath::new("q"))
        };
        records.push(Record::Queue { partition: "p".into(), config: Arc::new(config) });
    }
    let catalog = Catalog::default();
    let read = Decoder::new(&catalog).read(&encode(&catalog, &records)).unwrap();
    assert_eq!(words(read), words(records));
}

#[test]
fn output_files_an_inherited_environment_a_grace_and_a_warning_read_back() {
    let mut environment = crate::spec::environment([("A".into(), "b".into())].into());
    environment.inheritance = Some(Inheritance { declared: Some([7; 16]) });
    let (output, error) = (Some("%x.out".into()), Some("%x.err".into()));
    let launch =
        Launch { command: vec!["true".into()], environment, output, error, ..Launch::default() };
    let group = TaskGroup { launch: Some(Arc::new(launch)), ..TaskGroup::new(1, Resources::ZERO) };
    let mut queue = QueueConfig::new(QueuePath::new("q"));
    queue.bounds.max_stop_grace = Some(Duration::from_secs(300));
    let records = vec![
        Record::Queue { partition: "p".into(), config: Arc::new(queue) },
        app(AppRequest {
            stop_grace: Some(Duration::from_secs(120)),
            warn: Some(Arc::new(Warning {
                signal: "USR1".into(),
                before: Duration::from_secs(90),
                to: allotter_actors::model::Recipients::Handlers,
            })),
            ..request(group)
        }),
    ];
    let catalog = Catalog::default();
    let read = Decoder::new(&catalog).read(&encode(&catalog, &records)).unwrap();
    assert_eq!(words(read), words(records));
}

#[test]
fn the_fields_that_version_1_lacks_read_back() {
    let (seq, at, app, task) = (Seq(9), Time::ZERO, AppId(7), TaskId(2));
    let (command, environment) = (vec!["true".into()], Environment::default());
    let launch = Launch {
        command,
        environment,
        attached: true,
        stdin: allotter_actors::model::Stdin::Terminal { rows: 24, columns: 80 },
        ..Launch::default()
    };
    let group = TaskGroup { launch: Some(Arc::new(launch)), ..TaskGroup::new(1, Resources::ZERO) };
    let mut records = vec![Record::Tasks { app, at, group: Box::new(group) }];
    for incident in [
        Incident::Shutdown,
        Incident::NodeFault,
        Incident::NoAccount,
        Incident::NoProgram,
        Incident::OutOfMemory,
    ] {
        let (cause, incident) = (Cause::Failed, Some(incident));
        records.push(Record::Released {
            seq,
            at,
            app,
            task,
            cause,
            exit_code: None,
            observed: None,
            incident,
        });
    }
    let eviction = Some(Arc::new(Eviction::Minimum { app: "b".into() }));
    records.push(Record::Stopping { seq, at, app, task, cause: Cause::Evicted, eviction });
    let catalog = Catalog::default();
    let read = Decoder::new(&catalog).read(&encode(&catalog, &records)).unwrap();
    assert_eq!(words(read), words(records));
}

#[test]
fn dependencies_retries_and_suspensions_read_back() {
    let (at, id, task) = (Time::ZERO + Duration::from_secs(3), AppId(7), TaskId(2));
    let conditions = [Condition::Success, Condition::Failure, Condition::End, Condition::Start];
    let retry =
        RetryPolicy { retries: 2, delay: Duration::ZERO, rerun: false, crash_limit: Some(4) };
    let ends = AttemptCounts { failed: 1, evicted: 2, crashed: 3, requeued: 0 };
    let mut records = vec![
        app(AppRequest {
            after: conditions.map(|on| Dependency { app: "b".into(), on }).into(),
            max_running: Some(3),
            retry,
            ..request(TaskGroup::new(1, Resources::ZERO))
        }),
        Record::Suspended { app: id, at, suspended: true },
        Record::EarlierAttempts { app: id, task, at, attempts: 7, ends },
    ];
    let broken = DependencyState::Broken(AppOutcome::Failed);
    for state in [DependencyState::Awaited(AppId(5)), DependencyState::Met, broken] {
        records.push(Record::Dependency { app: id, at, position: 1, state });
    }
    let catalog = Catalog::default();
    let read = Decoder::new(&catalog).read(&encode(&catalog, &records)).unwrap();
    assert_eq!(words(read), words(records));
}

#[test]
fn bounds_updates_and_reruns_read_back() {
    let (catalog, queue, span) = (Catalog::default(), QueuePath::new("q"), Duration::from_secs(9));
    let (id, task, time_limit) = (AppId(7), TaskId(2), Some(span));
    let mut config = QueueConfig::new(queue.clone());
    config.bounds.default_time_limit = time_limit;
    (config.bounds.max_time_limit, config.bounds.max_priority) = (Some(span * 2), Some(-1));
    let plain = request(TaskGroup::new(3, Resources::ZERO));
    let Record::App(first) = app(AppRequest { time_limit, has_default_time_limit: true, ..plain })
    else {
        unreachable!("it makes an app's record");
    };
    let again = App { number: 3, request: first.request.clone(), queue, ..*first };
    let terms = Box::new(AppTerms { priority: -4, ..AppTerms::of(&again) });
    let (since, until) = (Time::ZERO + span, Time::ZERO + span * 2);
    let run = FinishedRun { node: "n".into(), placement: Seq(5), exit_code: Some(0), since, until };
    let tasks = [None, Some(run)].map(|finished| EarlierTask { task, attempts: 2, finished });
    let records = [
        Record::Queue { partition: "p".into(), config: config.into() },
        Record::App(again.into()),
        Record::Rerun { app: id, earlier: AppId(2), tasks: tasks.into() },
        Record::Updated { app: id, terms },
        Record::TaskCancelled { app: id, task },
    ];
    let read = Decoder::new(&catalog).read(&encode(&catalog, &records)).unwrap();
    assert_eq!(words(read), words(records));
}

fn meters_and_budgets(resources: &[ResourceId]) -> Vec<Record> {
    let spent = [[0.0; 3], [0.1, 0.1, 0.1], [0.0, 7.5, 0.0], [1.0, 2.0, 3e20], [0.0, 0.0, 4.0]];
    let queue = QueuePath::new("q");
    let scopes = [
        Scope::Queue,
        Scope::User("u".into()),
        Scope::Group("g".into()),
        Scope::Namespace("n".into()),
    ];
    let names = scopes.map(|scope| Some(Arc::new(LimitName { queue: queue.clone(), scope })));
    let meter = |(name, spent)| {
        let total = |&resource| ResourceTime { resource, decayed: 1.0 / 3.0, spent };
        let (at, totals) = (Time::ZERO + Duration::from_secs(3), resources.iter().map(total));
        let reading = Reading { name, at, totals: totals.collect() };
        Record::Meter { partition: "p".into(), reading }
    };
    let [day, week, month] = Period::ALL.map(|period| {
        Some(Budget { period, amounts: resources.iter().map(|&id| (id, 0.7)).collect() })
    });
    let limits = [None, day, None, week].map(|budget| Limit { budget, ..Limit::default() }).into();
    let config = Arc::new(QueueConfig { budget: month, limits, ..QueueConfig::new(queue.clone()) });
    let meters = names.into_iter().chain([None]).zip(spent).map(meter);
    meters.chain([Record::Queue { partition: "p".into(), config }]).collect()
}

#[test]
fn meters_and_budgets_read_back_exactly_but_for_a_resource_that_has_gone() {
    let seats = catalog("resources.seat.kind = 'count'");
    let both = [ResourceId::GPU, seats.id("seat").unwrap()];
    let blob = encode(&seats, &meters_and_budgets(&both));
    for (catalog, kept) in [(seats, &both[..]), (Catalog::default(), &both[..1])] {
        let mut decoder = Decoder::new(&catalog);
        assert_eq!(words(decoder.read(&blob).unwrap()), words(meters_and_budgets(kept)));
        decoder.finish().unwrap();
    }
}

#[test]
fn a_resource_is_found_by_name_and_may_go_once_nothing_has_it() {
    let old = catalog("resources = { seat.kind = 'count' }");
    let seats = |catalog: &Catalog| Resources::ZERO.with(catalog.id("seat").unwrap(), 3);
    let read = |config: &str, records: &[Record]| {
        let new = catalog(config);
        let mut decoder = Decoder::new(&new);
        let read = decoder.read(&encode(&old, records))?;
        decoder.finish().map(|()| words(read))
    };
    let moved = "resources = { disk.kind = 'bytes', seat.kind = 'count' }";
    assert_eq!(
        read(moved, &[node("n", seats(&old))]).unwrap(),
        words([node("n", seats(&catalog(moved)))])
    );

    let ended = Record::Ended { app: AppId(7), at: Time::ZERO, outcome: AppOutcome::Finished };
    let group = || TaskGroup::new(1, seats(&old));
    for [start, end] in [
        [node("n", seats(&old)), node("n", Resources::ZERO)],
        [node("n", seats(&old)), Record::NodeRemoved("n".into())],
        [app(request(group())), ended.clone()],
        [Record::Tasks { app: AppId(7), at: Time::ZERO, group: Box::new(group()) }, ended],
    ] {
        for config in ["", "resources.seat.kind = 'device'"] {
            let refusal = read(config, std::slice::from_ref(&start));
            assert!(matches!(refusal, Err(Error::ResourceInUse { .. })), "{refusal:?}");
            read(config, &[start.clone(), end.clone()]).unwrap();
        }
    }
}

#[test]
fn snapshots_bound_the_file_and_keep_the_state_and_the_tail() {
    const TAIL: usize = 20_000;
    let folder = TempDir::new().unwrap();
    let (mut writer, _) = Store::open_with_tail(folder.path(), &Catalog::default(), TAIL).unwrap();
    let resized = |cpu| node(&"n".repeat(1000), Resources::ZERO.with(ResourceId::CPU, cpu));
    // As an unfinished snapshot leaves.
    writer
        .store()
        .blob_store
        .put(&[((4, 1), encode(&Catalog::default(), &[node("stray", Resources::ZERO)]))])
        .unwrap();
    writer.append(vec![node("first", Resources::ZERO)]);
    for batch in 0..200 {
        writer.append((0..10).map(|step| resized(batch * 10 + step)).collect());
        // Every other snapshot has commits beside it.
        writer
            .snapshotter
            .take_if(|_| batch % 4 == 3)
            .into_iter()
            .for_each(|thread| thread.join().unwrap());
    }
    writer.store().snapshot().unwrap();
    let backup = TempDir::new().unwrap();
    let mut copy = File::create(backup.path().join(STATE_FILE)).unwrap();
    io::copy(&mut writer.store().back_up(|| Ok(None)).unwrap(), &mut copy).unwrap();
    drop(writer);

    let counters = Record::Counters { decisions: Seq(0), apps: 0 };
    let snapshot = [node("first", Resources::ZERO), resized(1979), counters];
    let expected = words(snapshot.into_iter().chain((1980..2000).map(resized)));
    assert_eq!(stored(&folder).unwrap(), expected);
    assert_eq!(stored(&backup).unwrap(), expected);
    let bytes = folder.path().join(STATE_FILE).metadata().unwrap().len();
    assert!(bytes < 1_000_000, "{bytes} bytes are left of 2,000,000");
}

#[test]
fn damage_anywhere_is_refused_or_harmless_and_changes_no_file() {
    let (live, folder) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let (mut writer, _) = Store::open(live.path(), &Catalog::default()).unwrap();
    let records: Vec<_> =
        (0..6).map(|n| node(&format!("{n}").repeat(1500), Resources::ZERO)).collect();
    records.iter().for_each(|record| writer.append(vec![record.clone()]));
    let path = folder.path().join(STATE_FILE);
    fs::copy(live.path().join(MARK_FILE), folder.path().join(MARK_FILE)).unwrap();
    let crashed = fs::read(live.path().join(STATE_FILE)).unwrap();
    drop(writer);
    let closed = fs::read(live.path().join(STATE_FILE)).unwrap();

    let (mut damaged, mut behind) = (0, 0);
    for whole in [crashed, closed] {
        let places = (0..32).chain((32..320).step_by(16)).chain((4100..whole.len()).step_by(4096));
        let flipped = places.map(|place| {
            let mut bytes = whole.clone();
            bytes[place] ^= 1;
            bytes
        });
        let cut = (0..whole.len()).step_by(8192).chain([5, 100, whole.len() - 1]);
        for bytes in flipped.chain(cut.map(|len| whole[..len].to_vec())) {
            fs::write(&path, &bytes).unwrap();
            match stored(&folder) {
                Ok(found) => assert_eq!(found, words(records.clone())),
                Err(Error::Damaged(_)) => damaged += 1,
                Err(Error::Behind { found: 5, committed: 6 }) => behind += 1,
                Err(other) => panic!("{other:?}"),
            }
            assert!(fs::read(&path).unwrap() == bytes);
        }
    }
    assert!(damaged > 0 && behind > 0, "{damaged} and {behind}");
}
