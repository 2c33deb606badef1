//! Tasks on agents keep their work while the server is down or out of reach.

use std::fs;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::harness::{Running, Server, UNTIL_GO, column, eventually, is_alive, is_paused};
use crate::with_agents::{OPTIONS, Proxy};

const QUICK: &str = "server.node_timeout = '3s'";

/// Starts a task that has a child, and returns both once they run.
fn start_job(server: &Server, name: &str) -> [Pid; 2] {
    let script =
        format!("sleep 120 & echo $! > {name}.child; echo $$ > {name}.main; {UNTIL_GO}; echo done");
    server.submit_script(name, 1, &script);
    ["main", "child"].map(|which| server.process_in(&format!("{name}.{which}")))
}

fn await_pause(processes: &[Pid]) {
    eventually("a pause", || processes.iter().copied().all(is_paused).then_some(()));
}

#[track_caller]
fn finishes_in_one_run(server: &Server, name: &str) {
    server.write("go", "");
    server.await_app(name, "state", "finished");
    assert_eq!(column(&server.get(&format!("/v1/apps/{name}/tasks")), "starts"), json!([1]));
}

/// Returns when a node's whole timeout has passed, as a node that joins and leaves shows.
fn sit_out_a_timeout(server: &Server, node: &str) {
    drop(server.agent(&server.url, node));
    server.await_agent(node, "lost");
}

#[test]
fn a_task_pauses_while_the_server_is_down_and_goes_on_when_it_is_back() {
    let mut server = Server::for_manager(QUICK);
    let line = Proxy::to(&server);
    let _agent = server.agent(&line.url, "a");
    let job = start_job(&server, "job");
    server.stop(Signal::SIGKILL);
    await_pause(&job);
    server.start_again(OPTIONS);
    line.mend(&server);
    eventually("both to go on", || (!job.into_iter().any(is_paused)).then_some(()));
    finishes_in_one_run(&server, "job");
    let logs = server.allotter("logs job");
    assert_eq!(logs.stdout, "done\n");
    logs.says(0, "while its node could not reach the server");
}

fn submit_with_limit(server: &Server, name: &str, seconds: u32, script: &str) {
    let options = format!("--detach --name {name} --time-limit {seconds}s --cpu 100m");
    Running::start(&mut server.script(&options, script)).finish().success();
}

#[test]
fn a_pause_does_not_count_towards_a_time_limit_and_an_end_in_time_stands() {
    let mut server = Server::for_manager(QUICK);
    let line = Proxy::to(&server);
    let _agent = server.agent(&line.url, "a");
    let submitted_at = Instant::now();
    submit_with_limit(&server, "job", 8, &format!("echo $$ > job.main; {UNTIL_GO}"));
    submit_with_limit(&server, "endless", 8, "echo $$ > endless.main; sleep 120");
    submit_with_limit(
        &server,
        "early",
        8,
        "echo $$ > early.main; until [ -e down ]; do sleep 0.01; done",
    );
    let [job, ..] =
        ["job", "endless", "early"].map(|name| server.process_in(&format!("{name}.main")));
    server.stop(Signal::SIGKILL);
    server.write("down", "");
    await_pause(&[job]);
    std::thread::sleep(Duration::from_secs(10).saturating_sub(submitted_at.elapsed()));
    server.start_again(OPTIONS);
    line.mend(&server);
    server.await_agent("a", "connected");
    finishes_in_one_run(&server, "job");
    finishes_in_one_run(&server, "early");
    server.await_app("endless", "timed_out", 1);
    server.call("POST /v1/audit", json!(null));
}

#[test]
fn a_task_that_is_saving_its_work_pauses_too_and_keeps_the_rest_of_its_grace() {
    let mut server = Server::for_manager("server = { node_timeout = '3s', stop_grace = '1h' }");
    let line = Proxy::to(&server);
    let _agent = server.agent(&line.url, "a");
    let save = format!("echo $$ > saving; {UNTIL_GO}; echo saved; exit");
    server.submit_script("job", 1, &format!("trap '{save}' TERM; echo $$ > main; sleep 120"));
    server.process_in("main");
    server.call("DELETE /v1/apps/job", json!(null));
    let main = server.process_in("saving");
    server.stop(Signal::SIGKILL);
    await_pause(&[main]);
    server.write("go", "");
    server.start_again(OPTIONS);
    line.mend(&server);
    server.await_app("job", "state", "cancelled");
    assert_eq!(server.allotter("logs job").stdout, "saved\n");
}

#[test]
fn a_paused_task_that_has_started_elsewhere_never_runs_again() {
    let server = Server::for_manager(QUICK);
    let line = Proxy::to(&server);
    let _agent = server.agent(&line.url, "a");
    let script = format!(
        "[ -e first ] && exit; trap ': > woke' TERM CONT; echo $$ > first; {UNTIL_GO}; : > woke"
    );
    server.submit_script("job", 1, &script);
    let first = server.process_in("first");
    let _other = server.agent(&server.url, "b");
    line.cut();
    server.await_app("job", "state", "finished");
    assert!(is_paused(first));
    server.write("go", "");
    line.mend(&server);
    server.await_agent("a", "connected");
    assert!(!is_alive(first) && !server.path("woke").exists());
    let why = server.allotter("why job").success();
    assert!(why.contains("task 0 on a had to start again: the node was lost"), "{why}");
}

