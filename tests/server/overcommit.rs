//! A resource manager reports use, and capacity is lent, taken back and made good.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{Running, Server, UNTIL_GO, column, eventually, with};

const AT_ONCE: &str =
    "[[partition]]\novercommit = { warm_up = '0s', window = '0s', stale_after = '1h' }";
const GI: i64 = 1 << 30;

/// `owner` has all of the node `n` by decision 1, and two tasks of `batch` wait.
fn full_node(config: &str, node: Value) -> Server {
    let (server, whole) = (Server::for_manager(config), json!({"cpu": 4, "memory": "8Gi"}));
    server.call("POST /v1/nodes", json!([with(json!({"name": "n", "resources": whole}), node)]));
    server.submit(json!({"name": "owner", "tasks": [{"resources": whole}]}));
    server.await_app("owner", "running", 1);
    let tasks =
        json!({"count": 2, "opportunistic": true, "resources": {"cpu": 1, "memory": "2Gi"}});
    server.submit(json!({"name": "batch", "tasks": [tasks]}));
    server
}

/// Each task is its placement and its memory.
fn measure(server: &Server, memory: &str, tasks: &[(u64, &str)]) {
    let task = |&(placement, memory): &(u64, &str)| json!({"placement": placement, "used": {"cpu": "100m", "memory": memory}});
    let tasks: Vec<_> = tasks.iter().map(task).collect();
    let sample = json!({"node": "n", "used": {"cpu": 0.5, "memory": memory}, "tasks": tasks});
    assert_eq!(server.call("POST /v1/usage", json!([sample])), json!({"reports": 1}));
}

fn lend(server: &Server) {
    measure(server, "1Gi", &[(1, "512Mi")]);
    server.await_app("batch", "opportunistic", 2);
}

fn crash(server: &mut Server) {
    server.stop(Signal::SIGKILL);
    server.start_again("--config config.toml --no-local-node");
}

fn decision(server: &Server, seq: u64) -> Value {
    let read = || server.get(&format!("/v1/decisions?after={}", seq - 1))["items"].get(0).cloned();
    eventually("the next decision", read)
}

fn no_loan(server: &Server) -> Value {
    server.get("/v1/apps/batch/why")["why"]["no_loan"].take()
}

