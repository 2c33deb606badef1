//! Updating apps, cancelling single tasks, changing many apps at once, and running them again.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::environments::files_with;
use crate::harness::{Running, Server, UNTIL_GO, app, column, eventually, with};

const QUEUES: &str = "
[[queue]]
name = 'root'
max_priority = 5
[[queue]]
name = 'root.default'
admin.users = ['lead']
[[queue]]
name = 'root.short'
default_time_limit = '1h'
max_time_limit = '4h'
";

/// Each task prints its number and `$WORD`. Task 1 fails until the file `mended` is there.
fn sweep(server: &Server) -> Value {
    let script = "echo $ALLOTTER_TASK $WORD; [ $ALLOTTER_TASK != 1 ] || [ -e mended ]";
    json!({"name": "sweep", "tasks": [{"count": 3, "resources": {"cpu": "10m"},
        "command": ["sh", "-c", script], "directory": server.path(""), "env": {"WORD": "own-secret"}}]})
}

fn crash(server: &mut Server, options: &str) {
    server.stop(Signal::SIGKILL);
    server.start_again(options);
}

fn tasks(server: &Server, app: &str, key: &str) -> Value {
    column(&server.get(&format!("/v1/apps/{app}/tasks")), key)
}

fn status_as(server: &Server, user: &str, call: &str, body: Value) -> u16 {
    let token = server.call("POST /v1/tokens", json!({"user": user}));
    let bearer = format!("Bearer {}", token["token"].as_str().unwrap());
    server.send(call, &[("authorization", &bearer)], body.to_string().as_bytes()).status().as_u16()
}

#[test]
fn a_queue_fills_in_and_bounds_what_apps_ask_for() {
    let server = Server::for_manager(QUEUES);
    let plain = app("plain", "root.short", 1);
    assert_eq!(server.submit(plain.clone())["time_limit"], 3600.0);
    let long = json!([with(app("long", "root.short", 1), json!({"time_limit": "5h"}))]);
    let refusal = server.refused("POST /v1/apps", &long.to_string(), 422);
    assert_eq!(refusal["field"], "[0].time_limit");
    server
        .allotter("update plain --priority 6")
        .says(1, "above the max_priority of `root.short`, 5");
    server.allotter("update plain --time-limit 2h").says(0, "a time limit of 2h");
    assert_eq!(server.submit(plain)["repeated"], true);
    let row = server.row("queues", "root.short");
    assert!(row.ends_with("time limit 1h, at most 4h; priority at most 5"), "{row}");
}

#[test]
fn an_update_outlasts_a_restart_and_reaches_the_history() {
    let mut server = Server::with_config(QUEUES);
    server.submit(app("job", "root.default", 2));
    server.allotter("update job --queue short --priority -2").says(0, "is in root.short");
    crash(&mut server, "--config config.toml");
    let job = server.get("/v1/apps/job");
    let terms = |app: &Value| (app["queue"].clone(), app["priority"].clone());
    assert_eq!(terms(&job), (json!("root.short"), json!(-2)));
    assert_eq!((&job["time_limit"], &job["waiting"]), (&json!(3600.0), &json!(2)));
    assert_eq!(terms(&server.get("/v1/history")["apps"][0]), terms(&job));

    server.add_cpus(1);
    server.allotter("update job --queue default").says(1, "has started in its queue");
    server.allotter("update job").says(1, "nothing to change");
    server.allotter("cancel job").success();
    server.allotter("update job --priority 1").says(1, "has ended");
}

#[test]
fn a_running_command_is_stopped_at_its_new_time_limit() {
    let server = Server::start();
    let mut run = Running::start(&mut server.script("--name slow --time-limit 1h", UNTIL_GO));
    server.await_app("slow", "running", 1);
    server.allotter("update slow --time-limit 1s").success();
    run.finish().says(124, "slow was stopped at its time limit of 1s");
}

