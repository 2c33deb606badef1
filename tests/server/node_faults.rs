//! A node that cannot start a task is set aside, and the task runs elsewhere.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Running, Server, column, eventually};

const TASKS: u32 = 30;

/// The program `tool` is on this agent's `PATH` only if it `has_tool`.
fn agent(server: &Server, node: &str, has_tool: bool) -> Running {
    fs::create_dir(server.path(&format!("{node}-bin"))).unwrap();
    if has_tool {
        install_tool(server, node);
    }
    let mut command =
        server.agent_command(&server.url, node, &format!("--data-dir {node} --resource cpu=2"));
    let agent = Running::start(command.env("PATH", server.path(&format!("{node}-bin"))));
    agent.await_text("stderr", "this machine is the node");
    agent
}

fn install_tool(server: &Server, node: &str) {
    std::os::unix::fs::symlink("/bin/true", server.path(&format!("{node}-bin/tool"))).unwrap();
}

fn submit(server: &Server, name: &str, count: u32, program: &str) {
    let tasks = json!([{"count": count, "resources": {"cpu": 1}, "command": [program]}]);
    server.submit(json!({"name": name, "tasks": tasks}));
}

fn nodes_of(server: &Server, app: &str) -> Vec<Value> {
    let mut nodes =
        column(&server.get(&format!("/v1/apps/{app}/tasks")), "node").as_array().unwrap().clone();
    nodes.dedup();
    nodes
}

#[test]
fn a_node_that_lacks_a_program_fails_no_task_and_still_takes_other_work() {
    let server = Server::for_manager("");
    let _agents = [agent(&server, "bad", false), agent(&server, "good", true)];
    submit(&server, "sweep", TASKS, "tool");
    let sweep = server.await_app("sweep", "state", "finished");
    assert!((1..=2).contains(&sweep["restarted"].as_u64().unwrap()), "{sweep}");
    assert_eq!(nodes_of(&server, "sweep"), ["good"]);
    let row = server.row("nodes", "bad");
    assert!(row.contains("set aside for") && row.contains("cannot run \"tool\""), "{row}");
    let why = server.allotter("why sweep").success();
    assert!(
        why.contains("on bad had to start again: the node could not enter its directory or run"),
        "{why}"
    );

    // Other users learn of the fault, but not of the command.
    let token = server.allotter("token create somebody").success();
    let seen =
        Running::start(server.command("nodes").env("ALLOTTER_TOKEN", token)).finish().success();
    assert!(seen.contains("set aside for") && !seen.contains("tool"), "{seen}");

    server.allotter("drain good").success();
    assert_eq!(server.allotter("run /bin/echo here").success(), "here\n");
    submit(&server, "more", 1, "tool");
    let reason =
        eventually("a reason", || server.get("/v1/apps/more")["reason"].as_str().map(String::from));
    assert!(reason.contains("1 set aside"), "{reason}");
    install_tool(&server, "bad");
    server.allotter("drain --undo bad").success();
    server.await_app("more", "state", "finished");
    assert_eq!(server.get("/v1/nodes/bad")["faults"], Value::Null);
    server.call("POST /v1/audit", json!(null));
}

#[test]
fn a_gang_starts_again_without_the_node_that_could_not_start_a_member() {
    let server = Server::for_manager("");
    let _agents = [agent(&server, "bad", false), agent(&server, "good", true)];
    let tasks = json!([{"count": 2, "resources": {"cpu": 1}, "command": ["tool"]}]);
    server.submit(json!({"name": "gang", "gang": true, "tasks": tasks}));
    assert_eq!(server.await_app("gang", "state", "finished")["restarted"], 1);
    assert_eq!(nodes_of(&server, "gang"), ["good"]);
}

#[test]
fn a_node_with_no_spool_is_set_aside_for_everyone_until_it_has_one_again() {
    let server = Server::for_manager("");
    let _agents = [agent(&server, "bad", true), agent(&server, "good", true)];
    fs::remove_dir(server.path("bad/runs")).unwrap();
    submit(&server, "sweep", TASKS, "tool");
    server.await_app("sweep", "state", "finished");
    assert_eq!(nodes_of(&server, "sweep"), ["good"]);
    let row = server.row("nodes", "bad");
    assert!(row.contains("set aside for everyone: the node cannot start the task"), "{row}");

    server.allotter("drain good").success();
    submit(&server, "more", 1, "tool");
    server.await_app("more", "restarted", 1);
    fs::create_dir(server.path("bad/runs")).unwrap();
    server.await_app("more", "state", "finished");
}

