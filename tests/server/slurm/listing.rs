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
    let expected = "2 PD Resources\n3 PD Priority\n5 PD Dependency\n6_[3-9%2] PD JobHeldUser\n4 PD JobHeldUser\n1 R None\n";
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
    slurm.sh("squeue -j 3 6").says(1, "Unrecognized option: `6`");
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
        ("sacct -n -S 2001-01-01 -E 2001-01-02; sacct -n --name x; squeue -h -j 1", ""),
        ("squeue -h -t all -j 1,2 -S i '--format=%i|%T'", "1|COMPLETED\n2|FAILED\n"),
    ] {
        assert_eq!(out(&slurm, line), expected, "{line}");
    }
    // The default window is the present second, in which the jobs may have failed.
    await_output(&slurm, "sacct -n -s f", "");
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

#[test]
fn elements_that_never_started_are_listed_as_programs_read_them() {
    let slurm = Slurm::start();
    slurm.sbatch("-H -J run -a 0-6 --wrap true");
    slurm.sbatch("-H -a 0-0%1 --wrap true");
    for id in ["1_[0", "1_0]", "1_[[0]]", "1_0%x"] {
        slurm.sh(&format!("scancel '{id}'")).says(1, "Invalid job id");
    }
    out(&slurm, "scancel 1_1 1_3 1_5");
    for (line, expected) in [
        ("sacct -nP -j 1 -o jobid,state", "1_[0,2,4,6]|PENDING\n1_[1,3,5]|CANCELLED\n"),
        ("squeue -h -t all -j 1 -S i -o '%i %t'", "1_[0,2,4,6] PD\n1_1 CA\n1_3 CA\n1_5 CA\n"),
        (
            "sacct -XnP --name run -o jobidraw,state | grep CA | xargs",
            "1_1|CANCELLED 1_3|CANCELLED 1_5|CANCELLED\n",
        ),
        ("squeue -h -j 2 -o '%i %K'; squeue -hr -j 2 -o '%i %K'", "2_[0%1] 0%1\n2_0 0\n"),
        ("scontrol show job 1 | grep -m1 StdOut | xargs basename", "slurm-1_4294967294.out\n"),
        ("scontrol show job 1_2 | grep StdOut | xargs basename", "slurm-1_2.out\n"),
    ] {
        assert_eq!(out(&slurm, line), expected, "{line}");
    }
}

#[test]
fn a_job_that_never_ran_ends_when_it_is_cancelled_and_a_code_keeps_seven_bits() {
    let slurm = Slurm::start();
    slurm.sbatch("-H -t 10 -n2 --wrap true");
    slurm.await_end(&slurm.sbatch("--wrap 'exit 128'"));
    out(&slurm, "scancel 1");
    let at = slurm.get("/v1/apps/@1")["ended_at"].as_f64().unwrap() as i64;
    let shown = out(&slurm, "SLURM_TIME_FORMAT=%s squeue -h -t all -j 1 -o '%S %e %c %C'");
    assert_eq!(shown, format!("{at} {at} 1 2\n"));
    assert_eq!(
        out(&slurm, "sacct -XnP -j 2 -o state,exitcode,derivedexitcode"),
        "FAILED|0:0|0:0\n"
    );
}

#[test]
fn a_job_that_waits_is_expected_to_start_as_the_one_before_it_ends() {
    let slurm = Slurm::start();
    slurm.sbatch("-c4 -t 60 --wrap 'sleep 100'");
    slurm.sbatch("-c4 -t 10 --wrap true");
    await_output(&slurm, "squeue -h -o %r", "Resources\nNone\n");
    let instant = |words: &str| -> i64 {
        out(&slurm, &format!("SLURM_TIME_FORMAT=%s squeue -h {words}")).trim().parse().unwrap()
    };
    let end = instant("-j 1 -o %e");
    assert_eq!((instant("-j 2 -o %S") - end + 30) / 60, 0);
    assert_eq!((instant("-j 2 -o %e") - end + 30) / 60, 10);
}

const TEAMS: &str = "queue = [
    { name = 'root.default' },
    { name = 'root.bio.default' },
    { name = 'root.bio.short' },
    { name = 'root.physics.short' },
]";

#[test]
fn filters_follow_a_queues_whole_name_and_a_jobs_move() {
    let slurm = Slurm::with_config(TEAMS);
    for options in ["", "-A bio", "-p default -A physics.short"] {
        slurm.sbatch(&format!("-H {options} --wrap true"));
    }
    for (line, expected) in [
        ("squeue -h -S i -o %i -p default", "1\n3\n"),
        ("sacct -nP -o jobid -r default; squeue -h -o %i -A default", "1\n1\n"),
        (
            "sinfo -h -o %R -p default; sinfo -h -o %R -p short",
            "default\nbio.short\nphysics.short\n",
        ),
        ("scancel -p default; squeue -h -S i -o '%i %a'", "2 bio\n3 physics.short\n"),
        ("scontrol update JobId=3 Account=bio.short; squeue -h -p default", ""),
        ("scancel -A physics.short; squeue -h -S i -o '%i %a'", "2 bio\n3 bio.short\n"),
    ] {
        assert_eq!(out(&slurm, line), expected, "{line}");
    }
}

#[test]
fn priority_0_holds_a_job_and_bad_lists_are_refused() {
    let slurm = Slurm::start();
    slurm.sbatch("-b now+1hour --nice=3 --wrap true");
    let line = "scontrol update JobId=1 Priority=0 && squeue -h -o '%r %y'";
    assert_eq!(out(&slurm, line), "JobHeldUser 3\n");
    slurm.sh("scontrol update JobId= TimeLimit=5").says(1, "Invalid job id: it is empty");
    slurm.sh("scontrol update NodeName= State=RESUME").says(1, "Invalid node name: it is empty");
    slurm.sh("scontrol show hostnames n[$(printf %070000d 1)]").says(1, "is not a list");
    let line = "scontrol show hostlist n$(printf %070000d 1),n2 | tail -c 6";
    assert_eq!(out(&slurm, line), "01,2]\n");
}

#[test]
fn an_annotation_that_was_written_by_hand_does_not_grow_in_a_listing() {
    let slurm = Slurm::on(Server::for_manager(""));
    let summary = json!({"array": "0-499999,500000-999999", "dependency": "long:1:2,after:3:4"});
    let (annotations, tasks) =
        (json!({"slurm": summary.to_string()}), json!([{"resources": {"cpu": 1}}]));
    slurm.submit(
        json!({"name": "j", "suspended": true, "annotations": annotations, "tasks": tasks}),
    );
    assert_eq!(
        out(&slurm, "squeue -h -o '%i %E'"),
        "1 long:1:2(unfulfilled),after:3(unfulfilled),after:4(unfulfilled)\n"
    );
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
