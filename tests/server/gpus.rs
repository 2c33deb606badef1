//! Which GPUs a node offers and a task gets, with a script in place of `nvidia-smi`.

use std::fs;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::{Account, Running, Server, UNTIL_GO, eventually};

/// It answers from the files `listing` and `modes`, and waits while there is a file `hang`.
const NVIDIA_SMI: &str = r#"#!/bin/sh
while [ -e hang ]; do sleep 0.05; done
if [ ! -s listing ]; then
    echo "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
    exit 9
fi
case $1 in
    -L) cat listing ;;
    --query-gpu=index) sed -n 's/^GPU \([0-9]*\):.*/\1/p' listing ;;
    --query-gpu=uuid,mig.mode.current) cat modes ;;
    *) exit 2 ;;
esac
"#;

impl Account {
    /// Each letter is a card, whose UUID is `GPU-` and that letter.
    fn plug_in(&self, cards: &str) {
        let line = |(index, card)| format!("GPU {index}: NVIDIA A30 (UUID: GPU-{card})\n");
        self.write("draft", &cards.chars().enumerate().map(line).collect::<String>());
        fs::rename(self.path("draft"), self.path("listing")).unwrap();
    }

    fn start_with_gpus(&self, command: &mut Command, allowed: Option<&str>) -> Running {
        self.write("nvidia-smi", NVIDIA_SMI);
        // A file that this process has written may still be open in a child that it is starting.
        let install = ["-D", "nvidia-smi", "bin/nvidia-smi"];
        Running::start(self.program("install").args(install)).finish().success();
        let path = format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap());
        command.env("PATH", path).envs(allowed.map(|list| ("CUDA_VISIBLE_DEVICES", list)));
        let process = Running::start(command);
        process.await_text("stderr", "this machine is the node");
        process
    }

    /// Returns when it has printed its GPUs. It runs until there is a file `go`.
    fn hold(&self, amount: &str) -> (Running, String) {
        let script = format!("echo $CUDA_VISIBLE_DEVICES.; {UNTIL_GO}");
        let run = Running::start(&mut self.script(&format!("--cpu 10m --gpu {amount}"), &script));
        run.await_text("stdout", ".");
        let gpus = run.text("stdout").trim().trim_end_matches('.').to_owned();
        (run, gpus)
    }

    #[track_caller]
    fn await_gpus(&self, count: u64) {
        eventually(&format!("{count} GPUs"), || {
            let nodes: Value = serde_json::from_str(&self.allotter("nodes -o json").stdout).ok()?;
            let offered = &nodes.get("items").unwrap_or(&nodes).get(0)?["resources"]["gpu"];
            (offered.as_u64().unwrap_or(0) == count * 1000).then_some(())
        });
    }
}

impl Server {
    fn gpu_agent(&self, allowed: Option<&str>) -> Running {
        self.start_with_gpus(&mut self.agent_command(&self.url, "n", "--data-dir n"), allowed)
    }
}

fn stop(mut agent: Running) {
    agent.signal(Signal::SIGTERM);
    agent.finish().success();
}

#[test]
fn gpus_are_detected_and_a_task_sees_only_its_own() {
    for (allowed, count, first, second) in [
        (None, 4, "GPU-a", "GPU-b,GPU-c 1,2"),
        (Some("3,GPU-a,2,9"), 3, "GPU-d", "GPU-a,GPU-c 0,2"),
    ] {
        let server = Server::for_manager("");
        server.plug_in("abcd");
        let _agent = server.gpu_agent(allowed);
        let seen = |options| {
            let script = "echo ${CUDA_VISIBLE_DEVICES-unset} $ALLOTTER_GPU_INDICES";
            let mut command = server.script(options, script);
            Running::start(command.env("CUDA_VISIBLE_DEVICES", "0,1,2")).finish().success()
        };
        server.await_gpus(count);
        assert_eq!(seen(""), "\n");
        let (_half, gpus) = server.hold("0.5");
        assert_eq!(gpus, first);
        assert_eq!(seen("--gpu 2").trim(), second);
    }
}

