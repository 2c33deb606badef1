//! The history over a real store and scheduler, in virtual time.

mod crashes;
mod rig;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use allotter_actors::Engine;
use allotter_actors::model::*;
use allotter_actors::recovery::Record;
use rusqlite::Connection;
use tempfile::TempDir;

use self::rig::*;
use super::{Error, Feed, Follower, HISTORY_FILE, Hours, Reader, Sampled, backup};
use crate::store::{STATE_FILE, json, timed_records_of};
use crate::wire::By;

/// The cpu-hours of the only user, over all time.
fn cpu_hours(reader: &Reader) -> Hours {
    let report = reader.usage(By::User, Time::ZERO..Time::NEVER).unwrap();
    let all = report.into_values().flatten();
    all.into_iter().find(|(name, _)| &**name == "cpu").map(|(_, hours)| hours).unwrap_or_default()
}

fn causes(reader: &Reader) -> Vec<String> {
    select(reader, "SELECT format('%s %g %s', app, hours, cause) FROM run_details ORDER BY id")
}

fn finish(name: &str) -> Command {
    end(name, 0, Outcome::Finished, None)
}

fn remove_history(rig: &mut Rig) {
    rig.stop();
    fs::remove_file(rig.folder.path().join(HISTORY_FILE)).unwrap();
}

#[test]
fn requests_cancellations_and_nodes_are_kept_with_their_times() {
    let mut rig = Rig::new();
    rig.execute(node("n", cpus(8)));
    let constraints =
        Constraints { require: Some(Selector::Has("ssd".into())), ..Default::default() };
    let picky = TaskGroup {
        constraints: Some(Arc::new(constraints.clone())),
        ..TaskGroup::new(2, cpus(1))
    };
    let request = AppRequest {
        open: true,
        priority: 3,
        time_limit: Some(HOUR),
        ..app("x", "u", "A", vec![picky])
    };
    let group = TaskGroup::new(1, cpus(2).with(rig.settings.catalog.id("seat").unwrap(), 1));
    for command in [
        Command::Submit(vec![request]),
        Command::AddTasks(vec![TaskRequest { app: "x".into(), first: None, group }]),
        Command::DrainNode { node: "n".into(), drained: true },
        Command::Cancel { app: "x".into(), managed: ManagedTasks::ReleaseNow },
        Command::RemoveNode("n".into()),
    ] {
        rig.pass(HOUR);
        rig.execute(command);
    }
    // The times come from the store, and not from when the history hears of them.
    rig.pass(DAY);
    rig.restart();
    let reader = rig.reader();
    let hour = |column| format!("{column} / 3600000000000 % 24");
    let (submitted, cancelled) = (hour("submitted_at"), hour("cancelled_at"));
    let query = format!(
        "SELECT concat_ws(' ', queue, priority, open, {}, {submitted}, {cancelled}, outcome) FROM apps",
        hour("time_limit")
    );
    assert_eq!(select(&reader, &query), ["root.a 3 1 1 1 4 cancelled"]);
    let query = format!(
        "SELECT concat_ws(' ', first_task, count, cpu, other, {}) FROM task_groups",
        hour("added_at")
    );
    assert_eq!(select(&reader, &query), ["0 2 1000", "2 1 2000 {\"seat\":1} 2"]);
    let query =
        format!("SELECT concat_ws(' ', {}, removed, cpu, drained) FROM node_changes", hour("at"));
    assert_eq!(select(&reader, &query), ["0 0 8000 0", "3 0 8000 1", "5 1"]);
    let stored = select(&reader, "SELECT constraints FROM task_groups WHERE first_task = 0");
    assert_eq!(json::read_constraints(&stored[0]).unwrap(), constraints);
    for name in [HISTORY_FILE.into(), format!("{HISTORY_FILE}-wal")] {
        let mode = rig.folder.path().join(name).metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600);
    }
}

