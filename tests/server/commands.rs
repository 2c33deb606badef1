//! The client commands other than `run`.

use serde_json::{Value, json};

use crate::harness::{Account, Running, Server, column};

const TEAMS: &str = "
[resources.scratch]
kind = 'bytes'
[profiles.small]
cpu = 2
scratch = '1Gi'
[[queue]]
name = 'root.ml.training'
guaranteed = { cpu = '25%' }
max = { cpu = 4 }
";

const WORK: &str = "
[[node]]
name = 'n'
count = 2
resources = { cpu = 8, scratch = '10Gi' }
labels = { rack = 'r1' }
[[app]]
name = 'train'
queue = 'root.ml.training'
[[app.tasks]]
count = 3
profile = 'small'
";

fn listed(server: &Server, command: &str) -> Value {
    serde_json::from_str(&server.allotter(&format!("{command} -o json")).success()).unwrap()
}

#[test]
fn the_tables_show_a_submitted_file_in_peoples_units() {
    let server = Server::for_manager(TEAMS);
    server.write("work.toml", WORK);
    let granted = "train 1 root.ml.training 3 cpu 2, scratch 1Gi";
    assert_eq!(server.row("submit work.toml", "train"), format!("{granted} submitted"));
    assert_eq!(server.row("submit work.toml", "train"), format!("{granted} there already"));
    server.await_app("train", "running", 2);

    assert!(
        server
            .row("apps", "train")
            .contains("cpu 4, scratch 2Gi queue root.ml.training uses 4 of its max")
    );
    assert_eq!(server.queue_row("root.ml"), "root.ml 1 2 1 cpu 4, scratch 2Gi - - - - 1 -");
    assert!(server.queue_row("root.ml.training").ends_with("cpu 4 cpu 4 1 -"));
    assert_eq!(
        server.row("nodes", "n2"),
        "n2 default open no 1 cpu 2, scratch 1Gi - - cpu 8, scratch 10Gi rack=r1 - - -"
    );
    assert_eq!(server.row("profiles", "small"), "small cpu 2, scratch 1Gi");
    assert_eq!(column(&listed(&server, "apps"), "waiting"), json!([1]));
}

#[test]
fn a_fault_anywhere_in_a_file_is_shown_at_its_line_and_changes_nothing() {
    let server = Server::for_manager(TEAMS);
    let twin = "rack = 'r1' }\n[[node]]\nname = 'n2'";
    for (good, bad, line) in
        [("'small'", "'smal'", 12), ("'10Gi'", "'10gb'", 5), ("rack = 'r1' }", twin, 8)]
    {
        server.write("work.toml", &WORK.replace(good, bad));
        server.allotter("submit work.toml").says(1, &format!("work.toml:{line}:"));
        assert_eq!((listed(&server, "nodes"), listed(&server, "apps")), (json!([]), json!([])));
    }
}

#[test]
fn submitted_commands_run_where_they_were_submitted_and_each_has_its_log() {
    let server = Server::start();
    std::fs::create_dir(server.path("sub")).unwrap();
    let task = "count = 2\ncommand = ['sh', '-c', 'echo $ALLOTTER_TASK ${PWD##*/} ${ALLOTTER_TOKEN##task-*}; echo oh >&2']";
    server.write(
        "job.toml",
        &format!("[[app]]\nname = 'job'\n[[app.tasks]]\n{task}\nenv.ALLOTTER_TOKEN = 'x'"),
    );
    Running::start(server.command("submit ../job.toml").current_dir(server.path("sub")))
        .finish()
        .success();

    let followed = server.allotter("logs job --follow").success();
    assert_eq!(crate::several_tasks::sorted(&followed), ["0: 0 sub", "1: 1 sub"]);
    assert_eq!(server.allotter("logs job").success(), "0 sub\n1 sub\n");
    let second = server.allotter("logs job --task 1");
    assert_eq!((second.stdout.as_str(), second.stderr.as_str()), ("1 sub\n", "oh\n"));
    assert_eq!(server.text("GET /v1/apps/job/logs?task=1&offset=2", "").body(), "sub\n");
    server.allotter("logs job --task 2").says(1, "has no task 2");
    server.allotter("logs ../job?").says(1, "no app is called `../job?`");
}

