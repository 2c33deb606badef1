//! The console's files and the calls behind its pages. `tests/console` drives it in a browser.

use serde_json::{Value, json};

use crate::harness::*;

const QUEUES: &str = "[[queue]]\nname = 'ml.train'\n[[queue]]\nname = 'mlops'";

#[test]
fn every_file_is_served_without_a_token_under_a_strict_policy() {
    let server = Server::for_manager("");
    let files =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/server/console/assets"));
    for file in files.unwrap().map(Result::unwrap) {
        let name = file.file_name().into_string().unwrap();
        let path = if name == "index.html" { "/".into() } else { format!("/console/{name}") };
        let (head, body) = server.send(&format!("GET {path}"), &[], b"").into_parts();
        assert_eq!(head.status, 200, "{name}");
        let policy = head.headers["content-security-policy"].to_str().unwrap();
        for rule in ["default-src 'none'", "frame-ancestors 'none'", "require-trusted-types-for"] {
            assert!(policy.contains(rule) && !policy.contains("unsafe"), "{policy}");
        }
        assert_eq!(head.headers["x-content-type-options"], "nosniff");
        assert_eq!(head.headers["referrer-policy"], "no-referrer");
        let on_disk = std::fs::read_to_string(file.path()).unwrap();
        assert_eq!(std::io::read_to_string(body).unwrap(), on_disk);
    }
    assert_eq!(server.send("GET /console/mod.rs", &[], b"").status(), 404);
}

#[test]
fn the_log_says_where_the_console_and_its_token_are_but_not_the_token() {
    let mut server = Server::for_manager("");
    let log = server.stop(nix::sys::signal::Signal::SIGTERM).stderr;
    let line = log.lines().find(|line| line.contains("console")).unwrap();
    assert!(line.contains(&format!("{}/", server.url)) && line.contains("admin.token"), "{line}");
    assert!(!log.contains(&server.token));
}

#[test]
fn apps_are_searched_and_paged_newest_first() {
    let server = Server::for_manager(QUEUES);
    server.add_cpus(1);
    for name in ["a1", "a2", "a3", "a4", "Big5"] {
        server.submit(app(name, "ml.train", 1));
    }
    server.holder("ann").expect(200, "POST /v1/apps", json!([app("hers", "mlops", 1)]));
    server.await_app("a1", "running", 1);
    let search = |query: &str| server.get(&format!("/v1/console/apps?{query}"));
    for (query, names) in [
        ("", json!(["hers", "Big5", "a4", "a3", "a2", "a1"])),
        ("search=+bIG", json!(["Big5"])),
        ("search=mlops", json!(["hers"])),
        ("user=ann", json!(["hers"])),
        ("state=running", json!(["a1"])),
        ("queue=ML&state=waiting", json!(["Big5", "a4", "a3", "a2"])),
        ("partition=other", json!([])),
    ] {
        assert_eq!(column(&search(query), "name"), names, "{query}");
    }
    let running = search("queue=ml&state=running");
    assert_eq!(running["states"], json!({"running": 1, "waiting": 4}));
    assert_eq!(running["matching"], 1);

    let turn =
        |page: &Value, to: &str| search(&format!("limit=2&cursor={}", page[to].as_str().unwrap()));
    let second = turn(&search("limit=2"), "next");
    let third = turn(&second, "next");
    assert_eq!(column(&third, "name"), json!(["a2", "a1"]));
    assert!(third["items"][0]["reason"].as_str().unwrap().contains("short of cpu"));
    assert!(third["skipped"] == 4 && third["next"].is_null() && second["previous"].is_null());
    assert_eq!(turn(&third, "previous"), second);
    server.refused("GET /v1/console/apps?state=asleep", "", 400);
}

#[test]
fn an_app_is_explained_in_the_words_of_the_command() {
    let server = Server::for_manager("");
    server.add_cpus(1);
    server.submit(app("two", "default", 2));
    server.await_app("two", "running", 1);
    let (described, printed) =
        (server.get("/v1/console/apps/two"), server.allotter("why two").success());
    let blocked = &described["why"][1];
    assert!(blocked["heading"] == "Blocked by" && described["manages"] == true);
    assert!(printed.contains(blocked["lines"][0][0].as_str().unwrap()), "{printed}");
    let other = server.holder("ann").expect(200, "GET /v1/console/apps/two", Value::Null);
    assert_eq!(other["manages"], false);
}

#[test]
fn nodes_and_the_overview_show_what_is_allocated_and_used() {
    let server = Server::for_manager("");
    let node = |name, cpu, labels| json!({"name": name, "resources": {"cpu": cpu, "memory": "1Gi"}, "labels": labels});
    let nodes = json!([node("a", 2, json!({"rack": "r1"})), node("b", 4, json!({}))]);
    server.call("POST /v1/nodes", nodes);
    server.call("POST /v1/nodes/b/drain", Value::Null);
    server.submit(app("three", "default", 3));
    server.await_app("three", "running", 2);
    server.call("POST /v1/usage", json!([{"node": "a", "used": {"cpu": 1, "memory": "1Mi"}}]));

    let loads = json!({"names": ["a", "b"], "states": ["open", "drained"], "capacity": [2000, 4000],
        "requested": [2000, 0], "used": [1000, null], "values": ["r1", null], "matching": 2,
        "total": 2, "counts": {"open": 1, "drained": 1}, "labels": ["rack"]});
    assert_eq!(server.get("/v1/console/nodes?label=rack"), loads);
    for (search, names) in
        [("R1", json!(["a"])), ("rack%3Dr1", json!(["a"])), ("rack%3Dr", json!(["a"]))]
    {
        assert_eq!(server.get(&format!("/v1/console/nodes?search={search}"))["names"], names);
    }
    let drained = server.get("/v1/console/nodes?state=drained");
    assert_eq!([&drained["names"], &drained["counts"]], [&json!(["b"]), &loads["counts"]]);
    server.refused("GET /v1/console/nodes?state=asleep", "", 400);
    let wordy = format!("GET /v1/console/nodes?search={}", "a+".repeat(17));
    assert_eq!(server.refused(&wordy, "", 400)["field"], "search");
    assert_eq!(server.get("/v1/console/nodes?resource=gpu")["used"], json!([null, null]));
    assert_eq!(server.refused("GET /v1/console/nodes?resource=cpus", "", 400)["field"], "resource");
    assert_eq!(server.get("/v1/console/nodes/a")["apps"], json!([{"name": "three", "tasks": 2}]));

    let overview = server.get("/v1/console/overview");
    let partition = &overview["partitions"][0];
    assert_eq!(["nodes", "drained", "measured"].map(|key| &partition[key]), [2, 1, 1]);
    assert_eq!(column(&overview["waiting_apps"], "name"), json!(["three"]));
    assert_eq!(column(&overview["waiting_queues"], "name"), json!(["root.default"]));
    let now = overview["history"].as_array().unwrap().last().unwrap();
    let keys = ["running", "waiting", "placements", "capacity", "requested", "used"];
    assert_eq!(keys.map(|key| &now[key]), [2, 1, 2, 6000, 2000, 1000]);
}

#[test]
fn a_log_can_be_read_from_near_its_end() {
    let server = Server::start();
    server.allotter("run --name said echo abcdef").success();
    let read = |query| server.text(&format!("GET /v1/apps/said/logs?{query}"), "").into_body();
    assert_eq!(["tail=3", "tail=99", "tail=5&offset=5"].map(read), ["ef\n", "abcdef\n", "f\n"]);
}
