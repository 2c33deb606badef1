//! A new configuration is taken whole or not at all, however it is announced.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{Account, Server, app, column, eventually};

fn capped(cpu: u32) -> String {
    format!("[[queue]]\nname = 'root.a'\nmax = {{ cpu = {cpu} }}\n")
}

/// Has one of ten tasks running under `capped(1)`, with room for all.
fn busy(server: Server) -> Server {
    server.add_cpus(10);
    server.submit(app("work", "root.a", 10));
    server.await_app("work", "running", 1);
    server
}

fn queues(server: &Server) -> Value {
    column(&server.get("/v1/queues"), "name")
}

#[test]
fn the_command_prints_the_differences_and_waiting_work_starts() {
    let server = busy(Server::for_manager(&capped(1)));
    server.write("config.toml", &capped(3));
    let differences = server.allotter("config reload").success();
    assert_eq!(differences.lines().count(), 1);
    assert!(["root.a", "max", "1", "3"].iter().all(|word| differences.contains(word)));
    server.await_app("work", "running", 3);

    let again = server.allotter("config reload");
    again.says(0, "changes nothing");
    assert_eq!(again.stdout, "");
}

#[test]
fn the_command_also_prints_what_the_server_had_found_first() {
    let server = busy(Server::for_manager(&capped(1)));
    server.write("config.toml", &capped(2));
    server.await_app("work", "running", 2);
    let reload = server.allotter("config reload");
    reload.says(0, "was in force already");
    assert!(reload.stdout.contains("root.a"));
    assert_eq!(server.allotter("config reload").success(), "");
}

#[test]
fn a_file_with_one_fault_is_shown_at_its_line_and_none_of_it_is_taken() {
    let server = busy(Server::for_manager(&capped(1)));
    let before = server.get_steady("/v1/queues");
    server.write("config.toml", &format!("{}[[queue]]\nname = 'root.b'\nwieght = 2", capped(5)));
    let refused = server.allotter("config reload");
    for words in ["config.toml:6", "wieght = 2", "did you mean `weight`?", "is unchanged"] {
        refused.says(1, words);
    }
    server.refused("POST /v1/config/reload", "", 422);
    fs::remove_file(server.path("config.toml")).unwrap();
    server.allotter("config reload").says(1, "cannot read");
    assert_eq!(server.get_steady("/v1/queues"), before);
    assert_eq!(server.metric("allotter_config_last_reload_successful"), Some(0.0));

    server.write("config.toml", &capped(2));
    server.await_app("work", "running", 2);
    server.allotter("config reload").success();
    assert_eq!(server.metric("allotter_config_last_reload_successful"), Some(1.0));
}

#[test]
fn a_file_that_the_scheduler_refuses_leaves_the_profiles_as_they_were_too() {
    let server = Server::for_manager("[[partition]]\nname = 'lab'");
    server.call(
        "POST /v1/nodes",
        json!([{"name": "n", "partition": "lab", "resources": {"cpu": 1}}]),
    );
    let before = server.get("/v1/profiles");
    server.write("config.toml", "[profiles.new]\ncpu = 1");
    assert!(server.refused("POST /v1/config/reload", "", 409).to_string().contains("lab"));
    assert_eq!(server.get("/v1/profiles"), before);

    server.call("DELETE /v1/nodes/n", json!(null));
    server.allotter("config reload").success();
    assert_eq!(server.row("profiles", "new"), "new cpu 1");
    assert_eq!(queues(&server), json!(["root", "root.default"]));
}

#[test]
fn sighup_reloads_and_logs_the_differences() {
    let server = busy(Server::for_manager(&capped(1)));
    // An empty file is the one change that the server does not take of its own accord.
    server.write("config.toml", "");
    server.process.await_text("stderr", "is empty");
    assert_eq!(queues(&server), json!(["root", "root.a"]));
    server.process.signal(Signal::SIGHUP);
    server.process.await_text("stderr", "reloaded the configuration on SIGHUP");
    server.process.await_text("stderr", "root.a");
    assert_eq!(queues(&server), json!(["root", "root.a", "root.default"]));
}

