//! A task is kept to its memory and CPU, and a bounded log.

use std::fs;

use crate::harness::{Running, Server, UNTIL_GO, eventually};

#[test]
fn a_task_is_held_to_its_request_where_cgroups_can_be_made() {
    let server = Server::start();
    let script = format!("cat /proc/self/cgroup; echo end; {UNTIL_GO}");
    let mut run = Running::start(&mut server.script("--cpu 250m", &script));
    run.await_text("stdout", "end");
    let (own, its) = (fs::read_to_string("/proc/self/cgroup").unwrap(), run.text("stdout"));
    let moved: Vec<_> = own.lines().zip(its.lines()).filter(|(own, its)| own != its).collect();
    let is_unconfined =
        server.process.text("stderr").contains("will not be held to their requests");
    assert_eq!(moved.is_empty(), is_unconfined);
    let shown = if is_unconfined { " none: " } else { " cgroup v" };
    assert!(server.allotter("nodes").success().contains(shown));
    if is_unconfined {
        return;
    }
    // Under version 2, systemd may have given the tasks a scope elsewhere.
    let is_beneath = |(own, its): &(&str, &str)| own.starts_with("0::") || its.starts_with(own);
    assert!(moved.iter().all(is_beneath), "{moved:?}");
    let folder = |line: &str| {
        format!("/sys/fs/cgroup/{}", line.split_once(':').unwrap().1.replacen(':', "", 1))
    };
    let folders: Vec<_> = moved.iter().map(|(_, its)| folder(its)).collect();
    let files = folders
        .iter()
        .flat_map(|one| ["cpu.max", "cpu.cfs_quota_us"].map(|file| format!("{one}/{file}")));
    let quota: String = files.filter_map(|file| fs::read_to_string(file).ok()).collect();
    assert_eq!(quota.split_whitespace().next(), Some("25000"));
    server.write("go", "");
    run.finish().success();
    assert!(folders.iter().all(|folder| !fs::exists(folder).unwrap()));

    let hog = "dd if=/dev/zero of=/dev/null bs=96M count=1";
    server.allotter(&format!("run --memory 192Mi {hog}")).success();
    server.allotter(&format!("run --memory 32Mi {hog}")).says(137, "the 32Mi that it asked for");

    // The kernel kills the child, and the script goes on to succeed.
    let mut careless = server.script("--name careless --memory 32Mi", &format!("{hog}; true"));
    Running::start(&mut careless).finish().says(137, "out of memory");
    assert_eq!(server.get("/v1/apps/careless")["state"], "failed");
    let why = server.allotter("why careless").success();
    assert!(why.contains("1 task failed: out of memory"), "{why}");
}

#[test]
fn a_long_log_keeps_its_start_and_its_end_and_says_what_was_cut() {
    let server = Server::with_config("server.task_log_max = '64Ki'");
    let written: String = (1..=100_000).map(|number| format!("{number}\n")).collect();
    server.allotter("run --name long --detach seq 100000").success();
    server.await_app("long", "state", "finished");
    let (log, mut offset) = (server.allotter("logs long").success(), 0);
    let mut kept = 0;
    for (index, part) in log.split("\n[allotter: ").enumerate() {
        let (cut, text) =
            part.split_once(" bytes of output were cut here]\n").unwrap_or(("0", part));
        offset += cut.parse::<usize>().unwrap();
        assert!((index == 0) == (offset == 0) && written[offset..].starts_with(text));
        (offset, kept) = (offset + text.len(), kept + text.len());
    }
    assert!(offset == written.len() && (32 << 10..=64 << 10).contains(&kept), "{kept}");
    let data = server.path(Server::DATA_DIR);
    let files = glob::glob(&format!("{}/task-logs/**/*", data.display())).unwrap().flatten();
    let on_disk: u64 =
        files.filter(|one| one.is_file()).map(|one| one.metadata().unwrap().len()).sum();
    assert_eq!(on_disk, kept as u64);
    eventually("the node's copy to go", || {
        data.join("node/runs").read_dir().unwrap().next().is_none().then_some(())
    });
}

#[test]
fn a_log_that_was_cut_whole_says_so() {
    let server = Server::start();
    server.allotter("run --name a echo hello").success();
    let logs = server.path(Server::DATA_DIR).join("task-logs/*/0.stdout");
    let log = glob::glob(logs.to_str().unwrap()).unwrap().next().unwrap().unwrap();
    allotter::agent::Log(log).cut().unwrap();
    let said = server.allotter("logs a").success();
    assert_eq!(said, "\n[allotter: 6 bytes of output were cut here]\n");
}
