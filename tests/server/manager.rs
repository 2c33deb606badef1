//! An outside resource manager drives the scheduler over HTTP.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::harness::{Server, column, eventually};

fn add_node(server: &Server, name: &str, cpu: u32) {
    server.call("POST /v1/nodes", json!([{"name": name, "resources": {"cpu": cpu}}]));
}

fn submit(server: &Server, name: &str, count: u32) -> Value {
    server.call(
        "POST /v1/apps",
        json!([{"name": name, "tasks": [{"count": count, "resources": {"cpu": 1}}]}]),
    )
}

#[test]
fn reported_ends_make_capacity_for_waiting_tasks() {
    let server = Server::for_manager("");
    add_node(&server, "n", 2);
    submit(&server, "a", 3);
    let app = server.await_app("a", "running", 2);
    assert_eq!(
        (&app["waiting"], &app["reason"]),
        (&json!(1), &json!("0 of 1 nodes fit: 1 short of cpu"))
    );
    let placed = server.get("/v1/decisions?after=0");
    assert_eq!(column(&placed, "task"), json!(["0", "1"]));
    assert_eq!(placed["items"][0]["resources"], json!({"cpu": 1000}));

    let ends = json!([{"app": "a", "task": "0"}, {"app": "a", "task": 1, "exit_code": 3}]);
    server.call("POST /v1/reports", ends.clone());
    server.call("POST /v1/reports", ends);
    server.await_app("a", "waiting", 0);
    assert_eq!(
        column(&server.get("/v1/apps/a/tasks"), "state"),
        json!(["finished", "failed", "running"])
    );
    assert_eq!(
        column(&server.get("/v1/decisions?after=2"), "kind"),
        json!(["released", "released", "placed"])
    );

    assert_eq!(server.call("DELETE /v1/apps/a", Value::Null)["state"], "cancelled");
    assert_eq!(server.get("/v1/nodes/n")["requested"], json!({}));
}

#[test]
fn the_answer_shows_what_was_granted_and_a_repeat_changes_nothing() {
    let server = Server::for_manager("[resources.cpu]\nstep = 2");
    let first = submit(&server, "a", 1);
    assert_eq!(first["items"][0]["tasks"], json!([{"count": 1, "resources": {"cpu": 2000}}]));
    assert_eq!(column(&first, "repeated"), json!([false]));
    assert_eq!(column(&submit(&server, "a", 1), "repeated"), json!([true]));
    assert_eq!(server.get("/v1/queues")["items"][0]["waiting"], 1);

    let nodes = json!([{"name": "n", "count": 2}]);
    assert_eq!(server.call("POST /v1/nodes", nodes.clone()), json!({"added": 2, "repeated": 0}));
    assert_eq!(server.call("POST /v1/nodes", nodes), json!({"added": 0, "repeated": 2}));
}

