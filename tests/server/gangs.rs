//! A gang's members start together and know of each other.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Running, Server, UNTIL_GO, column, eventually};

const INTRODUCE: &str = "echo $ALLOTTER_RANK of $ALLOTTER_GANG_SIZE, $ALLOTTER_GANG_MIN needed, \
    on $ALLOTTER_PEERS";

fn members(server: &Server, count: u32, min: u32, script: &str) -> Value {
    json!({"count": count, "min": min, "resources": {"cpu": 1},
        "directory": server.path(""), "command": ["sh", "-c", script]})
}

fn said(server: &Server, task: u32) -> String {
    eventually("a member to speak", || {
        let log = server.allotter(&format!("logs gang --task {task}")).success();
        Some(log.strip_suffix('\n')?.to_owned())
    })
}

#[test]
fn ranks_run_on_through_the_groups_and_every_member_knows_every_node() {
    let server = Server::start();
    let n = server.set_local_cpus(2);
    let groups = [members(&server, 1, 1, INTRODUCE), members(&server, 2, 2, INTRODUCE)];
    server.submit(json!({"name": "gang", "gang": true, "tasks": groups}));
    assert!(server.row("apps", "gang").contains("the gang needs 3 tasks at once"));
    assert_eq!(server.get("/v1/decisions")["latest"], 0);

    server.set_local_cpus(3);
    server.await_app("gang", "state", "finished");
    for rank in 0..3 {
        assert_eq!(said(&server, rank), format!("{rank} of 3, 3 needed, on {n},{n},{n}"));
    }
}

#[test]
fn the_peers_file_takes_in_an_elastic_member_that_starts_later() {
    let server = Server::start();
    let n = server.set_local_cpus(2);
    let script =
        format!("echo $ALLOTTER_PEERS_FILE > file.$ALLOTTER_RANK; {INTRODUCE}; {UNTIL_GO}");
    server
        .submit(json!({"name": "gang", "gang": true, "tasks": [members(&server, 3, 2, &script)]}));
    assert_eq!(said(&server, 0), format!("0 of 3, 2 needed, on {n},{n},"));
    let file = fs::read_to_string(server.path("file.0")).unwrap();
    let peers = || fs::read_to_string(file.trim_end()).unwrap();
    assert_eq!(peers(), format!("0 {n}\n1 {n}\n"));

    server.set_local_cpus(3);
    assert_eq!(said(&server, 2), format!("2 of 3, 2 needed, on {n},{n},{n}"));
    assert_eq!(peers(), format!("0 {n}\n1 {n}\n2 {n}\n"));
}

#[test]
fn a_member_that_fails_has_the_others_stopped_and_the_gang_fails() {
    let server = Server::start();
    server.set_local_cpus(2);
    let groups = [members(&server, 1, 1, "exit 3"), members(&server, 1, 1, "sleep 120")];
    server.submit(json!({"name": "gang", "gang": true, "tasks": groups}));
    let gang = server.await_app("gang", "state", "failed");
    assert_eq!((&gang["running"], &gang["waiting"]), (&json!(0), &json!(0)));
    assert!(server.row("apps", "gang").ends_with("below its minimum when task 0 failed"));
    assert_eq!(column(&server.get("/v1/apps/gang/tasks"), "state"), json!(["failed", "cancelled"]));
    server.allotter("logs gang --follow").success();
}

#[test]
fn a_command_that_a_member_runs_is_no_member() {
    let server = Server::start();
    let mut command = server.script("", "echo ${ALLOTTER_RANK-none}");
    assert_eq!(Running::start(command.env("ALLOTTER_RANK", "3")).finish().success(), "none\n");
}
