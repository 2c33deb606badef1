//! Nothing that was acknowledged is lost, whatever stops the server.

use std::collections::HashSet;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{ONE_AT_A_TIME, Server, UNTIL_GO, app, column, eventually, with};

pub const MANAGED: &str = "--config config.toml --no-local-node";

pub fn stop(server: &mut Server, signal: Signal) {
    server.process.signal(signal);
    let code = server.process.finish().code;
    assert_eq!(code, (signal == Signal::SIGTERM).then_some(0));
}

pub fn start_again(server: &mut Server) {
    (server.process, server.url) = server.serve(MANAGED);
}

fn items(server: &Server, path: &str) -> Vec<Value> {
    server.get(path)["items"].as_array().unwrap().clone()
}

/// `None` if the server went before it had answered. It must not refuse.
fn attempt(server: &Server, path: &str, body: Option<Value>) -> Option<Value> {
    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    let url = format!("{}{path}", server.url);
    let answer = match body {
        Some(body) => agent.post(url).header("Authorization", server.bearer()).send_json(body),
        None => agent.get(url).header("Authorization", server.bearer()).call(),
    };
    assert!(!matches!(answer, Err(ureq::Error::StatusCode(_))), "{path}: {answer:?}");
    answer.ok()?.body_mut().read_json().ok()
}

/// Follows the decisions, and ends each task that is placed.
#[derive(Default)]
struct Manager {
    seen: Vec<Value>,
    /// How many of them it has been told that it has dealt with.
    handled: usize,
}

impl Manager {
    fn step(&mut self, server: &Server) -> Option<()> {
        let page = attempt(server, &format!("/v1/decisions?after={}", self.seen.len()), None)?;
        self.seen.extend(page["items"].as_array().unwrap().iter().cloned());
        let placed = self.seen[self.handled..].iter().filter(|each| each["kind"] == "placed");
        let ends: Vec<_> = placed
            .map(|each| json!({"app": each["app"], "task": each["task"], "placement": each["seq"]}))
            .collect();
        if !ends.is_empty() {
            attempt(server, "/v1/reports", Some(ends.into()))?;
        }
        self.handled = self.seen.len();
        Some(())
    }
}

#[test]
fn a_loaded_server_is_killed_twenty_times_and_loses_nothing() {
    const TASKS: u32 = 6;
    let mut server = Server::for_manager("");
    server.add_cpus(8);
    let (mut manager, mut acknowledged) = (Manager::default(), [vec![], vec![], vec![]]);
    for round in 0..20 {
        let (server_now, count) = (&server, &AtomicUsize::new(0));
        std::thread::scope(|scope| {
            for (user, names) in acknowledged.iter_mut().enumerate() {
                scope.spawn(move || {
                    for name in (0..50).map(|number| format!("u{user}-r{round}-{number}")) {
                        let body = json!([app(&name, "default", TASKS)]);
                        let Some(_) = attempt(server_now, "/v1/apps", Some(body)) else { break };
                        names.push(json!(name));
                        count.fetch_add(1, Relaxed);
                    }
                });
            }
            scope.spawn(|| while manager.step(server_now).is_some() {});
            eventually("some load", || (count.load(Relaxed) > 5 + round % 7).then_some(()));
            server_now.process.signal(Signal::SIGKILL);
        });
        server.process.finish();
        start_again(&mut server);
        server.call("POST /v1/audit", Value::Null);
        let kept = items(&server, "/v1/decisions?after=0&limit=100000");
        assert!(kept.starts_with(&manager.seen), "a decision that was read has changed");
        let released = kept.iter().filter(|each| each["kind"] == "released").count();
        assert!(
            released
                >= manager.seen[..manager.handled]
                    .iter()
                    .filter(|each| each["kind"] == "placed")
                    .count()
        );
    }
    assert_ne!(server.get("/v1/queues")["items"][0]["waiting"], 0, "no line was ever tested");

    server.call("PUT /v1/nodes/n/resources", json!({"cpu": 500}));
    eventually("every app to end", || {
        manager.step(&server).unwrap();
        (server.get("/v1/queues")["items"][0]["apps"] == 0).then_some(())
    });
    manager.step(&server).unwrap();
    let apps: Vec<_> =
        items(&server, "/v1/apps?limit=5000").iter().map(|app| app["name"].clone()).collect();
    for names in &acknowledged {
        let own: HashSet<_> = names.iter().collect();
        assert!(apps.iter().filter(|name| own.contains(name)).eq(names));
    }
    // Each task once, and every app in its turn.
    let placed = manager.seen.iter().filter(|each| each["kind"] == "placed");
    let placed: Vec<_> = placed.map(|each| (&each["app"], each["task"].clone())).collect();
    let expected =
        apps.iter().flat_map(|app| (0..TASKS).map(move |task| (app, json!(task.to_string()))));
    assert_eq!(placed, expected.collect::<Vec<_>>());
    assert!(manager.seen.iter().zip(1..).all(|(decision, seq)| decision["seq"] == seq));
}

