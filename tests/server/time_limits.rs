//! A task is stopped at its time limit.

use serde_json::json;

use crate::harness::{
    Running, SHORT_GRACE, Server, UNTIL_GO, app, column, eventually, is_alive, with,
};

#[test]
fn a_command_gets_sigterm_at_its_limit_and_run_exits_with_124() {
    let server = Server::start();
    let script = format!("trap 'echo saved; exit 0' TERM; {UNTIL_GO}");
    let run = Running::start(&mut server.script("--name slow --time-limit 2s", &script)).finish();
    run.says(124, "slow was stopped at its time limit of 2s");
    assert_eq!(run.stdout, "saved\n");

    let slow = server.get("/v1/apps/slow");
    assert_eq!((&slow["state"], &slow["timed_out"]), (&json!("failed"), &json!(1)));
    assert_eq!(column(&server.get("/v1/apps/slow/tasks"), "cause"), json!(["time-limit"]));
    assert!(server.row("apps", "slow").ends_with("1 task reached the time limit of 2s"));
    assert_eq!(server.metric("allotter_time_limits_total"), Some(1.0));
}

#[test]
fn a_command_that_ignores_sigterm_is_killed() {
    let server = Server::with_config(SHORT_GRACE);
    let script = "trap '' TERM; echo $$ > main; sleep 120";
    let mut run = Running::start(&mut server.script("--name deaf --time-limit 2s", script));
    let main = server.process_in("main");
    assert_eq!(run.finish().code, Some(124));
    assert!(!is_alive(main));
    assert_eq!(column(&server.get("/v1/apps/deaf/tasks"), "exit_code"), json!([137]));
}

#[test]
fn a_command_that_ends_in_time_keeps_its_code() {
    let server = Server::start();
    let run = Running::start(&mut server.script("--time-limit 1h", "exit 3")).finish();
    assert_eq!((run.code, run.stderr.as_str()), (Some(3), ""));
}

#[test]
fn a_resource_manager_is_told_to_stop_the_task_and_its_report_frees_the_capacity() {
    let server = Server::for_manager("");
    server.add_cpus(1);
    server.submit(with(app("a", "root.default", 1), json!({"time_limit": "50ms"})));
    let stopping =
        eventually("the limit", || server.get("/v1/decisions?after=1")["items"].get(0).cloned());
    assert_eq!((&stopping["kind"], &stopping["cause"]), (&json!("stopping"), &json!("time-limit")));
    assert_eq!(server.get("/v1/apps/a")["running"], 1);
    server.call("POST /v1/reports", json!([{"app": "a", "task": "0"}]));
    assert_eq!(server.get("/v1/apps/a")["state"], "failed");
}
