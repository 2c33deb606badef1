//! HTTPS, on loopback.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair};

use crate::harness::{Account, Finished, Running, Server};

const CONFIG: &str = "server.tls = { certificate = 'server.pem', key = 'server.key' }";

fn authority() -> CertificateParams {
    let mut params = CertificateParams::new(["127.0.0.1".into()]).unwrap();
    params.distinguished_name.push(rcgen::DnType::CommonName, "authority");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

/// Writes the server's files for `host`, and a new authority that signed them to the file `issuer`.
fn issue(account: &Account, host: &str, issuer: &str) {
    let [issuers_key, key] = [(); 2].map(|()| KeyPair::generate().unwrap());
    account.write(issuer, &authority().self_signed(&issuers_key).unwrap().pem());
    let params = CertificateParams::new([host.into()]).unwrap();
    let certificate = params.signed_by(&key, &Issuer::new(authority(), issuers_key)).unwrap();
    account.write("server.pem", &certificate.pem());
    account.write("server.key", &key.serialize_pem());
}

fn start(host: &str) -> Server {
    let account = Account::new();
    account.write("config.toml", CONFIG);
    issue(&account, host, "ca.pem");
    Server::start_in(account, "--config config.toml --no-local-node")
}

/// As a client elsewhere would, on a system that trusts the file `roots`.
fn list_queues(server: &Server, roots: &str, options: &str) -> Finished {
    let mut command = server.command(&format!("queues {options}"));
    command.env("ALLOTTER_SERVER", &server.url).env("ALLOTTER_TOKEN", &server.token);
    Running::start(command.env("SSL_CERT_FILE", roots)).finish()
}

#[test]
fn a_client_trusts_the_systems_roots_or_else_its_file() {
    let server = start("127.0.0.1");
    assert!(server.url.starts_with("https://"));
    issue(&server, "127.0.0.1", "other.pem");
    assert!(list_queues(&server, "ca.pem", "").success().contains("root.default"));
    list_queues(&server, "other.pem", "").says(1, "ALLOTTER_CA_FILE");
    list_queues(&server, "other.pem", "--ca-file ca.pem").success();
    list_queues(&server, "ca.pem", "--ca-file other.pem").says(1, "invalid peer certificate");
    list_queues(&server, "ca.pem", "--ca-file config.toml").says(1, "holds no certificate");
    let plain = format!("--server {}", server.url.replace("https", "http"));
    assert_eq!(list_queues(&server, "ca.pem", &plain).code, Some(1));
}

#[test]
fn a_certificate_for_another_name_is_refused_but_a_local_client_needs_none() {
    let server = start("scheduler.test");
    list_queues(&server, "ca.pem", "").says(1, "subjectAltName");
    assert!(server.allotter("queues").success().contains("root.default"));
}

#[test]
fn a_reload_takes_a_renewed_certificate_and_keeps_the_old_in_place_of_a_bad_one() {
    let server = start("127.0.0.1");
    issue(&server, "127.0.0.1", "new.pem");
    server.allotter("config reload").success();
    list_queues(&server, "new.pem", "").success();

    server.write("server.key", &KeyPair::generate().unwrap().serialize_pem());
    server.allotter("config reload").says(1, "is not the key of the certificate");
    server.write("config.toml", "");
    server.allotter("config reload").says(1, "takes a restart");
    list_queues(&server, "new.pem", "").success();
}

#[test]
fn a_self_signed_certificate_serves_unless_it_is_an_authoritys() {
    let (server, key) = (start("127.0.0.1"), KeyPair::generate().unwrap());
    let try_with = |is_ca| {
        let mut params = authority();
        params.is_ca = is_ca;
        // As some editors save it.
        let pem = params.self_signed(&key).unwrap().pem().replace('\n', "\r\n");
        server.write("server.pem", &format!("\u{feff}{pem}"));
        server.write("server.key", &key.serialize_pem());
        server.allotter("config reload").success();
        let other = rcgen::generate_simple_self_signed(["other".to_owned()]).unwrap().cert.pem();
        server.write("joined.pem", &format!("\u{feff}{other}\u{feff}{pem}"));
        list_queues(&server, "ca.pem", "--ca-file joined.pem")
    };
    try_with(IsCa::ExplicitNoCa).success();
    try_with(authority().is_ca).says(1, "CA:FALSE");
}

#[test]
fn a_file_that_is_missing_or_of_the_wrong_kind_stops_the_start() {
    let account = Account::new();
    account.write("config.toml", CONFIG);
    let serve = || account.allotter("serve --config config.toml --listen 127.0.0.1:0");
    serve().says(1, "No such file");
    issue(&account, "127.0.0.1", "ca.pem");
    fs::copy(account.path("ca.pem"), account.path("server.key")).unwrap();
    serve().says(1, "holds no unencrypted private key");
    account.write("server.pem", "-----BEGIN CERTIFICATE-----\n");
    serve().says(1, "holds a damaged certificate");
}

#[test]
fn an_address_beyond_loopback_needs_tls_or_a_proxy() {
    let account = Account::new();
    // Checking a file opens no socket.
    let check = |keys: &str| {
        account.write("config.toml", &format!("server.listen = '192.0.2.1:9080'\n{keys}"));
        account.allotter("config check config.toml")
    };
    check("").says(1, "beyond loopback");
    check(CONFIG).success();
    check("server.behind_tls_proxy = true").success();
}
