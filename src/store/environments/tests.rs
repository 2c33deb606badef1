//! When environments go, and what is left of them in the files.

use std::fs::{self, File};

use allotter_actors::model::*;
use tempfile::TempDir;

use super::*;
use crate::spec::Catalog;
use crate::store::mark::MARK_FILE;
use crate::store::{Error, STATE_FILE, Store, Writer};

const MINUTE: Duration = Duration::from_secs(60);

/// Long enough to take several blocks, with the secret whole in the first.
fn group(secret: &str) -> TaskGroup {
    let variables = [("KEY".into(), secret.into()), ("PADDING".into(), "x".repeat(2000))];
    let environment = spec::environment(variables.into());
    let launch = Launch { command: vec!["true".into()], environment, ..Launch::default() };
    TaskGroup { launch: Some(Arc::new(launch)), ..TaskGroup::new(1, Resources::ZERO) }
}

fn app(id: u64, secret: &str) -> Record {
    let owner = Arc::new(Identity { user: "ann".into(), groups: Vec::new() });
    let request = AppRequest::new(format!("app-{id}").into(), owner, vec![group(secret)]);
    let (queue, queue_id) = (QueuePath::default_leaf(), QueueId::ROOT);
    Record::App(Arc::new(App {
        id: AppId(id),
        number: id + 1,
        request,
        queue,
        queue_id,
        submitted_at: Time::ZERO,
    }))
}

fn ended(id: u64, outcome: AppOutcome, ago: Duration) -> Record {
    let at = Time::ZERO + (Time::wall_clock().since(Time::ZERO) - ago);
    Record::Ended { app: AppId(id), at, outcome }
}

fn finished(id: u64) -> Record {
    ended(id, AppOutcome::Finished, Duration::ZERO)
}

/// With the first commit, as a server makes it.
fn open(folder: &Path) -> (Writer, Vec<Record>) {
    let (mut writer, history) = Store::open(folder, &Catalog::default()).unwrap();
    writer.append(vec![Record::Counters { decisions: Seq(0), apps: 0 }]);
    (writer, history.concat())
}

/// Those that the records still lead to.
fn secrets(records: &[Record]) -> Vec<String> {
    let variables = records.iter().flat_map(environments_of).filter_map(|(_, e)| e.variables());
    variables.map(|variables| variables["KEY"].clone()).collect()
}

fn files_with(folder: &Path, secret: &str) -> Vec<String> {
    let files = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let has_it = |file: &fs::DirEntry| {
        String::from_utf8_lossy(&fs::read(file.path()).unwrap_or_default()).contains(secret)
    };
    files.filter(has_it).map(|file| file.file_name().into_string().unwrap()).collect()
}

fn restored(writer: &Writer) -> TempDir {
    let folder = TempDir::new().unwrap();
    let mut copy = File::create(folder.path().join(STATE_FILE)).unwrap();
    io::copy(&mut writer.store().back_up(|| Ok(None)).unwrap(), &mut copy).unwrap();
    folder
}

#[test]
fn an_environment_goes_with_the_last_app_that_has_it() {
    let folder = TempDir::new().unwrap();
    let (mut writer, _) = open(folder.path());
    let added = Record::Tasks { app: AppId(0), at: Time::ZERO, group: Box::new(group("added")) };
    let records = vec![app(0, "shared"), added, app(1, "shared"), app(2, "forgotten")];
    writer.append(records.clone());
    assert_eq!(files_with(folder.path(), "added"), [ENVIRONMENTS_FILE]);

    writer.append(vec![finished(0), ended(2, AppOutcome::Failed, MINUTE)]);
    assert_eq!(secrets(&records), ["shared", "shared", "forgotten"]);
    assert_eq!(files_with(folder.path(), "added"), [""; 0]);
    assert_eq!(files_with(folder.path(), "shared"), [ENVIRONMENTS_FILE]);

    writer.append(vec![finished(1), Record::Forgotten(AppId(2))]);
    assert_eq!(secrets(&records), [""; 0]);
    assert!(fs::read(folder.path().join(ENVIRONMENTS_FILE)).unwrap().iter().all(|&byte| byte == 0));
}

