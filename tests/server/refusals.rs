//! Bad calls get a problem that names the field, and change nothing.

use allotter::wire::BODY_BYTES_MAX;
use serde_json::{Value, json};

use crate::harness::Server;

#[test]
fn a_batch_with_one_bad_entry_names_its_field_and_changes_nothing() {
    let server = Server::for_manager("[[queue]]\nname = 'root.default'\nmax = { cpu = 4 }");
    server.call("POST /v1/apps", json!([{"name": "open", "open": true}]));
    server.call("POST /v1/nodes", json!([{"name": "old"}]));
    let everything = || ["/v1/apps", "/v1/nodes", "/v1/decisions"].map(|path| server.get(path));
    let before = everything();
    let check = |path: &str, good: Value, cases: &[(Value, u16, &str)]| {
        for (bad, status, field) in cases {
            let problem =
                server.refused(&format!("POST {path}"), &json!([good, bad]).to_string(), *status);
            assert_eq!(problem["field"], format!("[1]{field}"), "{problem}");
        }
    };

    check(
        "/v1/apps",
        json!({"name": "good", "tasks": [{}]}),
        &[
            (
                json!({"name": "a", "tasks": [{"resources": {"memory": "4gb"}}]}),
                422,
                ".tasks[0].resources.memory",
            ),
            (
                json!({"name": "a", "tasks": [{}, {"resources": {"cpu": 5}}]}),
                422,
                ".tasks[1].resources.cpu",
            ),
            (json!({"name": "a", "tasks": [{"count": -1}]}), 422, ".tasks[0].count"),
            (json!({"name": "a", "queue": "other", "tasks": [{}]}), 422, ".queue"),
            (json!({"name": "a", "user": "root"}), 422, ".user"),
            (json!({"name": "\u{1b}[2J"}), 422, ".name"),
            (json!({"name": "open", "tasks": [{}]}), 409, ".name"),
            (json!(7), 422, ""),
        ],
    );
    check(
        "/v1/nodes",
        json!({"name": "good", "count": 3}),
        &[
            (json!({"name": "old", "resources": {"cpu": 1}}), 409, ".name"),
            (json!({"name": "n", "resources": {"cpus": 1}}), 422, ".resources.cpus"),
        ],
    );
    check(
        "/v1/tasks",
        json!({"app": "open"}),
        &[
            (json!({"app": "none"}), 404, ".app"),
            (json!({"app": "open", "first": 9}), 409, ".first"),
            (json!({"app": "open", "first": "x"}), 422, ".first"),
            (json!({"app": "open", "cuont": 1}), 422, ".cuont"),
            (json!({"app": "open", "resources": {"cpu": 5}}), 422, ".resources.cpu"),
            (json!({"count": 1}), 422, ""),
        ],
    );
    assert_eq!(everything(), before);
}

#[test]
fn an_unknown_key_suggests_the_nearest() {
    let problem =
        Server::for_manager("").refused("POST /v1/apps", r#"[{"name": "a", "qeue": "x"}]"#, 422);
    assert_eq!(problem["help"], "did you mean `queue`?");
}

#[test]
fn bad_json_queries_paths_and_methods_are_problems_too() {
    let server = Server::for_manager("");
    for body in ["", "[{", "[] []"] {
        server.refused("POST /v1/apps", body, 400);
    }
    assert_eq!(
        server.refused("POST /v1/apps", "{}", 422)["detail"],
        "invalid type: map, expected an array"
    );
    assert_eq!(server.text("POST /v1/apps", "\u{feff}[]\r\n").status(), 200);
    server.submit(json!({"name": "a", "open": true}));
    for (path, field) in [
        ("/v1/decisions?after=x", "after"),
        ("/v1/decisions?limit=0", "limit"),
        ("/v1/apps?cursor=x", "cursor"),
        ("/v1/nodes?cursr=1", "cursr"),
        ("/v1/apps/a/logs?stream=both", "stream"),
    ] {
        assert_eq!(server.refused(&format!("GET {path}"), "", 400)["field"], field);
    }
    for call in ["GET /v2", "GET /v1/apps/none", "DELETE /v1/apps/%FF", "DELETE /v1/nodes/none"] {
        server.refused(call, "", 404);
    }
    server.refused("PUT /v1/apps", "", 405);
    assert_eq!(server.text("PUT /v1/apps", "").headers()["allow"], "GET, POST");
    assert_eq!(server.refused("GET /v1/decisions?after=1", "", 410)["field"], "after");
}

#[test]
fn a_body_may_reach_the_limit_but_not_pass_it() {
    let server = Server::for_manager("");
    let body = format!("[]{}", " ".repeat(BODY_BYTES_MAX - 2));
    assert_eq!(server.text("POST /v1/apps", &body).status(), 200);
    let response = server.text("POST /v1/apps", &(body + " "));
    assert_eq!(response.status(), 413);
    assert_eq!(response.headers()["content-type"], "application/problem+json");
}

#[test]
fn capacity_that_a_process_holds_cannot_be_freed_from_outside() {
    let server = Server::start();
    server.allotter("run --detach --name busy sleep 120").success();
    server.await_app("busy", "running", 1);
    assert_eq!(
        server.refused("POST /v1/reports", r#"[{"app": "busy", "task": 0}]"#, 422)["field"],
        "[0].task"
    );
    assert_eq!(
        server.refused("POST /v1/reports", r#"[{"app": "busy", "task": 1}]"#, 404)["field"],
        "[0].task"
    );
    let node = server.get("/v1/apps/busy/tasks")["items"][0]["node"].clone();
    server.refused(&format!("DELETE /v1/nodes/{}", node.as_str().unwrap()), "", 409);
    assert_eq!(server.get("/v1/apps/busy")["running"], 1);
}

#[test]
fn an_array_does_not_pass_for_an_object() {
    let server = Server::for_manager("");
    for (call, body, field) in [
        ("POST /v1/nodes", r#"[["n"]]"#, "[0]"),
        ("POST /v1/apps", r#"[["a", null, null, 0, true]]"#, "[0]"),
        ("POST /v1/apps", r#"[{"name": "a", "tasks": [[]]}]"#, "[0].tasks[0]"),
        ("POST /v1/reports", r#"[["a", "0"]]"#, "[0]"),
    ] {
        assert_eq!(server.refused(call, body, 422)["field"], field, "{body}");
    }
    server.write("work.toml", "app = [{ name = 'a', tasks = [[]] }]");
    server.allotter("submit work.toml").says(1, "expected a group of tasks");
}
