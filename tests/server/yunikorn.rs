//! YuniKorn's read calls under `/ws/v1`.

use std::time::SystemTime;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{Server, app, column, eventually, with};

const APPS: &str = "partition/default/queue/root.ml.train/applications";
const NODES: &str = "partition/default/nodes";
const QUEUES: &str = "partition/default/queues";
const HEALTH: &str = "scheduler/healthcheck";

/// Each reply's type. Where YuniKorn's examples differ from what it sends and its web UI reads, the
/// latter counts: the queues are one object, and `isLeaf` and `isManaged` are booleans.
const REPLIES: [(&str, &str); 9] = [
    ("clusters", "[cluster"),
    ("partitions", "[partition"),
    (QUEUES, "queue"),
    (APPS, "[app"),
    (NODES, "[node"),
    ("history/apps", "[apps"),
    ("history/containers", "[containers"),
    ("scheduler/node-utilizations", "[usage"),
    (HEALTH, "health"),
];

/// Fields from YuniKorn's API docs. `[` is a list, `{` a map, and `?` marks what may be missing.
fn fields(kind: &str) -> &'static str {
    match kind {
        "cluster" => "startTime:time rmBuildInformation:[{text partition:text clusterName:text",
        "partition" => {
            "clusterId:text name:text state:text capacity:capacity nodeSortingPolicy:policy \
             applications:{int totalContainers:int totalNodes:int"
        }
        "capacity" => "capacity:{int usedCapacity:{int utilization:{int",
        "policy" => "type:text",
        "queue" => {
            "queuename:text status:text partition:text ?parent:text isLeaf:bool isManaged:bool \
             maxResource:{int guaranteedResource:{int allocatedResource:{int pendingResource:{int \
             absUsedCapacity:{int ?maxRunningApps:int runningApps:int priorityOffset:int \
             children:[queue childNames:[text"
        }
        "app" => {
            "applicationID:text usedResource:{int pendingResource:{int partition:text user:text \
             queueName:text submissionTime:time requests:[request allocations:[allocation \
             applicationState:text stateLog:[state"
        }
        "state" => "time:time applicationState:text",
        "request" => {
            "allocationKey:text requestTime:time resource:{int priority:text applicationId:text"
        }
        "allocation" => {
            "allocationKey:text requestTime:time allocationTime:time allocationDelay:int \
             resource:{int priority:text nodeId:text applicationId:text preempted:bool"
        }
        "node" => {
            "nodeID:text ?hostName:text ?rackName:text attributes:{text capacity:{int \
             allocated:{int available:{int utilized:{int allocations:[allocation schedulable:bool"
        }
        "apps" => "timestamp:time totalApplications:text",
        "containers" => "timestamp:time totalContainers:text",
        "usage" => "clusterId:text partition:text utilizations:[resource",
        "resource" => "type:text utilization:[bucket",
        "bucket" => "bucketName:text numOfNodes:int nodeNames:[text",
        "health" => "Healthy:bool HealthChecks:[check",
        "check" => "Name:text Succeeded:bool Description:text DiagnosisMessage:text",
        _ => panic!("no type {kind}"),
    }
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64
}

fn check(value: &Value, kind: &str, start: u64) {
    let fits = match kind {
        "text" => value.is_string(),
        "int" => value.is_i64(),
        "bool" => value.is_boolean(),
        "time" => value.as_u64().is_some_and(|time| (start..=now()).contains(&time)),
        _ if kind.starts_with('[') => {
            let check_all = |all: &Vec<_>| all.iter().for_each(|one| check(one, &kind[1..], start));
            value.as_array().map(check_all).is_some()
        }
        _ if kind.starts_with('{') => {
            let map = value.as_object();
            map.map(|all| all.values().for_each(|one| check(one, &kind[1..], start))).is_some()
        }
        _ => {
            let mut rest = value.as_object().unwrap_or_else(|| panic!("{kind}: {value}")).clone();
            for (name, kind) in fields(kind).split(' ').map(|field| field.split_once(':').unwrap())
            {
                match rest.remove(name.trim_start_matches('?')) {
                    Some(field) => check(&field, kind, start),
                    None => assert!(name.starts_with('?'), "no {name} in {value}"),
                }
            }
            rest.is_empty()
        }
    };
    assert!(fits, "not a {kind}: {value}");
}

#[track_caller]
fn has(object: &Value, wanted: Value) {
    for (key, value) in wanted.as_object().unwrap() {
        assert_eq!(&object[key], value, "{key} in {object}");
    }
}

fn ws(server: &Server, path: &str) -> Value {
    server.get(&format!("/ws/v1/{path}"))
}

const GI: i64 = 1 << 30;