#[test]
fn an_app_that_did_not_finish_keeps_its_environment_for_a_day_whatever_the_restarts() {
    let folder = TempDir::new().unwrap();
    let (mut writer, _) = open(folder.path());
    writer.append(vec![app(0, "overdue"), app(1, "failed"), app(2, "cancelled"), app(3, "live")]);
    writer.append(vec![
        ended(0, AppOutcome::Failed, KEPT_AFTER_FAILURE + MINUTE),
        ended(1, AppOutcome::Failed, KEPT_AFTER_FAILURE - 10 * MINUTE),
        ended(2, AppOutcome::Cancelled, MINUTE),
    ]);
    drop(writer);

    let (writer, records) = open(folder.path());
    assert_eq!(secrets(&records), ["failed", "cancelled", "live"]);
    assert_eq!(files_with(folder.path(), "overdue"), [""; 0]);
    for (later, gone, left) in [
        (11 * MINUTE, "failed", &["cancelled", "live"][..]),
        (KEPT_AFTER_FAILURE, "cancelled", &["live"]),
    ] {
        assert_eq!(files_with(restored(&writer).path(), gone), [STATE_FILE]);
        writer.store().erase_expired_environments(Time::wall_clock() + later).unwrap();
        assert_eq!(secrets(&records), left);
        assert_eq!(files_with(folder.path(), gone), [""; 0]);
        assert_eq!(files_with(restored(&writer).path(), gone), [""; 0]);
    }
}

#[test]
fn the_environments_of_a_restored_backup_can_be_erased_too() {
    let first = TempDir::new().unwrap();
    let (mut writer, _) = open(first.path());
    writer.append(vec![app(0, "secret")]);
    let folder = restored(&writer);
    assert_eq!(secrets(&open(folder.path()).1), ["secret"]);

    let (mut writer, records) = open(folder.path());
    assert_eq!(secrets(&records), ["secret"]);
    writer.append(vec![finished(0)]);
    assert_eq!(files_with(folder.path(), "secret"), [""; 0]);
}

#[test]
fn freed_blocks_are_used_again_and_snapshots_lose_no_environment() {
    let folder = TempDir::new().unwrap();
    let (mut writer, _) = Store::open_with_tail(folder.path(), &Catalog::default(), 0).unwrap();
    // Of different sizes, so that their blocks come to be scattered.
    let secret = |id: u64| format!("{id}-").repeat(1 + id as usize % 7 * 100);
    for id in 0..100 {
        writer.append(vec![app(id, &secret(id))]);
        writer.append(id.checked_sub(3).map(finished).into_iter().collect());
    }
    writer.snapshotter.take().unwrap().join().unwrap();
    writer.store().snapshot().unwrap();
    drop(writer);
    assert_eq!(secrets(&open(folder.path()).1), [97, 98, 99].map(secret));
    let bytes = folder.path().join(ENVIRONMENTS_FILE).metadata().unwrap().len();
    assert!(bytes < 20_000, "{bytes} bytes for four at a time");
}

#[test]
fn an_environment_whose_app_was_never_committed_is_erased_at_the_next_start() {
    let folder = TempDir::new().unwrap();
    let (writer, _) = open(folder.path());
    writer.store().environments.lock().take_over(&[app(0, "orphan")]);
    writer.store().environments.lock().save().unwrap();
    drop(writer);
    assert_eq!(files_with(folder.path(), "orphan"), [ENVIRONMENTS_FILE]);
    open(folder.path());
    assert_eq!(files_with(folder.path(), "orphan"), [""; 0]);
}

#[test]
fn a_live_apps_damaged_environment_is_never_used() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join(ENVIRONMENTS_FILE);
    open(folder.path()).0.append(vec![app(0, "secret")]);
    let whole = fs::read(&path).unwrap();
    let mut flipped = whole.clone();
    flipped[600] ^= 1;
    for bytes in [&flipped[..], &whole[..700], &[]] {
        fs::write(&path, bytes).unwrap();
        let refusal = Store::open(folder.path(), &Catalog::default());
        assert!(matches!(refusal, Err(Error::EnvironmentsLost { count: 1, .. })), "{refusal:?}");
        assert_eq!(fs::read(&path).unwrap(), bytes);
    }
    fs::remove_file(folder.path().join(MARK_FILE)).unwrap();
    assert_eq!(open(folder.path()).0.store().apps_without_environment(), ["app-0".into()]);
}

#[test]
fn the_first_versions_environments_move_out_of_the_state_file_and_expire() {
    let unpacked = TempDir::new().unwrap();
    let mut tar = std::process::Command::new("tar");
    tar.args(["-xzf", "tests/fixtures/data-1-commands.tar.gz", "-C"]).arg(unpacked.path());
    assert!(tar.status().unwrap().success());
    let folder = unpacked.path().join("data");
    assert_eq!(files_with(&folder, "secret-of-finished"), [STATE_FILE]);
    drop(open(&folder));

    let (writer, records) = open(&folder);
    writer.store().erase_expired_environments(Time::NEVER).unwrap();
    assert_eq!(secrets(&records), ["secret-of-running", "secret-of-waiting"]);
    for app in ["finished", "gang", "failed", "cancelled"] {
        assert_eq!(files_with(&folder, &format!("secret-of-{app}")), [""; 0]);
    }
    assert_eq!(files_with(&folder, "secret-of-"), [ENVIRONMENTS_FILE]);
}