#[test]
fn capacity_is_lent_taken_back_and_made_good_across_restarts() {
    let mut server = full_node(AT_ONCE, json!({}));
    assert!(server.allotter("why batch").success().contains("no node has a fresh measurement"));
    lend(&server);
    assert_eq!(column(&server.get("/v1/decisions"), "opportunistic"), json!([false, true, true]));
    let (requested, lent) = ("cpu 4, memory 8Gi", "cpu 2, memory 4Gi");
    assert!(server.row("nodes", "n").contains(&format!("{requested} cpu 500m, memory 1Gi {lent}")));
    assert!(
        server
            .row("queues", "root")
            .contains(&format!("{requested} cpu 100m, memory 512Mi {lent}"))
    );
    assert!(server.row("apps", "batch").contains("running 2 2 0"));
    let of_root = |name| {
        format!(r#"allotter_queue_{name}{{partition="default",queue="root",resource="cpu"}}"#)
    };
    let series = ["requested", "used", "opportunistic"].map(|name| server.metric(&of_root(name)));
    assert_eq!(series, [4000.0, 100.0, 2000.0].map(Some));
    assert_eq!(server.metric(r#"allotter_used{partition="default",resource="cpu"}"#), Some(500.0));

    crash(&mut server);
    let node = server.get("/v1/nodes/n");
    assert_eq!(node["opportunistic"], json!({"cpu": 2000, "memory": 4 * GI}));
    assert_eq!(node["used"], Value::Null);
    measure(&server, "7.5Gi", &[(1, "3Gi"), (2, "2Gi"), (3, "2.5Gi")]);
    let stopping = decision(&server, 4);
    assert_eq!([&stopping["kind"], &stopping["task"]], ["stopping", "1"]);
    assert_eq!(stopping["eviction"], json!({"why": "pressure", "resource": "memory"}));
    assert_eq!(server.metric(r#"allotter_evictions_total{reason="pressure"}"#), Some(1.0));
    server.call("POST /v1/reports", json!([{"app": "batch", "task": 1, "placement": 3}]));
    server.await_app("batch", "waiting", 1);
    assert_eq!(no_loan(&server)["measured_nodes"], 1);

    server.call("POST /v1/reports", json!([{"app": "owner", "task": 0}]));
    server.await_app("batch", "running", 2);
    let promoted = decision(&server, 7);
    assert_eq!([&promoted["kind"], &promoted["task"]], ["promoted", "0"]);
    assert_eq!(server.metric("allotter_promotions_total"), Some(1.0));
    crash(&mut server);
    let (tasks, node) = (server.get("/v1/apps/batch/tasks"), server.get("/v1/nodes/n"));
    assert_eq!(column(&tasks, "opportunistic"), json!([false, false]));
    assert_eq!(column(&tasks, "starts"), json!([1, 2]));
    assert_eq!([&node["requested"]["cpu"], &node["opportunistic"]], [&json!(2000), &json!({})]);
    server.call("POST /v1/audit", Value::Null);
}

#[test]
fn a_manager_may_evict_by_itself_and_the_peaks_that_it_reports_are_kept() {
    let mut server = full_node(AT_ONCE, json!({}));
    lend(&server);
    let evicted = |app| json!([{"app": app, "task": 0, "outcome": "evicted", "peak": {"cpu": 1, "memory": "7Gi"}}]);
    assert_eq!(
        server.refused("POST /v1/reports", &evicted("owner").to_string(), 422)["field"],
        "[0].outcome"
    );
    server.call("POST /v1/reports", evicted("batch"));
    let batch = server.await_app("batch", "evicted", 1);
    assert_eq!(batch["last_eviction"]["eviction"]["why"], "pressure");

    let end = |task, memory| json!([{"app": "batch", "task": task, "peak": {"cpu": 1, "memory": memory}}]);
    server.call("POST /v1/reports", end(1, "4Gi"));
    // It would now have to be lent 7Gi.
    measure(&server, "1Gi", &[]);
    assert_eq!(no_loan(&server)["kind"], "no-idle-room");
    server.call("POST /v1/reports", json!([{"app": "owner", "task": 0}]));
    server.await_app("batch", "running", 1);
    server.call("POST /v1/reports", end(0, "1Gi"));
    let peaks = server.await_app("batch", "state", "finished")["peaks"].take();
    assert_eq!(peaks[0]["peak"], json!({"cpu": 1000, "memory": 4 * GI}));
    assert_eq!(peaks[0]["suggested"], json!({"memory": 5 * GI}));
    let told = "2 tasks used at most cpu 1, memory 4Gi, against a request of cpu 1, memory 2Gi; memory 5Gi would fit better";
    assert!(server.allotter("why batch").success().contains(told));
    crash(&mut server);
    assert_eq!(server.get("/v1/apps/batch")["peaks"], peaks);
}

#[test]
fn nothing_is_lent_where_a_node_or_a_queue_opts_out_or_a_sample_names_the_wrong_run() {
    let shy_queue = format!("{AT_ONCE}\n[[queue]]\nname = 'default'\novercommit = false");
    for (config, node, memory, kind) in [
        (AT_ONCE, json!({"overcommit": false}), "1Gi", "no-idle-room"),
        (&shy_queue, json!({}), "1Gi", "queue-opts-out"),
        (AT_ONCE, json!({}), "7Gi", "no-idle-room"),
    ] {
        let server = full_node(config, node);
        measure(&server, memory, &[(99, memory)]);
        assert_eq!(no_loan(&server)["kind"], kind);
        assert_eq!(server.get("/v1/apps/batch")["running"], 0);
    }
}

#[test]
fn a_stale_sample_is_not_shown() {
    let server = full_node("[[partition]]\novercommit.stale_after = '50ms'", json!({}));
    measure(&server, "7Gi", &[(1, "7Gi")]);
    eventually("it to go stale", || server.get("/v1/nodes/n")["used"].is_null().then_some(()));
    assert!(server.get("/v1/nodes/n")["measured_at"].is_f64());
    assert_eq!(column(&server.get("/v1/queues"), "used"), json!([null, null]));
    assert_eq!(server.metric(r#"allotter_used{partition="default",resource="cpu"}"#), None);
    assert_eq!(server.metric(r#"allotter_measured_nodes{partition="default"}"#), Some(0.0));
}

#[test]
fn a_bad_sample_refuses_its_whole_batch() {
    let server = Server::start();
    let local = server.set_local_cpus(1);
    server.call("POST /v1/nodes", json!([{"name": "n", "count": 2}]));
    let used = json!({"cpu": 0, "memory": 0});
    let (good, task) = (json!({"node": "n1", "used": used}), json!({"placement": 1, "used": used}));
    for (keys, status, field) in [
        (json!({"node": "gone"}), 404, "node"),
        (json!({"node": "n1"}), 422, "node"),
        (json!({"node": local}), 422, "node"),
        (json!({"used": {"cpu": 1}}), 422, "used"),
        (json!({"used": {"cpu": -1, "memory": 0}}), 422, "used.cpu"),
        (json!({"used": {"cpu": 1, "memory": 0, "gpu": 1}}), 422, "used.gpu"),
        (json!({"tasks": [task, task]}), 422, "tasks[1].placement"),
    ] {
        let batch = json!([good, with(json!({"node": "n2", "used": used}), keys)]).to_string();
        assert_eq!(
            server.refused("POST /v1/usage", &batch, status)["field"],
            format!("[1].{field}")
        );
    }
    assert_eq!(server.get("/v1/nodes/n1")["used"], Value::Null);
}

#[test]
fn run_tells_when_its_task_is_lent_capacity_and_when_it_is_promoted() {
    let server = Server::with_config(AT_ONCE);
    // Far more than the machine can really use.
    let node = server.set_local_cpus(1);
    server
        .call(&format!("PUT /v1/nodes/{node}/resources"), json!({"cpu": 100_000, "memory": "1Pi"}));
    let _owner = Running::start(&mut server.script("--name owner --cpu 100000", UNTIL_GO));
    server.await_app("owner", "running", 1);
    let mut guest = Running::start(&mut server.script("--name guest --opportunistic", UNTIL_GO));
    guest.await_text("stderr", "guest has started opportunistically");
    server.allotter("cancel owner").success();
    guest.await_text("stderr", "guest has been promoted");
    server.write("go", "");
    guest.finish().success();
}
