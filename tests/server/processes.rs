//! No process outlives its task's resources. The scripts need Linux's `setsid`.
#![cfg(target_os = "linux")]

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::harness::{Running, SHORT_GRACE, Server, column, eventually, is_alive};

/// Leaves a child, a child in a session of its own, and an orphan in another.
const SPREAD: &str = "sleep 120 & echo $! > child
    setsid sh -c 'echo $$ > escaped; exec sleep 120' &
    (setsid sh -c 'echo $$ > orphan; exec sleep 120' &)
    until [ -s escaped ] && [ -s orphan ]; do sleep 0.01; done";

fn spread(server: &Server, then: &str) -> (Running, [Pid; 3]) {
    let run = Running::start(&mut server.script("--name tree", &format!("{SPREAD}\n{then}")));
    (run, ["child", "escaped", "orphan"].map(|name| server.process_in(name)))
}

#[test]
fn cancelling_stops_the_whole_tree() {
    let server = Server::start();
    let (mut run, tree) = spread(&server, "wait");
    assert_eq!(tree.map(is_alive), [true; 3]);
    server.allotter("cancel tree").success();
    server.await_app("tree", "state", "cancelled");
    assert_eq!(tree.map(is_alive), [false; 3]);
    run.finish().says(143, "tree was cancelled");
}

#[test]
fn leftovers_are_stopped_before_the_capacity_is_released() {
    let server = Server::start();
    let (mut run, tree) = spread(&server, "exit 0");
    server.await_app("tree", "state", "finished");
    assert_eq!(tree.map(is_alive), [false; 3]);
    run.finish().success();
}

#[test]
fn a_task_that_ignores_sigterm_keeps_its_capacity_until_it_is_killed() {
    let server = Server::with_config(SHORT_GRACE);
    let mut run = Running::start(
        &mut server.script("--name deaf", "trap '' TERM; echo $$ > main; sleep 120"),
    );
    let main = server.process_in("main");
    let answer = server.call("DELETE /v1/apps/deaf", json!(null));
    assert_eq!((&answer["state"], &answer["running"]), (&json!("stopping"), &json!(1)));
    assert_eq!(run.finish().code, Some(137));
    assert!(!is_alive(main));
    assert_eq!(
        column(&server.get("/v1/decisions"), "kind"),
        json!(["placed", "stopping", "released"])
    );
}

#[test]
fn the_grace_period_decides_whether_a_slow_task_gets_to_save_its_work() {
    // The default gives a checkpoint more than a few seconds.
    for (config, saving, code) in [("", 6, 3), ("server.stop_grace = '0s'", 4, 137)] {
        let server = Server::with_config(config);
        let script =
            format!("trap 'sleep {saving}; exit 3' TERM; sleep 120 & echo $$ > main; wait");
        let mut run = Running::start(&mut server.script("--name slow", &script));
        server.process_in("main");
        server.allotter("cancel slow").success();
        assert_eq!(run.finish().code, Some(code), "{config}");
    }
}

#[test]
fn a_script_that_is_killed_does_not_go_on_to_its_next_line() {
    let server = Server::with_config(SHORT_GRACE);
    let script = "trap '' TERM
        for i in $(seq 40); do (sleep 120; : > went-on) & done; echo $$ > main; wait";
    let mut run = Running::start(&mut server.script("--name deaf", script));
    server.process_in("main");
    server.allotter("cancel deaf").success();
    assert_eq!(run.finish().code, Some(137));
    assert!(!server.path("went-on").exists());
}

#[test]
fn what_a_supervisor_left_when_it_died_unseen_is_killed_before_the_capacity_is_released() {
    let mut server = Server::start();
    let (mut run, tree) = spread(&server, "echo $PPID > supervisor; wait");
    let supervisor = server.process_in("supervisor");
    server.stop(Signal::SIGKILL);
    kill(supervisor, Signal::SIGKILL).unwrap();
    eventually("the supervisor to go", || (!is_alive(supervisor)).then_some(()));
    server.start_again("");
    server.await_app("tree", "state", "failed");
    assert_eq!(tree.map(is_alive), [false; 3]);
    run.finish().says(137, "the task's supervisor has died");
}

#[test]
fn a_task_does_not_outlive_a_supervisor_that_is_killed() {
    let server = Server::start();
    let mut run = Running::start(
        &mut server.script("", "echo $PPID > supervisor; echo $$ > main; sleep 120"),
    );
    let main = server.process_in("main");
    kill(server.process_in("supervisor"), Signal::SIGKILL).unwrap();
    assert_eq!(run.finish().code, Some(137));
    assert!(!is_alive(main));
}
