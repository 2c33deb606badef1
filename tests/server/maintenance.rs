//! Drains with reasons, maintenance windows, removing nodes, and health checks.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{Account, Running, Server, app, column, eventually, is_alive, with};

fn two_nodes() -> Server {
    let server = Server::for_manager("");
    server.call("POST /v1/nodes", json!([{"name": "n", "count": 2, "resources": {"cpu": 1}}]));
    server
}

fn await_node(server: &Server, name: &str, key: &str, value: Value) -> Value {
    eventually(&format!("{name} to have {key} {value}"), || {
        Some(server.get(&format!("/v1/nodes/{name}"))).filter(|node| node[key] == value)
    })
}

fn write_program(account: &Account, name: &str, script: &str) {
    account.write(name, &format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(account.path(name), fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn windows_and_reasons_are_shown_explain_waits_and_outlast_a_restart() {
    let mut server = two_nodes();
    server.allotter("drain n1 n2 --from 2h --until 3h --reason firmware").says(0, "end in time");
    server.allotter("drain n2 --reason fan").says(0, "n2 takes no more tasks");
    server.submit(with(app("long", "root.default", 1), json!({"time_limit": "5h"})));
    let before = server.get("/v1/nodes");

    server.stop(Signal::SIGKILL);
    server.start_again("--config config.toml --no-local-node");
    assert_eq!(server.get("/v1/nodes"), before);
    let (open, drained) = (server.row("nodes", "n1"), server.row("nodes", "n2"));
    assert!(open.contains(" open ") && open.ends_with("Z: firmware"), "{open}");
    assert!(
        drained.contains(" drained ") && drained.contains("fan; maintenance from"),
        "{drained}"
    );

    let why = server.get("/v1/apps/long/why").to_string();
    for words in
        ["1 due for maintenance", "a time_limit of 1h 5", "for the maintenance of `n1` to end"]
    {
        assert!(why.contains(words), "{why}");
    }
    let window = &before["items"][0]["maintenance"][0];
    assert!(why.contains(&format!("\"expected_start\":{}", window["until"])), "{why}");

    server.allotter("drain n1 --call-off --from 9h").says(1, "no window of these nodes begins");
    server.call("POST /v1/maintenance/call-off", json!({"nodes": ["n1"], "from": window["from"]}));
    server.await_app("long", "state", "running");
    server.allotter("drain n2 --undo").says(0, "firmware");
    server.allotter("drain n2 --call-off").says(0, "n2 takes tasks again");
}

#[test]
fn a_window_closes_its_node_until_it_ends_or_is_undone() {
    let server = two_nodes();
    server.allotter("drain n1 --until 1d").success();
    server.allotter("drain n2 --until 3s").success();
    server.submit(app("job", "root.default", 2));
    await_node(&server, "n2", "running", json!(1));
    assert_eq!(server.get("/v1/nodes/n2")["maintenance"], Value::Null);
    assert!(server.row("nodes", "n1").contains(" maintenance no 0 "));
    assert!(server.allotter("why job").success().contains("1 in maintenance"));
    server.allotter("drain n1 --undo").success();
    await_node(&server, "n1", "running", json!(1));
}

#[test]
fn only_an_admin_extends_a_task_into_a_window() {
    let server = two_nodes();
    let ann = server.holder("ann");
    server.allotter("drain n1 n2 --from 2h --until 3h").success();
    ann.expect(
        200,
        "POST /v1/apps",
        json!([with(app("job", "root.default", 1), json!({"time_limit": "1h"}))]),
    );
    server.await_app("job", "running", 1);
    ann.allotter("update job --time-limit 90m").success();
    ann.allotter("update job --time-limit 4h").says(1, "would run into the maintenance of `n1`");
    server.allotter("update job --time-limit 4h").success();
}

#[test]
fn a_bad_drain_changes_no_node() {
    let server = two_nodes();
    let before = server.get("/v1/nodes");
    server.allotter("drain n1 n3").says(1, "no node is called `n3`");
    server.allotter("drain n1 --from 2h").says(1, "--until: a maintenance window needs an end");
    server.allotter("drain n1 --until 2001-01-01").says(1, "has passed");
    server.allotter(&format!("drain n1 --reason {}", "x".repeat(251))).says(1, "--reason");
    server.refused("POST /v1/drain", r#"{"nodes": []}"#, 422);
    server.refused("POST /v1/drain", r#"{"nodes": ["n1"], "until": -1}"#, 422);
    assert_eq!(server.get("/v1/nodes"), before);

    for hours in 1..=64 {
        server.call("POST /v1/drain", json!({"nodes": ["n2"], "until": format!("{hours}h")}));
    }
    server.allotter("drain n1 n2 --until 99h").says(1, "more than 64 maintenance windows");
    assert_eq!(server.get("/v1/nodes/n1"), before["items"][0]);
}

#[test]
fn a_node_with_tasks_is_removed_only_by_force() {
    let server = two_nodes();
    server.submit(app("job", "root.default", 2));
    server.await_app("job", "running", 2);
    server.allotter("remove-node n1").says(1, "`n1` is running 1 task");
    server.allotter("remove-node --force n1 n3").says(1, "no node is called `n3`");
    server.allotter("remove-node --force n1").says(0, "n1 is removed");
    assert_eq!(column(&server.get("/v1/nodes"), "name"), json!(["n2"]));
    server.await_app("job", "waiting", 1);
}

#[test]
fn a_failing_health_check_drains_its_node_and_undoes_only_its_own_drain() {
    let server = Server::for_manager("server.node_timeout = '10s'");
    write_program(
        &server,
        "check",
        "[ -e ill ] || exit 0; echo \"$ALLOTTER_NODE$ALLOTTER_TOKEN\"; cat ill >&2; exit 3",
    );
    server.write("ill", "disk\x1b[2J full\n");
    server.submit_script("job", 1, "true");
    let options = "--data-dir a --health-check check --health-interval 100ms";
    let agent = Running::start(&mut server.agent_command(&server.url, "a", options));
    agent.await_text("stderr", "this machine is the node");

    let node = server.get("/v1/nodes/a");
    assert_eq!(
        (&node["drained"], &node["failed_check"]),
        (&json!(true), &json!("a; disk\x1b[2J full"))
    );
    assert!(server.row("nodes", "a").ends_with("health check: a; disk\\u{1b}[2J full"));
    server.allotter("drain a --undo").says(0, "takes no more tasks");
    server.allotter("drain a --reason fan").success();

    fs::remove_file(server.path("ill")).unwrap();
    let node = await_node(&server, "a", "failed_check", Value::Null);
    assert_eq!((&node["drained"], &node["drain_reason"]), (&json!(true), &json!("fan")));
    assert_eq!(server.get("/v1/apps/job")["state"], "waiting");
    server.allotter("drain a --undo").success();
    server.await_app("job", "state", "finished");
}

#[test]
fn a_health_check_that_hangs_is_killed_and_drains_the_servers_own_node() {
    let account = Account::new();
    account.allotter("serve --health-check missing").says(1, "--health-check: cannot run missing");
    write_program(&account, "check", "sleep 120 & echo $! > child; echo stuck; wait");
    let server = Server::start_in(account, "--health-check check --health-timeout 2s");
    let node = &server.get("/v1/nodes")["items"][0];
    assert_eq!(node["failed_check"], "it took longer than 2s: stuck");
    let child = server.process_in("child");
    eventually("the check's child to be killed", || (!is_alive(child)).then_some(()));
}
