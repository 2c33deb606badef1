//! A task never has more rights than its submitter. What needs root is checked only by root.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use nix::unistd::{User, geteuid};

use crate::harness::{Account, Finished, Running, Server};

/// Every Linux has these.
pub const GUEST: &str = "nobody";
const OTHER: &str = "daemon";

fn run_as(server: &Server, user: &str, directory: &str, script: &str) -> Finished {
    fs::set_permissions(server.path(""), Permissions::from_mode(0o755)).unwrap();
    let token = server.allotter(&format!("token create {user}")).success();
    let mut command = server.script("", script);
    Running::start(command.current_dir(server.path(directory)).env("ALLOTTER_TOKEN", token))
        .finish()
}

/// The node `n`, under the account [`GUEST`]. Only root can start it.
pub fn unprivileged_agent(server: &Server, options: &str) -> Running {
    let guest = User::from_name(GUEST).unwrap().unwrap();
    // The build directory may be closed to others.
    let (built, program) = (env!("CARGO_BIN_EXE_allotter"), server.path("allotter"));
    if fs::hard_link(built, &program).is_err() {
        Running::start(server.program("cp").arg(built).arg(&program)).finish().success();
    }
    fs::set_permissions(server.path(""), Permissions::from_mode(0o755)).unwrap();
    fs::create_dir(server.path("n")).unwrap();
    std::os::unix::fs::chown(server.path("n"), Some(guest.uid.as_raw()), None).unwrap();
    let mut command = server.program(program.to_str().unwrap());
    command.args(["agent", "--name", "n", "--data-dir", "n", "--server", &server.url]);
    command.env("ALLOTTER_TOKEN", server.allotter("token create --agent n").success());
    command.args(options.split_whitespace());
    Running::start(command.uid(guest.uid.as_raw()).gid(guest.gid.as_raw()))
}

#[test]
fn a_root_node_runs_a_task_under_its_submitters_account() {
    let server = Server::start();
    let said = run_as(&server, GUEST, "", "id -u; id -G; echo $HOME $USER > /dev/stdout");
    if !geteuid().is_root() {
        return said.says(126, "this node runs only the tasks of");
    }
    let guest = User::from_name(GUEST).unwrap().unwrap();
    let groups = Running::start(server.program("id").args(["-G", GUEST])).finish().success();
    assert_eq!(said.success(), format!("{}\n{groups}{} {GUEST}\n", guest.uid, guest.dir.display()));

    let data = Server::DATA_DIR;
    let reach = format!(
        "cat {data}/admin.token || ls {data}/node/runs || ls /proc/$PPID/cwd/ || kill -0 $PPID"
    );
    assert_eq!(run_as(&server, GUEST, "", &reach).code, Some(1));
    run_as(&server, GUEST, data, "true").says(126, "cannot enter the directory");
    run_as(&server, "no-such-account", "", "true").says(126, "has no account on this node");
}

#[test]
fn an_unprivileged_agent_runs_only_its_owners_tasks() {
    if !geteuid().is_root() {
        // The test above has shown it.
        return;
    }
    let server = Server::for_manager("");
    let agent = unprivileged_agent(&server, "");

    assert_eq!(run_as(&server, GUEST, "", "id -un").success(), format!("{GUEST}\n"));
    run_as(&server, OTHER, "", "true").says(126, "this node runs only the tasks of \"nobody\"");
    server.allotter("run true").says(126, "and not those of \"root\"");
    agent.await_text("stderr", "tasks will not be held to their requests");
}

#[test]
fn a_directory_that_others_have_files_in_is_refused_and_stays_open_to_them() {
    if !geteuid().is_root() {
        return;
    }
    let (account, guest) = (Account::new(), User::from_name(GUEST).unwrap().unwrap());
    let (shared, theirs) = (account.path("shared"), account.path("shared/theirs"));
    fs::create_dir_all(&theirs).unwrap();
    fs::set_permissions(&shared, Permissions::from_mode(0o755)).unwrap();
    std::os::unix::fs::chown(theirs, Some(guest.uid.as_raw()), None).unwrap();
    account.allotter("serve --listen 127.0.0.1:0 --data-dir shared").says(1, "\"theirs\" in it");
    assert_eq!(shared.metadata().unwrap().permissions().mode() & 0o777, 0o755);
    assert_eq!(shared.read_dir().unwrap().count(), 1);
}
