//! Past a limit the refusal is quick, and one caller cannot hold up the rest.

use std::io::BufRead;

use allotter::spec::names::{NAME_LENGTH_MAX, QUEUE_DEPTH_MAX};
use allotter::wire::BODY_BYTES_MAX;
use serde_json::{Value, json};

use crate::harness::{Server, app};

#[test]
fn a_body_that_is_too_large_is_refused_before_it_is_sent() {
    let server = Server::for_manager("");
    let length = format!("Content-Length: {}", BODY_BYTES_MAX + 1);
    server.holder("ann").begin("POST /v1/apps", &length, 413);
}

#[test]
fn an_app_has_a_bounded_number_of_tasks() {
    let server = Server::for_manager("");
    let too_many = json!([app("a", "default", 10_000_001)]).to_string();
    assert_eq!(server.refused("POST /v1/apps", &too_many, 422)["field"], "[0].tasks");
    server.submit(json!({"name": "a", "open": true, "tasks": [{"count": 10_000_000}]}));
    assert_eq!(server.refused("POST /v1/tasks", r#"[{"app": "a"}]"#, 422)["field"], "[0].count");
}

#[test]
fn each_user_has_a_bounded_number_of_apps_whatever_their_tokens() {
    let server = Server::for_manager("scheduler.apps_per_user = 1");
    let [ann, again, bob] = ["ann", "ann", "bob"].map(|words| server.holder(words));
    let apps = |name| json!([app(name, "default", 1)]);
    ann.expect(200, "POST /v1/apps", apps("a"));
    again.expect(429, "POST /v1/apps", apps("b"));
    bob.expect(200, "POST /v1/apps", apps("c"));
    again.expect(200, "DELETE /v1/apps/a", Value::Null);
    server.await_app("a", "state", "cancelled");
    again.expect(200, "POST /v1/apps", apps("b"));
}

#[test]
fn names_are_short_and_are_neither_paths_nor_escapes() {
    let server = Server::for_manager("");
    server.submit(app(&"a".repeat(NAME_LENGTH_MAX), "default", 1));
    for name in [&"a".repeat(NAME_LENGTH_MAX + 1), "..", "a/b", "-rf", "a\u{1b}[2J", "a\nb", ""] {
        for (call, body) in [
            ("POST /v1/apps", json!([app(name, "default", 1)])),
            ("POST /v1/apps", json!([app("a", name, 1)])),
            ("POST /v1/nodes", json!([{"name": name}])),
            ("POST /v1/tokens", json!({"user": name})),
        ] {
            let problem = server.refused(call, &body.to_string(), 422);
            assert!(!problem["detail"].as_str().unwrap().contains(char::is_control), "{problem}");
        }
    }
    for command in ["cancel", "why", "logs", "drain", "token revoke", "token create"] {
        let refused = server.allotter(&format!("{command} ../a\u{1b}[2J"));
        assert!(refused.code == Some(1) && !refused.stderr.contains('\u{1b}'), "{refused:?}");
    }
}

#[test]
fn queues_nest_to_a_bounded_depth() {
    let path = |depth| format!("root{}", ".q".repeat(depth));
    let server = Server::for_manager(&format!("[[queue]]\nname = '{}'", path(QUEUE_DEPTH_MAX)));
    server.submit(app("a", &path(QUEUE_DEPTH_MAX), 1));
    let deeper = json!([app("b", &path(QUEUE_DEPTH_MAX + 1), 1)]).to_string();
    assert!(server.refused("POST /v1/apps", &deeper, 422).to_string().contains("too deeply"));
}

#[test]
fn a_user_whose_calls_hang_keeps_nobody_else_out() {
    // More than all users together are served at once.
    const CALLS: usize = 150;
    let server = Server::for_manager("");
    let [ann, bob] = ["ann", "bob"].map(|words| server.holder(words));
    let hang = |_| ann.begin("POST /v1/apps", "Content-Length: 2\r\nExpect: 100-continue", 100);
    let mut hanging: Vec<_> = (0..CALLS).map(hang).collect();
    bob.expect(200, "POST /v1/apps", json!([app("a", "default", 1)]));
    server.allotter("token revoke ann").success();
    let status = (&mut hanging[0]).lines().map(Result::unwrap).find(|line| !line.is_empty());
    assert_eq!(status.unwrap(), "HTTP/1.1 401 Unauthorized");
}

#[test]
fn a_stream_that_is_not_read_delays_no_placement_and_misses_none() {
    // With the longest names, their decisions are far more than a socket holds.
    const TASKS: u32 = 20_000;
    let (server, name) = (Server::for_manager(""), "a".repeat(NAME_LENGTH_MAX));
    let stream = server.holder("ann").begin("GET /v1/decisions", "Accept: text/event-stream", 200);
    server.call("POST /v1/nodes", json!([{"name": name, "resources": {"cpu": TASKS}}]));
    server.submit(app(&name, "default", TASKS));
    server.await_app(&name, "running", TASKS);
    let ids =
        stream.lines().filter_map(|line| line.unwrap().strip_prefix("id: ")?.parse::<u32>().ok());
    assert!(ids.take(TASKS as usize).eq(1..=TASKS));
}