#[test]
fn a_restart_with_another_list_gives_no_two_tasks_one_gpu() {
    let server = Server::for_manager("");
    server.plug_in("abc");
    let agent = server.gpu_agent(Some("1,2"));
    let (_first, first) = server.hold("1");
    stop(agent);
    let _agent = server.gpu_agent(Some("0,1"));
    let (_second, second) = server.hold("1");
    assert_ne!(first, second);
    assert_eq!([first, second], ["GPU-b", "GPU-a"]);
}

#[test]
fn a_card_that_vanishes_leaves_the_others_with_their_tasks() {
    let server = Server::for_manager("");
    server.plug_in("abc");
    let agent = server.gpu_agent(None);
    let (mut on_two, _) = server.hold("2");
    let (_on_last, last) = server.hold("0.5");
    on_two.signal(Signal::SIGINT);
    on_two.finish();
    stop(agent);
    server.plug_in("bc");
    let _agent = server.gpu_agent(None);
    // The server has half of the third number booked, so the card stays out until that task ends.
    server.await_gpus(1);
    let (_next, next) = server.hold("0.5");
    assert_eq!([last, next], ["GPU-c", "GPU-b"]);
    server.write("go", "");
    server.await_gpus(2);
}

#[test]
fn a_task_that_was_given_an_index_keeps_its_card_when_the_cards_are_renumbered() {
    let server = Server::for_manager("");
    let mut command = server.agent_command(&server.url, "n", "--data-dir n --resource gpu=2");
    let agent = server.start_with_gpus(&mut command, Some("1,2"));
    let (_first, first) = server.hold("1");
    assert_eq!(first, "1");
    stop(agent);
    server.plug_in("abc");
    stop(server.gpu_agent(None));
    server.plug_in("bc");
    let _agent = server.gpu_agent(None);
    assert_eq!(server.hold("1").1, "GPU-c");
}

#[test]
fn mig_devices_count_in_place_of_their_card() {
    let server = Server::for_manager("");
    server.write(
        "listing",
        "GPU 0: NVIDIA A30 (UUID: GPU-a)\n  \
        MIG 2g.12gb     Device  0: (UUID: MIG-a0)\n  \
        MIG 1g.6gb      Device  1: (UUID: MIG-a1)\n  \
        MIG 1g.6gb      Device  2: (UUID: MIG-a2)\n\
        GPU 1: NVIDIA A30 (UUID: GPU-b)\n\
        GPU 2: Tesla T4 (UUID: GPU-c)\n",
    );
    server.write("modes", "GPU-a, Enabled\nGPU-b, Enabled\nGPU-c, [N/A]\n");
    let _agent = server.gpu_agent(None);
    server.await_gpus(4);
    let held = [(); 4].map(|()| server.hold("1"));
    assert_eq!(held.map(|(_, gpus)| gpus), ["MIG-a0", "MIG-a1", "MIG-a2", "GPU-c"]);
}

#[test]
fn gpus_are_offered_once_a_failing_nvidia_smi_works() {
    let account = Account::new();
    let server = account.start_with_gpus(&mut account.command("serve --listen 127.0.0.1:0"), None);
    server.await_text("stderr", "listening on");
    account.await_gpus(0);
    account.plug_in("ab");
    account.await_gpus(2);
    assert_eq!(account.hold("2").1, "GPU-a,GPU-b");
}

#[test]
fn a_task_that_is_placed_as_the_listing_fails_waits_for_its_device() {
    let server = Server::for_manager("");
    let listing = "GPU 0: NVIDIA A30 (UUID: GPU-a)\n  MIG 1g.6gb Device 0: (UUID: MIG-a0)\n";
    server.write("listing", listing);
    let agent = server.gpu_agent(None);
    server.write("listing", "");
    agent.await_text("stderr", "lists 0 GPUs");
    // The server hears of it with the next heartbeat.
    let mut run = Running::start(&mut server.script("--gpu 1", "echo $CUDA_VISIBLE_DEVICES"));
    server.await_gpus(0);
    server.write("listing", listing);
    assert_eq!(run.finish().success(), "MIG-a0\n");
}

#[test]
fn a_node_runs_tasks_while_nvidia_smi_hangs() {
    let server = Server::for_manager("");
    server.plug_in("ab");
    server.write("hang", "");
    let _agent = server.gpu_agent(None);
    assert_eq!(server.allotter("run echo hello").success(), "hello\n");
    fs::remove_file(server.path("hang")).unwrap();
    server.await_gpus(2);
}