#[test]
fn a_cancelled_task_stays_cancelled_and_the_others_go_on() {
    let mut server = Server::with_config(crate::harness::ONE_AT_A_TIME);
    let group =
        json!({"count": 3, "command": ["sh", "-c", UNTIL_GO], "directory": server.path("")});
    server.submit(json!({"name": "job", "tasks": [group]}));
    server.allotter("cancel job --task 3").says(1, "job has no task 3");
    server.allotter("cancel job --task 0,1").says(0, "task 1 of job is cancelled");
    let states = json!(["cancelled", "cancelled", "running"]);
    eventually("the last to start", || (tasks(&server, "job", "state") == states).then_some(()));
    crash(&mut server, "--config config.toml");
    assert_eq!(tasks(&server, "job", "state"), states);
    server.write("go", "");
    server.await_app("job", "state", "cancelled");
    server.allotter("cancel job --task 2").says(0, "task 2 of job is finished");
    assert_eq!(tasks(&server, "job", "starts"), json!([1, 0, 1]));
}

#[test]
fn a_rerun_of_the_failures_keeps_the_id_the_logs_and_the_finished_tasks() {
    let mut server = Server::start();
    let id = server.submit(sweep(&server))["id"].clone();
    let ended_at = server.await_app("sweep", "state", "failed")["ended_at"].clone();
    server.allotter("rerun sweep --failed").says(0, "sweep runs 1 task again");
    server.await_app("sweep", "state", "failed");
    server.refused("POST /v1/apps/sweep/rerun", &json!({"ended_at": ended_at}).to_string(), 409);
    crash(&mut server, "");

    server.write("mended", "");
    assert!(!server.allotter("rerun sweep --failed").stderr.contains("environment"));
    server.allotter("wait sweep").success();
    for _ in ["before a restart", "after one"] {
        assert_eq!(column(&server.get("/v1/apps"), "id"), json!([id]));
        assert_eq!(server.get("/v1/apps/sweep")["finished"], 3);
        assert_eq!(tasks(&server, "sweep", "starts"), json!([1, 3, 1]));
        assert_eq!(tasks(&server, "sweep", "exit_code"), json!([0, 0, 0]));
        assert_eq!(server.allotter("logs sweep --task 2").success(), "2 own-secret\n");
        assert_eq!(server.allotter("logs sweep --task 1").success(), "1 own-secret\n".repeat(3));
        crash(&mut server, "");
    }
    server.allotter("rerun sweep --failed").says(1, "has no task that did not finish");
    let history = server.get("/v1/history");
    let lives = history["apps"].as_array().unwrap().iter();
    let sizes = |app: &Value| json!([app["task_groups"][0]["count"], app["runs"][0]["task"]]);
    assert_eq!(lives.map(sizes).collect::<Value>(), json!([[3, 0], [1, 0], [1, 0]]));
    server.write("other.toml", "");
    server.allotter("replay --config other.toml").success();
}

#[test]
fn a_rerun_takes_the_callers_environment_once_its_own_is_gone() {
    let server = Server::start();
    server.write("mended", "");
    server.submit(sweep(&server));
    server.await_app("sweep", "state", "finished");
    assert_eq!(server.refused("POST /v1/apps/sweep/rerun", "{}", 409)["field"], "env");
    let rerun = Running::start(server.command("rerun sweep").env("WORD", "new-secret")).finish();
    rerun.says(0, "no longer stored");
    server.allotter("wait sweep").success();
    assert_eq!(server.allotter("logs sweep --task 0").success(), "0 own-secret\n0 new-secret\n");
    assert_eq!(files_with(&server.path(Server::DATA_DIR).join("environments"), "-secret"), [""; 0]);
}

#[test]
fn an_older_app_takes_its_name_back_only_once_the_newer_has_ended() {
    let server = Server::for_manager("");
    server.submit(app("job", "default", 1));
    server.allotter("rerun job").says(1, "has not ended");
    server.allotter("cancel job").success();
    server.submit(app("job", "default", 2));
    server.allotter("rerun @1").says(1, "called `job`");
    server.allotter("cancel job").success();
    server.allotter("rerun @1 --priority 3").success();
    let job = server.get("/v1/apps/job");
    assert_eq!([&job["id"], &job["waiting"], &job["priority"]], [1, 1, 3]);
    assert_eq!(server.get("/v1/apps/@2")["state"], "cancelled");
}

