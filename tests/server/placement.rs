//! Constraints and preferences, over HTTP and from the command line.

use serde_json::{Value, json};

use crate::harness::{Server, column, with};

fn zones() -> Server {
    let server = Server::for_manager("");
    let node = |zone| json!({"name": zone, "resources": {"cpu": 1}, "labels": {"zone": zone}});
    server.call("POST /v1/nodes", json!([node("x"), node("y"), node("z")]));
    server
}

fn tasks(count: u32, keys: Value) -> Value {
    with(json!({"count": count, "resources": {"cpu": 1}}), keys)
}

#[test]
fn a_task_that_holds_out_says_what_is_open_and_when_more_will_be() {
    let server = zones();
    let group = tasks(2, json!({"prefer": {"nodes": ["y"]}}));
    server.submit(json!({"name": "a", "delay": {"node": "1h"}, "tasks": [group]}));
    server.await_app("a", "running", 1);
    let placed = server.get("/v1/decisions");
    assert_eq!(
        [column(&placed, "node"), column(&placed, "locality")],
        [json!(["y"]), json!(["node"])]
    );
    let placements =
        |at| server.metric(&format!("allotter_placements_by_locality_total{{locality=\"{at}\"}}"));
    assert_eq!([placements("node"), placements("rack")], [Some(1.0), Some(0.0)]);

    let blocker = &server.get("/v1/apps/a/why")["why"]["blockers"][0];
    assert_eq!(
        [&blocker["kind"], &blocker["open"], &blocker["next"]],
        ["holds-out", "node", "rack"]
    );
    assert!((3000.0..=3600.0).contains(&blocker["seconds"].as_f64().unwrap()));
    let text = server.allotter("why a").success();
    for words in ["holds out for room in its preferred nodes; their racks open in", "policy `none`"]
    {
        assert!(text.contains(words), "{words} in {text}");
    }
}

#[test]
fn tasks_added_to_an_open_app_obey_their_constraints() {
    let server = zones();
    server.submit(json!({"name": "a", "open": true}));
    let keys = json!({"app": "a", "require": {"zone": "z"}});
    server.call("POST /v1/tasks", json!([tasks(2, keys)]));
    let app = server.await_app("a", "running", 1);
    assert_eq!(app["reason"], "0 of 3 nodes fit: 2 not in zone z, 1 short of cpu");
    assert_eq!(server.get("/v1/decisions")["items"][0].get("locality"), None);
    let why = &server.get("/v1/apps/a/why")["why"];
    assert_eq!(
        why["blockers"][0]["nodes"]["excluded"],
        json!([{"reason": "not in zone z", "nodes": 2}])
    );
    assert!(why["remedies"][0].as_array().unwrap().contains(&json!("stop requiring zone z")));

    let problem = server.refused("POST /v1/tasks", r#"[{"app": "a", "near": {"tga": "b"}}]"#, 422);
    assert_eq!([&problem["field"], &problem["help"]], ["[0].near.tga", "did you mean `tag`?"]);
}

#[test]
fn a_gang_of_different_groups_is_explained_as_a_whole() {
    let server = zones();
    let groups = [tasks(1, json!({})), tasks(2, json!({"require": {"zone": "x"}}))];
    server.submit(json!({"name": "a", "gang": true, "tasks": groups}));
    let text = server.allotter("why a").success();
    for words in [
        "the gang needs 3 tasks at once, 2 of them of one kind, and there is room for 1 of that kind",
        "2 not in zone x",
        "2 tasks of cpu 1",
        "1 task of cpu 1",
    ] {
        assert!(text.contains(words), "{words} in {text}");
    }
}

#[test]
fn run_takes_labels_and_preferred_nodes() {
    let server = Server::start();
    server.allotter("run -d --name a --require zone=x --require zone=y -- true").success();
    assert_eq!(server.get("/v1/apps/a")["reason"], "0 of 1 nodes fit: 1 not in zone x or y");
    let node = server.get("/v1/nodes")["items"][0]["name"].clone();
    server.allotter(&format!("run --prefer {} -- true", node.as_str().unwrap())).success();
    assert_eq!(server.get("/v1/decisions")["items"][0]["locality"], "node");
    server.allotter("run --require zone=a,b -- true").says(1, "--require");
    server.allotter("run --prefer a/b -- true").says(1, "--prefer");
}

#[test]
fn the_description_of_the_api_has_every_schema_that_it_refers_to() {
    let api = zones().get("/openapi.json");
    let (text, schemas) = (api.to_string(), &api["components"]["schemas"]);
    for reference in text.split("\"#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(schemas[name].is_object(), "{name}");
    }
    assert!(schemas["DelaySpec"].to_string().contains("opportunities"));
    assert!(schemas["TaskAddition"]["properties"]["delay_or"].is_object());
}

#[test]
fn tasks_that_keep_coming_do_not_pass_a_task_over_for_ever() {
    let server = Server::for_manager("");
    server.call("POST /v1/nodes", json!([{"name": "n", "resources": {"cpu": 1}}]));
    let near = |nodes: &[&str]| tasks(1, json!({"prefer": {"nodes": nodes}}));
    let groups = [near(&["gone"]), near(&["n"])];
    server.submit(json!({"name": "a", "open": true, "delay": {"policy": "none"}, "tasks": groups}));
    server.await_app("a", "running", 1);
    server.call("POST /v1/tasks", json!([with(near(&["n", "other"]), json!({"app": "a"}))]));
    server.call("POST /v1/reports", json!([{"app": "a", "task": 1}]));
    server.await_app("a", "waiting", 1);
    let states = column(&server.get("/v1/apps/a/tasks"), "state");
    assert_eq!(states, json!(["running", "finished", "waiting"]));
}
