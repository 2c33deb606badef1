//! `allotter run` behaves like the command itself.

use std::fs;
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{ONE_AT_A_TIME, Running, Server, UNTIL_GO, column, is_alive};

#[test]
fn the_command_has_the_callers_directory_and_environment_but_not_their_token() {
    let server = Server::start();
    fs::create_dir(server.path("a project")).unwrap();
    let mut command = server.script("--name look", "pwd -P; env; exit 7");
    command
        .current_dir(server.path("a project"))
        .env("MINE", "x y")
        .env("ALLOTTER_TOKEN", &server.token);
    let run = Running::start(&mut command).finish();

    assert_eq!((run.code, run.stderr.as_str()), (Some(7), ""));
    let lines: Vec<_> = run.stdout.lines().collect();
    assert_eq!(lines[0], server.path("a project").to_str().unwrap());
    let node =
        format!("ALLOTTER_NODE={}", server.get("/v1/nodes")["items"][0]["name"].as_str().unwrap());
    for expected in ["MINE=x y", "ALLOTTER_APP=look", "ALLOTTER_TASK=0", &node] {
        assert!(lines.contains(&expected), "{expected} in {lines:?}");
    }
    assert!(!run.stdout.contains(&server.token) && !run.stdout.contains("SERVERS_SECRET"));
    let app = server.get("/v1/apps/look");
    assert_eq!(app["state"], "failed");
    assert!(!app.to_string().contains("x y"));
    assert_eq!(
        app["user"],
        Running::start(server.program("id").arg("-un")).finish().success().trim()
    );
}

#[test]
fn the_command_has_the_umask_of_whoever_ran_or_submitted_it() {
    let server = Server::start();
    server.write("app.toml", "[[app]]\nname = 'a'\n[[app.tasks]]\ncommand = ['sh', '-c', 'umask']");
    let under = |mask: &str, words: &str| {
        let mut shell = server.program("sh");
        shell.args([
            "-c",
            &format!("umask {mask}; exec \"$0\" {words}"),
            env!("CARGO_BIN_EXE_allotter"),
        ]);
        Running::start(&mut shell).finish().success()
    };
    assert_eq!(under("077", "run sh -c umask"), "0077\n");
    assert_eq!(under("000", "run sh -c umask"), "0000\n");
    under("027", "submit app.toml");
    assert_eq!(server.allotter("logs a --follow").success(), "0027\n");
}

#[test]
fn the_command_is_not_denied_huge_pages() {
    let server = Server::start();
    let status = server.allotter("run cat /proc/self/status").success();
    let own = fs::read_to_string("/proc/self/status").unwrap();
    let denied = |status: &str| status.contains("THP_enabled:\t0");
    assert!(!denied(&status) || denied(&own), "{status}");
}

#[test]
fn no_shell_reads_the_arguments() {
    let server = Server::start();
    assert_eq!(server.allotter("run -- echo $HOME ; * --name").success(), "$HOME ; * --name\n");
}

#[test]
fn output_arrives_byte_for_byte_on_the_right_stream() {
    let server = Server::start();
    let bytes: Vec<u8> = (0..3_000_000_u32).map(|n| (n % 257) as u8).collect();
    fs::write(server.path("data"), &bytes).unwrap();
    let mut run =
        Running::start(&mut server.script("", "cat data; echo one >&2; echo two > /dev/stderr"));
    assert_eq!(run.finish().stderr, "one\ntwo\n");
    assert!(run.bytes("stdout") == bytes);
}

#[test]
fn an_unfinished_line_is_shown_while_the_command_runs() {
    let server = Server::start();
    let mut run = Running::start(
        &mut server.script("--name slow", &format!("printf early; {UNTIL_GO}; printf late")),
    );
    run.await_text("stdout", "early");
    assert_eq!(server.allotter("logs slow").success(), "early");
    let mut follower = Running::start(&mut server.command("logs slow --follow"));
    follower.await_text("stdout", "early");
    server.write("go", "");
    assert_eq!(run.finish().success(), "earlylate");
    assert_eq!(follower.finish().success(), "earlylate");
}

#[test]
fn exit_codes_are_those_of_a_shell() {
    let server = Server::start();
    server.allotter("run no-such-program").says(127, "cannot run \"no-such-program\"");
    server.write("notes", "");
    server.allotter("run ./notes").says(126, "cannot run \"./notes\"");
    assert_eq!(Running::start(&mut server.script("", "kill -KILL $$")).finish().code, Some(137));

    let task = json!({"command": ["true"], "directory": server.path("missing")});
    server.call("POST /v1/apps", json!([{"name": "lost", "tasks": [task]}]));
    server.await_app("lost", "state", "failed");
    server.allotter("logs lost").says(0, "cannot enter the directory");
    assert_eq!(column(&server.get("/v1/apps/lost/tasks"), "exit_code"), json!([126]));
}

