//! The data directory and the backup that version 0.1.0 wrote, in `tests/fixtures`, open whole.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::durability::MANAGED;
use crate::environments::files_with;
use crate::harness::{Account, Running, Server, column};

/// `prepare` is a script that makes the directory `$1` from the unpacked files.
fn start_from(prepare: &str) -> Server {
    let account = Account::new();
    let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/data-1-commands.tar.gz");
    let script = format!("tar --no-same-owner -xzf \"$0\" && mkdir -p .local/state && {prepare}");
    let mut command = account.program("sh");
    Running::start(command.args(["-c", &script, archive, Server::DATA_DIR])).finish().success();
    Server::start_in(account, MANAGED)
}

#[track_caller]
fn check_state(server: &Server) {
    let apps = server.get("/v1/apps");
    assert_eq!(column(&apps, "id"), json!([1, 2, 3, 4, 5, 6, 7, 8]));
    let apps = apps["items"].as_array().unwrap().iter();
    let row = |app: &Value| json!([app["name"], app["user"], app["state"], app["running"]]);
    let expected = json!([
        ["finished", "root", "finished", 0],
        ["failed", "root", "failed", 0],
        ["gang", "root", "finished", 0],
        ["running", "root", "running", 2],
        ["waiting", "root", "waiting", 0],
        ["cancelled", "root", "cancelled", 0],
        ["running-gang", "ann", "running", 3],
        ["waiting-gang", "ann", "waiting", 0],
    ]);
    assert_eq!(apps.map(row).collect::<Value>(), expected);
    assert_eq!(server.get("/v1/apps/failed/tasks")["items"][0]["exit_code"], 3);
    assert_eq!(server.get("/v1/apps/waiting")["tasks"][0]["command"][2], "echo $KEY");
    let nodes = server.get("/v1/nodes");
    assert_eq!(column(&nodes, "name"), json!(["worker", "managed"]));
    assert_eq!(column(&column(&nodes, "requested"), "cpu"), json!([2000, 3000]));

    let status = |file| {
        let bearer = format!("Bearer {}", fs::read_to_string(server.path(file)).unwrap().trim());
        server.send("GET /v1/apps", &[("Authorization", &bearer)], b"").status().as_u16()
    };
    assert_eq!(["ann.token", "worker.token", "revoked.token"].map(status), [200, 403, 401]);

    let usage = server.get("/v1/usage?by=app");
    assert_eq!(
        column(&usage, "app"),
        json!(["failed", "finished", "gang", "running", "running-gang"])
    );

    let data = server.path(Server::DATA_DIR);
    assert_eq!(files_with(&data, "secret-of-finished"), [""; 0]);
    assert_eq!(files_with(&data, "secret-of-waiting"), ["environments"]);
}

/// At the first start, which rewrites the state file, and at the next. Then the work goes on.
fn check_whole(server: &mut Server) {
    check_state(server);
    server.stop(Signal::SIGKILL);
    server.start_again(MANAGED);
    check_state(server);
    server.call("DELETE /v1/apps/running-gang", Value::Null);
    server.await_app("waiting-gang", "running", 2);
    server.call("POST /v1/audit", Value::Null);
}

#[test]
fn a_data_directory_of_the_first_release_opens_whole() {
    let mut server = start_from("mv data \"$1\"");
    check_whole(&mut server);
    let logs = server.allotter("logs finished");
    assert_eq!((logs.stdout.as_str(), logs.stderr.as_str()), ("out\n", "err\n"));
    assert_eq!(server.allotter("logs failed").stdout, "broken\n");
    assert!(server.allotter("logs gang").stdout.contains("member 1"));
    assert!(server.allotter("logs running").stdout.contains("started"));
}

#[test]
fn a_backup_of_the_first_release_opens_whole() {
    let restore = "mkdir \"$1\" && mv backup.redb \"$1/state.redb\" && mv data/*token* \"$1\"";
    check_whole(&mut start_from(restore));
}
