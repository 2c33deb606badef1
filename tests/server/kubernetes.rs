//! `serve --kubernetes` on a standby, whose API server never answers.

use std::net::TcpListener;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::*;

/// The server finds it at the usual place for a kubeconfig.
fn account_with_cluster() -> (Account, TcpListener) {
    let (account, cluster) = (Account::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let kubeconfig = json!({
        "current-context": "c",
        "contexts": [{ "name": "c", "context": { "cluster": "c" } }],
        "clusters": [{ "name": "c", "cluster": { "server": format!("http://{}", cluster.local_addr().unwrap()) } }],
    });
    std::fs::create_dir(account.path(".kube")).unwrap();
    account.write(".kube/config", &kubeconfig.to_string());
    (account, cluster)
}

#[test]
fn a_standby_answers_reads_and_probes_and_refuses_work() {
    let (account, cluster) = account_with_cluster();
    let table = "[kubernetes]\nprobe_listen = '127.0.0.1:0'\n";
    account.write("config.toml", table);
    let (mut process, _) = account.serve("--kubernetes --config config.toml");

    assert!(account.allotter("queues").success().contains("others"));
    account.allotter("run -- true").says(1, "schedules Kubernetes pods");
    account.write("nodes.toml", "[[node]]\nname = 'n'\nresources = { cpu = 1 }");
    account.allotter("submit nodes.toml").says(1, "schedules Kubernetes pods");
    account.allotter("backup copy").says(1, "stores nothing");
    account.allotter("usage").says(1, "it has no volume");

    account.write("config.toml", &format!("{table}[[queue]]\nname = 'ml'"));
    process.await_text("stderr", "added queue root.ml");

    let log = process.text("stderr");
    let probes = log.split_once("probes on ").unwrap().1.lines().next().unwrap();
    let client = ureq::Agent::config_builder().proxy(None).build().new_agent();
    let get = |path| client.get(format!("{probes}{path}")).call();
    assert_eq!(get("/healthz").unwrap().status(), 200);
    assert!(get("/metrics").unwrap().body_mut().read_to_string().unwrap().contains("root.ml"));
    assert!(matches!(get("/v1/apps"), Err(ureq::Error::StatusCode(404))));

    process.signal(Signal::SIGTERM);
    process.finish().success();
    drop(cluster);
}

#[test]
fn with_a_data_directory_there_is_a_history() {
    let (account, _cluster) = account_with_cluster();
    let _server = account.serve("--kubernetes --data-dir volume");
    assert_eq!(account.allotter("usage -o json").success().trim(), "[]");
}

#[test]
fn a_dry_run_is_only_for_kubernetes() {
    Account::new().allotter("serve --dry-run").says(2, "--kubernetes");
}

#[test]
fn the_check_for_kubernetes_refuses_what_the_server_does_in_the_same_words() {
    let (account, _cluster) = account_with_cluster();
    for (text, fault) in [
        ("[resources.fpga]\nkind = 'device'", "counts extended resources whole"),
        ("[resources.'nvidia.com/gpu']\nkind = 'count'", "is built in"),
        ("[server]\ntls = { certificate = 'absent.pem', key = 'absent.key' }", "absent.pem"),
        (
            "[server]\nlisten = '127.0.0.1:1'\n[kubernetes]\nprobe_listen = '127.0.0.1:1'",
            "both have",
        ),
    ] {
        account.write("config.toml", text);
        account.allotter("config check config.toml").success();
        let checked = account.allotter("config check --kubernetes config.toml");
        let served = account.allotter("serve --kubernetes --config config.toml");
        assert_eq!(checked.stderr, served.stderr);
        checked.says(1, fault);
    }
    account.write("config.toml", "[[queue]]\nname = 'ml'");
    let checked = account.allotter("config check --kubernetes config.toml");
    assert_eq!(checked.stderr, "", "each namespace has a queue, so none need be named");
    assert!(checked.success().contains("queues: 2"));
}

#[test]
fn only_a_server_for_kubernetes_is_asked_about_pods() {
    Server::for_manager("").allotter("why team-a/train-0").says(1, "schedules no Kubernetes pods");
}
