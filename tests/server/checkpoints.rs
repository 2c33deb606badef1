//! What a task needs to save its work and resume: a warning, a grace of its own, and its attempt's number.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{Running, Server, UNTIL_GO, column};
use crate::output_files::text;
use crate::signals::{await_lines, family, listener};
use crate::with_agents::{OPTIONS, Proxy};

const EAGER: &str = "
[[partition]]
name = 'default'
preemption_delay = '0s'
[[queue]]
name = 'root.default'
preempt_lower_priority = true
";

fn detach(server: &Server, options: &str, script: &str) {
    Running::start(&mut server.script(&format!("--detach {options}"), script)).finish().success();
}

#[test]
fn the_program_under_a_shell_is_warned_once_and_then_stopped_at_its_limit() {
    let server = Server::for_manager("");
    let _agent = server.agent(&server.url, "a");
    server.write("program", &format!("trap 'echo TERM >> job.0; exit' TERM; {}", listener()));
    let mut run = server.script("--name job --time-limit 6s --warn USR1@4s", "sh program; true");
    Running::start(&mut run).finish().says(124, "stopped at its time limit");
    await_lines(&server, "job.0", "up USR1 TERM");
}

#[test]
fn a_warning_waits_for_a_handler_and_kills_nothing() {
    let server = Server::start();
    let script = format!("echo > started; sleep 1; {}", listener());
    detach(&server, "--name job --time-limit 1h --warn USR2@2h", &script);
    await_lines(&server, "job.0", "up USR2");
    server.write("go", "");
    server.await_app("job", "state", "finished");
}

#[test]
fn a_warning_needs_neither_the_server_nor_the_agent_and_their_restarts_do_not_repeat_it() {
    let mut server = Server::for_manager("");
    let line = Proxy::to(&server);
    let agent = server.agent(&line.url, "a");
    detach(&server, "--name job --time-limit 1h --warn USR1@3596s", &listener());
    await_lines(&server, "job.0", "up");
    drop(agent);
    server.stop(Signal::SIGKILL);
    await_lines(&server, "job.0", "up USR1");

    server.start_again(OPTIONS);
    line.mend(&server);
    let _agent = server.agent(&line.url, "a");
    server.allotter("signal USR2 job").success();
    await_lines(&server, "job.0", "up USR1 USR2");
    server.write("go", "");
    server.await_app("job", "state", "finished");
    await_lines(&server, "job.0", "up USR1 USR2");
}

#[test]
fn a_warning_follows_an_updated_time_limit() {
    let server = Server::for_manager("");
    let _agent = server.agent(&server.url, "a");
    detach(&server, "--name job --time-limit 3h --warn USR1@1h", &listener());
    let mut lines = String::from("up");
    await_lines(&server, "job.0", &lines);
    for (limit, news) in [("2h", ""), ("1h", " USR1"), ("50m", ""), ("2h", ""), ("1h", " USR1")] {
        server.allotter(&format!("update job --time-limit {limit}")).success();
        lines += news;
        await_lines(&server, "job.0", &lines);
        // The node has the new limit by the time that it confirms a later signal.
        server.allotter("signal USR2 job").success();
        lines += " USR2";
        await_lines(&server, "job.0", &lines);
    }
}

#[test]
fn an_evicted_program_is_warned_saves_its_work_and_resumes_in_the_same_file() {
    let server = Server::for_manager(&format!("server.stop_grace = '0s'\n{EAGER}"));
    let _agent = server.agent(&server.url, "a");
    // SIGTERM, or the server's grace, would cut the checkpoint short.
    let program = format!(
        "trap 'sleep 1; echo saved; exit' USR1; echo attempt$ALLOTTER_ATTEMPT
        [ $ALLOTTER_ATTEMPT = 1 ] || exit 0; {UNTIL_GO}"
    );
    server.write("program", &program);
    detach(&server, "--name low --warn USR1 --stop-grace 2m --output out", "sh program && true");
    await_lines(&server, "out", "attempt1");
    server.allotter("run --priority 5 true").success();
    assert_eq!(server.await_app("low", "state", "finished")["evicted"], 1);
    assert_eq!(text(&server, "out"), "attempt1\nsaved\nattempt2\n");
}

