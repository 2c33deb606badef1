//! What `sbatch`, and `srun` outside a job, make of their options.

use serde_json::{Value, json};

use super::Slurm;
use crate::harness::{UNTIL_GO, column};

const TEAMS: &str = "
[[queue]]
name = 'root.default'
[[queue]]
name = 'root.physics.short'
max_time_limit = '1h'
[[queue]]
name = 'root.physics.long'
[[queue]]
name = 'root.biology.short'
[[queue]]
name = 'root.chemistry'
";

#[track_caller]
fn held(slurm: &Slurm, options: &str) -> Value {
    let id = slurm.sbatch(&format!("--hold {options} --wrap true"));
    slurm.get(&format!("/v1/apps/@{id}"))
}

#[test]
fn the_script_is_copied_and_runs_with_its_arguments_and_the_callers_environment() {
    let slurm = Slurm::start();
    slurm.write(
        "job.sh",
        "#!/bin/bash\n\n# one\n#SBATCH -J 'nf-a_(1)' -o %x.log\necho \"$1|$2|$A\"\n",
    );
    let said = slurm.sh("A=a sbatch -H job.sh 'x y' --mem && rm job.sh").success();
    assert_eq!(said, "Submitted batch job 1\n");
    slurm.allotter("resume 1").success();
    assert_eq!(slurm.await_end("1"), "finished");
    assert_eq!(slurm.read("nf-a_(1).log"), "x y|--mem|a\n");
}

#[test]
fn the_command_line_overrides_the_variables_and_those_the_script() {
    let slurm = Slurm::start();
    slurm.write("job.sh", "#!/bin/sh\n#SBATCH -H -J script -t 1 -c 3 --mem=1G --nice=5\n");
    slurm
        .sh("SBATCH_JOB_NAME=variable SBATCH_TIMELIMIT=2 sbatch -t 1-0 --mem-per-cpu 2 job.sh")
        .success();
    let app = slurm.get("/v1/apps/@1");
    assert_eq!((&app["title"], &app["time_limit"]), (&json!("variable"), &json!(86_400.0)));
    assert_eq!(app["tasks"][0]["resources"], json!({"cpu": 3000, "memory": 6 << 20}));
    assert_eq!(app["priority"], -5);
}