/// `train` has two tasks on `a` and one that waits, `secret` waits, and `done` has finished.
fn busy() -> Server {
    let server = Server::for_manager(
        "[[queue]]\nname = 'root.ml.train'\nmax = { cpu = '50%' }\nguaranteed = { cpu = 1 }\n\
         max_apps = 5\n[[queue]]\nname = 'root.web'",
    );
    let a = json!({"cpu": 8, "memory": "8Gi", "gpu": 4, "slots": 10});
    server.call("POST /v1/nodes", json!([{"name": "a", "resources": a, "labels": {"rack": "r1"}}]));
    server.submit(app("done", "ml.train", 1));
    server.await_app("done", "running", 1);
    server.call("POST /v1/reports", json!([{"app": "done", "task": 0}]));
    server.await_app("done", "state", "finished");
    let tasks = json!([{"count": 3, "resources": {"cpu": "1500m", "memory": "1Gi", "gpu": 1}}]);
    server.submit(json!({"name": "train", "queue": "ml.train", "priority": 7, "tasks": tasks}));
    server.await_app("train", "running", 2);
    let command = json!({"command": ["echo", "hush"], "env": {"KEY": "hush"}, "directory": "/hush",
        "resources": {"cpu": 1, "memory": "1Gi"}});
    server.submit(json!({"name": "secret", "queue": "ml.train", "tasks": [command]}));
    server
}

#[test]
fn every_reply_has_yunikorns_fields_needs_a_token_and_hides_commands() {
    let start = now();
    let server = busy();
    let (user, agent) = (server.holder("ann"), server.holder("--agent box"));
    for (path, kind) in REPLIES.into_iter().chain([("metrics", "")]) {
        let call = format!("GET /ws/v1/{path}");
        assert_eq!(server.send(&call, &[], b"").status(), 401, "{call}");
        assert_eq!(server.holder_of("wrong").status(&call), 401, "{call}");
        assert_eq!(agent.status(&call), 403, "{call}");
        let (status, text) = user.ask(&call, &Value::Null);
        assert!(status == 200 && text != "[]" && !text.contains("hush"), "{call}: {text}");
        if path != "metrics" {
            check(&serde_json::from_str(&text).unwrap(), kind, start);
        }
    }
}

#[test]
fn amounts_and_states_are_in_yunikorns_terms() {
    let server = busy();
    let of_tasks =
        |n: i64| json!({"vcore": 1500 * n, "memory": GI * n, "nvidia.com/gpu": n, "pods": n});
    let capacity = json!({"vcore": 8000, "memory": 8 * GI, "nvidia.com/gpu": 4, "pods": 10});
    let percent = json!({"vcore": 37, "memory": 25, "nvidia.com/gpu": 50, "pods": 20});
    has(
        &ws(&server, "partitions")[0],
        json!({"name": "default", "totalNodes": 1, "totalContainers": 2,
            "nodeSortingPolicy": {"type": "fair"},
            "applications": {"Accepted": 1, "Running": 1, "Completed": 1, "total": 3},
            "capacity": {"capacity": capacity, "usedCapacity": of_tasks(2), "utilization": percent}}),
    );

    let root = ws(&server, QUEUES);
    let pending = json!({"vcore": 2500, "memory": 2 * GI, "nvidia.com/gpu": 1, "pods": 2});
    has(&root, json!({"maxResource": capacity, "pendingResource": pending, "isLeaf": false}));
    assert_eq!(column(&root["children"], "queuename"), json!(["root.ml", "root.web"]));
    has(
        &root["children"][0]["children"][0],
        json!({"queuename": "root.ml.train", "parent": "root.ml", "isLeaf": true, "status": "Active",
            "maxResource": {"vcore": 4000}, "guaranteedResource": {"vcore": 1000},
            "allocatedResource": of_tasks(2), "absUsedCapacity": {"vcore": 75},
            "runningApps": 1, "maxRunningApps": 5}),
    );

    let apps = ws(&server, APPS);
    assert_eq!(column(&apps, "applicationID"), json!(["train", "secret"]));
    assert_eq!(column(&apps, "applicationState"), json!(["Running", "Accepted"]));
    has(&apps[0], json!({"usedResource": of_tasks(2), "pendingResource": of_tasks(1)}));
    assert_eq!(column(&apps[0]["stateLog"], "applicationState"), json!(["Accepted", "Running"]));
    assert_eq!(column(&apps[0]["requests"], "allocationKey"), json!(["train-2"]));
    has(
        &apps[0]["allocations"][1],
        json!({"allocationKey": "train-1", "nodeId": "a", "priority": "7", "resource": of_tasks(1)}),
    );
    let seconds = server.get("/v1/apps/train")["submitted_at"].as_f64().unwrap();
    assert!((apps[0]["submissionTime"].as_f64().unwrap() / 1e9 - seconds).abs() < 0.002);

    server.call("POST /v1/nodes/a/drain", Value::Null);
    has(
        &ws(&server, NODES)[0],
        json!({"nodeID": "a", "rackName": "r1", "capacity": capacity, "allocated": of_tasks(2),
            "available": {"vcore": 5000, "memory": 6 * GI, "nvidia.com/gpu": 2, "pods": 8},
            "utilized": percent, "schedulable": false, "allocations": apps[0]["allocations"]}),
    );
    let usage = &ws(&server, "scheduler/node-utilizations")[0]["utilizations"];
    assert_eq!(column(usage, "type"), json!(["memory", "nvidia.com/gpu", "pods", "vcore"]));
    let bucket = json!({"bucketName": "40-50%", "numOfNodes": 1, "nodeNames": ["a"]});
    assert_eq!(usage[1]["utilization"][4], bucket);

    for (path, field, total) in
        [("apps", "totalApplications", "1"), ("containers", "totalContainers", "2")]
    {
        let points = eventually("a point to be kept", || {
            ws(&server, &format!("history/{path}")).as_array().filter(|all| all.len() > 1).cloned()
        });
        assert_eq!([&points[0][field], &points[points.len() - 1][field]], ["0", total]);
    }

    let metrics = server.text("GET /ws/v1/metrics", "").into_body();
    for line in [
        r#"queue_app{queue="root.ml.train",state="running"} 1"#,
        r#"queue_resource{queue="root",resource="vcore",state="max"} 8000"#,
        r#"queue_resource{queue="root.ml",resource="vcore",state="pending"} 2500"#,
        r#"queue_resource{queue="root.web",resource="vcore",state="allocated"} 0"#,
        r#"scheduler_application_total{state="completed"} 1"#,
        r#"scheduler_container_allocation_attempt_total{state="allocated"} 3"#,
        r#"scheduler_container_allocation_attempt_total{state="released"} 1"#,
        r#"scheduler_node{state="draining"} 1"#,
        r#"scheduler_nvidia_com_gpu_node_usage_total{range="(40%,50%]"} 1"#,
    ] {
        assert!(metrics.contains(&format!("yunikorn_{line}\n")), "{line} in {metrics}");
    }
}

