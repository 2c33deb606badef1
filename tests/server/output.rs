//! A task's output stays exact under a slow reader and a full disk.

use std::io::{self, Read};
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{Running, Server, eventually};

const SMALL_LOGS: &str = "server.task_log_max = '256Ki'";
const LINES: u32 = 1_000_000;

fn numbers(lines: u32) -> String {
    (1..=lines).map(|number| format!("{number}\n")).collect()
}

/// Returns once the server takes no more of the output, of which nothing has been read.
fn stalled_run(server: &Server) -> (Running, io::PipeReader) {
    let (reader, writer) = io::pipe().unwrap();
    let script = format!("seq {LINES}; : > printed; echo end >&2");
    let run =
        Running::start_with_stdout(&mut server.script("--name big", &script), Some(writer.into()));
    let position = json!({"task": 0, "stdout": 0, "stderr": 0}).to_string();
    eventually("the app", || {
        server
            .text("POST /v1/apps/big/logs/position", &position)
            .status()
            .is_success()
            .then_some(())
    });
    let mut last = 0;
    eventually("the log to stand still", || {
        std::thread::sleep(std::time::Duration::from_millis(300));
        let length = server.text("GET /v1/apps/big/logs", "").into_body().len();
        (length > 0 && std::mem::replace(&mut last, length) == length).then_some(())
    });
    assert!(!server.path("printed").exists());
    (run, reader)
}

fn reads_it_all(mut run: Running, mut reader: io::PipeReader) {
    let mut text = String::new();
    reader.read_to_string(&mut text).unwrap();
    assert!(text == numbers(LINES), "{} bytes", text.len());
    run.finish().says(0, "end");
}

#[test]
fn a_run_on_an_agent_waits_for_a_slow_reader_and_its_log_stays_bounded() {
    let server = Server::for_manager(SMALL_LOGS);
    let _agent = server.agent(&server.url, "a");
    let (run, reader) = stalled_run(&server);
    reads_it_all(run, reader);
    assert!(server.allotter("logs big").stdout.len() < 512 << 10);
}

#[test]
fn a_slow_reader_misses_nothing_over_a_crash_of_the_server() {
    let mut server = Server::with_config(SMALL_LOGS);
    let (run, reader) = stalled_run(&server);
    server.stop(Signal::SIGKILL);
    server.start_again("--config config.toml");
    reads_it_all(run, reader);
}

#[test]
fn a_task_that_waits_for_its_reader_can_be_cancelled() {
    let server = Server::with_config(SMALL_LOGS);
    let _stalled = stalled_run(&server);
    server.allotter("cancel big").success();
    server.await_app("big", "state", "cancelled");
}

/// An agent whose data directory is a small disk, in a mount namespace of its own. `None` where
/// this account may not make one.
fn agent_on_a_small_disk(server: &Server) -> Option<Running> {
    let mount = "mkdir -p disk && mount -t tmpfs -o size=1m,mode=700 none disk && exec \"$@\"";
    let in_namespace = || {
        let mut command = server.program("unshare");
        command.args(["--map-current-user", "--keep-caps", "--mount", "sh", "-c", mount, "sh"]);
        command
    };
    if !in_namespace().arg("true").status().is_ok_and(|status| status.success()) {
        eprintln!("skipped: this account cannot mount a small disk");
        return None;
    }
    let agent: Command = server.agent_command(&server.url, "a", "--data-dir disk/agent");
    let mut command = in_namespace();
    command.arg(agent.get_program()).args(agent.get_args());
    command.envs(agent.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Some(Running::start(&mut command))
}

#[test]
fn tasks_sit_out_a_full_disk_and_lose_no_output() {
    let server = Server::for_manager("");
    let Some(agent) = agent_on_a_small_disk(&server) else { return };
    // The second prints more than the disk holds, and the first has ended before there is space.
    for (name, lines, waits) in [("short", 10, false), ("long", LINES, true)] {
        let script = format!(
            "cat /dev/zero > disk/fill 2> /dev/null; : > {name}.full; seq {lines}; : > {name}.printed"
        );
        server.submit_script(name, 1, &script);
        let marker = server.path(&format!("{name}.{}", if waits { "full" } else { "printed" }));
        eventually("a full disk", || marker.exists().then_some(()));
        std::thread::sleep(std::time::Duration::from_millis(500));
        assert_eq!(server.get(&format!("/v1/apps/{name}"))["state"], "running");
        let disk = format!("/proc/{}/root{}", agent.child.id(), server.path("disk").display());
        std::fs::remove_file(format!("{disk}/fill")).unwrap();
        server.await_app(name, "state", "finished");
        assert!(server.allotter(&format!("logs {name}")).success() == numbers(lines));
    }
}
