//! Tokens that expire, that take an account's groups, that `login` keeps, and that tasks get.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::accounts::GUEST;
use crate::harness::{Account, Finished, Running, Server, app, eventually};

#[test]
fn a_token_ends_with_its_lifetime_also_after_a_restart() {
    let mut server = Server::start();
    let lasting = server.holder("ann --lifetime 1-00:00:00").token;
    let brief = server.holder("bob --lifetime 1ms").token;
    for _ in 0..2 {
        assert_eq!(server.holder_of(&lasting).status("GET /v1/apps"), 200);
        server.holder_of(&brief).allotter("apps").says(1, "the token has expired");
        server.stop(Signal::SIGKILL);
        server.start_again("");
    }
    let listed = server.allotter("token list").success();
    assert!(listed.contains("in 23h") && listed.contains("expired"), "{listed}");
    server.allotter("token create cy --lifetime 0s").says(1, "cannot be 0");
}

#[test]
fn a_stream_is_cut_when_its_token_expires() {
    let server = Server::for_manager("");
    let ann = server.holder("ann --lifetime 3s");
    let mut stream = ann.begin("GET /v1/decisions", "Accept: text/event-stream", 200);
    std::io::copy(&mut stream, &mut std::io::sink()).expect("the server closes it");
    assert_eq!(ann.status("GET /v1/apps"), 401);
}

#[test]
fn a_token_can_take_its_groups_from_the_account() {
    let account = Account::new();
    let printed = Running::start(account.program("id").args(["-gn", GUEST])).finish().success();
    let group = printed.trim();
    let server =
        Server::for_manager(&format!("[[queue]]\nname = 'root.a'\nsubmit.groups = ['{group}']"));
    let submission = json!([app("job", "root.a", 1)]);
    server.holder(GUEST).expect(403, "POST /v1/apps", submission.clone());
    let member = server.holder(&format!("{GUEST} --unix-groups --group ml"));
    member.expect(200, "POST /v1/apps", submission);
    assert_eq!(member.expect(200, "GET /v1/caller", Value::Null)["groups"], json!([group, "ml"]));
    server.allotter("token create no-such-account --unix-groups").says(1, "has no account");
}

fn log_in(account: &Account, url: &str, token: &str) -> Finished {
    account.write("typed", &format!("{token}\r\n"));
    let mut command = account.program("sh");
    command.args(["-c", "exec \"$0\" login \"$1\" <typed", env!("CARGO_BIN_EXE_allotter"), url]);
    Running::start(&mut command).finish()
}

#[test]
fn a_login_is_kept_in_a_private_file_and_goes_only_to_its_server() {
    let (server, other, ann) = (Server::for_manager(""), Server::for_manager(""), Account::new());
    let file = ann.path(".config/allotter/logins.json");
    log_in(&ann, &server.url, "not-the-token").says(1, "the token is not valid");
    assert!(!file.exists());

    log_in(&ann, &server.url, &server.holder("ann").token).says(0, "as ann");
    assert_eq!(File::open(&file).unwrap().metadata().unwrap().mode() & 0o777, 0o600);
    ann.write("job.toml", "[[app]]\nname = 'job'\ntasks = [{}]");
    ann.allotter("submit job.toml").success();
    assert_eq!(server.get("/v1/apps/job")["user"], "ann");
    ann.allotter(&format!("apps --server {}", other.url)).says(1, "no token for");

    log_in(&ann, &other.url, &other.holder("ann").token).says(0, "as ann");
    assert!(!ann.allotter("apps").success().contains("job"), "the latest login counts");
    assert!(ann.allotter(&format!("apps --server {}", server.url)).success().contains("job"));
    ann.allotter("logout").says(0, &other.url);
    ann.allotter("logout").says(0, &server.url);
    ann.allotter("apps").says(1, "no server is running");
}

#[test]
fn a_tasks_token_is_its_owners_but_no_admins_and_ends_with_it() {
    let admins = format!("[[queue]]\nname = 'root.default'\nadmin.users = ['{}']", own_user());
    let mut server = Server::with_config(&admins);
    server.holder("ann").expect(200, "POST /v1/apps", json!([{"name": "anns", "open": true}]));
    let script = format!(
        "{0} apps >apps; {0} token list 2>refusal; echo $ALLOTTER_TOKEN >next; mv next token; \
         while [ ! -e go ]; do sleep 0.05; done",
        env!("CARGO_BIN_EXE_allotter")
    );
    server.submit_script("job", 1, &script);
    let token = eventually("the task's token", || fs::read_to_string(server.path("token")).ok());
    let token = token.trim();
    assert!(fs::read_to_string(server.path("apps")).unwrap().contains("job"));
    assert!(fs::read_to_string(server.path("refusal")).unwrap().contains("only an admin"));

    server.stop(Signal::SIGKILL);
    server.start_again("");
    let task = server.holder_of(token);
    let caller = task.expect(200, "GET /v1/caller", Value::Null);
    assert_eq!((&caller["user"], &caller["role"]), (&json!(own_user()), &json!("task")));
    assert_eq!(task.status("DELETE /v1/apps/anns"), 403, "its owner is that queue's admin");
    task.expect(200, "POST /v1/apps", json!([app("child", "root.default", 1)]));
    assert_eq!(task.status("DELETE /v1/apps/child"), 200);
    let (placement, _) = token.rsplit_once('-').unwrap();
    assert_eq!(server.holder_of(&format!("{placement}-AAAA")).status("GET /v1/apps"), 401);

    server.write("go", "");
    server.await_app("job", "state", "finished");
    eventually("the token to end", || (task.status("GET /v1/apps") == 401).then_some(()));
}

fn own_user() -> String {
    nix::unistd::User::from_uid(nix::unistd::geteuid()).unwrap().unwrap().name
}