#[test]
fn a_drained_node_takes_nothing_until_that_is_undone() {
    let server = Server::start();
    let node = listed(&server, "nodes")[0]["name"].as_str().unwrap().to_owned();
    server.allotter(&format!("drain {node}")).success();
    let mut run = Running::start(&mut server.command("run true"));
    run.await_text("stderr", "1 drained");
    server.allotter(&format!("drain {node} --undo")).success();
    run.finish().success();
    server.allotter("drain elsewhere").says(1, "no node is called");
    server.allotter("cancel nothing").says(1, "no app is called");
}

#[test]
fn a_list_has_every_page() {
    let server = Server::for_manager("");
    let count = allotter::wire::PAGE_ITEMS_MAX + 1;
    server.call("POST /v1/nodes", json!([{"name": "n", "count": count}]));
    assert_eq!(listed(&server, "nodes").as_array().unwrap().len(), count);
}

#[test]
fn a_closed_stdout_is_no_error() {
    let server = Server::start();
    server.allotter("run --name said echo something").success();
    for command in ["queues", "apps -o json", "logs said"] {
        let (_, closed) = std::io::pipe().unwrap();
        let finished =
            Running::start_with_stdout(&mut server.command(command), Some(closed.into())).finish();
        assert_eq!((finished.code, finished.stderr.as_str()), (Some(0), ""));
    }
}

#[test]
fn the_logs_of_a_forgotten_app_are_deleted() {
    let server = Server::with_config("scheduler.ended_apps_kept = 2");
    server.allotter("run --name old echo words").success();
    let logs = || server.path(Server::DATA_DIR).join("task-logs").read_dir().unwrap().count();
    assert_eq!(logs(), 1);

    let names: Vec<_> = (0..2).map(|n| format!("a{n}")).collect();
    server.call("POST /v1/nodes", json!([{"name": "roomy"}]));
    server.call("POST /v1/apps", names.iter().map(|n| json!({"name": n, "tasks": [{}]})).collect());
    server.await_app(names.last().unwrap(), "state", "running");
    server.call(
        "POST /v1/reports",
        names.iter().map(|name| json!({"app": name, "task": 0})).collect(),
    );

    crate::harness::eventually("the logs to go", || (logs() == 0).then_some(()));
    assert_eq!(server.allotter("run --name old echo anew").success(), "anew\n");
}

#[test]
fn an_exit_code_does_not_depend_on_anybody_reading_the_output() {
    let account = Account::new();
    account.write("doubtful.toml", "queue = [{ name = 'root.other' }]");
    account.write("missed.toml", "expect = [{ at = '0s', evictions = 1 }]");
    for (words, code) in [
        ("config check doubtful.toml", 0),
        ("config check absent.toml", 1),
        ("simulate doubtful.toml", 0),
        ("simulate missed.toml -o json", 1),
    ] {
        let (_, unread) = std::io::pipe().unwrap();
        let mut command = account.command(words);
        let status = command.stdout(unread.try_clone().unwrap()).stderr(unread).status().unwrap();
        assert_eq!(status.code(), Some(code), "{words}");
    }
}

#[test]
fn config_check_foresees_what_would_go_wrong_in_the_server() {
    let account = Account::new();
    account.write("open.toml", "[server]\nlisten = '0.0.0.0:9080'");
    account.allotter("config check open.toml").says(1, "open.toml:2: server.listen: refusing");
    account.write("unit.toml", "queue = [{ name = 'default', max = { memory = 4096 } }]");
    account.allotter("config check unit.toml").says(0, "a plain number is bytes");
}

#[test]
fn the_server_may_be_named_before_the_command() {
    let (server, elsewhere) = (Server::for_manager(TEAMS), Account::new());
    let mut command = elsewhere.command(&format!("--server {} queues", server.url));
    command.env("ALLOTTER_TOKEN", &server.token).env("ALLOTTER_SERVER", "not a URL");
    assert!(Running::start(&mut command).finish().success().contains("root.ml.training"));
    elsewhere.allotter(&format!("--server {} simulate x", server.url)).says(2, "takes no --server");
}
