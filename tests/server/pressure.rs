//! Real processes in idle capacity: they are measured, evicted when memory runs short, and
//! promoted.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use nix::sys::signal::Signal;
use nix::unistd::{Pid, geteuid};
use serde_json::{Value, json};

use crate::accounts::{GUEST, unprivileged_agent};
use crate::harness::{Account, Running, Server, UNTIL_GO, column, eventually, is_alive};
use crate::with_agents::{OPTIONS, Proxy};

const MIB: i64 = 1 << 20;

/// It lends up to 300Mi and evicts above 360Mi. No load on the machine fills so many CPUs.
const SMALL_NODE: &str = "--data-dir n --resource cpu=10000 --resource memory=400Mi";

/// A sample is taken six times in `stale_after`. An eviction must not wait for the grace.
fn config(stale_after: &str) -> String {
    format!(
        "server.stop_grace = '1h'\n[[partition]]\nname = 'default'
        overcommit = {{ warm_up = '0s', window = '1s', stale_after = '{stale_after}' }}"
    )
}

fn until(file: &str) -> String {
    UNTIL_GO.replace("-e go", &format!("-e {file}"))
}

/// Has so many MiB in a grandchild until `go`. It makes `APP.full` once it does, and
/// prints their size at the end.
fn hold(mib: i64) -> String {
    let drain = format!("dd bs=1 count=1 status=none; echo > $ALLOTTER_APP.full; {UNTIL_GO}; cat");
    format!(
        "dd if=/dev/zero bs={mib}M count=1 iflag=fullblock status=none | {{ {drain}; }} | wc -c"
    )
}

impl Server {
    fn small_agent(&self) -> Running {
        Running::start(&mut self.agent_command(&self.url, "n", SMALL_NODE))
    }

    /// Asks for the whole node, and takes so many MiB once there is a file `grow`.
    fn owner(&self, mib: i64) -> Running {
        let script = format!("echo idle >&2; {}; {}", until("grow"), hold(mib));
        let owner = Running::start(&mut self.script("--name owner --memory 400Mi", &script));
        owner.await_text("stderr", "idle");
        owner
    }

    /// It is deaf to SIGTERM. Returns its main process once it has its memory.
    fn guest(&self, name: &str, asked_mib: i64, mib: i64) -> Pid {
        let script = format!("trap '' TERM; echo $$ > {name}; {}", hold(mib));
        self.submit_guest(name, asked_mib, &script);
        self.await_full(name);
        assert_eq!(self.decision(name, "placed")["opportunistic"], true);
        self.process_in(name)
    }

    fn submit_guest(&self, name: &str, asked_mib: i64, script: &str) {
        let tasks = json!([{"resources": {"memory": format!("{asked_mib}Mi")}, "opportunistic": true,
            "directory": self.path(""), "command": ["sh", "-c", script]}]);
        self.submit(json!({"name": name, "tasks": tasks}));
    }

    #[track_caller]
    fn await_full(&self, app: &str) {
        eventually(app, || self.path(&format!("{app}.full")).exists().then_some(()));
    }

    /// The app's first of this kind.
    #[track_caller]
    fn decision(&self, app: &str, kind: &str) -> Value {
        eventually(&format!("{app} to be {kind}"), || {
            let all = self.get("/v1/decisions");
            let mut all = all["items"].as_array().unwrap().iter();
            all.find(|one| one["app"] == app && one["kind"] == kind).cloned()
        })
    }

    #[track_caller]
    fn await_eviction(&self, app: &str) -> Value {
        let released = self.decision(app, "released");
        assert_eq!(released["eviction"], json!({"why": "pressure", "resource": "memory"}));
        released
    }
}

fn peak_mib(released: &Value) -> i64 {
    released["peak"]["memory"].as_i64().unwrap_or_else(|| panic!("{released}")) / MIB
}

#[test]
fn opportunistic_tasks_are_evicted_when_the_owner_takes_its_memory_and_it_finishes_unharmed() {
    let server = Server::with_config(&config("3s"));
    let node = server.set_local_cpus(10_000);
    server.call(
        &format!("PUT /v1/nodes/{node}/resources"),
        json!({"cpu": 10_000, "memory": "400Mi"}),
    );
    let mut owner = server.owner(330);
    let guests = ["first", "second"].map(|name| (name, server.guest(name, 100, 40)));

    server.write("grow", "");
    for (name, process) in guests {
        assert!((40..100).contains(&peak_mib(&server.await_eviction(name))));
        assert!(!is_alive(process));
    }
    server.await_full("owner");
    server.write("go", "");
    assert_eq!(owner.finish().success(), format!("{}\n", 330 * MIB));
    assert!((330..400).contains(&peak_mib(&server.decision("owner", "released"))));
    guests.iter().for_each(|(name, _)| drop(server.await_app(name, "state", "finished")));
}

