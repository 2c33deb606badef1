//! Dependencies, `max_running`, retries and suspension on a real server.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{Running, Server, app, column, with};

fn after(name: &str, dependencies: Value) -> Value {
    with(app(name, "root.default", 1), json!({"after": dependencies}))
}

fn report(server: &Server, app: &str, task: &str, outcome: &str) {
    server.call("POST /v1/reports", json!([{"app": app, "task": task, "outcome": outcome}]));
}

fn blocker(server: &Server, app: &str) -> Value {
    server.get(&format!("/v1/apps/{app}/why"))["why"]["blockers"][0].clone()
}

fn crash(server: &mut Server) {
    server.stop(Signal::SIGKILL);
    server.start_again("--no-local-node");
}

#[test]
fn a_pipeline_outlives_a_crash_and_a_failure_cancels_the_rest_with_its_reason() {
    let mut server = Server::for_manager("");
    server.add_cpus(4);
    let apps = [after("report", json!(["train"])), after("train", json!(["prep"]))];
    let prep = app("prep", "root.default", 1);
    let accepted = server.call("POST /v1/apps", json!([apps[0], apps[1], prep]));
    let train = &accepted["items"][1]["id"];
    server.submit(after("rescue", json!([{"app": train, "on": "failure"}])));
    let reason = "it waits for `prep` to succeed";
    assert_eq!(
        blocker(&server, "train"),
        json!({"kind": "dependency", "app": "prep", "on": "success", "others": 0, "reason": reason})
    );

    crash(&mut server);
    report(&server, "prep", "0", "finished");
    server.await_app("train", "running", 1);
    report(&server, "train", "0", "failed");
    server.await_app("rescue", "running", 1);

    crash(&mut server);
    let reason = "its dependency can never hold: `train` had to succeed, and it failed";
    assert_eq!(server.await_app("report", "state", "cancelled")["reason"], reason);
    assert!(server.allotter("why report").success().contains(reason));
    server.submit(after("late", json!(["train"])));
    assert_eq!(server.await_app("late", "state", "cancelled")["reason"], reason);
}

#[test]
fn bad_keys_are_refused_with_their_field_and_cause() {
    let server = Server::for_manager("");
    let plain = |keys| json!([with(app("a", "root.default", 2), keys)]);
    for (body, field, cause) in [
        (json!([after("a", json!(["nope"]))]), "[0].after[0]", "no app has the name or id `nope`"),
        (json!([after("a", json!(["b"])), after("b", json!(["a"]))]), "[1].after[0]", "cycle"),
        (plain(json!({"max_running": 0})), "[0].max_running", "cannot be 0"),
        (plain(json!({"crash_limit": 0})), "[0].crash_limit", "cannot be 0"),
        (plain(json!({"gang": true, "max_running": 1})), "[0].max_running", "needs 2 tasks"),
    ] {
        let problem = server.refused("POST /v1/apps", &body.to_string(), 422);
        assert_eq!(problem["field"], field);
        assert!(problem["detail"].as_str().unwrap().contains(cause), "{problem}");
    }
    assert_eq!(server.get("/v1/apps")["items"], json!([]));
    server.allotter("run --after nope true").says(1, "--after: no app has the name or id `nope`");
    server.allotter("run --after a:soon true").says(2, "`success`, `failure`, `end`, `start`");
}

#[test]
fn why_names_a_cap_a_suspension_and_a_pause_before_a_retry() {
    let mut server = Server::for_manager("");
    server.add_cpus(4);
    let keys = json!({"max_running": 1, "retries": 1, "retry_delay": "1h"});
    server.submit(with(app("a", "root.default", 2), keys));
    assert_eq!(blocker(&server, "a")["reason"], "it is at its max_running of 1 task");

    assert_eq!(server.call("POST /v1/apps/a/suspend", json!(null))["suspended"], true);
    report(&server, "a", "0", "failed");
    crash(&mut server);
    let suspended = server.get("/v1/apps/a");
    assert_eq!([&suspended["running"], &suspended["waiting"], &suspended["retried"]], [0, 2, 1]);
    assert_eq!(suspended["reason"], "it is suspended");

    assert_eq!(server.call("POST /v1/apps/a/resume", json!(null))["running"], 1);
    report(&server, "a", "1", "finished");
    assert_eq!(blocker(&server, "a")["kind"], "retry-delay");
    assert_eq!(column(&server.get("/v1/apps/a/tasks"), "state"), json!(["waiting", "finished"]));
}

#[test]
fn run_follows_a_command_through_its_retries_and_exits_as_the_last_run_did() {
    let server = Server::start();
    let script = "echo run >> runs; wc -l < runs; test $(wc -l < runs) = 3";
    let options = "--name flaky --retries 5 --retry-delay 10ms";
    let run = Running::start(&mut server.script(options, script)).finish();
    assert_eq!((run.code, run.stdout.as_str()), (Some(0), "1\n2\n3\n"), "{}", run.stderr);

    let options = "--after flaky --retries 1 --retry-delay 0s";
    let run = Running::start(&mut server.script(options, "echo again; exit 7")).finish();
    assert_eq!((run.code, run.stdout.as_str()), (Some(7), "again\nagain\n"), "{}", run.stderr);

    let run = server.allotter("run --after flaky:failure true");
    assert_ne!(run.code, Some(0));
    assert!(run.stderr.contains("`flaky` had to fail, and it finished"), "{}", run.stderr);
}

#[test]
fn a_name_means_the_users_own_app_though_another_user_has_taken_it() {
    let mut server = Server::for_manager("");
    server.add_cpus(4);
    let [ann, bob] = ["ann", "bob"].map(|user| server.holder(user).token);
    let pipeline = json!([app("prep", "root.default", 1), after("train", json!(["prep"]))]);
    server.holder_of(&ann).expect(200, "POST /v1/apps", pipeline);
    report(&server, "prep", "0", "failed");
    server.holder_of(&bob).expect(200, "POST /v1/apps", json!([app("prep", "root.default", 1)]));
    report(&server, "prep", "0", "finished");
    crash(&mut server);

    let ann = server.holder_of(&ann);
    assert_eq!(ann.expect(200, "GET /v1/apps/prep", Value::Null)["state"], "failed");
    assert_eq!(server.get("/v1/apps/prep")["user"], "bob");
    ann.allotter("rerun train").says(1, "its dependency on `prep` cannot hold");
    ann.allotter("rerun prep").success();
    ann.allotter("rerun train").success();
    assert_eq!(server.get("/v1/apps/train")["state"], "waiting");
}
