//! Other machines: joining, falling silent, and coming back.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{Running, Server, UNTIL_GO, column, eventually, is_alive, is_paused};
use crate::with_agents::{OPTIONS, Proxy};

/// The grace is longer than the timeout, which must win.
const QUICK: &str = "server = { node_timeout = '5s', stop_grace = '1h' }";

/// Deaf to SIGTERM the first time. The second time, it fails if the first run is there and not paused.
const ONLY_ONE: &str = "echo on $ALLOTTER_NODE
    [ -e first ] && exec sh -c '! grep -qs \") [^T] \" /proc/$(cat first)/stat'
    trap '' TERM; echo $$ > first; sleep 120";

/// With another node in touch, the server takes a node's silence for that node's own fault.
fn drained_agent(server: &Server) -> Running {
    let agent = server.agent(&server.url, "other");
    server.allotter("drain other").success();
    agent
}

#[test]
fn an_agent_offers_what_it_is_told_to_and_a_run_gets_its_output_and_code() {
    let server = Server::for_manager("[[partition]]\nname = 'lab'");
    let options = "--data-dir n --partition lab --label rack=r1 --resource cpu=3";
    let mut agent = Running::start(&mut server.agent_command(&server.url, "n", options));
    let bytes: Vec<u8> = (0..3_000_000_u32).map(|n| (n % 257) as u8).collect();
    fs::write(server.path("data"), &bytes).unwrap();
    let script = "cat data; echo $ALLOTTER_NODE ${ALLOTTER_TOKEN##task-*} >&2; exit 9";
    let mut run =
        Running::start(&mut server.script("--name a --partition lab --require rack=r1", script));
    assert_eq!(run.finish().code, Some(9));
    assert!(run.bytes("stdout") == bytes);
    assert_eq!(server.allotter("logs a").stderr, "n\n");
    let resources = &server.get("/v1/nodes/n")["resources"];
    assert!(resources["cpu"] == 3000 && resources["memory"].as_u64() > Some(0), "{resources}");
    server.refused("DELETE /v1/nodes/n", "", 409);

    agent.signal(Signal::SIGTERM);
    agent.finish().success();
    server.allotter("drain n").success();
    let _agent = server.agent(&server.url, "n");
    let node = server.await_agent("n", "connected");
    let described = ["partition", "labels", "drained"].map(|key| node[key].clone());
    assert_eq!(json!(described), json!(["default", {}, true]));
}