#[test]
fn every_read_is_the_same_after_a_restart_and_metrics_start_again() {
    let mut server = Server::for_manager("[[queue]]\nname = 'root.a'\nmax = { cpu = 3 }");
    server.call(
        "POST /v1/nodes",
        json!([{"name": "n", "count": 2, "resources": {"cpu": 2}, "labels": {"rack": "r"}}]),
    );
    for name in ["first", "second", "third"] {
        server.submit(app(name, "a", 2));
    }
    server.await_app("second", "running", 1);
    server.call("POST /v1/nodes/n2/drain", Value::Null);
    server.call("DELETE /v1/apps/third", Value::Null);
    let paths = ["apps", "apps/second", "apps/second/tasks", "nodes", "queues", "decisions"];
    let read = |server: &Server| paths.map(|path| server.get_steady(&format!("/v1/{path}")));
    let before = read(&server);
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        stop(&mut server, signal);
        start_again(&mut server);
        assert_eq!(read(&server), before);
        assert_eq!(server.metric("allotter_placement_latency_seconds_count"), Some(0.0));
        assert_eq!(server.submit(app("first", "a", 2))["repeated"], true);
    }
}

#[test]
fn resources_and_partitions_may_change_between_runs_unless_they_are_in_use() {
    let mut server = Server::for_manager("");
    let declared =
        "resources.seat.kind = 'count'\npartition = [{ name = 'default' }, { name = 'old' }]";
    server.write("config.toml", declared);
    server.call("POST /v1/config/reload", Value::Null);
    server.call(
        "POST /v1/nodes",
        json!([{"name": "n", "resources": {"seat": 2}}, {"name": "o", "partition": "old"}]),
    );
    server.submit(json!({"name": "a", "tasks": [{"resources": {"seat": 1}}]}));
    server.await_app("a", "running", 1);
    stop(&mut server, Signal::SIGKILL);

    let before = crate::durability_files::contents(&server);
    for (config, words) in [
        (declared.replace("seat", "desk"), "the node `n` has the resource `seat`"),
        (declared.replace("count", "bytes"), "the node `n` has the resource `seat`"),
        (declared.replace("old", "new"), "partition old still has nodes"),
    ] {
        server.write("config.toml", &config);
        server.allotter(&format!("serve --listen 127.0.0.1:0 {MANAGED}")).says(1, words);
        assert!(crate::durability_files::contents(&server) == before);
    }
    server.write("config.toml", &format!("resources.disk.kind = 'bytes'\n{declared}"));
    start_again(&mut server);
    assert_eq!(server.get("/v1/nodes/n")["requested"], json!({"seat": 1}));

    for call in ["DELETE /v1/apps/a", "DELETE /v1/nodes/n", "DELETE /v1/nodes/o"] {
        server.call(call, Value::Null);
    }
    stop(&mut server, Signal::SIGKILL);
    server.write("config.toml", "");
    start_again(&mut server);
    assert_eq!(server.get("/v1/apps/a")["state"], "cancelled");
    assert_eq!(column(&server.get("/v1/queues"), "partition"), json!(["default", "default"]));
}

