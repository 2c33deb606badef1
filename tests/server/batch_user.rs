//! What an unprivileged user does on a cluster of two agents, with nothing but the commands.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use nix::sys::signal::Signal;
use nix::unistd::{User, geteuid};

use crate::harness::{Running, Server, UNTIL_GO, column};
use crate::stdin::ordinary_user;
use crate::with_agents::{OPTIONS, Proxy};

struct Cluster {
    _agents: [Running; 2],
    proxy: Proxy,
    user: User,
    server: Server,
}

impl Cluster {
    fn start() -> Self {
        let server = Server::for_manager("");
        let proxy = Proxy::to(&server);
        let agents = ["a", "b"].map(|node| {
            let options = format!("--data-dir {node} --resource cpu=8");
            let agent = Running::start(&mut server.agent_command(&proxy.url, node, &options));
            agent.await_text("stderr", "this machine is the node");
            agent
        });
        let (name, token) = ordinary_user(&server);
        fs::create_dir(server.path("home")).unwrap();
        fs::set_permissions(server.path("home"), Permissions::from_mode(0o777)).unwrap();
        server.write("home/my.token", &token);
        // The build directory may be closed to others.
        let (built, program) = (env!("CARGO_BIN_EXE_allotter"), server.path("home/allotter"));
        if fs::hard_link(built, &program).is_err() {
            Running::start(server.program("cp").arg(built).arg(&program)).finish().success();
        }
        Self { _agents: agents, proxy, user: User::from_name(&name).unwrap().unwrap(), server }
    }

    /// Runs a script in a shell of the user's, which has ended when this returns its stdout.
    #[track_caller]
    fn shell(&self, script: &str) -> String {
        let home = self.server.path("home");
        let mut command = self.server.program("sh");
        command.args(["-ec", script]).current_dir(&home).env("HOME", &home);
        command
            .env("PATH", format!("{}:/usr/bin:/bin", home.display()))
            .env("SERVER", &self.proxy.url);
        if geteuid().is_root() {
            command.uid(self.user.uid.as_raw()).gid(self.user.gid.as_raw());
        }
        Running::start(&mut command).finish().success()
    }

    fn logged_in() -> Self {
        let cluster = Self::start();
        cluster.shell("allotter login $SERVER <my.token");
        cluster
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.server.path("home").join(file)).unwrap()
    }
}

#[test]
fn the_manuals_walk_through_runs_as_it_stands() {
    let blocks = include_str!("../../docs/batch.md").split("```sh\n").skip(1);
    let script: String = blocks.map(|block| block.split_once("```").unwrap().0).collect();
    let cluster = Cluster::start();
    let said = cluster.shell(&script);
    assert!(said.starts_with("hello\n") && said.contains("\n12 all.txt\n"), "{said}");
    let attempts = column(&cluster.server.get("/v1/apps/sweep/tasks"), "starts");
    assert_eq!(attempts, serde_json::json!([1, 1, 1, 2].repeat(3)));
    cluster.server.await_app("train", "state", "cancelled");
}

#[test]
fn a_sweep_of_200_runs_ten_at_once_and_then_only_its_failures() {
    let cluster = Cluster::logged_in();
    // The first ten wait for each other, so the sweep ends only if ten do run at once.
    let point = "echo \"+ $ALLOTTER_TASK $ALLOTTER_NODE\" >>trace
        while [ $(wc -l <trace) -lt 10 ]; do sleep 0.05; done
        echo - >>trace
        [ -e mended ] || [ $((ALLOTTER_TASK % 37)) != 1 ]";
    cluster.server.write("home/point.sh", point);
    cluster.shell("allotter run -d --name sweep --count 200 --max-running 10 sh point.sh");
    assert_eq!(cluster.shell("allotter wait sweep || echo $?"), "1\n");
    let first = cluster.read("trace");
    let running = first.lines().scan(0, |count, line| {
        *count += if line == "-" { -1 } else { 1 };
        Some(*count)
    });
    assert_eq!((running.max(), first.lines().count()), (Some(10), 400));
    assert!(first.contains(" a\n") && first.contains(" b\n"));

    cluster.shell("touch mended; allotter rerun sweep --failed; allotter wait sweep");
    let trace = cluster.read("trace");
    let again = trace[first.len()..].lines().filter_map(|line| line.split(' ').nth(1));
    let mut again: Vec<u32> = again.map(|task| task.parse().unwrap()).collect();
    again.sort_unstable();
    assert_eq!(again, [1, 38, 75, 112, 149, 186]);
}

#[test]
fn a_pipeline_outlives_its_shell_and_a_crash_of_the_server() {
    let mut cluster = Cluster::logged_in();
    cluster.shell(&format!(
        "allotter run -d --name prep sh -c '{UNTIL_GO}; echo prep >>order'
         allotter run -d --name train --after prep sh -c 'echo train $(id -un) >>order'
         allotter run -d --name rescue --after train:failure sh -c 'echo rescue >>order'
         allotter run -d --name report --after train sh -c 'echo report >>order'"
    ));
    cluster.server.await_app("prep", "state", "running");
    cluster.server.stop(Signal::SIGKILL);
    cluster.proxy.cut();
    cluster.server.write("home/go", "");
    cluster.server.start_again(OPTIONS);
    cluster.proxy.mend(&cluster.server);

    cluster.shell("allotter wait prep train report");
    assert_eq!(cluster.read("order"), format!("prep\ntrain {}\nreport\n", cluster.user.name));
    cluster.server.await_app("rescue", "state", "cancelled");
}
