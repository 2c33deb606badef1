use allotter::spec::{AppSpec, Catalog, FieldError, wording};
use allotter_actors::model::{Fault, QueuePath};
use serde_json::json;

use crate::{amounts, assert_says, catalog, grant, resolve_app};

#[test]
fn the_default_profile_applies_only_when_none_is_named() {
    let catalog = catalog("profiles = { default = { cpu = 1, gpu = 1 }, big = { cpu = 8 } }");
    assert_eq!(grant(&catalog, "resources.cpu = 2"), Ok(amounts(&[("cpu", 2000), ("gpu", 1000)])));
    assert_eq!(grant(&catalog, "profile = 'big'"), Ok(amounts(&[("cpu", 8000)])));
    assert_says(grant(&catalog, "profile = 'bgi'").unwrap_err(), "did you mean `big`");
}

#[test]
fn limits_are_checked_after_overrides() {
    let catalog = catalog("resources.cpu.max = 4\nprofiles.huge.cpu = 8");
    assert_eq!(grant(&catalog, "profile = 'huge'").unwrap_err().path, "resources.cpu");
    assert_eq!(
        grant(&catalog, "profile = 'huge'\nresources.cpu = 4"),
        Ok(amounts(&[("cpu", 4000)]))
    );
}

#[test]
fn minimum_and_maximum_come_from_the_limits() {
    let catalog =
        catalog("resources.cpu = { min = 1.5, max = 8, step = 1 }\nresources.gpu.max = 2");
    let listed: Vec<_> =
        catalog.profiles().map(|(name, all)| (name, catalog.amounts(all))).collect();
    let (least, most) = (amounts(&[("cpu", 2000)]), amounts(&[("cpu", 8000), ("gpu", 2000)]));
    assert_eq!(listed, [("maximum", most.clone()), ("minimum", least)]);
    assert_eq!(grant(&catalog, "profile = 'maximum'"), Ok(most));
}

#[test]
fn a_min_gives_every_task_cpu_and_memory_but_nothing_else_unasked() {
    let catalog = catalog("resources = { cpu.min = 1, memory.min = '1Mi', gpu.min = 0.5 }");
    assert_eq!(grant(&catalog, ""), Ok(amounts(&[("cpu", 1000), ("memory", 1 << 20)])));
    assert_eq!(grant(&catalog, "resources.gpu = 0.1").unwrap()["gpu"], 500);
}

#[test]
fn rounding_up_never_wraps() {
    let catalog = catalog("resources.seat = { kind = 'count', step = 10 }");
    assert_says(grant(&catalog, "resources.seat = 9223372036854775807").unwrap_err(), "too large");
}

#[test]
fn a_bad_app_is_refused_by_its_field() {
    let with_task = |task| json!({"name": "a", "tasks": [{}, task]});
    for (app, path) in [
        (json!({"name": ""}), "name"),
        (json!({"name": ".."}), "name"),
        (json!({"name": "a/b"}), "name"),
        (json!({"name": "a".repeat(254)}), "name"),
        (json!({"name": "a", "queue": "root..b"}), "queue"),
        (json!({"name": "a", "queue": "q.".repeat(32) + "q"}), "queue"),
        (json!({"name": "a", "partition": "other"}), "partition"),
        (with_task(json!({"count": 0})), "tasks[1].count"),
        (with_task(json!({"without": ["gpu", "gpus"]})), "tasks[1].without[1]"),
        (with_task(json!({"without": ["gpu"], "resources": {"gpu": 1}})), "tasks[1].without[0]"),
        (with_task(json!({"command": []})), "tasks[1].command"),
        (with_task(json!({"command": ["a\0"]})), "tasks[1].command"),
        (with_task(json!({"command": ["a".repeat(3 << 20)]})), "tasks[1].command"),
        (with_task(json!({"command": ["a"], "directory": "here"})), "tasks[1].directory"),
        (with_task(json!({"command": ["a"], "env": {"A=B": ""}})), "tasks[1].env"),
        (with_task(json!({"env": {"A": "B"}})), "tasks[1].env"),
    ] {
        assert_eq!(resolve_app(app).unwrap_err().path, path);
    }
}

