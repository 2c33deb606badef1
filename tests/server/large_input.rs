//! Input that is short to write and large to hold is refused before it is built.

use serde_json::json;

use crate::harness::{Account, Server, with};

fn list(item: &str, count: usize) -> String {
    format!("[{}]", vec![item; count].join(","))
}

fn app_of(groups: &str) -> String {
    format!(r#"[{{"name": "a", "tasks": {groups}}}]"#)
}

/// The most that the server's process has had in memory.
fn peak_mib(server: &Server) -> u64 {
    let path = format!("/proc/{}/status", server.process.child.id());
    let status = std::fs::read_to_string(path).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() >> 10
}

#[track_caller]
fn too_large(server: &Server, call: &str, body: &str, limit: &str) {
    let response = server.text(call, body);
    let answer: String = response.body().chars().take(500).collect();
    assert!(response.status() == 413 && answer.contains(limit), "{call}: {answer}");
}

#[test]
fn every_call_with_a_body_refuses_too_many_objects_or_values_without_building_them() {
    let server = Server::for_manager("");
    let before = peak_mib(&server);
    too_large(&server, "POST /v1/apps", &app_of(&list("{}", 3_000_000)), "500000 JSON objects");
    let words = format!(r#"[{{"command": {}}}]"#, list(r#""""#, 3_000_000));
    too_large(&server, "POST /v1/apps", &app_of(&words), "2000000 JSON values");

    // Some calls look for their app before they read the body.
    server.submit(json!({"name": "n", "open": true}));
    let (objects, mut calls) = (list("{}", 500_001), 0);
    for (path, methods) in server.get("/openapi.json")["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            if operation.get("requestBody").is_some() {
                let call = format!("{} {}", method.to_uppercase(), path.replace("{name}", "n"));
                too_large(&server, &call, &objects, "500000 JSON objects");
                calls += 1;
            }
        }
    }
    assert!(calls >= 11, "{calls}");
    assert!(peak_mib(&server) < before + 150, "from {before} to {} MiB", peak_mib(&server));
}

#[test]
fn a_call_has_a_bounded_number_of_groups_by_every_way_in() {
    let server = Server::for_manager("");
    let (apps, limit) = (app_of(&list("{}", 100_001)), "100000 groups");
    too_large(&server, "POST /v1/apps", &apps, limit);
    too_large(&server, "POST /v1/previews/submission", &format!(r#"{{"app": {apps}}}"#), limit);
    too_large(&server, "POST /v1/apps", &list(r#"{"name": "a", "open": true}"#, 100_001), limit);
    let tiers = format!(r#"{{"delay_or": {}}}"#, list("{}", 250));
    too_large(&server, "POST /v1/apps", &app_of(&list(&tiers, 400)), limit);
    server.submit(json!({"name": "a", "open": true}));
    too_large(&server, "POST /v1/tasks", &list(r#"{"app": "a"}"#, 100_001), limit);

    // Each is large enough to need a permit, and gives it back.
    let ann = server.holder("ann");
    for name in ["b", "c", "d"] {
        let tasks = json!([{"command": vec!["x"; 60_000]}]);
        ann.expect(200, "POST /v1/apps", json!([{"name": name, "tasks": tasks}]));
    }
}

#[test]
fn tiers_do_not_multiply_a_requirement_without_bound() {
    let server = Server::for_manager("");
    let values: Vec<_> = (0..4096).collect();
    let tiers: Vec<_> = (0..256).map(|tier| json!({"require": {"tier": tier}})).collect();
    let group = json!({"require": {"a": values}, "delay_or": tiers});
    let (apps, limit) = (app_of(&list(&group.to_string(), 20)), "256 MiB");
    too_large(&server, "POST /v1/apps", &apps, limit);
    too_large(&server, "POST /v1/previews/submission", &format!(r#"{{"app": {apps}}}"#), limit);
    server.submit(json!({"name": "a", "open": true}));
    let addition = with(group, json!({"app": "a"}));
    too_large(&server, "POST /v1/tasks", &list(&addition.to_string(), 20), limit);
}

#[test]
fn a_waiting_gang_takes_no_memory_for_each_task() {
    let server = Server::for_manager("");
    let before = peak_mib(&server);
    for number in 0..20 {
        let tasks = json!([{"count": 1_000_000, "resources": {"cpu": 1}}]);
        server.submit(json!({"name": format!("gang-{number}"), "gang": true, "tasks": tasks}));
    }
    assert!(peak_mib(&server) < before + 100, "from {before} to {} MiB", peak_mib(&server));
}

#[test]
fn a_preview_gives_up_when_too_many_tasks_start_however_many_wait() {
    let server = Server::for_manager("");
    let before = peak_mib(&server);
    let trial = |resources| {
        let app = json!({"name": "a", "tasks": [{"count": 10_000_000}]});
        json!({"app": [app], "node": [{"name": "n", "resources": resources}]}).to_string()
    };
    let few = server.text("POST /v1/previews/submission", &trial(json!({"slots": 7})));
    assert!(few.body().contains(r#""started":7"#), "{}", few.body());
    let all = server.text("POST /v1/previews/submission", &trial(json!({"slots": 10_000_000})));
    assert_eq!(all.status(), 422);
    assert!(all.body().contains("more than 1000000 tasks would start"), "{}", all.body());
    assert!(peak_mib(&server) < before + 600, "from {before} to {} MiB", peak_mib(&server));
}

#[test]
fn a_file_with_too_many_tables_or_elements_is_refused_before_it_is_parsed() {
    let (server, account) = (Server::for_manager(""), Account::new());
    let toml = format!("app = [{{ name = 'a', tasks = {} }}]", list("{}", 1_000_000));
    account.write("many.toml", &toml);
    for command in ["submit", "config check", "simulate"] {
        account.allotter(&format!("{command} many.toml")).says(1, "more than 1000000 tables");
    }
    let trial = json!({"toml": toml}).to_string();
    assert!(server.text("POST /v1/previews/config", &trial).body().contains("1000000 tables"));
    account.write("lines.toml", &"\n".repeat(12_000_001));
    account.allotter("submit lines.toml").says(1, "more than 12000000 TOML tokens");

    account.write("many.json", &format!(r#"{{"rules": {}}}"#, list("{}", 500_000)));
    account.allotter("config import many.json").says(1, "more than 500000 JSON objects");
    account.write("many.xml", &format!("<allocations>{}</allocations>", "<a/>".repeat(2_000_000)));
    account.allotter("config import many.xml").says(1, "more than 2000000 elements");
}