#[test]
fn commands_that_start_nowhere_fail_and_leave_every_node_open() {
    let server = Server::for_manager("");
    let _agents = ["a", "b", "c"].map(|node| agent(&server, node, true));
    submit(&server, "typo", TASKS, "toll");
    let tasks = json!([{"count": TASKS, "resources": {"cpu": 1}, "command": ["tool"], "directory": "/no/such"}]);
    server.submit(json!({"name": "astray", "tasks": tasks}));
    submit(&server, "sound", TASKS, "tool");
    for (app, code) in [("typo", 127), ("astray", 126)] {
        server.await_app(app, "state", "failed");
        let codes = column(&server.get(&format!("/v1/apps/{app}/tasks")), "exit_code");
        assert_eq!(codes, json!(vec![code; TASKS as usize]));
    }
    assert_eq!(server.await_app("sound", "state", "finished")["restarted"], 0);
    assert_eq!(column(&server.get("/v1/nodes"), "faults"), json!([null, null, null]));
}

#[test]
fn a_command_that_starts_nowhere_does_not_wait_for_a_node_that_starts_nothing() {
    let server = Server::for_manager("");
    let _agents = [agent(&server, "bad", true), agent(&server, "good", true)];
    fs::remove_dir(server.path("bad/runs")).unwrap();
    submit(&server, "early", 1, "toll");
    await_lasting_fault(&server, "bad");
    server.allotter("run tall").says(127, "cannot run \"tall\"");
}

fn await_lasting_fault(server: &Server, node: &str) {
    eventually("a lasting fault", || {
        let node = server.get(&format!("/v1/nodes/{node}"));
        let until = node["faults"][0]["set_aside_until"].as_f64()?;
        (until - std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() > 9.0).then_some(())
    });
}

#[test]
fn a_command_that_runs_on_a_node_which_starts_nothing_more_is_not_given_up() {
    let server = Server::for_manager("");
    let _full = agent(&server, "full", false);
    std::os::unix::fs::symlink("/bin/sleep", server.path("full-bin/tool")).unwrap();
    let tasks = json!([{"resources": {"cpu": 1}, "command": ["tool", "120"]}]);
    server.submit(json!({"name": "long", "tasks": tasks}));
    eventually("its start", || {
        let run = fs::read_dir(server.path("full/runs")).ok()?.next()?.ok()?;
        glob::glob(&format!("{}/started *", run.path().display())).unwrap().next()?.ok()
    });
    fs::rename(server.path("full/runs"), server.path("aside")).unwrap();
    submit(&server, "more", 1, "tool");
    await_lasting_fault(&server, "full");

    let _bad = agent(&server, "bad", false);
    let tried = eventually("a try on the bad node", || {
        let (app, node) = (server.get("/v1/apps/more"), server.get("/v1/nodes/bad"));
        (app["failed"] == 1 || !node["faults"].is_null()).then_some(app)
    });
    fs::rename(server.path("aside"), server.path("full/runs")).unwrap();
    server.allotter("cancel long").success();
    server.await_app("long", "running", 0);
    assert_eq!(tried["failed"], 0, "{tried}");
}

#[test]
fn a_node_on_which_a_script_stops_working_is_set_aside() {
    let server = Server::for_manager("");
    let _agents = [agent(&server, "bad", true), agent(&server, "good", true)];
    let sweep = |name: &str, count: u32, script: &str, state: &str| {
        let command = ["/bin/sh", "-c", script];
        let tasks = json!([{"count": count, "resources": {"cpu": 1}, "command": command}]);
        server.submit(json!({"name": name, "tasks": tasks}));
        server.await_app(name, "state", state)
    };
    sweep("slip", 1, "exit 1", "failed");
    sweep("before", 8, "tool", "finished");
    assert!(nodes_of(&server, "before").contains(&json!("bad")));
    fs::remove_file(server.path("bad-bin/tool")).unwrap();
    let after = sweep("after", 150, "tool", "failed");
    assert!(after["failed"].as_u64() <= Some(36), "{after}");
    assert!(server.row("nodes", "bad").contains("keeps failing here at once"));
}

#[test]
fn a_node_on_which_a_script_keeps_failing_at_once_is_set_aside_while_it_works_elsewhere() {
    let server = Server::for_manager("");
    let _agents = [agent(&server, "bad", false), agent(&server, "good", true)];
    let tasks =
        json!([{"count": 100, "resources": {"cpu": 1}, "command": ["/bin/sh", "-c", "tool"]}]);
    server.submit(json!({"name": "sweep", "tasks": tasks}));
    let sweep = server.await_app("sweep", "state", "failed");
    assert!(sweep["failed"].as_u64() <= Some(12), "{sweep}");
    assert!(server.row("nodes", "bad").contains("keeps failing here at once, with code 127"));
}

#[test]
fn a_command_that_is_too_long_fails_at_once_and_sets_no_node_aside() {
    let server = Server::for_manager("");
    let _agents = ["a", "b"].map(|node| agent(&server, node, true));
    let tasks = json!([{"resources": {"cpu": 1}, "command": ["tool", "x".repeat(200 << 10)]}]);
    server.submit(json!({"name": "long", "tasks": tasks}));
    assert_eq!(server.await_app("long", "state", "failed")["restarted"], 0);
}