#[test]
fn a_command_keeps_its_directory_and_environment() {
    let task = json!({"command": ["make", ""], "directory": "/src", "env": {"A": "b=c"}});
    let app = resolve_app(json!({"name": "a", "queue": "Team.X", "tasks": [task]})).unwrap();
    assert_eq!(app.queue, Some(QueuePath::new("root.team.x")));
    let launch = app.groups[0].launch.as_ref().unwrap();
    assert_eq!(launch.command, ["make", ""]);
    assert_eq!(launch.directory, Some("/src".into()));
    assert_eq!(launch.environment.variables().unwrap()["A"], "b=c");
}

#[test]
fn an_app_comes_back_unchanged_from_json() {
    let text = "name = 'a'\ntasks = [{ resources = { cpu = 0.1, memory = '1Gi', gpu = 1 } }]";
    let app: AppSpec = toml::from_str(text).unwrap();
    assert_eq!(
        serde_json::from_str::<AppSpec>(&serde_json::to_string(&app).unwrap()).unwrap(),
        app
    );
}

#[test]
fn an_unknown_json_key_suggests_the_nearest() {
    let error = serde_json::from_str::<AppSpec>(r#"{"name": "a", "qeueu": "q"}"#).unwrap_err();
    assert_says(FieldError::from_serde(&error.to_string(), &[]), "did you mean `queue`");
}

#[test]
fn an_unknown_queue_suggests_the_nearest_leaf_or_lists_them() {
    let help = |queue| {
        let leaves = ["research", "web"].map(QueuePath::new).into();
        let refusal = Fault::UnknownQueue { queue: QueuePath::new(queue), leaves }.at(0);
        wording::refusal(&refusal, &Catalog::default()).help.unwrap()
    };
    assert_eq!(help("reserch"), "did you mean `root.research`?");
    assert_eq!(help("ml"), "use one of `root.research`, `root.web`");
}

#[test]
fn errors_carry_no_terminal_escapes() {
    let text = "\u{1b}[2J\u{202e}";
    for app in [json!({"name": text}), json!({"name": "a", "tasks": [{"resources": {text: text}}]})]
    {
        assert!(
            resolve_app(app).unwrap_err().to_string().chars().all(|c| (' '..='~').contains(&c))
        );
    }
}

#[test]
fn a_gang_or_a_time_limit_that_makes_no_sense_is_refused_at_its_key() {
    for (keys, path) in [
        (json!({"gang": true, "open": true}), "open"),
        (json!({"gang": true, "tasks": vec![json!({}); 257]}), "tasks"),
        (json!({"gang": true, "tasks": [{"count": 1_000_000}, {}]}), "tasks"),
        (json!({"gang": true, "tasks": [{"min": 0}, {"min": 0}]}), "tasks[0].min"),
        (json!({"gang": true, "tasks": [{"count": 2, "min": 3}]}), "tasks[0].min"),
        (json!({"tasks": [{"count": 2, "min": 1}]}), "tasks[0].min"),
        (json!({"time_limit": "0s"}), "time_limit"),
        (json!({"tags": {"team": "a b"}}), "tags.team"),
        (json!({"annotations": {"a b": ""}}), "annotations"),
        (json!({"annotations": {"a": "x".repeat(64 << 10)}}), "annotations"),
        (json!({"tasks": [{"command": ["true"], "umask": "888"}]}), "tasks[0].umask"),
    ] {
        let mut app = keys;
        app["name"] = "a".into();
        let error = crate::resolve_app(app).unwrap_err();
        assert_eq!((&*error.path, error.help.is_some()), (path, true), "{error}");
    }
}
