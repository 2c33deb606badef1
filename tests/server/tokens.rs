//! Creating, keeping and revoking tokens.

use std::fs;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::{Account, Server, app, column, with};

#[test]
fn tokens_are_kept_as_hashes_and_outlast_a_crash_as_do_revocations() {
    let mut server = Server::for_manager("");
    let [ann, bob] = ["ann --group a --group b", "bob"].map(|words| server.holder(words).token);
    assert!(ann.len() == 64 && ann.bytes().all(|byte| byte.is_ascii_hexdigit()), "{ann}");
    server.allotter("token revoke bob").says(0, "of the user bob");
    server.process.signal(Signal::SIGKILL);
    let log = server.process.finish().stderr;

    let file = server.path(Server::DATA_DIR).join("tokens.json");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    (server.process, server.url) = server.serve("--no-local-node");
    assert_eq!(
        [&ann, &bob].map(|token| server.holder_of(token).status("GET /v1/apps")),
        [200, 401]
    );
    let listed = server.get("/v1/tokens");
    let id = listed["items"][0]["id"].as_str().unwrap();
    assert!(server.row("token list", id).starts_with(&format!("{id} user ann a, b ")));
    let kept = fs::read_to_string(file).unwrap();
    assert!([&log, &kept, &listed.to_string()].iter().all(|text| !text.contains(&ann)));

    let hash = serde_json::from_str::<Value>(&kept).unwrap()["tokens"][0]["sha256"].take();
    assert_eq!(server.holder_of(hash.as_str().unwrap()).status("GET /v1/apps"), 401);
}

#[test]
fn tokens_are_listed_in_pages_and_revoked_one_by_one() {
    let server = Server::for_manager("");
    let create = |_| server.call("POST /v1/tokens", json!({"user": "ann"}));
    let mut tokens: Vec<_> = (0..3).map(create).collect();
    tokens.sort_by_key(|token| token["id"].to_string());
    let first = server.get("/v1/tokens?limit=2");
    let rest = server.get(&format!("/v1/tokens?cursor={}", first["next"].as_str().unwrap()));
    assert_eq!(column(&first, "id"), json!([tokens[0]["id"], tokens[1]["id"]]));
    assert_eq!(column(&rest, "id"), json!([tokens[2]["id"]]));

    let revoke = format!("token revoke {}", tokens[1]["id"].as_str().unwrap());
    server.allotter(&revoke).success();
    server.allotter(&revoke).says(1, "no token has");
    let status =
        |one: &Value| server.holder_of(one["token"].as_str().unwrap()).status("GET /v1/apps");
    assert_eq!(tokens.iter().map(status).collect::<Vec<_>>(), [200, 401, 200]);
}

#[test]
fn a_revocation_breaks_off_open_streams() {
    let server = Server::for_manager("");
    let ann = server.holder("ann");
    ann.expect(200, "POST /v1/apps", json!([{"name": "a", "tasks": [{"command": ["true"]}]}]));
    let streams = ["GET /v1/decisions", "GET /v1/apps/a/logs?follow=true"]
        .map(|call| ann.begin(call, "Accept: text/event-stream", 200));
    server.allotter("token revoke ann").success();
    server.add_cpus(1);
    server.submit(app("later", "default", 1));
    for mut stream in streams {
        let mut text = String::new();
        if let Err(error) = stream.read_to_string(&mut text) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        }
        assert!(!text.contains("later") && !text.ends_with("\r\n0\r\n\r\n"), "{text}");
    }
}

#[test]
fn an_admin_that_revokes_its_own_token_is_answered() {
    let server = Server::for_manager("");
    let admin = server.holder("olga --admin");
    admin.allotter("token revoke olga").success();
    admin.allotter("apps").says(1, "the token is not valid");
}

#[test]
fn only_an_admins_token_may_stand_for_an_account_that_can_read_the_admin_token() {
    let server = Server::for_manager("");
    let own = server.submit(app("a", "default", 1))["user"].take();
    let own_id = nix::unistd::geteuid().to_string();
    for user in ["root", "0", "00", own.as_str().unwrap(), &own_id] {
        server.allotter(&format!("token create {user}")).says(1, "could read the admin token");
        server.allotter(&format!("token create {user} --admin")).success();
    }
}

#[test]
fn a_token_is_for_one_well_named_user_or_agent() {
    let server = Server::for_manager("");
    for holder in [
        json!({}),
        json!({"user": "ann", "agent": "n"}),
        json!({"agent": "n", "admin": true}),
        json!({"user": "*"}),
        json!({"user": "../ann"}),
        json!({"user": "ann", "groups": ["\u{1b}[2J"]}),
        json!({"agent": "a/b"}),
    ] {
        server.refused("POST /v1/tokens", &holder.to_string(), 422);
    }
    assert_eq!(server.get("/v1/tokens")["items"], json!([]));
}

#[test]
fn identity_comes_from_the_token_alone() {
    let server =
        Server::for_manager("[[queue]]\nname = 'root.staff'\nsubmit = { groups = ['staff'] }");
    let (ann, bob) = (server.holder("ann --group staff"), server.holder("bob"));
    for claim in [json!({"user": "ann"}), json!({"groups": ["staff"]})] {
        bob.expect(422, "POST /v1/apps", json!([with(app("a", "staff", 1), claim)]));
    }
    bob.expect(403, "POST /v1/apps", json!([app("a", "staff", 1)]));
    server.write("work.toml", "app = [{ name = 'a', queue = 'staff', tasks = [{}] }]");
    ann.allotter("submit work.toml").success();
    assert_eq!(server.get("/v1/apps/a")["user"], "ann");
    bob.allotter("cancel a").says(1, "`a` belongs to `ann`");
}

#[test]
fn a_file_of_tokens_that_cannot_be_understood_is_refused_and_left_alone() {
    let account = Account::new();
    fs::create_dir(account.path("data")).unwrap();
    for (text, words) in
        [("", "damaged"), (r#"{"version": 2, "tokens": {}}"#, "it has format version 2")]
    {
        account.write("data/tokens.json", text);
        account.allotter("serve --listen 127.0.0.1:0 --data-dir data").says(1, words);
        assert_eq!(fs::read_to_string(account.path("data/tokens.json")).unwrap(), text);
    }
}

#[test]
fn a_token_that_cannot_be_written_is_not_given_out() {
    let server = Server::for_manager("");
    fs::create_dir(server.path(Server::DATA_DIR).join("tokens.json")).unwrap();
    server.refused("POST /v1/tokens", r#"{"user": "ann"}"#, 507);
    assert_eq!(server.get("/v1/tokens")["items"], json!([]));
}
