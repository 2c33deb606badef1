//! A command's environment lasts as long as it may be needed, and then leaves every file.

use std::fs;
use std::path::Path;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::durability::MANAGED;
use crate::harness::{Account, Running, Server, eventually};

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

const TWO_APPS: &str = r#"
[[app]]
name = "plain"
tasks = [{ command = ["sh", "-c", "echo $KEY/$OTHER"] }]
[[app]]
name = "own"
tasks = [{ command = ["sh", "-c", "echo $KEY/$OTHER"], env = { KEY = "files" } }]
"#;

#[test]
fn submit_keeps_the_callers_environment_and_is_a_repeat_from_another_shell() {
    let mut server = Server::for_manager("");
    server.write("apps.toml", TWO_APPS);
    let submit = |server: &Server, options: &str, value: &str| {
        let mut command = server.command(&format!("submit apps.toml -o json {options}"));
        command.env("KEY", value).env("OTHER", value).env("ALLOTTER_TOKEN", &server.token);
        let apps: Value =
            serde_json::from_str(&Running::start(&mut command).finish().success()).unwrap();
        crate::harness::column(&apps, "repeated")
    };
    assert_eq!(submit(&server, "", "first"), json!([false, false]));
    assert_eq!(stored(&server, &server.token), ["admin.token"]);
    server.stop(Signal::SIGKILL);
    server.start_again(MANAGED);
    assert_eq!(submit(&server, "", "second"), json!([true, true]));
    assert_eq!(submit(&server, "--no-env", "third"), json!([true, true]));
    server.write("other.toml", &TWO_APPS.replace("files", "edited"));
    server.allotter("submit other.toml").says(1, "own");

    let _agent = server.agent(&server.url, "a");
    let logs = || {
        ["plain", "own"].map(|app| {
            server.await_app(app, "state", "finished");
            server.allotter(&format!("logs {app}")).success()
        })
    };
    assert_eq!(logs(), ["first/first\n", "files/first\n"]);
    assert_eq!(submit(&server, "--no-env", "fourth"), json!([false, false]));
    assert_eq!(logs(), ["/\n", "files/\n"]);
}

#[test]
fn run_can_leave_the_environment_out() {
    let server = Server::start();
    for (options, said) in [("", "[kept]\n"), ("--no-env", "[]\n")] {
        let mut command = server.script(options, "echo [$KEY]");
        assert_eq!(Running::start(command.env("KEY", "kept")).finish().success(), said);
    }
}

#[test]
fn an_inherited_environment_is_checked_and_counts_for_each_command() {
    let server = Server::for_manager("");
    let call = |variables: Value, groups: usize| {
        let tasks = vec![json!({"command": ["true"]}); groups];
        json!([{"name": "a", "inherited_env": variables, "tasks": tasks}]).to_string()
    };
    for bad in [json!({"A=B": ""}), json!({"A": "\0"})] {
        assert_eq!(
            server.refused("POST /v1/apps", &call(bad, 1), 422)["field"],
            "[0].inherited_env"
        );
    }
    server.refused("POST /v1/apps", &call(json!({"A": "x".repeat(1 << 20)}), 300), 413);
}