#[test]
fn filters_choose_more_apps_than_one_call_takes() {
    let server = Server::for_manager(QUEUES);
    let many: Vec<_> = (0..1100).map(|number| app(&format!("s{number}"), "default", 1)).collect();
    server.call("POST /v1/apps", json!(many));
    server.submit(app("other", "default", 1));
    server.allotter("suspend --name s*").says(0, "suspended 1100 apps");
    server.add_cpus(2);
    assert_eq!(column(&server.get("/v1/apps?state=running"), "name"), json!(["other"]));
    let moved = server.allotter("update --queue default --to-queue short");
    moved.says(1, "other is not updated");
    moved.says(1, "updated 1100 apps");
    server.allotter("resume s7 s5").says(0, "s5 is resumed");
    assert_eq!(column(&server.get("/v1/apps?state=running"), "name"), json!(["s5", "other"]));
    server.allotter("cancel s1 missing").says(1, "missing");
    server.allotter("cancel --queue short").says(0, "cancelled 1100 apps");
    assert_eq!(column(&server.get("/v1/apps?state=running,waiting"), "name"), json!(["other"]));
    server.call("POST /v1/audit", Value::Null);
}

#[test]
fn only_those_who_manage_an_app_change_it() {
    let server = Server::for_manager(QUEUES);
    for (user, name) in [("ann", "hers"), ("bob", "his")] {
        assert_eq!(
            status_as(&server, user, "POST /v1/apps", json!([app(name, "default", 2)])),
            200
        );
    }
    let calls = [
        ("POST /v1/apps/hers/update", json!({"priority": 1}), [403, 200, 200]),
        ("POST /v1/apps/hers/update", json!({"queue": "default"}), [403, 403, 200]),
        ("DELETE /v1/apps/hers/tasks/1", Value::Null, [403, 200, 200]),
        ("POST /v1/changes", json!({"apps": ["hers"], "action": "cancel"}), [403, 200, 200]),
        ("POST /v1/apps/hers/rerun", json!({}), [403, 403, 200]),
    ];
    for (call, body, statuses) in calls {
        let got = ["bob", "lead", "ann"].map(|user| status_as(&server, user, call, body.clone()));
        assert_eq!(got, statuses, "{call} {body}");
    }
    let both = json!({"apps": ["his", "hers"], "action": "cancel"});
    assert_eq!(status_as(&server, "bob", "POST /v1/changes", both), 403);
    assert_eq!(column(&server.get("/v1/apps"), "state"), json!(["waiting", "waiting"]));
}

#[test]
fn a_user_who_has_left_a_group_cannot_move_or_rerun_an_app_into_its_queue() {
    let queues = "queue = [{ name = 'ml', submit.groups = ['ml'] }, { name = 'open' }]";
    let server = Server::for_manager(queues);
    let member = server.holder("ann --group ml");
    member.expect(
        200,
        "POST /v1/apps",
        json!([app("old", "root.ml", 1), app("waits", "root.open", 1)]),
    );
    member.allotter("cancel old").success();
    let former = server.holder("ann");
    former.allotter("rerun old").says(1, "root.ml");
    former.allotter("update waits --queue root.ml").says(1, "root.ml");
    member.allotter("rerun old").success();
}

#[test]
fn one_call_cancels_several_tasks_for_those_who_manage_them() {
    let server = Server::for_manager("");
    server.submit(json!({"name": "sweep", "tasks": [{"count": 4, "resources": {"cpu": 1}}]}));
    let body = |tasks: &[u32]| json!({"apps": ["sweep"], "action": {"cancel_tasks": tasks}});
    let bob = format!("Bearer {}", server.allotter("token create bob").success().trim());
    let answer = server.send(
        "POST /v1/changes",
        &[("Authorization", &bob)],
        body(&[0]).to_string().as_bytes(),
    );
    assert_eq!(answer.status(), 403);
    for count in [0, 1001] {
        server.refused("POST /v1/changes", &body(&vec![0; count]).to_string(), 422);
    }
    let changed = &server.call("POST /v1/changes", body(&[3, 9, 1]))["items"][0];
    assert_eq!(changed["app"]["waiting"], 2);
    assert!(changed["refusal"]["detail"].as_str().unwrap().contains("no task"), "{changed}");
    let states = crate::harness::column(&server.get("/v1/apps/sweep/tasks"), "state");
    assert_eq!(states, json!(["waiting", "cancelled", "waiting", "cancelled"]));
}
