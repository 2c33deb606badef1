//! `run` passes its stdin on, exactly.

use std::fs::{self, File, Permissions};
use std::io::{self, PipeWriter, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::thread;

use nix::sys::signal::Signal;
use nix::unistd::geteuid;
use serde_json::json;

use crate::accounts::GUEST;
use crate::harness::{Running, Server, UNTIL_GO, eventually};
use crate::with_agents::{OPTIONS, Proxy};

/// The app with the higher priority evicts the other.
pub const ONE_EVICTS_ANOTHER: &str = "
[[partition]]
name = 'default'
preemption_delay = '0s'
[[queue]]
name = 'root.default'
max = { slots = 1 }
preempt_lower_priority = true
";

/// A user's name and token. Under root it is another account than the agents', without privileges.
pub fn ordinary_user(server: &Server) -> (String, String) {
    fs::set_permissions(server.path(""), Permissions::from_mode(0o755)).unwrap();
    let own = || Running::start(server.program("id").arg("-un")).finish().success().trim().into();
    let user: String = if geteuid().is_root() { GUEST.into() } else { own() };
    let token = server.holder(&user).token;
    (user, token)
}

fn with_pipe(command: &mut Command) -> (Running, PipeWriter) {
    let (reader, writer) = io::pipe().unwrap();
    (Running::start_with(command, reader.into(), None), writer)
}

/// Every value of a byte, in no short cycle.
fn noise(length: u32) -> Vec<u8> {
    (0..length).map(|index| (index.wrapping_mul(2_654_435_761) >> 23) as u8).collect()
}

#[test]
fn piped_bytes_and_their_end_reach_a_users_task_on_either_agent() {
    let server = Server::for_manager("");
    let _agents = ["a", "b"].map(|node| server.agent(&server.url, node));
    let ((user, token), bytes) = (ordinary_user(&server), noise(3 << 20));
    for node in ["a", "b"] {
        let script = "cat /dev/stdin; echo $(id -un) on $ALLOTTER_NODE >&2";
        let mut command = server.script(&format!("--prefer {node}"), script);
        let (mut run, mut input) = with_pipe(command.env("ALLOTTER_TOKEN", &token));
        input.write_all(&bytes).unwrap();
        drop(input);
        run.finish().says(0, &format!("{user} on {node}"));
        assert!(run.bytes("stdout") == bytes);
    }
}

#[test]
fn input_waits_for_a_task_that_does_not_read_and_need_not_be_read_at_all() {
    let server = Server::start();
    fs::write(server.path("input"), noise(4 << 20)).unwrap();
    let mut file = File::open(server.path("input")).unwrap();
    let mut command = server.script("", &format!("head -c 1 > /dev/null; echo on; {UNTIL_GO}"));
    let mut run = Running::start_with(&mut command, file.try_clone().unwrap().into(), None);
    run.await_text("stdout", "on");
    server.write("go", "");
    run.finish().success();
    assert_eq!(file.stream_position().unwrap(), 256 << 10);

    file.rewind().unwrap();
    let mut command = server.command("run --no-stdin wc -c");
    let mut run = Running::start_with(&mut command, file.try_clone().unwrap().into(), None);
    assert_eq!((run.finish().success().trim(), file.stream_position().unwrap()), ("0", 0));
}

#[test]
fn only_the_first_of_several_tasks_has_the_input() {
    let server = Server::start();
    let (mut run, mut input) = with_pipe(&mut server.command("run --count 2 wc -c"));
    input.write_all(b"abc").unwrap();
    drop(input);
    assert_eq!(crate::several_tasks::sorted(&run.finish().success()), ["0: 3", "1: 0"]);
}

#[test]
fn no_byte_is_lost_or_repeated_over_crashes_of_the_agent_and_the_server() {
    let mut server = Server::for_manager("");
    let proxy = Proxy::to(&server);
    let (agent, bytes) = (server.agent(&proxy.url, "a"), noise(2 << 20));
    // Each crash comes while a piece is half written.
    let script = format!(
        "for step in 1 2; do head -c 300000; echo step $step >&2; {UNTIL_GO}; rm go; done; cat"
    );
    let (mut run, mut input) = with_pipe(&mut server.script("", &script));
    let sent = bytes.clone();
    thread::spawn(move || input.write_all(&sent));
    run.await_text("stderr", "step 1");
    drop(agent);
    let _agent = server.agent(&proxy.url, "a");
    server.write("go", "");
    run.await_text("stderr", "step 2");
    server.stop(Signal::SIGKILL);
    server.write("go", "");
    server.start_again(OPTIONS);
    proxy.mend(&server);
    run.finish().success();
    assert!(run.bytes("stdout") == bytes);
}

/// Reads `length` bytes and is evicted. Its next run prints the checksum of all its input.
fn evicted_reader(server: &Server, length: usize) -> Command {
    let script = format!(
        "[ -e once ] && exec cksum; head -c {length} > /dev/null; : > once; echo read >&2; sleep 120"
    );
    let _ = fs::remove_file(server.path("once"));
    server.script("", &script)
}

fn evict(server: &Server, run: &Running) {
    run.await_text("stderr", "read\n");
    server.allotter("run --priority 9 true").success();
}

#[test]
fn a_command_that_runs_again_gets_all_its_input_again_or_is_given_up() {
    let server = Server::with_config(ONE_EVICTS_ANOTHER);
    let (mut run, mut input) = with_pipe(&mut evicted_reader(&server, 3));
    input.write_all(b"abc").unwrap();
    evict(&server, &run);
    input.write_all(b"def").unwrap();
    drop(input);
    assert_eq!(run.finish().success(), "773139377 6\n");

    let bytes = noise(17 << 20);
    fs::write(server.path("input"), &bytes).unwrap();
    let file = || File::open(server.path("input")).unwrap().into();
    let wanted = Running::start_with(&mut server.program("cksum"), file(), None).finish().success();
    let mut run = Running::start_with(&mut evicted_reader(&server, bytes.len()), file(), None);
    evict(&server, &run);
    assert_eq!(run.finish().success(), wanted);

    let (mut run, mut input) = with_pipe(&mut evicted_reader(&server, bytes.len()));
    input.write_all(&bytes).unwrap();
    evict(&server, &run);
    run.finish().says(1, "more than the 16 MiB of input that are kept");
    assert_eq!(run.text("stdout"), "");
}

#[test]
fn only_the_owner_writes_to_an_input_and_only_to_that_of_the_app_named() {
    let server = Server::with_config("[[queue]]\nname = 'root.default'\nadmin.users = ['lee']");
    server.set_local_cpus(2);
    let owner = server.holder_of(&ordinary_user(&server).1);
    let app = |name, stdin| json!([{"name": name, "tasks": [{"command": ["cat"], "stdin": stdin, "directory": "/"}]}]);
    let call = "POST /v1/apps/hers/input";
    owner.expect(200, "POST /v1/apps", app("hers", true));
    let run = || owner.expect(200, call, json!({}))["placement"].as_u64();
    let placement = eventually("a run", run);
    let offer = |bytes, end| json!({"placement": placement, "piece": {"bytes": bytes, "end": end}});

    for words in ["bob", "lee", "olga --admin", "--agent n"] {
        server.holder(words).expect(403, call, offer("Ym9v", true));
    }
    let eve = server.holder("eve");
    let mut own = app("his", true);
    own[0]["tasks"][0]["require"] = json!({"rack": "none"});
    eve.expect(200, "POST /v1/apps", own);
    let astray = eve.expect(200, "POST /v1/apps/his/input", offer("Ym9v", true));
    assert_eq!(astray, json!({"placement": null, "taken": null}));

    let too_long = "AAAA".repeat(100_000);
    assert_eq!(owner.expect(422, call, offer(&too_long, false))["field"], "piece.bytes");
    for _ in 0..2 {
        assert_eq!(owner.expect(200, call, offer("aGk=", false))["taken"]["bytes"], 2);
    }
    owner.expect(200, call, offer("aGk=", true));
    assert_eq!(server.allotter("logs hers -f").success(), "hi");

    owner.expect(200, "POST /v1/apps", app("deaf", false));
    owner.expect(409, "POST /v1/apps/deaf/input", json!({}));
}
