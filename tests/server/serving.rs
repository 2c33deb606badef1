//! Starting a server, finding it, and keeping its token safe.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;

use crate::harness::{Account, Running, Server, eventually};

/// A port that must hear nothing.
pub struct SilentPort(TcpListener);

impl SilentPort {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.0.local_addr().unwrap())
    }

    #[track_caller]
    pub fn heard_nothing(&self) {
        assert_eq!(self.0.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

#[test]
fn the_token_is_private_kept_across_restarts_and_never_logged() {
    let mut server = Server::start();
    let data = server.path(Server::DATA_DIR);
    let mode = |name| data.join(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(""), mode("admin.token")), (0o700, 0o600));
    server.allotter("run true").success();

    server.process.signal(Signal::SIGINT);
    let stopped = server.process.finish();
    assert!(!stopped.stderr.contains(&server.token));
    assert_eq!(stopped.success(), "");

    let _again = server.serve("");
    assert_eq!(fs::read_to_string(data.join("admin.token")).unwrap().trim(), server.token);
    assert_eq!(server.allotter("run echo fresh").success(), "fresh\n");
}

#[test]
fn a_token_file_that_is_empty_or_readable_by_others_is_refused() {
    let account = Account::new();
    fs::create_dir(account.path("data")).unwrap();
    for (text, mode, words) in
        [("\n", 0o600, "does not hold a token"), ("0123456789abcdef", 0o644, "not 0600")]
    {
        account.write("data/admin.token", text);
        fs::set_permissions(account.path("data/admin.token"), Permissions::from_mode(mode))
            .unwrap();
        account.allotter("serve --listen 127.0.0.1:0 --data-dir data").says(1, words);
    }
}

#[test]
fn every_described_call_but_the_health_check_needs_the_token() {
    let server = Server::start();
    let description = server.get("/openapi.json");
    let almost = format!("Bearer {}", &server.token[1..]);
    let paths = description["paths"].as_object().unwrap();
    assert!(paths.contains_key("/v1/apps/{name}"));
    for (path, methods) in paths {
        for method in methods.as_object().unwrap().keys() {
            let call = format!("{} {}", method.to_uppercase(), path.replace("{name}", "x"));
            for headers in
                [&[][..], &[("Authorization", "Bearer ")], &[("Authorization", almost.as_str())]]
            {
                let expected = if path == "/healthz" { 200 } else { 401 };
                assert_eq!(server.send(&call, headers, b"").status(), expected, "{call}");
            }
        }
    }
    let refusal = server.send("GET /v1/apps", &[], b"");
    assert_eq!(refusal.headers()["content-type"], "application/problem+json");
    assert_eq!(refusal.headers()["www-authenticate"], "Bearer");
}

#[test]
fn every_schema_that_the_description_refers_to_is_in_it() {
    let description = Server::for_manager("").get("/openapi.json");
    let text = description.to_string();
    let references: Vec<_> = text.split("\"$ref\":\"#").skip(1).collect();
    assert!(!references.is_empty());
    for (pointer, _) in references.iter().map(|rest| rest.split_once('"').unwrap()) {
        assert!(description.pointer(pointer).is_some(), "{pointer}");
    }
}

#[test]
fn a_second_server_on_the_directory_is_refused_and_the_first_goes_on() {
    let server = Server::start();
    server.allotter("run --name first echo kept").success();
    server.allotter("serve --listen 127.0.0.1:0").says(1, "another server is already using it");
    assert_eq!(server.allotter("logs first").success(), "kept\n");
}

#[test]
fn an_address_beyond_loopback_or_in_use_is_refused() {
    let account = Account::new();
    // Reserved for documentation, so it could not be bound even if the check were missing.
    // With a file for its data directory, it could not get as far as a socket even without the guard.
    account.write("file", "");
    account.allotter("serve --data-dir file --listen 192.0.2.1:0").says(1, "beyond loopback");
    let taken = SilentPort::new();
    account
        .allotter(&format!("serve --listen {}", taken.0.local_addr().unwrap()))
        .says(1, "--listen");
}

#[test]
fn clients_find_a_server_in_any_directory_and_are_asked_to_choose_among_several() {
    let account = Account::new();
    account.allotter("apps").says(1, "start one with `allotter serve`");
    let (_first, url) = account.serve("--data-dir first");
    account.allotter("run --name mine true").success();

    let _second = account.serve("--data-dir second");
    account.allotter("apps").says(1, "several servers");
    for choice in
        [format!("--server {url}/"), format!("--server {}", url.replace("127.0.0.1", "localhost"))]
    {
        assert!(account.allotter(&format!("apps {choice}")).success().contains("mine"));
    }
    assert!(!account.allotter("apps --data-dir second").success().contains("mine"));
}

#[test]
fn another_account_needs_the_url_and_the_token() {
    let (server, stranger) = (Server::start(), Account::new());
    let with = |token: &str| {
        let mut command = stranger.command("nodes");
        Running::start(command.env("ALLOTTER_SERVER", &server.url).env("ALLOTTER_TOKEN", token))
            .finish()
    };
    with("").says(1, "set ALLOTTER_TOKEN");
    with("wrong").says(1, "the token is not valid");
    with(&format!("{}\r\n", server.token)).success();
}

#[test]
fn the_token_on_disk_goes_to_no_other_server_and_through_no_proxy() {
    let (server, bystander) = (Server::start(), SilentPort::new());
    server.allotter(&format!("apps --server {}", bystander.url())).says(1, "no token for");
    let proxies = ["http_proxy", "HTTP_PROXY", "ALL_PROXY"].map(|name| (name, bystander.url()));
    Running::start(server.command("apps").envs(proxies)).finish().success();
    bystander.heard_nothing();
}

#[test]
fn the_address_that_a_killed_server_left_behind_is_not_called() {
    let (mut server, next_owner) = (Server::start(), SilentPort::new());
    server.process.signal(Signal::SIGKILL);
    server.process.finish();
    server.write(&format!("{}/server.url", Server::DATA_DIR), &next_owner.url());
    server.allotter("apps").says(1, "no server is running");
    next_owner.heard_nothing();
}

#[test]
fn a_redirect_is_not_followed() {
    let (account, redirector, bystander) = (Account::new(), SilentPort::new(), SilentPort::new());
    let mut command = account.command(&format!("apps --server {}", redirector.url()));
    let mut client = Running::start(command.env("ALLOTTER_TOKEN", "secret"));
    let (mut socket, _) = eventually("the call", || redirector.0.accept().ok());
    socket.set_nonblocking(false).unwrap();
    BufReader::new(&socket).lines().find(|line| line.as_ref().unwrap().is_empty());
    write!(
        socket,
        "HTTP/1.1 302 Found\r\nLocation: {}\r\nContent-Length: 0\r\n\r\n",
        bystander.url()
    )
    .unwrap();
    client.finish().says(1, "302");
    bystander.heard_nothing();
}

#[test]
fn a_probe_may_ask_for_health_by_head() {
    assert_eq!(Server::for_manager("").send("HEAD /healthz", &[], b"").status(), 200);
}
