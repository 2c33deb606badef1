//! `squeue`, `sacct` and `scontrol show job`.

use serde_json::{Value, json};

use super::Slurm;
use crate::harness::{Server, eventually, with};

#[track_caller]
fn out(slurm: &Slurm, line: &str) -> String {
    slurm.sh(line).success()
}

#[track_caller]
fn await_output(slurm: &Slurm, line: &str, expected: &str) {
    eventually(&format!("`{line}` to print {expected:?}"), || {
        (out(slurm, line) == expected).then_some(())
    });
}

#[test]
fn squeue_has_slurms_columns_order_and_reasons() {
    let slurm = Slurm::start();
    for options in ["-J first -c4", "-c4", "-c4", "-H -t 1-0", "-d afterok:1", "-H -a 3-9%2"] {
        slurm.sbatch(&format!("{options} --wrap 'sleep 100'"));
    }
    let expected = "6_[3-9%2] PD JobHeldUser\n5 PD Dependency\n4 PD JobHeldUser\n3 PD Priority\n2 PD Resources\n1 R None\n";
    await_output(&slurm, "squeue --noheader -o '%i %t %r'", expected);
    assert_eq!(out(&slurm, "squeue -hj3 -o %r"), "Priority\n");
    let shown = out(&slurm, "squeue -j 4");
    let (header, line) = shown.split_once('\n').unwrap();
    assert_eq!(
        header,
        "             JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)"
    );
    assert!(
        line.starts_with("                 4   default     wrap ")
            && line.ends_with(" PD       0:00      1 (JobHeldUser)\n"),
        "{line}"
    );
    for (line, expected) in [
        (
            "squeue -h --job 4,5 -S i -o '%.3l|%E'",
            "1-00:00:00|(null)\nUNLIMITED|afterok:1(unfulfilled)\n",
        ),
        ("squeue -h -n first,other --me -O jobid:3,numcpus:.2,state:", "1   4RUNNING\n"),
        ("SQUEUE_FORMAT=%i squeue -h -t r -p default -A default", "1\n"),
        ("squeue -h -o %i -j 6_4,6_5,6_9,6_77", "6_[4-5,9%2]\n"),
        ("squeue -h -o %i -j 6_5", "6_5\n"),
        ("squeue -h -r -o %K -j 6 -S -i | head -2", "9\n8\n"),
        ("squeue -h -o %i -j $(squeue -h -o %A -j 6_7)", "6_7\n"),
        ("squeue -h -u nobody; squeue -h -p other; squeue -h -j 98,99; squeue -h -j 1 -t pd", ""),
    ] {
        assert_eq!(out(&slurm, line), expected, "{line}");
    }
    slurm.sh("squeue -j 99").says(1, "slurm_load_jobs error: Invalid job id specified");
    slurm.sh("squeue -t soon").says(1, "Invalid job state specified");
    slurm.sh("squeue -s").says(1, "--steps is not supported");
    slurm.sh("squeue -M other").says(1, "no cluster is called `other`");
}

#[test]
fn sacct_tells_how_each_job_ended() {
    let slurm = Slurm::start();
    for script in ["true", "exit 3", "kill -9 $$", "touch started; exec sleep 100"] {
        slurm.sbatch(&format!("--mem=1536 -J a-rather-long-name --wrap '{script}'"));
    }
    slurm.sbatch("-H --wrap true");
    await_output(&slurm, "ls started 2>/dev/null; true", "started\n");
    slurm.allotter("cancel 4 5").success();
    let expected = "1|COMPLETED|0:0\n1.batch|COMPLETED|0:0\n2|FAILED|3:0\n2.batch|FAILED|3:0\n\
        3|FAILED|0:9\n3.batch|CANCELLED|0:9\n4|CANCELLED|0:0\n4.batch|CANCELLED|0:15\n5|CANCELLED|0:0\n";
    await_output(&slurm, "sacct -nPb", expected);
    assert_eq!(
        out(&slurm, "sacct -j 2"),
        "JobID           JobName  Partition    Account  AllocCPUS      State ExitCode \n\
         ------------ ---------- ---------- ---------- ---------- ---------- -------- \n\
         2            a-rather-+    default                     1     FAILED      3:0 \n\
         2.batch           batch                                1     FAILED      3:0 \n"
    );
    for (line, expected) in [
        ("sacct -X --noheader --format=jobid,state%-7 --job 2,2 -j 99", "2            FAILED  \n"),
        (
            "sacct -Xnp --delimiter=';' -j1 -o reqmem,alloctres",
            "1.50G;billing=1,cpu=1,mem=1.50G,node=1;\n",
        ),
        ("sacct -XnP -j1 -o REQMEM --units=m", "1536M\n"),
        ("sacct -nP -j5 -o nodelist,start,elapsed", "None assigned|None|00:00:00\n"),
        ("sacct -nP -j 1.batch,2.0 -o jobid", "1.batch\n"),
        ("sacct -XnP -s f -S now-1hour -E now -o jobid", "2\n3\n"),
        (
            "sacct -n -s f; sacct -n -S 2001-01-01 -E 2001-01-02; sacct -n --name x; squeue -h -j 1",
            "",
        ),
        ("squeue -h -t all -j 1,2 -S i '--format=%i|%T'", "1|COMPLETED\n2|FAILED\n"),
    ] {
        assert_eq!(out(&slurm, line), expected, "{line}");
    }
    let used = out(&slurm, "sacct -nP -j 1.batch --noconvert -o maxrss,totalcpu");
    assert!(used.contains("K|00:0") && !used.contains("00:00:00"), "{used}");
    slurm.sh("sacct -o size").says(1, "Invalid field requested: \"size\"");
    slurm.sh("sacct -nu me -o Account%256 '|' tail -1").says(1, "sacct: error");
    slurm.sh("sacct -D").says(1, "--duplicates is not supported");
}

