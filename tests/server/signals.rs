//! `allotter signal` reaches each running task once.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{Running, Server, UNTIL_GO, column, eventually, is_paused};
use crate::output_files::text;
use crate::with_agents::Proxy;

/// Adds a line to the file `APP.TASK` when it is ready, and one for each USR1 and USR2.
pub fn listener() -> String {
    format!(
        "f=$ALLOTTER_APP.$ALLOTTER_TASK; trap \"echo USR1 >> $f\" USR1; trap \"echo USR2 >> $f\" USR2
        echo up >> $f; {UNTIL_GO}"
    )
}

#[track_caller]
pub fn await_lines(server: &Server, file: &str, lines: &str) {
    let wanted = lines.split(' ').count();
    let found =
        eventually(lines, || Some(text(server, file)).filter(|t| t.lines().count() >= wanted));
    assert_eq!(found.lines().collect::<Vec<_>>().join(" "), lines, "{file}");
}

#[test]
fn a_signal_reaches_the_chosen_tasks_on_every_node() {
    let server = Server::for_manager("");
    let _agents = ["a", "b", "c"].map(|node| server.agent(&server.url, node));
    server.submit_script("pair", 2, &listener());
    server.submit_script("one", 1, &listener());
    let files = ["pair.0", "pair.1", "one.0"];
    files.iter().for_each(|file| await_lines(&server, file, "up"));
    server.submit_script("late", 1, &listener());

    server.allotter("signal USR1 pair one").says(0, "pair: USR1 was sent to 2 tasks");
    files.iter().for_each(|file| await_lines(&server, file, "up USR1"));
    server.allotter("signal sigusr2 pair --task 1").says(0, "USR2 was sent to 1 task");
    await_lines(&server, "pair.1", "up USR1 USR2");
    server.allotter("signal USR2 --name o*,late").says(0, "late: no command to signal is running");
    server.allotter("signal USR1 late").says(1, "no task got USR1");
    server.allotter("signal USR1 pair --task 2").says(1, "no task");
    server.allotter("signal pair one").says(2, "`pair` is not a signal");
    assert_eq!(
        server.refused("POST /v1/apps/one/signal", r#"{"signal": "NO"}"#, 422)["field"],
        "signal"
    );

    server.write("go", "");
    ["pair", "one", "late"].iter().for_each(|app| drop(server.await_app(app, "state", "finished")));
    await_lines(&server, "pair.0", "up USR1");
    await_lines(&server, "pair.1", "up USR1 USR2");
    await_lines(&server, "one.0", "up USR1 USR2");
    await_lines(&server, "late.0", "up");
}

#[test]
fn a_signal_waits_for_its_agent_and_a_repeated_call_sends_it_once() {
    let server = Server::for_manager("");
    let line = Proxy::to(&server);
    let mut agent = server.agent(&line.url, "a");
    server.submit_script("job", 1, &listener());
    await_lines(&server, "job.0", "up");
    agent.signal(Signal::SIGKILL);
    agent.finish();
    let call = || server.call("POST /v1/apps/job/signal", json!({"signal": "USR1", "key": "k"}));
    assert_eq!(call(), json!({"tasks": 1, "sent": 0, "pending": 1}));

    let _agent = server.agent(&line.url, "a");
    await_lines(&server, "job.0", "up USR1");
    assert_eq!(call(), json!({"tasks": 1, "sent": 1, "pending": 0}));
    server.allotter("signal USR2 job").success();
    await_lines(&server, "job.0", "up USR1 USR2");
}

#[test]
fn a_shell_around_the_program_neither_hides_it_from_a_signal_nor_dies() {
    let server = Server::start();
    server.write("program", &listener());
    for (name, shell, wrapper) in [
        ("plain", "sh", "sh program; echo after"),
        ("tidy", "bash", "trap 'echo tidied' EXIT; sh program; echo after"),
    ] {
        let mut command =
            server.command(&format!("run --detach --cpu 100m --name {name} {shell} -c"));
        Running::start(command.arg(wrapper)).finish().success();
        await_lines(&server, &format!("{name}.0"), "up");
        server.allotter(&format!("signal USR1 {name}")).success();
        await_lines(&server, &format!("{name}.0"), "up USR1");
    }
    server.write("go", "");
    for name in ["plain", "tidy"] {
        assert!(server.allotter(&format!("logs -f {name}")).success().starts_with("after\n"));
        server.await_app(name, "state", "finished");
    }
}

#[test]
fn a_signal_that_no_process_handles_has_its_default_effect_on_all() {
    let server = Server::start();
    server.submit_script("job", 1, "sleep 120 & echo $! > child; echo $$ > main; wait");
    let both = ["main", "child"].map(|name| server.process_in(name));
    server.allotter("signal STOP job").success();
    eventually("both to stop", || both.into_iter().all(is_paused).then_some(()));
    server.allotter("signal CONT job").success();
    eventually("both to go on", || (!both.into_iter().any(is_paused)).then_some(()));
    server.allotter("signal USR1 job").success();
    server.await_app("job", "state", "failed");
    let code = 128 + Signal::SIGUSR1 as i32;
    assert_eq!(column(&server.get("/v1/apps/job/tasks"), "exit_code"), json!([code]));
}

/// Three listeners, which write to `main`, `step` and `other`. The step's is a child of the process
/// that has the variable, and lacks it.
pub fn family(server: &Server) -> String {
    server.write("program", &listener().replace("$ALLOTTER_APP.$ALLOTTER_TASK", "$1"));
    let step = "trap : USR1 USR2; env -u ALLOTTER_STEP sh program step & wait; wait; wait";
    format!("ALLOTTER_STEP=0 sh -c '{step}' & sh program other & exec sh program main")
}

#[test]
fn a_signal_goes_to_the_recipients_that_it_names() {
    let server = Server::start();
    // The variable is the submitter's, and does not make a step of the whole task.
    let mut run = server.script("--detach --name job", &family(&server));
    Running::start(run.env("ALLOTTER_STEP", "7")).finish().success();
    ["main", "step", "other"].iter().for_each(|file| await_lines(&server, file, "up"));
    server.allotter("signal USR1 job --to main").success();
    await_lines(&server, "main", "up USR1");
    server.allotter("signal USR2 job --to steps").success();
    await_lines(&server, "step", "up USR2");
    server.allotter("signal USR1 job --to all").success();
    await_lines(&server, "main", "up USR1 USR1");
    await_lines(&server, "step", "up USR2 USR1");
    await_lines(&server, "other", "up USR1");
    server.refused("POST /v1/apps/job/signal", r#"{"signal": "USR1", "to": "some"}"#, 422);
    server.write("go", "");
}

#[test]
fn a_signal_for_steps_harms_no_task_that_has_none() {
    let server = Server::start();
    server.submit_script("job", 1, &listener());
    await_lines(&server, "job.0", "up");
    server.allotter("signal KILL job --to steps").success();
    server.allotter("signal USR1 job").success();
    await_lines(&server, "job.0", "up USR1");
    server.write("go", "");
    server.await_app("job", "state", "finished");
}

#[test]
fn an_agent_that_would_ignore_the_recipients_gets_no_order_that_names_them() {
    let server = Server::for_manager("");
    let beat = |running: &[u64]| {
        let beat = json!({"agent": "x", "instance": "y", "joined": false, "wait": false,
            "node": {"name": "old", "resources": {"cpu": 2}}, "running": running, "stopping": [],
            "rosters": {}, "signals": {"sent": [], "time_limits_ms": {}}});
        server.call("POST /v1/nodes/old/heartbeat", beat)
    };
    beat(&[]);
    let tasks = json!([{"resources": {"cpu": 1}, "command": ["true"]}]);
    server.submit(json!({"name": "job", "warn": {"signal": "USR1", "to": "main"}, "tasks": tasks}));
    let start = eventually("a start", || beat(&[])["start"].get(0).cloned());
    assert!(start["command"][2].as_str().unwrap().contains("older agent"), "{start}");

    let running = [start["placement"].as_u64().unwrap()];
    let order = json!({"signal": "USR1", "to": "main"});
    std::thread::scope(|scope| {
        let call = scope.spawn(|| server.call("POST /v1/apps/job/signal", order));
        eventually("the answer", || {
            assert_eq!(beat(&running)["signals"]["send"], json!([]));
            call.is_finished().then_some(())
        });
        assert_eq!(call.join().unwrap(), json!({"tasks": 1, "sent": 0, "pending": 0}));
    });
}