#[test]
fn the_task_of_an_agent_that_is_killed_has_stopped_before_it_runs_on_the_other() {
    let server = Server::for_manager(QUICK);
    let mut doomed = server.agent(&server.url, "a");
    server.submit_script("job", 1, ONLY_ONE);
    server.process_in("first");
    eventually("the log", || (server.allotter("logs job").stdout == "on a\n").then_some(()));
    let _other = server.agent(&server.url, "b");
    doomed.signal(Signal::SIGKILL);
    doomed.finish();
    server.await_agent("a", "silent");
    server.refused("DELETE /v1/nodes/a", "", 409);

    server.await_app("job", "state", "finished");
    assert_eq!(server.allotter("logs job").success(), "on a\non b\n");
    assert_eq!(column(&server.get("/v1/decisions"), "cause")[1], "node-lost");
    assert!(server.row("nodes", "a").starts_with("a default lost"));
    let nodes = |state| format!(r#"allotter_nodes{{partition="default",state="{state}"}}"#);
    let counts = ["open", "silent", "lost"].map(|state| server.metric(&nodes(state)).unwrap());
    assert_eq!(counts, [1.0, 0.0, 1.0]);

    let _back = server.agent(&server.url, "a");
    assert_eq!(server.await_agent("a", "connected")["resources"]["cpu"], 1000);
    server.allotter("drain b").success();
    assert_eq!(server.allotter("run printenv ALLOTTER_NODE").success(), "a\n");
}

#[test]
fn an_agent_that_is_cut_off_stops_its_task_first_and_joins_again() {
    let server = Server::for_manager(QUICK);
    let line = Proxy::to(&server);
    let _agent = server.agent(&line.url, "a");
    server.submit_script("job", 1, ONLY_ONE);
    let first = server.process_in("first");
    let _other = drained_agent(&server);
    line.cut();
    server.await_app("job", "waiting", 1);
    assert!(is_paused(first));
    line.mend(&server);
    server.await_app("job", "state", "finished");
    assert!(!is_alive(first));
    assert_eq!(column(&server.get("/v1/apps/job/tasks"), "starts"), json!([2]));
}

#[test]
fn the_supervisors_of_a_frozen_agent_mind_the_lease_themselves() {
    let server = Server::for_manager(QUICK);
    let agent = server.agent(&server.url, "a");
    server.submit_script("job", 1, ONLY_ONE);
    let first = server.process_in("first");
    let _other = drained_agent(&server);
    agent.signal(Signal::SIGSTOP);
    server.await_app("job", "waiting", 1);
    assert!(is_paused(first));
    eventually("the node to count for nothing", || {
        (server.get("/v1/nodes/a")["resources"] == json!({})).then_some(())
    });
    server.call("DELETE /v1/nodes/a", json!(null));
    agent.signal(Signal::SIGCONT);
    server.await_app("job", "state", "finished");
    assert!(!is_alive(first));
}

#[test]
fn leases_are_renewed_through_a_restart_of_the_server() {
    let mut server = Server::for_manager("server.node_timeout = '8s'");
    let line = Proxy::to(&server);
    let _agent = server.agent(&line.url, "a");
    server.submit_script("job", 1, "echo $$ > main; sleep 9");
    server.process_in("main");
    line.cut();
    server.stop(Signal::SIGKILL);
    server.start_again(OPTIONS);
    line.mend(&server);
    server.await_app("job", "state", "finished");
    assert_eq!(column(&server.get("/v1/apps/job/tasks"), "starts"), json!([1]));
}

#[test]
fn a_restarted_agent_adopts_its_task_and_nothing_is_placed_until_it_has() {
    let mut server = Server::for_manager("");
    let mut agent = server.agent(&server.url, "a");
    server.submit_script(
        "job",
        1,
        &format!("echo one; echo $$ > main; {UNTIL_GO}; echo two; exit 5"),
    );
    let main = server.process_in("main");
    server.call("PUT /v1/nodes/a/resources", json!({"cpu": 2}));
    agent.signal(Signal::SIGTERM);
    agent.finish().success();
    server.stop(Signal::SIGKILL);
    server.start_again(OPTIONS);
    server.submit_script("next", 1, "true");
    assert_eq!(server.get("/v1/apps/next")["waiting"], 1);
    let refused = |node, options| {
        Running::start(&mut server.agent_command(&server.url, node, options)).finish()
    };
    refused("b", "--data-dir a").says(1, "it holds tasks of the node \"a\"");
    refused("a", "--data-dir a --label new=1").says(1, "labels cannot change");

    let mut agent = server.agent(&server.url, "a");
    server.await_app("next", "state", "finished");
    assert!(is_alive(main));
    agent.signal(Signal::SIGKILL);
    agent.finish();
    server.write("go", "");
    eventually("the task to end", || (!is_alive(main)).then_some(()));
    // With the name that it had, whatever the machine is called.
    let _agent = Running::start(&mut server.command("agent --data-dir a --resource cpu=1"));
    server.await_app("job", "state", "failed");
    assert_eq!(server.allotter("logs job").success(), "one\ntwo\n");
    assert_eq!(column(&server.get("/v1/apps/job/tasks"), "exit_code"), json!([5]));
}

#[test]
fn a_second_agent_under_one_name_waits_until_the_first_has_lost_the_node() {
    let server = Server::for_manager(QUICK);
    let first = server.agent(&server.url, "a");
    server.submit_script("job", 1, ONLY_ONE);
    let task = server.process_in("first");
    Running::start(&mut server.agent_command(&server.url, "a", "--data-dir a"))
        .finish()
        .says(1, "another agent is already using it");
    Running::start(server.program("cp").args(["-a", "a", "copy"])).finish().success();
    let copy = Running::start(&mut server.agent_command(&server.url, "a", "--data-dir copy"));
    let fresh = Running::start(&mut server.agent_command(&server.url, "a", "--data-dir fresh"));
    [&copy, &fresh].iter().for_each(|one| one.await_text("stderr", "another agent has this node"));
    assert!(is_alive(task));
    drop((copy, first));
    server.await_app("job", "state", "finished");
}

#[test]
fn an_agent_that_meets_another_server_stops_the_tasks_of_the_first() {
    let (old, new) = (Server::for_manager(""), Server::for_manager(""));
    let agent = old.agent(&old.url, "a");
    old.submit_script("job", 1, "echo old; echo $$ > main; sleep 120");
    let main = old.process_in("main");
    drop(agent);
    // It has the same numbers there.
    new.submit_script("job", 1, "echo new");
    let options = format!("--data-dir {}", old.path("a").display());
    let _agent = Running::start(&mut new.agent_command(&new.url, "a", &options));
    assert_eq!(new.allotter("logs job --follow").success(), "new\n");
    assert!(!is_alive(main));
}

#[test]
fn members_of_a_gang_on_two_machines_know_of_each_other() {
    let server = Server::for_manager("");
    let _agents = ["a", "b"].map(|node| server.agent(&server.url, node));
    let script = "echo $ALLOTTER_PEERS; cat $ALLOTTER_PEERS_FILE; : > $ALLOTTER_NODE.seen
        until [ -e a.seen ] && [ -e b.seen ]; do sleep 0.01; done";
    let tasks = json!([{"count": 2, "resources": {"cpu": 1},
        "directory": server.path(""), "command": ["sh", "-c", script]}]);
    server.submit(json!({"name": "gang", "gang": true, "tasks": tasks}));
    server.await_app("gang", "state", "finished");
    let nodes = column(&server.get("/v1/apps/gang/tasks"), "node");
    let [x, y] = [0, 1].map(|rank| nodes[rank].as_str().unwrap());
    assert_eq!(
        server.allotter("logs gang").success(),
        format!("{x},{y}\n0 {x}\n1 {y}\n").repeat(2)
    );
}

#[test]
fn an_agent_is_told_why_it_cannot_join() {
    let server = Server::start();
    let own = server.set_local_cpus(1);
    server.add_cpus(1);
    let join = |node: &str, options: &str| {
        Running::start(&mut server.agent_command(&server.url, node, options)).finish()
    };
    join(&own, "").says(1, "the server's own node has this name");
    join("n", "").says(1, "a resource manager added");
    join("a", "--partition none").says(1, "none");
    join("a", "--resource memory=4gb").says(1, "is not a quantity");

    server.write("token", &server.allotter("token create --agent b").success());
    let with_mode = |mode| {
        fs::set_permissions(server.path("token"), Permissions::from_mode(mode)).unwrap();
        server.allotter(&format!("agent --server {} --name a --token-file token", server.url))
    };
    with_mode(0o644).says(1, "could read the token");
    with_mode(0o600).says(1, "the token is for the node `b`");
    assert_eq!(column(&server.get("/v1/nodes"), "name"), json!([own, "n"]));
}

#[test]
fn an_agent_cannot_end_a_task_of_another_node_or_write_in_its_log() {
    let server = Server::for_manager("");
    let _agent = server.agent(&server.url, "a");
    server.submit_script("job", 1, &format!("echo $$ > main; {UNTIL_GO}"));
    server.process_in("main");
    let beat = json!({"agent": "x", "instance": "y", "joined": false, "node": {"name": "b"},
        "running": [], "stopping": [], "rosters": {}, "wait": false});
    server.call("POST /v1/nodes/b/heartbeat", beat);
    let report = json!({"agent": "x", "ends": [{"placement": 1, "exit_code": 3}],
        "output": [{"placement": 1, "stream": "stdout", "offset": 0, "bytes": "aGk="}]});
    server.refused("POST /v1/nodes/a/report", &report.to_string(), 410);
    assert_eq!(server.call("POST /v1/nodes/b/report", report)["lengths"], json!([null]));
    server.write("go", "");
    server.await_app("job", "state", "finished");
    assert_eq!(server.allotter("logs job").success(), "");
}
