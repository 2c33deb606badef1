//! `allotter usage`, and the history that it comes from.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::durability::{MANAGED, limit_files};
use crate::environments::files_with;
use crate::harness::*;

fn usage(server: &Server, options: &str) -> Value {
    serde_json::from_str(&server.allotter(&format!("usage -o json {options}")).success()).unwrap()
}

fn run_to_its_end(server: &Server, name: &str) {
    server.submit(app(name, "default", 2));
    server.await_app(name, "running", 2);
    server.call("POST /v1/reports", json!([{"app": name, "task": 0}, {"app": name, "task": 1}]));
}

/// As an operator would, while the server runs.
fn count(server: &Server, table: &str) -> i64 {
    let path = server.path(Server::DATA_DIR).join("history.sqlite");
    let query = format!("SELECT count(*) FROM {table}");
    rusqlite::Connection::open(path).unwrap().query_one(&query, [], |row| row.get(0)).unwrap()
}

#[test]
fn over_kills_usage_equals_the_sum_over_the_decisions_and_outlives_the_apps() {
    let mut server = Server::for_manager("scheduler.ended_apps_kept = 1");
    server.add_cpus(4);
    server.submit(app("long", "default", 1));
    for round in 0..6 {
        run_to_its_end(&server, &format!("short{round}"));
        // The history is up to date at some kills, and behind at the others.
        if round % 3 == 1 {
            usage(&server, "");
        }
        server.stop(Signal::SIGKILL);
        server.start_again(MANAGED);
    }
    server.refused("GET /v1/apps/short0", "", 404);
    let report = server.get("/v1/usage?by=user");
    let (now, decisions) = (report["to"].as_f64().unwrap(), server.get("/v1/decisions"));
    let seconds = |decision: &Value| match decision["kind"].as_str().unwrap() {
        "placed" => now - decision["at"].as_f64().unwrap(),
        _ => decision["at"].as_f64().unwrap() - now,
    };
    let expected: f64 = decisions["items"].as_array().unwrap().iter().map(seconds).sum();
    let reported = report["items"][0]["hours"]["cpu"].as_f64().unwrap() * 3600.0;
    assert!((reported - expected).abs() < 1e-4, "{reported} is not {expected}");
    assert_eq!([count(&server, "runs"), count(&server, "apps")], [13, 7]);
}

#[test]
fn a_report_is_a_table_json_or_csv_of_the_range_that_is_asked_for() {
    let server = Server::for_manager("");
    server.add_cpus(2);
    run_to_its_end(&server, "007");
    let rows = usage(&server, "--by app --from yesterday --to tomorrow");
    assert_eq!((&rows[0]["app"], &rows[0]["queue"]), (&json!("007"), &json!("root.default")));
    let hours = rows[0]["hours"]["cpu"].as_f64().unwrap();
    assert!(hours > 0.0 && rows[0]["used"] == json!({}), "{rows}");
    assert!(server.row("usage", "root.default").starts_with("root.default cpu 0"));

    let csv = server.allotter("usage --by app -o csv").success();
    let [header, row] = csv.lines().collect::<Vec<_>>()[..] else { panic!("{csv}") };
    assert!(header.starts_with("app,user,queue,partition,cpu_hours,cpu_lost,"), "{header}");
    let cells: Vec<_> = row.split(',').collect();
    assert!(
        cells[0] == "'007" && (cells[4].parse::<f64>().unwrap() / hours - 1.0).abs() < 1e-9,
        "{row}"
    );

    assert_eq!(usage(&server, "--to 2020-01"), json!([]));
    server.allotter("usage --from 2020").says(0, "the history is complete only from");
    server.allotter("usage --from 01/02/2027").says(1, "write 2027-01-02 or 2027-02-01");
    assert_eq!(server.refused("GET /v1/usage?from=today&to=2020", "", 400)["field"], "to");
    server.refused("GET /v1/usage?by=node", "", 400);
}

#[test]
fn use_is_set_against_what_was_held_and_counted_in_the_metrics() {
    let server = Server::for_manager("");
    server.add_cpus(2);
    server.submit(app("a", "default", 2));
    server.await_app("a", "running", 2);
    let used = json!({"cpu": "250m", "memory": 0});
    let sample = json!({"node": "n", "used": used, "tasks": [{"placement": 1, "used": used}]});
    server.call("POST /v1/usage", json!([sample]));
    let row = &usage(&server, "")[0];
    let [held, measured, used] =
        ["hours", "measured", "used"].map(|key| row[key]["cpu"].as_f64().unwrap());
    assert!((held / measured - 2.0).abs() < 1e-6 && (measured / used - 4.0).abs() < 1e-6, "{row}");

    let labels = r#"{partition="default",queue="root.default",resource="cpu"}"#;
    let counter =
        || server.metric(&format!("allotter_queue_resource_seconds_total{labels}")).unwrap();
    let running = counter();
    server.call("DELETE /v1/apps/a", Value::Null);
    assert!(0.0 < running && running < counter() && counter() == counter());
}

#[test]
fn users_may_read_usage_and_agents_may_not() {
    let server = Server::for_manager("");
    let status = |holder| {
        let token = server.allotter(&format!("token create {holder}")).success();
        let bearer = format!("Bearer {}", token.trim());
        server.send("GET /v1/usage", &[("Authorization", &bearer)], b"").status().as_u16()
    };
    assert_eq!(["ann", "--agent n"].map(status), [200, 403]);
    assert_eq!(server.send("GET /v1/usage", &[], b"").status(), 401);
}

#[test]
fn a_backup_brings_the_history_back_without_commands_or_environments() {
    let mut server = Server::with_config("scheduler.ended_apps_kept = 1");
    for name in ["a", "b", "c"] {
        let mut run = server.script(&format!("--name {name}"), "true the-command");
        Running::start(run.env("KEY", "the-secret")).finish().success();
    }
    let before = usage(&server, "--by app");
    assert!(before[0]["used"]["memory"].as_f64().unwrap() > 0.0, "{before}");
    server.allotter("backup copy").success();
    server.stop(Signal::SIGKILL);
    let data = server.path(Server::DATA_DIR);
    fs::rename(&data, server.path("old")).unwrap();
    fs::create_dir(&data).unwrap();
    fs::rename(server.path("copy"), data.join("state.redb")).unwrap();
    server.start_again("--config config.toml");
    assert_eq!(usage(&server, "--by app"), before);
    assert_eq!(files_with(&data, "the-command"), ["state.redb"]);
    assert_eq!(files_with(&data, "the-secret"), [""; 0]);
}

#[test]
fn on_a_full_disk_the_history_waits_and_usage_says_so() {
    let server = Server::for_manager("");
    server.add_cpus(2);
    server.submit(app("a", "default", 2));
    server.await_app("a", "running", 2);
    usage(&server, "");
    let size = server.path(Server::DATA_DIR).join("state.redb").metadata().unwrap().len();
    limit_files(&server, &(2 * size - 1).to_string());
    server.call("DELETE /v1/apps/a", Value::Null);
    server.allotter("usage").says(1, "the history is behind");
    assert_eq!(server.metric("allotter_history_stalled"), Some(1.0));
    limit_files(&server, "unlimited");
    usage(&server, "");
    assert_eq!(count(&server, "runs WHERE cause = 'cancelled'"), 2);
}

#[test]
fn the_history_can_be_turned_off() {
    let server = Server::for_manager("server.history = false");
    server.allotter("usage").says(1, "`server.history` is false");
    assert!(!server.path(Server::DATA_DIR).join("history.sqlite").exists());
}
