//! `allotter apps`, `show`, `tasks` and `wait`.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{Running, Server, app, column, with};

const TEAMS: &str = "queue = [{ name = 'ml.train' }, { name = 'mlops' }, { name = 'default' }]";

fn json_of(server: &Server, command: &str) -> Value {
    serde_json::from_str(&server.allotter(&format!("{command} -o json")).success()).unwrap()
}

fn report(server: &Server, app: &str, task: u32, exit_code: i32) {
    server.call("POST /v1/reports", json!([{"app": app, "task": task, "exit_code": exit_code}]));
}

#[test]
fn filters_choose_apps_and_an_empty_one_is_refused() {
    let server = Server::for_manager(TEAMS);
    let ann = server.holder("ann");
    ann.expect(200, "POST /v1/apps", json!([app("s-1", "ml.train", 1), app("s-2", "mlops", 1)]));
    server.submit(with(app("t", "ml.train", 1), json!({"title": "a, b"})));
    server.call("DELETE /v1/apps/s-2", Value::Null);
    for (filters, names) in [
        ("--user ann", json!(["s-1", "s-2"])),
        ("--user nobody", json!([])),
        ("--queue ml", json!(["s-1", "t"])),
        ("--queue default/mlops", json!(["s-2"])),
        ("--state cancelled,running", json!(["s-2"])),
        ("--name s-* --state waiting", json!(["s-1"])),
        ("--name s --name t", json!(["t"])),
    ] {
        assert_eq!(
            column(&json_of(&server, &format!("apps {filters}")), "name"),
            names,
            "{filters}"
        );
    }
    assert_eq!(column(&server.get("/v1/apps?title=a,%20b"), "name"), json!(["t"]));
    let managed = ann.expect(200, "GET /v1/apps?managed=true&ended=0", Value::Null);
    assert_eq!(column(&managed, "name"), json!(["s-1"]));
    for (query, field) in [("user=", "user"), ("name=a,", "name"), ("state=done", "state")] {
        assert_eq!(server.refused(&format!("GET /v1/apps?{query}"), "", 400)["field"], field);
    }
    server.allotter("wait").says(2, "required");
    server.allotter("wait --user=").says(2, "it is empty");
    server.allotter("wait t --user ann").says(2, "cannot be used with");
    server.allotter("wait --user nobody").says(1, "match no app");
}

#[test]
fn the_table_has_the_apps_that_ended_last_and_json_has_all() {
    let server = Server::for_manager("");
    server.call("POST /v1/apps", (0..30).map(|n| app(&format!("a{n}"), "default", 1)).collect());
    for n in (1..30).rev() {
        server.call(&format!("DELETE /v1/apps/a{n}"), Value::Null);
    }
    let names = |command: &str| {
        let table = server.allotter(command).success();
        table
            .lines()
            .skip(1)
            .map(|row| row.split(' ').next().unwrap().into())
            .collect::<Vec<String>>()
    };
    assert_eq!(names("apps"), (0..=20).map(|n| format!("a{n}")).collect::<Vec<_>>());
    server.allotter("apps").says(0, "--all lists them");
    assert_eq!([names("apps --all").len(), names("apps --state cancelled").len()], [30, 29]);
    assert_eq!(json_of(&server, "apps").as_array().unwrap().len(), 30);
}

#[test]
fn show_and_tasks_give_nodes_exit_codes_and_the_time_left() {
    let server = Server::for_manager("");
    server.add_cpus(1);
    server.submit(with(app("sweep", "default", 3), json!({"time_limit": "2h", "title": "a try"})));
    server.await_app("sweep", "running", 1);
    report(&server, "sweep", 0, 7);
    server.await_app("sweep", "running", 1);

    assert!(server.row("tasks sweep", "0").starts_with("0 failed n 7 1 "));
    assert_eq!(column(&json_of(&server, "tasks 1 --state failed"), "task"), json!(["0"]));
    assert_eq!(server.row("show 1", "Tasks"), "Tasks 3: 1 running, 1 waiting, 1 failed");
    assert_eq!(server.row("show 1", "Title"), "Title a try");
    assert!(server.row("show sweep", "Runs").starts_with("Runs on n, with "));
    let shown = json_of(&server, "show sweep");
    assert_eq!((&shown["id"], &shown["nodes"]), (&json!(1), &json!(["n"])));
    assert!((1.0..7200.0).contains(&shown["time_left"].as_f64().unwrap()));
    assert_eq!(column(&shown["task_list"], "exit_code"), json!([7, null, null]));
}

#[test]
fn wait_outlasts_a_restart_and_says_whether_all_finished() {
    let mut server = Server::for_manager("");
    server.add_cpus(2);
    server.call("POST /v1/apps", json!([app("good", "default", 1), app("bad", "default", 1)]));
    server.await_app("bad", "running", 1);
    // Its line about this app shows that it has found them all, and has begun to wait.
    server.submit(app("gone", "default", 1));
    server.call("DELETE /v1/apps/gone", Value::Null);
    let mut waiting = Running::start(&mut server.command("wait gone good 2"));
    waiting.await_text("stderr", "gone (id 3) was cancelled");
    server.stop(Signal::SIGKILL);
    waiting.await_text("stderr", "trying again");
    server.start_again("--config config.toml --no-local-node");
    assert_eq!(server.get("/v1/apps/good/wait?timeout=0")["state"], "running");
    report(&server, "good", 0, 0);
    report(&server, "bad", 0, 1);
    waiting.finish().says(1, "bad (id 2) failed");
    server.allotter("wait good").success();
    server.allotter("wait good nothing").says(1, "no app is called `nothing`");
}

#[test]
fn those_who_wait_take_none_of_their_users_turns() {
    let server = Server::for_manager("");
    let ann = server.holder("ann");
    ann.expect(200, "POST /v1/apps", json!([app("a", "default", 1)]));
    let bearer = format!("Bearer {}", ann.token);
    let wait = |_| server.send("GET /v1/apps/a/wait", &[("Authorization", &bearer)], b"");
    let waits: Vec<_> = (0..12).map(wait).collect();
    ann.expect(200, "DELETE /v1/apps/a", Value::Null);
    for answer in waits {
        let app: Value = serde_json::from_reader(answer.into_body()).unwrap();
        assert_eq!(app["state"], "cancelled");
    }
}
