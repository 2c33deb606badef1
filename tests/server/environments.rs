//! A command's environment lasts as long as it may be needed, and then leaves every file.

use std::fs;
use std::path::Path;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::durability::MANAGED;
use crate::harness::{Account, Server, eventually};

/// The names of the files at or below `path` that have these bytes.
pub fn files_with(path: &Path, secret: &str) -> Vec<String> {
    if let Ok(entries) = fs::read_dir(path) {
        let entries = entries.flatten().filter(|entry| !entry.path().is_symlink());
        return entries.flat_map(|entry| files_with(&entry.path(), secret)).collect();
    }
    let bytes = if path.is_file() { fs::read(path).unwrap_or_default() } else { Vec::new() };
    let has_it = String::from_utf8_lossy(&bytes).contains(secret);
    has_it.then(|| path.file_name().unwrap().to_string_lossy().into()).into_iter().collect()
}

fn stored(server: &Server, secret: &str) -> Vec<String> {
    files_with(&server.path(Server::DATA_DIR), secret)
}

fn command(name: &str, script: &str, secret: &str) -> Value {
    json!({"name": name, "tasks": [{"command": ["sh", "-c", script], "env": {"KEY": secret}}]})
}

#[test]
fn a_finished_apps_environment_is_in_no_file_and_a_failed_apps_is_kept() {
    let mut server = Server::start();
    server.submit(command("good", "[ ${#KEY} = 11 ]", "good-secret"));
    server.submit(command("bad", "false", "bad-secret"));
    server.await_app("good", "state", "finished");
    server.await_app("bad", "state", "failed");
    // The node removes a run's folder once the server has heard of its end.
    eventually("the secret to go", || stored(&server, "good-secret").is_empty().then_some(()));

    server.stop(Signal::SIGKILL);
    server.start_again("");
    server.allotter("backup copy").success();
    assert_eq!(files_with(&server.path("copy"), "good-secret"), [""; 0]);
    assert_eq!(files_with(&server.path("copy"), "bad-secret"), ["copy"]);
    assert!(stored(&server, "bad-secret").contains(&"environments".into()));
}

#[test]
fn a_repeated_submission_is_recognized_after_its_environment_has_gone() {
    let mut server = Server::start();
    server.submit(command("once", "true", "the-secret"));
    let ended = server.await_app("once", "state", "finished");
    for other in ["before a restart", "after one"] {
        let again = server.submit(command("once", "true", "the-secret"));
        assert_eq!((&again["repeated"], &again["ended_at"]), (&json!(true), &ended["ended_at"]));
        assert_eq!(server.submit(command("once", "true", other))["repeated"], false);
        server.await_app("once", "state", "finished");
        eventually("the secret to go", || stored(&server, "the-secret").is_empty().then_some(()));
        server.stop(Signal::SIGTERM);
        server.start_again("");
    }
}

#[test]
fn a_waiting_app_gets_its_environment_after_a_crash_and_from_a_backup() {
    let mut server = Server::for_manager("");
    server.submit(command("late", "echo ${KEY#secret-}", "secret-value"));
    let other = Account::new();
    fs::create_dir_all(other.path(Server::DATA_DIR)).unwrap();
    server.allotter("backup copy").success();
    fs::copy(server.path("copy"), other.path(Server::DATA_DIR).join("state.redb")).unwrap();
    server.stop(Signal::SIGKILL);
    server.start_again("");
    for server in [server, Server::start_in(other, "")] {
        server.await_app("late", "state", "finished");
        assert_eq!(server.allotter("logs late").success(), "value\n");
        eventually("the secret to go", || stored(&server, "secret-value").is_empty().then_some(()));
    }
}

#[test]
fn no_task_starts_without_its_environment() {
    let mut server = Server::for_manager("");
    server.submit(command("late", "true", "the-secret"));
    server.stop(Signal::SIGTERM);
    let data = server.path(Server::DATA_DIR);
    fs::remove_file(data.join("environments")).unwrap();
    server.allotter(&format!("serve --listen 127.0.0.1:0 {MANAGED}")).says(1, "such as `late`");

    fs::remove_file(data.join("state.mark")).unwrap();
    server.start_again("");
    assert_eq!(server.get("/v1/apps/late")["state"], "cancelled");
    assert_eq!(server.get("/v1/apps/late/tasks")["items"][0]["starts"], 0);
}