#[test]
fn a_restarted_agent_evicts_the_newest_by_itself_while_the_server_is_down() {
    let mut server = Server::for_manager(&config("3s"));
    let mut agent = server.small_agent();
    let _owner = server.owner(240);
    let (old, new) = (server.guest("old", 40, 10), server.guest("new", 140, 120));
    // Another test's server may get this one's port.
    let line = Proxy::to(&server);
    line.cut();
    let mut again = server.agent_command(&line.url, "n", SMALL_NODE);
    agent.signal(Signal::SIGKILL);
    agent.finish();
    server.stop(Signal::SIGKILL);
    agent = Running::start(&mut again);

    server.write("grow", "");
    eventually("the eviction", || (!is_alive(new)).then_some(()));
    agent.signal(Signal::SIGTERM);
    agent.finish();
    server.start_again(OPTIONS);
    let _agent = server.small_agent();
    assert!((120..=140).contains(&peak_mib(&server.await_eviction("new"))));
    assert!(server.allotter("logs new").stderr.contains("its node is short of memory"));
    assert!(is_alive(old));
    server.write("go", "");
    for name in ["owner", "old", "new"] {
        server.await_app(name, "state", "finished");
    }
}

#[test]
fn an_agent_does_not_start_a_task_in_capacity_that_has_gone_since_its_sample() {
    let server = Server::for_manager(&config("18s"));
    let agent = server.small_agent();
    let _owner = server.owner(310);
    server.submit_guest("scout", 200, "true");
    server.await_app("scout", "state", "finished");
    agent.signal(Signal::SIGSTOP);
    server.write("grow", "");
    server.submit_guest("late", 10, "touch started");
    server.decision("late", "placed");
    server.await_full("owner");
    agent.signal(Signal::SIGCONT);
    server.await_eviction("late");
    assert!(!server.path("started").exists());
}

/// Its `oom_score_adj`, and whether it has the lowest CPU weight by its cgroup or its nice value.
fn weights(process: Pid) -> (String, bool) {
    let read = |path: &Path| fs::read_to_string(path).unwrap_or_default().trim().to_owned();
    let of_process = |file| read(Path::new(&format!("/proc/{process}/{file}")));
    let is_lowest = |folder: PathBuf| {
        read(&folder.join("cpu.weight")) == "1" || read(&folder.join("cpu.shares")) == "2"
    };
    let is_nicest = of_process("stat").split(' ').nth(18) == Some("19");
    (of_process("oom_score_adj"), is_nicest || cgroups_of(process).into_iter().any(is_lowest))
}

fn cgroups_of(process: Pid) -> Vec<PathBuf> {
    let folder = |line: &str| {
        format!("/sys/fs/cgroup/{}", line.split_once(':').unwrap().1.replacen(':', "", 1)).into()
    };
    fs::read_to_string(format!("/proc/{process}/cgroup")).unwrap().lines().map(folder).collect()
}

#[test]
fn promotion_restores_the_weights_of_every_process_and_ends_the_risk_of_eviction() {
    let server = Server::for_manager(&config("3s"));
    let mut agent = server.small_agent();
    let mut owner = server.owner(1);
    let script = format!("sleep 60 & echo $! > child; {}", hold(80));
    server.submit_guest("guest", 100, &script);
    let (child, usual) = (server.process_in("child"), weights(Pid::this()));
    assert_eq!(weights(child), ("1000".into(), true));
    let has_cgroups = !agent.text("stderr").contains("will not be held to their requests");

    agent.signal(Signal::SIGKILL);
    agent.finish();
    let _agent = server.small_agent();
    server.allotter("cancel owner").success();
    owner.finish();
    server.decision("guest", "promoted");
    eventually("the usual weights", || {
        let now = weights(child);
        (now.0 == usual.0 && (now.1 == usual.1 || !has_cgroups)).then_some(())
    });

    // Evicting the newer task is not enough to end this shortage.
    let script = format!("{}; {}", until("grow"), hold(290));
    let _second = Running::start(&mut server.script("--name second --memory 300Mi", &script));
    server.decision("second", "placed");
    server.guest("newer", 10, 1);
    server.write("grow", "");
    server.await_eviction("newer");
    server.await_full("second");
    server.write("go", "");
    server.await_app("guest", "state", "finished");
    assert_eq!(server.decision("guest", "released")["cause"], "finished");
}