#[test]
fn use_is_the_mean_of_the_samples_and_outlasts_a_crash() {
    let mut rig = Rig::with_a_task();
    let sample = |rig: &mut Rig, cpu| {
        rig.pass(HOUR);
        rig.samples.add([(Seq(1), Sampled::new(Usage { cpu, memory: 0 }, HOUR, HOUR))]);
    };
    sample(&mut rig, 500);
    assert_eq!(cpu_hours(&rig.reader()), Hours { held: 2.0, lost: 0.0, measured: 2.0, used: 0.5 });
    rig.restart();
    sample(&mut rig, 1500);
    rig.execute(end("x", 0, Outcome::Finished, Some(Usage { cpu: 2000, memory: 0 })));
    assert_eq!(cpu_hours(&rig.reader()), Hours { held: 4.0, lost: 0.0, measured: 4.0, used: 2.0 });

    // With no sample a run counts at its peak, and with neither it is not measured.
    for (name, peak) in [("y", Some(Usage { cpu: 250, memory: 0 })), ("z", None)] {
        rig.submit(name, 1);
        rig.pass(HOUR);
        rig.execute(end(name, 0, Outcome::Finished, peak));
    }
    assert_eq!(cpu_hours(&rig.reader()), Hours { held: 6.0, lost: 0.0, measured: 5.0, used: 2.25 });
}

#[test]
fn a_write_that_fails_is_made_up_for() {
    let mut rig = Rig::with_a_task();
    rig.reader();
    let other = Connection::open(rig.folder.path().join(HISTORY_FILE)).unwrap();
    let refuse =
        "CREATE TRIGGER full BEFORE INSERT ON progress BEGIN SELECT raise(FAIL, 'full'); END";
    other.execute_batch(refuse).unwrap();
    for (ending, next) in [("x", "y"), ("y", "z")] {
        rig.pass(HOUR);
        rig.execute(finish(ending));
        rig.submit(next, 2);
        let now = rig.now;
        assert!(rig.follower().catch_up(now).is_err());
        rig.store().snapshot_leaving(0).unwrap();
    }
    other.execute_batch("DROP TRIGGER full").unwrap();
    let reader = rig.reader();
    assert_eq!(causes(&reader), ["x 1 finished", "y 1 finished", "z 0 "]);
    assert_eq!(cpu_hours(&reader).held, 4.0);
}

#[test]
fn a_damaged_or_newer_file_is_left_alone_while_the_store_keeps_what_it_lacks() {
    let mut rig = Rig::with_a_task();
    rig.reader();
    rig.stop();
    let path = rig.folder.path().join(HISTORY_FILE);
    let good = fs::read(&path).unwrap();
    let newer = [&good[..63], &[9], &good[64..]].concat();
    for (bytes, words) in [
        (&newer[..], "schema version 9"),
        (&good[..good.len() / 2], "is damaged"),
        (b"text that is no database at all", "is damaged"),
    ] {
        fs::write(&path, bytes).unwrap();
        rig.restart();
        rig.pass(HOUR);
        rig.execute(finish("x"));
        let now = rig.now;
        let error = rig.follower().catch_up(now).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
        rig.store().snapshot_leaving(0).unwrap();
        rig.stop();
        assert!(fs::read(&path).unwrap() == bytes);
    }
    fs::write(&path, good).unwrap();
    rig.restart();
    assert_eq!(causes(&rig.reader()), ["x 1 finished"]);
}

#[test]
fn a_missing_file_is_made_anew_from_what_the_store_has() {
    let mut rig = Rig::with_a_task();
    for name in ["a", "b", "c", "d"] {
        rig.submit(name, 1);
        rig.pass(HOUR);
        rig.execute(finish(name));
    }
    rig.reader();
    remove_history(&mut rig);
    rig.restart();
    let reader = rig.reader();
    assert_eq!((cpu_hours(&reader).held, reader.begins_at()), (12.0, start()));
    drop(reader);

    // The snapshot lacks the app that has been forgotten.
    rig.store().snapshot_leaving(0).unwrap();
    remove_history(&mut rig);
    rig.restart();
    let reader = rig.reader();
    assert_eq!((cpu_hours(&reader).held, reader.begins_at()), (11.0, rig.now));
}

