//! Budgets and past shares on a running server: what shows them, and what they outlast.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::durability::{start_again, stop};
use crate::durability_files::start_from;
use crate::harness::{Server, app, eventually, with};

/// A thousand cpus spend the queue's budget in 0.36 s. A test that runs over the end of a month fails.
const LAB: &str = "
[[queue]]
name = 'root.lab'
order = 'fair'
budget = { period = 'month', hours = { cpu = 0.1 } }
limits = [{ users = ['*'], budget = { period = 'month', hours = { cpu = 1e6, gpu = 2 } } }]
[[queue]]
name = 'root.other'
";

fn lab(server: &Server) -> Value {
    let queues = server.get("/v1/queues")["items"].take();
    queues.as_array().unwrap().iter().find(|queue| queue["name"] == "root.lab").unwrap().clone()
}

/// Nothing runs, and the app `next` waits for the budget.
fn overdrawn(config: &str) -> Server {
    let server = Server::for_manager(config);
    server.call("POST /v1/nodes", json!([{"name": "n", "resources": {"cpu": 1001, "gpu": 1}}]));
    server.submit(with(app("big", "lab", 1), json!({"tasks": [{"resources": {"cpu": 1000}}]})));
    eventually("the budget to run out", || {
        (lab(&server)["budgets"][0]["left"].as_f64().unwrap() < 0.0).then_some(())
    });
    server.submit(app("next", "lab", 1));
    assert_eq!(server.get("/v1/apps/big")["running"], 1);
    server.call("POST /v1/reports", json!([{"app": "big", "task": "0"}]));
    server.await_app("big", "state", "finished");
    server
}

/// What the queue and its user have spent.
#[track_caller]
fn spent(server: &Server) -> [f64; 2] {
    let queue = lab(server);
    [&queue, &queue["standings"][0]].map(|whose| {
        assert!(whose["past_share"].as_f64().unwrap() > 0.0, "{queue}");
        whose["budgets"][0]["spent"].as_f64().unwrap()
    })
}

#[track_caller]
fn assert_waits_for_budget(server: &Server) {
    let answer = server.get("/v1/apps/next/why");
    assert_eq!(answer["why"]["blockers"][0]["kind"], "budget", "{answer}");
}

#[test]
fn a_spent_budget_stops_only_work_that_needs_it_and_every_reader_says_so() {
    let server = overdrawn(LAB);
    server.submit(app("guest", "other", 1));
    server.submit(with(app("no-cpu", "lab", 1), json!({"tasks": [{"resources": {"gpu": 1}}]})));
    for name in ["guest", "no-cpu"] {
        server.await_app(name, "running", 1);
    }
    let reason = "of its budget of 0.1 cpu-hours a month; it renews on the 1st at 00:00 UTC";
    assert!(server.row("apps", "next").ends_with(reason));
    let why = server.allotter("why next").success();
    for wanted in [reason, "for the budget of queue root.lab to renew", "and its user's there is"] {
        assert!(why.contains(wanted), "{why}");
    }
    assert!(server.get("/v1/console/apps/next")["why"].to_string().contains(reason));

    let queue = lab(&server);
    let terms = json!({"period": "month", "hours": {"cpu": 1e6, "gpu": 2.0}});
    assert_eq!(queue["limits"][0]["budget"], terms);
    let user = queue["standings"][0]["user"].as_str().unwrap();
    let tables = server.allotter("queues").success();
    let tables = tables.split_whitespace().collect::<Vec<_>>().join(" ");
    for wanted in [
        "user *: cpu 1000000, gpu 2 hours a month".into(),
        "root.lab the queue cpu month 0.1 ".into(),
        format!("root.lab user {user} gpu month 2 "),
        format!("QUEUE FOR PAST-SHARE root.lab user {user} "),
    ] {
        assert!(tables.contains(&wanted), "{tables}");
    }
}