#[test]
fn a_run_waits_its_turn_and_says_why() {
    let server = Server::with_config(ONE_AT_A_TIME);
    let first = Running::start(&mut server.script("--detach --name first", UNTIL_GO)).finish();
    assert_eq!(first.success(), "first\n");
    let mut second = Running::start(&mut server.command("run --name second echo done"));
    second
        .await_text("stderr", "second is waiting: queue root.default uses 1 of its max of 1 slots");
    assert!(server.allotter("apps").success().contains("its max of 1 slots"));
    assert_eq!(second.text("stdout"), "");
    server.write("go", "");
    assert_eq!(second.finish().success(), "done\n");
}

#[test]
fn a_run_that_asks_for_nothing_gets_the_default_profile_or_one_cpu() {
    for (config, granted) in
        [("", json!({"cpu": 1000})), ("[profiles.default]\ncpu = 0.25", json!({"cpu": 250}))]
    {
        let server = Server::with_config(config);
        let name = server.allotter("run --detach true").success();
        assert_eq!(
            server.get(&format!("/v1/apps/{}", name.trim()))["tasks"][0]["resources"],
            granted
        );
    }
}

#[test]
fn a_name_that_is_taken_is_refused_even_for_the_same_command() {
    let server = Server::start();
    server.allotter("run --name once --detach sleep 60").success();
    for again in
        ["run --name once sleep 60", "run --name once --detach sleep 60", "run --name once false"]
    {
        let refused = server.allotter(again);
        refused.says(1, "already called `once`");
        assert_eq!(refused.stdout, "");
    }
}

#[test]
fn a_bad_option_is_named_and_nothing_is_submitted() {
    let server = Server::start();
    for option in [
        "--memory 4gb",
        "--cpu -1",
        "--queue nowhere",
        "--profile none",
        "--name ../x",
        "--time-limit 30",
        "--time-limit 0s",
        "--time-limit -1s",
        "--tag =x",
    ] {
        let flag = option.split(' ').next().unwrap();
        server.allotter(&format!("run {option} true")).says(1, &format!("{flag}:"));
    }
    server.allotter("run").says(2, "Usage");
    assert_eq!(server.get("/v1/apps")["items"], json!([]));
}

#[test]
fn a_signal_cancels_the_app_and_waits_for_it_to_stop() {
    let server = Server::start();
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let script = format!("trap 'echo tidied; exit 0' TERM; echo $$ > {signal}; {UNTIL_GO}");
        let mut run = Running::start(&mut server.script(&format!("--name {signal}"), &script));
        let task = server.process_in(signal.as_str());
        run.signal(signal);
        let run = run.finish();
        assert_eq!((run.code, run.stdout.as_str()), (Some(128 + signal as i32), "tidied\n"));
        assert!(!is_alive(task));
        assert_eq!(server.get(&format!("/v1/apps/{signal}"))["state"], "cancelled");
    }
}

#[test]
fn a_waiting_run_can_be_interrupted_or_cancelled() {
    let server = Server::start();
    let wait = |name| {
        let run = Running::start(&mut server.command(&format!("run --name {name} --gpu 1 true")));
        run.await_text("stderr", "too small in gpu");
        run
    };
    let (mut interrupted, mut cancelled) = (wait("a"), wait("b"));
    interrupted.signal(Signal::SIGINT);
    assert_eq!(interrupted.finish().code, Some(130));
    server.allotter("cancel b").success();
    cancelled.finish().says(1, "b was cancelled");
    assert_eq!(column(&server.get("/v1/apps"), "state"), json!(["cancelled", "cancelled"]));
}

#[test]
#[cfg(target_os = "linux")]
fn a_hang_up_cancels_the_app_unless_it_is_ignored() {
    let server = Server::start();
    for (name, setting, code) in
        [("heeded", "--default-signal=HUP", 129), ("ignored", "--ignore-signal=HUP", 0)]
    {
        let mut command = server.program("env");
        command.args([setting, env!("CARGO_BIN_EXE_allotter"), "run", "sh", "-c"]);
        let mut run = Running::start(command.arg(format!("echo $$ > {name}; {UNTIL_GO}")));
        server.process_in(name);
        run.signal(Signal::SIGHUP);
        if code == 0 {
            server.write("go", "");
        }
        assert_eq!(run.finish().code, Some(code));
    }
}

#[test]
fn closing_the_output_stops_the_command_as_a_broken_pipe_would() {
    let server = Server::start();
    let mut command =
        server.script("--name chatty", "for i in $(seq 1200); do echo y; sleep 0.05; done");
    let mut run = Running::start_with_stdout(&mut command, Some(Stdio::piped()));
    drop(run.child.stdout.take());
    let run = run.finish();
    assert_eq!((run.code, run.stderr.as_str()), (Some(141), ""));
    assert_eq!(server.get("/v1/apps/chatty")["state"], "cancelled");
}
