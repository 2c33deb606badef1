use std::sync::Arc;
use std::time::Duration;

use allotter::spec::{AppSpec, NodeSpec, Why};
use allotter_actors::Engine;
use allotter_actors::model::{Command, Identity, Time};
use serde_json::{Value, json};

use crate::settings;

/// Two nodes of 4 cpus take the apps a minute apart. The answer is about the last, a minute later.
fn why(config: &str, apps: &[Value]) -> Why {
    let settings = settings(config).unwrap();
    let (catalog, mut engine) = (settings.catalog, Engine::new(settings.scheduler));
    let nodes = json!({"name": "n", "count": 2, "resources": {"cpu": 4}});
    let nodes = serde_json::from_value::<NodeSpec>(nodes).unwrap().resolve(&catalog).unwrap();
    engine.execute(Command::AddNodes(nodes)).unwrap();
    let (owner, mut now) =
        (Arc::new(Identity { user: "u".into(), groups: Vec::new() }), Time::ZERO);
    for app in apps {
        let app = serde_json::from_value::<AppSpec>(app.clone()).unwrap();
        engine
            .execute(Command::Submit(vec![app.resolve(&catalog, owner.clone()).unwrap()]))
            .unwrap();
        engine.settle();
        now = now + Duration::from_secs(60);
        engine.advance(now);
        engine.settle();
    }
    let last = apps.last().unwrap()["name"].as_str().unwrap();
    Why::new(&engine.explain(last).unwrap(), &catalog, now)
}

fn blocked_twice() -> Why {
    let first = json!({"name": "first", "time_limit": "1h", "tasks": [{"count": 2, "resources": {"cpu": 3}}]});
    let second = json!({"name": "second", "tasks": [{"resources": {"cpu": 2}}]});
    why(
        "queue = [{ name = 'default', limits = [{ users = ['*'], max.cpu = 7 }] }]",
        &[first, second],
    )
}

#[test]
fn the_text_has_every_blocker_the_place_the_remedies_and_the_start() {
    let wanted = "\
Waits for    1 task with cpu 2, since 1m ago
Blocked by   user u in root.default uses 6 of its max of 7 cpu, and the app needs 2
             0 of 2 nodes fit: 2 short of cpu
In its way   `first` of u in root.default: 2 tasks with cpu 6 in all
In line      number 1 of 1 waiting app in its queue
             its queue's past share is 75%
To start it  ask for no more than cpu 1
               or free cpu 1 of what user u in root.default uses
               or raise the max of user u in root.default to cpu 8
             and also ask for no more than cpu 1
               or free cpu 1 on `n1`
               or add nodes with room for 1 task of cpu 2
Outlook      expected to start in 58m, if tasks run to their time limits
             what it needs is held for it as it frees";
    assert_eq!(blocked_twice().to_string(), wanted);
}

#[test]
fn the_record_has_the_numbers_and_reads_back() {
    let why = blocked_twice();
    let record = serde_json::to_value(&why).unwrap();
    let (quota, room) = (&record["blockers"][0], &record["blockers"][1]);
    assert_eq!([&quota["kind"], &quota["limit"]["user"], &room["kind"]], ["max", "u", "no-room"]);
    assert_eq!([&quota["asked"], &quota["used"], &quota["max"]], [2000, 6000, 7000]);
    assert_eq!(room["nodes"]["short"], json!({"cpu": 2}));
    assert_eq!(record["expected_start"], 3600.0);
    assert_eq!(serde_json::from_value::<Why>(record).unwrap(), why);
}

#[test]
fn a_gang_behind_work_with_no_time_limit_is_promised_no_start() {
    let service = json!({"name": "service", "tasks": [{"resources": {"cpu": 4}}]});
    let gang =
        json!({"name": "gang", "gang": true, "tasks": [{"count": 3, "resources": {"cpu": 2}}]});
    let why = why("", &[service, gang]);
    assert_eq!(why.expected_start, None);
    assert_eq!(why.remedies[0][0], "lower the gang's min to 2");
    crate::assert_says(why, "the gang needs 3 tasks at once, and there is room for 2 on 2 nodes");
}

