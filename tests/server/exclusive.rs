//! Apps whose tasks have their nodes to themselves.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::{Server, app, with};

#[test]
fn an_exclusive_task_is_shown_charged_and_replayed_for_its_whole_node() {
    let mut server = Server::for_manager("[[queue]]\nname = 'root.default'\nmax = { cpu = 12 }");
    let node = json!({"name": "n", "count": 2, "resources": {"cpu": 8, "gpu": 2}});
    server.call("POST /v1/nodes", json!([node]));
    server.submit(with(app("alone", "root.default", 2), json!({"exclusive": true})));
    server.await_app("alone", "running", 1);
    server.call("PUT /v1/nodes/n1/resources", json!({"cpu": 9, "gpu": 2}));

    server.stop(Signal::SIGKILL);
    server.start_again("--config config.toml --no-local-node");
    let (whole, tasks) = (json!({"cpu": 8000, "gpu": 2000}), server.get("/v1/apps/alone/tasks"));
    assert_eq!(
        (&tasks["items"][0]["node"], &tasks["items"][0]["resources"]),
        (&json!("n1"), &whole)
    );
    assert_eq!(tasks["items"][1]["resources"], json!({"cpu": 1000}));
    assert_eq!(server.get("/v1/nodes/n1")["requested"], whole);
    let why = server.allotter("why alone").success();
    assert!(why.contains("uses 8 of its max of 12 cpu, and the app needs 8"), "{why}");
    assert!(!why.contains("ask for no more"), "{why}");
    server.call("POST /v1/audit", json!(null));

    let usage = server.get("/v1/usage?by=app");
    let hours = |resource: &str| usage["items"][0]["hours"][resource].as_f64().unwrap();
    assert!((hours("cpu") / hours("gpu") - 4.0).abs() < 0.01, "{usage}");

    server.allotter("drain n2 --from 1h --until 2h").success();
    let history = server.get("/v1/history");
    assert_eq!(history["apps"][0]["exclusive"], true);
    let last_change = history["nodes"].as_array().unwrap().last().unwrap();
    assert_eq!(last_change["node"]["maintenance"].as_array().unwrap().len(), 1, "{history}");
    server.allotter("replay --config config.toml").success();
}

#[test]
fn run_exclusive_keeps_other_commands_off_the_machine() {
    let server = Server::start();
    server.set_local_cpus(4);
    server.allotter("run -d --name alone --exclusive sleep 60").success();
    server.await_app("alone", "running", 1);
    server.allotter("run -d --name other true").success();
    assert!(server.allotter("why other").success().contains("1 short of cpu"));
    server.allotter("run -d --name next --exclusive true").success();
    assert!(
        server.allotter("why next").success().contains("1 in use, where it needs a whole node")
    );
    server.allotter("cancel alone").success();
    server.await_app("other", "state", "finished");
    server.await_app("next", "state", "finished");
}