#[test]
fn an_earlier_copy_of_the_file_goes_on_and_says_from_when_it_is_complete() {
    let mut rig = Rig::with_a_task();
    rig.reader();
    rig.stop();
    let path = rig.folder.path().join(HISTORY_FILE);
    let earlier = fs::read(&path).unwrap();
    rig.restart();
    for name in ["a", "b", "c", "d"] {
        rig.submit(name, 1);
        rig.pass(HOUR);
        rig.execute(finish(name));
    }
    rig.reader();
    rig.store().snapshot_leaving(0).unwrap();
    rig.stop();
    fs::write(&path, earlier).unwrap();
    rig.restart();
    let reader = rig.reader();
    assert_eq!((cpu_hours(&reader).held, reader.begins_at()), (11.0, rig.now));
}

#[test]
fn an_older_state_under_the_same_history_counts_no_time_twice() {
    let mut rig = Rig::with_a_task();
    rig.submit("early", 1);
    rig.pass(HOUR);
    rig.execute(finish("early"));
    rig.stop();
    let state = rig.folder.path().join(STATE_FILE);
    let older = fs::read(&state).unwrap();
    rig.restart();
    rig.submit("lost", 1);
    rig.pass(HOUR);
    rig.execute(finish("lost"));
    rig.reader();
    rig.stop();
    fs::write(&state, older).unwrap();
    fs::remove_file(rig.folder.path().join("state.mark")).unwrap();
    // The log passes the history's last batch before the history looks at it again.
    rig.restart();
    for name in ["m", "o", "p", "q"] {
        rig.execute(node(name, Resources::ZERO));
    }
    rig.restart();
    rig.reader();
    rig.restart();
    rig.pass(HOUR);
    rig.execute(finish("x"));
    let reader = rig.reader();
    assert_eq!(
        causes(&reader),
        ["x 2 unknown", "early 1 finished", "lost 1 finished", "x 1 finished"]
    );
    assert_eq!(cpu_hours(&reader).held, 8.0);
}

#[test]
fn a_backup_brings_the_history_and_what_it_had_yet_to_take() {
    let mut rig = Rig::with_a_task();
    for name in ["a", "b", "c", "d", "e"] {
        rig.reader();
        rig.store().snapshot_leaving(0).unwrap();
        rig.submit(name, 1);
        rig.pass(HOUR);
        rig.execute(finish(name));
    }
    let store = rig.store();
    let mut copy = store.back_up(|| backup::copy(&store).map_err(io::Error::other)).unwrap();
    drop(store);
    rig.stop();
    // A history that is there already is kept under another name.
    rig.folder = TempDir::new().unwrap();
    fs::write(rig.folder.path().join(HISTORY_FILE), "another").unwrap();
    io::copy(&mut copy, &mut File::create(rig.folder.path().join(STATE_FILE)).unwrap()).unwrap();
    rig.restart();
    assert_eq!(cpu_hours(&rig.reader()).held, 15.0);
    rig.pass(HOUR);
    rig.execute(finish("x"));
    rig.reader();
    rig.restart();
    assert!(!rig.store().brings_history());
    assert_eq!(cpu_hours(&rig.reader()).held, 17.0);
    let aside = glob::glob(&format!("{}/history-before-*", rig.folder.path().display())).unwrap();
    assert_eq!(
        aside.map(|path| fs::read_to_string(path.unwrap()).unwrap()).collect::<Vec<_>>(),
        ["another"]
    );
}

#[test]
fn what_has_ended_goes_after_the_retention_a_day_at_a_time() {
    let mut rig = Rig::with_a_task();
    rig.execute(node("gone", cpus(0)));
    rig.execute(Command::RemoveNode("gone".into()));
    rig.execute(Command::ResizeNode {
        node: "n".into(),
        capacity: cpus(9).with(ResourceId::SLOTS, UNLIMITED),
    });
    for name in ["a", "b", "c"] {
        rig.submit(name, 1);
        rig.pass(HOUR);
        rig.execute(finish(name));
        rig.pass(DAY);
    }
    rig.reader();
    for left in ["x b c", "x c", "x c"] {
        let now = rig.now;
        rig.follower().expire(now, DAY).unwrap();
        let reader = rig.reader();
        for table in ["run_details", "(SELECT name AS app FROM task_groups JOIN apps ON id = app)"]
        {
            assert_eq!(select(&reader, &format!("SELECT app FROM {table}")).join(" "), left);
        }
    }
    let reader = rig.reader();
    assert_eq!((cpu_hours(&reader).held, reader.begins_at()), (151.0, start() + 2 * DAY));
    assert_eq!(select(&reader, "SELECT concat_ws(' ', name, cpu) FROM node_changes"), ["n 9000"]);
}

