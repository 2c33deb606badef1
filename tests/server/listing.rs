//! Annotations, and the tasks of many apps in one list.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{Server, app, column, eventually, with};

/// Each range as `APP:FIRST+COUNT STATE`, from all pages.
fn ranges(server: &Server, query: &str) -> Vec<String> {
    let (mut found, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(at) = cursor {
        let page = server.get(&format!("/v1/tasks?cursor={at}&{query}"));
        for app in page["items"].as_array().unwrap() {
            found.extend(app["tasks"].as_array().unwrap().iter().map(|range| {
                let state = range["state"].as_str().unwrap();
                format!("{}:{}+{} {state}", app["id"], range["first"], range["count"])
            }));
        }
        cursor = page["next"].as_str().map(String::from);
    }
    found
}

#[test]
fn annotations_outlast_a_restart_and_a_rerun_and_are_shown_as_text() {
    let mut server = Server::for_manager("");
    let annotations = json!({"note": "a\u{1b}[2J\nb", "team/x": ""});
    server.submit(with(app("a", "default", 1), json!({"annotations": annotations})));
    server.call("DELETE /v1/apps/a", Value::Null);
    server.allotter("rerun a").success();
    server.stop(Signal::SIGKILL);
    server.start_again("--config config.toml --no-local-node");
    assert_eq!(server.get("/v1/apps/a")["annotations"], annotations);
    assert_eq!(column(&server.get("/v1/tasks"), "annotations"), json!([annotations]));
    assert!(server.allotter("show a").success().contains(r"annotations.note = a\u{1b}[2J\nb"));
}

#[test]
fn tasks_that_never_started_come_as_ranges_in_pages_of_any_size() {
    let server = Server::for_manager("");
    server.add_cpus(2);
    server.submit(app("sweep", "default", 100_000));
    server.await_app("sweep", "running", 2);
    server.submit(app("next", "default", 1));
    server.call("DELETE /v1/apps/sweep/tasks/5000", Value::Null);
    let expected = [
        "1:0+1 running",
        "1:1+1 running",
        "1:2+4998 waiting",
        "1:5000+1 cancelled",
        "1:5001+94999 waiting",
        "2:0+1 waiting",
    ];
    assert_eq!(ranges(&server, ""), expected);
    assert_eq!(ranges(&server, "id=2,7,1"), expected);
    assert_eq!(ranges(&server, "task=5000"), ["1:5000+1 cancelled"]);
    assert_eq!(ranges(&server, "id=2&limit=1"), ["2:0+1 waiting"]);
    server.call("DELETE /v1/apps/sweep", Value::Null);
    server.await_app("next", "running", 1);
    let small = ranges(&server, "limit=2&id=1");
    let count = |range: &String| range.split(['+', ' ']).nth(1).unwrap().parse::<u32>().unwrap();
    assert_eq!(small.iter().map(count).sum::<u32>(), 100_000, "{small:?}");
}

#[test]
fn apps_are_chosen_by_titles_and_by_time_and_say_what_blocks_them() {
    let server = Server::for_manager(
        "[[queue]]\nname = 'root.default'\n[[queue]]\nname = 'root.capped'\nmax = { cpu = 1 }",
    );
    server.add_cpus(1);
    for (name, title) in [("a", "x, y"), ("b", "z"), ("c", "x")] {
        server.submit(with(app(name, "default", 1), json!({"title": title})));
    }
    server.submit(with(app("d", "capped", 1), json!({"after": ["a"]})));
    let ids = |query: &str| column(&server.get(&format!("/v1/tasks?{query}")), "id");
    assert_eq!(ids("titles=x,%20y%0Az%0Ad"), json!([1, 2, 4]));
    assert_eq!(
        column(&server.get("/v1/tasks?blockers=true"), "blocker"),
        json!([null, {"kind": "no-room"}, {"kind": "no-room", "behind": true}, {"kind": "dependency"}])
    );
    let end = server.call("DELETE /v1/apps/c", Value::Null)["ended_at"].as_f64().unwrap();
    assert_eq!(ids(&format!("since={}", end + 1.0)), json!([1, 2, 4]));
    assert_eq!((ids("since=1"), ids("until=1")), (json!([1, 2, 3, 4]), json!([])));
    for (query, field) in [
        ("id=a", "id"),
        ("id=", "id"),
        ("titles=", "titles"),
        ("since=-1", "since"),
        ("cursor=3", "cursor"),
    ] {
        assert_eq!(server.refused(&format!("GET /v1/tasks?{query}"), "", 400)["field"], field);
    }
}

#[test]
fn a_run_keeps_its_signal_peak_and_cpu_time_and_only_managers_see_its_command() {
    let mut server = Server::start();
    let script = "i=0; while [ $i -lt 20000 ]; do i=$((i+1)); done; kill -9 $$";
    server.submit(json!({"name": "a", "tasks": [{"command": ["sh", "-c", script]}]}));
    let run = |server: &Server| server.get("/v1/tasks")["items"][0]["tasks"][0]["run"].clone();
    let before =
        eventually("the run's end", || Some(run(&server)).filter(|it| it["ended_at"].is_f64()));
    assert_eq!((&before["exit_code"], &before["signal"]), (&json!(137), &json!(9)));
    assert!(
        before["cpu_seconds"].as_f64() > Some(0.0) && before["peak"]["memory"].as_i64() > Some(0)
    );
    server.stop(Signal::SIGKILL);
    server.start_again("");
    assert_eq!(run(&server), before);
    assert_eq!(server.get("/v1/tasks?commands=true")["items"][0]["command"][2], script);
    let others = server.holder("bob").expect(200, "GET /v1/tasks?commands=true", Value::Null);
    assert_eq!((column(&others, "id"), column(&others, "command")), (json!([1]), json!([null])));
}

#[test]
fn long_keys_end_a_page_early_and_come_once_for_each_app() {
    let server = Server::for_manager("");
    let annotations = json!({"note": "x".repeat(60_000)});
    server.submit(app("first", "default", 1));
    for number in 0..80 {
        let keys = json!({"annotations": annotations, "after": ["first"]});
        server.submit(with(app(&format!("a{number}"), "default", 3), keys));
    }
    let page = server.get("/v1/tasks");
    assert_eq!(page["items"].as_array().unwrap().len(), 71);
    assert_eq!(ranges(&server, "").len(), 81);

    server.call("DELETE /v1/apps/a0/tasks/1", Value::Null);
    let first = server.get("/v1/tasks?id=2&limit=1");
    assert_eq!(first["items"][0]["annotations"], annotations);
    assert_eq!(first["items"][0]["after"][0]["app"], "first");
    let rest = server.get(&format!("/v1/tasks?id=2&cursor={}", first["next"].as_str().unwrap()));
    let keys = ["continued", "annotations", "after"].map(|key| &rest["items"][0][key]);
    assert_eq!(keys, [&json!(true), &Value::Null, &Value::Null]);
    assert_eq!(column(&json!({"items": rest["items"][0]["tasks"]}), "first"), json!([1, 2]));
}
