//! Apps' ids, and names that pass from one app to the next.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{Server, UNTIL_GO, app, column, with};

fn cancel(server: &Server, app: &str) -> Value {
    server.call(&format!("DELETE /v1/apps/{app}"), Value::Null)
}

/// The id in the answer, and whether it is marked as a repeat.
fn post(server: &Server, query: &str, app: &Value) -> (u64, bool) {
    let answer = &server.call(&format!("POST /v1/apps{query}"), json!([app]))["items"][0];
    (answer["id"].as_u64().unwrap(), answer["repeated"] == true)
}

#[test]
fn an_older_app_keeps_its_own_tasks_and_logs_under_its_id() {
    let mut server = Server::start();
    server.allotter("run --name job --title first echo old").success();
    assert_eq!(server.script("--name job", "echo new; exit 3").output().unwrap().stdout, b"new\n");
    for _ in 0..2 {
        assert_eq!(server.allotter("logs 1").success(), "old\n");
        assert_eq!(server.allotter("logs job").success(), "new\n");
        assert_eq!(column(&server.get("/v1/apps/1/tasks"), "exit_code"), json!([0]));
        assert_eq!(column(&server.get("/v1/apps/job/tasks"), "exit_code"), json!([3]));
        assert_eq!(server.get("/v1/console/apps/@1")["app"]["title"], "first");
        assert_eq!(column(&server.get("/v1/apps"), "id"), json!([1, 2]));
        server.stop(Signal::SIGKILL);
        server.start_again("");
    }
    assert_eq!(server.get("/v1/history")["apps"].as_array().unwrap().len(), 2);
    server.allotter("show 3").says(1, "no app has the name or the id 3");
}

#[test]
fn a_call_for_an_older_app_leaves_the_newer_one_alone() {
    let server = Server::for_manager("");
    server.submit(app("job", "default", 1));
    cancel(&server, "job");
    server.submit(json!({"name": "job", "open": true, "tasks": [{}]}));
    assert_eq!(cancel(&server, "1")["id"], 1);
    server.call("POST /v1/apps/1/close", Value::Null);
    assert_eq!(server.get("/v1/apps/1/why")["why"], Value::Null);
    let newer = server.get("/v1/apps/job/why");
    assert_eq!((&newer["app"]["state"], &newer["app"]["open"]), (&json!("waiting"), &json!(true)));
    assert!(newer["why"].is_object());
}

#[test]
fn a_repeated_call_changes_nothing_however_late_it_comes() {
    let mut server = Server::for_manager("");
    let (first, second) = (app("job", "default", 1), app("job", "default", 2));
    let calls = [("", &first), ("", &second), ("?key=a", &second), ("?key=b", &second)];
    for (id, (query, app)) in (1..).zip(calls) {
        assert_eq!(post(&server, query, app), (id, false));
        assert_eq!(post(&server, "?key=other", app), (id, true), "it has not ended");
        server.refused(
            "POST /v1/apps",
            &json!([crate::harness::app("job", "default", 9)]).to_string(),
            409,
        );
        cancel(&server, "job");
    }
    for _ in 0..2 {
        for (id, (query, app)) in (1..).zip(calls) {
            assert_eq!(post(&server, query, app), (id, true));
        }
        server.stop(Signal::SIGKILL);
        server.start_again("--config config.toml --no-local-node");
    }
    assert_eq!(server.refused("POST /v1/apps?key=", "[]", 400)["field"], "key");
}

#[test]
fn forgetting_an_older_app_frees_neither_the_name_nor_the_id() {
    let mut server = Server::for_manager("scheduler.ended_apps_kept = 1");
    server.submit(app("job", "default", 1));
    cancel(&server, "job");
    server.submit(app("job", "default", 2));
    server.submit(app("other", "default", 1));
    cancel(&server, "other");
    for _ in 0..2 {
        server.refused("GET /v1/apps/1", "", 404);
        assert_eq!(post(&server, "", &app("job", "default", 2)), (2, true));
        server.stop(Signal::SIGTERM);
        server.start_again("--config config.toml --no-local-node");
    }
    assert_eq!(cancel(&server, "job")["id"], 2);
    assert_eq!(server.submit(app("last", "default", 1))["id"], 4);
}

#[test]
fn a_file_runs_again_once_its_apps_have_ended_and_says_so_until_then() {
    let server = Server::start();
    let command = format!("['sh', '-c', '{UNTIL_GO}; echo ran >> runs']");
    server.write("job.toml", &format!("[[app]]\nname = 'job'\n[[app.tasks]]\ncommand = {command}"));
    server.allotter("submit job.toml").success();
    server.allotter("submit job.toml").says(0, "so it was not submitted again");
    server.write("go", "");
    server.allotter("wait job").success();
    assert!(!server.allotter("submit job.toml --dry-run").success().contains("there already"));
    assert!(server.row("submit job.toml", "job").starts_with("job 2 "));
    server.allotter("wait job").success();
    assert_eq!(std::fs::read_to_string(server.path("runs")).unwrap(), "ran\nran\n");
}

#[test]
fn a_name_of_digits_goes_before_an_id_unless_it_is_somebody_elses() {
    let server = Server::for_manager("");
    let [ann, bob] = ["ann", "bob"].map(|words| server.holder(words));
    ann.expect(200, "POST /v1/apps", json!([app("hers", "default", 1)]));
    bob.expect(200, "POST /v1/apps", json!([app("1", "default", 1)]));
    assert_eq!(bob.expect(200, "GET /v1/apps/1", Value::Null)["id"], 2);
    assert_eq!(bob.expect(200, "GET /v1/apps/@1", Value::Null)["name"], "hers");
    assert_eq!(bob.status("DELETE /v1/apps/@1"), 403);
    assert_eq!(ann.status("GET /v1/apps/1"), 409);
    server.refused("DELETE /v1/apps/1", "", 409);
    server.allotter("cancel 1").says(1, "or @1 for hers");
    bob.allotter("show 1").says(0, "write @1 for hers");
    assert_eq!(bob.expect(200, "DELETE /v1/apps/1", Value::Null)["id"], 2);
    assert_eq!(server.get("/v1/apps/hers")["state"], "waiting");
}

#[test]
fn a_title_is_one_line() {
    let server = Server::for_manager("");
    for bad in ["".into(), "a\u{1b}[2J".into(), "x".repeat(257)] {
        let body = json!([with(app("a", "default", 1), json!({"title": bad}))]).to_string();
        assert_eq!(server.refused("POST /v1/apps", &body, 422)["field"], "[0].title");
    }
}
