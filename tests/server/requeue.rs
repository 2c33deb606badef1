//! Requeueing tasks, and the keys that say when and where an app may start.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{Running, Server, UNTIL_GO, app, column, eventually, with};
use crate::signals::await_lines;

const REQUEUE: &str = concat!(env!("CARGO_BIN_EXE_allotter"), " requeue job");

fn detach(server: &Server, options: &str, script: &str) {
    let options = format!("--detach --name job {options}");
    Running::start(&mut server.script(&options, script)).finish().success();
}

fn tasks(server: &Server, key: &str) -> Value {
    column(&server.get("/v1/apps/job/tasks"), key)
}

fn report(server: &Server, task: u32, outcome: &str) {
    server.call("POST /v1/reports", json!([{"app": "job", "task": task, "outcome": outcome}]));
}

/// The second start reads the snapshot that the first has written.
fn restart_twice(server: &mut Server) {
    for _ in 0..2 {
        server.stop(Signal::SIGKILL);
        server.start_again("--no-local-node");
    }
}

fn manager_with(app: Value) -> Server {
    let server = Server::for_manager("");
    server.add_cpus(4);
    server.submit(app);
    server
}

fn await_tasks(server: &Server, key: &str, values: Value) {
    eventually(&format!("{key} {values}"), || (tasks(server, key) == values).then_some(()));
}

#[test]
fn a_warned_task_requeues_itself_and_its_exit_code_does_not_count() {
    let server = Server::start();
    let script = format!(
        "trap '' TERM; trap '{REQUEUE}; exit 255' USR2; echo $ALLOTTER_ATTEMPT >> runs
        [ $ALLOTTER_ATTEMPT = 3 ] && exit; {UNTIL_GO}"
    );
    detach(&server, "--time-limit 1h --warn USR2@3599s", &script);
    let job = server.await_app("job", "state", "finished");
    await_lines(&server, "runs", "1 2 3");
    let counts = ["requeued", "failed", "retried", "evicted", "restarted"].map(|key| &job[key]);
    assert_eq!(counts, [2, 0, 0, 0, 0]);
    assert!(server.allotter("why job").success().contains("2 runs ended in a requeue"));
    server.allotter("requeue job").says(1, "`allotter rerun`");
}

#[test]
fn a_trap_that_requeues_wins_over_the_time_limit() {
    let server = Server::start();
    let script = format!(
        "trap '{REQUEUE}; exit 1' TERM; [ $ALLOTTER_ATTEMPT = 2 ] && exit; sleep 60 & wait"
    );
    detach(&server, "--time-limit 2s", &script);
    let job = server.await_app("job", "state", "finished");
    assert_eq!([&job["requeued"], &job["timed_out"]], [1, 0]);
}

#[test]
fn a_requeue_outlasts_restarts_and_a_repeat_leaves_the_next_run_alone() {
    let mut server = manager_with(app("job", "root.default", 1));
    for attempt in 1..=4 {
        await_tasks(&server, "starts", json!([attempt]));
        let placed = server.get("/v1/apps/job")["last_placed"].take();
        let call = format!("POST /v1/apps/job/requeue?up_to={placed}");
        server.call(&call, json!({}));
        if attempt == 4 {
            restart_twice(&mut server);
        }
        report(&server, 0, "failed");
        await_tasks(&server, "starts", json!([attempt + 1]));
        server.call(&call, json!({}));
        assert_eq!(tasks(&server, "state"), json!(["running"]));
    }
    let job = server.get("/v1/apps/job");
    assert_eq!([&job["requeued"], &job["restarted"], &job["retried"]], [4, 0, 0]);
    assert_eq!(server.metric("allotter_evictions_total{reason=\"priority\"}"), Some(0.0));
}

