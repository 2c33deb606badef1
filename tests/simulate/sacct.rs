use serde_json::{Value, json};

use crate::{Run, simulate};

const NODES: &str =
    "[[node]]\nname = 'n'\ncount = 2\nresources = { cpu = 8, memory = '64Gi', gpu = 2 }";
const GI: u64 = 1 << 30;

/// 102 needs both nodes, so it waits for 101.
const EXPORT: &str = "\
JobID|JobName|User|Account|Submit|Start|End|Elapsed|Timelimit|State|AllocTRES
101|train|ann|vision|2025-03-01T08:00:00|2025-03-01T08:00:00|2025-03-01T09:00:00|01:00:00|1-00:00:00|COMPLETED|billing=8,cpu=8,gres/gpu:a100=2,gres/gpu=2,mem=32G,node=1
101.batch|batch||vision|2025-03-01T08:00:00|2025-03-01T08:00:00|2025-03-01T09:00:00|01:00:00||COMPLETED|cpu=8,mem=32G,node=1
102_7|sweep|bob|root|2025-03-01T08:01:00|2025-03-01T09:00:00|2025-03-01T09:00:30|00:00:30|UNLIMITED|CANCELLED by 123|cpu=16,mem=1.50G,node=2
102_[8-20%4]|sweep|bob|root|2025-03-01T08:01:00|Unknown|Unknown|00:00:00|Partition_Limit|PENDING|
103|dropped|bob|root|2025-03-01T08:02:00|None|2025-03-01T08:03:00|00:00:00|10:00|CANCELLED by 0|
104|dropped|bob|root|2025-03-01T08:02:00|2025-03-01T08:03:00|2025-03-01T08:03:00|00:00:00|10:00|CANCELLED|
105+0|long|ann|vision|2025-03-01T10:00:00|2025-03-01T10:00:00|Unknown|2-00:00:01|3-00:00:00|RUNNING|cpu=1,node=1
";

fn replay_under(export: impl AsRef<[u8]>, config: &str) -> Run {
    let files =
        [("jobs", export.as_ref()), ("n.toml", NODES.as_ref()), ("c.toml", config.as_ref())];
    simulate(&files, "--trace jobs --nodes n.toml --config c.toml -o json")
}

fn replay(export: impl AsRef<[u8]>) -> Run {
    replay_under(export, "")
}

/// A field of each placement.
fn placed(run: &Run, field: &str) -> Vec<Value> {
    let decisions = run.json()["decisions"].as_array().unwrap().clone();
    decisions.iter().filter(|one| one["kind"] == "placed").map(|one| one[field].clone()).collect()
}

/// What each task of one job is granted, as cpus, memory and GPUs.
fn granted(columns: &str, cells: &str) -> Vec<[u64; 3]> {
    let run = replay(format!("JobID|Submit|ElapsedRaw|{columns}\n1|1740816000|5|{cells}\n"));
    let amounts = |task: &Value| {
        let [cpu, memory, gpu] =
            ["cpu", "memory", "gpu"].map(|name| task[name].as_u64().unwrap_or(0));
        [cpu / 1000, memory, gpu / 1000]
    };
    let mut all: Vec<_> = placed(&run, "resources").iter().map(amounts).collect();
    all.sort();
    all
}

#[test]
fn jobs_that_ran_are_replayed_and_the_rest_are_counted() {
    let run = replay(EXPORT);
    assert_eq!(run.decisions("placed"), ["101@0", "102_7@3600", "102_7@3600", "105+0@7200"]);
    assert_eq!(run.decisions("released")[1..], ["102_7@3630", "102_7@3630", "105+0@180001"]);
    for note in ["3 lines: left out, as the job never started", "1 line: the job had not ended"] {
        assert!(run.stderr.contains(note), "{}", run.stderr);
    }
}

#[test]
fn every_way_to_export_and_save_the_same_jobs_gives_the_same() {
    let each_line =
        |change: fn(&str) -> String| EXPORT.lines().map(|line| change(line) + "\n").collect();
    let forms: [String; 8] = [
        each_line(|line| format!("{line}|")),
        each_line(|line| line.split('|').rev().collect::<Vec<_>>().join("|")),
        format!("\u{feff}\n{}\n", EXPORT.replace('\n', "\r\n")),
        EXPORT.replace("train", "zcat a | sort||x").replace("sweep", "\"café"),
        EXPORT.replace('|', ";"),
        EXPORT.replace("Elapsed", "CPUTime").replace("|Unknown|2-", "|2025-03-03T10:00:01|2-"),
        EXPORT.replace("2025-03-01T08:00:00", "1740816000").replace("JobID", "jobid"),
        EXPORT.replace("2-00:00:01", "00:10:00") + EXPORT,
    ];
    let clean = replay(EXPORT).json();
    for form in forms {
        assert_eq!(replay(&form).json(), clean, "{form}");
    }
}

#[test]
fn a_job_has_a_task_for_each_node_with_its_share_of_what_was_allocated() {
    let uneven = "cpu=9,gres/gpu:a100=1,gres/gpu:v100=2,gres/gpumem=80G,mem=8G,node=2";
    assert_eq!(granted("AllocTRES", uneven), [[4, 4 * GI, 1], [5, 4 * GI, 2]]);
    assert_eq!(
        granted("ReqTRES|AllocTRES", "cpu=1,mem=2048M,node=1|cpu=2,node=1"),
        [[2, 2 * GI, 0]]
    );
    assert_eq!(granted("ReqTRES|AllocTRES", "cpu=3,gres/gpu=1|"), [[3, 0, 1]]);
    for (memory, each) in [
        ("1Gc", 4 * GI),
        ("3Gn", 3 * GI),
        ("6G", 3 * GI),
        ("2048", GI),
        ("0n", 0),
        ("0?", 0),
        ("", 0),
    ] {
        assert_eq!(granted("NCPUS|NNodes|ReqMem", &format!("8|2|{memory}")), [[4, each, 0]; 2]);
    }
}