#[test]
fn a_server_without_a_file_says_so_and_outlives_sighup() {
    let server = Server::start();
    server.allotter("config reload").says(1, "without a configuration file");
    server.process.signal(Signal::SIGHUP);
    server.allotter("run true").success();
}

#[test]
fn a_file_that_an_editor_renames_over_it_is_taken_each_time() {
    let server = busy(Server::for_manager(&capped(1)));
    for cpu in [2, 3] {
        server.write("draft", &format!("\u{feff}{}", capped(cpu).replace('\n', "\r\n")));
        fs::rename(server.path("draft"), server.path("config.toml")).unwrap();
        server.await_app("work", "running", cpu);
    }
}

#[test]
fn a_link_that_is_swapped_as_for_a_config_map_is_followed() {
    let publish = |account: &Account, cpu: u32| {
        fs::create_dir(account.path(&format!("..{cpu}"))).unwrap();
        account.write(&format!("..{cpu}/config.toml"), &capped(cpu));
        symlink(format!("..{cpu}"), account.path("..data_tmp")).unwrap();
        fs::rename(account.path("..data_tmp"), account.path("..data")).unwrap();
    };
    let account = Account::new();
    publish(&account, 1);
    symlink("..data/config.toml", account.path("config.toml")).unwrap();
    let server = busy(Server::start_in(account, "--config config.toml --no-local-node"));
    for cpu in [2, 3] {
        publish(&server, cpu);
        fs::remove_dir_all(server.path(&format!("..{}", cpu - 1))).unwrap();
        server.await_app("work", "running", cpu);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_valid_first_half_is_not_taken_while_its_writer_pauses() {
    let server = busy(Server::for_manager(&capped(1)));
    let mut file = File::create(server.path("config.toml")).unwrap();
    // Taken alone, this would start all ten tasks.
    file.write_all(b"[[queue]]\nname = 'root.a'\n").unwrap();
    server.process.await_text("stderr", "when its writer has closed it");
    file.write_all(b"max = { cpu = 2 }\n").unwrap();
    drop(file);
    server.await_app("work", "running", 2);
    assert_eq!(server.metric("allotter_config_reloads_total{result=\"refused\"}"), Some(0.0));
}

#[test]
fn a_queue_that_is_left_out_drains_and_then_leaves_the_tables_and_metrics() {
    let server = busy(Server::for_manager(&capped(1)));
    server.write("config.toml", "[[queue]]\nname = 'root.b'");
    server.allotter("config reload").success();
    assert_eq!(server.queue_row("root.a"), "root.a 1 1 9 cpu 1 - - - cpu 1 1 draining");
    server.refused("POST /v1/apps", &json!([app("late", "root.a", 1)]).to_string(), 409);
    let series = "allotter_queue_running_tasks{partition=\"default\",queue=\"root.a\"}";
    assert_eq!(server.metric(series), Some(1.0));

    server.call("DELETE /v1/apps/work", json!(null));
    eventually("the queue to go", || (queues(&server) == json!(["root", "root.b"])).then_some(()));
    assert_eq!(server.metric(series), None);
    server.call("POST /v1/audit", json!(null));
}

#[test]
fn a_new_resource_is_usable_at_once_and_renames_no_old_one() {
    let server = Server::for_manager("[resources.seats]\nkind = 'count'");
    server.call("POST /v1/nodes", json!([{"name": "old", "resources": {"seats": 3}}]));
    server.write(
        "config.toml",
        "[resources.keys]\nkind = 'count'\n[resources.seats]\nkind = 'count'",
    );
    server.allotter("config reload").success();
    server.call("POST /v1/nodes", json!([{"name": "new", "resources": {"keys": 2}}]));
    assert_eq!(column(&server.get("/v1/nodes"), "resources"), json!([{"seats": 3}, {"keys": 2}]));
}