#[test]
fn a_server_that_stops_cleanly_grants_a_long_lease_and_the_next_one_honours_it() {
    let mut server = Server::for_manager(QUICK);
    let line = Proxy::to(&server);
    let _agent = server.agent(&line.url, "a");
    let job = start_job(&server, "job");
    server.stop(Signal::SIGTERM).success();
    line.cut();
    server.start_again(OPTIONS);
    // Two more, so that the node is not spared as one of a majority.
    let _others = ["b", "c"].map(|node| server.agent(&server.url, node));
    sit_out_a_timeout(&server, "d");
    assert!(job.into_iter().all(|process| is_alive(process) && !is_paused(process)));
    assert_eq!(server.get("/v1/nodes/a")["agent"], "silent");

    // Once it is back, it has the usual lease.
    line.mend(&server);
    let leases = server.path(Server::DATA_DIR).join("agents/restart-leases.json");
    eventually("the long lease to go", || (!leases.exists()).then_some(()));
    line.cut();
    server.await_agent("a", "lost");
    assert!(job.into_iter().all(is_paused));
}

#[test]
fn when_most_nodes_fall_silent_together_none_is_lost() {
    let server = Server::for_manager(QUICK);
    let line = Proxy::to(&server);
    let _agents = ["a", "b", "c"].map(|node| server.agent(&line.url, node));
    let jobs = ["one", "two", "three"].map(|name| start_job(&server, name));
    line.cut();
    await_pause(jobs.as_flattened());
    sit_out_a_timeout(&server, "late");
    assert_eq!(
        column(&server.get("/v1/nodes"), "agent"),
        json!(["silent", "silent", "silent", "lost"])
    );

    // Nobody has to wait for such a node to cancel what runs there.
    server.call("DELETE /v1/apps/three", json!(null));
    server.await_app("three", "state", "cancelled");
    line.mend(&server);
    finishes_in_one_run(&server, "one");
    finishes_in_one_run(&server, "two");
    eventually("the cancelled task to go", || (!is_alive(jobs[2][0])).then_some(()));
}

#[test]
fn the_only_node_keeps_its_task_through_an_outage_of_the_network() {
    let server = Server::for_manager(QUICK);
    let line = Proxy::to(&server);
    let _agent = server.agent(&line.url, "a");
    let job = start_job(&server, "job");
    line.cut();
    await_pause(&job);
    std::thread::sleep(Duration::from_secs(2));
    line.mend(&server);
    finishes_in_one_run(&server, "job");
}

#[test]
fn a_task_that_ended_in_time_while_the_server_stood_still_has_finished() {
    let server = Server::for_manager("");
    let _agent = server.agent(&server.url, "a");
    submit_with_limit(&server, "job", 3, &format!("echo $$ > main; {UNTIL_GO}"));
    server.process_in("main");
    server.process.signal(Signal::SIGSTOP);
    server.write("go", "");
    std::thread::sleep(Duration::from_secs(5));
    server.process.signal(Signal::SIGCONT);
    finishes_in_one_run(&server, "job");
}

#[test]
fn an_operator_can_give_up_a_node_that_is_spared() {
    let server = Server::for_manager(QUICK);
    let line = Proxy::to(&server);
    let _agents = ["a", "b"].map(|node| server.agent(&line.url, node));
    start_job(&server, "job");
    let node = server.get("/v1/apps/job/tasks")["items"][0]["node"].take();
    line.cut();
    let remove = format!("DELETE /v1/nodes/{}", node.as_str().unwrap());
    eventually("its lease to end", || server.text(&remove, "").status().is_success().then_some(()));
    assert_eq!(server.get("/v1/apps/job")["waiting"], 1);
}

#[test]
fn a_server_that_has_stood_still_loses_no_node() {
    let server = Server::for_manager(QUICK);
    let agent = server.agent(&server.url, "a");
    let job = start_job(&server, "job");
    server.process.signal(Signal::SIGSTOP);
    agent.signal(Signal::SIGSTOP);
    await_pause(&job);
    // The lease ends at four fifths of the timeout.
    std::thread::sleep(Duration::from_secs(1));
    server.process.signal(Signal::SIGCONT);
    server.await_agent("a", "silent");
    agent.signal(Signal::SIGCONT);
    finishes_in_one_run(&server, "job");
}

#[test]
fn tasks_that_get_sigterm_just_before_their_supervisors_run_again_whatever_they_exit_with() {
    let mut server = Server::start();
    server.set_local_cpus(3);
    let script = "[ -e main$ALLOTTER_TASK ] && exit
        [ $ALLOTTER_TASK = 2 ] || trap \"exit $ALLOTTER_TASK\" TERM
        sleep 4; echo $PPID > supervisor$ALLOTTER_TASK; echo $$ > main$ALLOTTER_TASK; sleep 120 & wait";
    server.submit_script("job", 3, script);
    for task in 0..3 {
        let [main, supervisor] =
            ["main", "supervisor"].map(|who| server.process_in(&format!("{who}{task}")));
        kill(main, Signal::SIGTERM).unwrap();
        while fs::exists(format!("/proc/{main}")).unwrap() {
            std::thread::yield_now();
        }
        kill(supervisor, Signal::SIGTERM).unwrap();
    }
    server.await_app("job", "state", "finished");
    assert_eq!(column(&server.get("/v1/apps/job/tasks"), "starts"), json!([2, 2, 2]));
    server.stop(Signal::SIGKILL);
    server.start_again("");
    assert_eq!(server.get("/v1/apps/job")["restarted"], 3);
    let why = Running::start(&mut server.command("why job")).finish().success();
    assert!(why.contains("had to start again: the machine shut down"), "{why}");
}
