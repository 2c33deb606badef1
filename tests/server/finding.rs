//! Which server a client calls when options and variables disagree, and with whose token.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::harness::{Account, Finished, Running, Server, app};
use crate::serving::SilentPort;

fn with_variables(account: &Account, variables: &[(&str, &str)], words: &str) -> Finished {
    Running::start(account.command(words).envs(variables.iter().copied())).finish()
}

#[test]
fn a_data_directory_on_the_command_line_beats_the_variables_of_another_server() {
    let (server, other) = (Server::for_manager(""), SilentPort::new());
    server.submit(app("here", "default", 1));
    let variables = [
        ("ALLOTTER_SERVER", &*other.url()),
        ("ALLOTTER_TOKEN", "the-others-token"),
        ("ALLOTTER_CA_FILE", "missing.pem"),
    ];
    for command in ["apps", "why here", "token list", "backup copy", "cancel here"] {
        let words = format!("{command} --data-dir {}", Server::DATA_DIR);
        with_variables(&server, &variables, &words).success();
    }
    assert_eq!(server.get("/v1/apps/here")["state"], "cancelled");
    with_variables(&server, &variables, "apps --data-dir none").says(1, "no server is running in");
    other.heard_nothing();
}

#[test]
fn the_token_of_the_variables_server_goes_to_no_other() {
    let (server, other) = (Server::for_manager(""), SilentPort::new());
    for (name, value) in
        [("ALLOTTER_SERVER", &*server.url), ("ALLOTTER_DATA_DIR", Server::DATA_DIR)]
    {
        let variables = [(name, value), ("ALLOTTER_TOKEN", &server.token)];
        for words in ["apps --server URL", "--server URL apps"] {
            let run = with_variables(&server, &variables, &words.replace("URL", &other.url()));
            run.says(1, &format!("ALLOTTER_TOKEN is for the server that {name} names"));
        }
    }
    let variables = [("ALLOTTER_SERVER", &*server.url), ("ALLOTTER_TOKEN", &server.token)];
    let agent = format!("agent --data-dir node --server {}", other.url());
    with_variables(&server, &variables, &agent).says(1, "ALLOTTER_TOKEN is for the server");
    other.heard_nothing();
}

#[test]
fn the_token_still_counts_where_the_option_names_the_same_server() {
    let server = Server::for_manager("");
    let token = server.allotter("token create ann").success();
    let by_name = server.url.replace("127.0.0.1", "localhost");
    for named in
        [("ALLOTTER_SERVER", &*by_name), ("ALLOTTER_DATA_DIR", Server::DATA_DIR), ("X", "")]
    {
        for option in
            [format!("--server {}/", server.url), format!("--data-dir {}", Server::DATA_DIR)]
        {
            let variables = [named, ("ALLOTTER_TOKEN", &token)];
            // The token on disk, an admin's, would be let in.
            with_variables(&server, &variables, &format!("token list {option}")).says(1, "admin");
        }
    }
}

#[test]
fn a_server_on_the_command_line_beats_the_variables_data_directory() {
    let server = Server::for_manager("");
    let words = format!("apps --server {}", server.url);
    with_variables(&server, &[("ALLOTTER_DATA_DIR", "elsewhere")], &words).success();
}

#[test]
fn an_agents_own_data_directory_does_not_displace_the_variables_server() {
    let (server, machine) = (Server::for_manager(""), Account::new());
    let mut command = machine.command("agent --name n --data-dir node");
    command.env("ALLOTTER_TOKEN", server.allotter("token create --agent n").success());
    let agent = Running::start(command.env("ALLOTTER_SERVER", &server.url));
    agent.await_text("stderr", "this machine is the node");
    server.await_agent("n", "connected");
}

#[test]
fn what_cannot_be_read_is_not_taken_for_a_stopped_server() {
    let account = Account::new();
    account.write("file", "");
    symlink("loop", account.path("loop")).unwrap();
    fs::create_dir_all(account.path("odd/server.url")).unwrap();
    let mut cases =
        vec![("file", "Not a directory"), ("loop", "symbolic links"), ("odd", "Is a directory")];
    fs::create_dir(account.path("closed")).unwrap();
    // Root reads any directory.
    if !nix::unistd::geteuid().is_root() {
        fs::set_permissions(account.path("closed"), Permissions::from_mode(0o600)).unwrap();
        cases.push(("closed", "Permission denied"));
    }
    for (folder, cause) in cases {
        for more in ["", "--server 127.0.0.1:1"] {
            let run = account.allotter(&format!("apps --data-dir {folder} {more}"));
            run.says(1, &format!("cannot read the data directory {folder}"));
            run.says(1, cause);
        }
    }
    fs::create_dir_all(account.path(Server::DATA_DIR)).unwrap();
    account.write(&format!("{}/servers", Server::DATA_DIR), "");
    account.allotter("apps").says(1, "Not a directory");
}

#[test]
fn a_stale_link_that_cannot_be_read_hides_no_running_server() {
    let account = Account::new();
    let server = account.serve("--data-dir first");
    account.write("file", "");
    let link = account.path(&format!("{}/servers/stale", Server::DATA_DIR));
    symlink(account.path("file"), link).unwrap();
    account.allotter("apps").success();
    drop(server);
    account.allotter("apps").says(1, "Not a directory");
}