#[test]
fn a_job_arrives_when_it_is_eligible_and_stops_at_its_limit() {
    let run = replay(
        "JobIDRaw|Submit|Eligible|ElapsedRaw|TimelimitRaw|AllocCPUS|State
         1|1000|1000|75|1|1|TIMEOUT
         2|1000|1500|10|Partition_Limit|1|REQUEUED
         2|1510|Unknown|20|UNLIMITED|1|COMPLETED",
    );
    assert_eq!(run.decisions("placed"), ["1@0", "2@500", "2:2@510"]);
    assert_eq!(run.decisions("released"), ["1@60", "2@510", "2:2@530"]);
    assert!(run.stderr.contains("so the job has no GPUs"), "{}", run.stderr);
}

#[test]
fn an_account_chooses_the_queue_by_its_name_or_by_a_rule() {
    let apps_by_queue = |config| {
        let queues = replay_under(EXPORT, config).json()["summary"]["queues"].clone();
        let row = |row: &Value| format!("{} {}", row["queue"].as_str().unwrap(), row["apps"]);
        queues.as_array().unwrap().iter().map(row).collect::<Vec<_>>()
    };
    let named = "[[queue]]\nname = 'root.vision'\n[[queue]]\nname = 'root.default'";
    assert_eq!(apps_by_queue(named), ["root.default 1", "root.vision 2"]);
    let ruled = "[[partition]]
        placement = [{ rule = 'tag', tag = 'account', parent = 'root.labs', create = true }]
        [[queue]]
        name = 'root.labs'
        template = {}";
    assert_eq!(apps_by_queue(ruled), ["root.labs.root 1", "root.labs.vision 2"]);
}

#[test]
fn a_budget_renews_on_the_exports_own_dates() {
    let config =
        "[[queue]]\nname = 'root.default'\nbudget = { period = 'month', hours = { cpu = 1 } }";
    let export = "JobID|Submit|Elapsed|Timelimit|NCPUS
        1|2025-02-28T20:00:00|01:00:00|01:00:00|1
        2|2025-02-28T22:00:00|01:00:00|01:00:00|1";
    assert_eq!(replay_under(export, config).decisions("placed"), ["1@0", "2@14400"]);
}

#[test]
fn without_nodes_the_cluster_is_what_the_jobs_held_at_once() {
    let run = simulate(&[("jobs", EXPORT)], "--trace jobs -o json");
    assert!(run.stderr.contains("1 node of cpu 16, memory 32Gi, gpu 2"), "{}", run.stderr);
    assert_eq!(run.json()["summary"]["apps"]["finished"], 3);
    let many_gpus =
        "JobID|Submit|Start|Elapsed|AllocTRES\n1|5|5|01:00|cpu=800,gres/gpu=800,node=100";
    let summary = &simulate(&[("jobs", many_gpus)], "--trace jobs -o json").json()["summary"];
    assert_eq!([&summary["nodes"], &summary["apps"]["finished"]], [&json!(4), &json!(1)]);
    simulate(&[("jobs", many_gpus.replace("Start", "Eligible"))], "--trace jobs")
        .assert_fails_saying(&["no column Start", "--nodes"]);
}

#[test]
fn every_job_fits_the_nodes_that_are_made_for_an_export() {
    let header = "JobID|Submit|Start|Elapsed|AllocTRES";
    for jobs in [
        &["1|5|5|01:00|cpu=264,gres/gpu=264,node=33"][..],
        &["1|5|5|01:00|cpu=64,gres/gpu=512,node=64", "2|900|900|01:00|cpu=384,node=3"],
    ] {
        let export = format!("{header}\n{}", jobs.join("\n"));
        let run = simulate(&[("jobs", export)], "--trace jobs -o json");
        assert_eq!(run.json()["summary"]["apps"]["finished"], jobs.len());
    }
}

#[test]
fn an_export_that_cannot_be_read_gets_the_command_that_makes_one() {
    let command = "sacct --allusers --parsable2";
    let header = "JobID|JobName|User|Constraints|Submit|Elapsed|NCPUS\n";
    let cases = [
        (
            "JobID|JobName|AllocCPUS|State\n1|a|1|FAILED",
            "jobs:1: the header lacks `Submit`, `Elapsed`",
        ),
        ("JobID|Submit|End|NCPUS\n1|1|2|1", "the header lacks `Start`"),
        ("JobID           JobName\n------------ ----------", "not split by `|`"),
        (EXPORT.split_once('\n').unwrap().1, "does not start with its header"),
        (&format!("{header}1|a|ann||5"), "jobs:2: the line has 5 cells, and the header 7"),
        // The user is `b` or `ann`.
        (&format!("{header}1|a|b|ann|c|5|00:01|1"), "jobs:2: the line has 8 cells"),
    ];
    for (export, cause) in cases {
        replay(export).assert_fails_saying(&[cause, command]);
    }
    replay(format!("{header}1|a|ann||01/02/25|00:01|1")).assert_fails_saying(&[
        "jobs:2",
        "Submit",
        "SLURM_TIME_FORMAT",
    ]);
    replay(format!("{header}1|a|ann||5|soon|1"))
        .assert_fails_saying(&["Elapsed", "not a length of time"]);
    replay(header).assert_fails_saying(&["has no job to replay"]);
}