#[test]
fn an_open_app_takes_tasks_until_it_is_closed() {
    let server = Server::for_manager("");
    add_node(&server, "n", 8);
    server.call("POST /v1/apps", json!([{"name": "a", "open": true}]));
    assert_eq!(server.get("/v1/apps/a")["state"], "idle");
    let tasks = json!([{"app": "a", "first": 0, "count": 2}, {"resources": {"cpu": "500m"}, "first": "2", "app": "a"}]);
    let added = server.call("POST /v1/tasks", tasks.clone());
    assert_eq!(column(&added, "first"), json!(["0", "2"]));
    assert_eq!(column(&added, "resources"), json!([{}, {"cpu": 500}]));
    assert_eq!(column(&server.call("POST /v1/tasks", tasks), "repeated"), json!([true, true]));

    assert_eq!(server.await_app("a", "running", 3)["total"], 3);
    assert_eq!(server.call("POST /v1/apps/a/close", Value::Null)["open"], false);
    assert_eq!(server.refused("POST /v1/tasks", r#"[{"app": "a"}]"#, 409)["field"], "[0].app");
    server.call("POST /v1/reports", (0..3).map(|task| json!({"app": "a", "task": task})).collect());
    server.await_app("a", "state", "finished");
}

#[test]
fn every_reader_has_a_guarantee_without_drained_nodes_and_what_its_devices_bring() {
    let server = Server::for_manager("[[queue]]\nname = 'root.ml'\nguaranteed = { gpu = '50%' }");
    let gpus = json!({"name": "g", "count": 2, "resources": {"cpu": 16, "gpu": 4}});
    server.call("POST /v1/nodes", json!([gpus, {"name": "c", "resources": {"cpu": 64}}]));
    server.call("POST /v1/nodes/g2/drain", Value::Null);
    let queue = server.get("/v1/queues")["items"][1].take();
    assert_eq!(queue["guaranteed"], json!({"gpu": 2000}));
    assert_eq!(queue["brought_by_devices"], json!({"cpu": 8000, "memory": 0}));
    assert!(server.queue_row("root.ml").contains(" gpu 2, with cpu 8 - "));
    let series = r#"allotter_queue_guaranteed{partition="default",queue="root.ml",resource="gpu"}"#;
    assert_eq!(server.metric(series), Some(2000.0));
    let tree = server.get("/ws/v1/partition/default/queues");
    assert_eq!(tree["children"][0]["guaranteedResource"], json!({"nvidia.com/gpu": 2}));
}

#[test]
fn nodes_can_grow_and_go_and_percentages_follow() {
    let server =
        Server::for_manager("[[queue]]\nname = 'root.default'\nmax = { cpu = '50%', gpu = 0 }");
    let max = || server.get("/v1/queues")["items"][1]["max"].clone();
    add_node(&server, "old", 2);
    submit(&server, "a", 2);
    server.await_app("a", "running", 1);
    assert_eq!(
        server.call("PUT /v1/nodes/old/resources", json!({"cpu": 4}))["resources"],
        json!({"cpu": 4000})
    );
    server.await_app("a", "running", 2);
    assert_eq!(max(), json!({"cpu": 2000, "gpu": 0}));

    server.call("DELETE /v1/nodes/old", Value::Null);
    server.await_app("a", "waiting", 2);
    add_node(&server, "new", 6);
    server.await_app("a", "running", 2);
    assert_eq!(column(&server.get("/v1/apps/a/tasks"), "node"), json!(["new", "new"]));
    assert_eq!(max(), json!({"cpu": 3000, "gpu": 0}));
}

#[test]
fn pages_neither_skip_nor_repeat_when_items_go() {
    let server = Server::for_manager("");
    server.call("POST /v1/nodes", json!([{"name": "n", "count": 5}]));
    let first = server.get("/v1/nodes?limit=2");
    assert_eq!(column(&first, "name"), json!(["n1", "n2"]));
    server.call("DELETE /v1/nodes/n1", Value::Null);
    server.call("DELETE /v1/nodes/n3", Value::Null);
    let second =
        server.get(&format!("/v1/nodes?limit=2&cursor={}", first["next"].as_str().unwrap()));
    assert_eq!((column(&second, "name"), &second["next"]), (json!(["n4", "n5"]), &Value::Null));
}

#[test]
fn the_event_stream_resumes_where_its_reader_stopped_and_follows() {
    let server = Server::for_manager("");
    add_node(&server, "n", 8);
    submit(&server, "a", 2);
    server.await_app("a", "running", 2);
    let bearer = server.bearer();
    let headers = [
        ("Authorization", bearer.as_str()),
        ("Accept", "text/event-stream"),
        ("Last-Event-ID", "1"),
    ];
    let stream = server.send("GET /v1/decisions?after=0", &headers, b"");
    assert_eq!(stream.headers()["content-type"], "text/event-stream");
    let lines = BufReader::new(stream.into_body()).lines().map(Result::unwrap);
    let mut fields = lines.filter(|line| !line.is_empty() && !line.starts_with(':'));

    for (seq, app) in [(2, "a"), (3, "b")] {
        assert_eq!(fields.next().unwrap(), format!("id: {seq}"));
        let record: Value =
            serde_json::from_str(fields.next().unwrap().strip_prefix("data: ").unwrap()).unwrap();
        assert_eq!(record["app"], app);
        assert_eq!(
            record,
            server.get(&format!("/v1/decisions?after={}&limit=1", seq - 1))["items"][0]
        );
        submit(&server, "b", 1);
    }
}

#[test]
fn a_reader_that_never_reads_holds_nothing_up() {
    let server = Server::for_manager("");
    let bearer = server.bearer();
    let headers = [("Authorization", bearer.as_str()), ("Accept", "text/event-stream")];
    let _stalled = server.send("GET /v1/decisions", &headers, b"");
    // Far more than the socket's buffers take.
    add_node(&server, "n", 100_000);
    submit(&server, "a", 100_000);
    server.await_app("a", "running", 100_000);
    assert_eq!(column(&server.get("/v1/decisions?after=99999"), "seq"), json!([100_000]));
}

#[test]
fn metrics_have_use_waiting_work_placements_and_histograms() {
    let server = Server::for_manager(
        "[[queue]]\nname = 'root.default'\nguaranteed = { cpu = 1 }\nmax = { cpu = 2 }",
    );
    add_node(&server, "n", 8);
    submit(&server, "a", 3);
    server.await_app("a", "running", 2);
    let queue = r#"partition="default",queue="root.default""#;
    let expected = [
        format!(r#"allotter_queue_requested{{{queue},resource="cpu"}} 2000"#),
        format!(r#"allotter_queue_guaranteed{{{queue},resource="cpu"}} 1000"#),
        format!(r#"allotter_queue_max{{{queue},resource="cpu"}} 2000"#),
        format!("allotter_queue_waiting_tasks{{{queue}}} 1"),
        r#"allotter_nodes{partition="default",state="open"} 1"#.into(),
        r#"allotter_placements_total{partition="default"} 2"#.into(),
        r#"allotter_placement_latency_seconds_bucket{le="300"} 2"#.into(),
    ];
    for line in expected {
        eventually(&line, || {
            server.text("GET /metrics", "").body().lines().any(|found| found == line).then_some(())
        });
    }
    assert!(server.text("GET /metrics", "").body().contains("allotter_round_seconds_bucket{"));
}
