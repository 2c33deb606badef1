//! A task's `output` and `error` files.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use nix::unistd::{User, geteuid, mkfifo};
use serde_json::{Value, json};

use crate::accounts::GUEST;
use crate::harness::{Finished, Running, Server, column, with};
use crate::with_agents::OPTIONS;

fn with_agent(config: &str) -> (Server, Running) {
    let server = Server::for_manager(config);
    let agent = server.agent(&server.url, "a");
    (server, agent)
}

fn run(server: &Server, options: &str, script: &str) -> Finished {
    Running::start(&mut server.script(options, script)).finish()
}

fn script(server: &Server, script: &str, keys: Value) -> Value {
    with(json!({"directory": server.path(""), "command": ["sh", "-c", script]}), keys)
}

pub fn text(server: &Server, name: &str) -> String {
    fs::read_to_string(server.path(name)).unwrap_or_default()
}

#[test]
fn each_task_writes_its_own_files_uncut_also_after_a_restart_and_its_log_names_them() {
    let mut server = Server::for_manager("server.task_log_max = '1Mi'");
    let files = json!({"count": 2, "output": "%x-%j.%a.out", "error": "100%%.%a", "umask": "027"});
    let work = "head -c 3000000 /dev/zero; echo $ALLOTTER_APP_ID $ALLOTTER_TASK >&2";
    let id = server.submit(json!({"name": "a..b", "tasks": [script(&server, work, files)]}))["id"]
        .take();
    server.stop(Signal::SIGKILL);
    server.start_again(OPTIONS);
    let _agent = server.agent(&server.url, "a");
    server.await_app("a..b", "state", "finished");
    for task in 0..2 {
        let output = server.path(&format!("a..b-{id}.{task}.out"));
        let found = output.metadata().unwrap();
        assert_eq!((found.len(), found.mode() & 0o777), (3_000_000, 0o640));
        assert_eq!(text(&server, &format!("100%.{task}")), format!("{id} {task}\n"));
        let logs = server.allotter(&format!("logs a..b --task {task}"));
        logs.says(0, &format!("stdout goes to {output:?}, and stderr to"));
        assert_eq!(logs.stdout, "");
    }
}

#[test]
fn tasks_that_share_a_file_overwrite_neither_each_other_nor_what_was_there() {
    let (server, _agent) = with_agent("");
    server.write("all", "before\n");
    // All have the file open before any writes.
    let work = "touch up$ALLOTTER_TASK; for i in $(seq 1200); do [ $(ls up* | wc -l) = 4 ] && break; sleep 0.05; done
        for i in $(seq 200); do echo out $ALLOTTER_TASK $i; echo err $ALLOTTER_TASK $i >&2; done";
    let tasks = script(&server, work, json!({"count": 4, "output": "all"}));
    server.submit(json!({"name": "many", "tasks": [tasks]}));
    server.await_app("many", "state", "finished");
    let all = text(&server, "all");
    assert!(all.starts_with("before\n"));
    assert_eq!(all.lines().collect::<std::collections::BTreeSet<_>>().len(), 1 + 4 * 400);
}

#[test]
fn run_redirects_only_the_streams_that_it_is_asked_to() {
    let (server, _agent) = with_agent("");
    let both = "echo out; echo err >&2";
    let said = run(&server, "--error e", both);
    said.says(0, "stderr goes to");
    assert_eq!((said.stdout.as_str(), text(&server, "e").as_str()), ("out\n", "err\n"));
    let said = run(&server, "--output o --error /dev/stderr", both);
    assert!(said.stderr.contains("\nerr\n"), "{said:?}");
    assert_eq!((said.stdout.as_str(), text(&server, "o").as_str()), ("", "out\n"));

    server.allotter("run --output lost no-such-program").says(127, "cannot run");
    assert!(text(&server, "lost").contains("cannot run \"no-such-program\""));
}

#[test]
fn a_file_that_cannot_be_opened_fails_its_task_alone() {
    let (server, _agent) = with_agent("");
    mkfifo(&server.path("fifo"), Mode::S_IRWXU).unwrap();
    fs::create_dir(server.path("folder")).unwrap();
    for (name, options, cause) in [
        ("a", "--output missing/out", "missing/out\" for the task's output: No such file"),
        ("b", "--error folder", "Is a directory"),
        ("c", "--output fifo", "it is a FIFO with no reader"),
    ] {
        run(&server, &format!("--name {name} {options}"), "touch ran").says(126, cause);
        server.allotter(&format!("logs {name}")).says(0, cause);
        assert_eq!(column(&server.get(&format!("/v1/apps/{name}/tasks")), "starts"), json!([1]));
    }
    assert!(!server.path("ran").exists());

    // More than a pipe holds, so the task must be able to wait for the reader.
    let mut reader = File::options().read(true).write(true).open(server.path("fifo")).unwrap();
    let mut writer =
        Running::start(&mut server.script("--output fifo", "head -c 500000 /dev/zero"));
    writer.await_text("stderr", "go to");
    reader.read_exact(&mut vec![0; 500_000]).unwrap();
    writer.finish().success();
}

#[test]
fn a_bad_pattern_or_a_name_that_would_be_a_path_is_refused() {
    let server = Server::for_manager("");
    server.allotter("run --output %J.out true").says(1, "--output: `%J` stands for nothing");
    server.allotter("run --error logs/ true").says(1, "--error: `logs/` names a directory");
    for name in ["..", ".", "../up", "a/b", "/etc"] {
        server.allotter(&format!("run --name {name} --output %x/out true")).says(1, "--name:");
    }
    let app = json!([{"name": "a", "tasks": [{"output": "out"}]}]).to_string();
    assert_eq!(server.refused("POST /v1/apps", &app, 422)["field"], "[0].tasks[0].output");
}

#[test]
fn a_root_agent_opens_the_files_with_the_submitters_rights_alone() {
    if !geteuid().is_root() {
        return;
    }
    let (server, _agent) = with_agent("");
    let guest = User::from_name(GUEST).unwrap().unwrap().uid.as_raw();
    fs::set_permissions(server.path(""), Permissions::from_mode(0o755)).unwrap();
    fs::create_dir(server.path("theirs")).unwrap();
    std::os::unix::fs::chown(server.path("theirs"), Some(guest), None).unwrap();
    server.write("roots", "kept");
    // The group may write it, in case the task kept root's groups.
    fs::set_permissions(server.path("roots"), Permissions::from_mode(0o660)).unwrap();
    symlink(server.path("roots"), server.path("theirs/link")).unwrap();
    symlink(server.path("new"), server.path("theirs/dangling")).unwrap();
    let token = server.allotter(&format!("token create {GUEST}")).success();
    let run = |options: &str| {
        let mut command = server.script(options, "echo written");
        Running::start(command.current_dir(server.path("theirs")).env("ALLOTTER_TOKEN", &token))
            .finish()
    };
    for path in ["../roots", "../new", "link", "dangling", "../a/new"] {
        for option in ["--output", "--error"] {
            run(&format!("{option} {path}")).says(126, "Permission denied");
        }
    }
    assert_eq!(text(&server, "roots"), "kept");
    assert!(!server.path("new").exists());

    run("--output own").success();
    assert_eq!(text(&server, "theirs/own"), "written\n");
    assert_eq!(server.path("theirs/own").metadata().unwrap().uid(), guest);
}
