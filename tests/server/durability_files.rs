//! The data directory: what a server refuses to start from, and what it must go on reading.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::durability::{MANAGED, start_again, stop};
use crate::harness::{Account, Server, app, column};

fn file(account: &Account, name: &str) -> PathBuf {
    account.path(Server::DATA_DIR).join(name)
}

pub fn contents(account: &Account) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let paths = fs::read_dir(file(account, "")).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).ok())).collect()
}

#[track_caller]
fn refuses(account: &Account, words: &str) {
    let before = contents(account);
    account.allotter(&format!("serve --listen 127.0.0.1:0 {MANAGED}")).says(1, words);
    assert!(contents(account) == before, "a file has changed");
}

fn is_private(path: PathBuf) -> bool {
    path.metadata().unwrap().permissions().mode() & 0o077 == 0
}

#[test]
fn data_that_cannot_be_trusted_is_refused_and_left_alone() {
    let mut server = Server::for_manager("");
    let (state, mark) = (file(&server, "state.redb"), file(&server, "state.mark"));
    let older = fs::read(&state).unwrap();
    server.submit(app("the-last-app", "default", 1));
    // The server that runs writes its history a moment later, unless it is asked for it first.
    server.get("/v1/usage");
    refuses(&server, "another server is already using it");
    stop(&mut server, Signal::SIGKILL);
    assert!(is_private(state.clone()) && is_private(mark.clone()));

    let whole = fs::read(&state).unwrap();
    let mut flipped = whole.clone();
    for (place, _) in whole.windows(12).enumerate().filter(|(_, bytes)| bytes == b"the-last-app") {
        flipped[place] ^= 1;
    }
    for bytes in [&flipped[..], &older, &whole[..whole.len() / 2], b"", b"some other program's"] {
        fs::write(&state, bytes).unwrap();
        refuses(&server, "state.redb is damaged");
    }
    fs::remove_file(&state).unwrap();
    refuses(&server, "state.redb is missing");
    drop(redb::Database::create(&state).unwrap());
    refuses(&server, "is not Allotter's");

    fs::write(&state, &whole).unwrap();
    let database = redb::Database::open(&state).unwrap();
    let transaction = database.begin_write().unwrap();
    let meta = redb::TableDefinition::<&str, u64>::new("meta");
    transaction.open_table(meta).unwrap().insert("format", 99).unwrap();
    transaction.commit().unwrap();
    drop(database);
    refuses(&server, "format version 99");

    fs::write(&state, &whole).unwrap();
    fs::write(&mark, [7; 16]).unwrap();
    refuses(&server, "state.mark is damaged");
    fs::remove_file(&mark).unwrap();
    start_again(&mut server);
    assert_eq!(server.get("/v1/apps/the-last-app")["state"], "waiting");
}

pub fn start_from(config: &str, files: &[(PathBuf, &str)]) -> Server {
    let account = Account::new();
    account.write("config.toml", config);
    fs::create_dir_all(file(&account, "")).unwrap();
    for (source, name) in files {
        fs::copy(source, file(&account, name)).unwrap();
    }
    Server::start_in(account, MANAGED)
}

#[test]
fn a_backup_of_a_running_server_starts_another() {
    let server = Server::for_manager("");
    server.add_cpus(1);
    server.submit(app("a", "default", 2));
    let apps = server.get("/v1/apps");
    server.allotter("backup copy").success();
    server.submit(app("later", "default", 1));
    server.allotter("backup copy").says(1, "exists already");
    assert!(is_private(server.path("copy")));
    assert_eq!(start_from("", &[(server.path("copy"), "state.redb")]).get("/v1/apps"), apps);
}

#[test]
fn a_data_directory_of_the_first_version_opens() {
    let fixture = PathBuf::from("tests/fixtures/data-1");
    let config = fs::read_to_string(fixture.join("config.toml")).unwrap();
    let server =
        start_from(&config, &["state.redb", "state.mark"].map(|name| (fixture.join(name), name)));
    let apps = server.get("/v1/apps");
    assert_eq!(column(&apps, "name"), json!(["done", "dropped", "train", "next"]));
    assert_eq!(column(&apps, "state"), json!(["failed", "cancelled", "running", "waiting"]));
    assert_eq!(server.get("/v1/apps/done/tasks")["items"][0]["exit_code"], 3);
    assert_eq!(
        server.get("/v1/nodes/n")["requested"],
        json!({"cpu": 4000, "gpu": 1000, "license": 2})
    );

    server.call("DELETE /v1/apps/train", Value::Null);
    server.await_app("next", "running", 1);
    assert_eq!(
        column(&server.get("/v1/decisions?after=6"), "app"),
        json!(["train", "train", "next"])
    );
}