#[test]
fn a_timeline_has_the_hours_of_each_step_from_the_runs_and_then_from_the_daily_sums() {
    let mut rig = Rig::with_a_task();
    rig.submit("short", 1);
    rig.pass(HOUR);
    rig.execute(finish("short"));
    rig.pass(HOUR);
    let minutes = |reader: &Reader| {
        let mut timeline = reader.timeline(By::User, "cpu", start(), |_, _, _| true).unwrap();
        let line = timeline.lines.pop().unwrap();
        assert_eq!(line.total, cpu_hours(reader));
        line.steps.iter().map(|hours| (hours * 60.0).round()).collect::<Vec<_>>()
    };
    assert_eq!(minutes(&rig.reader()), [[15.0; 12], [10.0; 12]].concat());
    rig.pass(3 * DAY);
    let reader = rig.reader();
    assert_eq!(minutes(&reader), [49.0, 48.0, 48.0, 4.0].map(|hours| hours * 60.0));
    let others = reader.timeline(By::Queue, "cpu", start(), |_, _, user| user != "u").unwrap();
    assert!(others.lines.is_empty());
}

/// Plays a scheduler for pods that adopts one at `from`, and last writes its history an hour later.
fn adopt_for_an_hour(folder: &TempDir, from: Time) -> Reader {
    let (settings, feed) = (settings(), Arc::<Feed>::default());
    let mut follower =
        Follower::of_feed(folder.path(), feed.clone(), move || settings.catalog.clone(), from);
    let mut engine = Engine::new(settings.scheduler);
    engine.advance(from);
    let (group, since) = (TaskGroup::new(1, cpus(2)), start());
    let pod =
        ExternalTaskRequest { app: "x".into(), node: "n".into(), group, since, gang_group: None };
    let open = AppRequest { open: true, ..app("x", "u", "a", Vec::new()) };
    for command in [node("n", cpus(8)), Command::Submit(vec![open]), Command::Adopt(Box::new(pod))]
    {
        engine.execute(command).unwrap();
        engine.settle();
        feed.push(timed_records_of(&engine.take_events(), from));
    }
    for now in [from, from + HOUR] {
        follower.catch_up(now).unwrap();
    }
    Reader::open(folder.path(), from + HOUR).unwrap()
}

#[test]
fn a_pod_that_is_adopted_again_after_a_crash_is_not_counted_twice() {
    let folder = TempDir::new().unwrap();
    assert_eq!(cpu_hours(&adopt_for_an_hour(&folder, start())).held, 2.0);
    assert_eq!(cpu_hours(&adopt_for_an_hour(&folder, start() + 2 * HOUR)).held, 4.0);
    // This server's clock is behind that of the last.
    let reader = adopt_for_an_hour(&folder, start() + 5 * HOUR / 2);
    assert_eq!(cpu_hours(&reader).held, 5.0);
    assert_eq!(causes(&reader), ["x 1 unknown", "x 1 unknown", "x 0 "]);
    assert_eq!(select(&reader, "SELECT group_concat(removed, '') FROM node_changes"), ["01010"]);
}

#[test]
fn a_feed_that_nobody_takes_from_gives_up_and_says_so() {
    let (folder, feed) = (TempDir::new().unwrap(), Arc::<Feed>::default());
    let mut follower = Follower::of_feed(folder.path(), feed.clone(), Default::default, start());
    (0..102).for_each(|_| feed.push(vec![Record::Forgotten(AppId(0)); 10_000]));
    assert!(matches!(follower.catch_up(start()), Err(Error::Overflow)));
}