#[test]
fn a_warning_keeps_its_recipients_through_a_restart() {
    let mut server = Server::start();
    detach(&server, "--name job --time-limit 3h --warn USR2@1h --warn-to steps", &family(&server));
    ["main", "step", "other"].iter().for_each(|file| await_lines(&server, file, "up"));
    server.stop(Signal::SIGKILL);
    server.start_again("");
    assert_eq!(server.get("/v1/apps/job")["warn"]["to"], "steps");
    server.allotter("update job --time-limit 30m").success();
    await_lines(&server, "step", "up USR2");
    server.allotter("signal USR1 job --to main").success();
    await_lines(&server, "main", "up USR1");
    await_lines(&server, "other", "up");
    server.write("go", "");
}

#[test]
fn an_eviction_whose_warning_has_no_recipient_sends_sigterm_at_once() {
    let server = Server::for_manager(EAGER);
    let _agent = server.agent(&server.url, "a");
    let script = format!("trap 'echo TERM >> low.0; exit' TERM; {}", listener());
    detach(&server, "--name low --warn USR1@5m --warn-to steps --stop-grace 10m", &script);
    await_lines(&server, "low.0", "up");
    server.allotter("run --priority 5 true").success();
    await_lines(&server, "low.0", "up TERM up");
    server.write("go", "");
}

#[test]
fn sigterm_follows_the_warning_of_an_eviction_and_a_cancellation_has_no_warning() {
    let server = Server::for_manager(EAGER);
    let _agent = server.agent(&server.url, "a");
    let script = format!("trap 'echo TERM >> low.0; exit' TERM; {}", listener());
    detach(&server, "--name low --warn USR1@1s", &script);
    await_lines(&server, "low.0", "up");
    server.allotter("run --priority 5 true").success();
    await_lines(&server, "low.0", "up USR1 TERM up");
    server.allotter("cancel low").success();
    server.await_app("low", "state", "cancelled");
    await_lines(&server, "low.0", "up USR1 TERM up TERM");
}

#[test]
fn an_apps_own_grace_or_its_queues_maximum_cuts_the_servers_short() {
    let queues =
        "queue = [{ name = 'root.default' }, { name = 'root.brisk', max_stop_grace = '0s' },
        { name = 'root.brisk.leaf' }]";
    let server = Server::for_manager(&format!("server.stop_grace = '1h'\n{queues}"));
    let _agent = server.agent(&server.url, "a");
    for (name, options) in [("own", "--stop-grace 1s"), ("capped", "--queue brisk.leaf")] {
        let script = format!("trap '' TERM; echo $$ > {name}; sleep 120");
        detach(&server, &format!("--name {name} {options}"), &script);
        server.process_in(name);
        server.allotter(&format!("cancel {name}")).success();
        server.await_app(name, "state", "cancelled");
        let tasks = server.get(&format!("/v1/apps/{name}/tasks"));
        assert_eq!(column(&tasks, "exit_code"), json!([137]));
    }
}

#[test]
fn a_grace_above_the_maximum_and_a_warning_that_cannot_be_heeded_are_refused() {
    let server = Server::for_manager(
        "queue = [{ name = 'root.default' }, { name = 'root.slow', max_stop_grace = '1h' }]",
    );
    let run = |options| server.allotter(&format!("run --detach {options} true"));
    run("--stop-grace 11m")
        .says(1, "--stop-grace: 11m is above the max_stop_grace of `root.default`, 10m");
    run("--stop-grace 2h --queue slow").says(1, "`root.slow`, 1h");
    run("--warn KILL").says(1, "--warn: no program can handle KILL");
    run("--warn USR3").says(1, "--warn: `USR3` is not a signal");
    run("--warn USR1@0s").says(1, "--warn: this cannot be 0");
    run("--warn USR1@soon").says(1, "--warn: `soon` is not a duration");

    run("--name fine --stop-grace 1h --queue slow --warn usr1@90s --output %j.out").success();
    let shown = server.allotter("show fine").success();
    for key in ["stop_grace = 1h", r#"signal = "USR1", before = "1m 30s""#, "output = \"%j.out\""] {
        assert!(shown.contains(key), "{shown}");
    }
}
