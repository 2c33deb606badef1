//! `allotter demo`, as a newcomer follows what it prints.

use std::fs;
use std::path::Path;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::{Account, Finished, Running, Server, eventually};

/// With its files in the account's `tmp`.
fn start(account: &Account) -> Running {
    fs::create_dir(account.path("tmp")).unwrap();
    let mut command = account.command("demo --listen 127.0.0.1:0");
    command.env("TMPDIR", account.path("tmp")).env("ALLOTTER_DATA_DIR", account.path("data"));
    let demo = Running::start(&mut command);
    demo.await_text("stdout", "Ctrl-C");
    demo
}

/// Runs `allotter` in a shell that has had the demo's `export` lines.
fn pointed_at(demo: &Running, account: &Account, words: &str) -> Finished {
    let welcome = demo.text("stdout");
    let exports: Vec<_> = welcome.lines().filter(|line| line.contains("export ")).collect();
    let script = format!("{}\n\"$0\" {words}", exports.join("\n"));
    Running::start(account.program("sh").args(["-c", &script, env!("CARGO_BIN_EXE_allotter")]))
        .finish()
}

fn entries(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[test]
fn the_demo_is_busy_at_once_and_soon_evicts_and_lends_and_leaves_nothing_behind() {
    let account = Account::new();
    let mut demo = start(&account);
    let welcome = demo.text("stdout");
    assert!(welcome.contains("is simulated") && welcome.contains("/#token="), "{welcome}");
    let table = |name: &str| -> Vec<Value> {
        let json = pointed_at(&demo, &account, &format!("{name} -o json")).success();
        serde_json::from_str(&json).unwrap()
    };
    let count = |record: &Value, key: &str| record[key].as_u64().unwrap();

    let (nodes, apps) = (table("nodes"), table("apps"));
    assert_eq!(nodes.len(), 200);
    assert!(nodes.iter().all(|node| node["runs_commands"] == false && node["used"].is_object()));
    let having = |key: &str| nodes.iter().filter(|node| !node[key].is_null()).count();
    assert_eq!(["drain_reason", "failed_check", "maintenance"].map(having), [1, 1, 6]);
    assert!(apps.iter().map(|app| count(app, "running")).sum::<u64>() > 1000);
    for reason in ["too small", "per zone", "its max of", "group students", "short of cpu"] {
        assert!(apps.iter().any(|app| app["reason"].to_string().contains(reason)), "{reason}");
    }

    let is_a = |app: &Value, kind: &str| app["name"].as_str().unwrap().starts_with(kind);
    let second_stage = apps.iter().find(|app| is_a(app, "transform-")).unwrap();
    assert!(second_stage["reason"].to_string().contains("extract-"), "{second_stage}");

    eventually("an eviction for a guarantee, a loan, and an app with one failed task", || {
        let apps = table("apps");
        let evicts = apps.iter().any(|app| app["last_eviction"]["eviction"]["why"] == "guarantee");
        let has_failed = |app: &Value| app["state"] == "failed" && count(app, "failed") == 1;
        let fails = apps.iter().any(|app| is_a(app, "validate-") && has_failed(app));
        let seen = evicts && fails && apps.iter().any(|app| count(app, "opportunistic") > 0);
        // Each look has the server explain every wait.
        std::thread::sleep(std::time::Duration::from_millis(if seen { 0 } else { 500 }));
        seen.then_some(())
    });

    let draft = welcome.lines().find_map(|line| line.split_once("config plan ")).unwrap().1;
    pointed_at(&demo, &account, &format!("config check {draft}")).success();

    demo.signal(Signal::SIGINT);
    demo.finish().success();
    assert_eq!(entries(&account.path("")), ["tmp"]);
    assert_eq!(entries(&account.path("tmp")), [""; 0]);
}

#[test]
fn clients_still_find_the_real_server_and_a_closed_terminal_ends_the_demo() {
    let server = Server::for_manager("");
    server.add_cpus(1);
    let mut demo = start(&server);
    assert_eq!(server.allotter("nodes").success().lines().count(), 2);
    assert_eq!(entries(&server.path(Server::DATA_DIR).join("servers")).len(), 1);

    demo.signal(Signal::SIGHUP);
    demo.finish().success();
    assert_eq!(entries(&server.path("tmp")), [""; 0]);
}

#[test]
fn the_demo_stays_on_loopback_and_at_the_address_that_it_is_given() {
    let server = Server::for_manager("");
    server.allotter("demo --listen 0.0.0.0:0").says(1, "only on loopback");
    let taken = server.url.strip_prefix("http://").unwrap();
    server.allotter(&format!("demo --listen {taken}")).says(1, "cannot listen on");
}