/// Writes past this many bytes of a file then fail, as they do on a full disk.
pub fn limit_files(server: &Server, bytes: &str) {
    let arguments = [format!("--pid={}", server.process.child.id()), format!("--fsize={bytes}:")];
    assert!(Command::new("prlimit").args(arguments).status().unwrap().success());
}

#[test]
fn a_disk_that_fills_refuses_new_work_and_lets_the_rest_go_on() {
    let mut server = Server::for_manager("");
    server.add_cpus(1);
    limit_files(&server, "1000000");
    let tags = json!({"tags": (0..20).map(|n| (format!("t{n}"), json!("x".repeat(60)))).collect::<serde_json::Map<_, _>>()});
    let body =
        |number| json!([with(app(&format!("a{number}"), "default", 1), tags.clone())]).to_string();
    let taken =
        (0..5000).take_while(|&n| server.text("POST /v1/apps", &body(n)).status() == 200).count();
    server.refused("POST /v1/apps", &body(taken), 507);
    server.refused(&format!("GET /v1/apps/a{taken}"), "", 404);
    server.call("POST /v1/reports", json!([{"app": "a0", "task": 0}]));
    server.await_app("a1", "running", 1);

    limit_files(&server, "unlimited");
    assert_eq!(server.text("POST /v1/apps", &body(taken)).status(), 200);
    stop(&mut server, Signal::SIGKILL);
    start_again(&mut server);
    assert_eq!(items(&server, "/v1/apps?limit=5000").len(), taken + 1);
}

#[test]
fn while_no_write_works_reads_go_on_and_nothing_unstored_is_shown() {
    let mut server = Server::for_manager("");
    server.add_cpus(1);
    for name in ["a", "b", "c"] {
        server.submit(app(name, "default", 1));
    }
    let states = |server: &Server| column(&server.get("/v1/apps"), "state");
    let before = json!(["running", "waiting", "waiting"]);
    for crash in [true, false] {
        limit_files(&server, "0");
        server.refused("DELETE /v1/apps/a", "", 503);
        server.refused("DELETE /v1/apps/c", "", 507);
        server.refused("POST /v1/apps", &json!([app("d", "default", 1)]).to_string(), 507);
        assert_eq!(states(&server), before);
        assert_eq!(server.get("/v1/decisions")["latest"], 1);
        server.get("/v1/apps/b/why");
        assert_eq!(server.metric("allotter_store_stalled"), Some(1.0));
        if crash {
            stop(&mut server, Signal::SIGTERM);
            start_again(&mut server);
            assert_eq!(states(&server), before);
        }
    }
    limit_files(&server, "unlimited");
    server.await_app("b", "running", 1);
    server.submit(app("d", "default", 1));
    stop(&mut server, Signal::SIGKILL);
    start_again(&mut server);
    assert_eq!(states(&server), json!(["cancelled", "running", "waiting", "waiting"]));
}

#[test]
fn no_command_starts_before_its_placement_is_stored_and_no_end_is_lost() {
    let server = Server::with_config(ONE_AT_A_TIME);
    for (name, script) in [
        ("first", format!("echo $$ > pid; {UNTIL_GO}; exit 3")),
        ("second", "touch started".into()),
    ] {
        let run = server.script(&format!("--detach --name {name}"), &script).output().unwrap();
        assert!(run.status.success());
    }
    server.process_in("pid");
    limit_files(&server, "0");
    server.write("go", "");
    eventually("the stall", || {
        (server.metric("allotter_store_stalled") == Some(1.0)).then_some(())
    });
    assert_eq!(column(&server.get("/v1/apps"), "state"), json!(["running", "waiting"]));
    assert!(!server.path("started").exists());

    limit_files(&server, "unlimited");
    server.await_app("second", "state", "finished");
    assert!(server.path("started").exists());
    assert_eq!(server.get("/v1/apps/first/tasks")["items"][0]["exit_code"], 3);
}
