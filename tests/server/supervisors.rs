//! A supervisor takes one task after another, and none of them can tell.

use std::collections::BTreeSet;
use std::fs;

use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};

use crate::harness::{ONE_AT_A_TIME, Running, Server, UNTIL_GO, column, eventually, is_alive};

impl Server {
    /// Runs the scripts as the tasks of one app, in order. Each first adds its supervisor to a file.
    fn submit_in_turn(&self, scripts: &[&str]) {
        let task = |script: &&str| {
            let script = format!("echo $PPID >> supervisors; {script}");
            json!({"resources": {"slots": 1}, "directory": self.path(""), "command": ["sh", "-c", script]})
        };
        self.submit(json!({"name": "turns", "tasks": scripts.iter().map(task).collect::<Value>()}));
    }

    fn stdout_of(&self, task: usize) -> String {
        self.text(&format!("GET /v1/apps/turns/logs?task={task}&stream=stdout"), "").into_body()
    }

    fn supervisors(&self) -> Vec<String> {
        fs::read_to_string(self.path("supervisors")).unwrap().lines().map(String::from).collect()
    }
}

#[test]
fn tasks_that_share_a_supervisor_each_have_their_own_output_code_and_state() {
    const TASKS: usize = 24;
    let server = Server::with_config(ONE_AT_A_TIME);
    // It leaves a process behind, and now and then changes its session or its supervisor.
    let script = "echo $ALLOTTER_TASK; ls /proc/self/fd; grep SigBlk /proc/self/status
        cut -d' ' -f2- /proc/self/autogroup; nice; cat /proc/self/oom_score_adj
        set -- $(cat /proc/$PPID/task/$PPID/children); echo $# child
        case $ALLOTTER_TASK in 4) echo 19 > /proc/self/autogroup;; 10) renice 19 $PPID >&2;;
            16) echo 999 > /proc/$PPID/oom_score_adj;; esac
        setsid sleep 120 & exit $ALLOTTER_TASK";
    server.submit_in_turn(&[script; TASKS]);
    server.await_app("turns", "state", "failed");
    let codes = column(&server.get("/v1/apps/turns/tasks"), "exit_code");
    assert_eq!(codes, json!((0..TASKS).collect::<Vec<_>>()));
    let first = server.stdout_of(0);
    let state = first.strip_prefix("0\n").unwrap();
    // The test itself may have been left files, which every process under it then has.
    let files = Running::start(server.program("ls").arg("/proc/self/fd")).finish().success();
    assert!(state.starts_with(&format!("{files}SigBlk:\t0000000000000000\n")), "{state}");
    for task in 1..TASKS {
        assert_eq!(server.stdout_of(task), format!("{task}\n{state}"));
    }
    let supervisors = server.supervisors();
    assert_eq!(supervisors.len(), TASKS);
    assert!(BTreeSet::from_iter(supervisors).len() < TASKS, "no supervisor took a second task");
}

#[test]
fn a_tasks_peak_has_nothing_of_the_task_before_it() {
    let server = Server::with_config(ONE_AT_A_TIME);
    let busy = "while [ $(cut -d' ' -f14 /proc/$$/stat) -lt 20 ]; do
        i=0; while [ $i -lt 20000 ]; do i=$((i + 1)); done; done";
    // Its page cache makes the peak of its cgroup no bound on that of its processes.
    let disk = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let write = format!("head -c 64M /dev/zero > '{}/file'", disk.path().display());
    server.submit_in_turn(&[busy, ":", "dd if=/dev/zero of=/dev/null bs=64M count=1", &write]);
    server.await_app("turns", "state", "finished");
    let decisions = server.get("/v1/decisions");
    let released =
        decisions["items"].as_array().unwrap().iter().filter(|one| one["kind"] == "released");
    let peaks: Vec<_> = released.map(|one| &one["peak"]).collect();
    let peak = |task: usize, resource: &str| peaks[task][resource].as_i64().unwrap_or(0);
    assert!(peak(1, "cpu") * 4 < peak(0, "cpu"), "{peaks:?}");
    assert!(peak(2, "memory") >= 64 << 20 && peak(3, "memory") < 48 << 20, "{peaks:?}");
}

#[test]
fn an_idle_supervisor_exits_and_costs_no_task_anything_if_it_is_killed() {
    let server = Server::start();
    for (name, is_killed) in [("killed", true), ("next", false)] {
        let command = json!(["sh", "-c", format!("echo $PPID > {name}")]);
        server.submit(
            json!({"name": name, "tasks": [{"directory": server.path(""), "command": command}]}),
        );
        assert_eq!(server.await_app(name, "state", "finished")["restarted"], 0);
        let supervisor = server.process_in(name);
        if is_killed {
            // It may have exited by itself.
            let _ = kill(supervisor, Signal::SIGKILL);
        }
        eventually("the supervisor to go", || (!is_alive(supervisor)).then_some(()));
    }
}

#[test]
fn a_supervisors_later_task_outlives_the_server_and_goes_on_printing() {
    let mut server = Server::with_config(ONE_AT_A_TIME);
    let until = |file| UNTIL_GO.replace("-e go", &format!("-e {file}"));
    let last = format!("echo $$ > main; {}; echo late; {}; exit 7", until("print"), until("end"));
    server.submit_in_turn(&["echo early", "echo early", "echo early", &last]);
    server.process_in("main");
    server.stop(Signal::SIGKILL);
    server.start_again("--config config.toml");
    server.write("print", "");
    eventually("its output", || (server.stdout_of(3) == "late\n").then_some(()));
    server.write("end", "");
    server.await_app("turns", "state", "failed");
    assert_eq!(column(&server.get("/v1/apps/turns/tasks"), "exit_code"), json!([0, 0, 0, 7]));
    assert_eq!(server.supervisors().len(), 4);
}