#[test]
fn a_failed_task_waits_again_but_no_finished_or_cancelled_one() {
    let mut server = manager_with(app("job", "root.default", 4));
    server.await_app("job", "running", 4);
    report(&server, 0, "failed");
    report(&server, 1, "finished");
    server.allotter("cancel job --task 2").success();
    restart_twice(&mut server);
    server.allotter("requeue job --task 0,1").says(1, "task 1 of `job` has finished");
    server.allotter("requeue job --task 2").says(1, "or been cancelled");
    server.allotter("requeue job --task 4").says(1, "no task 4");
    server.refused("POST /v1/apps/job/requeue", r#"{"tasks": []}"#, 422);
    server.allotter("requeue job --task 0 --suspend").says(0, "requeues 1 task, and is suspended");
    restart_twice(&mut server);
    let job = server.get("/v1/apps/job");
    assert_eq!([&job["waiting"], &job["failed"], &job["running"]], [1, 0, 1]);
    server.allotter("resume job").success();
    await_tasks(&server, "starts", json!([2, 1, 1, 1]));
}

#[test]
fn a_gang_that_its_time_limit_has_failed_comes_back_whole() {
    let gang = json!({"gang": true, "time_limit": "1h"});
    let mut server = manager_with(with(app("job", "root.default", 3), gang));
    server.await_app("job", "running", 3);
    report(&server, 2, "finished");
    server.allotter("update job --time-limit 1ms").success();
    await_tasks(&server, "state", json!(["stopping", "stopping", "finished"]));
    report(&server, 1, "failed");
    assert_eq!(server.get("/v1/apps/job")["timed_out"], 1);
    server.allotter("requeue job --task 0").says(0, "its whole gang");
    server.allotter("update job --time-limit 1h").success();
    restart_twice(&mut server);
    report(&server, 0, "failed");
    await_tasks(&server, "starts", json!([2, 2, 2]));
    (0..3).for_each(|task| report(&server, task, "finished"));
    let job = server.await_app("job", "state", "finished");
    assert_eq!([&job["finished"], &job["timed_out"], &job["requeued"]], [3, 0, 3]);
}

#[test]
fn neither_a_cancellation_nor_rerun_false_gives_way() {
    let server = Server::with_config("server.stop_grace = '1m'");
    detach(&server, "", &format!("trap '' TERM; echo up > runs; {UNTIL_GO}"));
    await_lines(&server, "runs", "up");
    server.allotter("requeue job").success();
    server.allotter("cancel job").success();
    server.allotter("requeue job").says(1, "has ended or been cancelled");
    server.write("go", "");
    server.await_app("job", "state", "cancelled");
    assert_eq!(tasks(&server, "starts"), json!([1]));

    server.submit(with(app("once", "root.default", 1), json!({"rerun": false})));
    server.allotter("requeue once").says(1, "`rerun = false`");
}

#[test]
fn an_app_that_is_submitted_suspended_starts_when_it_is_resumed_and_its_rerun_at_once() {
    let held = with(app("job", "root.default", 1), json!({"suspended": true}));
    let mut server = manager_with(held.clone());
    restart_twice(&mut server);
    assert_eq!(server.get("/v1/apps/job")["reason"], "it is suspended");
    server.allotter("resume job").success();
    assert_eq!(server.submit(held)["repeated"], true);
    restart_twice(&mut server);
    server.await_app("job", "running", 1);
    report(&server, 0, "failed");
    server.await_app("job", "state", "failed");
    server.allotter("rerun job").success();
    await_tasks(&server, "starts", json!([2]));
}

#[test]
fn a_task_keeps_to_the_nodes_that_it_names_and_why_says_so() {
    let mut server = Server::for_manager("");
    let node = |name| json!({"name": name, "resources": {"cpu": 1}});
    server.call("POST /v1/nodes", json!([node("a"), node("b"), node("c")]));
    let group = json!({"count": 2, "resources": {"cpu": 1}, "nodes": ["b", "c", "d"], "exclude_nodes": "c"});
    server.submit(json!({"name": "job", "tasks": [group]}));
    restart_twice(&mut server);
    let why = server.allotter("why job").success();
    for words in
        ["1 other than node b or c or d", "1 in its `exclude_nodes`", "stop excluding node c"]
    {
        assert!(why.contains(words), "{why}");
    }
    server.call("POST /v1/nodes", json!([node("d")]));
    await_tasks(&server, "node", json!(["b", "d"]));
    server
        .allotter("run --node a --exclude-node a true")
        .says(1, "--exclude-node: this excludes every node");
}

#[test]
fn an_app_waits_for_its_start_after() {
    let mut server = Server::start();
    detach(&server, "--start-after 2h", "true");
    restart_twice(&mut server);
    let why = server.allotter("why job").success();
    assert!(why.contains("its start_after has not come") && why.contains("in line in"), "{why}");
    server.add_cpus(1);
    let now = server.get("/v1/apps/job")["start_after"].as_f64().unwrap() - 7200.0;
    server.submit(with(app("soon", "root.default", 1), json!({"start_after": now + 3.0})));
    server.await_app("soon", "running", 1);
    let placed = server.get("/v1/decisions")["items"][0]["at"].as_f64().unwrap();
    assert!(placed >= now + 3.0, "{placed} {now}");

    server.allotter("run --start-after whenever true").says(1, "--start-after");
    let never = json!([with(app("never", "root.default", 1), json!({"start_after": -1}))]);
    assert_eq!(
        server.refused("POST /v1/apps", &never.to_string(), 422)["field"],
        "[0].start_after"
    );
}

#[test]
fn a_task_that_is_cancelled_while_its_gang_fails_stays_cancelled() {
    // Task 2 is stopping, has been released, or never had room.
    for (cpus, is_released, restarts) in
        [(3, false, false), (3, true, false), (2, false, false), (3, true, true), (2, false, true)]
    {
        let mut server = Server::for_manager("");
        server.add_cpus(cpus);
        let group = |count: u32| json!({"count": count, "min": 1, "resources": {"cpu": 1}});
        server.submit(json!({"name": "job", "gang": true, "tasks": [group(1), group(2)]}));
        server.await_app("job", "running", cpus);
        report(&server, 0, "failed");
        if is_released {
            report(&server, 2, "failed");
        }
        server.allotter("cancel job --task 2").says(0, "is cancelled");
        if restarts {
            restart_twice(&mut server);
        }
        server.allotter("requeue job").success();
        report(&server, 1, "failed");
        await_tasks(&server, "state", json!(["running", "running", "cancelled"]));
        if restarts {
            restart_twice(&mut server);
        }
        assert_eq!(tasks(&server, "starts"), json!([2, 2, cpus - 2]));
        assert_eq!(server.get("/v1/apps/job")["waiting"], 0);
        // The cancelled task is no spare for this one.
        report(&server, 1, "failed");
        report(&server, 0, "failed");
        server.await_app("job", "state", "failed");
    }
}

#[test]
fn a_requeue_of_a_waiting_task_says_that_nothing_changes() {
    let server = manager_with(app("job", "root.default", 5));
    server.await_app("job", "running", 4);
    server.allotter("requeue job --task 4").says(0, "has nothing to requeue");
    server.allotter("requeue job --task 3,4").says(0, "requeues 1 task");
}

#[test]
fn the_listing_has_no_measures_of_a_run_before_a_requeue() {
    let server = manager_with(app("job", "root.default", 2));
    server.await_app("job", "running", 2);
    let run = || server.get("/v1/tasks")["items"][0]["tasks"][0]["run"].take();
    let failure =
        json!({"app": "job", "task": 0, "outcome": "failed", "peak": {"cpu": 1, "memory": "9Gi"}});
    server.call("POST /v1/reports", json!([failure]));
    assert_eq!(run()["peak"]["memory"], 9_i64 << 30);
    server.allotter("requeue job --task 0").success();
    await_tasks(&server, "starts", json!([2, 1]));
    report(&server, 0, "finished");
    assert_eq!((&run()["cause"], &run()["peak"]), (&json!("finished"), &Value::Null));
}
