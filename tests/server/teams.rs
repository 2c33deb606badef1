//! Limits, access lists and placement rules, as callers meet them.

use serde_json::{Value, json};

use crate::harness::{Running, Server, UNTIL_GO, app, column, eventually, with};

const PROJECTS: &str = "
[[partition]]
name = 'default'
placement = [
    { rule = 'named' },
    { rule = 'tag', tag = 'project', parent = 'root.projects', create = true },
    { rule = 'user', parent = 'root.users', create = true },
]
[[queue]]
name = 'root.projects'
template = { max = { slots = 1 } }
[[queue]]
name = 'root.shared'
";

fn queue(server: &Server, name: &str) -> Option<Value> {
    let queues = server.get("/v1/queues");
    queues["items"].as_array().unwrap().iter().find(|queue| queue["name"] == name).cloned()
}

#[test]
fn a_rule_creates_a_queue_from_its_template_and_it_goes_when_idle() {
    let server = Server::with_config(PROJECTS);
    assert_eq!(queue(&server, "root.projects").unwrap()["leaf"], false);
    for name in ["a", "b"] {
        let options = format!("--detach --name {name} --cpu 10m --tag project=vision");
        Running::start(&mut server.script(&options, UNTIL_GO)).finish().success();
    }
    // Between the two is what the task is measured to use.
    let row = server.queue_row("root.projects.vision");
    assert!(row.starts_with("root.projects.vision 2 1 1 cpu 10m "), "{row}");
    assert!(row.ends_with(" - - slots 1 1 created by a rule"), "{row}");
    assert_eq!(queue(&server, "root.projects").unwrap()["apps"], 2);
    let series = "allotter_queue_apps{partition=\"default\",queue=\"root.projects.vision\"}";
    assert_eq!(server.metric(series), Some(2.0));

    server.write("go", "");
    eventually("the queue to go", || {
        queue(&server, "root.projects.vision").is_none().then_some(())
    });
    assert_eq!(server.metric(series), None);
    assert_eq!(column(&server.get("/v1/apps"), "state"), json!(["finished", "finished"]));
}

#[test]
fn the_first_rule_that_applies_chooses_and_a_refused_batch_creates_no_queue() {
    let server = Server::for_manager(PROJECTS);
    let tagged = json!({"tags": {"project": "speech"}});
    assert_eq!(
        server.submit(with(app("a", "root.shared", 1), tagged.clone()))["queue"],
        "root.shared"
    );
    let mine = server.submit(json!({"name": "b", "tasks": [{}]}));
    assert!(mine["queue"].as_str().unwrap().starts_with("root.users."));

    let batch =
        json!([with(json!({"name": "c", "tasks": [{}]}), tagged), app("d", "root.shard", 1)]);
    assert_eq!(server.refused("POST /v1/apps", &batch.to_string(), 422)["field"], "[1].queue");
    assert_eq!(queue(&server, "root.projects.speech"), None);
}

#[test]
fn run_says_so_when_the_rules_overrule_its_queue() {
    let server = Server::for_manager(&PROJECTS.replace("{ rule = 'named' },", ""));
    let run =
        |queue| server.allotter(&format!("run --detach --tag project=a --queue {queue} true"));
    run("root.shared").says(0, "the placement rules chose root.projects.a, not root.shared");
    assert_eq!(run("root.Projects.A").stderr, "");
}

#[test]
fn a_queue_whose_list_lacks_the_caller_refuses_with_403_until_a_reload_adds_them() {
    let lists = |user: &str| {
        format!(
            "[[queue]]\nname = 'root.open'\n\
            [[queue]]\nname = 'root.closed'\nsubmit = {{ users = ['{user}'] }}"
        )
    };
    let server = Server::for_manager(&lists("somebody-else"));
    let batch = json!([app("a", "root.open", 1), app("b", "root.closed", 1)]);
    let problem = server.refused("POST /v1/apps", &batch.to_string(), 403);
    assert_eq!(problem["field"], "[1].queue");
    server.allotter("run --queue root.closed true").says(1, "may not submit to");
    assert_eq!(server.get("/v1/apps")["items"], json!([]));

    let user = server.submit(app("a", "root.open", 1))["user"].take();
    server.write("config.toml", &lists(user.as_str().unwrap()));
    server.allotter("config reload").success();
    server.call("POST /v1/apps", batch);
}

#[test]
fn limits_are_listed_and_are_the_reason_for_a_wait() {
    let server = Server::for_manager(
        "[[queue]]\nname = 'root.a'\nmax_apps = 5\n\
        limits = [{ users = ['*'], max = { cpu = '25%' }, max_apps = 3 }]",
    );
    server.add_cpus(8);
    let user = server.submit(app("work", "root.a", 3))["user"].take();
    let work = server.await_app("work", "running", 2);
    let reason = format!("user {} in root.a uses 2 of its max of 2 cpu", user.as_str().unwrap());
    assert!(work["reason"].as_str().unwrap().starts_with(&reason), "{work}");
    assert_eq!(
        server.queue_row("root.a"),
        "root.a 1 2 1 cpu 2 - - - 5 apps 1 user *: cpu 2, 3 apps"
    );
}
