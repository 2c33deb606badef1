//! The server's own tasks outlive it, and are taken up again with their logs and exit codes.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{Running, Server, UNTIL_GO, column, eventually, is_alive};

#[test]
fn a_server_that_is_killed_20_times_runs_each_command_once_and_keeps_its_log_and_code() {
    const KILLS: u32 = 20;
    const TASKS: u32 = 8;
    let mut server = Server::start();
    server.set_local_cpus(6);
    let script = "echo $ALLOTTER_APP.$ALLOTTER_TASK >> starts; echo begun $ALLOTTER_TASK
        sleep 0.0$ALLOTTER_TASK; echo ended >&2; exit $ALLOTTER_TASK";
    let tasks = json!([{"count": TASKS, "resources": {"cpu": 1},
        "directory": server.path(""), "command": ["sh", "-c", script]}]);
    let starts = server.path("starts");
    let starts = || fs::read_to_string(&starts).unwrap_or_default();
    for round in 0..KILLS {
        server.submit(json!({"name": format!("a{round}"), "tasks": tasks}));
        // So that the kills come at every stage of the work.
        let wanted = (round * TASKS + round % TASKS).saturating_sub(2) as usize;
        eventually("some starts", || (starts().lines().count() >= wanted).then_some(()));
        server.stop(Signal::SIGKILL);
        server.start_again("");
    }
    let mut expected = Vec::new();
    for app in (0..KILLS).map(|round| format!("a{round}")) {
        server.await_app(&app, "state", "failed");
        let codes = column(&server.get(&format!("/v1/apps/{app}/tasks")), "exit_code");
        assert_eq!(codes, json!((0..TASKS).collect::<Vec<_>>()), "{app}");
        for task in 0..TASKS {
            let log = |stream| {
                let call = format!("GET /v1/apps/{app}/logs?task={task}&stream={stream}");
                server.text(&call, "").into_body()
            };
            assert_eq!([log("stdout"), log("stderr")], [&format!("begun {task}\n"), "ended\n"]);
            expected.push(format!("{app}.{task}"));
        }
    }
    let mut started: Vec<_> = starts().lines().map(String::from).collect();
    started.sort();
    expected.sort();
    assert_eq!(started, expected);
    server.call("POST /v1/audit", json!(null));
    let runs = server.path(Server::DATA_DIR).join("node/runs");
    eventually("the runs' folders to go", || {
        runs.read_dir().unwrap().next().is_none().then_some(())
    });
}

#[test]
fn sigterm_leaves_tasks_running_and_a_run_sits_the_restart_out() {
    let mut server = Server::start();
    let script = format!("echo before; echo $$ > main; {UNTIL_GO}; echo after; exit 7");
    let mut run = Running::start(&mut server.script("--name long", &script));
    run.await_text("stdout", "before");
    let main = server.process_in("main");
    server.stop(Signal::SIGTERM).success();
    assert!(is_alive(main));

    server.allotter("serve --listen 127.0.0.1:0 --no-local-node").says(1, "this machine has tasks");
    server.start_again("");
    assert!(is_alive(main));
    server.stop(Signal::SIGKILL);
    server.write("go", "");
    eventually("the task to end", || (!is_alive(main)).then_some(()));
    server.start_again("");
    let run = run.finish();
    assert_eq!((run.code, run.stdout.as_str()), (Some(7), "before\nafter\n"));
    assert_eq!(column(&server.get("/v1/apps/long/tasks"), "starts"), json!([1]));

    server.stop(Signal::SIGTERM);
    server.start_again("--no-local-node");
    assert_eq!(server.get("/v1/nodes")["items"], json!([]));
}

#[test]
fn an_adopted_task_can_be_cancelled() {
    let mut server = Server::start();
    let mut run = Running::start(&mut server.script("--name long", "echo $$ > main; sleep 120"));
    let main = server.process_in("main");
    server.stop(Signal::SIGKILL);
    server.start_again("");
    server.allotter("cancel long").success();
    run.finish().says(143, "long was cancelled");
    assert!(!is_alive(main));
}

#[test]
fn a_task_that_a_shutdown_of_its_machine_stops_runs_again() {
    let server = Server::start();
    let script = "[ -e supervisor ] && exit 0; echo first; echo $PPID > supervisor; sleep 120";
    let mut run = Running::start(&mut server.script("--name again", script));
    nix::sys::signal::kill(server.process_in("supervisor"), Signal::SIGTERM).unwrap();
    assert_eq!(run.finish().success(), "first\n");
    assert_eq!(column(&server.get("/v1/apps/again/tasks"), "starts"), json!([2]));
}

#[test]
fn a_server_with_a_new_store_stops_the_old_ones_tasks_and_deletes_its_logs() {
    let mut server = Server::start();
    let script = "echo old; echo $$ > main; sleep 120";
    Running::start(&mut server.script("--name a --detach", script)).finish().success();
    let main = server.process_in("main");
    eventually("the log", || (server.allotter("logs a").stdout == "old\n").then_some(()));
    server.stop(Signal::SIGKILL);
    for file in ["state.redb", "state.mark"] {
        fs::remove_file(server.path(Server::DATA_DIR).join(file)).unwrap();
    }
    server.start_again("");
    assert!(!is_alive(main));
    assert_eq!(server.allotter("run --name a echo new").success(), "new\n");
}
