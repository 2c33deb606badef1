//! `allotter replay`, on the history of a real server.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::durability::MANAGED;
use crate::harness::*;

const QUEUES: &str = "[[queue]]\nname = 'root.a'\nmax = { cpu = 1 }\n[[queue]]\nname = 'root.b'\n";

fn replay(server: &Server, options: &str) -> Value {
    serde_json::from_str(&server.allotter(&format!("replay -o json {options}")).success()).unwrap()
}

/// Each app that started, with the time.
fn starts(decisions: &Value) -> Vec<(&str, f64)> {
    let placed = decisions.as_array().unwrap().iter().filter(|one| one["kind"] == "placed");
    placed.map(|one| (one["app"].as_str().unwrap(), one["at"].as_f64().unwrap())).collect()
}

#[track_caller]
fn assert_same_starts(found: &Value, real: &[(&str, f64)]) {
    let found = starts(found);
    let is_same = |(a, b): (&(&str, f64), &(&str, f64))| a.0 == b.0 && (a.1 - b.1).abs() < 1e-5;
    assert!(found.len() == real.len() && found.iter().zip(real).all(is_same), "{found:?} {real:?}");
}

/// `second` waits for `first` under the maximum of their queue, over a crash. `other` still runs.
fn with_history() -> Server {
    let mut server = Server::for_manager(QUEUES);
    server.add_cpus(4);
    for (name, queue) in [("first", "a"), ("second", "a"), ("other", "b")] {
        server.submit(app(name, queue, 1));
    }
    server.await_app("other", "running", 1);
    server.stop(Signal::SIGKILL);
    server.start_again(MANAGED);
    for name in ["first", "second"] {
        server.await_app(name, "running", 1);
        server.call("POST /v1/reports", json!([{"app": name, "task": 0}]));
    }
    server.write("wider.toml", &QUEUES.replace("cpu = 1", "cpu = 2"));
    server
}

#[test]
fn the_same_file_gives_the_real_starts_and_another_gives_its_own() {
    let server = with_history();
    let json = replay(&server, "--config config.toml --config wider.toml");
    let decisions = server.get("/v1/decisions");
    let real = starts(&decisions["items"]);
    assert_same_starts(&json["actual"]["decisions"], &real);
    assert_same_starts(&json["runs"][0]["decisions"], &real);
    assert_eq!(json["runs"][1]["config"], "wider.toml");
    let [actual, wider] =
        [&json["actual"], &json["runs"][1]].map(|run| &run["summary"]["queues"][0]);
    assert!(actual["app_waits"]["max"].as_f64().unwrap() > 0.0 && wider["app_waits"]["max"] == 0.0);

    let usage = server.get("/v1/usage")["items"][0]["hours"]["cpu"].as_f64().unwrap();
    let seconds = json["actual"]["summary"]["seconds"].as_f64().unwrap();
    for queue in [actual, wider] {
        let [hours, share] = ["hours", "shares"].map(|key| queue[key]["cpu"].as_f64().unwrap());
        assert!((hours / usage - 1.0).abs() < 1e-6, "{queue}");
        assert!(hours * 3600.0 / (4.0 * seconds) <= share + 1e-9 && share < 0.5, "{queue}");
    }
}

#[test]
fn a_replay_has_a_table_and_a_page_with_what_happened_first() {
    let server = with_history();
    let table = server.allotter("replay --config wider.toml --report page.html").success();
    let rows: Vec<_> = table.lines().filter(|line| line.starts_with("root.a")).collect();
    assert!(
        rows[0].contains("actual") && rows[1].contains("wider.toml") && rows[1].contains("cpu"),
        "{table}"
    );
    let page = std::fs::read_to_string(server.path("page.html")).unwrap();
    for words in ["beside what really happened", "wider.toml", "root.b", "<svg"] {
        assert!(page.contains(words), "{words}");
    }
}

#[test]
fn the_other_files_rules_place_the_apps_or_reject_them() {
    let server = Server::for_manager("");
    server.add_cpus(2);
    server.submit(json!({"name": "unnamed", "tasks": [{"resources": {"cpu": 1}}]}));
    server.submit(app("named", "default", 1));
    let rules =
        "[[partition]]\nplacement = [{ rule = 'named' }, { rule = 'fixed', queue = 'root.b' }]\n";
    server.write("rules.toml", &format!("{rules}{QUEUES}[[queue]]\nname = 'root.default'"));
    let json = replay(&server, "--config rules.toml --no-decisions");
    let queues = |run: &Value| column(&json!({"items": run["summary"]["queues"]}), "queue");
    assert_eq!(queues(&json["actual"]), json!(["root.default"]));
    assert_eq!(queues(&json["runs"][0]), json!(["root.b", "root.default"]));
    server.write("tiny.toml", "[[queue]]\nname = 'root.default'\nmax = { cpu = '500m' }");
    server.allotter("replay --config tiny.toml").says(0, "tiny.toml rejects 2 apps");
}