#[test]
fn a_restart_keeps_the_apps_as_they_were() {
    let mut server = busy();
    let before = ws(&server, APPS);
    server.stop(Signal::SIGTERM);
    server.start_again("--config config.toml --no-local-node");
    assert_eq!(ws(&server, APPS), before);
}

#[test]
fn unknown_names_get_yunikorns_errors_and_an_overfull_node_is_unhealthy() {
    let server = busy();
    let admin = server.holder_of(&server.token);
    for (path, message) in [
        ("x/queues", "Partition not found"),
        ("x/nodes", "Partition not found"),
        ("x/queue/root/applications", "Partition not found"),
        ("default/queue/root.x/applications", "Queue not found"),
    ] {
        let error = admin.expect(404, &format!("GET /ws/v1/partition/{path}"), Value::Null);
        assert_eq!(error, json!({"status_code": 404, "message": message, "description": message}));
    }
    let call = "GET /ws/v1/partition/default/queue/root.a%20b/applications";
    assert_eq!(admin.expect(400, call, Value::Null)["status_code"], 400);

    assert_eq!(ws(&server, HEALTH)["Healthy"], true);
    server.call("PUT /v1/nodes/a/resources", json!({"cpu": 1}));
    let health = ws(&server, HEALTH);
    assert_eq!(health["Healthy"], false);
    assert_eq!(column(&health["HealthChecks"], "Succeeded"), json!([true, false, true]));
}

#[test]
fn long_lists_are_whole_and_a_part_of_a_device_is_never_shown_as_free() {
    let server = Server::for_manager("");
    let node = |n| json!({"name": format!("n{n}"), "resources": {"cpu": 1, "gpu": 1}});
    server.call("POST /v1/nodes", (0..600).map(node).collect());
    let tasks = json!({"tasks": [{"count": 1300, "resources": {"cpu": 1, "gpu": 0.5}}]});
    server.submit(with(app("wide", "default", 1), tasks));
    server.await_app("wide", "running", 600);
    server.call("POST /v1/apps", (0..600).map(|n| app(&format!("a{n}"), "default", 1)).collect());

    let length = |list: &Value| list.as_array().unwrap().len();
    let apps = ws(&server, "partition/default/queue/root.default/applications");
    assert_eq!([&apps, &apps[0]["allocations"], &apps[0]["requests"]].map(length), [601, 600, 700]);
    assert_eq!(apps[0]["usedResource"]["nvidia.com/gpu"], 300);
    let nodes = ws(&server, NODES);
    assert_eq!(length(&nodes), 600);
    has(
        &nodes[599],
        json!({"capacity": {"vcore": 1000, "nvidia.com/gpu": 1},
            "allocated": {"vcore": 1000, "nvidia.com/gpu": 1, "pods": 1},
            "available": {"vcore": 0, "nvidia.com/gpu": 0},
            "utilized": {"vcore": 100, "nvidia.com/gpu": 50}}),
    );
}
