//! Users are kept apart.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::{Server, app};

const TEAMS: &str = "
[[queue]]
name = 'root.ml'
admin = { groups = ['leads'] }
[[queue]]
name = 'root.ml.train'
[[queue]]
name = 'root.web'
admin = { users = ['wendy'] }
";

/// What follows `token create`. Ann owns the app `hers`, and Lee is an admin of its queue's parent.
const HOLDERS: [&str; 7] = [
    "ann",
    "bob --group ann",
    "lee --group leads",
    "wendy",
    "--agent n",
    "--agent ann",
    "olga --admin",
];
const USERS: &[&str] = &["ann", "bob --group ann", "lee --group leads", "wendy", "olga --admin"];
const MANAGERS: &[&str] = &["ann", "lee --group leads", "olga --admin"];
const OWNERS: &[&str] = &["ann", "olga --admin"];
const ADMINS: &[&str] = &["olga --admin"];
/// Of the node `ann`.
const AGENTS: &[&str] = &["--agent ann", "olga --admin"];

/// Every call that needs a token, with a body, and who may make it.
fn calls() -> Vec<(&'static str, Value, &'static [&'static str])> {
    let plain = |call, allowed| (call, Value::Null, allowed);
    let beat = json!({"agent": "x", "instance": "y", "joined": false, "node": {"name": "ann"},
        "running": [], "stopping": [], "rosters": {}, "wait": false});
    vec![
        ("POST /v1/nodes/{name}/heartbeat", beat, AGENTS),
        ("POST /v1/nodes/{name}/report", json!({"agent": "x", "output": [], "ends": []}), AGENTS),
        (
            "POST /v1/nodes/{name}/input",
            json!({"agent": "x", "placement": 0, "taken": {"bytes": 0, "state": "open"}}),
            AGENTS,
        ),
        ("POST /v1/apps/{name}/input", json!({"placement": 99}), &["ann"]),
        plain("GET /metrics", USERS),
        plain("GET /openapi.json", USERS),
        plain("GET /v1/apps", USERS),
        ("POST /v1/apps", json!([]), USERS),
        plain("GET /v1/apps/{name}", USERS),
        plain("GET /v1/apps/{name}/tasks", USERS),
        plain("GET /v1/apps/{name}/wait", USERS),
        plain("GET /v1/apps/{name}/why", USERS),
        plain("GET /v1/caller", USERS),
        plain("GET /v1/console/apps", USERS),
        plain("GET /v1/console/apps/{name}", USERS),
        plain("GET /v1/console/context", USERS),
        plain("GET /v1/console/nodes", USERS),
        plain("GET /v1/console/nodes/{name}", USERS),
        plain("GET /v1/console/overview", USERS),
        plain("GET /v1/console/queues", USERS),
        plain("GET /v1/console/usage", USERS),
        plain("GET /v1/decisions", USERS),
        plain("GET /v1/nodes", USERS),
        plain("GET /v1/nodes/{name}", USERS),
        ("POST /v1/previews/submission", json!({}), USERS),
        ("POST /v1/previews/config", json!({"toml": TEAMS}), ADMINS),
        plain("GET /v1/profiles", USERS),
        plain("GET /v1/queues", USERS),
        plain("GET /v1/resources", USERS),
        plain("GET /v1/tasks", USERS),
        plain("GET /v1/usage", USERS),
        plain("GET /v1/apps/{name}/logs", MANAGERS),
        (
            "POST /v1/apps/{name}/logs/position",
            json!({"task": 0, "stdout": 0, "stderr": 0}),
            MANAGERS,
        ),
        ("POST /v1/apps/{name}/signal", json!({"signal": "USR1"}), MANAGERS),
        ("POST /v1/tasks", json!([{"app": "hers"}]), MANAGERS),
        ("POST /v1/reports", json!([{"app": "hers", "task": 1}]), MANAGERS),
        plain("POST /v1/apps/{name}/close", MANAGERS),
        plain("POST /v1/apps/{name}/suspend", MANAGERS),
        plain("POST /v1/apps/{name}/resume", MANAGERS),
        ("POST /v1/apps/{name}/update", json!({"priority": 1}), MANAGERS),
        ("POST /v1/changes", json!({"apps": ["hers"], "action": "resume"}), MANAGERS),
        ("POST /v1/apps/{name}/requeue", json!({}), MANAGERS),
        plain("DELETE /v1/apps/{name}/tasks/{task}", MANAGERS),
        plain("DELETE /v1/apps/{name}", MANAGERS),
        ("POST /v1/apps/{name}/rerun", json!({}), OWNERS),
        plain("POST /v1/audit", ADMINS),
        plain("POST /v1/backup", ADMINS),
        plain("GET /v1/history", ADMINS),
        plain("POST /v1/config/reload", ADMINS),
        ("POST /v1/nodes", json!([{"name": "new"}]), ADMINS),
        ("POST /v1/usage", json!([{"node": "n", "used": {"cpu": 0, "memory": 0}}]), ADMINS),
        plain("POST /v1/nodes/{name}/drain", ADMINS),
        plain("POST /v1/nodes/{name}/undrain", ADMINS),
        ("POST /v1/drain", json!({"nodes": ["n"], "until": "1h"}), ADMINS),
        ("POST /v1/maintenance/call-off", json!({"nodes": ["n"]}), ADMINS),
        ("POST /v1/undrain", json!({"nodes": ["n"]}), ADMINS),
        ("PUT /v1/nodes/{name}/resources", json!({"cpu": 9}), ADMINS),
        plain("DELETE /v1/nodes/{name}", ADMINS),
        plain("GET /v1/tokens", ADMINS),
        ("POST /v1/tokens", json!({"user": "eve", "admin": true}), ADMINS),
        plain("DELETE /v1/tokens/{id}", ADMINS),
    ]
}

fn described_calls(server: &Server) -> BTreeSet<String> {
    let paths = server.get("/openapi.json")["paths"].take();
    let calls = paths.as_object().unwrap().iter().flat_map(|(path, methods)| {
        let methods = methods.as_object().unwrap().keys();
        methods.map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    // Only a server for Kubernetes has pods, so `tests/kubernetes/test_tenants.py` makes that call.
    calls.filter(|call| call != "GET /healthz" && !call.starts_with("GET /v1/pods/")).collect()
}

/// An open app, with a command that waits and a task that runs on `n`.
fn hers() -> Value {
    let command = json!({"command": ["echo", "secret-word"], "env": {"KEY": "secret-key"},
        "directory": "/secret-place", "stdin": true});
    json!([{"name": "hers", "queue": "ml.train", "open": true, "tasks": [command, {}]}])
}

fn filled(call: &str) -> String {
    let is_agents = ["/heartbeat", "/report", "/input"].iter().any(|end| call.ends_with(end));
    let node = if is_agents { "ann" } else { "n" };
    call.replace("apps/{name}/rerun", "apps/ended/rerun")
        .replace("apps/{name}", "apps/hers")
        .replace("{name}", node)
        .replace("{task}", "0")
        .replace("/wait", "/wait?timeout=0")
}

#[test]
fn every_described_call_is_refused_to_each_wrong_caller_and_served_to_the_rest() {
    let server = Server::for_manager(TEAMS);
    assert_eq!(described_calls(&server), calls().iter().map(|call| call.0.into()).collect());
    let (holders, revoked) =
        (HOLDERS.map(|words| server.holder(words)), server.holder("x --admin"));
    server.allotter("token revoke x").success();
    let spare = server.call("POST /v1/tokens", json!({"user": "spare"}))["id"].take();
    let filled = |call| filled(call).replace("{id}", spare.as_str().unwrap());
    server.add_cpus(1);
    holders[0].expect(200, "POST /v1/apps", hers());
    server.await_app("hers", "running", 1);
    holders[0].expect(200, "POST /v1/apps", json!([app("ended", "ml.train", 1)]));
    server.call("DELETE /v1/apps/ended", Value::Null);
    let state =
        || ["apps", "nodes", "decisions", "tokens"].map(|list| server.get(&format!("/v1/{list}")));

    let before = state();
    for (call, body, allowed) in calls() {
        revoked.expect(401, &filled(call), body.clone());
        for (words, holder) in HOLDERS.iter().zip(&holders).filter(|one| !allowed.contains(one.0)) {
            assert_eq!(holder.ask(&filled(call), &body).0, 403, "{words}: {call}");
        }
    }
    assert_eq!(state(), before);

    for (call, body, allowed) in calls() {
        for (words, holder) in HOLDERS.iter().zip(&holders).filter(|one| allowed.contains(one.0)) {
            if call.ends_with("/rerun") {
                server.call("DELETE /v1/apps/ended", Value::Null);
            }
            let (status, text) = holder.ask(&filled(call), &body);
            assert_eq!(status, 200, "{words}: {call}: {text}");
        }
    }
}

#[test]
fn no_answer_to_another_user_has_a_command_and_none_at_all_an_environment() {
    let server = Server::for_manager(TEAMS);
    let [ann, bob, lee] = ["ann", "bob", "lee --group leads"].map(|words| server.holder(words));
    server.add_cpus(1);
    ann.expect(200, "POST /v1/apps", hers());
    bob.expect(200, "POST /v1/apps", json!([app("his", "web", 2)]));
    let reads = described_calls(&server).into_iter().filter(|call| call.starts_with("GET"));
    for call in
        reads.map(|call| filled(&call).replace("{id}", "x")).chain(["GET /v1/apps/his/why".into()])
    {
        let ((_, his), (_, own)) = (bob.ask(&call, &Value::Null), ann.ask(&call, &Value::Null));
        assert!(!his.contains("secret-") && !own.contains("secret-key"), "{call}: {his} {own}");
    }
    for holder in [&ann, &lee] {
        let shown = holder.expect(200, "GET /v1/apps/hers", Value::Null);
        assert_eq!(shown["tasks"][0]["command"][1], "secret-word");
    }

    // A right guess is answered like a wrong one.
    let wrong = json!([app("hers", "ml.train", 1)]);
    assert_eq!(bob.expect(409, "POST /v1/apps", hers()), bob.expect(409, "POST /v1/apps", wrong));
    assert_eq!(ann.expect(200, "POST /v1/apps", hers())["items"][0]["repeated"], true);
}

#[test]
fn a_batch_with_one_app_of_another_user_changes_nothing() {
    let server = Server::for_manager(TEAMS);
    let [ann, bob] = ["ann", "bob"].map(|words| server.holder(words));
    ann.expect(200, "POST /v1/apps", hers());
    bob.expect(200, "POST /v1/apps", json!([{"name": "his", "queue": "web", "open": true}]));
    let refusal = bob.expect(403, "POST /v1/tasks", json!([{"app": "his"}, {"app": "hers"}]));
    assert_eq!(refusal["field"], "[1].app");
    assert_eq!(server.get("/v1/apps/his")["total"], 0);
    assert_eq!(bob.status("DELETE /v1/%61pps/h%65rs"), 403);
}

#[test]
fn a_queues_admin_cannot_run_a_command_as_another_user() {
    let server = Server::for_manager(TEAMS);
    let [ann, lee] = ["ann", "lee --group leads"].map(|words| server.holder(words));
    ann.expect(200, "POST /v1/apps", hers());
    let addition = json!([{"app": "hers", "command": ["id"]}]);
    assert_eq!(lee.expect(403, "POST /v1/tasks", addition.clone())["field"], "[0].command");
    ann.expect(200, "POST /v1/tasks", addition);
}

#[test]
fn a_templates_admins_manage_its_queues_until_a_reload_takes_the_right_away() {
    let config = |admin| {
        format!(
            "[[partition]]\nname = 'default'\n\
             placement = [{{ rule = 'user', parent = 'root.users', create = true }}]\n\
             [[queue]]\nname = 'root.users'\ntemplate = {{ admin = {{ users = ['{admin}'] }} }}"
        )
    };
    let server = Server::for_manager(&config("lee"));
    let [ann, lee, max] = ["ann", "lee", "max"].map(|words| server.holder(words));
    ann.expect(200, "POST /v1/apps", json!([{"name": "a", "open": true}]));
    let close = || [&lee, &max].map(|holder| holder.status("POST /v1/apps/a/close"));
    assert_eq!(close(), [200, 403]);
    server.write("config.toml", &config("max"));
    server.allotter("config reload").success();
    assert_eq!(close(), [403, 200]);
}