#[test]
fn commands_that_run_at_the_start_stay_and_those_that_wait_take_their_turn() {
    let server = Server::start();
    server.set_local_cpus(1);
    for name in ["first", "second"] {
        let mut run = server.script(&format!("--detach --name {name}"), "sleep 600");
        Running::start(&mut run).finish().success();
    }
    server.await_app("first", "running", 1);
    let from = jiff::Timestamp::now();
    server.allotter("cancel first").success();
    server.await_app("second", "running", 1);
    server.write("same.toml", "");
    let json = replay(&server, &format!("--config same.toml --from {from}"));
    let (actual, replayed) = (&json["actual"], &json["runs"][0]);
    assert_eq!(
        Vec::from_iter(starts(&replayed["decisions"]).iter().map(|start| start.0)),
        ["second"]
    );
    assert_eq!(actual["summary"]["apps"], replayed["summary"]["apps"]);
    assert_eq!(actual["summary"]["apps"]["cancelled"], 1);
    server.allotter("cancel second").success();
}

#[test]
fn what_cannot_be_replayed_is_an_error_that_says_why() {
    let server = Server::for_manager("resources.licence = { kind = 'count' }");
    server.write("plain.toml", "");
    server.add_cpus(1);
    server.allotter("replay --config plain.toml").says(1, "the history has no app");
    server.submit(json!({"name": "a", "tasks": [{"resources": {"licence": 1}}]}));
    server.allotter("replay --config plain.toml").says(1, "the resource `licence`");
    server.allotter("replay --config config.toml --to 2020").says(1, "no history of that time");
    server.allotter("replay --config config.toml --from 01/02/2027").says(1, "2027-02-01");
    server.allotter("replay --config absent.toml").says(1, "cannot read absent.toml");
    server.allotter("replay --config plain.toml --report plain.toml").says(1, "would overwrite");
    server.allotter("replay").says(2, "--config");
}

#[test]
fn only_admins_may_read_the_history() {
    let server = Server::for_manager("");
    for holder in ["ann", "--agent n"] {
        let token = server.allotter(&format!("token create {holder}")).success();
        let bearer = format!("Bearer {}", token.trim());
        assert_eq!(
            server.send("GET /v1/history", &[("Authorization", &bearer)], b"").status(),
            403
        );
    }
    assert_eq!(server.send("GET /v1/history", &[], b"").status(), 401);
    assert_eq!(server.get("/v1/history")["apps"], json!([]));
}

#[test]
fn requeues_and_start_times_are_replayed() {
    let server = Server::for_manager(QUEUES);
    server.add_cpus(4);
    let report = |outcome| {
        server.call("POST /v1/reports", json!([{"app": "again", "task": 0, "outcome": outcome}]));
    };
    let now = server.submit(app("again", "b", 2))["submitted_at"].as_f64().unwrap();
    server.submit(with(app("later", "b", 1), json!({"start_after": now + 2.0})));
    server.await_app("again", "running", 2);
    server.allotter("requeue again --task 0").success();
    report("failed");
    server.await_app("later", "running", 1);
    let decisions = server.get("/v1/decisions");
    let mut real = starts(&decisions["items"]);
    assert_eq!(real.len(), 4);
    // A real timer fires a little late, and a replay's exactly.
    let (_, later) = real.iter_mut().find(|(app, _)| *app == "later").unwrap();
    assert!(*later >= now + 2.0);
    *later = (now + 2.0).ceil();
    assert_same_starts(&replay(&server, "--config config.toml")["runs"][0]["decisions"], &real);

    // The history does not say when a task that had failed was requeued, but its next run is there.
    report("failed");
    server.allotter("requeue again --task 0").success();
    server.await_app("again", "running", 2);
    let json = replay(&server, "--config config.toml");
    for run in [&json["actual"], &json["runs"][0]] {
        assert_eq!(starts(&run["decisions"]).len(), 5);
    }
}

#[test]
fn a_gang_runs_until_its_requeue_though_a_member_has_ended() {
    for outcome in ["finished", "failed"] {
        let server = Server::for_manager(QUEUES);
        server.add_cpus(4);
        let report = |task: u32, outcome| {
            server
                .call("POST /v1/reports", json!([{"app": "g", "task": task, "outcome": outcome}]));
        };
        let group = json!({"count": 2, "min": 1, "resources": {"cpu": 1}});
        server.submit(json!({"name": "g", "queue": "b", "gang": true, "tasks": [group]}));
        server.await_app("g", "running", 2);
        report(0, outcome);
        server.allotter("requeue g --suspend").success();
        report(1, "failed");
        server.allotter("resume g").success();
        server.await_app("g", "running", 2);
        (0..2).for_each(|task| report(task, "finished"));
        let decisions = server.get("/v1/decisions");
        let stop = |decisions: &Value| {
            let first = decisions.as_array().unwrap().iter().find(|one| one["kind"] == "stopping");
            first.unwrap()["at"].as_f64().unwrap()
        };
        let json = replay(&server, "--config config.toml");
        for run in [&json["actual"], &json["runs"][0]] {
            assert_same_starts(&run["decisions"], &starts(&decisions["items"]));
            assert!(
                (stop(&run["decisions"]) - stop(&decisions["items"])).abs() < 1e-5,
                "{outcome}"
            );
        }
    }
}
