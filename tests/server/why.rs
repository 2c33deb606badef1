//! `allotter why`, and the same over HTTP.

use serde_json::{Value, json};

use crate::harness::{Server, app, column, with};

const CAPPED: &str = "
[[queue]]
name = 'root.a'
max = { cpu = 2 }
";

/// `busy` has the node and the quota for an hour. `second` waits behind `first`.
fn crowded() -> Server {
    let server = Server::for_manager(CAPPED);
    server.add_cpus(2);
    for (name, count) in [("busy", 2), ("first", 1), ("second", 1)] {
        server.submit(with(app(name, "root.a", count), json!({"time_limit": "1h"})));
    }
    server.await_app("busy", "running", 2);
    server
}

#[test]
fn the_answer_has_every_blocker_the_place_in_line_remedies_and_a_start() {
    let server = crowded();
    let answer = server.get("/v1/apps/second/why");
    let why = &answer["why"];
    assert_eq!(answer["app"]["reason"], server.get("/v1/apps/second")["reason"]);
    assert_eq!(column(&why["blockers"], "kind"), json!(["max", "no-room"]));
    let (max, room) = (&why["blockers"][0], &why["blockers"][1]);
    assert_eq!(max["limit"]["queue"], "root.a");
    assert_eq!([&max["asked"], &max["used"], &max["max"]], [1000, 2000, 2000]);
    assert_eq!(room["nodes"]["short"], json!({"cpu": 1}));
    assert_eq!(column(&why["occupants"], "app"), json!(["busy"]));
    assert_eq!([&why["place"]["position"], &why["place"]["waiting_apps"]], [2, 2]);

    let placed = server.get("/v1/decisions")["items"][0]["at"].as_f64().unwrap();
    let start = why["expected_start"].as_f64().unwrap();
    assert!((start - placed - 3600.0).abs() < 0.001, "{why}");
}

#[test]
fn the_remedies_that_it_gives_do_start_the_app() {
    let server = crowded();
    let text = server.allotter("why first").success();
    for words in [
        "first in root.a is waiting",
        "queue root.a uses 2 of its max of 2 cpu",
        "0 of 1 nodes fit: 1 short of cpu",
        "`busy`",
        "number 1 of 2 waiting apps",
        "raise the max of queue root.a to cpu 3",
        "add nodes with room for 1 task of cpu 1",
        "expected to start in",
    ] {
        assert!(text.contains(words), "{words} in {text}");
    }
    server.write("config.toml", &CAPPED.replace('2', "3"));
    server.allotter("config reload").success();
    assert_eq!(
        column(&server.get("/v1/apps/first/why")["why"]["blockers"], "kind"),
        json!(["no-room"])
    );
    server.call("POST /v1/nodes", json!([{"name": "more", "resources": {"cpu": 1}}]));
    server.await_app("first", "running", 1);
}

#[test]
fn an_app_that_does_not_wait_is_no_error_but_an_unknown_one_is() {
    let server = crowded();
    assert_eq!(
        server.allotter("why busy").success(),
        "busy in root.a is running: 2 running and 0 waiting, of 2 tasks\n"
    );
    server.allotter("cancel first").success();
    let answer = server.allotter("why first -o json").success();
    let answer: Value = serde_json::from_str(&answer).unwrap();
    assert_eq!((&answer["app"]["state"], &answer["why"]), (&json!("cancelled"), &json!(null)));

    server.allotter("why nothing").says(1, "`nothing`");
    server.refused("GET /v1/apps/nothing/why", "", 404);
    assert!(server.get("/openapi.json")["paths"]["/v1/apps/{name}/why"]["get"].is_object());
}

#[test]
fn the_nodes_to_add_are_ones_that_the_task_may_use() {
    let server = Server::for_manager("");
    server.add_cpus(4);
    let tasks = json!([{"resources": {"cpu": 1}, "require": {"zone": ["x", "y"]}}]);
    server.submit(json!({"name": "fussy", "tasks": tasks}));
    let answer = server.allotter("why fussy").success();
    assert!(answer.contains("add nodes with room for 1 task of cpu 1 in zone x or y"), "{answer}");
}
