//! `run --count` and `run --nodes`, and following several tasks at once.

use std::collections::BTreeSet;
use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{Running, Server, UNTIL_GO, eventually};

pub fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

#[test]
fn copies_run_as_they_fit_and_the_first_failure_gives_the_code() {
    let server = Server::start();
    server.set_local_cpus(2);
    let script = "printf out; echo err >&2; exit $((ALLOTTER_TASK < 2 ? 0 : ALLOTTER_TASK + 5))";
    let run = Running::start(&mut server.script("--count 4", script)).finish();
    assert_eq!(run.code, Some(7));
    assert_eq!(sorted(&run.stdout), ["0: out", "1: out", "2: out", "3: out"]);
    assert!((0..4).all(|task| run.stderr.contains(&format!("{task}: err\n"))), "{run:?}");
    server.allotter("run --count 0 true").says(2, "--count");
    server.allotter("run --count 2 --nodes 2 true").says(2, "cannot be used with");
}

#[test]
fn running_tasks_are_followed_at_once_and_in_whole_lines() {
    let server = Server::start();
    server.set_local_cpus(2);
    let script = format!("echo ready; printf half; {UNTIL_GO}; echo ' and half'; seq 50000");
    server.submit_script("job", 2, &script);
    let mut follower = Running::start(&mut server.command("logs job -f"));
    follower.await_text("stdout", "0: ready\n");
    follower.await_text("stdout", "1: ready\n");
    server.write("go", "");
    let output = follower.finish().success();
    let numbers = (1..=50_000).map(|number| number.to_string());
    let wanted: Vec<_> =
        ["ready".into(), "half and half".into()].into_iter().chain(numbers).collect();
    assert_eq!(output.lines().count(), 2 * wanted.len());
    for label in ["0: ", "1: "] {
        assert!(output.lines().filter_map(|line| line.strip_prefix(label)).eq(&wanted));
    }
}

#[test]
fn no_output_of_several_tasks_is_cut_however_small_the_logs_are() {
    let server = Server::with_config("server.task_log_max = '256Ki'");
    server.set_local_cpus(2);
    let output = server.allotter("run --count 2 seq 200000").success();
    assert_eq!(output.lines().count(), 400_000);
}

#[test]
fn each_of_a_gangs_nodes_gets_one_task_and_what_torchrun_reads() {
    let server = Server::for_manager("");
    let _agents = [("a", "127.0.0.2"), ("b", "127.0.0.3")].map(|(node, address)| {
        let options = format!("--data-dir {node} --resource cpu=8 --address {address}");
        let agent = Running::start(&mut server.agent_command(&server.url, node, &options));
        agent.await_text("stderr", "this machine is the node");
        agent
    });
    let script = format!(
        "echo $ALLOTTER_NODE $MASTER_ADDR $MASTER_PORT $NODE_RANK/$NNODES $RANK/$WORLD_SIZE \
        $PET_MASTER_ADDR:$PET_MASTER_PORT $PET_NODE_RANK/$PET_NNODES; {UNTIL_GO}"
    );
    let mut runs = [(); 2]
        .map(|()| Running::start(server.script("--nodes 2", &script).env("MASTER_PORT", "1")));
    let ports = runs.each_ref().map(|run| {
        let two_lines = || Some(run.text("stdout")).filter(|text| text.matches('\n').count() == 2);
        let output = eventually("both members", two_lines);
        let lines = sorted(&output);
        let [_, first, _, port, ..] = lines[0].split(' ').collect::<Vec<_>>()[..] else { panic!() };
        let (ip, second) = if first == "a" { ("127.0.0.2", "b") } else { ("127.0.0.3", "a") };
        let line = |rank, node| {
            format!("{rank}: {node} {ip} {port} {rank}/2 {rank}/2 {ip}:{port} {rank}/2")
        };
        assert_eq!(lines, [line(0, first), line(1, second)]);
        port.parse::<u16>().unwrap()
    });
    assert!(ports[0] != ports[1] && ports.iter().all(|&port| port >= 20_000), "{ports:?}");
    server.write("go", "");
    for run in &mut runs {
        run.finish().success();
    }

    // The member that is stopped does not give the code.
    let script = "[ $NODE_RANK = 1 ] && exit 9; sleep 120";
    assert_eq!(Running::start(&mut server.script("--nodes 2", script)).finish().code, Some(9));
}

#[test]
fn a_member_that_starts_after_a_restart_of_the_server_meets_the_others() {
    let mut server = Server::start();
    server.set_local_cpus(1);
    let script = format!("echo $MASTER_ADDR:$MASTER_PORT $RANK $PET_NNODES >> met; {UNTIL_GO}");
    let members = json!({"count": 2, "min": 1, "resources": {"cpu": 1}, "env": {"RANK": "own"},
        "directory": server.path(""), "command": ["sh", "-c", script]});
    server.submit(json!({"name": "gang", "gang": true, "tasks": [members]}));
    let file = server.path("met");
    let lines = |count| {
        let text = || fs::read_to_string(&file).ok();
        eventually("a member", || text().filter(|text| text.matches('\n').count() == count))
    };
    let first = lines(1);
    assert!(first.starts_with("127.0.0.1:2") && first.ends_with(" own\n"), "{first}");
    server.stop(Signal::SIGKILL);
    server.start_again("");
    server.set_local_cpus(2);
    assert_eq!(lines(2).lines().collect::<BTreeSet<_>>().len(), 1);
}