/// After two minutes in which three cpus have run, with a limit of an hour.
fn under_budget(hours: f64, second: Value) -> Why {
    let config = format!(
        "queue = [{{ name = 'default', order = 'fair', budget = {{ period = 'day', hours.cpu = {hours} }} }}]"
    );
    let first = json!({"name": "first", "time_limit": "1h", "tasks": [{"resources": {"cpu": 3}}]});
    why(&config, &[first, second])
}

#[test]
fn a_budget_gives_its_figures_its_renewal_and_the_past_shares() {
    let second =
        json!({"name": "second", "time_limit": "1h", "tasks": [{"resources": {"cpu": 2}}]});
    let why = under_budget(4.0, second);
    for wanted in [
        "queue root.default has spent 0.1 of its budget of 4 cpu-hours a day, its running tasks may \
         take 2.9 more, and the app's time limit needs 2; it renews at 00:00 UTC",
        "its queue's past share is 37.5%, and its user's there is 37.5%",
        "wait 23h 58m for the budget of queue root.default to renew",
        "raise the budget of queue root.default to 5 cpu-hours",
        "submit it with a time_limit of 30m or less",
    ] {
        crate::assert_says(&why, wanted);
    }
    let mut record = serde_json::to_value(&why).unwrap();
    assert_eq!(serde_json::from_value::<Why>(record.clone()).unwrap(), why);
    record["blockers"][0]["reason"].take();
    let budget = json!({"resource": "cpu", "period": "day", "hours": 4.0, "spent": 0.1,
        "committed": 2.9, "left": 1.0, "renews_at": 86_400.0});
    let wanted = json!({"kind": "budget", "reason": null, "budget": budget, "needed": 2.0,
        "renewal_helps": true, "limit": {"queue": "root.default", "user": null, "group": null}});
    assert_eq!(record["blockers"], json!([wanted]));
}

#[test]
fn the_outlook_is_the_renewal_only_where_no_early_end_could_help() {
    let outlook = |time_limit| {
        let tasks = json!([{"resources": {"cpu": 4}}]);
        let why = under_budget(4.0, json!({"name": "b", "time_limit": time_limit, "tasks": tasks}));
        why.sections()[6].1[0].clone()
    };
    assert_eq!(outlook("59m"), "it cannot start before the budget renews, in 23h 58m");
    crate::assert_says(outlook("58m"), "no start can be foreseen");
}

#[test]
fn no_renewal_is_promised_to_a_request_above_the_whole_budget() {
    let second =
        json!({"name": "second", "time_limit": "9h", "tasks": [{"resources": {"cpu": 2}}]});
    let why = under_budget(4.0, second);
    let wanted = "queue root.default has a budget of 4 cpu-hours a day, and the app's time limit \
                  needs 18, so no renewal can help";
    crate::assert_says(&why, wanted);
    crate::assert_says(&why, "it cannot start under the present budget");
    assert!(!why.to_string().contains("to renew") && why.expected_start.is_none(), "{why}");
}

#[test]
fn a_shorter_time_limit_is_rounded_down_to_whole_seconds() {
    let first = json!({"name": "first", "time_limit": "223s 339ms 478us", "tasks": [{"count": 2, "resources": {"cpu": 3}}]});
    let large = json!({"name": "large", "tasks": [{"resources": {"cpu": 4}}]});
    let small = json!({"name": "small", "tasks": [{"count": 2, "resources": {"cpu": 1}}]});
    let why = why("", &[first, large, small]);
    crate::assert_says(&why, "submit it with a time_limit of 43s or less");
    crate::assert_says(&why, "but the 1 app ahead of it in its queue may take what is freed");
}