#[test]
fn each_element_has_its_own_state_where_snakemake_and_submitit_look() {
    let slurm = Slurm::start();
    slurm.sbatch(
        "-J run -a 1-5%1 --wrap 'case $SLURM_ARRAY_TASK_ID in 2) exit 1;; 3) sleep 100;; esac'",
    );
    let expected = "JobID|State\n1_1|COMPLETED\n1_2|FAILED\n1_3|RUNNING\n1_[4-5%1]|PENDING\n";
    await_output(&slurm, "sacct -X -o JobID,State --parsable2 -j 1", expected);
    assert_eq!(out(&slurm, "squeue -h -o '%i %r'"), "1_[4-5%1] JobArrayTaskLimit\n1_3 None\n");
    let status = "sacct -X --parsable2 --clusters all --noheader --format=JobIdRaw,State \
        --starttime 2020-01-01T00:00 --endtime now --name run";
    assert_eq!(
        out(&slurm, status),
        "1_1|COMPLETED\n1_2|FAILED\n1_3|RUNNING\n1_4|PENDING\n1_5|PENDING\n"
    );
    assert_eq!(out(&slurm, "sacct -XnP -o jobid -j $(sacct -XnP -j 1_2 -o jobidraw)"), "1_2\n");
}

/// A job of two nodes whose tasks have no command, so that the test decides how they end.
fn two_node_job(keys: Value) -> Slurm {
    let slurm = Slurm::on(Server::for_manager(""));
    slurm.call(
        "POST /v1/nodes",
        json!([{"name": "n1", "resources": {"cpu": 1}}, {"name": "n2", "resources": {"cpu": 1}}]),
    );
    let summary = json!({"shares": [{"nodes": 2, "ranks": 1, "cpus": 1}]}).to_string();
    let tasks = json!([{"count": 2, "resources": {"cpu": 1}}]);
    slurm.submit(with(
        json!({"name": "j", "gang": true, "annotations": {"slurm": summary}, "tasks": tasks}),
        keys,
    ));
    slurm.await_app("j", "running", 2);
    slurm
}

fn end(slurm: &Slurm, task: u32, exit_code: i32) {
    slurm.call("POST /v1/reports", json!([{"app": "j", "task": task, "exit_code": exit_code}]));
}

fn lose_node_of_task_1(slurm: &Slurm) {
    let tasks = slurm.get("/v1/apps/j/tasks");
    slurm.call(
        &format!("DELETE /v1/nodes/{}", tasks["items"][1]["node"].as_str().unwrap()),
        Value::Null,
    );
}

const STATES: &str = "sacct -XnP -j 1 -o state,exitcode,nnodes; squeue -h -o %t";

#[test]
fn a_job_of_several_nodes_ends_as_its_script_did() {
    let slurm = two_node_job(json!({}));
    end(&slurm, 0, 7);
    assert_eq!(out(&slurm, STATES), "FAILED|7:0|2\nCG\n");
    end(&slurm, 1, 143);
    assert_eq!(out(&slurm, STATES), "FAILED|7:0|2\n");
}

#[test]
fn a_lost_node_fails_a_job_only_if_it_may_not_run_again() {
    for (rerun, expected) in [(true, "PENDING|0:0|2\nPD\n"), (false, "NODE_FAIL|0:0|2\n")] {
        let slurm = two_node_job(json!({"rerun": rerun}));
        lose_node_of_task_1(&slurm);
        assert_eq!(out(&slurm, STATES), "RUNNING|0:0|2\nCG\n");
        end(&slurm, 0, 143);
        assert_eq!(out(&slurm, STATES), expected);
    }
}

#[test]
fn scontrol_shows_a_jobs_files_only_to_those_who_manage_it() {
    let slurm = Slurm::start();
    slurm.sbatch("-H -J a -t 90 --comment=$'x\\ny' -o %x-%j.log --wrap true");
    let shown = out(&slurm, "scontrol show job 1");
    assert!(shown.starts_with("JobId=1 JobName=a\n   UserId="), "{shown}");
    for part in
        ["JobState=PENDING Reason=JobHeldUser", "TimeLimit=01:30:00", "/a-1.log\n", r"Comment=x\ny"]
    {
        assert!(shown.contains(part), "{part} in {shown}");
    }
    assert_eq!(out(&slurm, "scontrol -o show job").lines().count(), 1);
    let others =
        out(&slurm, &format!("ALLOTTER_TOKEN={} scontrol show job 1", slurm.holder("bob").token));
    assert!(others.contains("WorkDir=(null)") && !others.contains("a-1.log"), "{others}");
    slurm.sh("scontrol show job 2").says(1, "Invalid job id specified");
}