#[test]
fn a_partition_or_an_account_names_a_queue() {
    let slurm = Slurm::with_config(TEAMS);
    for (options, queue) in [
        ("", "root.default"),
        ("-p long", "root.physics.long"),
        ("-p biology.short", "root.biology.short"),
        ("-A physics -p short", "root.physics.short"),
        ("-A biology", "root.biology.short"),
        ("-A chemistry -p default", "root.chemistry"),
    ] {
        assert_eq!(held(&slurm, options)["queue"], queue, "{options}");
    }
    for (options, words) in [
        ("-p short", "biology.short, physics.short"),
        ("-p nope", "invalid partition specified: `nope`"),
        ("-A nope", "invalid account specified: `nope`"),
        ("-A chemistry -p long", "account/partition combination"),
        ("-p physics.short -t 61", "--time: "),
    ] {
        slurm.sh(&format!("sbatch {options} --wrap true")).says(1, words);
    }
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name_and_nothing_is_submitted() {
    let slurm = Slurm::start();
    for option in [
        "--reservation=r",
        "--qos=high",
        "--exclusive=user",
        "--licenses=a:1",
        "--threads-per-core=2",
        "--dependency=aftercorr:1",
        "--array=0-1 -N2",
        "--partition=a,b",
        "--clusters=other",
        "--kill-on-invalid-dep=no",
    ] {
        let refused = slurm.sh(&format!("sbatch {option} --wrap true"));
        refused.says(1, option.split('=').next().unwrap());
        refused.says(1, "is not supported");
    }
    slurm.write("typo.sh", "#!/bin/sh\n#SBATCH -c2\n#SBATCH --tiem=5\n");
    slurm.sh("sbatch typo.sh").says(255, "line 3: unexpected argument '--tiem'");
    slurm.write("stray.sh", "#!/bin/sh\n#SBATCH -J my job\n");
    slurm.sh("sbatch stray.sh").says(255, "Invalid directive found in batch script: `job`");
    slurm.sh("echo true | sbatch").says(1, "does not look like a batch script");
    slurm.sh("sbatch -w nope --wrap true").says(1, "Invalid node name specified: `nope`");
    slurm
        .sh("sbatch --gres=gpu:a100:1 --wrap true")
        .says(1, "Invalid feature specification: `a100`");
    for options in ["--gpus=1", "--mem=9G", "-n5 -w $(sinfo -ho %N)"] {
        slurm
            .sh(&format!("sbatch {options} --wrap true"))
            .says(1, "configuration is not available");
    }
    slurm.sh("SLURM_CLUSTERS=other sbatch --wrap true").says(1, "--clusters");
    slurm.sh("sbatch --test-only --wrap true").says(0, "Job to start in 0 seconds");
    assert_eq!(slurm.get("/v1/apps")["items"], json!([]));
    slurm.sh("sbatch -N2 --wrap true").says(0, "fewer than 2 nodes could hold it");
    slurm.sh("sbatch -c5 --wrap true").says(0, "the job will wait");
    slurm.sh("sbatch --mail-type=END --wrap true").says(0, "--mail-type has no effect");
}

#[test]
fn dependencies_and_singleton_order_jobs() {
    let slurm = Slurm::start();
    let first = slurm.sbatch(&format!("-J a --wrap '{UNTIL_GO}; echo first >> order; exit 3'"));
    let [ok, not_ok] = ["afterok", "afternotok"]
        .map(|kind| slurm.sbatch(&format!("-d {kind}:{first} --wrap 'test -e order'")));
    let last = slurm.sbatch("-J a -d singleton --wrap 'echo last >> order'");
    slurm.write("go", "");
    let ends = [first, ok, not_ok, last].map(|id| slurm.await_end(&id));
    assert_eq!(ends, ["failed", "cancelled", "finished", "finished"]);
    assert_eq!(slurm.read("order"), "first\nlast\n");
}

#[test]
fn a_job_waits_for_its_begin_time() {
    let slurm = Slurm::start();
    let id = slurm.sbatch("--begin=now+1hour --wrap true");
    assert_eq!(slurm.sh(&format!("squeue -h -o %r -j {id}")).success(), "BeginTime\n");
    slurm.sh("sbatch --begin=soon --wrap true").says(1, "--begin: Invalid time specification");
    slurm.sh("sbatch -W --begin=now --wrap true").success();
}

#[test]
fn wait_exits_with_the_highest_code_of_an_array() {
    let slurm = Slurm::start();
    let ended = slurm.sh("sbatch -W -a 0-4:2%1 --wrap 'exit $SLURM_ARRAY_TASK_ID'");
    assert_eq!(ended.code, Some(4));
    assert_eq!(slurm.get("/v1/apps/@1")["max_running"], 1);
    assert_eq!(column(&slurm.get("/v1/apps/@1/tasks"), "exit_code"), json!([0, 2, 4]));
}

#[test]
fn a_directory_that_is_named_by_the_job_is_made() {
    let slurm = Slurm::start();
    slurm.sh("sbatch -W -a 3 -o logs/%A_%a/out --wrap 'echo ran'").success();
    assert_eq!(slurm.read("logs/1_3/out"), "ran\n");
}

#[test]
fn memory_that_could_start_nothing_counts_as_not_given() {
    let slurm = Slurm::start();
    slurm.sh("sbatch -W --mem=1 --threads-per-core=1 --wrap true").says(0, "counts as not given");
    assert_eq!(slurm.get("/v1/apps/@1")["tasks"][0]["resources"], json!({"cpu": 1000}));
}

#[test]
fn export_chooses_the_variables() {
    let slurm = Slurm::start();
    for (export, expected) in [("NONE", "||"), ("A,C=3", "1||3"), ("ALL,A=0", "0|2|")] {
        let line = format!(
            "A=1 B=2 sbatch -W -o out --export={export} --wrap 'which srun && echo \"$A|$B|$C\"'"
        );
        slurm.sh(&line).success();
        assert_eq!(slurm.read("out").lines().last(), Some(expected), "{export}");
    }
}

#[test]
fn a_large_script_arrives_whole_and_only_its_job_can_read_it() {
    let slurm = Slurm::start();
    let data = "secret\n".repeat(100_000);
    slurm.write("job.sh", &format!("#!/bin/sh\nwc -l <<END\n{data}END\nenv | grep -c PAYLOAD\n:"));
    slurm.sh("sbatch -W job.sh").success();
    assert_eq!(slurm.read("slurm-1.out"), "100000\n0\n");
    assert!(!slurm.get("/v1/apps/@1").to_string().contains("secret"));
    slurm.sh("cat job.sh job.sh | sbatch").says(1, "at most 768 KiB");
}

#[test]
fn run_points_to_sbatch() {
    let slurm = Slurm::start();
    slurm.write("job.sh", "#!/bin/sh\n#SBATCH --gpus=1\necho ran\n");
    for words in ["run job.sh", "run sh job.sh"] {
        slurm.allotter(words).says(1, "submit it with `sbatch`");
    }
    let asked = slurm.allotter("run --cpu 1 sh job.sh");
    asked.says(0, "has #SBATCH lines");
    assert_eq!(asked.stdout, "ran\n");
}