#[test]
fn a_node_without_privileges_measures_lowers_and_evicts_by_processes() {
    if !geteuid().is_root() {
        // The tests above have shown it.
        return;
    }
    let mut server = Server::for_manager(&config("3s"));
    let _agent = unprivileged_agent(&server, SMALL_NODE.trim_start_matches("--data-dir n"));
    fs::set_permissions(server.path(""), fs::Permissions::from_mode(0o777)).unwrap();
    let token = server.allotter(&format!("token create {GUEST}")).success();
    server.token = token.trim().into();
    let mut command =
        server.script("--name owner --memory 400Mi", &format!("{}; {}", until("grow"), hold(250)));
    let mut owner = Running::start(command.env("ALLOTTER_TOKEN", token));
    server.decision("owner", "placed");
    let (old, new) = (server.guest("old", 10, 1), server.guest("new", 140, 120));
    assert_eq!(weights(old), ("1000".into(), true));

    server.write("grow", "");
    assert!((120..140).contains(&peak_mib(&server.await_eviction("new"))));
    assert!(!is_alive(new));
    owner.signal(Signal::SIGTERM);
    owner.finish();
    server.decision("old", "promoted");
    eventually("the usual score", || (weights(old).0 == weights(Pid::this()).0).then_some(()));
}

/// A version 1 memory cgroup beneath this process's own.
struct Container(PathBuf);

impl Container {
    fn of(mib: i64) -> Option<Self> {
        let is_memory = |folder: &PathBuf| folder.join("memory.limit_in_bytes").exists();
        let own = cgroups_of(Pid::this()).into_iter().find(is_memory)?;
        let folder = own.join(format!("allotter-test-{}", Pid::this()));
        fs::create_dir(&folder).ok()?;
        fs::write(folder.join("memory.limit_in_bytes"), (mib * MIB).to_string()).unwrap();
        fs::write(folder.join("memory.swappiness"), "0").unwrap();
        Some(Self(folder))
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

#[test]
fn a_task_that_the_kernel_kills_for_the_machines_sake_waits_again_and_one_over_its_request_fails() {
    let Some(container) = Container::of(400) else { return };
    let server = Server::for_manager(&config("3s"));
    let mut command = server.program("sh");
    let enter = format!("echo $$ > {}/cgroup.procs; exec \"$0\" \"$@\"", container.0.display());
    let agent = server.agent_command(&server.url, "n", SMALL_NODE);
    command.args(["-c", &enter]).arg(agent.get_program()).args(agent.get_args());
    command.envs(agent.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let agent = Running::start(&mut command);
    let mut owner = server.owner(300);
    let hog = |mib| format!("dd if=/dev/zero bs={mib}M count=1 iflag=fullblock status=none");
    server.submit_guest("greedy", 20, &format!("{} of=/dev/null", hog(40)));
    server.await_app("greedy", "state", "failed");
    let script = format!(
        "mkfifo pipe; exec 3<> pipe; {} >&3 & head -c 1 <&3 > guest.full; wait $!",
        hog(150)
    );
    server.submit_guest("guest", 200, &script);
    eventually("its memory", || {
        fs::read(server.path("guest.full")).ok().filter(|byte| !byte.is_empty())
    });

    agent.signal(Signal::SIGSTOP);
    server.write("grow", "");
    server.await_full("owner");
    let ended = format!("{}/*/ended *", server.path("n/runs").display());
    eventually("the kill", || glob::glob(&ended).unwrap().flatten().next());
    agent.signal(Signal::SIGCONT);
    server.await_eviction("guest");
    assert!(server.allotter("logs guest").stderr.contains("the machine had none left"));
    server.allotter("cancel guest").success();
    server.write("go", "");
    owner.finish().success();
}

#[test]
fn a_peak_counts_a_short_task_and_its_cpu_but_no_page_cache() {
    let server = Server::start();
    let released = |name: &str, script: &str| {
        Running::start(&mut server.script(&format!("--name {name}"), script)).finish().success();
        server.decision(name, "released")
    };
    let spike = released("spike", "dd if=/dev/zero of=/dev/null bs=64M count=8");
    assert!((64..96).contains(&peak_mib(&spike)) && spike["peak"]["cpu"].as_i64() > Some(0));
    // The usual temporary directory may be in memory.
    let disk = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let write = format!("dd if=/dev/zero of='{}/file' bs=1M count=96", disk.path().display());
    assert!(peak_mib(&released("writer", &write)) < 48);
}

#[test]
fn a_node_that_opts_out_says_so_and_may_change_its_mind_when_idle() {
    let mut server = Server::start_in(Account::new(), "--no-overcommit");
    let options = "--data-dir n --no-overcommit";
    let agent = Running::start(&mut server.agent_command(&server.url, "n", options));
    agent.await_text("stderr", "this machine is the node");
    assert_eq!(column(&server.get("/v1/nodes"), "overcommit"), json!([false, false]));
    server.stop(Signal::SIGTERM);
    server.start_again("");
    assert_eq!(column(&server.get("/v1/nodes"), "overcommit"), json!([false, true]));
}
