//! A preview says what a change then does, and itself does nothing.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::harness::{Server, app, eventually};

fn queues(terms_of_a: &str, terms_of_b: &str) -> String {
    format!(
        "[[partition]]\npreemption_delay = '0s'\n\
         [[queue]]\nname = 'root.a'\n{terms_of_a}\n[[queue]]\nname = 'root.b'\n{terms_of_b}\n"
    )
}

/// `first` has all ten cpus, and `second` waits for four.
fn full() -> Server {
    let server = Server::for_manager(&queues("", ""));
    server.add_cpus(10);
    server.submit(app("first", "root.a", 10));
    server.submit(app("second", "root.b", 4));
    server
}

fn json_of(server: &Server, command: &str) -> Value {
    serde_json::from_str(&server.allotter(&format!("{command} -o json")).success()).unwrap()
}

fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array().unwrap().iter().find(|item| item["name"] == name).unwrap_or(&Value::Null)
}

#[test]
fn a_plan_shows_starts_evictions_and_shares_and_changes_nothing() {
    let server = full();
    let state = || ["/v1/queues", "/v1/decisions?after=0"].map(|path| server.get_steady(path));
    let placements = || server.metric("allotter_placements_total{partition=\"default\"}");
    let before = state();
    server.write("new.toml", &queues("", "guaranteed = { cpu = 3 }"));

    let plan = json_of(&server, "config plan new.toml");
    assert_eq!([&plan["alone"]["started"], &plan["alone"]["evicted"]], [0, 0]);
    assert_eq!(named(&plan["apps"], "first")["changed"]["evicted"], 3);
    assert_eq!(named(&plan["apps"], "second")["changed"]["started"], 3);
    let shares = ["now", "alone", "changed"].map(|when| &named(&plan["queues"], "root.a")[when]);
    assert_eq!(shares.map(|holding| &holding["share"]), [1.0, 1.0, 0.7]);
    let text = server.allotter("config plan new.toml").success();
    for words in ["guaranteed", "3 evicted at once", "3 started at once", "30.0% (3 run, 1 wait)"] {
        assert!(text.contains(words), "{text}");
    }
    assert_eq!((state(), placements()), (before, Some(10.0)));
}

#[test]
fn it_looks_beyond_the_preemption_delay_unless_told_otherwise() {
    let server = full();
    server.write("new.toml", &queues("", "guaranteed = { cpu = 3 }").replace("'0s'", "'20m'"));
    let plan = json_of(&server, "config plan new.toml");
    assert_eq!((&plan["ahead"], &plan["changed"]["evicted"]), (&json!(1260.0), &json!(3)));
    assert_eq!(json_of(&server, "config plan new.toml --ahead 5m")["changed"]["evicted"], 0);
    server.allotter("config plan new.toml --ahead 2d").says(1, "at most");
}

#[test]
fn a_file_that_a_reload_would_refuse_is_refused_at_its_line() {
    let server = full();
    server.write("new.toml", &queues("wieght = 2", ""));
    server.allotter("config plan new.toml").says(1, "new.toml:5");
    server.write("new.toml", "scheduler.threads = 3");
    server.allotter("config plan new.toml").says(1, "takes a restart");
}

#[test]
fn a_dry_run_says_what_an_app_would_get_and_why_the_rest_would_wait() {
    let server = Server::for_manager(&queues("", "guaranteed = { cpu = 2 }\nmax = { cpu = 2 }"));
    server.add_cpus(10);
    server.submit(app("first", "root.a", 10));
    let file = |queue| {
        format!(
            "[[app]]\nname = 'new'\nqueue = '{queue}'\ntasks = [{{ count = 3, resources = {{ cpu = 1 }} }}]"
        )
    };
    server.write("app.toml", &file("root.b"));
    let preview = json_of(&server, "submit --dry-run app.toml");
    let new = &preview["submitted"][0];
    assert_eq!([&new["tasks"], &new["started"]], [3, 2]);
    assert!(new["reason"].as_str().unwrap().contains("root.b"), "{new}");
    assert_eq!(named(&preview["apps"], "first")["changed"]["evicted"], 2);
    server.refused("GET /v1/apps/new", "", 404);

    server.write("app.toml", &file("root.c"));
    server.allotter("submit --dry-run app.toml").says(1, "app.toml:3");
    server.write(
        "app.toml",
        &format!("{}\n[[node]]\nname = 'more'\nresources.cpu = 8", file("root.a")),
    );
    assert_eq!(json_of(&server, "submit --dry-run app.toml")["submitted"][0]["started"], 3);
    server.refused("GET /v1/nodes/more", "", 404);
    server.holder("ann").allotter("submit --dry-run app.toml").says(1, "only an admin");
}

#[test]
fn for_random_states_the_reload_does_what_the_plan_said() {
    let mut evictions = 0;
    for seed in 0..6 {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let capped = format!("max = {{ cpu = {} }}", rng.random_range(8..30));
        let server = Server::for_manager(&queues(&capped, ""));
        server.add_cpus(rng.random_range(10..20));
        for number in 0..6 {
            let queue = if number < 3 { "root.a" } else { "root.b" };
            server.submit(app(&format!("app{number}"), queue, rng.random_range(2..9)));
        }
        let owed = format!("guaranteed = {{ cpu = {} }}", rng.random_range(4..12));
        let new = queues(&format!("weight = {}", rng.random_range(1..4)), &owed);
        server.write("new.toml", &new);
        let plan = json_of(&server, "config plan new.toml");

        let mut seen = server.get("/v1/decisions?after=0")["latest"].clone();
        server.write("config.toml", &new);
        server.allotter("config reload").success();
        let mut decisions = Vec::new();
        eventually("the reload to play out", || {
            let page = server.get(&format!("/v1/decisions?after={seen}"));
            let items = page["items"].as_array().unwrap();
            seen = page["latest"].clone();
            let end =
                |one: &Value| json!({"app": one["app"], "task": one["task"], "outcome": "failed"});
            let stops = items.iter().filter(|one| one["kind"] == "stopping");
            server.call("POST /v1/reports", stops.map(end).collect());
            decisions.extend(items.iter().cloned());
            items.is_empty().then_some(())
        });
        for name in (0..6).map(|number| format!("app{number}")) {
            for (kind, key) in [("placed", "started"), ("stopping", "evicted")] {
                let own = decisions.iter().filter(|one| one["app"] == name && one["kind"] == kind);
                let predicted = named(&plan["apps"], &name)["changed"][key].as_u64().unwrap_or(0);
                assert_eq!(own.count() as u64, predicted, "seed {seed}: {key} of {name}");
            }
        }
        evictions += plan["changed"]["evicted"].as_u64().unwrap();
    }
    assert!(evictions > 10, "only {evictions} were checked");
}