#[test]
fn what_is_spent_outlasts_a_crash_a_restart_a_backup_and_a_reload() {
    let mut server = overdrawn(LAB);
    let before = spent(&server);
    assert!(before[0] > 0.1 && before[0] == before[1], "{before:?}");
    for signal in [Signal::SIGKILL, Signal::SIGTERM] {
        stop(&mut server, signal);
        start_again(&mut server);
        assert_eq!(spent(&server), before);
        assert_waits_for_budget(&server);
    }

    server.allotter("backup copy").success();
    let restored = start_from(LAB, &[(server.path("copy"), "state.redb")]);
    assert_eq!(spent(&restored), before);
    assert_waits_for_budget(&restored);

    let reload = |config: &str| {
        server.write("config.toml", config);
        server.call("POST /v1/config/reload", Value::Null);
    };
    reload(&format!("partition = [{{ fair_share = {{ half_life = '1h', history = 1 }} }}]{LAB}"));
    assert_eq!(spent(&server), before);
    assert_waits_for_budget(&server);

    let raised = LAB.replace("cpu = 0.1", "cpu = 1e6");
    server.write("raised.toml", &raised);
    let plan = server.allotter("config plan raised.toml -o json").success();
    let plan: Value = serde_json::from_str(&plan).unwrap();
    assert_eq!([&plan["alone"]["started"], &plan["changed"]["started"]], [0, 1]);
    reload(&raised);
    server.await_app("next", "running", 1);
}

#[test]
fn a_task_that_runs_through_a_crash_is_counted_once() {
    let mut server = Server::for_manager(&LAB.replace("cpu = 0.1", "cpu = 1e6"));
    server.add_cpus(3600);
    server.submit(with(app("a", "lab", 1), json!({"tasks": [{"resources": {"cpu": 3600}}]})));
    server.await_app("a", "running", 1);
    for _ in 0..2 {
        stop(&mut server, Signal::SIGKILL);
        start_again(&mut server);
    }
    server.call("POST /v1/reports", json!([{"app": "a", "task": "0"}]));
    let decisions = server.get("/v1/decisions");
    let [start, end] = [0, 1].map(|at| decisions["items"][at]["at"].as_f64().unwrap());
    // 3,600 cpus spend an hour in each second.
    for hours in spent(&server) {
        assert!((hours - (end - start)).abs() < 1e-4, "{hours} in {} s", end - start);
    }
}

#[test]
fn metrics_have_each_queues_budget_and_the_user_with_least_left_but_no_name() {
    let server = overdrawn(LAB);
    let token = server.allotter("token create idle").success();
    let bearer = format!("Bearer {}", token.trim());
    let body = json!([app("idles", "lab", 1)]).to_string();
    let as_idle =
        |call, body: &str| server.send(call, &[("Authorization", &bearer)], body.as_bytes());
    assert_eq!(as_idle("POST /v1/apps", &body).status(), 200);
    // Others' use explains a user's own wait, so every user may read it.
    let seen: Value = serde_json::from_reader(as_idle("GET /v1/queues", "").into_body()).unwrap();
    let standings = seen["items"][1]["standings"].as_array().unwrap();
    assert_eq!(standings.len(), 2, "{seen}");

    let budget = &lab(&server)["budgets"][0];
    let labels = r#"partition="default",queue="root.lab""#;
    let metric = |name: &str, scope: &str| {
        let labels = format!(r#"{labels},scope="{scope}",period="month",resource="cpu""#);
        server.metric(&format!("allotter_budget_{name}_seconds{{{labels}}}")).unwrap()
    };
    let spent = metric("spent_resource", "queue");
    assert!((spent / 3.6e6 - budget["spent"].as_f64().unwrap()).abs() < 1e-9);
    assert_eq!(metric("resource", "queue"), 360_000.0);
    assert_eq!(metric("left_resource", "queue"), 360_000.0 - spent);
    assert_eq!(metric("renewal_timestamp", "queue"), budget["renews_at"]);
    assert_eq!(metric("spent_resource", "user"), spent);
    assert!(server.metric(&format!("allotter_queue_past_share{{{labels}}}")).unwrap() > 0.0);
    assert!(!server.text("GET /metrics", "").body().contains("\"idle\""));
}
