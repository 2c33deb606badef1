//! An evicted task is stopped, its owner learns for whom, and it runs again.

use serde_json::json;

use crate::harness::{Running, SHORT_GRACE, Server, UNTIL_GO, app, column, is_alive, with};

const TEAMS: &str = "
[[partition]]
name = 'default'
preemption_delay = '0s'
[[queue]]
name = 'root.owners'
guaranteed = { cpu = 1 }
[[queue]]
name = 'root.default'
preempt_lower_priority = true
";

/// The first run waits to be stopped, and the second succeeds.
fn twice(on_sigterm: &str) -> String {
    format!(
        "[ -e main ] && {{ echo again; exit 0; }}
        trap '{on_sigterm}' TERM; echo first; echo $$ > main; sleep 120 & wait"
    )
}

#[test]
fn run_tells_of_an_eviction_and_follows_the_command_into_its_next_run() {
    let server = Server::with_config(TEAMS);
    let node = server.set_local_cpus(1);
    let mut guest = Running::start(&mut server.script("--name guest", &twice("echo saved; exit")));
    let first_run = server.process_in("main");
    let script = format!("echo in; {UNTIL_GO}");
    let mut owner = Running::start(&mut server.script("--name owner --queue root.owners", &script));
    owner.await_text("stdout", "in");
    assert!(!is_alive(first_run));

    let reason = "evicted for `owner`, which reclaims the guarantee of root.owners";
    guest.await_text("stderr", &format!("guest was {reason}; it will run again"));
    guest.await_text("stderr", "guest is waiting: 0 of 1 nodes fit");
    let waiting = server.get("/v1/apps/guest");
    assert_eq!((&waiting["state"], &waiting["evicted"]), (&json!("waiting"), &json!(1)));
    assert_eq!(
        column(&waiting["evictions"], "eviction"),
        json!([{"why": "guarantee", "app": "owner", "queue": "root.owners"}])
    );
    let told = format!("task 0 on {node} was {reason}");
    assert!(server.row("apps", "guest").ends_with(&told));
    assert!(server.allotter("why guest").success().contains(&told));
    assert_eq!(server.metric("allotter_evictions_total{reason=\"guarantee\"}"), Some(1.0));

    server.write("go", "");
    owner.finish().success();
    let guest = guest.finish();
    assert_eq!(guest.stderr.matches("evicted").count(), 1);
    assert_eq!(guest.success(), "first\nsaved\nagain\n");
    assert_eq!(column(&server.get("/v1/apps/guest/tasks"), "starts"), json!([2]));
}

#[test]
fn a_victim_that_ignores_sigterm_is_killed_before_the_higher_priority_starts() {
    let server = Server::with_config(&format!("{SHORT_GRACE}\n{TEAMS}"));
    server.set_local_cpus(1);
    let mut low = Running::start(&mut server.script("--name low", &twice("")));
    let victim = server.process_in("main");
    let script = format!("! kill -0 {victim} 2> /dev/null");
    Running::start(&mut server.script("--name high --priority 5", &script)).finish().success();

    low.finish().says(0, "low was evicted for `high`, which has the higher priority 5");
    let released = &server.get("/v1/decisions")["items"][2];
    assert_eq!((&released["cause"], &released["exit_code"]), (&json!("evicted"), &json!(137)));
    assert_eq!(server.metric("allotter_evictions_total{reason=\"priority\"}"), Some(1.0));
}

#[test]
fn the_owner_of_a_large_gang_still_sees_for_whom_it_was_broken() {
    let server = Server::for_manager(TEAMS);
    server.add_cpus(50);
    server.submit(with(app("gang", "root.default", 50), json!({"gang": true})));
    server.await_app("gang", "running", 50);
    server.submit(app("owner", "root.owners", 1));
    let gang = server.await_app("gang", "evicted", 50);
    assert_eq!(gang["last_eviction"]["eviction"]["app"], "owner");
    let counts = column(&gang["evictions"], "tasks");
    assert_eq!(counts.as_array().unwrap().iter().map(|n| n.as_u64().unwrap()).sum::<u64>(), 50);

    // The capacity is the gang's until its resource manager has stopped it.
    assert_eq!(server.get("/v1/apps/owner")["running"], 0);
    let ends: Vec<_> = (0..50).map(|task| json!({"app": "gang", "task": task})).collect();
    server.call("POST /v1/reports", json!(ends));
    server.await_app("owner", "running", 1);
    assert_eq!(server.get("/v1/apps/gang")["waiting"], 50);
    server.call("POST /v1/audit", json!(null));
}
